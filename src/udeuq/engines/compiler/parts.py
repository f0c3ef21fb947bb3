"""Compiling a kernel's functions when they are first called. `parts.h` is the C++ side."""

import ctypes
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from udeuq.engines.compiler.build import BuildError


class _Request(ctypes.Structure):
    _fields_ = (
        *(("name", ctypes.c_char_p), ("form", ctypes.c_int)),
        *(("function", ctypes.c_void_p), ("error", ctypes.c_char_p)),
    )


_Answer = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.POINTER(_Request))
_KEPT: list[Any] = []  # what C++ points to
_LINKED: set[Path] = set()
_COMPILING = threading.Lock()  # threads that need the same part wait for the first one's


def export(name: str, form: int) -> str:
    """Return the C++ that exports a part, given a `struct Model`."""
    return f"EXPORT void* udeuq_part() {{ return (void*){name}<Model, {form}>; }}\n"


def link(library: Path, build_part: Callable[[str], Path]) -> None:
    """Have a library get its parts from `build_part`, which builds a part's `export`."""

    def answer(pointer: Any) -> None:
        request = pointer.contents
        try:
            with _COMPILING:
                path = build_part(export(request.name.decode(), request.form))
            address = ctypes.CDLL(str(path)).udeuq_part
            address.restype = ctypes.c_void_p
            request.function = address()
        except Exception as failure:  # none can pass through C++
            cause = failure if isinstance(failure, BuildError) else repr(failure)
            _KEPT.append(f"A part of the native engine cannot be built, because {cause}.".encode())
            request.error = _KEPT[-1]

    if library not in _LINKED:
        _KEPT.append(callback := _Answer(answer))
        ctypes.CDLL(str(library)).udeuq_link(callback)
        _LINKED.add(library)

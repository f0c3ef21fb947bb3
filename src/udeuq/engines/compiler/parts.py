"""Compiling a kernel's functions when they are first called. `parts.h` is the C++ side."""

import ctypes
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from udeuq.engines.compiler.build import BuildError


class Part(NamedTuple):
    """A function template of a header, for one method."""

    header: str
    name: str
    implicit: bool
    single: bool

    def export(self) -> str:
        """Return the C++ that exports its address, given a `struct Model`."""
        function = f"{self.name}<Model, {self.implicit:d}, {self.single:d}>"
        return f"EXPORT void* udeuq_part() {{ return (void*){function}; }}\n"


class _Request(ctypes.Structure):
    _fields_ = (
        *(("header", ctypes.c_char_p), ("name", ctypes.c_char_p)),
        *(("implicit", ctypes.c_int), ("single", ctypes.c_int)),
        *(("function", ctypes.c_void_p), ("error", ctypes.c_char_p)),
    )


_Answer = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.POINTER(_Request))
_KEPT: list[Any] = []  # what C++ points to
_LINKED: set[Path] = set()
_COMPILING = threading.Lock()  # threads that need the same part wait for the first one's


def link(library: Path, build_part: Callable[[Part], Path]) -> None:
    """Have a library get its parts from `build_part`, which returns a library that exports one."""

    def answer(pointer: Any) -> None:
        request = pointer.contents
        flags = bool(request.implicit), bool(request.single)
        try:
            with _COMPILING:
                path = build_part(Part(request.header.decode(), request.name.decode(), *flags))
            address = ctypes.CDLL(path).udeuq_part
            address.restype = ctypes.c_void_p
            request.function = address()
        except Exception as failure:  # none can pass through C++
            cause = failure if isinstance(failure, BuildError) else repr(failure)
            _KEPT.append(f"A part of the native engine cannot be built, because {cause}.".encode())
            request.error = _KEPT[-1]

    if library not in _LINKED:
        _KEPT.append(callback := _Answer(answer))
        ctypes.CDLL(library).udeuq_link(callback)
        _LINKED.add(library)

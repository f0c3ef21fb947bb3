"""Compiling a kernel for this processor, once."""

import ctypes
import functools
import hashlib
import os
import platform
import re
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import jax
import jaxlib

from udeuq.runtime.files import atomic
from udeuq.runtime.machine import cache_folders, find_compiler

HEADERS = Path(__file__).parents[1]  # a source includes them as "compiler/maths.h"
# No -ffast-math: failures are found by their NaNs. Hidden symbols keep models' kernels apart.
FLAGS = [
    *("-std=c++17", "-O2", "-shared", "-fPIC", "-fvisibility=hidden", "-fno-math-errno"),
    *("-fno-trapping-math", "-ffp-contract=fast", "-fno-strict-aliasing"),
    "-mcpu=native" if platform.machine() in ("arm64", "aarch64") else "-march=native",
]


class BuildError(RuntimeError):
    """A kernel cannot be built here. The message completes "because …"."""


class Toolchain(NamedTuple):
    """A compiler, and the words for its failures."""

    command: list[str]  # empty if there is no compiler
    flags: list[str]  # the last of which name the language
    variable: str  # of the environment, which names the compiler
    missing: str  # what to say if there is none
    noun: str


def build(source: str) -> Path:
    """Return the shared library that is compiled from `source` for this processor."""
    return builder()(source)


def builder() -> Callable[[str], Path]:
    """Return `build` with the compiler that is named now, for libraries that must match."""
    named = os.environ.get("CXX")
    missing = "no C++ compiler was found. Install g++ or clang++, or name one in CXX"
    tools = Toolchain(find_compiler(), [*FLAGS, "-x", "c++"], "CXX", missing, "C++17 compiler")
    return lambda source: compile_once(source, repr((source, named, tools.flags)), tools)


def compile_once(source: str, key: str, tools: Toolchain) -> Path:
    """Return the library from the cache, compiling it if need be. Many processes may ask at once.

    `key` says all that the library depends on, apart from udeuq's headers and XLA's.
    """
    headers, times = read_headers(HEADERS)
    name = _digest(repr((key, headers, jaxlib.__version__)).encode())
    caches = cache_folders("kernels")
    # Several may be there: one that was built under another compiler module may not load here.
    for library in (x for cache in caches for x in sorted(cache.glob(f"{name}-*.so"))):
        if not _fault(library):
            return library
    if not (compiler := tools.command):
        raise BuildError(tools.missing)
    # The new library would match neither its name nor those that are loaded.
    if any(x.stat().st_mtime_ns != time for x, time in times.items()):
        raise BuildError("udeuq's files changed while it ran. Start it again")
    flags = ["-isystem", jax.ffi.include_dir(), "-I", str(HEADERS), *tools.flags]
    try:
        caches[-1].mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=caches[-1], prefix=".") as scratch:
            built = Path(scratch, "kernel.so")
            command = [*compiler, *flags, "-", "-o", str(built)]
            subprocess.run(command, input=source, text=True, capture_output=True, check=True)
            library = caches[-1] / f"{name}-{_digest(built.read_bytes())}.so"
            with atomic(library) as moved:
                built.replace(moved)
    except subprocess.CalledProcessError as failure:
        errors = [line for line in failure.stderr.splitlines() if re.search("error|fatal", line)]
        raise BuildError(
            f"{compiler[0]} failed ({errors[0] if errors else f'status {failure.returncode}'}). "
            f"Name a working {tools.noun} in {tools.variable}"
        ) from None
    except OSError as failure:
        raise BuildError(
            f"{caches[-1]} cannot be written ({failure.strerror}). "
            "Name another folder in UDEUQ_CACHE"
        ) from None
    if fault := _fault(library):
        raise BuildError(
            f"what {compiler[0]} built does not load ({fault}). Put its libraries on "
            f"LD_LIBRARY_PATH, name another compiler in {tools.variable}, or another folder in "
            "UDEUQ_CACHE"
        )
    return library


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:24]


@functools.cache
def read_headers(folder: Path) -> tuple[str, dict[Path, int]]:
    """Return the digest of the headers as this process first saw them, and when each changed."""
    times = {x: x.stat().st_mtime_ns for x in sorted(folder.rglob("*.h"))}
    return _digest(b"\0".join(x.read_bytes() for x in times)), times


def _fault(library: Path) -> str:
    """Return why the library cannot be used, or an empty string if it can."""
    try:
        # Loading a truncated library crashes, so its name has its checksum.
        if not library.stem.endswith(_digest(library.read_bytes())):
            return "it is damaged"
        ctypes.CDLL(str(library))
    except OSError as failure:
        return str(failure)
    return ""

"""Calling a compiled kernel from JAX. `ffi.h` is the C++ side."""

import ctypes
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax import Array


def kernel_source(header: str, definition: str, handlers: Sequence[str]) -> str:
    """Return the source that exports the `header`'s handlers for a `struct Model`."""
    exports = "".join(f"EXPORT_HANDLER({name}, Model)\n" for name in handlers)
    return f'#include "{header}"\nusing namespace udeuq;\n{definition}\n{exports}'


def doubles(*shape: int) -> jax.ShapeDtypeStruct:
    """Return the type of a float64 result of this shape."""
    return jax.ShapeDtypeStruct(shape, np.float64)


class KernelLibrary:
    """A shared library whose handlers are registered with JAX."""

    def __init__(self, path: Path, handlers: Sequence[str], platform: str = "cpu") -> None:
        self._targets = {name: _register(path, name, platform) for name in handlers}

    def call(
        self,
        handler: str,
        results: Sequence[jax.ShapeDtypeStruct],
        *args: Array,
        options: Sequence[float] = (),
        vmap_method: str = "broadcast_all",
        in_place: dict[int, int] | None = None,
    ) -> tuple[Array, ...]:
        """Call a handler. Under `vmap` it is called once, with leading axes on every buffer.

        `in_place` maps the index of an argument to that of the result which has its memory.
        """
        function = jax.ffi.ffi_call(
            self._targets[handler], results, vmap_method=vmap_method, input_output_aliases=in_place
        )
        attributes: dict[str, Any] = {"options": np.array(options, float)} if options else {}
        return tuple(function(*args, **attributes))


@functools.cache
def _register(path: Path, handler: str, platform: str) -> str:
    """Register one handler, and return its name in JAX."""
    target, function = f"udeuq_{path.stem}_{handler}", ctypes.CDLL(str(path))[f"udeuq_{handler}"]
    jax.ffi.register_ffi_target(target, jax.ffi.pycapsule(function), platform=platform)
    return target

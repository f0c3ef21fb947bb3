"""Compiling a kernel for a GPU, once. For tests, the same source compiles for the host."""

import os
from pathlib import Path

import jaxlib

from udeuq.engines.native.build import BuildError, Toolchain, build, compile_once
from udeuq.model.symbolic import Model
from udeuq.runtime.gpu import find_nvcc

HOST = "host"  # in place of a compute capability
# No fast mathematics: failures are found by their NaNs.
FLAGS = ["-std=c++17", "-O2", "-shared", "-Xcompiler=-fPIC,-fvisibility=hidden", "-w"]
NO_NVCC = "no nvcc was found. Install the CUDA toolkit, or name its nvcc in NVCC"
# A GPU sets memory aside for the arrays of every thread that it could run at once.
MOST_STATES, MOST_FREE = 64, 2000


def require_room(model: Model) -> None:
    if len(model.initial) > MOST_STATES or model.dim > MOST_FREE:
        raise BuildError(
            f"a GPU's thread has room for {MOST_STATES} states and {MOST_FREE} free values, and "
            f"the model has {len(model.initial)} and {model.dim}. Set solver.engine to native"
        )


def build_for(capability: str, source: str) -> Path:
    """The shared library for a GPU of that compute capability, such as "9.0"."""
    if capability == HOST:
        return build(source)
    nvcc, flags = find_nvcc(), [*FLAGS, f"-arch=sm_{capability.replace('.', '')}", "-x", "cu"]
    key = repr((source, os.environ.get("NVCC"), flags, jaxlib.__version__))
    # The toolkit's wheels keep its libraries where its nvcc does not look.
    beside = [f"-L{Path(x).parents[1] / 'lib'}" for x in nvcc[:1]]
    return compile_once(source, key, Toolchain(nvcc, beside + flags, "NVCC", NO_NVCC, "nvcc"))

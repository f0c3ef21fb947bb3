"""Whether this machine has a GPU to offer, and which work is meant for one. Imports no JAX."""

import os
import pkgutil
import shlex
import shutil
import sysconfig
from pathlib import Path

GPU_MB = 6000  # of the host's memory, for CUDA's libraries and their compiler
FEWEST_CHAINS = 256  # of a group


def is_small(dim: int, states: int) -> bool:
    """Whether most of a fit's numbers can stay in a thread's registers."""
    return dim <= 100 and states <= 8


def for_starts(engine: str, starts: int, dim: int, states: int) -> bool:
    """Whether such a shard is meant for a GPU. Under `auto` none is: no gain is measured."""
    return engine == "cuda"


def for_chains(engine: str, chains: int) -> bool:
    """Whether the trajectories of a group of so many chains are meant for the GPU."""
    return engine == "cuda" and chains >= FEWEST_CHAINS


def find_nvcc() -> list[str]:
    """The command that compiles CUDA; empty if there is none."""
    named = shlex.split(os.environ.get("NVCC", ""))
    roots = [Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))]
    roots += Path(sysconfig.get_path("platlib")).glob("nvidia/cu*")  # as `jax[cuda13]` installs it
    choices = [named] if named else [["nvcc"], *([str(x / "bin" / "nvcc")] for x in roots)]
    return next(([path, *rest] for name, *rest in choices if (path := shutil.which(name))), [])


def gpu_here() -> bool:
    """A plan's guess at what its jobs on this machine will find."""
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if hidden or os.environ.get("JAX_PLATFORMS") == "cpu" or not Path("/dev/nvidiactl").exists():
        return False
    return bool(find_nvcc()) and any(x.name.startswith("jax_cuda") for x in pkgutil.iter_modules())

"""Moving work that was planned for a GPU to one."""

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

import jax

from udeuq.engines.cuda.engine import cuda_engine
from udeuq.engines.native.build import BuildError
from udeuq.engines.system import System
from udeuq.errors import InputError

T = TypeVar("T")
NO_GPU = (
    "JAX sees no NVIDIA GPU. Install JAX's CUDA build, and on a cluster set `shard_gres: gpu:1` in "
    "the profile"
)

log = logging.getLogger("udeuq")


def find_gpu() -> tuple[Any, str] | None:
    """The first one, and its compute capability."""
    try:
        device = jax.local_devices(backend="cuda")[0]
    except RuntimeError:
        return None
    return device, device.compute_capability


def attempt(system: System, make: Callable[[str], T]) -> tuple[T | None, Any]:
    """What `make` builds for the GPU's compute capability, and that GPU.

    If there can be none, `auto` gets two Nones and `cuda` an error.
    """
    if system.engine.name != "native":
        return None, None
    try:
        if not (found := find_gpu()):
            raise BuildError(NO_GPU)
        made = make(found[1])
    except BuildError as failure:
        if system.engine.solver.engine == "cuda":
            raise InputError(
                f"The cuda engine cannot run: {failure}, or set solver.engine to auto."
            ) from None
        log.warning("Using one core and not the GPU that was planned, because %s.", failure)
        return None, None
    log.info("Using the cuda engine on %s", found[0].device_kind)
    return made, found[0]


def to_gpu(system: System) -> tuple[System, Any]:
    """The system on the cuda engine, and the device that it must run on; or as it is, and None."""
    old = system.engine
    integrate, device = attempt(
        system, lambda capability: cuda_engine(old.model, old.dynamics, old.solver, capability)
    )
    if not integrate:
        return system, None
    return replace(system, engine=replace(old, name="cuda", integrate=integrate)), device

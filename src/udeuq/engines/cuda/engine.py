"""The native engine's JAX function, with its two calls on a GPU. `vmap` fills the threads."""

from udeuq.config.settings import Solver
from udeuq.engines.cuda.build import HOST, build_for, require_room
from udeuq.engines.cuda.source import device_source
from udeuq.engines.native.engine import native_engine, register
from udeuq.engines.timeline import Integrate
from udeuq.model.switches import Dynamics
from udeuq.model.symbolic import Model
from udeuq.runtime.gpu import is_small


def cuda_engine(model: Model, dynamics: Dynamics, solver: Solver, capability: str) -> Integrate:
    """Raises `BuildError` if there can be none."""
    require_room(model)

    def load(source: str) -> str:
        small = is_small(model.dim, len(model.initial))
        library = build_for(capability, device_source(source, small))
        return register(library, "cpu" if capability == HOST else "CUDA")

    return native_engine(model, dynamics, solver, load)

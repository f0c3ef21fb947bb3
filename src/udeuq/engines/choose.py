"""Which engine solves a model, and why."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from jax import Array

from udeuq.config.settings import Solver
from udeuq.engines.native.build import BuildError
from udeuq.engines.native.engine import native_engine
from udeuq.engines.timeline import solve
from udeuq.errors import InputError
from udeuq.model.switches import find_switches
from udeuq.model.symbolic import Model


class FallbackWarning(UserWarning):
    """The engine `auto` had to use diffrax."""


class Engine(NamedTuple):
    name: str
    solve: Callable[..., tuple[Array, Array]]  # (values, initial, times) -> (states, status)
    fallback: str = ""  # why `auto` did not get the native engine


def choose_engine(model: Model, solver: Solver) -> Engine:
    dynamics = find_switches(list(model.equations.values()))
    fallback = ""
    if solver.engine != "diffrax":
        try:
            integrate = native_engine(model, dynamics, solver)
            return Engine("native", partial(solve, integrate, model, dynamics))
        except BuildError as failure:
            if solver.engine == "native":
                raise InputError(
                    f"The native engine cannot be built: {failure}, "
                    "or set solver.engine to diffrax."
                ) from None
            fallback = f"Using the much slower diffrax engine, because {failure}."
            warnings.warn(fallback, FallbackWarning, stacklevel=2)
    # Most jobs never need diffrax, and importing it would double their start-up time.
    from udeuq.engines.diffrax import diffrax_engine

    integrate = diffrax_engine(model, dynamics, solver)
    return Engine("diffrax", partial(solve, integrate, model, dynamics), fallback)

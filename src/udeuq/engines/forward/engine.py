"""A copy of an engine whose solves have a JVP, so that a whole Jacobian costs a few gradients."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from udeuq.engines.capabilities import FORWARD_SENSITIVITIES
from udeuq.engines.compiler.build import BuildError, build
from udeuq.engines.compiler.ffi import KernelLibrary, doubles, kernel_source
from udeuq.engines.native.codegen import generate
from udeuq.engines.native.engine import CompiledSolver, Inputs, load_kernel, solve_results
from udeuq.engines.timeline import Engine, hold
from udeuq.runtime.threads import spread

HANDLERS = ("linearise", "push")
NORMAL_HANDLERS = ("square", "multiply", "pull", "solve")


class Forward(NamedTuple):
    """An engine with forward sensitivities, and the library of the normal equations."""

    engine: Engine
    library: KernelLibrary


def has_sensitivities(engine: Engine) -> bool:
    """Return whether the forward sensitivities support this engine and its model."""
    model, dynamics = engine.model, engine.dynamics
    return engine.name == "native" and not FORWARD_SENSITIVITIES.unsupported(model, dynamics)


def forward_engine(engine: Engine) -> Forward | None:
    """Return the engine with forward sensitivities, or None if there can be none."""
    if not has_sensitivities(engine):
        return None
    parts: list[Callable[[], Any]] = [_normal_library, partial(_with_jvp, engine)]
    try:
        library, engine = spread(lambda x: x(), parts)
    except BuildError as failure:  # a node without a compiler, but with the model's kernel cached
        warnings.warn(f"Using slower finite differences, because {failure}.", stacklevel=2)
        return None
    return Forward(engine, library)


def _normal_library() -> KernelLibrary:
    """Return the normal equations' handlers. They know no model, so one library serves all."""
    source = kernel_source("forward/normal.h", "struct Model;", NORMAL_HANDLERS)
    return KernelLibrary(build(source), NORMAL_HANDLERS)


def _with_jvp(engine: Engine) -> Engine:
    if engine.integrate is hold:
        return engine
    kernel = generate(engine.model, engine.dynamics)
    source = kernel_source("forward/handlers.h", kernel.source, HANDLERS)
    library = load_kernel(kernel, source, HANDLERS)
    compiled = CompiledSolver(engine.model, kernel, engine.solver, library)

    def linearise(longest: float, inputs: Inputs) -> tuple[Array, ...]:
        states, status = solve_results(inputs)
        results = [states, status, doubles(len(inputs[0]) + len(inputs[1]), *states.shape)]
        return library.call("linearise", results, *inputs, options=compiled.options(longest))

    def jvp(longest: float, primals: tuple[Inputs], tangents: tuple[Inputs]) -> tuple:
        states, status, slopes = linearise(longest, *primals)
        args = slopes, *tangents[0][:2], *primals[0][4:], *tangents[0][4:]
        (moved,) = library.call("push", [doubles(*states.shape)], *args, vmap_method="expand_dims")
        return (states, status), (moved, np.zeros((), jax.dtypes.float0))

    solve = jax.custom_jvp(lambda longest, x: linearise(longest, x)[:2], nondiff_argnums=(0,))
    solve.defjvp(jvp)
    return replace(engine, integrate=compiled.as_integrate(solve))

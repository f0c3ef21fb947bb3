"""A compiled kernel as a JAX function with a custom VJP. `vmap` fills its lanes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import jax
import jax.numpy as jnp
from jax import Array

from udeuq.config.settings import Solver
from udeuq.engines.compiler.build import builder
from udeuq.engines.compiler.ffi import KernelLibrary, doubles, kernel_source
from udeuq.engines.compiler.parts import export, link
from udeuq.engines.native.codegen import Kernel, generate
from udeuq.engines.timeline import Integrate, is_forced
from udeuq.model.evaluate import Values, evaluate, evaluate_vector
from udeuq.model.switches import Dynamics
from udeuq.model.symbolic import Model

HANDLERS = ("forward", "backward")
METHODS = ("auto", "explicit", "implicit")  # in the order of `Choice` in `compiler/control.h`
Inputs = tuple[Array, ...]  # coefficients, initial states, stops, modes and any doses


def native_engine(model: Model, dynamics: Dynamics, solver: Solver) -> Integrate:
    """Generate, compile and load the model's kernel. Raise `BuildError` if that fails."""
    kernel = generate(model, dynamics)
    return CompiledSolver(model, kernel, solver, load_kernel(kernel)).with_adjoint()


def load_kernel(
    kernel: Kernel, source: str = "", handlers: Sequence[str] = HANDLERS
) -> KernelLibrary:
    """Return the library of the kernel's own handlers, or of those in another `source`.

    The solver's passes are compiled when they are first called. Every use needs the solve of a
    batch, so that one comes with the kernel's own handlers.
    """
    build, first = builder(), export("solve_part", 0)
    own = kernel_source("native/handlers.h", kernel.source, HANDLERS) + first

    def build_part(part: str) -> Path:
        alone = kernel_source("native/methods.h", kernel.source, ()) + part
        return build(own if part == first else alone)

    link(path := build(source or own), build_part)
    return KernelLibrary(path, handlers)


@dataclass(frozen=True)
class CompiledSolver:
    """A model's loaded kernel, with the solver's settings."""

    model: Model
    kernel: Kernel
    solver: Solver
    library: KernelLibrary

    def options(self, longest: float, taped: bool = False) -> list[float]:
        """Return the options of a call, as `read_settings` in `compiler/control.h` takes them."""
        solver, forced = self.solver, is_forced(self.model)
        choice = METHODS.index(solver.method)
        return [solver.rtol, solver.absolute, solver.max_steps, choice, forced, longest, taped]

    def as_integrate(self, solve: Callable[[float, Inputs], tuple[Array, ...]]) -> Integrate:
        """Return the function that computes the kernel's coefficients, and then calls `solve`."""
        model, kernel = self.model, self.kernel

        def integrate(
            values: Values,
            initial: Array,
            stops: Array,
            modes: Array,
            longest: float,
            *doses: Array,
        ) -> tuple[Array, Array]:
            parts = [evaluate_vector(model, kernel.coefficients, values)]
            parts += evaluate(model, kernel.tables, values)
            parts += [values.weights[name] for name in kernel.networks]
            states, status = solve(longest, (jnp.concatenate(parts), initial, stops, modes, *doses))
            return states, status

        return integrate

    def with_adjoint(self) -> Integrate:
        """Return the solve by the handler `forward`, with `backward` as its VJP."""

        def forward(longest: float, inputs: Inputs, taped: bool = False) -> tuple[Array, ...]:
            options = self.options(longest, taped)
            return self.library.call("forward", solve_results(inputs), *inputs, options=options)

        def backward(longest: float, inputs: Inputs, cotangents: tuple[Array, Array]) -> tuple:
            results = [doubles(*x.shape) for x in (*inputs[:3], *inputs[4:])]
            options = self.options(longest, True)
            bars = self.library.call("backward", results, *inputs, cotangents[0], options=options)
            return ((*bars[:3], jnp.zeros_like(inputs[3]), *bars[3:]),)

        solve = jax.custom_vjp(lambda longest, x: forward(longest, x), nondiff_argnums=(0,))
        solve.defvjp(lambda longest, x: (forward(longest, x, taped=True), x), backward)
        return self.as_integrate(solve)


def solve_results(inputs: Inputs) -> list[jax.ShapeDtypeStruct]:
    """Return the types of a solve's states and status."""
    initial, stops = inputs[1:3]
    return [doubles(len(stops), len(initial)), jax.ShapeDtypeStruct((), jnp.int32)]

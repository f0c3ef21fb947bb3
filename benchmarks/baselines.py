"""Other solvers in udeuq's place. They share its likelihood, so only the solve differs.

Neither handles switches or events, which no workload has.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from udeuq.engines.system import System
from udeuq.model.evaluate import Values, bind_states, evaluate
from udeuq.model.graph import TIME, node, ordered

# A checkpoint for every step spares the backward pass from solving again.
EVERY_STEP = {"max_steps": 512, "adjoint": diffrax.RecursiveCheckpointAdjoint(512)}
EXPLICIT = {
    "Tsit5": (diffrax.Tsit5, {}),
    "Tsit5, all checkpoints": (diffrax.Tsit5, EVERY_STEP),
}
# Forward mode would suit Boehm's nine parameters, but takes many minutes to compile.
IMPLICIT = {"Kvaerno5": (diffrax.Kvaerno5, {})}


def _with(system: System, integrate: Callable[..., Any]) -> System:
    return replace(system, engine=replace(system.engine, integrate=integrate))


def plain_diffrax(system: System, method: Any, options: dict[str, Any]) -> System:
    """One call of `diffeqsolve`, as a careful user would write it."""
    model, solver = system.model, system.engine.solver

    def field(t: Any, y: Array, values: Values) -> Array:
        rates = model.equations.values()
        return jnp.stack(evaluate(model, rates, values, bind_states(model, t, y)))

    def integrate(values: Values, initial: Array, stops: Array, *_: Any) -> tuple[Array, Array]:
        solution = diffrax.diffeqsolve(
            diffrax.ODETerm(field), method(), stops[0], stops[-1], None, initial, values,
            saveat=diffrax.SaveAt(ts=stops), throw=False,
            stepsize_controller=diffrax.PIDController(solver.rtol, solver.absolute), **options,
        )  # fmt: skip
        return solution.ys, (solution.result != diffrax.RESULTS.successful).astype(jnp.int32)

    return _with(system, integrate)


def casadi_cvodes(system: System, times: np.ndarray) -> System:
    """CVODES with its adjoint. The solve's first time is 0."""
    import casadi

    model, solver = system.model, system.engine.solver
    names = list(dict.fromkeys([*model.parameters, *model.estimated_constants]))
    sizes = [network.size for network in model.networks.values()]
    t, y = casadi.SX.sym("t"), casadi.SX.sym("y", len(model.initial))
    p = casadi.SX.sym("p", len(names) + sum(sizes))
    found: dict[Any, Any] = {TIME: t}
    found |= {node("state", label=name): y[i] for i, name in enumerate(model.initial)}
    found |= {node("parameter", label=name): p[i] for i, name in enumerate(names)}
    firsts = dict(zip(model.networks, np.cumsum([len(names), *sizes]), strict=False))
    functions = {
        "add": casadi.plus, "sub": casadi.minus, "mul": casadi.times, "div": casadi.rdivide,
        "neg": lambda x: -x, "pow": casadi.power, "sigmoid": lambda x: 1 / (1 + casadi.exp(-x)),
    }  # fmt: skip
    for each in ordered(model.equations.values()):
        args = [found[arg] for arg in each.args]
        if each.op in ("number", "constant"):
            found[each] = model.constants.get(each.label, each.label)
        elif each.op == "network":
            x = casadi.vertcat(*args)
            for depth, (offset, n_in, n_out) in enumerate(model.networks[each.label].layers):
                layer = p[firsts[each.label] + offset :][: n_out * (n_in + 1)]
                matrix = casadi.reshape(layer[: n_in * n_out], n_in, n_out).T
                x = matrix @ (casadi.tanh(x) if depth else x) + layer[n_in * n_out :]
            found[each] = x
        elif each.op == "item":
            found[each] = args[0][each.label]
        elif args:
            found[each] = (functions.get(each.op) or getattr(casadi, each.op))(*args)
    ode = {"t": t, "x": y, "p": p, "ode": casadi.vertcat(*map(found.get, model.equations.values()))}
    options = {"reltol": solver.rtol, "abstol": solver.absolute, "max_num_steps": 100_000}
    run = casadi.integrator("run", "cvodes", ode, 0, np.union1d(times, [0]), options)
    y0, q = casadi.MX.sym("y0", y.shape[0]), casadi.MX.sym("q", p.shape[0])
    states = run(x0=y0, p=q)["xf"].T
    bar = casadi.MX.sym("bar", *states.shape)
    forward = casadi.Function("forward", [y0, q], [states])
    pulled = casadi.gradient(casadi.dot(bar, states), casadi.vertcat(y0, q))
    backward = casadi.Function("backward", [y0, q, bar], [pulled])

    def call(function: Any, shape: tuple[int, ...], *args: Array) -> Array:
        def host(*arrays: Any) -> np.ndarray:
            try:
                return np.array(function(*map(np.asarray, arrays))).reshape(shape)
            except RuntimeError:
                return np.full(shape, np.nan)

        result = jax.ShapeDtypeStruct(shape, jnp.float64)
        return jax.pure_callback(host, result, *args, vmap_method="sequential")

    solve = jax.custom_vjp(lambda *inputs: call(forward, states.shape, *inputs))
    solve.defvjp(
        lambda *inputs: (solve(*inputs), inputs),
        lambda inputs, cotangent: tuple(
            jnp.split(call(backward, pulled.shape[:1], *inputs, cotangent), y.shape[:1])
        ),
    )

    def integrate(values: Values, initial: Array, *_: Array) -> tuple[Array, Array]:
        scalars = jnp.array([values.parameters[name] for name in names])
        ys = solve(initial, jnp.concatenate([scalars, *map(values.weights.get, model.networks)]))
        return ys, jnp.isnan(ys).any().astype(jnp.int32)

    return _with(system, integrate)

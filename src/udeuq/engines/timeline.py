"""Where a solver must stop, and what holds between its stops. Both engines share this."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array

from udeuq.model.evaluate import Values, evaluate
from udeuq.model.graph import evaluate_numpy
from udeuq.model.switches import Dynamics, jump_times
from udeuq.model.symbolic import Model

OK, TOO_MANY_STEPS, DIVERGED = range(3)

# (values, initial state, sorted stops, modes[stop, mode]) -> (states[stop, state], status).
# A row of modes holds up to its stop. States are NaN from a failure on. The result need only be
# differentiable in those stops at which the modes change.
Integrate = Callable[[Values, Array, Array, Array], tuple[Array, Array]]


def solve(
    integrate: Integrate,
    model: Model,
    dynamics: Dynamics,
    values: Values,
    initial: Array,
    times: np.ndarray,
) -> tuple[Array, Array]:
    """States at `times`, which may come in any order, and the solve's status."""
    end = float(times.max())
    jumps = [jump_times(stair, values.constants, end) for stair in dynamics.stairs]
    fixed = np.unique(np.concatenate([times, *jumps]))
    middles = (fixed + np.append(0, fixed[:-1])) / 2
    stairs = [evaluate_numpy(stair, values.constants, middles) for stair in dynamics.stairs]
    levels = np.reshape(stairs, (len(stairs), len(fixed))).T
    wanted = np.searchsorted(fixed, times)
    if not dynamics.switches:
        modes = jnp.asarray(levels if stairs else np.zeros((len(fixed), 1)))
        states, status = integrate(values, initial, jnp.asarray(fixed), modes)
        return (states if np.array_equal(fixed, times) else states[wanted]), status

    switches = jnp.stack(evaluate(model, dynamics.switches, values))
    inside = (switches > 0) & (switches < end)
    stops = jnp.concatenate([fixed, jnp.where(inside, switches, 0.0)])
    order = jnp.argsort(stops, stable=True)
    rank = jnp.argsort(order)
    # By rank and not by time, so that a switch on top of another stop keeps its gradient.
    passed = jnp.arange(len(stops))[:, None] > rank[None, len(fixed) :]
    passed = jnp.where(inside[None], passed, (switches <= 0)[None])
    is_fixed = order < len(fixed)
    held = jnp.asarray(levels)[jnp.cumsum(is_fixed) - is_fixed]
    modes = jnp.concatenate([passed.astype(float), held], axis=1)
    states, status = integrate(values, initial, stops[order], modes)
    return states[rank[wanted]], status

"""BFGS with a weak Wolfe line search, as a state machine that takes one evaluation per step.

Library line searches loop inside a step, so under `vmap` every fit waits for the longest search.
Here each fit is at its own point of its own search. The search brackets as in Lewis and Overton
(2013), Math. Program. 141, which tolerates the slight roughness that adaptive solvers leave.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from udeuq.inference.optimise.driver import Optimiser, StepInfo, evaluation_status
from udeuq.inference.target import choose

DECREASE, CURVATURE = 1e-4, 0.9  # the constants of Wolfe's two conditions
MAX_TRIALS = 20
GRADIENT_TOLERANCE = 1e-7
MAX_DENSE = 300  # beyond this many unknowns the matrix costs more than a gradient


class Reading(NamedTuple):
    """What a loss reports besides its value."""

    nll: Array
    status: Array  # of the solve
    validation_nll: Any = np.nan


# From a fit's task and a point, to the loss per observation, which is the scale that BFGS suits.
Loss = Callable[[Any, Array], tuple[Array, Reading]]


class BfgsState(NamedTuple):
    """The last accepted point, and a line search from it between the steps `low` and `high`."""

    point: Array
    value: Array
    slope: Array  # along `direction`
    direction: Array
    curvature: Any
    step: Array
    low: Array
    high: Array
    trials: Array

    @property
    def trial(self) -> Array:
        """The point to evaluate next."""
        return self.point + self.step * self.direction


class Bfgs(Optimiser):
    """Minimises a `loss`, which times `observations` is in nats."""

    def __init__(self, loss: Loss, observations: int = 1) -> None:
        self.loss, self.observations = loss, observations

    def init(self, point: Array, task: Any) -> BfgsState:
        """Return a search whose first trial is `point`, which may be replaced until then."""
        zero, infinite = jnp.zeros(()), jnp.full((), jnp.inf, float)
        curvature, still = _preconditioner(len(point)).init(point), jnp.zeros_like(point)
        return BfgsState(
            point, infinite, zero, still, curvature, zero, zero, infinite, jnp.int32(0)
        )

    def evaluate(self, point: Array, task: Any, running: Array) -> tuple[Array, Array, StepInfo]:
        """Return the loss, which is infinite on failure; its gradient; and what was found."""
        asked = jnp.where(running, point, jnp.nan)
        (value, reading), gradient = jax.value_and_grad(self.loss, 1, has_aux=True)(task, asked)
        status = evaluation_status(reading.status, reading.nll + value, gradient)
        good, nats = running & (status == 0), value * self.observations
        info = StepInfo(status, point, nats, reading.nll, reading.validation_nll, good)
        return jnp.where(good, value, jnp.inf), gradient, info

    def step(self, search: BfgsState, task: Any, running: Array) -> tuple[BfgsState, StepInfo]:
        return self.judge(search, *self.evaluate(search.trial, task, running))

    def judge(
        self, search: BfgsState, value: Array, gradient: Array, info: StepInfo
    ) -> tuple[BfgsState, StepInfo]:
        """Return the state after the evaluation of its `trial`."""
        search, accepted = _line_search(search, info.point, value, gradient)
        negligible = -search.step * search.slope < 1e-15 * jnp.abs(search.value)
        return search, info._replace(
            is_candidate=accepted,
            is_iteration=accepted,
            converged=accepted & (jnp.max(jnp.abs(gradient)) < GRADIENT_TOLERANCE),
            stalled=(search.trials >= MAX_TRIALS) | negligible,
        )

    def restart(self, searches: BfgsState) -> BfgsState:
        """Return searches that keep their points, and the curvature that they have learned."""
        blank = jax.tree.map(np.zeros_like, searches._replace(curvature=None))
        infinite, point, curvature = blank.value + np.inf, searches.point, searches.curvature
        return blank._replace(point=point, value=infinite, curvature=curvature, high=infinite)


def _dense() -> tuple[Callable, Callable]:
    """Return the two functions of BFGS's inverse Hessian, in the form of optax's L-BFGS."""

    def init(point: Array) -> Any:
        return jnp.eye(len(point)), point, jnp.zeros_like(point), jnp.array(False)

    def update(gradient: Array, state: Any, point: Array) -> Any:
        inverse, last_point, last_gradient, begun = state
        s, y = point - last_point, gradient - last_gradient
        curved = s @ y > 1e-12 * jnp.linalg.norm(s) * jnp.linalg.norm(y)
        rho = jnp.where(begun & curved, 1 / (s @ y), 0)
        pushed = inverse @ y
        half = rho * ((1 + rho * (y @ pushed)) / 2 * s - pushed)
        inverse = inverse + jnp.outer(half, s) + jnp.outer(s, half)
        return inverse @ gradient, (inverse, point, gradient, jnp.array(True))

    return init, update


def _preconditioner(dim: int) -> Any:
    import optax  # a second-order fit is spared its import

    if dim > MAX_DENSE:
        return optax.scale_by_lbfgs(memory_size=30)
    return optax.GradientTransformation(*_dense())


def _line_search(
    state: BfgsState, point: Array, value: Array, gradient: Array
) -> tuple[BfgsState, Array]:
    """Return the state after the trial at `point`, and whether that point was accepted."""
    trials = state.trials + 1
    decreased = jnp.isfinite(value) & (value <= state.value + DECREASE * state.step * state.slope)
    flattened = gradient @ state.direction >= CURVATURE * state.slope
    accepted = decreased & (flattened | (trials >= MAX_TRIALS // 2))

    low = jnp.where(decreased, state.step, state.low)
    high = jnp.where(decreased, state.high, state.step)
    expected = state.step * state.slope
    parabola = jnp.nan_to_num(-expected / (2 * (value - state.value - expected)))
    shorter = jnp.where(low > 0, (low + high) / 2, jnp.clip(parabola, 0.1, 0.5) * high)
    searching = state._replace(
        step=jnp.where(jnp.isinf(high), 3 * low, shorter), low=low, high=high, trials=trials
    )

    scaled, curvature = _preconditioner(len(point)).update(gradient, state.curvature, point)
    direction = jnp.where(scaled @ gradient > 0, -scaled, -gradient)
    # A long leap can land where solves are very slow.
    length = jnp.minimum(1, 1 / jnp.max(jnp.abs(direction)))
    bracket = jnp.zeros(()), jnp.full((), jnp.inf, float)
    moved = BfgsState(
        point, value, direction @ gradient, direction, curvature, length, *bracket, jnp.int32(0)
    )
    return choose(accepted, moved, searching), accepted

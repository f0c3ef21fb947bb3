"""Fisher scoring with Levenberg-Marquardt damping, as a state machine of one Jacobian per step.

The damping follows Nielsen (1999), IMM-REP-1999-05. Each step also bends along the valley, by the
geodesic acceleration of Transtrum and Sethna (2012), arXiv:1201.5885.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from udeuq.inference.optimise import window as windows
from udeuq.inference.optimise.driver import Optimiser, StepInfo, evaluation_status
from udeuq.inference.optimise.normal import Solve
from udeuq.inference.target import Expansion, Incumbent, Target, choose, prior_widths

RADIUS, WIDEN = 0.3, 1.1  # in the prior's standard deviations. Long steps saturate a network
PROBE, MOST_BEND = 0.3, 0.5  # as shares of the step
# A network can stand in for parameters, which then drift to where the fit is lost.
RELUCTANCE = 30
SMOOTHING = 0.1  # within a window: the strength of a ridge as wide as the weights' prior, in units
LEAST_DAMPING, NEGLIGIBLE, MAX_REJECTIONS = 1e-15, 1e-7, 20
MAX_FAILED_WINDOWS = 5
# In nats, and in a window's units: a Newton step that foretells less is the last.
LAST_GAIN, LAST_GAIN_IN_WINDOW = 1e-4, 0.2
# In an anchored fit, a network's prior comes in over so many steps, from this strength. While the
# noise is still overrated, the whole prior would hold the network at its flat start.
RAMP, WEAKEST = 30, 1e-3

# From a point to a penalty, and the diagonal of its curvature.
Penalty = Callable[[Array], tuple[Array, Array]]


class Goal(NamedTuple):
    """One fit minimises the NLL of the `counted` terms of `data`, plus a penalty."""

    data: Any
    counted: Any
    fixed: Any  # the values of the coordinates that are held; NaN for the others
    penalty: Penalty


# From a fit's task, and the strength of each coordinate's prior.
Aim = Callable[[Any, Array], Goal]


class MarquardtState(NamedTuple):
    """A point with its expansion, the limits on the next step, and the window of the data."""

    point: Array
    expansion: Expansion
    nll: Array  # of the terms that count; infinite until the point has been expanded
    damping: Array
    rejections: Array  # in a row
    radius: Array
    window: Array
    age: Array  # of the window, in steps
    steps: Array
    gained: Array  # since the window's last review, in its units
    failed_windows: Array
    ramp: Array  # steps with all the data


class Step(NamedTuple):
    """A proposed step, before it is bent."""

    velocity: Array
    signal: Array  # the same, less the noise parameters
    expected: Array  # gain
    limited: Array  # by the radius


class Marquardt(Optimiser):
    """Minimises the goal that `aim` gives. An `anchored` fit's prior is centred on a draw.

    Only the steps with all the data and the whole prior count as iterations.
    """

    def __init__(
        self, target: Target, aim: Aim, windowed: bool, anchored: bool = False, damping: float = 1
    ) -> None:
        assert target.scoring and target.noise
        self.aim, self.first_damping, in_network = aim, damping, target.in_network
        self.scoring, self.observed = target.scoring, target.noise.observed
        self.is_noise, self.equations = target.noise.is_noise, target.scoring.equations
        self.widths = prior_widths(target.marginal_quantiles, target.dim)
        # Short steps in the weights on time leave an anchored fit too smooth for its bands to hold.
        self.biases = self.scoring.biases(of_time=not anchored)
        self.ramped = anchored & in_network
        reluctant = in_network.any() & ~target.is_weight
        self.reluctance = np.where(reluctant, RELUCTANCE, 1)
        self.ridge = SMOOTHING * in_network / self.widths**2
        self.centre = target.prior_quantiles(np.full(target.dim, 0.5))
        self.windows = windows.Windows(
            target.term_times, self.equations.sparsity.subjects, windowed
        )

    def init(self, point: Array, task: Any) -> MarquardtState:
        empty = self.scoring.blank()
        infinite, one, zero = jnp.full((), jnp.inf, float), jnp.ones(()), jnp.int32(0)
        damping, radius, window = self.first_damping * one, RADIUS * one, zero + self.windows.first
        return MarquardtState(
            point, empty, infinite, damping, zero, radius, window, zero, zero, 0 * one, zero, zero
        )

    def restart(self, searches: Any) -> Any:
        """Return searches that will expand their points again, with a moderate damping."""
        infinite, zero = np.full_like(searches.nll, np.inf), 0 * searches.rejections
        damping = np.clip(searches.damping, 1e-9, 1e-3)
        return searches._replace(
            nll=infinite, damping=damping, rejections=zero, failed_windows=zero
        )

    def step(
        self, state: MarquardtState, task: Any, running: Array
    ) -> tuple[MarquardtState, StepInfo]:
        ramp_left = jnp.maximum(1 - state.ramp / RAMP, 0) * self.ramped.any()
        goal = self.aim(task, WEAKEST ** (ramp_left * self.ramped))
        held, unseen, span = ~jnp.isnan(goal.fixed), jnp.isinf(state.nll), self.windows
        point, expansion = jnp.where(held, goal.fixed, state.point), state.expansion
        growing = (state.window < span.last) & (state.age >= windows.PATIENCE)
        unit, penalty = self._within_window(state, goal)
        (before, curvature), pull = jax.value_and_grad(penalty, has_aux=True)(point)
        units = self._units(expansion)
        solve, undamped = self._solver(state, units, curvature, held)
        # A fresh step only expands the point where it is: at first, or in another window.
        fresh = unseen | growing
        stepped = running & ~fresh
        gradient = jnp.where(stepped, expansion.gradient + pull, jnp.nan)  # NaN costs nothing
        step = self._propose(state, units, solve, gradient, curvature)

        # One solve serves to bend the step or, if none is taken, to look past the window.
        probed = jnp.where(growing, point, point + PROBE * step.signal)
        until = span.until(jnp.where(growing, span.grown(state.window), state.window))
        asked = jnp.where(running & ~unseen, probed, jnp.nan)
        moved, ahead = self.scoring.probe(asked, goal.data, expansion.frame, until)
        window = state.window
        if span.grows:
            heeded = goal.counted & (state.steps < windows.HURRY)
            window = jnp.where(growing, span.following(window, heeded, ahead, unit), window)

        counted = goal.counted & (span.places <= window)
        bend = self._bend(expansion, units, solve, step.signal, moved)
        tried = point + jnp.where(fresh, 0, step.velocity + bend)
        asked = jnp.where(running, tried, jnp.nan)
        before, fine = state.nll + before, penalty(tried)[0]
        incumbent = Incumbent(expansion, jnp.where(fresh, jnp.inf, before - fine))
        trial = self.scoring.expand(asked, goal.data, counted, span.until(window), incumbent)
        tried_nll = -jnp.where(counted, trial.terms, 0).sum()
        after, accepted = tried_nll + fine, jnp.isfinite(trial.gradient @ trial.gradient)
        good = accepted | jnp.isfinite(after) & ~fresh & (after >= before - NEGLIGIBLE)

        # The solver's error would hide so small a gain. Either the damping is to blame, or longer
        # steps have just failed.
        idle = stepped & (step.expected < NEGLIGIBLE)
        newton = stepped & undamped & ~step.limited
        gain = jnp.where(stepped & accepted, before - after, 0)
        settled = newton & (jnp.maximum(step.expected, gain) < LAST_GAIN_IN_WINDOW * unit)
        new = _adapted(state, step, gain, stepped, idle)
        new = _aged(new, gain / unit, fresh, settled, running)
        moved_on = new._replace(
            point=tried, expansion=trial, nll=tried_nll, window=window, rejections=jnp.int32(0)
        )
        new = choose(accepted, moved_on, new._replace(point=point))
        matrices = {"curvature": trial.curvature, "slopes": trial.slopes}  # already chosen
        new = new._replace(expansion=new.expansion._replace(**matrices))
        whole = running & (new.window == span.last)
        failed_windows = state.failed_windows + (running & fresh & ~good)

        arrived = newton & (jnp.maximum(step.expected, gain) < LAST_GAIN)
        final, terms = whole & (ramp_left == 0), new.expansion.terms
        info = StepInfo(
            status=jnp.where(good, 0, evaluation_status(trial.status, after, trial.gradient)),
            point=new.point,
            loss=jnp.where(accepted, after, before),
            nll=-terms.sum(),
            validation_nll=-jnp.where(goal.counted, 0, terms).sum() / jnp.sum(~goal.counted),
            is_candidate=final & jnp.isfinite(new.nll + terms.sum()),
            is_iteration=final,
            converged=final & (idle & (state.damping <= LEAST_DAMPING) | arrived),
            stalled=final & stepped & (state.rejections > jnp.where(idle, 0, MAX_REJECTIONS)),
            gave_up=jnp.isinf(new.nll) | (failed_windows >= MAX_FAILED_WINDOWS),
        )
        return new._replace(failed_windows=failed_windows, ramp=state.ramp + whole), info

    def _within_window(self, state: MarquardtState, goal: Goal) -> tuple[Array, Penalty]:
        """Return the window's unit, and the penalty with the window's ridge."""
        if not self.windows.grows:
            return jnp.ones(()), goal.penalty
        inside = goal.counted & (self.windows.places <= state.window)
        shuffled = self.scoring.shuffled(goal.data, state.expansion.frame)
        unit = self.windows.unit(inside, state.expansion.terms, shuffled)
        ridge = jnp.where(state.window < self.windows.last, unit * self.ridge, 0)

        def penalty(u: Array) -> tuple[Array, Array]:
            value, curvature = goal.penalty(u)
            return value + ridge @ (u - self.centre) ** 2 / 2, curvature + ridge

        return unit, penalty

    def _units(self, expansion: Expansion) -> Array:
        """Return the prior's widths, made smaller for the weights of an input that is large.

        Such a weight's curvature over that of its bias is the input's mean square.
        """
        diagonal = self.equations.diagonal(expansion.curvature)
        squares = diagonal / (diagonal[self.biases] + 1e-300)
        return self.widths / jnp.sqrt(jnp.maximum(squares, 1))

    def _solver(
        self, state: MarquardtState, units: Array, curvature: Array, held: Array
    ) -> tuple[Solve, Array]:
        """Return a solver of the damped normal equations, and whether they are all but undamped.

        They are if the penalty's curvature exceeds the damping. The step then foretells at least
        half the gain of Newton's.
        """
        fisher = self.equations.diagonal(state.expansion.curvature)
        stiffness = self.reluctance / units**2
        # Relative to the curvature, so that a change of the noise's size leaves the step as it is.
        usual = jnp.where(self.is_noise | held, 0, (fisher + curvature) / stiffness).mean()
        noise = (1e-3 + 4.0 ** (state.rejections - 2)) * fisher + 1e-9 / self.widths**2
        damping = jnp.where(self.is_noise, noise, state.damping * usual * stiffness)
        added = curvature + damping + 1e-13 * fisher + 1e-100
        slight = held | jnp.where(self.is_noise, state.rejections == 0, damping <= curvature)
        return self.equations.solver(state.expansion.curvature, added, held), slight.all()

    def _propose(
        self, state: MarquardtState, units: Array, solve: Solve, gradient: Array, curvature: Array
    ) -> Step:
        direction = -solve(gradient)
        signal = jnp.where(self.is_noise, 0, direction)
        length = jnp.linalg.norm(signal / units)
        signal *= jnp.minimum(1, state.radius / length)
        velocity = jnp.where(self.is_noise, jnp.clip(direction, -2, 2), signal)
        turned = self.equations.multiply(state.expansion.curvature, velocity)
        halfway = gradient + (turned + curvature * velocity) / 2
        expected = -halfway @ velocity
        return Step(velocity, signal, expected, length > state.radius)

    def _bend(
        self, expansion: Expansion, units: Array, solve: Solve, signal: Array, moved: Array
    ) -> Array:
        """Return what cancels the second-order change of the residuals, from how they `moved`."""
        foreseen = PROBE * self.equations.multiply(expansion.curvature, signal)
        bend = solve(foreseen - self.equations.pull(expansion.slopes, moved)) / PROBE**2
        share = jnp.linalg.norm(bend / units) / jnp.linalg.norm(signal / units)
        return jnp.where(jnp.isfinite(share), bend * jnp.minimum(1, MOST_BEND / share), 0)


def _adapted(
    state: MarquardtState, step: Step, gain: Array, stepped: Array, idle: Array
) -> MarquardtState:
    """Return the state with a damping and a radius that follow how well the gain was foreseen."""
    ratio = gain / step.expected
    eased = jnp.maximum(jnp.where(step.limited, 1, 1 / 3), 1 - (2 * ratio - 1) ** 3)
    raised = 2.0 ** (state.rejections + 2)
    factor = jnp.where(idle, 1e-3, jnp.where(gain > 0, eased, jnp.where(stepped, raised, 1)))
    return state._replace(
        damping=jnp.clip(state.damping * factor, LEAST_DAMPING, 1e30),
        rejections=state.rejections + (stepped & ~idle),
        radius=state.radius * jnp.where(stepped & step.limited & (ratio > 0.75), WIDEN, 1),
    )


def _aged(
    state: MarquardtState, gain: Array, fresh: Array, settled: Array, running: Array
) -> MarquardtState:
    """Return the state one step older. A window whose fit gains no more is made ready to grow."""
    gained, review = state.gained + gain, (state.age + 1) % windows.REVIEW == 0
    age = jnp.where(settled | review & (gained < 1), windows.PATIENCE, state.age + 1)
    return state._replace(
        age=jnp.where(fresh, 0, age),
        steps=state.steps + running,
        gained=jnp.where(fresh | review, 0, gained),
    )

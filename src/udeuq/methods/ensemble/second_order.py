"""The recipe `second_order`: Levenberg-Marquardt on a block of fits. A scheme supplies the goal."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from udeuq.inference import marquardt
from udeuq.inference.target import Target, choose, to_numpy
from udeuq.methods.ensemble import descent
from udeuq.methods.ensemble.descent import FAILED, RUNNING, Record, State, end
from udeuq.methods.ensemble.settings import Ensemble, Marquardt

CHECK = 10  # steps over which `marquardt.tolerance` must be gained
MAX_FAILED_WINDOWS = 5
# A network's prior comes in over so many steps. While the noise is still overrated, the whole
# prior would hold the network at its flat start.
RAMP, WEAKEST = 20, 1e-3

# From a fit's own task, and the strength of each coordinate's prior.
Aim = Callable[[Any, Array], marquardt.Goal]


class Fit(NamedTuple):
    record: Record
    task: Any
    score: Array  # of the candidate in `record`
    search: marquardt.State
    iterations: Array  # since the goal was whole
    reviewed: Array  # the loss at the last review
    failed_windows: Array
    ramp: Array  # steps since the window was whole


def choose_optimiser(
    target: Target, settings: Ensemble, loss: descent.Loss, aim: Aim, gradual: bool = False
) -> descent.Optimiser:
    if settings.marquardt and target.dim <= marquardt.MAX_UNKNOWNS:
        return SecondOrder(target, settings.marquardt, aim, gradual)
    return descent.Descent(loss, settings, len(target.term_times))


class SecondOrder(descent.Optimiser):
    def __init__(self, target: Target, settings: Marquardt, aim: Aim, gradual: bool) -> None:
        assert target.scoring and target.is_scaled is not None
        windowed = not target.scoring.follows_time if settings.window == "auto" else settings.window
        self.search = marquardt.Marquardt(target, windowed)
        self.settings, self.aim = settings, aim
        self.ramped = gradual & target.is_weight & ~target.is_scaled
        self._init, self._loop = jax.jit(jax.vmap(self._first)), descent.loop(self._step)

    def advance(self, state: State, budget: int) -> State:
        return self._loop(state, int(state.steps) + budget)

    def progress(self, state: State) -> float:
        if not np.any(np.asarray(state.fits.record.termination) == RUNNING):
            return 1.0
        return min(int(state.steps) / (2 * self.settings.steps + 1), 0.99)

    def reopen(self, state: State, tasks: Any) -> State:
        fits = to_numpy(state.fits)
        infinite, zero = np.full_like(fits.score, np.inf), np.zeros_like(fits.iterations)
        ending = np.where(fits.record.termination == FAILED, FAILED, RUNNING).astype(np.int32)
        search = fits.search._replace(
            nll=infinite, rejections=zero, damping=np.clip(fits.search.damping, 1e-9, 1e-3)
        )
        record = fits.record._replace(termination=ending)
        return State(Fit(record, tasks, infinite, search, zero, infinite, zero, fits.ramp), state.steps)

    def _first(self, point: Array, task: Any, wanted: Array, failures: Array) -> Fit:
        zero, infinite = jnp.int32(0), jnp.full((), jnp.inf, float)
        record = descent.first_record(point, wanted, failures)
        return Fit(record, task, infinite, self.search.init(point), zero, infinite, zero, zero)

    def _step(self, fit: Fit) -> Fit:
        record, running = fit.record, fit.record.termination == RUNNING
        left = jnp.maximum(1 - fit.ramp / RAMP, 0) * self.ramped.any()
        goal = self.aim(fit.task, WEAKEST ** (left * self.ramped))
        search, info = self.search.step(fit.search, goal, running)

        terms, failed = info.trial.terms, running & ~info.good
        cause = jnp.where(jnp.isfinite(search.nll + terms.sum()), descent.BAD_GRADIENT, descent.BAD_LIKELIHOOD)
        cause = jnp.where(info.trial.status != 0, info.trial.status, cause).astype(jnp.int32)
        failed_windows = fit.failed_windows + (failed & info.fresh)
        lost = failed & (jnp.isinf(search.nll) | (failed_windows >= MAX_FAILED_WINDOWS))
        record = record._replace(
            status=jnp.where(lost & jnp.isinf(record.nll), cause, record.status),
            failed_solves=record.failed_solves + failed,
            gradients=record.gradients + running,
        )

        whole = running & info.whole & (left == 0)
        terms = search.expansion.terms
        validation = -jnp.where(goal.counted, 0, terms).sum() / jnp.sum(~goal.counted)
        score = jnp.where(jnp.isnan(validation), info.loss, validation)
        better = whole & jnp.isfinite(search.nll + terms.sum()) & (score < fit.score)
        candidate = record._replace(free=search.point, nll=-terms.sum(), validation_nll=validation)
        review = whole & (fit.iterations % CHECK == 0)
        settled = review & (fit.reviewed - info.loss < self.settings.tolerance)
        fit = Fit(
            choose(better, candidate, record),
            fit.task,
            jnp.where(better, score, fit.score),
            search,
            fit.iterations + whole,
            jnp.where(review, info.loss, fit.reviewed),
            failed_windows,
            fit.ramp + (running & info.whole),
        )
        fit = end(fit, lost, FAILED)
        fit = end(fit, whole & (info.converged | settled), descent.CONVERGED)
        fit = end(fit, fit.iterations > self.settings.steps, descent.ITERATION_LIMIT)
        return end(fit, whole & info.stalled, descent.STALLED)

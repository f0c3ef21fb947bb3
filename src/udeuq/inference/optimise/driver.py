"""The interface of an optimiser, and the loop that runs one on a block of fits.

An optimiser takes one evaluation per step, so that each fit of a block can go at its own pace. The
driver counts the work, keeps each fit's best point, and decides when and why the fit ends.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from udeuq.inference.compiling import shared_jit
from udeuq.inference.outcomes import STATUS, TERMINATION
from udeuq.inference.target import Run, choose, to_numpy

RUNNING = -1
CONVERGED, ITERATION_LIMIT, STALLED, FAILED = range(len(TERMINATION))
BAD_LIKELIHOOD = list(STATUS).index("likelihood_not_finite")
BAD_GRADIENT = list(STATUS).index("gradient_not_finite")
STEPS_PER_ITERATION = 1.5  # roughly, for reporting progress


class StepInfo(NamedTuple):
    """What one step found."""

    status: Array  # of its evaluation: an index of STATUS
    point: Array
    loss: Array  # there, in nats
    nll: Array
    validation_nll: Array  # NaN if nothing is held out; then the loss picks the best point
    is_candidate: Array  # whether the point may be the fit's result
    is_iteration: Any = False  # whether the step counts towards the limit and the reviews
    converged: Any = False
    stalled: Any = False
    gave_up: Any = False


class Optimiser(ABC):
    """The steps of one fit. Its `task` holds all that differs between fits, such as their data.

    A step of a fit that is not `running` should evaluate at NaN, which costs nothing.
    """

    warm_up_steps = 0  # so many of a block's first steps are a first stage

    @abstractmethod
    def init(self, point: Array, task: Any) -> Any:
        """Return the state of a search from `point`."""

    @abstractmethod
    def step(self, search: Any, task: Any, running: Array) -> tuple[Any, StepInfo]:
        """Return the state after one more evaluation."""

    def staged_step(
        self, search: Any, task: Any, running: Array, warming: Array
    ) -> tuple[Any, StepInfo]:
        """Return what `step` does, or while the block is `warming` up a step of a first stage."""
        return self.step(search, task, running)

    @abstractmethod
    def restart(self, searches: Any) -> Any:
        """Return a block's states, as NumPy arrays, ready to go on under other tasks."""


class Record(NamedTuple):
    """What is reported of one fit. The names are those of a store's group `starts`."""

    free: Array
    nll: Array
    validation_nll: Array
    degrees: Array  # of freedom, where the caller measures them
    status: Array  # why there is no result, if there is none
    termination: Array
    failed_solves: Array
    gradients: Array


class FitState(NamedTuple):
    """All of one fit."""

    record: Record
    score: Array  # of the point in `record`: its validation NLL, or else its loss
    task: Any
    search: Any
    iterations: Array
    limit: Array  # of the iterations
    reviewed: Array  # the loss at the last review


class FitBlock(NamedTuple):
    """Fits that step together, a row each."""

    fits: FitState
    steps: Any


class BlockDriver:
    """The compiled loops of one optimiser, which serve any tasks of the same shape.

    A fit has converged once `review` iterations gain less than `tolerance` nats.
    """

    def __init__(
        self, optimiser: Optimiser, review: int, tolerance: float, jit: Callable = shared_jit
    ) -> None:
        self.optimiser, self.review, self.tolerance = optimiser, review, tolerance
        self._start = shared_jit(jax.vmap(self._first, (0, 0, 0, None)), fast_compile=True, calls=1)
        self._advance = jit(self._loop)

    def start(self, points: np.ndarray, tasks: Any, wanted: np.ndarray, limit: int) -> FitBlock:
        """Return fits of `limit` iterations from the rows of `points` that are `wanted`."""
        return FitBlock(self._start(points, tasks, wanted, np.int32(limit)), np.array(0))

    def advance(self, block: FitBlock, budget: int) -> FitBlock:
        """Return the block after at most so many steps. It also pauses at the end of warm-up."""
        until = int(block.steps) + budget
        if self.warming_up(block):
            until = min(until, self.optimiser.warm_up_steps)
        return self._advance(block, np.int64(until))

    def warming_up(self, block: FitBlock) -> bool:
        return int(block.steps) < self.optimiser.warm_up_steps

    def progress(self, block: FitBlock) -> float:
        """Return 1 if every fit has ended, and otherwise a guess at the share that is done."""
        if RUNNING not in np.asarray(block.fits.record.termination):
            return 1.0
        later = STEPS_PER_ITERATION * np.asarray(block.fits.limit).max()
        return min(int(block.steps) / (self.optimiser.warm_up_steps + later + 1), 0.99)

    def run(self, block: FitBlock) -> Run:
        """Return the resumable run that takes `block` to its end."""
        return Run(block, self.advance, self.progress, self.warming_up)

    def restart(self, block: FitBlock, tasks: Any) -> FitBlock:
        """Return the block with each fit that has not failed going on under a new task."""
        fits = to_numpy(block.fits)
        infinite = np.full_like(fits.score, np.inf)
        ending = np.where(fits.record.termination == FAILED, FAILED, RUNNING).astype(np.int32)
        record, search = (
            fits.record._replace(termination=ending),
            self.optimiser.restart(fits.search),
        )
        fits = FitState(record, infinite, tasks, search, 0 * fits.iterations, fits.limit, infinite)
        return FitBlock(fits, np.array(self.optimiser.warm_up_steps))

    def _first(self, point: Array, task: Any, wanted: Array, limit: Array) -> FitState:
        zero, infinite = jnp.int32(0), jnp.full((), jnp.inf, float)
        ending = jnp.where(wanted, RUNNING, FAILED).astype(jnp.int32)
        record = Record(point, infinite, infinite, infinite * jnp.nan, zero, ending, zero, zero)
        search = self.optimiser.init(point, task)
        return FitState(record, infinite, task, search, zero, limit, infinite)

    def _loop(self, block: FitBlock, until: Array) -> FitBlock:
        each = jax.vmap(self._step, (0, None))
        return jax.lax.while_loop(
            lambda x: (x.steps < until) & jnp.any(x.fits.record.termination == RUNNING),
            lambda x: FitBlock(each(x.fits, x.steps < self.optimiser.warm_up_steps), x.steps + 1),
            block,
        )

    def _step(self, fit: FitState, warming: Array) -> FitState:
        record, running = fit.record, fit.record.termination == RUNNING
        search, info = self.optimiser.staged_step(fit.search, fit.task, running, warming)
        failed = running & (info.status != 0)

        score = jnp.where(jnp.isnan(info.validation_nll), info.loss, info.validation_nll)
        better = running & info.is_candidate & (score < fit.score)
        best = record._replace(free=info.point, nll=info.nll, validation_nll=info.validation_nll)
        record = choose(better, best, record)

        iterated = running & info.is_iteration
        review = iterated & (fit.iterations % self.review == 0)
        endings = {  # of which the first that holds is recorded
            FAILED: info.gave_up | failed & (record.gradients == 0),
            CONVERGED: info.converged | review & (fit.reviewed - info.loss < self.tolerance),
            ITERATION_LIMIT: fit.iterations + iterated > fit.limit,
            STALLED: info.stalled,
        }
        ending = jnp.where(running, _first_true(endings, RUNNING), record.termination)
        # A fit that ends without a result has failed, and says why.
        empty = running & (ending != RUNNING) & jnp.isinf(record.nll)
        cause = jnp.where(failed, info.status, BAD_LIKELIHOOD)
        record = record._replace(
            status=jnp.where(empty, cause, record.status).astype(jnp.int32),
            termination=jnp.where(empty, FAILED, ending).astype(jnp.int32),
            failed_solves=record.failed_solves + failed,
            gradients=record.gradients + running,
        )
        return fit._replace(
            record=record,
            score=jnp.where(better, score, fit.score),
            search=search,
            iterations=fit.iterations + iterated,
            reviewed=jnp.where(review, info.loss, fit.reviewed),
        )


def evaluation_status(solve_status: Array, value: Array, gradient: Array) -> Array:
    """Return the index in STATUS of the first thing that went wrong in an evaluation, or 0."""
    faults = {BAD_LIKELIHOOD: value, BAD_GRADIENT: gradient @ gradient}
    fault = _first_true({k: ~jnp.isfinite(x) for k, x in faults.items()}, 0)
    return jnp.where(solve_status != 0, solve_status, fault)


def _first_true(conditions: dict[int, Any], otherwise: int) -> Any:
    """Return the key of the first condition that holds. `jnp.select` is slower to compile."""
    found: Any = np.int32(otherwise)
    for key, condition in reversed(conditions.items()):
        found = jnp.where(condition, np.int32(key), found)
    return found

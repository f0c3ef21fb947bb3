"""The multistart ensemble of Schmid et al. (2024), arXiv:2406.08853.

Each start holds out its own time points, minimises the mean NLL of the rest plus a weight penalty
by Adam and then BFGS, and offers the iterate that did best on the points held out.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from udeuq.config.ensemble import Ensemble
from udeuq.inference import bfgs
from udeuq.inference.outcomes import BLOCK, STATUS, TERMINATION
from udeuq.inference.target import Run, Target, choose

RUNNING = -1
CONVERGED, ITERATION_LIMIT, STALLED, FAILED = range(len(TERMINATION))
BAD_LIKELIHOOD, BAD_GRADIENT = map(
    list(STATUS).index, ("likelihood_not_finite", "gradient_not_finite")
)
# A failed solve is the slowest kind, so Adam may push against a region of them only so often.
MAX_FAILED_SOLVES = 100


class Record(NamedTuple):
    """What is reported of one start."""

    free: Array
    nll: Array
    validation_nll: Array
    status: Array
    termination: Array
    failed_solves: Array
    gradients: Array


class Fit(NamedTuple):
    record: Record
    held_out: Array
    score: Array  # of the candidate in `record`
    point: Array
    last_good: Array
    adam: Any
    search: bfgs.State
    iterations: Array  # of BFGS


class State(NamedTuple):
    fits: Fit
    steps: Array


def hold_out(term_times: np.ndarray, share: float, rng: np.random.Generator) -> np.ndarray:
    """Which terms validate: all those at a random set of times, never the first time."""
    times = np.unique(term_times)
    count = min(max(round(share * len(times)), int(share > 0)), len(times) - 1)
    return np.isin(term_times, rng.choice(times[1:], count, replace=False))


def multistart(
    target: Target, settings: Ensemble, stream: Callable[[int], np.random.Generator]
) -> Callable[[range], Run]:
    """A function from up to BLOCK consecutive starts to their run. `stream` is per start."""
    adam = optax.adam(settings.adam.rate)

    @jax.jit
    @jax.vmap
    def init(point: Array, held_out: Array, wanted: Array) -> Fit:
        zero, infinite = jnp.int32(0), jnp.full((), jnp.inf, float)
        ending = jnp.where(wanted, RUNNING, FAILED).astype(jnp.int32)
        record = Record(point, infinite, infinite, zero, ending, zero, zero)
        return Fit(
            record, held_out, infinite, point, point, adam.init(point), bfgs.init(point), zero
        )

    def loop(step: Callable[[Fit], Fit]) -> Callable[[State, int], State]:
        def unfinished(until: int, state: State) -> Array:
            return (state.steps < until) & jnp.any(state.fits.record.termination == RUNNING)

        def body(state: State) -> State:
            return State(jax.vmap(step)(state.fits), state.steps + 1)

        return jax.jit(
            lambda state, until: jax.lax.while_loop(partial(unfinished, until), body, state)
        )

    run_adam = loop(partial(_adam_step, target, settings, adam))
    run_bfgs = loop(partial(_bfgs_step, target, settings))

    def advance(state: State, budget: int) -> State:
        steps = int(state.steps)
        if steps < settings.adam.steps:
            return run_adam(state, min(steps + budget, settings.adam.steps))
        return run_bfgs(state, steps + budget)

    def progress(state: State) -> float:
        if not np.any(np.asarray(state.fits.record.termination) == RUNNING):
            return 1.0
        return min(int(state.steps) / (settings.adam.steps + 1.3 * settings.bfgs.steps + 1), 0.99)

    def run(starts: range) -> Run:
        quantiles = np.full((BLOCK, target.dim), 0.5)
        held_out = np.zeros((BLOCK, len(target.term_times)), bool)
        wanted = np.zeros(BLOCK, bool)
        for start in starts:
            rng, row = stream(start), start % BLOCK
            quantiles[row], wanted[row] = rng.random(target.dim), True
            held_out[row] = hold_out(target.term_times, settings.validation, rng)
        fits = init(target.start_quantiles(quantiles), held_out, wanted)
        return Run(State(fits, jnp.zeros((), int)), advance, progress)

    return run


def results(state: State, starts: range) -> dict[str, np.ndarray]:
    rows = np.array(starts) % BLOCK
    return {name: np.asarray(x)[rows] for name, x in state.fits.record._asdict().items()}


def _evaluate(
    target: Target, settings: Ensemble, fit: Fit, point: Array
) -> tuple[Fit, Fit, Array, Array]:
    """The fit with this evaluation counted; the same with `point` offered as its candidate; the
    loss, infinite on failure; and the gradient."""
    record = fit.record
    running = record.termination == RUNNING

    def objective(u: Array) -> tuple[Array, tuple[Array, Array]]:
        terms, status = target.pointwise(u)
        loss = -jnp.sum(jnp.where(fit.held_out, 0, terms)) / jnp.sum(~fit.held_out)
        return loss + settings.weight_penalty * jnp.sum(target.is_weight * u**2), (terms, status)

    # A fit that has ended asks for NaN, which costs nothing.
    (loss, (terms, status)), gradient = jax.value_and_grad(objective, has_aux=True)(
        jnp.where(running, point, jnp.nan)
    )
    nll, held = -jnp.sum(terms), jnp.sum(fit.held_out)
    status = jnp.select(
        [status != 0, ~jnp.isfinite(nll + loss), ~jnp.isfinite(gradient @ gradient)],
        [status, BAD_LIKELIHOOD, BAD_GRADIENT],
    ).astype(jnp.int32)
    good, failed = running & (status == 0), running & (status != 0)
    stillborn = failed & (record.gradients == 0)
    record = record._replace(
        status=jnp.where(stillborn, status, record.status),
        termination=jnp.where(stillborn, FAILED, record.termination),
        failed_solves=record.failed_solves + failed,
        gradients=record.gradients + running,
    )
    validation = -jnp.sum(jnp.where(fit.held_out, terms, 0)) / held
    score = jnp.where(held > 0, validation, loss)
    better = good & (score < fit.score)
    candidate = record._replace(free=point, nll=nll, validation_nll=validation)
    offered = fit._replace(
        record=choose(better, candidate, record), score=jnp.where(better, score, fit.score)
    )
    return fit._replace(record=record), offered, jnp.where(good, loss, jnp.inf), gradient


def _end(fit: Fit, condition: Array, termination: Array | int) -> Fit:
    now = jnp.where(condition & (fit.record.termination == RUNNING), termination, RUNNING)
    ending = jnp.maximum(fit.record.termination, now).astype(jnp.int32)
    return fit._replace(record=fit.record._replace(termination=ending))


def _adam_step(
    target: Target, settings: Ensemble, adam: optax.GradientTransformation, fit: Fit
) -> Fit:
    _, fit, loss, gradient = _evaluate(target, settings, fit, fit.point)
    update, moments = adam.update(gradient, fit.adam)
    onwards = (fit.point + update, fit.point, moments)
    back = ((fit.point + fit.last_good) / 2, fit.last_good, fit.adam)
    point, last_good, moments = choose(jnp.isfinite(loss), onwards, back)
    fit = fit._replace(
        point=point, last_good=last_good, adam=moments, search=fit.search._replace(point=last_good)
    )
    return _end(fit, fit.record.failed_solves >= MAX_FAILED_SOLVES, FAILED)


def _bfgs_step(target: Target, settings: Ensemble, fit: Fit) -> Fit:
    counted, offered, loss, gradient = _evaluate(target, settings, fit, bfgs.trial(fit.search))
    search, info = bfgs.step(fit.search, loss, gradient)
    record, score = choose(
        info.accepted, (offered.record, offered.score), (counted.record, counted.score)
    )
    fit = fit._replace(
        record=record, score=score, search=search, iterations=fit.iterations + info.accepted
    )
    fit = _end(fit, info.converged, CONVERGED)
    fit = _end(fit, fit.iterations > settings.bfgs.steps, ITERATION_LIMIT)
    return _end(fit, info.stalled, STALLED)

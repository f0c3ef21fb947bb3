"""Ensembles whose members differ by the data and the prior that each is given.

Randomised maximum likelihood (Kitanidis 1995; Oliver, He and Reynolds 1996): the optimum for data
with fresh noise added, under a prior centred on a fresh draw from itself, is a draw from the
posterior if the model is linear and Gaussian. That needs the noise's size, so each member
alternates with drawing the noise parameters given the real data, as a Gibbs sampler would.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import ndtr

from udeuq.inference.compiling import shared_jit
from udeuq.inference.optimise.bfgs import Reading
from udeuq.inference.optimise.driver import FitBlock
from udeuq.inference.optimise.marquardt import Goal
from udeuq.inference.outcomes import BLOCK
from udeuq.inference.target import Dependence, Noise, Run, Target, choose, to_numpy
from udeuq.methods.ensemble.multistart import BlockRun, Stream, multistart
from udeuq.methods.ensemble.optimiser import RecipeDriver
from udeuq.methods.ensemble.settings import Ensemble

# An optimum underrates the noise, and each round shrinks that bias by (fitted values) / (data).
ROUNDS = 2
SWEEPS = 24  # of Metropolis over the noise parameters
# Evaluations in all the blocks of a usual ensemble: with those moves, and with the noise held.
WALKED, SCORED = 2000, 100
RUN = 20  # a prior is tabulated in so many runs of so many straight pieces
SCORES = np.linspace(-5, 5, RUN**2 + 1)


class PerturbedData(NamedTuple):
    """One fit's task."""

    data: Any
    anchor: Any  # the prior's centre, in standard normal scores
    fixed: Any  # the values of the coordinates that are held; NaN for the others


class RandomisedState(NamedTuple):
    """A `FitBlock`, and which of its refits it is in."""

    fits: Any
    steps: Any
    round: int  # 0 fits the real data
    contrast: Any  # before this round's refit: the NLL on the real data less that on its own


def block_runner(
    target: Target, settings: Ensemble, stream: Stream, width: int = BLOCK
) -> BlockRun:
    """Return what runs blocks of `width` starts under the scheme of `settings`."""
    scheme = multistart if settings.scheme == "multistart" else randomised
    return scheme(target, settings, stream, width)


def randomised(
    target: Target, settings: Ensemble, stream: Stream, width: int = BLOCK, refits: bool = True
) -> BlockRun:
    """Return what runs blocks of `width` starts under the scheme `randomised` or `bootstrap`.

    The parametric bootstrap has one refit, to data drawn from the fit, and no anchor. Without
    `refits`, a start ends at its fit of the real data, which is enough for a chain to begin at.
    """
    noise, count = target.noise, len(target.term_times)
    assert noise
    bootstrap = settings.scheme == "bootstrap"
    rounds = 1 if bootstrap else ROUNDS
    moving = np.flatnonzero(noise.is_noise & (not bootstrap))
    scores = normal_scores(target)
    loss, goal = partial(_loss, noise, scores), partial(_goal, scores, target.dependence)
    driver = RecipeDriver(target, settings, loss, goal, anchored=True, brief=not refits)

    walk = shared_jit(
        jax.vmap(partial(_metropolis, target, moving), (0, 0, 0, 0, None)),
        light=True,
        calls=SCORED if np.any(target.is_scale) else WALKED,
    )

    def moved(
        free: np.ndarray, data: np.ndarray, uniforms: np.ndarray, moves: int = 0
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows of `free` after so many moves of the noise, and their NLL."""
        # The logarithm of a scale is known to about 1/√n. A Cauchy step also suits one that is not.
        steps = 1.5 / np.sqrt(count) * np.tan(np.pi * (uniforms[..., 0] - 0.5))
        args = (np.pad(x, ((0, 0), (1, 0))) for x in (steps, np.log(uniforms[..., 1])))
        return to_numpy(walk(free, data, *args, np.int32(moves)))

    def run(
        starts: range,
        data: np.ndarray | None = None,
        stream: Stream = stream,
        scales: np.ndarray | None = None,
    ) -> Run:
        real = np.tile(noise.observed if data is None else data, (width, 1))
        quantiles = np.full((width, target.dim), 0.5)
        rngs = {start % width: stream(start) for start in starts}
        # Each round has its own random numbers. If they were reused, a large perturbation would
        # raise the noise that is drawn, which would enlarge it again.
        anchors = np.zeros((rounds + 1, width, target.dim))
        jolts = np.full((rounds, width, count), 0.5)
        moves = np.full((rounds + 1, width, SWEEPS * len(moving), 2), 0.5)
        for row, rng in rngs.items():
            quantiles[row] = rng.random(target.dim)
            jolts[:, row], moves[:, row] = (rng.random(x[:, row].shape) for x in (jolts, moves))
            if not bootstrap:
                anchors[:, row] = rng.normal(size=anchors[:, row].shape) * ~noise.is_noise[None]
        # Weights keep their first anchor: following a new one would more than double the cost.
        anchors[..., target.is_weight] = anchors[:1, :, target.is_weight]
        held = np.full(quantiles.shape, np.nan)
        if scales is not None:
            held[list(rngs)] = scales[np.array(starts) % len(scales)]
        task = PerturbedData(real, anchors[0], held)
        points = (target.spread_quantiles or target.start_quantiles)(quantiles)
        first = driver.begin(np.where(np.isnan(held), points, held), task, rngs)
        if not refits:
            return driver.run(first)

        def conclude(state: RandomisedState) -> RandomisedState:
            """Draw the noise parameters, score on the real data, and begin any next refit."""
            record, task = to_numpy((state.fits.record, state.fits.task))
            alive = np.isfinite(record.nll)
            free = np.where(np.isnan(task.fixed), record.free, task.fixed)
            drawn = np.where(alive[:, None], free, np.nan)
            uniforms = moves[state.round]
            if state.round == 1:
                # Efron's (2004) covariance penalty: how far the refit followed the added noise.
                gain = moved(drawn, real, uniforms)[1] - moved(drawn, task.data, uniforms)[1]
                record = record._replace(degrees=gain - state.contrast + len(moving))
            drawn, nll = moved(drawn, real, uniforms, uniforms.shape[1] * (scales is None))
            nll = np.where(alive, nll, np.inf)
            free = np.where(alive[:, None], drawn, free)
            fits = state.fits._replace(record=record._replace(free=free, nll=nll))
            if state.round == rounds:
                return state._replace(fits=fits, round=rounds + 1)
            made = noise.draw(drawn, jolts[state.round], None if bootstrap else real)
            made = np.where(np.isfinite(made), made, real)
            fixed = np.where(np.isin(np.arange(target.dim), moving), free, held)
            task = PerturbedData(made, anchors[state.round + 1], fixed)
            block = driver.restart(FitBlock(fits, state.steps), task)
            return RandomisedState(*block, state.round + 1, nll - moved(drawn, made, uniforms)[1])

        def advance(state: RandomisedState, budget: int) -> RandomisedState:
            block = driver.advance(FitBlock(*state[:2]), budget)
            state = RandomisedState(*block, *state[2:])
            return conclude(state) if driver.progress(block) == 1 else state

        def progress(state: RandomisedState) -> float:
            if state.round:
                return 0.5 + 0.5 * (state.round - 1) / rounds
            return 0.5 * driver.progress(FitBlock(*state[:2]))

        def phase(state: RandomisedState) -> tuple[int, bool]:
            return state.round, driver.warming_up(FitBlock(*state[:2]))

        return Run(RandomisedState(*first, 0, np.zeros(width)), advance, progress, phase)

    return run


def normal_scores(target: Target) -> Callable[[Array], Array]:
    """Return the map under which the prior is a standard normal, so that it can be re-centred."""
    quantiles = target.marginal_quantiles
    knots = quantiles(np.repeat(ndtr(SCORES)[:, None], target.dim, axis=1))
    low, centre, high = quantiles(np.repeat(ndtr([[-1], [0], [1]]), target.dim, 1))
    sd = (high - low) / 2
    curved = np.flatnonzero(np.abs((knots - centre) / sd - SCORES[:, None]).max(axis=0) > 1e-4)
    # Far out, quantiles may round onto a bound and so onto one another.
    tables = np.maximum.accumulate(knots[:, curved]) + 1e-9 * sd[curved] * SCORES[:, None]
    # Priors may be scaled to the data, and JAX arrays are arguments of a shared program.
    centre, sd, tables = jax.device_put((centre, sd, tables.T))

    def scores(u: Array) -> Array:
        base, knot, slope = jnp.zeros(len(u)), centre, 1 / sd
        if curved.size:
            lines = _lines(tables, jax.lax.stop_gradient(u)[curved])
            base, knot, slope = jnp.stack([base, knot, slope]).at[:, curved].set(lines)
        z = base + slope * (u - knot)
        return target.dependence.scores(u, z) if target.dependence else z

    return scores


@jax.jit
def _lines(tables: Array, u: Array) -> Array:
    """Return the score, the knot and the slope `[3, row]` of the piece that holds each of `u`.

    `tables[row, knot]` have the values at `SCORES`. Two counts take the place of a search, whose
    loop would be slow to compile and to run.
    """
    rows, runs = np.arange(len(u)), tables[:, :-1].reshape(len(u), RUN, RUN)
    run = (runs[:, 1:, 0] <= u[:, None]).sum(axis=1)
    piece = RUN * run + (runs[rows, run][:, 1:] <= u[:, None]).sum(axis=1)
    low, high, step = tables[rows, piece], tables[rows, piece + 1], SCORES[1] - SCORES[0]
    return jnp.stack([SCORES[0] + step * piece, low, step / (high - low)])


def _loss(
    noise: Noise, scores: Callable[[Array], Array], task: PerturbedData, u: Array
) -> tuple[Array, Reading]:
    u = jnp.where(jnp.isnan(task.fixed), u, task.fixed)
    terms, status = noise.pointwise(u, task.data)
    nll = -terms.sum()
    loss = (nll + 0.5 * jnp.sum((scores(u) - task.anchor) ** 2)) / len(terms)
    return loss, Reading(nll, status)


def _goal(
    scores: Callable[[Array], Array],
    dependence: Dependence | None,
    task: PerturbedData,
    strengths: Array,
) -> Goal:
    """Return the same loss, summed, with each coordinate's prior at some strength."""

    def penalty(u: Array) -> tuple[Array, Array]:
        still = jax.lax.stop_gradient(u)
        curvature = strengths * jax.jvp(scores, (still,), (jnp.ones_like(u),))[1] ** 2
        if dependence:
            at = dependence.coupled
            jacobian = jax.jacfwd(lambda x: scores(still.at[at].set(x))[at])(still[at])
            curvature = curvature.at[at].set(strengths[at] @ jacobian**2)
        return strengths @ (scores(u) - task.anchor) ** 2 / 2, curvature

    return Goal(task.data, np.ones(len(task.data), bool), task.fixed, penalty)


def _metropolis(
    target: Target,
    moving: np.ndarray,
    free: Array,
    data: Array,
    steps: Array,
    log_uniforms: Array,
    moves: Array,
) -> tuple[Array, Array]:
    """Return `free` after random-walk moves of each coordinate of `moving` in turn, and its NLL.

    The first of the `steps` is zero and is no move. So the model is traced only in the loop.
    """
    noise = target.noise
    assert noise
    coordinates = jnp.asarray([0, *np.tile(moving, SWEEPS)])

    def move(i: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        proposal = state[0] + steps[i] * (np.arange(target.dim) == coordinates[i])
        nll = -noise.pointwise(proposal, data)[0].sum()
        density = target.log_prior(proposal) - nll
        accepted = jnp.isfinite(density) & (log_uniforms[i] + state[2] < density)
        return choose(accepted | (i == 0), (proposal, nll, density), state)

    return jax.lax.fori_loop(0, moves + 1, move, (free, jnp.zeros(()), jnp.zeros(())))[:2]

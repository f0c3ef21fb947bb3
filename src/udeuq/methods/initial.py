"""Where samplers start: at good fits that differ from one another."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from udeuq.errors import NoDrawsError
from udeuq.inference.compiling import shared, shared_jit
from udeuq.inference.optimise.bfgs import Bfgs, Reading
from udeuq.inference.optimise.driver import BlockDriver
from udeuq.inference.outcomes import BLOCK, explain_failures
from udeuq.inference.target import Run, Target
from udeuq.methods.base import INITIAL_STARTS, Task
from udeuq.methods.ensemble import multistart as ensemble
from udeuq.methods.ensemble.modes import prior_scores
from udeuq.methods.ensemble.randomised import randomised
from udeuq.methods.ensemble.settings import Adam, BfgsSettings, Ensemble
from udeuq.methods.ensemble.shards import cut, shard_name
from udeuq.methods.ensemble.threshold import cutoff
from udeuq.problem.build import build_target
from udeuq.problem.prepared import Prepared
from udeuq.runtime.runner import Runner
from udeuq.runtime.streams import stream
from udeuq.runtime.threads import spread
from udeuq.runtime.units import Arrays

MODE_STARTS, MODE_ITERATIONS = 32, 270
WITHOUT_NETWORKS = Ensemble(
    scheme="multistart", adam=Adam(steps=300, rate=0.05), bfgs=BfgsSettings(steps=200)
)
WITH_NETWORKS = Ensemble(
    scheme="multistart", adam=Adam(steps=1500, rate=0.03), bfgs=BfgsSettings(steps=500)
)

# From a run's name and the run, to its final state.
Finish = Callable[[str, Run], Any]


def targets(prepared: Prepared) -> Callable[[Task], Target]:
    """Return a map from a task to its target. Tasks with the same data share all that is traced."""
    system, observations, _ = prepared

    @shared
    def build(data: bytes | None, gpu: bool) -> Target:
        rows = observations if data is None else replace(observations, value=np.frombuffer(data))
        solver = system.engine.solver
        if solver.engine == "cuda" and not gpu:
            solver = solver.model_copy(update={"engine": "native"})
        return build_target(replace(system, engine=replace(system.engine, solver=solver)), rows)

    return lambda task: build(None if task.data is None else task.data.tobytes(), task.gpu)


def first_fits(
    target: Target,
    labels: tuple[str | int, ...],
    ensemble_fits: Callable[[], Arrays] | None,
    runner: Runner | None = None,
) -> Arrays:
    """Return `free` (start, dim) and `nll` (start,): the ensemble's, or else a short multistart's.

    With a `runner`, that multistart saves and stops as other runs do.
    """
    finish = runner.variant("first").alone if runner else _finish
    fits = ensemble_fits() if ensemble_fits else _own_fits(_Request(target, labels, finish))
    if not np.isfinite(fits["nll"]).any():
        raise NoDrawsError(
            f"{labels[1]}: all {len(fits['nll'])} starts failed, so there is no point to sample "
            f"from. {explain_failures(fits['status'])}"
        )
    return fits


def _finish(_: str, run: Run) -> Any:
    return run.finish()


@dataclass(frozen=True)
class _Request:
    target: Target
    labels: tuple[str | int, ...]
    finish: Finish = field(compare=False)  # which changes no bit


@shared
def _own_fits(request: _Request) -> Arrays:
    target, labels, finish = request.target, request.labels, request.finish
    streams = functools.partial(stream, *labels, "initial")
    if not (target.in_network.any() and target.is_scale is not None and target.is_scale.any()):
        return short_multistart(target, streams, finish)
    # A network's scales must be held, and only the scheme `randomised` does that.
    run = randomised(target, Ensemble(recipe="second_order"), streams, refits=False)
    scales = usual_scales(target, labels)
    return _in_blocks(lambda starts: run(starts, None, streams, scales), MODE_STARTS, finish)


def usual_scales(target: Target, labels: tuple[str | int, ...]) -> np.ndarray:
    """Return `[draw, dim]`: scales from the middle of their priors, and NaN for all else."""
    q = 0.25 + stream(*labels, "usual scales").random((MODE_STARTS, target.dim)) / 2
    return np.where(np.asarray(target.is_scale), target.prior_quantiles(q), np.nan)


def short_multistart(
    target: Target, stream: Callable[[int], np.random.Generator], finish: Finish = _finish
) -> dict[str, np.ndarray]:
    """Return fits for a problem that has no ensemble.

    They heed all priors but a network's, which would hold it at its flat start.
    """
    loose = target.in_network
    if target.is_weight.any() and not loose.any():
        return _modes(target, stream(0), finish)

    def with_prior(u: Array) -> tuple[Array, Array]:
        terms, status = target.pointwise(u)
        return terms + target.log_prior(u * ~loose) / len(terms), status

    recipe = WITH_NETWORKS if target.is_weight.any() else WITHOUT_NETWORKS
    block_run = ensemble.multistart(
        replace(target, pointwise=with_prior, noise=None), recipe, stream
    )
    return _in_blocks(block_run, INITIAL_STARTS, finish)


def _in_blocks(block_run: Callable[[range], Run], count: int, finish: Finish) -> Arrays:
    blocks = spread(
        lambda starts: ensemble.results(finish(shard_name(starts), block_run(starts)), starts),
        cut(range(count), BLOCK),
    )
    return {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}


def _modes(target: Target, rng: np.random.Generator, finish: Finish) -> dict[str, np.ndarray]:
    """Return posterior modes, with each function's amplitude and length scale at a usual value."""

    def energy(fixed: Array, u: Array) -> tuple[Array, Reading]:
        u = jnp.where(jnp.isnan(fixed), u, fixed)
        terms, status = target.pointwise(u)
        value = -terms.sum() - target.log_prior(u)
        return value, Reading(value, status)

    assert target.is_scale is not None
    q, starts = rng.random((MODE_STARTS, target.dim)), range(MODE_STARTS)
    points = target.start_quantiles(np.where(target.is_scale, 0.4 + q / 2, q))
    fixed, wanted = np.where(target.is_scale, points, np.nan), np.ones(MODE_STARTS, bool)
    # The data are part of the target, so `shared_jit` lets other data sets reuse the program.
    jit = functools.partial(shared_jit, fast_compile=True)
    driver = BlockDriver(Bfgs(energy), MODE_ITERATIONS, 0, jit)
    run = driver.run(driver.start(points, fixed, wanted, MODE_ITERATIONS))
    return ensemble.results(finish(shard_name(starts), run), starts)


def starting_points(target: Target, task: Task, chain: int) -> np.ndarray:
    """Return good fits `[point, dim]`, this chain's first, from modes that the prior allows."""
    fits = first_fits(target, task.labels, task.starts, task.runner)
    free, energy = fits["free"], fits["nll"]
    if task.starts:  # `short_multistart` has counted the prior already
        plain = ~target.is_weight

        def quantiles(q: np.ndarray) -> np.ndarray:
            return target.marginal_quantiles(np.tile(q[:, None], target.dim))[:, plain]

        energy = energy + 0.5 * np.nansum(prior_scores(quantiles, free[:, plain]) ** 2, axis=1)
    return dispersed(free, energy, chain)


def dispersed(free: np.ndarray, nll: np.ndarray, chain: int) -> np.ndarray:
    """Return the best quarter of the fits, less any that are implausible, this chain's first.

    They come in the order of their starts, which is random. A chain begun at a poorer fit can stay
    for ever in a mode that holds no mass.
    """
    quarter = np.sort(nll)[min(max(len(nll) // 4, 4), len(nll)) - 1]
    limit = min(quarter, cutoff(float(nll.min()), "joint", 0.01, free.shape[1], 0))
    return np.roll(free[nll <= limit], -chain, axis=0)

"""The No-U-Turn sampler (Hoffman and Gelman 2014), on numpyro's tree and step-size adaptation.

Only the metric is ours. It is re-estimated after each of Stan's warm-up windows.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.infer import hmc_util

from udeuq.inference import metric
from udeuq.inference.compiling import shared, shared_jit
from udeuq.inference.target import Chain, Result, Run, Target, to_numpy
from udeuq.methods.nuts.settings import Nuts

STATISTICS = ("lp", "energy", "acceptance_rate", "n_steps", "tree_depth", "diverging", "step_size")
MAX_CURVATURES = 256  # per window
ROUGH_SHARE = 0.05  # of divergences late in warm-up; adaptation alone causes a few


class NutsState(NamedTuple):
    path: np.ndarray  # the starting point, then every draw, warm-up included
    statistics: np.ndarray
    factor: np.ndarray
    averaging: Any


@shared
def _kernels(target: Target, settings: Nuts) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """Return the compiled transition and curvature. They take a key, so that chains share them."""
    _, average = hmc_util.dual_averaging()

    def iterate(
        key: Array, u: Array, factor: Array, averaging: Any, index: Array, share: Array
    ) -> Any:
        warming = index < settings.warmup
        step_size = share * jnp.exp(jnp.where(warming, averaging[0], averaging[1]))
        u, statistics = transition(
            target, jax.random.fold_in(key, index), u, factor, step_size, settings.max_tree_depth
        )
        adapted = average(settings.target_accept - statistics[2], averaging)
        averaging = jax.tree.map(partial(jnp.where, warming), adapted, averaging)
        return u, statistics, averaging

    def curvature(key: Array, u: Array, index: Array) -> tuple[Array, Array]:
        return metric.curvature(target, u, jax.random.fold_in(key, 2**31 + index))

    return shared_jit(iterate), shared_jit(curvature)


def start(target: Target, settings: Nuts, chain: Chain) -> Run:
    """Return one chain's run, whose steps are transitions."""
    begin_averaging, _ = hmc_util.dual_averaging()
    iterate, curvature = (
        partial(x, jax.random.key(chain.seed)) for x in _kernels(target, settings)
    )
    floor = metric.prior_precision(target)
    windows = hmc_util.build_adaptation_schedule(settings.warmup)
    window_starts = {window.end + 1: window.start for window in windows[:-1]}
    total = settings.warmup + settings.draws

    def estimate(points: np.ndarray) -> np.ndarray:
        if settings.metric == "diagonal":
            # Stan's and numpyro's default, with their shrinkage.
            count = len(points)
            return np.sqrt((count * points.var(axis=0) + 5e-3) / (count + 5))
        rows = np.linspace(0, len(points) - 1, MAX_CURVATURES).astype(int)
        probes, bends = zip(*(curvature(points[row], i) for i, row in enumerate(rows)), strict=True)
        factor = metric.fisher_factor(np.array(probes), np.array(bends), floor)
        return (
            metric.blend(factor, points, target.is_weight) if settings.metric == "blend" else factor
        )

    def restart(step_size: float) -> Any:
        _, _, *rest = begin_averaging(jnp.log(10 * step_size))
        return to_numpy((np.log(step_size), np.log(step_size), *rest))

    def phase_end(state: NutsState) -> int:
        ends = (*window_starts, settings.warmup)
        return min([total, *(x for x in ends if x > len(state.statistics))])

    def advance(state: NutsState, budget: int) -> NutsState:
        path, rows = [state.path], [state.statistics]
        u, (_, _, factor, averaging) = state.path[-1], state
        done = len(state.statistics)
        late = state.statistics[
            settings.warmup // 2 : settings.warmup, STATISTICS.index("diverging")
        ]
        rough = late.sum() > ROUGH_SHARE * len(late)
        for index in range(done, min(done + budget, phase_end(state))):
            if index in window_starts:
                factor = estimate(np.concatenate(path)[window_starts[index] + 1 :])
                averaging = restart(float(np.exp(averaging[1])))
            share = step_share(chain.seed, index) if index >= settings.warmup and rough else 1.0
            u, row, averaging = to_numpy(iterate(u, factor, averaging, index, share))
            path.append(u[None])
            rows.append(row[None])
        return NutsState(np.concatenate(path), np.concatenate(rows), factor, averaging)

    point = chain.points[:1]
    factor = np.ones(target.dim) if settings.metric == "diagonal" else estimate(point)
    initial = NutsState(point, np.empty((0, len(STATISTICS))), factor, restart(0.1))
    return Run(
        initial,
        advance,
        lambda state: len(state.statistics) / total,
        phase_end,
        lambda state: len(state.statistics) - settings.warmup,
    )


def step_share(seed: int, index: int) -> float:
    """Return a factor for the step size: 1 half the time, and otherwise down to an eighth.

    Where curvature varies, a chain with one step size can enter a sharp region and never leave. The
    choice ignores the chain's state, so the posterior is kept.
    """
    return float(8 ** min(0, np.random.default_rng([seed, index]).uniform(-1, 1)))


def transition(
    target: Target, key: Array, u: Array, factor: Array, step_size: Array, max_depth: int
) -> tuple[Array, Array]:
    """Return one draw and its STATISTICS. A trajectory that meets a failed solve has diverged."""

    def potential(z: Array) -> Array:
        x = u + metric.colour(factor, z)
        return -target.log_likelihood(x) - target.log_prior(x)

    unit, kinetic = jnp.ones_like(u), hmc_util.euclidean_kinetic_energy
    momentum_key, tree_key = jax.random.split(key)
    begin, leapfrog = hmc_util.velocity_verlet(potential, kinetic)
    first = begin(jnp.zeros_like(u), jax.random.normal(momentum_key, u.shape))
    tree = hmc_util.build_tree(
        leapfrog, kinetic, first, unit, step_size, tree_key, max_tree_depth=max_depth
    )
    statistics = [
        -tree.z_proposal_pe,
        tree.z_proposal_energy,
        tree.sum_accept_probs / tree.num_proposals,
        tree.num_proposals,
        tree.depth,
        tree.diverging,
        step_size,
    ]
    return u + metric.colour(factor, tree.z_proposal), jnp.array(statistics, float)


def result(state: NutsState, settings: Nuts) -> Result:
    """Return the draws after warm-up, with their statistics."""
    kept = slice(settings.warmup, settings.warmup + settings.draws)
    columns = dict(zip(STATISTICS, state.statistics[kept].T, strict=True))
    for name, kind in (("n_steps", int), ("tree_depth", int), ("diverging", bool)):
        columns[name] = columns[name].astype(kind)
    columns["reached_max_treedepth"] = columns["n_steps"] >= 2**settings.max_tree_depth - 1
    steps = state.statistics[: kept.stop, STATISTICS.index("n_steps")]
    return {
        "unconstrained_posterior/free": (("draw", "free_index"), state.path[1:][kept]),
        **{f"sample_stats/{name}": (("draw",), column) for name, column in columns.items()},
        "nuts/gradients": ((), np.asarray(int((steps + 1).sum()))),
    }

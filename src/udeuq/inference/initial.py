"""Where samplers start: at good fits that differ from one another."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from jax import Array

from udeuq.config.settings import Adam, Bfgs, Ensemble
from udeuq.inference import ensemble
from udeuq.inference.outcomes import BLOCK, INITIAL_STARTS, cutoff
from udeuq.inference.target import Target

SHORT_RECIPE = Ensemble(adam=Adam(steps=300, rate=0.05), bfgs=Bfgs(steps=200), weight_penalty=0)


def short_multistart(
    target: Target, stream: Callable[[int], np.random.Generator]
) -> dict[str, np.ndarray]:
    """Fits of the posterior density, for a problem that has no ensemble."""

    def with_prior(u: Array) -> tuple[Array, Array]:
        terms, status = target.pointwise(u)
        return terms + target.log_prior(u) / len(terms), status

    block_run = ensemble.multistart(replace(target, pointwise=with_prior), SHORT_RECIPE, stream)
    blocks = []
    for first in range(0, INITIAL_STARTS, BLOCK):
        starts = range(first, first + BLOCK)
        blocks.append(ensemble.results(block_run(starts).finish(), starts))
    return {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}


def dispersed(free: np.ndarray, nll: np.ndarray, chain: int) -> np.ndarray:
    """The plausible fits in the order of their starts, which is random, from this chain's on."""
    plausible = free[nll <= cutoff(float(nll.min()), "joint", 0.01, free.shape[1], 0)]
    return np.roll(plausible, -chain, axis=0)

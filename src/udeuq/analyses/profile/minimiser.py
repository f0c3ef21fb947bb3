"""Minimising the NLL plus a penalty from a block of starts, with some coordinates held."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from udeuq.inference.optimise.bfgs import Bfgs, Reading
from udeuq.inference.optimise.driver import ITERATION_LIMIT, BlockDriver, FitBlock
from udeuq.inference.optimise.marquardt import Goal, Marquardt
from udeuq.inference.target import Target, prior_widths, to_numpy

# A network's fit creeps on for ever. It has settled once a review finds so small a gain, in nats.
CREEP = 1e-3
BFGS_REVIEW, MARQUARDT_REVIEW = 100, 20  # iterations
DAMPING = 1e-6  # at first, since a start is near its optimum


class Fits(NamedTuple):
    """Fits, a row per start or per point of a walk. `objective` is infinite if there is none."""

    free: np.ndarray
    objective: np.ndarray
    nll: np.ndarray
    settled: np.ndarray  # False if the search ran out of iterations
    failed_solves: np.ndarray
    gradients: np.ndarray


def minimiser(target: Target, penalty: Callable[[Array], Array], second_order: bool) -> BlockDriver:
    """Return a driver whose tasks are the values of the held coordinates, with NaN for the rest."""
    count = len(target.term_times)

    def loss(fixed: Array, u: Array) -> tuple[Array, Reading]:
        u = jnp.where(jnp.isnan(fixed), u, fixed)
        terms, status = target.pointwise(u)
        return (penalty(u) - terms.sum()) / count, Reading(-terms.sum(), status)

    def aim(fixed: Array, _: Array) -> Goal:
        assert target.noise
        # The penalty's curvature is taken to be that of a normal prior on the weights.
        curvature = target.is_weight / prior_widths(target.marginal_quantiles, target.dim) ** 2
        counted = np.ones(count, bool)
        return Goal(target.noise.observed, counted, fixed, lambda u: (penalty(u), curvature))

    if second_order:
        return BlockDriver(Marquardt(target, aim, False, damping=DAMPING), MARQUARDT_REVIEW, CREEP)
    return BlockDriver(Bfgs(loss, count), BFGS_REVIEW, CREEP)


def begin(driver: BlockDriver, starts: np.ndarray, held: np.ndarray, limit: int) -> FitBlock:
    """Return fits from those rows of `starts` that are not NaN, with the coordinates `held`."""
    fixed = np.where(held, starts, np.nan)
    return driver.start(starts, fixed, np.isfinite(starts).all(axis=1), limit)


def ranked(block: FitBlock) -> Fits:
    """Return the results of a block that has ended, best first."""
    record, objective = to_numpy((block.fits.record, block.fits.score))
    settled, order = record.termination != ITERATION_LIMIT, np.argsort(objective, kind="stable")
    columns = record.free, objective, record.nll, settled, record.failed_solves, record.gradients
    return Fits(*(x[order] for x in columns))

"""The posterior predictive density of held-out rows: of each one alone, and of all together."""

import math

import numpy as np
import xarray as xr
from scipy.special import logsumexp

from udeuq.data.holdout import is_held_out
from udeuq.data.observations import Observations
from udeuq.engines.particles.system import Effort, StochasticSystem, stochastic_system
from udeuq.engines.system import System
from udeuq.evaluation.bands import evenly
from udeuq.problem.likelihood import pointwise_log_likelihood
from udeuq.problem.process.estimator import Estimator
from udeuq.results.error_forecast import ErrorForecast
from udeuq.results.trajectories import in_blocks

FILTERED_DRAWS = 256  # under which a particle filter runs on through the held-out rows


def held_out_scores(
    system: System,
    rows: Observations,
    fitted: Observations,
    free: np.ndarray,
    errors: ErrorForecast,
) -> xr.Dataset:
    """Return the densities of those `rows` that are not `fitted`, from `free[draw, dim]`.

    `log_density` is given the fitted rows. `joint_log_density` is given the earlier held-out times
    too, so its sum is that of all together. A failed solve gives density zero.
    """
    later = is_held_out(rows, fitted)
    # Under an error that persists, each of these terms is given the earlier rows of its series.
    terms = alone = in_blocks(lambda u: pointwise_log_likelihood(system, rows, u)[0])(free)
    if system.model.correlated:
        alone = errors.log_densities(system, rows, free)
    if isinstance(system, StochasticSystem):
        terms = _filtered_terms(system, rows, free[evenly(len(free), FILTERED_DRAWS)])
    alone, terms = (np.where(np.isnan(x), -np.inf, x)[:, later] for x in (alone, terms))
    joint, sizes = joint_densities(terms, rows.time[later])
    scores = {
        "log_density": np.logaddexp.reduce(alone, axis=0) - math.log(len(free)),
        "joint_log_density": joint,
        "joint_effective_draws": sizes,
    }
    return xr.Dataset({name: ("observation", x) for name, x in scores.items()})


def joint_densities(terms: np.ndarray, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's share of the joint log density, and how many draws that rests on.

    A draw's joint log density is the sum of its `terms[draw, row]`. Rows at one time share equally.
    """
    distinct, where, counts = np.unique(times, return_inverse=True, return_counts=True)
    by_time = np.zeros((len(distinct), len(terms)))
    np.add.at(by_time, where, terms.T)
    totals = by_time.cumsum(axis=0)
    with np.errstate(invalid="ignore", divide="ignore"):
        sums = logsumexp(totals, axis=1)
        steps = np.diff(sums, prepend=math.log(len(terms)))
        sizes = np.exp(2 * sums - logsumexp(2 * totals, axis=1))
    return (np.where(np.isnan(steps), -np.inf, steps) / counts)[where], np.nan_to_num(sizes)[where]


def _filtered_terms(system: StochasticSystem, rows: Observations, free: np.ndarray) -> np.ndarray:
    """Return terms `[draw, row]`. A time's first row has that time's, given the earlier ones."""
    solver = system.engine.solver.model_copy(update={"engine": system.engine.name})
    estimator = Estimator(stochastic_system(system.model, solver, system.conditions, rows))
    particles, level = system.effort or Effort()
    # A level's steps are a share of the span, which is longer here. Steps twice as long as the
    # fit's were found to give the same likelihood.
    longer = rows.time.max() / (system.rows.time.max() or rows.time.max())
    effort = Effort(particles, level + math.floor(math.log2(longer)))
    terms = np.zeros((len(free), len(rows)))
    for own, u in zip(terms, free, strict=True):
        for plan, result in estimator.by_condition(u, effort):
            # A filter that collapses leaves the later terms unset.
            is_lost = np.logical_or.accumulate(~np.isfinite(result.terms))
            np.add.at(own, plan.rows[plan.row_cuts[:-1]], np.where(is_lost, -np.inf, result.terms))
    return terms

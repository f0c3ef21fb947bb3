"""The particle filter's estimate of the marginal log-likelihood, as `udeuq loglik` prints it."""

from typing import Any

import numpy as np

from udeuq.engines.particles.system import StochasticSystem
from udeuq.errors import InputError
from udeuq.problem.process.effort import choose_effort, log_mean_likelihood, trouble
from udeuq.problem.process.estimator import Estimator

GROUPS = 4  # of repeated runs; the more runs, the better their spread is known
FEWEST_PARTICLES = 2048


def estimate_loglik(
    system: StochasticSystem, u: np.ndarray, particles: int | None
) -> dict[str, Any]:
    """Return the logarithm of the mean likelihood of some runs, and its standard error."""
    estimator, points = Estimator(system), np.tile(u, (GROUPS, 1))
    pilot = choose_effort(estimator, points, particles, fewest=FEWEST_PARTICLES)
    if reason := trouble(estimator, pilot):
        raise InputError(reason)
    # Fresh runs, since the pilot's were kept for their small spread.
    logs = np.array([estimator(u, pilot.effort, x)[0] for x in range(pilot.log_likelihoods.size)])
    value, error = log_mean_likelihood(logs)
    count = pilot.effort.particles
    return {"loglik": value, "error": error, "particles": count, "runs": len(logs)}

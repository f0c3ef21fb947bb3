"""Good fits of the Gaussian filter, judged and then polished by the particle filter."""

from itertools import count
from typing import Any, NamedTuple

import jax
import numpy as np

from udeuq.engines.particles.system import Effort, StochasticSystem
from udeuq.inference.compiling import FAST_COMPILE_FLAGS
from udeuq.inference.noisy_maximum import Guide, maximise
from udeuq.inference.target import Target
from udeuq.problem.process.effort import (
    MOST_WORK,
    PilotRuns,
    choose_effort,
    log_mean_likelihood,
    trouble,
)
from udeuq.problem.process.estimator import Estimator

CANDIDATES = 4  # of the best fits; the filter's pilot runs at each
RUNS = 12  # of the filter, for the value that is reported
MOST_POLISHED = 60  # free values
DIFFERENCE = 1e-6  # as a share of the prior's width
FIRST_SALT = 100_000  # past those of the pilots


class JudgedFit(NamedTuple):
    """A free vector, with the particle filter's log-likelihood from runs that did not choose it."""

    free: np.ndarray
    log_likelihood: float
    error: float
    log_prior: float

    @property
    def log_posterior(self) -> float:
        return self.log_likelihood + self.log_prior


class BestFits(NamedTuple):
    """The `member` that the particle filter prefers and, if polished, the two filters' modes."""

    fits: dict[str, JudgedFit]  # `member`, and then `gaussian_mode` and `exact_mode`
    effort: Effort
    filters: int  # how many were run, apart from the pilots
    converged: bool
    trouble: str  # why the last of the fits has no sure log-likelihood


def best_fits(
    system: StochasticSystem,
    target: Target,
    members: np.ndarray,
    rng: np.random.Generator,
    polish: bool,
) -> BestFits:
    """Return the best of the first `members`, and with `polish` the posterior's mode near it."""
    estimator, salts = Estimator(system), count(FIRST_SALT)
    log_prior = jax.jit(target.log_prior)

    def pilot_at(points: Any) -> PilotRuns:
        rows = np.resize(points, (CANDIDATES, target.dim))
        return choose_effort(estimator, rows, most_work=MOST_WORK / 4)

    def log_likelihood(u: np.ndarray) -> float:
        return estimator(u, pilot.effort, next(salts)).log_likelihood

    def judged(u: np.ndarray) -> JudgedFit:
        value, error = log_mean_likelihood(np.array([log_likelihood(u) for _ in range(RUNS)]))
        return JudgedFit(u, value, error, float(log_prior(u)))

    points = np.resize(members[:CANDIDATES], (CANDIDATES, target.dim))
    pilot, converged = pilot_at(points), True
    scores = pilot.log_likelihoods.mean(axis=1) + [float(log_prior(x)) for x in points]
    fits = {"member": judged(points[scores.argmax()])}
    if polish and target.dim <= MOST_POLISHED:
        guide = _guide(target, bool(system.compiled.graphs.process.step))
        fits["gaussian_mode"] = judged(guide.mode(fits["member"].free))
        start = max(fits.values(), key=lambda x: x.log_posterior).free
        point, converged = maximise(
            lambda u: log_likelihood(u) + float(log_prior(u)), guide, start, rng
        )
        pilot = pilot_at(point)
        fits["exact_mode"] = judged(point)
    filters = next(salts) - FIRST_SALT
    return BestFits(fits, pilot.effort, filters, converged, trouble(estimator, pilot))


def _guide(target: Target, has_stated_steps: bool) -> Guide:
    """Return the Gaussian filter's posterior. A term's scales are held, as they have no mode."""

    def density(u: Any) -> Any:
        return target.log_likelihood(u) + target.log_prior(u)

    low, high = target.prior_quantiles(np.tile([[0.16], [0.84]], target.dim))
    batch, both = (
        jax.jit(x, compiler_options=FAST_COMPILE_FLAGS)
        for x in (jax.vmap(density), jax.value_and_grad(density))
    )

    def values(points: np.ndarray) -> np.ndarray:
        width = target.dim + 1  # a batch costs little more than one point
        batches = np.resize(points, (-(-len(points) // width), width, target.dim))
        return np.concatenate([batch(x) for x in batches])[: len(points)]

    def value_and_gradient(u: np.ndarray) -> tuple[float, np.ndarray]:
        if not has_stated_steps:
            here, gradient = both(u)
            return float(here), np.asarray(gradient)
        # No solver adds noise to these differences, and the gradient is slow to compile.
        steps = DIFFERENCE * (high - low)
        here, *moved = values(np.vstack([u, u + np.diag(steps)]))
        with np.errstate(invalid="ignore"):
            return here, (np.array(moved) - here) / steps

    widths = np.where(np.asarray(target.is_scale), 0, (high - low) / 2)
    return Guide(values, value_and_gradient, widths)

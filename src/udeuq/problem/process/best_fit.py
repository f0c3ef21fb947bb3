"""Good fits of the Gaussian filter, judged and then polished by the particle filter."""

from collections.abc import Callable
from functools import partial
from itertools import count
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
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
NEARLY_AS_GOOD = 1  # in nats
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
    penalty: float | None = None,
) -> BestFits:
    """Return the best of the first `members`, and with `polish` the posterior's mode near it.

    With a `penalty`, that times the sum of the squared weights takes the place of the priors.
    """
    estimator, salts = Estimator(system), count(FIRST_SALT)

    def prior(heeded: bool, u: Any) -> Any:
        return jnp.where(heeded, target.log_prior(u), -(penalty or 0) * target.is_weight @ u**2)

    log_prior = partial(jax.jit(prior), penalty is None)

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
        guides = _guides(target, prior, bool(system.compiled.graphs.process.step))
        guide = guides(penalty is None)
        fits["gaussian_mode"] = judged(guide.mode(fits["member"].free))
        start = max(fits.values(), key=lambda x: x.log_posterior)
        if penalty is not None:
            # A likelihood's maximum may be at a bound, where no slope would lead a search back.
            inner = judged(guides(True).mode(start.free))
            start = inner if inner.log_posterior > start.log_posterior - NEARLY_AS_GOOD else start
        point, converged = maximise(
            lambda u: log_likelihood(u) + float(log_prior(u)), guide, start.free, rng
        )
        pilot = pilot_at(point)
        fits["exact_mode"] = judged(point)
    filters = next(salts) - FIRST_SALT
    return BestFits(fits, pilot.effort, filters, converged, trouble(estimator, pilot))


def _guides(
    target: Target, prior: Callable[[bool, Any], Any], has_stated_steps: bool
) -> Callable[[bool], Guide]:
    """Return the Gaussian filter's log density, given whether it heeds the priors.

    A term's scales are held, as they have no mode.
    """

    def density(heeded: bool, u: Any) -> Any:
        return target.log_likelihood(u) + prior(heeded, u)

    low, high = target.prior_quantiles(np.tile([[0.16], [0.84]], target.dim))
    batch, both = (
        jax.jit(x, compiler_options=FAST_COMPILE_FLAGS)
        for x in (jax.vmap(density, (None, 0)), jax.value_and_grad(density, 1))
    )

    def values(heeded: bool, points: np.ndarray) -> np.ndarray:
        width = target.dim + 1  # a batch costs little more than one point
        batches = np.resize(points, (-(-len(points) // width), width, target.dim))
        return np.concatenate([batch(heeded, x) for x in batches])[: len(points)]

    def value_and_gradient(heeded: bool, u: np.ndarray) -> tuple[float, np.ndarray]:
        if not has_stated_steps:
            here, gradient = both(heeded, u)
            return float(here), np.asarray(gradient)
        # No solver adds noise to these differences, and the gradient is slow to compile.
        steps = DIFFERENCE * (high - low)
        here, *moved = values(heeded, np.vstack([u, u + np.diag(steps)]))
        with np.errstate(invalid="ignore"):
            return here, (np.array(moved) - here) / steps

    widths = np.where(np.asarray(target.is_scale), 0, (high - low) / 2)
    return lambda x: Guide(partial(values, x), partial(value_and_gradient, x), widths)

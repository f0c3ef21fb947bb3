"""A family whose centre is moved by a normal error, as at one time of an error that persists.

This is the distribution of a single row. `problem/correlated/` joins the rows of a series.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial.hermite_e import hermegauss

from udeuq.model.families.base import COUNT_FLOOR, POSITIVE, Family, OfLog, Standardised
from udeuq.model.families.binomial import CHANCE, chances
from udeuq.model.families.lazy import jax, jnp, special

PREFIX = "correlated "  # of such a family's name, before that of the family which it wraps
# The families that may have such an error, by how it is integrated out.
NORMAL = ("normal", "lognormal")
LOG_CONCAVE = ("poisson", "negbin", "negbin_ratio", "gamma", "exponential", "rayleigh", "weibull")
OTHERS: tuple[str, ...] = (
    "laplace",
    "loglaplace",
    "student_t",
    "cauchy",
    "beta",
    "negbin_outliers",
)
OTHERS += (
    "binomial",
    "beta_binomial",
)  # Newton's steps overshoot on a logit, which is flat far out
SUPPORTED = (*NORMAL, *LOG_CONCAVE, *OTHERS)

HERMITE_NODES, NEWTON_STEPS = 7, 2
TRAPEZOID_NODES, REACH = 64, 7.0  # the latter in standard deviations of the error
MOMENT_NODES, QUANTILE_NODES = 12, 24

# From the wrapped family's arguments to the log probability of a row.
RowScore = Callable[..., Any]


class Guess(NamedTuple):
    """What one row alone says of the error, as a normal distribution."""

    error: Any
    sd: Any


class KalmanUpdate(NamedTuple):
    """A row's log probability, and the moments of its error once the row is known."""

    term: Any
    mean: Any
    variance: Any


class Correlated(Family):
    """Its arguments are those of `inner`, and then the error's standard deviation and time scale.

    The error adds to the centre: to its logarithm if it is positive, and to its logit for `beta`.
    For a number of successes, it adds to the logit of their chance.
    """

    def __init__(self, name: str, inner: Family) -> None:
        self.name, self.inner = name, inner  # the name is that of `inner`
        self.arguments = inner.arguments | {"error_size": POSITIVE, "error_time": POSITIVE}
        self.domain, self.counts = inner.domain, inner.counts
        self.has_trials = inner.has_trials

    def link(self, y: Any, xp: Any = np) -> Any:
        """Return a value on the error's scale. A number of successes is given as their share."""
        if self.domain[0] < 0:
            return y
        y = xp.maximum(y, COUNT_FLOOR if self.counts else 1e-300)
        return xp.log(y / (1 - y) if self.domain[1] == 1 or self.has_trials else y)

    def shifted(self, error: Any, args: Sequence[Any], xp: Any = np) -> list[Any]:
        """Return the arguments of `inner` under this error, from those without it."""
        if isinstance(self.inner, OfLog):
            return [args[0] + error, *args[1:]]
        if self.has_trials:
            good, bad = chances(args[1], xp)
            moved = good / (good + bad * xp.exp(-xp.clip(error, -300, 300)))
            return [args[0], xp.where(CHANCE.holds(args[1]), moved, xp.nan), *args[2:]]
        centre = self.inner.centre(*args)
        if self.domain[0] < 0:
            return self.inner.recentred(centre + error, *args)
        moved = centre * xp.exp(error)
        if self.domain[1] == 1:
            moved = moved / (1 - centre + moved)
        return self.inner.recentred(moved, *args)

    def given(self, mean: Any, variance: Any, args: Sequence[Any], xp: Any = np) -> list[Any]:
        """Return this family's arguments when the error is known to have these moments."""
        return [*self.shifted(mean, args[:-2], xp), xp.sqrt(variance), args[-1]]

    def guess(self, y: Any, args: Sequence[Any]) -> Guess:
        """Return, in JAX, the error that would centre the arguments of `inner` on `y`."""
        y = y + 0.5 * self.counts
        if self.has_trials:
            (good, bad), n = chances(args[1], jnp), args[0]
            share = jnp.minimum(y, n + 0.5) / (n + 1)
            y, error = share * n, self.link(share, jnp) - jnp.log(good / bad)
        elif isinstance(self.inner, OfLog):
            error = jnp.log(y) - args[0]
        else:
            error = self.link(y, jnp) - self.link(self.inner.centre(*args), jnp)
        if self.name in (*NORMAL, "laplace", "loglaplace"):
            return Guess(error, args[1])
        return Guess(error, self._information(y, self.shifted(error, args, jnp)) ** -0.5)

    def update(
        self, score: RowScore, args: Sequence[Any], variance: Any, guess: Guess, censored: bool
    ) -> KalmanUpdate:
        """Integrate, in JAX, one row's probability over an error of mean 0 and this variance."""
        if self.name in NORMAL:
            return _normal_update(score, args, variance, guess, censored)

        def at(error: Any) -> Any:
            spread = [jnp.expand_dims(x, range(error.ndim - x.ndim)) for x in args]
            return score(*self.shifted(error, spread, jnp))

        if self.name in LOG_CONCAVE and not censored:
            errors, log_weights = jax.lax.stop_gradient(_hermite_rule(at, variance, guess))
        else:
            errors, log_weights = _trapezoid_rule(variance, guess)
        logs = log_weights + at(errors) - errors**2 / (2 * variance[None])
        highest = jax.lax.stop_gradient(logs.max(axis=0))
        weights = jnp.exp(logs - highest[None])
        total = weights.sum(axis=0)
        mean = (weights * errors).sum(axis=0) / total
        spread = (weights * (errors - mean[None]) ** 2).sum(axis=0) / total
        term = highest + jnp.log(total / jnp.sqrt(2 * math.pi * variance))
        return KalmanUpdate(term, mean, spread + 1e-12 * variance)

    def log_density(self, y: Any, *args: Any) -> Any:
        y, *inner, size, _ = jnp.broadcast_arrays(y, *args)

        def score(*moved: Any) -> Any:
            return self.inner.log_density(jnp.expand_dims(y, range(moved[0].ndim - y.ndim)), *moved)

        return self.update(score, inner, size**2, self.guess(y, inner), False).term

    def log_censored(self, limit: Any, above: Any, width: Any, *args: Any) -> Any:
        *inner, size, _ = jnp.broadcast_arrays(limit, *args)[1:]

        def score(*moved: Any) -> Any:
            rows = (x[(None,) * (moved[0].ndim - x.ndim)] for x in (limit, above, width))
            return self.inner.log_censored(*rows, *moved)

        return self.update(score, inner, size**2, self.guess(limit, inner), True).term

    def log_tail(self, limit: Any, above: Any, *args: Any) -> Any:
        return self.log_censored(limit, above, 0 * limit, *args)

    def curvature(self, y: Any, *args: Any) -> list[list[Any]]:
        *inner, size, _ = args
        if self.name in NORMAL:
            sd = jnp.hypot(inner[1], size)
            (of_mean, _), (_, of_sd) = self.inner.curvature(y, inner[0], sd)
            return [[of_mean, 0, 0, 0], [0, of_sd * inner[1] / sd, of_sd * size / sd, 0]]
        noise_share = 1 / (1 + size**2 * self._information(y, inner))
        rows = self.inner.curvature(y, *inner)
        of_size = jnp.sqrt(2 * (1 - noise_share)) / size
        damped = [[*(x * jnp.sqrt(noise_share) for x in row), 0, 0] for row in rows]
        return [*damped, [*[0] * len(inner), of_size, 0]]

    def _information(self, y: Any, args: Sequence[Any]) -> Any:
        """Return, in JAX, about the Fisher information of one row in its error."""
        zero = jnp.zeros(jnp.shape(args[0]))
        _, slopes = jax.jvp(lambda x: self.shifted(x, args, jnp), (zero,), (zero + 1,))
        rows = self.inner.curvature(y, *args)
        squares = (sum(a * b for a, b in zip(row, slopes, strict=True)) ** 2 for row in rows)
        return sum(squares) + 1e-12

    def draw(self, rng: np.random.Generator, *args: Any) -> Any:
        moved = self.shifted(args[-2] * rng.standard_normal(len(args[0])), args[:-2])
        if self.counts:
            moved[0] = np.minimum(moved[0], 1e15)  # NumPy's count generators stop near 2**63
        return self.inner.draw(rng, *moved)

    def moments(self, *args: Any) -> tuple[Any, Any]:
        nodes, weights = hermegauss(MOMENT_NODES)
        each = [self.inner.moments(*self.shifted(x * args[-2], args[:-2])) for x in nodes]
        means, variances = (np.array(x) for x in zip(*each, strict=True))
        mean = np.average(means, axis=0, weights=weights)
        return mean, np.average(variances + (means - mean) ** 2, axis=0, weights=weights)

    def ppf(self, q: Any, *args: Any) -> Any:
        """Return a rough quantile, for one `q` that is not far in a tail."""
        shares = (np.arange(QUANTILE_NODES) + 0.5) / QUANTILE_NODES
        moved = [self.shifted(x * args[-2], args[:-2]) for x in special.ndtri(shares)]
        return np.quantile([self.inner.ppf(x, *each) for x in shares for each in moved], q, axis=0)

    def standardised(self, *args: Any) -> Standardised | None:
        if self.name not in NORMAL:
            return None
        return self.inner.standardised(args[0], np.hypot(args[1], args[2]))

    def valid(self, *args: Any) -> Any:
        return self.inner.valid(*args[:-2]) & np.isfinite(args[-2]) & (args[-2] > 0)

    def admits(self, y: float) -> bool:
        return self.inner.admits(y)

    @property
    def noise(self) -> tuple[str, ...]:
        return (*self.inner.noise, "error_size", "error_time")

    def centre(self, *args: Any) -> Any:
        return self.inner.centre(*args[:-2])

    def recentred(self, centre: Any, *args: Any) -> list[Any]:
        return [*self.inner.recentred(centre, *args[:-2]), *args[-2:]]


def _normal_update(
    score: RowScore, args: Sequence[Any], variance: Any, guess: Guess, censored: bool
) -> KalmanUpdate:
    """Return Kalman's update, or for a censored row the exact moments of the same."""
    total = variance + args[1] ** 2
    sd = jnp.where(args[1] > 0, jnp.sqrt(total), jnp.nan)
    term = score(args[0], sd)
    if not censored:
        return KalmanUpdate(term, variance / total * guess.error, variance / total * args[1] ** 2)
    slope = jax.grad(lambda mean: score(mean, sd).sum())
    first, second = jax.jvp(slope, (args[0],), (jnp.ones_like(args[0]),))
    # No limit tells more than a value would, whatever rounding does far in the tail.
    second = jnp.clip(second, -1 / total, 0)
    return KalmanUpdate(term, variance * first, variance + variance**2 * second)


def _hermite_rule(at: Callable[[Any], Any], variance: Any, guess: Guess) -> tuple[Any, Any]:
    """Return nodes and log weights `[node, ...]` about the mode, which Newton's method finds."""
    slope = jax.grad(lambda error: at(error).sum())
    mode = guess.error * variance / (variance + guess.sd**2)
    for _ in range(NEWTON_STEPS):
        first, second = jax.jvp(slope, (mode,), (jnp.ones_like(mode),))
        precision = 1 / variance + jnp.maximum(-second, 0)
        mode = mode + (first - mode / variance) / precision
    nodes, weights = (x.reshape(-1, *[1] * mode.ndim) for x in hermegauss(HERMITE_NODES))
    sd = precision[None] ** -0.5
    return mode[None] + sd * nodes, jnp.log(sd) + np.log(weights) + nodes**2 / 2


def _trapezoid_rule(variance: Any, guess: Guess) -> tuple[Any, Any]:
    """Return nodes and log weights `[node, ...]` over the error's range, densest at the guess."""
    reach = REACH * jnp.sqrt(variance)
    low, high = (jnp.arcsinh((x - guess.error) / guess.sd) for x in (-reach, reach))
    places, step = jnp.linspace(low, high, TRAPEZOID_NODES, retstep=True)
    errors = guess.error[None] + guess.sd[None] * jnp.sinh(places)
    return errors, jnp.log((step * guess.sd)[None] * jnp.cosh(places))

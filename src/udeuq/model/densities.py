"""Log densities in JAX, with every normalising constant."""

import math
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array
from jax.scipy import stats
from jax.scipy.special import gammaln

from udeuq.model.distributions import COUNT_FLOOR, MAX_SIZE


def _poisson(y: Array, mean: Array) -> Array:
    mean = jnp.maximum(mean, COUNT_FLOOR)
    return y * jnp.log(mean) - mean - gammaln(y + 1)


def _negbin(y: Array, mean: Array, size: Array) -> Array:
    mean, size = jnp.maximum(mean, COUNT_FLOOR), jnp.minimum(size, MAX_SIZE)
    # log[Γ(y + size) / (Γ(size) size^y)]. Near the Poisson limit the direct form is rounding noise,
    # which an optimiser would climb; Stirling's series is exact to 1e-14 there.
    small, large = jnp.minimum(size, 2e4), jnp.maximum(size, 5e3)
    direct = gammaln(y + small) - gammaln(small) - y * jnp.log(small)
    series = (large + y - 0.5) * jnp.log1p(y / large) - y - y / (12 * large * (large + y))
    ratio = jnp.where(size < 1e4, direct, series)
    value = ratio + y * jnp.log(mean) - (size + y) * jnp.log1p(mean / size) - gammaln(y + 1)
    return jnp.where(size > 0, value, jnp.nan)


def _negbin_ratio(y: Array, mean: Array, d: Array) -> Array:
    size = jnp.maximum(mean, COUNT_FLOOR) / jnp.maximum(d - 1, 1 / MAX_SIZE)
    return jnp.where(d >= 1, _negbin(y, mean, size), jnp.nan)


def _normal(y: Array, mean: Array, sd: Array) -> Array:
    # log(sd) and not log(sd²), so that a negative sd fails rather than passes for its mirror image.
    return -0.5 * ((y - mean) / sd) ** 2 - jnp.log(sd) - 0.5 * math.log(2 * math.pi)


def _between(y: Array, low: Array | float, high: Array | float, value: Array) -> Array:
    return jnp.where((low <= y) & (y <= high), value, -jnp.inf)


def _scaled(scale: Array, value: Array) -> Array:
    return jnp.where(scale > 0, value, jnp.nan)


LOG_DENSITY: dict[str, Callable[..., Array]] = {
    "normal": _normal,
    "lognormal": lambda y, mean, sd: _normal(jnp.log(y), mean, sd) - jnp.log(y),
    "laplace": stats.laplace.logpdf,
    "loglaplace": lambda y, mean, scale: stats.laplace.logpdf(jnp.log(y), mean, scale) - jnp.log(y),
    "student_t": lambda y, df, mean, scale: _scaled(scale, stats.t.logpdf(y, df, mean, scale)),
    "cauchy": stats.cauchy.logpdf,
    "uniform": lambda y, low, high: _between(y, low, high, -jnp.log(high - low)),
    "loguniform": lambda y, low, high: _between(y, low, high, -jnp.log(y * jnp.log(high / low))),
    "exponential": lambda y, rate: _between(y, 0.0, jnp.inf, jnp.log(rate) - rate * y),
    "gamma": lambda y, shape, rate: stats.gamma.logpdf(y, shape, scale=1 / rate),
    "beta": stats.beta.logpdf,
    "poisson": _poisson,
    "negbin": _negbin,
    "negbin_ratio": _negbin_ratio,
}

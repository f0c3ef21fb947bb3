"""The log probability of lying below or above a limit, for censored observations."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy import special

from udeuq.model.densities import LOG_DENSITY
from udeuq.model.distributions import COUNT_FLOOR, FAMILIES


@jax.custom_jvp
def _betainc(a: Array, b: Array, x: Array) -> Array:
    return special.betainc(a, b, x)


@_betainc.defjvp
def _betainc_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    # JAX has no derivative in a or b. Central differences are good to about 1e-8.
    (a, b, x), step = primals, 1e-5
    by_a = (special.betainc(a * (1 + step), b, x) - special.betainc(a * (1 - step), b, x)) / a
    by_b = (special.betainc(a, b * (1 + step), x) - special.betainc(a, b * (1 - step), x)) / b
    by_x = jnp.nan_to_num(jnp.exp(LOG_DENSITY["beta"](x, a, b)), posinf=0)
    change = (by_a * tangents[0] + by_b * tangents[1]) / (2 * step) + by_x * tangents[2]
    return special.betainc(a, b, x), change


def _beta(above: Array, x: Array, a: Array, b: Array, rest: Array | None = None) -> Array:
    """`rest` is 1 - x, where the caller has it to more digits."""
    rest = 1 - x if rest is None else rest
    return _betainc(jnp.where(above, b, a), jnp.where(above, a, b), jnp.where(above, rest, x))


def _gamma(above: Array, x: Array, shape: Array) -> Array:
    return jnp.where(above, special.gammaincc(shape, x), special.gammainc(shape, x))


def _negbin(above: Array, y: Array, mean: Array, size: Array) -> Array:
    # Past this size the distribution is Poisson to seven digits, and betainc loses more.
    mean = jnp.maximum(mean, COUNT_FLOOR)
    size = jnp.minimum(size, 1e7 * jnp.maximum(mean, 1))
    return _beta(above, size / (size + mean), size, y + 1, mean / (size + mean))


def _student_t(above: Array, y: Array, df: Array, mean: Array, scale: Array) -> Array:
    z = jnp.where(above, mean - y, y - mean) / scale
    tail = _betainc(df / 2, jnp.full(z.shape, 0.5), df / (df + z**2)) / 2
    return jnp.where(z < 0, tail, 1 - tail)


def _share(above: Array, below: Array) -> Array:
    return jnp.clip(jnp.where(above, 1 - below, below), 0, 1)


def _log_laplace(z: Array) -> Array:
    return jnp.where(z < 0, z - jnp.log(2), jnp.log1p(-jnp.exp(-jnp.maximum(z, 0)) / 2))


# The log distribution function of the standard form, and whether the family is of log y.
_SYMMETRIC: dict[str, tuple[Callable[[Array], Array], bool]] = {
    "normal": (special.log_ndtr, False),
    "lognormal": (special.log_ndtr, True),
    "laplace": (_log_laplace, False),
    "loglaplace": (_log_laplace, True),
    "cauchy": (lambda z: jnp.log(jnp.arctan2(1.0, -z) / jnp.pi), False),
}
# P(Y > y) if `above`, else P(Y <= y).
_TAILS: dict[str, Callable[..., Array]] = {
    "student_t": _student_t,
    "uniform": lambda above, y, low, high: _share(above, (y - low) / (high - low)),
    "loguniform": lambda above, y, a, b: _share(above, jnp.log(y / a) / jnp.log(b / a)),
    "exponential": lambda above, y, k: jnp.where(above, jnp.exp(-k * y), -jnp.expm1(-k * y)),
    "gamma": lambda above, y, shape, rate: _gamma(above, rate * y, shape),
    "beta": _beta,
    "poisson": lambda above, y, mean: _gamma(~above, jnp.maximum(mean, COUNT_FLOOR), y + 1),
    "negbin": _negbin,
    "negbin_ratio": lambda above, y, mean, d: _negbin(
        above, y, mean, jnp.maximum(mean, COUNT_FLOOR) / jnp.maximum(d - 1, 1e-100)
    ),
}


def log_tail(family: str, limit: np.ndarray, above: np.ndarray, *args: Array) -> Array:
    """log P(Y > limit) where `above`, and otherwise log P(Y < limit)."""
    if family in _SYMMETRIC:
        log_cdf, logarithmic = _SYMMETRIC[family]
        z = ((np.log(limit) if logarithmic else limit) - args[0]) / args[1]
        return jnp.where(args[1] > 0, log_cdf(jnp.where(above, -z, z)), jnp.nan)
    nearest = limit
    if FAMILIES[family].counts:
        limit = np.where(above, np.floor(limit), np.ceil(limit) - 1)
        nearest = limit + above
    tail = _TAILS[family](jnp.asarray(above), jnp.asarray(limit), *args)
    # Where the tail underflows, the density at its edge still points the way back.
    small = tail < 1e-280
    edge = jnp.minimum(LOG_DENSITY[family](nearest, *args), -644.0)
    return jnp.where(small, edge, jnp.log(jnp.where(small, 1, tail)))

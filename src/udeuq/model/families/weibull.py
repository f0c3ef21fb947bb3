"""The Weibull distribution, whose survival function is exp(-(y / scale)^shape)."""

import math
from typing import Any

import numpy as np

from udeuq.model.families.base import POSITIVE, Family, Standardised, library_of, log_or_lowest
from udeuq.model.families.lazy import jax_special, jnp, special


class Weibull(Family):
    arguments = {"shape": POSITIVE, "scale": POSITIVE}
    domain = (0.0, math.inf)
    noise = ()

    def log_density(self, y: Any, shape: Any, scale: Any) -> Any:
        z = shape * (jnp.log(y) - jnp.log(scale))
        return jnp.where(y > 0, jnp.log(shape) - jnp.log(y) + z - jnp.exp(z), -jnp.inf)

    def curvature(self, y: Any, shape: Any, scale: Any) -> list[list[Any]]:
        """Return a triangular factor of the information."""
        return [
            [(np.euler_gamma - 1) / shape, shape / scale],
            [math.pi / math.sqrt(6) / shape, 0],
        ]

    def log_tail(self, limit: np.ndarray, above: np.ndarray, *args: Any) -> Any:
        shape, scale = args
        z = shape * (jnp.log(jnp.maximum(limit, 1e-300)) - jnp.log(scale))
        below = jnp.where(z < -36, z, jnp.log(-jnp.expm1(-jnp.exp(jnp.clip(z, -36, 36)))))
        return jnp.where(shape > 0, jnp.where(above, -jnp.exp(jnp.minimum(z, 700)), below), jnp.nan)

    def cdf(self, y: Any, shape: Any, scale: Any) -> Any:
        return -np.expm1(-((np.maximum(y, 0) / scale) ** shape))

    def sf(self, y: Any, shape: Any, scale: Any) -> Any:
        return np.exp(-((np.maximum(y, 0) / scale) ** shape))

    def ppf(self, q: Any, shape: Any, scale: Any) -> Any:
        return scale * (-special.log1p(-q)) ** (1 / shape)

    def isf(self, q: Any, shape: Any, scale: Any) -> Any:
        return scale * (-log_or_lowest(q)) ** (1 / shape)

    def moments(self, shape: Any, scale: Any) -> tuple[Any, Any]:
        first, second = (special.gammaln(1 + k / shape) for k in (1, 2))
        mean = scale * np.exp(first)
        return mean, mean**2 * np.expm1(second - 2 * first)

    def draw(self, rng: np.random.Generator, shape: Any, scale: Any) -> Any:
        return scale * rng.weibull(shape)

    def standardised(self, shape: Any, scale: Any) -> Standardised | None:
        return Standardised(lambda q, shape: self.ppf(q, shape, 1), (shape,), 0, scale)

    def centre(self, shape: Any, scale: Any) -> Any:
        return scale * _standard_mean(shape)

    def recentred(self, centre: Any, shape: Any, scale: Any) -> list[Any]:
        return [shape, centre / _standard_mean(shape)]


def _standard_mean(shape: Any) -> Any:
    """Return the mean at the scale 1, in the array library of `shape`."""
    xp = library_of(shape)
    return xp.exp((special if xp is np else jax_special).gammaln(1 + 1 / shape))


FAMILY = Weibull()

"""The gamma distribution."""

import math
from typing import Any

import numpy as np

from udeuq.model.families.base import POSITIVE, Family, Standardised
from udeuq.model.families.lazy import jax_special, jax_stats, jnp, special


class Gamma(Family):
    arguments = {"shape": POSITIVE, "rate": POSITIVE}
    domain = (0.0, math.inf)
    noise = ()

    def log_density(self, y: Any, shape: Any, rate: Any) -> Any:
        return jax_stats.gamma.logpdf(y, shape, scale=1 / rate)

    def curvature(self, y: Any, shape: Any, rate: Any) -> list[list[Any]]:
        # The mean, and then the shape at a fixed mean, where ψ'(shape) - 1/shape is near this.
        root = jnp.sqrt(shape)
        return [[1 / root, -root / rate], [jnp.sqrt(0.5 + 0.5 / (1 + 2 * shape)) / shape, 0]]

    def tail(self, above: Any, y: Any, shape: Any, rate: Any) -> Any:
        x = rate * y
        return jnp.where(above, jax_special.gammaincc(shape, x), jax_special.gammainc(shape, x))

    def cdf(self, y: Any, shape: Any, rate: Any) -> Any:
        return special.gammainc(shape, np.maximum(y, 0) / (1 / rate))

    def sf(self, y: Any, shape: Any, rate: Any) -> Any:
        return special.gammaincc(shape, np.maximum(y, 0) / (1 / rate))

    def ppf(self, q: Any, shape: Any, rate: Any) -> Any:
        return special.gammaincinv(shape, q) * (1 / rate)

    def isf(self, q: Any, shape: Any, rate: Any) -> Any:
        return special.gammainccinv(shape, q) * (1 / rate)

    def moments(self, shape: Any, rate: Any) -> tuple[Any, Any]:
        return shape / rate, shape / rate**2

    def draw(self, rng: np.random.Generator, shape: Any, rate: Any) -> Any:
        return rng.standard_gamma(shape) * (1 / rate)

    def standardised(self, shape: Any, rate: Any) -> Standardised | None:
        return Standardised(lambda q, shape: self.ppf(q, shape, 1), (shape,), 0, 1 / rate)

    def centre(self, shape: Any, rate: Any) -> Any:
        return shape / rate

    def recentred(self, centre: Any, shape: Any, rate: Any) -> list[Any]:
        return [shape, shape / centre]


FAMILY = Gamma()

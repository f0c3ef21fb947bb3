"""The exponential distribution."""

import math
from typing import Any

import numpy as np

from udeuq.model.families.base import POSITIVE, Family, Standardised, log_or_lowest
from udeuq.model.families.lazy import jnp, special


class Exponential(Family):
    arguments = {"rate": POSITIVE}
    domain = (0.0, math.inf)

    def log_density(self, y: Any, rate: Any) -> Any:
        return jnp.where(y >= 0, jnp.log(rate) - rate * y, -jnp.inf)

    def curvature(self, y: Any, rate: Any) -> list[list[Any]]:
        return [[1 / rate]]

    def tail(self, above: Any, y: Any, rate: Any) -> Any:
        return jnp.where(above, jnp.exp(-rate * y), -jnp.expm1(-rate * y))

    def cdf(self, y: Any, rate: Any) -> Any:
        return -special.expm1(-np.maximum(y, 0) / (1 / rate))

    def sf(self, y: Any, rate: Any) -> Any:
        return np.exp(-np.maximum(y, 0) / (1 / rate))

    def ppf(self, q: Any, rate: Any) -> Any:
        return -special.log1p(-q) * (1 / rate)

    def isf(self, q: Any, rate: Any) -> Any:
        return -log_or_lowest(q) * (1 / rate)

    def moments(self, rate: Any) -> tuple[Any, Any]:
        return 1 / rate, 1 / rate**2

    def draw(self, rng: np.random.Generator, rate: Any) -> Any:
        return rng.standard_exponential(len(rate)) * (1 / rate)

    def standardised(self, rate: Any) -> Standardised | None:
        return Standardised(lambda q: self.ppf(q, 1), (), 0, 1 / rate)

    def admits(self, y: float) -> bool:
        return y >= 0

    def centre(self, rate: Any) -> Any:
        return 1 / rate

    def recentred(self, centre: Any, rate: Any) -> list[Any]:
        return [1 / centre]


FAMILY = Exponential()

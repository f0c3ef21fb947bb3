"""The Poisson distribution."""

from typing import Any

import numpy as np

from udeuq.model.families.base import (
    COUNT_FLOOR,
    POSITIVE,
    Count,
    Standardised,
    count_curvature,
    diagonal,
)
from udeuq.model.families.gamma import Gamma
from udeuq.model.families.lazy import jax_special, jnp, special


class Poisson(Count):
    arguments = {"mean": POSITIVE}

    def log_density(self, y: Any, mean: Any) -> Any:
        mean = jnp.maximum(mean, COUNT_FLOOR)
        return y * jnp.log(mean) - mean - jax_special.gammaln(y + 1)

    def curvature(self, y: Any, mean: Any) -> list[list[Any]]:
        mean = jnp.maximum(mean, COUNT_FLOOR)
        return diagonal(count_curvature(y, mean, mean))

    def tail(self, above: Any, y: Any, mean: Any) -> Any:
        return Gamma().tail(~above, jnp.maximum(mean, COUNT_FLOOR), y + 1, 1)

    def ppf(self, q: Any, mean: Any) -> Any:
        mean = np.maximum(mean, COUNT_FLOOR)
        # The inverse is found by iteration, and may lie just past a whole number.
        upper = np.ceil(special.pdtrik(q, mean))
        lower = np.maximum(upper - 1, 0)
        return np.where(special.pdtr(lower, mean) >= q, lower, upper)

    def moments(self, mean: Any) -> tuple[Any, Any]:
        return np.maximum(mean, COUNT_FLOOR), np.maximum(mean, COUNT_FLOOR)

    def standardised(self, mean: Any) -> Standardised | None:
        return Standardised(np.zeros_like, (), np.maximum(mean, COUNT_FLOOR), 0)

    def draw(self, rng: np.random.Generator, mean: Any) -> Any:
        return rng.poisson(np.maximum(mean, COUNT_FLOOR))


FAMILY = Poisson()

"""The negative binomial distribution, with variance d × mean."""

from typing import Any

import numpy as np

from udeuq.model.families.base import (
    COUNT_FLOOR,
    POSITIVE,
    Constraint,
    Standardised,
    count_curvature,
    diagonal,
)
from udeuq.model.families.lazy import jnp
from udeuq.model.families.negbin import MAX_SIZE, NegativeBinomial


class NegativeBinomialRatio(NegativeBinomial):
    arguments = {"mean": POSITIVE, "d": Constraint("at least 1", lambda d: d >= 1)}

    def log_density(self, y: Any, mean: Any, d: Any) -> Any:
        return jnp.where(d >= 1, super().log_density(y, mean, _size(jnp, mean, d)), jnp.nan)

    def curvature(self, y: Any, mean: Any, d: Any) -> list[list[Any]]:
        mean = jnp.maximum(mean, COUNT_FLOOR)
        return diagonal(count_curvature(y, mean, d * mean), 0.5 / d**2)

    def tail(self, above: Any, y: Any, mean: Any, d: Any) -> Any:
        return super().tail(above, y, mean, _size(jnp, mean, d))

    def standardised(self, mean: Any, d: Any) -> Standardised | None:
        return None  # its size changes with its mean

    def trials(self, mean: Any, d: Any) -> Any:
        return super().trials(mean, np.where(d >= 1, _size(np, mean, d), np.nan))


def _size(xp: Any, mean: Any, d: Any) -> Any:
    return xp.maximum(mean, COUNT_FLOOR) / xp.maximum(d - 1, 1 / MAX_SIZE)


FAMILY = NegativeBinomialRatio()

"""The Rayleigh distribution."""

import math
from typing import Any

from udeuq.model.families.base import POSITIVE, Family
from udeuq.model.families.lazy import jnp, stats

MEAN = math.sqrt(math.pi / 2)  # at scale 1


class Rayleigh(Family):
    arguments = {"scale": POSITIVE}
    domain = (0.0, math.inf)

    def log_density(self, y: Any, scale: Any) -> Any:
        value = jnp.log(y) - 2 * jnp.log(scale) - 0.5 * (y / scale) ** 2
        return jnp.where(y >= 0, value, -jnp.inf)

    def curvature(self, y: Any, scale: Any) -> list[list[Any]]:
        return [[2 / scale]]

    def tail(self, above: Any, y: Any, scale: Any) -> Any:
        power = -0.5 * (y / scale) ** 2
        return jnp.where(above, jnp.exp(power), -jnp.expm1(power))

    def scipy(self, *args: Any) -> tuple[Any, ...]:
        return stats.rayleigh, 0, *args

    def centre(self, scale: Any) -> Any:
        return MEAN * scale

    def recentred(self, centre: Any, scale: Any) -> list[Any]:
        return [centre / MEAN]


FAMILY = Rayleigh()

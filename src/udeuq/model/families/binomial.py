"""The binomial distribution: how many of n trials succeed, each with the chance p."""

from typing import Any

import numpy as np

from udeuq.model.families.base import COUNT_FLOOR, Constraint, Count, count_curvature
from udeuq.model.families.beta import beta_tail
from udeuq.model.families.lazy import jax_special, jnp, stats

OVERSHOOT = 1e-4  # how far a solver's error may carry a chance beyond 0 or 1
TRIALS = Constraint("a whole number, 0 or more,", lambda x: (x >= 0) & (x == np.round(x)))
CHANCE = Constraint("from 0 to 1", lambda x: (x >= -OVERSHOOT) & (x <= 1 + OVERSHOOT))


class Binomial(Count):
    """Its methods round `n`, which a path of whole individuals leaves fractional between steps."""

    arguments = {"n": TRIALS, "p": CHANCE}
    has_trials = True

    def log_density(self, y: Any, /, *args: Any) -> Any:
        n, p = whole(args[0]), args[1]
        good, bad = chances(p, jnp)
        # Only `log1p` keeps the digits of a small chance, which many trials would multiply.
        log_bad = jnp.where(p < 0.5, jnp.log1p(-jnp.minimum(good, 0.5)), jnp.log(bad))
        rest = jnp.maximum(n - y, 0)
        ways = sum(k * jax_special.gammaln(x + 1) for k, x in ((1, y + rest), (-1, y), (-1, rest)))
        value = jnp.where(y <= n, ways + y * jnp.log(good) + rest * log_bad, -jnp.inf)
        return jnp.where(CHANCE.holds(p), value, jnp.nan)

    def curvature(self, y: Any, /, *args: Any) -> list[list[Any]]:
        return [[0, jnp.sqrt(self._chance_curvature(y, *args[:2]))]]

    def _chance_curvature(self, y: Any, n: Any, p: Any) -> Any:
        """Return the binomial's curvature in p, as that of a count of each outcome."""
        trials = jnp.maximum(n, 1e-300)
        outcomes = zip((y, n - y), chances(p, jnp), strict=True)
        return n * sum(count_curvature(k / trials, x, x) for k, x in outcomes)

    def tail(self, above: Any, y: Any, /, *args: Any) -> Any:
        n, (good, bad) = whole(args[0]), chances(args[1], jnp)
        inside = beta_tail(~above, good, bad, y + 1, jnp.maximum(n - y, 1))
        return jnp.where(CHANCE.holds(args[1]), jnp.where(y < n, inside, ~above), jnp.nan)

    def scipy(self, *args: Any) -> tuple[Any, ...]:
        return stats.binom, np.round(args[0]), np.clip(args[1], 0, 1)

    def ppf(self, q: Any, /, *args: Any) -> Any:
        return np.maximum(super().ppf(q, *args), 0)

    def moments(self, *args: Any) -> tuple[Any, Any]:
        n, p = np.round(args[0]), np.clip(args[1], 0, 1)
        return n * p, n * p * (1 - p)

    def draw(self, rng: np.random.Generator, /, *args: Any) -> Any:
        return rng.binomial(np.round(args[0]).astype(np.int64), np.clip(args[1], 0, 1))

    def valid(self, *args: Any) -> Any:
        return super(Count, self).valid(np.round(args[0]), *args[1:])

    def support(self, *args: Any) -> tuple[float, float]:
        return 0.0, args[0]

    @property
    def noise(self) -> tuple[str, ...]:
        return tuple(self.arguments)[2:]

    def centre(self, *args: Any) -> Any:
        return args[0] * args[1]

    def recentred(self, centre: Any, /, *args: Any) -> list[Any]:
        n = args[0]
        return [n, centre / (n + (n == 0)), *args[2:]]


def whole(n: Any) -> Any:
    """Return, in JAX, the nearest whole number of trials."""
    return jnp.floor(n + 0.5)


def chances(p: Any, xp: Any = np) -> tuple[Any, Any]:
    """Return p and 1 - p, floored so that a chance of 0 or 1 still scores finitely."""
    return xp.clip(p, COUNT_FLOOR, 1), xp.clip(1 - p, COUNT_FLOOR, 1)


FAMILY = Binomial()

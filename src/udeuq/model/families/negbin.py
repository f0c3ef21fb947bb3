"""The negative binomial distribution, with variance mean + mean² / size."""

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
from udeuq.model.families.beta import beta_tail
from udeuq.model.families.lazy import jax_special, jnp, special, stats

# A negative binomial of larger size is a Poisson to every digit.
MAX_SIZE = 1e100


class NegativeBinomial(Count):
    arguments = {"mean": POSITIVE, "size": POSITIVE}

    def log_density(self, y: Any, mean: Any, size: Any) -> Any:
        mean, size = jnp.maximum(mean, COUNT_FLOOR), jnp.minimum(size, MAX_SIZE)
        ratio, gammaln = log_rising(y, size), jax_special.gammaln
        value = ratio + y * jnp.log(mean) - (size + y) * jnp.log1p(mean / size) - gammaln(y + 1)
        return jnp.where(size > 0, value, jnp.nan)

    def curvature(self, y: Any, mean: Any, size: Any) -> list[list[Any]]:
        mean, size = jnp.maximum(mean, COUNT_FLOOR), jnp.minimum(size, MAX_SIZE)
        variance = mean + mean**2 / size
        # The size sets the variance, which is known about as well as a normal one.
        spread = (mean / size / (size + mean)) ** 2 / 2
        return diagonal(count_curvature(y, mean, variance), spread)

    def tail(self, above: Any, y: Any, mean: Any, size: Any) -> Any:
        # Past this size the distribution is Poisson to seven digits, and betainc loses more.
        mean = jnp.maximum(mean, COUNT_FLOOR)
        size = jnp.minimum(size, 1e7 * jnp.maximum(mean, 1))
        return beta_tail(above, size / (size + mean), mean / (size + mean), size, y + 1)

    def trials(self, mean: Any, size: Any) -> Any:
        """Return the number of successes and the chance of each, as NumPy and SciPy take them."""
        mean = np.maximum(mean, COUNT_FLOOR)
        size = np.minimum(size, 1e10 * mean)  # beyond this, the chance would round to 1
        return size, size / (size + mean)

    def ppf(self, q: Any, *args: Any) -> Any:
        # `scipy.special` has the function behind `stats.nbinom.ppf`, but does not promise it.
        inverse = getattr(special._ufuncs, "_nbinom_ppf", None) or stats.nbinom.ppf
        with np.errstate(over="ignore"):
            return inverse(q, *self.trials(*args))

    def moments(self, *args: Any) -> tuple[Any, Any]:
        mean = np.maximum(args[0], COUNT_FLOOR)
        return mean, mean / self.trials(*args)[1]

    def draw(self, rng: np.random.Generator, *args: Any) -> Any:
        return rng.negative_binomial(*self.trials(*args))

    def standardised(self, mean: Any, size: Any) -> Standardised | None:
        def factors(q: Any, size: Any) -> Any:
            size = np.minimum(size, 1e10)  # beyond this, they differ from 1 by under 1e-4
            return special.gammaincinv(size, q) / size

        return Standardised(factors, (size,), 0, np.maximum(mean, COUNT_FLOOR))

    def valid(self, mean: Any, size: Any) -> Any:
        return super().valid(mean, np.minimum(size, MAX_SIZE))


def log_rising(y: Any, size: Any) -> Any:
    """Return, in JAX, log[Γ(y + size) / (Γ(size) size^y)].

    For a large size the direct form is rounding noise, which an optimiser would climb. Stirling's
    series is exact to 1e-14 there.
    """
    small, large = jnp.minimum(size, 2e4), jnp.maximum(size, 5e3)
    direct = jax_special.gammaln(y + small) - jax_special.gammaln(small) - y * jnp.log(small)
    series = (large + y - 0.5) * jnp.log1p(y / large) - y - y / (12 * large * (large + y))
    return jnp.where(size < 1e4, direct, series)


FAMILY = NegativeBinomial()

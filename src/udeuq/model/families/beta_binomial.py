"""A binomial whose chance is drawn from a beta with the shapes p × size and (1 - p) × size."""

import functools
from typing import Any

import numpy as np

from udeuq.model.families.base import POSITIVE
from udeuq.model.families.binomial import Binomial, chances, whole
from udeuq.model.families.lazy import jax, jnp, special, stats
from udeuq.model.families.negbin import MAX_SIZE, log_rising

BLOCK = 32  # counts whose probabilities are added at once
THIN_TAIL = 1e-5  # a smaller upper tail is summed, since 1 less the lower would lose its digits
# A quantile is exact within so many counts of its nearer end. Further in, a beta has its shape.
MOST_SUMMED = 2048


class BetaBinomial(Binomial):
    arguments = Binomial.arguments | {"size": POSITIVE}

    def log_density(self, y: Any, /, *args: Any) -> Any:
        n, size = whole(args[0]), jnp.minimum(args[2], MAX_SIZE)
        good, bad = chances(args[1], jnp)
        spread = log_rising(y, good * size) + log_rising(jnp.maximum(n - y, 0), bad * size)
        value = super().log_density(y, *args) + spread - log_rising(n, size)
        return jnp.where(size > 0, value, jnp.nan)

    def curvature(self, y: Any, /, *args: Any) -> list[list[Any]]:
        n, p, size = args[0], args[1], jnp.minimum(args[2], MAX_SIZE)
        others = jnp.maximum(n - 1, 0)
        of_chance = self._chance_curvature(y, n, p) / (1 + others / (size + 1))
        # The size sets the variance, which is known about as well as a normal one.
        of_size = others / (size + 1) / (size + 1 + others) / np.sqrt(2)
        return [[0, jnp.sqrt(of_chance), 0], [0, 0, of_size]]

    def tail(self, above: Any, y: Any, /, *args: Any) -> Any:
        arrays = jnp.broadcast_arrays(above, y, *args)
        return _tail()(*(jnp.asarray(x, float) for x in arrays))

    def scipy(self, *args: Any) -> tuple[Any, ...]:
        return stats.betabinom, np.round(args[0]), *_shapes(*args[1:])

    def ppf(self, q: Any, /, *args: Any) -> Any:
        q, n, a, b = np.broadcast_arrays(q, np.round(args[0]), *_shapes(*args[1:]))
        is_mirrored = a > b
        pairs = (1 - q, q), (b, a), (a, b)
        q, a, b = (np.where(is_mirrored, *x) for x in pairs)
        count = _quantile_from_below(q, n, a, b)
        return np.where(self.valid(*args), np.where(is_mirrored, n - count, count), np.nan)

    def moments(self, *args: Any) -> tuple[Any, Any]:
        mean, variance = super().moments(*args)
        return mean, variance * (1 + (np.round(args[0]) - 1) / (args[2] + 1))

    def draw(self, rng: np.random.Generator, /, *args: Any) -> Any:
        return super().draw(rng, args[0], rng.beta(*_shapes(*args[1:])))

    def valid(self, *args: Any) -> Any:
        return super().valid(*args[:2], np.minimum(args[2], MAX_SIZE))


def _shapes(p: Any, size: Any) -> list[Any]:
    """Return the beta's shapes. A larger size than this changes no count that can be drawn."""
    return [x * np.minimum(size, 1e15) for x in chances(p)]


def _quantile_from_below(q: Any, n: Any, a: Any, b: Any) -> Any:
    """Return the quantiles, by adding up the probabilities from the count 0."""
    size = a + b
    with np.errstate(all="ignore"):
        # Beyond this size, `betaln` loses more digits than the binomial is off by.
        is_binomial = size > 1e7 * np.maximum(n, 1)
        none = special.betaln(a, b + n) - special.betaln(a, b)
        log_mass = np.where(is_binomial, n * np.log1p(-a / size), none)
        total, count = np.exp(log_mass), np.zeros(np.shape(q))
        for k in range(MOST_SUMMED):
            if not (is_short := (total < q) & (k < n)).any():
                return count
            count += is_short
            log_mass = log_mass + np.log((n - k) / (k + 1) * (a + k) / (b + n - k - 1))
            total = total + np.exp(log_mass)
        matched = (n - 1) / (n + size)  # gives a beta the same variance
        far = np.round(n * special.betaincinv(a * matched, b * matched, q))
    return np.where((total < q) & (count < n), np.maximum(far, count), count)


def _mass(first: Any, last: Any, args: tuple[Any, ...]) -> Any:
    """Return, in JAX, the probability of the counts from `first` to `last`."""
    offsets = np.arange(BLOCK).reshape(-1, *[1] * first.ndim)

    def add(state: tuple[Any, Any]) -> tuple[Any, Any]:
        counts = state[0][None] + offsets
        is_inside = counts <= last[None]
        logs = FAMILY.log_density(jnp.where(is_inside, counts, 0), *(x[None] for x in args))
        return state[0] + BLOCK, state[1] + jnp.where(is_inside, jnp.exp(logs), 0).sum(axis=0)

    return jax.lax.while_loop(lambda x: (x[0] <= last).any(), add, (first, 0 * args[1]))[1]


@functools.cache
def _tail() -> Any:
    """Return `BetaBinomial.tail`, with derivatives that reverse mode can take through its loops."""

    def plain(above: Any, y: Any, *args: Any) -> Any:
        n = whole(args[0])
        lower = _mass(0 * y, jnp.minimum(y, n), args)
        is_thin = (above > 0) & (lower > 1 - THIN_TAIL)
        upper = jnp.where(is_thin, _mass(y + 1, jnp.where(is_thin, n, -1), args), 1 - lower)
        return jnp.where(above > 0, upper, lower)

    def jvp(primals: Any, tangents: Any) -> Any:
        *fixed, p, size = primals
        varied, one = functools.partial(plain, *fixed), jnp.ones_like(p)
        value, by_chance = jax.jvp(varied, (p, size), (one, 0 * one))
        _, by_size = jax.jvp(varied, (p, size), (0 * one, one))
        return value, by_chance * tangents[3] + by_size * tangents[4]

    function = jax.custom_jvp(plain)
    function.defjvp(jvp)
    return function


FAMILY = BetaBinomial()

"""What a distribution must give, and the parts that several share."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from udeuq.model.families.lazy import jax, jnp

# A count's mean is at least this, so a state that is zero or slightly negative scores finitely.
COUNT_FLOOR = 1e-12


class Constraint(NamedTuple):
    """What an argument must be, besides finite."""

    wording: str
    holds: Callable[[Any], Any]


REAL = Constraint("a number", np.isfinite)
POSITIVE = Constraint("positive", lambda x: x > 0)


class Standardised(NamedTuple):
    """A family as `location + scale * ppf(q, *shapes)`, for a uniform `q`.

    That is the logarithm of a value if `is_log`, and for counts it is the mean of a Poisson count.
    """

    ppf: Callable[..., Any]
    shapes: tuple[Any, ...]
    location: Any
    scale: Any
    is_log: bool = False


class Family:
    """A distribution. All methods work element by element, on arrays that broadcast.

    A new one gives `arguments`, `log_density`, `tail` and `scipy`. By default it covers the real
    line, its first argument is its centre, and the others are noise.
    """

    arguments: dict[str, Constraint]
    domain = (-math.inf, math.inf)  # holds the support, whatever the arguments
    counts = False
    has_trials = False  # whether it counts successes, and begins with the arguments n and p
    log_scale = False  # whether a parameter with this prior is on the log scale by default

    def log_density(self, y: Any, /, *args: Any) -> Any:
        """Return, in JAX, the normalised log density. It is not finite for invalid arguments."""
        raise NotImplementedError

    def tail(self, above: Any, y: Any, /, *args: Any) -> Any:
        """Return, in JAX, P(Y > y) where `above`, and otherwise P(Y <= y)."""
        raise NotImplementedError

    def log_tail(self, limit: np.ndarray, above: np.ndarray, *args: Any) -> Any:
        """Return, in JAX, log P(Y > limit) where `above`, and otherwise log P(Y < limit)."""
        nearest = limit
        if self.counts:
            xp = library_of(limit)
            limit = xp.where(above, xp.floor(limit), xp.ceil(limit) - 1)
            nearest = limit + above
        tail = self.tail(jnp.asarray(above), jnp.asarray(limit), *args)
        # Where the tail underflows, the density at its edge still points the way back.
        small = tail < 1e-280
        edge = jnp.minimum(self.log_density(nearest, *args), -644.0)
        return jnp.where(small, edge, jnp.log(jnp.where(small, 1, tail)))

    def log_censored(
        self, limit: np.ndarray, above: np.ndarray, width: np.ndarray, *args: Any
    ) -> Any:
        """Return `log_tail` in JAX, less what is over `width` from the limit, unless that is 0."""
        near = self.log_tail(limit, above, *args)
        if library_of(width) is np and not width.any():
            return near
        other = limit + library_of(width).where(above, width, -width)
        # The tails on the far side of the distribution keep their digits.
        ends = [self.log_tail(x, ~above, *args) for x in (other, limit)]
        flipped = (near > math.log(0.5)) & (not self.counts)
        far = self.log_tail(other, above, *args)
        whole, part = jnp.where(flipped, ends[0], near), jnp.where(flipped, ends[1], far)
        between = whole + jnp.log(-jnp.expm1(jnp.minimum(part - whole, -1e-15)))
        return jnp.where(width > 0, between, near)

    def curvature(self, y: Any, /, *args: Any) -> list[list[Any]]:
        """Return, in JAX, the rows of R, where RᵀR is about the arguments' Fisher information.

        It sets the length of a second-order step and not where the fit ends, so a rough one does.
        By default it is the score, whose square has the information as its mean.
        """
        return [list(jax.grad(lambda varied: self.log_density(y, *varied).sum())(args))]

    def scipy(self, *args: Any) -> tuple[Any, ...]:
        """Return a distribution of `scipy.stats`, then its shapes, location and scale.

        It serves those of the next six methods, all in NumPy, that have no closed form.
        """
        raise NotImplementedError

    def cdf(self, y: Any, /, *args: Any) -> Any:
        return self._ask_scipy("cdf", args, y)

    def sf(self, y: Any, /, *args: Any) -> Any:
        return self._ask_scipy("sf", args, y)

    def ppf(self, q: Any, /, *args: Any) -> Any:
        return self._ask_scipy("ppf", args, q)

    def isf(self, q: Any, /, *args: Any) -> Any:
        return self._ask_scipy("isf", args, q)

    def moments(self, *args: Any) -> tuple[Any, Any]:
        """Return the mean and the variance; not finite where there is none."""
        return self._ask_scipy("stats", args, moments="mv")

    def draw(self, rng: np.random.Generator, /, *args: Any) -> Any:
        """Return one draw per element of valid arguments, each of shape (n,)."""
        return self._ask_scipy("rvs", args, random_state=rng)

    def standardised(self, *args: Any) -> Standardised | None:
        """Return it as a shifted and scaled distribution, if it is one. Bands are then quicker."""
        return None

    def _ask_scipy(self, method: str, args: Sequence[Any], *first: Any, **named: Any) -> Any:
        # Freezing a distribution would cost more than drawing thousands from it.
        distribution, *shapes = self.scipy(*args)
        return getattr(distribution, method)(*first, *shapes, **named)

    def valid(self, *args: Any) -> Any:
        """Return where the arguments define a distribution."""
        valid = True
        for constraint, x in zip(self.arguments.values(), args, strict=True):
            valid = valid & np.isfinite(x) & constraint.holds(x)
        return valid

    def support(self, *args: Any) -> tuple[float, float]:
        return self.domain

    def admits(self, y: float) -> bool:
        """Return whether `y` may be an observed value."""
        return self.domain[0] < y < self.domain[1]

    @property
    def noise(self) -> tuple[str, ...]:
        """The arguments on which the centre does not depend."""
        return tuple(self.arguments)[1:]

    def centre(self, *args: Any) -> Any:
        """Return an observable's typical value: the mean, or the median if that is more usual."""
        return args[0]

    def recentred(self, centre: Any, /, *args: Any) -> list[Any]:
        """Return the arguments of the same noise about another centre."""
        return [centre, *args[1:]]


class Symmetric(Family):
    """A symmetric family of a location and a scale. It gives `log_cdf` in place of `tail`."""

    def log_cdf(self, z: Any) -> Any:
        """Return, in JAX, the log distribution function at location 0 and scale 1."""
        raise NotImplementedError

    def log_tail(self, limit: np.ndarray, above: np.ndarray, *args: Any) -> Any:
        location, scale = args
        z = (limit - location) / scale
        return jnp.where(scale > 0, self.log_cdf(jnp.where(above, -z, z)), jnp.nan)

    def curvature(self, y: Any, /, *args: Any) -> list[list[Any]]:
        return diagonal(*reweighted(lambda z: self.log_density(z, 0.0, 1.0), y, *args))

    def standardised(self, *args: Any) -> Standardised | None:
        location, scale = args
        return Standardised(lambda q: self.ppf(q, 0, 1), (), location, scale)


class OfLog(Family):
    """The distribution whose logarithm follows `inner`."""

    inner: Family
    domain = (0.0, math.inf)

    def log_density(self, y: Any, *args: Any) -> Any:
        return self.inner.log_density(jnp.log(y), *args) - jnp.log(y)

    def log_tail(self, limit: np.ndarray, above: np.ndarray, *args: Any) -> Any:
        return self.inner.log_tail(library_of(limit).log(limit), above, *args)

    def curvature(self, y: Any, /, *args: Any) -> list[list[Any]]:
        return self.inner.curvature(jnp.log(y), *args)

    def standardised(self, *args: Any) -> Standardised | None:
        form = self.inner.standardised(*args)
        return form and form._replace(is_log=True)

    def centre(self, *args: Any) -> Any:
        return np.exp(self.inner.centre(*args))

    def recentred(self, centre: Any, *args: Any) -> list[Any]:
        return self.inner.recentred(np.log(centre), *args)


class Count(Family):
    """A distribution of counts, whose first argument is its mean unless it `has_trials`."""

    domain = (0.0, math.inf)
    counts = True

    def valid(self, *args: Any) -> Any:
        return super().valid(np.maximum(args[0], COUNT_FLOOR), *args[1:])

    def admits(self, y: float) -> bool:
        return y >= 0 and y == round(y)


def diagonal(*curvatures: Any) -> list[list[Any]]:
    """Return `Family.curvature` for arguments that the data determine independently."""
    size = len(curvatures)
    return [[jnp.sqrt(x) if i == j else 0 for j in range(size)] for i, x in enumerate(curvatures)]


def reweighted(standard: Callable[[Any], Any], y: Any, location: Any, scale: Any) -> list[Any]:
    """Return the curvatures in a location and a scale, from the log density at 0 and 1.

    These are the weights of iteratively reweighted least squares. Unlike Fisher's, they suit a fit
    that is still far off: an outlier counts for little, and a scale changes by at most a factor e.
    """
    z = jnp.maximum(jnp.abs(y - location) / scale, 0.1)
    pull = -jax.grad(lambda x: standard(x).sum())(z)
    return [pull / z / scale**2, (1 + pull * z) / scale**2]


def count_curvature(y: Any, mean: Any, variance: Any) -> Any:
    """Return the curvature in a count's mean, raised where y is far above lest a step overshoot."""
    return jnp.maximum(1, y / mean - 1) / variance


def log_or_lowest(y: Any) -> Any:
    """Return the logarithm, and -inf for what is not positive."""
    with np.errstate(divide="ignore"):
        return np.log(np.maximum(y, 0))


def library_of(x: Any) -> Any:
    """Return JAX for its own arrays, such as the limits that a filter steps through; else NumPy."""
    return jnp if isinstance(x, jax.Array) else np

"""An observable's distribution, with its arguments on scales that have no bounds.

Arrays `x[..., argument]` are on those scales. They may have spare last columns, so that observables
of different families fit in one array.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy.special import ndtr

from udeuq.model.families import FAMILIES
from udeuq.model.families.base import COUNT_FLOOR, Constraint

NODES = 8  # of the quadrature for Fisher's information
BLOCK = 4096  # of rows, so that one compilation serves any number


class Scale(NamedTuple):
    """A map of an argument onto the real line, and back. The second takes an array library too."""

    forward: Callable[[Any], Any]
    back: Callable[[Any, Any], Any]


PLAIN = Scale(lambda x: x, lambda x, _: x)
LOG = Scale(lambda x: np.log(np.maximum(x, 1e-300)), lambda x, xp: xp.exp(x))
ABOVE_ONE = Scale(lambda x: np.log(np.maximum(x - 1, 1e-12)), lambda x, xp: 1 + xp.exp(x))
# On these two, the noise of a count or a share stays finite as its mean goes to zero.
SHARE = Scale(
    lambda x: np.arcsin(np.sqrt(np.clip(x, 0, 1))),
    lambda x, xp: xp.clip(xp.sin(x) ** 2, COUNT_FLOOR, 1 - COUNT_FLOOR),
)
COUNT = Scale(
    lambda x: np.arcsinh(np.sqrt(np.maximum(x, 0))),
    lambda x, xp: xp.maximum(xp.sinh(x) ** 2, COUNT_FLOOR),
)


def _scale_of(constraint: Constraint, is_count_mean: bool) -> Scale:
    negative, half, more = (bool(constraint.holds(np.float64(x))) for x in (-1, 0.5, 1.5))
    if negative or not (half or more):  # any number, or a whole one
        return PLAIN
    if half != more:
        return SHARE if half else ABOVE_ONE
    return COUNT if is_count_mean else LOG


class Gauge:
    """What a design needs of one family. Get it from `gauge_of`, so that it compiles once."""

    def __init__(self, name: str) -> None:
        self.family = family = FAMILIES[name]
        self.scales = [
            _scale_of(x, family.counts and key == "mean") for key, x in family.arguments.items()
        ]
        self.size = len(self.scales)
        # The argument that moves the centre comes first.
        self.order = np.argsort([x in family.noise for x in family.arguments], kind="stable")
        self._densities, self._rows = jax.jit(self._all_densities), jax.jit(self._score_rows)

    def unbounded(self, args: Sequence[np.ndarray]) -> np.ndarray:
        """Return `x`, which is NaN where the arguments define no distribution."""
        with np.errstate(all="ignore"):
            x = np.stack([s.forward(a) for s, a in zip(self.scales, args, strict=True)], axis=-1)
            valid = self.family.valid(*args) & np.isfinite(x).all(axis=-1)
        return np.where(valid[..., None], x, np.nan)

    def natural(self, x: Any, xp: Any = np) -> list[Any]:
        with np.errstate(over="ignore"):
            return [scale.back(x[..., i], xp) for i, scale in enumerate(self.scales)]

    def centre(self, x: np.ndarray) -> np.ndarray:
        return np.asarray(self.family.centre(*self.natural(x)))

    def measure(self, x: np.ndarray, normals: Any) -> np.ndarray:
        """Return the measurements that standard normal numbers stand for."""
        with np.errstate(all="ignore"):
            return np.asarray(self.family.ppf(ndtr(normals), *self.natural(x)), float)

    def log_densities(self, y: np.ndarray, x: np.ndarray) -> np.ndarray:
        """Return the log density `[y, x]` of each measurement under each row of arguments."""
        return np.asarray(self._densities(y, x[:, : self.size]))

    def _all_densities(self, y: Any, x: Any) -> Any:
        logs = self.family.log_density(y[:, None], *self.natural(x[None], jnp))
        # Finite, so that sums and differences of them stay defined.
        return jnp.clip(jnp.nan_to_num(logs, nan=-1e30), -1e30, 1e30)

    def root(self, x: np.ndarray) -> np.ndarray:
        """Return R `[..., row, argument]`, where RᵀR is Fisher's information in `x`.

        A measurement then tells about as much as R x with unit normal noise. The first row is that
        of the centre, and rises with the measurement.
        """
        flat, size = x.reshape(-1, x.shape[-1])[:, : self.size], self.size
        padded = np.pad(flat, ((0, -len(flat) % BLOCK), (0, 0)), mode="edge")
        nodes, weights = hermegauss(NODES)
        if self.family.counts:  # quantiles would miss a count that is seldom above zero
            seen = self.centre(padded)[None]
        else:
            seen = np.stack([self.measure(padded, node) for node in nodes])
        parts = (slice(i, i + BLOCK) for i in range(0, len(padded), BLOCK))
        rows = np.concatenate([self._rows(seen[:, i], padded[i]) for i in parts])[: len(flat)]
        rows, sign = np.nan_to_num(rows, posinf=0, neginf=0)[..., self.order], np.ones(1)
        if not self.family.counts:
            rows *= np.sqrt(weights / weights.sum())[:, None]
            sign = np.where(rows[..., 0] @ (nodes * np.sqrt(weights)) < 0, -1, 1)
        upper = np.asarray(np.linalg.qr(np.pad(rows, ((0, 0), (0, size), (0, 0))), mode="r"))
        upper[:, 0] *= (sign * np.where(upper[:, 0, 0] < 0, -1, 1))[:, None]
        root = np.zeros((len(flat), x.shape[-1], x.shape[-1]))
        root[:, :size, :size] = upper[..., np.argsort(self.order)]
        return root.reshape(*x.shape, -1)

    def _score_rows(self, seen: Any, x: Any) -> Any:
        """Return `[x, row, argument]`: a count's curvature, or the score at each of `seen`."""
        if not self.family.counts:
            total = jax.grad(lambda x, y: self.family.log_density(y, *self.natural(x, jnp)).sum())
            return jax.vmap(total, (None, 0), 1)(x, seen)
        args, slopes = jax.jvp(lambda x: self.natural(x, jnp), (x,), (jnp.ones_like(x),))
        rows = self.family.curvature(seen[0], *args)
        return jnp.stack(
            [jnp.stack([a * b for a, b in zip(row, slopes, strict=True)], -1) for row in rows], 1
        )


@cache
def gauge_of(family: str) -> Gauge:
    return Gauge(family)


def roots(gauges: Sequence[Gauge], x: np.ndarray) -> np.ndarray:
    """Return `Gauge.root` for `x[draw, candidate, argument]`, with a gauge for each candidate."""
    result = np.zeros((*x.shape, x.shape[-1]))
    for gauge in dict.fromkeys(gauges):
        mine = np.array([each is gauge for each in gauges])
        result[:, mine] = gauge.root(x[:, mine])
    return result

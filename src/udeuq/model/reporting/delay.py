"""A delay's distribution, as weights on lags that are whole multiples of a step.

The weights are integrals of the density, by a fixed quadrature that is then normalised. So they are
smooth in the delay's arguments, and need no special function. A table states the weights itself.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from udeuq.model.families.base import library_of
from udeuq.model.graph import Node, apply
from udeuq.model.parser import TABLE


class DelayDensity(NamedTuple):
    """The log density of log d is z = `factors` times `features`, and a constant. d is in steps."""

    features: Callable[[np.ndarray], list[np.ndarray]]  # of log d
    factors: Callable[..., list[Any]]  # of 1, the step and the arguments, as nodes or as arrays
    is_extreme: bool = False  # if so it is z - exp(z), as for an extreme value


def _gamma_features(log: np.ndarray) -> list[np.ndarray]:
    return [log, -np.exp(log)]


def _log(x: Any) -> Any:
    return apply("log", x) if isinstance(x, Node) else library_of(x).log(x)


FORMS = {
    "gamma": DelayDensity(_gamma_features, lambda one, step, shape, rate: [shape, rate * step]),
    "lognormal": DelayDensity(
        lambda log: [log, -(log**2) / 2],
        lambda one, step, mean, sd: [(mean - math.log(step)) / (sd * sd), one / (sd * sd)],
    ),
    "exponential": DelayDensity(_gamma_features, lambda one, step, rate: [one, rate * step]),
    "weibull": DelayDensity(
        lambda log: [log, -np.ones_like(log)],
        lambda one, step, shape, scale: [shape, shape * _log(scale / step)],
        is_extreme=True,
    ),
}
# The first step is cut at these values of -log d, since a gamma's density may be infinite at 0.
NEAR_ZERO = (0, 0.7, 2, 5, 13, 34, 90, 240)
FEWEST_POINTS = 4
HIGHEST_Z = 20  # beyond it, exp(z - exp(z)) is nothing. `cheap/delays.h` has this too
STENCIL = 4  # lags that share each point's mass
# Before its start a curve is an exponential, whose rate is read so many steps after the start.
NEAR, FAR = 1, 3
MOST_RISE = 1000  # of a falling curve, going back. `cheap/delays.h` has these too


class Delay(NamedTuple):
    """The label of a node `delayed` or `reported`. The family's arguments are its last ones."""

    family: str
    step: float
    reach: float  # the longest delay, in steps
    points: int  # of the quadrature, in each step
    # Whether each delay is split between the two lags around it, so that the weights up to lag j
    # add up to the distribution function's mean over the next step. Otherwise the weights
    # integrate the cubics through a curve's values at the lags.
    binned: bool

    @property
    def lags(self) -> int:
        if self.is_table:
            return int(self.reach) + 1
        return int(quadrature(self).first.max()) + STENCIL

    @property
    def is_table(self) -> bool:
        """Whether its arguments are the weights themselves, so that it has no quadrature."""
        return self.family == TABLE

    @property
    def is_extreme(self) -> bool:
        return FORMS[self.family].is_extreme

    def factors(self, one: Any, args: Sequence[Any]) -> list[Any]:
        return FORMS[self.family].factors(one, self.step, *args)


class Quadrature(NamedTuple):
    """A point's mass is the softmax of its log density plus `log_width`."""

    features: np.ndarray  # [2, point]
    log_width: np.ndarray  # [point]
    first: np.ndarray  # [point]: the first of the lags that share its mass
    shares: np.ndarray  # [point, STENCIL]

    def matrix(self) -> np.ndarray:
        """Return the matrix `[point, lag]` that maps the points' masses to the lags' weights."""
        dense = np.zeros((len(self.first), self.first.max() + STENCIL))
        np.put_along_axis(dense, self.first[:, None] + np.arange(STENCIL), self.shares, axis=1)
        return dense


@functools.lru_cache(32)
def quadrature(delay: Delay) -> Quadrature:
    edges = np.minimum(np.arange(1, math.ceil(delay.reach) + 1), delay.reach)
    near = math.log(edges[0]) - np.array(NEAR_ZERO[::-1])
    far, far_width = _gauss(edges, delay.points)
    parts = [_gauss(near[:-3], FEWEST_POINTS), _gauss(near[-4:], delay.points)]
    log, width = np.concatenate([*parts, (np.log(far), far_width / far)], axis=1)
    d = np.exp(log)
    if delay.binned:
        first, part = np.divmod(d, 1)
        shares = np.outer(1 - part, np.eye(STENCIL)[0]) + np.outer(part, np.eye(STENCIL)[1])
    else:
        # Straight lines between days would be 0.75% high on a curve that grows by 0.3 a day.
        first, lags = np.maximum(np.floor(d) - 1, 0), range(STENCIL)
        cubics = [math.prod((d - first - k) / (j - k) for k in lags if k != j) for j in lags]
        shares = np.stack(cubics, axis=1)
    features = np.stack(FORMS[delay.family].features(log))
    return Quadrature(features, np.log(width), first.astype(int), shares)


def _gauss(edges: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return Gauss-Legendre points and their widths, `count` between each two edges."""
    points, widths = np.polynomial.legendre.leggauss(count)
    half = np.diff(edges)[:, None] / 2
    return (edges[:-1, None] + half * (points + 1)).ravel(), (half * widths).ravel()

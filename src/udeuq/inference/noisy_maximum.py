"""The maximum of a noisy log density, guided by a smooth approximation of it.

Each round regresses the difference between the two on points around the centre, and maximises the
approximation plus that slope within a trust region (Alexandrov, Dennis, Lewis and Torczon 1998).
The corrected approximation has the right gradient, so its error moves the path and not the end.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import optimize

MOST_ROUNDS, MOST_ITERATIONS = 12, 40
# Lengths are in standard deviations, by the approximation's curvature.
FIRST_RADIUS, NEAR, FIRST_SPREAD = 3.0, 1.0, 0.7
MOST_FALL, SHRINK, MOST_SHRINKINGS = 1, 0.7, 10  # a normal density falls by ½ over an axis
FEWEST_PAIRS, PAIRS_PER_VALUE = 32, 4
REPEATS = 8  # of the noisy density, where two points are compared
SMALL_GAIN, LARGE_GAIN = 0.05, 2  # in nats. After a large one, the curvature is out of date


class Maximum(NamedTuple):
    """Where a search ended."""

    point: np.ndarray
    converged: bool


@dataclass(frozen=True)
class Guide:
    """A smooth log density."""

    values: Callable[[np.ndarray], np.ndarray]  # at `[point, dim]`
    value_and_gradient: Callable[[np.ndarray], tuple[float, np.ndarray]]
    widths: np.ndarray  # of the prior. A coordinate whose width is 0 is held

    def axes(self, centre: np.ndarray) -> np.ndarray:
        """Return `[axis, dim]`: a standard deviation along each, and at most the prior's."""
        units, step = np.diag(self.widths)[self.widths > 0], 1e-3
        here = self.value_and_gradient(centre)[1]
        changes = np.array([self.value_and_gradient(centre + step * x)[1] - here for x in units])
        hessian = np.nan_to_num(changes @ units.T / step, posinf=0, neginf=0)
        sizes, vectors = np.linalg.eigh((hessian + hessian.T) / 2)
        axes = (vectors / np.sqrt(np.maximum(np.abs(sizes), 1))).T @ units
        # An axis along a ridge that curves soon leaves it, and the density falls far faster.
        for _ in range(MOST_SHRINKINGS):
            here, *ends = self.values(np.vstack([centre, centre + axes, centre - axes]))
            is_steep = ~(here - np.reshape(ends, (2, -1)).mean(axis=0) < MOST_FALL)
            if not is_steep.any():
                break
            axes[is_steep] *= SHRINK
        return axes

    def climb(
        self, centre: np.ndarray, axes: np.ndarray, slope: np.ndarray, radius: float | None
    ) -> tuple[np.ndarray, float]:
        """Return the best point with a `slope` added along the axes, and what it gains."""
        first = self.value_and_gradient(centre)[0]

        def loss(z: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = self.value_and_gradient(centre + z @ axes)
            if not np.isfinite(value + gradient.sum()):
                return 1 + z @ z, 2 * z  # worse than the centre, so the search backs off
            return first - value - slope @ z, -axes @ gradient - slope

        found = optimize.minimize(
            loss,
            np.zeros(len(axes)),
            jac=True,
            method="L-BFGS-B",
            bounds=[(-radius, radius)] * len(axes) if radius else None,
            options={"maxfun": MOST_ITERATIONS, "gtol": 0.03},
        )
        return centre + found.x @ axes, -float(found.fun)

    def mode(self, start: np.ndarray) -> np.ndarray:
        """Return its own maximum near a point."""
        for _ in range(MOST_ROUNDS):
            axes = self.axes(start)
            start, gain = self.climb(start, axes, np.zeros(len(axes)), None)
            if not gain > LARGE_GAIN:
                break
        return start


def maximise(
    noisy: Callable[[np.ndarray], float], guide: Guide, centre: np.ndarray, rng: np.random.Generator
) -> Maximum:
    """Return the maximum of the mean of `noisy`, each of whose calls is independent."""

    def repeated(point: np.ndarray) -> np.ndarray:
        return np.array([noisy(point) for _ in range(REPEATS)])

    radius, spread, axes = FIRST_RADIUS, FIRST_SPREAD, guide.axes(centre)
    share, last = 1.0, np.zeros(len(centre))
    for _ in range(MOST_ROUNDS):
        slope, noise = _slope(noisy, guide, centre, spread * axes, rng)
        if not np.isfinite(noise):
            spread /= 2
            continue
        candidate, gain = guide.climb(centre, axes, slope / spread, radius)
        if gain < LARGE_GAIN and radius > NEAR:
            # The slope was measured nearby, and runs cannot tell if so small a gain is real.
            candidate, gain = guide.climb(centre, axes, slope / spread, NEAR)
        # Steps that turn back have overshot, and are shortened (Kesten 1958). Others lengthen.
        turn = np.dot(*np.array([candidate - centre, last]) @ np.linalg.pinv(axes))
        share = share / 2 if turn < 0 else min(1.5 * share, 3 if turn else 1)
        last, gain = share * (candidate - centre), share * gain
        candidate = centre + last
        with np.errstate(invalid="ignore"):
            changes = repeated(candidate) - repeated(centre)
            change, error = changes.mean(), changes.std(ddof=1) / np.sqrt(REPEATS)
        if change == np.inf or change > gain / 4 - 2 * error:
            # The slope's error alone promises a gain of half its variance.
            if gain < SMALL_GAIN + noise / spread**2:
                return Maximum(candidate, radius >= 1 and noise / spread**2 < 1 + len(axes) / 10)
            centre, axes = candidate, guide.axes(candidate)
            radius = min(2 * radius, FIRST_RADIUS)
        else:
            radius, share = radius / 2, share / 2
    return Maximum(centre, False)


def _slope(
    noisy: Callable[[np.ndarray], float],
    guide: Guide,
    centre: np.ndarray,
    axes: np.ndarray,
    rng: np.random.Generator,
) -> tuple[np.ndarray, float]:
    """Return the slope of the guide's error along each axis, and the sum of their variances.

    Points come in opposite pairs, so that an error in the curvature cancels.
    """
    dim = len(axes)
    frames = max(PAIRS_PER_VALUE, -(-FEWEST_PAIRS // dim))
    z = np.sqrt(dim) * np.linalg.qr(rng.normal(size=(frames, dim, dim)))[0].reshape(-1, dim)
    points = centre + np.concatenate([z, -z]) @ axes
    with np.errstate(invalid="ignore"):
        errors = np.array([noisy(x) for x in points]) - guide.values(points)
        rises = np.subtract(*errors.reshape(2, -1)) / 2
    z, rises = z[is_finite := np.isfinite(rises)], rises[is_finite]
    if is_finite.mean() < 0.75:
        return np.zeros(dim), np.inf
    slope = np.linalg.lstsq(z, rises)[0]
    variance = np.sum((rises - z @ slope) ** 2) / (len(z) - dim)
    return slope, float(variance * np.trace(np.linalg.pinv(z.T @ z)))

"""The coordinates in which a Hamiltonian trajectory moves, and how draws tune them.

The data fix some weighted mean of a network's output far more tightly than anything else, and
nearly every weight moves that mean. So the posterior is a thin, curved sheet, which no linear map
straightens. A *shear* does: in place of each output bias, a *pivot*, the trajectory moves

    c = bias - shear @ features(other weights),

where the features are the networks' outputs at a few typical *reference inputs*. The other
weights then move along the sheet. A shear preserves volume, so any one leaves the target exact.

The metric is u = L z. L is a `matrix` within a `block` of coordinates, and has `scales` elsewhere.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from udeuq.inference.metric import matrix_power

REFERENCE_INPUTS = 12  # a multiple of 4, for the kernel
ZONES = 10
MAX_BLOCK = 256  # a larger matrix costs many cheap gradients


class MetricLayout(NamedTuple):
    """The indices of the free values that share a dense metric, and of the pivots."""

    block: np.ndarray
    pivots: np.ndarray


class Geometry(NamedTuple):
    """A metric and a shear. The first three fields may have a leading axis of chains."""

    matrix: np.ndarray  # (block, block)
    scales: np.ndarray  # (dim,), and 0 in the block
    shear: np.ndarray  # (pivot, reference input × pivot)
    reference_inputs: np.ndarray  # (point, input)
    layout: MetricLayout
    # By how many levels the grid is coarser in each of the equal zones of the time span.
    coarsening: np.ndarray = np.zeros(ZONES, int)
    midpoints: Any = False  # whether level 0 may take its gentlest steps by the midpoint method


class TrajectoryStart(NamedTuple):
    position: Any  # (chain, dim)
    momentum: Any
    step: Any  # (chain,) or one for all, as is `beta`
    beta: Any  # the power of the likelihood
    steps: int
    shift: Any = None  # (chain, dim): it first moves so far, in the coordinates of the momentum


class TrajectoryEnd(NamedTuple):
    """Where trajectories ended. The position is NaN if one diverged."""

    position: Any
    momentum: Any
    taken: Any  # steps


# The trajectories of one geometry, at any level of the grid. It serves one thread at a time.
Flow = Callable[[int, TrajectoryStart], TrajectoryEnd]


class Sample(NamedTuple):
    """Points (chain, draw, dim), and what is known at each, with the same leading axes."""

    points: np.ndarray
    gradients: np.ndarray
    features: np.ndarray
    jacobians: np.ndarray  # (…, feature, dim)


def runaway(dim: int) -> float:
    """Return the squared momentum past which a trajectory is given up, in either direction."""
    return 2.0 * dim + 2000


def make_layout(inner: np.ndarray, pivots: np.ndarray) -> MetricLayout:
    """Return a layout whose block omits the `inner` weights, which chains order differently."""
    block = np.flatnonzero(~inner)
    return MetricLayout(block[: len(block) * (len(block) <= MAX_BLOCK)], pivots)


def diagonal_geometry(
    scales: np.ndarray, reference_inputs: np.ndarray, layout: MetricLayout
) -> Geometry:
    """Return the geometry with these scales, no correlations and no shear."""
    outside, count = scales.copy(), len(layout.pivots)
    outside[layout.block] = 0
    shear = np.zeros((count, REFERENCE_INPUTS * count))
    return Geometry(np.diag(scales[layout.block]), outside, shear, reference_inputs, layout)


def sharpness(geometry: Geometry, sample: Sample) -> float:
    """Return the typical length of the force. A stable step is inversely proportional to it."""
    force = _sheared(sample, geometry.shear, geometry.layout.pivots)
    inside = force[:, geometry.layout.block] @ geometry.matrix
    return float(np.sqrt(np.median(((force * geometry.scales) ** 2).sum(1) + (inside**2).sum(1))))


def tune(sample: Sample, old: Geometry, floor: np.ndarray) -> tuple[Geometry, float]:
    """Return a new geometry, and the posterior's widest standard deviation in it.

    The shear minimises the force on the other weights. The metric is the geometric mean of the
    draws' covariance and the inverse of the gradients' (Seyboldt, Carlson and Carpenter 2026,
    arXiv:2603.18845). `floor` is the prior's precision.
    """
    (block, pivots), shear = old.layout, 0 * old.shear
    for _ in range(3):
        force = _sheared(sample, shear, pivots)
        weights = _robust_weights(force)
        precision = np.average(force**2, 0, weights) + floor / 10
        if not pivots.size:
            break
        shear = _fit_shear(sample, pivots, weights, precision)
    force = _sheared(sample, shear, pivots) * np.sqrt(weights / weights.mean())[:, None]
    precision = (force**2).mean(0) + floor / 10
    position = sample.points.copy()
    position[..., pivots] -= sample.features @ shear.T
    spread = _deviations(position)
    # No variance is below the inverse of its gradient's: Cramér and Rao's bound.
    variance = np.maximum((spread**2).mean(0), 1 / precision)
    scales = (variance / precision) ** 0.25
    widths = np.sqrt(variance) / scales
    new = diagonal_geometry(scales, old.reference_inputs, old.layout)._replace(shear=shear)
    if block.size:
        # In units of the diagonal, and shrunk towards it while draws are few.
        z, g = spread[:, block] / scales[block], force[:, block] * scales[block]
        covariance, curvature = (_shrunk(x, widths[block] ** 2) for x in (z, g))
        root, inverse = matrix_power(curvature, 0.5), matrix_power(curvature, -0.5)
        middle = root @ covariance @ root
        new = new._replace(matrix=scales[block, None] * inverse @ matrix_power(middle, 0.25))
        widths[block] = np.linalg.eigvalsh(middle)[-1] ** 0.25
    return new, float(widths.max())


def _sheared(sample: Sample, shear: np.ndarray, pivots: np.ndarray) -> np.ndarray:
    """Return the gradients in the sheared coordinates, a row each."""
    along = np.einsum("cdf,cdfi->cdi", sample.gradients[..., pivots] @ shear, sample.jacobians)
    return np.asarray(sample.gradients + along).reshape(-1, sample.points.shape[-1])


def _robust_weights(force: np.ndarray) -> np.ndarray:
    """Return weights under which a few points in sharp corners do not outweigh all the others."""
    size = (force**2 / (np.median(force**2, axis=0) + 1e-300)).sum(1)
    return np.asarray(np.minimum(1, np.quantile(size, 0.9) / np.maximum(size, 1e-300)))


def _fit_shear(
    sample: Sample, pivots: np.ndarray, weights: np.ndarray, precision: np.ndarray
) -> np.ndarray:
    gradients = sample.gradients.reshape(len(weights), -1)
    jacobians = sample.jacobians.reshape(len(weights), -1, len(precision))
    scaled, lever = jacobians / precision, gradients[:, pivots] * np.sqrt(weights)[:, None]
    gram = np.einsum(
        "sp,sq,sfg->pfqg", lever, lever, scaled @ jacobians.swapaxes(1, 2), optimize=True
    )
    aim = -(lever * np.sqrt(weights)[:, None]).T @ (scaled @ gradients[..., None])[..., 0]
    gram = gram.reshape(aim.size, aim.size)
    # Neighbouring reference inputs give nearly the same feature.
    gram += np.diag(1e-4 * np.diag(gram) + 1e-300)
    return np.asarray(np.linalg.solve(gram, aim.ravel()).reshape(aim.shape))


def _deviations(points: np.ndarray) -> np.ndarray:
    """Return the points less their centre, a row each, with distant chains drawn closer in."""
    means = points.mean(1, keepdims=True)
    within, between = points - means, means - means.mean(0)
    shrink = np.minimum(1, 3 * within.std((0, 1)) / (between.std((0, 1)) + 1e-300))
    return np.asarray(within + shrink * between).reshape(-1, points.shape[-1])


def _shrunk(rows: np.ndarray, diagonal: np.ndarray) -> np.ndarray:
    share = rows.shape[1] / (rows.shape[1] + 10 * len(rows))
    moments = (1 - share) * rows.T @ rows / len(rows)
    np.fill_diagonal(moments, diagonal)
    return np.asarray(moments)

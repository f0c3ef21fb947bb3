"""The order of magnitude at which a learned term suits the data."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

# Sizes are tried a decade apart, and then more closely around the best. Both are logarithms.
COARSE, FINE = np.log(10) * np.arange(-30, 31), np.log(10) * np.linspace(-2, 2, 33)
TOLERANCE = 0.3  # a rough solution is never trusted to match better than this share of the data

# Misfits above the least: one that suits the data about as well, and one that is far off.
AS_GOOD, FAR_OFF = 4, 100

# From `sizes[candidate]` to each series' data `[time]` and predictions `[time, candidate]`.
Predictor = Callable[[np.ndarray], Mapping[str, tuple[np.ndarray, np.ndarray]]]


class Size(NamedTuple):
    magnitude: float  # a geometric mean
    mean: float  # with its sign


def scan(predict: Predictor, signs: Sequence[int] = (1,), divides: bool = False) -> Size | None:
    """Return the typical size under Jeffreys's prior, or None if no size has any effect.

    Where the data ask for some size, that is the answer. Where they would do without the term, it
    is about the size at which the term begins to matter. If it `divides`, then large sizes are
    those at which little happens.
    """
    centre = 0.0
    for grid in (COARSE, FINE, FINE):
        # From the sizes at which the model is slowest.
        sizes = np.outer(signs, np.exp(centre + (-grid if divides else grid)))
        weights = _weights(predict(sizes.ravel()), sizes.shape, grid is COARSE)
        if not weights.sum() > 1e-9:
            return None
        centre = float(np.average(np.log(np.abs(sizes)), weights=weights))
    return Size(float(np.exp(centre)), float(np.average(sizes, weights=weights)))


def _weights(
    series: Mapping[str, tuple[np.ndarray, np.ndarray]], shape: tuple[int, ...], is_coarse: bool
) -> np.ndarray:
    """Return the likelihood of each candidate `[sign, size]`, times the effect of changing it."""
    misfit, effect = np.zeros(shape), np.zeros((shape[0], shape[1] - 1))
    for data, predicted in series.values():
        predicted = predicted.reshape(len(data), *shape)
        squares = np.mean((predicted - data[:, None, None]) ** 2, axis=0)
        least = squares.min(where=np.isfinite(squares), initial=np.inf)
        if 0 < (variance := max(least, TOLERANCE**2 * np.mean(data**2))) < np.inf:
            misfit += squares / variance
            effect += np.mean(np.diff(predicted) ** 2, axis=0) / variance
    misfit = np.nan_to_num(misfit, nan=np.inf, posinf=np.inf)
    steps = np.pad(np.fmin(np.sqrt(effect), 1), [(0, 0), (1, 1)])
    excess = misfit - misfit.min()
    weights = np.nan_to_num((steps[:, 1:] + steps[:, :-1]) * np.exp(-excess / 2))
    if is_coarse:
        # Decades past the sizes that suit the data, a term may seem to suit them again: it empties
        # its source within one step, or rounding freezes the solution. Only the first range counts.
        has_suited = np.maximum.accumulate(excess <= AS_GOOD, axis=1)
        weights *= ~np.maximum.accumulate(has_suited & (excess > FAR_OFF), axis=1)
    return weights

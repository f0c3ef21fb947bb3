"""Pointwise summaries of draws."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[np.float64]

QUANTILES = {"q2.5": 0.025, "q25": 0.25, "q50": 0.5, "q75": 0.75, "q97.5": 0.975}
STATISTICS = ("mean", *QUANTILES)


@dataclass(frozen=True)
class Band:
    """The mean and the quantiles of some draws, in the order of `STATISTICS`."""

    mean: Array
    lower: Array
    lower_quartile: Array
    median: Array
    upper_quartile: Array
    upper: Array

    def statistics(self) -> dict[str, Array]:
        return dict(zip(STATISTICS, vars(self).values(), strict=True))

    def take(self, index: ArrayLike) -> "Band":
        """Return the band at some points, given as positions or as a mask."""
        return Band(*(values[np.asarray(index)] for values in vars(self).values()))


def band(draws: ArrayLike) -> Band:
    """Summarise over the first axis, leaving out draws where they are not finite.

    A point with no finite draw is NaN.
    """
    values = np.asarray(draws, dtype=float)
    if not values.size:
        return Band(*np.full((len(STATISTICS), *values.shape[1:]), np.nan))
    # One sort is several times as fast as `np.quantile`, and `np.nanquantile` loops in Python.
    ordered = values.reshape(len(values), -1).T.copy()
    if not (finite := np.isfinite(ordered)).all():
        ordered[~finite] = np.nan
    sizes = finite.sum(axis=1)
    with np.errstate(all="ignore"):
        mean = (ordered if finite.all() else np.where(finite, ordered, 0)).sum(axis=1) / sizes
        ordered.sort()
        quantiles = interpolated(ordered, np.outer(np.maximum(sizes - 1, 0), [*QUANTILES.values()]))
    return Band(*np.vstack([mean, quantiles.T]).reshape(len(STATISTICS), *values.shape[1:]))


def interpolated(ordered: Array, places: Array) -> Array:
    """Return each row of `ordered` at that row of `places`, which need not be whole numbers."""
    rows = np.arange(len(ordered))[:, None]
    low, high = (ordered[rows, x(places).astype(int)] for x in (np.floor, np.ceil))
    return np.asarray(low + (high - low) * (places % 1))


def standard_deviation(draws: ArrayLike) -> float:
    """Return the sample standard deviation of the finite draws; NaN with fewer than two."""
    values = np.asarray(draws, dtype=float)
    values = values[np.isfinite(values)]
    with np.errstate(over="ignore", invalid="ignore"):
        return float(values.std(ddof=1)) if values.size > 1 else np.nan


def relative_width(band: Band) -> float:
    """Return the 95% band's largest width over its largest magnitude; NaN if it is undefined."""
    defined = np.isfinite(band.lower) & np.isfinite(band.upper)
    if not defined.any():
        return np.nan
    lower, upper = np.asarray(band.lower)[defined], np.asarray(band.upper)[defined]
    magnitude = np.abs([lower, upper]).max()
    return float((upper - lower).max() / magnitude) if magnitude else 0.0


def evenly(size: int, most: int) -> NDArray[np.intp]:
    """Return at most `most` evenly spaced positions among `size`, starting with the first."""
    return np.linspace(0, size - 1, min(size, most)).round().astype(np.intp)

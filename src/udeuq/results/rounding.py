"""Rounding a large store's draws, so that they compress. They stay float64.

Every step is a power of two, so the bits below it are zero. It is small beside the spread between
draws, so that rounding adds next to nothing to their Monte Carlo error.
"""

from collections.abc import Collection

import numpy as np
import xarray as xr

from udeuq.evaluation.bands import evenly
from udeuq.runtime.stores import compression
from udeuq.runtime.threads import spread

LARGE = 2**22  # values in the curves and the pointwise groups. A store with fewer is exact.
SAMPLE = 64  # draws from which a spread is taken
# The longest steps. The first two are shares of the interquartile range between draws, and of the
# change from one time to the next. The other three are shares of the value.
OF_SPREAD, OF_CHANGE = 2**-5, 2**-5
OF_CURVE, OF_SUBJECT, OF_NOISY = 2**-12, 2**-20, 2**-6
LOG_LIKELIHOOD_STEP = 2**-6
# Not resolved are changes below this share of a curve, as in float32, or of the whole period.
UNRESOLVED, SHORTEST = 2**-24, 1 / 200
# The attribute that marks a rounded variable, with its largest error as a share of the value.
ERROR = "relative_error"
CHUNK_VALUES = 2**16
_EXPONENT = np.uint64(0x7FF << 52)


def to_step(values: np.ndarray, most: np.ndarray | float) -> np.ndarray:
    """Round to multiples of the largest power of two up to `most`. A step of 0 changes nothing."""
    step = (np.asarray(most, float).view(np.uint64) & _EXPONENT).view(float)
    with np.errstate(all="ignore"):
        rounded = np.rint(values / step)
        rounded *= step
    return np.where(np.isfinite(rounded), rounded, values)


def to_share(values: np.ndarray, share: float, most: np.ndarray | float) -> np.ndarray:
    """Round with steps of at most `most` and a `share` of each value, which so keeps its sign."""
    return to_step(values, np.minimum(share * np.abs(values), most))


def spread_step(draws: np.ndarray) -> np.ndarray:
    """Return the longest step `[…]` that the spread of `draws[draw, …]` allows.

    Whole numbers stay as they are, and so does anything that the draws agree on.
    """
    some = draws[evenly(len(draws), SAMPLE)]
    some = np.sort(np.where(np.isfinite(some), some, np.nan), axis=0)  # NaN goes last
    last = np.maximum(np.count_nonzero(~np.isnan(some), axis=0, keepdims=True) - 1, 0)
    low, high = (np.take_along_axis(some, i, axis=0)[0] for i in (last // 4, last - last // 4))
    step = np.nan_to_num(OF_SPREAD * high - OF_SPREAD * low)
    is_whole = ((some == np.rint(some)) | np.isnan(some)).all(axis=0)
    return np.where(is_whole, np.minimum(step, 1), step)


def rounded_curves(curves: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Round `curves[draw, time]`, and keep their increments, even where a total levels off."""
    with np.errstate(all="ignore"):
        changes = np.abs(np.diff(curves, prepend=np.nan, append=np.nan))
        changes[:, 1:-1] *= np.maximum(SHORTEST * times[-1] / np.diff(times), 1)
    nearest = np.fmin(changes[:, :-1], changes[:, 1:])
    of_change = np.maximum(OF_CHANGE * nearest, UNRESOLVED * np.abs(curves))
    return to_share(curves, OF_CURVE, np.fmin(of_change, spread_step(curves)))


def round_group(group: xr.Dataset, exact: Collection[str] = ()) -> None:
    """Round in place each variable `[chain, draw, condition, time]`, and have it compressed.

    Those that are named in `exact` stay so in the first condition.
    """
    grid = group["time"].to_numpy()

    def round_curves(curves: np.ndarray) -> None:
        curves[:] = rounded_curves(curves.reshape(-1, len(grid)), grid).reshape(curves.shape)

    for name, array in group.data_vars.items():
        variable = array.variable
        chains, draws, conditions, times = variable.shape
        variable.values = values = np.require(variable.values, float, "W")
        spread(round_curves, (values[:, :, i] for i in range(int(name in exact), conditions)))
        most = max(CHUNK_VALUES // times, 1)  # curves in a chunk
        chunks = min(max(most // draws, 1), chains), min(most, draws), 1, times
        variable.attrs[ERROR], variable.encoding = OF_CURVE / 2, compression(chunks)


class RowRounding:
    """Rounds log-likelihoods and noisy values `[draw, row]`, by the spread of some of each."""

    def __init__(self, terms: np.ndarray, noisy: np.ndarray, highest: np.ndarray) -> None:
        self.of_terms = np.minimum(spread_step(terms), LOG_LIKELIHOOD_STEP)
        self.of_noisy = spread_step(noisy)
        self.highest = highest  # by row, the end of its family's domain

    def __call__(self, terms: np.ndarray, noisy: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rounded = to_share(noisy, OF_NOISY, self.of_noisy)
        return to_step(terms, self.of_terms), np.where(rounded < self.highest, rounded, noisy)

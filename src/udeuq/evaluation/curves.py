"""Peaks, crossings and integrals of curves `[..., time]` that are known on an increasing grid.

A curve may have jumps and kinks. So each interval takes its curvature from its smoother side.
"""

from typing import NamedTuple

import numpy as np

from udeuq.evaluation.bands import Array

FLAT = 1e-5  # of a curve's range: an end that is this near the peak is level with it


class Peaks(NamedTuple):
    """Each curve's largest value, and when it has it."""

    size: Array
    time: Array
    edge: Array  # -1 if that is at the first time, 1 if at the last, and else 0


def find_peaks(times: Array, curves: Array, between: bool = True) -> Peaks:
    """Return the peak of each finite curve. With `between`, it may lie between two times."""
    index = curves.argmax(axis=-1)
    size, time = _at(curves, index), times[index]
    if between and len(times) > 2:
        steps, bends = np.diff(times), _bends(times, curves)
        # Each interval is a parabola through its ends. Those beside the highest point may top it.
        for cell in (np.maximum(index - 1, 0), np.minimum(index, len(steps) - 1)):
            left, right, step = _at(curves, cell), _at(curves, cell + 1), steps[cell]
            bend, slope = _at(bends, cell), (right - left) / step
            with np.errstate(all="ignore"):
                x = np.where(bend < 0, np.clip(step / 2 - slope / bend, 0, step), 0)
            top = left + slope * x + bend / 2 * x * (x - step)
            higher = (top > size) & (x > 0) & (x < step)
            size, time = np.where(higher, top, size), np.where(higher, times[cell] + x, time)
    level = size - FLAT * (size - curves.min(axis=-1))
    edge = np.where(curves[..., 0] >= level, -1.0, (curves[..., -1] >= level) * 1.0)
    return Peaks(size, np.where(edge < 0, times[0], np.where(edge > 0, times[-1], time)), edge)


def first_times(times: Array, margins: Array, strict: bool, between: bool = True) -> Array:
    """Return when each margin is first above 0, or unless `strict` at 0; NaN if it never is."""
    holds = np.greater if strict else np.greater_equal
    index, peaks = holds(margins, 0).argmax(axis=-1), find_peaks(times, margins, between)
    now, before = _at(margins, index), _at(margins, np.maximum(index - 1, 0))
    with np.errstate(all="ignore"):
        back = np.where(between & (index > 0), now / (now - before), 0)
    crossed = times[index] - back * (times[index] - times[np.maximum(index - 1, 0)])
    return np.where(holds(now, 0), crossed, np.where(holds(peaks.size, 0), peaks.time, np.nan))


def integrals(times: Array, curves: Array, smooth: bool = True) -> Array:
    """Return each curve's integral. Unless it is `smooth`, it is straight between the times."""
    bent = _bends(times, curves) @ np.diff(times) ** 3 / 12 if smooth else 0
    return np.asarray(np.trapezoid(curves, times) - bent)


def peak_errors(times: Array, curves: Array) -> Array:
    """Return how far each interval may hide a peak, at worst, as a share of a curve's range."""
    errors, top = _errors(times, curves), curves.max(axis=-1, keepdims=True)
    may_hold = np.maximum(curves[..., 1:], curves[..., :-1]) + 4 * errors >= top
    return _worst(errors * may_hold, top - curves.min(axis=-1, keepdims=True))


def integral_errors(times: Array, curves: Array) -> Array:
    """Return each interval's error in the trapezoidal rule, at worst, as a share of an integral."""
    sizes = np.trapezoid(np.abs(curves), times)[..., None]
    return _worst(_errors(times, curves) * np.diff(times) * 2 / 3, sizes)


def refined(times: Array, errors: Array, tolerance: float, most: int) -> Array:
    """Return the times with at most `most` more, in the intervals whose errors are too large."""
    cells = np.argsort(-errors)[: min(np.count_nonzero(errors > tolerance), most)]
    parts = min(most // max(len(cells), 1) + 1, 32)
    more = times[cells, None] + np.diff(times)[cells, None] * np.arange(1, parts) / parts
    return np.union1d(times, more)


def _at(values: Array, index: np.ndarray) -> Array:
    return np.take_along_axis(values, index[..., None], axis=-1)[..., 0]


def _sides(times: Array, curves: Array) -> tuple[Array, Array]:
    """Return the second derivative at the start and at the end of each interval."""
    steps = np.diff(times)
    if len(steps) < 2:
        return 0 * curves[..., 1:], 0 * curves[..., 1:]
    inner = 2 * np.diff(np.diff(curves) / steps) / (steps[1:] + steps[:-1])
    padded = np.concatenate([inner[..., :1], inner, inner[..., -1:]], axis=-1)
    return padded[..., :-1], padded[..., 1:]


def _bends(times: Array, curves: Array) -> Array:
    """Return each interval's second derivative: the mean of its ends', if those are alike."""
    a, b = _sides(times, curves)
    least = np.minimum(np.abs(a + b) / 2, 2 * np.minimum(np.abs(a), np.abs(b)))
    return np.where(a * b > 0, np.sign(a) * least, 0)


def _errors(times: Array, curves: Array) -> Array:
    """Return how far a curve may be from the straight line over each interval."""
    a, b = _sides(times, curves)
    return np.asarray(np.minimum(np.abs(a), np.abs(b)) * np.diff(times) ** 2 / 8)


def _worst(errors: Array, sizes: Array) -> Array:
    with np.errstate(all="ignore"):
        shares = np.nan_to_num(errors / sizes, posinf=0)
    return np.asarray(shares.reshape(-1, shares.shape[-1]).max(axis=0, initial=0))

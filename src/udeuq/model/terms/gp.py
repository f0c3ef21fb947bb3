"""A Gaussian process, as a sum of waves whose variances are a quadrature of its spectrum.

A sine and a cosine at each frequency make it stationary. Evenly spaced frequencies would make it
periodic too, and no one period suits every length scale. So for a function of time the low
frequencies lie closer together (a *graded* grid): it reaches far past the data, and its waves stay
put when the length scale changes. Other inputs are read at every step of the solver, so they get
fewer waves, on an even grid whose period grows with the length scale.

Frequencies and length scales are in units in which an input's range is 1.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from udeuq.model.graph import ONE, ZERO, Node, apply, evaluate_numpy, number
from udeuq.model.scope import Scope
from udeuq.model.terms.constraints import CONSTRAINTS, on_circle
from udeuq.model.terms.function import Function, FunctionEntry, InputAxis, Shape
from udeuq.model.vectors import numbers, pick, total, weights

SMOOTHNESS = {"matern32": 1.5, "matern52": 2.5}
MAX_SIZE = 400  # the product over the inputs
# On a graded grid, frequencies near ω repeat after the larger of PERIOD and 1 + REACH / ω.
PERIOD, REACH = 3.0, 18.0
TOP_FREQUENCY = 1.4  # for each unit of `size`
GAPS = (5.5, 10)  # on an even grid: the length scales between the range and its repeat
# The highest frequency times the shortest length scale that it follows.
RESOLVED = {"matern32": 9.6, "matern52": 4.8, "squared_exponential": 4.8}
ROUGHLY_RESOLVED = 3.0  # with several inputs


class GpEntry(FunctionEntry):
    kernel: Literal["matern32", "matern52", "squared_exponential"] = "matern52"


class Frequencies(NamedTuple):
    """Those along one input, from 0 up, as multiples of `unit`."""

    steps: np.ndarray  # from each to the next
    widths: np.ndarray  # of the part of the spectrum that each stands for
    unit: Node


@dataclass(frozen=True)
class GaussianProcess(Function):
    kind, Entry = "gp", GpEntry
    holds = CONSTRAINTS

    @classmethod
    def shape(cls, scope: Scope, name: str, entry: Any, axes: Sequence[InputAxis]) -> Shape:
        lengths = _lengths(scope, name, entry, axes)
        size = _size(scope, name, entry, axes, lengths[:, 0])
        if _is_graded(axes):
            grids = [_graded(TOP_FREQUENCY * size, lengths[0, 1])]
        else:
            units = (number(2 * math.pi) / (x.length * _gap(size, [x]) + 1) for x in axes)
            grids = [Frequencies(np.ones(size // 2), np.ones(size // 2 + 1), x) for x in units]
        # Along each input come a constant, and then a cosine and a sine at each frequency.
        each, variances = 2 * len(grids[0].steps) + 1, ONE
        count = each ** len(axes)
        orders = (np.indices([each] * len(axes)).reshape(-1, count) + 1) // 2
        for axis, grid, order in zip(axes, grids, orders, strict=True):
            scaled = numbers(np.append(0, grid.steps.cumsum())[order]) * (grid.unit * axis.length)
            widths = numbers(grid.widths[order] * (1 + (order > 0)))
            variances *= _spectrum(entry.kernel, scaled * scaled) * widths
        # A cosine and its sine together have the variance of one.
        once = numbers(0.5 ** np.count_nonzero(orders, axis=0))
        factors = apply("sqrt", variances / total(variances * once))
        values = weights(name, 0, count) * factors
        series = [pick(values, number(i), count) for i in range(count)]
        for axis, grid in zip(axes[::-1], grids[::-1], strict=True):
            turns = [_turn((axis.place - 0.5) * grid.unit * x) for x in grid.steps.tolist()]
            # Whole turns in a period, and so the waves repeat exactly.
            waves = _waves([on_circle(axis.place, 1)] * len(turns) if axis.repeats else turns)
            terms = [x * waves[i % each] for i, x in enumerate(series)]
            series = [sum(terms[i : i + each], ZERO) for i in range(0, len(terms), each)]
        stretches = any("parameter" in x.unit.uses for x in grids)
        finest = [_finest(entry, axes, size)] * len(axes)
        return Shape(series[0], count, 0, finest, None if stretches else factors)

    @classmethod
    def log_slopes(
        cls, name: str, entry: Any, places: np.ndarray, length: Node
    ) -> tuple[Node, int]:
        """Return a sum of cosines over the knots. It has no constant, which changes no curve."""
        inside = np.count_nonzero((places > 0) & (places <= 1))
        orders = np.arange(1, len(places) // 2 + 1)
        scaled = numbers(np.pi * orders * inside / len(places)) * length
        variances = _spectrum(entry.kernel, scaled * scaled)
        factors = apply("sqrt", variances / (total(variances) + 0.5))
        values = weights(name, 0, len(orders)) * factors
        waves = np.cos(np.outer(orders, np.pi * (np.arange(len(places)) + 0.5) / len(places)))
        terms = (
            numbers(x.round(9) * math.sqrt(2)) * pick(values, number(i), len(orders))
            for i, x in enumerate(waves)
        )
        return sum(terms, ZERO), len(orders)


def _lengths(scope: Scope, name: str, entry: Any, axes: Sequence[InputAxis]) -> np.ndarray:
    """Return `[input, 2]`: the median of each length scale's prior, and its 99% quantile."""
    given = entry.length_scale if isinstance(entry.length_scale, list) else [entry.length_scale]
    quantiles = []
    for axis in axes:
        known, key = {}, entry.length_names(name)[axis.position]
        text = given[axis.position % len(given)]
        if "parameter" in axis.length.uses:
            keys = (Function.section, name, "length_scale")
            prior = scope.distribution(text, keys) if text else scope.priors[key].prior
            known[scope.names[key]] = np.abs(prior.quantile(np.array([0.5, 0.99])))
        quantiles.append(evaluate_numpy(axis.length, scope.constants, known=known) + np.zeros(2))
    return np.array(quantiles)


def _size(
    scope: Scope, name: str, entry: Any, axes: Sequence[InputAxis], typical: np.ndarray
) -> int:
    """Return the entry's size, or by default one that follows the `typical` length scales."""
    inputs, keys = len(axes), (Function.section, name)
    if entry.size and entry.size**inputs > MAX_SIZE:
        raise scope.document.error(
            (*keys, "size"),
            f"this makes {entry.size**inputs:,} weights; the limit is {MAX_SIZE}. Give a smaller "
            "size.",
        )
    usual = 48 * entry.detail if axes[0].is_time else 24
    sizes = ([usual << i for i in range(5)], range(11, 21, 2), [7])[inputs - 1]
    sizes = [entry.size] if entry.size else [x for x in sizes if x**inputs <= MAX_SIZE]
    size = next((x for x in sizes if 1.5 * _finest(entry, axes, x) <= typical.min()), sizes[-1])
    # Only the fit can tell whether an estimated length scale is too short.
    fixed = [x for x, axis in zip(typical, axes, strict=True) if axis.length.uses <= {"constant"}]
    least = _finest(entry, axes, size) / 2
    if (entry.range or entry.sizes.known) and min(fixed, default=least) < least:
        raise scope.document.error(
            (*keys, "length_scale"),
            f"this is {min(fixed):.2g} of the input's range, and a gp of size {size} cannot follow "
            f"one below {least:.2g}. Make it longer{', or raise `size`' * bool(entry.size)}.",
        )
    return size


def _is_graded(axes: Sequence[InputAxis]) -> bool:
    return len(axes) == 1 and axes[0].is_time


def _gap(size: int, axes: Sequence[InputAxis]) -> float:
    return 0.0 if all(x.repeats for x in axes) else float(np.clip(0.4 * size, *GAPS))


def _finest(entry: Any, axes: Sequence[InputAxis], size: int) -> float:
    """Return the shortest length scale that a size can follow."""
    resolved = RESOLVED[entry.kernel] if len(axes) == 1 else ROUGHLY_RESOLVED
    if _is_graded(axes):
        return resolved / (TOP_FREQUENCY * size)
    return 1 / max(math.pi * (size // 2 * 2 + 1) / resolved - _gap(size, axes), 1)


def _graded(top: float, longest: float) -> Frequencies:
    """Return frequencies up to `top`, for length scales up to `longest`."""
    # A power of two, so that similar data share a compiled program.
    lowest = 2.0 ** -math.ceil(math.log2(np.clip(4 * longest, 4, 1024)))

    def width(frequency: Any) -> Any:
        return 2 * np.pi / np.maximum(PERIOD, 1 + REACH / np.hypot(frequency, lowest))

    # They are evenly spaced in the integral of 1 / width, where the trapezoidal rule is accurate.
    frequencies = [0.0]
    while frequencies[-1] < top:
        x = frequencies[-1]
        for _ in range(8):
            x += width(x + width(x) / 16) / 8
        frequencies.append(x)
    return Frequencies(np.diff(frequencies).round(9), width(np.array(frequencies)), ONE)


def _spectrum(kernel: str, square: Node) -> Node:
    if kernel not in SMOOTHNESS:
        # Floored, so that float32 can take its root's slope.
        return apply("exp", -apply("min", square / 2, 40))
    base = ONE / (apply("min", square, 1e6) / (2 * SMOOTHNESS[kernel]) + 1)
    return math.prod([base] * round(SMOOTHNESS[kernel] + 0.5), start=ONE)


def _turn(angle: Node) -> tuple[Node, Node]:
    """Return the cosine and the sine of the angle by which a wave leads the one below it.

    It stops at half a turn. Any further, and the waves would come back into step and repeat the
    range. So however far an input goes, the process keeps its variance and forgets the data.
    """
    angle = apply("min", apply("max", angle, -math.pi), math.pi)
    # By a Padé approximant of tan(angle / 2), since the processor's own cosine takes one lane at a
    # time. The angle is good to 1e-5 inside the range, and the length is exactly 1.
    square = angle * angle
    opposite, adjacent = angle * (ONE - square / 60), number(2) - square / 5
    scale = adjacent * 2 / (adjacent * adjacent + opposite * opposite)
    return adjacent * scale - 1, opposite * scale


def _waves(turns: Sequence[tuple[Node, Node]]) -> list[Node]:
    """Return 1, and then the cosine and the sine of each running sum of the turns."""
    waves, (a, b) = [ONE], (ONE, ZERO)
    for cosine, sine in turns:
        a, b = a * cosine - b * sine, a * sine + b * cosine
        waves += [a, b]
    return waves


TERM = GaussianProcess

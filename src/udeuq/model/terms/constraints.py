"""What a model file knows of a term's shape: `monotone`, `through` and `period`."""

import math
from collections.abc import Sequence
from itertools import combinations, pairwise
from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import BeforeValidator, Field

from udeuq.config.document import Keys, Schema
from udeuq.config.fields import OneOrMore
from udeuq.model.calculus import runs_with_time
from udeuq.model.graph import Node, apply
from udeuq.model.scope import Scope

CONSTRAINTS = ("monotone", "through", "period")
SIGNS = {"increasing": 1, "decreasing": -1, "none": 0}
MAX_POINTS = 20

Pairs = Sequence[Sequence[float]]  # of a low and a high value


def _nested(value: Any) -> Any:
    """Let one point do without the outer list."""
    is_flat = isinstance(value, list) and value and not any(isinstance(x, list) for x in value)
    return [value] if is_flat else value


class ConstraintKeys(Schema):
    monotone: Annotated[list[Literal["increasing", "decreasing", "none"]], OneOrMore] | None = None
    through: (
        Annotated[list[list[str]], Field(max_length=MAX_POINTS), BeforeValidator(_nested)] | None
    ) = None
    period: Annotated[list[str], OneOrMore] | None = None

    @property
    def is_monotone(self) -> bool:
        return any(SIGNS[x] for x in self.monotone or ())

    @property
    def points_fix(self) -> tuple[str, ...]:
        """The hyperparameters that a monotone term lacks, since its points take their place."""
        return ("level", "amplitude")[: len(self.through or ()) * self.is_monotone]


class Point(NamedTuple):
    inputs: tuple[float, ...]
    values: tuple[float, ...]  # of each output


class Constraints(NamedTuple):
    """The checked keys. A sign or a period is 0 for an input that has none."""

    signs: tuple[int, ...] = ()
    periods: tuple[float, ...] = ()
    points: tuple[Point, ...] = ()  # of a monotone term, from the lowest value to the highest
    ranges: tuple[tuple[float, float], ...] = ()  # as `over` sets them

    @property
    def stated(self) -> list[str]:
        """The keys that constrain the term."""
        given = (any(self.signs), self.points, any(self.periods))
        return [key for key, x in zip(CONSTRAINTS, given, strict=True) if x]

    def repeats(self, position: int) -> bool:
        """Return whether the input at this position has a period."""
        return bool(self.periods and self.periods[position])

    def over(self, ranges: Pairs) -> Self:
        """Return the same with the inputs' ranges, which reach to the points and span any period.

        A range grows by at most its own width, so that a distant point costs the data no detail.
        """
        wider = []
        for i, (low, high) in enumerate(ranges):
            places = [np.clip(x.inputs[i], 2 * low - high, 2 * high - low) for x in self.points]
            ends = float(min([low, *places])), float(max([high, *places]))
            wider.append((0.0, self.periods[i]) if self.repeats(i) else ends)
        return self._replace(ranges=tuple(wider))


def on_circle(x: Node, period: float) -> tuple[Node, Node]:
    """Return the cosine and the sine of an input's phase."""
    angle = x * (2 * math.pi / period)
    return apply("cos", angle), apply("sin", angle)


def read_constraints(
    scope: Scope, keys: Keys, entry: ConstraintKeys, inputs: Sequence[Node], bounds: Pairs
) -> Constraints:
    """Return an entry's constraints, or refuse them. `bounds` are those of each output."""
    words = entry.monotone or ["none"]
    if len(words) not in (1, len(inputs)):
        raise scope.document.error(
            (*keys, "monotone"),
            f"{len(words)} given for {len(inputs)} input(s). Give one for all, or one each, with "
            "`none` for an input that is free.",
        )
    signs = tuple(SIGNS[x] for x in words) * (len(inputs) // len(words))
    periods = _periods(scope, (*keys, "period"), entry.period, inputs)
    if any(sign and period for sign, period in zip(signs, periods, strict=True)):
        raise scope.document.error(
            (*keys, "monotone"),
            "a term cannot be `monotone` in an input that has a `period`. Write `none` for it.",
        )
    at = (*keys, "through")
    points = [_point(scope, at, x, len(inputs), bounds) for x in entry.through or ()]
    for a, b in combinations(points, 2):
        if not _steps(a, b, periods).any():
            why = ", given the `period`" * (a.inputs != b.inputs)
            raise scope.document.error(
                at, f"{_text(a)} and {_text(b)} have the same inputs{why}. Keep one."
            )
    if any(signs):
        points.sort(key=lambda x: np.dot(signs, x.inputs))
        for a, b in pairwise(points):
            if cause := _why_not_in_order(a, b, signs, periods):
                raise scope.document.error(at, f"{_text(a)} and {_text(b)} {cause}")
    return Constraints(signs, periods, tuple(points))


def _periods(
    scope: Scope, keys: Keys, texts: list[str] | None, inputs: Sequence[Node]
) -> tuple[float, ...]:
    """Return each input's period. One alone, among several inputs, is that of time."""
    texts = texts or ["none"] * len(inputs)
    timed = [runs_with_time(x, scope.constants) for x in inputs]
    if len(texts) == 1 and sum(timed) == 1:
        texts = [texts[0] if x else "none" for x in timed]
    if len(texts) != len(inputs):
        raise scope.document.error(
            keys,
            f"{len(texts)} given for {len(inputs)} input(s). Give one each, with `none` for an "
            "input that does not repeat.",
        )
    periods = {x: scope.constant(x, keys) for x in texts if x != "none"}
    for value in (x for x in periods.values() if not 0 < x < math.inf):
        raise scope.document.error(keys, f"this is {value:g}. Make it positive and finite.")
    return tuple(periods.get(x, 0.0) for x in texts)


def _point(scope: Scope, keys: Keys, texts: list[str], inputs: int, bounds: Pairs) -> Point:
    if len(texts) != inputs + len(bounds):
        values = "the value" if len(bounds) == 1 else f"the values of the {len(bounds)} outputs"
        raise scope.document.error(
            keys, f"a point has {len(texts)} number(s). Give the {inputs} input(s), then {values}."
        )
    numbers = tuple(scope.constant(x, keys) for x in texts)
    point = Point(numbers[:inputs], numbers[inputs:])
    if not np.isfinite(numbers).all():
        raise scope.document.error(
            keys, f"{_text(point)} is not finite. Give a finite point, or use `bounds`."
        )
    for value, (low, high) in zip(point.values, bounds, strict=True):
        if not low <= value <= high:
            raise scope.document.error(
                keys,
                f"{_text(point)} is outside the `bounds` [{low:g}, {high:g}]. Change one of them.",
            )
    return point


def _steps(a: Point, b: Point, periods: Sequence[float]) -> np.ndarray:
    """Return the change of each input from one point to another. Whole periods are none."""
    steps = np.subtract(b.inputs, a.inputs)
    whole = [
        x and abs(math.remainder(y, x)) < 1e-9 * x for x, y in zip(periods, steps, strict=True)
    ]
    return np.where(whole, 0, steps)


def _why_not_in_order(a: Point, b: Point, signs: Sequence[int], periods: Sequence[float]) -> str:
    """Return why a monotone term cannot be made to rise from one point to the next, or ""."""
    steps, rises = _steps(a, b, periods), np.subtract(b.values, a.values)
    if (steps * signs < 0).any() or steps[np.equal(signs, 0)].any():
        return (
            "are not ordered by `monotone`, and only points that are can be held together with it. "
            "Keep one of them, or drop `monotone`."
        )
    if (rises < 0).any():
        return "go against `monotone`. Change one of the two keys."
    if (rises == 0).any():
        return "have the same value, and a `monotone` term is never flat between points. Keep one."
    return ""


def _text(point: Point) -> str:
    return f"[{', '.join(f'{x:g}' for x in (*point.inputs, *point.values))}]"

"""A penalised cubic spline whose slope fades: a damped trend. Several inputs add up."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from udeuq.model.graph import ZERO, Node
from udeuq.model.scope import Scope
from udeuq.model.terms.constraints import CONSTRAINTS
from udeuq.model.terms.function import Function, FunctionEntry, InputAxis, Shape
from udeuq.model.terms.knots import Knots, circular_trend, cubic, damped_trend
from udeuq.model.vectors import weights

AROUND = 20  # the usual number of pieces in a period


@dataclass(frozen=True)
class Spline(Function):
    kind, Entry = "spline", FunctionEntry
    holds = CONSTRAINTS
    interacts = False

    @classmethod
    def shape(cls, scope: Scope, name: str, entry: Any, axes: Sequence[InputAxis]) -> Shape:
        curve, size, finest = ZERO, 0, []
        for axis in axes:
            knots = Knots.of(
                entry.size or (20 * entry.detail if axis.is_time else 10), axis.is_time
            )
            if axis.repeats:
                count = entry.size or AROUND
                knots, shocks = Knots(0, count, 0), weights(name, size, count)
                values = circular_trend(count, axis.length, shocks)
                curve += cubic(values, count, axis.place * count, wraps=True)
            else:
                count = len(places := knots.places(margin=1))
                values = damped_trend(places, axis.length, weights(name, size, count))
                curve += cubic(values, count, knots.position(axis.place))
            size += count
            finest.append(0.5 / knots.inside)
        return Shape(curve, size, knots.after * axes[-1].is_time, finest)

    @classmethod
    def log_slopes(
        cls, name: str, entry: Any, places: np.ndarray, length: Node
    ) -> tuple[Node, int]:
        return damped_trend(places, length, weights(name, 0, len(places))), len(places)


TERM = Spline

"""A random walk in time, with straight lines between its steps."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self

import numpy as np
from pydantic import model_validator

from udeuq.model.calculus import runs_with_time
from udeuq.model.graph import Node, apply
from udeuq.model.scope import Scope
from udeuq.model.terms.constraints import CONSTRAINTS
from udeuq.model.terms.function import Function, FunctionEntry, InputAxis, Shape
from udeuq.model.terms.knots import (
    Knots,
    centred_sum,
    circular_memory,
    circular_trend,
    closed_walk,
    damped_trend,
    memory,
    polygon,
)
from udeuq.model.vectors import numbers, weights

STEPS = 30  # the usual number, over the data or a period


class WalkEntry(FunctionEntry):
    usual_amplitude: ClassVar[float] = 0.7

    trend: Literal["none", "damped"] = "none"
    reverts: bool = False

    @property
    def estimates_length(self) -> bool:
        """Whether the length scale matters. In a plain walk, only amplitude² / length does."""
        return self.reverts or self.trend == "damped"

    @model_validator(mode="after")
    def _one_memory(self) -> Self:
        if self.reverts and self.trend == "damped":
            raise ValueError("a walk either `reverts` or has a `trend`. For both, use `kind: gp`.")
        return self


@dataclass(frozen=True)
class RandomWalk(Function):
    kind, Entry = "random_walk", WalkEntry
    holds = CONSTRAINTS
    cornered = True

    @classmethod
    def check(cls, scope: Scope, name: str, inputs: Sequence[Node]) -> None:
        if len(inputs) > 1 or not runs_with_time(inputs[0], scope.constants):
            raise scope.document.error(
                (cls.section, name, "inputs"),
                "a random walk goes on in time. Write [t], or choose the kind gp or spline.",
            )

    @classmethod
    def shape(cls, scope: Scope, name: str, entry: Any, axes: Sequence[InputAxis]) -> Shape:
        (axis,) = axes
        if axis.repeats:
            count = entry.size or STEPS
            values = _around(entry, count, axis.length, weights(name, 0, count))
            return Shape(polygon(values, count, axis.place * count, True), count, 0, [1 / count])
        knots = Knots.of(entry.size or STEPS * entry.detail, True)
        values, count = cls.log_slopes(name, entry, knots.places(), axis.length)
        walk = polygon(values, count, knots.position(axis.place))
        return Shape(walk, count, knots.after, [1 / knots.inside])

    @classmethod
    def log_slopes(
        cls, name: str, entry: Any, places: np.ndarray, length: Node
    ) -> tuple[Node, int]:
        """Return the walk itself, which also serves a term that is not monotone."""
        shocks = weights(name, 0, count := len(places))
        if entry.reverts:
            return memory(np.diff(places), length, shocks), count
        if entry.trend == "damped":
            return damped_trend(places, length, shocks), count
        gaps = numbers(np.diff(places, prepend=places[0]))
        return centred_sum(places, shocks * apply("sqrt", gaps)) / apply("sqrt", length), count


def _around(entry: WalkEntry, count: int, length: Node, shocks: Node) -> Node:
    """Return a walk that comes back to its start after `count` steps."""
    if entry.reverts:
        return circular_memory(count, length, shocks)
    if entry.trend == "damped":
        return circular_trend(count, length, shocks)
    return closed_walk(count, shocks) / apply("sqrt", length * count)


TERM = RandomWalk

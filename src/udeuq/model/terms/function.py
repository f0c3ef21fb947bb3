"""What the kinds under `functions` share: a level, an amplitude and a length scale, all estimated.

The weights are standard normal, and those three scale them, so every method sees a plain prior.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Annotated, Any, ClassVar, NamedTuple, Self

import numpy as np
from pydantic import Field

from udeuq.config.fields import Count
from udeuq.model.calculus import runs_with_time
from udeuq.model.graph import ONE, ZERO, Node, apply, node, rewrite, weight
from udeuq.model.operations import FUNCTIONS
from udeuq.model.parameters import Transform
from udeuq.model.schema import ParameterEntry
from udeuq.model.scope import Scope
from udeuq.model.terms.base import STANDARD, Affine, Term, TermEntry
from udeuq.model.terms.constraints import read_constraints
from udeuq.model.terms.hyperpriors import (
    LENGTH_SD,
    free_level,
    length_names,
    positive,
    require_ranges,
    usual_amplitude,
    usual_level,
)
from udeuq.model.terms.knots import Knots, cubic, polygon, rising_sum
from udeuq.model.terms.monotone import (
    amplitude_unit,
    levelled_off,
    monotone_amplitude,
    never_flat,
    refuse_what_points_fix,
)
from udeuq.model.terms.output_prior import input_ranges, one_each
from udeuq.model.terms.through import Through, direction
from udeuq.model.vectors import numbers

MAX_INPUTS = 3
LENGTHS_IN_RANGE = 4  # at the median of the length scale's usual prior
# For a monotone input: the same, the usual number of pieces, and the amplitude of the log slope.
RISING_LENGTHS, RISING_PIECES, ROUGHNESS = 2, 16, 2.5
_PRIOR = re.compile(r"\s*(\w+)\s*\(")


class FunctionEntry(TermEntry):
    """The keys that functions share. A level, amplitude or length scale is a prior or a value."""

    usual_amplitude: ClassVar[float] = 0.5

    bounds: Annotated[list[str], Field(min_length=2, max_length=2)] = ["-inf", "inf"]
    level: str | None = None
    amplitude: str | None = None
    length_scale: str | list[str] | None = None
    range: list[Any] | None = None
    size: Annotated[Count, Field(ge=3, le=400)] | None = None

    @property
    def detail(self) -> int:
        """The factor on the usual size of a function of time."""
        return 1 + self.sizes.long

    @property
    def estimates_length(self) -> bool:
        """Whether the length scale is estimated when the entry says nothing of it."""
        return True

    def length_names(self, name: str) -> list[str]:
        return length_names(name, len(self.inputs))

    def hyperparameters(self, name: str) -> dict[str, ParameterEntry]:
        entries = {}
        if self.level is None:
            entries[f"{name}_level"] = ParameterEntry(prior="")
        elif _is_prior(self.level):
            entries[f"{name}_level"] = ParameterEntry(prior=self.level, bounds=self.bounds)
        lengths = self.length_scale if isinstance(self.length_scale, list) else [self.length_scale]
        scales = {f"{name}_amplitude": self.amplitude}
        if self.length_scale or self.estimates_length:
            scales |= dict(zip(self.length_names(name), lengths * len(self.inputs), strict=False))
        for key, text in scales.items():
            if text is None or _is_prior(text):
                entries[key] = ParameterEntry(prior=text or "", bounds=["0", "inf"])
        fixed = [f"{name}_{x}" for x in self.points_fix]
        return {key: x for key, x in entries.items() if key not in fixed}


class InputAxis(NamedTuple):
    """One input, in units in which its range is 0 to 1."""

    place: Node
    length: Node
    is_time: bool  # whether it grows with t, so that only its upper end is ever passed
    position: int  # among the term's inputs
    sign: int  # 1 or -1 if the term is monotone in it, and else 0
    repeats: bool  # whether its range is a period


class Shape(NamedTuple):
    """A function's curve, as `Function.shape` gives it. `unseen` and `finest` are as in `Term`."""

    value: Node  # less its level, and at amplitude 1
    size: int
    unseen: int
    finest: list[float]  # for each axis, the shortest length scale that it can follow
    # If the length scales act only by scaling each weight: that vector. The first is of a constant.
    factors: Node | None = None


@dataclass(frozen=True)
class Function(Term):
    """A term that is level + amplitude × shape, mapped into its bounds. A kind gives `shape`.

    To hold `monotone` it gives `log_slopes`, and to hold `period` it heeds `InputAxis.repeats`.
    """

    section = "functions"
    holds: ClassVar[tuple[str, ...]] = ("through",)
    interacts: ClassVar[bool] = True  # whether one input can change the effect of another
    cornered: ClassVar[bool] = False  # whether it is made of straight lines

    @classmethod
    def check(cls, scope: Scope, name: str, inputs: Sequence[Node]) -> None:
        """Refuse inputs that this kind cannot take."""

    @classmethod
    def shape(cls, scope: Scope, name: str, entry: Any, axes: Sequence[InputAxis]) -> Shape:
        """Return the curve over inputs that are not monotone."""
        raise NotImplementedError

    @classmethod
    def log_slopes(
        cls, name: str, entry: Any, places: np.ndarray, length: Node
    ) -> tuple[Node, int]:
        """Return the kind's process at `places`, with amplitude 1, and its number of weights."""
        raise NotImplementedError

    @classmethod
    def rising(cls, name: str, entry: Any, axis: InputAxis) -> Shape:
        """Return a curve in one monotone input. Its slope's logarithm is the kind's process."""
        # A point may lie before the data.
        onwards = axis.is_time and not entry.through
        usual = RISING_PIECES * (entry.detail + cls.cornered if axis.is_time else 1)
        knots = Knots.of(entry.size or usual, onwards)
        places = knots.places(margin=not cls.cornered)
        slopes, size = cls.log_slopes(name, entry, places, axis.length)
        values, join = rising_sum(places, slopes * ROUGHNESS), polygon if cls.cornered else cubic
        curve = join(values, len(places), knots.position(axis.place)) * axis.sign
        return Shape(curve, size, 0, [0.5 / knots.inside])

    @classmethod
    def monotone_shape(
        cls, scope: Scope, name: str, entry: Any, axes: Sequence[InputAxis]
    ) -> Shape:
        """Return a sum of rising curves, to which the free inputs add a curve of their own.

        If the kind `interacts`, they also scale that sum, and rising curves multiply in pairs.
        """
        free, finest = [x for x in axes if not x.sign], dict[int, float]()
        curves, size = list[Node](), 0
        for axis in (x for x in axes if x.sign):
            curve = cls.rising(name, entry, axis)
            curves.append(_with_later_weights(curve.value, name, size))
            size, finest[axis.position] = size + curve.size, curve.finest[0]
        if len(axes) > 1:  # one may matter more than another
            curves = [x * apply("exp", weight(name, size + i) - 0.5) for i, x in enumerate(curves)]
            size += len(curves)
        value = sum(curves, ZERO)
        for a, b in combinations(curves, 2) if cls.interacts else ():
            # Each factor is below 1, so the slope of the sum outweighs that of the products.
            product = apply("tanh", weight(name, size)) * apply("tanh", a) * apply("tanh", b)
            value, size = value + product / (len(curves) - 1), size + 1
        if free:
            rest = cls.shape(scope, name, entry, free)
            if cls.interacts:
                value *= apply("exp", _with_later_weights(rest.value, name, size) / 2)
                size += rest.size
            value, size = value + _with_later_weights(rest.value, name, size), size + rest.size
            finest |= zip((x.position for x in free), rest.finest, strict=True)
        value = never_flat(value, (x.place for x in axes), (x.sign for x in axes))
        return Shape(levelled_off(value), size, 0, [finest[x.position] for x in axes])

    @classmethod
    def build(cls, scope: Scope, name: str, entry: FunctionEntry, inputs: tuple[Node, ...]) -> Self:
        keys = (cls.section, name)
        if len(inputs) > MAX_INPUTS:
            raise scope.document.error(
                (*keys, "inputs"), f"more than {MAX_INPUTS} inputs. Use a network for so many."
            )
        if any(x.static for x in inputs):
            raise scope.document.error(
                (*keys, "inputs"), "an input never changes. Use t, a state or a measured input."
            )
        cls.check(scope, name, inputs)
        seen, (size,) = entry.sizes.ranges, entry.sizes.outputs
        if entry.range:
            seen = input_ranges(scope, (*keys, "range"), entry.range, len(inputs)).tolist()
        transform = Transform(*(bounds := scope.bounds(entry.bounds, (*keys, "bounds"))))
        constraints = read_constraints(scope, keys, entry, inputs, [bounds]).over(seen)
        require_ranges(scope, keys, ranges := constraints.ranges, "range: [low, high]")
        refuse_what_points_fix(scope, keys, entry.points_fix, entry)
        scope.priors[f"{name}_level"] = usual_level(transform, size)
        scope.priors[f"{name}_amplitude"] = usual_amplitude(transform, size, entry.usual_amplitude)
        if entry.is_monotone:
            scope.priors[f"{name}_amplitude"] = monotone_amplitude(transform, size, constraints, 0)

        given = entry.length_scale if isinstance(entry.length_scale, list) else [entry.length_scale]
        lengths = one_each(scope, (*keys, "length_scale"), given, len(inputs), "input")
        axes = []
        for i, (x, (low, high)) in enumerate(zip(inputs, ranges, strict=True)):
            # As facts and not numbers, so that data of any span share a compiled kernel.
            span, key = scope.fact(f"{name} span {i}", high - low), entry.length_names(name)[i]
            sign, repeats = constraints.signs[i], constraints.repeats(i)
            usual = RISING_LENGTHS if sign else LENGTHS_IN_RANGE
            scope.priors[key] = positive((high - low) / usual, LENGTH_SD)
            length = _scale(scope, (*keys, "length_scale"), key, lengths[i]) or span
            place = x - scope.fact(f"{name} low {i}", low)
            is_time = runs_with_time(x, scope.constants) and not repeats
            axes.append(InputAxis(place / span, length / span, is_time, i, sign, repeats))
        amplitude = _scale(scope, (*keys, "amplitude"), f"{name}_amplitude", entry.amplitude) or ONE
        level = ZERO if entry.points_fix else _level(scope, name, entry, transform)
        through = Through(constraints, inputs, lambda label, x: scope.fact(f"{name} {label}", x))
        if entry.is_monotone:
            shape = cls.monotone_shape(scope, name, entry, axes)
            spread = amplitude * amplitude_unit(transform, constraints, 0)
            output = transform.constrain(level + spread * direction(transform) * shape.value)
            if constraints.points:
                output = through.monotone_output(0, transform, shape.value, spread)
        else:
            shape = cls.shape(scope, name, entry, axes)
            # The two-bound map is a logistic of twice the free value.
            spread = amplitude * (0.5 if transform.two_sided else 1)
            output = through.output(0, transform, level + spread * shape.value)
        affine = Affine(range(shape.size), spread)
        if shape.factors:
            constant = numbers(np.arange(shape.size) == 0)
            affine = Affine(range(shape.size), spread * shape.factors, level * constant)
        needs_size = entry.level is None or (entry.amplitude is None and not transform.bounded)
        if entry.points_fix:
            needs_size = f"{name}_amplitude" in entry.hyperparameters(name) and not entry.amplitude
        # The amplitude of a monotone curve is its rise, for which no weights can make up.
        unscaling = [f"{name}_level", *[f"{name}_amplitude"] * all(constraints.signs)]
        return cls(
            inputs,
            (output,),
            ((shape.size, STANDARD),),
            unseen=shape.unseen,
            finest=tuple(
                (key, x * (high - low))
                for key, x, (low, high) in zip(
                    entry.length_names(name), shape.finest, ranges, strict=True
                )
                if key in entry.hyperparameters(name)
            ),
            scales=tuple(x for x in entry.hyperparameters(name) if x not in unscaling),
            ranges=tuple(map(tuple, seen)),
            constraints=constraints,
            bounds=((transform.low, transform.high),),
            follows_data=True,
            needs_ranges=not entry.range,
            outputs_to_size=(0,) if needs_size else (),
            noncentred=() if entry.is_monotone else (affine,),
        )

    def start_quantiles(self, q: np.ndarray) -> np.ndarray:
        """Return starts near the level, but prior draws for unseen weights, which no fit moves."""
        seen = np.arange(self.size) < self.size - self.unseen
        return self.prior_quantiles(q) * np.where(seen, 0.1, 1)


def _with_later_weights(curve: Node, name: str, by: int) -> Node:
    """Return a curve that reads the weights so many places further on."""

    def rule(_: Node, new: Node) -> Node:
        if new.op not in ("weight", "weights") or new.label[0] != name:
            return new
        return node(new.op, label=(name, *(x + by for x in new.label[1:])))

    return rewrite([curve], rule)[0]


def _is_prior(text: str) -> bool:
    """Return whether the text calls a distribution. A misspelt one counts, for a better error."""
    return (call := _PRIOR.match(text)) is not None and call[1] not in FUNCTIONS


def _scale(scope: Scope, keys: tuple[str, ...], name: str, text: str | None) -> Node | None:
    if text is None or _is_prior(text):
        return scope.names.get(name)
    if not 0 < (value := scope.constant(text, keys)) < math.inf:
        raise scope.document.error(keys, f"this is {value:g}. Make it positive and finite.")
    return scope.fact(f"fixed {name}", value)


def _level(scope: Scope, name: str, entry: FunctionEntry, transform: Transform) -> Node:
    """Return the function's level before the map into its bounds."""
    low, high = transform.low, transform.high
    if entry.level is None or _is_prior(entry.level):
        level = scope.names[f"{name}_level"]
    else:
        keys = (Function.section, name, "level")
        if not low < (value := scope.constant(entry.level, keys)) < high:
            raise scope.document.error(
                keys, f"{value:g} is not inside the bounds [{low:g}, {high:g}]. Change one of them."
            )
        level = scope.fact(f"fixed {name}_level", value)
    return free_level(level, transform)

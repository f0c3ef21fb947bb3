"""What differs between a model's experiments: overrides, events and the courses of inputs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from udeuq.errors import InputError
from udeuq.model.graph import ZERO, Node, number

DEFAULT_CONDITION = "default"
STEPWISE = ("step", "backward")  # the interpolations that leave an input constant between rows

Knots = tuple[np.ndarray, np.ndarray]  # increasing times, and an input's value at each


class Event(NamedTuple):
    """An assignment to states, at known times or whenever a condition turns true."""

    times: tuple[Node, ...]
    assignments: Mapping[str, Node]
    observe_before: bool
    when: Node | None = None  # if given, it fires each time this turns true, and has no `times`
    doses: str = ""  # if given, its times are each condition's `doses` of this name
    settles: bool = False  # whether it also fires on the way to a steady state
    # It fires so much later, and still reads t and the inputs as they were when it was due.
    lag: Node = ZERO
    resets: bool = False  # whether it cancels the earlier events that are still waiting
    # If given, the states become what they would be had the next `repeated` events been due at this
    # interval for ever, starting from `assignments`. Unless it `resets`, that is added to them.
    period: Node | None = None
    repeated: int = 0

    @property
    def roots(self) -> list[Node]:
        """Return the expressions that decide what it does, other than its `times`."""
        return [*self.assignments.values(), self.lag, *filter(None, [self.when])]

    @property
    def moves(self) -> bool:
        """Return whether its lag is estimated, so that no schedule can give its place."""
        return "parameter" in self.lag.uses


class Covariate(NamedTuple):
    """The measured course of an input, at increasing times."""

    times: np.ndarray
    values: np.ndarray
    linear: bool
    backward: bool = False  # whether each value holds over the interval that ends at it
    per_row: bool = False  # whether only rows read it. Then its end values hold beyond its ends
    # The time, variant and value of rows that have another value than `values` has at their time.
    ties: Sequence[Sequence[float]] = ()

    def line(self, times: np.ndarray) -> list[np.ndarray]:
        """Return the offset and the slope of the piece that follows each time."""
        piece = np.searchsorted(self.times, times, side="right") - (not self.backward)
        piece = np.clip(piece, 0, len(self.times) - 1)
        slope = self.linear * np.append(np.diff(self.values) / np.diff(self.times), 0)[piece]
        return [self.values[piece] - slope * self.times[piece], slope]

    def at(self, times: np.ndarray, variants: Any = 0) -> np.ndarray:
        """Return the values at some times, for rows of these variants."""
        if self.linear:
            values = np.interp(times, self.times, self.values)
        else:
            values = self.line(np.nextafter(times, -np.inf) if self.backward else times)[0]
        if not (self.ties and np.any(variants)):
            return values
        own = {(time, variant): x for time, variant, x in self.ties}
        places = zip(*(x.tolist() for x in np.broadcast_arrays(times, variants)), strict=True)
        return np.array([own.get(place, x) for place, x in zip(places, values, strict=True)])

    def followed_by(self, times: np.ndarray, values: np.ndarray) -> "Covariate":
        """Return this course up to the first of `times`, and the new `values` from there on."""
        end = times[0] * (1 - 1e-9)
        kept = self.times[(self.times < end) & (end > 0)]
        if kept.size and self.times[-1] >= end and (self.linear or self.backward):
            kept = np.append(kept, end)  # or the first new value would reach back over a gap
        return self._replace(
            times=np.append(kept, times),
            values=np.append(self.at(kept), values),
            ties=[x for x in self.ties if x[0] < times[0]],
        )


@dataclass(frozen=True)
class Condition:
    """One experiment: the values that it overrides, its events, and its measured inputs."""

    # Of constants and initial values, each after those that it names.
    overrides: Mapping[str, Node] = field(default_factory=dict)
    events: tuple[int, ...] = ()
    # If given, the states start at their steady state under these overrides.
    equilibrium: Mapping[str, Node] | None = None
    covariates: Mapping[str, Covariate] = field(default_factory=dict)
    doses: Mapping[str, tuple[float, ...]] = field(default_factory=dict)

    def times_of(self, event: Event) -> tuple[Node, ...]:
        return (*event.times, *map(number, self.doses.get(event.doses, ())))

    def with_values(self, values: Mapping[str, float]) -> "Condition":
        first = {name: number(value) for name, value in values.items()}
        return replace(self, overrides=first | dict(self.overrides) | first)

    def with_inputs(self, series: Mapping[str, Knots]) -> "Condition":
        """Return the condition in which each series takes over from its input, once it begins."""
        changed = {name: self.covariates[name].followed_by(*x) for name, x in series.items()}
        return replace(self, covariates={**self.covariates, **changed})


def require_covered(conditions: Mapping[str, Condition], until: float) -> None:
    """Check that each input which drives the model is given from 0 to `until`."""
    for label, condition in conditions.items():
        for name, course in condition.covariates.items():
            if not course.per_row and ((times := course.times)[0] > 0 or times[-1] < until):
                where = f" in the condition {label}" * (len(conditions) > 1)
                raise InputError(
                    f"the input {name}{where} is given from t = {times[0]:g} to {times[-1]:g}, and "
                    f"is needed from 0 to {until:g}. Add rows for those times; their observations "
                    "may be blank."
                )

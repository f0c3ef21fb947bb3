"""Doses from the table, as events and inputs that all subjects share.

A subject's amounts are the course of an input, so no code grows with the subjects or their doses.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from udeuq.errors import suggest
from udeuq.model.graph import Node, node
from udeuq.model.schema import ModelFile
from udeuq.model.scope import Scope
from udeuq.model.symbolic import Condition, Covariate, Event

FOR_EVER = 1e30  # so that a course covers any prediction


class Dose(NamedTuple):
    time: float
    state: str
    amount: float
    rate: float  # 0 for a bolus
    observe_before: bool  # whether an observation at its time comes before it


class Dosing:
    """What the doses of all subjects add to a model."""

    def __init__(self, scope: Scope, file: ModelFile, doses: Sequence[Sequence[Dose]]) -> None:
        self.doses, self.scales = doses, dict[str, Node]()
        for state, entry in file.doses.items():
            if state not in file.states:
                raise scope.document.error(
                    ("doses", state), f"a dose enters a state. {suggest(state, file.states)}"
                )
            self.scales[state] = scope.expression(entry.scale, ("doses", state, "scale"))
        kinds = {_label(x): x for own in doses for x in own}
        self.inputs = {x: node("input", label=(x, "step")) for x in sorted(kinds)}
        self.events, self.inflows = list[Event](), dict[str, Node]()
        for label, leaf in self.inputs.items():
            dose = kinds[label]
            added = self.scales[dose.state] * leaf
            if dose.rate:
                self.inflows[dose.state] = added
            else:
                jump = {dose.state: node("state", label=dose.state) + added}
                self.events.append(Event((), jump, dose.observe_before, doses=label))

    def given(self, conditions: Mapping[str, Condition], first: int) -> dict[str, Condition]:
        """The conditions with their doses. `first` is the index of the first of `events`."""
        found = dict(conditions)
        for (name, condition), own in zip(conditions.items(), self.doses, strict=False):
            courses, times = {}, {}
            for label in self.inputs:
                alike = [x for x in own if _label(x) == label]
                if alike and alike[0].rate:
                    courses[label] = _infusions(alike)
                else:
                    times[label], courses[label] = _boluses(alike)
            events = (*condition.events, *range(first, first + len(self.events)))
            found[name] = replace(condition, events=events, covariates=courses, doses=times)
        return found


def _label(dose: Dose) -> str:
    """It has a space, and so is none of the user's names."""
    kind = "infusion" if dose.rate else "late dose" if dose.observe_before else "dose"
    return f"{kind} into {dose.state}"


def _boluses(doses: Sequence[Dose]) -> tuple[tuple[float, ...], Covariate]:
    """The course steps halfway between doses, since an event may move by a rounding error."""
    totals: dict[float, float] = defaultdict(float)
    for dose in sorted(doses):
        totals[dose.time] += dose.amount
    times, amounts = np.array(list(totals)), [*totals.values()] or [0.0]
    steps = np.array([0, *(times[1:] + times[:-1]) / 2, FOR_EVER])
    return tuple(totals), Covariate(steps, np.array([*amounts, 0.0]), False)


def _infusions(doses: Sequence[Dose]) -> Covariate:
    starts, rates = np.array([(x.time, x.rate) for x in doses]).T
    ends = starts + np.array([x.amount for x in doses]) / rates
    steps = np.unique([0, *starts, *ends, FOR_EVER])
    return Covariate(
        steps, np.array([rates[(starts <= t) & (t < ends)].sum() for t in steps]), False
    )

"""What one condition's rows say of a rough solution: some states' courses, and things to match."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from udeuq.data.observations import Observations
from udeuq.data.row_inputs import trials_of
from udeuq.model.calculus import jacobian
from udeuq.model.families import FAMILIES
from udeuq.model.families.base import OfLog
from udeuq.model.families.correlated import PREFIX
from udeuq.model.graph import ONE, ZERO, Node, apply, number, ordered, replaced
from udeuq.model.load import LOG_FLOOR
from udeuq.model.symbolic import Model
from udeuq.problem.scaling.rough import RoughModel

BINS = 32  # dense rows are averaged over so many, or their noise would swamp their slope


class MeasuredCourse(NamedTuple):
    """The measured course of an expression."""

    name: str  # the same in every condition
    root: Node
    times: np.ndarray
    values: np.ndarray


class Measurements:
    """The series that a rough solution of one condition is to match.

    A state that an observable measures directly follows its data, and its rate is to match their
    slope. So errors do not build up over time. Any other observable is to match its data.
    """

    def __init__(self, rough: RoughModel, rows: Observations) -> None:
        self.courses: dict[Node, np.ndarray] = {}  # of the states that follow their data
        self.seen: dict[Node, np.ndarray] = {}  # the extremes of each state that is measured
        self.slopes: dict[Node, MeasuredCourse] = {}
        self.series: list[MeasuredCourse] = []
        self.frequency = np.pi / rough.times[-1]  # at which the data vary, in radians
        for i, (name, (family, _)) in enumerate(rough.model.observables.items()):
            if not (observed := rows.subset(rows.rows(i))):
                continue
            if name in rough.model.trials and not (observed := _as_shares(rough.model, observed)):
                continue
            times, values = _averaged(observed.time, observed.value)
            spacing = float(np.median(np.diff(np.unique([0, *observed.time]))) if times[-1] else 1)
            args = rough.arguments(name, int(observed.variant[0]), spacing)
            root = _typical_value(family.removeprefix(PREFIX), args)
            if len(times) > 2 and values.std():
                speed = np.sqrt(np.mean(np.gradient(values, times) ** 2)) / values.std()
                self.frequency = max(self.frequency, float(speed))
            state, offset, factor = _line(_without_logarithm(root), rough.states)
            if state:
                values = (values - offset) / factor
                ends = (np.quantile(observed.value, [0.01, 0.99]) - offset) / factor
                self.seen[state] = np.append(self.seen.get(state, []), ends)
            if not state or len(times) < 3 or state in self.courses or rough.jumps(state):
                self.series.append(MeasuredCourse(name, state or root, times, values))
                continue
            self.courses[state] = np.interp(rough.times, times, values)[:, None]
            rate = rough.rates[rough.states.index(state)]
            self.slopes[state] = MeasuredCourse(name, rate, times, np.gradient(values, times))
            self.series.append(self.slopes[state])


def _as_shares(model: Model, rows: Observations) -> Observations:
    """Return counts of successes as shares of their trials, unless the states decide those."""
    trials = trials_of(model, rows)
    if np.isnan(trials).all():
        return rows
    return replace(rows, value=rows.value / np.maximum(trials, 1)).subset(trials > 0)


def _typical_value(family: str, args: list[Node]) -> Node:
    """Return about the centre of an observable, or of its share as `_as_shares` gives it."""
    if isinstance(FAMILIES[family], OfLog):
        return apply("exp", args[0])
    if FAMILIES[family].has_trials:
        return args[0] * args[1] if "state" in args[0].uses else args[1]
    if family in ("gamma", "exponential"):
        return (args[0] if family == "gamma" else ONE) / args[family == "gamma"]
    if family == "beta":
        return args[0] / (args[0] + args[1])
    return args[family in ("weibull", "student_t")]


def _averaged(times: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the means of at most BINS runs of consecutive times."""
    distinct, rank = np.unique(times, return_inverse=True)
    bins = rank * min(BINS, len(distinct)) // len(distinct)
    count = np.bincount(bins)
    return np.bincount(bins, times) / count, np.bincount(bins, values) / count


def _without_logarithm(root: Node) -> Node:
    """Return x for exp(log(x)), as a lognormal observable has it."""
    if root.op != "exp" or root.args[0].op != "log":
        return root
    inner = root.args[0].args[0]
    return inner.args[0] if inner.op == "max" and inner.args[1] is number(LOG_FLOOR) else inner


def _line(root: Node, states: list[Node]) -> tuple[Node | None, float, float]:
    """Return a state, an offset and a factor, if `root` is a straight line in that state alone."""
    leaves = [x for x in ordered([root]) if not x.args and x.op != "number"]
    if len(leaves) != 1 or leaves[0] not in states:
        return None, 0, 1
    factor = jacobian([root], leaves).get((0, 0), ZERO)
    (offset,) = replaced([root], {leaves[0]: ZERO})
    if factor.op != "number" or not 0 < abs(factor.label) < np.inf:
        return None, 0, 1
    return leaves[0], offset.label, factor.label

"""The times at which a question's quantity is solved."""

import math

import numpy as np

from udeuq.analyses.questions.settings import Inquiry
from udeuq.data.observations import Observations
from udeuq.engines.particles.system import Effort, StochasticSystem
from udeuq.engines.system import System
from udeuq.errors import InputError
from udeuq.evaluation.bands import Array, evenly
from udeuq.model.graph import evaluate_numpy
from udeuq.results.schedule import MOST_STEPS, ROUNDING, later_steps

MOST_MARKS = 500  # of the data's times, and of the events'
MOST_MOVES = 5000  # of a path with process noise
BESIDE = 1e-7  # of the last time: how near a jump both its sides are read


def first_grid(system: System, inquiry: Inquiry, rows: Observations, points: int) -> Array:
    """Return even times over the span, with the data's and with both sides of each known jump."""
    start, stop = _defined_from(inquiry), inquiry.stop
    if (
        start == stop
        or inquiry.by == "increase"
        or (inquiry.formula.is_static and not inquiry.change)
    ):
        return np.unique([start, stop])
    jumps = [inquiry.change.start, inquiry.change.stop] if inquiry.change else []
    for condition in system.conditions.values():
        fixed = {k: x.label for k, x in condition.overrides.items() if x.op == "number"}
        due = (x for i in condition.events for x in condition.times_of(system.model.events[i]))
        constants = {**system.model.constants, **fixed}
        jumps += [evaluate_numpy(x, constants) for x in due if x.uses <= {"constant"}]
    sides = _some(np.array(jumps), start, stop)[:, None] + BESIDE * stop * np.array([-1, 1])
    marks = [np.linspace(start, stop, points), sides.ravel(), _some(rows.time, start, stop)]
    if isinstance(system, StochasticSystem):  # its paths are straight between their steps
        level = (system.effort or Effort()).level
        moves = [system.plan(i, level, stop).starts for i in range(len(system.conditions))]
        marks.append(_some(np.concatenate(moves), start, stop, MOST_MOVES))
    times = np.unique(np.concatenate(marks))
    inside = times[(times > start + ROUNDING * stop) & (times < stop * (1 - ROUNDING))]
    return np.hstack([start, inside[np.diff(inside, prepend=start) > ROUNDING * stop], stop])


def report_times(inquiry: Inquiry, rows: Observations, condition: int) -> Array:
    """Return the times within the span at which one condition's quantity is counted.

    They are the table's, continued at their usual spacing. A sum of counts with a stated window
    takes one window after another, so that it has no gap and counts nothing twice.
    """
    formula, stop, slack = inquiry.formula, inquiry.stop, ROUNDING * inquiry.stop
    if inquiry.start == stop and None not in formula.windows:
        return np.array([stop])
    wanted = [list(formula.model.observables).index(x) for x in formula.observables[:1]]
    series = rows.subset(np.isin(rows.observable, wanted)) or rows
    # A condition without rows of its own is measured as the others are.
    series = series.subset(series.condition == condition) or series
    times = np.unique(series.time)
    times = np.append(times, later_steps(times, stop))
    if None in formula.windows:  # a report without a value still ends a window
        blank = [t for i, k, t in rows.unobserved if i in wanted and k in series.condition]
        times = np.union1d(times[times > 0], blank)
    elif inquiry.by == "sum" and (window := max(x or 0 for x in (0, *formula.windows))):
        if stop / window > MOST_STEPS:
            raise InputError(f"the sum has over {MOST_STEPS:,} counts. Ask about a shorter span.")
        anchor = times[max(int(np.searchsorted(times, stop + slack)) - 1, 0)]
        first, last = -math.ceil(anchor / window), math.ceil((stop - anchor) / window)
        times = anchor + window * np.arange(first, last + 1)
    return np.asarray(times[(times >= _defined_from(inquiry) - slack) & (times <= stop + slack)])


def _defined_from(inquiry: Inquiry) -> float:
    """Return the span's start, or the end of the first whole window if that is later."""
    return max(x or 0 for x in (inquiry.start, *inquiry.formula.windows))


def _some(times: Array, start: float, stop: float, most: int = MOST_MARKS) -> Array:
    inside = np.unique(times[(times >= start) & (times <= stop)])
    return inside[evenly(len(inside), most)]

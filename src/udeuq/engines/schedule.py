"""Where a solver must stop in one condition, and what holds between its stops.

Events cut the time axis into segments, each solved on its own. A segment's first stop is its start.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from udeuq.model.graph import evaluate_numpy
from udeuq.model.switches import Dynamics, jump_times
from udeuq.model.symbolic import Condition, Model

NO_EVENT = -1


class Schedule(NamedTuple):
    stops: Any  # [segment, stop]
    levels: Any  # [segment, stop, mode]: the modes other than switches, up to that stop
    events: Any  # [segment]: the event that begins it
    inputs: Any  # [segment, input]: their values at that event


def make_schedule(
    model: Model,
    dynamics: Dynamics,
    condition: Condition,
    constants: Mapping[str, float],
    times: np.ndarray,
) -> tuple[Schedule, np.ndarray, np.ndarray]:
    """The schedule up to the last of the sorted `times`; and the segment and stop of each time."""
    end = float(times[-1])
    firings = sorted(
        (_snap(float(evaluate_numpy(at, constants)), times), index)
        for index in condition.events
        for at in condition.times_of(model.events[index])
    )
    firings = [(time, index) for time, index in firings if 0 <= time <= end]
    edges = np.array([0, *(time for time, _ in firings), end])
    marks = [times, *(jump_times(stair, constants, end) for stair in dynamics.stairs)]
    marks += [condition.covariates[name].times for name, _ in dynamics.inputs]
    every = np.unique(np.concatenate([edges, *marks]))
    firsts, lasts = np.searchsorted(every, edges[:-1]), np.searchsorted(every, edges[1:])
    places = firsts[:, None] + np.arange((lasts - firsts).max() + 1)
    stops = every[np.minimum(places, lasts[:, None])]
    # The start, and the padding after the end, take the modes of the interval beside them.
    right = np.minimum(np.maximum(places, firsts[:, None] + 1), lasts[:, None])
    middles = (every[right] + every[np.maximum(right - 1, firsts[:, None])]) / 2

    segments = np.searchsorted(edges[1:-1], times, side="right")
    for position, (time, index) in reversed(list(enumerate(firings))):
        if model.events[index].observe_before:
            segments[times == time] = position
    inputs = [condition.covariates[name].at(edges[:-1]) for name in model.inputs]
    schedule = Schedule(
        stops,
        levels_at(dynamics, condition, constants, middles, running=True),
        np.array([NO_EVENT, *(index for _, index in firings)]),
        np.reshape(inputs, (len(inputs), len(stops))).T,
    )
    return schedule, segments, np.searchsorted(every, times) - firsts[segments]


def levels_at(
    dynamics: Dynamics,
    condition: Condition,
    constants: Mapping[str, float],
    times: np.ndarray,
    running: bool,
) -> np.ndarray:
    """In the order of `Dynamics.modes`, after the switches."""
    columns = [evaluate_numpy(stair, constants, times) for stair in dynamics.stairs]
    for name, _ in dynamics.inputs:
        columns += condition.covariates[name].line(times)
    columns += [np.full(times.shape, float(running))] * dynamics.clocked
    for event in dynamics.triggers:
        columns.append(np.full(times.shape, float(running and event in condition.events)))
    return np.stack(columns, axis=-1) if columns else np.zeros((*times.shape, 0))


def stack_schedules(schedules: Sequence[Schedule]) -> Schedule:
    """Padded to one shape, with stops and segments that take no time."""
    segments, stops = np.max([each.stops.shape for each in schedules], axis=0)

    def padded(each: Schedule) -> Schedule:
        more = (0, segments - len(each.stops))
        wide = np.pad(each.stops, ((0, 0), (0, stops - each.stops.shape[1])), mode="edge")
        row = np.minimum(np.arange(segments), len(each.stops) - 1)
        column = np.minimum(np.arange(stops), each.stops.shape[1] - 1)
        return Schedule(
            np.pad(wide, (more, (0, 0)), constant_values=wide[-1, -1]),
            each.levels[row][:, column],
            np.pad(each.events, more, constant_values=NO_EVENT),
            each.inputs[row],
        )

    return Schedule(*map(np.stack, zip(*map(padded, schedules), strict=True)))


def _snap(time: float, times: np.ndarray) -> float:
    """An event at 3 * 0.1 is at the observation at 0.3."""
    nearest = float(times[np.abs(times - time).argmin()])
    return nearest if abs(nearest - time) <= 1e-12 * abs(nearest) else time

"""A fixed grid of steps for each condition, as the tables that `gradient.h` reads.

A *move* is a step or an event, and a *mark* is the state after so many moves. A step reads the
forcings at three consecutive *points*, each a time, its modes and `Program.tabulated`.
A *row* is an observation: its context, its kind, where its inputs without a gradient are in
`nondiff`, its index, and the marks that it reads. If any error persists, four numbers precede a
row's inputs: the three of `_error_numbers`, and its place among the rows of its condition.

A *source* is laid out as a row, and is the first argument of a `delayed` at one time. A *sum* is
its value for one row: a context, where the weights begin, their number, the first lag that precedes
the start, where `nondiff` says by how many steps, and the sources of `Lagged.rows`. Sums are read
as marks after the last. `delays` says where each condition's part of it begins, and a part has the
numbers of sources and of sums, and then those.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from udeuq.data.observations import Observations
from udeuq.data.queries import Query, lagged_queries, observed_query
from udeuq.engines.cheap.codegen import Program
from udeuq.engines.cheap.prelude import in_context
from udeuq.engines.cheap.rows import outermost, row_kinds
from udeuq.engines.schedule import NO_EVENT, make_schedule
from udeuq.engines.system import System
from udeuq.model.families import FAMILIES
from udeuq.model.families.correlated import Correlated
from udeuq.model.graph import Node, evaluate_numpy, node
from udeuq.model.symbolic import Model

MOVE = np.dtype([("event", "i4"), ("place", "i4"), ("length", "f4")])
POINTS_AT_ONCE = 4


class _Entries(NamedTuple):
    """The observed rows, and after them the sources."""

    reads: np.ndarray  # [entry, point]: the times at which it reads the states
    conditions: np.ndarray
    variants: np.ndarray
    kinds: list[int]
    # By row, for each of its sums: the point that reads it, its weights, the entry at each lag,
    # and `Lagged.early`.
    sums: list[list[tuple[int, int, np.ndarray, np.ndarray]]]


def _entries(system: System, rows: Observations, program: Program) -> _Entries:
    model, kinds = system.model, [program.kinds.index(x) for x in row_kinds(rows)]
    subsets = {name: rows.subset(rows.rows(i)) for i, name in enumerate(model.observables)}
    observed = [observed_query(model, name, x) for name, x in subsets.items() if x]
    sources, sums = list[Query](), list[list[tuple[int, int, np.ndarray, np.ndarray]]]()
    for query in observed:
        delayed, first = [], 1 + len(outermost("increment", query.roots))
        for point, (each, (source, lags, early)) in enumerate(lagged_queries(query).items(), first):
            delayed.append((point, program.delays[each], lags + len(kinds), early))
            kinds += [list(program.delays).index(each)] * len(source.times)
            sources.append(source)
        sums += [
            [(*x[:2], x[2][row], x[3][row]) for x in delayed] for row in range(len(query.times))
        ]

    def reads(query: Query) -> np.ndarray:
        times = [query.times, *(query.windows[x] for x in outermost("increment", query.roots))]
        return np.column_stack(times + [query.times] * (program.points - len(times)))

    columns = [(reads(x), x.conditions, x.variants) for x in [*observed, *sources]]
    times, conditions, variants = map(np.concatenate, zip(*columns, strict=True))
    return _Entries(times, conditions, variants, kinds, sums)


def _error_numbers(model: Model, rows: Observations) -> np.ndarray:
    """Return by row whether its error persists, its value on the error's scale, and its gap.

    The gap is the time since the row before it in its series, or -1 if it is the first.
    """
    numbers = np.zeros((len(rows), 3))
    for i, observable in enumerate(model.observables.values()):
        if isinstance(family := FAMILIES[observable.family], Correlated):
            own = rows.rows(i)
            numbers[own, 0], numbers[own, 1] = 1, family.link(rows.value[own])
    starts = np.diff([rows.observable, rows.condition], prepend=-1).any(axis=0)
    numbers[:, 2] = np.where(starts, -1, np.diff(rows.time, prepend=0))
    return numbers


def _with_values(
    points: list[list[float]], roots: list[Node], constants: dict[str, float]
) -> list[list[float]]:
    """Return the points, each followed by these functions of its time."""
    times, known = np.array([x[0] for x in points]), dict[Node, np.ndarray]()
    for root in roots:
        known[root] = evaluate_numpy(root, constants, times, known)
    return [[*point, *values] for point, *values in zip(points, *known.values(), strict=True)]


class _Stops(NamedTuple):
    """What one condition's grids have in common."""

    switches: np.ndarray
    times: np.ndarray
    constants: dict[str, float]
    schedule: tuple[Any, np.ndarray, np.ndarray]  # as `make_schedule` returns it


def table_maker(
    system: System, rows: Observations, program: Program
) -> Callable[[tuple[float, ...]], dict[str, np.ndarray]]:
    """Return a map from a grid's steps to the arrays of its `Plan`, in their order.

    A condition's span has equal zones. The steps give the density of each, as steps per whole span.
    No step crosses a stop.
    """
    entries = _entries(system, rows, program)
    stops = {
        index: _stops(system, index, entries.reads[entries.conditions == index])
        for index in np.unique(rows.condition).tolist()
    }
    return partial(_tables, system, rows, program, entries, stops)


def _stops(system: System, index: int, reads: np.ndarray) -> _Stops:
    model, dynamics = system.model, system.engine.dynamics
    switches = np.array([x.label for x in in_context(system, dynamics.switches, index)])
    times = np.union1d(reads, switches[(switches > 0) & (switches < reads.max())])
    local = in_context(system, [node("constant", label=x) for x in model.constants], index)
    constants = {
        k: x.label for k, x in zip(model.constants, local, strict=True) if x.op == "number"
    }
    condition = list(system.conditions.values())[index]
    schedule = make_schedule(model, dynamics, condition, constants, times)
    return _Stops(switches, times, constants, schedule)


def _tables(
    system: System,
    rows: Observations,
    program: Program,
    entries: _Entries,
    every: dict[int, _Stops],
    steps: tuple[float, ...],
) -> dict[str, np.ndarray]:
    model, reads, delays = system.model, entries.reads, [0] * len(every)
    conditions: list[list[int]] = []
    moves: list[tuple[int, int, float]] = []
    points: list[list[float]] = []
    table: list[list[int]] = []
    nondiff: list[float] = []
    errors = _error_numbers(model, rows)
    contexts = {x: i for i, x in enumerate(program.contexts)}
    for index, (switches, times, constants, (schedule, segments, stops)) in every.items():
        condition = list(system.conditions.values())[index]
        members = np.flatnonzero(entries.conditions == index)
        end = reads[members].max()
        first_move, first_point, first_row = len(moves), len(points), len(table)
        marks = np.zeros(schedule.stops.shape, int)
        for (segment, stop), time in np.ndenumerate(schedule.stops):
            if not stop and schedule.events[segment] != NO_EVENT:
                moves.append((schedule.events[segment], len(nondiff), 0))
                nondiff += [schedule.due[segment], *schedule.inputs[segment]]
            if stop and (start := schedule.stops[segment, stop - 1]) < time:
                zone = min(int((start + time) / 2 / end * len(steps)), len(steps) - 1)
                count = max(math.ceil((time - start) / end * steps[zone] * (1 - 1e-9)), 1)
                modes = [*(switches <= start), *schedule.levels[segment, stop]]
                shared = len(points) > first_point and points[-1] == [start, *modes]
                place = len(points) - first_point - shared
                points += [[t, *modes] for t in np.linspace(start, time, 2 * count + 1)[shared:]]
                moves += [(NO_EVENT, place + 2 * i, (time - start) / count) for i in range(count)]
            marks[segment, stop] = len(moves) - first_move
        points += points[-1:] * (-len(points) % POINTS_AT_ONCE)
        points[first_point:] = _with_values(points[first_point:], program.tabulated, constants)
        source_entries, sources, sums = members[members >= len(rows)], [], list[list[int]]()
        for row in members[np.argsort(entries.variants[members], kind="stable")]:
            context = contexts[index, entries.variants[row]]
            at = np.searchsorted(times, reads[row])
            read = marks[segments[at], stops[at]]
            for point, weights, lags, early in entries.sums[row] if row < len(rows) else ():
                read[point], known = len(moves) - first_move + 1 + len(sums), np.sum(early == 0)
                sums.append([context, weights, len(early), known, len(nondiff)])
                sums[-1] += [*np.searchsorted(source_entries, lags)]
                nondiff.append(early[min(known, len(early) - 1)])
            if model.correlated and row < len(rows):
                nondiff += [*errors[row], np.searchsorted(members, row)]
            entry = [context, entries.kinds[row], len(nondiff)]
            if row < len(rows):
                table.append([*entry, row, *read])
            else:
                sources += [*entry, np.searchsorted(source_entries, row), *read]
            courses = (condition.covariates[name] for name in model.inputs)
            inputs = [x.at(reads[row], entries.variants[row]) for x in courses]
            nondiff.append(rows.value[row] if row < len(rows) else 0)
            nondiff += [*np.column_stack([reads[row], *inputs]).ravel()]
        delays[len(conditions)] = len(delays)
        delays += [len(source_entries), len(sums), *sources, *(x for each in sums for x in each)]
        conditions.append([contexts[index, None]])
        conditions[-1] += [first_move, len(moves) - first_move, first_point]
        conditions[-1] += [len(points) - first_point, first_row, len(table) - first_row]
    return {
        "conditions": np.array(conditions, "i4"),
        "moves": np.array(moves, MOVE),
        "slots": program.prelude.slots.astype("i4"),
        "rows": np.array(table, "i4"),
        "numbers": program.prelude.numbers.astype("f4"),
        "points": np.array(points, "f4"),
        "nondiff": np.array(nondiff, "f4"),
        "delays": np.array(delays, "i4"),
    }

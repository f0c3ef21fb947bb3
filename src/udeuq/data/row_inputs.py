"""Inputs that only observables read, such as the number tested: each row may have its own value."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from udeuq.data.columns import Cells
from udeuq.data.observations import ABOVE, EXACT, Observations
from udeuq.data.tables.table import Table
from udeuq.errors import InputError
from udeuq.model.conditions import Covariate
from udeuq.model.graph import evaluate_numpy, ordered
from udeuq.model.symbolic import Model

Place = tuple[int, float]  # a condition and a time


class RowValues(NamedTuple):
    """How the rows of a table differ in such inputs."""

    variants: dict[tuple[str, int], int]  # by observable and row; 0 if left out
    ties: dict[tuple[str, int], list[tuple[float, int, float]]]  # by input and condition


def read_row_values(
    table: Table,
    model: Model,
    inputs: Mapping[str, Cells],
    observed: Mapping[str, Cells],
    places: Sequence[Place],
) -> RowValues:
    """Return which rows have other values than the largest at their time, and those values."""
    given = {
        k: {i: table.number(i, inputs[k].column) for i in inputs[k].rows} for k in model.row_inputs
    }
    seen = defaultdict[tuple[str, Place], set[float]](set)
    for name, values in given.items():
        for row, value in values.items():
            seen[name, places[row]].add(value)
    stated = {k for k in model.denominators if model.inputs[k].label[1] == "auto"}
    differences = {}
    for observable, cells in observed.items():
        read = [x for x in model.inputs_in(model.observables[observable].args) if x in given]
        for row in cells.rows if read else ():
            for name in (x for x in read if row not in given[x]):
                if len(options := seen[name, places[row]]) > 1 or (name in stated and not options):
                    raise table.error(
                        row,
                        cells.column,
                        f"this value of {observable} has no {name} of its own. Give it one in the "
                        f"column '{model.input_columns[name]}', or leave the cell blank.",
                    )
            own = ((x, given[x][row]) for x in read if row in given[x])
            if other := tuple((k, x) for k, x in own if x != max(seen[k, places[row]])):
                differences[observable, row] = other
                if model.process:
                    raise table.error(
                        row,
                        inputs[other[0][0]].column,
                        f"another row at this time has another {other[0][0]}, which process noise "
                        "does not support. Pool the rows, or give each observable its own input.",
                    )
    kinds = defaultdict[Place, set[tuple[tuple[str, float], ...]]](set)
    for (_, row), other in differences.items():
        kinds[places[row]].add(other)
    numbers, ties = {}, defaultdict(list)
    for (condition, time), others in sorted(kinds.items()):
        for variant, other in enumerate(sorted(others), 1):
            numbers[(condition, time), other] = variant
            for name, value in other:
                ties[name, condition].append((time, variant, value))
    return RowValues({k: numbers[places[k[1]], x] for k, x in differences.items()}, dict(ties))


def trials_of(model: Model, rows: Observations) -> np.ndarray:
    """Return each row's number of trials. It is NaN if it has none, or if the states decide it."""
    trials, conditions = np.full(len(rows), np.nan), list(model.conditions.values())
    for i, name in enumerate(model.observables):
        if (root := model.trials.get(name)) is None or root.uses & {"state", "increment"}:
            continue
        for index in np.unique(rows.condition[rows.observable == i]):
            own, constants = (rows.observable == i) & (rows.condition == index), {**model.constants}
            for label, value in conditions[index].overrides.items():
                if label in constants and value.uses <= {"constant"}:
                    constants[label] = evaluate_numpy(value, constants)
            known = {
                model.inputs[k]: rows.covariates[index][k].at(rows.time[own], rows.variant[own])
                for k in model.inputs_in([root])
            }
            trials[own] = evaluate_numpy(root, constants, rows.time[own], known)
    return trials


def beyond_trials(
    table: Table, model: Model, rows: Observations, lines: np.ndarray, has_constants: bool
) -> dict[int, str]:
    """Return why each row that exceeds its trials is impossible; refuse trials that are no count.

    `has_constants` says that the model's constants are yet to be replaced by a series' own.
    """
    trials, names, causes = trials_of(model, rows), list(model.observables), {}
    for i, name in enumerate(names):
        root = model.trials.get(name)
        if has_constants and root and any(x.op == "constant" for x in ordered([root])):
            trials[rows.observable == i] = np.nan
    for row in np.flatnonzero(~np.isnan(trials)):
        n, y, side = trials[row], rows.value[row], rows.censoring[row]
        where, name = f"{table.path}, line {lines[row]:.0f}", names[rows.observable[row]]
        if not (0 <= n < np.inf and abs(n - round(n)) < 1e-9 * max(n, 1)):
            raise InputError(
                f"{where}: the number of trials of {name} is {n:g}. Give a whole number, 0 or more."
            )
        if (side == EXACT and y > round(n)) or (side == ABOVE and y >= round(n)):
            count = f"{'>' * int(side)}{y:g}"
            causes[int(row)] = f"{where}: {name} is {count}, out of only {n:g} trials."
    return causes


def require_at_rows(model: Model, rows: Observations) -> None:
    """Check that no row reads such an input before its first value, or after its last."""
    for i, (observable, (_, args)) in enumerate(model.observables.items()):
        own = rows.subset(rows.rows(i))
        for name in (x for x in model.inputs_in(args) if x in model.row_inputs):
            for index in np.unique(own.condition):
                times, course = own.time[own.condition == index], rows.covariates[index][name]
                if (outside := times[~_is_within(course, times)]).size:
                    label = list(model.conditions)[index]
                    where = f" in the condition {label}" * (len(model.conditions) > 1)
                    raise InputError(
                        f"the input {name}{where} is given from t = {course.times[0]:g} to "
                        f"{course.times[-1]:g}, and {observable} needs it at {outside[0]:g}. Give "
                        "it in that row."
                    )


def _is_within(course: Covariate, times: np.ndarray) -> np.ndarray:
    return np.asarray((times >= course.times[0]) & (times <= course.times[-1]))

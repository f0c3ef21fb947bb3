"""The course of each of a model's inputs over time, from the rows that give it."""

from collections.abc import Collection, Mapping

import numpy as np

from udeuq.data.columns import Cells
from udeuq.data.tables.table import Table
from udeuq.errors import InputError
from udeuq.model.conditions import STEPWISE, Covariate, Knots
from udeuq.model.symbolic import Model


def read_courses(
    table: Table,
    model: Model,
    inputs: Mapping[str, Cells],
    times: np.ndarray,
    owners: np.ndarray,
    readers: Mapping[str, Collection[int]],
) -> list[dict[str, Covariate]]:
    """Return each condition's inputs. `times` and `owners` give each row's time and condition.

    For an input that only observables read, `readers` has the conditions in which any has rows.
    """
    courses: list[dict[str, Covariate]] = [{} for _ in model.conditions] if inputs else []
    for name, cells in inputs.items():
        rows, way = np.array(cells.rows), model.inputs[name].label[1]
        per_row = name in readers
        if way == "auto" and name in model.denominators:
            way = "step"  # a line between two numbers of trials is not whole
        for i, label in enumerate(model.conditions):
            given = rows[owners[rows] == i]
            if not given.size and per_row and i not in readers[name]:
                given = rows[owners[rows] == owners[rows].min()]  # it is measured as another is
            if not given.size:
                raise InputError(
                    f"{table.path}: no row of the condition {label} gives the input {name}. Add "
                    f"rows with that condition, a time and '{model.input_columns[name]}'; their "
                    "observations may be blank."
                )
            known = knots(table, cells.column, given, times, name, per_row)
            courses[i][name] = Covariate(*known, way not in STEPWISE, way == "backward", per_row)
        if way == "auto" and _is_switch([x[name] for x in courses]):
            for each in courses:
                each[name] = each[name]._replace(linear=False)
    return courses


def knots(
    table: Table, column: int, rows: np.ndarray, times: np.ndarray, name: str, per_row: bool = False
) -> Knots:
    """Return the distinct times of an input's `rows`, in order, and its value at each.

    If each row may have its own value, that is the largest.
    """
    course: dict[float, tuple[float, int]] = {}
    for row in rows:
        value = table.number(row, column)
        first, where = course.setdefault(times[row], (value, row))
        if per_row:
            course[times[row]] = max(value, first), where
        elif value != first:
            raise table.error(
                row,
                column,
                f"the input {name} is {value:.12g} here and {first:.12g} on line "
                f"{table.lines[where]}, at the same time. Keep one value, or leave one blank.",
            )
    order = sorted(course)
    return np.array(order), np.array([course[time][0] for time in order])


def _is_switch(courses: list[Covariate]) -> bool:
    """Return whether an input takes at most two values in each condition, and so moves in steps.

    Two rows alone are the ends of a line: as a step, the second value would never take effect.
    """
    changing = [x for x in courses if np.ptp(x.values)]
    return all(len(set(x.values)) == 2 for x in changing) and any(
        len(x.times) > 2 for x in changing
    )

"""The subjects in a table: their ids, their covariates and their doses."""

import math
from typing import Any

from udeuq.config.settings import Data
from udeuq.data.clock import to_text
from udeuq.data.dosing import DoseRows
from udeuq.data.grid import fold
from udeuq.data.numbers import to_number
from udeuq.data.read import blank, row_times
from udeuq.data.table import Table, matching
from udeuq.errors import InputError
from udeuq.model.symbolic import DEFAULT_CONDITION, Model

MAX_SUBJECTS = 5000


def with_usual_columns(table: Table, settings: Data, model: Model) -> Data:
    """The settings, with NONMEM's ID and DV where the table has no other column for them."""
    changes: dict[str, Any] = {}
    if not settings.condition and table.find("condition") is None:
        if table.find("ID") is not None:
            changes["condition"] = "ID"
        elif model.population and (model.population.varying or model.population.covariates):
            raise InputError(
                f"{table.path}: cannot tell which of the columns {', '.join(table.headings[:20])} "
                "holds the subjects' ids. Name it in `data.condition`."
            )
    first, *others = model.observables
    unnamed = not others and first not in settings.columns and table.find(first) is None
    if unnamed and table.find("DV") is not None:
        changes["columns"] = {**settings.columns, first: "DV"}
    return settings.model_copy(update=changes)


def read_subjects(table: Table, settings: Data, model: Model) -> dict[str, dict[str, Any]]:
    """By id, in the table's order: what `model.subjects.build.Subjects` takes."""
    assert model.population
    rows = _rows_by_id(table, settings, model)
    found: dict[str, dict[str, Any]] = {label: {"covariates": {}} for label in rows}
    for name in model.population.covariates:
        column = table.column(settings.columns.get(name, name), "data.columns")
        for label, own in rows.items():
            found[label]["covariates"][name] = _covariate(table, column, own, name, label)
    records = DoseRows(table, settings, model)
    if model.population.compartments:
        if settings.window or settings.vintage:
            raise InputError(
                f"{table.path}: doses count from the table's first row, so `data.window` and "
                "`data.vintage` cannot be used with them. Remove that key."
            )
        times, origin = row_times(table, settings, model, set(records.doses))
        for label, own in rows.items():
            found[label] |= {"doses": records.of(own, times), "origin": to_text(origin)}
    return found


def _rows_by_id(table: Table, settings: Data, model: Model) -> dict[str, list[int]]:
    if not settings.condition and table.find("condition") is None:
        return {next(iter(model.conditions)): list(range(len(table.rows)))}
    column = table.labels(settings.condition or "condition", "data.condition")
    listed = [x for x in model.conditions if x != DEFAULT_CONDITION]
    labels: dict[str, str] = {}
    spellings: dict[str, str] = {}
    found: dict[str, list[int]] = {}
    for row, cells in enumerate(table.written):
        if (text := cells[column].strip()) in ("", "."):
            raise table.error(row, column, "the subject's id is blank. Give it in every row.")
        if text not in labels:
            if (other := spellings.setdefault(fold(text), text)) != text:
                raise table.error(
                    row, column, f"'{text}' and '{other}' differ only in case. Spell an id one way."
                )
            labels[text] = next((listed[i] for i in matching(text, listed)), text)
        found.setdefault(labels[text], []).append(row)
    if len(found) > MAX_SUBJECTS:
        raise InputError(
            f"{table.path}: '{table.headings[column]}' has {len(found):,} ids; the limit is "
            f"{MAX_SUBJECTS:,}. Name another column in `data.condition`, or divide the table."
        )
    return found


def _covariate(table: Table, column: int, rows: list[int], name: str, label: str) -> float:
    filled = [row for row in rows if not blank(table.rows[row][column])]
    if not filled:
        raise table.error(
            rows[0], column, f"the subject {label} has no value of {name}. Give it in one row."
        )
    first = to_number(table.rows[filled[0]][column])
    for row in filled:
        value = to_number(table.rows[row][column])
        if value is None or not math.isfinite(value):
            raise table.error(
                row,
                column,
                f"'{table.written[row][column][:40]}' is not a number, which a covariate must be. "
                "Code a category as 0 and 1.",
            )
        if value != first:
            raise table.error(
                row,
                column,
                f"the covariate {name} varies within the subject {label}: it is {value:.12g} here "
                f"and {first:.12g} on line {table.lines[filled[0]]}. Keep one value, or move it "
                "from `covariates` to `inputs`, which may change over time.",
            )
    assert first is not None
    return first

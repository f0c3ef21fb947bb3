"""Where the values of each quantity stand in a wide or a long table, and in which condition."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from udeuq.config.settings import Data
from udeuq.data.indexed import long_entries, with_plain_headings
from udeuq.data.row_times import used_headings
from udeuq.data.tables.numbers import blank
from udeuq.data.tables.table import Table, matching
from udeuq.errors import InputError, suggest
from udeuq.model.conditions import DEFAULT_CONDITION
from udeuq.model.symbolic import Model

LONG_HEADINGS = ("observable", "measurement")


class Cells(NamedTuple):
    """Where the values of one quantity stand."""

    column: int
    rows: list[int]
    blanks: list[int]  # the rows in which its cell is blank
    skipped: Sequence[int] = ()  # those whose value is impossible, and is left out


class Quantities:
    """The places of a model's observables and inputs in a table.

    `table` has its indexed headings spelt as in the model, and `notes` are warnings of unused rows.
    """

    def __init__(self, table: Table, settings: Data, model: Model) -> None:
        used = used_headings(settings, model)
        self.notes: list[str] = []
        self._entries = {}
        if model.indices:
            table = with_plain_headings(table, used)
            self._entries = long_entries(table, used, model.indices, model.subscripts)
        self.table = table
        self._stacked = _stacked(table, [self._entries.get(x, [x])[0] for x in used], self.notes)

    def has(self, heading: str) -> bool:
        """Return whether the table has a column or rows for a quantity with this heading."""
        heading = self._entries.get(heading, (heading, None))[0]
        return (
            bool(self._stacked and self._stacked[heading]) or self.table.find(heading) is not None
        )

    def find(self, name: str, heading: str, setting: str) -> Cells:
        """Return the cells of the quantity `name`, whose `heading` the key `setting` gives."""
        table, stacked = self.table, self._stacked
        heading, among = self._entries.get(heading, (heading, None))
        if stacked is not None and stacked[heading]:
            column, rows = table.column("measurement", setting), sorted(stacked[heading])
        elif stacked is not None and table.find(heading) is None:
            labels = {cells[table.labels("observable", setting)] for cells in table.written}
            raise InputError(
                f"{table.path}: no row has the observable '{heading}'. "
                f"{suggest(heading, sorted(labels))} Correct the table, or name it in `{setting}`."
            )
        else:
            column, rows = table.column(heading, setting), list(range(len(table.rows)))
        rows = rows if among is None else sorted({*rows} & {*among})
        filled = [row for row in rows if not blank(table.rows[row][column])]
        if not filled:
            part = "" if among is None else f" in the rows of {name}"
            remedy = f"Fill it, or remove {name} from the model."
            raise InputError(f"{table.path}: '{heading}' is empty{part}. {remedy}")
        return Cells(column, filled, sorted({*rows} - {*filled}))


def _stacked(table: Table, used: list[str], notes: list[str]) -> dict[str, list[int]] | None:
    """Return the rows of each `used` quantity in a long table; None if the table is wide."""
    label, value = (table.find(heading) for heading in LONG_HEADINGS)
    if label is None or value is None:
        return None
    by_label: dict[str, list[int]] = {}
    for row, cells in enumerate(table.written):
        if not cells[label] and not blank(cells[value]):
            raise table.error(row, label, "this measurement has no observable. Name it.")
        by_label.setdefault(cells[label], []).append(row)
    used = list(dict.fromkeys(used))
    stacked: dict[str, list[int]] = {heading: [] for heading in used}
    for text, rows in by_label.items():
        matches = matching(text, used)
        if len(matches) > 1:
            raise table.error(rows[0], label, f"'{text}' fits two names. Match the case of one.")
        if matches:
            stacked[used[matches[0]]] += rows
        elif text:
            notes.append(
                f"{table.path.name}: {len(rows)} rows of '{text}', from line "
                f"{table.lines[rows[0]]}, were left out: the model has no such observable. "
                + suggest(text, used)
            )
    return stacked


def row_conditions(table: Table, settings: Data, model: Model, rows: list[int]) -> np.ndarray:
    """Return by row an index into the model's conditions, or -1. `rows` must have one."""
    labels, indices = list(model.conditions), np.zeros(len(table.rows), int)
    if not settings.condition and len(labels) == 1 and table.find("condition") is None:
        return indices
    column = table.labels(settings.condition or "condition", "data.condition")
    texts = {table.written[row][column] for row in rows}
    if labels == [DEFAULT_CONDITION] and len(texts) == 1:
        return indices
    exact = {label: [i] for i, label in enumerate(labels)}
    cells = [x[column] for x in table.written]
    matches = {text: exact.get(text) or matching(text, labels) for text in set(cells)}
    for row in rows:
        text = cells[row]
        if len(matches[text]) != 1:
            remedy = suggest(text, labels)
            if labels == [DEFAULT_CONDITION]:
                remedy = "Declare each under `conditions`, or rename the column to pool the rows."
            cause = f"'{text}' is no condition of the model" if text else "the condition is blank"
            raise table.error(row, column, f"{cause}. {remedy}")
    return np.array([matches[x][0] if len(matches[x]) == 1 else -1 for x in cells])

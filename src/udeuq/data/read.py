"""From a wide table to the observations of a model."""

from collections.abc import Collection
from datetime import datetime
from decimal import Decimal
from pathlib import Path

import numpy as np

from udeuq.config.settings import Data
from udeuq.data.clock import Moment, earlier, elapsed, to_moment, to_text
from udeuq.data.observations import Observations, check_support, collect
from udeuq.data.queries import shortfall
from udeuq.data.table import Table, read_table, to_number
from udeuq.errors import InputError
from udeuq.model.symbolic import Model

TIME_HEADINGS = ("time", "t", "date", "day")


def read_observations(path: Path, settings: Data, model: Model) -> Observations:
    table = read_table(path)
    headings = {name: settings.columns.get(name, name) for name in model.observables}
    clock = _time_column(table, settings, headings.values())
    times, origin = _times(table, clock, settings)
    columns = []
    for name, heading in headings.items():
        column = table.column(heading, "data.columns")
        if column == clock:
            raise InputError(
                f"{path}: the only match for {name} is the time column, '{table.headings[clock]}'. "
                "Name its own column in `data.columns`."
            )
        columns.append((times, _values(table, column, model, name)))
    for name, (_, values) in zip(model.observables, columns, strict=True):
        if missing := shortfall(model, name, times[~np.isnan(values)]):
            raise InputError(
                f"{path}: the first `increment` of {name} has a window that is empty or starts "
                f"before t = 0. Set `data.origin` to {to_text(earlier(origin, missing))}."
            )
    blanks = sum(int(np.isnan(values).sum()) for _, values in columns)
    source = f"{path.name}: {len(times) * len(columns) - blanks} observations"
    source += f", {blanks} blank cells skipped" * bool(blanks)
    flat = {
        "observable": np.repeat(np.arange(len(columns)), len(times)),
        "time": np.tile(times, len(columns)),
        "value": np.concatenate([values for _, values in columns]),
    }
    return collect(flat, to_text(origin), source)


def _time_column(table: Table, settings: Data, observed: Collection[str]) -> int:
    if settings.time:
        return table.column(settings.time, "data.time")
    # An observable's column is not time, though T for cells or temperature would pass for t.
    matches = (table.find(heading) for heading in TIME_HEADINGS)
    present = [i for i in matches if i is not None and table.headings[i] not in observed]
    if len(present) != 1:
        raise InputError(
            f"{table.path}: cannot tell which of the columns {', '.join(table.headings[:20])} "
            "is time. Name it in `data.time`."
        )
    return present[0]


def _times(table: Table, column: int, settings: Data) -> tuple[np.ndarray, Moment]:
    row = 0
    try:
        moments = []
        for row in range(len(table.rows)):
            moments.append(to_moment(table.rows[row][column]))
        dates = [moment for moment in moments if isinstance(moment, datetime)]
        origin = to_moment(settings.origin) if settings.origin else min(dates, default=Decimal(0))
        times = np.empty(len(moments))
        for row, moment in enumerate(moments):
            times[row] = elapsed(origin, moment)
            if times[row] < 0:
                raise InputError(
                    f"{to_text(moment)} is before t = 0, which is {to_text(origin)}. "
                    "Set `data.origin` to the first time or earlier."
                )
    except InputError as failure:
        raise table.error(row, column, str(failure)) from None
    return times, origin


def _values(table: Table, column: int, model: Model, name: str) -> np.ndarray:
    values = np.empty(len(table.rows))
    for row, cells in enumerate(table.rows):
        value = to_number(cells[column])
        try:
            if value is None:
                raise InputError(
                    f"'{cells[column][:40]}' is not a number. Correct it, or leave it blank."
                )
            if not np.isnan(value):
                check_support(model, name, value)
        except InputError as failure:
            raise table.error(row, column, str(failure)) from None
        values[row] = value
    if np.isnan(values).all():
        raise InputError(
            f"{table.path}: the column '{table.headings[column]}' is empty. Fill it, or remove "
            f"{name} from `observables`."
        )
    return values

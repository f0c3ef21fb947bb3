"""From a wide or a long table to the observations and the inputs of a model."""

import functools
import hashlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from udeuq.config.settings import Data, TableFormat
from udeuq.data import subjects
from udeuq.data.clock import to_text
from udeuq.data.columns import Cells, Quantities, row_conditions
from udeuq.data.courses import read_courses
from udeuq.data.indexed import parts
from udeuq.data.measurements import measurement, possible_rows
from udeuq.data.observations import COLUMNS, Observations, collect
from udeuq.data.records.items import Records, without_comments
from udeuq.data.remarks import remarks
from udeuq.data.row_inputs import Place, beyond_trials, read_row_values
from udeuq.data.row_times import (
    TIME_HEADINGS,
    column_heading,
    row_times,
    time_column,
    used_headings,
)
from udeuq.data.tables.table import Table, read_table
from udeuq.data.windows import Gaps, check_windows
from udeuq.errors import InputError
from udeuq.model.conditions import Covariate
from udeuq.model.symbolic import Model


def open_table(path: Path, settings: Data, model: Model) -> Table:
    """Return the table less its comments, and with no heading over the columns to ignore."""
    table = _read_table(path, settings, model)
    ignored = {table.labels(heading, "data.ignore") for heading in settings.ignore}
    headings = ["" if i in ignored else x for i, x in enumerate(table.headings)]
    return without_comments(replace(table, headings=headings), settings, model)


def _read_table(path: Path, settings: Data, model: Model) -> Table:
    """Read the table, whose row of headings is the one with most of the names that it may use."""
    clocks = [settings.time] if settings.time else TIME_HEADINGS
    of_subjects, ids = subjects.headings(settings, model)
    expected = [*used_headings(settings, model), "measurement", *clocks, *of_subjects]
    expected += filter(None, [settings.vintage])
    expected += [parts(x)[0] for x in expected if "[" in x and model.indices]
    labels = ["observable", settings.condition or "condition", *model.indices, *ids]
    labels += filter(None, [settings.split])
    form = TableFormat(**{key: getattr(settings, key) for key in TableFormat.model_fields})
    if not settings.split:
        return read_table(path, form, expected, labels)
    with path.open("rb") as file:
        content = hashlib.file_digest(file, "sha256").digest()
    return _cached_table(content, path, form, tuple(expected), tuple(labels))


@functools.lru_cache(1)
def _cached_table(_: bytes, *arguments: Any) -> Table:
    """Read a table once for all its series. The first argument is a hash of its content."""
    return read_table(*arguments)


def observations_in(
    table: Table, settings: Data, model: Model, unseen: Collection[int] = ()
) -> Observations:
    """Return a table's observations and inputs. Of the rows `unseen`, only the inputs are read."""
    path, clock = table.path, time_column(table, settings, model)
    quantities = Quantities(table, settings, model)
    table, notes = quantities.table, [*table.notes, *quantities.notes]
    observed = _observed_cells(quantities, settings, model, unseen, notes)
    inputs = {k: quantities.find(k, x, "inputs") for k, x in model.input_columns.items()}
    for name, cells in observed.items():
        if cells.column == clock:
            raise InputError(
                f"{path}: the only match for {name} is the time column, '{table.headings[clock]}'. "
                "Name its own column in `data.columns`."
            )

    measured = {row for cells in observed.values() for row in cells.rows}
    needed = measured.union(*(cells.rows for cells in inputs.values()))
    dosed = subjects.dosed_rows(table)
    times, origin, spelling = row_times(table, clock, settings, needed, measured)
    conditions = row_conditions(table, settings, model, sorted(needed | dosed))
    subjects.require_origin_of_doses(table, model, origin)

    places = list(zip(conditions.tolist(), times.tolist(), strict=True))
    variants, ties = read_row_values(table, model, inputs, observed, places)
    columns = _columns(table, model, observed, places, variants)
    check_windows(path, model, columns, origin)
    warnings = list(remarks(path, model, columns, origin))
    gaps = Gaps(table, model, times, conditions, origin, settings.irregular, needed | dosed)
    unobserved = [x for name, cells in observed.items() for x in gaps.unobserved(name, cells)]
    notes += dict.fromkeys(f"{path.name}: {x}" for x in (*warnings, *gaps.warnings.values()))
    notes += [
        f"{path.name} has no observations of the condition {label}, so it is only predicted."
        for i, label in enumerate(model.conditions)
        if i not in columns["condition"]
    ]
    readers: dict[str, set[int]] = {name: set() for name in model.row_inputs}
    for name, cells in observed.items() if readers else ():
        for read in filter(readers.__contains__, model.inputs_in(model.observables[name].args)):
            readers[read].update(conditions[cells.rows].tolist())
    courses = read_courses(table, model, inputs, times, conditions, readers)
    for (name, condition), own in ties.items():
        courses[condition][name] = courses[condition][name]._replace(ties=own)
    acting = np.array(sorted(measured | dosed))
    courses = subjects.held_inputs(
        model, courses, times[acting], conditions[acting], last=times[[*needed]].max()
    )
    if model.trials:
        columns = _within_trials(table, settings, model, columns, courses, notes)

    counts = {
        "observations": len(columns["value"]),
        "of them censored": np.count_nonzero(columns["censoring"]),
        "rows of doses": len(dosed),
        "blank cells skipped": sum(len(cells.blanks) for cells in observed.values()),
        "rows of titles or units skipped": table.skipped,
    }
    source = f"{path.name}: " + ", ".join(f"{n} {what}" for what, n in counts.items() if n)
    rows = collect(columns, to_text(origin), source, notes, courses)
    tally = _tally(table, needed | dosed)
    return replace(rows, unobserved=unobserved, spelling=spelling, tally=tally)


def _observed_cells(
    quantities: Quantities, settings: Data, model: Model, unseen: Collection[int], notes: list[str]
) -> dict[str, Cells]:
    """Return the cells to fit of each observable, and add a warning of any skipped to `notes`."""
    table, observed = quantities.table, {}
    for name, observable in model.observables.items():
        cells = quantities.find(name, column_heading(settings, name), "data.columns")
        rows = seen = [row for row in cells.rows if row not in unseen]
        if settings.impossible == "skip":
            rows = possible_rows(table, cells.column, rows, observable.family, notes)
        if not rows:
            raise InputError(f"{table.path}: no value of {name} is left to fit. Give it more rows.")
        observed[name] = cells._replace(rows=rows, skipped=sorted({*seen} - {*rows}))
    return observed


def _columns(
    table: Table,
    model: Model,
    observed: Mapping[str, Cells],
    places: Sequence[Place],
    variants: Mapping[tuple[str, int], int],
) -> dict[str, np.ndarray]:
    """Return the columns of `Observations` in the file's order, and the `line` of each value."""
    widths = table.widths if isinstance(table, Records) else {}
    entries = []
    for i, (name, cells) in enumerate(observed.items()):
        for row in cells.rows:
            value, censoring = measurement(table, row, cells.column, model, name)
            line = table.lines[row]
            width = widths.get(line, 0)
            variant = variants.get((name, row), 0)
            entries.append((i, *places[row], value, censoring, variant, width, line))
    return dict(zip((*COLUMNS, "line"), np.array(entries).T, strict=True))


def _within_trials(
    table: Table,
    settings: Data,
    model: Model,
    columns: dict[str, np.ndarray],
    courses: Sequence[Mapping[str, Covariate]],
    notes: list[str],
) -> dict[str, np.ndarray]:
    """Refuse a count above its number of trials; or leave it out, with a warning in `notes`."""
    order = np.lexsort([columns[x] for x in COLUMNS[::-1]])
    rows = collect(columns, "", "", covariates=courses)
    causes = beyond_trials(table, model, rows, columns["line"][order], bool(settings.constants))
    if not causes:
        return columns
    first = causes[min(causes, key=order.__getitem__)]
    kept = {name: np.delete(x, order[list(causes)]) for name, x in columns.items()}
    if settings.impossible != "skip" or len({*kept["observable"]}) < len(model.observables):
        raise InputError(f"{first} Correct one of the two, or leave the cell blank.")
    notes.append(f"{len(causes)} counts exceed their trials, and were left out. {first}")
    return kept


def _tally(table: Table, used: set[int]) -> str:
    """Return in words how many of the file's rows were `used`."""
    idle = [line for row, line in enumerate(table.lines) if row not in used]
    parts = [f"{len(table.rows) + table.comments} in the file, {len(used)} used"]
    parts += [f"{table.comments} are comments"] if table.comments else []
    parts += [f"{len(idle)} have no value for the model, from line {idle[0]}"] if idle else []
    return "; ".join(parts)

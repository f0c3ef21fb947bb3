"""NONMEM's columns: which rows are doses, and which hold no observation."""

import math
from collections.abc import Sequence

import numpy as np

from udeuq.config.settings import Data
from udeuq.data.grid import fold
from udeuq.data.numbers import to_number
from udeuq.data.table import Table
from udeuq.errors import InputError
from udeuq.model.subjects.doses import Dose
from udeuq.model.symbolic import Model

HEADINGS = ("AMT", "EVID", "MDV", "CMT", "RATE", "ADDL", "II")
MAX_DOSES = 10_000  # of one subject
REFUSED = {
    "SS": "a dose at steady state (SS) is not supported. Give the earlier doses, with ADDL and II.",
    "CENS": "CENS is not read. Write a censored value as <0.05, and remove this column.",
    "DUR": "DUR is not read. Give RATE, the amount per unit of time, and remove this column.",
    "TINF": "TINF is not read. Give RATE, the amount per unit of time, and remove this column.",
}


class DoseRows:
    """`doses` are the rows that give one, and `unobserved` all whose observations are not read."""

    def __init__(self, table: Table, settings: Data, model: Model) -> None:
        assert model.population
        self.table, self.states = table, model.population.compartments
        names = [*model.observables, *model.population.covariates]
        taken = [*(settings.columns.get(x, x) for x in names), *model.input_columns.values()]
        # A column that the model reads has the model's meaning.
        self.columns = {
            x: column
            for x in (*HEADINGS, *REFUSED, "DVID")
            if fold(x) not in map(fold, taken) and (column := table.find(x)) is not None
        }
        if self.states and "AMT" not in self.columns:
            raise InputError(
                f"{table.path}: the model has `doses`, and no column AMT gives their amounts. Add "
                "or rename one, and keep it out of `covariates`."
            )
        found = (table.find(settings.columns.get(x, x)) for x in model.observables)
        self.measures = [x for x in (*found, table.find("measurement")) if x is not None]
        kinds = [self._kind(row) for row in range(len(table.rows))]
        self.doses = [row for row, x in enumerate(kinds) if x == 1 and self._cell(row, "AMT")]
        self.unobserved = {row for row, x in enumerate(kinds) if x or self._cell(row, "MDV")}
        if self.doses and not self.states:
            raise self._error(
                self.doses[0],
                "AMT",
                "this is a dose, and the model does not say which state it enters. Add "
                f"`doses: {next(iter(model.initial))}`, or the right state, to the model file.",
            )
        if self.states and not self.doses:
            raise InputError(f"{table.path}: AMT has no dose. Add some, or remove `doses`.")
        self._require_one_analyte()

    def of(self, rows: Sequence[int], times: np.ndarray) -> list[Dose]:
        """The doses among one subject's `rows`. At one time, the rows happen in their order."""
        observed: dict[float, list[int]] = {}
        for row in filter(self._is_observed, rows):
            observed.setdefault(times[row], []).append(row)
        found = list[Dose]()
        for row in sorted(set(rows).intersection(self.doses)):
            rate, more, interval = (self._cell(row, x) for x in ("RATE", "ADDL", "II"))
            if rate < 0:
                raise self._error(
                    row, "RATE", "an estimated rate or duration is not supported. Give the rate."
                )
            if more < 0 or more != round(more) or len(found) + more >= MAX_DOSES:
                raise self._error(
                    row,
                    "ADDL" if more else "AMT",
                    f"give a whole number of further doses, and at most {MAX_DOSES:,} a subject.",
                )
            if more and not interval > 0:
                raise self._error(row, "ADDL", "further doses need their interval. Give II.")
            earlier = {other < row for other in observed.get(times[row], ())}
            if len(earlier) > 1 and not rate:
                raise self._error(
                    row,
                    "AMT",
                    "observations at the time of this dose stand both before and after it. Move "
                    "the later ones a little.",
                )
            dose = Dose(float(times[row]), self._state(row), self._cell(row, "AMT"), rate, False)
            found.append(dose._replace(observe_before=True in earlier))
            # A further dose has no row, and an observation at its time is a trough.
            later = (float(f"{dose.time + k * interval:.14g}") for k in range(1, int(more) + 1))
            found += [dose._replace(time=x, observe_before=x in observed) for x in later]
        return found

    def notes(self) -> list[str]:
        """Without EVID or MDV, nothing says that a value beside a dose was meant to be dropped."""
        if self.columns.keys() & {"EVID", "MDV"}:
            return []
        lost = [row for row in self.doses if any(x and x == x for x in self._values(row))]
        return [
            f"{self.table.path.name}: {len(lost)} rows, from line {self.table.lines[row]}, have "
            "both a dose and a value, and the value was left out. Give it a row of its own."
            for row in lost[:1]
        ]

    def _values(self, row: int) -> list[float]:
        found = (to_number(self.table.rows[row][x]) for x in self.measures)
        return [math.inf if x is None else x for x in found]

    def _is_observed(self, row: int) -> bool:
        return row not in self.unobserved and not all(map(math.isnan, self._values(row)))

    def _kind(self, row: int) -> float:
        """Its EVID: 0 for an observation, 1 for a dose and 2 for neither."""
        amount = self._cell(row, "AMT")
        for heading, message in REFUSED.items():
            if (self.states or heading == "CENS") and self._cell(row, heading):
                raise self._error(row, heading, message)
        if amount < 0:
            raise self._error(row, "AMT", "a dose cannot be negative. Correct it.")
        kind = self._cell(row, "EVID", float(amount > 0))
        if kind not in (0, 1, 2):
            raise self._error(
                row,
                "EVID",
                f"EVID {kind:g} is not supported: only 0 (observation), 1 (dose) and 2 (other). "
                "In place of a reset, give the later occasion an id of its own.",
            )
        if amount and kind != 1:
            raise self._error(row, "AMT", "only a row with EVID 1 gives a dose. Correct one.")
        if kind == 1 and self.states and self._cell(row, "AMT", -1) < 0:
            raise self._error(row, "AMT", "this dose has no amount. Give it.")
        return kind

    def _state(self, row: int) -> str:
        given, numbers = self._cell(row, "CMT"), {x: k for k, x in self.states.items() if x}
        if given in numbers:
            return numbers[int(given)]
        # With one way in, CMT says nothing, unless it differs between doses.
        alike = given == self._cell(self.doses[0], "CMT")
        if len(self.states) == 1 and (not given or (alike and not numbers)):
            return next(iter(self.states))
        raise self._error(
            row,
            "CMT" if "CMT" in self.columns else "AMT",
            f"no entry of the model's `doses` has `cmt: {given:g}`. Give each state that takes "
            "doses its number there, and each dose its CMT.",
        )

    def _require_one_analyte(self) -> None:
        if len(self.measures) != 1 or fold(self.table.headings[self.measures[0]]) != "dv":
            return
        rows = list(filter(self._is_observed, range(len(self.table.rows))))
        for heading in ("DVID", "CMT"):
            marked = [row for row in rows if self._cell(row, heading)]
            for row in marked:
                if self._cell(row, heading) != self._cell(marked[0], heading):
                    raise self._error(
                        row,
                        heading,
                        f"DV holds several quantities, and {heading} is not read to part them. "
                        "Give each observable a column of its own.",
                    )

    def _cell(self, row: int, heading: str, otherwise: float = 0.0) -> float:
        if heading not in self.columns:
            return otherwise
        self.table.require_clear(column := self.columns[heading])
        value = to_number(self.table.rows[row][column])
        if value is None or math.isinf(value):
            written = self.table.written[row][column][:40]
            raise self._error(row, heading, f"'{written}' is not a number. Correct it.")
        return otherwise if math.isnan(value) else value

    def _error(self, row: int, heading: str, message: str) -> InputError:
        return self.table.error(row, self.columns[heading], message)

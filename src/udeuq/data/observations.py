"""The observations of a problem, in one order however their table was laid out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from udeuq.data.clock import PLAIN, Spelling
from udeuq.errors import InputError
from udeuq.model.conditions import Covariate
from udeuq.model.families import FAMILIES
from udeuq.model.symbolic import Model

EXACT, BELOW, ABOVE = 0, -1, 1
COLUMNS = ("observable", "condition", "time", "value", "censoring", "variant", "width")


@dataclass(frozen=True)
class Observations:
    """The measured values, as arrays with one entry per value, sorted by `COLUMNS`."""

    observable: np.ndarray  # an index into the model's observables
    condition: np.ndarray  # an index into its conditions
    time: np.ndarray
    value: np.ndarray
    censoring: np.ndarray  # BELOW or ABOVE if the measurement is known only to lie so of `value`
    # An index into the model's variants. In a table, it tells apart the rows at one time that
    # differ in their inputs, as `Covariate.ties` lists them.
    variant: np.ndarray
    width: np.ndarray  # how far from `value` a censored measurement may lie; 0 if there is no end
    origin: str  # the time column's value at t = 0
    source: str  # in words
    notes: tuple[str, ...] = ()
    # For each of the model's conditions, each of its inputs; empty if it has none.
    covariates: tuple[Mapping[str, Covariate], ...] = ()
    # The observable, condition and time of each count that was due and is not known. The window
    # of the next `increment` starts there.
    unobserved: Sequence[Sequence[float]] = ()
    # These are known only where the table was read.
    spelling: Spelling = PLAIN
    tally: str = ""  # the rows in the file against those used, in words
    vintage: tuple[float, ...] = ()  # with `data.vintage`: its time, and that of its last row

    def __len__(self) -> int:
        return len(self.value)

    def rows(self, observable: int) -> slice:
        """Return the rows of one observable."""
        first, last = np.searchsorted(self.observable, [observable, observable + 1])
        return slice(int(first), int(last))

    def columns(self) -> dict[str, np.ndarray]:
        return {name: getattr(self, name) for name in COLUMNS}

    def subset(self, rows: Any) -> "Observations":
        chosen: dict[str, Any] = {name: column[rows] for name, column in self.columns().items()}
        return replace(self, **chosen)

    def sorted(self) -> "Observations":
        return self.subset(np.lexsort(list(self.columns().values())[::-1]))

    def joined(self, other: "Observations | None") -> "Observations":
        """Return these rows together with those of `other`, sorted."""
        if other is None:
            return self
        both: dict[str, Any] = {
            k: np.append(x, getattr(other, k)) for k, x in self.columns().items()
        }
        return replace(self, **both).sorted()


def collect(
    columns: Mapping[str, ArrayLike],
    origin: str,
    source: str,
    notes: Sequence[str] = (),
    covariates: Sequence[Mapping[str, Covariate]] = (),
) -> Observations:
    """Return sorted observations from any of `COLUMNS`, less NaN values. Other columns are 0."""
    value = np.asarray(columns["value"], float)
    arrays: dict[str, Any] = {}
    for name in COLUMNS:
        kind = float if name in ("time", "value", "width") else int
        column = np.asarray(columns.get(name, 0), kind)
        arrays[name] = np.broadcast_to(column, value.shape)
    rows = Observations(
        **arrays, origin=origin, source=source, notes=tuple(notes), covariates=tuple(covariates)
    )
    return rows.subset(~np.isnan(value)).sorted()


def check_support(model: Model, name: str, value: float) -> None:
    """Refuse a value that the observable's distribution could never give."""
    family = model.observables[name].family
    if FAMILIES[family].admits(value):
        return
    if FAMILIES[family].counts:
        raise InputError(
            f"{value:g} is not a count, which {family} needs. Correct it, or give {name} a "
            "continuous distribution."
        )
    raise InputError(
        f"{value:g} is impossible under {family}. Correct it, leave the cell blank, or give "
        f"{name} another distribution."
    )

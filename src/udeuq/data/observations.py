"""Observations in one order, however they were laid out."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from udeuq.errors import InputError
from udeuq.model.graph import Node, evaluate_numpy, ordered
from udeuq.model.symbolic import Model

DEFAULT_CONDITION = "default"


@dataclass(frozen=True)
class Observations:
    """One entry per value, sorted by observable, time and value."""

    observable: np.ndarray  # an index into the model's observables
    time: np.ndarray
    value: np.ndarray
    origin: str  # the time column's value at t = 0
    source: str  # in words
    notes: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.value)

    def rows(self, observable: int) -> slice:
        first, last = np.searchsorted(self.observable, [observable, observable + 1])
        return slice(int(first), int(last))


def collect(
    columns: Sequence[tuple[np.ndarray, np.ndarray]],
    origin: str,
    source: str,
    notes: Sequence[str] = (),
) -> Observations:
    """From the times and values of each observable. NaN values are left out."""
    observable = np.repeat(np.arange(len(columns)), [len(times) for times, _ in columns])
    time, value = (np.concatenate(part).astype(float) for part in zip(*columns, strict=True))
    order = np.lexsort((value, time, observable))
    order = order[~np.isnan(value[order])]
    return Observations(observable[order], time[order], value[order], origin, source, tuple(notes))


def window_starts(
    model: Model, name: str, times: np.ndarray, schedule: np.ndarray
) -> dict[Node, np.ndarray]:
    """For each `increment` in an observable, where its window begins at each of `times`.

    `schedule` holds the times at which the observable is measured. The result is NaN where the
    window is empty, begins before t = 0, or has no previous time to begin at.
    """
    starts = {}
    for each in ordered(model.observables[name].args):
        if each.op != "increment":
            continue
        if each.args[1:]:
            start = times - evaluate_numpy(each.args[1], model.constants)
            start = np.where(np.abs(start) < 1e-9 * times, 0, start)
        else:
            known = np.union1d([0.0], schedule)
            previous = known[np.maximum(np.searchsorted(known, times) - 1, 0)]
            start = np.where(np.isin(times, known), previous, np.nan)
        starts[each] = np.where((start >= 0) & (start < times), start, np.nan)
    return starts


def shortfall(model: Model, name: str, times: np.ndarray) -> float:
    """How much earlier t = 0 must be for every window of an observable to exist; 0 if they do."""
    distinct = np.unique(times)
    gap = float(np.diff(distinct)[0]) if len(distinct) > 1 else 1.0
    needs = [
        float(evaluate_numpy(each.args[1], model.constants)) - distinct[0] if each.args[1:] else gap
        for each, start in window_starts(model, name, times, times).items()
        if np.isnan(start).any()
    ]
    return max(needs, default=0.0)


def check_support(model: Model, name: str, value: float) -> None:
    family = model.observables[name].family
    if family in ("poisson", "negbin", "negbin_ratio") and (value < 0 or value != round(value)):
        raise InputError(
            f"{value:g} is not a count, which {family} needs. Correct it, or give {name} a "
            "continuous distribution."
        )
    outside = {
        "lognormal": value <= 0,
        "loguniform": value <= 0,
        "gamma": value <= 0,
        "exponential": value < 0,
        "beta": not 0 < value < 1,
    }
    if outside.get(family, False):
        raise InputError(
            f"{value:g} is impossible under {family}. Correct it, leave the cell blank, or give "
            f"{name} another distribution."
        )

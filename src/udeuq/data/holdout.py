"""Which part of the data a fit may see."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from udeuq.data.observations import Observations
from udeuq.data.tables.table import matching
from udeuq.errors import InputError, suggest
from udeuq.model.conditions import Covariate
from udeuq.model.graph import ordered
from udeuq.model.symbolic import Model


def rows_after(rows: Observations, after: float) -> np.ndarray:
    """Return which rows are later than `after`."""
    if not (later := rows.time > after).any():
        raise InputError("no observation is later than this. Give an earlier time.")
    return later


def rows_of_conditions(rows: Observations, labels: Sequence[str], model: Model) -> np.ndarray:
    """Return which rows belong to the conditions with these labels."""
    known, chosen = list(model.conditions), np.zeros(len(rows), bool)
    for label in labels:
        if len(matches := matching(label, known)) != 1:
            raise InputError(f"'{label}' is no condition of the model. {suggest(label, known)}")
        if matches[0] not in rows.condition:
            raise InputError(f"the condition {label} has no observations. Remove it from here.")
        chosen |= rows.condition == matches[0]
    return chosen


def hold_out(
    rows: Observations, hidden: np.ndarray, model: Model
) -> tuple[Observations, Observations]:
    """Return the rows to fit, and those that are `hidden`."""
    for i, name in enumerate(model.observables):
        if hidden[rows.rows(i)].all():
            raise InputError(
                f"this leaves no observation of {name} to fit. Give a later time, or fewer "
                "conditions."
            )
    whole = np.setdiff1d(rows.condition, rows.condition[~hidden])
    labels = [list(model.conditions)[i] for i in whole]
    source = f"{rows.source}; the last {hidden.sum()} held out"
    if labels:
        source = f"{rows.source}; {hidden.sum()} held out, with all of {', '.join(labels)}"
    rows = replace(rows, source=source, notes=(*rows.notes, *_unfitted(model, labels)))
    return rows.subset(~hidden), rows.subset(hidden)


def _unfitted(model: Model, held: Sequence[str]) -> list[str]:
    """Return a warning for each parameter that only the `held` conditions use."""
    tables = {k: [x.overrides, x.equilibrium or {}] for k, x in model.conditions.items()}
    own = [x for k in held for table in tables.pop(k) for x in table.values()]
    others = [x for each in tables.values() for table in each for x in table.values()]
    others += [*model.equations.values(), *model.initial.values()]
    others += [x for each in model.observables.values() for x in each.args]
    others += [x for event in model.events for x in event.roots]
    others += model.process.roots if model.process else []
    unseen = {x.label for x in {*ordered(own)} - {*ordered(others)} if x.op == "parameter"}
    return [
        f"Only held-out conditions use {name}, so it is predicted from its prior."
        for name in model.parameters
        if name in unseen
    ]


def is_held_out(rows: Observations, fitted: Observations) -> np.ndarray:
    """Return which of `rows` are not among the `fitted` ones."""
    return (rows.time > fitted.time.max()) | ~np.isin(rows.condition, fitted.condition)


def fitted_inputs(rows: Observations) -> list[dict[str, Covariate]]:
    """Return each input at only the times that shape it between t = 0 and the last of `rows`.

    A condition without rows has none.
    """

    def trimmed(course: Covariate) -> Covariate:
        times, end = course.times, rows.time.max()
        first = max(np.count_nonzero(times <= 0) - 1, 0)
        ahead = course.linear or course.backward
        last = np.count_nonzero(times < end) + 1 if ahead else np.sum(times <= end)
        ties = [x for x in course.ties if x[0] <= end]
        return course._replace(times=times[first:last], values=course.values[first:last], ties=ties)

    return [
        {name: trimmed(x) for name, x in each.items() if i in rows.condition}
        for i, each in enumerate(rows.covariates)
    ]

"""Building a model again with its facts, as `model/facts.py` defines them. Imports no JAX."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np

from udeuq.config.document import Document
from udeuq.data.clock import to_moment
from udeuq.data.observations import Observations
from udeuq.model.facts import DAY, LAST, STEP
from udeuq.model.load import with_facts
from udeuq.model.reporting.resolve import calendar_facts
from udeuq.model.symbolic import Model
from udeuq.problem.correlated.priors import prior_facts
from udeuq.problem.scaling.terms import Scaling


def scale_to_data(
    document: Document, model: Model, rows: Observations, constants: Mapping[str, float]
) -> Model:
    """Return the model of `document` with the facts of the rows to fit, and these `constants`."""
    known = dict(constants)
    if LAST in model.constants:
        known[LAST] = float(rows.time.max())
    if STEP in model.constants:
        gaps = np.sort(np.concatenate([_gaps(rows, x) for x in np.unique(rows.condition)]))
        known[STEP] = float(f"{gaps[(len(gaps) - 1) // 2]:.12g}") or 1.0
    if DAY in model.constants:
        if not isinstance(origin := to_moment(rows.origin), datetime):
            raise document.error(
                (), "this model uses the calendar, and its data have no dates. Give dates."
            )
        known[DAY] = (origin - datetime(origin.year, 1, 1)) / timedelta(days=1)
    if model.reporting:
        times = {
            k: (rows.subset(rows.rows(i)) or rows).time for i, k in enumerate(model.observables)
        }
        known |= calendar_facts(model, to_moment(rows.origin), times, rows.vintage)
    known |= prior_facts(model, rows, model.correlated)
    if known:
        model = with_facts(document, model, constants=known)
    return scaled(document, model, rows)


def _gaps(rows: Observations, condition: int) -> np.ndarray:
    """Return the intervals between one condition's times. A single time counts from t = 0."""
    times = np.unique(rows.time[rows.condition == condition])
    return np.diff(times) if len(times) > 1 else times


def scaled(document: Document, model: Model, rows: Observations) -> Model:
    """Return the model of `document` with its learned terms' priors scaled to the rows."""
    scaling = Scaling(model, rows)
    if not (sizes := scaling.sizes()):
        return model
    sized = with_facts(document, model, terms=sizes)
    notes = [
        f"No size of {name} was seen to change the fit, so its prior assumes a size of about 1. If "
        "that is far off, state its level."
        for name in scaling.without_effect()
        if not any(x.startswith(f"{name} affects no") for x in model.notes)
    ]
    return replace(sized, nominal=model.nominal, notes=(*model.notes, *notes))

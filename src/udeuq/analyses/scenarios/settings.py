"""What a config may say of a scenario, and the change that it stands for."""

import math
from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, Any

from pydantic import Field, create_model

from udeuq.config.document import Document, Keys, Schema
from udeuq.data.clock import PLAIN, Spelling, elapsed, to_moment
from udeuq.data.tables.numbers import to_number
from udeuq.errors import InputError
from udeuq.model.changes import Change, read_change
from udeuq.model.intervention import affected, intervene
from udeuq.model.symbolic import Model
from udeuq.problem.inputs import Inputs

# `from` is a keyword of Python, so a class body could not declare it.
_FIELDS: dict[str, Any] = {
    "from": (str | None, None),
    "until": (str | None, None),
    "draw": (dict[str, str], Field(default_factory=dict)),
    "set": (Annotated[dict[str, str], Field(min_length=1)], ...),
}
ScenarioEntry: Any = create_model("ScenarioEntry", __base__=Schema, **_FIELDS)


def entries(inputs: Inputs) -> dict[str, Any]:
    return inputs.settings.section("scenarios") or {}


def place(inputs: Inputs, label: str) -> Keys:
    return ("problems", inputs.name, "scenarios", label)


def read_scenario(inputs: Inputs, document: Document, label: str) -> Change:
    """Return a scenario's change, checked in all but that it begins before predictions end."""
    return read_entry(inputs, document, entries(inputs)[label], place(inputs, label))


def read_entry(inputs: Inputs, document: Document, entry: Any, keys: Keys) -> Change:
    """Return the checked change of a `ScenarioEntry` that stands at `keys`."""
    rows = inputs.observations
    origin, spelling = (rows.origin, rows.spelling) if rows else ("0", PLAIN)
    start, stop = 0.0, math.inf
    if text := getattr(entry, "from"):
        with document.at((*keys, "from")):
            if (start := model_time(text, origin, spelling)) < 0:
                raise InputError(f"this is before the origin, {origin}. Give a later time.")
    if entry.until:
        with document.at((*keys, "until")):
            if (stop := model_time(entry.until, origin, spelling)) <= start:
                raise InputError("this is not after the change begins. Give a later time.")
    change = read_change(inputs.model, entry.set, start, stop, document, (*keys, "set"), entry.draw)
    with document.at((*keys, "set")):
        if not any(affected(inputs.model, intervene(inputs.model, change))):
            raise InputError(
                "this leaves every value as it is. Give another, or remove the scenario."
            )
    return change


def period(change: Change) -> list[str]:
    """Return a change's times for a job, which cannot tell how the table spells its own."""
    return [repr(change.start), repr(change.stop)]  # JSON has no infinity


def planned_change(
    model: Model, inputs: Inputs, document: Document, label: str, times: Sequence[str]
) -> Change:
    """Return a scenario's change within a job. `times` are from `period`."""
    entry, keys = entries(inputs)[label], (*place(inputs, label), "set")
    return read_change(
        model, entry.set, float(times[0]), float(times[1]), document, keys, entry.draw
    )


def in_words(entry: Any) -> str:
    values = "; ".join(f"{name} = {text}" for name, text in entry.set.items())
    end = f" until {entry.until}" if entry.until else ""
    drawn = "".join(f", with {name} drawn from {text}" for name, text in entry.draw.items())
    return f"{values}, from {getattr(entry, 'from') or 'the start'}{end}{drawn}"


def model_time(text: str, origin: str, spelling: Spelling) -> float:
    """Return a config's time as model time. Beside dates, a plain number counts days."""
    zero, days = to_moment(origin), to_number(text)
    try:
        return elapsed(zero, to_moment(text, spelling))
    except InputError:
        if isinstance(zero, datetime) and days is not None and math.isfinite(days):
            return days
        raise

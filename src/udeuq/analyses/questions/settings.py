"""What a config may say of a question, and the checked question that it stands for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import create_model

from udeuq.analyses.questions.formula import AskedFormula, By
from udeuq.analyses.scenarios import settings as scenarios
from udeuq.config.document import Document, Keys, Schema
from udeuq.data.clock import PLAIN
from udeuq.errors import InputError, suggest
from udeuq.model.changes import Change
from udeuq.model.conditions import require_covered
from udeuq.model.extrapolation import why_no_forecast
from udeuq.model.symbolic import Model
from udeuq.problem.inputs import Inputs, simulated_times

KINDS, TIMES = ("probability", "peak", "total", "averted"), ("at", "from", "until")
# `from` is a keyword of Python, so a class body could not declare it.
_FIELDS: dict[str, Any] = dict.fromkeys((*KINDS, *TIMES, "scenario"), (str | None, None))
_FIELDS["by"] = (By | None, None)
QuestionEntry: Any = create_model("QuestionEntry", __base__=Schema, **_FIELDS)


@dataclass(frozen=True)
class Inquiry:
    """A checked question about the times from `start` to `stop`, which may be one time."""

    kind: str
    text: str
    formula: AskedFormula
    start: float
    stop: float
    by: By | None  # of a total
    scenario: str
    change: Change | None
    given: Sequence[float | None]  # its TIMES, as far as they were stated


def make_inquiry(
    model: Model, entry: Any, times: Sequence[float | None], change: Change | None, end: float
) -> Inquiry:
    """Return the question of a `QuestionEntry`, whose TIMES have been read as `times`.

    By default it runs to `end`.
    """
    if len(kinds := [x for x in KINDS if getattr(entry, x) is not None]) != 1:
        raise InputError("give exactly one of `probability`, `peak`, `total` and `averted`.")
    (kind,), (at, start, stop) = kinds, times
    formula = AskedFormula.read(model, text := getattr(entry, kind), kind == "probability")
    if at is not None and (kind != "probability" or start is not None or stop is not None):
        raise InputError("`at` is for a probability at one time. Remove it, or the span's ends.")
    if entry.by and kind not in ("total", "averted"):
        raise InputError("`by` says how a total adds up. Remove it.")
    if kind == "averted" and not change:
        raise InputError("a number is averted by a scenario. Give `scenario`.")
    if kind == "averted" and formula.is_noisy:
        raise InputError(
            "noise in a measurement is not averted, and cannot be paired. Leave out `_noisy`."
        )
    start, stop = (at, at) if at is not None else (start or 0.0, end if stop is None else stop)
    if start < 0:
        raise InputError("this is before the data's origin. Give a later time.")
    if at is None and stop <= start:
        raise InputError(
            f"the span runs from t = {start:g} to t = {stop:g}, so it is empty. Give a later end."
        )
    if change and change.start > stop:
        raise InputError(
            f"the scenario begins at t = {change.start:g}, after the question's end at "
            f"t = {stop:g}. Ask about a later time."
        )
    if stop < (window := max((x or 0 for x in formula.windows), default=0)):
        raise InputError(
            f"{formula.text} counts over a window of {window:g}, so it has no value by "
            f"t = {stop:g}. Ask about a later time."
        )
    by = (entry.by or formula.usual_total()) if kind in ("total", "averted") else None
    if by == "sum" and len(formula.windows) > 1:
        raise InputError("its counts have different windows, so no sum suits all. Ask for each.")
    if by == "integral" and formula.only_at_reports:
        raise InputError(f"{formula.text} exists only at its reports. Add it up by `sum`.")
    return Inquiry(kind, text, formula, start, stop, by, entry.scenario or "", change, times)


def require_reach(inputs: Inputs, inquiry: Inquiry, last: float) -> None:
    """Refuse a question about times at which a model fitted up to `last` can say nothing."""
    require_covered(inputs.conditions, inquiry.stop)
    if inquiry.stop > last and (reason := why_no_forecast(inputs.model, last)):
        raise InputError(reason)


def entries(inputs: Inputs) -> Mapping[str, Any]:
    return inputs.settings.section("questions") or {}


def read_questions(inputs: Inputs, document: Document) -> dict[str, Inquiry]:
    """Return the checked questions of a problem's config, by name."""
    rows, asked = inputs.observations, {}
    origin, spelling = (rows.origin, rows.spelling) if rows else ("0", PLAIN)
    last = float((rows.time if rows else simulated_times(inputs.settings.simulate)).max())
    for label, entry in entries(inputs).items():
        keys: Keys = ("problems", inputs.name, "questions", label)
        times, change = list[float | None](), None
        for key in TIMES:
            with document.at((*keys, key)):
                text = getattr(entry, key)
                times.append(None if text is None else scenarios.model_time(text, origin, spelling))
        if (name := entry.scenario) is not None:
            if name not in (known := scenarios.entries(inputs)):
                raise document.error(
                    (*keys, "scenario"), f"'{name}' is not in `scenarios`. {suggest(name, known)}"
                )
            change = scenarios.read_scenario(inputs, document, name)
        with document.at(keys):
            asked[label] = make_inquiry(inputs.model, entry, times, change, inputs.until)
            require_reach(inputs, asked[label], last)
    return asked


def planned_times(inquiry: Inquiry) -> list[Any]:
    """Return a question's times and its scenario's, for a job, which cannot read them itself."""
    return [list(inquiry.given), inquiry.change and scenarios.period(inquiry.change)]

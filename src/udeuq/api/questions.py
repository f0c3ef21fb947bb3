"""`udeuq.probability`, `peak`, `total`, `averted` and `ask`: the workflow's `questions`."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from udeuq.analyses.questions.courses import FittedDraws
from udeuq.analyses.questions.findings import answer
from udeuq.analyses.questions.settings import (
    Inquiry,
    QuestionEntry,
    make_inquiry,
    read_questions,
    require_reach,
)
from udeuq.api.answer import NO_ANSWER, answer_of, open_result, summarise_result
from udeuq.api.loading import as_written
from udeuq.api.prediction import moment, scenario_change
from udeuq.api.problem import Problem, require_problem
from udeuq.api.stored import as_stored
from udeuq.config.document import Document
from udeuq.errors import InputError
from udeuq.results.process import with_fitted_effort

Result = xr.DataTree | str | Path
Scenario = str | Mapping[str, Any]


def probability(
    problem: Problem,
    result: Result,
    event: str,
    at: Any = None,
    *,
    start: Any = None,
    stop: Any = None,
    scenario: Scenario | None = None,
) -> pd.DataFrame:
    """Return the probability that a quantity is above or below a threshold.

    Parameters
    ----------
    problem, result
        As for `predict`.
    event
        One comparison, such as `"Rt < 1"`. Each side is a quantity, as for `peak`.
    at
        The date or time at which it is to hold. Without it, it is to hold at some time in the span.
    start, stop, scenario
        As for `peak`.

    Returns
    -------
    pandas.DataFrame
        The row `probability`, whose interval is its Monte Carlo error. With `at`, the row `value`
        has the quantity itself. Otherwise `first_time` says when the event first holds.
    """
    return _one(problem, result, "probability", event, (at, start, stop), scenario)


def peak(
    problem: Problem,
    result: Result,
    quantity: str,
    *,
    start: Any = None,
    stop: Any = None,
    scenario: Scenario | None = None,
) -> pd.DataFrame:
    """Return the size and the time of a quantity's peak, which are found in each draw.

    Parameters
    ----------
    problem, result
        As for `predict`.
    quantity
        A state, expression, learned term, parameter or observable, or a formula in those. An
        observable `y` is without noise, and `y_noisy` is a new measurement of it.
    start, stop
        The span: dates, or numbers on the model's clock. By default from t = 0 to the end of the
        data, or to `predict.until`.
    scenario
        A name under the config's `scenarios`, or a dict with the keys of such an entry.

    Returns
    -------
    pandas.DataFrame
        The rows `peak`, `peak_time` and `peak_at_edge`, with the columns of `questions.csv`.
        `estimate` is the median, and `lower` and `upper` are the 95% interval. If the data have
        dates, `date` is that of the time. A peak at the span's edge raises a warning. With several
        conditions, the index is (condition, measure).
    """
    return _one(problem, result, "peak", quantity, (None, start, stop), scenario)


def total(
    problem: Problem,
    result: Result,
    quantity: str,
    *,
    start: Any = None,
    stop: Any = None,
    scenario: Scenario | None = None,
    by: str | None = None,
) -> pd.DataFrame:
    """Return a quantity's total over a span.

    Parameters
    ----------
    problem, result, quantity, start, stop, scenario
        As for `peak`. A sum includes the counts dated `start` and `stop`.
    by
        `sum`, `integral` or `increase`. By default counts are summed, a running total gives its
        increase, and anything else is integrated over time.

    Returns
    -------
    pandas.DataFrame
        The row `total`. Its `by` and `note` say how it was added up.
    """
    return _one(problem, result, "total", quantity, (None, start, stop), scenario, by)


def averted(
    problem: Problem,
    result: Result,
    quantity: str,
    scenario: Scenario,
    *,
    start: Any = None,
    stop: Any = None,
    by: str | None = None,
) -> pd.DataFrame:
    """Return by how much a scenario lowers a quantity's total, draw by draw.

    Parameters
    ----------
    problem, result, quantity, start, stop, by
        As for `total`.
    scenario
        A name under the config's `scenarios`, or a dict such as `{"set": {"Rt": "Rt(t + 14)"}}`.

    Returns
    -------
    pandas.DataFrame
        The rows `averted`, `share_averted`, `probability_averted`, `baseline_total` and
        `scenario_total`. A scenario that raises the total averts a negative number.
    """
    return _one(problem, result, "averted", quantity, (None, start, stop), scenario, by)


def ask(problem: Problem, result: Result) -> pd.DataFrame:
    """Return the answers to the config's `questions`: the rows of the workflow's `questions.csv`.

    Parameters
    ----------
    problem
        From `load`.
    result
        As for `predict`.
    """
    problem, draws = _fitted_draws(problem, result, "ask")
    if not (asked := read_questions(problem._inputs, problem._config.document)):
        raise InputError("ask: the problem has no `questions`. Add some to its config.")
    tables = {}
    for label, inquiry in asked.items():
        tables[label] = _answered(draws, inquiry, stacklevel=3)
    return pd.concat(tables, names=["question"])


def _one(
    problem: Problem,
    result: Result,
    kind: str,
    text: str,
    times: tuple[Any, Any, Any],
    scenario: Scenario | None,
    by: str | None = None,
) -> pd.DataFrame:
    """Return the answer to one question. `times` are its `at`, `start` and `stop`."""
    problem, draws = _fitted_draws(problem, result, kind)
    call, inputs = Document(Path(kind), "", {}, {}), problem._inputs
    change = None if scenario is None else scenario_change(problem, scenario, call)
    if isinstance(scenario, Mapping):
        scenario = "; ".join(f"{name} = {x}" for name, x in scenario["set"].items())
    given = {
        key: x for key, x in ((kind, text), ("scenario", scenario), ("by", by)) if x is not None
    }
    entry = call.validate(QuestionEntry, as_written(given))
    when = [
        moment(call, key, x, draws.rows.origin)
        for key, x in zip(("at", "start", "stop"), times, strict=True)
    ]
    with call.at(()):
        inquiry = make_inquiry(draws.system.model, entry, when, change, inputs.until)
        require_reach(inputs, inquiry, draws.last)
        return _answered(draws, inquiry, stacklevel=4)


def _fitted_draws(problem: Problem, result: Result, caller: str) -> tuple[Problem, FittedDraws]:
    """Return the problem as it was fitted, and the draws behind its bands."""
    require_problem(problem, caller)
    with open_result(result, caller) as store:
        if not (best := answer_of(summarise_result(store, caller))):
            raise InputError(f"{caller}: {NO_ANSWER}")
        problem, free, last = as_stored(problem, store, caller)
        chains = store["unconstrained_posterior"].sizes["chain"]
        picked = np.asarray(store["expected"].to_dataset()["draw"])
        free = free.reshape(chains, -1, problem.dim)[:, picked].reshape(-1, problem.dim)
        system, inputs = with_fitted_effort(problem._system, store, free), problem._inputs
        seed = int(store.attrs.get("seed", inputs.seed))
    rows = problem._observations
    return problem, FittedDraws(
        system, rows, inputs.held_out, last, free, seed, best.status, best.origin
    )


def _answered(draws: FittedDraws, inquiry: Inquiry, stacklevel: int) -> pd.DataFrame:
    table, concerns = answer(draws, inquiry)
    for concern in concerns:
        warnings.warn(f"{concern.text} {concern.remedy}".strip(), stacklevel=stacklevel)
    if len(draws.system.conditions) > 1:
        return table.set_index(["condition", "measure"])
    return table.drop(columns="condition").set_index("measure")

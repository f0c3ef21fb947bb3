"""From what a user gives as a result to the fit that is its answer, and `udeuq.summary`."""

import csv
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from udeuq.api.caller import warn
from udeuq.config.settings import WIDER
from udeuq.errors import InputError
from udeuq.evaluation.serial import REFIT
from udeuq.methods import METHODS
from udeuq.problem.widening import wider_path
from udeuq.report.answer import Answer, choose_answer
from udeuq.results.answer import answer_table
from udeuq.results.summary import Summary
from udeuq.runtime.stores import open_store

GIVE = (
    "Give what `udeuq.fit` returned, the path of a <method>.nc, or a problem's folder of results."
)
NO_ANSWER = "this approximation failed its check, so it gives no answer. Fit with the method hmc."


def summary(result: xr.DataTree | str | Path) -> pd.DataFrame:
    """Return the estimates of a fit: the rows of the workflow's `answer.csv`.

    Parameters
    ----------
    result
        From `fit` or `load_result`, or a path that `load_result` takes.

    Returns
    -------
    pandas.DataFrame
        A row for each parameter and each expression that is constant in time, indexed by
        `quantity`. `status` is `exact` for converged chains, `unconverged` for other chains, and
        else `approximate`. An approximation that failed its check gives a warning and no rows.
    """
    with open_result(result, "summary") as store:
        fit = summarise_result(store, "summary")
    if not (answer := answer_of(fit)):
        warn(f"summary: {NO_ANSWER}")
    return estimates(fit, answer)


def estimates(fit: Summary, answer: Answer | None) -> pd.DataFrame:
    """Return the table of `answer.csv`, indexed by quantity."""
    chosen = answer and (answer.fit, answer.status, answer.origin)
    return answer_table(fit, chosen).set_index("quantity")


@contextmanager
def open_result(result: Any, caller: str) -> Iterator[Any]:
    """Yield the store that has a result's answer. A file is read lazily, and closed afterwards.

    A fit that gave way to one with errors that persist leads to that fit, with a warning.
    """
    if isinstance(result, str | Path):
        path = _store_at(Path(result).expanduser(), caller)
        try:
            store = open_store(path)
        except OSError:
            raise InputError(f"{caller}: {path} is no store of a fit. {GIVE}") from None
        store.encoding["source"] = str(path)
        with store, open_result(store, caller) as answering:
            yield answering
    elif wider := _second_fit(result):
        with open_result(wider, caller) as answering:
            yield answering
    else:
        yield result


def summarise_result(store: Any, caller: str) -> Summary:
    """Return all that tables and figures need of an open store."""
    require_store(store, caller)
    method = str(store.attrs["method"])
    return METHODS[method].presenter().summarise(method, store)


def require_store(given: Any, caller: str) -> None:
    """Refuse anything but the root of a fit's store."""
    if not is_store(given):
        raise InputError(f"{caller}: this {type(given).__name__} is no whole fit. {GIVE}")


def is_store(given: Any) -> bool:
    """Return whether this is the root of a fit's store."""
    return (
        isinstance(given, xr.DataTree)
        and given.attrs.get("method") in METHODS
        and {"unconstrained_posterior", "expected", "observed_data"} <= given.children.keys()
    )


def answer_of(fit: Summary) -> Answer | None:
    """Return a fit with its status, or None if it is an approximation that failed its check."""
    answer = choose_answer([fit], {fit.method: METHODS[fit.method].presenter()})
    problem = str(fit.attrs.get("problem", ""))
    return answer and answer._replace(problem=problem if problem.endswith(WIDER) else "")


def _store_at(path: Path, caller: str) -> Path:
    """Return the store that a path names. A problem's folder names that of its answer."""
    if path.is_file():
        return path
    if not path.is_dir():
        raise InputError(f"{caller}: there is no file {path}. {GIVE}")
    if (table := path / "answer_series.csv").is_file():
        with table.open(encoding="utf-8", newline="") as file:
            source = next(csv.DictReader(file), {}).get("source", "")
        method, _, other = source.partition(" of ")
        store = (wider_path(path.resolve()) if other else path) / f"{method}.nc"
        if method in METHODS and store.is_file():
            return store
    stores = [x for name in METHODS if (x := path / f"{name}.nc").is_file()]
    remedy = f"Give one of its stores, such as {stores[0]}." if stores else GIVE
    raise InputError(f"{caller}: the folder {path} has no answer. {remedy}")


def _second_fit(store: Any) -> Path | None:
    """Return the store of the fit that this one gave way to, if it lies where a run left it."""
    if not (name := getattr(store, "attrs", {}).get(REFIT)):
        return None
    doubt = "This fit's residuals are correlated, so its bands are too narrow."
    if source := getattr(store, "encoding", {}).get("source"):
        first = Path(source).resolve()
        if (second := wider_path(first.parent) / first.name).is_file():
            warn(f"{doubt} Its second fit, {name}, is used in its place.")
            return second
    warn(f"{doubt} Use {name}.")
    return None

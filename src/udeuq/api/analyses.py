"""`udeuq.formulas`, `design`, `forecast`, `profile` and `calibrate`: sections of a config."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from udeuq.api.answer import NO_ANSWER, answer_of, open_result, require_store, summarise_result
from udeuq.api.findings import (
    CalibrationFindings,
    DesignFindings,
    Files,
    ForecastFindings,
    FormulaFindings,
    ProfileFindings,
    read_table,
)
from udeuq.api.fitting import fit
from udeuq.api.loading import as_written
from udeuq.api.problem import Problem, require_problem
from udeuq.api.settings import with_sections
from udeuq.api.stored import as_stored
from udeuq.api.study import check_analysis, run_analysis
from udeuq.config.document import parse_document
from udeuq.config.fields import override
from udeuq.config.settings import DEFAULT_METHODS
from udeuq.errors import InputError
from udeuq.methods import METHODS
from udeuq.model.extrapolation import why_no_forecast
from udeuq.report.section import Section
from udeuq.results import agreement

Given = xr.DataTree | str | Path | None


def formulas(
    problem: Problem,
    result: Given = None,
    term: str | Sequence[str] | None = None,
    *,
    seed: int | None = None,
    progress: bool = True,
    **keys: Any,
) -> FormulaFindings:
    """Find the formulas that the data support in place of a learned term, and weigh them.

    Parameters
    ----------
    problem
        From `define` or `load`. One from `load` brings its config's section `formulas`.
    result
        Its fit: from `fit`, or a path that `load_result` takes. By default it is fitted first.
    term
        The networks or functions to replace. By default all.
    seed
        By default the result's.
    progress
        Whether to say how far it is.
    keys
        The other keys of the section `formulas`, such as `library` and `max_terms`.
    """
    require_problem(problem, "formulas")
    if term is None and not problem._inputs.settings.section("formulas"):
        term = _learned(problem, "formulas")
    given = _sections("formulas", keys, term=term)
    section, files = _of_fit("formulas", "formulas", problem, result, given, seed, progress)
    text = ("output", "formula", "term")
    tables = ("formulas.csv", "formulas/terms.csv", "formulas/candidates.csv")
    ranked, terms, candidates = (read_table(files[Path(x)], *text) for x in tables)
    model = parse_document(Path("model"), files[Path("formulas/model.yaml")].decode()).data
    return FormulaFindings(section, files, ranked, terms, candidates, model)


def design(
    problem: Problem,
    result: Given = None,
    target: str | Sequence[str] | None = None,
    *,
    add: int | None = None,
    times: Any = None,
    seed: int | None = None,
    progress: bool = True,
    **keys: Any,
) -> DesignFindings:
    """Choose the feasible measurements that are expected to tell most about a target.

    Parameters
    ----------
    problem
        From `define` or `load`, which bring any section `design`. One without data is designed
        under its prior.
    result
        Its fit: from `fit`, or a path that `load_result` takes. By default it is fitted first.
    target
        Parameters, expressions of them and learned terms; or `"formulas"`. By default all
        parameters and terms.
    add
        How many measurements; by default 5.
    times
        Those that are feasible: a list of times or dates, or a dict with `start`, `stop` and
        `count`.
    seed
        By default the result's, or else the problem's.
    progress
        Whether to say how far it is.
    keys
        The other keys of the section `design`, such as `conditions` and `observables`; and for the
        target `"formulas"`, the keys of that section, as in `formulas={"max_terms": 3}`.
    """
    require_problem(problem, "design", needs_data=False)
    inputs, search = problem._inputs, keys.pop("formulas", {})
    given = _sections("design", keys, target=target, add=add, times=times)
    if (
        search or as_written(target) in ("formulas", ["formulas"])
    ) and not inputs.settings.lacks_data:
        if not inputs.settings.section("formulas"):
            search = {"term": _learned(problem, "design"), **search}
        given["formulas"] = search
    if not inputs.settings.lacks_data:
        section, files = _of_fit("design", "design", problem, result, given, seed, progress)
    elif result is not None:
        raise InputError("design: the problem has no data, so it has no fit. Leave out `result`.")
    else:
        inputs = with_sections(problem, given, seed, "design")
        check_analysis("design", problem, inputs, "design")
        section, files = run_analysis("design", problem, inputs, {}, progress)
    text = ("condition", "observable", "quantity", "against", "source")
    tables = ("design.csv", "design/gains.csv", "design/bands.csv")
    chosen, gains, bands = (read_table(files[Path(x)], *text) for x in tables)
    return DesignFindings(section, files, _with_dates(chosen), gains, bands)


def forecast(
    problem: Problem,
    result: Given = None,
    horizon: float | None = None,
    origins: Any = None,
    *,
    seed: int | None = None,
    progress: bool = True,
    **keys: Any,
) -> ForecastFindings:
    """Forecast from the end of the data; or from earlier origins, and score those forecasts.

    Each origin is fitted afresh to what was known then, and checks its own residuals.

    Parameters
    ----------
    problem
        From `define` or `load`. One from `load` brings its config's section `forecast`.
    result
        A fit whose method, settings and seed each origin takes. Its draws play no part. By default
        they are the problem's.
    horizon
        How far past each origin, in the unit of time: days, if the data have dates.
    origins
        `"last"`, which is the default; or for a backtest `"all"`, or a list of times or dates.
    seed
        By default the result's, or else the problem's.
    progress
        Whether to say how far it is.
    keys
        The other keys of the section `forecast`, such as `every`; `methods`; and a method's keys
        under its name, as in `hmc={"warmup": 500}`.
    """
    require_problem(problem, "forecast")
    listed = {"methods": keys.pop("methods")} if "methods" in keys else {}
    given = _sections("forecast", keys, horizon=horizon, origins=origins) | listed
    if result is not None:
        with open_result(result, "forecast") as store:
            require_store(store, "forecast")
            given = override(_as_fitted(problem, store), given)
            seed = store.attrs["seed"] if seed is None else seed
    inputs, rows = with_sections(problem, given, seed, "forecast"), problem._observations
    if reason := why_no_forecast(inputs.model, float(rows.time.max())):
        raise InputError(f"forecast: {reason}")
    check_analysis("forecast", problem, inputs, "forecast")
    section, files = run_analysis("forecast", problem, inputs, {}, progress)
    text = ("location", "observable", "condition", "error")
    tables = ("forecasts.csv", "forecast/scores.csv", "forecast/fits.csv")
    quantiles, scores, fits = (_with_dates(read_table(files[Path(x)], *text)) for x in tables)
    # Threads share one clock, so an origin's time would count that of the others.
    return ForecastFindings(section, files, quantiles, scores, fits.drop(columns="cpu_seconds"))


def profile(
    problem: Problem,
    result: Given = None,
    parameters: str | Sequence[str] | None = None,
    *,
    seed: int | None = None,
    progress: bool = True,
    **keys: Any,
) -> ProfileFindings:
    """Trace profile likelihoods, which show whether the data alone bound each parameter.

    Parameters
    ----------
    problem
        From `define` or `load`. One from `load` brings its config's section `profile`.
    result
        Its fit, which says whether the errors persist. By default it is fitted first. The profiles
        start from the best fits of the problem's ensemble.
    parameters
        Those to profile. By default all that the model lists.
    seed
        By default the result's.
    progress
        Whether to say how far it is.
    keys
        The other keys of the section `profile`, such as `level`; and the ensemble's under its
        name, as in `ensemble={"starts": 64}`.
    """
    require_problem(problem, "profile")
    model = problem._inputs.model
    if parameters is None and not problem._inputs.settings.section("profile"):
        parameters = [x for x in model.parameters if x not in model.hyperparameters]
        if not parameters:
            raise InputError("profile: the model lists no `parameters`. Add the one to profile.")
    given = _sections("profile", keys, parameters=parameters) | {"methods": ["ensemble"]}
    section, files = _of_fit("profile", "profile", problem, result, given, seed, progress)
    intervals, points = (
        read_table(files[Path(f"profile/{x}.csv")], "parameter") for x in ("intervals", "points")
    )
    return ProfileFindings(section, files, intervals.set_index("parameter"), points)


def calibrate(
    problem: Problem,
    result: Given = None,
    replicates: int | None = None,
    *,
    seed: int | None = None,
    progress: bool = True,
    **keys: Any,
) -> CalibrationFindings:
    """Fit data sets that are simulated like the problem's, and count how often the bands hold.

    Parameters
    ----------
    problem
        From `define` or `load`. One from `load` brings its config's section `calibration`.
    result
        Its fit, whose method and settings are tested, with any errors that persist. By default it
        is fitted first.
    replicates
        How many data sets; by default 50. Each costs a fit.
    seed
        By default the result's.
    progress
        Whether to say how far it is.
    keys
        The other keys of the section `calibration`, such as `methods` and `variants`; and a
        method's keys under its name, as in `hmc={"warmup": 500}`.
    """
    require_problem(problem, "calibrate")
    given = _sections("calibration", keys, replicates=replicates)
    section, files = _of_fit("calibration", "calibrate", problem, result, given, seed, progress)
    text = ("method", "quantity", "verdict")
    return CalibrationFindings(
        section, files, read_table(files[Path("calibration/coverage.csv")], *text)
    )


def _learned(problem: Problem, caller: str) -> list[str]:
    """Return the terms that a problem learns, and refuse one that has none."""
    if not (terms := [name for name, x in problem._inputs.model.learned_terms.items() if x.size]):
        raise InputError(f"{caller}: the model learns no term. Add a network or a function.")
    return terms


def _sections(name: str, keys: Mapping[str, Any], **named: Any) -> dict[str, Any]:
    """Return a call's keywords as sections of a config: the analysis's own, and the methods'."""
    own = {key: x for key, x in keys.items() if key not in METHODS}
    own |= {key: x for key, x in named.items() if x is not None}
    return {name: own} | {key: x for key, x in keys.items() if key in METHODS}


def _of_fit(
    name: str,
    caller: str,
    problem: Problem,
    result: Given,
    given: dict[str, Any],
    seed: int | None,
    progress: bool,
) -> tuple[Section, Files]:
    """Do an analysis of the model that a result has, which may have errors that persist."""
    if result is None:
        # A mistake in the keys is refused before the fit, which may be long.
        check_analysis(name, problem, with_sections(problem, given, seed, caller), caller)
        result = _first_fit(problem, given, seed, progress)
    with open_result(result, caller) as store:
        require_store(store, caller)
        problem = as_stored(problem, store, caller)[0]
        if not agreement.has_same_data(problem._inputs.model, problem._observations, store):
            raise InputError(
                f"{caller}: the result was fitted to other data. Give the problem that was fitted."
            )
        given = override(_as_fitted(problem, store), given)
        inputs = with_sections(
            problem, given, store.attrs["seed"] if seed is None else seed, caller
        )
        check_analysis(name, problem, inputs, caller)
        # Only these two read the draws.
        stores = {str(store.attrs["method"]): store} if name in ("formulas", "design") else {}
        if stores and not answer_of(summarise_result(store, caller)):
            raise InputError(f"{caller}: {NO_ANSWER}")
        return run_analysis(name, problem, inputs, stores, progress)


def _first_fit(
    problem: Problem, given: Mapping[str, Any], seed: int | None, progress: bool
) -> xr.DataTree:
    """Return the default fit; or of the methods that the config lists, the first with chains."""
    settings = problem._inputs.settings
    method = next((x for x in settings.methods if METHODS[x].markov), settings.methods[-1])
    keys = dict(given.get(method, {}))
    if method != "ensemble" and "ensemble" in settings.methods:
        keys["ensemble"] = given.get("ensemble", {})
    return fit(problem, method, seed, progress=progress, **keys)


def _as_fitted(problem: Problem, store: xr.DataTree) -> dict[str, Any]:
    """Return the sections by which a fit's method and its settings differ from the problem's."""
    settings, method = problem._inputs.settings, str(store.attrs["method"])
    own = settings.section(method).model_dump(mode="json")
    stored = json.loads(store.attrs["settings"]).get(method, {})
    sections: dict[str, Any] = {method: {k: x for k, x in stored.items() if own.get(k, x) != x}}
    if method not in (settings.methods if settings.chose_methods else DEFAULT_METHODS[-1:]):
        sections["methods"] = [method]
    return sections


def _with_dates(table: pd.DataFrame) -> pd.DataFrame:
    """Return the table with dates in place of their text. Times that are numbers stay so."""
    names = table.select_dtypes(exclude="number").columns.intersection(["origin", "date"])
    return table.assign(**{x: pd.to_datetime(table[x], format="ISO8601") for x in names})

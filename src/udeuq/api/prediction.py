"""`udeuq.predict`: the model solved under a fit's draws."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd
import xarray as xr

from udeuq.analyses.scenarios.settings import ScenarioEntry, entries, read_entry, read_scenario
from udeuq.analyses.scenarios.solve import ChangedSystem
from udeuq.api.loading import as_file, as_written
from udeuq.api.problem import Problem, model_times, require_problem, warn_of_failures
from udeuq.api.stored import as_fitted
from udeuq.config.document import Document
from udeuq.data.clock import elapsed, to_moment
from udeuq.data.new_inputs import read_new_inputs
from udeuq.errors import InputError, suggest
from udeuq.evaluation.bands import evenly
from udeuq.model.changes import Change, read_change
from udeuq.model.extrapolation import beyond_the_data, overreaches, why_no_forecast
from udeuq.model.families import FAMILIES
from udeuq.results.checked import CheckedSolver
from udeuq.results.error_forecast import ErrorForecast
from udeuq.runtime.streams import stream

DIMS = ("draw", "condition", "time")
CALL = Document(Path("predict"), "", {}, {})


def predict(
    problem: Problem,
    result: xr.DataTree | str | Path,
    times: Any,
    set: Mapping[str, float | str] | None = None,
    *,
    start: Any = None,
    stop: Any = None,
    draw: Mapping[str, str] | None = None,
    scenario: str | Mapping[str, Any] | None = None,
    inputs: str | Path | pd.DataFrame | None = None,
    new_subjects: bool = False,
    draws: int | None = None,
    seed: int = 1,
) -> xr.Dataset:
    """Solve the model under a fit's draws. A failed solve is NaN, and raises a warning.

    Parameters
    ----------
    problem
        The one that was fitted, or a new experiment on its model: other data, inputs, constants,
        initial states, conditions or events. Learned terms and `t_last` keep the scales of the
        fit's data. A problem that would give the draws another meaning is refused.
    result
        From `fit`, or the path of a workflow's `<method>.nc`.
    times
        Shape (time,). Dates, or numbers on the model's clock, which is 0 at the data's origin.
    set
        Other values for constants, parameters, learned terms, inputs, expressions and states.
        Each is a number, or an expression in which names have their unchanged values, such as
        `{"beta": "0.7 * beta"}` or `{"Rt": "Rt(t + 14)"}`. Two calls use the same draws, so their
        difference is paired.
    start, stop
        When `set` begins and ceases to hold, each given as `times` are. By default it always
        holds. A state is set once, at `start`.
    draw
        The distribution of each uncertain value that `set` uses, such as
        `{"effect": "beta(6, 4)"}`. Each of the fit's draws gets its own value.
    scenario
        A name under the config's `scenarios`, or a dict with the keys of such an entry. It takes
        the place of `set`, `start`, `stop` and `draw`.
    inputs
        A table or its path, with times and a new series of any of the model's inputs. In every
        condition, that takes over from its first time on. If this is before the last fitted row,
        it is a new experiment: the data say nothing of its process noise or persistent errors.
    new_subjects
        Whether each condition is a new subject with that subject's covariates and doses. Each
        draw then takes its parameters `per: condition` afresh from that draw's population.
    draws
        How many to use, evenly spaced. By default all, chain after chain.
    seed
        For the noise, for `draw` and for new subjects.

    Returns
    -------
    xarray.Dataset
        Over (draw, condition, time): each state, learned term and expression; each observable
        `y` without noise, as `y_expected` if something else has its name; and `y_noisy`. `time`
        is as given. The coordinate `t` is the model's clock, and `date` is there if the data
        have dates. What a change draws is over (draw,).
    """
    require_problem(problem, "predict")
    problem, free, last = as_fitted(problem, result)
    model, rows = problem._system.model, problem._observations.joined(problem._inputs.held_out)
    coords = _clock(times, rows.origin, rows.time.max())
    if draws is not None:
        if not isinstance(draws, int | np.integer) or draws < 1:
            raise InputError(f"predict: draws is {draws!r}. Give a whole number, 1 or more.")
        free = free[evenly(len(free), draws)]
    if new_subjects:
        if not model.subjects.variations:
            raise InputError("predict: `new_subjects` needs a parameter with `per: condition`.")
        free = model.subjects.redraw(free, stream(seed, "new subjects"))
    when, is_new = coords["t"][1], new_subjects
    if inputs is not None:
        problem, first = _with_inputs(problem, inputs, last)
        is_new |= first < last
    for note in beyond_the_data(model, last, float(when.max())):
        warnings.warn(note, stacklevel=2)
    change = _change(problem, set or {}, start, stop, draw or {}, scenario)
    drawn: dict[str, Any] = {}
    system = problem._with_values({} if change else set or {}, when)
    solver = CheckedSolver(system, rows, when, model.quantities, onwards=True)
    solved, doubt = solver(free), solver.settled.doubt
    if change and change.start > when.max():
        warnings.warn(
            f"The change begins at t = {change.start:g}, after the last of `times`.", stacklevel=2
        )
    elif change:
        with CALL.at(("set",)):
            changed = ChangedSystem(system, change, free, seed)
            solver = changed.solver(rows, when, onwards=True)
            solved = changed.joined(solver(changed.free), solved, when)
        doubt = doubt or solver.settled.doubt
        drawn = {name: ("draw", x) for name, x in changed.drawn.items()}
        for beyond in overreaches(model, change, last, float(when.max())):
            if beyond.remedy:
                warnings.warn(" ".join(beyond), stacklevel=2)
    curves, arguments, status = solved
    warn_of_failures(status, doubt)
    # A term that is set to a number before the data end plays no part after them.
    lasting = change and change.start <= last and change.stop == math.inf
    replaced = [k for k, x in (set or {}).items() if lasting and _is_number(x)]
    if when.max() > last and (reason := why_no_forecast(model, last, replaced)):
        warnings.warn(reason, stacklevel=2)
        curves, arguments = jax.tree.map(lambda x: np.where(when > last, np.nan, x), solved[:2])
    # The data say nothing of the persistent error of a new subject or experiment.
    known = problem._observations.subset(slice(0 if is_new else None))
    errors = ErrorForecast(problem._system, known, free)
    for name, args in arguments.items():
        family, rng = model.observables[name].family, stream(seed, "predict", name)
        curves[_vacant(name, "_expected", curves)] = FAMILIES[family].centre(*args)
        noisy = errors.sample(name, args, when, rng)
        curves[_vacant(f"{name}_noisy", "_", {*curves, *arguments})] = noisy
    coords |= {"draw": np.arange(len(free)), "condition": list(system.conditions)}
    coords = {key: x for key, x in coords.items() if key not in curves}
    return xr.Dataset({name: (DIMS, x) for name, x in curves.items()} | drawn, coords)


def _with_inputs(problem: Problem, table: Any, last: float) -> tuple[Problem, float]:
    """Return the problem under a table's series of inputs, and the time at which they begin."""
    system, data = problem._system, problem._inputs.settings.data
    with CALL.at(("inputs",)), as_file(table) as path:
        series = read_new_inputs(path, data, system.model, problem._observations.origin)
    first = min(float(times[0]) for times, _ in series.values())
    conditions = {label: x.with_inputs(series) for label, x in system.conditions.items()}
    system = replace(system.unconditioned() if first < last else system, conditions=conditions)
    return replace(problem, _system=system), first


def scenario_change(problem: Problem, scenario: Any, call: Document) -> Change:
    """Return the change of a scenario, given by its name in the config or as such an entry."""
    if isinstance(scenario, Mapping):
        entry = call.validate(ScenarioEntry, as_written(scenario), ("scenario",))
        return read_entry(problem._inputs, call, entry, ("scenario",))
    if not isinstance(scenario, str) or scenario not in entries(problem._inputs):
        known = entries(problem._inputs)
        remedy = (
            suggest(str(scenario), known) if known else 'Give one like {"set": {"k": "k / 2"}}.'
        )
        raise InputError(f"{call.path}: no scenario is called '{scenario}'. {remedy}")
    return read_scenario(problem._inputs, problem._config.document, scenario)


def _change(
    problem: Problem,
    given: Mapping[str, Any],
    start: Any,
    stop: Any,
    draw: Mapping[str, str],
    scenario: Any,
) -> Change | None:
    """Return the change that the call asks for, or None if it only sets numbers from t = 0."""
    model, timed = problem._system.model, start is not None or stop is not None
    if scenario is not None:
        if given or timed or draw:
            raise InputError(
                "predict: `scenario` brings its own set, start, stop and draw. Remove them."
            )
        return scenario_change(problem, scenario, CALL)
    if timed and not given:
        raise InputError("predict: `start` and `stop` say when `set` holds. Give `set` too.")
    plain = {*model.constants, *model.initial, *model.subjects.labels}
    if model.process:  # its paths are drawn under the fitted values, and only then changed
        plain = set()
    if not (timed or draw) and all(name in plain and _is_number(x) for name, x in given.items()):
        return None
    origin = problem._observations.origin
    first, last = moment(CALL, "start", start, origin), moment(CALL, "stop", stop, origin)
    first, last = first or 0.0, math.inf if last is None else last
    if last <= first:
        raise InputError("predict: `stop` is not after `start`. Give a later time.")
    texts = {}
    for name, x in given.items():
        if not isinstance(x, str) and (not _is_number(x) or math.isnan(x)):
            raise CALL.error(("set", name), f"{x!r} is no number or expression. Give one.")
        texts[str(name)] = x if isinstance(x, str) else repr(float(x))
    return read_change(model, texts, first, last, CALL, ("set",), as_written(draw))


def _is_number(value: Any) -> bool:
    try:
        float(value)
    except (TypeError, ValueError):
        return False
    return True


def moment(call: Document, key: str, given: Any, origin: str) -> float | None:
    """Return a call's argument `key`, which may be a date, on the model's clock."""
    if given is None:
        return None
    with call.at((key,)):
        if np.ndim(given):
            raise InputError("this is a list. Give one time.")
        numeric = np.asarray(given).dtype.kind in "iuf"
        time = float(given) if numeric else elapsed(to_moment(origin), to_moment(str(given)))
        if not time >= 0:
            raise InputError(
                f"this is not at or after t = 0, which is {origin}. Give a later time."
            )
    return time


def _vacant(name: str, suffix: str, taken: Any) -> str:
    """Return `name`, lengthened by `suffix` and then by underscores until it is not taken."""
    return _vacant(name + suffix, "_", taken) if name in taken else name


def _clock(times: Any, origin: str, last: float) -> dict[str, Any]:
    """Return the coordinates of the result: `time` as given, `t` and perhaps `date`."""
    given, zero = np.atleast_1d(np.asarray(times)), to_moment(origin)
    if given.dtype.kind in "MOU" and given.ndim == 1:
        moments = [to_moment(str(x)) for x in given]
        when = model_times([elapsed(zero, x) for x in moments], origin)
    else:
        moments, when = [], model_times(given, origin)
        if not isinstance(zero, datetime) and last < zero <= when.min():
            warnings.warn(
                f"Times count from the origin {origin}, and the data end at t = {last:g}. For a "
                f"time on the table's clock, subtract {origin}.",
                stacklevel=3,
            )
    coords: dict[str, Any] = {"time": when, "t": ("time", when)}
    if isinstance(zero, datetime):
        dates = np.datetime64(zero, "ms") + np.round(when * 86_400_000).astype("timedelta64[ms]")
        coords |= {"date": ("time", dates), "time": dates if moments else when}
    return coords

"""From any method's free vectors to its finished store."""

import json
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache, partial
from importlib.metadata import version
from operator import call
from pathlib import Path
from typing import Any

import h5netcdf
import numpy as np
import xarray as xr

from udeuq.data.holdout import is_held_out
from udeuq.data.observations import Observations
from udeuq.engines.system import System
from udeuq.model.against import read_against
from udeuq.model.extrapolation import beyond_the_data
from udeuq.model.symbolic import Model
from udeuq.problem.accuracy import describe_changes
from udeuq.problem.build import truth_system
from udeuq.problem.inputs import ALGORITHM_VERSION, Inputs
from udeuq.problem.prepared import Prepared
from udeuq.results.checked import CheckedSolver
from udeuq.results.convergence import Diagnoser
from udeuq.results.error_forecast import ErrorForecast
from udeuq.results.held_out import held_out_scores
from udeuq.results.learned import learned_groups, prior_groups
from udeuq.results.pointwise import add_pointwise
from udeuq.results.population import affordable_draws, most_times, population_groups, write_subjects
from udeuq.results.process import process_groups, with_fitted_effort
from udeuq.results.resolution import resolution_notes
from udeuq.results.rounding import LARGE, round_group
from udeuq.results.row_bands import row_labels, trials_groups
from udeuq.results.series import extend_grid, series_group
from udeuq.results.trajectories import (
    in_blocks,
    scalars,
    time_grid,
    times_between,
    trajectory_groups,
    varying,
)
from udeuq.results.truth import truth_group
from udeuq.runtime.stores import add_groups, editing, open_store, put_rows
from udeuq.runtime.threads import spread

PACKAGES = ("udeuq", "jax", "jaxlib", "numpy", "scipy", "optax", "numpyro", "diffrax")
VALUES_AT_ONCE = 2**20


def complete_store(
    path: Path,
    inputs: Inputs,
    prepared: Prepared,
    method: str,
    is_markov: bool,
    more_groups: Callable[..., dict[str, xr.Dataset]],
    attrs: dict[str, Any],
) -> None:
    """Add all that follows from the draws to a store that has `unconstrained_posterior`."""
    observations, model = prepared.observations, inputs.model
    fitted, everything = prepared.system, observations.joined(inputs.held_out)
    times = time_grid(everything, inputs.until, observations.time.max(), most_times(model))
    wanted = affordable_draws(fitted, times, inputs.settings.predict.draws)
    with open_store(
        path, "unconstrained_posterior", "convergence", "particles", "lineages"
    ) as store:
        every = store["unconstrained_posterior"].to_dataset()["free"]
        chains, length = every.shape[:2]
        count = min(length, -(-wanted // chains))
        picked = np.linspace(0, length - 1, count).round().astype(int)
        # Chains that ran until they converged have been judged already.
        markov = every.to_numpy() if is_markov and "convergence" not in store.children else None
        nested = "superchains" in every.attrs
        free = every[:, picked].to_numpy().reshape(-1, model.dim)
        coords = {"chain": every["chain"].values, "draw": picked}
        notes = json.loads(store.attrs.get("notes", "[]"))
        fitted = with_fitted_effort(fitted, store, free)
    system = replace(fitted, conditions={**fitted.conditions, **inputs.scenarios()})

    listed = times
    times, scheduled, on_grid = extend_grid(everything, times, len(system.conditions))
    times = np.union1d(times, times_between(listed))
    drawn_only = np.setdiff1d(times, listed).tolist()
    attrs = attrs | ({"drawn_only": json.dumps(drawn_only)} if drawn_only else {})
    axes: dict[str, Any] = {**coords, "condition": list(system.conditions), "time": times}
    curves = len(free) * len(system.conditions) * (len(varying(model)) + len(model.observables))
    is_large = curves * len(times) + 2 * chains * length * len(observations) > LARGE
    checked, seed = CheckedSolver(system, scheduled, times), inputs.seed
    seen, groups = times <= observations.time.max(), dict[str, xr.Dataset]()
    notes += beyond_the_data(model, float(observations.time.max()), float(times[-1]))

    def add_curves(errors: ErrorForecast) -> None:
        quantities, arguments, status = solved = checked(free)
        system, ahead = checked.settled.system, errors.on_grid(arguments, times)
        groups.update(trajectory_groups(model, quantities, arguments, ahead, axes, seed))
        groups.update(process_groups(system, scheduled, free, solved, axes, groups["variance"]))
        attrs.update(_solver_attrs(checked, attrs), failed_predictions=np.count_nonzero(status))
        ends = [quantities[x][status != 0, :, -1] for x in model.initial]
        lost = np.any(~np.isfinite(ends), (0, 1))
        attrs["failed_conditions"] = json.dumps(np.array(axes["condition"])[lost].tolist())
        if truth := truth_system(inputs, system.engine.name) if inputs.truth else None:
            true, about = truth_group(truth, model, observations, times)
            groups["truth"] = true.reindex(condition=axes["condition"])
            attrs.update(about)
        paths = {x: quantities[x][:, : len(fitted.conditions), seen] for x in model.initial}
        if against := read_against(model, inputs.settings.predict.against):
            attrs["against"] = json.dumps(against)
        groups.update(learned_groups(system, truth, free, paths, times[seen], coords, against))
        groups.update(prior_groups(system, groups, times, seen, seed))
        groups.update(trials_groups(model, arguments, axes))
        if is_large:
            # `agreement.py` works out the learned terms again from the stored states.
            exact = [*model.initial, *model.outputs] if model.outputs else []
            round_group(groups["trajectories"], exact)
            round_group(groups["expected"])

    def add_predictions() -> None:
        add_curves(errors := ErrorForecast(fitted, observations, free))
        system = checked.settled.system
        onwards = replace(fitted, engine=system.engine)  # for times past the data
        notes.extend(resolution_notes(fitted, free, times[seen]))
        if markov is not None:
            groups["convergence"] = Diagnoser(fitted, observations, nested)(markov)
        groups.update(population_groups(onwards, observations, free, times, seed))
        if not on_grid:
            groups["series"] = series_group(system, everything, times[-1], free, errors, seed)
        labels = row_labels(onwards, everything, free, errors, seed)
        is_held = is_held_out(everything, observations)
        groups["observed_data"] = data_group(model, observations, labels, ~is_held)
        if inputs.held_out:
            scores = held_out_scores(onwards, everything, observations, free, errors)
            later = data_group(model, inputs.held_out, labels, is_held)
            groups["held_out_data"] = later.assign(scores)

    # Only the first touches the store. On a second core, it solves while the other is traced.
    pointwise = partial(add_pointwise, path, fitted, observations, free, seed, is_large)
    tasks: list[Any] = [pointwise, add_predictions]
    by_row, _ = spread(call, tasks)
    groups |= dict.fromkeys(by_row, xr.Dataset(coords=groups["observed_data"].coords))
    system = checked.settled.system
    groups |= more_groups(inputs, prepared, path, checked.unchecked(system), axes)
    posterior: dict[str, Any] = {"chain": coords["chain"], "draw": np.arange(length)}
    if len(system.conditions) > 1:
        posterior["condition"] = axes["condition"]
    add_groups(path, groups | {"posterior": xr.Dataset(coords=posterior)})
    with editing(path) as file:
        file.attrs.update(attrs | _provenance(inputs, method, prepared, notes))
        _write_posterior(file, system, is_large)


def predicted_draws(path: Path) -> np.ndarray:
    """Return the free vectors `[draw, dim]` that a store's bands were solved for."""
    with open_store(path) as store:
        free = store["unconstrained_posterior"].to_dataset()["free"]
        picked = free.isel(draw=store["expected"].to_dataset()["draw"].to_numpy())
        return picked.to_numpy().reshape(-1, free.sizes["free_index"])


def _solver_attrs(checked: CheckedSolver, attrs: dict[str, Any]) -> dict[str, str]:
    """Return what the check of the predictions adds to the fit's own, which is in `attrs`."""
    (system, doubt), added = checked.settled, {}
    if change := describe_changes(checked.first.engine.solver, system.engine.solver):
        said = f"For the predictions, the solver was tightened {change}."
        added["solver_tightened"] = f"{attrs.get('solver_tightened', '')} {said}".lstrip()
    if doubt and "solver_doubt" not in attrs:
        added["solver_doubt"] = json.dumps(doubt)
    return added


def data_group(
    model: Model, rows: Observations, more: Mapping[str, np.ndarray] | None = None, own: Any = None
) -> xr.Dataset:
    """Return the rows as a store's group of data. Of each of `more` labels, they `own` a part."""
    labels = {
        "time": rows.time,
        "condition": np.array(list(model.conditions))[rows.condition],
        "observable": np.array(list(model.observables))[rows.observable],
        "censoring": rows.censoring,
        **{name: x[own] for name, x in (more or {}).items()},
    }
    coords = {name: ("observation", x) for name, x in labels.items()}
    return xr.Dataset({"value": ("observation", rows.value)}, coords)


def _write_posterior(file: h5netcdf.File, system: System, is_large: bool) -> None:
    """Write the group `posterior`: every draw's natural values, a block at a time."""
    model, source = system.model, file["unconstrained_posterior/free"]
    sizes = dict(zip(("chain", "draw"), source.shape, strict=False))
    natural, step = in_blocks(partial(scalars, system), 256), VALUES_AT_ONCE // model.dim
    by_subject: list[dict[str, np.ndarray]] = []
    for chain in range(sizes["chain"]):
        for first in range(0, sizes["draw"], step):
            where = (chain, slice(first, min(first + step, sizes["draw"])))
            free = source[where]
            named = natural(free)
            for name in filter(named.__contains__, [*model.parameters, *model.expressions]):
                role = "parameter" if name in model.parameters else "expression"
                shape = sizes | dict(zip(["condition"], named[name].shape[1:], strict=False))
                put_rows(file, f"posterior/{name}", shape, where, named[name], role=role)
            for name, term in model.learned_terms.items():
                if term.size:
                    path, shape = f"posterior/{name}_weights", {f"{name}_weights_index": term.size}
                    weights = free[:, model.weight_slices[name]]
                    put_rows(file, path, sizes | shape, where, weights, role="weights")
            by_subject.append({name: named[name] for name in model.subjects.variations})
    write_subjects(file, model, sizes, by_subject, is_large)


@cache
def _versions() -> str:
    return json.dumps({name: version(name) for name in PACKAGES})


def _provenance(
    inputs: Inputs, method: str, prepared: Prepared, notes: list[str]
) -> dict[str, Any]:
    observations = prepared.observations
    notes = [*notes, *inputs.model.notes, *observations.notes, prepared.fallback]
    notes += inputs.settings.section(method).notes
    return {
        "problem": inputs.name,
        "method": method,
        "seed": inputs.seed,
        "settings": inputs.settings.model_dump_json(include={"solver", "predict", method}),
        "model": inputs.model.text,
        "canonical": inputs.model.canonical,
        "labels": json.dumps(dict(inputs.model.labels)),
        "algorithm": ALGORITHM_VERSION,
        "data": observations.source,
        "origin": observations.origin,
        "dim": inputs.model.dim,
        "engine": prepared.system.engine.name,
        "versions": _versions(),
        "notes": json.dumps(list(filter(None, notes))),
    }

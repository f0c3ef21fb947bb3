"""From any method's free vectors to its finished store."""

import json
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import h5netcdf
import numpy as np
import xarray as xr

from udeuq.data.observations import DEFAULT_CONDITION
from udeuq.engines.system import System
from udeuq.runtime.stores import add_group, extend_store, open_store, put_rows
from udeuq.stages.build import truth_system
from udeuq.stages.diagnose import convergence_group
from udeuq.stages.layout import Layout
from udeuq.stages.learned import learned_groups
from udeuq.stages.prepare import Prepared, load_prepared
from udeuq.stages.trajectories import in_blocks, scalars, solve_draws, time_grid, trajectory_groups
from udeuq.stages.truth import truth_group

PACKAGES = ("udeuq", "jax", "jaxlib", "numpy", "scipy", "optax", "numpyro", "diffrax")
VALUES_AT_ONCE = 2**20


def predict(layout: Layout, method: str, draws: Path, output: Path) -> None:
    inputs, prepared = layout.inputs, load_prepared(layout)
    system, observations, model = prepared.system, prepared.observations, inputs.model
    with open_store(draws) as store:
        every = store["unconstrained_posterior"].to_dataset()["free"]
        chains, length = every.shape[:2]
        count = min(length, -(-inputs.settings.predict.draws // chains))
        picked = np.linspace(0, length - 1, count).round().astype(int)
        markov = every.to_numpy() if method in ("nuts", "tempering") else None
        free = every[:, picked].to_numpy().reshape(-1, model.dim)
        coords = {"chain": every["chain"].values, "draw": picked}
        notes = json.loads(store.attrs.get("notes", "[]"))

    times = time_grid(observations, inputs.until)
    quantities, arguments, status = solve_draws(system, observations, free, times)
    groups = trajectory_groups(model, quantities, arguments, coords | {"time": times}, inputs.seed)
    attrs = _provenance(layout, method, prepared, notes)
    attrs["failed_predictions"] = np.count_nonzero(status)
    truth = truth_system(inputs, system.engine.name) if inputs.truth else None
    if truth:
        groups["truth"], about = truth_group(truth, model, observations, times)
        attrs |= about
    if markov is not None:
        groups["convergence"] = convergence_group(system, observations, markov)
    seen = times <= observations.time.max()
    paths = {name: quantities[name][:, seen] for name in model.initial}
    groups |= learned_groups(system, truth, free, paths, times[seen], coords)
    labels = {
        "time": observations.time,
        "condition": np.full(len(observations), DEFAULT_CONDITION),
        "observable": np.array(list(model.observables))[observations.observable],
    }
    groups["observed_data"] = xr.Dataset(
        {"value": ("observation", observations.value)},
        {name: ("observation", x) for name, x in labels.items()},
    )
    groups["posterior"] = xr.Dataset(coords={"chain": coords["chain"], "draw": np.arange(length)})

    with extend_store(draws, output) as scratch:
        for name, group in groups.items():
            add_group(scratch, name, group)
        with h5netcdf.File(scratch, "a") as file:
            file.attrs.update(attrs)
            _write_posterior(file, system)


def _write_posterior(file: h5netcdf.File, system: System) -> None:
    model, source = system.model, file["unconstrained_posterior/free"]
    sizes = dict(zip(("chain", "draw"), source.shape, strict=False))
    natural, step = in_blocks(partial(scalars, system), width=256), VALUES_AT_ONCE // model.dim
    for chain in range(sizes["chain"]):
        for first in range(0, sizes["draw"], step):
            where = (chain, slice(first, min(first + step, sizes["draw"])))
            free = source[where]
            found = natural(free)
            for name in filter(found.__contains__, [*model.parameters, *model.expressions]):
                role = "parameter" if name in model.parameters else "expression"
                put_rows(file, f"posterior/{name}", sizes, where, found[name], role=role)
            for name, span in model.weight_slices.items():
                shape = sizes | {f"{name}_weights_index": span.stop - span.start}
                path = f"posterior/{name}_weights"
                put_rows(file, path, shape, where, free[:, span], role="weights")


def _provenance(
    layout: Layout, method: str, prepared: Prepared, notes: list[str]
) -> dict[str, Any]:
    inputs, observations = layout.inputs, prepared.observations
    notes = [*notes, *inputs.model.notes, *observations.notes, prepared.fallback]
    return {
        "problem": inputs.name,
        "method": method,
        "seed": inputs.seed,
        "settings": inputs.settings.model_dump_json(include={"solver", "predict", method}),
        "model": inputs.model.text,
        "data": observations.source,
        "origin": observations.origin,
        "dim": inputs.model.dim,
        "engine": prepared.system.engine.name,
        "versions": json.dumps({name: version(name) for name in PACKAGES}),
        "notes": json.dumps(list(filter(None, notes))),
    }

"""A problem's profile shards into a store, tables and a section of the report."""

import json
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from udeuq.analyses.profile import SIDES
from udeuq.analyses.profile.intervals import height_at, interval_end, verdict
from udeuq.analyses.profile.section import profile_section
from udeuq.model.graph import evaluate_numpy, number
from udeuq.model.parameters import Transform
from udeuq.model.symbolic import Model
from udeuq.problem.prepared import open_folder
from udeuq.report.concerns.solver import with_solver_doubt
from udeuq.report.section import write_section
from udeuq.results.tables import write_tables
from udeuq.runtime.stores import write_store
from udeuq.runtime.units import combine_facts, read_shard
from udeuq.runtime.work import Job

COLUMNS = ("objective", "nll", "settled", "failed_solves", "gradients")


def run(job: Job) -> None:
    """Write the store, the tables and the section of a problem's profiles."""
    inputs, folder = open_folder(job).inputs, job.work.output.parent
    model, settings = inputs.model, inputs.settings.section("profile")
    (optima, about), *walks = map(read_shard, job.work.inputs[1:])
    shards = dict(zip(product(settings.parameters, SIDES), walks, strict=True))
    centre = {name: optima[name][:1] for name in ("free", *COLUMNS)} | {
        "accepted": np.ones(1, bool)
    }
    blocks, vectors, rows = [], [], []
    for name in settings.parameters:
        index, transform = list(model.parameters).index(name), model.parameters[name].transform
        parts = {"optimum": centre} | {side: shards[name, side][0] for side in SIDES}
        profile = pd.concat(
            pd.DataFrame(
                {"parameter": name, "side": side, "u": x["free"][:, index]}
                | {"value": transform.natural(x["free"][:, index])}
                | {key: x[key] for key in (*COLUMNS, "accepted")}
            )
            for side, x in parts.items()
        )
        endings = [shards[name, side][1]["ending"] for side in SIDES]
        fisher = _fisher(transform, optima["free"][0, index], optima["standard_errors"][index])
        margin = height_at(settings.level) * fisher[1]
        rows.append(
            _interval(profile, transform, settings.level, endings)
            | {"fisher_lower": fisher[0] - margin, "fisher_upper": fisher[0] + margin}
            | {"truth": _true_value(inputs.truth, name)}
        )
        blocks.append(profile.drop(columns="u"))
        vectors += [x["free"] for x in parts.values()]
    points, intervals = pd.concat(blocks, ignore_index=True), pd.DataFrame(rows)
    attrs = {
        "problem": inputs.name,
        "settings": json.dumps({"profile": settings.model_dump()}),
        "level": settings.level,
        "dim": model.dim,
        "weights": model.dim - len(model.parameters),
        "ensemble_nll": about["ensemble_nll"],
        "fisher_rank": about["fisher_rank"],
        **combine_facts([about, *(facts for _, facts in shards.values())]),
    }
    groups = {
        "intervals": _dataset(intervals.drop(columns="parameter"), "parameter").assign_coords(
            parameter=settings.parameters
        ),
        "points": _dataset(points, "point").assign(
            free=(("point", "free_index"), np.concatenate(vectors))
        ),
        "optima": _dataset(pd.DataFrame({key: optima[key] for key in COLUMNS}), "start").assign(
            free=(("start", "free_index"), optima["free"])
        ),
    }
    write_store(folder / "profile.nc", groups, attrs)
    write_tables(folder, intervals=intervals, points=points)
    section = profile_section(intervals, points, attrs, model.labels)
    write_section(folder, with_solver_doubt(section, [about["doubt"]]))


def _interval(
    points: pd.DataFrame, transform: Transform, level: float, endings: list[str]
) -> dict[str, Any]:
    # By free value, since near a bound several natural ones round to the same.
    rising = float(transform.natural(transform.shift + 1)) > float(
        transform.natural(transform.shift)
    )
    curve = points[points["accepted"]].sort_values("u", ascending=rising)
    u, objective = curve["u"].to_numpy(), curve["objective"].to_numpy()
    below = interval_end(u[::-1], objective[::-1], level, endings[0])
    above = interval_end(u, objective, level, endings[1])
    return {
        "parameter": curve["parameter"].iloc[0],
        "verdict": verdict(below.state, above.state),
        "estimate": float(transform.natural(u[objective.argmin()])),
        "lower": float(transform.natural(below.value)),
        "upper": float(transform.natural(above.value)),
        "below": below.state,
        "above": above.state,
        "ending_below": endings[0],
        "ending_above": endings[1],
    }


def _fisher(transform: Transform, u: float, error: float) -> tuple[float, float]:
    """Return the estimate and its standard error, on the natural scale."""
    slope = np.exp(evaluate_numpy(transform.log_jacobian(number(u)), {}))
    return float(transform.natural(u)), float(slope * error)


def _true_value(truth: Model | None, name: str) -> float:
    """Return the name's true value, or NaN if it has none or it varies with time or condition."""
    if not truth:
        return np.nan
    if name in truth.constants:
        overridden = any(name in x.overrides for x in truth.conditions.values())
        return np.nan if overridden else truth.constants[name]
    root, plain = (
        truth.expressions.get(name),
        not any(x.overrides for x in truth.conditions.values()),
    )
    if root and plain and root.uses <= {"constant"}:
        return float(evaluate_numpy(root, truth.constants))
    return np.nan


def _dataset(table: pd.DataFrame, dim: str) -> xr.Dataset:
    return xr.Dataset({name: (dim, np.array(table[name].tolist())) for name in table})

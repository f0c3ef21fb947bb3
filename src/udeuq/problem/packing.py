"""A problem's inputs as arrays and plain facts, so that only one job parses the user's files."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from udeuq.config.document import Document
from udeuq.config.resolved import Config
from udeuq.data.observations import COLUMNS, Observations
from udeuq.model.facts import split_canonical
from udeuq.model.load import build_model
from udeuq.model.symbolic import Covariate, Model
from udeuq.problem.inputs import Inputs
from udeuq.runtime.units import Arrays, Shard

MODELS, TABLES = ("model", "truth"), ("observations", "held_out")


def pack(inputs: Inputs) -> Shard:
    arrays: Arrays = {}
    facts: dict[str, Any] = {"until": inputs.until, "window": inputs.window}
    for key in MODELS:
        if model := getattr(inputs, key):
            facts[key] = [model.text, model.canonical, model.notes, dict(model.nominal)]
    for key in TABLES:
        if rows := getattr(inputs, key):
            linear = [{name: x.linear for name, x in each.items()} for each in rows.covariates]
            facts[key] = [rows.origin, rows.source, rows.notes, linear]
            arrays |= {f"{key}/{name}": x for name, x in rows.columns().items()}
            for i, each in enumerate(rows.covariates):
                for name, x in each.items():
                    arrays |= {f"{key}/{i}/{name}/t": x.times, f"{key}/{i}/{name}/x": x.values}
    return arrays, facts


def unpack(config: Config, name: str, arrays: Arrays, facts: dict[str, Any]) -> Inputs:
    found: dict[str, Any] = {key: _model(*facts[key]) if key in facts else None for key in MODELS}
    found |= {key: _rows(arrays, key, *facts[key]) if key in facts else None for key in TABLES}
    found |= {"until": facts["until"], "window": tuple(facts["window"])}
    return Inputs(name, config.seed, config.problems[name], **found)


def _model(text: str, canonical: str, notes: list[str], nominal: dict[str, float]) -> Model:
    sections, variants, facts = split_canonical(canonical)
    model = build_model(Document(Path("model"), text, sections, {}), variants, facts)
    return replace(model, notes=tuple(notes), nominal=nominal)


def _rows(
    arrays: Arrays, key: str, origin: str, source: str, notes: list[str], linear: list[Any]
) -> Observations:
    def course(i: int, name: str) -> Covariate:
        times, values = (arrays[f"{key}/{i}/{name}/{part}"] for part in "tx")
        return Covariate(times, values, linear[i][name])

    covariates = tuple({name: course(i, name) for name in each} for i, each in enumerate(linear))
    columns: dict[str, Any] = {name: arrays[f"{key}/{name}"] for name in COLUMNS}
    return Observations(
        **columns, origin=origin, source=source, notes=tuple(notes), covariates=covariates
    )

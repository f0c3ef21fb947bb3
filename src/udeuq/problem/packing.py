"""Models and rows as frozen shards, so that only one job parses the user's files."""

from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from udeuq.config.document import Document
from udeuq.config.resolved import Config
from udeuq.data.observations import Observations
from udeuq.model.conditions import Covariate
from udeuq.model.facts import split_canonical
from udeuq.model.load import build_model
from udeuq.model.symbolic import Model
from udeuq.problem.inputs import Inputs, row_fields
from udeuq.problem.process.support import with_fewer_starts
from udeuq.runtime.freezing import freeze, thaw
from udeuq.runtime.units import Arrays, Shard

MODEL, ROWS = "@model", "@rows"
FROM_CONFIG = ("name", "seed", "settings")  # the fields of `Inputs` that a job's schedule has


def pack(inputs: Inputs) -> Shard:
    """Return all of a problem's inputs that come from its files."""
    names = (x.name for x in fields(inputs) if x.name not in FROM_CONFIG)
    return freeze({name: getattr(inputs, name) for name in names}, encode)


def unpack(config: Config, name: str, arrays: Arrays, facts: dict[str, Any]) -> Inputs:
    """Return the inputs that `pack` froze."""
    thawed = thaw((arrays, facts), decode)
    thawed["window"] = tuple(thawed["window"])
    settings = with_fewer_starts(thawed["model"], config.problems[name])
    return Inputs(name, config.seed, settings, **thawed)


def encode(x: Model | Observations) -> dict[str, Any]:
    """Return a model or some rows as JSON that may hold arrays."""
    if isinstance(x, Model):
        return {MODEL: [x.text, x.canonical, x.notes, dict(x.nominal), dict(x.labels)]}
    return {ROWS: row_fields(x)}


def decode(given: dict[str, Any]) -> Any:
    """Return the object that `encode` made this mapping of, or else the mapping."""
    if MODEL in given:
        text, canonical, notes, nominal, labels = given[MODEL]
        sections, variants, facts = split_canonical(canonical)
        model = build_model(Document(Path("model"), text, sections, {}), variants, facts)
        return replace(model, notes=tuple(notes), nominal=nominal, labels=labels)
    if ROWS in given:
        rows = given[ROWS]
        courses = ({k: Covariate(*x) for k, x in each.items()} for each in rows["covariates"])
        return Observations(**rows | {"notes": tuple(rows["notes"]), "covariates": tuple(courses)})
    return given

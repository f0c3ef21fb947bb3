"""A regression's inputs, its jobs and where their results live. Imports no JAX."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from udeuq.config.resolved import Config
from udeuq.errors import InputError, suggest
from udeuq.regression.dataset import Dataset
from udeuq.regression.design import CONTROL, Design, Unit, make_design
from udeuq.regression.series import series_dataset
from udeuq.regression.settings import ForestSettings, RegressionSettings
from udeuq.regression.table import read_dataset
from udeuq.runtime.freezing import freeze, require_planned, thaw, write_frozen
from udeuq.runtime.units import Shard, read_shard
from udeuq.runtime.work import Cost, Job, Rule, Work, digest, require_few_jobs

# Raise this when a change to the code changes a regression's fits.
ALGORITHM_VERSION = 1
FINAL = "all-rows"  # the fit that is kept for new rows
TABLES = ("metrics", "subsets", "calibration", "tests", "verdicts")

# Rough costs on one core, for `udeuq check` and a scheduler's time limits.
SECONDS_PER_CELL, SECONDS_PER_WEIGHT = 5e-7, 1.3e-10

# The fields of a `Dataset` that no fit reads.
DESCRIPTIVE = ("features", "target", "source", "notes", "lines", "origin", "unlabelled")

PREPARE = Rule(
    "regression_prepare",
    "udeuq.regression.plan:prepare_job",
    ("{name}/shards/rows-{identity}.npz",),
    "{name}/logs/rows-{identity}.log",
)
PILOT = Rule("regression_pilot", "udeuq.regression.work:fit")
FIT = Rule("regression_fit", "udeuq.regression.work:fit")
SAVE = Rule(
    "regression_model",
    "udeuq.regression.work:save",
    ("{name}/models/{kind}.npz",),
    "{name}/logs/save-{kind}.log",
)
OUTPUTS = (*(f"{x}.csv" for x in TABLES), "predictions.nc", "figures/section.json")
SCORE = Rule(
    "regression_score",
    "udeuq.regression.work:conclude",
    tuple(f"{{name}}/{x}" for x in OUTPUTS),
    "{name}/logs/score.log",
)


@dataclass(frozen=True)
class Regression:
    """One entry under `regressions`, with its design and the work that it needs."""

    name: str
    settings: RegressionSettings
    design: Design
    folder: Path
    models: Sequence[str]

    @cached_property
    def rows_identity(self) -> str:
        """A hash of all that a fit reads, besides its model's settings."""
        rows = {k: x for k, x in vars(self.design.data).items() if k not in DESCRIPTIVE}
        return digest(ALGORITHM_VERSION, rows, self.design.seed, len(self.design.splits))

    @cached_property
    def frozen(self) -> Shard:
        data = self.design.data
        unlabelled = list(data.unlabelled), np.array([*data.unlabelled.values()])
        return freeze(vars(data) | {"unlabelled": unlabelled})

    @cached_property
    def preparation(self) -> Work:
        place = {"name": self.name, "identity": digest(self.frozen)}
        return Work(PREPARE, self.folder.parent, place, cost=Cost(spare=60))

    def pilot(self, fold: int) -> Path:
        return self._shard(PILOT, "pilot", f"fold-{fold}").output

    @cached_property
    def units(self) -> dict[str, Unit]:
        """The fits, by the stem of their files. It says whether a control answers altered rows."""
        altered = "-and-altered" * self.design.injections.inference
        return {x.name + altered * (x.variant == CONTROL): x for x in self.design.units}

    def fits(self, model: str) -> list[Path]:
        """Return the paths of a model's shards. The last is its fit to all rows."""
        return [self._shard(FIT, model, stem).output for stem in (*self.units, FINAL)]

    def work(self) -> Iterator[Work]:
        rows, results = self.preparation.output, self.folder.parent
        shards = [
            self._shard(PILOT, "pilot", f"fold-{i}", cost=Cost(spare=10))
            for i in range(len(self.design.splits))
        ]
        pilots, saved = [x.output for x in shards], []
        for model in self.models:
            cost = Cost(seconds=self.seconds(model), megabytes=self.megabytes(model))
            for stem, unit in self.units.items():
                shards.append(self._shard(FIT, model, stem, pilots[unit.fold], cost=cost))
            shards.append(final := self._shard(FIT, model, FINAL, cost=cost))
            place, light = {"name": self.name, "kind": model}, Cost(megabytes=cost.megabytes)
            saved.append(Work(SAVE, results, place, (rows, final.output), cost=light))
        yield from (self.preparation, *shards, *saved)
        inputs, options = (rows, *(x.output for x in shards)), {"models": list(self.models)}
        settings = digest(self.design.injections.model_dump(), self.settings.models)
        yield Work(SCORE, results, {"name": self.name}, inputs, settings, options)

    def _shard(self, rule: Rule, kind: str, unit: str, *after: Path, **fields: Any) -> Work:
        identity = self.rows_identity
        if rule is FIT:
            identity = digest(identity, kind, getattr(self.settings, kind).model_dump())
        place = {"name": self.name, "kind": kind, "identity": identity, "unit": unit}
        return Work(rule, self.folder.parent, place, (self.preparation.output, *after), **fields)

    def finished_part(self) -> "Regression":
        """Return the regression with only those models whose fits all exist."""
        done = [x for x in self.models if all(path.exists() for path in self.fits(x))]
        return replace(self, models=done)

    def seconds(self, model: str) -> float:
        """Return a rough time for one fit of a model."""
        settings, (rows, features) = getattr(self.settings, model), self.design.data.x.shape
        if isinstance(settings, ForestSettings):
            return SECONDS_PER_CELL * settings.trees * rows * features
        weights = sum(a * b for a, b in pairwise([features, *settings.hidden]))
        # The optimiser's update costs about as much as 32 more rows in the batch.
        passes = sum(stage.epochs * (1 + 32 / stage.batch) for stage in settings.stages)
        losses = 1 + len(getattr(settings, "evidence_penalties", [0] * (model != "mlp")))
        members = getattr(settings, "members", 1)
        return SECONDS_PER_WEIGHT * weights * rows * passes * losses * members

    def megabytes(self, model: str) -> int:
        """Return the memory for JAX, the table as text, and each member's predictions."""
        settings, (rows, features) = getattr(self.settings, model), self.design.data.x.shape
        members = max(getattr(settings, key, 1) for key in ("trees", "passes", "members"))
        return math.ceil(1000 + 1e-4 * rows * (members + 2 * features))


def read_rows(config: Config, name: str) -> Dataset:
    if name not in config.regressions:
        raise InputError(
            f"{config.document.path}: no regression is called '{name}'. "
            f"{suggest(name, config.regressions)}"
        )
    settings = config.regressions[name]
    if settings.simulate:
        return series_dataset(settings.simulate.steps, settings.simulate.seed)
    assert settings.data
    path = config.file(settings.data.file, ("regressions", name, "data", "file"))
    return read_dataset(path, settings.data)


def read_regression(config: Config, name: str) -> Regression:
    """Return a regression from the user's files. A job uses `open_regression`."""
    return _regression(config, name, read_rows(config, name))


def prepare_job(job: Job) -> None:
    regression = read_regression(job.config, job.work.name)
    require_planned(job.work, regression.preparation)
    write_frozen(job.work, regression.frozen)


def open_regression(job: Job) -> Regression:
    """Return the regression of a job, from the rows that were frozen for it."""
    return _open(job.config, job.work.name, job.work.inputs[0])


@lru_cache(1)
def _open(config: Config, name: str, path: Path) -> Regression:
    rows = thaw(read_shard(path))
    rows |= {key: tuple(rows[key]) for key in ("features", "notes")}
    rows["unlabelled"] = dict(zip(*rows["unlabelled"], strict=True))
    return _regression(config, name, Dataset(**rows))


def _regression(config: Config, name: str, data: Dataset) -> Regression:
    settings = config.regressions[name]
    with config.document.at(("regressions", name)):
        design = make_design(
            data, config.seed, settings.folds, settings.repetitions, settings.injections
        )
    fits = len(design.runs) * len(design.variants) * len(settings.models)
    require_few_jobs(fits, name, "Ask for fewer folds, repetitions, injections or models.")
    return Regression(name, settings, design, config.results / name, settings.models)


def read_regressions(config: Config) -> dict[str, Regression]:
    return {name: read_regression(config, name) for name in config.regressions}


def describe_regression(regression: Regression) -> Iterator[str]:
    """Yield the lines of `udeuq check` on a regression."""
    design, data = regression.design, regression.design.data
    kinds = [kind for kind in ("inference", "training") if getattr(design.injections, kind)]
    yield regression.name
    yield f"  data     {data.source}"
    yield f"  target   {data.target}: from {data.y.min():g} to {data.y.max():g}"
    yield f"  features {', '.join(data.features)}"
    yield (
        f"  folds    {len(design.splits)} {'sequential' if data.sequential else 'random'}; "
        f"repetitions: {design.repetitions}; injections: {', '.join(kinds) or 'none'}"
    )
    yield from (f"  warning  {note}" for note in data.notes)

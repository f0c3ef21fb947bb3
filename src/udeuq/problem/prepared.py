"""Once per problem: read its files, choose and build the engine, and simulate any missing data.

Every later job loads the result, and so has the same engine and data on whatever node it runs.
"""

import functools
import json
import warnings
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from udeuq.config.resolved import Config
from udeuq.data.observations import COLUMNS, Observations
from udeuq.engines.choose import FallbackWarning
from udeuq.engines.system import System
from udeuq.errors import InputError
from udeuq.problem.build import assemble, build_system, build_target
from udeuq.problem.layout import Layout, problem_layout
from udeuq.problem.packing import pack, unpack
from udeuq.problem.trial import trial
from udeuq.runtime.archives import write_archive
from udeuq.runtime.files import write_text
from udeuq.runtime.machine import TO_NATIVE
from udeuq.runtime.units import read_shard, unit_identity
from udeuq.runtime.work import Job


class Prepared(NamedTuple):
    system: System
    observations: Observations
    fallback: str  # why `auto` did not get the native engine


def prepare_job(job: Job) -> None:
    layout = problem_layout(job.config, job.work.name)
    if layout.preparation.output != job.work.output:
        raise InputError(f"The inputs of {job.work.name} changed while it ran. Run it again.")
    prepare(layout, **job.work.options)


def prepare(layout: Layout, timed: bool = False) -> None:
    """If `timed`, it also measures a gradient, for a scheduler's time limits."""
    if not layout.record.exists():
        with warnings.catch_warnings(action="ignore", category=FallbackWarning):
            system, observations = assemble(layout.inputs)  # the report repeats that warning
        record = {
            "engine": system.engine.name,
            "method": system.engine.solver.method,
            "fallback": system.engine.fallback,
            "gradient_seconds": trial(build_target(system, observations))[0] if timed else None,
            "simulated": None if layout.inputs.observations else vars(observations),
        }
        write_text(layout.record, json.dumps(record, default=np.ndarray.tolist))
    output = layout.preparation.output
    write_archive(output, unit_identity(output), *pack(layout.inputs))


def open_layout(job: Job) -> Layout:
    """The problem of any work that `Layout.work` made."""
    return _open(job.config, job.work.name, job.work.inputs[0])


# Consecutive jobs of one process share these, and with them all that was traced.
@functools.lru_cache(1)
def _open(config: Config, name: str, path: Path) -> Layout:
    return Layout(unpack(config, name, *read_shard(path)), config.results / name)


@functools.lru_cache(1)
def load_prepared(layout: Layout) -> Prepared:
    record = json.loads(layout.record.read_text(encoding="utf-8"))
    observations = layout.inputs.observations
    if observations is None:
        fields = record["simulated"]
        arrays = {name: np.array(fields[name]) for name in COLUMNS}
        observations = Observations(**(fields | arrays))
    system = build_system(layout.inputs, engine=record["engine"], method=record["method"])
    if record["engine"] == "native":  # whether to use a GPU is for each job to decide
        asked = system.engine.solver.model_copy(update={"engine": layout.inputs.solver.engine})
        system = replace(system, engine=replace(system.engine, solver=asked))
    fallback = record["fallback"] and f"{record['fallback']} {TO_NATIVE}"
    return Prepared(system, observations, fallback)

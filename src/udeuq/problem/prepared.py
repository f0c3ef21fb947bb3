"""Once per problem: read its files, settle the engine and solver, and simulate any missing data.

Every later job loads the result, and so has the same engine and data on whatever node it runs.
"""

import functools
import json
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from udeuq.config.resolved import Config
from udeuq.data.observations import COLUMNS, Observations
from udeuq.engines.choose import FallbackWarning
from udeuq.engines.system import System
from udeuq.engines.timeline import is_forced
from udeuq.inference.outcomes import BLOCK
from udeuq.problem.accuracy import with_solver
from udeuq.problem.build import assemble, build_system, build_target, central_point
from udeuq.problem.checks import tighten_for_starts
from udeuq.problem.folder import ProblemFolder, problem_folder
from udeuq.problem.packing import pack, unpack
from udeuq.problem.trial import trial, trial_starts
from udeuq.runtime.files import write_text
from udeuq.runtime.freezing import require_planned, write_frozen
from udeuq.runtime.machine import TO_NATIVE
from udeuq.runtime.units import read_shard
from udeuq.runtime.work import Job

TRIAL_POINTS = 64
TIGHTENED = {"rtol", "atol", "max_step", "max_steps"}


class Prepared(NamedTuple):
    """A problem that is ready to fit: its system, with the solver settled, and its observations."""

    system: System
    observations: Observations
    fallback: str  # why `auto` did not get the native engine


def make_prepared(system: System, observations: Observations) -> Prepared:
    """Return the problem with a solver that steps over nothing at trial points.

    Only a formula of t can hide a pulse, so other models are spared the compiling.
    """
    if observations and is_forced(system.model) and system.model.dim and not system.model.process:
        count = TRIAL_POINTS if system.engine.name == "native" else BLOCK
        starts = trial_starts(build_target(system, observations), count - 1)
        points = np.vstack([central_point(system.model), starts])
        system = tighten_for_starts(system, observations, points)
    return Prepared(system, observations, system.engine.fallback)


def prepare_job(job: Job) -> None:
    folder = problem_folder(job.config, job.work.name)
    require_planned(job.work, folder.preparation)
    prepare(folder, **job.work.options)


def prepare(folder: ProblemFolder, timed: bool = False) -> None:
    """Write the frozen inputs and the solver's record; if `timed`, with a gradient's cost."""
    if not folder.record.exists():
        with warnings.catch_warnings(action="ignore", category=FallbackWarning):
            assembled = assemble(folder.inputs)  # the report repeats that warning
        system, observations, _ = make_prepared(*assembled)
        solver, timed = system.engine.solver, timed and bool(observations)
        record = {
            "engine": system.engine.name,
            "method": solver.method,
            "tightened": {} if system is assembled[0] else solver.model_dump(include=TIGHTENED),
            "fallback": system.engine.fallback,
            "gradient_seconds": trial(build_target(system, observations))[0] if timed else None,
            "simulated": vars(observations) if folder.inputs.truth else None,
        }
        write_text(folder.record, json.dumps(record, default=np.ndarray.tolist))
    write_frozen(folder.preparation, pack(folder.inputs))


def open_folder(job: Job) -> ProblemFolder:
    """Return the folder of a job's problem, from the frozen inputs that `prepare` wrote."""
    return _open(job.config, job.work.name, job.work.inputs[0])


# Consecutive jobs of one process share these, and with them all that was traced.
@functools.lru_cache(1)
def _open(config: Config, name: str, path: Path) -> ProblemFolder:
    return ProblemFolder(unpack(config, name, *read_shard(path)), config.results / name)


def read_record(folder: ProblemFolder) -> dict[str, Any]:
    """Return what `prepare` decided."""
    return dict(json.loads(folder.record.read_text(encoding="utf-8")))


@functools.lru_cache(1)
def load_prepared(folder: ProblemFolder) -> Prepared:
    """Return the problem with the engine, solver and data that `prepare` recorded."""
    record, observations = read_record(folder), folder.inputs.observations
    if observations is None:
        fields = record["simulated"]
        arrays = {name: np.array(fields[name]) for name in COLUMNS}
        observations = Observations(**(fields | arrays))
    system = build_system(
        folder.inputs, observations, engine=record["engine"], method=record["method"]
    )
    system = with_solver(system, **record["tightened"])
    if record["engine"] == "native":  # whether to use a GPU is for each job to decide
        asked = system.engine.solver.model_copy(update={"engine": folder.inputs.solver.engine})
        system = replace(system, engine=replace(system.engine, solver=asked))
    fallback = record["fallback"] and f"{record['fallback']} {TO_NATIVE}"
    return Prepared(system, observations, fallback)

"""From a prepared problem to a method's shards, and from those to its store."""

import functools
import json
import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from udeuq.engines.system import System
from udeuq.evaluation.serial import REFIT, failing, read_tests
from udeuq.methods import METHODS, has_chains
from udeuq.methods.base import Fitter, Task, initial_starts
from udeuq.methods.ensemble.shards import first_starts
from udeuq.methods.refitting import Refitter, Runners
from udeuq.methods.unfinished import Snapshot, write_snapshot
from udeuq.problem.accuracy import MOST_REFITS, describe_changes, fit_and_check
from udeuq.problem.checks import OF_FITS, LikelihoodCheck, Programs, fit_points
from udeuq.problem.folder import ProblemFolder
from udeuq.problem.prepared import Prepared, load_prepared, open_folder, prepare
from udeuq.problem.widening import refit_marker, wider_inputs, wider_path
from udeuq.runtime.files import atomic, write_text
from udeuq.runtime.runner import Runner
from udeuq.runtime.units import Arrays
from udeuq.runtime.work import Job, Work

SMALL_STORE = 2**25  # bytes, about

log = logging.getLogger("udeuq")


def fit_job(job: Job) -> None:
    """Write the shard of one unit of a method's work."""
    folder = open_folder(job)
    fit_unit(folder, _fitter(folder, job.work.place["kind"]), job.work, Runner.of(job))


def store_job(job: Job) -> None:
    """Write a method's store from its shards, and first that of any second fit that it needs."""
    folder, work = open_folder(job), job.work
    method, shards = work.place["kind"], work.inputs[1:]

    def runner(path: Path, title: str) -> Runner:
        return Runner(path, job.progress.begin(title), signals=job.signals)

    prepared = load_prepared(folder)
    if "partial" in work.options:
        _write_partial(folder, prepared, work)
        return
    with atomic(work.output) as store:
        write_result(folder, prepared, method, shards, store, runners=runner)
        _fit_wider(folder, prepared, method, store, runner)


def _write_partial(folder: ProblemFolder, prepared: Prepared, work: Work) -> None:
    """Write a store from finished shards, or else from a snapshot of unfinished chains."""
    name, shards = work.place["kind"], list(work.inputs[1:])
    with TemporaryDirectory() as scratch:
        if "snapshot" in work.options:
            taken = Snapshot(*work.options["snapshot"]), ensemble_fits(folder, shards)
            shards = write_snapshot(folder, prepared, METHODS[name], *taken, Path(scratch))
        write_result(folder, prepared, name, shards, work.output, work.options["partial"])


def _fit_wider(
    folder: ProblemFolder, prepared: Prepared, method: str, store: Path, runners: Runners
) -> None:
    """Make `<name>+correlated` if this store calls for it, and else remove any that is outdated."""
    from udeuq.runtime.stores import editing, reading

    marker, output = refit_marker(folder.path, method), wider_path(folder.path) / f"{method}.nc"
    with reading(store) as file:
        failed = failing(read_tests(file.attrs)) if METHODS[method].markov else []
    if inputs := wider_inputs(folder.inputs, prepared.observations, failed):
        with editing(store) as file:
            file.attrs[REFIT] = inputs.name
    output.unlink(missing_ok=True)
    if not inputs:
        marker.unlink(missing_ok=True)
        return
    log.info("%s: its residuals are correlated. Fitting %s.", folder.inputs.name, inputs.name)
    write_text(marker, "")
    prepare(wider := ProblemFolder(inputs, output.parent))
    prepared = load_prepared(wider)
    shards = Refitter(wider, prepared, runners, wider.path / "shards").whole(method)
    write_result(wider, prepared, method, shards, output, runners=runners)


@functools.lru_cache(1)
def _fitter(folder: ProblemFolder, method: str) -> Fitter:
    return METHODS[method].fitter(folder.inputs.settings.section(method), load_prepared(folder))


def ensemble_fits(folder: ProblemFolder, shards: Sequence[Path]) -> Callable[[], Arrays] | None:
    """Return what gives a sampler the ensemble's first fits, if its shards are among `shards`."""
    shards = [x for x in shards if x.parent.name.startswith("ensemble-")]
    return functools.partial(first_starts, shards, initial_starts(folder)) if shards else None


def fit_unit(folder: ProblemFolder, fitter: Fitter, work: Work, runner: Runner) -> None:
    """Fit the problem's own data for the unit that `work` names, and publish the shard."""
    inputs, starts = folder.inputs, ensemble_fits(folder, work.inputs[1:])
    task = Task((inputs.seed, inputs.name), None, starts, runner, work.cost.gpu)
    unit = work.place["unit"]
    runner.publish(*fitter(task, unit), extendable="." in unit)


def write_result(
    folder: ProblemFolder,
    prepared: Prepared,
    name: str,
    shards: Sequence[Path],
    output: Path,
    partial: str = "",
    runners: Runners = lambda path, _: Runner(path),
) -> Refitter | None:
    """Write a method's store. If the solver's check fails at its draws, tighten that and refit.

    `partial` says how much of the work the shards are, if they are not all of it. Then nothing
    more is fitted. If the fit was made again, return what has the new shards.
    """
    from udeuq.results.store import complete_store  # a fit has no use for xarray
    from udeuq.runtime.stores import new_store

    method, attrs = METHODS[name], {"identity": folder.inputs.posterior}
    attrs |= {"partial": partial} if partial else {}
    inputs, first, rows = folder.inputs, prepared.system, prepared.observations
    planned, programs = Refitter(folder, prepared, runners, folder.path / "shards"), Programs()

    def more_groups(*args: Any) -> dict[str, Any]:
        checks = {} if has_chains(inputs.settings.methods) else method.check_groups(*args)
        return method.more_groups(*args) | checks

    # The shards hold the draws, and each draw will gain values for every row.
    held = sum(x.stat().st_size for x in shards) * (1 + len(rows) / max(inputs.model.dim, 1))
    with new_store(output, held <= SMALL_STORE) as store:

        def fit(system: System) -> LikelihoodCheck:
            refitter = planned if system is first else planned.tightened(system)
            if system is not first:
                change = describe_changes(first.engine.solver, system.engine.solver)
                log.info("%s: fitting again, with the solver tightened %s.", inputs.name, change)
            fitted = shards if system is first else refitter.whole(name)
            method.combine(inputs, len(rows), fitted, store)
            if method.adds_starts and not partial:
                refitter.add_starts(method, fitted, store)
            return LikelihoodCheck(rows, _checked_draws(store), OF_FITS, programs=programs)

        system, doubt = fit_and_check(first, fit, 0 if partial else MOST_REFITS)
        prepared = prepared._replace(system=system)
        if change := describe_changes(inputs.solver, system.engine.solver):
            again = "" if system is first else " The fit was made again."
            attrs["solver_tightened"] = f"The solver was tightened {change}.{again}"
        if doubt:
            attrs["solver_doubt"] = json.dumps(doubt)
        complete_store(store, inputs, prepared, name, method.markov, more_groups, attrs)
    return None if system is first else planned.tightened(system)


def _checked_draws(store: Path) -> np.ndarray:
    """Return the draws `[point, dim]` at which the solver is checked."""
    from udeuq.runtime.stores import reading

    with reading(store) as file:
        free = file["unconstrained_posterior/free"]
        chains, draws = np.divmod(fit_points(free.shape[0] * free.shape[1]), free.shape[1])
        return np.stack([free[i, j] for i, j in zip(chains, draws, strict=True)])

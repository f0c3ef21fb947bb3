"""One shard of a backtest. Each origin is a problem of its own, made of its own rows alone."""

import time
from contextlib import suppress
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from udeuq.analyses.forecast.cases import Case, read_cases
from udeuq.data.clock import to_text
from udeuq.data.queries import observed_query
from udeuq.engines.system import System
from udeuq.errors import InputError, NoDrawsError, StoppedError
from udeuq.evaluation.convergence import convergence
from udeuq.evaluation.forecasts import LEVELS
from udeuq.inference.hamiltonian import in_blocks
from udeuq.methods import METHODS
from udeuq.methods.base import Method, Task
from udeuq.model.distributions import sample
from udeuq.model.families import FAMILIES
from udeuq.problem.build import build_system
from udeuq.problem.inputs import Inputs, read_source
from udeuq.problem.layout import Layout
from udeuq.problem.prepared import Prepared, load_prepared, open_layout
from udeuq.problem.settling import settle
from udeuq.runtime.archives import UnusableArchiveError, read_archive, write_archive
from udeuq.runtime.runner import Runner
from udeuq.runtime.streams import stream
from udeuq.runtime.units import Shard, private
from udeuq.runtime.work import Job

NOISE_SAMPLES = 40_000


def run(job: Job) -> None:
    layout, runner, options = open_layout(job), Runner.of(job), job.work.options
    name, engine = layout.inputs.name, load_prepared(layout).system.engine
    cases = {x.identity: x for x in read_cases(job.config, name)}
    if not cases.keys() >= set(options["cases"]):
        raise InputError(f"The data of {name} changed while it ran. Run it again.")
    document, series, constants = read_source(job.config, name)
    settings, method = layout.inputs.settings, METHODS[options["method"]]
    predict = settings.predict.model_copy(update={"draws": settings.section("forecast").draws})
    settings = settings.model_copy(update={"predict": predict})

    def fit(case: Case) -> Shard:
        model = settle(document, series.model, case.rows, constants)
        until = float(case.targets.time.max())
        inputs = Inputs(name, layout.inputs.seed, settings, model, case.rows, None, until)
        system = build_system(inputs, engine=engine.name, method=engine.solver.method)
        own = replace(runner, report=lambda _: None, rename=lambda x: f"{case.identity}-{x}")
        return forecast(Layout(inputs, layout.folder), system, method, case, own)

    done = []
    for identity in options["cases"]:
        runner.report(len(done) / len(options["cases"]))
        # Each fit is kept, so that a job that stopped, or one with more origins, repeats none.
        path = private(job.work.output, f"{identity}.npz")
        with suppress(FileNotFoundError, UnusableArchiveError):
            done.append(read_archive(path, identity))
            continue
        if runner.signals.stop:
            raise StoppedError
        done.append(fit(cases[identity]))
        write_archive(path, identity, *done[-1])
        for checkpoint in path.parent.glob(f"{identity}-*"):
            checkpoint.unlink()
    arrays = {
        x: quantiles["quantiles"] for x, (quantiles, _) in zip(options["cases"], done, strict=True)
    }
    fits = {x: facts for x, (_, facts) in zip(options["cases"], done, strict=True)}
    runner.publish(arrays, {"problem": name, "method": method.name, "fits": fits})


def forecast(layout: Layout, system: System, method: Method, case: Case, runner: Runner) -> Shard:
    """`quantiles[target, level]`, which are NaN if the fit failed; and how the fit went."""
    inputs, began = layout.inputs, time.process_time()
    labels = inputs.seed, inputs.name, "forecast", to_text(case.origin)
    quantiles = np.full((len(case.targets), len(LEVELS)), np.nan)
    facts: dict[str, Any] = {"draws": 0, "failed_solves": 0, "rhat": None, "ess": None, "error": ""}
    try:
        fitter = method.fitter(
            inputs.settings.section(method.name), Prepared(system, case.rows, "")
        )
        shards = [fitter(Task(labels, None, None, runner), x) for x in method.units(layout, None)]
        free = method.members(inputs, method.condense(inputs, shards) | {"data": case.rows.value})
        if not free.size:
            raise NoDrawsError("no start gave a finite likelihood.")
    except NoDrawsError as failure:
        facts["error"] = str(failure)
    else:
        arguments, status = _predicted(system, case, free.reshape(-1, free.shape[-1]))
        families = [x.family for x in system.model.observables.values()]
        centres = [FAMILIES[families[i]].centre(*args) for i, args in arguments.items()]
        for i, args in arguments.items():
            quantiles[case.targets.rows(i)] = _quantiles(families[i], args, stream(*labels, i))
        facts |= {"draws": len(status), "failed_solves": int(np.count_nonzero(status))}
        if method.markov:
            found = convergence(np.nan_to_num(np.hstack(centres)).reshape(*free.shape[:2], -1))
            facts |= {"rhat": float(found.rhat), "ess": float(min(found[1:]))}
    return {"quantiles": quantiles}, facts | {"cpu_seconds": time.process_time() - began}


def _predicted(system: System, case: Case, free: np.ndarray) -> tuple[dict[int, Any], np.ndarray]:
    """By observable, its arguments `[draw, target]`; and each draw's status."""
    # With the fitted rows, since an increment may run from the last of them.
    model, rows = system.model, case.rows.joined(case.targets)
    counts = {
        i: len(own)
        for i in range(len(model.observables))
        if (own := case.targets.subset(case.targets.rows(i)))
    }
    names, queries, picked = list(model.observables), [], []
    for i in counts:
        own, ahead = rows.subset(rows.rows(i)), case.targets.subset(case.targets.rows(i))
        queries.append(observed_query(model, names[i], own))
        wanted = set(zip(ahead.condition, ahead.time, strict=True))
        picked.append(np.array([x in wanted for x in zip(own.condition, own.time, strict=True)]))
    found, status = in_blocks(lambda u: system.answer(system.values(u), queries))(free)
    found = [
        jax.tree.map(lambda x, own=own: x[:, own], y) for y, own in zip(found, picked, strict=True)
    ]
    return dict(zip(counts, found, strict=True)), status


def _quantiles(family: str, args: list[np.ndarray], rng: np.random.Generator) -> np.ndarray:
    found = np.full((args[0].shape[1], len(LEVELS)), np.nan)
    for i in range(len(found)):
        values = sample(family, [np.tile(x[:, i], -(-NOISE_SAMPLES // len(x))) for x in args], rng)
        if (values := values[np.isfinite(values)]).size:
            found[i] = np.quantile(values, LEVELS, method="inverted_cdf")
    return found

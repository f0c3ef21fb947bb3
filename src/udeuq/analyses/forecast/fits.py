"""One shard of a backtest. Each origin is a problem of its own, made of its own rows alone."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from udeuq.analyses.forecast.backtest import open_backtest
from udeuq.analyses.forecast.cases import Case
from udeuq.data.clock import to_text
from udeuq.data.observations import Observations
from udeuq.data.queries import observed_query
from udeuq.engines.system import System
from udeuq.errors import NoDrawsError, StoppedError
from udeuq.evaluation.convergence import convergence
from udeuq.evaluation.forecasts import FEWEST_EFFECTIVE, LEVELS, MOST_RHAT
from udeuq.evaluation.serial import failing
from udeuq.inference.blocks import in_blocks
from udeuq.methods import METHODS
from udeuq.methods.base import Method, Task
from udeuq.methods.ensemble.settings import FEWEST_MEMBERS
from udeuq.methods.refitting import CheckedFitter
from udeuq.model.distributions import sample
from udeuq.model.extrapolation import beyond_the_data
from udeuq.model.families import FAMILIES
from udeuq.problem.accuracy import with_solver
from udeuq.problem.build import assemble
from udeuq.problem.checks import PredictionChecker
from udeuq.problem.folder import ProblemFolder
from udeuq.problem.inputs import Inputs
from udeuq.problem.likelihood import observed_arguments
from udeuq.problem.prepared import Prepared, make_prepared, open_folder, read_record
from udeuq.problem.widening import may_widen, wider_inputs
from udeuq.results.error_forecast import ErrorForecast
from udeuq.results.residuals import check_residuals, checked_draws
from udeuq.runtime.archives import UnusableArchiveError, read_archive, write_archive
from udeuq.runtime.runner import Runner
from udeuq.runtime.streams import stream
from udeuq.runtime.units import Shard, private
from udeuq.runtime.work import Job

NOISE_SAMPLES = 40_000


def run(job: Job) -> None:
    """Fit and forecast from a range of origins, and publish the quantiles."""
    folder, runner, options = open_folder(job), Runner.of(job), job.work.options
    name, engine = folder.inputs.name, read_record(folder)["engine"]
    backtest = open_backtest(job.work.inputs[1])
    cases = {x.identity: x for x in backtest.cases}
    settings, method = folder.inputs.settings, METHODS[options["method"]]
    predict = settings.predict.model_copy(update={"draws": settings.section("forecast").draws})
    settings = settings.model_copy(update={"predict": predict})

    def fit(case: Case) -> Shard:
        model, until = backtest.model_of(case), float(case.targets.time.max())
        inputs = Inputs(name, folder.inputs.seed, settings, model, case.rows, None, until)
        system = make_prepared(*assemble(inputs, engine)).system
        quiet = replace(runner, report=lambda _: None, rename=lambda x: f"{case.identity}-{x}")
        return forecast(ProblemFolder(inputs, folder.path), system, method, case, quiet)

    done: dict[str, Shard] = {}
    for identity in options["cases"]:
        runner.report(len(done) / len(options["cases"]))
        # Each fit is kept, so that a job that stopped, or one with more origins, repeats none.
        path = private(job.work.output, f"{identity}.npz")
        with suppress(FileNotFoundError, UnusableArchiveError):
            done[identity] = read_archive(path, identity)
            continue
        if runner.signals.stop:
            raise StoppedError
        done[identity] = fit(cases[identity])
        write_archive(path, identity, *done[identity])
        for checkpoint in path.parent.glob(f"{identity}-*"):
            checkpoint.unlink()
    arrays = {x: shard[0]["quantiles"] for x, shard in done.items()}
    fits = {x: shard[1] for x, shard in done.items()}
    runner.publish(arrays, {"problem": name, "method": method.name, "fits": fits})


def forecast(
    folder: ProblemFolder, system: System, method: Method, case: Case, runner: Runner
) -> Shard:
    """Return `quantiles[target, level]`, which are NaN if the fit failed, and how it went.

    Chains that fail the check `residuals` give way to a second fit, with errors that persist.
    """
    inputs, began = folder.inputs, time.process_time()
    labels = inputs.seed, inputs.name, "forecast", to_text(case.origin)
    families = [x.family for x in system.model.observables.values()]
    fitter = CheckedFitter(method, Prepared(system, case.rows, ""))
    task = Task(labels, None, None, runner)
    checker = cache(lambda solver: PredictionChecker(with_solver(system, **dict(solver)), times))
    predictor = cache(lambda solver: _predictor(with_solver(system, **dict(solver)), case))
    times = np.union1d(case.rows.time, case.targets.time)
    quantiles = np.full((len(case.targets), len(LEVELS)), np.nan)
    facts: dict[str, Any] = {"draws": 0, "failed_solves": 0, "rhat": None, "ess": None, "error": ""}
    try:
        for settings in method.attempts(inputs.settings.section(method.name)):
            attempt = replace(
                inputs, settings=inputs.settings.model_copy(update={method.name: settings})
            )
            kept, fitted = fitter(replace(folder, inputs=attempt), task)
            if not (free := method.members(attempt, kept)).size:
                raise NoDrawsError("no start gave a finite likelihood.")
            flat = free.reshape(-1, free.shape[-1])
            settled = checker(fitted.system.engine.solver)(flat)
            arguments, status = predictor(settled.system.engine.solver)(flat)
            facts["doubt"] = fitted.doubt or settled.doubt
            facts |= {"draws": len(status), "failed_solves": int(np.count_nonzero(status))}
            if method.markov:
                centres = np.hstack(
                    [FAMILIES[families[i]].centre(*x) for i, x in arguments.items()]
                )
                rhat, *sizes = convergence(np.nan_to_num(centres).reshape(*free.shape[:2], -1))
                facts |= {"rhat": float(rhat), "ess": float(min(sizes))}
                if not (rhat > MOST_RHAT or min(sizes) < FEWEST_EFFECTIVE):
                    break
            elif len(flat) >= FEWEST_MEMBERS:
                break
        if method.markov and (wider := _wider(inputs, fitted.system, case.rows, flat)):
            system = make_prepared(*assemble(wider, system.engine.name)).system
            second = replace(folder, inputs=wider), system, method, case, runner.variant("wider")
            arrays, facts = forecast(*second)
            return arrays, facts | {"cpu_seconds": time.process_time() - began}
        errors = ErrorForecast(fitted.system, case.rows, flat)
        for i, args in errors.at_rows(arguments, case.targets).items():
            quantiles[case.targets.rows(i)] = _quantiles(families[i], args, stream(*labels, i))
    except NoDrawsError as failure:
        facts["error"] = str(failure)
    ends = (float(x.time.max()) for x in (case.rows, case.targets))
    facts["correlated"] = bool(inputs.model.correlated)
    facts["notes"] = list(beyond_the_data(system.model, *ends))
    return {"quantiles": quantiles}, facts | {"cpu_seconds": time.process_time() - began}


def _wider(inputs: Inputs, system: System, rows: Observations, free: np.ndarray) -> Inputs | None:
    """Return the inputs of a second fit, if the residuals under these draws call for one."""
    if not may_widen(inputs):
        return None
    solve = in_blocks(lambda u: observed_arguments(system, rows, system.values(u))[0])
    tests, _ = check_residuals(system.model, rows, solve(checked_draws(rows, free)), inputs.seed)
    return wider_inputs(inputs, rows, failing(tests))


def _predictor(system: System, case: Case) -> Callable[[np.ndarray], tuple[Any, np.ndarray]]:
    """Return a function from free vectors to each observable's arguments, and the statuses."""
    # With the fitted rows, since an increment may run from the last of them.
    rows = case.rows.joined(replace(case.targets, value=np.nan * case.targets.value))
    queries, ahead = [], {}
    for i, name in enumerate(system.model.observables):
        series = rows.subset(rows.rows(i))
        if np.isnan(series.value).any():
            queries.append(observed_query(system.model, name, series))
            ahead[i] = np.flatnonzero(np.isnan(series.value))

    def one(u: Any) -> Any:
        answers, status = system.answer(system.values(u), queries)
        pairs = zip(ahead, answers, strict=True)
        return {i: [x[ahead[i]] for x in args] for i, args in pairs}, status

    return in_blocks(one)


def _quantiles(family: str, args: list[np.ndarray], rng: np.random.Generator) -> np.ndarray:
    """Return `[target, level]` of the predictive distribution, from arguments `[draw, target]`."""
    quantiles = np.full((args[0].shape[1], len(LEVELS)), np.nan)
    for i in range(len(quantiles)):
        values = sample(family, [np.tile(x[:, i], -(-NOISE_SAMPLES // len(x))) for x in args], rng)
        if (values := values[np.isfinite(values)]).size:
            quantiles[i] = np.quantile(values, LEVELS, method="inverted_cdf")
    return quantiles

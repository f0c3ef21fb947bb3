"""`udeuq.fit`: the workflow's own work, done in this process on threads."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from udeuq.api.answer import summarise_result
from udeuq.api.caller import warn
from udeuq.api.jobs import fit_shards
from udeuq.api.problem import Problem, require_problem
from udeuq.api.progress import FitDisplay
from udeuq.api.result import FitResult
from udeuq.api.settings import with_sections
from udeuq.api.workspace import UnfinishedFit
from udeuq.config.fields import override
from udeuq.config.settings import DEFAULT_METHODS
from udeuq.errors import InputError, suggest
from udeuq.evaluation.serial import REFIT, failing, read_tests
from udeuq.methods import METHODS
from udeuq.methods.base import INITIAL_STARTS
from udeuq.methods.fitting import write_result
from udeuq.pipeline.plan import method_work
from udeuq.problem.build import assemble
from udeuq.problem.folder import ProblemFolder
from udeuq.problem.inputs import Inputs
from udeuq.problem.prepared import Prepared, make_prepared
from udeuq.problem.widening import wider_inputs
from udeuq.report.answer import status_of
from udeuq.report.concerns import warnings_of
from udeuq.report.concerns.residuals import correlated_residuals
from udeuq.runtime.collecting import collecting_seldom
from udeuq.runtime.held_stores import held
from udeuq.runtime.machine import usable_cores
from udeuq.runtime.placement import Placement
from udeuq.runtime.runner import Runner
from udeuq.runtime.stores import open_store


def fit(
    problem: Problem,
    method: str | None = None,
    seed: int | None = None,
    *,
    ensemble: Mapping[str, Any] | None = None,
    progress: bool = True,
    **keys: Any,
) -> FitResult:
    """Fit a problem on all cores. The report's warnings are raised as `UserWarning`.

    Chains that fail the check `residuals` are fitted again with errors that persist, and that fit
    is returned. `correlated_errors: none` turns this off.

    A fit with more starts or draws, or a larger budget, goes on from the problem's earlier fits,
    and gives the draws of one long fit. Chains that were interrupted or have not converged are
    kept for a week, so a later script goes on from them too.

    Parameters
    ----------
    problem
        From `define` or `load`. One from `load` brings its config's settings.
    method
        Any name that a config's `methods` may list. By default the exact posterior: `hmc`, started
        from an ensemble.
    seed
        By default the config's, or 1.
    ensemble
        The keys of an ensemble whose fits a sampler starts from, as when `methods` lists both.
    progress
        Whether to say how far it is.
    keys
        The keys of the method's section of a config, such as `starts` or `chains`. Without a
        `method`, they may be those of `hmc` and of the ensemble.

    Returns
    -------
    FitResult
        An `xarray.DataTree` with the groups of `<method>.nc`, in memory. Draws are along
        (chain, draw). Without a `method`, the groups are those of `hmc.nc` and the ensemble's
        `starts`. ArviZ 1 takes it as it is, as in `az.loo` and `az.plot_ppc_dist`.
    """
    require_problem(problem, "fit")
    if method is not None and method not in METHODS:
        raise InputError(f"fit: no method is called '{method}'. {suggest(str(method), METHODS)}")
    if not problem.dim:
        raise InputError("fit: nothing to estimate. Add a parameter or a network.")
    given = {} if ensemble is None else {"ensemble": ensemble}
    given = override(given, _by_section(keys) if method is None else {method: keys})
    inputs = _with_settings(problem, method, given, seed)
    last, rows = METHODS[inputs.settings.methods[-1]], problem._observations

    def run(inputs: Inputs, prepared: Prepared) -> FitResult:
        with (
            problem._workspace.folder(inputs) as folder,
            FitDisplay(progress) as display,
            collecting_seldom(),
            threadpool_limits(1),  # as in a job; the bits of a matrix product depend on it
        ):
            return _fit(folder, prepared, display, with_starts=method is None)

    unfinished = UnfinishedFit(inputs, problem.engine, problem._workspace)
    unfinished.take_up()
    try:
        result = run(inputs, problem._prepared)
        failed = failing(read_tests(result.attrs)) if last.markov else []
        if wider := wider_inputs(inputs, rows, failed):
            result.attrs[REFIT] = wider.name
            for concern in correlated_residuals(summarise_result(result, "fit")):
                warn(f"{concern.line(inputs.name)} That fit is returned.")
            inputs, result = wider, run(wider, make_prepared(*assemble(wider, problem.engine)))
    except KeyboardInterrupt:
        unfinished.set_aside()
        raise
    summary = summarise_result(result, "fit")
    if status_of(summary, last.presenter()) == "unconverged":
        unfinished.set_aside()
    else:
        unfinished.forget()
    for line in warnings_of(summary, last.presenter()):
        warn(f"{inputs.name}, {line}")
    return result


def _fit(
    folder: ProblemFolder, prepared: Prepared, display: FitDisplay, with_starts: bool
) -> FitResult:
    """Return the store of the problem's last method, with the ensemble's `starts` if asked."""
    inputs, path = folder.inputs, folder.path / "result.nc"
    name = inputs.settings.methods[-1]
    planned = method_work(folder, Placement(local_cores=usable_cores()))
    for works in planned.values():
        fit_shards(folder, prepared, works, display)

    def runner(output: Path, title: str) -> Runner:
        return Runner(output, display.stage(title)[0])

    display.stage(f"{inputs.name}, {name}, predicting")
    shards = {kind: [x.output for x in works] for kind, works in planned.items()}
    with held(path):
        refitter = write_result(folder, prepared, name, shards[name], path, runners=runner)
        result = FitResult._of(open_store(path))
    if with_starts:
        starts = refitter.whole("ensemble") if refitter else shards["ensemble"]
        with held(path):
            METHODS["ensemble"].combine(inputs, len(prepared.observations), starts, path)
            result["starts"] = open_store(path)["starts"].to_dataset()
    return result


def _by_section(keys: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Return the keys of a default fit, each under the method that has it."""
    owners = {key: name for name in DEFAULT_METHODS for key in METHODS[name].settings.model_fields}
    for key in keys:
        if key not in owners:
            named = [name for name, x in METHODS.items() if key in x.settings.model_fields]
            remedy = f"Name its method, {' or '.join(named)}." if named else suggest(key, owners)
            raise InputError(f"fit: neither hmc nor the ensemble has the key '{key}'. {remedy}")
    return {name: {k: x for k, x in keys.items() if owners[k] == name} for name in DEFAULT_METHODS}


def _with_settings(
    problem: Problem, method: str | None, given: dict[str, Any], seed: Any
) -> Inputs:
    """Return the problem's inputs with the call's settings. The last method gives the result."""
    settings, methods = problem._inputs.settings, [method or DEFAULT_METHODS[-1]]
    listed = settings.chose_methods and "ensemble" in settings.methods
    if METHODS[methods[0]].follows_ensemble and (listed or "ensemble" in given):
        methods.insert(0, "ensemble")
    inputs = with_sections(problem, given | {"methods": methods}, seed, "fit")
    # Chains read only the first starts. A default fit returns them, so it runs all it is given.
    if methods[1:] and (method or "starts" not in given["ensemble"]):
        whole = inputs.settings.section("ensemble")
        first = whole.model_copy(update={"starts": min(whole.starts, INITIAL_STARTS)})
        inputs = replace(inputs, settings=inputs.settings.model_copy(update={"ensemble": first}))
    return inputs

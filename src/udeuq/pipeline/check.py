"""`udeuq check`: what a config would do, in words."""

from collections.abc import Iterator, Mapping

import numpy as np

from udeuq.analyses import ANALYSES
from udeuq.config.resolved import Config
from udeuq.data.observations import Observations
from udeuq.engines.cuda.scope import FEWEST_CHAINS
from udeuq.engines.system import System
from udeuq.inference.outcomes import BLOCK, explain_failures
from udeuq.methods import METHODS
from udeuq.pipeline.plan import make_plan, shards_by_kind
from udeuq.pipeline.prices import PriceList, core_hours
from udeuq.problem.accuracy import describe_changes
from udeuq.problem.build import assemble, build_target
from udeuq.problem.folder import ProblemFolder
from udeuq.problem.prepared import make_prepared
from udeuq.problem.trial import trial
from udeuq.problem.widening import wider_inputs
from udeuq.regression.plan import describe_regression, read_regressions
from udeuq.runtime.gpu import find_nvcc, gpu_in_sight
from udeuq.runtime.placement import Placement

NO_USE = (
    "No job will use the cuda engine. It takes ensembles by the recipes `fast` and `published`, "
    f"and hmc with a group of at least {FEWEST_CHAINS}."
)
NOTABLE_SECONDS = 600  # of work that may turn out to be needed
NO_GPU = (
    "Those jobs will fail: they need an NVIDIA GPU, nvcc and JAX's CUDA build, and on a cluster "
    "`shard_gres` in the profile. Without those, set solver.engine to auto."
)


def describe(
    config: Config, folders: Mapping[str, ProblemFolder], placement: Placement
) -> Iterator[str]:
    """Yield lines on each problem's model, data, priors, engine and jobs, after a trial solve."""
    plan, second_fits = make_plan(config, folders, placement), 0.0
    shards, prices = shards_by_kind(plan), PriceList(plan, placement)
    for name, folder in folders.items():
        inputs, model = folder.inputs, folder.inputs.model
        system, observations = assemble(inputs)
        weights = model.dim - len(model.parameters)
        subjects = " and subjects' values" if model.subjects.variations else ""
        yield name
        yield (
            f"  model    {inputs.settings.model or inputs.settings.petab}: {len(model.initial)} "
            f"states, {len(model.parameters)} parameters, {weights} weights{subjects}"
        )
        if inputs.settings.lacks_data:
            yield "  data     none, so it is designed under its prior"
            yield from (*_priors(system), *prices.lines(name), *_analyses(config, folder), "")
            continue
        yield f"  data     {observations.source}; t = 0 is {observations.origin}"
        if observations.tally:
            yield f"  rows     {observations.tally}"
        for i, (observable, (family, _)) in enumerate(model.observables.items()):
            times, values = (
                x[observations.rows(i)] for x in (observations.time, observations.value)
            )
            yield (
                f"           {observable} ({family}): {len(values)} values from {values.min():g} "
                f"to {values.max():g}, at t = {times.min():g} to {times.max():g}"
            )
        yield from _priors(system)
        reason = system.engine.fallback or (
            "as set"
            if inputs.settings.solver.engine == system.engine.name
            else "a C++ compiler works here"
        )
        yield f"  engine   {system.engine.name} ({reason})"
        planned = [kind for kind, works in shards[name].items() if any(x.cost.gpu for x in works)]
        if planned and system.engine.name == "native":
            yield f"           cuda for the jobs of {' and '.join(planned)}"
            if not (placement.gpu or (placement.local_cores and gpu_in_sight() and find_nvcc())):
                yield f"  warning  {NO_GPU}"
        elif inputs.settings.solver.engine == "cuda":
            yield f"  warning  {NO_USE}"
        target = build_target(system, observations)
        prices.gradient_seconds[name], status = trial(target)
        yield from prices.lines(name)
        if (seconds := prices.added_starts(folder)) > NOTABLE_SECONDS:
            yield f"  added    up to {core_hours(seconds)} more, if too few starts give good fits"
        if _may_fit_again(folder, observations, prices):
            second_fits += (seconds := prices.second_fit(folder))
            yield f"  refit    about {core_hours(seconds)} more, if the residuals are correlated"
        yield from _analyses(config, folder)
        if status.any():
            yield f"  warning  {np.count_nonzero(status)} of {BLOCK} trial starts failed."
            yield f"           {explain_failures(status)}"
            if weights:
                yield "           A fit tries other starting weights before it gives up a start."
        settled = make_prepared(system, observations).system
        if change := describe_changes(system.engine.solver, settled.engine.solver):
            yield f"  solver   tightened {change}"
        notes = [x for name in inputs.settings.methods for x in inputs.settings.section(name).notes]
        yield from (f"  warning  {note}" for note in (*model.notes, *observations.notes, *notes))
        yield ""
    regressions = read_regressions(config)
    for name in (x for x in list(prices.items) if x not in folders):
        about = describe_regression(regressions[name]) if name in regressions else [name]
        yield from (*about, *prices.lines(name), "")
    yield f"The config is valid. About {core_hours(prices.remaining())} of work remain."
    if second_fits:
        yield f"Second fits, if all are needed, add about {core_hours(second_fits)}."
    if prices.remaining():
        yield "These prices are rough. Chains that are slow to converge take many times as long."


def _analyses(config: Config, folder: ProblemFolder) -> Iterator[str]:
    for analysis in ANALYSES:
        if folder.inputs.name in analysis.problems(config):
            yield from analysis.describe(config, folder)


def _may_fit_again(folder: ProblemFolder, observations: Observations, prices: PriceList) -> bool:
    """Return whether chains have yet to be checked, and a failure would lead to a second fit."""
    inputs, items = folder.inputs, prices.items[folder.inputs.name]
    works = [x for name in inputs.settings.methods if METHODS[name].markov for x in items[name]]
    is_open = any(x.output not in prices.finished for x in works)
    return is_open and bool(wider_inputs(inputs, observations, list(inputs.model.observables)))


def _priors(system: System) -> Iterator[str]:
    model, levels = system.model, np.array([0.025, 0.5, 0.975])
    natural = {k: x.transform.natural(x.free_quantile(levels)) for k, x in model.parameters.items()}
    width = max(map(len, model.parameters), default=0)
    if model.parameters:
        yield f"  priors   {'':{width}}{'2.5%':>11}{'50%':>11}{'97.5%':>11}"
    for name in model.parameters:
        yield f"           {name:{width}}" + "".join(f"{x:11.4g}" for x in np.sort(natural[name]))

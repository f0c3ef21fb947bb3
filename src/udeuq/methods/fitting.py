"""From a prepared problem to a method's shards, and from those to its store."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path

from udeuq.methods import METHODS
from udeuq.methods.base import Fitter, Task, initial_starts
from udeuq.methods.ensemble.shards import first_starts
from udeuq.problem.layout import Layout
from udeuq.problem.prepared import Prepared, load_prepared, open_layout
from udeuq.runtime.files import atomic
from udeuq.runtime.runner import Runner
from udeuq.runtime.units import Arrays
from udeuq.runtime.work import Job, Work


def fit_job(job: Job) -> None:
    layout = open_layout(job)
    fit_unit(layout, _fitter(layout, job.work.place["kind"]), job.work, Runner.of(job))


def store_job(job: Job) -> None:
    layout, work = open_layout(job), job.work
    method, shards = work.place["kind"], work.inputs[1:]
    write_result(layout, load_prepared(layout), method, shards, work.output, **work.options)


@functools.lru_cache(1)
def _fitter(layout: Layout, method: str) -> Fitter:
    return METHODS[method].fitter(layout.inputs.settings.section(method), load_prepared(layout))


def ensemble_fits(layout: Layout, shards: Sequence[Path]) -> Callable[[], Arrays] | None:
    """What gives a sampler the ensemble's first fits, if its shards are among `shards`."""
    shards = [x for x in shards if x.parent.name.startswith("ensemble-")]
    return functools.partial(first_starts, shards, initial_starts(layout)) if shards else None


def fit_unit(layout: Layout, fitter: Fitter, work: Work, runner: Runner) -> None:
    inputs, starts = layout.inputs, ensemble_fits(layout, work.inputs[1:])
    task = Task((inputs.seed, inputs.name), None, starts, runner, work.cost.gpu)
    unit = work.place["unit"]
    runner.publish(*fitter(task, unit), extendable="." in unit)


def write_result(
    layout: Layout,
    prepared: Prepared,
    name: str,
    shards: Sequence[Path],
    output: Path,
    partial: str = "",
) -> None:
    """`partial` says how much of the work the shards are, if they are not all of it."""
    from udeuq.results.store import complete_store  # a fit has no use for xarray

    method, attrs = METHODS[name], {"partial": partial} if partial else {}
    with atomic(output) as store:
        method.combine(layout.inputs, len(prepared.observations), shards, store)
        complete_store(
            store, layout.inputs, prepared, name, method.markov, method.more_groups, attrs
        )

"""One analysis of one problem: planned by the workflow's planner, and done by its jobs."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import xarray as xr
from threadpoolctl import threadpool_limits

from udeuq.analyses import ANALYSES
from udeuq.analyses.base import SECTION, Analysis, Study
from udeuq.api.caller import warn
from udeuq.api.findings import Files
from udeuq.api.jobs import fit_shards, in_stages
from udeuq.api.problem import Problem
from udeuq.api.progress import FitDisplay
from udeuq.config.document import Document
from udeuq.config.resolved import Config
from udeuq.errors import InputError
from udeuq.pipeline.job import execute
from udeuq.pipeline.plan import method_work
from udeuq.problem.folder import ProblemFolder
from udeuq.problem.inputs import Inputs
from udeuq.problem.prepared import load_prepared, prepare
from udeuq.report.section import Section, read_section
from udeuq.runtime.machine import usable_cores
from udeuq.runtime.mpi import World
from udeuq.runtime.placement import Placement
from udeuq.runtime.progress import Progress, Report
from udeuq.runtime.signals import Signals
from udeuq.runtime.work import Job, Work


def check_analysis(name: str, problem: Problem, inputs: Inputs, caller: str) -> None:
    """Raise an InputError if the analysis `name` has settings that do not suit the problem."""
    folder = ProblemFolder(inputs, Path(inputs.name))
    try:
        _analysis(name).check_problem(_config(problem, folder, caller), folder)
    except InputError as failure:
        # The call has no `problems`, so its errors name only the key.
        place = rf"^{caller}, problems\.{re.escape(inputs.name)}\.{name}(\.)?"
        message = re.sub(place, lambda x: caller + ", " * bool(x[1]), str(failure))
        raise InputError(message) from None


def run_analysis(
    name: str,
    problem: Problem,
    inputs: Inputs,
    stores: Mapping[str, xr.DataTree],
    progress: bool,
) -> tuple[Section, Files]:
    """Do the analysis `name`, and return its section and its files. Its concerns are warned of.

    `stores` are the fits that it reads, by method.
    """
    with (
        problem._workspace.folder(inputs) as folder,
        FitDisplay(progress) as display,
        threadpool_limits(1),  # as in a job; the bits of a matrix product depend on it
    ):
        config, analysis = _config(problem, folder, name), _analysis(name)
        paths = {method: folder.path / f"{method}.nc" for method in stores}
        for method, store in stores.items():
            store.to_netcdf(paths[method], engine="h5netcdf")
        shards = method_work(folder, Placement(local_cores=usable_cores()))
        study = Study(config, {inputs.name: folder}, {inputs.name: shards}, {inputs.name: paths})
        works = [*analysis.preparations(config, folder), *analysis.work(study)]
        read = {path for work in works for path in work.inputs}
        prepare(folder)
        starts = [x for x in shards.get("ensemble", ()) if x.output in read]
        fit_shards(folder, load_prepared(folder), starts, display)

        def do(work: Work, report: Report, signals: Signals) -> None:
            execute(Job(config, work, World(), signals, _Relay(report)))

        in_stages(do, works, display.stage(f"{inputs.name}, {name}", len(works)))
        section, files = read_section(works[-1].output.parent), _files(works[-1])
    for concern in section.concerns:
        warn(concern.line(f"{inputs.name}, {name}"))
    return section, files


class _Relay(Progress):
    """A job's progress, which passes its shares on to the display of the whole analysis."""

    def __init__(self, report: Report) -> None:
        super().__init__()
        self.report = report

    def __call__(self, news: float | str) -> None:
        if not isinstance(news, str):
            self.report(news)


def _analysis(name: str) -> Analysis:
    return next(x for x in ANALYSES if x.name == name)


def _config(problem: Problem, folder: ProblemFolder, caller: str) -> Config:
    """Return a config that has this problem alone, with its table as it was first read."""
    inputs, (whole, value) = folder.inputs, problem._config.whole(folder.inputs.name)
    return replace(
        problem._config,
        document=Document(Path(caller), "", {"problems": {inputs.name: {}}}, {}),
        seed=inputs.seed,
        results=folder.path.parent,
        problems={inputs.name: inputs.settings},
        parts={whole: {inputs.name: value}} if value else {},
    )


def _files(last: Work) -> Files:
    """Return what the last work of an analysis wrote."""
    paths = [*last.outputs, *sorted(last.output.parent.rglob("*"))]
    return {
        path.relative_to(last.results / last.name): path.read_bytes()
        for path in paths
        if path.is_file() and path.name != SECTION
    }

"""All the work that a config asks for, given what is already on disk. Imports no JAX."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from udeuq.analyses import ANALYSES
from udeuq.analyses.base import SECTION, Study
from udeuq.config.resolved import Config
from udeuq.errors import InputError
from udeuq.methods import METHODS, has_chains
from udeuq.methods.ensemble import first_shards
from udeuq.methods.unfinished import find_snapshot
from udeuq.problem.folder import ProblemFolder, problem_folder
from udeuq.problem.inputs import NEEDS_DATA
from udeuq.problem.widening import refit_marker, wider_path
from udeuq.regression.plan import read_regressions
from udeuq.runtime.placement import Placement
from udeuq.runtime.work import Rule, Work, digest, require_few_jobs

TABLES = ("answer", "answer_series", "checks", "summary", "bands", "metrics", "data")
PREDICT = Rule("predict", outputs=("{name}/{kind}.nc",), log="{name}/logs/predict-{kind}.log")
FIGURES = Rule(
    "figures",
    outputs=(*(f"{{name}}/{table}.csv" for table in TABLES), f"{{name}}/figures/{SECTION}"),
    log="{name}/logs/figures.log",
)
REPORT = Rule("report", outputs=("report.html",), log="logs/report.log")
FEWER = "Ask for fewer chains, shards or origins, or divide the problems between configs."


def read_folders(config: Config) -> dict[str, ProblemFolder]:
    """Read and check every problem's input files, and return its folder by its name."""
    folders = {name: problem_folder(config, name) for name in config.problems}
    for name, folder in folders.items():
        if not folder.inputs.model.dim:
            raise config.document.error(
                ("problems", name, "model"), "nothing to estimate. Add a parameter or a network."
            )
    for analysis in ANALYSES:
        for name in analysis.problems(config) if analysis.needs_data else ():
            if config.problems[name].lacks_data:
                raise config.document.error(("problems", name, analysis.name), NEEDS_DATA)
        analysis.check(config, folders)
    return folders


def make_plan(
    config: Config,
    folders: Mapping[str, ProblemFolder],
    placement: Placement,
    partial: bool = False,
) -> list[Work]:
    """Return all work, each after the work that it needs. A `partial` plan fits nothing."""
    path, asked, count = str(config.document.path), {}, 0
    for name, folder in folders.items():
        asked[name] = method_work(folder, placement)
        require_few_jobs(count := count + sum(map(len, asked[name].values())), path, FEWER)
    shards = {name: _so_far(folders[name], x) if partial else x for name, x in asked.items()}
    left_out = [f"{x} for {name}" for name in asked for x in asked[name] if x not in shards[name]]
    works: list[Work] = []
    stores, analyses = {}, [(x, set(x.problems(config))) for x in ANALYSES if not partial]
    for name, folder in folders.items():
        if folder.inputs.settings.lacks_data and not partial:
            works.append(folder.preparation)
        if not shards[name]:
            continue
        timed = placement.local_cores is None
        results = [_store(folder, method, fits) for method, fits in shards[name].items()]
        if partial:
            results = [_partial(folder, x, asked[name][x.place["kind"]], left_out) for x in results]
        stores[name] = {x.place["kind"]: x.output for x in results}
        wanted = [analysis for analysis, problems in analyses if name in problems]
        frozen = [x for analysis in wanted for x in analysis.preparations(config, folder)]
        # They come first, so that once `prepare` is done no job reads the user's files.
        first = tuple(x.output for x in frozen)
        works += [*frozen, replace(folder.preparation, inputs=first, options={"timed": timed})]
        works += [*(x for fits in shards[name].values() for x in fits), *results]
        shown = {"side_by_side": folder.inputs.settings.chose_methods}
        works.append(folder.work(FIGURES, inputs=stores[name].values(), options=shown))
    for analysis, _ in analyses:
        for work in analysis.work(Study(config, folders, shards, stores)):
            works.append(work)
            require_few_jobs(len(works), path, FEWER)
    for regression in read_regressions(config).values():
        regression = regression.finished_part() if partial else regression
        works += regression.work() if regression.models else []
    require_few_jobs(len(works), path, FEWER)
    if not works:
        raise InputError(
            f"{config.results} holds no finished shard and no saved draws for this config, so "
            "there is nothing for a partial report. Run without the partial option."
        )
    sections = tuple(x.output for x in works if x.output.name == SECTION)
    return [*works, Work(REPORT, config.results, {}, sections)]


def method_work(folder: ProblemFolder, placement: Placement) -> dict[str, list[Work]]:
    """Return the shards of each of a problem's methods."""
    methods = [] if folder.inputs.settings.lacks_data else folder.inputs.settings.methods
    ensemble = METHODS["ensemble"].work(folder, placement, ()) if "ensemble" in methods else []
    first = first_shards(folder, ensemble)
    return {
        name: ensemble if name == "ensemble" else METHODS[name].work(folder, placement, first)
        for name in methods
    }


def shards_by_kind(works: Iterable[Work]) -> dict[str, dict[str, list[Work]]]:
    """Return the shards by problem or regression, and then by method, analysis or model."""
    shards: dict[str, dict[str, list[Work]]] = defaultdict(lambda: defaultdict(list))
    for work in works:
        if work.rule.makes_shards:
            shards[work.name][work.place["kind"]].append(work)
    return shards


def refitting(works: Iterable[Work]) -> list[Work]:
    """Return the works of `predict` that have begun a second fit, as `<name>+correlated`."""
    stores = (x for x in works if x.rule == PREDICT)
    return [x for x in stores if refit_marker(x.output.parent, x.place["kind"]).exists()]


def is_lost(work: Work) -> bool:
    """Return whether the second fit of a work that is `refitting` has no store."""
    return not (wider_path(work.output.parent) / work.output.name).exists()


def _so_far(folder: ProblemFolder, shards: Mapping[str, list[Work]]) -> dict[str, list[Work]]:
    """Return the finished shards of each method that has some, or has saved some draws."""
    done = {name: METHODS[name].finished(works) for name, works in shards.items()}
    return {name: x for name, x in done.items() if x or find_snapshot(folder, METHODS[name])}


def _partial(folder: ProblemFolder, store: Work, asked: list[Work], left_out: list[str]) -> Work:
    """Return the work of a store that says how little of the `asked` shards it is made from."""
    method = METHODS[store.place["kind"]]
    done, total = (sum(x.pieces for x in each) for each in (method.finished(asked), asked))
    sentences = [f"Built from {done:,} of {total:,} {method.noun}."] * bool(done)
    options: dict[str, Any] = {}
    if done == total:
        sentences.append("The run has yet to check them, and may fit again.")
    elif snapshot := find_snapshot(folder, method):
        sentences.append(f"The chains are unfinished, and shown at {snapshot.draws:,} draws each.")
        # In place of its own shards, those that the chains started from.
        store, options["snapshot"] = replace(store, inputs=asked[0].inputs), snapshot
    if left_out:
        sentences.append(f"Nothing has finished of {', '.join(left_out)}.")
    return replace(store, options=options | {"partial": " ".join(sentences)})


def _store(folder: ProblemFolder, method: str, shards: list[Work]) -> Work:
    """Return the work that joins a method's shards."""
    settings = folder.inputs.settings
    checked = METHODS[method].markov or has_chains(settings.methods)  # or it runs chains itself
    return folder.work(
        PREDICT,
        {"kind": method},
        inputs=[x.output for x in shards],
        sections=[method, "predict", "correlated_errors"],
        settings=digest(checked, settings.section(method).notes),
    )

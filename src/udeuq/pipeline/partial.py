"""`--partial`: results from what there is so far, beside a run that may still be going.

Snakemake deletes a job's outputs and replaces its stamp, and would so disturb that run. So its jobs
here have outputs of their own. They write a result only where no final one is, as provisional.
"""

import logging
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pydantic import TypeAdapter

from udeuq.pipeline.growing import write_unfinished
from udeuq.pipeline.plan import PREDICT
from udeuq.pipeline.provisional import finished_outputs, mark_provisional
from udeuq.pipeline.steps import action_of
from udeuq.runtime.files import write_text
from udeuq.runtime.units import locked
from udeuq.runtime.work import Job, Rule, Work

RESULTS = Rule(
    "partial", f"{__name__}:write_results", (".settings/partial/{name}",), "{name}/logs/partial.log"
)
PAGE = Rule(
    "partial_report",
    f"{__name__}:write_page",
    (".settings/partial-report",),
    "logs/report.partial.log",
)
STAGED = replace(PREDICT, outputs=("{name}/.work/partial-{kind}.nc",))
WORKS = TypeAdapter(list[Work])


def partial_jobs(works: Sequence[Work]) -> list[Work]:
    """Return the jobs that do a partial plan: one for each problem or regression, and the page."""
    *rest, report = works
    by_name: dict[str, list[Work]] = defaultdict(list)
    for work in rest:
        by_name[work.name] += [work] * (not work.rule.makes_shards)
    jobs = [
        Work(
            RESULTS,
            report.results,
            {"name": name},
            options={"works": WORKS.dump_python(each, mode="json")},
        )
        for name, each in by_name.items()
    ]
    made = {"made": [str(x.output) for x in rest if not x.rule.makes_shards]}
    return [*jobs, Work(PAGE, report.results, {}, tuple(x.output for x in jobs), options=made)]


def write_results(job: Job) -> None:
    """Write those of a problem's or a regression's results that are not final."""
    works, written = WORKS.validate_python(job.work.options["works"]), set[Path]()

    def attempt() -> None:
        for work in works:
            if work.output not in written or not work.output.exists():
                (_write_store if work.rule == PREDICT else _write)(job._replace(work=work))
                written.add(work.output)

    _despite_deletions(attempt, len(works))
    write_text(job.work.output, "")


def _despite_deletions(attempt: Callable[[], None], files: int) -> None:
    """Try again when a file is gone. The run deletes each provisional one as its job starts."""
    for _ in range(files):
        with suppress(FileNotFoundError):
            return attempt()
    return attempt()


def _write(job: Job) -> None:
    with locked(output := job.work.output):
        if output not in finished_outputs(job.plan):
            action_of(job.work)(job)
            if job.work.stamp:  # a prepared problem is the same as in a full run
                mark_provisional(output)


def _write_store(job: Job) -> None:
    """Write a store without its lock, which the run holds for the whole of any second fit."""
    output, staged = job.work.output, replace(job.work, rule=STAGED)
    if output in finished_outputs(job.plan):
        return
    action_of(staged)(job._replace(work=staged))
    try:
        # The run may have finished it meanwhile. If its job has begun, there is no file yet.
        is_there = output.exists()
        if output not in finished_outputs(job.plan):
            mark_provisional(output, staged.output)
            _place(staged.output, output, replacing=is_there)
    finally:
        staged.output.unlink(missing_ok=True)


def _place(new: Path, output: Path, replacing: bool) -> None:
    """Give a file the name `output`. Unless `replacing`, one that has just appeared there stays."""
    if not replacing:
        try:
            return output.hardlink_to(new)
        except FileExistsError:
            return None
        except OSError:
            pass  # the file system has no links
    new.replace(output)
    return None


def write_page(job: Job) -> None:
    """Write the report from the final sections and the provisional ones, and log its warnings."""
    report, made = job.plan[-1], set(map(Path, job.work.options["made"]))
    shown = {x.name for x in job.plan if x.output in made}
    stores = [x.output for x in job.plan if x.rule == PREDICT and x.name in shown]

    def attempt() -> None:
        if report.output not in (finished := finished_outputs(job.plan)):
            ready = finished | set(filter(Path.exists, made))
            lacking = [x for x in stores if x not in finished | made]
            for line in write_unfinished(report, ready, lacking):
                logging.getLogger("udeuq").warning("Warning: %s", line)

    with locked(report.output):
        _despite_deletions(attempt, len(shown) + 1)
    write_text(job.work.output, "")

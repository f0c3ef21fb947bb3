"""The process of every job: `python -m udeuq.pipeline.job SCHEDULE OUTPUT [--ranks N]`."""

import argparse
import errno
import faulthandler
import gc
import logging
import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from udeuq.analyses.base import SECTION
from udeuq.config.document import parse_document
from udeuq.errors import InputError, StoppedError
from udeuq.pipeline.config import resolve
from udeuq.pipeline.growing import grow_report
from udeuq.pipeline.heartbeat import beating, heartbeat_line, short_title
from udeuq.pipeline.provisional import mark_final
from udeuq.pipeline.schedule import read_schedule
from udeuq.pipeline.steps import action_of
from udeuq.pipeline.versions import record_version
from udeuq.runtime.gpu import hide_gpus
from udeuq.runtime.mpi import LAUNCHERS, World, launch
from udeuq.runtime.progress import Progress, in_units
from udeuq.runtime.signals import Signals
from udeuq.runtime.state import last_attempt, record, record_standing
from udeuq.runtime.units import locked, restore
from udeuq.runtime.work import JOB_MODULE, Job, Work

# The remedy for each error.
UNWRITABLE = dict.fromkeys((errno.ENOSPC, errno.EDQUOT, errno.EFBIG), "Free some space")
UNWRITABLE |= dict.fromkeys((errno.EACCES, errno.EROFS), "Mend its permissions")

log = logging.getLogger("udeuq")


def execute(job: Job) -> None:
    """Do one work, unless it is a shard that an earlier job finished."""
    work, leader = job.work, job.world.rank == 0
    if leader:
        record_version(work)
    with locked(work.output) if leader else nullcontext():
        if work.rule.makes_shards and job.world.allgather(leader and restore(work.output))[0]:
            log.debug("Restored %s, which an earlier job finished", work.output.name)
        else:
            action_of(work)(job)
            mark_final(work.output)
    if leader and job.plan and work.output.name == SECTION:
        grow_report(job.plan)


def main() -> None:
    """Do the work that makes OUTPUT, with the rest of its batch, and record how each ended."""
    # A request for a checkpoint would kill a job that has none to write yet.
    signal.signal(signal.SIGUSR1, lambda *_: None)
    # Imports and tracing make millions of objects that stay, and the collector would keep
    # walking through them.
    gc.set_threshold(100_000)
    parser = argparse.ArgumentParser()
    parser.add_argument("schedule", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--ranks", type=int, default=1)
    parser.add_argument("--launched", action="store_true")
    args, world, signals = parser.parse_args(), World(), Signals()
    schedule = read_schedule(args.schedule)
    works = {work.output: work for work in schedule.works}
    document = parse_document(schedule.config, schedule.text)
    config = resolve(document, schedule.results, schedule.parts)
    batch = [works[x] for x in schedule.batches.get(args.output, [args.output])]
    if not any(x.cost.gpu for x in batch):
        hide_gpus()
    status, unmade, work, plan = 0, set[Path](), batch[0], schedule.whole or schedule.works

    def record_stop() -> None:
        if last_attempt(work.log).state not in ("done", "failed"):
            _fail(work, _explain(StoppedError()))

    if args.ranks == 1 or args.launched:  # a launcher only passes signals on
        signals.enforce(args.ranks, record_stop)
    for work in batch:
        if unmade.intersection(work.inputs):
            unmade.add(work.output)
            continue
        try:
            _start_log(work, fresh=not args.launched)
            if args.ranks > 1 and not args.launched:
                sys.exit(_launch(work, schedule.placement.launcher, args.ranks))
            world, began = World(args.ranks), time.monotonic()
            node = os.environ.get("SLURMD_NODENAME") or os.uname().nodename
            log.debug(
                "Rank %d of %d is process %d on %s", world.rank, world.size, os.getpid(), node
            )
            if world.rank == 0:
                record(work, "running")
            job = Job(config, work, world, signals, Progress(work.title), plan)
            with _heartbeat(work, job.progress) if world.rank == 0 else nullcontext():
                execute(job)
            if world.rank == 0:
                record(work, "done")
                spent = in_units(time.monotonic() - began)
                log.info("%s: done in %s", short_title(work.title), spent)
        except Exception as failure:
            if type(failure).__module__ == "mpi4py.MPI":
                # Another rank has gone. It has recorded why, or else the launcher will.
                log.debug("Lost contact with another rank", exc_info=failure)
                world.abort(1)
            _fail(work, _explain(failure))
            status = status or (2 if isinstance(failure, InputError) else 1)
            if args.ranks > 1:
                world.abort(status)
            unmade.add(work.output)
        if signals.stop and work.output != args.output:
            sys.exit(status or 1)
    gc.freeze()  # the collector would otherwise walk through everything at the exit
    sys.exit(status)


@contextmanager
def _heartbeat(work: Work, progress: Progress, state: str = "") -> Iterator[None]:
    """Say what the job is doing, in its log and for `status`; given a `state`, only in that."""
    began = time.monotonic()

    def beat() -> None:
        if not state or last_attempt(work.log).state == state:
            log.info("%s", line := heartbeat_line(progress, began))
            record_standing(work, line)

    record_standing(work, "")  # of an attempt that was killed
    try:
        with beating(beat):
            yield
    finally:
        record_standing(work, "")


def _start_log(work: Work, fresh: bool) -> None:
    """Send progress to the console and the work's log, and details to the log alone."""
    logging.raiseExceptions = False  # a full disk should not bury the console
    console = logging.StreamHandler()
    console.setLevel(logging.INFO)
    log.handlers, log.propagate = [console], False
    log.setLevel(logging.DEBUG)
    work.log.parent.mkdir(parents=True, exist_ok=True)
    file = logging.FileHandler(work.log, encoding="utf-8")
    log.addHandler(file)
    faulthandler.enable(file.stream or sys.stderr)
    if fresh and (number := os.environ.get("SLURM_JOB_ID")):
        log.debug("SLURM job %s", number)


def _fail(work: Work, reason: str) -> None:
    record(work, "failed", reason)
    log.error("Failed: %s", reason)


def _explain(failure: Exception) -> str:
    """Return the reason for a failure, as the user is told it."""
    if isinstance(failure, InputError):
        return str(failure)
    if isinstance(failure, StoppedError):
        return "stopped by a signal, as at a time limit or scancel. A rerun resumes its checkpoint."
    if isinstance(failure, OSError) and failure.errno in UNWRITABLE:
        return (
            f"a write failed ({failure.strerror}), so {failure.filename or 'a file'} cannot be "
            f"written. {UNWRITABLE[failure.errno]} and rerun; no result is lost."
        )
    log.debug("Unexpected error", exc_info=failure)
    return f"{type(failure).__name__}: {failure}"


def _launch(work: Work, launcher: str, ranks: int) -> int:
    """Start this same command on each MPI rank, and return the launcher's exit status."""
    record(work, "launched")
    command = [sys.executable, "-m", JOB_MODULE, "--launched", *sys.argv[1:]]
    with _heartbeat(work, Progress(work.title), "launched"):  # until the first rank takes over
        status, told = launch(launcher, ranks, command)
    attempt = last_attempt(work.log)
    if status and attempt.state == "launched":
        raise InputError(f"'{launcher}' ended before MPI had started. {LAUNCHERS}")
    # When one rank is killed, the launcher sends the others the signal that they then blame.
    blamed = attempt.reason == _explain(StoppedError()) and not told and status > 1
    if status and (attempt.state != "failed" or blamed):
        _fail(work, "a rank was killed, as when it runs out of memory or loses its node.")
    return status


if __name__ == "__main__":
    main()

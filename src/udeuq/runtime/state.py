"""How each job's last attempt went: a record beside its log."""

import fcntl
import json
import os
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from udeuq.runtime.files import write_text
from udeuq.runtime.slurm import ENDED
from udeuq.runtime.units import damage, private
from udeuq.runtime.work import Work

STATES = ("done", "running", "failed", "missing", "queued")
SILENT_END = "it ended without a word, as when it is killed, runs out of memory or loses its node."


class Attempt(NamedTuple):
    state: str = "missing"  # or queued, launched, running, done or failed
    reason: str = ""
    slurm_job: str = ""
    time: float = 0


def record(work: Work, state: str, reason: str = "", job: str = "") -> None:
    """Write the state of the work's current attempt. `job` is SLURM's ID for it."""
    attempt = Attempt(state, reason, job or os.environ.get("SLURM_JOB_ID", ""), time.time())
    with suppress(OSError):  # on a full disk, the job's own error says more
        write_text(work.log.with_suffix(".json"), json.dumps(attempt._asdict()))


def last_attempt(log: Path) -> Attempt:
    try:
        return Attempt(**json.loads(log.with_suffix(".json").read_text(encoding="utf-8")))
    except FileNotFoundError:
        return Attempt()


def record_standing(work: Work, line: str) -> None:
    """Keep a running job's latest line for `udeuq status`. An empty one removes it."""
    with suppress(OSError):
        if line:
            write_text(work.log.with_suffix(".standing"), line)
        else:
            work.log.with_suffix(".standing").unlink()


def last_standing(work: Work) -> str:
    """Return a running job's latest line; empty if it has said none yet."""
    try:
        return work.log.with_suffix(".standing").read_text(encoding="utf-8")
    except FileNotFoundError:
        return ""


def state_of(work: Work, queue: Mapping[str, str] | None = None) -> tuple[str, str]:
    """Return one of STATES, and the reason for a failure. `queue` has SLURM's state of each job."""
    if work.rule.makes_shards and work.output.exists():
        return ("failed", f"{harm}.") if (harm := damage(work.output)) else ("done", "")
    if is_held(private(work.output, f"{work.output.stem}.lock")):
        return "running", ""
    attempt = last_attempt(work.log)
    # A job may be requeued, and some network file systems show a lock only on its own node.
    scheduled = (queue or {}).get(attempt.slurm_job)
    if scheduled and scheduled not in ENDED:
        if scheduled.startswith(("PENDING", "CONFIGURING", "REQUEUE")):
            return "queued", ""
        if attempt.state not in ("done", "failed"):
            return "running", ""
    if attempt.state == "failed":
        return "failed", attempt.reason
    if attempt.state in ("missing", "queued", "done"):
        return "done" if work.output.exists() else "missing", ""
    return "failed", SILENT_END


def is_held(lock: Path) -> bool:
    """Return whether a job holds this lock. Unlike `filelock`, it writes nothing to find out."""
    try:
        with lock.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as failure:
        return isinstance(failure, BlockingIOError)
    return False

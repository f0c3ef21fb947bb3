"""The files around one job's result, which Snakemake does not know of and so does not delete.

They lie in a hidden folder beside it: a lock, checkpoints, and a second name for the result itself.
Snakemake deletes the output of any job that it did not see end, as when its driver was killed.
The second name, a hard link, lets the next job put the result back.
"""

import logging
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from udeuq.runtime.archives import UnusableArchiveError, check_archive, read_archive, write_archive
from udeuq.runtime.files import atomic

Arrays = dict[str, np.ndarray]
Shard = tuple[Arrays, dict[str, Any]]

log = logging.getLogger("udeuq")


def unit_identity(path: Path) -> str:
    """Return the identity that the archive at `path` must hold."""
    return f"{path.parent.name}/{path.stem}"


def private(output: Path, name: str) -> Path:
    """Return the path of a file in the hidden folder beside `output`."""
    return output.parent / ".work" / name


@contextmanager
def locked(output: Path, quietly: bool = False) -> Iterator[None]:
    """Wait for any other job that is making `output`.

    The lock only saves work. Writes are atomic and results are reproducible, so where the file
    system has no locks, two jobs do no harm.
    """
    lock = FileLock(private(output, f"{output.stem}.lock"), fallback_to_soft=False)
    with suppress(OSError, NotImplementedError):
        try:
            lock.acquire(blocking=False)
        except Timeout:
            say = log.debug if quietly else log.info
            say("Another job is making %s. Waiting for it.", output)
            lock.acquire(poll_interval=1)
    try:
        yield
    finally:
        lock.release()


def publish(output: Path, arrays: Mapping[str, np.ndarray], facts: Mapping[str, Any]) -> None:
    """Write a shard in the hidden folder, and link it to `output`."""
    write_archive(private(output, output.name), unit_identity(output), arrays, facts)
    restore(output)


def restore(output: Path) -> bool:
    """Put back a result that was finished before, if there is a sound one."""
    kept = private(output, output.name)
    try:
        check_archive(kept, unit_identity(output))
    except (FileNotFoundError, UnusableArchiveError):
        return False
    with atomic(output) as scratch:
        try:
            scratch.hardlink_to(kept)
        except OSError:
            shutil.copyfile(kept, scratch)
        os.utime(scratch)
    return True


def damage(output: Path) -> str:
    """Return what is wrong with a result; empty if it is sound or absent."""
    try:
        check_archive(output, unit_identity(output))
    except FileNotFoundError:
        pass
    except UnusableArchiveError as failure:
        return str(failure)
    return ""


def saved_draws(shards: Path, chain: str) -> int:
    """Return the most draws in any sound checkpoint of a chain, in this folder of shards."""
    counts = [0]
    for path in private(shards / chain, "").glob(f"{chain}.*checkpoint"):
        with suppress(FileNotFoundError, UnusableArchiveError):
            counts.append(check_archive(path, f"{shards.name}/{chain}").get("draws", 0))
    return max(counts)


def read_shard(path: Path) -> Shard:
    """Return a shard's arrays and facts, after checking its bytes and its identity."""
    return read_archive(path, unit_identity(path))


def combine_facts(facts: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Return the total CPU time of some shards, and the processors that made them."""
    return {
        "cpu_seconds": sum(each["cpu_seconds"] for each in facts),
        "cpu": "; ".join(sorted({each["cpu"] for each in facts})),
    }

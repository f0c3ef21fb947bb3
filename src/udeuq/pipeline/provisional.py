"""Which results are final, and which only stand in for them while a run is unfinished.

A growing report and the files of `--partial` have the names of final results, and may be newer than
all their inputs. So a hidden record holds the hash of each, and planning has them made again.
"""

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from udeuq.runtime.files import write_text
from udeuq.runtime.units import private
from udeuq.runtime.work import Work


def mark_provisional(output: Path, content: Path | None = None) -> None:
    """Record that `output` is not final while it has the bytes of `content`, or else its own."""
    write_text(_record(output), _hash(content or output))


def mark_final(output: Path) -> None:
    _record(output).unlink(missing_ok=True)


def is_provisional(output: Path) -> bool:
    with suppress(FileNotFoundError):
        return _record(output).read_text(encoding="utf-8") == _hash(output)
    return False


def finished_outputs(works: Iterable[Work]) -> set[Path]:
    """Return the outputs that a run would not make again. `works` are in the plan's order.

    This is Snakemake's own rule: a result is newer than its stamp and inputs, which are finished.
    """
    finished, times = set[Path](), dict[Path, int]()
    for work in works:
        with suppress(FileNotFoundError):
            times |= {x: x.stat().st_mtime_ns for x in work.outputs}
            if not work.stamp or (
                finished.issuperset(work.inputs)
                and times[work.output] >= work.stamp.stat().st_mtime_ns
                and all(times[work.output] >= times[x] for x in work.inputs)
                and not is_provisional(work.output)
            ):
                finished.update(work.outputs)
    return finished


def _record(output: Path) -> Path:
    return private(output, f"{output.name}.provisional")


def _hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()

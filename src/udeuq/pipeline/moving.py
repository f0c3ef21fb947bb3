"""Moving another version's results aside, so that a run does not replace them. Imports no JAX.

Each folder is emptied file by file, and the record of its version goes last. So a move that is
interrupted is found again by the next run, which finishes it.
"""

import errno
import itertools
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from udeuq.config.resolved import Config, beside
from udeuq.errors import InputError
from udeuq.pipeline.versions import (
    RECORD,
    STAMPS,
    Version,
    folder_of,
    other_versions,
    this_version,
    write_record,
)
from udeuq.report.figure import figure_files
from udeuq.runtime.state import is_held
from udeuq.runtime.units import locked
from udeuq.runtime.work import Work

# What releases write. Anything else is the user's, and stays unless the run would replace it.
OF_A_RUN = ("report.html", "logs/report.*", "logs/stamps", "logs/embed")
OF_A_NAME = (
    *("shards", "logs", "figures", "umap", "calibration", "profile", "forecast", "scenarios"),
    *("formulas", "new_states", "withdrawal", "models/*.npz", "section.json"),
    *(f"{x}.nc" for x in ("ensemble", "hmc", "nuts", "tempering", "vi", "predictions")),
    *(f"{x}.csv" for x in ("answer", "answer_series", "checks", "summary", "bands", "metrics")),
    *("extinction.csv", "questions", "questions.csv", "design", "design.csv"),
    *(f"{x}.csv" for x in ("data", "forecasts", "scenarios", "formulas", "withdrawal")),
    *(f"{x}.csv" for x in ("comparison", "subsets", "calibration", "tests", "verdicts")),
)
UNFINISHED = ".unfinished"


def move_notice(results: Path, others: dict[Path, Version]) -> str:
    """Return what a run would do with the results of `others`."""
    names = ", ".join(x.name for x in others if x != results) or "the report"
    releases = sorted({x.udeuq for x in others.values()})
    places = " and ".join(str(_vacant(results, x)) for x in releases)
    this = "this build of it" if releases == [this_version().udeuq] else this_version().udeuq
    return (
        f"{results} holds results of udeuq {' and '.join(releases)} ({names}), which {this} cannot "
        f"add to. A run moves them to {places}, and fits afresh."
    )


def move_aside(config: Config, works: Sequence[Work]) -> list[str]:
    """Move what another version left in the results folder, and return what to tell the user."""
    results = config.results
    if not (other_versions(results, works) or any(results.glob(f"udeuq@*{UNFINISHED}"))):
        return []
    try:
        with locked(results / "moving"):  # another run may be about to do the same
            others = other_versions(results, works)
            contents = {folder: _contents(results, folder, works) for folder in others}
            _require_unused(config, [x for paths in contents.values() for x in paths])
            for folder, version in others.items():
                write_record(results, folder, version)
            for folder, version in others.items():
                for path in contents[folder]:
                    aside = results / f"udeuq@{version.udeuq}{UNFINISHED}"
                    _move(path, aside / path.relative_to(results))
                _remove_if_empty({x.parent for x in contents[folder]} - {results})
            return [_finish(x) for x in sorted(results.glob(f"udeuq@*{UNFINISHED}"))]
    except OSError as failure:
        raise InputError(
            f"{results} holds another version's results, and moving them aside failed: {failure}. "
            "None is lost. Mend that and run again, or give the run another `results` folder."
        ) from None


def _contents(results: Path, folder: Path, works: Sequence[Work]) -> list[Path]:
    """Return what udeuq wrote in a folder or will write there, with its record last."""
    patterns, last = (OF_A_RUN, STAMPS) if folder == results else (OF_A_NAME, RECORD)
    if folder != results and (folder / "section.json").exists():  # a comparison, with its figures
        patterns += ("*.png",)
    written = {path for pattern in patterns for path in folder.glob(pattern)}
    written |= {x for png in written if png.suffix == ".png" for x in figure_files(png)}
    planned = (x for work in works if folder_of(work) == folder for x in work.outputs)
    written |= {x for x in planned if written.isdisjoint(x.parents) and x.exists()}
    return [*sorted(written), folder / last]


def _require_unused(config: Config, paths: Sequence[Path]) -> None:
    """Refuse to move files that a job is still writing, or that the config reads."""
    for lock in (x for path in paths for x in path.glob("**/.work/*.lock")):
        if is_held(lock):
            raise InputError(
                f"a job of another version of udeuq is still writing to {lock.parents[1]}. Let it "
                "end, or cancel it, and run again."
            )
    moving = {x.resolve() for x in paths}
    for text in _texts(config.document.data):
        path = beside(config.document.path, text)
        if "/" in text and not moving.isdisjoint([path.resolve(), *path.resolve().parents]):
            raise InputError(
                f"{config.document.path} reads {text}, a result of another version of udeuq, which "
                "this run must move aside. Copy that file out of the results, and name the copy."
            )


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        for each in value.values():
            yield from _texts(each)
    elif isinstance(value, str):
        yield value


def _move(source: Path, target: Path) -> None:
    """Move a file or folder. If that is interrupted, doing it again finishes it."""
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_symlink():  # a relative link would point elsewhere from its new place
        target.unlink(missing_ok=True)
        target.symlink_to(source.resolve())
        source.unlink()
        return
    try:
        source.rename(target)
    except OSError as failure:
        if failure.errno != errno.EXDEV:  # as from a folder that links to a scratch disk
            raise
        if source.is_dir():
            shutil.copytree(source, target, dirs_exist_ok=True)
            shutil.rmtree(source)
        else:
            shutil.copy2(source, target)
            source.unlink()


def _remove_if_empty(folders: set[Path]) -> None:
    for folder in sorted(folders, reverse=True):
        with suppress(OSError):
            folder.rmdir()


def _finish(unfinished: Path) -> str:
    """Give a completely moved folder its final name, and return what to tell the user."""
    release = unfinished.stem.partition("@")[2]
    place = unfinished.rename(_vacant(unfinished.parent, release))
    return (
        f"Moved the results of udeuq {release} to {place}. "
        f"This is udeuq {this_version().udeuq}, which fits afresh."
    )


def _vacant(results: Path, release: str) -> Path:
    """Return an unused place for a release's results. No problem has an @ in its name."""
    endings = itertools.chain([""], (f"-{i}" for i in itertools.count(2)))
    return next(x for end in endings if not (x := results / f"udeuq@{release}{end}").exists())

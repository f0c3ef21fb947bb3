"""Stores and figures to one page."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from udeuq.report.concerns import problem_concerns
from udeuq.report.fit import read_fits
from udeuq.report.page import Chapter, render
from udeuq.report.plate import Plate
from udeuq.report.regression import read_regression_chapter
from udeuq.runtime.files import write_text

FALLBACK = "Using the much slower diffrax engine"


def write_report(
    results: Path, problems: Mapping[str, Sequence[str]], regressions: Sequence[str] = ()
) -> list[str]:
    """Write `report.html` for these problems and their methods; return its warnings as lines."""
    chapters = [_chapter(results, name, methods) for name, methods in problems.items()]
    others = [read_regression_chapter(results / name) for name in regressions]
    write_text(results / "report.html", render(chapters, others))
    return [*_lines(chapters), *(_printable(f"{x.name}: {y}") for x in others for y in x.warnings)]


def _lines(chapters: Sequence[Chapter]) -> Iterator[str]:
    fallback_said = False
    for chapter in chapters:
        for concern in chapter.concerns:
            # Its cause is the machine, so every problem would repeat it.
            fallback = concern.text.startswith(FALLBACK)
            if not (fallback and fallback_said):
                yield _printable(
                    f"{chapter.name}, {concern.method}: {concern.text} {concern.remedy}"
                )
            fallback_said |= fallback


def _chapter(results: Path, name: str, methods: Sequence[str]) -> Chapter:
    fits = read_fits(results / name, methods)
    figures = results / name / "figures"
    plates = [
        Plate(**entry, png=(figures / entry["file"]).read_bytes())
        for entry in json.loads((figures / "index.json").read_text(encoding="utf-8"))
    ]
    return Chapter(name, fits, plates, problem_concerns(fits))


def _printable(line: str) -> str:
    """Users' text may hold line breaks and terminal escapes."""
    return "".join(letter if letter.isprintable() else " " for letter in line).strip()

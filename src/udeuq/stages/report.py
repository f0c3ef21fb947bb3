"""Stores and figures to one page."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from udeuq.report.concerns import find_concerns
from udeuq.report.fit import read_fits
from udeuq.report.page import Chapter, render
from udeuq.report.plate import Plate
from udeuq.runtime.files import write_text


def write_report(results: Path, problems: Mapping[str, Sequence[str]]) -> list[str]:
    """Write `report.html` for these problems and their methods; return its warnings as lines."""
    chapters = [_chapter(results, name, methods) for name, methods in problems.items()]
    write_text(results / "report.html", render(chapters))
    return [
        _printable(f"{chapter.name}, {concern.method}: {concern.text} {concern.remedy}")
        for chapter in chapters
        for concern in chapter.concerns
    ]


def _chapter(results: Path, name: str, methods: Sequence[str]) -> Chapter:
    fits = read_fits(results / name, methods)
    figures = results / name / "figures"
    plates = [
        Plate(**entry, png=(figures / entry["file"]).read_bytes())
        for entry in json.loads((figures / "index.json").read_text(encoding="utf-8"))
    ]
    return Chapter(name, fits, plates, [concern for fit in fits for concern in find_concerns(fit)])


def _printable(line: str) -> str:
    """Users' text may hold line breaks and terminal escapes."""
    return "".join(letter if letter.isprintable() else " " for letter in line).strip()

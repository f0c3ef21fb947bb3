"""What the report shows: folders, each with a `section.json` and its figures."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

from pydantic import TypeAdapter

from udeuq.report.figure import Figure, load_figure, save_figures
from udeuq.report.style import number, printable
from udeuq.runtime.files import write_text

if TYPE_CHECKING:
    import pandas as pd

INDEX = "section.json"
FALLBACK = "Using the much slower diffrax engine"  # starts a note about the machine
Level = Literal["good", "care", "bad"]


@dataclass(frozen=True)
class Concern:
    """A warning from one `method` or several. Without a `remedy`, it is only a note."""

    method: str
    title: str
    text: str
    remedy: str
    quantity: str = ""  # the worst, if it is about some

    def line(self, chapter: str = "") -> str:
        """Return the warning as one line for a terminal, without a user's control characters."""
        source = ", ".join(filter(None, (chapter, self.method)))
        return printable(f"{source}: {self.text} {self.remedy}").strip()


class Marked(NamedTuple):
    """A styled cell: strong or bad, with an `aside` in grey, or with a dot in `colour`."""

    text: str
    style: str = ""
    aside: str = ""
    colour: str = ""


Cell = str | Marked


@dataclass(frozen=True)
class ReportTable:
    """A table of the page. A row whose first cell is empty continues the one above."""

    title: str
    columns: Sequence[Cell]
    numeric: list[bool]
    rows: Sequence[Sequence[Cell]]
    note: str = ""
    groups: Sequence[Cell] = field(default_factory=list)  # headings that stand over `columns`
    after_figures: bool = False
    leads: bool = False  # whether it stands open near its chapter's start
    fold: str = ""  # in a problem's chapter, the folded part that holds it

    @classmethod
    def of(cls, title: str, frame: "pd.DataFrame", note: str = "", digits: int = 4) -> Self:
        """Return a data frame as a table, with `digits` significant digits and dashes for NaN."""
        numeric = [kind.kind in "biuf" for kind in frame.dtypes]
        values = frame.astype(object).where(frame.notna(), math.nan).itertuples(index=False)
        rows = [[_cell(value, digits) for value in row] for row in values]
        return cls(title, [str(name) for name in frame.columns], numeric, rows, note)

    @classmethod
    def keyed(cls, title: str, rows: Sequence[Mapping[Any, Cell]], text: int, **more: Any) -> Self:
        """Return a table of rows keyed by heading. All but `text` first columns are numeric."""
        columns = list(rows[0]) if rows else []
        numeric = [i >= text for i in range(len(columns))]
        return cls(title, columns, numeric, [list(row.values()) for row in rows], **more)


class OverviewRow(NamedTuple):
    """One method or model, as it was run."""

    name: str
    colour: str
    outcome: str
    facts: dict[str, str]
    settings: dict[str, Any]


class Equation(NamedTuple):
    """One line of mathematics, as pieces of MathML. It may break between its `terms`."""

    left: str
    relation: str
    terms: Sequence[str]


class EquationGroup(NamedTuple):
    title: str
    lines: Sequence[Equation]
    note: str


@dataclass(frozen=True)
class Overview:
    """What a chapter fitted. The table of contents shows its `headline`."""

    size: str
    facts: dict[str, str]
    runs: Sequence[OverviewRow]
    versions: dict[str, str]
    model: str = ""
    unfinished: Sequence[str] = ()
    headline: str = ""
    equations: Sequence[EquationGroup] = ()


class Trust(NamedTuple):
    """Whether to trust the numbers that `method` gave, and what to do if not."""

    level: Level
    sentence: str
    remedy: str = ""
    method: str = ""


@dataclass(frozen=True)
class Section:
    """A part of the report. Its text is plain, and its `concerns` join the other warnings."""

    title: str
    paragraphs: Sequence[str] = ()
    tables: Sequence[ReportTable] = ()
    figures: Sequence[Figure] = ()
    concerns: Sequence[Concern] = ()
    subject: Overview | None = None
    verdict: str = ""  # what it found, in a sentence or two that are never folded
    trust: Trust | None = None  # of a chapter's first section


def write_section(folder: Path, section: Section) -> None:
    """Write a section's figures, and then its index, which marks the job as done."""
    record = asdict(section) | {"figures": save_figures(folder, section.figures)}
    record["warnings"] = record.pop("concerns")
    write_text(folder / INDEX, json.dumps(record, ensure_ascii=False) + "\n")


def read_section(folder: Path) -> Section:
    """Return the section that `write_section` wrote."""
    record = json.loads((folder / INDEX).read_text(encoding="utf-8"))
    record["figures"] = [load_figure(folder, entry) for entry in record["figures"]]
    return TypeAdapter(Section).validate_python(record | {"concerns": record["warnings"]})


def _cell(value: Any, digits: int) -> str:
    if isinstance(value, float):
        return number(value, digits)
    return f"{value:,}" if isinstance(value, Integral) else str(value)

"""What the analyses return: their tables, with their section of the report."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from io import BytesIO
from pathlib import Path
from typing import Any

import pandas as pd

from udeuq.api.display import as_html, as_text
from udeuq.report.section import Section
from udeuq.results.tables import FORMULA
from udeuq.runtime.files import atomic

Files = Mapping[Path, bytes]  # by their places in a problem's folder


@dataclass(frozen=True, repr=False, eq=False)
class Findings:
    """What an analysis found. It displays as its section of the report."""

    _section: Section
    _files: Files

    def save(self, folder: str | Path) -> Path:
        """Write the tables and figures in `folder`, as the workflow does in a problem's."""
        folder = Path(folder).expanduser()
        for path, content in self._files.items():
            with atomic(folder / path) as scratch:
                scratch.write_bytes(content)
        return folder

    def __repr__(self) -> str:
        return as_text(self._section, self._contents())

    def _repr_html_(self) -> str:
        return as_html(self._section, self._contents())

    def _contents(self) -> str:
        names = ", ".join(x.name for x in fields(self) if not x.name.startswith("_"))
        return f"Attributes: {names}. save(folder) writes the tables and figures."


@dataclass(frozen=True, repr=False, eq=False)
class FormulaFindings(Findings):
    """What `formulas` returns."""

    formulas: pd.DataFrame  # best first, each with its probability
    terms: pd.DataFrame  # the probability that the right formula has each
    candidates: pd.DataFrame  # all that were tried
    model: dict[str, Any]  # with the first formula in it, as `define` takes it


@dataclass(frozen=True, repr=False, eq=False)
class DesignFindings(Findings):
    """What `design` returns."""

    design: pd.DataFrame  # a row for each measurement, with the gain up to it
    gains: pd.DataFrame  # beside that of evenly spaced measurements
    bands: pd.DataFrame  # the target's, now and as expected afterwards


@dataclass(frozen=True, repr=False, eq=False)
class ForecastFindings(Findings):
    """What `forecast` returns."""

    forecasts: pd.DataFrame  # a row for each origin, target and quantile
    scores: pd.DataFrame  # a row for each target whose outcome is known
    fits: pd.DataFrame  # how each origin's fit went


@dataclass(frozen=True, repr=False, eq=False)
class ProfileFindings(Findings):
    """What `profile` returns."""

    intervals: pd.DataFrame  # indexed by parameter
    points: pd.DataFrame  # along each profile


@dataclass(frozen=True, repr=False, eq=False)
class CalibrationFindings(Findings):
    """What `calibrate` returns."""

    coverage: pd.DataFrame  # a row for each method, quantity and level


def read_table(content: bytes, *text: str) -> pd.DataFrame:
    """Return a table that `write_tables` wrote. The columns `text` stay text, even `01` or `NA`."""
    names = pd.read_csv(BytesIO(content), nrows=0).columns
    words, blanks = [x for x in names if x in text], {x: [""] for x in names if x not in text}
    table = pd.read_csv(
        BytesIO(content), dtype=dict.fromkeys(words, str), keep_default_na=False, na_values=blanks
    )
    return table.assign(**{x: table[x].map(_unmarked) for x in words})


def _unmarked(cell: str) -> str:
    """Return a cell without the apostrophe that keeps a spreadsheet from running it."""
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell[1:]) else cell

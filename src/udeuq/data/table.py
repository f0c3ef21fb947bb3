"""A delimited text file as a grid of text cells, each row with its line number."""

import csv
import io
import math
import re
from dataclasses import dataclass
from pathlib import Path

from udeuq.errors import InputError, suggest

MAX_BYTES = 200_000_000
MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none"}
_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")


@dataclass(frozen=True)
class Table:
    path: Path
    headings: list[str]
    rows: list[list[str]]
    lines: list[int]

    def find(self, heading: str) -> int | None:
        """The column with this heading: exactly, or else whatever the case."""
        for form in (str.strip, lambda text: text.strip().casefold()):
            found = [i for i, each in enumerate(self.headings) if form(each) == form(heading)]
            if len(found) > 1:
                raise InputError(f"{self.path}: two columns are called '{heading}'. Rename one.")
            if found:
                return found[0]
        return None

    def column(self, heading: str, setting: str) -> int:
        found = self.find(heading)
        if found is None:
            raise InputError(
                f"{self.path}: no column is called '{heading}'. {suggest(heading, self.headings)} "
                f"Rename the column, or name it in `{setting}`."
            )
        return found

    def error(self, row: int, column: int, message: str) -> InputError:
        return InputError(
            f"{self.path}, line {self.lines[row]}, column '{self.headings[column]}': {message}"
        )


def to_number(text: str) -> float | None:
    """NaN for a missing value; None for text that is no finite number."""
    if text.casefold() in MISSING:
        return math.nan
    return float(text) if _NUMBER.fullmatch(text) and math.isfinite(float(text)) else None


def read_table(path: Path) -> Table:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path}: larger than {MAX_BYTES:,} bytes. Keep only the rows to fit.")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as failure:
        raise InputError(f"{path}: {failure.strerror}. Check the file's permissions.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path}: the text is not UTF-8. Save it as 'CSV UTF-8'.") from None
    # Comments are blanked, not dropped, so that line numbers stay right.
    text = re.sub(r"(?m)^[ \t]*#(?!N/A).*", "", text)
    reader = csv.reader(io.StringIO(text), skipinitialspace=True, strict=True)
    try:
        rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except csv.Error as failure:
        raise InputError(f"{path}, line {reader.line_num}: {failure}. Check the quotes.") from None
    rows = [(line, cells) for line, cells in rows if any(cells)]
    if len(rows) < 2:
        raise InputError(f"{path}: no data. Give a row of headings, then a row per time.")
    (_, headings), *body = rows
    for line, cells in body:
        if any(cells[len(headings) :]):
            raise InputError(
                f"{path}, line {line}: {len(cells)} cells under {len(headings)} headings. "
                "Separate cells with commas and write decimals with a point."
            )
    padded = [cells + [""] * (len(headings) - len(cells)) for _, cells in body]
    return Table(path, headings, padded, [line for line, _ in body])

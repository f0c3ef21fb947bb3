"""The section on questions."""

import math
from typing import Any

import pandas as pd

from udeuq.analyses.questions.findings import AT_EDGE, DATES, INTERVAL, TIMES
from udeuq.report.section import Cell, Marked, ReportTable, Section
from udeuq.report.shares import percent
from udeuq.report.style import label, number

TITLE = "Questions"
MOST_ROWS = 40
WORDS = {
    "value": "its value",
    "first_time": "when it first holds",
    "peak": "peak of {quantity}",
    "peak_time": "its time",
    "peak_at_edge": "probability that it is at the span's edge",
    "total": "{by} of {quantity}",
    "averted": "{quantity} averted",
    "share_averted": "share averted",
    "probability_averted": "probability that any is averted",
}
SHARES = ("probability", "peak_at_edge", "share_averted", "probability_averted")
NOTE = (
    "Medians, from {source}. A probability's interval is its Monte Carlo error. questions.csv has "
    "every row."
)


def questions_section(table: pd.DataFrame, origin: str, source: str) -> Section:
    """Return the section for the table of `questions.csv`. `source` says whose draws gave it."""
    conditions, rows, notes = list(table["condition"].unique()), [], dict[str, list[str]]()
    for (question, condition), block in table.groupby(["question", "condition"], sort=False):
        shown = [x for x in block.to_dict("records") if _is_shown(x)]
        for i, row in enumerate(shown):
            title = label(str(question), str(condition), conditions) * (i == 0)
            rows.append(
                {"Question": title, "Measure": _measure(row, origin, i), **_cells(row, origin)}
            )
        notes.setdefault(str(question), shown[0]["note"])
    note = NOTE.format(source=source)
    note += f" The first {MOST_ROWS} are shown." * (len(rows) > MOST_ROWS)
    answers = ReportTable.keyed("Answers", rows[:MOST_ROWS], 2, note=note, leads=True)
    words = ["Each draw is solved again, and each measure is taken within a draw."]
    return Section(TITLE, words + [f"{k}: {x}" for k, x in notes.items() if x], [answers])


def _is_shown(row: dict[Any, Any]) -> bool:
    if row["measure"] == "peak_at_edge":
        return bool(row["estimate"] >= AT_EDGE)
    return row["measure"] in ("probability", *WORDS)


def _measure(row: dict[Any, Any], origin: str, position: int) -> Cell:
    """Return what a row estimates. A question's first row also says when, and under what."""
    start, stop = (
        x if isinstance(x, str) else _time(x, origin, 6) for x in (row["from"], row["until"])
    )
    text = WORDS.get(row["measure"], "probability that {quantity}").format(**row)
    if position:
        return text
    ever = "at some time " * (row["measure"] == "probability")
    when = f"at {start}" if start == stop else f"{ever}from {start} to {stop}"
    when += f", under {row['scenario']}" * bool(row["scenario"])
    return Marked(text, aside=when + f"; {row['failed']:,} draws failed" * bool(row["failed"]))


def _cells(row: dict[Any, Any], origin: str) -> dict[str, Cell]:
    if row["measure"] in TIMES and DATES[0] in row:
        texts = [row[x] or "–" for x in DATES]
    elif row["measure"] in TIMES:
        texts = [_time(row[x], origin) for x in INTERVAL]
    else:
        texts = [
            percent(row[x]) if row["measure"] in SHARES else number(row[x], 3) for x in INTERVAL
        ]
    interval = f"{texts[1]} to {texts[2]}" if row["draws"] else "–"
    return {"Estimate": Marked(texts[0], "strong"), "95% interval": interval}


def _time(time: float, origin: str, digits: int = 4) -> str:
    """Return a model time on the table's clock, with `digits` significant digits of its own."""
    if math.isnan(time):
        return "–"
    return f"{float(origin) + float(f'{time:.{digits}g}'):.12g}"

"""What a chapter shows of residuals that are correlated, and of a second fit that allows for it."""

import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pandas as pd
from matplotlib.axes import Axes

from udeuq.evaluation.serial import DOUBT, failing, read_tests
from udeuq.report.canvas import Panel, paginate
from udeuq.report.concerns.residuals import correlated_observables
from udeuq.report.curves import mark_time
from udeuq.report.section import Cell, Figure, ReportTable
from udeuq.report.style import GREY, label, listing, number
from udeuq.results.summary import Scalar, Summary
from udeuq.results.tables import TABLES


def about_errors(fit: Summary, wider: str) -> list[str]:
    """Return a paragraph on errors that persist, if this fit has them or gave way to `wider`."""
    if wider:
        return [
            "This model takes its errors to be independent, and its residuals show that they are "
            f"not. So the answer above comes from {wider}, the next chapter. The tables and "
            "figures below are of the first fit, and its bands are too narrow."
        ]
    if names := correlated_observables(fit):
        return [
            f"The errors of {listing(names)} persist: each series has an Ornstein–Uhlenbeck error "
            "besides its noise. Over the data, a predictive band is for a repeat of the "
            "experiment. After them, it starts from the error at the last row."
        ]
    return []


def both_fits(first: Summary, second: Summary) -> ReportTable:
    """Return each scalar's interval, with independent errors and with persistent ones."""
    wider = {(x.name, x.condition): x for x in second.scalars}
    rows: list[dict[str, Cell]] = [
        {
            "Quantity": label(x.name, x.condition, first.conditions),
            "Independent errors": _interval(x),
            "Errors that persist": _interval(other),
            "Times as wide": number(_width(other) / _width(x), 2),
        }
        for x in first.scalars
        if (other := wider.get((x.name, x.condition))) and _width(x) > 0
    ]
    return ReportTable.keyed("Both fits", rows, text=1, note="Medians and 95% intervals.")


def draw_residuals(fit: Summary) -> Iterator[Figure]:
    """Yield the residuals over time, if they are in doubt or the fit has errors that persist."""
    is_correlated = bool(correlated_observables(fit))
    if fit.residuals is None or not (is_correlated or failing(read_tests(fit.attrs), DOUBT)):
        return
    caption = (
        "Each observation's normal score under the fit, averaged over draws. Independent errors "
        "scatter about zero, with no runs to one side. A line joins each condition's rows."
    )
    caption += " Each is predicted from the earlier rows of its series." * is_correlated
    panels = [
        Panel(str(name), partial(_draw, fit=fit, rows=rows))
        for name, rows in fit.residuals.groupby("observable", sort=False)
    ]
    yield from paginate("residuals", "Residuals", caption, panels, columns=2, height=1.7)


def remove_chapter(folder: Path) -> None:
    """Remove the tables and figures of a second fit that no longer gives the answer."""
    shutil.rmtree(folder / "figures", ignore_errors=True)
    for name in (*TABLES, "answer", "answer_series", "checks"):
        (folder / f"{name}.csv").unlink(missing_ok=True)


def _draw(ax: Axes, fit: Summary, rows: pd.DataFrame) -> None:
    offset = mark_time(ax, fit, float(rows["time"].max()))
    ax.axhline(0, color=GREY, linewidth=0.7, label="_")
    for condition, series in rows.groupby("condition"):
        x, y = series["time"] + offset, series["value"]
        ax.plot(x, y, ".-", color=fit.colour, ms=4, lw=0.5, label=f"_{condition}")
    ax.set(ylim=(-3.2, 3.2), ylabel="normal score")


def _width(scalar: Scalar) -> float:
    return float(scalar.band.upper - scalar.band.lower)


def _interval(scalar: Scalar) -> str:
    band = scalar.band
    median, lower, upper = (number(float(x), 3) for x in (band.median, band.lower, band.upper))
    return f"{median} ({lower} to {upper})"

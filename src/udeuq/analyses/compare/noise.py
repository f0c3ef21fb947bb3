"""How each method's error grows with the noise, over problems that share a truth."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from udeuq.report.canvas import Panel, drawable, paginate, shorten
from udeuq.report.section import Concern, Figure, ReportTable, Section
from udeuq.report.style import label, number
from udeuq.results.summary import Summary

COLUMNS = ["problem", "noise", "method", "condition", "quantity", "role", "error"]
FIGURES = (
    (
        "curves",
        ("state", "network"),
        "Error of the mean states and learned terms",
        "The root mean square distance of the mean from the truth, over the times after t = 0.",
    ),
    (
        "parameters",
        ("parameter",),
        "Error of the mean parameters",
        "The distance of the mean from the true value.",
    ),
)


def error_against_noise(
    problems: Mapping[str, Sequence[Summary]], noise: str, levels: Mapping[str, float]
) -> tuple[pd.DataFrame, Section]:
    """Return the table and the section. `levels` has each problem's true value of `noise`."""
    rows = [
        (problem, levels[problem], fit.method, *row)
        for problem, fits in problems.items()
        for fit in fits
        for row in _errors(fit)
    ]
    table = pd.DataFrame(rows, columns=COLUMNS)
    conditions = list(dict.fromkeys(x for fits in problems.values() for x in fits[0].conditions))
    keys = zip(table["quantity"], table["condition"], strict=True)
    named = table.assign(name=[label(*x, conditions) for x in keys])
    colours = {fit.method: fit.colour for fits in problems.values() for fit in fits}
    tables: list[ReportTable] = []
    figures: list[Figure] = []
    for stem, roles, title, caption in FIGURES:
        if (shown := named[named["role"].isin(roles)]).empty:
            continue
        panels = [
            Panel(str(name), partial(draw_errors, rows=each, noise=noise, colours=colours))
            for name, each in shown.groupby("name", sort=False)
        ]
        figures += paginate(stem, title, caption, panels)
        tables.append(ReportTable.of(title, _by_method(shown, noise)))
    text = (
        "Each point is one simulated data set, so a difference between methods may be luck. "
        "Problems with the same noise level are averaged in the lines and the tables."
    )
    return table, Section(
        "Error against noise", [text], tables, figures, list(failed_predictions(problems))
    )


def failed_predictions(problems: Mapping[str, Sequence[Summary]]) -> Iterator[Concern]:
    for problem, fits in problems.items():
        for fit in fits:
            if failed := int(fit.attrs["failed_predictions"]):
                yield Concern(
                    fit.method,
                    "Failed predictions",
                    f"In {problem}, {failed:,} of {fit.predicted_draws:,} draws could not be "
                    "solved to the end, and are left out from where they failed.",
                    "See that problem's warnings.",
                )


def _errors(fit: Summary) -> Iterator[tuple[str, str, str, float]]:
    for curve in fit.curves:
        if curve.role in ("state", "network") and (score := curve.score()).points:
            yield curve.condition, curve.name, curve.role, score.rmse
    for scalar in fit.parameters:
        if np.isfinite(scalar.truth):
            error = abs(float(scalar.band.mean) - scalar.truth)
            yield scalar.condition, scalar.name, scalar.role, error


def _by_method(rows: pd.DataFrame, noise: str) -> pd.DataFrame:
    return pd.DataFrame(
        {"Quantity": name, f"True {noise}": level}
        | dict(same.groupby("method", sort=False)["error"].mean())
        for name, of_name in rows.groupby("name", sort=False)
        for level, same in of_name.groupby("noise")
    )


def draw_errors(ax: Axes, rows: pd.DataFrame, noise: str, colours: Mapping[str, str]) -> None:
    for method, points in rows.groupby("method", sort=False):
        means, shade = points.groupby("noise")["error"].mean(), colours[str(method)]
        ax.plot(means.index, drawable(means.to_numpy()), color=shade, label=method)
        errors = drawable(points["error"].to_numpy())
        ax.plot(
            points["noise"],
            errors,
            "o",
            color=shade,
            ms=4,
            clip_on=False,
            label=f"_{method}: problems",
        )
    if len(levels := np.unique(rows["noise"])) <= 5:
        ax.set_xticks(levels, [number(x) for x in levels])
    ax.set_ylim(bottom=0)
    ax.set_ylabel("error")
    ax.set_xlabel(f"true {shorten(noise, 22)}")

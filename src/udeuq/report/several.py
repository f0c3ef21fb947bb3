"""One panel for a quantity in several conditions, or for its entries."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle

import numpy as np
from matplotlib.axes import Axes

from udeuq.evaluation.bands import Band
from udeuq.report.canvas import drawable, shorten
from udeuq.report.curves import (
    draw_curve,
    draw_observable,
    draw_readings,
    fill,
    limit_over_time,
    over_time,
)
from udeuq.report.style import GREY, INK, RUN_COLOURS
from udeuq.results.quantities import Curve, ObservableSummary
from udeuq.results.summary import Summary

# Far apart in lightness, for the first two.
COLOURS = [RUN_COLOURS[i] for i in (0, 2, 4, 3, 1, 5)]
MOST_COLOURS = len(COLOURS)


def curve_in(each: Curve | ObservableSummary) -> Curve:
    return each if isinstance(each, Curve) else each.expected


def colours_for(fit: Summary, count: int) -> list[str]:
    """Return a colour for each of a few series. One series, or very many, has the method's."""
    return COLOURS if 1 < count <= MOST_COLOURS else [fit.colour]


def series_names(curves: Sequence[Curve]) -> list[str]:
    """Return what tells some curves apart: their subscripts, their conditions or both."""
    entries = [x.name.partition("[")[2][:-1] or x.name for x in curves]
    parts = [x for x in (entries, [x.condition for x in curves]) if len(set(x)) > 1]
    return [shorten(", ".join(x[i] for x in parts), 30) for i in range(len(curves))]


def draw_several(ax: Axes, fit: Summary, series: Sequence[Curve | ObservableSummary]) -> None:
    """Draw series over time: one in full, a few with a colour and a band each, or many medians."""
    first = series[0]
    if isinstance(first, Curve):
        if all(replace(curve_in(x), condition=first.condition).repeats(first) for x in series):
            return draw_curve(ax, fit, first)
    elif len(series) == 1:
        return draw_observable(ax, fit, first)
    curves, is_few = [curve_in(x) for x in series], len(series) <= MOST_COLOURS
    ends = fit.data[fit.data["use"] == "fitted"].groupby("condition")["time"].max()
    offset = over_time(ax, fit, max(curves, key=lambda x: ends.get(x.condition, 0)))
    kind = f"95% {fit.band_name if isinstance(first, Curve) else 'predictive'}"
    styled = list(zip(series, series_names(curves), cycle(colours_for(fit, len(series)))))
    for each, name, shade in styled:
        curve = curve_in(each)
        x, median = curve.time + offset, drawable(curve.band.median)
        if is_few:
            band = each.band if isinstance(each, Curve) else each.predictive
            fill(ax, x, band.lower, band.upper, shade, 0.18, f"_{name}: {kind}")
            ax.plot(x, median, color=shade, label=f" {name}")
        else:
            ax.plot(x, median, color=shade, linewidth=0.7, alpha=0.6, label=f"_{name}: median")
    if is_few:
        fill(ax, np.empty(0), np.empty(0), np.empty(0), GREY, 0.3, kind)
    else:
        ax.plot([], [], color=fit.colour, label=f"{len(series):,} medians")
    values = []
    for each, name, shade in styled:
        if isinstance(each, ObservableSummary):
            ink, size = (shade, 3) if is_few else (INK, 1.8)
            for held_out, rows in ((False, each.fitted), (True, each.held_out)):
                draw_readings(ax, rows, offset, size, held_out, series=name, ink=ink)
                values.append(rows.values)
    stacked = Band(*np.hstack([[*x.band.statistics().values()] for x in curves]))
    times = np.concatenate([x.time for x in curves])
    limit_over_time(ax, fit, replace(curves[0], time=times, band=stacked, truth=times[:0]), *values)
    ax.set_ylabel(fit.common_label([x.name for x in curves]))

"""The entries of an indexed quantity as small multiples, on one scale."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection

from udeuq.data.clock import to_dates
from udeuq.evaluation.bands import Array, Band
from udeuq.report.canvas import Panel, paginate, shorten
from udeuq.report.section import Figure
from udeuq.report.style import ALERT, GREY, INK, label, number
from udeuq.report.tidy import Trace
from udeuq.results.quantities import Curve
from udeuq.results.readings import Readings
from udeuq.results.summary import Summary

# Up to so many entries, each gets a whole panel among the other quantities.
MOST_PANELS, MOST_FIGURES, FILL = 6, 24, 0.88


class Entry(NamedTuple):
    """One entry's curve, the band to draw, and its observations."""

    curve: Curve
    band: Band
    readings: Sequence[Readings] = ()


def family(name: str) -> str:
    """Return the name of which an indexed name is an entry, or "" if it has no index."""
    return name.partition("[")[0] if name.endswith("]") else ""


def crowded(names: Sequence[str]) -> set[str]:
    """Return those of `names` that are entries of a quantity with too many for a panel each."""
    families = [family(x) for x in dict.fromkeys(names)]
    many = {x for x in set(families) if x and families.count(x) > MOST_PANELS}
    return {x for x in names if family(x) in many}


def draw_multiples(fit: Summary) -> Iterator[Figure]:
    """Yield a figure for each indexed quantity that has too many entries for a panel each."""
    observed = [Entry(x.expected, x.predictive, (x.fitted, x.held_out)) for x in fit.observables]
    groups: dict[tuple[str, str, str], list[Entry]] = {}
    latent = [Entry(x, x.band) for x in fit.curves]
    for kind, cells in (("predictive", observed), (fit.band_name, latent)):
        chosen = crowded([x.curve.name for x in cells])
        for cell in (x for x in cells if x.curve.name in chosen):
            key = kind, family(cell.curve.name), cell.curve.condition
            groups.setdefault(key, []).append(cell)
    more = f" Only the first {MOST_FIGURES} quantities are drawn." * (len(groups) > MOST_FIGURES)
    for i, ((kind, name, condition), cells) in enumerate(list(groups.items())[:MOST_FIGURES]):
        _, rows, columns = _arrange([x.curve.name for x in cells])
        draw = partial(_draw, cells=cells, shade=fit.colour, kind=kind, text=fit.label(name))
        traces = partial(_traces, cells, kind, fit.origin)
        yield from paginate(
            f"entries-{fit.method}-{i + 1}",
            f"{'Data and fit' if kind == 'predictive' else 'Entries'}: {name}, {fit.method}",
            f"A cell for each entry, all on one scale.{more}",
            [Panel(label(name, condition, fit.conditions), draw, traces=traces)],
            height=min(max(0.8, 4 / len(columns)) * len(rows), 9),
        )


def _traces(cells: Sequence[Entry], kind: str, origin: str) -> Iterator[Trace]:
    """Yield the cells' numbers in their own units, which those on the page are not."""
    dates = to_dates(origin, cells[0].curve.time)
    start = 0 if dates else float(origin)
    times = {"x": start + cells[0].curve.time} | ({"date": dates} if dates else {})
    for curve, band, readings in cells:
        yield Trace(
            f"{curve.name}: 95% {kind}", times | {"y_low": band.lower, "y_high": band.upper}
        )
        yield Trace(f"{curve.name}: median", times | {"y": band.median})
        if np.isfinite(curve.truth).any():
            yield Trace(f"{curve.name}: truth", times | {"y": curve.truth})
        for name, rows in zip(("observed", "held out"), readings, strict=False):
            dated = {"date": to_dates(origin, rows.times)} if dates else {}
            if rows.values.size:
                yield Trace(
                    f"{curve.name}: {name}", {"x": start + rows.times, "y": rows.values, **dated}
                )


def _arrange(names: Sequence[str]) -> tuple[list[tuple[int, int]], list[str], list[str]]:
    """Return each entry's row and column, and their labels. The last subscript runs across."""
    labels = [x.partition("[")[2][:-1].rpartition(",") for x in names]
    rows, columns = (list(dict.fromkeys(x[i] for x in labels)) for i in (0, 2))
    if rows != [""] and len(columns) <= 20 and len(rows) <= 40:
        return [(rows.index(a), columns.index(b)) for a, _, b in labels], rows, columns
    width = math.ceil(1.3 * len(names) ** 0.5)
    places = [divmod(i, width) for i in range(len(names))]
    return places, [""] * math.ceil(len(names) / width), [""] * width


def _draw(ax: Axes, cells: Sequence[Entry], shade: str, kind: str, text: str) -> None:
    """Draw all entries on one pair of axes, since hundreds of axes would take a minute."""
    places, rows, columns = _arrange([x.curve.name for x in cells])
    sizes = [x for cell in cells for x in (cell.band.lower_quartile, cell.band.upper_quartile)]
    sizes += [x.values for cell in cells for x in cell.readings]
    finite = np.concatenate([[0], *(x[np.isfinite(x)] for x in sizes)])
    low, high, end = finite.min(), 1.1 * finite.max() or 1, cells[0].curve.time[-1]

    def placed(place: tuple[int, int], time: Array, values: Array) -> Array:
        height = np.clip((values - low) / (high - low), 0, 1)
        points = np.column_stack([place[1] + FILL * time / end, FILL * height - place[0]])
        return np.asarray(points[np.isfinite(height)])

    areas, medians, truths, floors = [], [], [], []
    seen, missed = [np.zeros((0, 2))], [np.zeros((0, 2))]
    for (curve, band, readings), place in zip(cells, places, strict=True):
        at = partial(placed, place, curve.time)
        areas.append(np.concatenate([at(band.lower), at(band.upper)[::-1]]))
        medians.append(at(band.median))
        truths.append(at(curve.truth))
        floors.append(placed(place, np.array([0, 0, end]), np.array([high, low, low])))
        for each in readings:
            for points, chosen in ((missed, each.missed()), (seen, ~each.missed())):
                points.append(placed(place, each.times[chosen], each.values[chosen]))
        if not columns[0]:
            entry = shorten(curve.name.partition("[")[2][:-1], 90 // len(columns))
            ax.text(place[1] + 0.03, FILL - place[0], entry, fontsize=7, va="top")
    ax.add_collection(PolyCollection(areas, color=shade, alpha=0.25, lw=0, label=f"95% {kind}"))
    ax.add_collection(LineCollection(floors, color=GREY, lw=0.5))
    ax.add_collection(LineCollection(medians, color=shade, lw=0.9, label="median"))
    if any(map(len, truths)):
        ax.add_collection(LineCollection(truths, color=INK, lw=0.7, ls="--", label="truth"))
    for points, ink, name in ((seen, INK, "observed"), (missed, ALERT, "outside the band")):
        if len(every := np.concatenate(points)):
            size = max(1, 8 / len(columns) ** 0.75)
            ax.plot(*every.T, "o", color=ink, ms=size, mew=0, label=name)
    ax.set(xlim=(-0.03, len(columns)), ylim=(0.97 - len(rows), 1))
    ax.set_xticks(
        np.arange(len(columns)) + FILL / 2, [shorten(x, 110 // len(columns)) for x in columns]
    )
    ax.set_yticks(FILL / 2 - np.arange(len(rows)), [shorten(x, 9) for x in rows])
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    ax.set_ylabel(text)
    ax.set_xlabel(
        f"each cell: t from 0 to {end:g}, values from {number(low, 3)} to {number(high, 3)}"
    )

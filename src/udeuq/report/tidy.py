"""A figure's numbers as a tidy table, read back from what its panels drew.

A series is named by its artist's label. A label that starts with an underscore names it here and
stays out of the legend, and the label `_` marks a decoration that has no numbers of its own.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PathCollection, PolyCollection, QuadMesh
from matplotlib.container import BarContainer
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle
from matplotlib.text import Annotation
from matplotlib.ticker import FixedLocator

from udeuq.data.clock import to_dates
from udeuq.report.ticks import SpacedDates
from udeuq.results.tables import FORMULA

NUMBERS = ("x", "y", "z", "x_low", "x_high", "y_low", "y_high")
TEXTS = ("date", "x_name", "y_name")
DECORATION = "_"
UNNAMED = re.compile(r"(_(child|container)\d+|_nolegend_)?")


class Trace(NamedTuple):
    """One line, band or set of points. Its `columns` are some of `NUMBERS` and `TEXTS`."""

    name: str
    columns: Mapping[str, Any]


def drawn_traces(ax: Axes) -> Iterator[Trace]:
    """Yield all that a panel shows in the units of its axes."""
    owners = {x: each for each in ax.containers for x in each.get_children()}
    # A line with no points stands in the legend for those that look like it.
    keys = {_look(x): x.get_label() for x in ax.lines if not np.size(x.get_xdata())}
    for artist in (*ax.collections, *ax.patches, *ax.lines, *ax.texts):
        label = str(owners.get(artist, artist).get_label())
        if label == DECORATION or not (found := _numbers(ax, artist, owners.get(artist))):
            continue
        kind, columns = found
        if UNNAMED.fullmatch(label):
            label = str(keys.get(_look(artist), kind)) if isinstance(artist, Line2D) else kind
        if all(map(np.size, columns.values())):
            yield Trace(label.removeprefix("_").strip(), _with_texts(ax, columns))


def _look(line: Line2D) -> tuple[str, str]:
    return str(line.get_color()), str(line.get_linestyle())


def _numbers(ax: Axes, artist: Artist, owner: Any) -> tuple[str, dict[str, Any]] | None:
    """Return what kind of mark an artist is, and its columns."""
    # A rule, a rug or a shaded span has its place along one axis only.
    alone = {id(ax.get_xaxis_transform()): "x", id(ax.get_yaxis_transform()): "y"}
    if isinstance(artist, Line2D):
        columns = dict(zip("xy", np.asarray(artist.get_xydata()).T, strict=True))
        if axis := alone.get(id(artist.get_transform())):
            is_rule = artist.get_marker() == "None"
            return "mark", {axis: columns[axis][:1] if is_rule else columns[axis]}
        return "points" if artist.get_linestyle() == "None" else "line", columns
    if isinstance(artist, Rectangle):
        box = artist.get_bbox()
        if isinstance(owner, BarContainer):
            x, y = box.get_points().mean(axis=0)
            x, y = (box.x1, y) if owner.orientation == "horizontal" else (x, box.y1)
            return "bar", {"x": [x], "y": [y]}
        axis = alone.get(id(artist.get_data_transform()), "x")
        low, high = getattr(box, f"interval{axis}")
        return "span", {f"{axis}_low": [low], f"{axis}_high": [high]}
    if isinstance(artist, QuadMesh):
        x, y = np.asarray(artist.get_coordinates()).reshape(-1, 2).T
        return "surface", {"x": x, "y": y, "z": np.asarray(artist.get_array()).ravel()}
    if isinstance(artist, PathCollection):
        return "points", dict(zip("xy", np.asarray(artist.get_offsets()).T, strict=True))
    if isinstance(artist, LineCollection):
        ends = np.reshape([x for x in artist.get_segments() if len(x) == 2], (-1, 4))
        x0, y0, x1, y1 = ends.T
        if np.array_equal(x0, x1):
            return "interval", {"x": x0, "y_low": y0, "y_high": y1}
        return "interval", {"y": y0, "x_low": x0, "x_high": x1}
    if isinstance(artist, PolyCollection) and (paths := artist.get_paths()):
        # `fill_between` goes out along one edge and back along the other, with three joins.
        outlines = [np.asarray(x.vertices) for x in paths]
        low = np.concatenate([x[1 : len(x) // 2] for x in outlines])
        high = np.concatenate([x[-2 : len(x) // 2 : -1] for x in outlines])
        return "band", {"x": low[:, 0], "y_low": low[:, 1], "y_high": high[:, 1]}
    if isinstance(artist, Annotation) and artist.arrow_patch:
        return "arrow", dict(zip("xy", np.transpose([artist.xyann, artist.xy]), strict=True))
    return None


def _with_texts(ax: Axes, columns: dict[str, Any]) -> dict[str, Any]:
    """Return the columns with the dates, or the categories, that the axes' ticks give them."""
    if isinstance(dates := ax.xaxis.get_major_locator(), SpacedDates):
        columns = {
            name: np.round(np.subtract(x, dates.offset), 9) if name[0] == "x" else x
            for name, x in columns.items()
        }
        if "x" in columns:
            columns["date"] = to_dates(dates.origin, columns["x"])
    for name, axis in (("x", ax.xaxis), ("y", ax.yaxis)):
        locator = axis.get_major_locator()
        if name in columns and isinstance(locator, FixedLocator) and len(places := locator()):
            texts = axis.get_major_formatter().format_ticks(list(places))
            nearest = np.abs(np.subtract.outer(columns[name], places)).argmin(axis=1)
            columns[f"{name}_name"] = [" ".join(texts[i].split()) for i in nearest]
    return columns


def to_tidy_csv(panels: Iterable[tuple[Mapping[str, str], Sequence[Trace]]]) -> bytes:
    """Return a row for each point of each panel, which comes with the keys that name it.

    A column that no row uses is left out. `line` numbers a panel's series of one name.
    """
    blocks = []
    for keys, traces in panels:
        kinds = [(name, *columns) for name, columns in traces]
        totals, seen = Counter(kinds), Counter[tuple[str, ...]]()
        for kind, (name, columns) in zip(kinds, traces, strict=True):
            seen[kind] += 1
            line = str(seen[kind]) if totals[kind] > 1 else ""
            blocks.append(({**keys, "series": name, "line": line}, columns))
    first = [x for x in ("panel", "method", "series", "line") if any(k.get(x) for k, _ in blocks)]
    numbers, texts = (
        [x for x in names if any(x in columns for _, columns in blocks)]
        for names in (NUMBERS, TEXTS)
    )
    parts = [",".join([*first, *numbers, *texts] or ["panel", "series", "x", "y"])]
    for keys, columns in blocks:
        # One formatting of all the rows is ten times as fast as pandas.
        values = np.column_stack([np.asarray(columns[x], float) for x in numbers if x in columns])
        row = ",".join("%.10g" * (x in columns) for x in numbers)
        rows = ("\n".join([row] * len(values)) % tuple(values.flat)).replace("nan", "").split("\n")
        for name in texts:
            cells = {x: _cell(x) for x in set(columns.get(name, ()))}
            ends = [cells[x] for x in columns[name]] if cells else [""] * len(rows)
            rows = list(map(",".join, zip(rows, ends, strict=True)))
        start = "".join(f"{_cell(keys.get(x, ''))}," for x in first)
        parts.append(start + f"\n{start}".join(rows))
    return "\n".join([*parts, ""]).encode()


def _cell(text: str) -> str:
    """Return a text as a CSV cell that no spreadsheet takes for a formula."""
    text = f"'{text}" if FORMULA.match(text) else text
    return '"' + text.replace('"', '""') + '"' if re.search(r'[,"\r\n]', text) else text

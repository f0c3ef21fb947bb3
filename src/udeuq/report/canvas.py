"""Grids of panels with their labels and legends, each made into a picture, vectors and numbers."""

import math
import textwrap
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure as Canvas

from udeuq.evaluation.bands import Array
from udeuq.report.figure import Figure
from udeuq.report.formats import to_png, to_svg
from udeuq.report.renderers import PlainAxes, draw_with_one_tick, lay_out_once
from udeuq.report.style import GREY, INK, printable
from udeuq.report.ticks import TICK_POINTS, readable_ticks, text_inches, time_axis
from udeuq.report.tidy import Trace, drawn_traces, to_tidy_csv

__all__ = ["Figure", "Panel", "drawable", "paginate", "png_only", "shorten", "time_axis"]

POINTS = 8.5
STYLE: dict[Any, Any] = {
    # Names come from users, and a dollar sign in one is a dollar sign.
    "text.parse_math": False,
    "font.size": POINTS,
    "font.sans-serif": ["DejaVu Sans", "Arial"],
    "text.color": INK,
    "axes.edgecolor": GREY,
    "axes.labelcolor": INK,
    "axes.linewidth": 0.7,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 9.5,
    "axes.titleweight": "bold",
    # A fixed height spares matplotlib from measuring every tick to place the title.
    "axes.titley": 1.0,
    "xtick.color": GREY,
    "ytick.color": GREY,
    "xtick.labelcolor": INK,
    "ytick.labelcolor": INK,
    "xtick.labelsize": TICK_POINTS,
    "ytick.labelsize": TICK_POINTS,
    "lines.linewidth": 1.4,
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "udeuq",  # or the file's ids would be random
}

# Inches. Margins worked out here take half the time of a layout engine, and align across figures.
WIDTH, LEFT, RIGHT, ABOVE, BELOW = 9.0, 0.72, 0.22, 0.32, 0.5
HEADING, GUTTER, COLOUR_BAR = 0.16, 0.3, 0.95
X_LABEL, Y_LABEL, LINE = 0.265, 0.16, 0.145  # below its axis; beside its ticks; a line of text
LEGEND_SYMBOL = 0.4
BOLD = 1.08  # times as wide
ROWS, MOST_PAGES, MOST_LINES = 4, 5, 3

_is_png_only = ContextVar("is_png_only", default=False)


@dataclass(frozen=True)
class Panel:
    """One pair of axes. Its function `draw` labels the artists that belong in the legend.

    Panels with a `method` stand side by side: a row shares its title and its y axis. A panel's
    numbers are read from its artists (see `tidy.py`), unless it has `traces` to give them.
    """

    title: str
    draw: Callable[[Axes], None]
    method: str = ""
    traces: Callable[[], Iterable[Trace]] | None = None


@contextmanager
def png_only() -> Iterator[None]:
    """Make figures without their vectors and numbers, for a page that is all that is kept."""
    token = _is_png_only.set(True)
    try:
        yield
    finally:
        _is_png_only.reset(token)


def paginate(
    stem: str,
    title: str,
    caption: str,
    panels: Sequence[Panel],
    *,
    columns: int = 3,
    height: float | None = None,
    width: float = WIDTH,
    left: float = LEFT,
    colours: Mapping[str, str] | None = None,
) -> Iterator[Figure]:
    """Lay panels out over as many pages as they need. `height` is a panel's, and `width` a page's.

    `stem` must hold no text of the user's, and must name no table in the section's folder.
    """
    if not panels:
        return
    if not panels[0].method:
        # Even rows: four panels make two rows of two, not one of three and an orphan.
        columns = math.ceil(len(panels) / math.ceil(len(panels) / columns))
    height = height or (2.6 if columns == 1 else 2.1 if columns == 2 else 1.6)
    size = columns * ROWS
    shown = panels[: size * MOST_PAGES]
    pages = [shown[first : first + size] for first in range(0, len(shown), size)]
    if len(shown) < len(panels):
        caption += f" The first {len(shown)} of {len(panels)} panels are drawn."
    for number, page in enumerate(pages, 1):
        yield Figure(
            f"{stem}.png" if number == 1 else f"{stem}-{number}.png",
            title if len(pages) == 1 else f"{title} ({number} of {len(pages)})",
            caption,
            *_render(page, columns, height, width, left, colours or {}),
        )


def _render(
    panels: Sequence[Panel],
    columns: int,
    height: float,
    width: float,
    left: float,
    colours: Mapping[str, str],
) -> tuple[bytes, ...]:
    """Return one page of panels as a PNG file, an SVG file and a CSV file."""
    with matplotlib.style.context(["default", STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure, inner = Canvas(figsize=(width, height)), width / columns - left
        box = 0, 0, max(inner - RIGHT, 0.5) / width, 1
        axes = [figure.add_axes(PlainAxes(figure, box)) for _ in panels]
        for ax, panel in zip(axes, panels, strict=True):
            readable_ticks(ax, max(2, 9 - columns - columns // 2))
            if panel.method:
                ax.set_title(panel.method, color=colours.get(panel.method, INK), fontsize=POINTS)
            else:
                _set_title(ax, panel.title, inner + RIGHT)
            panel.draw(ax)
        _lay_out(figure, panels, columns, height, left)
        if _is_png_only.get():
            return (to_png(figure),)
        numbers = [
            (
                {"panel": x.title, "method": x.method},
                [*x.traces()] if x.traces else [*drawn_traces(ax)],
            )
            for ax, x in zip(axes, panels, strict=True)
        ]
        return to_png(figure), to_svg(figure), to_tidy_csv(numbers)


def _set_title(ax: Axes, text: str, inches: float) -> None:
    """Give a panel its title, in smaller type if it is long, and cut if that is not enough."""
    text = shorten(text, int(15 * inches))
    ax.set_title(text, fontsize=min(9.5, round(inches / (BOLD * text_inches(text or " ", 1)), 1)))


def _lay_out(
    figure: Canvas, panels: Sequence[Panel], columns: int, height: float, left: float
) -> None:
    """Size the page and place its drawn panels, with room for their ticks, labels and legend."""
    axes, page, side_by_side = figure.axes, figure.get_figwidth(), bool(panels[0].method)
    if side_by_side:
        for first in range(0, len(axes), columns):
            _share_y(axes[first : first + columns])
    beside = [Y_LABEL + _widest_tick(ax) for ax in axes]
    for ax, ticks in zip(axes, beside, strict=True):
        ax.yaxis.label.set_text(label := wrapped(ax.get_ylabel(), height + 0.3))
        left = max(left, ticks + LINE * len(label.splitlines()) + 0.04)
    right = COLOUR_BAR if any(ax.child_axes for ax in axes) else RIGHT
    # Panels that share a y axis need room for its labels only once.
    gap = GUTTER if side_by_side else left + right
    width = max(0.3, (page - left - right + gap) / columns - gap)
    for ax in axes:
        ax.xaxis.label.set_text(wrapped(ax.get_xlabel(), width + min(gap, 2 * right) - 0.05))
    below = BELOW + LINE * max(ax.get_xlabel().count("\n") for ax in axes)
    top, cell = _add_legend(figure), HEADING * side_by_side + ABOVE + height + below
    total = top + math.ceil(len(axes) / columns) * cell
    figure.set_figheight(total)
    for position, (ax, panel, ticks) in enumerate(zip(axes, panels, beside, strict=True)):
        row, column = divmod(position, columns)
        x, y = left + column * (width + gap), total - top - (row + 1) * cell + below
        ax.set_position((x / page, y / total, width / page, height / total))
        # To place a label itself, even an empty one, matplotlib measures every tick.
        ax.xaxis.set_label_coords(0.5, -X_LABEL / height)
        ax.yaxis.set_label_coords(-ticks / width, 0.5)
        lay_out_once(ax.title)
        draw_with_one_tick(ax.xaxis)
        draw_with_one_tick(ax.yaxis)
        if side_by_side and column == 0:
            corner = (0.2 / page, (y + height + 0.28) / total)
            figure.text(*corner, shorten(panel.title, 90), fontsize=9.5, weight="bold")


def _widest_tick(ax: Axes) -> float:
    places, (low, high) = ax.yaxis.get_majorticklocs(), sorted(ax.get_ylim())
    texts = ax.yaxis.get_major_formatter().format_ticks(list(places))
    shown = (text for x, text in zip(places, texts, strict=True) if low <= x <= high)
    return max(map(text_inches, shown), default=0)


def legend_entries(axes: Iterable[Axes]) -> dict[str, Artist]:
    """Return the first artist of each label."""
    entries: dict[str, Artist] = {}
    for ax in axes:
        for handle, name in zip(*ax.get_legend_handles_labels(), strict=True):
            entries.setdefault(name, handle)
    return entries


def legend_columns(names: Iterable[str], inches: float) -> int:
    """Return the most columns of a legend that fit within a width."""
    widths = [text_inches(x, POINTS) + LEGEND_SYMBOL for x in names]
    for lines in range(1, len(widths)):
        columns = math.ceil(len(widths) / lines)
        if sum(map(max, np.array_split(widths, columns))) <= inches:
            return columns
    return 1


def _add_legend(figure: Canvas) -> float:
    """Put one legend for all panels at the top of the page, and return its height."""
    if not (entries := legend_entries(figure.axes)):
        return 0
    columns = legend_columns(entries, figure.get_figwidth())
    legend = figure.legend(
        entries.values(), entries.keys(), loc="upper center", ncols=columns, columnspacing=1.3,
        handlelength=1.6, handletextpad=0.5, borderaxespad=0.2, labelspacing=0.2,
    )  # fmt: skip
    for text in legend.get_texts():
        lay_out_once(text)
    return 0.1 + LINE * math.ceil(len(entries) / columns)


def _share_y(axes: Sequence[Axes]) -> None:
    limits = np.array([ax.get_ylim() for ax in axes])
    for ax in axes:
        ax.set_ylim(limits.min(), limits.max())
    for ax in axes[1:]:
        ax.tick_params(labelleft=False)
        ax.set_ylabel("")


def wrapped(text: str, inches: float) -> str:
    """Return an axis's label in as many lines as it needs, up to `MOST_LINES`."""
    text = printable(text)
    if (needed := text_inches(text, POINTS)) <= inches:
        return text
    # A unit stays on one line.
    words, bracket, unit = text.rpartition("[")
    text = words + bracket + (unit.replace(" ", "\xa0") if bracket else unit)
    most = max(4, int(len(text) * inches / needed))
    return textwrap.fill(text, most, max_lines=MOST_LINES, placeholder="…").replace("\xa0", " ")


def shorten(text: str, most: int) -> str:
    """Return a text as one line, cut in the middle: long names tend to differ at their ends."""
    text = printable(text)
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}"


def drawable(values: Array) -> Array:
    """Cap values so large that the arithmetic of an axis would overflow."""
    return np.clip(values, -1e100, 1e100)

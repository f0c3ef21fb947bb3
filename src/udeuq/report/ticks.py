"""Ticks that each read as a whole number or date, with no offset or multiplier in a corner."""

import math
from collections.abc import Sequence
from datetime import datetime
from typing import Any

import matplotlib.dates as mdates
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator, ScalarFormatter

RAISED = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
LONGEST_WHOLE, LONGEST_DECIMAL = 9, 7  # characters, beyond which powers of ten are tried
STEPS = [1, 2, 5, 10]
NARROW = frozenset(" ,.:;'|()[]ijlft")
TICK_POINTS = 8
DATE, SPACE = 0.5, 0.1  # inches: for a date, and between two numbers


def tick_texts(values: Sequence[float]) -> list[str]:
    """Return the texts of one axis's ticks, with just the digits that tell them apart."""
    if not (size := float(max(map(abs, values), default=0))):
        return ["0"] * len(values)
    step = float(min(np.diff(np.unique(values)), default=size))
    first = -math.floor(math.log10(step))
    exact = (
        n
        for n in range(first, first + 3)
        if all(abs(round(x, n) - x) < 1e-4 * step for x in values)
    )
    places = next(exact, first + 3)
    values = [round(float(x), places) + 0.0 for x in values]  # adding 0 drops the sign of −0
    texts = [f"{x:{',' * (size >= 1e4)}.{max(places, 0)}f}" for x in values]
    if (longest := max(map(len, texts))) > (LONGEST_DECIMAL if places > 0 else LONGEST_WHOLE):
        powers = [_with_power(x, places) for x in values]
        texts = powers if max(map(len, powers)) < longest else texts
    return [x.replace("-", "−") for x in texts]


def _with_power(value: float, places: int) -> str:
    if not value:
        return "0"
    digits = max(0, places + math.floor(math.log10(abs(value))))
    mantissa, _, exponent = f"{value:#.{digits}e}".partition("e")
    return f"{mantissa.rstrip('0').rstrip('.')}×10{str(int(exponent)).translate(RAISED)}"


def text_inches(text: str, points: float = TICK_POINTS) -> float:
    """Return about how wide a text is. To measure it would take as long as to draw it."""
    widths = (sum(0.35 if x in NARROW else 0.64 for x in line) for line in text.split("\n"))
    return max(widths) * points / 72


def _inches(axis: Any) -> float:
    """Return the length of a horizontal axis."""
    return float(axis.axes.get_position().width * axis.axes.figure.get_figwidth())


def _points(axis: Any) -> float:
    """Return the size of an axis's type, which on a user's own axes is theirs."""
    return float(axis.majorTicks[0].label1.get_fontsize())


class WholeNumbers(ScalarFormatter):
    """A formatter that writes each tick's whole value."""

    def format_ticks(self, values: list[float]) -> list[str]:
        return tick_texts(values)

    def __call__(self, x: float, pos: int | None = None) -> str:
        return tick_texts([x])[0]

    def set_locs(self, locs: list[float]) -> None:
        pass

    def get_offset(self) -> str:
        return ""


class SpacedNumbers(MaxNLocator):
    """A locator of round numbers within the view. On an x axis, their texts do not touch."""

    def __init__(self, most: int, integer: bool = False) -> None:
        super().__init__(most, steps=STEPS, integer=integer, min_n_ticks=1 if integer else 2)
        self.most = most

    def tick_values(self, vmin: float, vmax: float) -> Sequence[float]:
        low, high = sorted((vmin, vmax))
        slack, ticks = 1e-9 * (high - low), list[float]()
        for bins in range(self.most, 0, -1):
            self.set_params(nbins=bins)
            ticks = [x for x in super().tick_values(low, high) if low - slack <= x <= high + slack]
            if len(ticks) < 3 or getattr(self.axis, "axis_name", "") != "x":
                break
            room = _inches(self.axis) * (ticks[1] - ticks[0]) / (high - low)
            if max(text_inches(x, _points(self.axis)) for x in tick_texts(ticks)) + SPACE <= room:
                break
        return ticks


class SpacedPowers(LogLocator):
    """A locator of powers of ten, and of their triples if the view holds too few powers."""

    def tick_values(self, vmin: float, vmax: float) -> Sequence[float]:
        low, high = sorted((vmin, vmax))
        if not 0 < low < high < 100 * low:
            return super().tick_values(vmin, vmax)
        if high < 10 * low:
            return [x for x in SpacedNumbers(3).tick_values(low, high) if x > 0]
        return LogLocator(subs=(1, 3), numticks=9).tick_values(low, high)


class SpacedDates(mdates.AutoDateLocator):
    """A locator that drops a tick whose label would touch the last, as the 1st after the 29th."""

    def __init__(self, origin: str, offset: float, inches: float) -> None:
        super().__init__(minticks=2, maxticks=max(5, int(1.6 * inches)))
        self.origin, self.offset = origin, offset  # t = 0, as a date and on the axis

    def __call__(self) -> list[float]:
        first, last = mdates.date2num(self.viewlim_to_dt())
        share = DATE * _points(self.axis) / TICK_POINTS / _inches(self.axis)
        kept: list[float] = []
        for tick in super().__call__():
            if not kept or tick - kept[-1] >= share * (last - first):
                kept.append(tick)
        return kept


def readable_ticks(ax: Axes, across: int = 8) -> None:
    """Give both axes round ticks in whole numbers, with at most `across` steps along x."""
    for axis, most in ((ax.xaxis, across), (ax.yaxis, 6)):
        axis.set_major_locator(SpacedNumbers(most))
        axis.set_major_formatter(WholeNumbers())


def single_ticks(axis: Axis) -> None:
    """Write each tick by itself, as suits an axis whose steps are uneven."""
    axis.set_major_formatter(FuncFormatter(lambda x, _: tick_texts([x])[0].removeprefix("1×")))
    axis.set_minor_locator(NullLocator())


def logarithmic_ticks(axis: Axis) -> None:
    axis.set_major_locator(SpacedPowers(numticks=4))
    single_ticks(axis)


def time_axis(ax: Axes, origin: str, until: float, label: str = "") -> float:
    """Mark the x axis in the data's own time; return what to add to t to plot on it."""
    try:
        offset = float(origin)
    except ValueError:
        offset = float(mdates.date2num(datetime.fromisoformat(origin).replace(tzinfo=None)))
        # The calendar ends with the year 9999.
        if offset + until > mdates.date2num(datetime(9000, 1, 1)):
            ax.set_xlabel(f"days since {origin}")
            return 0.0
        locator = SpacedDates(origin, offset, _inches(ax.xaxis))
        formatter = mdates.ConciseDateFormatter(
            locator,
            formats=["%Y", "%b", "%d %b", "%H:%M", "%H:%M", "%S.%f"],
            zero_formats=["", "%Y", "%d %b", "%d %b", "%H:%M", "%H:%M"],
            offset_formats=["", "%Y", "%Y", "%d %b %Y", "%d %b %Y", "%d %b %Y %H:%M"],
        )
        ax.xaxis.set_major_locator(locator)
        ax.xaxis.set_major_formatter(formatter)
        ax.set_xlabel(label or "date")
        return offset
    ax.set_xlabel(label or "time")
    return offset

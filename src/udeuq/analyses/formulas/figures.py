"""The figures of one output's formulas."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from udeuq.analyses.formulas.answer import Ranked
from udeuq.analyses.formulas.contrast import Curves, FormulaContrast, Telling
from udeuq.model.labels import Labels, label_for
from udeuq.report.against import cut_words, shade_unvisited
from udeuq.report.canvas import Figure, Panel, drawable, paginate, shorten, time_axis
from udeuq.report.curves import fill, limit, shade_span
from udeuq.report.style import BLUE, GREY, INK, RUN_COLOURS, label
from udeuq.results.learned_summary import Cut

MOST_TERMS, MOST_PANELS = 10, 6
STYLES = ("-", "--", "-.", ":")
COLOURS = (RUN_COLOURS[0], RUN_COLOURS[2], RUN_COLOURS[4], RUN_COLOURS[3])


@dataclass(frozen=True)
class Painter:
    """Draws the figures, on a time axis that starts at `origin`."""

    origin: str
    last_fitted: float
    labels: Labels = field(default_factory=dict)

    def figures(
        self,
        stem: str,
        name: str,
        terms: pd.DataFrame,
        contrast: FormulaContrast,
        tellings: list[Telling],
    ) -> Iterator[Figure]:
        yield from paginate(
            f"{stem}-terms",
            f"Terms of {name}",
            "The probability that the right formula is in the library and has each term. Letters "
            "such as K and n stand for numbers that are estimated.",
            [Panel("", partial(_terms, terms=terms.head(MOST_TERMS)))],
            left=3.2,
        )
        leading, conditions = contrast.leading, [x.label for x in contrast.on_path]
        yield from paginate(
            f"{stem}-path",
            f"Formulas for {name}, over time",
            "The leading formulas, each along its own refit, against the learned term's band.",
            [
                Panel(
                    label(name, x.label, conditions),
                    partial(self._path, name=name, curves=x, leading=leading),
                )
                for x in contrast.on_path[:MOST_PANELS]
            ],
        )
        others = (len(contrast.slices) > 1) * (
            " The other inputs are held there. Where the fit never came near, the learned term "
            "only extrapolates. Judge the fit over time, above."
        )
        yield from paginate(
            f"{stem}-inputs",
            f"Formulas for {name}, against its inputs",
            f"The line marks where the leading formulas disagree most.{others}",
            [
                Panel(name, partial(self._slice, name=name, curves=x, leading=leading))
                for x in contrast.slices
            ],
        )
        telling = sorted(tellings, key=lambda x: -np.nanmax(np.nan_to_num(x.spread)))
        yield from paginate(
            f"{stem}-next",
            f"Where a measurement would tell the formulas for {name} apart",
            "Each runner-up's prediction less the first formula's, in standard deviations of the "
            "noise. The panels are in order of how much they tell.",
            [
                Panel(
                    label(x.observable, x.condition, conditions),
                    partial(self._telling, telling=x, leading=leading),
                )
                for x in telling[:MOST_PANELS]
            ],
        )

    def _time(self, ax: Axes, until: float) -> float:
        return time_axis(ax, self.origin, until, label_for(self.labels, "t", ""))

    def _path(self, ax: Axes, name: str, curves: Curves, leading: Sequence[Ranked]) -> None:
        _against_band(ax, curves.x + self._time(ax, curves.x[-1]), curves, leading)
        ax.set_ylabel(label_for(self.labels, name))

    def _slice(self, ax: Axes, name: str, curves: Curves, leading: Sequence[Ranked]) -> None:
        _against_band(ax, curves.x, curves, leading)
        shade_unvisited(ax, curves.x, curves.spans)
        if len(leading) > 1:
            ax.axvline(curves.mark, color=INK, linewidth=1.2, clip_on=False, label="furthest apart")
        ax.set_xlabel(label_for(self.labels, curves.label) + cut_words(Cut(curves.held)))
        ax.set_ylabel(label_for(self.labels, name))

    def _telling(self, ax: Axes, telling: Telling, leading: Sequence[Ranked]) -> None:
        offset = self._time(ax, telling.times[-1])
        ax.axhline(0, color=COLOURS[0], linewidth=0.8, label="_")
        # An increment without a window exists only at its reporting times.
        kept = np.isfinite(telling.gaps).any(axis=0)
        _lines(ax, telling.times[kept] + offset, telling.gaps[:, kept], leading, first=1)
        if self.last_fitted < telling.times[-1]:
            shade_span(ax, offset + self.last_fitted, offset + telling.times[-1], "after the data")
        ax.set_ylabel("difference / noise")
        ax.margins(x=0)


def _terms(ax: Axes, terms: pd.DataFrame) -> None:
    places = -np.arange(len(terms))
    bars = ax.barh(places, terms["probability"], 0.65, color=BLUE, label="_probability")
    ax.bar_label(bars, fmt="%.3f", padding=3)
    ax.set_yticks(places, [shorten(x, 48) for x in terms["term"]])
    ax.set(xlim=(0, 1.08), xlabel="probability")


def _against_band(ax: Axes, x: np.ndarray, curves: Curves, leading: Sequence[Ranked]) -> None:
    fill(ax, x, curves.learned.lower, curves.learned.upper, GREY, 0.45, "learned term, 95%")
    _lines(ax, x, curves.formulas, leading)
    # A formula's pole beyond the visited values must not flatten the rest.
    low, high = (curves.spans[0][0], curves.spans[-1][1]) if curves.spans else (-np.inf, np.inf)
    kept = np.isfinite(curves.formulas[0]) & (curves.x >= low) & (curves.x <= high)
    limit(ax, curves.learned, curves.formulas[0][kept], headroom=1)
    ax.margins(x=0)


def _lines(
    ax: Axes, x: np.ndarray, lines: np.ndarray, leading: Sequence[Ranked], first: int = 0
) -> None:
    for i, y in enumerate(lines, first):
        name = f"formula {i + 1} ({leading[i].probability:.2g})"
        ax.plot(x, drawable(y), STYLES[i], color=COLOURS[i], linewidth=1.2, label=name)

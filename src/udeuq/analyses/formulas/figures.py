"""The figures of one output's formulas."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from udeuq.analyses.formulas.answer import Ranked
from udeuq.analyses.formulas.contrast import Curves, FormulaContrast
from udeuq.model.labels import Labels, label_for
from udeuq.report.against import cut_words, shade_unvisited
from udeuq.report.canvas import Figure, Panel, drawable, paginate, shorten, time_axis
from udeuq.report.curves import fill, limit
from udeuq.report.style import BLUE, GREY, RUN_COLOURS, label
from udeuq.results.learned_summary import Cut

MOST_TERMS, MOST_PANELS = 10, 6
STYLES = ("-", "--", "-.", ":")
COLOURS = (RUN_COLOURS[0], RUN_COLOURS[2], RUN_COLOURS[4], RUN_COLOURS[3])


@dataclass(frozen=True)
class Painter:
    """Draws the figures, on a time axis that starts at `origin`."""

    origin: str
    labels: Labels = field(default_factory=dict)

    def figures(
        self,
        stem: str,
        name: str,
        terms: pd.DataFrame,
        contrast: FormulaContrast,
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
            " The other inputs are held at their medians. Where the fit never came near, the term "
            "only extrapolates. Judge the fit over time, above."
        )
        yield from paginate(
            f"{stem}-inputs",
            f"Formulas for {name}, against its inputs",
            f"The leading formulas, against the learned term's band.{others}",
            [
                Panel(name, partial(self._slice, name=name, curves=x, leading=leading))
                for x in contrast.slices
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
        ax.set_xlabel(label_for(self.labels, curves.label) + cut_words(Cut(curves.held)))
        ax.set_ylabel(label_for(self.labels, name))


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


def _lines(ax: Axes, x: np.ndarray, lines: np.ndarray, leading: Sequence[Ranked]) -> None:
    for i, y in enumerate(lines):
        name = f"formula {i + 1} ({leading[i].probability:.2g})"
        ax.plot(x, drawable(y), STYLES[i], color=COLOURS[i], linewidth=1.2, label=name)

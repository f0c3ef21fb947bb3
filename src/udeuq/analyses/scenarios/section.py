"""The section on scenarios."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from udeuq.analyses.scenarios.averted import averted_table
from udeuq.analyses.scenarios.contrast import Measure, Outcome, ScenarioContrast
from udeuq.evaluation.bands import Array, Band
from udeuq.methods import presenters
from udeuq.model.labels import Labels, label_for
from udeuq.report.canvas import Figure, Panel, drawable, paginate, time_axis
from udeuq.report.curves import fill, limit
from udeuq.report.reproduction import LARGEST, NAME, mark_one
from udeuq.report.section import Cell, Concern, ReportTable, Section
from udeuq.report.style import GREY, INK, count, label, listing, number

MEASURES = {"end": "at the end", "peak": "peak", "sum": "sum"}
MOST_ROWS = 40  # of one method, in a table
OPENING = (
    "Without refitting, each draw is solved again under each scenario. A difference is the "
    "scenario less the baseline within one draw, so its sign can be clear where the two bands "
    "overlap. The bands take the model as true, and the size of the change too unless it is "
    "drawn. They leave out the noise."
)
NOTE = (
    "Medians over the draws. A sum runs over an incidence's reporting times, continued to the end "
    "of the predictions, and counts nothing twice. scenarios/differences.csv has every row."
)


def scenarios_section(
    outcomes: Sequence[Outcome], times: Array, origin: str, last_fitted: float, labels: Labels
) -> Section:
    shades = {k: x.colour for k, x in presenters(list({x.method: 0 for x in outcomes})).items()}
    words, tables, figures = [OPENING], list[ReportTable](), list[Figure]()
    for i, name in enumerate(dict.fromkeys(x.scenario for x in outcomes), 1):
        fits = [x for x in outcomes if x.scenario == name]
        words.append(_described(fits[0]))
        if rows := [row for x in fits for row in _rows(x, len(fits) > 1)]:
            text = 2 + (len(fits) > 1)
            tables.append(
                ReportTable.keyed(f"Scenario {name}", rows, text, note=NOTE * (not tables))
            )
        for x in fits:
            painter = _Painter(times, origin, last_fitted, x.period, shades[x.method], labels)
            figures += _figures(f"scenario-{i}-{x.method}", x, painter)
    answering = [x for x in outcomes if x.method == outcomes[0].method]
    leading = [x for x in [averted_table(answering, labels)] if x.rows]
    concerns = list(dict.fromkeys(_concerns(outcomes)))
    return Section("Scenarios", words, [*leading, *tables], figures, concerns)


def _described(outcome: Outcome) -> str:
    text = f"{outcome.scenario}: {outcome.wording}."
    text = " ".join([text, *(x.text for x in outcome.overreaches if not x.remedy)])
    apart = list(dict.fromkeys(x.name for x in outcome.unshadowed() if not x.reached))
    return f"{text} It cannot affect {listing(apart)}." if apart else text


def _shown(outcome: Outcome) -> Iterator[tuple[str, ScenarioContrast]]:
    conditions = list({x.condition for x in outcome.contrasts})
    latent = {x.name for x in outcome.contrasts if x.role != "observable"}
    for x in outcome.contrasts:
        if x.reached:
            clashes = x.role == "observable" and x.name in latent
            yield label(x.name + " (observed)" * clashes, x.condition, conditions), x


def _rows(outcome: Outcome, with_method: bool) -> list[dict[str, Cell]]:
    rows = [
        {"Quantity": title * (i == 0), "Measure": MEASURES[measure.name], **_cells(measure)}
        for title, x in _shown(outcome)
        for i, measure in enumerate(x.measures)
    ][:MOST_ROWS]
    if with_method:
        return [{"Method": outcome.method * (i == 0), **row} for i, row in enumerate(rows)]
    return rows


def _cells(measure: Measure) -> dict[str, Cell]:
    difference = measure.difference
    low, high = (number(float(x), 3) for x in (difference.lower, difference.upper))
    return {
        "Baseline": number(measure.baseline, 3),
        "Scenario": number(measure.scenario, 3),
        "Difference": number(float(difference.median), 3),
        "95% interval": f"{low} to {high}" if measure.draws else "–",
        "Lower in": f"{round(measure.lower * measure.draws):,} of {count(measure.draws, 'draw')}"
        if measure.draws
        else "–",
    }


def _concerns(outcomes: Sequence[Outcome]) -> Iterator[Concern]:
    for x in outcomes:
        for text, remedy in (y for y in x.overreaches if y.remedy):
            yield Concern("", "A learned term past its data", f"{x.scenario}: {text}", remedy)
        if x.failed:
            yield Concern(
                x.method,
                "Failed solves in a scenario",
                f"{x.failed:,} of {x.draws:,} solves failed in the scenario {x.scenario} or its "
                "baseline. Each is left out from where it failed, so the bands may be too narrow.",
                "Check that the change keeps the model defined, or raise solver.max_steps.",
            )


@dataclass(frozen=True)
class _Painter:
    """What the panels of one scenario and method share."""

    times: Array
    origin: str
    last_fitted: float
    period: tuple[float, float]
    shade: str
    labels: Labels

    def over_baseline(self, ax: Axes, contrast: ScenarioContrast) -> None:
        x, old, new = self._frame(ax), contrast.baseline, contrast.scenario
        for band, shade, name in ((old, GREY, "baseline"), (new, self.shade, "scenario")):
            times, band = _defined(x, band, old)
            fill(ax, times, band.lower, band.upper, shade, 0.28, f"{name}, 95%")
            ink, style = (INK, "--") if name == "baseline" else (shade, "-")
            ax.plot(times, drawable(band.median), style, color=ink, linewidth=1.2, label=name)
        limit(ax, new, old.lower_quartile, old.upper_quartile)
        ax.set_ylabel(label_for(self.labels, contrast.name, ""))
        named = NAME.fullmatch(contrast.name.replace("_", "")) and (old.median < LARGEST).any()
        if named and contrast.role in ("learned term", "expression"):
            mark_one(ax)

    def difference(self, ax: Axes, contrast: ScenarioContrast) -> None:
        x, band = _defined(self._frame(ax), contrast.difference, contrast.baseline)
        ax.axhline(0, color=INK, linewidth=0.7)
        fill(ax, x, band.lower, band.upper, self.shade, 0.28, "")
        ax.plot(x, drawable(band.median), color=self.shade, linewidth=1.2)
        limit(ax, band, np.zeros(1))
        ax.set_ylabel(label_for(self.labels, contrast.name, ""))

    def _frame(self, ax: Axes) -> Array:
        end = self.times[-1]
        offset = time_axis(ax, self.origin, end, label_for(self.labels, "t", ""))
        ax.set_xlim(offset, offset + end)
        if self.last_fitted < end:
            span = offset + self.last_fitted, offset + end
            ax.axvspan(*span, color=GREY, alpha=0.1, linewidth=0, zorder=0, label="after the data")
        name = "start or end of the change"
        for time in (t for t in self.period if 0 < t < end):
            ax.axvline(offset + time, color=INK, linestyle=":", linewidth=0.8, label=name)
        return self.times + offset


def _defined(x: Array, band: Band, baseline: Band) -> tuple[Array, Band]:
    """Return the times at which the baseline is defined, and the band at those.

    An increment without a window exists only at its reporting times.
    """
    kept = np.isfinite(baseline.median)
    return x[kept], band.take(kept)


def _figures(stem: str, outcome: Outcome, painter: _Painter) -> Iterator[Figure]:
    """Yield the figures of the observables, and then those of what lies behind them."""
    observed, hidden = list[Panel](), list[Panel]()
    for title, x in _shown(outcome):
        panels = observed if x.role == "observable" else hidden
        panels.append(Panel(title, partial(painter.over_baseline, contrast=x)))
        panels.append(Panel(f"{title}: difference", partial(painter.difference, contrast=x)))
    failed = f" {outcome.failed:,} of them failed." if outcome.failed else ""
    for ending, what, panels, height in (
        ("", "observables", observed, 1.9),
        ("-states", "states and other quantities", hidden, 1.25),
    ):
        yield from paginate(
            stem + ending,
            f"Scenario {outcome.scenario}, by {outcome.method}: {what}",
            f"{outcome.wording}. On the right, the scenario less the baseline in each of "
            f"{count(outcome.draws, 'draw')}: the median and the 95% band.{failed}",
            panels,
            columns=2,
            height=height,
        )

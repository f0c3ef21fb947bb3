"""The small figures that open a chapter: the fit against the data, and the learned terms."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import TypeVar

from udeuq.report.against import draw_slice
from udeuq.report.canvas import Panel, paginate
from udeuq.report.figure import Figure
from udeuq.report.multiples import family
from udeuq.report.several import curve_in, draw_several
from udeuq.report.style import label
from udeuq.results.quantities import Curve, ObservableSummary
from udeuq.results.summary import Summary

Series = TypeVar("Series", Curve, ObservableSummary)
MOST_FITS, MOST_TERMS = 4, 2
WIDTH, HEIGHT = 4.2, 1.7  # inches: of a figure, and of its axes


def draw_overview(fit: Summary) -> Iterator[Figure]:
    """Yield figures of one panel each, named `answer-fit…` and `answer-term…`."""
    seen = [x for x in fit.observables if x.fitted.values.size or x.held_out.values.size]
    groups = [[x] for x in seen] if len(seen) <= MOST_FITS else _by_family(seen)
    panels = [_over_time(fit, x) for x in groups]
    yield from _small("answer-fit", "Data and fit", panels, MOST_FITS, "observables")
    terms = [
        x for x in fit.curves if x.role == "network" and x.condition in fit.observed_conditions
    ]
    panels = [_against_state(fit, x) or _over_time(fit, x) for x in _by_family(terms)]
    yield from _small("answer-term", "Learned term", panels, MOST_TERMS, "learned terms")


def _by_family(series: Sequence[Series]) -> list[list[Series]]:
    """Return the series in groups, each of one quantity in all its conditions and entries."""
    groups: dict[str, list[Series]] = {}
    for each in series:
        name = curve_in(each).name
        groups.setdefault(family(name) or name, []).append(each)
    return list(groups.values())


def _over_time(fit: Summary, series: Sequence[Series]) -> Panel:
    name, condition = curve_in(series[0]).name, curve_in(series[0]).condition
    is_one = len(series) == 1
    title = label(name, condition, fit.observed_conditions) if is_one else family(name) or name
    return Panel(title, partial(draw_several, fit=fit, series=series))


def _against_state(fit: Summary, curves: Sequence[Curve]) -> Panel | None:
    """Return the panel of a term whose only input is one state."""
    names = {x.name for x in curves}
    slices = [x for term in fit.learned if term.name in names for x in term.slices]
    if len(names) > 1 or len(slices) != 1 or slices[0].cut.held or slices[0].cut.condition:
        return None
    return Panel(curves[0].name, partial(draw_slice, fit=fit, along=slices[0], name=curves[0].name))


def _small(
    stem: str, title: str, panels: Sequence[Panel], most: int, noun: str
) -> Iterator[Figure]:
    for i, panel in enumerate(panels[:most], 1):
        is_cut = i == most < len(panels)
        yield from paginate(
            stem if i == 1 else f"{stem}-{i}",
            f"{title}: {panel.title}",
            f"{most} of {len(panels)} {noun} are shown here." * is_cut,
            [panel],
            height=HEIGHT,
            width=WIDTH,
        )

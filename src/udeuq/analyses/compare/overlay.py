"""The problems' learned terms, over one another."""

from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from udeuq.analyses.compare.contest import FitByProblem
from udeuq.data.clock import to_dates
from udeuq.evaluation.bands import Array, Band
from udeuq.report.against import cut_words
from udeuq.report.canvas import Panel, drawable, paginate, shorten, time_axis
from udeuq.report.curves import FORECAST_HEADROOM, fill, limit, shade_span
from udeuq.report.reproduction import is_reproduction_number, mark_one
from udeuq.report.section import Figure
from udeuq.report.several import COLOURS
from udeuq.report.style import INK, label
from udeuq.results.quantities import Curve
from udeuq.results.summary import Summary

Key = tuple[str, str]  # a name and a condition
MOST_CUTS = 12


def overlays(fits: FitByProblem, stem: str, title: str) -> Iterator[Figure]:
    """Return figures of each learned term and reproduction number that any of the fits has."""
    keys = dict.fromkeys(
        (x.name, x.condition)
        for fit in fits.values()
        for x in fit.curves
        if x.role == "network" or is_reproduction_number(fit, x.name, x.role, x.band)
    )
    slices = dict.fromkeys(
        (term.name, x.state) for fit in fits.values() for term in fit.learned for x in term.slices
    )
    conditions = list(dict.fromkeys(x for fit in fits.values() for x in fit.conditions))
    panels = [Panel(label(*x, conditions), partial(draw_over_time, fits=fits, key=x)) for x in keys]
    panels += [
        Panel(name, partial(draw_against_state, fits=fits, name=name, state=state))
        for name, state in slices
    ]
    caption = (
        "Each problem's median and 95% band. A parameter of the same name as a learned "
        "term is a level band: a term whose band holds a level line throughout need not vary."
    )
    cuts = [
        f"in {problem}, {term.name} against {x.state} is cut{cut_words(x.cut)[1:]}"
        for problem, fit in fits.items()
        for term in fit.learned
        for x in term.slices
        if cut_words(x.cut)
    ]
    caption += f" Other inputs are held: {'; '.join(cuts[:MOST_CUTS])}." * bool(cuts)
    return paginate(stem, title, caption, panels, columns=2)


def curve_of(fit: Summary, key: Key) -> Curve | None:
    """Return a quantity over time, as a level line if it is a scalar; None if it is absent."""
    for curve in fit.curves:
        if (curve.name, curve.condition) == key:
            return curve
    for scalar in fit.scalars:
        if scalar.name == key[0] and scalar.condition in ("", key[1]):
            time = fit.observables[0].expected.time
            truth = np.full(time.shape, scalar.truth)
            return Curve(*key, scalar.role, False, time, _level(scalar.band, time), truth)
    return None


def draw_over_time(ax: Axes, fits: FitByProblem, key: Key) -> None:
    curves = {name: x for name, fit in fits.items() if (x := curve_of(fit, key))}
    # Dates and numbers share no axis, other than the models' own time.
    alike = len({to_dates(fits[name].origin, ()) is None for name in curves}) == 1
    lines, ends, seen = {}, [], []
    for name, curve in curves.items():
        fit = fits[name]
        offset = time_axis(ax, fit.origin if alike else "0", curve.time[-1], _label(fits, "t", ""))
        last = fit.data["time"][fit.data["use"] == "fitted"].max()
        lines[name] = (curve.time + offset, curve.band, curve.truth)
        ends.append(last + offset)
        seen.append(curve.band.take(curve.time <= last))
    _draw(ax, fits, lines)
    if max(ends) < (end := max(x[-1] for x, _, _ in lines.values())):
        shade_span(ax, max(ends), end, "after the fitted data")
    # A forecast that runs away must not flatten the fits.
    _scale(ax, fits, key[0], seen)


def draw_against_state(ax: Axes, fits: FitByProblem, name: str, state: str) -> None:
    lines = {
        problem: (x.grid, x.band, x.truth)
        for problem, fit in fits.items()
        for term in fit.learned
        for x in term.slices
        if (term.name, x.state) == (name, state)
    }
    every = np.concatenate([grid for grid, _, _ in lines.values()])
    ends = np.array([every.min(), every.max()])
    for problem, fit in fits.items():
        if scalar := next((x for x in fit.scalars if x.name == name), None):
            lines[problem] = (ends, _level(scalar.band, ends), np.full(2, np.nan))
    _draw(ax, fits, lines)
    ax.set_xlabel(_label(fits, state, state))
    _scale(ax, fits, name, [band for _, band, _ in lines.values()])


def _label(fits: FitByProblem, name: str, default: str) -> str:
    """Return the first label that any of the models gives a name."""
    return next(filter(None, (fit.label(name, "") for fit in fits.values())), default)


def _level(band: Band, x: Array) -> Band:
    return Band(*(np.full(x.shape, value) for value in band.statistics().values()))


def _draw(ax: Axes, fits: FitByProblem, lines: Mapping[str, tuple[Array, Band, Array]]) -> None:
    for name, colour in zip(fits, COLOURS, strict=False):
        if name in lines:
            x, band, truth = lines[name]
            fill(ax, x, band.lower, band.upper, colour, 0.22, f"_{name}: 95%")
            # A legend leaves out a label that starts with an underscore.
            ax.plot(x, drawable(band.median), color=colour, label=f" {shorten(name, 30)}")
            if np.isfinite(truth).any():
                ax.plot(x, drawable(truth), "--", color=INK, linewidth=1.1, label="truth")
    ax.margins(x=0)


def _scale(ax: Axes, fits: FitByProblem, name: str, bands: list[Band]) -> None:
    joined = Band(*np.hstack([[*band.statistics().values()] for band in bands]))
    ax.set_ylabel(_label(fits, name, name))
    limit(ax, joined, headroom=FORECAST_HEADROOM)
    if all(is_reproduction_number(fit, name, "network", joined) for fit in fits.values()):
        mark_one(ax)

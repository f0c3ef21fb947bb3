"""Panels of a quantity against states: slices, surfaces, priors and paths."""

from collections.abc import Sequence
from itertools import cycle

import numpy as np
from matplotlib.axes import Axes

from udeuq.evaluation.bands import Array, evenly
from udeuq.evaluation.cuts import Spans
from udeuq.report.canvas import drawable
from udeuq.report.curves import draw_band, draw_rug, fill, limit, mark_time, shade_span
from udeuq.report.reproduction import is_reproduction_number, mark_one
from udeuq.report.several import MOST_COLOURS, colours_for, series_names
from udeuq.report.style import GREY, INK, listing, number
from udeuq.report.ticks import WholeNumbers
from udeuq.results.learned_summary import Cut, LearnedTerm, Slice, TermPrior
from udeuq.results.quantities import Curve
from udeuq.results.summary import Summary

MOST_HELD, CROSSES = 3, 12


def cut_words(cut: Cut) -> str:
    """Return where a function is cut, to follow a name or a label; "" if it has no other input."""
    values = listing([f"{name} = {number(x, 3)}" for name, x in cut.held.items()], MOST_HELD)
    return f", at {values}" * bool(values) + f", in {cut.condition}" * bool(cut.condition)


def draw_slice(ax: Axes, fit: Summary, along: Slice, name: str = "") -> None:
    """Draw a function against one state, and shade what the fit never visited near that cut."""
    draw_band(ax, along.grid, along.band, along.truth, fit.colour)
    limit(ax, along.band, along.truth)
    if is_reproduction_number(fit, name, "network", along.band):
        mark_one(ax)
    shade_unvisited(ax, along.grid, along.spans)
    if along.visited.size:
        draw_rug(ax, along.visited, "visited")
    ax.margins(x=0)
    ax.set(xlabel=fit.label(along.state) + cut_words(along.cut), ylabel=fit.label(name))


def shade_unvisited(ax: Axes, grid: Array, spans: Spans) -> None:
    edges = np.clip([-np.inf, *np.ravel(spans), np.inf], grid[0], grid[-1])
    for low, high in edges.reshape(-1, 2):
        if low < high:
            shade_span(ax, low, high, "not visited")


def draw_prior(ax: Axes, fit: Summary, prior: TermPrior) -> None:
    """Draw a learned term's prior in grey, behind its fitted band."""
    x, band = prior.grid, prior.band
    if prior.against == "time":
        curve = next(c for c in fit.curves if c.name == prior.name)  # in the first condition
        fitted, x = curve.band, x + mark_time(ax, fit, x[-1])
    else:
        along = fit.slice(prior.name, prior.against)
        assert along
        fitted = along.band
        ax.set_xlabel(fit.label(along.state) + cut_words(along.cut))
    fill(ax, x, band.lower, band.upper, GREY, 0.16, "95% prior")
    fill(ax, x, band.lower_quartile, band.upper_quartile, GREY, 0.3, "50% prior")
    ax.plot(x, drawable(prior.draws).T, color=INK, alpha=0.45, linewidth=0.6, label="prior draws")
    fill(ax, x, fitted.lower, fitted.upper, fit.colour, 0.38, "95% epistemic")
    ax.plot(x, drawable(fitted.median), color=fit.colour, label="median")
    ax.margins(x=0)
    ax.set_ylabel(fit.label(prior.name))
    limit(ax, band, fitted.median)
    if is_reproduction_number(fit, prior.name, "network", fitted):
        mark_one(ax)


def draw_surface(ax: Axes, fit: Summary, term: LearnedTerm, values: Array, colours: str) -> None:
    """Draw a learned term over both of its states, with each condition's median path."""
    x, y = term.slices
    mesh = ax.pcolormesh(
        x.grid, y.grid, drawable(values).T, cmap=colours, shading="gouraud", rasterized=True
    )
    bar = ax.figure.colorbar(mesh, cax=ax.inset_axes((1.03, 0, 0.04, 1)), format=WholeNumbers())
    bar.outline.set_visible(False)
    bar.set_label(fit.label(term.name, ""))
    across, up = (path.T for path in term.paths)
    scale = 1 if across.shape[1] <= MOST_COLOURS else 0.4
    ax.plot(across, up, color="white", linewidth=3.2 * scale, label="_")
    ax.plot([], [], color=INK, label="path of the median fit")
    for line, condition in zip(ax.plot(across, up), fit.conditions, strict=False):
        line.set(color=INK, linewidth=1.4 * scale, label=f"_path in {condition}")
    ax.set(xlabel=fit.label(x.state) + cut_words(term.cut), ylabel=fit.label(y.state))


def draw_paths(ax: Axes, fit: Summary, pairs: Sequence[tuple[Curve, Curve]]) -> None:
    """Draw the median of each pair's first curve against its second, as time passes."""
    is_few, names = len(pairs) <= MOST_COLOURS, series_names([y for y, _ in pairs])
    shades = cycle(colours_for(fit, len(pairs)))
    ax.plot([], [], "o", color=GREY, markersize=4, label="start")
    if is_few:
        ax.plot([], [], "+", color=GREY, markersize=8, label=f"95% {fit.band_name}")
    for (up, across), name, shade in zip(pairs, names, shades, strict=False):
        x, y = drawable(across.band.median), drawable(up.band.median)
        prefix = f"_{name}: " if name else "_"
        entry = f" {name or 'median'}" if is_few else f"{prefix}median"
        ax.plot(x, y, color=shade, linewidth=1.4 if is_few else 0.7, label=entry)
        first = np.flatnonzero(np.isfinite(x + y))[:1]
        ax.plot(x[first], y[first], "o", color=shade, markersize=4, label=f"{prefix}start")
        if is_few:
            at = evenly(x.size, CROSSES)
            wide, tall = across.band.take(at), up.band.take(at)
            for lines, place, band in ((ax.hlines, y[at], wide), (ax.vlines, x[at], tall)):
                lines(
                    place, drawable(band.lower), drawable(band.upper), color=shade, alpha=0.5,
                    linewidth=0.8, label=f"{prefix}95% {fit.band_name}",
                )  # fmt: skip
    ax.set_xlabel(fit.common_label([x.name for _, x in pairs]))
    ax.set_ylabel(fit.common_label([y.name for y, _ in pairs]))


def paths_of(
    fit: Summary, name: str, state: str, conditions: Sequence[str]
) -> list[tuple[Curve, Curve]]:
    """Return a quantity's curve and a state's, in each of some conditions."""
    curves = {(x.name, x.condition): x for x in fit.latent()}
    return [(curves[name, x], curves[state, x]) for x in conditions if (name, x) in curves]

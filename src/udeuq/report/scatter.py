"""Panels of pairs of parameters."""

from collections.abc import Mapping, Sequence
from itertools import combinations

import numpy as np
from matplotlib.axes import Axes

from udeuq.evaluation.bands import evenly
from udeuq.report.canvas import drawable
from udeuq.report.densities import span
from udeuq.report.style import INK
from udeuq.report.ticks import logarithmic_ticks
from udeuq.results.quantities import Scalar
from udeuq.results.summary import Summary

MOST_POINTS = 1000


def ranked_pairs(fits: Sequence[Summary]) -> list[tuple[int, int]]:
    """Return pairs of positions in `parameters`, the most correlated in any method first."""
    size = len(fits[0].parameters)
    if size < 2:
        return []
    strength = np.zeros((size, size))
    for fit in fits:
        draws = np.array([p.draws[evenly(fit.draws, MOST_POINTS)] for p in fit.parameters])
        ranks = [np.searchsorted(np.sort(row), row) for row in draws]
        if fit.draws > 2:
            with np.errstate(invalid="ignore", divide="ignore"):
                strength = np.fmax(strength, np.abs(np.corrcoef(ranks)))
    return sorted(combinations(range(size), 2), key=lambda pair: -strength[pair])


def draw_pair(
    ax: Axes, fit: Summary, across: Mapping[str, Scalar], up: Mapping[str, Scalar]
) -> None:
    """Draw one method's draws of two parameters, on axes that hold those of every method."""
    x, y = across[fit.method], up[fit.method]
    for scalars, axis, scale, limit in (
        (across, ax.xaxis, ax.set_xscale, ax.set_xlim),
        (up, ax.yaxis, ax.set_yscale, ax.set_ylim),
    ):
        if limits := span(scalars.values()):
            if limits.logarithmic:
                scale("log")
                logarithmic_ticks(axis)
            limit(limits.low, limits.high)
    shown = evenly(x.draws.size, MOST_POINTS)
    size, alpha = (2.2, 0.35) if shown.size > 200 else (3.2, 0.7)
    dots = drawable(x.draws[shown]), drawable(y.draws[shown])
    ax.plot(*dots, "o", color=fit.colour, ms=size, alpha=alpha, mew=0, label="_draws")
    if np.isfinite([x.truth, y.truth]).all():
        ax.plot(x.truth, y.truth, "+", color=INK, markersize=9, markeredgewidth=1.4, label="truth")
    ax.set(xlabel=fit.label(x.name), ylabel=fit.label(y.name))

"""Panels of marginal densities, with every method on the same axis."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes

from udeuq.evaluation.bands import Array
from udeuq.evaluation.density import central_range, density
from udeuq.report.canvas import drawable
from udeuq.report.reproduction import mark_one
from udeuq.report.style import GREY, INK
from udeuq.report.ticks import logarithmic_ticks
from udeuq.results.quantities import Scalar

MOST_TICKS = 200
LOGARITHMIC_RATIO = 100


class Span(NamedTuple):
    """The limits and the scale of an axis."""

    low: float
    high: float
    logarithmic: bool


def span(scalars: Collection[Scalar]) -> Span | None:
    """Return an axis for one quantity that holds every method's central draws, and the truth."""
    ends = [end for s in scalars if (draws := _finite(s)).size for end in central_range(draws)]
    if not ends:
        return None
    ends += [s.truth for s in scalars if np.isfinite(s.truth)]
    low, high = min(ends), max(ends)
    if low > 0 and high > LOGARITHMIC_RATIO * low:
        factor = 10 ** (0.05 * (np.log10(high) - np.log10(low)))
        return Span(low / factor, high * factor, True)
    size = max(abs(low), abs(high))
    margin = 0.05 * (high - low if high - low > 1e-6 * size else size or 1)
    return Span(low - margin, high + margin, False)


def _finite(scalar: Scalar) -> Array:
    return drawable(scalar.draws[np.isfinite(scalar.draws)])


def draw_density(
    ax: Axes,
    by_method: Mapping[str, Scalar],
    colours: Mapping[str, str],
    reproduction_number: bool = False,
    label: str = "",
) -> None:
    """Draw the density of one quantity under each method."""
    ax.set(yticks=[], xlabel=label, ylabel="density")
    ax.spines["left"].set_visible(False)
    samples = {method: _finite(scalar) for method, scalar in by_method.items()}
    ticked = [method for method, draws in samples.items() if draws.size <= MOST_TICKS]
    ax.set_ylim(-0.02 - 0.08 * len(ticked), 1.05)
    if (axis := span(by_method.values())) is None:
        ax.text(0.5, 0.5, "not defined", color=GREY, ha="center", transform=ax.transAxes)
        return
    if logarithmic := axis.logarithmic:
        ax.set_xscale("log")
        logarithmic_ticks(ax.xaxis)
        ax.set_xlabel(f"{label}, log scale" if label else "log scale")
    ax.set_xlim(axis.low, axis.high)
    for method, draws in samples.items():
        shade = colours[method]
        if estimate := density(np.log(draws[draws > 0]) if logarithmic else draws):
            grid, heights = estimate
            grid, heights = np.exp(grid) if logarithmic else grid, heights / heights.max()
            ax.fill_between(
                grid, heights, color=shade, alpha=0.2 / len(samples), linewidth=0, label="_"
            )
            ax.plot(grid, heights, color=shade, label=method)
        else:
            ax.vlines(np.unique(draws)[:MOST_TICKS], 0, 1, color=shade, label=method)
        if method in ticked:
            level = np.full(draws.size, -0.055 - 0.08 * ticked.index(method))
            ax.plot(draws, level, "|", color=shade, ms=5, mew=0.6, label=f"_{method}: draws")
    for truth in sorted({x.truth for x in by_method.values() if np.isfinite(x.truth)}):
        ax.axvline(truth, color=INK, linestyle="--", linewidth=1.1, label="truth")
    if reproduction_number:
        mark_one(ax, vertical=True)

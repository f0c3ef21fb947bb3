"""Panels of marginal densities, with every method on the same axis."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator

from udeuq.evaluation.density import central_range, density
from udeuq.report.canvas import drawable
from udeuq.report.fit import Scalar
from udeuq.report.style import GREY, INK, colour, number

MOST_TICKS = 200
LOGARITHMIC_RATIO = 100


def draw_density(ax: Axes, by_method: Mapping[str, Scalar]) -> None:
    ax.set_yticks([])
    ax.spines["left"].set_visible(False)
    ax.set_ylim(-0.02 - 0.08 * len(by_method), 1.05)
    samples = {m: drawable(s.draws[np.isfinite(s.draws)]) for m, s in by_method.items()}
    ends = [end for draws in samples.values() if draws.size for end in central_range(draws)]
    if not ends:
        ax.text(0.5, 0.5, "not defined", color=GREY, ha="center", transform=ax.transAxes)
        return
    truth = next(iter(by_method.values())).truth
    if np.isfinite(truth):
        ends.append(truth)
    low, high = min(ends), max(ends)
    logarithmic = low > 0 and high > LOGARITHMIC_RATIO * low
    if logarithmic:
        ax.set_xscale("log")
        ax.xaxis.set_major_locator(LogLocator(numticks=4))
        ax.xaxis.set_major_formatter(FuncFormatter(lambda value, _: number(value)))
        ax.minorticks_off()
        ax.set_xlabel("log scale", color=GREY)
        factor = 10 ** (0.05 * (np.log10(high) - np.log10(low)))
        ax.set_xlim(low / factor, high * factor)
    else:
        size = max(abs(low), abs(high))
        margin = 0.05 * (high - low if high - low > 1e-6 * size else size or 1)
        ax.set_xlim(low - margin, high + margin)
    for row, (method, draws) in enumerate(samples.items()):
        shade = colour(method)
        if estimate := density(np.log(draws[draws > 0]) if logarithmic else draws):
            grid, heights = estimate
            grid, heights = np.exp(grid) if logarithmic else grid, heights / heights.max()
            ax.fill_between(grid, heights, color=shade, alpha=0.2, linewidth=0)
            ax.plot(grid, heights, color=shade, label=method)
        else:
            ax.vlines(np.unique(draws)[:MOST_TICKS], 0, 1, color=shade, label=method)
        if draws.size <= MOST_TICKS:
            level = np.full(draws.size, -0.055 - 0.08 * row)
            ax.plot(draws, level, "|", color=shade, markersize=5, markeredgewidth=0.6)
    if np.isfinite(truth):
        ax.axvline(truth, color=INK, linestyle="--", linewidth=1.1, label="truth")

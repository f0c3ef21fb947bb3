"""Traces of Markov chains, and panels with a line for each chain or restart."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from udeuq.evaluation.bands import Array, evenly
from udeuq.report.canvas import Panel, drawable, paginate
from udeuq.report.densities import LOGARITHMIC_RATIO
from udeuq.report.section import Figure
from udeuq.report.style import RUN_COLOURS, label
from udeuq.report.ticks import SpacedNumbers, logarithmic_ticks
from udeuq.results.summary import Summary

MOST_TRACES = 11
# Of each chain in a panel, and of all its chains together.
MOST_DRAWS, MOST_POINTS = 1000, 4000


def draw_traces(fit: Summary) -> Iterator[Figure]:
    """Yield the figure of the chains' traces; nothing unless the draws are Markov chains."""
    if not fit.markov:
        return
    caption = (
        "Each chain after its warm-up. Healthy chains overlap and look like noise; a drift, a "
        "flat stretch or a chain apart from the rest means that the draws cannot be trusted."
    )
    parameters = fit.parameters
    if len(parameters) > MOST_TRACES:
        caption += f" Of {len(parameters)} parameters, these have the highest R-hat."
        parameters = sorted(parameters, key=lambda p: -np.nan_to_num(fit.diagnosis(p).rhat))
    traces = [(name, name, draws) for name, draws in fit.log_density.items()] + [
        (
            label(p.name, p.condition, fit.conditions),
            fit.label(p.name),
            p.draws.reshape(fit.chains, -1),
        )
        for p in parameters[:MOST_TRACES]
    ]
    panels = [Panel(name, partial(draw_trace, draws=x, text=text)) for name, text, x in traces]
    yield from paginate(
        f"traces-{fit.method}", f"Traces: {fit.method}", caption, panels, height=1.2
    )


def draw_trace(ax: Axes, draws: Array, text: str = "") -> None:
    """Draw a line for each chain of `draws[chain, draw]`."""
    shown = evenly(draws.shape[1], min(MOST_DRAWS, MOST_POINTS // len(draws)))
    values = gapped(draws[:, shown])
    if (values > 0).all() and values.max() > LOGARITHMIC_RATIO * values.min():
        ax.set_yscale("log")
        logarithmic_ticks(ax.yaxis)
    draw_runs(ax, shown, values, "draw", linewidth=0.5, alpha=0.75)
    ax.set_ylabel(text)


def gapped(values: Array) -> Array:
    """Return values to draw, with a gap wherever one is not finite."""
    return drawable(np.where(np.isfinite(values), values, np.nan))


def run_colours(runs: int) -> list[str]:
    return [RUN_COLOURS[run % len(RUN_COLOURS)] for run in range(runs)]


def draw_runs(
    ax: Axes, x: np.ndarray, rows: Array, axis: str, noun: str = "chain", **style: float | str
) -> None:
    """Draw a line for each of `rows` (runs, points), against `x` (points,)."""
    for run, (row, shade) in enumerate(zip(rows, run_colours(len(rows)), strict=True)):
        ax.plot(x, row, color=shade, label=f"_{noun} {run}")[0].set(**style)
        # A legend at full strength, while each run still has a colour of its own.
        if 1 < len(rows) <= len(RUN_COLOURS):
            ax.plot([], [], color=shade, label=f"{noun} {run}")
    ax.xaxis.set_major_locator(SpacedNumbers(5, integer=True))
    ax.set_xlabel(axis)

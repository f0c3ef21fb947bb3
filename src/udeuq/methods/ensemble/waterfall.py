"""Panels of the starts' negative log-likelihoods, in rank order."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from udeuq.methods.ensemble.record import Starts
from udeuq.report.canvas import Panel, drawable, paginate
from udeuq.report.section import Figure
from udeuq.report.style import ALERT, GREY, INK, number
from udeuq.report.ticks import SpacedNumbers, single_ticks
from udeuq.results.summary import Summary


def draw_starts(fit: Summary, starts: Starts) -> Iterator[Figure]:
    """Yield the waterfall of all the starts, and of the best."""
    caption = (
        "Each start's negative log-likelihood (NLL) above the best one's, which is "
        f"{number(np.nanmin(starts.nll), 6)}. A plateau means that several starts found equally "
        "good fits. "
    )
    if np.isfinite(starts.cutoff):
        caption += f"Starts up to {number(starts.cutoff, 6)} are kept"
        outweighed = (~starts.kept & (starts.nll <= starts.cutoff)).any()
        caption += ", unless their mode has too little posterior mass." if outweighed else "."
    else:
        caption += "No threshold is applied."
    if "truth_nll" in fit.attrs:
        caption += f" The truth's NLL is {number(fit.attrs['truth_nll'], 6)}."
    draw = partial(draw_waterfall, fit=fit, starts=starts)
    panels = [Panel(f"All starts ({starts.nll.size:,})", partial(draw, zoom=0))]
    panels += [Panel(title, partial(draw, zoom=size)) for size, title in zooms(starts).items()]
    yield from paginate(
        f"waterfall-{fit.method}", "Waterfall", caption, panels, height=2.1, left=0.82
    )


def zooms(starts: Starts) -> dict[int, str]:
    """Return titles by size: of the best 85% that finished, and of the better half up to 300."""
    finished = int(np.isfinite(starts.nll).sum())
    most, few = math.ceil(finished * 85 / 100), min(finished, max(10, min(finished // 2, 300)))
    return ({most: f"The best 85% ({most:,})"} if most > few else {}) | {few: f"The best {few}"}


def draw_waterfall(ax: Axes, fit: Summary, starts: Starts, *, zoom: int) -> None:
    """Draw the best `zoom` starts, or all of them if it is 0."""
    finished = np.flatnonzero(np.isfinite(starts.nll))
    order = finished[np.argsort(starts.nll[finished], kind="stable")]
    shown = order[:zoom] if zoom else order
    best = starts.nll[order[0]] if order.size else np.nan
    excess, kept = drawable(starts.nll[shown] - best), starts.kept[shown]
    rank = np.arange(1, shown.size + 1)
    if not zoom:
        # Linear near the best, where the threshold is decided, and logarithmic for lost starts.
        decades = math.log10(np.nanmax(excess, initial=10))
        ax.set_yscale("symlog", linthresh=1, linscale=max(0.5, decades / 8))
        ax.yaxis.get_major_locator().set_params(numticks=8)  # type: ignore[call-arg]
        single_ticks(ax.yaxis)
    for rows, shade, name in ((kept, fit.colour, "kept"), (~kept, GREY, "not kept")):
        if rows.any():
            ax.plot(rank[rows], excess[rows], "o", color=shade, markersize=3, mew=0, label=name)
    # A distant line would flatten the zoom, and the first panel shows it.
    reach = 3 * np.nanmax(excess, initial=1) if zoom else np.inf
    levels = [0.0, np.nanmax(excess, initial=0)]
    for nll, shade, dashes, name in (
        (starts.cutoff, ALERT, "-", f"threshold ({starts.rule})"),
        (float(fit.attrs.get("truth_nll", np.nan)), INK, "--", "truth"),
    ):
        if abs(nll - best) < reach:
            ax.axhline(nll - best, color=shade, linestyle=dashes, linewidth=1.1, label=name)
            levels.append(nll - best)
    if not zoom:
        ax.set_ylim(min(-0.2, 1.5 * min(levels)), max(12, 1.5 * max(levels)))
    last = shown.size if zoom else starts.nll.size
    if last > shown.size:
        ax.axvspan(shown.size + 0.5, last + 0.5, color=ALERT, alpha=0.13, lw=0, label="failed")
    ax.set_xlim(0.5 - 0.02 * last, 0.5 + 1.02 * last)
    ax.xaxis.set_major_locator(SpacedNumbers(5, integer=True))
    ax.set_xlabel("rank")
    ax.set_ylabel("NLL above the best")

"""The figure of the predictive variance, split into noise and ignorance."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from udeuq.evaluation.uncertainty import indicator
from udeuq.report.canvas import Panel, drawable, paginate, time_axis
from udeuq.report.curves import draw_rug
from udeuq.report.section import Figure
from udeuq.report.style import GREY, INK, label
from udeuq.results.records import VarianceSplit
from udeuq.results.summary import Summary

Splits = list[tuple[VarianceSplit, str]]  # each with its method's colour
PROCESS = (
    " Here the aleatoric part is the measurement's alone. The process part is the variance that "
    "would be left of the hidden path if the parameters were known, and counts as noise."
)


def draw_variance(fits: Sequence[Summary]) -> Iterator[Figure]:
    """Yield the figure of the variance's parts; nothing unless a store has that group."""
    by_title: dict[str, Splits] = {}
    for fit in fits:
        for split in fit.splits:
            if np.isfinite(split.parts).any():
                title = label(split.name, split.condition, fit.conditions)
                by_title.setdefault(title, []).append((split, fit.colour))
    yield from paginate(
        "variance",
        "Noise and ignorance",
        "The predictive variance of each observable, split into the mean variance of the noise "
        "(aleatoric) and the variance of the mean between draws (epistemic). The dE-indicator is "
        "the logarithm of the epistemic share of the standard deviation: above the grey line, "
        "ignorance outweighs noise. Ticks mark the fitted times."
        + PROCESS
        * any(x.process is not None for fit in fits for x in fit.splits),
        [
            panel
            for title, same in by_title.items()
            for panel in (
                Panel(f"{title}: standard deviations", partial(_parts, fit=fits[0], splits=same)),
                Panel(f"{title}: dE-indicator", partial(_indicators, fit=fits[0], splits=same)),
            )
        ],
        columns=2,
        height=1.7,
    )


def fitted_times(ax: Axes, split: VarianceSplit, text: str = "") -> float:
    """Mark the fitted times on a time axis; return what to add to t to plot on it."""
    offset = time_axis(ax, split.origin, float(split.time.max()), text)
    draw_rug(ax, split.observed + offset, "_fitted times")
    ax.margins(x=0)
    return offset


def _parts(ax: Axes, fit: Summary, splits: Splits) -> None:
    offset = fitted_times(ax, splits[0][0], fit.label("t", ""))
    for name, style, i in (("aleatoric", ":", 0), ("epistemic", "-", 1)):
        ax.plot([], [], style, color=INK, label=name)
        for split, shade in splits:
            sd = drawable(np.sqrt(split.parts[i]))
            ax.plot(split.time + offset, sd, style, color=shade, label=f"_{split.method}: {name}")
    for split, shade in splits:
        if split.process is not None:
            sd = drawable(np.sqrt(split.process))
            ax.plot(split.time + offset, sd, "--", color=shade, label=f"_{split.method}: process")
    if any(split.process is not None for split, _ in splits):
        ax.plot([], [], "--", color=INK, label="process")
    ax.set_ylim(bottom=0)
    ax.set_ylabel(f"sd of {fit.label(splits[0][0].name)}")


def indicator_of(split: VarianceSplit) -> np.ndarray:
    """Return the dE-indicator; NaN where the draws agree, as at a known initial state."""
    aleatoric, epistemic = split.parts
    aleatoric = aleatoric if split.process is None else aleatoric + split.process
    return np.where(epistemic > 1e-12 * aleatoric, indicator(aleatoric, epistemic), np.nan)


def _indicators(ax: Axes, fit: Summary, splits: Splits) -> None:
    offset = fitted_times(ax, splits[0][0], fit.label("t", ""))
    ax.axhline(-0.5 * np.log(2), color=GREY, lw=0.7, label="_equal parts")
    for split, shade in splits:
        ax.plot(split.time + offset, indicator_of(split), color=shade, label=split.method)
    ax.set_ylim(top=0)
    ax.set_ylabel("dE-indicator")

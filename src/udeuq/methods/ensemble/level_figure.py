"""The figure of an ensemble's nested ranges and its best members."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import to_hex, to_rgb

from udeuq.methods.ensemble.record import Starts
from udeuq.report.canvas import Panel, drawable, paginate
from udeuq.report.curves import fill, limit_over_time, over_time
from udeuq.report.section import Figure
from udeuq.report.style import ALERT, INK, count, label
from udeuq.results.quantities import Curve
from udeuq.results.summary import Summary


def draw_levels(fit: Summary, starts: Starts) -> Iterator[Figure]:
    """Yield the figure, if the store has levels."""
    levels, best = starts.levels, starts.best
    if not levels:
        return
    caption = (
        f"Each band is the whole range of that share of the {count(fit.draws, 'kept member')}, "
        "ranked by their NLL. Where the best members stray from the mean, the best fit alone is a "
        "poor guide."
    )
    if failed := levels.attrs["failed_solves"]:
        caption += f" The solves of {count(failed, 'member')} failed, and count only until then."
    panels = [
        Panel(
            label(curve.name, curve.condition, fit.conditions),
            partial(
                _draw,
                fit=fit,
                curve=curve,
                levels=levels[curve.name].sel(condition=curve.condition),
                best=best[curve.name].sel(condition=curve.condition).to_numpy(),
            ),
        )
        for curve in fit.curves
        if curve.name in levels.data_vars
    ]
    yield from paginate("levels", "Band levels and the best members", caption, panels, height=1.9)


def _draw(ax: Axes, fit: Summary, curve: Curve, levels: xr.DataArray, best: np.ndarray) -> None:
    x, percents = curve.time + over_time(ax, fit, curve), levels["best-percent"].to_numpy()
    # Opaque tints, since stacked transparent bands would all look alike in the legend.
    tints = 1 - np.linspace(0.13, 0.6, len(percents))[:, None] * (1 - np.array(to_rgb(fit.colour)))
    for percent, (lower, upper), tint in zip(percents, levels.to_numpy(), tints, strict=True):
        name = "full range" if percent == 100 else f"best {percent}%"
        fill(ax, x, lower, upper, to_hex(tint), 1, name)
    name = f"the {len(best)} best"
    ax.plot(x, drawable(best).T, color=ALERT, linewidth=0.6, alpha=0.8, label=name)
    ax.plot(x, drawable(curve.band.mean), color=INK, linewidth=1.2, label="mean")
    if np.isfinite(curve.truth).any():
        ax.plot(x, drawable(curve.truth), "--", color=INK, linewidth=1.1, label="truth")
    limit_over_time(ax, fit, curve)

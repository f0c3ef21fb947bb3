"""Panels of bands over time, and the parts that other panels share."""

from itertools import product
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from udeuq.data.observations import ABOVE, BELOW, EXACT
from udeuq.evaluation.bands import Array, Band
from udeuq.report.canvas import drawable, time_axis
from udeuq.report.reproduction import is_reproduction_number, mark_one
from udeuq.report.style import ALERT, GREY, INK
from udeuq.results.quantities import Curve, ObservableSummary
from udeuq.results.readings import Readings
from udeuq.results.summary import Summary

# How far a band may stretch an axis, in multiples of the size of the data and the quartiles.
HEADROOM, FORECAST_HEADROOM = 5, 1
MARKERS = {EXACT: ("o", ""), BELOW: ("v", "below a limit"), ABOVE: ("^", "above a limit")}


def draw_observable(ax: Axes, fit: Summary, observable: ObservableSummary) -> None:
    """Draw an observable's epistemic and predictive bands, and its observations."""
    shares = observable.as_shares()
    observable = shares or observable
    curve, noisy = observable.expected, observable.predictive
    shade = fit.colour
    offset = over_time(ax, fit, curve)
    if shares:
        ax.set_ylabel(f"{fit.label(curve.name).partition(' [')[0]}, share of trials")
    x = curve.time + offset
    fill(ax, x, noisy.lower, noisy.upper, shade, 0.15, "95% predictive")
    fill(ax, x, curve.band.lower, curve.band.upper, shade, 0.38, f"95% {fit.band_name}")
    _lines(ax, x, curve.band, curve.truth, shade)
    fitted, later = observable.fitted, observable.held_out
    size = 3.6 if fitted.values.size + later.values.size <= 100 else 2.4
    draw_readings(ax, fitted, offset, size, held_out=False)
    draw_readings(ax, later, offset, size, held_out=True)
    limit_over_time(ax, fit, curve, fitted.values, later.values)


def draw_readings(
    ax: Axes,
    readings: Readings,
    offset: float,
    size: float,
    held_out: bool,
    series: str = "",
    ink: str = INK,
) -> None:
    """Draw observations, hollow if held out. A censored one is a triangle at its limit.

    Those of a `series` among others keep their `ink` even outside the band.
    """
    missed = readings.missed() & (not series)
    for miss, (side, (marker, kind)) in product((False, True), MARKERS.items()):
        if not (rows := (missed == miss) & (readings.censoring == side)).any():
            continue
        shade = ALERT if miss else ink
        # Colour and shape each get one entry in the legend, not one for every combination.
        name = kind or ("held out" if held_out else "observed")
        name = f"{'held out' if held_out else 'observed'}, outside the band" if miss else name
        style: dict[str, Any] = {
            "marker": "D" if miss and side == EXACT else marker,
            "markersize": size if side == EXACT else 1.5 * size,
            "markeredgewidth": 0.8 * held_out,
            "linestyle": "none",
        }
        if series and all(x.get_label() != name for x in ax.lines):
            ax.plot([], [], color=INK, mfc="white" if held_out else INK, label=name, **style)
        ax.plot(
            readings.times[rows] + offset, readings.values[rows], color=shade,
            mfc="white" if held_out else shade, label=f"_{series}: {name}" if series else name,
            clip_on=False, zorder=4, **style,
        )  # fmt: skip


def draw_curve(ax: Axes, fit: Summary, curve: Curve) -> None:
    x = curve.time + over_time(ax, fit, curve)
    draw_band(ax, x, curve.band, curve.truth, fit.colour, fit.band_name)
    limit_over_time(ax, fit, curve)


def draw_rug(ax: Axes, x: Array, name: str) -> None:
    """Draw ticks along the bottom of a panel, at `x` (points,)."""
    ax.plot(
        x, np.full(x.size, 0.02), "|", color=INK, markersize=5, alpha=0.5, markeredgewidth=0.6,
        transform=ax.get_xaxis_transform(), label=name,
    )  # fmt: skip


def mark_time(ax: Axes, fit: Summary, until: float) -> float:
    """Set up a fit's time axis; return what to add to t to plot on it."""
    return time_axis(ax, fit.origin, until, fit.label("t", ""))


def over_time(ax: Axes, fit: Summary, curve: Curve) -> float:
    """Set up a curve's axes, shaded after the data; return what to add to t to plot on them."""
    end = curve.time[-1]
    offset = mark_time(ax, fit, end)
    ax.set_ylabel(fit.label(curve.name))
    if end > curve.time[0]:
        ax.set_xlim(curve.time[0] + offset, end + offset)
    observed = [o for o in fit.observables if o.expected.condition == curve.condition]
    ends = [o.fitted.times.max() for o in observed if o.fitted.times.size]
    if ends and max(ends) < end:
        held = any(o.held_out.times.size for o in observed)
        shade_span(ax, max(ends) + offset, end + offset, "forecast" if held else "after the data")
    elif not ends and any(o.held_out.times.size for o in observed):
        shade_span(ax, curve.time[0] + offset, end + offset, "held-out condition")
    return offset


def shade_span(ax: Axes, start: float, stop: float, name: str) -> None:
    ax.axvspan(start, stop, color=GREY, alpha=0.14, linewidth=0, zorder=0, label=name)


def draw_band(
    ax: Axes, x: Array, band: Band, truth: Array, shade: str, kind: str = "epistemic"
) -> None:
    fill(ax, x, band.lower, band.upper, shade, 0.2, f"95% {kind}")
    fill(ax, x, band.lower_quartile, band.upper_quartile, shade, 0.36, f"50% {kind}")
    _lines(ax, x, band, truth, shade)


def fill(
    ax: Axes, x: Array, lower: Array, upper: Array, shade: str, alpha: float, name: str
) -> None:
    """Shade the area between two curves."""
    lower, upper = drawable(lower), drawable(upper)
    ax.fill_between(x, lower, upper, color=shade, alpha=alpha, linewidth=0, label=name)
    if (alone := _isolated(lower + upper)).any():
        ax.vlines(
            x[alone], lower[alone], upper[alone], color=shade, alpha=alpha, linewidth=4, label="_"
        )


def _isolated(values: Array) -> NDArray[np.bool_]:
    """Return which points lie between two gaps, where no line or filled area would show them."""
    defined = np.pad(np.isfinite(values), 1)
    return defined[1:-1] & ~defined[:-2] & ~defined[2:]


def _lines(ax: Axes, x: Array, band: Band, truth: Array, shade: str) -> None:
    median = drawable(band.median)
    ax.plot(x, median, color=shade, label="median")
    if (alone := _isolated(median)).any():
        ax.plot(x[alone], median[alone], "_", color=shade, label="_")
    if np.isnan(median).all():
        ax.text(0.5, 0.5, "not defined", color=GREY, ha="center", transform=ax.transAxes)
    if np.isfinite(truth).any():
        ax.plot(x, drawable(truth), "--", color=INK, linewidth=1.1, label="truth")


def limit_over_time(ax: Axes, fit: Summary, curve: Curve, *others: Array) -> None:
    """Set the y axis, so that a forecast that runs away cannot flatten the fitted part."""
    later = np.concatenate([o.held_out.times for o in fit.observables])
    last = np.concatenate([o.fitted.times for o in fit.observables]).max(initial=0)
    if (later := later[later > last]).size:
        seen = curve.time < later.min()
        limit(ax, curve.band.take(seen), curve.truth, *others, headroom=FORECAST_HEADROOM)
    else:
        limit(ax, curve.band, curve.truth, *others)
    if is_reproduction_number(fit, curve.name, curve.role, curve.band):
        mark_one(ax)


def limit(ax: Axes, band: Band, *others: Array, headroom: float = HEADROOM) -> None:
    """Set the y axis, so that a very wide band runs off it and rounding error cannot fill it."""
    core = drawable(np.concatenate([band.lower_quartile, band.upper_quartile, *others]))
    if np.isnan(core).all():
        return
    low, high = np.nanmin(core), np.nanmax(core)
    size = max(abs(low), abs(high))
    reach = headroom * size or np.inf
    bottom, top = max(ax.dataLim.y0, low - reach), min(ax.dataLim.y1, high + reach)
    margin = 0.05 * (top - bottom if top - bottom > 1e-6 * size else size or 1)
    ax.set_ylim(bottom - margin, top + margin)

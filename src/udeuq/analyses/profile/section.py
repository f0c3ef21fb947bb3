"""The section on profile likelihoods. `docs/reference/analyses.md` gives its columns."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from udeuq.analyses.profile.intervals import height_at
from udeuq.model.labels import Labels, label_for
from udeuq.report.canvas import Panel, drawable, paginate
from udeuq.report.section import Concern, ReportTable, Section
from udeuq.report.style import ALERT, BLUE, GREY, INK, count, listing, number
from udeuq.report.ticks import logarithmic_ticks

# In nats. A gain of this size moves the ends of a normal 95% interval by under 3%.
NEGLIGIBLE = 0.1
STOPPED = {
    "out_of_points": ("it ran out of points", "Raise profile.points."),
    "failed": (
        "every solve beyond it failed",
        "Raise solver.max_steps, or set `bounds` to where the model is defined.",
    ),
}


def profile_section(
    intervals: pd.DataFrame,
    points: pd.DataFrame,
    attrs: Mapping[str, Any],
    labels: Labels | None = None,
) -> Section:
    rows, level = list(intervals.itertuples()), f"{100 * attrs['level']:g}%"
    cut = height_at(attrs["level"]) ** 2 / 2
    by_parameter = dict(list(points.groupby("parameter")))
    # The optimum is a point of every profile, and its failures belong to none.
    walked = {name: x[x["side"] != "optimum"] for name, x in by_parameter.items()}
    table = pd.DataFrame(
        {
            "Parameter": row.parameter,
            "Verdict": row.verdict,
            "Estimate": row.estimate,
            f"{level} profile interval": f"{_end(row.lower, row.below)} to "
            + _end(row.upper, row.above),
            f"{level} Fisher interval": _fisher_interval(row, attrs),
            "Truth": row.truth,
            "Failed solves": f"{walked[row.parameter]['failed_solves'].sum():,} of "
            f"{walked[row.parameter]['gradients'].sum():,}",
        }
        for row in rows
    ).dropna(axis="columns", how="all")
    figure = paginate(
        "profiles",
        "Profiles",
        f"The best objective that each value allows. Values below the orange line are in the "
        f"{level} interval. Hollow points ran out of iterations, so the profile may be lower.",
        [
            Panel(
                x.parameter,
                partial(
                    draw_profile,
                    row=x,
                    points=by_parameter[x.parameter],
                    cut=cut,
                    text=label_for(labels or {}, str(x.parameter)),
                ),
            )
            for x in rows
        ],
        height=2.1,
    )
    note = (
        "An open end is the last value tried: the data do not bound the parameter on that side. "
        "Each interval is for its own parameter, not for all at once."
    )
    return Section(
        "Profile likelihoods",
        [_objective(points.iloc[0], attrs), _fisher_words(attrs)],
        [ReportTable.of("Intervals", table, note)],
        list(figure),
        list(_concerns(rows, by_parameter, cut)),
    )


def _end(value: float, state: str) -> str:
    return number(value) if state == "bounded" else f"{number(value)} ({state})"


def _fisher_interval(row: Any, attrs: Mapping[str, Any]) -> str:
    if np.isnan(row.fisher_lower):
        return "singular" if 0 <= attrs["fisher_rank"] < attrs["dim"] else "undefined"
    return f"{number(row.fisher_lower)} to {number(row.fisher_upper)}"


def _objective(optimum: pd.Series, attrs: Mapping[str, Any]) -> str:
    text = "Each parameter is held at a series of values while everything else is fitted again. "
    text += "The objective is the negative log-likelihood (NLL) of all the fitted rows"
    if attrs["weights"]:
        text += (
            " minus the log prior of the network weights. The intervals therefore depend on "
            "that prior, and their level is approximate"
        )
    return (
        f"{text}. The ensemble's best NLL is {number(attrs['ensemble_nll'], 6)}; refined under "
        f"this objective, its best fits reach an optimum with NLL {number(optimum['nll'], 6)}."
    )


def _fisher_words(attrs: Mapping[str, Any]) -> str:
    rank, dim = attrs["fisher_rank"], attrs["dim"]
    if rank < 0:
        return (
            "The Fisher information is not finite at that optimum, or the errors persist, so it "
            "gives no intervals."
        )
    if rank < dim:
        return (
            f"The Fisher information is singular at that optimum: its rank is {rank}, for "
            f"{count(dim, 'free value')}. It cannot be inverted, and gives no intervals."
        )
    return (
        "The Fisher intervals are a baseline. They take the likelihood to be normal about that "
        "optimum, and ignore bounds. Where the two differ, believe the profile."
    )


def _concerns(
    rows: list[Any], by_parameter: Mapping[str, pd.DataFrame], cut: float
) -> Iterator[Concern]:
    unsettled = []
    for row in rows:
        name, points = row.parameter, by_parameter[row.parameter]
        curve = points[points["accepted"]]
        rise = curve["objective"] - curve["objective"].min()
        if (gain := rise[curve["side"] == "optimum"].iloc[0]) > NEGLIGIBLE:
            yield Concern(
                "profile",
                "A profile found a better optimum",
                f"At {name} = {number(row.estimate)} the objective is {number(gain, 3)} lower than "
                "at any of the ensemble's refined fits. This interval is measured from there; the "
                "other parameters' profiles may have missed it.",
                "Raise ensemble.starts or profile.starts.",
            )
        for side, value in (("below", row.lower), ("above", row.upper)):
            if getattr(row, side) == "undetermined":
                cause, remedy = STOPPED[getattr(row, f"ending_{side}")]
                text = f"The profile of {name} is still inside its interval at {number(value)}, "
                yield Concern("profile", "Unfinished profile", f"{text}where {cause}.", remedy)
        # Points inside the interval, and the first beyond each end, decide where it lies.
        inside = (rise <= cut).to_numpy()[np.argsort(curve["value"].to_numpy())]
        deciding = np.convolve(inside, np.ones(3))[1:-1] > 0
        if not curve.sort_values("value")["settled"].to_numpy()[deciding].all():
            unsettled.append(name)
    if unsettled:
        yield Concern(
            "profile",
            "Profile not converged",
            f"Some fits that decide the interval of {listing(unsettled)} ran out of iterations, "
            "so its ends may be misplaced.",
            "Raise profile.steps.",
        )


def draw_profile(ax: Axes, row: Any, points: pd.DataFrame, cut: float, text: str = "") -> None:
    curve, shade = points[points["accepted"]].sort_values("value"), BLUE
    x, settled = drawable(curve["value"].to_numpy()), curve["settled"].to_numpy()
    rise = drawable((curve["objective"] - curve["objective"].min()).to_numpy())
    ax.set_xlabel(text)
    if x[0] > 0 and x[-1] > 30 * x[0]:
        ax.set_xscale("log")
        logarithmic_ticks(ax.xaxis)
        ax.set_xlabel(f"{text}, log scale")
    ax.axvspan(
        *drawable(np.array([row.lower, row.upper])), color=shade, alpha=0.12, lw=0, label="interval"
    )
    ax.axhline(cut, color=ALERT, linewidth=1.1, label="threshold")
    ax.plot(x, rise, color=shade, label="profile")
    ax.plot(x[settled], rise[settled], "o", color=shade, markersize=3.5, mew=0, label="_settled")
    if not settled.all():
        ax.plot(
            x[~settled], rise[~settled], "o", color=shade, markersize=4, mfc="white",
            label="out of iterations",
        )  # fmt: skip
    if (failed := points["value"][np.isinf(points["objective"])]).size:
        ax.plot(drawable(failed), np.full(failed.size, 2 * cut), "x", color=ALERT, label="failed")
    if np.isfinite(row.truth):
        ax.axvline(row.truth, color=INK, linestyle="--", linewidth=1.1, label="truth")
    # A Fisher interval may be far wider than the profile, or reach below zero on a log axis.
    ax.set_xlim(ax.get_xlim())
    if np.isfinite(row.fisher_lower):
        ends = drawable(np.array([row.fisher_lower, row.fisher_upper]))
        ax.plot(
            ends,
            [-0.1 * cut] * 2,
            color=GREY,
            linewidth=3,
            solid_capstyle="butt",
            label="Fisher interval",
        )
    ax.set_ylim(-0.2 * cut, 2.2 * cut)
    ax.set_ylabel("objective above the best")

"""The section on forecasts: scores against the flat baseline, fan charts, and coverage."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from udeuq.data.clock import elapsed, to_moment
from udeuq.evaluation.forecasts import FEWEST_EFFECTIVE, LEVELS, MOST_RHAT
from udeuq.methods import presenters
from udeuq.methods.ensemble.settings import FEWEST_MEMBERS
from udeuq.model.labels import Labels, label_for
from udeuq.report.canvas import Panel, paginate, time_axis
from udeuq.report.section import Concern, Figure, ReportTable, Section
from udeuq.report.style import GREY, INK, count, listing
from udeuq.report.ticks import single_ticks

QUANTILES = LEVELS.tolist()
LEAST_COVERAGE = 0.85  # of the 95% interval
FEWEST_ORIGINS = 10


def forecast_section(
    table: pd.DataFrame,
    truth: pd.DataFrame,
    fits: pd.DataFrame,
    inputs: Sequence[str],
    notes: Sequence[str],
    labels: Labels | None = None,
) -> Section:
    """Return the section. `table` has a row per method and target, and `fits` one per fit."""
    scored, origins = table.dropna(subset="truth"), fits["origin"].nunique()
    places = f" in {n} locations" if (n := fits["location"].nunique()) > 1 else ""
    text = [
        f"Forecasts from {count(origins, 'origin')}{places}, each "
        f"fitted only to what was known then. The latest data give the outcome of {len(scored):,} "
        f"of the {count(len(table), 'target')}."
    ]
    if inputs:
        text.append(f"Past its last known value, each input ({listing(inputs)}) was held still.")
    shades = {name: x.colour for name, x in presenters(fits["method"].unique()).items()}
    keys = [x for x in ("method", "observable") if x == "method" or table[x].nunique() > 1]
    note = (
        "The weighted interval score (WIS) adds a forecast's width to its misses. It is divided by "
        "that of a flat baseline, which repeats the last value: below 1 is better. On the natural "
        "scale the largest counts dominate, and on the scale log(x + 1) all count alike."
    )
    tables = [ReportTable.of("Scores", _means(scored, keys), note, 3)] if len(scored) else []
    for key in ("horizon", "location"):
        if scored[key].nunique() > 1:
            means = ReportTable.of(f"Scores by {key}", _means(scored, [*keys, key]), digits=3)
            tables.append(replace(means, after_figures=True))
    figures = [*_fans(table, truth, shades, labels or {}), *_by_horizon(scored, shades)]
    concerns = [x for method in shades for x in _concerns(method, fits, scored)]
    concerns += [Concern(", ".join(shades), "Note", note, "") for note in notes]
    return Section("Forecasts", text, tables, figures, concerns)


def _summary(scored: pd.DataFrame) -> dict[str, float]:
    """Return the relative WIS and the coverages of some scored targets."""

    def relative(column: str) -> float:
        both = scored[[column, f"baseline_{column}"]].dropna().sum()
        return float(both.iloc[0] / both.iloc[1]) if both.iloc[1] else np.nan

    return {"wis": relative("wis"), "wis_log": relative("wis_log")} | {
        x: float(scored[x].mean()) for x in ("covered50", "covered95")
    }


def _means(scored: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    rows = []
    for labels, group in scored.groupby(keys):
        means = _summary(group)
        rows.append(
            dict(zip(map(str.capitalize, keys), labels, strict=True))
            | {"Targets": len(group), "Relative WIS": means["wis"]}
            | {"Relative WIS, log scale": means["wis_log"]}
            | {f"In the {x}% interval": f"{means[f'covered{x}']:.0%}" for x in (50, 95)}
        )
    return pd.DataFrame(rows)


def _concerns(method: str, fits: pd.DataFrame, scored: pd.DataFrame) -> Iterator[Concern]:
    fits, scored = (x[x["method"] == method] for x in (fits, scored))

    def among(chosen: pd.Series) -> str:
        names = fits.loc[chosen, "origin"]
        if fits["location"].nunique() > 1:
            names = fits.loc[chosen, "location"] + " " + names
        return f"{chosen.sum()} of {count(len(fits), 'fit')} ({listing(names.tolist(), 4)})"

    if (failed := fits["draws"] == 0).any():
        text = f"{among(failed)} failed, and have no forecast: {fits.loc[failed, 'error'].iloc[0]}"
        yield Concern(method, "Missing forecasts", text, "forecast/fits.csv lists them.")
    if (solves := fits["failed_solves"] > 0).any():
        text = (
            f"In {among(solves)}, some draws could not be solved to the horizon, and are left out."
        )
        remedy = "Bound the learned terms, or raise solver.max_steps."
        yield Concern(method, "Failed solves in forecasts", text, remedy)
    rhat, ess = (fits[x].astype(float) for x in ("rhat", "ess"))
    if (rough := (rhat > MOST_RHAT) | (ess < FEWEST_EFFECTIVE)).any():
        text = (
            f"In {among(rough)}, a forecast has an R-hat above {MOST_RHAT} or an effective size "
            f"below {FEWEST_EFFECTIVE}. forecast/fits.csv lists them."
        )
        yield Concern(
            method, "Unconverged forecasts", text, f"Raise {method}.warmup and its draws."
        )
    if (few := ~failed & (fits["draws"] < FEWEST_MEMBERS)).any():
        text = f"{among(few)} kept fewer than {FEWEST_MEMBERS} draws, so their tails are too short."
        yield Concern(method, "Few draws in forecasts", text, "Raise the starts or draws.")
    if not len(scored):
        return
    means, origins = _summary(scored), scored["origin"].nunique()
    luck = f" From {count(origins, 'origin')}, that may be chance." * (origins < FEWEST_ORIGINS)
    if means["covered95"] < LEAST_COVERAGE:
        text = f"The 95% intervals hold {means['covered95']:.0%} of the outcomes.{luck}"
        remedy = "Let the learned term change faster, or allow more noise."
        yield Concern(method, "Overconfident forecasts", text, remedy)
    if np.fmin(means["wis"], means["wis_log"]) > 1:
        text = (
            f"Repeating the last value scores better: the relative WIS is {means['wis']:.3g}.{luck}"
        )
        remedy = "Try a learned term that `reverts`, or a shorter horizon."
        yield Concern(method, "No better than the baseline", text, remedy)


def _fans(
    table: pd.DataFrame, truth: pd.DataFrame, shades: dict[str, str], labels: Labels
) -> Iterator[Figure]:
    keys = ["location", "observable", "condition"]
    shown = [i for i, x in enumerate(keys) if truth[x].nunique() > 1] or [1]
    known = dict(list(truth.groupby(keys)))
    for method, forecasts in table.groupby("method", sort=False):
        panels = [
            Panel(
                " · ".join(str(key[i]) for i in shown),
                partial(_fan, table=x, truth=known[key], shade=shades[str(method)], labels=labels),
            )
            for key, x in forecasts.groupby(keys)
        ]
        caption = (
            "Forecasts over the latest data. Where they would overlap, only some are drawn. "
            "Data that span over a factor of 10 have a log scale, which hides zeros."
        )
        yield from paginate(f"fans-{method}", f"Forecasts: {method}", caption, panels, columns=2)


def _fan(ax: Axes, table: pd.DataFrame, truth: pd.DataFrame, shade: str, labels: Labels) -> None:
    zero = to_moment(truth["date"].iloc[0])

    def times(texts: pd.Series) -> np.ndarray:
        return np.array([elapsed(zero, to_moment(x)) for x in texts])

    table, past = table.assign(t=times(table["date"])), times(truth["date"])
    first, last = table["t"].min(), table["t"].max()
    start = first - max((last - first) / 3, 4 * table["ahead"].max())
    origin = str(zero) if isinstance(zero, datetime) else str(float(zero))
    offset = time_axis(ax, origin, last, label_for(labels, "t", ""))
    ax.set_ylabel(label_for(labels, truth["observable"].iloc[0]))
    values = truth["value"].to_numpy()[near := (past >= start) & (past <= last)]
    ax.plot(past[near] + offset, values, "o", color=INK, ms=2.4, zorder=4, label="latest data")
    reach, medians = np.inf, []
    for _, forecast in sorted(table.groupby("origin"), key=lambda x: -x[1]["t"].max()):
        if forecast["t"].max() >= reach:
            continue
        reach, x = forecast["t"].min(), forecast["t"].to_numpy() + offset
        medians += [*forecast[0.25], *forecast[0.75]]
        for low, high, alpha, name in ((0.025, 0.975, 0.18, "95%"), (0.25, 0.75, 0.4, "50%")):
            style: dict[str, Any] = {"color": shade, "alpha": alpha, "label": f"{name} interval"}
            if len(x) > 1:
                ax.fill_between(x, forecast[low], forecast[high], linewidth=0, **style)
            else:
                ax.vlines(x, forecast[low], forecast[high], linewidth=4, **style)
        ax.plot(x, forecast[0.5], color=shade, marker="_" * (len(x) == 1), label="median")
    sizes = np.append(values, medians)
    positive = values[values > 0]
    if positive.size and values.min() >= 0 and values.max() > 10 * np.quantile(positive, 0.05):
        ax.set_yscale("log")
        single_ticks(ax.yaxis)
        ax.set_ylim(sizes[sizes > 0].min() / 2, sizes.max() * 3)
    elif span := np.ptp(sizes):
        ax.set_ylim(*np.clip(ax.get_ylim(), sizes.min() - span, sizes.max() + span))


def _by_horizon(scored: pd.DataFrame, shades: dict[str, str]) -> Iterator[Figure]:
    def draw(ax: Axes, column: str, aim: float) -> None:
        for method, targets in scored.groupby("method", sort=False):
            means = {h: _summary(x)[column] for h, x in targets.groupby("horizon")}
            style = {"color": shades[str(method)], "label": method, "clip_on": False}
            ax.plot(list(means), list(means.values()), "o-", ms=3.5, **style)
        name = "baseline" if aim == 1 else "nominal"
        ax.axhline(aim, color=GREY, linestyle="-" if aim == 1 else "--", linewidth=0.9, label=name)
        ax.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
        ax.set_xlabel("horizon, in the table's steps")
        ax.set_ylabel("coverage" if aim < 1 else "relative WIS")
        ax.set_ylim(0, 1 if aim < 1 else 1.05 * ax.get_ylim()[1])
        if aim < 1:
            ax.yaxis.set_major_formatter(PercentFormatter(1))

    panels = [
        Panel(title, partial(draw, column=column, aim=aim))
        for title, column, aim in (
            ("Coverage of the 50% interval", "covered50", 0.5),
            ("Coverage of the 95% interval", "covered95", 0.95),
            ("Relative WIS", "wis", 1),
            ("Relative WIS, log scale", "wis_log", 1),
        )
        if scored[column].notna().any()
    ]
    caption = (
        "Forecasts from neighbouring origins err together, so these are rougher than they look."
    )
    yield from paginate("horizon", "By horizon", caption, panels, columns=2, height=1.5)

"""The figures of a regression."""

import json
from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator

from udeuq.evaluation.uncertainty import Prediction, floored
from udeuq.report.canvas import Panel, paginate, shorten, time_axis
from udeuq.report.section import Figure
from udeuq.report.style import ALERT, BLUE, GREEN, GREY, INK, ORANGE, PINK, RUN_COLOURS
from udeuq.report.ticks import single_ticks

COLOURS = {"forest": GREEN, "mc_dropout": ORANGE, "deep_ensemble": BLUE, "evidential": PINK}
SHOWN_TIMES, SHOWN_POINTS = 120, 900
METRICS = {
    "rmse": "RMSE",
    "nll": "NLL",
    "nll_capped": "NLL, capped",
    "crps": "CRPS",
    "coverage": "Coverage of ±2σ",
    "sharpness": "Sharpness",
    "sharpness_aleatoric": "Aleatoric sharpness",
    "sharpness_epistemic": "Epistemic sharpness",
    "de_indicator": "dE-indicator",
}
COMPARED = ("rmse", "sharpness_aleatoric", "sharpness_epistemic", "de_indicator")
TESTS = {
    "T1a": "T1a: the signal rises when a row's features are altered",
    "T1b": "T1b: it rises most on the removed subset",
    "T2": "T2: the removed subset stands out more than it did in the control",
}


def colour(model: str) -> str:
    return COLOURS.get(model, "#56b4e9")


def draw_regression(rows: xr.Dataset, tables: Mapping[str, pd.DataFrame]) -> Iterator[Figure]:
    """Yield the figures, from the root of `predictions.nc` and the tables."""
    models = [str(model) for model in rows["model"].values]
    subsets, tests = tables["subsets"], tables["tests"]
    names = json.loads(rows.attrs["subsets"])
    threshold = json.loads(rows.attrs["settings"])["injections"]["threshold"]
    colours = {model: colour(model) for model in models}
    series = "time" in rows.coords

    def of(table: pd.DataFrame, model: str) -> pd.DataFrame:
        return table[table["model"] == model]

    yield from paginate(
        "regression-predictions",
        "Predictions on test rows",
        f"The last {min(SHOWN_TIMES, rows.sizes['row'])} test rows, each predicted from its "
        "features. The bands are ±2σ, of the total variance and of its epistemic part."
        if series
        else "Each row is predicted by the fold that held it out. A perfect model would follow "
        "the line.",
        [Panel(x, partial(_series if series else _parity, rows=rows, model=x)) for x in models],
        columns=2 if series else 3,
    )
    yield from paginate(
        "regression-calibration",
        "Calibration",
        "The share of test rows inside each central interval. Above the grey line the intervals "
        "are too wide, and below it too narrow.",
        [
            Panel(title, partial(_calibration, curves=tables["calibration"], excess=excess))
            for title, excess in (("Coverage", False), ("Coverage less the level", True))
        ],
        columns=2,
    )
    degraded = subsets[(subsets["removed_subset"] == subsets["subset"]) & (subsets["subset"] != "")]
    control = subsets[subsets["variant"] == "control"]
    yield from paginate(
        "regression-indicators",
        "Aleatoric, epistemic and the dE-indicator",
        "Each dot is a test row under the control. The dE-indicator is constant along each grey "
        "diagonal, and rises towards the upper left."
        + " An arrow leads from a subset's mean to its mean once its training rows are removed: "
        "it should point up, not sideways."
        * bool(len(degraded)),
        [
            Panel(
                x,
                partial(
                    _sharpness_plane, rows=rows.sel(model=x), names=names, before=of(control, x),
                    after=of(degraded, x),
                ),
            )
            for x in models
        ],
        columns=2,
        height=2.4,
    )  # fmt: skip
    if len(degraded):
        both = pd.concat([control, degraded])
        yield from paginate(
            "regression-degraded",
            "Control against degraded model",
            "Scores on each subset's test rows, with and without that subset's training rows. "
            "Where the error grows, the epistemic sharpness and the indicator should grow too. "
            "Bars span one standard deviation over folds and repetitions.",
            [
                Panel(
                    METRICS[metric],
                    partial(_compare, table=of(both, x), metric=metric, names=names),
                    x,
                )
                for metric in COMPARED
                for x in models
            ],
            columns=len(models),
            height=1.2,
            colours=colours,
        )
    yield from paginate(
        "regression-tests",
        "Test scores against their threshold",
        "Scores are means over folds and repetitions. An injection passes if all of its marks lie "
        "above the threshold; the placebo should lie below it. Rows are correlated, so a score is "
        "not an exact normal deviate. T1a is by the number of features altered, and whose tails "
        "they move to. Within a subset, marks follow the order of `injections.removed`.",
        [
            Panel(title, partial(_scores, table=of(tests, x), test=test, threshold=threshold), x)
            for test, title in TESTS.items()
            if (tests["test"] == test).any()
            for x in models
        ],
        columns=len(models),
        height=1.4,
        colours=colours,
    )


def _series(ax: Axes, rows: xr.Dataset, model: str) -> None:
    last = rows.sel(model=model).isel(row=slice(-SHOWN_TIMES, None))
    time = last["time"].values + time_axis(ax, rows.attrs["origin"], float(last["time"].max()))
    mean, aleatoric, epistemic = (last[name].values for name in Prediction._fields)
    for variance, alpha, name in (
        (aleatoric + epistemic, 0.2, "total"),
        (epistemic, 0.5, "epistemic"),
    ):
        low, high = mean + np.outer([-2, 2], np.sqrt(variance))
        ax.fill_between(time, low, high, color=colour(model), alpha=alpha, lw=0, label=f"_{name}")
        ax.fill_between([], [], [], color=GREY, alpha=alpha + 0.1, lw=0, label=name)
    ax.plot(time, mean, color=colour(model), lw=0.7, label="_mean")
    ax.plot(time, last["observed"], ".", color=INK, markersize=3, label="observed")
    ax.set_ylabel(shorten(rows.attrs["target"], 28))


def _thinned(rows: xr.Dataset) -> xr.Dataset:
    return rows.isel(row=np.random.default_rng(0).permutation(rows.sizes["row"])[:SHOWN_POINTS])


def _parity(ax: Axes, rows: xr.Dataset, model: str) -> None:
    shown = _thinned(rows.sel(model=model))
    ends = [float(rows["observed"].min()), float(rows["observed"].max())]
    ax.plot(ends, ends, color=GREY, lw=0.8, label="_")
    ax.plot(
        shown["mean"], shown["observed"], ".", color=colour(model), ms=3, alpha=0.5, label="_rows"
    )
    ax.set(xlabel="predicted", ylabel=shorten(rows.attrs["target"], 22))


def _calibration(ax: Axes, curves: pd.DataFrame, excess: bool) -> None:
    ax.plot([0, 1], [0, not excess], color=GREY, lw=0.8, label="_")
    for model, curve in curves.groupby("model", sort=False):
        shown = curve["coverage"] - excess * curve["level"]
        ax.plot(curve["level"], shown, color=colour(str(model)), label=model)
    ax.set(
        xlabel="level of the interval", ylabel="coverage less the level" if excess else "coverage"
    )


def _sharpness_plane(
    ax: Axes, rows: xr.Dataset, names: list[str], before: pd.DataFrame, after: pd.DataFrame
) -> None:
    """Draw each test row's epistemic against its aleatoric sharpness, with arrows for removals."""
    shown = _thinned(rows)
    parts = Prediction(*(shown[name].values for name in Prediction._fields))
    x, y = 4 * np.sqrt(floored(parts, float(rows["observed"].std()))[1:])
    for i, name in enumerate(names):
        ink, inside = RUN_COLOURS[i % len(RUN_COLOURS)], shown["subset"].values == name
        ax.plot(x[inside], y[inside], ".", color=ink, ms=2.5, alpha=0.35, label=f"_subset {name}")
        ax.plot([], [], "o", color=ink, label=f"subset {shorten(name, 60 // len(names))}")
        start, end = (_centre(table[table["subset"] == name]) for table in (before, after))
        if start and end:
            ax.plot(*start, "o", color=ink, mec="white", zorder=4, label=f"_subset {name}: mean")
            ax.update_datalim([end])
            arrow = {"arrowstyle": "-|>", "fc": ink, "ec": INK, "shrinkA": 0, "shrinkB": 0}
            ax.annotate("", end, start, arrowprops=arrow, zorder=5)
    ax.set(xscale="log", yscale="log", xlabel="aleatoric sharpness", ylabel="epistemic sharpness")
    (left, right), (bottom, top) = (
        ends * np.array([0.8, 1.25]) for ends in (ax.get_xlim(), ax.get_ylim())
    )
    for level in (-0.01, -0.1, -0.5, -1, -2, -3):
        slope = np.expm1(-2 * level) ** -0.5
        first, last = max(left, bottom / slope), min(right, top / slope)
        if 1.3 * first < last:
            ends = np.array([first, last])
            ax.plot(ends, ends * slope, color=GREY, lw=0.5, zorder=0, label=f"_indicator {level:g}")
            text = f"{level:g} ".replace("-", "−")
            ax.text(last, last * slope, text, color=GREY, fontsize=7, ha="right", va="top")
    ax.set(xlim=(left, right), ylim=(bottom, top))
    for axis, span in ((ax.xaxis, right / left), (ax.yaxis, top / bottom)):
        axis.set_major_locator(LogLocator(subs=(1, 2, 5) if span < 50 else (1,)))
        single_ticks(axis)


def _centre(table: pd.DataFrame) -> tuple[float, float] | None:
    """Return the two sharpnesses of the last variant, if there is one."""
    means = dict(zip(table["metric"], table["mean"], strict=True))
    return (means["sharpness_aleatoric"], means["sharpness_epistemic"]) if means else None


def _compare(ax: Axes, table: pd.DataFrame, metric: str, names: list[str]) -> None:
    table = table[(table["metric"] == metric) & (table["subset"] != "")]
    variants = table.groupby("variant", sort=False)
    for i, (variant, part) in enumerate(variants):
        x = [names.index(name) + 0.6 * ((i + 0.5) / len(variants) - 0.5) for name in part["subset"]]
        ax.errorbar(
            x, part["mean"], part["sd"].fillna(0), fmt="osD^v"[i % 5], markersize=3.5, lw=0.8,
            color=(INK, ALERT, *RUN_COLOURS)[i % 9], label=variant, clip_on=False,
        )  # fmt: skip
    _categories(ax, names)
    ax.set(xlabel="subset", ylabel=METRICS[metric])


def _categories(ax: Axes, names: list[str]) -> None:
    crowded = len(names) > 4
    labels = ["\n".join(shorten(x, 7) for x in name.split("\n")[:2]) for name in names]
    ax.set_xticks(range(len(names)), labels, rotation=45 * crowded, fontsize=7)
    ax.set_xlim(-0.5, max(len(names), 1) - 0.5)


def _scores(ax: Axes, table: pd.DataFrame, test: str, threshold: float) -> None:
    table = table[(table["test"] == test) & ((table["subset"] == "") == (test == "T1a"))]
    key = "variant" if test == "T1a" else "subset"
    names = list(table[key].unique())
    ax.axhline(0, color=GREY, lw=0.5, label="_")
    ax.axhline(threshold, color=ALERT, lw=1, ls="--", label="threshold")
    for i, name in enumerate(names):
        cases = table[table[key] == name]
        x = i + 0.66 * ((np.arange(len(cases)) + 0.5) / len(cases) - 0.5)
        for placebo, ink in ((False, INK), (True, "#56b4e9")):
            at = (cases["injection"] == "placebo").to_numpy() == placebo
            if at.any():
                words = "placebo, " * placebo
                ax.plot(
                    x[at], cases["score"][at], "o", color=ink, markersize=3.5,
                    label=f"{words}indicator",
                )  # fmt: skip
                ax.plot(
                    x[at], cases["score_epistemic"][at], "s", color=ink, markersize=5.5,
                    fillstyle="none", markeredgewidth=0.7, label=f"{words}epistemic variance",
                )  # fmt: skip
    if test == "T1a":
        names = [f"{name.split()[0]}\n{name.split()[-1]}" for name in names]
    _categories(ax, names)
    ax.set_ylabel("score")

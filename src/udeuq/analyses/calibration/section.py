"""The report's section on whether the bands cover."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes

from udeuq.analyses.calibration.coverage import FALSE_ALARM, LEVELS
from udeuq.analyses.calibration.settings import PRIOR, Calibration
from udeuq.report.canvas import Panel, paginate, shorten
from udeuq.report.section import Concern, Figure, ReportTable, Section
from udeuq.report.style import ALERT, GREY, INK, count, listing
from udeuq.report.ticks import logarithmic_ticks

LARGEST_RHAT = 1.05
COVERAGE_CAPTION = "Each mark should lie on the line of its colour. Bars are ± 2 standard errors."
SCORE_CAPTION = "Lower is better. The part of a score beyond the width is the penalty for misses."
LEVEL_MARKS = (("s", "#88ccee"), ("D", "#44aa99"), ("o", "#332288"))


def calibration_section(
    store: xr.Dataset,
    table: pd.DataFrame,
    settings: Calibration,
    truth_file: str,
    unmatched: Sequence[str],
    censored: int,
    certain: Sequence[str] = (),
    only_starts: Sequence[str] = (),
) -> Section:
    """Return the section. `truth_file` is empty if the truth is the fitted model.

    The methods in `only_starts` are not the answer, so they are scored without a warning.
    """
    kinds = table[table["quantity"] == ""]
    source = truth_file or "this model at its best fit, which cannot show that the model is wrong"
    paragraphs = [
        f"Each method was run on {settings.replicates:,} data sets like this one, simulated from "
        f"{source}. Coverage is the share of times, after t = 0, at which a band held the truth. "
        "The prior's band is the baseline: it covers without knowing anything, so a method must "
        "also have a lower interval score, which adds a penalty for each miss to the width."
    ]
    if active := settings.active:
        scored = kinds["kind"].str.endswith("active").any()
        paragraphs.append(
            f"Active times are those when the true {active.quantity} exceeds {active.above:g}."
            + ("" if scored else " There are none, or no learned term has a true value.")
        )
    if unmatched:
        paragraphs.append(f"Not scored, for want of a true value: {listing(unmatched)}.")
    if certain:
        paragraphs.append(f"Not scored, being true whatever the parameters: {listing(certain)}.")
    if censored:
        paragraphs.append(
            f"The data have {count(censored, 'censored value')}. The replicates have exact ones "
            "in their place, and so are more informative."
        )
    drawings = {
        # coverage.csv is the analysis's own table, so no figure's numbers may take that name.
        ("levels", "Coverage", COVERAGE_CAPTION): _draw_coverage,
        ("scores", "Interval score of the 95% band", SCORE_CAPTION): _draw_scores,
    }
    figures: list[Figure] = []
    for words, draw in drawings.items():
        panels = [Panel(str(k), partial(draw, x)) for k, x in kinds.groupby("kind", sort=False)]
        figures += paginate(*words, panels, columns=2, left=1.3)
    tables = [_summary(kinds), _runs(store)]
    concerns = [x for x in _concerns(store, kinds) if x.method not in only_starts]
    return Section("Calibration", paragraphs, tables, figures, concerns)


def _summary(kinds: pd.DataFrame) -> ReportTable:
    rows = []
    for kind, of_kind in kinds.groupby("kind", sort=False):
        for method, by_level in of_kind.groupby("method", sort=False):
            shares = [
                f"{x.coverage:.0%}"
                + ("" if method == PRIOR else f" ± {100 * x.coverage_error:.1f}")
                for x in by_level.itertuples()
            ]
            last = by_level.iloc[-1]
            rows.append((kind, method, *shares, last.width, last.interval_score, last.verdict))
    levels = [f"{level:.0%} band" for level in LEVELS]
    columns = ["Of", "Method", *levels, "Width", "Interval score", "Verdict"]
    note = (
        "Coverage ± its Monte Carlo error. The last three columns are of the 95% band. Width and "
        "score are in units of each quantity's largest true value. A calibrated band gets another "
        f"verdict than consistent about {FALSE_ALARM:.0%} of the time. "
        "coverage.csv has each quantity."
    )
    return ReportTable.of("Coverage", pd.DataFrame(rows, columns=columns), note)


def _runs(store: xr.Dataset) -> ReportTable:
    once = np.where(store["method"] == PRIOR, store.sizes["replicate"], 1)
    frame = {
        "Method": store["method"],
        "Median draws": store["draws"].median("replicate"),
        "Failed replicates": (store["draws"] == 0).sum("replicate"),
        "Unconverged": (store["rhat"] > LARGEST_RHAT).sum("replicate"),
        "Failed solves": (store["failed_solves"].sum("replicate") / once).astype(int),
        "CPU seconds each": store["cpu_seconds"].mean("replicate"),
    }
    note = (
        "A failed replicate counts as a miss. An unconverged one, with a parameter's R-hat above "
        f"{LARGEST_RHAT}, is scored as it is. A draw whose solve fails is left out from there on."
    )
    return ReportTable.of("Runs", pd.DataFrame({k: x.to_numpy() for k, x in frame.items()}), note)


def _concerns(store: xr.Dataset, kinds: pd.DataFrame) -> Iterator[Concern]:
    widest = kinds[kinds["level"] == LEVELS[-1]]
    for method, rows in widest[widest["verdict"] == "too narrow"].groupby("method", sort=False):
        misses = "; ".join(f"{x.coverage:.0%} of the time for {x.kind}" for x in rows.itertuples())
        yield Concern(
            str(method),
            "Bands that are too narrow",
            f"On simulated data, its 95% bands held the truth {misses}.",
            "Read them as narrower than 95%, and prefer a method that covered better.",
        )
    trouble = {
        "gave no draws": store["draws"] == 0,
        f"had an R-hat above {LARGEST_RHAT}": store["rhat"] > LARGEST_RHAT,
    }
    for what, flags in trouble.items():
        for method, number in flags.sum("replicate").to_series().items():
            if number:
                yield Concern(
                    str(method),
                    "Calibration runs that went wrong",
                    f"{number} of {store.sizes['replicate']} replicates {what}.",
                    "Give the method more starts or longer chains before judging its coverage.",
                )


def _methods_axis(ax: Axes, methods: Sequence[str]) -> np.ndarray:
    ax.set_yticks(range(len(methods)), [shorten(method, 18) for method in methods])
    ax.set_ylim(len(methods) - 0.5, -0.5)
    return np.arange(len(methods))


def _draw_coverage(rows: pd.DataFrame, ax: Axes) -> None:
    places = _methods_axis(ax, list(rows["method"].unique()))
    for i, (level, (mark, shade)) in enumerate(zip(LEVELS, LEVEL_MARKS, strict=True)):
        band = rows[rows["level"] == level]
        ax.axvline(100 * level, color=shade, linewidth=0.8, label=f"_{level:.0%} level")
        ax.errorbar(
            100 * band["coverage"], places + 0.15 * (i - 1), xerr=200 * band["coverage_error"],
            fmt=mark, color=shade, markersize=3.5, linewidth=0.9, label=f"{level:.0%} band",
        )  # fmt: skip
    ax.set(xlim=(-2, 102), xlabel="coverage, %")


def _draw_scores(rows: pd.DataFrame, ax: Axes) -> None:
    widest = rows[rows["level"] == LEVELS[-1]]
    places = _methods_axis(ax, list(widest["method"]))
    width, score = (x.where(x > 0).clip(upper=1e30) for x in (widest.width, widest.interval_score))
    ax.hlines(places, width, score, color=ALERT, linewidth=1.2, label="penalty for misses")
    ax.plot(width, places, "|", color=GREY, markersize=8, label="width")
    ax.plot(score, places, "o", color=INK, markersize=3.5, label="interval score")
    ax.set(
        xscale="log" if score.notna().any() else "linear", xlabel="share of the largest true value"
    )
    if score.notna().any():
        logarithmic_ticks(ax.xaxis)

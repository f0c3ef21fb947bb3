"""Problems next to one another: other models of the same data, or other noise on the same truth."""

from collections.abc import Collection, Iterator, Sequence
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from udeuq.analyses.compare import verdict
from udeuq.analyses.compare.contest import (
    Counts,
    FitByProblem,
    Loos,
    Problems,
    contest_of,
    shown_fits,
)
from udeuq.analyses.compare.noise import failed_predictions
from udeuq.analyses.compare.overlay import curve_of, overlays
from udeuq.analyses.compare.scoreboard import score_rows, score_tables
from udeuq.methods.ensemble.section import Starts
from udeuq.report.canvas import Panel, paginate, shorten
from udeuq.report.curves import draw_curve, draw_observable
from udeuq.report.section import Figure, ReportTable, Section
from udeuq.report.style import GREY, label
from udeuq.results.summary import Summary

COLUMNS = ["problem", "method", "condition", "quantity", "against", "metric", "value"]


def side_by_side(
    problems: Problems,
    loos: Loos | None = None,
    counts: Counts | None = None,
    listed: Collection[str] = (),
) -> tuple[pd.DataFrame, Section]:
    """Return the table and the section. The verdict compares the problems' answers.

    The problems in `listed` name their methods, so their other fits are described too.
    """
    contest = contest_of(problems, loos or {}, counts or {})
    answers, shown = contest.fits, shown_fits(problems, listed)
    fits = [(problem, fit) for problem, its_fits in shown.items() for fit in its_fits]
    rows = [(problem, fit.method, *row) for problem, fit in fits for row in _scores(fit)]
    rows += score_rows(contest)
    table = pd.DataFrame(rows, columns=COLUMNS)
    conditions = list(dict.fromkeys(x for _, fit in fits for x in fit.conditions))
    best = [_best(k, x) for k in problems for x in problems[k] if isinstance(x.record, Starts)]
    tables = [
        *score_tables(contest),
        ReportTable.of(
            "Best fits",
            pd.DataFrame(best).dropna(axis="columns", how="all"),
            "The lowest negative log-likelihood (NLL) of the ensemble's starts. NLLs compare only "
            "between problems with the same data, and even then favour the more flexible model.",
            digits=6,
        ),
        ReportTable.of(
            "Observations outside the 95% bands",
            _wide(table, "fitted", conditions),
            "The predictive band should miss about 1 in 20. The epistemic band leaves out the "
            "noise, so it misses many more.",
        ),
        ReportTable.of(
            "Against the truth",
            _wide(table, "truth", conditions),
            "Of the mean and the 95% epistemic band, after t = 0. The error and the width are "
            "relative to the truth's largest size, so they compare between units.",
        ),
    ]
    figures = [*overlays(answers, "learned", f"Learned terms together: {contest.method}")]
    figures += _figures(answers, contest.method)
    for method in dict.fromkeys(fit.method for _, fit in fits):
        same = {name: fit for name, fit in fits if fit.method == method}
        if any(fit is not answers.get(name) for name, fit in same.items()):
            figures += _figures(same, method)
    return table, Section(
        "Side by side",
        list(verdict.paragraphs(contest)),
        [x for x in tables if x.rows],
        figures,
        [*verdict.concerns(contest), *failed_predictions(shown)],
        verdict=verdict.headline(contest),
    )


def _scores(fit: Summary) -> Iterator[tuple[str, str, str, str, float]]:
    for each in fit.observables:
        curve, fitted = each.expected, each.fitted
        if fitted.values.size:
            for metric, value in (
                ("observations", fitted.values.size),
                ("outside_predictive", fitted.missed().sum()),
                ("outside_epistemic", fitted.against(curve.time, curve.band).missed().sum()),
            ):
                yield curve.condition, curve.name, "fitted", metric, float(value)
    for curve in fit.curves:
        if (score := curve.score()).points:
            size = np.nanmax(np.abs(curve.truth)) or np.nan
            for metric, value in (
                ("relative_rmse", score.rmse / size),
                ("relative_width", score.width / size),
                ("coverage", score.coverage),
            ):
                yield curve.condition, curve.name, "truth", metric, float(value)


def _best(problem: str, fit: Summary) -> dict[str, object]:
    return {
        "Problem": problem,
        "Free values": int(fit.attrs["dim"]),
        "Observations": fit.observations,
        "Best NLL": float(np.nanmin(fit.record.nll)),
        "The truth's NLL": float(fit.attrs.get("truth_nll", np.nan)),
    }


def _wide(table: pd.DataFrame, against: str, conditions: Sequence[str]) -> pd.DataFrame:
    """Return a column per metric, with the problems of each method and quantity together."""
    rows = []
    for method, of_method in table[table["against"] == against].groupby("method", sort=False):
        for (name, condition), same in of_method.groupby(["quantity", "condition"], sort=False):
            for problem, metrics in same.groupby("problem", sort=False):
                quantity = label(name, condition, conditions)
                row = {"Method": method, "Quantity": quantity, "Problem": problem}
                for metric, value in zip(metrics["metric"], metrics["value"], strict=True):
                    heading = metric.replace("_", " ").capitalize().replace("rmse", "RMSE")
                    row[heading] = int(value) if against == "fitted" else value
                rows.append(row)
    return pd.DataFrame(rows)


def _figures(fits: FitByProblem, methods: str) -> Iterator[Figure]:
    if len(fits) < 2:
        return
    latent = dict.fromkeys(
        (curve.name, curve.condition)
        for fit in fits.values()
        for curve in fit.curves
        if curve.role == "network" or curve.hidden
    )
    observed = dict.fromkeys(
        (x.expected.name, x.expected.condition) for fit in fits.values() for x in fit.observables
    )
    most = 36 // len(fits)
    level = " A constant in place of a learned term is drawn as a level band."
    for stem, title, draw, keys, remark in (
        ("data", "Data and fit", _observable, observed, ""),
        ("hidden", "Hidden states and learned terms", _latent, latent, level),
    ):
        panels = [
            Panel(
                f"{shorten(label(*key, fit.conditions), most)} · {problem}",
                partial(draw, fit=fit, key=key),
            )
            for key in keys
            for problem, fit in fits.items()
        ]
        caption = "A column per problem, each on its own scale." + remark
        yield from paginate(
            f"{stem}-{methods.replace(', ', '-')}",
            f"{title}: {methods}",
            caption,
            panels,
            columns=len(fits),
            height=1.4,
        )


def _observable(ax: Axes, fit: Summary, key: tuple[str, str]) -> None:
    for each in fit.observables:
        if (each.expected.name, each.expected.condition) == key:
            return draw_observable(ax, fit, each)
    _absent(ax)


def _latent(ax: Axes, fit: Summary, key: tuple[str, str]) -> None:
    if curve := curve_of(fit, key):
        return draw_curve(ax, fit, curve)
    _absent(ax)


def _absent(ax: Axes) -> None:
    ax.text(0.5, 0.5, "not in this problem", color=GREY, ha="center", transform=ax.transAxes)
    ax.set_axis_off()

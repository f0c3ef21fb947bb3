"""The report's chapter on one regression."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence

import pandas as pd
import xarray as xr

from udeuq.evaluation.uncertainty import COVERAGE
from udeuq.regression.figures import COMPARED, METRICS, colour, draw_regression
from udeuq.report.section import (
    Cell,
    Concern,
    Level,
    Marked,
    Overview,
    OverviewRow,
    ReportTable,
    Section,
    Trust,
)
from udeuq.report.style import count, number

COVERAGE_MARGIN = 0.03  # beyond sampling error, since the errors of real data are never Gaussian
BY_SUBSET = ("rmse", "nll", "coverage", *COMPARED[1:])
RUN_AGAIN = "Run again to finish: finished work is kept."
ONLY_TOTAL = "Use the total variance, and do not read its parts as noise and ignorance."
# By the outcome of the injections: the level of trust, the words, and what to do.
EPISTEMIC: dict[str, tuple[Level, str, str]] = {
    "pass": ("good", "passed its test", ""),
    "partial": ("care", "passed only part of its test", ONLY_TOTAL),
    "fail": ("care", "failed its test", ONLY_TOTAL),
    "untested": ("care", "is untested", "Set `injections: true` to test it."),
}


def regression_section(rows: xr.Dataset, tables: Mapping[str, pd.DataFrame]) -> Section:
    """Return the section, from the root of `predictions.nc` and the tables by file name."""
    attrs, size, verdicts = rows.attrs, rows.sizes["row"], tables["verdicts"]
    features, settings = json.loads(attrs["features"]), json.loads(attrs["settings"])
    fold = "sequential fold" if "time" in rows.coords else "random fold"
    facts = {
        "Data": attrs["data"],
        "Target": attrs["target"],
        "Features": ", ".join(features),
        "Validation": f"{count(int(rows['fold'].max()) + 1, fold)}, "
        f"{count(attrs['repetitions'], 'repetition')}, {count(size, 'test row')}",
        "Seed": str(attrs["seed"]),
    }
    subject = Overview(
        f"{count(size, 'test row')}, {count(len(features), 'feature')}",
        facts,
        [
            OverviewRow(x, colour(x), outcome, {}, settings[x])
            for x, outcome, _ in verdicts.to_numpy()
        ],
        json.loads(attrs["versions"]),
    )
    injected = settings["injections"]["inference"] or settings["injections"]["training"]
    concerns = list(_concerns(rows, tables["metrics"]))
    ranking = _ranking(tables["metrics"])
    return Section(
        "",
        tables=[
            _leaders(ranking, verdicts),
            _verdicts(verdicts, injected),
            _metrics(tables["metrics"]),
            _subsets(tables["subsets"]),
        ],
        figures=list(draw_regression(rows, tables)),
        concerns=concerns,
        subject=subject,
        trust=_trust(ranking, verdicts, concerns),
    )


def _ranking(metrics: pd.DataFrame) -> pd.DataFrame:
    """Return each model's mean scores, with the lowest NLL first."""
    return metrics.pivot(index="model", columns="metric", values="mean").sort_values("nll")


def _trust(ranking: pd.DataFrame, verdicts: pd.DataFrame, concerns: Sequence[Concern]) -> Trust:
    """Return which model predicts best, and whether its intervals and their parts can be used."""
    best = str(ranking.index[0])
    outcome = dict(verdicts.to_numpy()[:, :2])[best]
    level, tested, remedy = EPISTEMIC[outcome]
    judged = "pass the check of coverage"
    if not math.isfinite(ranking["nll"].iloc[0]):
        return Trust("bad", "No model gave a finite score on the test rows.", "See the logs.")
    for concern in concerns:
        if concern.title == "Partial result":
            return Trust("bad", "Do not rely on these numbers: the run is not finished.", RUN_AGAIN)
        if concern.method == best:
            judged, remedy = concern.title.replace("Intervals", "are"), concern.remedy
            level = "bad" if "narrow" in judged else "care"
    leads = f"{best} has the lowest NLL; its" if len(ranking) > 1 else f"{best}'s"
    coverage = f"±2σ holds {ranking['coverage'].iloc[0]:.1%} of the test rows"
    sentence = f"{leads} intervals {judged} ({coverage}), and its epistemic variance {tested}."
    return Trust(level, sentence, remedy, best)


def _leaders(ranking: pd.DataFrame, verdicts: pd.DataFrame) -> ReportTable:
    outcomes = dict(verdicts.to_numpy()[:, :2])
    rows: list[dict[str, Cell]] = [
        {"Model": _model(model)}
        | {METRICS[x]: _shown(x, scores[x], 4) for x in ("nll", "rmse", "coverage")}
        | {"Epistemic test": outcomes[model]}
        for model, scores in ranking.iterrows()
    ]
    return ReportTable.keyed("Scores on test rows", rows, text=1, leads=True)


def _model(name: object) -> Marked:
    return Marked(str(name), colour=colour(str(name)))


def _shown(metric: str, value: float, digits: int) -> str:
    return f"{value:.1%}" if metric == "coverage" else number(value, digits)


def _verdicts(verdicts: pd.DataFrame, injected: bool) -> ReportTable:
    rows = [
        {
            "Model": _model(x),
            "Verdict": Marked(end, "bad" if end == "fail" else "strong"),
            "Why": why,
        }
        for x, end, why in verdicts.to_numpy()
    ]
    note = (
        "Aleatoric variance is noise that more data would not remove. Epistemic variance is what "
        "the model does not know, so it should rise when a row's features are made unusual (an "
        "inference injection) and when similar rows are withheld (a training injection)."
    )
    note += "" if injected else " Set `injections: true` to test this."
    return ReportTable.keyed("Is the epistemic uncertainty epistemic?", rows, text=3, note=note)


def _metrics(metrics: pd.DataFrame) -> ReportTable:
    rows: dict[str, dict[Cell, Cell]] = {key: {"Metric": name} for key, name in METRICS.items()}
    for model, metric, mean, sd in metrics.itertuples(index=False):
        spread = f"± {_shown(metric, sd, 2)}" if math.isfinite(sd) else ""
        rows[metric][_model(model)] = Marked(_shown(metric, mean, 4), aside=spread)
    note = (
        "Mean ± standard deviation over folds and repetitions, on test rows. RMSE, NLL and CRPS "
        "are better when lower. Calibrated coverage is 95.4%. Sharpness is the interval's mean "
        "width, 4σ. The dE-indicator nears 0 as more of the variance is epistemic."
    )
    return ReportTable.keyed("Metrics", list(rows.values()), text=1, note=note)


def _subsets(subsets: pd.DataFrame) -> ReportTable:
    control = subsets[(subsets["variant"] == "control") & (subsets["subset"] != "")]
    rows = []
    for model, scores in control.groupby("model", sort=False):
        for i, (subset, part) in enumerate(scores.groupby("subset", sort=False)):
            means = dict(zip(part["metric"], part["mean"], strict=True))
            keys: dict[str, Cell] = {"Model": "" if i else _model(model), "Subset": str(subset)}
            rows.append(keys | {METRICS[x]: _shown(x, means[x], 3) for x in BY_SUBSET})
    note = (
        "Unless the table labels its own subsets, they are thirds of the rows by how variable the "
        "target is there."
    )
    return ReportTable.keyed("By subset", rows, text=2, note=note)


def _concerns(rows: xr.Dataset, metrics: pd.DataFrame) -> Iterator[Concern]:
    if left_out := ", ".join(json.loads(rows.attrs["left_out"])):
        yield Concern("", "Partial result", f"The run is not finished: it lacks {left_out}.", "")
    yield from (Concern("", "Note", note, "") for note in json.loads(rows.attrs["notes"]))
    margin = max(COVERAGE_MARGIN, 3 * (COVERAGE * (1 - COVERAGE) / rows.sizes["row"]) ** 0.5)
    for model, _, share, _ in metrics[metrics["metric"] == "coverage"].itertuples(index=False):
        if abs(share - COVERAGE) > margin:
            yield Concern(
                model,
                f"Intervals too {'wide' if share > COVERAGE else 'narrow'}",
                f"±2σ holds {share:.1%} of the test rows, against {COVERAGE:.1%} if calibrated.",
                "Compare the calibration curves, and prefer a model with a lower NLL.",
            )

"""Turning a backtest's shards into its tables, the hubs' files and its section."""

import math
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime

import numpy as np
import pandas as pd

from udeuq.analyses.forecast.backtest import Backtest, open_backtest
from udeuq.analyses.forecast.cases import Case
from udeuq.analyses.forecast.hub import DATING, weekly_dating, write_hub_files
from udeuq.analyses.forecast.section import QUANTILES, forecast_section
from udeuq.data.clock import earlier, elapsed, to_moment, to_text
from udeuq.data.observations import EXACT
from udeuq.evaluation.forecasts import LEVELS, covers, flat_baseline, interval_score
from udeuq.report.concerns.solver import with_solver_doubt
from udeuq.report.section import write_section
from udeuq.results.tables import write_tables
from udeuq.runtime.streams import stream
from udeuq.runtime.units import read_shard
from udeuq.runtime.work import Job

TARGET = ["location", "origin", "date", "observable", "condition"]


def run(job: Job) -> None:
    parts, folder = job.work.options["locations"], job.work.output.parent
    backtests = dict(zip(parts, map(open_backtest, job.work.inputs[: len(parts)]), strict=True))
    targets, truths, cases = {}, [], {}
    for name, backtest in backtests.items():
        final = backtest.outcomes
        truths += [(parts[name], to_text(moment), *key, x) for (*key, moment), x in final.items()]
        for case in backtest.cases:
            cases[name, case.identity] = case
            targets[name, case.identity] = pd.DataFrame(_targets(case, backtest))
    blocks, fits, notes, doubts = [], [], list[str](), []
    for arrays, facts in map(read_shard, job.work.inputs[len(parts) :]):
        for identity, outcome in facts["fits"].items():
            key = facts["problem"], identity
            labels = {"method": facts["method"], "location": parts[key[0]]}
            labels["origin"] = to_text(cases[key].origin)
            quantiles = pd.DataFrame(arrays[identity], columns=QUANTILES)
            blocks.append(pd.concat([targets[key], quantiles], axis=1).assign(**labels))
            notes = outcome["notes"] or notes  # they differ only in their times
            doubts.append(outcome.get("doubt"))
            fits.append(labels | {x: outcome[x] for x in FIT_COLUMNS})
    table = _scored(pd.concat(blocks, ignore_index=True).dropna(subset=QUANTILES))
    truth = pd.DataFrame(truths, columns=["location", "date", "observable", "condition", "value"])
    extra = ["condition"] * (truth["condition"].nunique() > 1)
    keys = ["method", *TARGET[:-1]]
    long = table.melt([*keys, "condition", *DATING], QUANTILES, "quantile", ignore_index=False)
    long = long.sort_index(kind="stable")
    write_tables(folder.parent, forecasts=long[[*keys, "quantile", "value", *extra]])
    write_hub_files(folder / "model-output", long, extra, **job.work.options["hub"])
    shown = [*keys, "horizon", "ahead", "truth", *SCORES, *extra]
    write_tables(folder, scores=table.dropna(subset="truth")[shown], fits=pd.DataFrame(fits))
    model = next(iter(backtests.values())).model
    section = forecast_section(
        table, truth, pd.DataFrame(fits), [*model.inputs], notes, model.labels
    )
    if correlated := sum(x["correlated"] for x in fits):
        text = (
            f"{correlated:,} of these {len(fits):,} fits have errors that persist, and forecast "
            "from the error at their last rows. Each origin checks its own residuals."
        )
        section = replace(section, paragraphs=[*section.paragraphs, text])
    write_section(folder, with_solver_doubt(section, doubts))


FIT_COLUMNS = ("draws", "rhat", "ess", "failed_solves", "cpu_seconds", "error", "correlated")
SCORES = ["wis", "baseline_wis", "wis_log", "baseline_wis_log", "covered50", "covered95"]


def _targets(case: Case, backtest: Backtest) -> Iterator[dict]:
    """Yield a row for each target, with the baseline's quantiles and its outcome, if known."""
    rows, ahead, zero = case.rows, case.targets, to_moment(case.rows.origin)
    model = backtest.model
    for i, k in np.unique([ahead.observable, ahead.condition], axis=1).T:
        series = rows.subset((rows.observable == i) & (rows.condition == k))
        times = ahead.time[(ahead.observable == i) & (ahead.condition == k)]
        exact = series.subset(series.censoring == EXACT)
        past = pd.Series(exact.value).groupby(exact.time).mean()
        baseline = np.full((len(times), len(LEVELS)), np.nan)
        if len(past) > 1:
            baseline = flat_baseline(past.to_numpy(), len(times), stream("baseline"))
        end = float(series.time.max())
        gaps, last = np.diff(times, prepend=end), earlier(zero, -end)
        weekly = isinstance(last, datetime) and bool((gaps == 7).all())
        names = list(model.observables)[i], list(model.conditions)[k]
        for time, flat in zip(times.tolist(), baseline, strict=True):
            moment = earlier(zero, -time)
            lead = elapsed(case.origin, moment)
            # In the table's own steps, and 0 for the origin itself.
            horizon = math.ceil(lead / gaps.mean() - 0.1)
            dating = to_text(case.origin), horizon, to_text(moment)
            if weekly:
                dating = weekly_dating(case.origin, last, moment, backtest.days_to_week_end)
            yield dict(zip(DATING, dating, strict=True)) | {
                "date": to_text(moment),
                "observable": names[0],
                "condition": names[1],
                "ahead": lead,
                "horizon": horizon,
                "truth": backtest.outcomes.get((*names, moment), np.nan),
                "baseline": flat,
            }


def _scored(table: pd.DataFrame) -> pd.DataFrame:
    """Return the table with each forecast's scores and the baseline's."""
    truth, ours = table["truth"].to_numpy(), table[QUANTILES].to_numpy()
    flat = np.reshape(table["baseline"].tolist(), ours.shape)
    # The log scale is for what cannot be negative.
    positive = table["observable"].map(table.groupby("observable")["truth"].quantile(0.05) >= 0)
    logged = [np.log1p(x.clip(0)) for x in (ours, flat, np.where(positive, truth, np.nan))]
    return table.assign(
        wis=interval_score(ours, truth),
        baseline_wis=interval_score(flat, truth),
        wis_log=interval_score(logged[0], logged[2]),
        baseline_wis_log=interval_score(logged[1], logged[2]),
        covered50=covers(ours, truth, 0.5).astype(int),
        covered95=covers(ours, truth, 0.95).astype(int),
    )

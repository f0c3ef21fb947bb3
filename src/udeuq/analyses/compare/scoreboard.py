"""The scores of a contest, as rows of `comparison.csv` and as tables of the report."""

import math
from collections.abc import Iterator

from udeuq.analyses.compare.contest import Contest
from udeuq.evaluation.paired import Estimate, Ranking
from udeuq.report.section import Cell, Marked, ReportTable
from udeuq.report.style import number

LOO_NOTE = (
    "elpd_loo is the log density of each fitted observation given the others, summed; higher is "
    "better. p_loo is the effective number of parameters. ± is a standard error (SE). A difference "
    "from the best is paired by observation, so judge it by its own SE."
)
HELD_OUT_NOTE = (
    "Means over the held-out observations. A higher log density is better, and a lower interval "
    "score: the width of the 95% band, plus 40 times the distance outside it. The standard errors "
    "allow for the correlation of successive errors, but not for the choice of origin. The log "
    "density forecasts each row from the fitted ones. The joint one takes the earlier held-out "
    "rows too, and so scores the series as a whole."
)


def score_rows(contest: Contest) -> Iterator[tuple[str, str, str, str, str, str, float]]:
    """Yield rows of `comparison.csv`. They cover all observations, so two keys are empty."""
    for score, ranking in contest.rankings.items():
        for name, fit in contest.fits.items():
            suffixes = ("", "_se", "_difference", "_difference_se")
            values = (*ranking.scores[name], *ranking.differences[name])
            metrics = {score + x: value for x, value in zip(suffixes, values, strict=True)}
            if score == "elpd_loo":
                loo = contest.loos[name]
                metrics |= {"p_loo": loo.p_loo, "high_pareto_k": float(loo.high_k)}
            against = "loo" if score == "elpd_loo" else "holdout"
            yield from ((name, fit.method, "", "", against, *x) for x in metrics.items())


def score_tables(contest: Contest) -> list[ReportTable]:
    gaps: list[dict[str, Cell]] = []
    forecasts: list[dict[str, Cell]] = []
    for name, fit in contest.fits.items():
        keys: dict[str, Cell] = {"Method": Marked(fit.method, colour=fit.colour), "Problem": name}
        if loo := contest.loos.get(name):
            row = keys | _cells("elpd_loo", "Difference", contest.rankings["elpd_loo"], name)
            high = Marked(f"▲ {loo.high_k:,}", "bad") if loo.high_k else "0"
            gaps.append(row | {"p_loo": f"{loo.p_loo:.1f}", "High Pareto k": high})
        if contest.held_out:
            density, interval = map(contest.rankings.get, ("log_density", "interval_score"))
            row = keys | _cells("Log density", "Difference in density", density, name)
            if joint := contest.rankings.get("joint_log_density"):
                row |= _cells("Joint log density", "Difference in joint", joint, name)
            forecasts.append(row | _cells("Interval score", "Difference in score", interval, name))
    return [
        ReportTable.keyed("Filling gaps: PSIS-LOO", gaps, text=2, note=LOO_NOTE, leads=True),
        ReportTable.keyed(
            "Forecasting: held-out scores", forecasts, text=2, note=HELD_OUT_NOTE, leads=True
        ),
    ]


def _cells(score: str, difference: str, ranking: Ranking | None, name: str) -> dict[str, Cell]:
    if ranking is None:
        return {score: "–", difference: "–"}
    gap = Marked(with_error(ranking.differences[name]), "strong" if name in ranking.beaten else "")
    return {
        score: with_error(ranking.scores[name]),
        difference: "best" if name == ranking.best else gap,
    }


def with_error(estimate: Estimate) -> str:
    """Return an estimate ± its standard error, to the error's second digit."""
    value, se = estimate
    if not (1e-4 < se < 1e6 and abs(value) < 1e9):
        return number(value) + (f" ± {number(se, 2)}" if math.isfinite(se) else "")
    places = max(0, 1 - math.floor(math.log10(se)))
    return f"{value:,.{places}f} ± {se:,.{places}f}".replace("-", "−")

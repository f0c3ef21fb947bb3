"""`udeuq.compare`: which of several fits of the same data predicts them better."""

import html
import re
import textwrap
import warnings
from collections.abc import Mapping
from pathlib import Path

import pandas as pd
import xarray as xr

from udeuq.analyses.compare import verdict
from udeuq.analyses.compare.contest import contest_of, store_loo
from udeuq.analyses.compare.noise import failed_predictions
from udeuq.analyses.compare.scoreboard import score_rows
from udeuq.api.answer import answer_of, open_result, summarise_result
from udeuq.api.display import WIDTH
from udeuq.errors import InputError
from udeuq.model.families import FAMILIES
from udeuq.report.style import printable
from udeuq.results.agreement import written_sections
from udeuq.results.summary import Summary


class ComparisonTable(pd.DataFrame):
    """A `DataFrame` that shows its column `verdict` once and in full, under the scores."""

    def __repr__(self) -> str:
        scores, words = self._parts()
        return f"{scores.to_string()}\n\n{textwrap.fill(printable(words), WIDTH)}".rstrip()

    def _repr_html_(self) -> str:
        scores, words = self._parts()
        return f"{scores.to_html()}<p><strong>{html.escape(words)}</strong></p>"

    def _parts(self) -> tuple[pd.DataFrame, str]:
        words = " ".join(dict.fromkeys(map(str, self.get("verdict", ()))))
        return self.drop(columns="verdict", errors="ignore"), words


def compare(results: Mapping[str, xr.DataTree | str | Path]) -> pd.DataFrame:
    """Score fits of the same data against one another, as a config's `comparisons` do.

    Parameters
    ----------
    results
        Two or more, by name. Each is from `fit`, or a path that `load_result` takes.

    Returns
    -------
    pandas.DataFrame
        A row for each name. `elpd_loo` scores the filling of gaps. `log_density` and
        `interval_score` score forecasts, if the problems hold out data. Each has a standard error
        `_se`, and a `_difference` from the best with its own. A score that cannot be had is left
        out. `status` and `source` are as in `summary`. The report's verdict is in every row of
        `verdict`, and in `attrs["verdict"]`; `attrs["grounds"]` gives its grounds.
    """
    if not isinstance(results, Mapping) or isinstance(results, xr.DataTree) or len(results) < 2:
        raise InputError('compare: give two results or more by name, as in {"a": a, "b": b}.')
    fits, loos = {}, {}
    for key, result in results.items():
        caller = f"compare, {key}"
        with open_result(result, caller) as store:
            fits[str(key)] = fit = summarise_result(store, caller)
            if fit.markov and "log_likelihood" in store.children:
                loos[str(key), fit.method] = store_loo(store)
    problems = {name: [fit] for name, fit in fits.items()}
    contest = contest_of(problems, loos, {name: _counts(fit) for name, fit in fits.items()})
    for concern in (*verdict.concerns(contest), *failed_predictions(problems)):
        warnings.warn(concern.line("compare"), stacklevel=2)
    rows: dict[str, dict[str, object]] = {name: {} for name in fits}
    for name, *_, metric, value in score_rows(contest):
        rows[name][metric] = value
    headline = verdict.headline(contest)
    for name, fit in fits.items():
        answer = answer_of(fit)
        status, source = (answer.status, answer.origin) if answer else ("", "")
        rows[name] |= {"status": status, "source": source, "verdict": headline}
    table = ComparisonTable(list(rows.values()), pd.Index(list(rows), name="problem"))
    table.attrs = {"verdict": headline, "grounds": " ".join(verdict.paragraphs(contest))}
    return table


def _counts(fit: Summary) -> list[str]:
    """Return the observables that have a probability, and not a density."""
    sections = fit.parsed("canonical", [{}])[0] or written_sections(fit.attrs["model"])
    families = {k: re.findall(r"\w+", x)[0] for k, x in sections.get("observables", {}).items()}
    return [name for name, x in families.items() if x in FAMILIES and FAMILIES[x].counts]

"""The check `residuals` in words: whether a fit's errors are as independent as its model says."""

from collections.abc import Iterator, Mapping

import pandas as pd

from udeuq.evaluation.serial import (
    DOUBT,
    ENOUGH_PAIRS,
    REFIT,
    TESTS,
    SerialTest,
    failing,
    read_tests,
)
from udeuq.report.presenter import Check
from udeuq.report.section import Concern
from udeuq.report.style import listing
from udeuq.results.summary import Summary

TITLE = "Correlated residuals"
SMALLEST_P = 1e-6  # the test's tail is an approximation
# By the folder of their section: the analyses that use the second fit, and those that cannot.
FOLLOWING = ("questions", "scenarios", "formulas", "design", "new_states")
NOT_FOLLOWING = ("profile", "calibration", "withdrawal", "umap")


def process_of(fit: Summary) -> dict:
    """Return the section `process` of the model that was fitted."""
    return dict(fit.parsed("canonical", [{}])[0].get("process", {}))


def correlated_observables(fit: Summary) -> list[str]:
    """Return the observables that had errors that persist in this fit."""
    names = process_of(fit).get("correlated_errors", [])
    return [] if names == ["none"] else list(names)


def residual_check(fit: Summary) -> Iterator[Check]:
    """Yield the check, with what it says if it passes. An older store does not have it."""
    if TESTS not in fit.attrs:
        return
    tests, message = read_tests(fit.attrs), "The residuals show no serial correlation or trend."
    if not tests:
        message = "The series are too short to show serial correlation or a trend."
    elif doubtful := failing(tests, DOUBT):
        message = (
            f"There are signs of {_patterns(fit, tests, doubtful)}, too few to fail the check."
        )
    if short := [name for name, x in tests.items() if x.is_short]:
        message += (
            f" With under {ENOUGH_PAIRS + 1} times, the series of {listing(short)} "
            f"{'are' if short[1:] else 'is'} too short for the check to notice even a strong "
            "correlation reliably."
        )
    if unsure := list(dict.fromkeys([*failing(tests, DOUBT), *short])):
        message += " If the errors are correlated, the intervals are too narrow."
        if process_of(fit).keys() <= {"correlated_errors"} and not correlated_observables(fit):
            message += f" To see by how much, {_how_to_add(unsure)}."
    yield Check("residuals", (TITLE,), message)


def correlated_residuals(fit: Summary) -> Iterator[Concern]:
    """Yield a concern if the check fails, with what was done about it or could be."""
    if not (failed := failing(tests := read_tests(fit.attrs))):
        return
    if REFIT in fit.attrs:
        remedy = f"So it was fitted again with errors that persist, as {fit.attrs[REFIT]}."
    elif process_of(fit).keys() - {"correlated_errors"}:
        remedy = "The process noise does not explain this. Add noise, or improve the equations."
    elif set(failed) <= set(correlated_observables(fit)):
        remedy = "Errors that persist do not explain this. Try process noise, or better equations."
    else:
        remedy = f"Improve the model, or {_how_to_add(failed)}."
        remedy += "" if fit.markov else " By default, that is done only for chains."
    text = (
        f"The residuals are not independent: there is {_patterns(fit, tests, failed)}. The fit "
        "counts each row as fresh evidence, so its intervals are likely to be too narrow."
    )
    yield Concern(fit.method, TITLE, text, remedy, failed[0])


def whose_analysis(folder: str, wider: str) -> list[str]:
    """Return which fit a section is of, where the answer comes from the problem `wider`."""
    if folder in FOLLOWING:
        return [f"This uses the fit {wider}, as the answer does."]
    if folder in NOT_FOLLOWING:
        return [
            "This is of the first fit, whose errors were wrongly taken to be independent. It does "
            f"not describe the answer, which comes from {wider}. To have it for that model, list "
            "the observables under `process.correlated_errors`."
        ]
    return []


def _how_to_add(names: list[str]) -> str:
    return f"add `process: {{correlated_errors: [{', '.join(names)}]}}` to the model"


def _patterns(fit: Summary, tests: Mapping[str, SerialTest], names: list[str]) -> str:
    described = []
    for name in names:
        p_value, pattern, correlation, p_strong, _ = tests[name]
        if tests[name].fails and p_strong < p_value:
            p_value, pattern = p_strong, "correlation"
        chance = f"p < {SMALLEST_P:g}" if p_value < SMALLEST_P else f"p = {p_value:.1g}"
        noun = "a trend" if pattern == "trend" else "serial correlation"
        facts = f"lag-1 correlation {correlation:.2f}, {chance}{_clearest(fit.residuals, name)}"
        described.append(f"{noun} in {name} ({facts})")
    return listing(described)


def _clearest(residuals: pd.DataFrame | None, name: str) -> str:
    """Return a clause on the condition whose residuals persist most, if there are several."""
    if residuals is None:
        return ""
    whole = residuals["observable"].str.partition("[")[0]
    rows = residuals[(residuals["observable"] == name) | (whole == name)]
    if rows["condition"].nunique() < 2:
        return ""
    means = rows.groupby(["observable", "condition", "time"])["value"].mean()
    products = means * means.groupby(["observable", "condition"]).shift()
    return f", clearest in the condition {products.groupby('condition').sum().idxmax()}"

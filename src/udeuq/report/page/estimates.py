"""The few estimates that stand on a problem's first screen, and in the table of contents."""

import math

from udeuq.report.answer import Answer
from udeuq.report.population import in_brief
from udeuq.report.section import Cell, Marked, ReportTable
from udeuq.report.style import label, listing, number
from udeuq.results.quantities import Scalar
from udeuq.results.summary import Summary

MOST_ROWS, MOST_IN_HEADLINE, MOST_DIGITS = 10, 4, 8


def leading_estimates(answer: Answer) -> ReportTable:
    """Return the medians and intervals of the scalars that matter most."""
    fit, scalars = answer.fit, _ranked(answer.fit)
    rows: list[dict[str, Cell]] = []
    for scalar in scalars[:MOST_ROWS]:
        median, interval = _rounded(scalar)
        name = named(fit, scalar, derived="")
        rows.append(
            {"Quantity": name, "Median": Marked(median, "strong"), "95% interval": interval}
        )
    note = f"From {answer.source}."
    if rest := len(in_brief(fit).scalars) - len(rows):
        note += f" {rest:,} more {'is' if rest == 1 else 'are'} folded under Estimates."
    return ReportTable.keyed("Estimates", rows, text=1, note=note, leads=True)


def headline(answer: Answer) -> str:
    """Return the answer's source and its first scalars, in a line."""
    fit, declared = answer.fit, _declared(answer.fit)
    estimates = [
        "{} {} ({})".format(label(x.name, x.condition, fit.conditions), *_rounded(x))
        for x in _ranked(fit)
        if not _is_added(x, declared)
    ]
    listed = f": {listing(estimates, MOST_IN_HEADLINE)}" if estimates else ""
    return f"From {answer.source}{listed}."


def named(fit: Summary, scalar: Scalar, derived: str = "derived") -> Marked:
    """Return a scalar's name beside its label. An expression that has none gets `derived`."""
    aside = fit.label(scalar.name, derived if scalar.role == "expression" else "")
    return Marked(label(scalar.name, scalar.condition, fit.conditions), aside=aside)


def _ranked(fit: Summary) -> list[Scalar]:
    """Return the scalars that vary: first those that the model file names, in its order.

    Every name comes once before any comes again, in another condition or as another entry.
    """
    scalars = in_brief(fit).scalars
    scalars = [x for x in scalars if x.band.lower < x.band.upper] or scalars
    declared = _declared(fit)
    turns: dict[str, int] = {}
    ranks = []
    for x in scalars:
        stem = x.name.partition("[")[0]
        turns[stem] = turns.get(stem, -1) + 1
        ranks.append((_is_added(x, declared), turns[stem]))
    kept = sorted(range(len(scalars)), key=ranks.__getitem__)
    first = sorted(kept[:MOST_ROWS], key=lambda i: (ranks[i][0], i))
    return [scalars[i] for i in (*first, *kept[MOST_ROWS:])]


def _declared(fit: Summary) -> set[str]:
    """Return the parameters that the model file names. A store of version 0.1.0 has no others."""
    if "canonical" not in fit.attrs:
        return {x.name for x in fit.parameters}
    return set(fit.parsed("canonical", [])[0].get("parameters", ()))


def _is_added(scalar: Scalar, declared: set[str]) -> bool:
    """Return whether udeuq added a parameter, as it does a learned term's length scale."""
    return scalar.role == "parameter" and scalar.name not in declared


def _rounded(scalar: Scalar) -> tuple[str, str]:
    """Return the median and the interval, with three digits or enough to tell its ends apart."""
    median, low, high = (
        float(x) for x in (scalar.band.median, scalar.band.lower, scalar.band.upper)
    )
    size = max(abs(low), abs(high)) / (high - low) if 0 < high - low < math.inf else 1
    digits = min(max(3, 2 + int(math.log10(size))), MOST_DIGITS)
    return number(median, digits), f"{number(low, digits)} to {number(high, digits)}"

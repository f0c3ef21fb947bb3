"""Reasons to doubt a fit by any method."""

from collections.abc import Iterable, Iterator

import numpy as np

from udeuq.evaluation.bands import relative_width
from udeuq.evaluation.scores import MISS_RATE, Score, miss_probability, outside
from udeuq.report.concerns.residuals import correlated_residuals, residual_check
from udeuq.report.presenter import Check, Presenter
from udeuq.report.section import Concern
from udeuq.report.style import count, label, listing, number
from udeuq.results.quantities import Curve
from udeuq.results.summary import Summary

COLLAPSED_WIDTH = 1e-3
MOST_CONDITIONS = 3  # that one warning names for each quantity
FALSE_ALARM_RATE = 0.01
TRUTH_FALSE_ALARM_RATE = 0.02


def partial_run(fit: Summary) -> Iterator[Concern]:
    if fit.partial:
        yield Concern(
            fit.method,
            "Partial result",
            f"{fit.partial} Every number may change.",
            "Run again to finish: finished work is kept.",
        )


def _collapse(fit: Summary, presenter: Presenter) -> Iterator[Concern]:
    # One draw has no spread by construction.
    if fit.draws < 2:
        return
    bands = [scalar.band for scalar in fit.scalars] + [curve.band for curve in fit.latent()]
    widths = [width for width in map(relative_width, bands) if np.isfinite(width)]
    if not widths or max(widths) >= COLLAPSED_WIDTH:
        return
    yield Concern(
        fit.method,
        "Collapsed to a point",
        f"The {count(fit.draws, presenter.noun)} agree to within "
        f"{COLLAPSED_WIDTH:.1%} on every quantity. Unless the data are almost free of noise, the "
        "bands show one optimum and not the uncertainty around it.",
        presenter.if_collapsed,
    )


def _failed_predictions(fit: Summary) -> Iterator[Concern]:
    if failed := int(fit.attrs.get("failed_predictions", 0)):
        names = fit.parsed("failed_conditions", []) if len(fit.conditions) > 1 else []
        nouns = _noun(fit) + "s" * (len(names) > 1)
        where = f" in the {nouns} {listing(names, MOST_CONDITIONS)}" if names else ""
        yield Concern(
            fit.method,
            "Failed predictions",
            f"{failed:,} of {count(fit.predicted_draws, 'prediction')} could not be solved to the "
            f"end{where}. From each failure on, the bands describe only the rest, and may be too "
            "narrow.",
            "Shorten predict.until, bound the networks, or raise solver.max_steps.",
        )


def _solver_error(fit: Summary) -> Iterator[Concern]:
    if doubt := fit.parsed("solver_doubt", []):
        yield Concern(fit.method, "Solver error", *doubt)


def _too_many_misses(fit: Summary, scores: Iterable[tuple[Curve, Score]]) -> list[str]:
    """Return in words the misses of each observable that has too many, over all conditions."""
    by_name: dict[str, dict[str, Score]] = {}
    for curve, score in scores:
        by_name.setdefault(curve.name, {})[curve.condition] = score
    described = []
    for name, each in by_name.items():
        misses, n = sum(x.misses for x in each.values()), sum(x.points for x in each.values())
        if _is_excess(misses, n) and miss_probability(misses, n) < FALSE_ALARM_RATE / len(by_name):
            worst = [
                f"{x.misses:,} of {x.points:,} in the {_noun(fit)} {condition}"
                for condition, x in sorted(each.items(), key=lambda item: -item[1].misses)
                if _is_excess(x.misses, x.points)
            ]
            where = f" ({listing(worst, MOST_CONDITIONS)})" if len(fit.conditions) > 1 else ""
            described.append(f"{misses:,} of {count(n, 'observation')} of {name}{where}")
    return described


def _is_excess(misses: int, points: int) -> bool:
    """Return whether misses are many. Among thousands of points, a harmless few are significant."""
    return misses > 2 * MISS_RATE * points


def _noun(fit: Summary) -> str:
    return "subject" if fit.subjects else "condition"


def _missed_observations(fit: Summary) -> Iterator[Concern]:
    if missed := _too_many_misses(fit, ((o.expected, o.score()) for o in fit.observables)):
        yield Concern(
            fit.method,
            "Band misses the data",
            f"The 95% predictive band misses {listing(missed)}; it should miss about 1 in 20.",
            "Misses in runs call for a more flexible model; scattered ones for more noise or a "
            "heavier-tailed distribution.",
        )


def _missed_forecast(fit: Summary) -> Iterator[Concern]:
    if missed := _too_many_misses(fit, ((o.expected, o.held_out.score()) for o in fit.observables)):
        yield Concern(
            fit.method,
            "Forecast misses the held-out data",
            f"Among the held-out rows, the 95% predictive band misses {listing(missed)}; it "
            "should miss about 1 in 20.",
            "Do not rely on the forecast. A network of t knows nothing of later times: if the "
            "term depends on states or inputs, give it those instead.",
        )


def _missed_truth(fit: Summary) -> Iterator[Concern]:
    test = fit.truth_test
    # Few draws cannot show a small chance, so then the truth must lie farther out than all.
    if not test or test.p_value > max(TRUTH_FALSE_ALARM_RATE, 1.5 / (test.draws + 1)):
        return
    misses = {
        (s.name, s.condition): f"{number(s.truth)} against {number(float(s.band.lower))} to "
        f"{number(float(s.band.upper))}"
        for s in fit.scalars
        if outside(s.band, s.truth)
    }
    misses |= {
        (c.name, c.condition): f"at {1 - coverage:.0%} of times"
        for c in fit.latent()
        if (coverage := c.score().coverage) < 1
    }
    if worst := [key for key in test.farthest if key in misses]:
        named = [f"{label(*key, fit.conditions)} ({misses[key]})" for key in worst]
        yield Concern(
            fit.method,
            "Truth outside the band",
            f"The known truth lies farther out than chance explains, and outside the 95% band of "
            f"{listing(named)}.",
            f"A right posterior does this on about 1 in {1 / TRUTH_FALSE_ALARM_RATE:.0f} data "
            "sets: try another simulate.seed. If it persists, the bands are too narrow, or the "
            "model and its priors do not suit the truth.",
            worst[0][0],
        )


def _unmatched(fit: Summary) -> Iterator[Concern]:
    if names := fit.parsed("unmatched", []):
        yield Concern(
            fit.method,
            "Unmatched names",
            "These names are in only one of the truth and the fitted model, so they are not "
            f"compared: {listing(names, most=40)}.",
            "If two of them mean the same thing, give them the same name.",
        )


def fit_checks(fit: Summary) -> Iterator[Check]:
    """Yield the checks behind `fit_concerns` that this fit gives the means for."""
    same = f"{fit.attrs.get('solver_tightened', '')} A more careful solve gives the same result."
    yield Check("solver", ("Solver error",), same.lstrip())
    yield Check("predictions", ("Failed predictions",), "Every draw was solved to the end.")
    if fit.draws > 1:
        yield Check("spread", ("Collapsed to a point",), "The draws differ from one another.")
    held = "The 95% predictive band misses no more {} than chance explains."
    yield Check("data_coverage", ("Band misses the data",), held.format("observations"))
    yield from residual_check(fit)
    if any(x.held_out.values.size for x in fit.observables):
        titles = ("Forecast misses the held-out data",)
        yield Check("holdout_coverage", titles, held.format("held-out rows"))
    if fit.truth_test:
        message = f"The truth could be one of the draws (p = {fit.truth_test.p_value:.2g})."
        yield Check("truth", ("Truth outside the band",), message)


def fit_concerns(fit: Summary, presenter: Presenter) -> Iterator[Concern]:
    """Yield the concerns that a fit's bands and its store's notes give."""
    yield from _collapse(fit, presenter)
    yield from _solver_error(fit)
    yield from _failed_predictions(fit)
    yield from _missed_observations(fit)
    yield from correlated_residuals(fit)
    yield from _missed_forecast(fit)
    yield from _missed_truth(fit)
    yield from _unmatched(fit)
    yield from (Concern(fit.method, "Note", note, "") for note in fit.parsed("notes", []))

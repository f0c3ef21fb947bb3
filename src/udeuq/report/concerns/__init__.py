"""Reasons to doubt a fit, each with a remedy. `docs/reference/warnings.md` lists them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from udeuq.report.concerns.agreement import disagreements
from udeuq.report.concerns.chains import chain_concerns, has_converged
from udeuq.report.concerns.fits import fit_concerns, partial_run
from udeuq.report.presenter import Presenter
from udeuq.report.section import Concern
from udeuq.results.summary import Summary


def warnings_of(fit: Summary, presenter: Presenter) -> list[str]:
    """Return the report's warnings about one result, a line each."""
    return [concern.line() for concern in find_concerns(fit, presenter)]


def find_concerns(fit: Summary, presenter: Presenter) -> list[Concern]:
    """Return one method's concerns: first about how it ran, then about what it found."""
    ran = [*partial_run(fit), *chain_concerns(fit, presenter), *presenter.concerns(fit)]
    return [*ran, *fit_concerns(fit, presenter)]


def judged(fits: Sequence[Summary], presenters: Mapping[str, Presenter]) -> list[Summary]:
    """Return the fits whose troubles matter: beside converged chains, no approximation's do."""
    exact = any(has_converged(fit, presenters[fit.method]) for fit in fits)
    return [fit for fit in fits if fit.markov or not exact]


def problem_concerns(fits: Sequence[Summary], presenters: Mapping[str, Presenter]) -> list[Concern]:
    """Return the judged methods' concerns, each said once, and then those between them."""
    raised: dict[Concern, list[str]] = {}
    fits = judged(fits, presenters)
    for fit in fits:
        for concern in find_concerns(fit, presenters[fit.method]):
            raised.setdefault(replace(concern, method=""), []).append(fit.method)
    merged = [replace(c, method=", ".join(dict.fromkeys(by))) for c, by in raised.items()]
    return merged + list(disagreements(fits, presenters))

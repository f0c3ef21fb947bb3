"""Whether to trust an answer, in one sentence, and what to do if not."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from udeuq.evaluation.convergence import rhat_name
from udeuq.evaluation.serial import DOUBT, TESTS, failing, read_tests
from udeuq.report.answer import Answer
from udeuq.report.concerns import find_concerns
from udeuq.report.concerns.agreement import disagreements
from udeuq.report.concerns.chains import UNCONVERGED
from udeuq.report.concerns.residuals import TITLE as CORRELATED
from udeuq.report.presenter import Presenter
from udeuq.report.section import FALLBACK, Concern, Level, Trust
from udeuq.report.style import count, listing
from udeuq.results.summary import Summary

MOST_REASONS = 2
# By a warning's title: what it means for the answer. The gravest come first.
MEANINGS: dict[str, tuple[Level, str]] = {
    "Solver error": ("bad", "the solver's error changes the result"),
    "Band misses the data": ("bad", "the model does not fit the data"),
    CORRELATED: ("bad", "correlated residuals make the intervals too narrow"),
    "Collapsed to a point": ("bad", "the draws have collapsed to one point"),
    "Too few members": ("bad", "the ensemble kept too few members"),
    "No intervals": ("bad", "maximum likelihood gives no intervals"),
    "Best fit not confirmed": ("bad", "too few starts reached the best fit"),
    "Ensemble parts from the posterior": ("bad", "exact chains contradict the ensemble"),
    "Forecast misses the held-out data": ("care", "the forecast misses the held-out data"),
    "Truth outside the band": ("care", "the known truth lies outside the intervals"),
    "Methods disagree": ("care", "another method gives other estimates"),
    "Divergences": ("care", "the chains may miss a region where they diverged"),
    "Chains restarted": ("care", "restarted chains may have left out a mode"),
    "Failed predictions": ("care", "some draws could not be solved to the end"),
}
OPENINGS = {"bad": "Do not rely on these numbers", "care": "Use these numbers with care"}
HARMLESS = ("Unmatched names",)
ADD_CHAINS = "For intervals that hold, add `hmc` to methods."


class Reason(NamedTuple):
    """A ground for doubt: a clause of the verdict, and what to do about it."""

    level: Level
    clause: str
    remedy: str


def judge_answer(
    answer: Answer | None, fits: Sequence[Summary], presenters: Mapping[str, Presenter]
) -> Trust:
    """Return how far to trust an answer. `fits` are those among which it was chosen.

    It reassures only if the chains converged and no warning or note bears on them.
    """
    if answer is None:
        sentence = "There is no answer: every fit is an approximation that failed its check."
        return Trust("bad", sentence, ADD_CHAINS)
    method = answer.fit.method
    concerns = find_concerns(answer.fit, presenters[method])
    concerns += [x for x in disagreements(fits, presenters) if _contradicts(x, answer, fits)]
    concerns = [x for x in concerns if x.title not in HARMLESS and not x.text.startswith(FALLBACK)]
    reasons = sorted(_reasons(answer, concerns, presenters[method]), key=lambda x: x.level != "bad")
    if not reasons:
        sentence = (
            "Trust these numbers as far as you trust the model: the chains converged, and the fit "
            "passed its checks."
        )
        return Trust("good", sentence, _untested(answer.fit), method)
    level, _, remedy = reasons[0]
    clauses = [x.clause for x in reasons if x.level == level][:MOST_REASONS]
    return Trust(level, f"{OPENINGS[level]}: {', and '.join(clauses)}.", remedy, method)


def _contradicts(concern: Concern, answer: Answer, fits: Sequence[Summary]) -> bool:
    """Return whether a disagreement is with the answer, by a fit that is as well founded."""
    pair = [fit for fit in fits if fit.method in concern.method.split(", ")]
    ours = any(fit.method == answer.fit.method for fit in pair)
    return ours and (answer.status != "exact" or all(fit.markov for fit in pair))


def _reasons(answer: Answer, concerns: Sequence[Concern], presenter: Presenter) -> Iterator[Reason]:
    """Yield the grounds for doubt, with the one to mend first at the head of each level."""
    fit, left = answer.fit, {x.title: x for x in reversed(concerns) if x.remedy}
    if partial := left.pop("Partial result", None):
        yield Reason("bad", "the run is not finished", partial.remedy)
    mixing = [left.pop(x) for x in (*UNCONVERGED, *presenter.unconverged) if x in left]
    if answer.status == "unconverged" and not partial:
        yield Reason("bad", _unconverged(answer, mixing[0]), mixing[0].remedy)
    for title, (level, clause) in MEANINGS.items():
        if concern := left.pop(title, None):
            yield Reason(level, clause, concern.remedy)
    if answer.status == "approximate":
        yield Reason("care", f"{fit.method} only approximates the posterior", ADD_CHAINS)
    for concern in left.values():
        yield Reason("care", f"{fit.method} warns “{concern.title}”", concern.remedy)
    tests = read_tests(fit.attrs)
    if not failing(tests) and (doubtful := failing(tests, DOUBT)):
        yield Reason(
            "care",
            f"the residuals of {listing(doubtful, 2)} show signs of correlation",
            "It may be chance. If not, the intervals are too narrow: see the check `residuals`.",
        )
    if answer.problem:
        yield Reason(
            "care",
            "they come from a second fit that allows for the first one's correlated residuals",
            "Its intervals are widened for that, but the equations may be missing something.",
        )
    # A note may say that a term is too coarse, and so that its bands are too narrow.
    if notes := [x.text for x in concerns if not x.remedy]:
        remedy = notes[0] if len(notes) == 1 else "Read them, under the figures."
        yield Reason("care", f"{count(len(notes), 'note')} may bear on them", remedy)


def _unconverged(answer: Answer, first: Concern) -> str:
    why = first.title[0].lower() + first.title[1:]
    if first.title == "Chains disagree":
        rhat = np.nanmax([x.rhat for x in answer.fit.diagnoses])
        why = f"{rhat_name(answer.fit.nested)} is {rhat:.3f}"
    whose = f" of {answer.problem}" if answer.problem else ""
    return f"the chains{whose} have not converged ({why})"


def _untested(fit: Summary) -> str:
    """Return a caveat if the check of the residuals could not have noticed much."""
    tests = read_tests(fit.attrs)
    if TESTS not in fit.attrs or (tests and not any(x.is_short for x in tests.values())):
        return ""
    return (
        "The data are too few to test whether the errors are independent. If they are not, the "
        "intervals are too narrow."
    )

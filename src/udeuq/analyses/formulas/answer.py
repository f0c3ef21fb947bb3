"""From a fit's draws to each formula's probability."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from udeuq.analyses.formulas.constraints import constrained
from udeuq.analyses.formulas.courses import Courses
from udeuq.analyses.formulas.library import build_library, log_total_odds
from udeuq.analyses.formulas.misfit import misfits
from udeuq.analyses.formulas.rival import Rival
from udeuq.analyses.formulas.search import Candidate, Search
from udeuq.analyses.formulas.settings import Question
from udeuq.analyses.formulas.slots import Key, Slots, Start
from udeuq.analyses.formulas.surrogate import surrogate_model
from udeuq.analyses.formulas.visits import Visits, usable, visit
from udeuq.data.observations import Observations
from udeuq.engines.choose import choose_engine
from udeuq.engines.system import System
from udeuq.errors import InputError
from udeuq.runtime.streams import stream

CONTESTED = 12  # so many leading candidates each face a correction. The rest share their doubt


class Ranked(NamedTuple):
    """One output's formula. `candidate` is the best that has it."""

    terms: Key
    probability: float
    candidate: Candidate


@dataclass(frozen=True)
class FormulaResult:
    """All that the search found, for the tables and the report."""

    question: Question
    slots: Slots
    visits: Visits
    system: System  # the surrogate's
    candidates: list[Candidate]  # all that were tried, best first
    formulas: list[list[Ranked]]  # by output, best first
    none_fits: float  # the probability that goes to no formula
    misfit: float  # the probability that the best candidate does not follow the data
    rival: Rival
    undefined: list[str]  # the user's terms that had to be left out
    settled: bool
    courses: Courses

    @property
    def best(self) -> Start:
        """Return the candidate with the first output's first formula."""
        return self.formulas[0][0].candidate.refit.values


def find_formulas(
    question: Question, fitted: System, rows: Observations, free: np.ndarray, seed: int
) -> FormulaResult:
    """Search for formulas from the draws `free` of the model `fitted`, and weigh them."""
    visits = visit(question, fitted, rows, free)
    library, breaking = constrained(question, build_library(question, visits.extent), visits)
    library, undefined = usable(library, visits)
    undefined += breaking
    if {x.output for x in library.terms} != set(range(len(question.outputs))):
        raise InputError(
            "No term of the library is defined where the fit went, and keeps any `through` and "
            "`period`. Check `formulas.library`, or add `polynomial` to `formulas.builtin`."
        )
    model = surrogate_model(question, library)
    solver = fitted.engine.solver.model_copy(update={"engine": fitted.engine.name})
    conditions = {
        label: replace(x, covariates=fitted.conditions[label].covariates)
        for label, x in model.conditions.items()
    }
    system = System(model, choose_engine(model, solver), conditions)
    slots = Slots(question, library, model, visits)
    courses = Courses(question, system, rows, slots, visits)
    search = Search(question, system, rows, slots, courses, stream(seed, "formulas"))
    search.run(visits)
    rival, ranked = Rival(question, fitted, rows, visits.free), search.ranked()
    if not any(x.is_allowed for x in search.candidates.values()):
        raise InputError(
            f"None of {len(search.candidates)} formulas is `monotone` as the learned term is. Add "
            "terms that are to `formulas.library`."
        )
    if not ranked:
        raise InputError(
            f"None of {len(search.candidates)} formulas could be solved. Raise solver.max_steps, "
            "or add terms that keep the model stable to `formulas.library`."
        )

    weights = np.array([x.log_weight for x in ranked])
    evidence = logsumexp(weights) - log_total_odds(library, question.settings.max_terms)
    held = 1 - rival.chance(float(evidence), ranked[0].refit.nll)
    leading = [x.refit.values for x in ranked[:CONTESTED]]
    missed = misfits(system, rows, np.array([slots.spread(slots.pack(x)[0]) for x in leading]))
    sound = [1 - rival.doubt(search.around(x)) for x in leading] * (1 - missed)
    others = np.average(sound, weights=softmax(weights[:CONTESTED]))
    trust = held * np.append(sound, [others] * (len(ranked) - CONTESTED))
    formulas = [_of_output(slots, ranked, trust, i) for i in range(len(question.outputs))]
    failed = [
        x for x in search.candidates.values() if x.is_allowed and not np.isfinite(x.log_weight)
    ]
    none_fits = float(1 - softmax(weights) @ trust)
    return FormulaResult(
        question, slots, visits, system, ranked + failed, formulas, none_fits, float(missed[0]),
        rival, undefined, search.settled, courses,
    )  # fmt: skip


def _of_output(
    slots: Slots, ranked: list[Candidate], trust: np.ndarray, output: int
) -> list[Ranked]:
    """Return one output's formulas, best first. Each weighs as much as its best candidate.

    A sum over the other outputs' formulas would favour the leader's, with which most were tried.
    """
    best: dict[Key, int] = {}
    for i, x in enumerate(ranked):
        best.setdefault(slots.of_output(x.refit.values.key, output), i)
    shares = softmax([ranked[i].log_weight for i in best.values()])
    formulas = [
        Ranked(terms, float(share * trust[i]), ranked[i])
        for share, (terms, i) in zip(shares, best.items(), strict=True)
    ]
    return sorted(formulas, key=lambda x: -x.probability)

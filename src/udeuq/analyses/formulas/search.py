"""Rounds of proposals and refits, until they find no more of the posterior's mass."""

import itertools
import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from udeuq.analyses.formulas.constraints import is_allowed
from udeuq.analyses.formulas.courses import Courses
from udeuq.analyses.formulas.proposals import Neighbourhood, Proposal, from_draw
from udeuq.analyses.formulas.refit import FormulaFitter, FormulaTask, Refit, slot_target
from udeuq.analyses.formulas.settings import Question
from udeuq.analyses.formulas.slots import Key, Slots, Start
from udeuq.analyses.formulas.survey import Surveyor
from udeuq.analyses.formulas.visits import Visits
from udeuq.data.observations import Observations
from udeuq.engines.system import System

log = logging.getLogger("udeuq")

DRAWS = 6
# From each regression: so many of the best, and of the best of each size, both plain and not.
BEST, OF_EACH_SIZE = 16, 2
FEWEST_ROUNDS, MOST_ROUNDS, QUIET_ROUNDS = 3, 16, 2
NEW_MASS = 0.02  # a round that adds a smaller share of the probability is quiet
PROMISE, ATTEMPTS = 3, 3  # a candidate is tried again if it is foretold so many nats more


class Candidate(NamedTuple):
    """A refitted candidate with its prior odds."""

    refit: Refit
    log_odds: float  # before the data, but for the share of it that is out of bounds

    @property
    def is_allowed(self) -> bool:
        """Whether it keeps the learned term's constraints."""
        return self.log_odds != -np.inf

    @property
    def log_weight(self) -> float:
        return self.refit.log_evidence + self.log_odds


class Search:
    """The candidates that have been tried in the surrogate's `system`, and the search for more."""

    def __init__(
        self, question: Question, system: System, rows: Observations, slots: Slots,
        courses: Courses, rng: np.random.Generator,
    ) -> None:  # fmt: skip
        target = slot_target(system, rows, slots)
        self.question, self.slots, self.courses, self.rng = question, slots, courses, rng
        self.refit, self.survey = FormulaFitter(target, slots), Surveyor(system, rows)
        self.candidates: dict[Key, Candidate] = {}
        self.attempts, self.centres, self.settled = Counter[Key](), set[Key](), False

    def run(self, visits: Visits) -> None:
        self._try(self._first_tasks(visits))
        quiet = 0
        for number in range(1, MOST_ROUNDS + 1):
            before = self._log_mass()
            if not np.isfinite(before):
                return
            self._try(list(self._next_tasks()))
            quiet = (quiet + 1) * (self._log_mass() - before < NEW_MASS)
            log.debug(
                "Round %d: %d candidates, %.2f", number, len(self.candidates), self._log_mass()
            )
            if quiet >= QUIET_ROUNDS and number >= FEWEST_ROUNDS:
                self.settled = True
                return

    def ranked(self) -> list[Candidate]:
        """Return the candidates that could be solved, best first."""
        solved = (x for x in self.candidates.values() if np.isfinite(x.log_weight))
        return sorted(solved, key=lambda x: -x.log_weight)

    def around(self, centre: Start) -> Neighbourhood:
        return Neighbourhood(self.slots, self.survey, self.refit.normal, centre, self.rng)

    def _log_mass(self) -> float:
        return float(logsumexp([-np.inf, *(x.log_weight for x in self.ranked())]))

    def _try(self, tasks: list[FormulaTask]) -> None:
        self.attempts.update({x.start.key for x in tasks})
        refits = self.refit(tasks)
        inside = self.courses.log_inside([x.values for x in refits])
        for refit, log_share in zip(refits, inside.tolist(), strict=True):
            key = refit.values.key
            given = (self.question, self.slots.library, self.courses.visits)
            allowed = is_allowed(*given, key, self.slots.numbers(refit.values))
            new = Candidate(refit, self.slots.log_odds(key) + log_share if allowed else -np.inf)
            self.candidates[key] = max(
                self.candidates.get(key, new), new, key=lambda x: x.log_weight
            )

    def _first_tasks(self, visits: Visits) -> list[FormulaTask]:
        """Return the refits that some draws propose, with the outputs paired rank by rank."""
        count, starts = len(visits.free), dict[Key, Start]()
        spaced = np.linspace(0, count - 1, DRAWS // 2 + 1).astype(int)
        for draw in sorted({*range(min(DRAWS // 2, count)), *spaced.tolist()}):
            each = [
                _chosen(from_draw(self.question, self.slots, visits, draw, i, self.rng), 2)
                for i in range(len(self.question.outputs))
            ]
            for paired in itertools.zip_longest(*each):
                parts = [(x or first[0]).start() for x, first in zip(paired, each, strict=True)]
                coefficients = {k: x for part in parts for k, x in part.coefficients.items()}
                scores = {k: x for part in parts for k, x in part.scores.items()}
                start = Start(parts[0].others, coefficients, scores)
                starts.setdefault(start.key, start)
        return [FormulaTask(x, windowed) for windowed in (False, True) for x in starts.values()]

    def _next_tasks(self) -> Iterator[FormulaTask]:
        """Yield refits near the leader, and near the best others that have not had their turn."""
        ranked, terms = self.ranked(), self.slots.library.terms
        fresh = [x for x in ranked[1:] if x.refit.values.key not in self.centres]
        plain = [x for x in fresh[1:] if all(terms[i].is_plain for i in x.refit.values.key)]
        asked = set[Key]()
        for centre in (ranked[0], *fresh[:1], *plain[:1]):
            self.centres.add(centre.refit.values.key)
            near = self.around(centre.refit.values)
            for output in range(len(self.question.outputs)):
                proposals = near.proposals(output, self.question.settings.max_terms)
                wanted = (x for x in proposals if x.key not in asked and self._promises(centre, x))
                for proposal in _chosen(wanted, BEST):
                    asked.add(proposal.key)
                    yield FormulaTask(start := proposal.start(), False)
                    # A long step may land out of phase with the data.
                    if centre.log_weight + proposal.gain > ranked[0].log_weight + PROMISE:
                        yield FormulaTask(start, True)

    def _promises(self, centre: Candidate, proposal: Proposal) -> bool:
        if (known := self.candidates.get(proposal.key)) is None:
            return True
        hope = centre.log_weight + proposal.gain - known.log_weight
        return known.is_allowed and hope > PROMISE and self.attempts[proposal.key] < ATTEMPTS


def _chosen(proposals: Iterable[Proposal], best: int) -> list[Proposal]:
    """Return the leading proposals, overall and of each size, from some that come best first."""
    counts, chosen = Counter[tuple[bool, int | None]](), []
    for x in proposals:
        counts.update([(x.plain, None), (x.plain, x.size)])
        if counts[x.plain, None] <= best or counts[x.plain, x.size] <= OF_EACH_SIZE:
            chosen.append(x)
    return chosen

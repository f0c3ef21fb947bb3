"""Candidates worth refitting, from linear regressions on the library.

The first come from the learned term's draws. Later ones come from the data's residuals about a
refit, which foretell the evidence of any candidate whose solution is near that one's.
An *atom* is a term at one setting of its shapes.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from udeuq.analyses.formulas.settings import Question
from udeuq.analyses.formulas.slots import Key, Slots, Start
from udeuq.analyses.formulas.subsets import RIDGE, SparseRegression, best_subsets
from udeuq.analyses.formulas.survey import LANES, Surveyor
from udeuq.analyses.formulas.visits import Visits, factor_of

SETTINGS, WAVE_SETTINGS = 8, 160  # of the shapes, against a draw. A sine has many optima
POINTS_WORTH = 30  # a draw is smooth, so its points count as about so many
SHAPE_COST = 1.5  # nats: a guess at what estimating a shape costs in evidence
PLAIN_WIDTH, WIDTH = 200, 80  # of the beams


class Proposal(NamedTuple):
    """A candidate that a regression suggests."""

    key: Key
    gain: float  # in log odds, as foretold
    size: int  # the number of terms of the output that it is about
    plain: bool  # whether none of those is a built-in form other than a monomial
    start: Callable[[], Start]


class Atoms(NamedTuple):
    terms: np.ndarray
    scores: np.ndarray  # [atom, place in `Slots.shapes_of`]
    values: np.ndarray  # [atom, row], per unit of the coefficient


def from_draw(
    question: Question, slots: Slots, visits: Visits, draw: int, output: int,
    rng: np.random.Generator,
) -> list[Proposal]:  # fmt: skip
    """Return proposals for one output from one draw of the learned term, best first.

    Points count less where the draws disagree.
    """
    library, point, names = slots.library, visits.sample(draw), question.outputs[output].names
    target = np.concatenate([point[x] for x in names]) - library.offsets[output]
    spread = np.concatenate([visits.thinned(visits.values[x].std(axis=0)) for x in names])
    noise = spread + np.median(spread) + 1e-3 * np.abs(target).mean() + 1e-100
    weights = np.sqrt(POINTS_WORTH / len(target)) / noise
    settings = {n: _settings(n, len(library.shapes), rng) for n in (1, SETTINGS, WAVE_SETTINGS)}
    shapes = {
        n: np.array([slots.shape_values(x) for x in tried]).T for n, tried in settings.items()
    }
    parts = []
    for i in slots.of_output(range(len(library.terms)), output):
        term = library.terms[i]
        n = 1 if not term.shapes else WAVE_SETTINGS if term.family == "sine" else SETTINGS
        factors = factor_of(term, point | dict(zip(library.shapes, shapes[n][..., None])))  # noqa: B905
        units = np.array([slots.units(i, x) for x in settings[n]])
        scores = np.c_[settings[n], np.zeros(n)][:, slots.shapes_of[i]]
        parts.append((np.full(n, i), scores, units[:, None] * factors * weights))
    atoms = _distinct(Atoms(*map(np.concatenate, zip(*parts, strict=True))))
    problem = _regression(slots, atoms, atoms.values, target * weights)
    base = Start(visits.free[draw, slots.from_fit], {}, {})

    def start(subset: tuple[int, ...]) -> Start:
        return _with_atoms(slots, base, atoms, subset, problem.solve(subset)[0])

    return list(_proposals(slots, atoms, problem, question.settings.max_terms, (), (), start))


class Neighbourhood:
    """The linearised model about one refit. `normal` gives normal scores and their derivatives."""

    def __init__(
        self, slots: Slots, survey: Surveyor, normal: Callable[..., np.ndarray], centre: Start,
        rng: np.random.Generator,
    ) -> None:  # fmt: skip
        self.slots, self.centre, point = slots, centre, slots.pack(centre)[0]
        self.scores = _settings(LANES, len(slots.library.shapes), rng)
        self.scores[:, list(centre.scores)] = list(centre.scores.values())
        free = np.array([slots.spread(point, idle=x) for x in self.scores])
        # In the last lane a user's term that is undefined on this path stays off.
        free[:-1, slots.switch_places] = 1
        nll, residuals, slopes = survey(free)
        self.residuals, self.centre_slopes = residuals[-1], slopes[-1]
        self.slopes, self.solved = slopes[:, slots.term_places], np.isfinite(nll[-1])
        self.prior = np.array(normal(point))[:, : slots.cuts[0]]

    def proposals(self, output: int, most: int) -> Iterator[Proposal]:
        """Yield proposals, best first. Other outputs keep their terms, and all values may adapt."""
        slots, centre = self.slots, self.centre
        terms = np.array(slots.of_output(range(len(slots.library.terms)), output))
        lanes = [self._atoms(terms, lane) for lane in reversed(range(LANES))]
        atoms = _distinct(Atoms(*map(np.concatenate, zip(*lanes, strict=True))))
        mine = slots.of_output(centre.key, output)
        kept = tuple(i for i in centre.key if i not in mine)
        if not self.solved or not np.isin(mine, atoms.terms).all():
            return
        present = tuple(int(np.argmax(atoms.terms == i)) for i in mine)
        signal = np.array([centre.coefficients[i] for i in mine]) @ atoms.values[list(present)]
        # The values that adapt are in normal scores, and their prior is some more rows.
        shapes = [x for x in centre.scores if x in slots.shapes_of[list(kept)]]
        adapting, offsets = self.adapting(kept, shapes)
        if not np.isfinite(adapting).all():
            return
        q, r = np.linalg.qr(np.vstack([adapting.T, np.eye(len(adapting))]))
        target = np.concatenate([signal - self.residuals, -offsets])
        values = np.pad(atoms.values, ((0, 0), (0, len(adapting))))
        problem = _regression(slots, atoms, values - values @ q @ q.T, target - target @ q @ q.T)

        def start(subset: tuple[int, ...]) -> Start:
            solved = problem.solve(subset)[0]
            step = np.linalg.solve(r, (target - solved @ values[list(subset)]) @ q)
            others, coefficients, _ = np.split(step, np.cumsum([len(centre.others), len(kept)]))
            moved = zip(kept, coefficients / np.sqrt(RIDGE), strict=True)
            base = Start(
                centre.others + np.clip(others, -1, 1) / self.prior[1],
                {i: centre.coefficients[i] + x for i, x in moved},
                centre.scores,
            )
            return _with_atoms(slots, base, atoms, subset, solved)

        yield from _proposals(slots, atoms, problem, most, present, kept, start)

    def adapting(self, terms: Key, shapes: list[int]) -> tuple[np.ndarray, np.ndarray]:
        """Return the residuals' slopes `[value, residual]`, and each value's prior score.

        The values are the model's other ones, then these terms, and then these shapes.
        """
        slots, scores = self.slots, self.scores[-1]
        per_score = (slots.shape_values(scores + 1e-4) - slots.shape_values(scores)) / 1e-4
        slopes = [
            self.centre_slopes[slots.other_places]
            * (np.isnan(slots.held) / self.prior[1])[:, None],
            self._atoms(np.array(terms, int), LANES - 1).values / np.sqrt(RIDGE),
            (self.centre_slopes[slots.shape_places] * per_score[:, None])[shapes],
        ]
        return np.vstack(slopes), np.pad(self.prior[0], (0, len(terms) + len(shapes)))

    def _atoms(self, terms: np.ndarray, lane: int) -> Atoms:
        scores = self.scores[lane]
        values = self.slopes[lane, terms] * self.slots.units(terms, scores)[:, None]
        return Atoms(terms, np.append(scores, 0)[self.slots.shapes_of[terms]], values)


def _settings(count: int, shapes: int, rng: np.random.Generator) -> np.ndarray:
    """Return a Latin hypercube `[count, shape]` of normal scores."""
    strata = rng.permuted(np.tile(np.arange(count)[:, None], shapes), axis=0)
    return np.asarray(ndtri((strata + rng.uniform(0.1, 0.9, strata.shape)) / count))


def _distinct(atoms: Atoms) -> Atoms:
    """Return the first of each distinct atom that could be evaluated."""
    with np.errstate(all="ignore"):
        sizes = np.linalg.norm(atoms.values, axis=1)
    good = np.flatnonzero((sizes > 0) & (sizes < 1e50))
    first = np.unique(np.c_[atoms.terms, atoms.scores][good], axis=0, return_index=True)[1]
    return Atoms(*(x[good[first]] for x in atoms))


def _regression(
    slots: Slots, atoms: Atoms, values: np.ndarray, target: np.ndarray
) -> SparseRegression:
    terms, shapes = slots.library.terms, slots.shapes_of[atoms.terms, 0]
    odds = np.array([np.log(x.odds) - SHAPE_COST * len(x.shapes) for x in terms])[atoms.terms]
    clash = np.array([[y.factors[0] in x.clashes for y in terms] for x in terms])
    # Terms that share their shapes must agree on them.
    differ = (shapes[:, None] == shapes) & (atoms.scores[:, :1] != atoms.scores[:, 0])
    barred = (clash | clash.T)[np.ix_(atoms.terms, atoms.terms)] | differ
    log_prior = odds - (atoms.scores**2).sum(axis=1) / 8
    return SparseRegression(values, target, log_prior, atoms.terms, barred)


def _proposals(
    slots: Slots, atoms: Atoms, problem: SparseRegression, most: int,
 present: tuple[int, ...], kept: Key,
    start: Callable[[tuple[int, ...]], Start],
) -> Iterator[Proposal]:  # fmt: skip
    """Yield proposals. Plain terms get a search of their own, or others would crowd them out."""
    is_plain = np.array([x.is_plain for x in slots.library.terms])[atoms.terms]
    plain = np.flatnonzero(is_plain)
    subsets = [(0.0, ()), *best_subsets(problem, most, WIDTH, present)]
    subsets += [
        (score, tuple(plain[list(x)]))
        for score, x in best_subsets(problem.only(plain), most, PLAIN_WIDTH)
    ]
    level, seen = problem.solve(present)[1], set()
    for score, subset in sorted(subsets, key=lambda x: -x[0]):
        key = tuple(sorted([*kept, *atoms.terms[list(subset)].tolist()]))
        if key not in seen:
            seen.add(key)
            its_start = partial(start, subset)
            yield Proposal(key, score - level, len(subset), is_plain[list(subset)].all(), its_start)


def _with_atoms(
    slots: Slots, base: Start, atoms: Atoms, subset: tuple[int, ...], coefficients: np.ndarray
) -> Start:
    terms, scores = atoms.terms[list(subset)], atoms.scores[list(subset)]
    return Start(
        base.others,
        {**base.coefficients, **dict(zip(terms.tolist(), coefficients, strict=True))},
        {**base.scores, **dict(zip(slots.shapes_of[terms].flat, scores.flat, strict=True))},
    )

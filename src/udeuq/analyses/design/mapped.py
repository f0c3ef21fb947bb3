"""A belief that is a smooth map of independent normal scores: a prior, or a posterior's copula.

It can be drawn from at will, and each draw has slopes of its own.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from scipy.special import ndtr, ndtri
from scipy.stats import qmc

from udeuq.analyses.design.belief import Belief, Trial, Worth
from udeuq.analyses.design.candidates import CandidateModel, screen
from udeuq.analyses.design.copula import ScoreMap
from udeuq.analyses.design.draws import moments_criterion
from udeuq.analyses.design.gauge import roots
from udeuq.analyses.design.narrowing import TargetDraws
from udeuq.analyses.design.nested import BLOCK, Twinned
from udeuq.analyses.design.search import Criterion, linear_criterion
from udeuq.analyses.design.targets import TargetValues
from udeuq.model.prior import prior_quantiles
from udeuq.model.symbolic import Model

DRAWS, MODELS = 1024, 128  # for the two criteria
INNER, OUTER, GROUPS, GROUP_DRAWS = 4096, 2048, 32, 512
MOST_SOLVES = 100_000  # for the slopes of one sample
STEP = 0.1  # of the central differences, in normal scores. A shorter one would see solver error

Function = Callable[[np.ndarray], np.ndarray]


def normal_points(count: int, dim: int, rng: np.random.Generator) -> np.ndarray:
    """Return standard normal points `[count, dim]`. Any first few of them are evenly spread."""
    uniform = qmc.Sobol(dim, seed=rng).random_base2(int(np.ceil(np.log2(count))))
    return np.asarray(ndtri(np.clip(uniform[:count], 1e-9, 1 - 1e-9)))


def prior_draws(model: Model, scores: np.ndarray) -> np.ndarray:
    """Return the free vectors that have these normal scores."""
    return prior_quantiles(model, ndtr(scores))


def prior_map(model: Model, is_target: np.ndarray, rng: np.random.Generator) -> ScoreMap | None:
    """Return the prior's map, if the target's free values follow from their own scores alone."""
    first, second = rng.standard_normal((2, 8, model.dim))
    one, other = (prior_draws(model, x) for x in (first, np.where(is_target, first, second)))
    is_separate = np.array_equal(one[:, is_target], other[:, is_target])
    return partial(prior_draws, model) if is_separate else None


class MappedBelief(Belief):
    """The target is the free values `is_target`, which `to_free` makes of their own scores."""

    def __init__(
        self, candidates: CandidateModel, to_free: ScoreMap, target: TargetValues,
        is_target: np.ndarray, rng: np.random.Generator,
    ) -> None:  # fmt: skip
        self.candidates, self.target, self.is_target = candidates, target, is_target
        self.to_free, self.dim, self._everywhere = to_free, len(is_target), candidates.solver()
        scores = normal_points(candidates.affordable(DRAWS), self.dim, rng)
        x = self._everywhere(self.to_free(scores))
        self.screened = usable, kept = screen(x)
        self.x, self.scores = np.where(usable[:, None], x[kept], 0), scores[kept]

    def criteria(self) -> list[Criterion]:
        """Return Laplace's approximation, and then one that is not misled by narrow ripples."""
        count = self.candidates.affordable(MODELS, 2 * self.dim)
        slopes = self._slopes(self._everywhere, self.scores[:count], np.ones(self.dim, bool))
        rows = roots(self.candidates.gauges, self.x[:count]) @ slopes
        basis = None if self.is_target.all() else self.scores[:, self.is_target]
        return [
            linear_criterion(rows, self.is_target),
            moments_criterion(self.candidates, self.x, basis),
        ]

    def worth(
        self, batches: Sequence[Sequence[int]], rng: np.random.Generator, in_full: bool
    ) -> list[Worth]:
        columns, dim, varied = np.unique(batches), self.dim, ~self.is_target
        solve = self.candidates.solver(columns)
        outer = OUTER // (1 if in_full else 2)
        while outer > BLOCK and 2 * dim * outer > MOST_SOLVES:
            outer //= 2
        scores, main = self._sample(
            solve, normal_points(INNER, dim, rng), outer, np.ones(dim, bool)
        )
        groups = []
        for anchor in normal_points(GROUPS, dim, rng) if varied.any() else ():
            given = np.where(varied, normal_points(GROUP_DRAWS, dim, rng), anchor)
            groups.append(self._sample(solve, given, outer // GROUPS, varied)[1])
        values = self.target(self.to_free(scores))
        bearing = self._slopes(self.target, scores[: len(main.slopes)], np.ones(dim, bool))
        target, results = TargetDraws(values, bearing, np.zeros(values.shape[1])), []
        for i, batch in enumerate(batches):
            at, gauges = np.searchsorted(columns, batch), [self.candidates.gauges[k] for k in batch]
            first, *others = (
                Twinned(gauges, x.x[:, at], x.latent, x.slopes[:, at])
                for x in (main, *groups)
                if len(x.x) > len(x.slopes)
            )
            results.append(Trial(first, target, varied, others).worth(rng, in_full and not i))
        return results

    def _sample(
        self, solve: Function, scores: np.ndarray, outer: int, varied: np.ndarray
    ) -> tuple[np.ndarray, Twinned]:
        """Return the scores that can be solved, and their draws, which have no gauges yet."""
        x = solve(self.to_free(scores))
        solved = np.isfinite(x).all(axis=(1, 2))
        scores = scores[solved]
        slopes = self._slopes(solve, scores[:outer], varied) if solved.any() else np.zeros(0)
        return scores, Twinned((), x[solved], scores[:, varied], slopes)

    def _slopes(self, function: Function, scores: np.ndarray, varied: np.ndarray) -> np.ndarray:
        """Return a function's slopes `[draw, ..., latent]` in the `varied` scores; 0 if unknown."""
        steps = STEP * np.eye(self.dim)[varied]
        moved = scores[:, None, None] + np.stack([steps, -steps])
        values = function(self.to_free(moved.reshape(-1, self.dim)))
        values = values.reshape(*moved.shape[:3], *values.shape[1:])
        slopes = np.nan_to_num((values[:, 0] - values[:, 1]) / (2 * STEP), posinf=0, neginf=0)
        return np.moveaxis(slopes, 1, -1)

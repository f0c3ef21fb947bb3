"""From draws of an approximate posterior to draws of the exact one, by importance sampling.

The exact density may be a noisy estimate, if it is unbiased (Vihola, Helske and Franks 2020).
Where the approximation's weights fail, t distributions that adapt to the weighted draws take its
place (Cornuet, Marin, Mira and Robert 2012).
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from scipy import special, stats

from udeuq.evaluation.loo import pareto_k
from udeuq.inference.target import Ranks, Run

ROUND = 200  # points that are weighed between two looks at the weights
EFFECTIVE_SHARE = 0.8  # of the draws to be resampled, which the weights must be worth
MOST_K = 0.7  # of the weights' Pareto tail (Vehtari et al. 2024)
LEAST_EFFICIENCY = 0.15  # below this share of effective draws, adapting does better
MOST_ADAPTED = 20  # free values; in more, a t distribution is a poor guess
DEGREES = 5  # of the t distributions
TRIAL_ROUNDS = 2  # of the approximation, before it is given up

# From `points[point, dim]` to their log densities, and the rows of `Weighed.lineages`.
LogDensity = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


class Weighed(NamedTuple):
    """The arrays grow by a round at a time."""

    points: np.ndarray  # [point, dim]
    order: np.ndarray  # [point]: its place in the chains, or else in the order of weighing
    exact: np.ndarray  # [point]: log densities
    approximate: np.ndarray
    centres: np.ndarray  # [round, dim]: of the t distributions, or NaN for the approximation
    shapes: np.ndarray  # [round, dim, dim]
    lineages: np.ndarray  # [point, interval]: the hidden path that came with each density
    done: int  # how many points are weighed
    finished: int


class ImportanceWeights(NamedTuple):
    """The points that count, with their weights."""

    chosen: np.ndarray  # indices into `Weighed.points`
    logs: np.ndarray
    adapted: bool

    @property
    def size(self) -> float:
        """Return Kish's effective size."""
        return _effective_size(self.logs)

    @property
    def k(self) -> float:
        finite = self.logs[np.isfinite(self.logs)]
        if len(finite) < ROUND / 4:
            return np.inf
        return pareto_k(finite) if np.ptp(finite) > 1e-6 else 0.0


@dataclass(frozen=True)
class Correction:
    """`draws[draw, dim]` have the log densities `approximate`, and these `places` in the chains."""

    draws: np.ndarray
    approximate: np.ndarray
    places: np.ndarray
    exact: LogDensity
    seed: int
    most_points: int
    count: int  # of the draws to be resampled

    @property
    def wanted(self) -> float:
        """The effective size at which weighing may stop."""
        return EFFECTIVE_SHARE * self.count

    def suffice(self, found: ImportanceWeights) -> bool:
        return found.size >= self.wanted and found.k <= MOST_K

    def run(self, ranks: Ranks) -> Run:
        """Return the run that weighs points until the weights suffice. Ranks share each round."""
        size, dim = max(self.most_points // ROUND, 1) * ROUND, self.draws.shape[1]
        vectors, kept, lineages = np.zeros((0, dim)), min(dim, MOST_ADAPTED), np.zeros((0, 0), "i4")
        numbers, shapes = np.zeros(0), np.zeros((0, kept, kept))
        initial = Weighed(vectors, numbers, numbers, numbers, vectors, shapes, lineages, 0, 0)

        def advance(state: Weighed, budget: int) -> Weighed:
            state = self._weigh(state, budget, ranks)
            done = not state.done % ROUND and (state.done == size or self.suffice(weights(state)))
            return state._replace(finished=int(done))

        def progress(state: Weighed) -> float:
            whole = state._replace(done=state.done // ROUND * ROUND)
            expected = self.wanted * (whole.done / weights(whole).size if whole.done else 3)
            return state.finished or min(state.done / min(expected, size), 0.99)

        return Run(initial, advance, progress, lambda state: state.done // ROUND)

    def further(self, start: Weighed, rounds: int, ranks: Ranks) -> Run:
        """Return the run that weighs so many more rounds. `start` may be of earlier draws."""
        return Run(
            start,
            lambda state, budget: self._weigh(state, budget, ranks),
            lambda state: (state.done - start.done) / (rounds * ROUND),
            lambda state: state.done // ROUND,
        )

    def resample(self, state: Weighed) -> np.ndarray:
        """Return the indices of `count` points by their weights. Copies stay next to each other."""
        chosen, logs, _ = weights(state)
        order = np.argsort(state.order[chosen], kind="stable")
        shares = special.softmax(logs[order]) if np.isfinite(logs).any() else np.ones(len(logs))
        marks = (np.arange(self.count) + np.random.default_rng(self.seed).random()) / self.count
        return chosen[order][np.searchsorted(np.cumsum(shares) / shares.sum(), marks)]

    def _weigh(self, state: Weighed, budget: int, ranks: Ranks) -> Weighed:
        """Return the state after each rank has weighed up to `budget` more points of one round."""
        state = state if state.done % ROUND else self._propose(state)
        stop = min(state.done + budget * ranks.size, len(state.points))
        share = np.arange(state.done, stop)[ranks.rank :: ranks.size]
        found = ranks.allgather([(share, *self.exact(state.points[share]))] if share.size else [])
        places, values, lineages = map(np.concatenate, zip(*chain(*found), strict=True))
        exact, earlier = state.exact.copy(), state.lineages.reshape(state.done, lineages.shape[1])
        exact[places] = values
        lineages = np.concatenate([earlier, lineages[np.argsort(places)]])
        return state._replace(exact=exact, lineages=lineages, done=stop)

    def _propose(self, state: Weighed) -> Weighed:
        """Return the state with the next round's points."""
        number, dim = state.done // ROUND, self.draws.shape[1]
        rng, order = np.random.default_rng([self.seed, number]), state.done + np.arange(ROUND)
        if number >= TRIAL_ROUNDS and dim <= MOST_ADAPTED and _should_adapt(state, self.wanted):
            centre, shape = _moments(state)
            points = _student(centre, shape).rvs(ROUND, rng).reshape(ROUND, dim)
            approximate = np.zeros(ROUND)
        else:
            centre, shape = np.full(dim, np.nan), np.zeros(state.shapes.shape[1:])
            # Multiples of the golden ratio spread any number of points evenly along the chain.
            drawn = (order * (5**0.5 - 1) / 2 % 1 * len(self.draws)).astype(int)
            order, approximate = self.places[drawn], self.approximate[drawn]
            # The last bits seed the estimate, so a draw that comes again must differ in them.
            points = self.draws[drawn] * (1 + 1e-13 * rng.uniform(-1, 1, (ROUND, dim)))
        new = points, order, np.zeros(ROUND), approximate, centre[None], shape[None]
        pairs = zip(state._fields, new, strict=False)
        grown: dict[str, Any] = {k: np.concatenate([getattr(state, k), x]) for k, x in pairs}
        return state._replace(**grown)


def weights(state: Weighed) -> ImportanceWeights:
    """Return the weights of the approximate draws or, once there are any, of the adapted ones."""
    adapted = np.flatnonzero(np.isfinite(state.centres[: state.done // ROUND, 0]))
    if not adapted.size:
        chosen = np.arange(state.done)
        proposal = state.approximate[chosen]
    else:
        # Each point counts as a draw from the mixture of all the t distributions.
        chosen = np.arange(adapted[0] * ROUND, state.done)
        students = map(_student, state.centres[adapted], state.shapes[adapted])
        densities = [x.logpdf(state.points[chosen]) for x in students]
        proposal = special.logsumexp(densities, axis=0)
    with np.errstate(invalid="ignore"):
        logs = state.exact[chosen] - proposal
    return ImportanceWeights(chosen, np.where(np.isfinite(logs), logs, -np.inf), bool(adapted.size))


def _should_adapt(state: Weighed, wanted: float) -> bool:
    found = weights(state)
    heavy = found.k > MOST_K and found.size > wanted
    return found.adapted or heavy or found.size < LEAST_EFFICIENCY * state.done


def _moments(state: Weighed) -> tuple[np.ndarray, np.ndarray]:
    """Return the weighted mean and covariance, with weights flattened until enough points count."""
    chosen, logs, _ = weights(state)
    points, needed = state.points[chosen], 10 + 5 * state.points.shape[1]
    logs = np.where(np.isfinite(logs), logs - logs.max(), -1e6)
    while _effective_size(logs) < needed:
        logs = logs * 0.8
    shares = special.softmax(logs)
    covariance = np.atleast_2d(np.cov(points.T, aweights=shares))
    return shares @ points, covariance + 1e-9 * np.diag(np.diag(covariance))


def _student(centre: np.ndarray, shape: np.ndarray) -> stats.rv_continuous:
    return stats.multivariate_t(centre, shape, DEGREES, True)


def _effective_size(logs: np.ndarray) -> float:
    return float(1 / np.sum(special.softmax(logs) ** 2)) if np.isfinite(logs).any() else 1.0

"""Rival formulas as a belief, whose target is which of them is right."""

from collections.abc import Sequence
from itertools import combinations, compress

import jax.numpy as jnp
import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import log_softmax, logsumexp, softmax

from udeuq.analyses.design.belief import Belief, Worth
from udeuq.analyses.design.candidates import FAILED, MOST_FAILED, CandidateModel, Screened
from udeuq.analyses.design.draws import components
from udeuq.analyses.design.gauge import Gauge, roots
from udeuq.analyses.design.nested import BLOCK, whitened
from udeuq.analyses.design.search import Criterion, linear_gains
from udeuq.analyses.design.settings import DesignBrief
from udeuq.analyses.formulas.answer import FormulaResult
from udeuq.data.observations import Observations
from udeuq.errors import InputError
from udeuq.results.trajectories import in_blocks

MOST_RIVALS, LEAST_SHARE = 8, 1e-3  # a third rival or more needs this probability
DRAWS, TRAINING, TESTS, INNER = 512, 2048, 8 * BLOCK, 2048  # all but the last for each rival
MOST_LATENTS = 48
# Predictions are linearised over this share of each draw's distance from its formula's best fit.
# The whole of it would leave a curved valley, and predict what the data have ruled out.
STEP = 0.05


class RivalsBelief(Belief):
    """The leading formulas, each with Laplace's approximation to the posterior of its numbers."""

    def __init__(
        self,
        answer: FormulaResult,
        rows: Observations,
        brief: DesignBrief,
        rng: np.random.Generator,
    ) -> None:
        solved = [x for x in answer.candidates if np.isfinite(x.log_weight)]
        if len(solved) < 2:
            raise InputError("design: only one formula could be solved, so it has no rival.")
        logs = log_softmax([x.log_weight for x in solved])
        count = int(np.clip(np.count_nonzero(logs > np.log(LEAST_SHARE)), 2, MOST_RIVALS))
        self.refits, self.slots = [x.refit for x in solved[:count]], answer.slots
        self._spread = in_blocks(lambda point: self.slots.spread(point, jnp))
        best = np.array([self.slots.pack(x.values)[0] for x in self.refits])
        self.candidates = CandidateModel(answer.system, rows, brief, self._spread(best))
        x = self._draws(None, self.candidates.affordable(DRAWS, 2 * count), rng)
        # An unlikely rival that cannot be solved at a candidate goes, and the candidate stays.
        failed = np.isnan(x).any(axis=-1)
        shares = failed.mean(axis=1)
        usable = (softmax(logs[:count]) @ shares <= MOST_FAILED) & (shares[:2] <= MOST_FAILED).all(
            axis=0
        )
        kept = ~failed[:, :, usable].any(axis=-1)
        if not (usable.any() and (left := kept.mean(axis=1) > 0.5)[:2].all()):
            raise InputError(FAILED)
        self.screened, self.refits = Screened(usable, kept.ravel()), [*compress(self.refits, left)]
        self.covered, self.log_shares = (
            np.exp(logs[:count][left]).sum(),
            log_softmax(logs[:count][left]),
        )
        self.each = [np.where(usable[:, None], x[i, kept[i]], 0) for i in np.flatnonzero(left)]
        sizes = np.ceil(np.exp(self.log_shares) * x.shape[1]).astype(int)
        self.x = np.concatenate([each[:n] for each, n in zip(self.each, sizes, strict=True)])

    @property
    def entropy(self) -> float:
        """The most that can be learned, in nats."""
        return float(-np.exp(self.log_shares) @ self.log_shares)

    def criteria(self) -> list[Criterion]:
        """Return minus the log of Bhattacharyya's bound on the chance of picking a wrong rival."""
        typical = np.median(self.x, axis=0, keepdims=True)
        to_noise = roots(self.candidates.gauges, typical)[0, :, 0]
        means, factors = [], np.zeros((len(self.each), len(to_noise), 1, MOST_LATENTS))
        for factor, x in zip(factors, self.each, strict=True):
            centres = (x * to_noise).sum(axis=-1)
            means.append(centres.mean(axis=0))
            latent = components(centres - means[-1], MOST_LATENTS, 1e-3)
            factor[:, 0, : latent.shape[1]] = (centres - means[-1]).T @ latent / len(x)
        factors = factors[..., factors.any(axis=(0, 1, 2))]
        one, other = np.array(list(combinations(range(len(means)), 2))).T
        pooled = np.concatenate([factors[one], factors[other]], axis=-1) / np.sqrt(2)
        gaps = np.array(means)[one] - np.array(means)[other]
        with_gaps = np.concatenate([pooled, gaps[..., None, None]], axis=-1)
        odds = (self.log_shares[one] + self.log_shares[other])[:, None] / 2

        def criterion(chosen: Sequence[int]) -> np.ndarray:
            alone, both, wider = (linear_gains(x, chosen) for x in (factors, pooled, with_gaps))
            distance = np.expm1(2 * (wider - both)) / 8 + both - (alone[one] + alone[other]) / 2
            return np.asarray(-logsumexp(odds - distance, axis=0))

        return [criterion]

    def worth(
        self, batches: Sequence[Sequence[int]], rng: np.random.Generator, in_full: bool
    ) -> list[Worth]:
        """Return the better of two classifiers' scores, each of which bounds the gain below."""
        columns = np.unique(batches)
        draws = self._draws(columns, TRAINING + TESTS, rng)
        draws = np.array([np.resize(x[np.isfinite(x).all(axis=(1, 2))], x.shape) for x in draws])
        results = []
        for batch in batches:
            x = draws[:, :, np.searchsorted(columns, batch)]
            gauges = [self.candidates.gauges[i] for i in batch]
            normals = rng.standard_normal(x.shape[1:3])
            seen = [g.measure(x[:, :, k], normals[:, k]) for k, g in enumerate(gauges)]
            y = np.stack(seen, axis=-1)
            scores = (_by_likelihood(gauges, x, y), _by_moments(gauges, y))
            results.append(Worth(np.fmax(*map(self._information, scores)).clip(max=self.entropy)))
        return results

    def _information(self, logs: np.ndarray) -> np.ndarray:
        """Return the gains `[size]`, from log densities `[true rival, test, size, rival]`."""
        posterior, own = log_softmax(logs + self.log_shares, axis=-1), np.arange(len(logs))
        mean = posterior[own, :, :, own].mean(axis=1) - self.log_shares[:, None]
        return np.asarray(softmax(self.log_shares) @ mean)

    def _draws(
        self, columns: np.ndarray | None, count: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Return `x[rival, draw, candidate, argument]`, at all candidates or at `columns`."""
        points = np.zeros((2, len(self.refits), count, self.slots.dim))
        for i, refit in enumerate(self.refits):
            assert refit.spread is not None
            points[:, i] = self.slots.pack(refit.values)[0]
            points[1, i] += STEP * whitened(rng.standard_normal(points.shape[2:])) @ refit.spread.T
        size = len(self.candidates.gauges if columns is None else columns)
        normals = np.tile(rng.standard_normal((count, size)), (2 * len(self.refits), 1))
        x = self.candidates.solver(columns)(self._spread(points.reshape(len(normals), -1)), normals)
        best, moved = x.reshape(*points.shape[:3], *x.shape[1:])
        return np.asarray(best + (moved - best) / STEP)


def _by_likelihood(gauges: Sequence[Gauge], x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return each rival's log density of the tests, as the mean over some of its draws."""
    rivals, inner = len(x), x[:, : INNER // len(x)].reshape(-1, *x.shape[2:])
    tests, results = y[:, TRAINING:].reshape(-1, BLOCK, len(gauges)), []
    for block in tests:
        logs = np.zeros((BLOCK, len(inner)))
        for k, gauge in enumerate(gauges):
            logs += gauge.log_densities(block[:, k], inner[:, k])
            each = logs.reshape(BLOCK, rivals, -1)
            highest = each.max(axis=-1)
            near = np.maximum(each - highest[..., None], -60).astype(np.float32)
            results.append(highest + np.log(np.exp(near).sum(axis=-1)))
    by_size = np.reshape(results, (len(tests), len(gauges), BLOCK, rivals))
    return by_size.swapaxes(1, 2).reshape(rivals, TESTS, len(gauges), rivals)


def _by_moments(gauges: Sequence[Gauge], y: np.ndarray) -> np.ndarray:
    """Return the same under normal distributions, which need no draw to lie near a test."""
    y = y.copy()
    for k, family in enumerate(x.family for x in gauges):
        if family.domain[0] == 0:
            y[..., k] = np.sqrt(y[..., k]) if family.counts else np.log(y[..., k] + 1e-300)
    tests, results = y[:, TRAINING:].reshape(-1, len(gauges)), []
    floor = np.diag(1e-10 * y.var(axis=(0, 1)) + 1e-200)
    for each in y[:, :TRAINING]:
        lower = np.linalg.cholesky(np.atleast_2d(np.cov(each.T)) + floor)
        scores = solve_triangular(lower, (tests - each.mean(axis=0)).T, lower=True).T
        results.append((-(scores**2) / 2 - np.log(np.diag(lower))).cumsum(axis=1))
    return np.stack(results, axis=-1).reshape(len(y), TESTS, len(gauges), len(y))

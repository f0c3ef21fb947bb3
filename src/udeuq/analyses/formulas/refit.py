"""Refitting candidates to the data, many at once, and the evidence of each.

The evidence is Laplace's approximation in normal scores, where every prior is a standard normal.
So it is right both for a value that the data fix and for one of which they say nothing.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import ndtri

from udeuq.analyses.formulas.ledger import Ending, RefitTable
from udeuq.analyses.formulas.slots import Slots
from udeuq.analyses.formulas.volume import Normal, expand_with_volume, scores_and_slopes
from udeuq.data.observations import Observations
from udeuq.engines.system import System
from udeuq.inference.compiling import shared_jit
from udeuq.inference.optimise.driver import RUNNING, BlockDriver, FitBlock
from udeuq.inference.optimise.marquardt import Goal, Marquardt, MarquardtState
from udeuq.inference.optimise.normal import Sparsity
from udeuq.inference.target import Expansion, Incumbent, Target, choose, prior_widths, to_numpy
from udeuq.model.evaluate import Values
from udeuq.problem.build import build_target
from udeuq.problem.scoring import ProblemScoring

STRIDE = 3  # steps between looks at the fits
MOST_STEPS, MOST_WINDOWED = 90, 240
SETTLED = 0.01  # nats over two looks
# A fit is given up if, at its pace over two looks, so many more would leave it so far behind.
PATIENCE, BEHIND = 10, 30
RADIUS = 3  # of the first step, in the prior's standard deviations
DAMPING, WINDOWED_DAMPING = 1e-7, 1e-3
MOST_SHIFT = 0.5  # nats: the most of a `Volume.shift` that counts in a refit's favour


@dataclass(frozen=True)
class _SlotSystem(System):
    spread: Callable[[Array], Array]

    def values(self, u: Array) -> Values:
        return super().values(self.spread(u))


class _SlotScoring(ProblemScoring):
    """The likelihood of a short vector. With subjects, its rows share the volume between them."""

    normal: Normal
    still: np.ndarray  # the places that no refit moves, and that need no tangent

    @cached_property
    def sparsity(self) -> Sparsity:
        every = super().sparsity
        return every._replace(shared=np.setdiff1d(every.shared, self.still))

    def blank(self) -> Expansion:
        plain, volume = super().blank(), (jnp.zeros(()),) * 2
        return plain._replace(frame=(*plain.frame, *volume)) if self.sparsity.own.size else plain

    def expand(
        self,
        u: Array,
        data: Array,
        counted: Array,
        until: Array | None,
        incumbent: Incumbent | None = None,
    ) -> Expansion:
        if not self.sparsity.own.size:
            return super().expand(u, data, counted, until, incumbent)
        plain, volume = expand_with_volume(self, self.normal, u, data, counted, until)
        terms = plain.terms - counted * (volume.here + volume.shift) / counted.sum()
        frame = (*plain.frame, volume.here, volume.shift)
        new = plain._replace(terms=terms, gradient=plain.gradient + volume.tilt, frame=frame)
        return incumbent.against(new, counted) if incumbent else new

    def probe(self, u: Array, data: Array, frame: Any, until: Array | None) -> tuple[Array, Array]:
        return super().probe(u, data, frame[:2], until)

    def biases(self, of_time: bool) -> np.ndarray:
        return np.arange(len(self.widths))


def slot_target(system: System, rows: Observations, slots: Slots) -> Target:
    """Return a target over a candidate's short vector, in the fields that `Marquardt` reads."""
    whole = build_target(system, rows)
    assert whole.noise

    def quantiles(q: np.ndarray) -> np.ndarray:
        others, coefficients, scores, terms = np.split(q, slots.cuts, axis=-1)
        every = np.full((*q.shape[:-1], whole.dim), 0.5)
        every[..., slots.other_places] = others
        others = whole.prior_quantiles(every)[..., slots.other_places]
        # Cauchy, since terms that nearly cancel are each much larger than their sum.
        cauchy = np.tan(np.pi * (coefficients - 0.5))
        return np.concatenate([others, cauchy, ndtri(scores), ndtri(terms)], axis=-1)

    short = _SlotSystem(
        system.model, system.engine, system.conditions, partial(slots.spread, xp=jnp)
    )
    scoring, none = _SlotScoring(short, rows, slots.other_places), np.zeros(slots.dim, bool)
    scoring.widths = prior_widths(quantiles, slots.dim)
    scoring.still = np.r_[np.flatnonzero(~np.isnan(slots.held)), slots.cuts[-1] : slots.dim]
    is_noise = np.append(whole.noise.is_noise[slots.other_places], none[slots.cuts[0] :])
    target = replace(
        whole, dim=slots.dim, prior_quantiles=quantiles, is_weight=none, is_scaled=none,
        is_level=none, noise=whole.noise._replace(is_noise=is_noise), scoring=scoring,
    )  # fmt: skip
    scoring.normal = scores_and_slopes(target)
    return target


class _SlotMarquardt(Marquardt):
    """An optimiser whose task is the held values, NaN for others, and whether it is windowed."""

    def __init__(self, target: Target) -> None:
        super().__init__(target, self._goal, windowed=True)
        self.scores = scores_and_slopes(target)

    def init(self, point: Array, task: tuple[Array, Array]) -> MarquardtState:
        windowed, first = task[1], super().init(point, task)
        return first._replace(
            damping=jnp.where(windowed, WINDOWED_DAMPING, DAMPING).astype(float),
            radius=jnp.full((), RADIUS, float),
            window=jnp.where(windowed, first.window, self.windows.last),
        )

    def _goal(self, task: tuple[Array, Array], _: Array) -> Goal:
        def penalty(u: Array) -> tuple[Array, Array]:
            scores, slopes = self.scores(u)
            return jnp.where(jnp.isnan(task[0]), scores**2, 0).sum() / 2, slopes**2

        return Goal(self.observed, np.ones(len(self.observed), bool), task[0], penalty)


class FormulaFitter:
    """The compiled steps of refits, `width` side by side, and what to make of where they end."""

    def __init__(self, target: Target, slots: Slots, width: int) -> None:
        assert isinstance(target.scoring, ProblemScoring)
        self.slots, self.width, self.equations = slots, width, target.scoring.equations
        self.own = target.scoring.sparsity.own  # the places [subject, value]
        self.normal = shared_jit(scores_and_slopes(target), fast_compile=True)
        # Fits are ended by `Lanes`, so the driver has no tolerance of its own.
        self.driver = BlockDriver(_SlotMarquardt(target), 1, -np.inf, shared_jit)
        self._replace = shared_jit(jax.vmap(choose), fast_compile=True)

    def start(
        self, block: FitBlock | None, vacant: np.ndarray, rows: np.ndarray, refits: RefitTable
    ) -> FitBlock:
        """Return the block with these rows of `refits` in its `vacant` lanes. Row -1 is none."""
        points = refits.point[rows]
        fixed = np.where([self.slots.moving(x) for x in points], np.nan, points)
        new = self.driver.start(points, (fixed, refits.windowed[rows]), rows >= 0, MOST_WINDOWED)
        return new._replace(fits=self._replace(vacant, new.fits, (block or new).fits))

    def log_evidence(self, loss: float, point: np.ndarray, curvature: np.ndarray) -> float:
        """Return the log evidence about an optimum; -inf if there is none.

        The loss has any subjects' volume, so only the Schur complement of their values is left.
        """
        with np.errstate(all="ignore"), suppress(np.linalg.LinAlgError):
            order = np.append(self.own, np.setdiff1d(np.arange(len(point)), self.own))
            root = np.linalg.cholesky(self._precision(point, curvature)[0][np.ix_(order, order)])
            if np.isfinite(evidence := -loss - np.log(np.diag(root))[self.own.size :].sum()):
                return float(evidence)
        return -np.inf

    def gain_left(self, point: np.ndarray, gradient: np.ndarray, curvature: np.ndarray) -> float:
        """Return the nats that an undamped step is foretold to gain."""
        with np.errstate(all="ignore"), suppress(np.linalg.LinAlgError):
            precision, per_score = self._precision(point, curvature)
            scores = np.where(per_score > 0, self.normal(point)[0], 0)
            pull = gradient * per_score + scores
            return float(pull @ np.linalg.solve(precision, pull) / 2)
        return np.inf

    def spread(self, point: np.ndarray) -> np.ndarray:
        """Return `Refit.spread` for an optimum that has an evidence."""
        rows = np.where(np.arange(self.width), -1, 0)
        block = self.start(None, rows < 1, rows, RefitTable.asking(point[None], [False], [0]))
        curvature = self.driver.advance(block, 1).fits.search.expansion.curvature
        precision, per_score = self._precision(point, np.asarray(curvature)[0])
        sizes, directions = np.linalg.eigh(precision)
        return np.asarray(per_score[:, None] * directions / np.sqrt(np.maximum(sizes, 1)))

    def _precision(self, point: np.ndarray, curvature: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the posterior's precision in normal scores, and the size of each score."""
        slopes = np.abs(np.asarray(self.normal(point)[1]))
        per_score = np.where(self.slots.moving(point), 1 / slopes, 0)
        information = self.equations.dense_curvature(curvature) * np.outer(per_score, per_score)
        return information + np.diag(1 + 1e-14 * np.diag(information)), per_score


class Lanes:
    """The refits that one thread has under way. A refit that ends makes room for the next."""

    def __init__(self, fitter: FormulaFitter) -> None:
        self.fitter, self.rows = fitter, np.full(fitter.width, -1)
        self.vacant, self.losses = np.ones(fitter.width, bool), np.zeros((2, fitter.width))
        self.block: FitBlock | None = None

    def advance(
        self, refits: RefitTable, take: Callable[[int], int], best: float
    ) -> dict[int, Ending] | None:
        """Take some steps, and return the rows that have ended; None if there is nothing to do.

        `take` gives a lane its next row, or -1. A refit is given up far behind the loss `best`.
        """
        fitter, rows, before = self.fitter, self.rows, self.rows.copy()
        rows[self.vacant] = [take(i) for i in np.flatnonzero(self.vacant).tolist()]
        if (rows < 0).all():
            self.block = None
            return None
        self.losses[:, self.vacant] = np.inf
        if (rows != before).any() or not self.block:
            self.block = fitter.start(self.block, self.vacant, rows, refits)
        self.block = fitter.driver.advance(self.block, STRIDE)
        fits = self.block.fits
        record, loss, search = to_numpy((fits.record, fits.score, fits.search))
        _, _, gradient, curvature, _, frame = search.expansion
        with np.errstate(invalid="ignore"):
            gain, ended = self.losses[0] - loss, record.termination != RUNNING
            converged = ended | (gain < SETTLED) & (search.rejections == 0)
            hopeless = (loss - PATIENCE * gain > best + BEHIND) & (gain > 0)
        # The tilt is approximate, so the last small steps would fail for a long time.
        for i in np.flatnonzero(np.isfinite(loss) & (fitter.own.size > 0)):
            converged[i] |= fitter.gain_left(search.point[i], gradient[i], curvature[i]) < SETTLED
        tired = record.gradients >= np.where(refits.windowed[rows], MOST_WINDOWED, MOST_STEPS)
        self.losses = np.array([self.losses[1], loss])
        self.vacant, endings = (rows < 0) | converged | hopeless | tired, {}
        for i in np.flatnonzero(self.vacant & (rows >= 0)):
            volume, shift = np.nan_to_num([x[i] for x in frame[2:]] or (0, 0))
            point, sure = search.point[i].copy(), loss[i] + max(-shift - MOST_SHIFT, 0)
            evidence = fitter.log_evidence(sure, point, curvature[i])
            nll = search.nll[i] - volume - shift
            endings[int(rows[i])] = Ending(point, sure, nll, evidence, converged[i])
        return endings

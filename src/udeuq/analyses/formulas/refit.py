"""Refitting candidates to the data, many at once, and the evidence of each.

The evidence is Laplace's approximation in normal scores, where every prior is a standard normal.
So it is right both for a value that the data fix and for one of which they say nothing.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import ndtri

from udeuq.analyses.formulas.slots import Slots, Start
from udeuq.data.observations import Observations
from udeuq.engines.system import System
from udeuq.inference.compiling import shared_jit
from udeuq.inference.optimise.driver import RUNNING, BlockDriver
from udeuq.inference.optimise.marquardt import Goal, Marquardt, MarquardtState
from udeuq.inference.target import Target, choose, prior_widths, to_numpy
from udeuq.methods.ensemble.randomised import normal_scores
from udeuq.model.evaluate import Values
from udeuq.problem.build import build_target
from udeuq.problem.scoring import ProblemScoring

WIDTH, STRIDE = 16, 3  # fits side by side; steps between looks at them
MOST_STEPS, MOST_WINDOWED = 90, 240
SETTLED = 0.01  # nats over two looks
# A fit is given up if, at its pace over two looks, so many more would leave it so far behind.
PATIENCE, BEHIND = 10, 30
RADIUS = 3  # of the first step, in the prior's standard deviations
DAMPING, WINDOWED_DAMPING = 1e-7, 1e-3


class FormulaTask(NamedTuple):
    """A candidate to refit."""

    start: Start
    windowed: bool  # whether it begins with the first observations alone


class Refit(NamedTuple):
    """A candidate after its refit."""

    values: Start
    log_evidence: float  # -inf if it could not be solved
    nll: float
    converged: bool
    # From standard normal numbers to the short vector's distance from the optimum.
    spread: np.ndarray | None = None


@dataclass(frozen=True)
class _SlotSystem(System):
    spread: Callable[[Array], Array]

    def values(self, u: Array) -> Values:
        return super().values(self.spread(u))


class _SlotScoring(ProblemScoring):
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
    scoring, none = _SlotScoring(short, rows), np.zeros(slots.dim, bool)
    scoring.widths = prior_widths(quantiles, slots.dim)
    is_noise = np.append(whole.noise.is_noise[slots.other_places], none[slots.cuts[0] :])
    return replace(
        whole, dim=slots.dim, prior_quantiles=quantiles, is_weight=none, is_scaled=none,
        noise=whole.noise._replace(is_noise=is_noise), scoring=scoring,
    )  # fmt: skip


def scores_and_slopes(target: Target) -> Callable[[Array], tuple[Array, Array]]:
    """Return a map from a free vector to its normal scores and their derivatives."""
    scores = normal_scores(target)
    return lambda u: jax.jvp(scores, (u,), (jnp.ones_like(u),))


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
    """Refits candidates side by side, and gives up those that fall far behind the best."""

    def __init__(self, target: Target, slots: Slots) -> None:
        self.slots, self.normal = slots, shared_jit(scores_and_slopes(target), fast_compile=True)
        # Fits are ended here, so the driver has no tolerance of its own.
        self.driver = BlockDriver(_SlotMarquardt(target), 1, -np.inf, shared_jit)
        self._replace = shared_jit(jax.vmap(choose), fast_compile=True)
        self.best = np.inf  # the lowest loss so far

    def __call__(self, tasks: Sequence[FormulaTask]) -> list[Refit]:
        """Return the refit of each task. A fit that ends makes room for the next."""
        if not tasks:
            return []
        points, moving = map(np.array, zip(*(self.slots.pack(x.start) for x in tasks), strict=True))
        fixed, windowed = np.where(moving, np.nan, points), np.array([x.windowed for x in tasks])
        refits, waiting = dict[int, Refit](), iter(range(len(tasks)))
        lanes, vacant, losses = np.full(WIDTH, -1), np.ones(WIDTH, bool), np.zeros((2, WIDTH))
        block = None
        while len(refits) < len(tasks):
            if vacant.any():
                lanes[vacant], losses[:, vacant] = (
                    [next(waiting, -1) for _ in lanes[vacant]],
                    np.inf,
                )
                task = fixed[lanes], windowed[lanes]
                new = self.driver.start(points[lanes], task, lanes >= 0, MOST_WINDOWED)
                block = new._replace(fits=self._replace(vacant, new.fits, (block or new).fits))
            assert block
            block = self.driver.advance(block, STRIDE)
            record, loss, search = to_numpy(
                (block.fits.record, block.fits.score, block.fits.search)
            )
            self.best = min(self.best, loss.min())
            with np.errstate(invalid="ignore"):
                gain, ended = losses[0] - loss, record.termination != RUNNING
                converged = ended | (gain < SETTLED) & (search.rejections == 0)
                hopeless = (loss - PATIENCE * gain > self.best + BEHIND) & (gain > 0)
            tired = record.gradients >= np.where(windowed[lanes], MOST_WINDOWED, MOST_STEPS)
            losses, vacant = (
                np.array([losses[1], loss]),
                (lanes >= 0) & (converged | hopeless | tired),
            )
            for i in np.flatnonzero(vacant):
                point, curvature = search.point[i], search.expansion.curvature[i]
                evidence, spread = self._laplace(loss[i], point, curvature, moving[lanes[i]])
                values, nll = self.slots.unpack(point), float(search.nll[i])
                refits[lanes[i]] = Refit(values, evidence, nll, bool(converged[i]), spread)
        return [refits[i] for i in range(len(tasks))]

    def _laplace(
        self, loss: float, point: np.ndarray, curvature: np.ndarray, moving: np.ndarray
    ) -> tuple[float, np.ndarray | None]:
        """Return the log evidence and the `spread` about an optimum; -inf if there is none."""
        with np.errstate(all="ignore"), suppress(np.linalg.LinAlgError):
            per_score = np.where(moving, 1 / np.abs(np.asarray(self.normal(point)[1])), 0)
            information = curvature * np.outer(per_score, per_score)
            root = np.linalg.cholesky(information + np.diag(1 + 1e-14 * np.diag(information)))
            if np.isfinite(evidence := -loss - np.log(np.diag(root)).sum()):
                return float(evidence), per_score[:, None] * np.linalg.inv(root).T
        return -np.inf, None

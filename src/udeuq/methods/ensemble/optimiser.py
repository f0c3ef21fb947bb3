"""The optimiser of an ensemble's recipe, and how its fits begin."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import jax
import numpy as np

from udeuq.inference.compiling import shared_jit
from udeuq.inference.optimise.bfgs import Bfgs, Loss
from udeuq.inference.optimise.driver import BlockDriver, FitBlock
from udeuq.inference.optimise.marquardt import Aim, Marquardt
from udeuq.inference.optimise.window import longest_series
from udeuq.inference.target import Target
from udeuq.methods.ensemble.settings import Ensemble

BFGS_REVIEW, MARQUARDT_REVIEW = 50, 10  # iterations over which each one's `tolerance` is gained
OTHER_NETWORKS = 16  # are tried in turn if a start cannot be evaluated
FIRST_SHIFT, SHIFT_GROWTH = 0.2, 1.3  # of those from the start, as a share of the prior's spread
# At first. More would make a network's first steps follow the gradient, to a nearly constant term.
NETWORK_DAMPING = 1e-3
SHORT_SERIES = 8  # times, which are too few to trace the turns of an oscillation
BRIEF_STEPS = 100  # of the two blocks that a sampler starts from
MECHANISTIC_STEPS = 2000  # of all the blocks of a usual ensemble without weights


class RecipeDriver(BlockDriver):
    """The driver of a recipe. A first-order one minimises `loss`, and a second-order one `aim`.

    A `brief` one is compiled for a few fits.
    """

    def __init__(
        self,
        target: Target,
        settings: Ensemble,
        loss: Loss,
        aim: Aim,
        anchored: bool = False,
        brief: bool = False,
    ) -> None:
        self.target, observations = target, len(target.term_times)
        unknowns = target.scoring.unknowns if target.scoring else target.dim
        self.second_order = settings.is_second_order(unknowns, observations)
        light = self.second_order or bool(target.scoring and target.scoring.is_native)
        calls = 0 if target.is_weight.any() else MECHANISTIC_STEPS
        jit = partial(shared_jit, light=light, calls=BRIEF_STEPS if brief else calls)
        if self.second_order:
            assert target.scoring
            window, self.limit = settings.marquardt.window, settings.marquardt.steps
            windowed = _needs_window(target) if window == "auto" else window
            damping = NETWORK_DAMPING if target.in_network.any() else 1
            marquardt = Marquardt(target, aim, windowed, anchored, damping)
            super().__init__(marquardt, MARQUARDT_REVIEW, settings.marquardt.tolerance, jit)
        else:
            from udeuq.inference.optimise.adam import AdamThenBfgs  # it imports optax

            self.limit = settings.bfgs.steps
            adam = AdamThenBfgs(Bfgs(loss, observations), settings.adam.steps, settings.adam.rate)
            super().__init__(adam, BFGS_REVIEW, settings.bfgs.tolerance, jit)

    def begin(
        self, points: np.ndarray, tasks: Any, rngs: Mapping[int, np.random.Generator]
    ) -> FitBlock:
        """Return fits from the rows of `points[row, dim]` that have a generator.

        A network starts at zero output, under which a solution may blow up: it may be the loss
        term. Such a start moves its weights and levels in a direction drawn from their prior.
        """
        target, wanted = self.target, np.isin(np.arange(len(points)), list(rngs))
        tried, failures = points.copy(), np.zeros(len(points), np.int32)
        moving = target.is_weight if target.is_level is None else target.is_weight | target.is_level
        block = self.start(points, tasks, wanted, self.limit)
        for attempt in range(OTHER_NETWORKS if target.is_weight.any() else 0):
            stepped = self.advance(block, 1)
            if not (rows := np.flatnonzero(stepped.fits.record.status)).size:
                block = stepped
                break
            shift = FIRST_SHIFT * SHIFT_GROWTH**attempt * moving
            for row in rows.tolist():
                draws = target.prior_quantiles(rngs[row].random((2, target.dim)))
                tried[row] = points[row] + shift * np.subtract(*draws)
            failures[rows] += 1
            block = self.start(tried.copy(), tasks, wanted, self.limit)
        record = block.fits.record._replace(failed_solves=jax.device_put(failures))
        return block._replace(fits=block.fits._replace(record=record))


def _needs_window(target: Target) -> bool:
    """Return whether early data can foretell later ones that a fit might be out of phase with."""
    assert target.scoring
    subjects = target.scoring.equations.sparsity.subjects
    is_short = np.ptp(subjects) and longest_series(target.term_times, subjects) <= SHORT_SERIES
    return not (target.scoring.follows_time or is_short)

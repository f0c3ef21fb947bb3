"""Tempering's local move: a trajectory of `hmc` at each temperature, or a draw from the prior.

A block of 16 neighbouring temperatures shares the SIMD lanes, a grid and a number of steps.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from udeuq.inference import adaptation
from udeuq.inference.blocks import WIDTH
from udeuq.inference.geometry import Flow, Geometry, Sample
from udeuq.inference.hamiltonian import HmcInfo, Points, hamiltonian
from udeuq.inference.target import Chain, Target
from udeuq.methods.tempering import ladder
from udeuq.methods.tempering.settings import Tempering

TARGET_ACCEPTANCE = 0.75
# The explorer `short` takes the posterior to be no wider than this, and leaves the rest to swaps.
SHORT_WIDTH = 1.5
NEIGHBOURS = 7  # temperatures whose snapshots tune each one
THINNING = 4  # of the snapshots that choose a block's grid
BATCH = 4 * WIDTH  # scans whose draws from the prior are solved at once
# A chain's seed is followed by one of these, so that no two uses share random numbers.
SWAP_STREAM, PRIOR_STREAM, MOVE_STREAM = range(3)


class ExplorerTuning(NamedTuple):
    """What the moves depend on. `levels` is by block, and the rest by temperature."""

    geometry: Geometry
    step_sizes: np.ndarray
    widths: np.ndarray  # 0 in the first round
    levels: np.ndarray


class Share(NamedTuple):
    """A block of temperatures in which this rank has rows, with what its moves need in a round."""

    number: int
    block: slice
    mine: np.ndarray  # which of its rows
    flow: Flow
    streams: Callable[[int], np.random.Generator]  # by scan


class Explorer:
    """One rank's part in the moves of a chain.

    A rank computes whole blocks, with NaN in the rows of other ranks. So a temperature has the
    same lane and the same bits, however many ranks there are.
    """

    def __init__(self, target: Target, settings: Tempering, chain: Chain) -> None:
        self.system, self.settings, self.chain = hamiltonian(target), settings, chain
        temperatures = np.arange(settings.temperatures)
        self.blocks = np.split(temperatures, temperatures[WIDTH::WIDTH])
        owners = temperatures // settings.dealt_together % chain.ranks.size
        self.mine = (owners == chain.ranks.rank) & (temperatures > 0)
        self.prior_draws = functools.lru_cache(1)(self._prior_draws)

    def shares(self, tuning: ExplorerTuning) -> list[Share]:
        """Return this rank's shares, which serve until the next `retune`."""
        shares = []
        for i, rows in enumerate(self.blocks):
            if self.mine[rows].any():
                block = slice(rows[0], rows[-1] + 1)
                flow = self.system.flow(_part(tuning.geometry, block), len(rows))
                streams = adaptation.numbered_streams(self.chain.seed, MOVE_STREAM, i)
                shares.append(Share(i, block, self.mine[rows], flow, streams))
        return shares

    def first_tuning(self, points: Points) -> ExplorerTuning:
        """Return a cautious tuning, with the prior's geometry."""
        size, geometry = len(points.u), self.system.first_geometry(points.u)
        level = self.system.choose_level(points.u, points.log_likelihood, geometry.reference_inputs)
        steps, levels = np.full(size, adaptation.FIRST_STEP), np.full(len(self.blocks), level)
        return ExplorerTuning(_stack([geometry] * size), steps, np.zeros(size), levels)

    def explore(
        self,
        scan: int,
        points: Points,
        betas: np.ndarray,
        tuning: ExplorerTuning,
        shares: list[Share],
    ) -> tuple[Points, HmcInfo]:
        """Move the point at every temperature. Every rank gets all of them."""
        moves = list[Sequence[np.ndarray]]()
        for index, block, mine, flow, streams in shares:
            rng, step = streams(scan), tuning.step_sizes[block]
            typical = adaptation.typical_steps(tuning.widths[block].tolist(), step.tolist())
            steps = adaptation.draw_steps(rng, typical, self.settings.max_leapfrogs)
            level = adaptation.draw_level(rng, int(tuning.levels[index]))
            u = np.where(mine[:, None], points.u[block], np.nan)
            start = Points(u, points.log_likelihood[block], points.log_prior[block])
            end, info = self.system.move(rng, start, level, flow, step, steps, betas[block])
            moves.append((*end, *info))
        columns = self._join(shares, moves)
        for column, value in zip(
            columns, self.prior_draws(scan // BATCH)[scan % BATCH], strict=True
        ):
            column[0] = value
        return Points(*columns[: len(points)]), HmcInfo(*columns[len(points) :])

    def _join(self, shares: list[Share], moves: list[Sequence[np.ndarray]]) -> Sequence[np.ndarray]:
        """Return each array of the moves of this rank's blocks, with the rows of all ranks."""
        if self.chain.ranks.size == 1:
            return [np.concatenate(x) for x in zip(*moves, strict=True)] if moves[1:] else moves[0]
        own = [
            [x[share.mine] for x in (self.blocks[share.number], *move)]
            for share, move in zip(shares, moves, strict=True)
        ]
        every = [move for part in self.chain.ranks.allgather(own) for move in part]
        temperatures, *columns = map(np.concatenate, zip(*every, strict=True))
        rows = np.append(0, np.argsort(temperatures))  # any row will do for the prior's
        return [x[rows] for x in columns]

    def adapt_steps(
        self, tuning: ExplorerTuning, info: HmcInfo, age: int, first_round: bool
    ) -> ExplorerTuning:
        """Return the tuning with each step size nearer to the target acceptance."""
        excess = info.acceptance_rate - TARGET_ACCEPTANCE
        steps = adaptation.adapt_step(tuning.step_sizes, excess, age, first_round)
        return tuning._replace(step_sizes=np.minimum(steps, adaptation.MAX_STEP))

    def retune(
        self, tuning: ExplorerTuning, snapshots: Points, old_betas: np.ndarray, betas: np.ndarray
    ) -> ExplorerTuning:
        """Return the tuning for `betas`, from `snapshots[scan, temperature]` at `old_betas`."""
        u, exact = snapshots.u.swapaxes(0, 1), snapshots.log_likelihood.T
        inputs, old_inputs = self.system.reference_inputs(u[-1]), tuning.geometry.reference_inputs
        nearest, powers = ladder.nearest(old_betas, betas), np.repeat(old_betas[1:], u.shape[1])

        @functools.cache
        def samples(level: int) -> tuple[Sample, Sample]:
            after = self.system.sample(u[1:], level, inputs, powers)
            return self.system.sample_again(after, old_inputs), after

        levels, tuned = [], []
        for block in self.blocks:
            probes, values = (np.concatenate(x[nearest[block], ::THINNING]) for x in (u, exact))
            probe_betas = np.repeat(betas[block], len(values) // len(block))
            level = self.system.choose_level(probes, values, inputs, probe_betas)
            levels.append(level)
            for k in nearest[block]:
                before, after = (_around(x, k - 1) for x in samples(level))
                old = _part(tuning.geometry, k), tuning.step_sizes[k]
                tuned.append(adaptation.retune(*old, before, after, inputs, self.system.floor))
        geometries, steps, widths = zip(*tuned, strict=True)
        if self.settings.explorer != "hmc":
            widths = np.minimum(widths, SHORT_WIDTH)
        return ExplorerTuning(_stack(geometries), *map(np.array, (steps, widths, levels)))

    def _prior_draws(self, batch: int) -> list[tuple[Any, ...]]:
        """Return the fields of each scan's move at β = 0: a new draw, which is always accepted."""
        target = self.system.target
        rng = np.random.default_rng([self.chain.seed, PRIOR_STREAM, batch])
        points = self.system.evaluate(target.prior_quantiles(rng.random((BATCH, target.dim))))
        return [(*x, 1, False, 0, 0, 0, not math.isfinite(x[1])) for x in zip(*points, strict=True)]


def take(arrays: Any, rows: Any) -> Any:
    """Return these rows of each array in a named tuple."""
    return type(arrays)(*[x[rows] for x in arrays])


def _around(sample: Sample, row: int) -> Sample:
    """Return the rows nearest to `row` as one chain, since replicas pass through all of them."""
    first = np.clip(row - NEIGHBOURS // 2, 0, max(len(sample.points) - NEIGHBOURS, 0))
    return Sample(*(np.concatenate(x[first : first + NEIGHBOURS])[None] for x in sample))


def _part(whole: Geometry, rows: Any) -> Geometry:
    return Geometry(whole.matrix[rows], whole.scales[rows], whole.shear[rows], *whole[3:])


def _stack(each: Sequence[Geometry]) -> Geometry:
    matrix, scales, shear = (np.stack([x[i] for x in each]) for i in range(3))
    return each[0]._replace(matrix=matrix, scales=scales, shear=shear)

"""Non-reversible parallel tempering (Syed, Bouchard-Côté, Deligiannidis and Doucet 2022).

A scan *explores*, by moving the point at each temperature, and then *communicates*, by offering
swaps between neighbours. Round r records 2^r scans under one fixed kernel, after some that tune the
step sizes. Between rounds, the temperatures and the explorer *adapt*.
"""

import copy
import functools
from dataclasses import dataclass

import jax
import numpy as np

from udeuq.inference.hamiltonian import HmcInfo, Points
from udeuq.inference.target import Chain, Result, Run, Target
from udeuq.methods.tempering import ladder
from udeuq.methods.tempering.explorer import (
    BATCH,
    SWAP_STREAM,
    Explorer,
    ExplorerTuning,
    Share,
    take,
)
from udeuq.methods.tempering.settings import Tempering
from udeuq.methods.tempering.tally import Scan, Tally

FEWEST_TUNING_SCANS, TUNING_SHARE = 24, 1 / 8  # the latter of a round's recorded scans
SNAPSHOTS = 64  # the most that a round takes, to tune the next
SETTLING_SCANS = 12  # at a round's start, of which no snapshot is taken
HISTORY = ("log_evidence", "barrier", "round_trips")


@jax.tree_util.register_dataclass
@dataclass
class TemperingState:
    """All of a chain. Arrays are by temperature, from the prior to the posterior."""

    points: Points
    replicas: np.ndarray  # which replica is at each temperature
    headings: np.ndarray  # by replica, to count round trips
    tuning: ExplorerTuning
    tally: Tally  # of this round
    snapshots: Points  # (scan, temperature, …), of this round
    history: np.ndarray  # (round, HISTORY)
    best_start: np.ndarray  # its log-likelihood
    round: int = 1
    position: int = 0  # within the round
    scan: int = 0
    gradients: int = 0


def start(target: Target, settings: Tempering, chain: Chain) -> Run:
    """Return one chain's run, whose steps are scans."""
    explorer = Explorer(target, settings, chain)
    total = sum(map(_length, range(1, settings.rounds + 1)))

    @functools.lru_cache(1)
    def swap_uniforms(batch: int) -> np.ndarray:
        rng = np.random.default_rng([chain.seed, SWAP_STREAM, batch])
        return rng.random((BATCH, settings.temperatures - 1))

    def advance(state: TemperingState, budget: int) -> TemperingState:
        state = copy.deepcopy(state)
        if state.position == _length(state.round):
            _adapt(explorer, state)
        shares, recorded = explorer.shares(state.tuning), list[Scan]()
        length, unrecorded = _length(state.round), _tuning_scans(state.round)
        for _ in range(min(budget, length - state.position)):
            info = _explore(explorer, shares, state)
            scan = _communicate(state, info, swap_uniforms(state.scan // BATCH)[state.scan % BATCH])
            if state.position < unrecorded:
                given = info, state.position, state.round == 1
                state.tuning = explorer.adapt_steps(state.tuning, *given)
            else:
                recorded.append(scan)
            state.position += 1
            state.scan += 1
        if recorded:
            state.tally.count(recorded, state.position - unrecorded, 2**state.round)
        if state.position == _length(state.round):
            state.history = np.vstack([state.history, state.tally.summary()])
        return state

    def next_round(state: TemperingState) -> int:
        return state.round + (state.position == _length(state.round))

    return Run(_initial(explorer, chain), advance, lambda state: state.scan / total, next_round)


def _tuning_scans(round: int) -> int:
    return max(FEWEST_TUNING_SCANS, int(TUNING_SHARE * 2**round))


def _length(round: int) -> int:
    return _tuning_scans(round) + 2**round


def _initial(explorer: Explorer, chain: Chain) -> TemperingState:
    size, dim = explorer.settings.temperatures, chain.points.shape[1]
    starts = explorer.system.evaluate(chain.points)
    points = take(starts, np.arange(size) % len(chain.points))
    # The best fit starts coldest: a narrow mode is easily melted, and hard to find again.
    points = take(points, np.argsort(points.log_likelihood, kind="stable"))
    return TemperingState(
        points=points,
        replicas=np.arange(size),
        headings=np.full(size, ladder.NEW),
        tuning=explorer.first_tuning(points),
        tally=Tally.blank(1, ladder.first_schedule(size), dim),
        snapshots=Points(*(np.zeros((0, *x.shape)) for x in points)),
        history=np.empty((0, len(HISTORY))),
        best_start=starts.log_likelihood.max(),
    )


def _explore(explorer: Explorer, shares: list[Share], state: TemperingState) -> HmcInfo:
    """Move the point at each temperature, and now and then take a snapshot."""
    given = state.points, state.tally.betas, state.tuning
    points, info = explorer.explore(state.scan, *given, shares)
    state.points = points
    state.gradients += int(sum(info.n_steps.tolist())) + len(points.u)
    spacing = -(-_length(state.round) // SNAPSHOTS)
    if state.position >= SETTLING_SCANS and state.position % spacing == 0:
        state.snapshots = jax.tree.map(lambda x, y: np.vstack([x, [y]]), state.snapshots, points)
    return info


def _communicate(state: TemperingState, info: HmcInfo, uniforms: np.ndarray) -> Scan:
    """Offer swaps to the even pairs of neighbours, or to the odd ones. Return the scan's record."""
    points, replica = state.points, state.replicas[-1]
    chances = ladder.swap_probabilities(state.tally.betas, points.log_likelihood)
    order = ladder.swap(range(len(points.u)), uniforms < chances, state.scan)
    state.points, state.replicas = take(points, order), state.replicas[order]
    state.headings, returned = ladder.travel(state.headings, state.replicas)
    moves = points.log_likelihood, info.acceptance_rate, info.failed
    return Scan(*moves, chances, returned, points.u[-1].copy(), replica)


def _adapt(explorer: Explorer, state: TemperingState) -> None:
    """Begin the next round, with temperatures and a tuning that are learned from the last."""
    old = state.tally.betas
    betas = ladder.next_schedule(old, state.tally.rejection_rates())
    state.tuning = explorer.retune(state.tuning, state.snapshots, old, betas)
    state.round, state.position = state.round + 1, 0
    state.tally = Tally.blank(state.round, betas, state.points.u.shape[1])
    state.snapshots = take(state.snapshots, slice(0))


def result(state: TemperingState, settings: Tempering) -> Result:
    """Return the last round's draws and statistics, and each round's totals."""
    tally, scans = state.tally, 2**settings.rounds
    history = dict(zip(HISTORY, state.history.T, strict=True))
    return {
        "unconstrained_posterior/free": (("draw", "free_index"), tally.draws),
        "sample_stats/log_likelihood_total": (("draw",), tally.draw_log_likelihoods),
        "sample_stats/replica": (("draw",), tally.draw_replicas),
        **{f"tempering/{name}": (("round",), values) for name, values in history.items()},
        "tempering/beta": (("temperature",), tally.betas),
        "tempering/rejection_rate": (("pair",), tally.rejection_rates()),
        "tempering/acceptance_rate": (("temperature",), tally.acceptance / scans),
        "tempering/failure_rate": (("temperature",), tally.failures / scans),
        "tempering/step_size": (("temperature",), state.tuning.step_sizes),
        "tempering/gradients": ((), np.asarray(state.gradients)),
        "tempering/best_start_log_likelihood": ((), np.asarray(state.best_start)),
    }

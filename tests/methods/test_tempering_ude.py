"""Tempering on the cheap gradient, and what it says of its evidence."""

import threading
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import problems
import pytest
from scipy.special import logsumexp

import udeuq
from udeuq.inference.target import Chain
from udeuq.methods import METHODS
from udeuq.methods.tempering import sampler as tempering
from udeuq.methods.tempering.evidence import doubts
from udeuq.methods.tempering.settings import Tempering
from udeuq.pipeline.config import load_config
from udeuq.problem.build import build_target
from udeuq.problem.folder import problem_folder
from udeuq.runtime.mpi import World

pytestmark = pytest.mark.optimised

UDE = """\
states: {y: 2}
networks:
  rate: {inputs: [t / 3], hidden: [2], bounds: [0, 3], weight_prior: "normal(0, 1)"}
equations: {y: -rate * y}
observables: {y: "normal(y, 0.1)"}
"""


@pytest.fixture(scope="module")
def problem(tmp_path_factory):
    return problems.load(tmp_path_factory.mktemp("ude"), UDE)


@pytest.mark.filterwarnings("ignore:.*(R-hat|effective)")  # so few draws
@pytest.mark.long
def test_the_evidence_of_a_ude_is_the_mean_likelihood_under_its_prior(problem):
    draws = np.random.default_rng(0).normal(size=(100_000, problem.dim))
    weights = np.asarray(jax.jit(jax.vmap(problem.log_likelihood))(draws))
    exact = logsumexp(weights) - np.log(len(draws))
    found = udeuq.fit(problem, "tempering", temperatures=8, rounds=8, progress=False)
    ladder = found["tempering"]
    assert ladder.attrs["evidence_doubts"] == ""
    # Seven stones, each with a relative variance under 1 in 512 scans: an error of about 0.1.
    assert ladder["log_evidence"][:, -1].mean() == pytest.approx(exact, abs=0.3)


class ThreadRank:
    def __init__(self, rank, board, barrier):
        self.rank, self.size, self.board, self.barrier = rank, len(board), board, barrier

    def allgather(self, item):
        self.board[self.rank] = item
        self.barrier.wait(60)
        items = list(self.board)
        self.barrier.wait(60)
        return items


@pytest.mark.parametrize(("explorer", "shares"), [("hmc", [15, 4]), ("short", [9, 10])])
def test_ranks_share_the_moves_and_neither_they_nor_pauses_change_a_bit(problem, explorer, shares):
    target = build_target(problem._system, problem._observations)
    settings = Tempering(temperatures=20, rounds=3, explorer=explorer).settled(learned=True)

    def run(ranks, budget):
        run = tempering.start(target, settings, Chain(5, np.full((1, problem.dim), 0.1), ranks))
        state = run.initial
        while run.progress(state) < 1:
            state = run.advance(state, budget)
        return jax.tree.leaves(state)

    alone, board, barrier = run(World(), 1000), [None] * 2, threading.Barrier(2)
    ranks = [ThreadRank(i, board, barrier) for i in (0, 1)]
    with ThreadPoolExecutor(2) as pool:
        for together in pool.map(run, ranks, [7, 7]):
            for a, b in zip(alone, together, strict=True):
                np.testing.assert_array_equal(a, b)
    assert [sum(len(temperatures) for temperatures, *_ in moves) for moves in board] == shares


def test_the_explorer_follows_the_model_whatever_is_on_disk(tmp_path):
    def layout(**keys):
        path = problems.write_problem(tmp_path, UDE, methods=["tempering"], tempering=keys)
        return problem_folder(load_config(path), problems.NAME)

    method, short = METHODS["tempering"], layout(explorer="short")
    shards = short.path / f"shards/tempering-{method.identity(short)}"
    problems.write(shards / "chain-0.rounds-10.npz", "")
    assert method.identity(layout()) == method.identity(layout(explorer="hmc"))
    assert method.identity(layout()) != method.identity(short)
    # A default that is written out is the same work, and the other explorer's default is not.
    assert method.identity(layout(temperatures=32)) == method.identity(layout())
    assert method.identity(layout(temperatures=16)) != method.identity(layout())
    assert list(method.units(layout(), None)) == ["chain-0.rounds-13", "chain-1.rounds-13"]


@pytest.mark.parametrize(
    ("evidence", "trips", "best", "words"),
    [
        ([[0, 5], [9, 5.9]], [[0, 3], [0, 1]], 203, ""),
        ([[5, 5], [5, 5]], [[4, 3], [4, 0]], 203, "no round trip"),
        ([[5, 5], [5, 6.1]], [[1, 1], [1, 1]], 203, "chains disagree"),
        ([[3, 5]], [[1, 1]], 203, "last two rounds disagree"),
        ([[5, 5], [5, 5]], [[1, 1], [1, 1]], 225, "better mode"),
    ],
)
def test_each_doubt_about_the_evidence(evidence, trips, best, words):
    # With ten fitted values, draws lie half a chi-square below the optimum.
    draws = 203 - np.random.default_rng(0).chisquare(10, (len(trips), 500)) / 2
    found = list(doubts(np.array(evidence), np.array(trips), draws, best))
    assert len(found) == bool(words)
    assert words in "".join(found)

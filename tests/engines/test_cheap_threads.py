"""One posterior on many cores: the same bits however many threads share the work."""

import os
import threading
import time
import warnings

import jax
import numpy as np
import pytest
from gradients import cheap_gradient, errors, plain_geometry, target_of
from problems import load

from udeuq.engines.cheap import kernel
from udeuq.engines.cheap.kernel import CheapGradient
from udeuq.inference.geometry import ZONES, TrajectoryStart
from udeuq.inference.hamiltonian import hamiltonian
from udeuq.methods.hmc import sampler
from udeuq.methods.hmc.settings import Hmc
from udeuq.runtime.cores import CORES

MODEL = """\
states: {y: first}
parameters:
  k: {prior: "lognormal(-1, 0.5)"}
  omega: {prior: "lognormal(-1, 0.5)"}
  first: {per: condition, prior: "normal(2, omega)"}
equations: {y: -k * y}
observables: {level: "normal(y, 0.1)"}
"""
SUBJECTS = 131  # more than there are pieces
TIMES = np.random.default_rng(0).uniform(1, 4, SUBJECTS)
LEVELS = np.random.default_rng(1).normal(2, 0.3, SUBJECTS) * np.exp(-0.4 * TIMES)
POINTS = np.random.default_rng(2).normal(0, 0.1, (19, 2 + SUBJECTS)) + np.r_[-1, -1, TIMES * 0]


@pytest.fixture(scope="module")
def system(tmp_path_factory):
    rows = "".join(f"{i},{t},{y}\n" for i, (t, y) in enumerate(zip(TIMES, LEVELS, strict=True)))
    problem = load(tmp_path_factory.mktemp("many"), MODEL, f"ID,time,level\n{rows}")
    return hamiltonian(target_of(problem))


def trajectories(system, monkeypatch, threads):
    monkeypatch.setattr(CheapGradient, "threads", staticmethod(lambda *_: threads))
    start = TrajectoryStart(POINTS, POINTS[::-1], 0.003, 1.0, 9)
    return [x.tobytes() for x in system.leapfrog(0, plain_geometry(system), start)]


def test_the_pieces_add_up_to_the_closed_form(system, monkeypatch):
    def log_posterior(u):
        k, omega = jax.numpy.exp(u[:2])
        misses = (2 + omega * u[2:]) * jax.numpy.exp(-k * TIMES) - LEVELS
        return -50 * misses @ misses - 2 * ((u[:2] + 1) ** 2).sum() - u[2:] @ u[2:] / 2

    monkeypatch.setattr(CheapGradient, "threads", staticmethod(lambda *_: (2, 3)))
    exact = jax.jit(jax.vmap(jax.grad(log_posterior)))(POINTS)
    assert errors(cheap_gradient(system, POINTS, 0), np.asarray(exact)).max() < 3e-4


@pytest.mark.parametrize("threads", [(2, 1), (1, 2), (3, 5), (1, 100)])
def test_trajectories_have_the_bits_of_one_thread(system, monkeypatch, threads):
    assert trajectories(system, monkeypatch, threads) == trajectories(system, monkeypatch, (1, 1))


@pytest.mark.optimised
def test_chains_have_the_bits_of_one_core(system, monkeypatch):
    """This takes in the exact density, the interweaving and the tuning."""
    monkeypatch.setattr(kernel, "WORTH_WAKING", 1e-9)
    settings, found, density, users = Hmc(warmup=12, max_leapfrogs=4), [], system._each, set()

    def watched(function, blocks):
        return density(lambda x: users.add(threading.get_ident()) or function(x), blocks)

    monkeypatch.setattr(system.structure, "spread", watched)
    system.__init__(system.target)
    for cores in (1, 7):
        monkeypatch.setattr(CORES, "available", lambda n=cores: n)
        state = sampler.start(system.target, settings, 0, POINTS[:16].copy, 4).finish()
        found.append({k: x.tobytes() for k, (_, x) in sampler.result(state, settings, 4).items()})
    assert found[0] == found[1] and len(users) > 1
    assert len(np.unique(state.path.u[:, 0, 0])) > 3
    # Each part of the group has random numbers of its own.
    assert len(np.unique(state.info.step_size[-1])) == 16
    stepwise = (run := sampler.start(system.target, settings, 0, POINTS[:16].copy, 4)).initial
    while run.progress(stepwise) < 1:
        stepwise = run.advance(stepwise, 3)
    assert stepwise.path.u.tobytes() == state.path.u.tobytes()


def test_idle_threads_sleep(system, monkeypatch):
    trajectories(system, monkeypatch, (2, 4))
    time.sleep(0.05)
    others = time.process_time() - time.thread_time()
    time.sleep(0.2)
    assert time.process_time() - time.thread_time() - others < 0.02


def test_a_forked_process_gets_threads_of_its_own(system, monkeypatch):
    before = trajectories(system, monkeypatch, (2, 2))
    with warnings.catch_warnings(action="ignore"):  # JAX's, whose threads the child does not use
        child = os.fork()
    if not child:
        try:
            is_same = trajectories(system, monkeypatch, (2, 2)) == before
            os._exit(0 if is_same and len(os.listdir("/proc/self/task")) > 1 else 1)  # noqa: PTH208
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize(
    ("cores", "packs", "conditions", "seconds", "expected"),
    [
        (2, 2, 59, 3e-4, (2, 1)),
        (2, 1, 59, 3e-4, (1, 2)),
        (48, 2, 59, 3.05e-4, (2, 24)),
        (48, 32, 1, 3e-4, (32, 1)),
        (48, 2, 59, 3.5e-5, (2, 2)),
        (48, 2, 1, 2e-6, (1, 1)),
    ],
)
def test_only_work_that_repays_them_gets_threads(
    monkeypatch, cores, packs, conditions, seconds, expected
):
    monkeypatch.setattr(CORES, "available", lambda: cores)
    assert CheapGradient.threads(packs, conditions, seconds, 16) == expected


def test_midpoint_steps_are_near_the_others_and_heed_no_neighbour(system):
    u = POINTS[:16].copy()
    u[:, 0] = np.linspace(-6, 2, 16)
    coarse = plain_geometry(system)._replace(coarsening=np.full(ZONES, 6))

    def force(rows, midpoints):
        kick = TrajectoryStart(u[rows], 0 * u[rows], 2.0, 1.0, 0)
        return system.leapfrog(0, coarse._replace(midpoints=midpoints), kick).momentum

    rough, fine = force(slice(16), True), force(slice(16), False)
    misses = np.linalg.norm(rough - fine, axis=1) / np.linalg.norm(fine, axis=1)
    assert 1e-5 < misses.max() < 0.02
    for i in range(16):
        np.testing.assert_array_equal(force([i], True)[0], rough[i])


@pytest.mark.parametrize(("log_rate", "is_coarser"), [(-1, True), (3, False)])
def test_a_slow_solution_gets_fewer_steps_than_level_0(system, log_rate, is_coarser):
    u = POINTS.copy()
    u[:, 0] += log_rate + 1
    exact, plain = system.evaluate(u).log_likelihood, plain_geometry(system)
    geometry = system.coarsen_grid(u, exact, plain)
    assert (geometry.coarsening == 6).all() == is_coarser
    misses = system._cheap(u, 0, geometry) - exact
    assert not geometry.coarsening.any() or misses.std() < 0.1

"""Tempering against closed forms, and the invariance of its local move."""

import itertools

import numpy as np
import pytest
import targets
from jax.scipy.stats import norm
from scipy import stats

from udeuq.evaluation.convergence import convergence
from udeuq.inference.hamiltonian import Hamiltonian
from udeuq.inference.target import Chain
from udeuq.methods.tempering import ladder
from udeuq.methods.tempering import sampler as tempering
from udeuq.methods.tempering.explorer import Explorer
from udeuq.methods.tempering.settings import Tempering
from udeuq.runtime.mpi import World

# Runs are long, to keep the Monte Carlo error of the evidence well inside its tolerance.


@pytest.mark.long
def test_one_mode_of_a_mixture_leads_to_both_and_to_the_evidence():
    target, log_evidence = targets.mixture()
    found = targets.sample(tempering, target, Tempering(rounds=14), [-4, -4])
    assert np.mean(found["free"][:, 0] > 0) == pytest.approx(0.7, abs=0.05)
    assert found["log_evidence"][-1] == pytest.approx(log_evidence, abs=0.1)
    assert found["round_trips"][-1] > 100
    # The schedule has spread the barrier evenly.
    assert np.ptp(found["rejection_rate"]) < 0.1


def test_a_linear_model_has_its_closed_form_posterior_and_evidence():
    target, mean, covariance, log_evidence = targets.regression()
    found = targets.sample(tempering, target, Tempering(temperatures=48, rounds=13), [0, 0, 0])
    z = np.linalg.solve(np.linalg.cholesky(covariance), (found["free"] - mean).T)
    size = convergence(np.concatenate([z, z**2]).T[None]).ess_bulk
    assert size > 1000
    np.testing.assert_allclose(z.mean(axis=1), 0, atol=4 / np.sqrt(size))
    np.testing.assert_allclose(np.cov(z), np.eye(3), atol=4 * np.sqrt(2 / size))
    assert found["log_evidence"][-1] == pytest.approx(log_evidence, abs=0.1)


@pytest.mark.long
def test_failed_solves_have_zero_density_in_draws_and_evidence():
    target, log_evidence = targets.half_failing()
    found = targets.sample(tempering, target, Tempering(temperatures=4, rounds=14), [0.5])
    assert found["free"].min() >= 0
    assert found["log_evidence"][-1] == pytest.approx(log_evidence, abs=0.05)
    assert found["failure_rate"][0] == pytest.approx(0.5, abs=4 * 0.5 / 2**7)


OBSERVED, NOISE = np.array([1.0, -0.5]), 0.5
CURVED = targets.normal_prior_target(2, 1.0, lambda u: norm.logpdf(OBSERVED, u + u**3 / 3, NOISE))
BETAS = np.array([0, *[0.3, 1.0] * 400])


def invariance_p_value():
    """Draw from each tempered posterior exactly, move once, and test that the draws follow it.

    The coordinates are independent, so quadrature gives each one's distribution function.
    """
    grid, rng = np.linspace(-6, 6, 6001), np.random.default_rng(1)
    log_likelihood = stats.norm.logpdf(OBSERVED[:, None], grid + grid**3 / 3, NOISE)
    cdfs = {}
    for beta in set(BETAS):
        density = np.exp(beta * log_likelihood - grid**2 / 2)
        cdfs[beta] = (density.cumsum(1) - density / 2) / density.sum(1, keepdims=True)

    explorer = Explorer(CURVED, Tempering(temperatures=len(BETAS)), Chain(2, None, World()))
    tuning = explorer.first_tuning(explorer.system.evaluate(np.zeros((len(BETAS), 2))))
    tuning.geometry.matrix[:] = [[1.0, 0.0], [0.3, 0.8]]
    tuning.step_sizes[:], tuning.widths[:] = 0.8, 1
    before, after = np.empty((2, 20, len(BETAS), 2))
    for scan in range(len(before)):
        for beta, i in itertools.product(cdfs, range(2)):
            rows = beta == BETAS
            before[scan, rows, i] = np.interp(rng.random(rows.sum()), cdfs[beta][i], grid)
        points = explorer.system.evaluate(before[scan])
        after[scan] = explorer.explore(scan, points, BETAS, tuning, explorer.shares(tuning))[0].u
    assert (after != before).mean() > 0.3  # a kernel that stays put is invariant too
    return min(
        stats.kstest(np.interp(after[:, beta == BETAS, i].ravel(), grid, cdf[i]), "uniform").pvalue
        for beta, cdf in cdfs.items()
        for i in range(2)
    )


def test_the_explorer_keeps_the_target_of_each_temperature():
    assert invariance_p_value() > 0.005 / 6


def test_the_invariance_test_catches_a_planted_fault_in_the_accept_step(monkeypatch):
    right = Hamiltonian.evaluate

    def too_flat(self, u):
        points = right(self, u)
        return points._replace(log_likelihood=points.log_likelihood / 10)

    monkeypatch.setattr(Hamiltonian, "evaluate", too_flat)
    assert invariance_p_value() < 1e-6


def test_the_explorer_short_takes_fewer_steps_along_a_curved_ridge():
    ridge = targets.normal_prior_target(2, 1.0, lambda u: norm.logpdf(u[1:], u[0] ** 2, 0.03))
    gradients = {
        name: targets.sample(
            tempering, ridge, Tempering(temperatures=6, rounds=8, explorer=name), [0, 0]
        )["gradients"]
        for name in ("short", "hmc")
    }
    assert gradients["short"] < 0.8 * gradients["hmc"]


def test_round_trips_when_every_swap_succeeds():
    # Each of the n replicas then circles the ladder in 2n scans: one trip every second scan.
    size, replicas, headings, trips = 5, np.arange(5), np.full(5, ladder.NEW), []
    for scan in range(220):
        replicas = ladder.swap(replicas, np.ones(size - 1, bool), scan)
        headings, returned = ladder.travel(headings, replicas)
        trips.append(returned)
    assert sum(trips[20:]) == 100


def test_no_round_trips_across_a_pair_that_never_swaps():
    replicas, headings = np.arange(4), np.full(4, ladder.NEW)
    for scan in range(50):
        replicas = ladder.swap(replicas, np.array([True, False, True]), scan)
        headings, returned = ladder.travel(headings, replicas)
        assert not returned

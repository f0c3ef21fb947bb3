"""Importance sampling with a noisy estimate of a known density."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

from udeuq.methods.hmc.importance import Correction, weights

EXACT = stats.multivariate_normal([1, -2], [[1, 0.6], [0.6, 0.5]])
ALONE = SimpleNamespace(rank=0, size=1, allgather=lambda x: [x])


def noisy(points):
    """Unbiased, with a variance of 1/2 on the log scale, and seeded by each point's bits."""
    noise = [np.random.default_rng(x.view(np.uint64)).normal(-0.25, 0.5**0.5) for x in points]
    return EXACT.logpdf(points) + np.array(noise)


def correction(shift, scale, exact=noisy, most=6000, count=500):
    proposal = stats.multivariate_normal(EXACT.mean + shift, EXACT.cov * scale**2)
    draws = proposal.rvs(3000, np.random.default_rng(1))

    def with_lineages(points):
        return exact(points), (1000 * points).astype("i4")

    return Correction(draws, proposal.logpdf(draws), np.arange(3000), with_lineages, 5, most, count)


@pytest.mark.parametrize(("shift", "scale", "adapts"), [(0.3, 1.2, False), (3, 0.3, True)])
def test_the_draws_follow_the_exact_density(shift, scale, adapts):
    own = correction(shift, scale)
    state = own.run(ALONE).finish()
    assert own.suffice(weights(state))
    assert weights(state).adapted == adapts
    standard = np.linalg.solve(
        np.linalg.cholesky(EXACT.cov),
        (state.points[replace(own, count=2000).resample(state)] - EXACT.mean).T,
    )
    # The weights are worth at least 400 draws.
    np.testing.assert_allclose(standard.mean(axis=1), 0, atol=3.5 / 20)
    np.testing.assert_allclose(np.cov(standard), np.eye(2), atol=3.5 * 2**0.5 / 20)


def test_weights_that_stay_uneven_do_not_suffice():
    own = correction(0, 1, lambda x: 12 * noisy(x), most=1000)
    state = own.run(ALONE).finish()
    assert state.done == 1000
    assert not own.suffice(weights(state))


def test_more_draws_are_weighed_if_more_are_kept():
    own = correction(0.3, 1.2, count=1200)
    state = own.run(ALONE).finish()
    assert weights(state).size >= 960
    assert len(own.resample(state)) == 1200


@pytest.mark.parametrize("shift", [0.3, 3])
def test_weighing_goes_on_with_later_draws_and_keeps_each_lineage(shift):
    first = correction(shift, 1.2 - 0.3 * shift)
    start = first.run(ALONE).finish()
    later = replace(first, places=first.places + 3000)
    state = later.further(start, 3, ALONE).finish()
    assert state.done == start.done + 600
    assert weights(state).size > weights(start).size + 100
    np.testing.assert_array_equal(state.exact[: start.done], start.exact)
    np.testing.assert_array_equal(state.lineages, (1000 * state.points).astype("i4"))
    assert weights(state).adapted or (state.order[start.done :] >= 3000).all()


def test_no_bit_depends_on_the_slices():
    run = correction(3, 0.3).run(ALONE)
    state = run.initial
    while run.progress(state) < 1:
        state = run.advance(state, 77)
    for ours, theirs in zip(state, run.finish(), strict=True):
        np.testing.assert_array_equal(ours, theirs)

"""Predictive bands, against the exact mixture of the draws' distributions."""

import numpy as np
import pytest
from scipy import stats

from udeuq.evaluation.bands import QUANTILES
from udeuq.results.predictive import FEW_SAMPLES, NOISE_SAMPLES, poisson_quantiles, with_noise

LEVELS = np.array([*QUANTILES.values()])
# By family, its arguments from a centre and a factor, and the same distribution in SciPy.
CASES = {
    "normal": lambda m, s: ([m, 5 * s], stats.norm(m, 5 * s)),
    "lognormal": lambda m, s: ([np.log(m), s / 3], stats.lognorm(s / 3, scale=m)),
    "loglaplace": lambda m, s: ([np.log(m), s / 9], stats.loglaplace(9 / s, scale=m)),
    "student_t": lambda m, s: ([5 * s, m, 5 * s], stats.t(5 * s, m, 5 * s)),
    "gamma": lambda m, s: ([5 * s, 5 * s / m], stats.gamma(5 * s, scale=m / 5 / s)),
    "exponential": lambda m, s: ([1 / m], stats.expon(scale=m)),
    "weibull": lambda m, s: ([3 * s, m], stats.weibull_min(3 * s, scale=m)),
    "poisson": lambda m, s: ([m], stats.poisson(m)),
    "negbin": lambda m, s: ([m, 2 * s], stats.nbinom(2 * s, 2 * s / (2 * s + m))),
    "correlated normal": lambda m, s: ([m, 3 * s, 4 * s, s], stats.norm(m, 5 * s)),
    # The shapes of these two change with time, so their noise is random.
    "negbin_ratio": lambda m, s: ([m, 1 + s], stats.nbinom(m / s, 1 / (1 + s))),
    "gamma with a rate": lambda m, s: ([m * s, s], stats.gamma(m * s, scale=1 / s)),
}


def case(name, draws=500):
    """Return arguments at times that range from small to large, and from noisy to uncertain."""
    rng = np.random.default_rng(1)
    sizes, spreads = np.repeat([0.3, 5, 40, 3000], 3), np.tile([0.01, 0.2, 1], 4)
    centres = sizes * np.exp(spreads * rng.normal(size=(draws, 12)))
    return CASES[name](centres, rng.lognormal(0, 0.25, (draws, 1)) + 0 * centres)


@pytest.mark.parametrize("samples", [FEW_SAMPLES, NOISE_SAMPLES])
@pytest.mark.parametrize("name", CASES)
def test_a_band_is_as_accurate_as_so_many_random_values(name, samples):
    args, exact = case(name)
    mean, *quantiles = with_noise(name.removesuffix(" with a rate"), args, 1, samples).T
    is_count = isinstance(exact.dist, stats.rv_discrete)
    values = np.round(quantiles) if is_count else np.array(quantiles)
    under, up_to = (exact.cdf(values[:, None] - x).mean(axis=1).T for x in (is_count, 0))
    errors = (np.clip(LEVELS, under, up_to) - LEVELS) / np.sqrt(LEVELS * (1 - LEVELS) / samples)
    is_random = name in ("negbin_ratio", "gamma with a rate")
    assert np.sqrt(np.mean(errors**2)) < (1.5 if is_random else 1) and np.abs(errors).max() < 4
    allowed = 4 * np.sqrt(exact.var().mean(axis=0) / samples) if is_random else 1e-9 * mean
    assert (np.abs(mean - exact.mean().mean(axis=0)) < allowed).all()


@pytest.mark.parametrize("name", ["lognormal", "negbin", "negbin_ratio"])
def test_invalid_draws_are_left_out(name):
    args, _ = case(name)
    sound = with_noise(name, [x[::2] for x in args], 1)
    args[0][1::4], args[1][3::4], args[0][:, 4] = np.nan, -1, np.nan
    found = with_noise(name, args, 1)
    assert np.isnan(found[4]).all()
    widths = np.ptp(sound[6:], axis=1, keepdims=True)
    assert (np.abs(found[6:] - sound[6:]) < 0.08 * widths).all()


def test_the_quick_poisson_quantiles_are_seldom_off_and_never_by_more_than_a_count():
    rng = np.random.default_rng(1)
    levels, means = rng.random(2000), np.exp(rng.uniform(-12, 12, (5, 2000)))
    off = poisson_quantiles(levels, means) - stats.poisson.ppf(levels, means)
    assert np.abs(off).max() <= 1 and np.mean(off != 0) < 0.002

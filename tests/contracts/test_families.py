"""What every registered family must do, and a toy that is registered only here."""

import math
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from problems import DECAY, load
from scipy import integrate, linalg, special, stats
from toys.family import FAMILY as TOY

from udeuq.model.distributions import Distribution, sample
from udeuq.model.families import FAMILIES

ALL = FAMILIES | {"logistic": TOY}
CASES = {
    "normal": ((1.0, 2.0), stats.norm(1, 2)),
    "lognormal": ((0.5, 0.7), stats.lognorm(0.7, scale=math.exp(0.5))),
    "laplace": ((-1.0, 0.5), stats.laplace(-1, 0.5)),
    "loglaplace": ((0.3, 0.5), stats.loglaplace(2, scale=np.exp(0.3))),
    "student_t": ((4.0, 1.0, 2.0), stats.t(4, 1, 2)),
    "cauchy": ((1.0, 3.0), stats.cauchy(1, 3)),
    "uniform": ((2.0, 5.0), stats.uniform(2, 3)),
    "loguniform": ((0.01, 10.0), stats.loguniform(0.01, 10)),
    "exponential": ((5.0,), stats.expon(scale=0.2)),
    "gamma": ((3.0, 2.0), stats.gamma(3, scale=0.5)),
    "beta": ((2.0, 5.0), stats.beta(2, 5)),
    "poisson": ((6.5,), stats.poisson(6.5)),
    # Mean 6 and variance 6 + 6² / 2; then mean 6 and variance 4 × 6.
    "negbin": ((6.0, 2.0), stats.nbinom(2, 0.25)),
    "negbin_ratio": ((6.0, 4.0), stats.nbinom(2, 0.25)),
    "weibull": ((1.7, 3.0), stats.weibull_min(1.7, scale=3)),
    "binomial": ((40.0, 0.3), stats.binom(40, 0.3)),
    "beta_binomial": ((40.0, 0.3, 5.0), stats.betabinom(40, 1.5, 3.5)),
}


class RoundedNormal(stats.rv_discrete):
    def _sf(self, k, mean, sd):
        return stats.norm.sf(np.floor(k) + 0.5, mean, sd)

    def _cdf(self, k, mean, sd):
        return stats.norm.cdf(np.floor(k) + 0.5, mean, sd)

    def _pmf(self, k, mean, sd):
        return np.where(k > 0, self._sf(k - 1, mean, sd), 1) - self._sf(k, mean, sd)

    def _stats(self, mean, sd):
        counts = np.arange(1000)
        masses = self._pmf(counts, mean, sd)
        return masses @ counts, masses @ (counts - masses @ counts) ** 2, None, None


rounded_normal = RoundedNormal(name="rounded_normal")


def scipy_of(family, *args):
    """SciPy's distribution at any arguments. A family without closed forms names its own."""
    return {
        "normal": stats.norm,
        "lognormal": lambda mean, sd: stats.lognorm(sd, scale=np.exp(mean)),
        "uniform": lambda low, high: stats.uniform(low, high - low),
        "loguniform": stats.loguniform,
        "exponential": lambda rate: stats.expon(scale=1 / rate),
        "gamma": lambda shape, rate: stats.gamma(shape, scale=1 / rate),
        "beta": stats.beta,
        "weibull": lambda shape, scale: stats.weibull_min(shape, scale=scale),
        "binomial": lambda n, p: stats.binom(round(n), p),
        "beta_binomial": lambda n, p, size: stats.betabinom(round(n), p * size, (1 - p) * size),
        "poisson": stats.poisson,
        "negbin": lambda mean, size: stats.nbinom(size, size / (size + mean)),
        "negbin_ratio": lambda mean, d: stats.nbinom(mean / (d - 1), 1 / d),
        "rounded_normal": rounded_normal,
    }.get(family, lambda *x: (own := ALL[family].scipy(*x))[0](*own[1:]))(*args)


def plain_arguments(family):
    own = {"uniform": (0.1, 6.0), "loguniform": (0.1, 6.0), "student_t": (4.0, 1.0, 2.0)}
    own["negbin_outliers"] = (1.5, 2.5, 0.2)
    own |= {"binomial": (9.0, 0.3), "beta_binomial": (9.0, 0.3, 2.5)}
    return own.get(family, (1.5, 2.5, 3.5, 4.5)[: len(ALL[family].arguments)])


CASES |= {x: (plain_arguments(x), scipy_of(x, *plain_arguments(x))) for x in ALL if x not in CASES}
CONTINUOUS = [name for name, family in ALL.items() if not family.counts]
SHARES = np.array([1e-6, 0.01, 0.3, 0.5, 0.9, 0.999999])


@pytest.fixture(autouse=True, scope="module")
def toy():
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(FAMILIES, "logistic", TOY)
        yield


def test_outliers_are_a_mixture_of_two_negative_binomials():
    y, args = np.arange(3000), (6.0, 20.0, 0.1)
    exact = 0.9 * stats.nbinom.pmf(y, 20, 20 / 26) + 0.1 * stats.nbinom.pmf(y, 0.3, 0.3 / 6.3)
    np.testing.assert_allclose(np.exp(log_density("negbin_outliers", y, *args)), exact, rtol=1e-9)
    own = FAMILIES["negbin_outliers"]
    assert own.ppf(SHARES, *args).tolist() == np.searchsorted(exact.cumsum(), SHARES).tolist()
    assert own.moments(*args) == pytest.approx((6, exact @ (y - 6) ** 2))


@pytest.mark.parametrize(("mean", "sd"), [(0.2, 0.4), (500, 2), (2, 3.1), (40, 25)])
def test_a_rounded_normal_has_the_moments_of_its_counts(mean, sd):
    exact = rounded_normal(mean, sd).stats("mv")
    assert FAMILIES["rounded_normal"].moments(mean, sd) == pytest.approx(exact, rel=1e-4)


@pytest.mark.parametrize("y", [20, 23, 24, 25, 40, 1000])
def test_a_rounded_normal_keeps_its_digits_far_in_the_tail(y):
    near, far = stats.norm.logsf([y - 0.5, y + 0.5], 1.5, 2.5)
    exact = near + np.log(-np.expm1(far - near))
    assert log_density("rounded_normal", y, 1.5, 2.5) == pytest.approx(exact, rel=1e-12)


def log_density(family, y, *args):
    return np.array(jax.jit(FAMILIES[family].log_density)(np.asarray(y, float), *args))


@pytest.mark.parametrize("family", CASES)
def test_the_density_integrates_to_one(family):
    args, exact = CASES[family]
    if ALL[family].counts:
        total = np.exp(log_density(family, np.arange(1000), *args)).sum()
    else:
        edges = exact.ppf(stats.norm.cdf(np.linspace(-6, 6, 201)))
        y = np.linspace(edges[:-1], edges[1:], 41)
        total = integrate.simpson(np.exp(log_density(family, y, *args)), x=y, axis=0).sum()
    assert total == pytest.approx(1, abs=1e-7)


@pytest.mark.parametrize("family", [x for x in CASES if "uniform" not in x])
def test_the_curvature_is_about_the_fisher_information(family):
    args, exact = CASES[family]
    y = exact.ppf((np.arange(2000) + 0.5) / 2000).astype(float)
    steps = 1e-5 * np.eye(len(args))
    logs = [[log_density(family, y, *(args + h)) for h in x] for x in (steps, -steps)]
    scores = np.subtract(*logs) / 2e-5
    rows = jax.jit(ALL[family].curvature)(y, *(np.full(len(y), x) for x in args))
    root = np.array([[np.broadcast_to(x, y.shape) for x in row] for row in rows])
    if ALL[family].has_trials:  # which are never estimated
        root, scores = root[:, 1:], scores[1:]
    ratios = linalg.eigvalsh(np.einsum("kay,kby->ab", root, root), scores @ scores.T)
    # Reweighting overstates it for heavy tails, and the shape of those is partly their scale.
    assert 0.5 < ratios.min() <= ratios.max() < 5


@pytest.mark.parametrize("family", CASES)
def test_censored_values_are_scored_by_the_distribution_function(family):
    args = np.array(plain_arguments(family))
    limits = np.array([0.3, 0.8] if ALL[family].domain[1] == 1 else [0.5, 3.0]).repeat(2)
    above = np.array([False, True] * 2)

    def exact(x):
        whole = scipy_of(family, *x)
        return np.where(above, whole.logsf(limits), whole.logcdf(limits - 1e-11))

    def ours(x):
        return ALL[family].log_tail(limits, above, *(jnp.full(4, each) for each in x))

    values, slopes = jax.jit(lambda x: (ours(x), jax.jacfwd(ours)(x)))(args)
    np.testing.assert_allclose(values, exact(args), rtol=1e-8)
    differences = [(exact(args + h) - exact(args - h)) / 2e-5 for h in 1e-5 * np.eye(len(args))]
    np.testing.assert_allclose(slopes.T, differences, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("family", CASES)
def test_quantiles_and_moments_are_scipys(family):
    args, exact = CASES[family]
    np.testing.assert_allclose(ALL[family].ppf(SHARES, *args), exact.ppf(SHARES), rtol=1e-9)
    np.testing.assert_allclose(ALL[family].moments(*args), exact.stats("mv"), rtol=1e-12)
    assert all(ALL[family].admits(y) for y in exact.ppf(SHARES))


@pytest.mark.parametrize("family", CONTINUOUS)
@pytest.mark.parametrize(("first", "gap"), [(0.01, 0.01), (0.4, 3), (3, 0.2)])
def test_distribution_functions_hold_on_the_whole_line(family, first, gap):
    args = (first + gap * np.arange(3))[: len(ALL[family].arguments)]
    ours, theirs, q = ALL[family], scipy_of(family, *args), np.array([1e-9, 0.3, 0.8, 1 - 1e-9])
    points = np.array([-np.inf, -1, 0, *theirs.ppf(q), np.inf])
    assert ours.ppf(q, *args) == pytest.approx(theirs.ppf(q), rel=1e-6)
    assert ours.isf(q, *args) == pytest.approx(theirs.isf(q), rel=1e-6)
    np.testing.assert_allclose(ours.cdf(points, *args), theirs.cdf(points), atol=1e-9)
    np.testing.assert_allclose(ours.sf(points, *args), theirs.sf(points), atol=1e-9)


@pytest.mark.parametrize("family", CASES)
@given(centre=st.floats(0.05, 0.95))
def test_recentred_noise_has_that_centre_and_keeps_its_own(family, centre):
    own, args = ALL[family], list(CASES[family][0])
    assert own.centre(*own.recentred(centre, *args)) == pytest.approx(centre)
    assert own.recentred(own.centre(*args), *args) == pytest.approx(args)


@pytest.mark.parametrize("family", CASES)
def test_the_centre_depends_on_all_arguments_but_the_noise(family):
    own, args = ALL[family], np.array(CASES[family][0])
    still = [own.centre(*(args + step)) == own.centre(*args) for step in np.eye(len(args))]
    assert still == [name in own.noise for name in own.arguments]


@pytest.mark.parametrize("family", CASES)
def test_log_densities_keep_every_constant(family):
    args, exact = CASES[family]
    y = exact.ppf(SHARES)
    wanted = exact.logpmf(y) if FAMILIES[family].counts else exact.logpdf(y)
    np.testing.assert_allclose(log_density(family, y, *args), wanted, rtol=1e-10, atol=1e-12)
    assert FAMILIES[family].support(*args) == exact.support()


@pytest.mark.parametrize("family", ["binomial", "beta_binomial"])
def test_successes_at_the_edges_of_their_range(family):
    size = (5.0,) * (family == "beta_binomial")
    certain = log_density(
        family,
        [0, 0, 0, 9, 9],
        np.array([0, 9, 9, 9, 9.0]),
        np.array([0.3, 0, -1e-8, 1, 1 + 1e-8]),
        *size,
    )
    np.testing.assert_allclose(certain, 0, atol=1e-9)
    surprises = log_density(family, [1, 8], 9.0, np.array([0, 1.0]), *size)
    assert np.isfinite(surprises).all() and (surprises < -20).all()
    assert log_density(family, 10, 9.0, 0.5, *size) == -np.inf
    assert np.isnan(log_density(family, 9, 9.0, 1.01, *size))
    draws = sample(family, [[0, 9, 9, 9], [0.5, 0, 1, 1.01], *size], np.random.default_rng(0))
    np.testing.assert_array_equal(draws, [0, 0, 9, np.nan])


def test_a_beta_binomial_keeps_its_digits_in_its_limits():
    own, y = FAMILIES["beta_binomial"], np.arange(0.0, 301, 50)
    np.testing.assert_allclose(
        log_density("beta_binomial", y, 300.0, 0.4, 1e15),
        stats.binom.logpmf(y, 300, 0.4),
        rtol=1e-9,
    )
    assert own.ppf(SHARES, 300, 0.4, 1e15).tolist() == stats.binom.ppf(SHARES, 300, 0.4).tolist()
    far = special.logsumexp(stats.betabinom.logpmf(np.arange(251, 301), 300, 40, 360))
    assert own.log_tail(np.array(250.0), np.array(True), 300.0, 0.1, 400.0) == pytest.approx(far)
    for n, p in ((300, 0.9), (50_000, 1e-4), (50_000, 0.3)):
        masses = stats.betabinom.pmf(np.arange(n + 1), n, 50 * p, 50 * (1 - p))
        exact = np.searchsorted(masses.cumsum(), SHARES)
        np.testing.assert_allclose(own.ppf(SHARES, n, p, 50), exact, rtol=2e-3)


@pytest.mark.parametrize("family", CASES)
def test_draws_follow_the_distribution(family):
    args, exact = CASES[family]
    draws = sample(family, [np.full(20_000, x) for x in args], np.random.default_rng(1))
    y = exact.ppf(np.linspace(0.02, 0.98, 25))
    # Dvoretzky-Kiefer-Wolfowitz: a right sampler passes with probability 0.9993.
    assert np.abs((draws[:, None] <= y).mean(0) - exact.cdf(y)).max() < 2 / math.sqrt(20_000)
    mean, variance = ALL[family].moments(*args)
    if np.isfinite(variance):
        assert abs(draws.mean() - mean) < 4 * math.sqrt(variance / 20_000)


@pytest.mark.parametrize("family", CASES)
def test_an_invalid_last_argument_neither_scores_nor_draws(family):
    args, exact = CASES[family]
    wrong = (*args[:-1], math.nan if len(args) == 1 and ALL[family].counts else -1.0)
    assert not np.isfinite(log_density(family, exact.median(), *wrong))
    draws = sample(family, list(np.transpose([args, wrong])), np.random.default_rng(1))
    assert list(np.isnan(draws)) == [False, True]


@pytest.mark.parametrize("family", ["uniform", "loguniform", "exponential", "gamma", "beta"])
def test_values_outside_the_support_are_impossible(family):
    assert log_density(family, -0.5, *CASES[family][0]) == -np.inf


@pytest.mark.parametrize("size", [1e-3, 50, 9_999, 10_001, 1e6, 1e12, 1e18])
def test_negbin_keeps_its_digits_towards_the_poisson_limit(size):
    y, mean = 300, 280.0
    rising = math.fsum(math.log1p(i / size) for i in range(y))
    exact = rising + y * math.log(mean) - (size + y) * math.log1p(mean / size) - math.lgamma(y + 1)
    assert log_density("negbin", y, mean, size) == pytest.approx(exact, abs=1e-9)


@pytest.mark.parametrize(("family", "limit"), [("negbin", math.inf), ("negbin_ratio", 1.0)])
def test_negbins_end_in_the_poisson(family, limit):
    value, slopes = jax.jit(jax.value_and_grad(FAMILIES[family].log_density, (1, 2)))(
        7.0, 5.0, limit
    )
    assert value == pytest.approx(stats.poisson.logpmf(7, 5), abs=1e-10)
    assert slopes[0] == pytest.approx(7 / 5 - 1) and np.isfinite(slopes[1])


@pytest.mark.parametrize("family", ["poisson", "negbin", "negbin_ratio"])
def test_a_count_mean_of_zero_or_just_below_scores_finitely(family):
    found = log_density(family, [[0], [3]], np.array([[0, -1e-8]]), *CASES[family][0][1:])
    np.testing.assert_allclose(found[0], 0, atol=1e-10)
    assert np.isfinite(found[1]).all() and (found[1] < -20).all()


@pytest.mark.parametrize(("low", "high"), [(-1, 2), (0, math.inf), (30, 31), (-math.inf, -30)])
def test_truncation_holds_even_far_in_a_tail(low, high):
    truncated = Distribution("normal", (0.0, 1.0), low, high)
    np.testing.assert_allclose(
        truncated.quantile(SHARES), stats.truncnorm(low, high).ppf(SHARES), rtol=1e-8
    )
    inside = truncated.quantile(0.5)
    mass = stats.norm.pdf(inside) / stats.truncnorm(low, high).pdf(inside)
    assert truncated.mass == pytest.approx(mass, rel=1e-9, abs=0)


def test_a_toy_family_serves_as_prior_and_observable(tmp_path):
    model = DECAY.replace("lognormal(0, 1)", "logistic(1, 2)").replace("normal(y", "logistic(y")
    problem = load(tmp_path, model, "time,y\n1,0.7\n2,<0.3\n")
    first, second = (stats.logistic(2 * math.exp(-0.9 * t), 0.1) for t in (1, 2))
    exact = first.logpdf(0.7) + second.logcdf(0.3)
    assert problem.log_likelihood([0.9]) == pytest.approx(exact, abs=1e-4)
    assert problem.log_prior([0.9]) == pytest.approx(stats.logistic(1, 2).logpdf(0.9))


def test_the_common_families_need_neither_jax_nor_scipy_stats():
    script = """if True:
        import sys, numpy as np, udeuq.model.load
        from udeuq.model.distributions import FAMILIES, Distribution, sample
        assert "scipy" not in sys.modules
        for name in sys.argv[1:]:
            family = FAMILIES[name]
            args = (1.5, 2.5)[: len(family.arguments)]
            sample(name, [np.full(2, x) for x in args], np.random.default_rng(0))
            family.ppf(0.3, *args), family.moments(*args)
            if not family.counts:
                Distribution(name, args, 0.7, 2).quantile(0.3)
        assert not {"jax", "scipy.stats"} & sys.modules.keys()
    """
    common = "normal lognormal uniform loguniform exponential gamma beta poisson negbin"
    subprocess.run([sys.executable, "-c", script, *common.split()], check=True)

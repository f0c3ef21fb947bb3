"""Errors that persist, against the multivariate normal and a brute-force filter."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from grid_filter import grid_terms, simulate
from numpy.testing import assert_allclose
from problems import load, model_of
from scipy import stats

from udeuq.data.observations import collect
from udeuq.engines.cheap.kernel import CheapGradient
from udeuq.errors import InputError
from udeuq.model.families import FAMILIES
from udeuq.problem.build import build_target
from udeuq.problem.correlated.filter import left_out_arguments, run_filter
from udeuq.problem.correlated.simulation import at_quantiles, gaps_before, sample_series
from udeuq.results.error_forecast import ErrorForecast

MODEL = """\
constants: {dose: 2}
states: {y: dose}
parameters: {k: {prior: "lognormal(0, 1)"}}
equations: {y: -k * y}
observables: {y: "normal(y, 0.1)", z: "lognormal(log(y), 0.2)", w: "normal(y, 0.3)"}
conditions: {low: {dose: 1}, high: {dose: 3}}
process: {correlated_errors: [y, z]}
"""
# Uneven times, replicates at one time, and series of unequal lengths.
TIMES = {"low": np.array([0.2, 0.5, 0.5, 1.4, 3.0]), "high": np.array([0.1, 1.0, 1.1])}
DOSES, SDS = {"low": 1, "high": 3}, {"y": 0.1, "z": 0.2}
K, ERRORS = 0.7, {"y": (0.3, 1.5), "z": (0.4, 0.6)}
POINT = np.log([K, *ERRORS["y"], *ERRORS["z"]])


def covariance(times, size, memory, sd=0.0):
    return size**2 * np.exp(-np.abs(times[:, None] - times) / memory) + sd**2 * np.eye(len(times))


@pytest.fixture(scope="module")
def problem(tmp_path_factory):
    rng = np.random.default_rng(1)
    lines = [
        f"{t},{label},{','.join(str(x) for x in rng.uniform(0.3, 2, 3))}\n"
        for label, times in TIMES.items()
        for t in times
    ]
    table = "time,condition,y,z,w\n" + "".join(lines)
    return load(tmp_path_factory.mktemp("errors"), MODEL, table, solver={"rtol": 1e-10})


def series(problem, name, label):
    rows = problem._observations
    return rows.value[(rows.observable == "yzw".index(name)) & (rows.condition == (label != "low"))]


def exact(problem, u):
    k, *errors = np.exp(u)
    total = 0.0
    for label, times in TIMES.items():
        mean = DOSES[label] * np.exp(-k * times)
        y, z, w = (series(problem, name, label) for name in "yzw")
        total += stats.multivariate_normal.logpdf(y, mean, covariance(times, *errors[:2], 0.1))
        of_logs = covariance(times, *errors[2:], 0.2)
        total += stats.multivariate_normal.logpdf(np.log(z), np.log(mean), of_logs)
        total += stats.norm.logpdf(w, mean, 0.3).sum() - np.log(z).sum()
    return total


def test_the_likelihood_and_its_gradients_are_the_multivariate_normals(problem):
    names = ["k", "y_error_size", "y_error_time", "z_error_size", "z_error_time"]
    assert list(problem.constrain(POINT)) == names
    value, gradient = jax.jit(jax.value_and_grad(problem.log_likelihood))(POINT)
    assert_allclose(value, exact(problem, POINT), rtol=1e-8)
    slopes = [exact(problem, POINT + x) - exact(problem, POINT - x) for x in 1e-5 * np.eye(5)]
    assert_allclose(gradient, np.array(slopes) / 2e-5, rtol=1e-5)

    rows = problem._observations
    target = build_target(problem._system, rows)
    expansion = jax.jit(target.scoring.expand)(POINT, rows.value, np.ones(len(rows), bool), None)
    assert_allclose(expansion.gradient, -gradient, rtol=1e-5)
    information = 0.0
    for label, times in TIMES.items():
        slope = -K * times * DOSES[label] * np.exp(-K * times)
        for name, x in (("y", slope), ("z", -K * times)):
            information += x @ np.linalg.solve(covariance(times, *ERRORS[name], SDS[name]), x)
        information += slope @ slope / 0.3**2
    assert_allclose(expansion.curvature[0, 0], information, rtol=1e-5)
    assert target.noise.is_noise.tolist() == [False, *[True] * 4]
    assert isinstance(target.structure.cheap_gradient(), CheapGradient)


def test_a_forecast_is_the_conditional_normal(problem):
    errors = ErrorForecast(problem._system, problem._observations, np.tile(POINT, (4000, 1)))
    later = np.array([3.5, 2.0, 4.0])  # the second is within the series of `low`
    args = [np.full((4000, 2, 3), x) for x in (0.0, 0.1, *ERRORS["y"])]
    drawn = errors.sample("y", args, later, np.random.default_rng(1))
    for i, (label, times) in enumerate(TIMES.items()):
        whole, n = covariance(np.append(times, later), *ERRORS["y"], 0.1), len(times)
        residuals = series(problem, "y", label) - DOSES[label] * np.exp(-K * times)
        ahead = later > times[-1]
        gain = np.linalg.solve(whole[:n, :n], whole[:n, n:]).T * ahead[:, None]
        spread = (whole[n:, n:] - gain @ whole[:n, n:]) * (ahead[:, None] == ahead)
        mean, sd, size, _ = (x[0] for x in errors.at("y", [x[:, i] for x in args], i, later))
        assert_allclose(mean, gain @ residuals, atol=1e-8)
        assert_allclose(sd**2 + size**2, np.diag(spread))
        assert_allclose(drawn[:, i].mean(axis=0), mean, atol=0.02)
        assert_allclose(np.cov(drawn[:, i].T), spread, atol=0.008)


def test_each_held_out_row_is_forecast_from_the_fitted_rows_alone(problem):
    errors = ErrorForecast(problem._system, problem._observations, POINT[None])
    later = collect({"time": [3.2, 3.3], "value": [0.9, -0.2]}, "0", "")
    terms = errors.log_densities(problem._system, later, POINT[None])
    fitted = series(problem, "y", "low")

    def joint(times, y):
        spread = covariance(times, *ERRORS["y"], 0.1)
        return stats.multivariate_normal.logpdf(y, np.exp(-K * times), spread)

    pairs = zip(later.time, later.value, strict=True)
    wanted = np.array([joint(np.append(TIMES["low"], t), np.append(fitted, y)) for t, y in pairs])
    assert_allclose(terms[0], wanted - joint(TIMES["low"], fitted), rtol=1e-7)


def test_a_row_left_out_has_the_conditional_normal():
    times, y = TIMES["low"], np.array([0.3, 0.1, 0.5, -0.4, 0.2])
    rows, family = collect({"time": times, "value": y}, "0", ""), FAMILIES["correlated normal"]
    args = [np.full(5, x) for x in (0.0, 0.1, 0.3, 1.5)]
    terms = jax.jit(lambda: family.log_density(y, *left_out_arguments(family, rows, y, args)))()
    precision = np.linalg.inv(covariance(times, 0.3, 1.5, 0.1))
    variances = 1 / np.diag(precision)
    assert_allclose(terms, stats.norm.logpdf(variances * (precision @ y), 0, np.sqrt(variances)))


WAVE = np.exp(np.sin(np.arange(30) / 3))
LONG = pytest.mark.long


@pytest.mark.parametrize(
    ("family", "args", "censored", "tolerance"),
    [
        ("poisson", (500 * WAVE,), False, 0.01),
        ("negbin", (2 * WAVE, 3), False, 0.05),
        ("student_t", (4, WAVE, 0.15), False, 0.2),
        ("lognormal", (np.log(WAVE), 0.2), True, 0.1),
        ("poisson", (20 * WAVE,), True, 0.1),
        pytest.param("negbin", (20 * WAVE, 10), True, 0.1, marks=LONG),
        pytest.param("weibull", (4, WAVE), True, 0.1, marks=LONG),
        pytest.param("binomial", (np.arange(30.0) * 7, WAVE / 4), False, 0.1, marks=LONG),
        pytest.param("binomial", (60.0, WAVE / 4), True, 0.1, marks=LONG),
        pytest.param("beta_binomial", (60.0, WAVE / 4, 30), True, 0.1, marks=LONG),
        pytest.param("negbin_ratio", (20 * WAVE, 3), False, 0.1, marks=LONG),
        pytest.param("gamma", (10, 10 / WAVE), True, 0.1, marks=LONG),
        pytest.param("exponential", (1 / WAVE,), False, 0.1, marks=LONG),
        pytest.param("rayleigh", (WAVE,), False, 0.1, marks=LONG),
        pytest.param("beta", (10 * WAVE, 20), False, 0.1, marks=LONG),
        pytest.param("loglaplace", (np.log(WAVE), 0.15), False, 0.4, marks=LONG),
    ],
)
def test_other_rows_match_a_grid_filter(family, args, censored, tolerance):
    times, args = np.arange(30.0), [x + 0.0 * WAVE for x in args]
    y = simulate(family, args, times, 0.5, 4.5, np.random.default_rng(1))
    low, high = np.sort(y)[[5, -4]] if censored else (-np.inf, np.inf)
    censoring, y = (y > high) * 1 - (y < low), np.clip(y, low, high)
    rows = collect({"time": times, "value": y, "censoring": censoring}, "0", "")

    def total(size):
        given = [*map(jnp.asarray, args), size, 4.5]
        return run_filter(FAMILIES[f"correlated {family}"], rows, y, given).terms.sum()

    value, slope = jax.jit(jax.value_and_grad(total))(0.5)
    grid = [grid_terms(family, args, times, y, x, 4.5, censoring, 801).sum() for x in (0.49, 0.51)]
    assert value == pytest.approx(np.mean(grid), abs=tolerance)
    assert slope == pytest.approx(np.diff(grid)[0] / 0.02, abs=10 * tolerance)


def test_made_up_data_have_the_covariance_and_the_moments():
    times, rng = np.array([0, 0.5, 0.5, 2, 0, 1]), np.random.default_rng(1)
    condition = np.array([0, 0, 0, 0, 1, 1])
    gaps = gaps_before(collect({"time": times, "condition": condition, "value": times}, "0", ""))
    args = [np.full((5000, 6), x) for x in (1.0, 0.2, 0.5, 1.5)]
    wanted = covariance(times, 0.5, 1.5, 0.2) * (condition[:, None] == condition)
    for drawn in (
        sample_series("correlated lognormal", args, gaps, rng),
        at_quantiles("correlated lognormal", args, gaps, rng.random((5000, 6))),
    ):
        assert_allclose(np.cov(np.log(drawn).T), wanted, atol=0.02)
    moments = FAMILIES["correlated lognormal"].moments(*(x[0, :1] for x in args))
    assert_allclose(np.ravel(moments), stats.lognorm(np.hypot(0.2, 0.5), scale=np.e).stats())


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[y, z]", "[y, zz]", "'zz' is no observable"),
        ("normal(y, 0.1)", "uniform(0, y)", "y is uniform, which cannot have such an error"),
        ("[y, z]", "[y], diffusion: {y: 0.1}", "cannot be combined with other process noise"),
        ("dose: 2", "dose: 2, y_error_time: 0", "y_error_time is not positive"),
    ],
)
def test_what_is_refused(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        model_of(tmp_path, MODEL.replace(old, new))


def test_an_indexed_observable_shares_one_size_and_a_declared_one_is_kept(tmp_path):
    model = """\
    indices: {i: [a, b]}
    constants: {seen_error_time: 2}
    states: {"y[i]": 1}
    equations: {"y[i]": "-y[i]"}
    observables: {"seen[i]": "normal(y[i], 0.1)"}
    process: {correlated_errors: seen}
    """
    problem = load(tmp_path, model, "time,seen[a],seen[b]\n1,0.5,0.2\n2,0.3,0.1\n")
    assert list(problem.constrain([0.0])) == ["seen_error_size"]
    times = np.array([1.0, 2.0])
    normal = stats.multivariate_normal(np.exp(-times), covariance(times, 1, 2, 0.1))
    wanted = normal.logpdf([[0.5, 0.3], [0.2, 0.1]]).sum()
    assert_allclose(jax.jit(problem.log_likelihood)(np.zeros(1)), wanted, rtol=1e-5)

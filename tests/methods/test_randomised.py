"""The randomised ensemble and the bootstrap, against posteriors that are known exactly."""

from functools import partial

import jax.numpy as jnp
import numpy as np
import pytest
from problems import load, model_of
from scipy import stats

from udeuq.inference.outcomes import BLOCK
from udeuq.inference.target import Target
from udeuq.methods.ensemble import multistart as ensemble
from udeuq.methods.ensemble.randomised import block_runner, normal_scores
from udeuq.methods.ensemble.settings import Ensemble
from udeuq.methods.ensemble.shards import cut
from udeuq.methods.ensemble.threshold import keep
from udeuq.model.prior import prior_quantiles, spread_quantiles, start_quantiles
from udeuq.problem.build import build_target
from udeuq.problem.noise import noise_parameters
from udeuq.runtime.streams import stream

# y = a + b t. With 8 points, the noise at the optimum is too small by a seventh.
LINE = """\
states: {y: a}
parameters:
  a: {prior: "normal(0, 1)"}
  b: {prior: "normal(0, 0.1)"}
  sigma: {prior: "lognormal(-1, 1)"}
equations: {y: b}
observables:
  y: normal(y, sigma)
"""
TIMES = np.arange(8) / 2
DESIGN = np.stack([np.ones(8), TIMES], axis=1)
DATA = (DESIGN @ [1, 0.1] + np.random.default_rng(0).normal(0, 0.5, 8)).round(3)
PRIOR_VARIANCES = np.diag([1, 0.1**2])
MEMBERS = 800


@pytest.fixture(scope="module")
def target(tmp_path_factory):
    table = "time,y\n" + "".join(f"{t},{y}\n" for t, y in zip(TIMES, DATA, strict=True))
    problem = load(tmp_path_factory.mktemp("line"), LINE, table)
    return build_target(problem._system, problem._observations)


def runner(target, **settings):
    recipe = Ensemble.model_validate({"adam": {"steps": 5}} | settings)
    return block_runner(target, recipe, partial(stream, "test"))


@pytest.fixture(scope="module", params=["fast", "second_order"])
def block_run(target, request):
    return runner(target, recipe=request.param)


def fit(block_run, starts, *data):
    blocks = [ensemble.results(block_run(x, *data).finish(), x) for x in cut(starts, BLOCK)]
    return {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}


def exact_moments():
    """Of a, b and log σ. Given σ the model is conjugate, which leaves one integral."""
    log_sigmas, weights, firsts, seconds = np.linspace(-4, 3, 400), [], [], []
    for s in log_sigmas:
        marginal = DESIGN @ PRIOR_VARIANCES @ DESIGN.T + np.exp(2 * s) * np.eye(8)
        gain = PRIOR_VARIANCES @ DESIGN.T @ np.linalg.inv(marginal)
        weights.append(stats.multivariate_normal(cov=marginal).pdf(DATA) * stats.norm.pdf(s, -1, 1))
        firsts.append([*(gain @ DATA), s])
        seconds.append([*np.diag(PRIOR_VARIANCES - gain @ DESIGN @ PRIOR_VARIANCES), 0])
    mean = np.average(firsts, 0, weights)
    return mean, np.sqrt(np.average(np.square(firsts - mean) + seconds, 0, weights))


def test_members_are_posterior_draws_with_the_noise_unknown(block_run):
    found, (mean, sd) = fit(block_run, range(MEMBERS)), exact_moments()
    assert (np.abs(found["free"].mean(0) - mean) < 4 * sd / np.sqrt(MEMBERS)).all()
    np.testing.assert_allclose(found["free"].std(0), sd, rtol=4 / np.sqrt(2 * MEMBERS))
    a, b, log_sigma = found["free"].T[..., None]
    nll = -stats.norm.logpdf(DATA, a + b * TIMES, np.exp(log_sigma)).sum(axis=1)
    np.testing.assert_allclose(found["nll"], nll, rtol=1e-8)
    # The degrees of freedom of a linear smoother are its trace; σ adds one.
    fitted = DESIGN @ PRIOR_VARIANCES @ DESIGN.T
    trace = np.trace(fitted @ np.linalg.inv(fitted + np.exp(2 * mean[2]) * np.eye(8)))
    error = found["degrees"].std() / np.sqrt(MEMBERS)
    assert found["degrees"].mean() == pytest.approx(trace + 1, abs=4 * error)
    assert keep(Ensemble(), found["nll"], found["degrees"], 3, 8)[0].mean() > 0.99


@pytest.mark.optimised
def test_a_member_depends_on_neither_its_neighbours_nor_the_pauses(block_run):
    whole, run = fit(block_run, range(BLOCK)), block_run(range(3, 8))
    state, shares = run.initial, [0]
    while shares[-1] < 1:
        state = run.advance(state, 3)
        shares.append(run.progress(state))
    assert shares == sorted(shares)
    for name, values in ensemble.results(state, range(3, 8)).items():
        np.testing.assert_array_equal(values, whole[name][3:8], name)


def test_other_data_move_the_fit_and_impossible_data_fail_every_start(block_run):
    moved = fit(block_run, range(BLOCK), DATA - 2)["free"][:, 0]
    assert moved.max() < fit(block_run, range(BLOCK))["free"][:, 0].min()
    failed = fit(block_run, range(BLOCK), DATA + np.inf)
    assert set(failed["nll"]) == {np.inf}
    assert failed["status"].all()


def test_the_bootstrap_has_the_sampling_spread_of_least_squares(target):
    # With noise this small, the priors of a and b hardly count.
    data = DESIGN @ [1, 0.1] + (DATA - DATA.mean()) / 50
    residual = data - DESIGN @ np.linalg.lstsq(DESIGN, data)[0]
    found = fit(runner(target, scheme="bootstrap"), range(320), data)
    # The prior of log σ pulls the optimum: n σ² + σ² (log σ + 1) = RSS.
    sigma = residual.std()
    for _ in range(20):
        sigma = np.sqrt(residual @ residual / (8 + np.log(sigma) + 1))
    expected = sigma * np.sqrt(np.diag(np.linalg.inv(DESIGN.T @ DESIGN)))
    np.testing.assert_allclose(found["free"][:, :2].std(0), expected, rtol=4 / np.sqrt(640))


def test_any_prior_becomes_a_standard_normal(tmp_path):
    priors = ["normal(3, 2)", "exponential(5)", "beta(0.5, 2)", "cauchy(0, 1)", "uniform(1, 3)"]
    text = "states: {y: 1}\nequations: {y: p0}\nobservables:\n  y: normal(y, 1)\nparameters:\n"
    model = model_of(
        tmp_path, text + "".join(f"  p{i}:\n    prior: {x}\n" for i, x in enumerate(priors))
    )
    quantiles = partial(prior_quantiles, model)
    scores = normal_scores(Target(5, None, None, None, None, None, quantiles, None))
    for z in (-3.3, -0.71, 0.0, 1.234, 2.9):
        free = quantiles(np.full(5, stats.norm.cdf(z)))
        np.testing.assert_allclose(scores(jnp.asarray(free)), z, atol=1e-3)
    # Past the tables' ends a score goes on in a straight line, so that a prior still pulls.
    ends = quantiles(np.repeat(stats.norm.cdf([[-5], [5]]), 5, axis=1))
    for end, sign in zip(ends, (-1, 1), strict=True):
        near, far = (sign * scores(jnp.asarray(end + sign * x)) - 5 for x in (1, 2))
        assert (near > 0).all()
        np.testing.assert_allclose(far, 2 * near, rtol=0.01, atol=1e-6)


def test_noise_parameters_are_those_that_move_no_centre(tmp_path):
    model = model_of(
        tmp_path,
        """
        constants: {sd: 1, rate: 1}
        states: {y: 1}
        parameters:
          k: {prior: exponential(1)}
          both: {prior: exponential(1)}
          size: {prior: exponential(1)}
          own_sd: {prior: exponential(1)}
          own_rate: {prior: exponential(1)}
          unused: {prior: exponential(1)}
        equations: {y: -k * rate * y}
        conditions:
          one: {sd: own_sd}
          two: {rate: own_rate, sd: own_rate}
        observables:
          a: normal(both * y, both * sd)
          b: negbin(y, size)
        """,
    )
    assert noise_parameters(model) & model.parameters.keys() == {"size", "own_sd"}


def test_spread_starts_do_not_depend_on_the_unit_of_time(tmp_path):
    text = """
        states: {y: 1}
        networks:
          rate: {inputs: [y, TIME], hidden: [4], weight_prior: "normal(0, sqrt(3))"}
        equations: {y: rate}
        observables:
          y: normal(y, 1)
    """
    q, courses = np.random.default_rng(0).random(17), []
    for scale, shift in ((1, 0), (0.01, -3)):
        model = model_of(tmp_path, text.replace("TIME", f"{scale} * t + {shift}"))
        u = spread_quantiles(model, 130, q)
        np.testing.assert_array_equal(u[0:8:2], start_quantiles(model, q)[0:8:2])
        courses.append(np.outer(scale * np.array([0, 130]) + shift, u[1:8:2]) + u[8:12])
    np.testing.assert_allclose(*courses)
    assert (courses[0].prod(axis=0) < 0).all()


def test_a_scheme_brings_its_defaults_and_given_keys_win():
    assert (Ensemble().scheme, Ensemble().threshold) == ("randomised", "effective")
    published = Ensemble.model_validate({"scheme": "multistart"})
    assert (published.adam.steps, published.bfgs.tolerance, published.threshold) == (
        4000,
        0,
        "joint",
    )
    with pytest.raises(ValueError, match=r"reads validation\. Add `scheme: multistart`"):
        Ensemble.model_validate({"validation": 0.17})
    mixed = Ensemble.model_validate({"scheme": "multistart", "recipe": "fast", "adam": {"rate": 1}})
    assert (mixed.adam.steps, mixed.adam.rate) == (Ensemble().adam.steps, 1)
    with pytest.raises(ValueError, match="needs refits"):
        Ensemble.model_validate({"scheme": "multistart", "threshold": "effective"})


def test_the_effective_threshold_counts_the_measured_degrees_and_a_number_is_a_margin():
    nll, degrees = np.array([0.0, 9, 14, 40, np.inf]), np.array([3, 4, 5, np.nan, np.nan])
    kept, limit = keep(Ensemble(), nll, degrees, 64, 60)
    assert limit == pytest.approx(stats.chi2.isf(1e-4, 4) / 2)
    assert list(kept) == [True, True, False, False, False]
    assert keep(Ensemble.model_validate({"threshold": "20"}), nll, degrees, 64, 60)[0].sum() == 3

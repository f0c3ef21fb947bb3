"""A prior that names other parameters, against SciPy."""

import jax
import numpy as np
import pytest
from gradients import cheap_gradient, errors, exact_gradient, hamiltonian_of, target_of
from problems import load, model_of
from scipy import stats

import udeuq
from udeuq.errors import InputError
from udeuq.methods.ensemble.randomised import normal_scores
from udeuq.model.prior import log_prior, natural_log_priors, prior_quantiles
from udeuq.petab.export.priors import parameter_row


def decay(more="", **parameters):
    listed = "".join(f"  {name}: {{prior: {x}}}\n" for name, x in parameters.items())
    return (
        f"constants: {{two: 2}}\nstates: {{y: 2}}\nparameters:\n{listed}"
        f"equations: {{y: -k * y}}\nobservables:\n  y: normal(y, 0.1)\n{more}"
    )


# Children stand before their parents, and one is named through an expression.
CHEAP = {
    "k": '"lognormal(log(m), s)", bounds: [0.2, 3]',
    "half": '"normal(shift, s)", bounds: [0, inf]',
    "u": '"uniform(0, two * m)"',
    "w": '"weibull(1 + m, k)"',
    "z": '"laplace(half, s)", prior_on: free, bounds: [0, 1]',
    "m": '"beta(4, 3)"',
    "s": '"gamma(5, 8)"',
}
PARAMETERS = CHEAP | {"b": '"beta(9 * m, 9 * (1 - m))", bounds: [0.1, 1]'}
SHIFT = "expressions: {shift: m - 1}"
BOUNDS = {"k": (0.2, 3), "half": (0, np.inf), "b": (0.1, 1)}


def conditionals(x):
    return {
        "k": stats.lognorm(x["s"], scale=x["m"]),
        "half": stats.norm(x["m"] - 1, x["s"]),
        "u": stats.uniform(0, 2 * x["m"]),
        "w": stats.weibull_min(1 + x["m"], scale=x["k"]),
        "z": stats.laplace(x["half"], x["s"]),
        "m": stats.beta(4, 3),
        "s": stats.gamma(5, scale=1 / 8),
        "b": stats.beta(9 * x["m"], 9 * (1 - x["m"])),
    }


@pytest.mark.long
def test_draws_densities_and_scores_are_those_of_the_conditionals(tmp_path):
    problem = load(tmp_path, decay(SHIFT, **PARAMETERS))
    model, q = problem._system.model, np.random.default_rng(0).uniform(0.01, 0.99, (50, 8))
    u, exact, maps = prior_quantiles(model, q), 0, [x.transform for x in model.parameters.values()]
    values = {k: x.natural(u[:, i]) for i, (k, x) in enumerate(zip(PARAMETERS, maps, strict=True))}
    for i, (name, whole) in enumerate(conditionals(values).items()):
        x, slope = (
            values[name],
            (maps[i].natural(u[:, i] + 1e-6) - maps[i].natural(u[:, i] - 1e-6)) / 2e-6,
        )
        x, slope = (u[:, i], 1) if name == "z" else (x, slope)
        low, high = (whole.cdf(end) for end in BOUNDS.get(name, (-np.inf, np.inf)))
        np.testing.assert_allclose((whole.cdf(x) - low) / (high - low), q[:, i], atol=1e-7)
        exact += whole.logpdf(x) - np.log(high - low) + np.log(slope)
    np.testing.assert_allclose(jax.jit(jax.vmap(problem.log_prior))(u), exact, atol=1e-5)
    scores = jax.jit(jax.vmap(normal_scores(target_of(problem))))(u)
    np.testing.assert_allclose(scores, stats.norm.ppf(q), atol=0.01)
    assert [x.split()[0] for x in model.notes] == [
        "half",
        "u",
        "w",
        "z",
        "b",
    ]  # they affect nothing


def test_sizes_come_from_the_marginal_and_export_leaves_the_prior_out(tmp_path):
    model = model_of(tmp_path, decay(k='"normal(-m, 1)"', m='"normal(3, 1)"'))
    levels = np.array([1e-4, 0.16, 0.5, 0.975])
    found = model.parameters["k"].free_quantile(levels)
    np.testing.assert_allclose(found, stats.norm.ppf(levels, -3, 2**0.5), rtol=0.1, atol=0.1)
    assert not parameter_row("k", model.parameters["k"], 0.0)[1]
    logs = natural_log_priors(model, {"k": 0.5, "m": 1.0}, {})
    assert logs["k"] == pytest.approx(stats.norm.logpdf(0.5, -1))
    assert log_prior(model, np.array([0.5, 1.0])) == pytest.approx(sum(logs.values()))


@pytest.mark.long
def test_the_cheap_gradient_has_the_slopes_in_the_parents(tmp_path):
    system = hamiltonian_of(load(tmp_path, decay(SHIFT, **CHEAP)))
    assert not system.refusal
    u = system.target.prior_quantiles(np.random.default_rng(0).uniform(0.1, 0.9, (16, 7)))
    assert errors(cheap_gradient(system, u), exact_gradient(system, u)).max() < 1e-3


NORMAL = '"normal(0, 1)"'


@pytest.mark.parametrize(
    ("k", "m", "more", "message"),
    [
        ('"normal(m, 1)"', '"normal(k, 1)"', "", "cycle: (k → m → k|m → k → m)"),
        ('"normal(e, 1)"', NORMAL, "expressions: {e: 2 * k}", "cycle: k → k"),
        ('"normal(0, m)"', NORMAL, "", "the sd of normal can be -"),
        ('"normal(y, 1)"', NORMAL, "", "cannot use t, an input, a state"),
        ('"poisson(m)"', NORMAL, "", "is for counts"),
        ('"uniform(m, 1)"', NORMAL, "", "no probability within"),
        ('"uniform(0, exp(m))", bounds: [1, 2]', NORMAL, "", "no probability within"),
        ('"gamma(1, exp(m))", prior_on: free', NORMAL, "", "whole real line"),
        ('"normal(m, two)"', NORMAL, "conditions: {a: {two: 3}}", "differ in two"),
        ('"normal(two, 1)"', NORMAL, "conditions: {a: {two: m}}", "differ in two"),
    ],
)
def test_mistakes_are_named(tmp_path, k, m, more, message):
    with pytest.raises(InputError, match=message):
        model_of(tmp_path, decay(more, k=k, m=m))


@pytest.mark.long
@pytest.mark.parametrize("method", [None, "ensemble"])
def test_a_linear_hierarchy_has_its_normal_posterior(tmp_path, method):
    model = decay(k='"normal(-m, 0.3)"', m='"normal(1, 1)"').replace("-k * y", "k")
    problem = load(tmp_path, model.replace("0.1", "0.5"), "time,y\n1,2.4\n2,3.1\n", methods=None)
    precision = np.array([[1 / 0.09 + 5 / 0.25, 1 / 0.09], [1 / 0.09, 1 / 0.09 + 1]])
    covariance = np.linalg.inv(precision)
    mean, sd = covariance @ [(0.4 + 2 * 1.1) / 0.25, 1], np.sqrt(np.diag(covariance))
    answer = udeuq.summary(udeuq.fit(problem, method, progress=False)).loc[["k", "m"]]
    assert (np.abs(answer["mean"] - mean) < 0.25 * sd).all()
    np.testing.assert_allclose(answer["sd"], sd, rtol=0.2)

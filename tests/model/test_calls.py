"""Learned terms called at other inputs, and increments in expressions."""

import jax
import numpy as np
import pytest
import xarray as xr
from gradients import TIGHT, cheap_gradient, exact_gradient, hamiltonian_of
from numpy.testing import assert_allclose
from problems import DECAY, load, model_of, write_problem
from scipy.integrate import solve_ivp

import udeuq
from udeuq.api.prediction import CALL
from udeuq.engines.forward.engine import has_sensitivities
from udeuq.engines.system import System
from udeuq.errors import InputError
from udeuq.model.changes import read_change
from udeuq.model.evaluate import evaluate
from udeuq.model.graph import TIME, node
from udeuq.model.intervention import intervene
from udeuq.pipeline.config import load_config
from udeuq.pipeline.plan import read_folders
from udeuq.problem.scoring import ProblemScoring
from udeuq.results.learned import slice_group
from udeuq.results.learned_summary import read_function

MODEL = """\
states: {{S: 2, A: 1 + f(1.5) / 10}}
parameters: {{k: {{prior: "lognormal(-1, 0.3)"}}}}
expressions: {{use: f(A)}}
{section}:
  f: {{inputs: [S], bounds: [0, 1], {keys}}}
equations:
  S: -f * S
  A: -use * A + k * f(t / 2)
observables:
  s: normal(S + f(2 * A), 0.1)
  a: normal(A, 0.1)
"""
TABLE = "time,s,a\n0.5,2,1\n1,1.7,0.9\n2,1.3,0.7\n3,1,0.6\n"
KINDS = {
    "network": ("networks", "hidden: [3]"),
    "plain": ("networks", 'hidden: [2], weight_prior: "normal(0, 1)"'),
    "spline": ("functions", "kind: spline, size: 4"),
    "gp": ("functions", "kind: gp, size: 6"),
}


def text_of(kind):
    return MODEL.format(section=KINDS[kind][0], keys=KINDS[kind][1])


def point(model, seed=0):
    return np.random.default_rng(seed).normal(0, 0.5, model.dim)


def at(model, root, u, t=0.0, **states):
    known = {node("state", label=k): x for k, x in states.items()} | {TIME: t}
    return evaluate(model, [root], System(model, None, {}).values(u), known)[0]


def by_scipy(model, u):
    """The log-likelihood, with the term evaluated only at its own input."""
    f = jax.jit(lambda x: at(model, model.outputs["f"], u, S=x))
    k, (times, s, a) = np.exp(u[0]), np.loadtxt(TABLE.splitlines()[1:], delimiter=",").T

    def rate(t, y):
        return [-f(y[0]) * y[0], -f(y[1]) * y[1] + k * f(t / 2)]

    y = solve_ivp(rate, (0, 3), [2, 1 + f(1.5) / 10], t_eval=times, rtol=1e-10, atol=1e-12).y
    residuals = np.append(s - y[0] - np.array([f(2 * x) for x in y[1]]), a - y[1]) / 0.1
    return -0.5 * (residuals**2).sum() - 8 * np.log(0.1 * np.sqrt(2 * np.pi))


@pytest.mark.parametrize(
    ("kind", "engine"),
    [
        ("plain", "native"),
        *(pytest.param(x, "native", marks=pytest.mark.long) for x in ("network", "spline", "gp")),
        *(pytest.param(x, "diffrax", marks=pytest.mark.long) for x in ("network", "spline")),
    ],
)
def test_calls_agree_with_scipy_and_finite_differences(tmp_path, kind, engine):
    problem = load(tmp_path, text_of(kind), TABLE, engine=engine, solver=TIGHT | {"tighten": False})
    u, step = point(problem._system.model), 1e-5 * point(problem._system.model, 1)
    both = jax.jit(jax.value_and_grad(problem.log_likelihood))
    value, gradient = both(u)
    assert_allclose(value, by_scipy(problem._system.model, u), rtol=1e-7)
    assert_allclose(2 * gradient @ step, both(u + step)[0] - both(u - step)[0], rtol=1e-4)


@pytest.mark.long
@pytest.mark.parametrize("kind", ["network", "spline"])
def test_the_other_kernels_take_calls(tmp_path, kind):
    problem = load(tmp_path, text_of(kind), TABLE, engine="native", solver=TIGHT)
    system, model = hamiltonian_of(problem), problem._system.model
    u = np.array([point(model, i) for i in range(4)])
    assert system.cheap_gradient and has_sensitivities(problem._system.engine)
    exact = exact_gradient(system, u)
    assert_allclose(cheap_gradient(system, u), exact, atol=1e-3 * np.abs(exact).max())
    scoring, rows = ProblemScoring(problem._system, problem._observations), problem._observations
    expansion = jax.jit(lambda x: scoring.expand(x, rows.value, rows.time > 0, None))(u[0])
    assert_allclose(-expansion.gradient, jax.grad(problem.log_likelihood)(u[0]), 1e-4, 1e-4)


@pytest.mark.long
def test_both_particle_filters_take_calls(tmp_path):
    noisy = text_of("plain") + "process: {diffusion: {S: 1e-9}, step: 1 / 256}\n"
    for engine in ("native", "diffrax"):
        problem = load(tmp_path, noisy, TABLE, engine=engine)
        u = point(problem._system.model)
        plain = load(tmp_path, text_of("plain"), TABLE).predict(u, [1, 3])
        assert_allclose(problem.predict(u, [1, 3])["A"], plain["A"], rtol=5e-3)
        if engine == "native":  # this is the Gaussian filter's
            assert_allclose(problem.log_likelihood(u), by_scipy(problem._system.model, u), 2e-2)


def test_a_call_finds_each_input_even_if_two_are_alike(tmp_path):
    text = DECAY + 'networks: {f: {inputs: [y, y, 1], outputs: [a, b], weight_prior: "normal(0, 1)"'
    model = model_of(
        tmp_path, text + ", hidden: [], bounds: [0, 1]}}\nexpressions: {c: 'b(t, 3, y)'}"
    )
    u = point(model)
    inside = np.dot(u[4:7], [0.3, 3, 0.7]) + u[8]
    wanted = 1 / (1 + np.exp(-2 * inside))
    assert_allclose(at(model, model.expressions["c"], u, t=0.3, y=0.7), wanted)


def test_indexed_terms_are_called_by_entry_or_by_their_shared_name(tmp_path):
    text = """\
    indices: {g: [a, b]}
    states: {"y[g]": 1}
    networks: {shared: {inputs: ["y[g]"]}, "own[g]": {inputs: ["y[g]"]}}
    equations: {"y[g]": "-shared(y[g]) - own[g](y[g])"}
    expressions: {"both[g]": "-shared - own[g]"}
    observables: {total: "normal(sum(y), 1)"}
    """
    config = load_config(write_problem(tmp_path, text, "time,total\n1,1\n2,0.5\n"))
    model = read_folders(config)["case"].inputs.model
    assert model.equations["y[b]"] is model.expressions["both[b]"]


def test_a_terms_range_covers_its_calls(tmp_path):
    text = DECAY.replace("-k * y", "-k * f(t + 5) * y") + "functions: {f: {kind: gp, inputs: t}}"
    model = read_folders(load_config(write_problem(tmp_path, text)))["case"].inputs.model
    assert model.terms["f"].ranges == ((0, 8),)


def test_a_terms_figure_covers_and_marks_its_calls(tmp_path):
    model, times = model_of(tmp_path, text_of("plain")), np.array([1.0, 2])
    paths = {"S": np.array([[[2, 1.9]]]), "A": np.array([[[5.0, 6]]])}
    system, coords = System(model, None, model.conditions), {"chain": [0], "draw": [0]}
    group = slice_group(system, None, "f", point(model)[None], paths, times, coords)
    assert group["grid_S"].min() <= 0.5 and group["grid_S"].max() >= 12
    rows = xr.Dataset({"time": ("row", times), "condition": ("row", ["a", "a"])})
    expected = xr.Dataset(coords={"time": times, "condition": ["a"]})
    (cut,) = read_function("f", group, {"observed_data": rows, "expected": expected}).slices
    assert_allclose(cut.spans, [(0.5, 1), (1.5, 1.5), (1.9, 2), (5, 6), (10, 12)])


def test_setting_a_term_changes_its_calls_too_or_is_refused(tmp_path):
    model = model_of(tmp_path, text_of("plain"))
    u, states = point(model), {"S": 1.2, "A": 0.4}

    def changed(texts):
        return intervene(model, read_change(model, texts, 0.0, np.inf, CALL, ("set",)))

    new = changed({"f": "f / 2"})
    rates = [at(x, x.equations["A"], u, 1.0, **states) for x in (model, new)]
    assert_allclose(rates[1], rates[0] / 2)
    for text in ("f(S + 1)", "0.3 * S"):
        with pytest.raises(InputError, match="calls f at other inputs"):
            changed({"f": text})


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("f(A)", '"f(A, S)"', r"f has 1 input\(s\) and is called with 2"),
        ("f(A)", "k(A)", "Only a learned term can be called"),
        ("f(2 * A)", "f(increment(A))", "called at an increment"),
        ("inputs: [S]", "inputs: [use]", "defined in a cycle"),
        ("f(A)", "increment(A)", "equations.A: an `increment`, or an expression with one"),
        ("f(A)", '"increment(A, 0)"', "window of an increment is empty"),
    ],
)
def test_a_mistake_is_named(tmp_path, old, new, words):
    with pytest.raises(InputError, match=words):
        model_of(tmp_path, text_of("plain").replace(old, new))


def test_formulas_refuse_a_term_that_is_called(tmp_path):
    path = write_problem(tmp_path, text_of("plain"), TABLE, formulas={"term": "f"})
    with pytest.raises(InputError, match="calls f at other inputs"):
        read_folders(load_config(path))


def test_an_increment_in_an_expression_is_reported_observed_and_changed(tmp_path):
    text = DECAY.replace("y: normal(y, 0.1)", "seen: normal(lost, 0.1)")
    text += 'expressions: {lost: -increment(y), paid: "-increment(dose * y, 1.5)"}'
    problem = load(tmp_path, text, "time,seen\n2,1\n4,0.3\n6,0.1\n")
    fit, times = {"unconstrained_posterior": {"free": np.zeros((1, 1, 1))}}, np.array([1, 2, 4.0])
    found = udeuq.predict(problem, fit, times, {"dose": 6}, start=3).squeeze()

    def y(t):
        return 2 * np.exp(-t)

    assert_allclose(found["lost"], [np.nan, *(y(times - 2) - y(times))[1:]], 1e-4)
    assert_allclose(found["seen"][1:], found["lost"][1:])
    across = 2 * (y(2.5) - y(3)) + 6 * (y(3) - y(4))
    assert_allclose(found["paid"], [np.nan, 2 * (y(0.5) - y(2)), across], 1e-4)

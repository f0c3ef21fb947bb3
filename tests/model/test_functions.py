"""Gaussian processes, splines and random walks: their priors, their data, and their posteriors."""

import json
import warnings
from dataclasses import replace

import numpy as np
import pytest
from gradients import TIGHT, cheap_gradient, errors, exact_gradient, hamiltonian_of
from problems import NAME, load, write_problem
from scipy import stats

import udeuq
from udeuq import InputError
from udeuq.engines.cheap import codegen as cheap_codegen
from udeuq.engines.native import codegen as native
from udeuq.model.extrapolation import beyond_the_data, why_no_forecast
from udeuq.model.graph import TIME, evaluate_numpy, node, ordered
from udeuq.model.vectors import unroll
from udeuq.pipeline.config import load_config
from udeuq.problem.inputs import read_inputs
from udeuq.results.resolution import resolution_notes

SPAN = 60


def text_of(entry, rate="-y + sin(f)", seen="normal(y, 0.1)", more=""):
    entry = json.dumps({"inputs": "t"} | entry)
    return f"states: {{y: 1}}\nequations: {{y: {rate}}}\nobservables: {{y: '{seen}'}}\n" + (
        f"functions: {{f: {entry}}}\n{more}"
    )


def table_of(times, values=None):
    values = np.cos(times) if values is None else values
    return "time,y\n" + "".join(f"{t},{y}\n" for t, y in zip(times, values, strict=True))


def inputs_of(folder, text, table=None, **settings):
    table = table or table_of(np.arange(2, SPAN + 1, 2))
    return read_inputs(load_config(write_problem(folder, text, table, **settings)), NAME)


def covariance(model, times):
    """Exact, since with fixed scales a function is linear in its weights."""
    (root,) = unroll([model.outputs["f"]])
    size, rows = model.terms["f"].size, []
    for t in times:
        known = {node("weight", label=("f", i)): x for i, x in enumerate(np.eye(size))}
        picks = [x for x in ordered([root]) if x.op == "pick"]
        for x in picks:
            index = int(evaluate_numpy(x.args[1], model.constants, t))
            known[x] = evaluate_numpy(x.args[0].args[index], model.constants, t, known)
        rows.append(evaluate_numpy(root, model.constants, t, known | {TIME: t}))
    return np.array(rows) @ np.transpose(rows)


FIXED = {"level": 0, "amplitude": 2, "length_scale": 12}


def test_a_walk_that_reverts_has_its_kernel(tmp_path):
    entry = {"kind": "random_walk", "reverts": "true"}
    times = np.array([4, 10, 16, 30, 44, 60, 62.1])
    found = covariance(inputs_of(tmp_path, text_of(FIXED | entry)).model, times)
    np.testing.assert_allclose(found / 4, np.exp(-np.abs(times[:, None] - times) / 12), atol=0.015)


@pytest.mark.parametrize(
    ("entry", "variance"),
    [
        ({"kind": "random_walk"}, lambda r: r),
        # That of an Ornstein–Uhlenbeck process's integral.
        ({"kind": "random_walk", "trend": "damped"}, lambda r: 2 * (r - 1 + np.exp(-r))),
        ({"kind": "spline"}, lambda r: 2 * (r - 1 + np.exp(-r))),
    ],
)
def test_the_variance_of_a_change_keeps_growing_far_past_the_data(tmp_path, entry, variance):
    ahead = np.array([0, 6, 12, 30, 60, 150, 300])
    found = covariance(inputs_of(tmp_path, text_of(FIXED | entry)).model, SPAN + ahead)
    changes = (np.diag(found) - 2 * found[0] + found[0, 0])[1:]
    np.testing.assert_allclose(changes / 4, variance(ahead[1:] / 12), rtol=0.1)


def test_the_priors_follow_the_span_and_the_identity_ignores_the_horizon(tmp_path):
    text = text_of({"kind": "gp", "bounds": [0, "inf"]})
    near = inputs_of(tmp_path, text)
    assert list(near.model.parameters) == ["f_level", "f_amplitude", "f_length_scale"]
    assert near.model.parameters["f_length_scale"].prior.quantile(0.5) == pytest.approx(SPAN / 4)
    assert inputs_of(tmp_path, text, predict={"until": 200}).identity == near.identity
    held = inputs_of(tmp_path, text, data={"holdout": {"after": 40}})
    assert held.model.terms["f"].ranges == ((0, 40),)
    long = inputs_of(tmp_path, text, table_of(np.arange(1, 101)))
    assert long.model.terms["f"].finest[0][1] / 100 == pytest.approx(
        near.model.terms["f"].finest[0][1] / SPAN / 2
    )


@pytest.mark.parametrize(
    ("seen", "rate", "wanted"),
    [
        ("normal(y, 0.1)", "-f * y", (20, 50)),  # as observed
        ("normal(2 * y, 0.1)", "-f * y", (10, 25)),  # the same, through a straight line
        ("normal(y * y, 0.1)", "(7 - y) * f", (1, 7)),  # as solved
    ],
)
def test_the_range_of_a_state_comes_from_the_data_or_a_trial_solve(tmp_path, seen, rate, wanted):
    text = text_of({"kind": "spline", "inputs": "y", "bounds": [0, "inf"]}, rate, seen)
    model = inputs_of(tmp_path, text, table_of([1, 20, 40], [50, 30, 20])).model
    assert model.terms["f"].ranges[0] == pytest.approx(wanted, abs=0.11)


def test_the_calendar_and_the_last_time_come_from_the_table(tmp_path):
    text = text_of({"kind": "gp"}, more="expressions: {day: day_of_year, last: t_last}")
    model = inputs_of(tmp_path, text, "date,y\n2021-02-03,1\n2021-02-13,2\n").model
    found = [evaluate_numpy(x, model.constants, 5.0) for x in model.expressions.values()]
    assert found == [31 + 2 + 5, 10]
    with pytest.raises(InputError, match="uses the calendar, and its data have no dates"):
        inputs_of(tmp_path, text)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"kind": "random_walk", "inputs": "y"}, "inputs: a random walk goes on in time"),
        ({"kind": "random_walk", "reverts": "true", "trend": "damped"}, "either `reverts`"),
        ({"kind": "gp", "inputs": ["t", "y", "t * y", "-y"]}, "more than 3 inputs"),
        ({"kind": "gp", "inputs": ["t", "y"], "size": 30}, "size: this makes 900 weights"),
        ({"kind": "gp", "inputs": "2"}, "inputs: an input never changes"),
        ({"kind": "gp", "inputs": "min(t, 0)"}, "cannot tell from the data .* Add `range"),
        ({"kind": "gp", "amplitude": "lognorml(0, 1)"}, "Did you mean 'lognormal'"),
        ({"kind": "gp", "amplitude": -1}, "amplitude: this is -1. Make it positive"),
        ({"kind": "gp", "level": 0, "bounds": [0, 1]}, "level: 0 is not inside the bounds"),
        ({"kind": "gp", "length_scale": [1, 2]}, "length_scale: 2 given for 1 input"),
    ],
)
def test_mistakes_are_named(tmp_path, entry, message):
    with pytest.raises(InputError, match=f"line 4, functions.f.*{message}"):
        inputs_of(tmp_path, text_of(entry))


EVERY_KIND = """\
constants: {c: 1.5}
states: {y: c}
functions:
  a: {kind: random_walk, inputs: t, size: 5, reverts: true, bounds: [0, inf]}
  b: {kind: spline, inputs: [t, y], size: 3, bounds: [0, 1]}
  g: {kind: gp, inputs: [t, y], size: 3, amplitude: 0.2, level: 0}
equations: {y: c * b - a * y + g * cos(day_of_year)}
observables: {y: "normal(y + a / 10, 0.3)"}
"""


def test_the_cheap_gradient_is_the_exact_one_and_other_data_share_both_kernels(tmp_path):
    def problem(name, text, days):
        rows = "".join(f"2021-03-{day:02},{1 + np.sin(day):.3f}\n" for day in days)
        return load(tmp_path / name, text, "date,y\n" + rows, solver=TIGHT)

    first = problem("a", EVERY_KIND, [1, 2, 4, 5, 8])
    u = np.random.default_rng(0).normal(0, 0.4, (3, first.dim))
    cheap, exact = (x(hamiltonian_of(first), u) for x in (cheap_gradient, exact_gradient))
    assert errors(cheap, exact).max() < 1e-3
    second = problem("b", EVERY_KIND.replace("1.5", "2.7"), [11, 13, 14, 20])
    sources = [
        (
            native.generate(x._system.model, x._system.engine.dynamics).source,
            cheap_codegen.generate(x._system, x._observations).source,
        )
        for x in (first, second)
    ]
    assert sources[0] == sources[1]


@pytest.mark.parametrize(
    ("method", "keys"), [("hmc", {"draws": 200}), ("ensemble", {"starts": 512, "check": False})]
)
@pytest.mark.long
def test_bands_inside_and_past_the_data_are_the_exact_posteriors(tmp_path, method, keys):
    """A walk is observed directly, so that only its amplitude needs a quadrature."""
    rng, times = np.random.default_rng(3), np.arange(2.0, SPAN + 1, 2)
    y = np.cumsum(rng.normal(0, 0.25, len(times))) + rng.normal(0, 0.1, len(times))
    entry = {"kind": "random_walk", "amplitude": "lognormal(0, 1)", "level": "normal(0, 10)"}
    problem = load(tmp_path, text_of(entry, "-y", "normal(f, 0.1)"), table_of(times, y))
    with warnings.catch_warnings(action="ignore"):  # of R-hat, with so few draws
        result = udeuq.fit(problem, method, progress=False, **keys)
    wanted, n = np.array([30, 60, 80, 120]), len(times)
    draws = udeuq.predict(problem, result, wanted)["f"].to_numpy()[:, 0]

    every, weights, means, variances = np.append(times, wanted), [], [], []
    for amplitude in np.exp(stats.norm.ppf(np.linspace(0.005, 0.995, 100))):
        # The level's prior is so wide that where it is anchored makes no difference.
        prior = 100 + amplitude**2 * np.minimum.outer(every, every) / SPAN
        seen = prior[:n, :n] + 0.01 * np.eye(n)
        gain = np.linalg.solve(seen, prior[:n, n:]).T
        weights.append(stats.multivariate_normal(cov=seen).pdf(y))
        means.append(gain @ y)
        variances.append(np.diag(prior[n:, n:] - gain @ prior[:n, n:]))
    mean = np.average(means, 0, weights)
    sd = np.sqrt(np.average(variances + (means - mean) ** 2, 0, weights))
    # Four standard errors, at an effective size of 500. Between far knots the sd is 2% short.
    np.testing.assert_array_less(np.abs(draws.mean(0) - mean) / sd, 4 / 500**0.5)
    np.testing.assert_allclose(draws.std(0), sd, rtol=4 / 1000**0.5)


def test_only_some_networks_of_time_forecast_and_a_function_warns_far_past(tmp_path):
    networks = "networks: {n: {inputs: t, hidden: 2}, yearly: {inputs: sin(t), hidden: 2}}"
    model = inputs_of(tmp_path, text_of({"kind": "spline"}, more=networks)).model
    assert why_no_forecast(model, 60).startswith("n is a network of time")
    assert not why_no_forecast(model, 60, replaced=["n"])
    assert not list(beyond_the_data(model, 60, 100))
    (note,) = beyond_the_data(model, 60, 400)
    assert "Past t = 360" in note


def test_a_range_or_a_size_that_the_fit_outgrew_is_noted(tmp_path):
    entry = {"kind": "spline", "inputs": "y", "size": 4, "range": [0.9, 1], "level": 0}
    system = load(tmp_path, text_of(entry), table_of([1, 2, 3]))._system
    free = np.zeros((1, system.model.dim))
    free[0, 1] = np.log(0.001)
    short, outside = resolution_notes(system, free, np.array([0.0, 1, 3]))
    assert "about 0.001, and it cannot follow one below 0.012" in short
    assert f"Give it `range: [{np.exp(-3):.3g}, 1]`" in outside
    wide = replace(system.model.terms["f"], ranges=((0, 1),), finest=())
    fitting = replace(system, model=replace(system.model, terms={"f": wide}))
    assert not list(resolution_notes(fitting, free, np.array([0.0, 1, 3])))

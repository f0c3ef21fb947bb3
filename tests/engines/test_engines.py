"""Both engines against SciPy and each other; the native engine's batching and building."""

import ctypes
import json
import math
import os
import shutil
import warnings
from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from problems import ENGINES, load, model_of, solution
from scipy.integrate import solve_ivp

from udeuq import InputError
from udeuq.engines.choose import FallbackWarning
from udeuq.engines.compiler import build
from udeuq.engines.native.codegen import generate
from udeuq.engines.stiffness import feedback
from udeuq.model.operations import FUNCTIONS
from udeuq.model.switches import find_switches

PYTHON = {
    **{x: getattr(math, x) for x in ("exp", "log", "log10", "sqrt", "sin", "cos", "tan", "tanh")},
    "floor": math.floor,
    "lgamma": math.lgamma,
    "mod": lambda a, b: a % b,
    "sigmoid": lambda x: 1 / (1 + math.exp(-x)),
    "sign": np.sign,
    "softplus": lambda x: math.log1p(math.exp(x)),
    "where": lambda test, a, b: a if test else b,
}
ACTIVATIONS = {
    "tanh": np.tanh,
    "rbf": lambda x: np.exp(-x * x),
    "softplus": lambda x: np.log1p(np.exp(x)),
    "relu": lambda x: np.maximum(x, 0),
}
# Each is defined for any {a} and {b}, and jumps only at T or a multiple of 1/2.
TERMS = [
    *(f"{name}({{a}})" for name in ("sin", "cos", "tanh", "abs", "sigmoid", "softplus")),
    *(f"{name}(1 + ({{a}})**2)" for name in ("log", "log10", "sqrt", "lgamma")),
    "exp(-({a})**2)",
    "tan(1 / (1 + ({a})**2))",
    "min({a}, {b}, 0.4)",
    "max({a}, {b})",
    "(1 + ({a})**2)**(p / 4)",
    "({a}) / (2 + ({b})**4) / q",
    "(2 + ({a})**2)**-2",
    "where({a} > 0.1, {a}, 0.1)",
    "where(0.5 < t <= T or q > 99, {a}, {b})",
    "floor(2 * t) * ({a}) + mod(t, 1) * mod(p, 0.7)",
    "sign(t - T) * ({a})",
]
STATES, TIMES = ("x", "y", "z"), [0, 0.7, 1.5, 2]
PRIOR = {"prior": "normal(0, 1)"}


def random_model(seed):
    """Consecutive seeds apply every term to a state and to time, and every activation likewise."""
    rng = np.random.default_rng(seed)
    inputs = [
        ("clock", ["t / 2"], ["clock"]),
        ("chained", ["clock", "p", "t > 1"], ["c1", "c2"]),
        ("inner", ["x", "y * q"], ["i1", "i2", "unread"]),
        ("outer", ["i1", "c2", "z", "t", "0.5"], ["outer"]),
        ("fixed", ["C", "p"], ["fixed"]),
    ]
    networks = {
        name: {
            "inputs": given,
            "outputs": outputs,
            "hidden": [int(x) for x in rng.choice([2, 3, 4, 8], (i + seed) % 2 + 1)],
            "activation": list(ACTIVATIONS)[(i + 2 * seed) % 4],
            "weight_prior": "normal(0, 1)",
        }
        for i, (name, given, outputs) in enumerate(inputs)
    }
    networks["fixed"]["hidden"] = []

    def argument(of_state):
        varying = [*STATES, "i1", "i2", "outer"] if of_state else ["t", "clock", "c1", "c2"]
        factor = rng.choice(["p", "q", "C", "fixed"])
        return f"{factor} * {rng.choice(varying)} - {rng.uniform(0, 0.5):.2f}"

    equations = {
        "x": "clock * y - x",
        "y": "outer + i2 - y",
        "z": "clock * c1 + c1 * x + fixed - z",
    }
    for i, term in enumerate(TERMS):
        text = term.format(a=argument((i + seed) % 2), b=argument(rng.integers(2)))
        equations[rng.choice(STATES)] += f" + {rng.uniform(-0.4, 0.4):.2f} * ({text})"
    return {
        "constants": {"C": 0.8},
        "states": {"x": "p", "y": "C * fixed", "z": "0.3"},
        "parameters": dict.fromkeys(["p", "q", "T"], PRIOR),
        "networks": networks,
        "equations": equations,
        "observables": {"y": "normal(x + y * z + i1, 1)"},
    }


def scipy_solution(model, u):
    """The model's text, run as Python, with the free vector laid out as documented."""
    equations = [compile(text, "equation", "eval") for text in model["equations"].values()]

    def scope(t, state):
        names = PYTHON | model["constants"] | {"t": t}
        names |= zip([*model["parameters"], *STATES], [*u[:3], *state], strict=True)
        rest = u[3:]
        for network in model["networks"].values():
            x = np.array([eval(text, names) for text in network["inputs"]], float)
            for depth, width in enumerate([*network["hidden"], len(network["outputs"])]):
                weights, bias, rest = np.split(rest, [width * len(x), width * (len(x) + 1)])
                x = ACTIVATIONS[network["activation"]](x) if depth else x
                x = weights.reshape(width, -1) @ x + bias
            names |= zip(network["outputs"], x, strict=True)
        assert not rest.size
        return names

    def rates(t, state, start, stop):
        names = scope(min(max(t, start + 1e-13), stop - 1e-13), state)
        return [eval(code, names) for code in equations]

    states = {0: [eval(text, scope(0, [0, 0, 0])) for text in model["states"].values()]}
    for span in pairwise(sorted({*TIMES, 0.5, 1, u[2]})):
        solved = solve_ivp(rates, span, states[span[0]], args=span, rtol=1e-10, atol=1e-12)
        states[span[1]] = solved.y[:, -1]
    return np.array([states[t] for t in TIMES])


def load_random(folder, seed, engine):
    model, tight = json.dumps(random_model(seed)), {"rtol": 1e-11, "atol": 1e-12}
    problem = load(folder, model, "t,y\n2,1", engine=engine, solver=tight)
    rng = np.random.default_rng(seed)
    u = rng.normal(0, 0.5, (3, problem.dim))
    u[:, :3] = rng.uniform(0.8, 1.4, (3, 3))
    solve, weights = solution(problem, TIMES), rng.normal(size=(len(TIMES), 3))

    def score(u):
        states, _ = solve(u)
        return (weights * states).sum(), states

    return score, u


def test_the_random_terms_use_every_function():
    assert {name for name in FUNCTIONS if f"{name}(" in " ".join(TERMS)} == set(FUNCTIONS)


FURTHER = range(1, int(os.environ.get("UDEUQ_RANDOM_MODELS", "2")))


@pytest.mark.parametrize("seed", [0, *(pytest.param(x, marks=pytest.mark.long) for x in FURTHER)])
def test_engines_agree_with_scipy_finite_differences_and_each_other(tmp_path, seed):
    (native, u), (diffrax, _) = (load_random(tmp_path, seed, engine) for engine in ENGINES)
    gradient, states = jax.jit(jax.vmap(jax.grad(native, has_aux=True)))(u)
    np.testing.assert_allclose(states[0], scipy_solution(random_model(seed), u[0]), atol=1e-7)

    steps = 1e-4 * np.eye(u.shape[1])
    above, below = np.split(jax.jit(jax.vmap(native))(np.vstack([steps, -steps]) + u[0])[0], 2)
    np.testing.assert_allclose(gradient[0], (above - below) / 2e-4, rtol=1e-4, atol=1e-4)

    other = jax.jit(jax.grad(diffrax, has_aux=True))
    for row, free in enumerate(u):
        other_gradient, other_states = other(free)
        np.testing.assert_allclose(states[row], other_states, atol=1e-7)
        np.testing.assert_allclose(gradient[row], other_gradient, rtol=1e-4, atol=1e-4)


# With zero weights, x = x0 cos(w min(t, T)).
OSCILLATOR = """
states: {x: x0, v: 0}
parameters:
  x0: &free {prior: "normal(0, 1)"}
  w: *free
  T: *free
networks:
  drag: {inputs: [v], hidden: [4]}
  push: {inputs: [t], hidden: [3]}
  pull: {inputs: [t], hidden: []}
equations:
  x: where(t < T, w * v, 0)
  v: -w * x + drag + push + pull + push * pull
observables:
  x: normal(x, 1)
"""
OSCILLATOR_TABLE = "t,x\n0,1\n1,0.5\n2,-1"


@pytest.fixture(scope="module")
def oscillator(tmp_path_factory):
    folder, solver = tmp_path_factory.mktemp("oscillator"), {"rtol": 1e-9, "atol": 1e-10}
    return load(folder, OSCILLATOR, OSCILLATOR_TABLE, engine="native", solver=solver)


@pytest.fixture(scope="module")
def fits(oscillator):
    """From a few steps each to hundreds, so that lanes finish and refill out of step."""
    rng = np.random.default_rng(1)
    u = rng.normal(0, 0.3, (12, oscillator.dim))
    u[:, 1], u[:, 2] = rng.permutation(np.geomspace(0.1, 30, 12)), rng.uniform(-0.5, 2.5, 12)
    return u


@pytest.fixture(scope="module")
def batched(oscillator):
    return jax.jit(jax.vmap(jax.value_and_grad(oscillator.log_likelihood)))


def table(result):
    return np.concatenate([result[0][..., None], result[1]], axis=-1)


@pytest.mark.optimised
def test_a_fit_has_the_same_bits_wherever_it_lies_in_a_batch(batched, fits):
    first = table(batched(fits))
    assert np.isfinite(first).all()
    for seed in range(5):
        order = np.random.default_rng(seed).integers(12, size=12)
        np.testing.assert_array_equal(table(batched(fits[order])), first[order])


@pytest.mark.optimised
def test_failing_neighbours_change_no_bit(batched, fits):
    spoiled, bad = fits.copy(), [0, 3, 4, 7, 11]
    spoiled[[0, 11]], spoiled[3, 1], spoiled[4, 1], spoiled[7, 0] = np.nan, 1e7, 1e300, np.inf
    spoiled[[3, 4], 2] = 5
    exact = table(batched(fits))
    exact[bad, 0], exact[bad, 1:] = -np.inf, np.nan
    np.testing.assert_array_equal(table(batched(spoiled)), exact)


def test_a_batch_of_nothing_but_nan_fails_row_by_row(batched, fits):
    value, gradient = batched(fits * np.nan)
    assert np.isneginf(value).all() and np.isnan(gradient).all()


def test_nested_batches_and_single_fits_match_a_flat_batch(oscillator, batched, fits):
    single, flat = jax.value_and_grad(oscillator.log_likelihood), table(batched(fits))
    nested = jax.jit(jax.vmap(jax.vmap(single)))(fits.reshape(3, 4, -1))
    np.testing.assert_allclose(table(nested).reshape(flat.shape), flat, rtol=1e-11, atol=1e-13)
    serial = jax.lax.map(single, fits)
    np.testing.assert_allclose(table(serial), flat, rtol=1e-11, atol=1e-13)


def test_jacrev_gives_the_closed_form(oscillator):
    t, u = np.array([2, 0.5, 1, 0.5]), np.zeros(oscillator.dim)
    x0, w, _ = u[:3] = 1.5, 2, 1.25
    slopes = jax.jit(jax.jacrev(lambda u: solution(oscillator, t)(u)[0][:, 0]))(u)
    run = np.minimum(t, 1.25)
    exact = [np.cos(w * run), -x0 * run * np.sin(w * run), -x0 * w * np.sin(w * run) * (t > run)]
    np.testing.assert_allclose(slopes[:, :3], np.transpose(exact), atol=1e-7)


def test_two_solves_in_one_differentiated_function_keep_their_tapes(oscillator, batched, fits):
    def product(a, b):
        return oscillator.log_likelihood(a) * oscillator.log_likelihood(b)

    found = jax.jit(jax.grad(product, (0, 1)))(fits[0], fits[1])
    value, gradient = batched(fits)
    exact = value[1] * gradient[0], value[0] * gradient[1]
    np.testing.assert_allclose(found, exact, rtol=1e-10, atol=1e-13)


def test_a_batch_too_long_for_one_tape_gives_the_closed_form(oscillator):
    # Over 3,000 steps a fit, of some 100 doubles each: more than twice the tape's 96 MB.
    u = np.zeros((101, oscillator.dim))
    x0, w = u[:, 0], u[:, 1] = np.linspace(1, 2, 101), np.linspace(100, 150, 101)
    u[:, 2], u[50] = 5, np.nan
    solve = solution(oscillator, [2])
    value, gradient = jax.jit(jax.vmap(jax.value_and_grad(lambda u: solve(u)[0][0, 0])))(u)
    exact = np.transpose([x0 * np.cos(2 * w), np.cos(2 * w), -2 * x0 * np.sin(2 * w)])
    exact[50] = np.nan
    np.testing.assert_allclose(table((value, gradient))[:, :3], exact, atol=1e-5)


def test_only_the_start_may_be_asked_for(oscillator, fits):
    slopes = jax.jit(jax.grad(lambda u: solution(oscillator, [0])(u)[0].sum()))(fits[0])
    np.testing.assert_array_equal(slopes, np.eye(oscillator.dim)[0])


@pytest.mark.parametrize("lanes", [2, 8])
def test_other_vector_widths_give_the_same_answers(tmp_path, monkeypatch, batched, fits, lanes):
    monkeypatch.setenv("CXX", f"{os.environ.get('CXX', 'g++')} -DVECTOR_BYTES={8 * lanes}")
    solver = {"rtol": 1e-9, "atol": 1e-10}
    problem = load(tmp_path, OSCILLATOR, OSCILLATOR_TABLE, engine="native", solver=solver)
    found = jax.jit(jax.vmap(jax.value_and_grad(problem.log_likelihood)))(fits)
    np.testing.assert_allclose(table(found), table(batched(fits)), rtol=1e-8, atol=1e-9)


def test_names_never_reach_the_generated_source(tmp_path):
    def source(*names):
        state, rate, size, net, output, term = names
        model = {
            "constants": {size: 3},
            "states": {state: 1},
            "parameters": {rate: PRIOR},
            "networks": {net: {"inputs": [state, "t"], "hidden": [2], "outputs": [output]}},
            "expressions": {term: f"where(t < {rate}, {output}, {state} / {size})"},
            "equations": {state: f"{rate} * {term}"},
            "observables": {state: f"normal({state}, 1)"},
        }
        symbolic = model_of(tmp_path, json.dumps(model, ensure_ascii=False))
        return generate(symbolic, find_switches(list(symbolic.equations.values()))).source

    plain = source("wolves", "birth", "acres", "hunting", "kills", "growth")
    assert "wolves" not in plain
    assert plain == source("int", "β", "LANES", "lambda", "memo", "return")


def test_only_entries_on_a_loop_count_towards_stiffness():
    loop, one_way = [(0, 1), (1, 2), (2, 0), (4, 4)], [(3, 0), (4, 3)]
    assert feedback(loop + one_way, 5) == loop


@pytest.mark.parametrize("compiler", ["no-such-compiler", "false"])
def test_without_a_compiler_auto_falls_back_with_one_warning(tmp_path, monkeypatch, compiler):
    monkeypatch.setenv("CXX", compiler)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        problem = load(tmp_path, engine="auto")
        jax.eval_shape(problem.log_likelihood, jnp.zeros(1))
    assert problem.engine == "diffrax"
    assert [each.category for each in caught] == [FallbackWarning]
    assert "diffrax" in str(caught[0].message) and "in CXX" in str(caught[0].message)


def test_without_a_compiler_native_says_what_to_do(tmp_path, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(InputError, match=r"no C\+\+ compiler.*Install g\+\+.*solver.engine"):
        load(tmp_path, engine="native")


def test_a_cache_that_cannot_be_written_is_explained(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("UDEUQ_CACHE", str(tmp_path / "file" / "cache"))
    monkeypatch.setenv("CXX", f"{os.environ.get('CXX', 'g++')} -DNOT_CACHED")
    with pytest.raises(InputError, match=r"cannot be written.*UDEUQ_CACHE"):
        load(tmp_path, engine="native")


def test_a_change_to_an_included_header_compiles_the_kernel_again(tmp_path, monkeypatch):
    monkeypatch.setenv("UDEUQ_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(build, "HEADERS", shutil.copytree(build.HEADERS, tmp_path / "headers"))
    (header := build.HEADERS / "cuda/answer.h").write_text("#define ANSWER 1")
    (build.HEADERS / "cheap/question.h").write_text('#include "cuda/answer.h"')
    source = '#include "compiler/simd.h"\n#include "cheap/question.h"\n'
    source += "EXPORT int answer() { return ANSWER; }"
    assert ctypes.CDLL(build.build(source)).answer() == 1
    header.write_text("#define ANSWER 2")
    build.read_headers.cache_clear()  # as in the next process
    assert ctypes.CDLL(build.build(source)).answer() == 2

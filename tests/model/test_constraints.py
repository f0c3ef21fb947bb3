"""`monotone`, `through` and `period`: exact under any weights, on every kernel, or refused."""

import jax
import numpy as np
import pytest
from gradients import TIGHT, cheap_gradient, exact_gradient, hamiltonian_of
from numpy.testing import assert_allclose
from problems import load, model_of, write_problem
from scipy.integrate import solve_ivp

from udeuq.engines.forward.engine import has_sensitivities
from udeuq.errors import InputError
from udeuq.model.extrapolation import why_no_forecast
from udeuq.model.graph import NUMPY, TIME, evaluate_numpy, node, ordered, weight
from udeuq.model.prior import prior_quantiles
from udeuq.model.terms.activations import ACTIVATIONS
from udeuq.model.vectors import unroll
from udeuq.pipeline.config import load_config
from udeuq.pipeline.plan import read_folders
from udeuq.problem.scoring import ProblemScoring

MODEL = """\
states: {{x: 1, y: 0.5}}
{section}:
  f: {{{keys}}}
equations: {{x: -x, y: -y}}
observables: {{seen: "normal(x, 0.1)"}}
"""
KINDS = {
    "network": "",
    "deep": "hidden: [3, 4], activation: [relu, softsign]",
    "linear": "hidden: []",
    "stated": "prior: {amplitude: 0.1, length_scale: 1, range: [0, 1]}",
    "plain": 'hidden: [3, 2], weight_prior: "normal(0, 1)"',
    "gp": "kind: gp",
    "spline": "kind: spline",
    "walk": "kind: random_walk",
    "damped": "kind: random_walk, trend: damped",
    "reverts": "kind: random_walk, reverts: true",
}
OF_TIME = [
    "monotone: increasing",
    "monotone: decreasing, bounds: [0, inf]",
    "monotone: increasing, bounds: [-inf, 2]",
    "monotone: increasing, bounds: [0, inf], through: [[0, 0]]",
    "monotone: decreasing, bounds: [0, 1], through: [[0.2, 1]]",
    "monotone: increasing, bounds: [-inf, 2], through: [[0.5, 0]]",
    "monotone: increasing, bounds: [0, 1], through: [[0, 0], [0.4, 0.9], [7, 1]]",
    "monotone: decreasing, through: [[-3, 4], [0.4, 0], [0.5, -2], [40, -3]]",
    "through: [0, 0]",
    "through: [[0.3, 2]], bounds: [0, inf]",
    "through: [[0, 0], [1, 0], [0.5, 3]], bounds: [0, inf]",
    "through: [[0, -1], [1, 2], [0.3, 0], [0.3001, 0.1]], bounds: [-1, 2]",
    "through: [[0, 2], [1, 1]], bounds: [-inf, 2]",
    "period: 0.7",
    "period: 0.7, bounds: [0, inf], through: [[0, 0], [0.3, 2]]",
]
OF_THREE = [
    "monotone: [none, increasing, decreasing], period: 0.7, bounds: [0, 1]",
    "monotone: increasing, through: [[0, 0, 0, 0], [1, 0, 2, 3]], bounds: [0, inf]",
    "monotone: [decreasing, none, none], through: [[1, 2, 0, -1]]",
    "through: [[0, 0, 0, 0], [1, 0, 1, 2]], period: [none, 2, none]",
    "through: [[0, 0, 0, 0]], bounds: [0, 5]",
]
LEAVES = (TIME, node("state", label="x"), node("state", label="y"))
DRAWS = 40


def entry_text(kind, keys):
    section = "functions" if "kind" in KINDS[kind] else "networks"
    return {"section": section, "keys": ", ".join(filter(None, [keys, KINDS[kind]]))}


def function_of(model, free, name="f"):
    """The output `[draw, point]` at `inputs[input, point]`, in NumPy, which needs no compiling."""
    (root,), term = unroll([model.outputs[name]]), model.terms["f"]
    own = free[:, model.weight_slices["f"]]
    known = {weight("f", i): x[:, None] for i, x in enumerate(own.T)}
    for i, (key, x) in enumerate(model.parameters.items()):
        known[node("parameter", label=key)] = x.transform.natural(free[:, i, None])

    def pick(row, index):
        index = np.broadcast_to(index, np.broadcast_shapes(np.shape(index), (len(row), 1)))
        return np.take_along_axis(row, np.clip(index, 0, row.shape[1] - 1).astype(int), 1)

    def network(*inputs):
        x = np.stack(np.broadcast_arrays(*inputs, own[:, :1])[:-1], -1)
        for i, (at, n_in, n_out) in enumerate(term.layers):
            x = ACTIVATIONS[term.activations[i - 1]](NUMPY, x) if i else x
            matrix = own[:, at : at + n_in * n_out].reshape(-1, n_out, n_in)
            x = x @ matrix.swapaxes(1, 2) + own[:, None, at + n_in * n_out :][..., :n_out]
        return x

    table = NUMPY | {"pick": pick, "network": network}
    table["row"] = lambda *x: np.hstack(np.broadcast_arrays(*x, own[:, :1])[:-1])

    def at(inputs):
        given = known | dict(zip(term.inputs, inputs, strict=True))
        for item in (x for x in ordered([root]) if x.op == "item"):
            raw = evaluate_numpy(item.args[0], model.constants, known=given, table=table)
            given[item] = raw[..., item.label]
        return evaluate_numpy(root, model.constants, known=given, table=table)

    return at


def prior_draws(model, count=DRAWS):
    return prior_quantiles(model, np.random.default_rng(0).random((count, model.dim)))


def assert_holds(model, name="f", output=0, farthest=3):
    term, rng = model.terms["f"], np.random.default_rng(1)
    f, (signs, periods, points, _) = function_of(model, prior_draws(model), name), term.constraints
    # Inside the range, and up to a thousand ranges away on both sides.
    inputs = rng.normal(0.5, 1, (len(signs), 300)) * 10 ** rng.choice([0, 0, 0, 1, farthest], 300)
    values, (low, high) = f(inputs), term.bounds[output]
    assert not np.isnan(values).any() and (low <= values).all() and (values <= high).all()
    assert np.ptp(values, axis=1).max() > 1e-3
    for i, (sign, period) in enumerate(zip(signs, periods, strict=True)):
        moved = inputs.copy()
        moved[i] += period * rng.integers(-3, 4, 300) + sign * 10 ** rng.uniform(-4, 1, 300)
        after, slack = f(moved), 1e-13 * (1 + np.abs(values))
        if sign:
            assert (after >= values - slack).all() and (after > values + slack).any()
        if period:
            assert_allclose(after, values, rtol=1e-7, atol=1e-7)
    for point in points:
        found = f(np.array(point.inputs)[:, None])
        assert_allclose(found, point.values[output], rtol=1e-9)  # and so 0 is met to the last bit
        near = f(np.array(point.inputs)[:, None] + 1e-9) - found
        assert np.median(np.abs(near)) < 1e-4


@pytest.mark.parametrize("kind", KINDS)
def test_constraints_hold_under_random_weights(tmp_path, kind):
    cases = [f"inputs: [t], {x}" for x in OF_TIME]
    cases += [f"inputs: [t, x, y], {x}" for x in OF_THREE if "random_walk" not in KINDS[kind]]
    for keys in cases:
        if kind == "stated" and "monotone" in keys and "], [" in keys:
            continue  # two points leave no amplitude to state
        model = model_of(tmp_path, MODEL.format(**entry_text(kind, keys)))
        stated = [x for x in ("monotone", "through", "period") if x in keys]
        assert model.terms["f"].constraints.stated == stated
        try:
            assert_holds(model, farthest=1 if kind == "linear" else 3)  # or else exp overflows
        except AssertionError as failure:
            raise AssertionError(keys) from failure


def test_the_check_catches_a_term_that_is_free(tmp_path):
    model = model_of(tmp_path, MODEL.format(**entry_text("gp", "inputs: [t]")))
    free = model.terms["f"].constraints
    for claim in ({"signs": (1,)}, {"periods": (0.7,)}):
        object.__setattr__(model.terms["f"], "constraints", free._replace(**claim))
        with pytest.raises(AssertionError):
            assert_holds(model)


@pytest.mark.parametrize("keys", ["", "monotone: increasing,"])
def test_each_output_has_its_own_values_and_bounds(tmp_path, keys):
    keys += "inputs: [x], outputs: [a, b], bounds: [[0, inf], [-1, 1]], through: [[0, 0, 0.5]]"
    model = model_of(tmp_path, MODEL.format(section="networks", keys=keys))
    assert_holds(model, "a", 0)
    assert_holds(model, "b", 1)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("inputs: [t], monotone: increasing, period: 3", "in an input that has a `period`"),
        ("inputs: [t], monotone: rising", "increasing"),
        ("inputs: [t, x, y], monotone: [increasing, none]", "2 given for 3 input"),
        ("inputs: [x, y], period: 3", "`none` for an input that does not repeat"),
        ("inputs: [t], period: 0", "Make it positive"),
        ("inputs: [x, y], through: [[0, 0]]", r"Give the 2 input\(s\), then the value"),
        ("inputs: [x], through: [[inf, 1]]", "not finite"),
        ("inputs: [x], through: [[0, -1]], bounds: [0, inf]", "outside the `bounds`"),
        ("inputs: [x], through: [[0, 1], [0, 2]]", "have the same inputs"),
        ("inputs: [t], through: [[0, 1], [6, 2]], period: 3", "given the `period`"),
        ("inputs: [x], through: [[0, 1], [1, 0]], monotone: increasing", "go against `monotone`"),
        ("inputs: [x], through: [[0, 1], [1, 1]], monotone: increasing", "never flat"),
        ("inputs: [x, y], through: [[0, 1, 1], [1, 0, 2]], monotone: increasing", "not ordered"),
        ("inputs: [x], monotone: increasing, activation: rbf", "rbf rises and falls"),
        ("inputs: [x], monotone: increasing, hidden: [50, 50]", "limit with `monotone`"),
        ("inputs: [x], monotone: increasing, hidden: [], weights: [1, 2]", "what weights mean"),
        ("inputs: [x], through: [0, 0], activation: [tanh, tanh]", "`through` allows"),
        ("inputs: [x], through: [0, 0], monotone: increasing, prior: {level: 1}", "already fixes"),
    ],
)
def test_what_cannot_be_held_is_refused(tmp_path, keys, words):
    with pytest.raises(InputError, match=words):
        model_of(tmp_path, MODEL.format(section="networks", keys=keys))


def test_a_period_allows_a_forecast_that_a_monotone_network_cannot_make(tmp_path):
    def cause(keys):
        return why_no_forecast(model_of(tmp_path, MODEL.format(**entry_text("deep", keys))), 3.0)

    assert not cause("inputs: [t], period: 2")
    assert "would not widen" in cause("inputs: [t], monotone: increasing")


UPTAKE = """\
states: {{S: {unit} * 2, P: 0, absent: 0}}
{section}:
  f: {{inputs: [S], {keys}}}
equations: {{S: -f, P: f, absent: 9 * f(absent)}}
observables: {{made: "normal(P, {unit} / 20)"}}
"""
FIRST = "through: [[0, 0]], monotone: increasing, bounds: [0, inf]"


def uptake_table(unit):
    times = np.arange(1.0, 13)
    left = solve_ivp(lambda _, s: -0.4 * s / (0.5 + s), (0, 12), [2], t_eval=times).y[0]
    return "time,made\n" + "".join(
        f"{t},{unit * (2 - s)}\n" for t, s in zip(times, left, strict=True)
    )


@pytest.mark.parametrize(
    ("kind", "keys"),
    [("network", FIRST), ("spline", FIRST), ("network", "through: [[0, 0]]")],
)
def test_the_prior_follows_the_data_in_any_units(tmp_path, kind, keys):
    sizes = []
    for unit in (1, 1e-6):
        text = UPTAKE.format(unit=unit, **entry_text(kind, keys)).replace("9 * f(absent)", "0")
        config = load_config(write_problem(tmp_path, text, uptake_table(unit)))
        model = read_folders(config)["case"].inputs.model
        ((low, high),) = np.divide(model.terms["f"].ranges, unit)
        assert -0.2 < low < 0.7 and 2 <= high < 6  # though S is not measured
        draws = function_of(model, prior_draws(model, 400))(np.array([[unit]])) / unit
        sizes.append(np.median(np.abs(draws)))
    assert 0.1 < sizes[0] / (0.4 / 1.5) < 10
    assert_allclose(sizes[1], sizes[0], rtol=0.1)


SOLVED = {
    "first": ("network", FIRST),
    "points": ("network", "through: [[0, 0], [1, 0.3], [3, 0.2]], bounds: [0, 1], hidden: [3]"),
    "chain": ("spline", "through: [[0, 0], [1, 0.3], [3, 0.4]], monotone: increasing, size: 4"),
    "gp": ("gp", f"{FIRST}, size: 6"),
    "circle": ("spline", "through: [[0, 0]], bounds: [0, inf], period: 5, size: 5"),
}


def solved(folder, case, engine, more=""):
    text = UPTAKE.format(unit=1, **entry_text(*SOLVED[case])) + more
    problem = load(folder, text, uptake_table(1), engine=engine, solver=TIGHT | {"tighten": False})
    model = problem._system.model
    centre = prior_quantiles(model, np.full(model.dim, 0.5))
    return problem, centre + 0.3 * np.random.default_rng(2).normal(size=(4, model.dim))


def by_scipy(model, u):
    f, (times, made) = (
        function_of(model, u[None]),
        np.loadtxt(uptake_table(1).split()[1:], delimiter=",").T,
    )
    left = solve_ivp(lambda _, s: -f(s[None])[0], (0, 12), [2], t_eval=times, rtol=1e-9, atol=1e-11)
    return -0.5 * ((20 * (made - 2 + left.y[0])) ** 2).sum() - 12 * np.log(np.sqrt(2 * np.pi) / 20)


@pytest.mark.parametrize(
    ("case", "engine"),
    [
        ("first", "native"),
        *(pytest.param(x, "native", marks=pytest.mark.long) for x in list(SOLVED)[1:]),
        *(pytest.param(x, "diffrax", marks=pytest.mark.long) for x in ("first", "chain")),
    ],
)
def test_engines_agree_with_scipy_and_keep_an_absent_state_at_zero(tmp_path, case, engine):
    problem, (u, other, *_) = solved(tmp_path, case, engine)
    both, step = jax.jit(jax.value_and_grad(problem.log_likelihood)), 1e-5 * (other - u)
    value, gradient = both(u)
    assert_allclose(value, by_scipy(problem._system.model, u), rtol=1e-5)
    assert_allclose(2 * gradient @ step, both(u + step)[0] - both(u - step)[0], rtol=1e-3)
    assert not np.any(problem.predict(u, [12])["absent"])


@pytest.mark.long
@pytest.mark.parametrize("case", ["first", "points", "gp"])
def test_the_cheap_gradient_and_the_sensitivities_agree(tmp_path, case):
    problem, u = solved(tmp_path, case, "native")
    system = hamiltonian_of(problem)
    assert system.cheap_gradient and has_sensitivities(problem._system.engine)
    exact = exact_gradient(system, u)
    assert_allclose(cheap_gradient(system, u), exact, atol=3e-3 * np.abs(exact).max())
    scoring, rows = ProblemScoring(problem._system, problem._observations), problem._observations
    expansion = jax.jit(lambda x: scoring.expand(x, rows.value, rows.time > 0, None))(u[0])
    assert_allclose(-expansion.gradient, jax.grad(problem.log_likelihood)(u[0]), 1e-3, 1e-3)


@pytest.mark.long
@pytest.mark.parametrize(("case", "engine"), [("first", "native"), ("chain", "diffrax")])
def test_the_filters_agree_if_the_noise_is_slight(tmp_path, case, engine):
    plain, (u, *_) = solved(tmp_path, case, "native")
    noisy, _ = solved(tmp_path, case, engine, "process: {diffusion: {S: 1e-9}, step: 1 / 128}\n")
    found = noisy.predict(u, [1, 3])
    assert_allclose(found["P"], plain.predict(u, [1, 3])["P"], rtol=1e-2)
    assert not np.any(found["absent"])
    if engine == "native":  # this is the Gaussian filter's
        assert_allclose(noisy.log_likelihood(u), plain.log_likelihood(u), 2e-2)

"""The cheap gradient and its trajectories, against the exact ones."""

import numpy as np
import pandas as pd
import pytest
from gradients import (
    FINE,
    TIGHT,
    cheap_arguments,
    cheap_gradient,
    errors,
    exact_gradient,
    hamiltonian_of,
    plain_geometry,
)
from problems import DECAY, NAME, load
from scipy import special
from toys.term import Polynomial

import udeuq
from udeuq.engines.cheap import codegen
from udeuq.engines.cheap.kernel import CheapGradient
from udeuq.engines.compiler.tracing import UnsupportedError
from udeuq.inference.geometry import TrajectoryStart
from udeuq.inference.hamiltonian import EXACT
from udeuq.model.terms import TERMS

# Float32 rounding, summed over some hundreds of steps. A missing term would be of order 1.
ROUNDING = 3e-4

EXPERIMENTS = """\
constants: {dose: 1, k: 0.5, stop: 2.5, period: 2}
states: {gut: first, blood: 0.2, total: 0}
parameters:
  first: {prior: "lognormal(0, 0.5)"}
  k_child: {prior: "loguniform(0.1, 3)"}
  uptake: {prior: "gamma(4, 4)"}
  share: {prior: "beta(2, 3)"}
  drip: {prior: "normal(0, 1)", prior_on: free, bounds: [0, 2], shift: 0.5}
  loss: {prior: "normal(0, 1)", bounds: [-inf, 1]}
  sigma: {prior: "exponential(1)"}
inputs:
  weight: {interpolation: linear}
  fed: {interpolation: step}
equations:
  gut: -uptake * gut * (1 + fed) + where(mod(t, period) < 0.7, drip, 0)
  blood: uptake * gut / weight - k * blood + where(t < stop, drip, 0.1 * floor(t))
  total: k * blood
observables:
  level: lognormal(log(blood / weight), sigma)
  in_gut: normal(gut + loss * t, sigma)
  daily: poisson(10 * increment(total))
  both: normal(increment(total * weight, 1.5) - share * increment(gut + t), 1)
conditions:
  unseen: {dose: 9}
  adult: {dose: 2, period: 3}
  child: {k: k_child, stop: 1.2, blood: share * dose}
  early: {gut: 2 * first}
events:
  - {at: [0, 2, 4], set: {gut: gut + share * dose * weight}, observe: before}
  - {at: [2, 3.3], set: {blood: blood * share + fed, gut: blood}, conditions: [child]}
  - {at: 3, set: {blood: blood + uptake * t}}
"""
EXPERIMENTS_TABLE = """\
condition,time,weight,fed,level,in_gut,daily,both
child,0,1,0,0.4,1.1,,
child,1,,1,0.7,<0.9,2,
child,2,1.5,,0.8,0.4,3,0.5
child,2,,,1.1,,,
child,3,,0,>2,0.3,7,1
child,4,1.2,0,1.5,0.6,9,2
child,5,1,0,,,,
adult,0,2,1,,0.8,,
adult,0.4,,,0.3,1,1,
adult,1.7,3,0,<0.5,>0.2,,0.1
adult,3,,,1,,6,0.7
adult,5,2,1,0.9,0.2,11,1.3
early,0,1,1,0.25,2,,
unseen,0,1,1,,,,
unseen,5,1,1,,,,
early,5,1,1,,,,
"""

LEARNED = """\
states: {x: 1 + 0.2 * fixed, y: 0.5}
parameters:
  k: {prior: "lognormal(0, 0.3)"}
  sigma: {prior: "lognormal(0, 0.3)"}
networks:
  forced: {inputs: t, hidden: [3], activation: rbf, bounds: [0, 2], prior: {range: [0, 3]}}
  pair:
    inputs: [x, y * forced]
    hidden: [3, 2]
    activation: softplus
    outputs: [gain, seen]
    bounds: [[0, 1], [-inf, inf]]
    weight_prior: student_t(4, 0, 1)
  fixed: {inputs: k, hidden: [2]}
  kinked: {inputs: [y - 1, t - 1], hidden: [2], activation: relu}
functions:
  bend: {kind: polynomial, inputs: x}
equations:
  x: forced - k * x * y + 0.1 * sin(bend)
  y: gain * x - y
observables:
  x: normal(x + seen, sigma)
  y: normal(y + kinked, sigma)
events: [{at: 1.2, set: {y: y + gain}}]
"""
LEARNED_TABLE = "time,x,y\n0.5,1,0.2\n1,0.3,1\n1.5,2,0.5\n2.2,1,1.5\n3,0,1\n"

# y follows a slow signal at the rate k, which makes the problem as stiff as a test likes.
STIFF = """\
states: {y: 0, z: 0}
parameters:
  k: {prior: "lognormal(4, 2)"}
  a: {prior: "normal(1, 1)"}
equations:
  y: k * (a * sin(t) - y)
  z: y - z
observables:
  y: normal(y, 0.1)
  z: normal(z, 0.1)
"""
STIFF_TABLE = "time,y,z\n1,0.8,0.3\n2,1,0.7\n4,-0.7,0\n"


def near_zero(system, count=5, seed=0):
    return np.random.default_rng(seed).normal(0, 0.5, (count, system.target.dim))


def assert_matches(system, u):
    """The gradient, and the log-likelihood by which the grid is judged."""
    assert not system.refusal
    np.testing.assert_array_less(
        errors(cheap_gradient(system, u), exact_gradient(system, u)), ROUNDING
    )
    cheap = system._score(cheap_arguments(system, u))
    np.testing.assert_allclose(cheap, system.evaluate(u).log_likelihood, rtol=ROUNDING)


@pytest.fixture(scope="module")
def learned(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(TERMS, "polynomial", Polynomial)
        folder = tmp_path_factory.mktemp("learned")
        return hamiltonian_of(load(folder, LEARNED, LEARNED_TABLE, solver=TIGHT))


@pytest.fixture(scope="module")
def stiff(tmp_path_factory):
    return hamiltonian_of(load(tmp_path_factory.mktemp("stiff"), STIFF, STIFF_TABLE, solver=TIGHT))


def test_conditions_events_inputs_jumps_increments_and_censoring(tmp_path):
    problem = load(tmp_path, EXPERIMENTS, EXPERIMENTS_TABLE, solver=TIGHT, data={"irregular": True})
    system = hamiltonian_of(problem)
    assert_matches(system, u := near_zero(system))
    alone = cheap_gradient(system, u)
    system.cheap_gradient.threads = lambda *_: (1, 3)  # one for each condition
    assert cheap_gradient(system, u).tobytes() == alone.tobytes()


def test_errors_that_persist_beside_others_that_do_not(tmp_path):
    model = EXPERIMENTS + "process: {correlated_errors: [level, both]}\n"
    keys = {"solver": TIGHT, "data": {"irregular": True}}
    table = EXPERIMENTS_TABLE.replace(">2", "2").replace("<0.5", "0.5")
    system = hamiltonian_of(load(tmp_path, model, table, **keys))
    assert_matches(system, near_zero(system))
    censored = hamiltonian_of(load(tmp_path, model, EXPERIMENTS_TABLE, **keys))
    assert censored.refusal == "the errors of level persist, and its rows are censored"


def test_learned_terms_of_every_kind_in_every_place(learned):
    assert_matches(learned, near_zero(learned, 20))


def test_petab_placeholders_and_constants_that_conditions_estimate(tmp_path):
    pytest.importorskip("petab", reason="needs the extra udeuq[petab]")
    import petab_problems as petab

    config = petab.write_petab(
        tmp_path,
        Reactions=petab.reaction("decay", {"A": 1}, {}, "cell * (k * A - spare)"),
        Events=petab.event("time >= 1.5", "A", "A + spare"),
        parameters=f"""{petab.PARAMETERS}
            k | log10 | 0.1 | 10 | 0.5 | 1
            s | lin | 0.5 | 4 | 3 | 1
            noise | log | 0.1 | 2 | 1 | 1
            known | lin | 0 | 9 | 2 | 0""",
        conditions="conditionId | spare | offset | A\nc | 1 | 0.25 |\nd | s | noise | s",
        observables=f"""{petab.OBSERVABLES} | observableTransformation | noiseDistribution
            y | A / observableParameter1_y + offset | noiseParameter1_y * y + 0.1 | |
            z | A ** 2 | noiseParameter1_z | log10 | laplace""",
        measurements=f"""{petab.MEASUREMENTS} | observableParameters | noiseParameters
            y | c | 1 | 1 | 2 | 0.5
            y | c | 1 | 2 | s | noise
            y | d | 0 | 3 | known | noise
            y | d | 2 | 1 | s | 0.25
            z | c | 2 | 20 | | s
            z | d | 3 | 0.1 | | 0.3""",
        settings={"solver": TIGHT},
    )
    system = hamiltonian_of(udeuq.load(config, NAME))
    assert len(system.structure.model.variants) > 3
    assert_matches(system, near_zero(system))


def test_the_error_falls_with_the_fourth_power_of_the_step(stiff):
    u = np.array([[0.5, 1.5], [1.0, 0.5]])
    exact = exact_gradient(stiff, u)
    first, halved = (errors(cheap_gradient(stiff, u, level), exact).max() for level in (0, 2))
    assert first / halved == pytest.approx(16, rel=0.4)


def test_stiff_lanes_cut_their_steps(stiff):
    # With steps of 1/8, the classical method is unstable from k = 22, and 24 cuts reach k = 998.
    u = np.column_stack([np.log([10, 30, 45, 100, 400, 950]), np.full(6, 1.5)])
    k, t = np.exp(u[:, :1]), np.array([1, 2, 4])
    exact = 1.5 * k * (k * np.sin(t) - np.cos(t) + np.exp(-k * t)) / (k**2 + 1)
    np.testing.assert_allclose(cheap_arguments(stiff, u, 0)[:, :3, 0], exact, atol=0.01)

    # The adjoint is that of the very steps that were taken.
    def cheap(x):
        return stiff._score(cheap_arguments(stiff, x, 0)) + stiff.evaluate(x).log_prior

    differences = np.transpose([cheap(u + h) - cheap(u - h) for h in 0.005 * np.eye(2)]) / 0.01
    np.testing.assert_allclose(cheap_gradient(stiff, u, 0), differences, atol=0.02)


def test_where_the_grid_fails_the_prior_steers_and_the_exact_gradient_is_chosen(stiff):
    u = np.array([[np.log(1e6), 1.5]])
    prior = [(4 - u[0, 0]) / 2**2, -0.5]
    np.testing.assert_allclose(cheap_gradient(stiff, u, 0)[0], prior, rtol=1e-5)

    def level(k):
        points = np.column_stack([np.full(4, np.log(k)), np.linspace(0.8, 1.2, 4)])
        return stiff.choose_level(points, stiff.evaluate(points).log_likelihood, np.zeros((12, 0)))

    assert level(1e6) == EXACT < level(10) < level(5000)


@pytest.mark.optimised
def test_a_lanes_result_does_not_depend_on_its_neighbours(stiff, learned):
    for system in (stiff, learned):
        rng = np.random.default_rng(1)
        u, momentum = near_zero(system, 21), near_zero(system, 21, seed=1)
        u[:, 0] = rng.uniform(-1, 6, 21)  # so that lanes cut their steps differently
        u[3], u[4, 0], momentum[5] = np.nan, 30, 1e3
        step, beta = rng.uniform(0.001, 0.003, 21), rng.random(21)

        def leapfrog(rows, system=system, start=(u, momentum, step, beta)):
            return system.leapfrog(
                0, plain_geometry(system), TrajectoryStart(*(x[rows] for x in start), 6)
            )

        together, order = leapfrog(slice(None)), rng.permutation(21)
        assert 10 < np.isfinite(together.position).all(1).sum() < 20
        for rows in (order, *order[:, None]):
            sound = np.isfinite(together.position[rows]).all(1)
            position, end_momentum, taken = leapfrog(rows)
            np.testing.assert_array_equal(position, together.position[rows])
            np.testing.assert_array_equal(end_momentum[sound], together.momentum[rows][sound])
            np.testing.assert_array_equal(taken, together.taken[rows])


@pytest.fixture(scope="module")
def launched(learned):
    """With a shear and a dense block that is not symmetric, both different for each chain."""
    rng, u = np.random.default_rng(2), near_zero(learned, 4)
    geometry = learned.first_geometry(u)
    block = len(geometry.matrix)
    geometry = geometry._replace(
        matrix=np.eye(block) + rng.normal(0, 0.2, (4, block, block)),
        shear=rng.normal(0, 0.1, (4, *geometry.shear.shape)),
    )
    assert block > 2 and geometry.shear.size
    return geometry, TrajectoryStart(
        u, rng.normal(size=u.shape), np.full(4, 0.01), rng.random(4), 12
    )


def test_trajectories_agree_with_those_on_the_exact_gradient(learned, launched):
    geometry, start = launched
    cheap, exact = (learned.leapfrog(level, geometry, start) for level in (FINE, EXACT))
    assert np.abs(exact.position - start.position).mean() > 0.05
    np.testing.assert_allclose(cheap.position, exact.position, atol=1e-4)
    np.testing.assert_allclose(cheap.momentum, exact.momentum, atol=1e-3)
    assert list(cheap.taken) == list(exact.taken) == [12] * 4
    unsheared = learned.leapfrog(FINE, geometry._replace(shear=0 * geometry.shear), start)
    assert np.abs(unsheared.position - exact.position).max() > 0.01


def test_a_shift_is_in_the_coordinates_of_the_momentum(learned, launched):
    """So a step is half a kick and then a shift."""
    geometry, start = launched
    kicked = learned.leapfrog(FINE, geometry, start._replace(steps=0)).momentum
    shifted = start._replace(steps=0, shift=start.step[:, None] * kicked)
    stepped = learned.leapfrog(FINE, geometry, start._replace(steps=1)).position
    assert np.abs(stepped - start.position).mean() > 0.003
    for level in (FINE, EXACT):
        np.testing.assert_allclose(
            learned.leapfrog(level, geometry, shifted)[0], stepped, atol=1e-5
        )


def test_the_kernels_features_and_their_jacobians_are_those_of_jax(learned):
    u = near_zero(learned, 11)
    inputs = np.random.default_rng(0).random(learned.reference_inputs(u).shape)
    found = learned.cheap_gradient.features(u, inputs, learned.layout.pivots)
    for ours, exact in zip(found, learned._features(u, inputs), strict=True):
        assert len(learned.layout.pivots) > 1 and np.abs(exact).max() > 0.1
        np.testing.assert_allclose(ours, exact, atol=1e-4)


@pytest.mark.parametrize("level", [0, EXACT])
def test_trajectories_are_reversible(learned, launched, level):
    geometry, start = launched
    end = learned.leapfrog(level, geometry, start)
    back = learned.leapfrog(
        level, geometry, start._replace(position=end[0], momentum=-end.momentum)
    )
    # Far below the rounding of float32.
    np.testing.assert_allclose(back.position, start.position, atol=1e-11, rtol=0)
    np.testing.assert_allclose(back.momentum, -start.momentum, atol=1e-11, rtol=0)


WIDE, POSITIVE = np.linspace(-30, 30, 401), np.geomspace(1e-12, 1e12, 401)
FUNCTIONS = {
    "exp(x)": (2 * WIDE - 25, np.exp, np.exp),
    "tanh(x)": (np.sinh(WIDE / 2) * 1e-5, np.tanh, lambda x: np.cosh(x) ** -2),
    "sigmoid(x)": (WIDE, special.expit, lambda x: special.expit(x) * special.expit(-x)),
    "softplus(x)": (WIDE, lambda x: np.logaddexp(0, x), special.expit),
    "log(x)": (POSITIVE, np.log, lambda x: 1 / x),
    "log10(x)": (POSITIVE, np.log10, lambda x: 1 / x / np.log(10)),
    "sqrt(x)": (POSITIVE, np.sqrt, lambda x: 0.5 / np.sqrt(x)),
    "x ** 1.7": (POSITIVE / 1e3, lambda x: x**1.7, lambda x: 1.7 * x**0.7),
    "sin(x)": (WIDE, np.sin, np.cos),
    "cos(x)": (WIDE, np.cos, lambda x: -np.sin(x)),
    "tan(x)": (WIDE / 20, np.tan, lambda x: np.cos(x) ** -2),
    "abs(x)": (WIDE + 0.01, np.abs, np.sign),
    "mod(x, 4)": (WIDE + 0.01, lambda x: x % 4, np.ones_like),
    "min(x, 1) + max(x, 2)": (
        WIDE,
        lambda x: np.minimum(x, 1) + np.maximum(x, 2),
        lambda x: 1.0 * (x < 1) + (x > 2),
    ),
}


def test_float32_functions_and_their_slopes_have_five_digits(tmp_path):
    names = [f"v{i}" for i in range(len(FUNCTIONS))]
    calls = [
        text.replace("(x", f"({x}").replace("x **", f"{x} **")
        for text, x in zip(FUNCTIONS, names, strict=True)
    ]
    model = DECAY.split("parameters")[0] + "equations: {y: -k * y}\nparameters:\n"
    model += "".join(f"  {x}: {{prior: 'normal(0, 1e30)'}}\n" for x in [*names, "k"])
    # Below its datum, a Laplace log density has the slope 1 in its mean.
    model += "observables:\n"
    model += "".join(f"  {x}: laplace({f}, 1)\n" for x, f in zip(names, calls, strict=True))
    table = f"time,{','.join(names)}\n1{',9e15' * len(names)}\n"
    system = hamiltonian_of(load(tmp_path, model, table))
    u = np.column_stack([*(x for x, _, _ in FUNCTIONS.values()), 0 * WIDE])
    u = u.astype("f4").astype(float)
    values, slopes = cheap_arguments(system, u, 0)[..., 0], cheap_gradient(system, u, 0)
    for i, (text, (_, value, slope)) in enumerate(FUNCTIONS.items()):
        np.testing.assert_allclose(values[:, i], value(u[:, i]), rtol=1e-5, err_msg=text)
        # The slopes of these two come from their values, which round to 1.
        atol = 3e-7 * text.startswith(("tanh", "sigmoid")) + 1e-40
        np.testing.assert_allclose(slopes[:, i], slope(u[:, i]), 1e-5, atol, err_msg=text)


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("equations", "equilibrate: {default: {dose: 1}}\nequations", "at a steady state"),
        ("-k * y", "where(t < k, -y, 0)", "jumps at an estimated time"),
        ("normal(y, 0.1)", "gamma(k, 1 / y)", "gradient needs igamma"),
        ("y: normal", "huge: normal(y, 1e20)\n  y: normal", "units of huge are too large"),
    ],
)
def test_what_has_no_cheap_gradient_is_refused_with_the_reason(tmp_path, old, new, reason):
    problem = load(
        tmp_path,
        DECAY.replace(old, new),
        "time,y,huge\n1,<0.7,6e23\n",
        engine="diffrax",
        solver={"method": "explicit"},
    )
    with pytest.raises(UnsupportedError, match=reason):
        CheapGradient(problem._system, problem._observations)


def test_a_huge_model_is_refused_before_it_is_compiled(stiff, monkeypatch):
    monkeypatch.setattr(codegen, "MAX_LINES", 50)
    with pytest.raises(UnsupportedError, match="too large"):
        CheapGradient(stiff.structure.system, stiff.structure.rows)


def test_a_fast_start_gets_a_grid_that_is_fine_only_there():
    model = {
        "states": {"x": 0},
        "parameters": {"a": {"prior": "normal(1, 0.3)"}},
        "equations": {"x": "65 * a * exp(-t) * cos(8 * t)"},
        "observables": {"y": "normal(x, 0.03)"},
    }
    times, a = np.linspace(10, 200, 20), np.linspace(0.9, 1.1, 16)[:, None]
    system = hamiltonian_of(udeuq.define(model, pd.DataFrame({"time": times, "y": 1.0})))
    exact, plain = system.evaluate(a).log_likelihood, plain_geometry(system)
    assert system.choose_level(a, exact, plain.reference_inputs) == EXACT
    level, geometry = system.thin_grid(a, exact, EXACT, plain)
    assert geometry.coarsening[0] < 5 and geometry.coarsening[1:].min() > 10
    found = system.cheap_gradient.arguments(level, geometry, TrajectoryStart(a, 0 * a, 0.0, 1.0, 0))
    np.testing.assert_allclose(found[:, -1:, 0], a, rtol=1e-3)

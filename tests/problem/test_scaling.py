"""The default priors of learned terms: they suit their equations, in any units."""

import json

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from problems import load, write_problem
from scipy import stats
from scipy.integrate import solve_ivp

import udeuq
from udeuq import InputError
from udeuq.model.prior import log_prior, prior_quantiles
from udeuq.pipeline.config import load_config
from udeuq.pipeline.plan import read_folders
from udeuq.problem.interweaving import interweaving
from udeuq.problem.scaling.scan import scan

HOURS = np.arange(1.0, 21)
GROWN = 1 / (1 + 19 * np.exp(-0.5 * HOURS)) + np.random.default_rng(0).normal(0, 0.02, 20)
# The section, the term, the equation, and the powers of the state and of time in the term's unit.
TERMS = {
    "whole rate": ("networks", {"inputs": ["x"]}, "f", 1, -1),
    "per capita": ("networks", {"inputs": ["x"], "hidden": [4, 4]}, "f * x", 0, -1),
    "of time": ("networks", {"inputs": ["t"], "bounds": [0, "inf"]}, "f * x * (K - x)", -1, -1),
    "duration": ("networks", {"inputs": ["t", "x"], "bounds": [0, "inf"]}, "(K - x) / f", 0, 1),
    "gp": ("functions", {"kind": "gp", "inputs": ["x"]}, "f", 1, -1),
    "walk": ("functions", {"kind": "random_walk", "inputs": ["t"]}, "f * x", 0, -1),
}


def table(times, **columns):
    rows = np.column_stack([times, *columns.values()]).tolist()
    return "\n".join([",".join(["time", *columns]), *(",".join(map(repr, x)) for x in rows)])


def growth(folder, case, amount=1.0, hour=1.0, **settings):
    """Logistic growth, in units in which the capacity is `amount` and an hour is `hour`."""
    section, term, equation = TERMS[case][:3] if isinstance(case, str) else case
    model = {
        "constants": {"K": amount},
        "states": {"x": "0.05 * K"},
        section: {"f": term},
        "equations": {"x": equation},
        "observables": {"y": "normal(x, 0.02 * K)"},
    }
    return load(folder, json.dumps(model), table(HOURS * hour, y=GROWN * amount), **settings)


def prior_draws(problem, count):
    quantiles = np.random.default_rng(0).random((count, problem.dim))
    return prior_quantiles(problem._system.model, quantiles)


def term_at(problem, free, times):
    """Return `f` as `[draw, time]`."""
    return np.array([np.ravel(problem.predict(u, times)["f"]) for u in free])


@pytest.mark.parametrize(
    "case", [pytest.param(x, marks=[pytest.mark.long] * (x == "gp")) for x in TERMS]
)
def test_the_prior_is_the_same_in_other_units(tmp_path, case):
    found = []
    for amount, hour in [(1, 1), (1e9, 3600)]:
        problem = growth(tmp_path, case, amount, hour, solver={"tighten": False})
        unit = amount ** TERMS[case][3] * hour ** TERMS[case][4]
        found.append(term_at(problem, prior_draws(problem, 12), [0.0, 0.2 * hour]) / unit)
    # The sizes are rounded to three or four digits.
    assert_allclose(*found, rtol=0.01, atol=0.01 * np.median(np.abs(found[0])))


@pytest.mark.parametrize("people", [1.0, 1e7])
def test_a_rate_behind_hidden_states_gets_its_order_of_magnitude(tmp_path, people):
    days = np.arange(2.0, 60, 2)
    rates = lambda _, y: [-0.4 * y[0] * y[1], 0.4 * y[0] * y[1] - 0.1 * y[1]]  # noqa: E731
    ill = solve_ivp(rates, [0, 60], [0.999, 0.001], t_eval=days, rtol=1e-8).y[1] * people
    model = f"""\
    constants: {{N: {people}}}
    states: {{S: 0.999 * N, I: 0.001 * N}}
    networks: {{f: {{inputs: [t], bounds: [0, inf]}}}}
    equations: {{S: -f * S * I, I: f * S * I - 0.1 * I}}
    observables: {{y: "normal(I, 0.01 * N)"}}
    """
    problem = load(tmp_path, model, table(days, y=ill))
    level = problem._system.model.parameters["f_level"]
    median = level.transform.natural(level.free_quantile(np.array([0.5])))
    assert 1 / 3 < median * people / 0.4 < 3


def test_a_lagged_infusion_counts_towards_the_size_of_a_rate(tmp_path):
    model = """\
    states: {A: 0}
    doses: {A: {lag: 2, bioavailability: 0.5}}
    networks: {f: {inputs: [t], bounds: [0, inf]}}
    equations: {A: -f * A}
    observables: {DV: "normal(A, 1)"}
    """
    rows = "".join(f"1,{t},.,.,{50 * np.exp(-0.05 * (t - 3))}\n" for t in range(8, 60, 4))
    problem = load(tmp_path, model, f"ID,TIME,AMT,RATE,DV\n1,0,100,25,.\n{rows}")
    level = problem._system.model.parameters["f_level"]
    assert 0.025 < level.transform.natural(level.free_quantile(np.array([0.5]))) < 0.1


def test_only_a_term_that_vanishes_with_its_state_is_taken_to_be_per_capita(tmp_path):
    def rest(equation):
        problem = growth(tmp_path, ("networks", {"inputs": ["x"]}, equation))
        return problem._system.model.constants.get("f rest")

    assert rest("0.5 * x - f") < 0.01  # 0.5 x²
    assert rest("0.5 * x + 0.2 - f") == pytest.approx(0.2 / 0.7, rel=0.2)  # 0.2 + 0.5 x²
    assert rest("f * x") is None  # 0.5 (1 - x)


@pytest.mark.long
def test_the_band_of_a_default_network_widens_past_the_data(tmp_path):
    problem = growth(tmp_path, ("networks", {"inputs": ["t"]}, "f * x"), methods=None)
    result = udeuq.fit(problem, "ensemble", starts=64, check=False, progress=False)
    found = udeuq.predict(problem, result, [10, 21, 30])["f"].squeeze()
    inside, just_past, far = np.ptp(found.quantile([0.1, 0.9], "draw").values, axis=0)
    assert inside < just_past < far
    # Far out, the term is as uncertain as its estimated amplitude says.
    assert far > 2 * float(result["posterior"]["f_amplitude"].median())


def test_another_network_of_time_gives_no_numbers_past_the_data(tmp_path):
    case = ("networks", {"inputs": ["t / 20"], "hidden": [3], "weight_prior": "normal(0, 1)"}, "f")
    problem = growth(tmp_path, case)
    result = udeuq.fit(problem, "ensemble", starts=16, check=False, progress=False)
    with pytest.warns(UserWarning, match="nothing is predicted after t = 20"):
        found = udeuq.predict(problem, result, [20, 21])["x"].squeeze()
    assert np.isfinite(found[:, 0]).all() and np.isnan(found[:, 1]).all()
    with pytest.raises(InputError, match="give it only `inputs"):
        growth(tmp_path, case, data={"holdout": {"after": 15}})


@pytest.mark.parametrize("case", ["whole rate", "of time", "duration", "gp", "walk"])
def test_centred_moves_keep_the_term_and_the_prior(tmp_path, case):
    problem = growth(tmp_path, case, solver={"tighten": False})
    model, moves = problem._system.model, interweaving(problem._system)
    before = prior_draws(problem, 2000)
    uniforms = np.random.default_rng(1).random((len(before), moves.uniforms))
    after, density = map(np.asarray, jax.jit(jax.vmap(moves.move))(before, uniforms))
    assert_allclose(density[0], log_prior(model, after[0]))
    assert_allclose(*(term_at(problem, x[:3], [0.0, 0.1]) for x in (before, after)), rtol=1e-5)
    moved = [i for i in range(len(model.parameters)) if (before[:, i] != after[:, i]).any()]
    assert list(model.parameters).index("f_amplitude") in moved
    for i in moved:
        own = list(model.parameters.values())[i]
        exact = own.free_quantile((np.arange(20_000) + 0.5) / 20_000)
        assert stats.ks_2samp(after[:, i], exact).pvalue > 0.001


@pytest.mark.long
def test_the_posterior_is_the_same_in_other_units(tmp_path):
    found = []
    for amount, hour in [(1, 1), (1e9, 3600)]:
        problem = growth(tmp_path, "whole rate", amount, hour)
        result = udeuq.fit(problem, progress=False)
        assert result["hmc"].attrs["stopped"] == "converged"
        rate = udeuq.predict(problem, result, HOURS * hour)["f"].squeeze() * hour / amount
        found.append((rate.mean("draw").values, rate.std("draw").values))
    (mean, sd), (other_mean, other_sd) = found
    assert (np.abs(mean - other_mean) < 4 * sd * np.sqrt(2 / 400)).all()
    assert_allclose(sd, other_sd, rtol=4 * np.sqrt(1 / 400))


@pytest.mark.parametrize("between", [np.nan, 1e4])
def test_sizes_far_past_those_that_suit_the_data_do_not_count(between):
    """As for Rt in a population of millions, where 1e15 leaves no one to infect after a step."""

    def predict(sizes):
        values = np.select([sizes < 500, sizes > 1e12], [sizes, 2 + np.sin(np.log(sizes))], between)
        return {"y": (np.array([1.0, 3]), np.tile(values, (2, 1)))}

    with np.errstate(all="ignore"):
        assert 0.5 < scan(predict).magnitude < 4
        assert 0.25 < scan(lambda x: predict(1 / x), divides=True).magnitude < 2


def test_a_term_that_divides_gets_the_inverse_of_the_size_of_one_that_multiplies(shared, tmp_path):
    """In millions of people, a huge Rt or a tiny inverse empties S within one rough step."""
    text, found = (shared / "cases/kikwit/model.yaml").read_text(), []
    rows = (shared / "cases/kikwit/data.csv").read_text()
    for use in ("f", "1 / f"):
        model = text.replace("R0 * exp(-k * max(t - tc, 0))", use)
        model += "networks: {f: {inputs: [t], bounds: [0, inf]}}\n"
        path = write_problem(tmp_path, model, rows, data={"time": "date", "origin": "1995-02-28"})
        level = read_folders(load_config(path))["case"].inputs.model.parameters["f_level"]
        found.append(float(level.free_quantile(0.5)))
    assert abs(found[0]) < 1.5 and found[1] == pytest.approx(-found[0], abs=0.01)

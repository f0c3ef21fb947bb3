"""Probabilities, peaks, totals and numbers averted, against closed forms."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from plans import perform, plan
from problems import DECAY, NAME, load, write_problem
from scipy import stats
from scipy.special import erf
from synthetic_stores import decay, save

import udeuq
from udeuq.analyses.questions.courses import FittedDraws
from udeuq.analyses.questions.findings import answer, share_of
from udeuq.analyses.questions.settings import read_questions
from udeuq.errors import InputError
from udeuq.evaluation.curves import find_peaks, first_times, integrals
from udeuq.pipeline.config import load_config
from udeuq.pipeline.plan import read_folders
from udeuq.problem.prepared import prepare
from udeuq.report.section import read_section

long = pytest.mark.long
# y = 2 exp(-k t) passes through z, whose peak is at log(20 / k) / (20 - k), and collects in C.
CHAIN = """\
constants: {dose: 2}
states: {y: dose, z: 0, C: 0}
parameters: {k: {prior: "lognormal(0, 1)"}}
equations: {y: -k * y, z: k * y - 20 * z, C: k * y}
observables: {cases: "poisson(100 * increment(C, 2))"}
"""
# Daily counts of two days overlap, and the row of 6 March is missing.
TABLE = "date,cases\n" + "".join(f"2020-03-0{i},1\n" for i in (3, 4, 5, 7, 8, 9))
ORIGIN = {"origin": "2020-03-01"}
RATES = np.linspace(0.2, 0.6, 41)
INTERVAL = ["lower", "estimate", "upper"]


def asked(folder, entry, model=CHAIN, table=TABLE, free=None, **settings):
    """Return one question's rows by measure, and its warnings."""
    settings = {"data": ORIGIN if table is TABLE else {}} | settings
    problem = load(folder, model, table, questions={"q": entry}, **settings)
    inputs, rows = problem._inputs, problem._observations
    free = np.log(RATES)[:, None] if free is None else free
    draws = FittedDraws(problem._system, rows, None, rows.time.max(), free, 1, "exact", "hmc")
    table, concerns = answer(draws, read_questions(inputs, problem._config.document)["q"])
    return table.set_index("measure"), concerns


def assert_interval(row, values, rtol=2e-5):
    assert_allclose(row[INTERVAL].astype(float), np.quantile(values, [0.025, 0.5, 0.975]), rtol)


def test_curves_between_their_times():
    rng = np.random.default_rng(1)
    times, centres = np.linspace(0, 10, 201), rng.uniform(3, 7, (50, 1))
    times[1:-1] += rng.uniform(-0.02, 0.02, 199)
    bells = np.exp(-((times - centres) ** 2) / 2)
    peaks, halfway = find_peaks(times, bells), centres[:, 0] - np.sqrt(2 * np.log(2))
    assert_allclose(
        [peaks.size, peaks.time, peaks.edge],
        np.c_[1 + 0 * centres, centres, 0 * centres].T,
        atol=2e-4,
    )
    assert_allclose(first_times(times, bells - 0.5, strict=True), halfway, atol=1e-3)
    assert np.isfinite(first_times(times, bells - 0.99999, strict=True)).all()
    assert np.isnan(first_times(times, bells - 1.00001, strict=True)).all()
    areas = np.sqrt(np.pi / 2) * (erf((10 - centres) / 2**0.5) + erf(centres / 2**0.5))
    assert_allclose(integrals(times, bells), areas[:, 0], rtol=2e-6)


def test_a_jump_is_not_overshot_and_a_plateau_is_at_the_edge():
    times = np.array([0, 1, 2 - 1e-9, 2, 3, 4, 5])
    curves = np.array(
        [[0, 0, 0, 4, 2, 1, 0.5], [0, 1, 2, 2, 2 + 1e-9, 2, 2], [3, 2, 1, 1, 0, 0, 0]]
    )
    assert_allclose(find_peaks(times, curves), [[4, 2, 3], [2, 5, 0], [0, 1, -1]], atol=1e-6)
    assert np.isnan(first_times(times, -curves[2:], strict=True)).all()
    assert first_times(times, -curves[2:], strict=False) == 3


def test_a_probabilitys_interval_covers_for_correlated_draws_and_allows_for_failures():
    rng = np.random.default_rng(2)
    found = [share_of("p", np.repeat(rng.random(100) < 0.3, 5)) for _ in range(400)]
    assert 0.92 < np.mean([x.lower < 0.3 < x.upper for x in found]) < 0.99
    exact = stats.binomtest(3, 10).proportion_ci()
    assert_allclose(share_of("p", np.arange(10) < 3)[2:4], exact)
    assert_allclose(
        share_of("p", np.arange(10) < 3, failed=10)[2:4], np.array(exact) / 2 + [0, 0.5]
    )


def test_a_peak_far_narrower_than_the_first_grid(tmp_path):
    found, concerns = asked(tmp_path, {"peak": "z", "until": 400})
    when = np.log(20 / RATES) / (20 - RATES)
    assert_interval(found.loc["peak"], RATES / 10 * np.exp(-RATES * when), 1e-4)
    assert_interval(found.loc["peak_time"], when, 5e-3)
    assert found.loc["peak_time", "date"] == "2020-03-01" and not concerns


@long
def test_a_peak_at_the_edge_is_said_to_be(tmp_path):
    found, (concern,) = asked(tmp_path, {"peak": "C", "until": "2020-03-04"})
    assert found.loc["peak_at_edge", "estimate"] == 1
    assert "100% of the draws the largest value is at the span's end" in concern.text


def collected(time):
    return 2 * (1 - np.exp(-RATES * time))


@long
@pytest.mark.parametrize(
    ("entry", "by", "exact"),
    [
        ({"total": "cases"}, "sum", 100 * collected(8)),
        ({"total": "cases", "from": 6, "until": 13}, "sum", 100 * (collected(13) - collected(5))),
        ({"total": "3 * C", "from": 1}, "increase", 3 * (collected(8) - collected(1))),
        ({"total": "z", "until": 400}, "integral", 0.1 + 0 * RATES),
        (
            {"total": "y", "by": "sum"},
            "sum",
            2 * np.exp(-np.outer(RATES, [2, 3, 4, 6, 7, 8])).sum(1),
        ),
    ],
)
def test_totals(tmp_path, entry, by, exact):
    row = asked(tmp_path, entry)[0].loc["total"]
    assert row["by"] == by
    assert_interval(row, exact, 2e-4)


@long
def test_a_total_of_measurements_has_their_noise(tmp_path):
    free = np.full((2000, 1), np.log(0.2))
    row = asked(tmp_path, {"total": "cases_noisy"}, free=free)[0].loc["total"]
    exact = stats.poisson(100 * collected(8)[0])
    assert_allclose(row[INTERVAL].astype(float), exact.ppf([0.025, 0.5, 0.975]), atol=3)


@long
def test_counts_without_a_window_and_conditions_with_their_own_times(tmp_path):
    model = CHAIN.replace("(C, 2)", "(C)") + "conditions: {low: {dose: 1}, high: {dose: 2}}"
    table = "condition,time,cases\nlow,1,1\nlow,3,1\nhigh,0.5,1\nhigh,1,\nhigh,1.5,1\nhigh,2,1\n"
    found = asked(tmp_path, {"total": "cases", "until": 4.2}, model, table)[0].set_index(
        "condition"
    )
    assert_interval(found.loc["low"], 50 * collected(3))
    assert_interval(found.loc["high"], 100 * collected(4))


@long
def test_the_probability_of_ever_and_of_a_parameter_under_a_change(tmp_path):
    found, _ = asked(tmp_path, {"probability": "0.1 > y"})
    crossing = np.log(20) / RATES
    assert found.loc["probability", "estimate"] == np.mean(crossing < 8)
    assert_interval(found.loc["first_time"], crossing[crossing < 8], 1e-4)
    entry = {"probability": "k >= 0.905", "at": 3, "scenario": "s"}
    found, _ = asked(tmp_path, entry, scenarios={"s": {"from": 2, "set": {"k": "2 * k"}}})
    assert found.loc["probability", "estimate"] == np.mean(RATES > 0.4525)


MASKS = {"from": 2, "draw": {"effect": "beta(6, 4)"}, "set": {"k": "k * (1 - effect)"}}


def test_an_uncertain_effect_is_drawn_and_paired(tmp_path):
    entry, free = {"averted": "cases", "scenario": "masks"}, np.full((400, 1), np.log(0.2))
    found, _ = asked(tmp_path, entry, free=free, scenarios={"masks": MASKS})
    effect = stats.beta(6, 4).ppf([0.025, 0.5, 0.975])
    exact = 200 * (np.exp(-0.4 - 1.2 * (1 - effect)) - np.exp(-1.6))
    # One stratum of 400 moves the outer quantiles of the effect by up to 2%.
    assert_allclose(found.loc["averted", INTERVAL].astype(float), exact, 0.03)
    assert_allclose(found.loc["share_averted", "estimate"], exact[1] / 100 / collected(8)[0], 5e-3)


@long
@pytest.mark.parametrize("term", ["kind: spline", "kind: gp", "kind: random_walk", "prior: {}"])
def test_a_term_shifted_in_time_is_read_later(tmp_path, term):
    section = "functions" if "kind" in term else "networks"
    model = (
        DECAY.replace("-k * y", "-k * f * y")
        + f"{section}: {{f: {{inputs: t, bounds: [0, 1], {term}}}}}"
    )
    earlier = {"set": {"f": "f(t + 1)"}}
    problem = load(tmp_path, model)
    free = np.random.default_rng(3).normal(0, 0.5, (3, problem.dim))
    times = np.linspace(0, 4, 801)
    f = problem.predict(free, times)["f"].to_numpy()
    rates = np.exp(free[:, 0])
    old, new = (2 * np.exp(-rates * np.trapezoid(x, dx=0.005)) for x in (f[:, :601], f[:, 200:]))
    entry = {"averted": "y", "by": "increase", "scenario": "s"}
    found, concerns = asked(
        tmp_path, entry, model, (tmp_path / "data.csv").read_text(), free, scenarios={"s": earlier}
    )
    assert_interval(found.loc["averted"], old - new, 2e-3)
    assert (
        "reads it up to 4. There it is a forecast" in found.loc["averted", "note"] and not concerns
    )


@long
def test_predict_shifts_draws_and_warns_of_a_network_that_cannot_forecast(tmp_path):
    model = DECAY.replace("-k * y", "-rate * f * y") + "expressions: {rate: k * t}\n"
    model += 'networks: {f: {inputs: t, hidden: [], weight_prior: "normal(0, 1)"}}'
    problem, fit = load(tmp_path, model), {"unconstrained_posterior": {"free": [[[0.0, 0, 1]] * 5]}}
    scenario = {"draw": {"lag": "uniform(0, 1)"}, "set": {"rate": "rate(t + lag)"}}
    found = udeuq.predict(problem, fit, [2], scenario=scenario).squeeze()
    assert_allclose(found["y"], 2 * np.exp(-2 - 2 * found["lag"]), 1e-4)
    with pytest.warns(UserWarning, match=r"reads it up to 4\. There its band does not widen"):
        udeuq.predict(problem, fit, [3], {"f": "f(t + 1)"})


@long
def test_process_noise_is_in_the_answer_and_cancels_in_a_pair(tmp_path):
    model = """\
    states: {A: 100}
    parameters: {k: {prior: "lognormal(0, 1)"}}
    flows: {death: {from: A, rate: k * A}}
    process: {demographic: true}
    observables: {seen: "normal(A, 1e4)"}
    expressions: {dead: death}
    """
    table, free = "time,seen\n1,60\n2,40\n", np.log(0.5) + 1e-9 * np.arange(600.0)[:, None]
    found, _ = asked(tmp_path, {"probability": "A <= 35", "at": 2}, model, table, free)
    exact = stats.binom(100, np.exp(-1)).cdf(35)
    assert abs(found.loc["probability", "estimate"] - exact) < 4 * np.sqrt(0.25 / 600)
    slight = {"s": {"from": 1, "draw": {"e": "uniform(0, 1e-9)"}, "set": {"k": "k * (1 - e)"}}}
    found, _ = asked(
        tmp_path, {"averted": "dead", "scenario": "s"}, model, table, free, scenarios=slight
    )
    assert not found.loc["averted", INTERVAL].any()
    assert found.loc["baseline_total", "upper"] - found.loc["baseline_total", "lower"] > 15
    found, _ = asked(tmp_path, {"total": "A"}, model, table, free)
    assert_allclose(found.loc["total", "mean"], 200 * (1 - np.exp(-1)), atol=1.5)


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ({}, "exactly one of"),
        ({"probability": "y"}, "not one comparison"),
        ({"peak": "case"}, "Did you mean 'cases'"),
        ({"peak": "y", "at": 1}, "`at` is for a probability"),
        ({"total": "increment(C, 1)"}, "cannot take an increment"),
        ({"total": "y", "from": 9}, "is empty"),
        ({"total": "y", "by": "mean"}, "integral"),
        ({"probability": "cases > 1", "at": 1}, "no value by t = 1"),
        ({"probability": "y > 1", "at": "2020-02-01"}, "before the data's origin"),
        ({"averted": "y"}, "Give `scenario`"),
        ({"averted": "y", "scenario": "mask"}, "Did you mean 'masks'"),
        ({"averted": "cases_noisy", "scenario": "masks"}, "cannot be paired"),
        ({"averted": "y", "scenario": "masks", "until": 1}, "scenario begins at t = 2"),
    ],
)
def test_a_mistake_is_refused_before_any_fit(tmp_path, entry, words):
    settings = {"questions": {"q": entry}, "scenarios": {"masks": MASKS}, "data": ORIGIN}
    with pytest.raises(InputError, match=rf"config.yaml, line \d+, .*questions.q.*{words}"):
        read_folders(load_config(write_problem(tmp_path, CHAIN, TABLE, **settings)))


@pytest.mark.parametrize(
    ("draw", "words"),
    [
        ({"effect": "beta(6, 4)", "other": "normal(0, 1)"}, "draw.other: `set` does not use it"),
        ({"k": "beta(6, 4)"}, "'k' is taken"),
        ({"effect": "0.5"}, "not a distribution"),
        ({"effect": "normal(k, 1)"}, "must be a constant"),
    ],
)
def test_a_mistake_in_a_draw_is_refused(tmp_path, draw, words):
    path = write_problem(tmp_path, scenarios={"masks": MASKS | {"draw": draw}})
    with pytest.raises(InputError, match=words):
        read_folders(load_config(path))


def test_the_workflow_writes_the_answers_and_counts_failures(tmp_path):
    # The root fails for the last 2 of the 41 rates.
    entry = {"probability": "y + 0 * k + 1e-30 * sqrt(0.585 - k) < 0.5", "at": "2020-03-05"}
    path = write_problem(tmp_path, CHAIN, TABLE, data=ORIGIN, questions={"=low": entry})
    config = load_config(path)
    folder = read_folders(config)[NAME]
    free = np.log(RATES).reshape(1, -1, 1)
    unconstrained = decay(RATES)["posterior"].drop_vars(["k", "half_life"])
    unconstrained["free"] = ("chain", "draw", "free_index"), free
    save(folder.path, decay(RATES) | {"unconstrained_posterior": unconstrained})
    prepare(folder)
    perform(config, "questions")
    found = pd.read_csv(folder.path / "questions.csv").set_index("measure")
    row, left = found.loc["probability"], 2 * np.exp(-4 * RATES[:-2])
    assert_allclose(row["estimate"], np.mean(left < 0.5))
    assert_interval(found.loc["value"], left)
    wanted = ["'=low", "2020-03-05", 39, 2, "approximate", "ensemble"]
    assert row[["question", "from", "draws", "failed", "status", "source"]].tolist() == wanted
    section = read_section(folder.path / "questions")
    assert section.tables[0].rows[0][2].text == f"{row['estimate']:.0%}"
    assert "2 of 41 draws failed" in section.concerns[0].text

    before, written = {x.output: x.stamp for x in plan(config)}, json.loads(path.read_text())
    written["problems"][NAME]["questions"]["=low"]["at"] = "2"
    path.write_text(json.dumps(written))
    redone = [x.output for x in plan(load_config(path)) if before[x.output] != x.stamp]
    assert redone == [folder.path / "questions/section.json"]


@long
@pytest.mark.filterwarnings("ignore:.*members")
def test_python_gives_the_workflows_answers(tmp_path):
    entry = {"averted": "y", "scenario": "masks", "from": 1}
    settings = {"ensemble": {"starts": 32, "check": False}, "predict": {"draws": 20}}
    path = write_problem(tmp_path, scenarios={"masks": MASKS}, questions={"q": entry}, **settings)
    perform(config := load_config(path))
    folder, problem = config.results / NAME, udeuq.load(path, NAME)
    written = pd.read_csv(folder / "questions.csv")
    assert (written["draws"] == 20).all()
    for found in (udeuq.ask(problem, folder), udeuq.averted(problem, folder, "y", MASKS, start=1)):
        assert_allclose(found[INTERVAL], written[INTERVAL], 1e-9)
        assert found["status"].tolist() == written["status"].tolist()
    with pytest.warns(UserWarning, match="largest value is at the span's start"):
        assert udeuq.peak(problem, folder, "y").loc["peak", "estimate"] == 2
    with pytest.raises(InputError, match=r"total.*Did you mean 'dose'"):
        udeuq.total(problem, folder, "dosee")


@long
def test_doses_delays_and_errors_that_persist(tmp_path):
    dosed = DECAY + "events: [{at: 1.2345, set: {y: y + 5}}]"
    table = "time,y\n" + "".join(f"{t},1\n" for t in range(1, 31))
    top = 5 + 2 * np.exp(-1.2345 * RATES)
    found, _ = asked(tmp_path, {"peak": "y"}, dosed, table)
    assert_interval(found.loc["peak"], top)
    assert_allclose(found.loc["peak_time", "estimate"], 1.2345, 1e-5)
    area = (7 - top * np.exp(-RATES * (30 - 1.2345))) / RATES
    assert_interval(asked(tmp_path, {"total": "y"}, dosed, table)[0].loc["total"], area)
    # What is delayed from a constant is that constant.
    late = DECAY.replace("y: normal(y,", "x: normal(delayed(k + t / 1e9, exponential(1)),")
    row = asked(tmp_path, {"total": "x"}, late, table.replace(",y", ",x"))[0].loc["total"]
    assert_interval(row, 30 * RATES, 1e-3)
    persistent = DECAY + "process: {correlated_errors: [y]}"
    free = np.tile(np.log([0.2, 1, 1e4]), (1000, 1))
    row = asked(tmp_path, {"total": "y_noisy"}, persistent, table, free)[0].loc["total"]
    assert row["upper"] - row["lower"] > 3 * 4 * np.sqrt(30)  # one error is in every term

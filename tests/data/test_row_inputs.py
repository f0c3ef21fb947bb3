"""Inputs that only observables read: a binomial's denominator, row by row."""

import numpy as np
import pandas as pd
import pytest
from gradients import TIGHT, cheap_gradient, errors, exact_gradient, hamiltonian_of
from problems import NAME, load, write_problem
from scipy import stats
from stochastic import MasterEquation, estimate

import udeuq
from udeuq.data.clock import to_moment
from udeuq.errors import InputError
from udeuq.pipeline.config import load_config
from udeuq.problem.inputs import read_inputs, read_source

MODEL = """\
states: {immune: 0}
parameters:
  force: {prior: "lognormal(-2, 1)"}
inputs: {tested: {}}
equations: {immune: force * (1 - immune)}
observables:
  positive: binomial(tested, immune)
"""
ROWS = np.array([[2, 5, 30], [2, 90, 400], [2, 0, 0], [2, 8, 30], [5, 11, 25], [9, 7, 7]])
TABLE = "time,positive,tested\n" + "".join(f"{t},{y},{n}\n" for t, y, n in ROWS)


def read(folder, model=MODEL, table=TABLE, **settings):
    return read_inputs(load_config(write_problem(folder, model, table, **settings)), NAME)


def test_each_row_has_its_own_trials_in_both_gradients(tmp_path):
    model = MODEL + "  other: beta_binomial(tested, immune, 100 * force)\n"
    table = "time,observable,measurement,tested\n"
    table += "".join(f"{t},positive,{y},{n}\n{t},other,{y},{n + 3}\n" for t, y, n in ROWS)
    problem, (t, y, n) = load(tmp_path, model, table, solver=TIGHT), ROWS.T
    p = -np.expm1(-0.12 * t)
    exact = stats.binom.logpmf(y, n, p) + stats.betabinom.logpmf(y, n + 3, 12 * p, 12 * (1 - p))
    assert problem.log_likelihood([np.log(0.12)]) == pytest.approx(exact.sum(), abs=1e-7)
    system, u = hamiltonian_of(problem), np.array([[-2.5], [-1.5]])
    assert not system.refusal
    assert errors(cheap_gradient(system, u), exact_gradient(system, u)).max() < 1e-4


def test_the_order_of_the_rows_changes_no_identity(tmp_path):
    head, *lines = TABLE.splitlines()
    backwards = "\n".join([head, *lines[::-1]])
    assert read(tmp_path).identity == read(tmp_path, table=backwards).identity
    assert read(tmp_path).identity != read(tmp_path, table=TABLE.replace(",8,30", ",8,31")).identity


def test_the_last_trials_hold_and_a_condition_without_rows_borrows_them(tmp_path):
    inputs = read(
        tmp_path,
        MODEL + "conditions: {town: {}, island: {}}",
        "condition,time,positive,tested\ntown,2,5,30\ntown,5,11,25\ntown,8,,60\n",
        predict={"until": 20},
    )
    for condition in inputs.conditions.values():
        found = condition.covariates["tested"].at(np.array([0, 2, 4.9, 5, 8, 20]))
        assert found.tolist() == [30, 30, 30, 25, 60, 60]


def test_a_backtest_forecasts_for_the_later_rows_trials(tmp_path):
    table = "time,positive,tested\n2,5,30\n5,11,25\n9,7,70\n"
    series = read_source(load_config(write_problem(tmp_path, MODEL, table)), NAME).series
    rows = series.known(to_moment("5"))
    assert rows.value.tolist() == [5, 11] and rows.covariates[0]["tested"].at(np.array(9.0)) == 70


def test_counts_above_their_trials_may_be_skipped(tmp_path):
    rows = read(tmp_path, table=TABLE + "3,9,8\n", data={"impossible": "skip"}).observations
    assert len(rows) == len(ROWS) and "line 8: positive is 9, out of only 8" in rows.notes[-1]


NOISY = MODEL + "process: {diffusion: {immune: 0.01}}"
WEIGHED = MODEL.replace("binomial(tested, immune)", "normal(immune / tested, 1)")


@pytest.mark.parametrize(
    ("model", "row", "message"),
    [
        (MODEL, "3,9,8", "line 8: positive is 9, out of only 8 trials"),
        (MODEL, "3,>8,8", "line 8: positive is >8, out of only 8 trials"),
        (MODEL, "3,1,8.5", "line 8: the number of trials of positive is 8.5"),
        (MODEL, "3,0,-2", "line 8: the number of trials of positive is -2"),
        (MODEL, "3,1,", "line 8.*no tested of its own"),
        (MODEL, "2,1,", "line 8.*no tested of its own"),
        (MODEL.replace("(tested,", "(80,"), "", "tested is 400 here and 30 on line 2"),
        (MODEL.replace("(tested,", "(500 * immune,"), "", "n of binomial must be a whole number"),
        (MODEL.replace("(tested,", "(2.5,"), "", "the n of binomial is 2.5"),
        (MODEL.replace("force * (", "tested * force * ("), "", "at the same time"),
        (NOISY, "", "process noise does not support"),
        (WEIGHED, "12,1,", "given from t = 2 to 9, and positive needs it at 12"),
    ],
)
def test_mistakes_are_named(tmp_path, model, row, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, model, TABLE + row)


OUTBREAK = """\
states: {S: 28, I: 2}
parameters:
  gamma: {prior: "lognormal(log(0.4), 0.3)"}
flows:
  infection: {from: S, to: I, rate: 2.5 * gamma * S * I / 30}
  recovery: {from: I, rate: gamma * I}
process: {demographic: true}
inputs: {tested: {}}
observables:
  seen: binomial(I, 0.6)
  immune: beta_binomial(tested, 1 - S / 30, 20)
"""


@pytest.mark.long
def test_both_filters_take_successes(tmp_path):
    rows = [(1, 2, 1, 10), (2, 3, 0, 0), (3, 4, 12, 25), (4, 3, 9, 14), (5, 5, 30, 41)]
    table = "time,seen,immune,tested\n" + "".join(",".join(map(str, x)) + "\n" for x in rows)
    problem, master, exact = load(tmp_path, OUTBREAK, table), MasterEquation(), 0.0
    chances, share = master.first, 1 - master.S / 30
    for _, seen, immune, tested in rows:
        chances = master.advance(chances, 2.5, 0.4) * stats.binom.pmf(seen, master.I, 0.6)
        chances *= stats.betabinom.pmf(immune, tested, 20 * share, 20 * (1 - share) + 1e-12)
        exact, chances = exact + np.log(chances.sum()), chances / chances.sum()
    found, error = estimate(problem, 4096)
    assert abs(found - exact) < 4 * error + 0.01
    assert problem.log_likelihood([np.log(0.4)]) == pytest.approx(exact, abs=2)


@pytest.mark.long
def test_a_survey_is_fitted_scored_and_drawn_by_its_rows(tmp_path):
    rng, t = np.random.default_rng(1), np.repeat(np.arange(1.0, 21), 2)
    n = np.tile([20, 2000], 20) + rng.integers(0, 9, 40)
    y = rng.binomial(n, -np.expm1(-0.12 * t))
    (tmp_path / "model.yaml").write_text(MODEL)
    table = pd.DataFrame({"time": t, "positive": y, "tested": n})
    problem = udeuq.define(tmp_path / "model.yaml", table, holdout={"after": 16})
    result = udeuq.fit(problem, progress=False)
    grid = np.linspace(0.1, 0.14, 2001)
    logs = stats.binom.logpmf(y[:32], n[:32], -np.expm1(-grid[:, None] * t[:32])).sum(axis=1)
    weights = np.exp(logs - logs.max()) * stats.lognorm.pdf(grid, 1, scale=np.exp(-2))
    mean = np.average(grid, weights=weights)
    sd = np.average((grid - mean) ** 2, weights=weights) ** 0.5
    answer = udeuq.summary(result).loc["force"]
    assert abs(answer["mean"] - mean) < 0.2 * sd and answer["sd"] == pytest.approx(sd, rel=0.15)
    for rows in (result["observed_data"], result["held_out_data"]):
        inside = (rows["q2.5"] <= rows["value"]) & (rows["value"] <= rows["q97.5"])
        assert inside.mean() > 0.7 and (rows["q97.5"] <= rows["trials"]).all()
    assert result["trials"]["positive"].min() >= 2000  # a curve is for the larger of two rows
    ax = udeuq.plot(problem, result, "positive")
    assert "share" in ax.get_ylabel() and ax.get_ylim()[1] < 1.1

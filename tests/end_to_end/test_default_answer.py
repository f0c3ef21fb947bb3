"""A config that names no method gets the exact posterior, in `answer.csv` and every analysis."""

import re
import shutil

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from plans import perform
from problems import NAME, write_problem
from ruamel.yaml import YAML
from scipy import stats

import udeuq
from udeuq.analyses.draws import ranked_fits
from udeuq.methods.hmc.settings import Hmc
from udeuq.methods.hmc.stopping import reason_to_stop
from udeuq.pipeline.config import load_config
from udeuq.report.section import read_section

# Counts of a constant rate, so that its posterior is a gamma distribution. None was seen.
ARRIVALS = """\
states: {C: 0}
parameters: {rate: {prior: exponential(1)}}
equations: {C: rate}
observables:
  daily: poisson(increment(C))
  weekly: poisson(increment(C, 7))
"""
ARRIVAL_TABLE = "time,daily,weekly\n" + "".join(
    f"{t},0,{'0' * (t % 7 == 0)}\n" for t in range(1, 15)
)
POSTERIOR = stats.gamma(1, scale=1 / (1 + 14 + 14))
# The sign of `a` is unknown, so two modes are equally good.
MIRROR = """\
states: {y: 1}
parameters: {a: {prior: "normal(0, 1)"}}
equations: {y: -a**2 * y}
observables: {y: "normal(y, 0.02)"}
"""
MIRROR_TABLE = "time,y\n0.5,0.61\n1,0.37\n2,0.14\n"


@pytest.fixture(autouse=True)
def undrawn(monkeypatch):
    monkeypatch.setattr("udeuq.report.canvas._render", lambda *_: b"")


def run(path, name=NAME):
    """A function that reads the problem's tables."""
    perform(config := load_config(path))
    return lambda table: pd.read_csv(config.results / name / f"{table}.csv")


def test_the_answer_is_the_closed_form_and_the_analyses_use_it(tmp_path, monkeypatch):
    monkeypatch.delattr("udeuq.results.store.Diagnoser")  # the chains were judged as they stopped
    analyses = {
        "scenarios": {"twice": {"set": {"rate": "2 * rate"}}},
        "new_states": {"states": {"C": "uniform(0, 1)"}, "count": 2},
        "forecast": {"horizon": 7},
    }
    keys = {"methods": None, "predict": {"until": 30}, "ensemble": {"starts": 16}}
    read = run(write_problem(tmp_path, ARRIVALS, ARRIVAL_TABLE, **keys, **analyses))
    (answer,) = read("answer").to_dict("records")
    assert (answer["status"], answer["source"]) == ("exact", "hmc")
    levels = np.array([0.025, 0.5, 0.975])
    found = POSTERIOR.cdf([answer[x] for x in ("q2.5", "q50", "q97.5")])
    assert (np.abs(found - levels) < 4 * np.sqrt(levels * (1 - levels) / 400)).all()

    series = dict(list(read("answer_series").query("kind == 'latent'").groupby("quantity")))
    assert series["daily"]["time"].tolist() == series["C"]["time"].tolist() == [*range(1, 31)]
    assert series["weekly"]["time"].tolist() == [7, 14, 21, 28]
    total = series["C"].set_index("time")["mean"]
    assert_allclose([series[x]["mean"].sum() for x in ("daily", "weekly")], total[[30, 28]])

    assert read("checks")["passed"].all()
    assert not read_section(tmp_path / "results" / NAME / "figures").concerns
    assert set(read("summary")["method"]) == {"ensemble", "hmc"}
    for table in ("scenarios", "scenarios/differences", "new_states/scores", "forecasts"):
        assert set(read(table)["method"]) == {"hmc"}
    assert set(read("scenarios")["status"]) == {"exact"}


def test_a_series_too_long_for_the_grid_has_every_time(tmp_path, monkeypatch):
    monkeypatch.setattr("udeuq.results.population.MAX_OBSERVED_TIMES", 3)
    monkeypatch.setattr("udeuq.results.series.VALUES_AT_ONCE", 500)  # so it is solved in stretches
    rows = "".join(f"{t / 3},1,\n" for t in range(1, 15))
    keys = {"predict": {"until": 8}, "ensemble": {"starts": 8}}
    read = run(write_problem(tmp_path, ARRIVALS, f"time,daily,weekly\n{rows}7,,20\n", **keys))
    series = read("answer_series").query("quantity == 'daily'")
    for kind in ("latent", "predictive"):
        assert_allclose(series["time"][series["kind"] == kind], np.arange(1, 25) / 3)
    assert_allclose(series.query("kind == 'latent'")["mean"], read("answer")["mean"][0] / 3)
    assert set(series["status"]) == {"approximate"}


@pytest.mark.long
def test_chains_in_two_modes_stop_early_and_are_marked(tmp_path):
    keys = {"methods": None, "ensemble": {"starts": 32}, "hmc": {"max_draws": 2000}}
    read = run(write_problem(tmp_path, MIRROR, MIRROR_TABLE, **keys))
    assert {*read("answer")["status"], *read("answer_series")["status"]} == {"unconverged"}
    (check,) = read("checks").query("check == 'convergence'").itertuples()
    assert not check.passed
    assert int(re.search(r"After (\d+) draws, the chains were too far", check.message)[1]) < 400


def test_chains_that_agree_within_one_of_two_modes_are_not_exact(tmp_path, monkeypatch):
    monkeypatch.setattr("udeuq.methods.hmc.fitting.starting_points", lambda *_: np.ones((1, 1)))
    problem = udeuq.load(write_problem(tmp_path, MIRROR, MIRROR_TABLE), NAME)
    with pytest.warns(UserWarning, match="far from every draw: one has a = −") as raised:
        result = udeuq.fit(problem, starts=32, progress=False)
    assert len(raised) == 1
    assert result["hmc"].attrs["stopped"] == "converged"
    result.to_netcdf(path := tmp_path / "hmc.nc")
    assert ranked_fits([path], side_by_side=False)[0].status == "unconverged"


@pytest.mark.parametrize(
    ("draws", "rhat", "size", "steps", "reason"),
    [
        (200, 1.01, 400, 1e9, "converged"),
        (200, 1.005, 399, 1e4, ""),
        (200, 2, 20, 1e4, ""),
        (8000, 1.02, 500, 1e4, "max_draws"),
        (200, 1.02, 500, 4.5e6, ""),
        (200, 1.02, 500, 4.7e6, "budget"),
        (200, 1.1, 100, 1e6, ""),
        (200, 1.3, 40, 1e6, "hopeless"),
    ],
)
def test_when_chains_stop(draws, rhat, size, steps, reason):
    assert reason_to_stop(Hmc(), draws, rhat, size, steps) == reason


@pytest.mark.parametrize(
    ("draws", "rhat", "size", "reason"),
    [
        (500, 1.009, 2000, ""),
        (500, 1.003, 1100, ""),
        (500, 1.003, 1300, "converged"),
        (8000, 1.009, 500, "converged"),
        (8000, 1.011, 500, "max_draws"),
    ],
)
def test_chains_that_will_be_weighed_go_on_within_their_limits(draws, rhat, size, reason):
    assert reason_to_stop(Hmc(), draws, rhat, size, 1e3, margin=3) == reason


def answer_of(shared, folder, case, name):
    """Of an outside case, with its `methods` taken out and no other problem or analysis."""
    config = YAML().load(shared / "cases" / case / "config.yaml")
    shutil.copytree(shared / "cases" / case, folder / "case", copy_function=shutil.copyfile)
    own = {key: config["problems"][name][key] for key in ("model", "data")}
    (folder / "case").chmod(0o755)
    YAML().dump({"problems": {name: own}}, folder / "case/config.yaml")
    answer = run(folder / "case/config.yaml", name)("answer").set_index("quantity")
    assert set(answer["status"]) == {"exact"}
    return answer


@pytest.mark.long
def test_a_rate_with_no_events_gets_its_whole_interval(shared, tmp_path):
    cfr = answer_of(shared, tmp_path, "faults-2/zero_deaths", "p").loc["cfr"]
    # Its posterior is about exponential. At an effective size of 1,000, these are 3 errors.
    assert cfr["q2.5"] == pytest.approx(0.00006, rel=0.6)
    assert cfr["q97.5"] == pytest.approx(0.0082, rel=0.16)


@pytest.mark.long
@pytest.mark.parametrize("case", ["flu", "lynx_hare"])
def test_the_answer_matches_the_reference_posterior(shared, tmp_path, case):
    reference = pd.read_csv(shared / "cases" / case / "posterior.csv", index_col="quantity")
    answer = answer_of(shared, tmp_path, case, case).loc[reference.index]
    assert ((answer["mean"] - reference["mean"]).abs() < 4 * reference["sd"] / np.sqrt(400)).all()
    assert_allclose(answer["sd"], reference["sd"], rtol=4 / np.sqrt(2 * 400))


@pytest.mark.long
def test_the_answer_for_kikwit_matches_a_separate_sampler(shared, tmp_path):
    found = answer_of(shared, tmp_path, "kikwit", "decay").loc["R0"]
    # Four errors of a 2.5% quantile, at an effective size of 1,000 and a deviation of 0.19.
    assert_allclose(found[["q2.5", "q50", "q97.5"]].tolist(), [1.83, 2.17, 2.58], atol=0.065)

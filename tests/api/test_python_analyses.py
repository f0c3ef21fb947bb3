"""Formulas, forecasts, profiles and calibration from Python give the workflow's own files."""

import numpy as np
import pandas as pd
import pytest
from plans import perform
from problems import DECAY, NAME, write_problem

import udeuq
from udeuq import InputError
from udeuq.pipeline.config import load_config

TIMES = np.arange(1, 13) / 4
VALUES = (2 * np.exp(-TIMES) + np.random.default_rng(1).normal(0, 0.1, 12)).round(3)
FRAME = pd.DataFrame({"time": TIMES, "y": VALUES})
ENSEMBLE = {"starts": 16, "recipe": "fast", "bfgs": {"steps": 30}, "check": False}
QUIET = {"progress": False}

pytestmark = pytest.mark.filterwarnings("ignore:case.*, :UserWarning")


@pytest.fixture(autouse=True)
def undrawn(monkeypatch):
    monkeypatch.setattr("udeuq.report.canvas._render", lambda *_: b"")


def workflow(folder, model=DECAY, frame=FRAME, **sections):
    """Run a problem's jobs, but for the report. Return its config's path and its results."""
    path = write_problem(
        folder, model, frame.to_csv(index=False), **{"ensemble": ENSEMBLE} | sections
    )
    rules = "prepare prepare_origins shard chain predict backtest forecast formulas replicates"
    perform(config := load_config(path), *rules.split(), "calibrate", "profile_shard", "profile")
    return path, config.results / NAME


def assert_same_files(findings, results, *names):
    saved = findings.save(results.parent / "saved")
    for name in names:
        assert (saved / name).read_text() == (results / name).read_text(), name


def test_a_profile_of_a_defined_problem_and_a_stored_fit(tmp_path):
    _, results = workflow(tmp_path, profile={"parameters": "k", "starts": 2})
    problem = udeuq.define(tmp_path / "model.yaml", FRAME, NAME)
    found = udeuq.profile(problem, results / "ensemble.nc", starts=2, **QUIET)
    assert_same_files(found, results, "profile/intervals.csv", "profile/points.csv")
    # Where the closed form's sum of squares has risen by the chi-squared's 95% point.
    k = np.linspace(0.5, 1.5, 10_001)
    squares = ((VALUES - 2 * np.exp(-k[:, None] * TIMES)) ** 2).sum(axis=1) / 0.1**2
    inside, row = k[squares < squares.min() + 3.841], found.intervals.loc["k"]
    assert [row["lower"], row["upper"]] == pytest.approx(inside[[0, -1]], abs=0.003)
    assert all(row["verdict"] in x for x in (repr(found), found._repr_html_()))

    other = udeuq.define(tmp_path / "model.yaml", FRAME[1:], NAME)
    with pytest.raises(InputError, match="profile: the result was fitted to other data"):
        udeuq.profile(other, results / "ensemble.nc")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda p: udeuq.profile(p, parameters="kk"), "^profile, parameters: 'kk' .*Did you mean"),
        (lambda p: udeuq.profile(p, levl=0.9), "levl: unknown key. Did you mean 'level'"),
        (lambda p: udeuq.profile(p, ["k"]), "this list is no whole fit"),
        (lambda p: udeuq.formulas(p), "the model learns no term"),
        (lambda p: udeuq.formulas(p, term="k"), "^formulas, term: 'k' is no network"),
        (lambda p: udeuq.forecast(p), "horizon: this is required"),
        (lambda p: udeuq.forecast(p, horizon=1, origins=0.3), "^forecast, origins: fewer than 3"),
        (lambda p: udeuq.forecast(p, horizon=1, hmc={"chain": 2}), "Did you mean 'chains'"),
        (lambda p: udeuq.calibrate(p, replicates=1), "replicates: must be greater"),
        (lambda p: udeuq.calibrate(DECAY), "Give a problem from udeuq.define"),
    ],
)
def test_mistakes_are_refused_before_any_fit(tmp_path, monkeypatch, call, message):
    monkeypatch.delattr("udeuq.api.analyses.fit")
    with pytest.raises(InputError, match=message):
        call(udeuq.load(write_problem(tmp_path, table=FRAME.to_csv(index=False)), NAME))


@pytest.mark.long
def test_a_backtest_of_a_table_that_has_gone(tmp_path):
    frame = FRAME.assign(time=pd.date_range("2020-03-02", periods=12))
    model, origins = DECAY.replace("-k * y", "-k * y / 4"), frame["time"][[7, 9]]
    sections = {"forecast": {"horizon": 2, "origins": origins.astype(str).tolist()}}
    sections |= {"methods": None, "hmc": {"warmup": 100}, "data": {"origin": "2020-03-01"}}
    _, results = workflow(tmp_path, model, frame, **sections)
    problem = udeuq.define(tmp_path / "model.yaml", frame, NAME, origin="2020-03-01")
    (tmp_path / "model.yaml").unlink()
    found = udeuq.forecast(problem, results / "hmc.nc", 2, origins, **QUIET)
    hub = "forecast/model-output/udeuq-hmc/2020-03-09-udeuq-hmc.csv"
    assert_same_files(found, results, "forecasts.csv", "forecast/scores.csv", hub)
    assert found.fits["origin"].tolist() == origins.tolist()
    assert found.scores["truth"].tolist() == VALUES[8:].tolist()


@pytest.mark.long
def test_a_part_of_a_split_table_keeps_its_location(tmp_path):
    frame = pd.concat([FRAME.assign(place="01"), FRAME.assign(place="02", y=VALUES + 0.1)])
    path, results = workflow(
        tmp_path, DECAY, frame, data={"split": "place"}, forecast={"horizon": 1}
    )
    found = udeuq.forecast(udeuq.load(path, f"{NAME}+02"), **QUIET).forecasts
    expected = pd.read_csv(results / "forecasts.csv", dtype={"location": str})
    pd.testing.assert_frame_equal(found, expected.query("location == '02'").reset_index(drop=True))


@pytest.mark.long
def test_a_calibration_as_the_config_has_it(tmp_path):
    sections = {"methods": None, "hmc": {"warmup": 60, "draws": 50}}
    path, results = workflow(tmp_path, calibration={"replicates": 3}, **sections)
    found = udeuq.calibrate(udeuq.load(path, NAME), **QUIET)
    assert_same_files(found, results, "calibration/coverage.csv")
    assert set(found.coverage["method"]) == {"prior", "ensemble", "hmc"}


@pytest.mark.long
def test_formulas_give_a_model_that_can_be_defined(tmp_path):
    model = {
        "states": {"y": 2},
        "networks": {"f": {"inputs": ["y"], "hidden": [3]}},
        "equations": {"y": "-f"},
        "observables": {"y": "normal(y, 0.1)"},
    }
    keys = {"builtin": "polynomial", "max_terms": 1}
    sections = {"ensemble": {"starts": 32, "check": False}, "formulas": {"term": "f"} | keys}
    _, results = workflow(tmp_path, repr(model), **sections)
    problem = udeuq.define(model, FRAME, NAME)
    result = udeuq.fit(problem, "ensemble", **sections["ensemble"], **QUIET)
    found = udeuq.formulas(problem, result, **keys, **QUIET)
    assert_same_files(found, results, "formulas.csv", "formulas/candidates.csv")
    rate, _, term = found.formulas["formula"][0].partition(" * ")
    assert (float(rate), term) == (pytest.approx(1, abs=0.15), "y")
    assert udeuq.define(found.model, FRAME).dim == 1

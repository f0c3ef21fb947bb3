"""Whole conditions that are held out, and predictions under a new series of an input."""

import numpy as np
import pandas as pd
import pytest
from problems import NAME, load, write, write_problem
from scipy import special, stats

import udeuq
from udeuq.errors import InputError
from udeuq.pipeline.config import load_config
from udeuq.problem.inputs import read_inputs
from udeuq.problem.packing import pack, unpack

MODEL = """\
states: {x: 0}
parameters:
  k: {prior: "lognormal(0, 1)"}
inputs: {u: {interpolation: linear}}
equations: {x: k * u}
observables:
  y: normal(x, 0.2)
conditions: {low: {}, high: {}, mix: {x: 1}}
"""
FITTED = "condition,time,y,u\n" + "".join(
    f"{label},{t},{u * t / 2},{u}\n" for label, u in (("low", 1), ("high", 2)) for t in range(5)
)
MIX = "mix,0,1.1,3\nmix,2,4.2,3\nmix,4,6.9,3\n"
HELD = {"holdout": {"conditions": ["mix"]}}


def read(folder, model=MODEL, table=FITTED + MIX, **settings):
    return read_inputs(load_config(write_problem(folder, model, table, **settings)), NAME)


def test_a_held_out_condition_reaches_no_scale_prior_or_identity(tmp_path):
    model = MODEL.replace("k * u", "k * f") + "networks: {f: {inputs: [x, u]}}\n"
    model += "process: {correlated_errors: [y]}"
    others = MIX, "mix,0,900,50\nmix,0.5,-70,60\nmix,4,8000,1\n"
    first, second = (read(tmp_path, model, FITTED + x, data=HELD) for x in others)
    assert first.model.canonical == second.model.canonical and first.identity == second.identity
    assert first.model.canonical != read(tmp_path, model, FITTED + others[1]).model.canonical
    assert first.held_out.value.tolist() == [1.1, 4.2, 6.9] and len(first.observations) == 10


def test_conditions_and_later_rows_may_both_be_held_out(tmp_path):
    model = MODEL.replace("{x: 1}", "{x: own}").replace(
        "  k:", '  own: {prior: "beta(1, 1)"}\n  k:'
    )
    inputs = read(tmp_path, model, data={"holdout": {"conditions": "mix", "after": 3}})
    assert inputs.held_out.time.tolist() == [4, 4, 0, 2, 4]
    assert "Only held-out conditions use own" in inputs.observations.notes[-1]


@pytest.mark.parametrize(
    ("holdout", "table", "message"),
    [
        ({"conditions": ["mixx"]}, MIX, "'mixx' is no condition.*mix"),
        ({"conditions": ["mix"]}, "mix,0,,1\nmix,4,,1\n", "mix has no observations"),
        ({"conditions": ["low", "high", "mix"]}, MIX, "leaves no observation of y"),
        ({}, MIX, "holds nothing out"),
    ],
)
def test_a_holdout_that_cannot_be_is_named(tmp_path, holdout, table, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, table=FITTED + table, data={"holdout": holdout})


NEW = {"scenarios": {"ramp": {"condition": "high", "inputs": "ramp.csv"}}}


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("time,u\n0,0\n3,3\n", "u in the condition ramp is given from t = 0 to 3"),
        ("time,v\n0,0\n4,3\n", "no column is an input of the model. Head one 'u'"),
        ("time,u\n0,0\n4,x\n", "ramp.csv, line 3"),
    ],
)
def test_a_new_series_that_cannot_be_is_named(tmp_path, table, message):
    write(tmp_path / "ramp.csv", table)
    with pytest.raises(InputError, match=message):
        read(tmp_path, predict=NEW)


def test_a_new_series_takes_over_is_frozen_and_refits_nothing(tmp_path):
    write(tmp_path / "ramp.csv", "time,u\n3,5\n4,7\n")
    inputs, config = read(tmp_path, predict=NEW), load_config(tmp_path / "config.yaml")
    course = unpack(config, NAME, *pack(inputs)).scenarios()["ramp"].covariates["u"]
    assert course.at(np.array([0, 2.9, 3, 3.5])).tolist() == [2, 2, 5, 6]
    assert inputs.identity == read(tmp_path).identity


@pytest.mark.long
def test_a_held_out_condition_is_scored_and_a_new_series_is_predicted(tmp_path):
    write(tmp_path / "ramp.csv", "time,u\n0,0\n4,4\n")
    problem = load(tmp_path, MODEL, FITTED + MIX, data=HELD, predict=NEW)
    result = udeuq.fit(problem, "ensemble", starts=16, progress=False)
    k, t = result["posterior"]["k"].values.reshape(-1, 1), np.array([0, 2, 4])
    terms = stats.norm.logpdf([1.1, 4.2, 6.9], 1 + 3 * k * t, 0.2)
    exact = special.logsumexp(terms, axis=0, b=1 / len(k))
    np.testing.assert_allclose(result["held_out_data"]["log_density"], exact, atol=1e-4)
    stored = result["expected"]["y"].sel(condition="ramp", time=t).values[0]
    np.testing.assert_allclose(stored, k * t**2 / 2, atol=1e-5)
    longer = pd.DataFrame({"time": [0, 10], "u": [0, 10]})
    predicted = udeuq.predict(problem, result, [3, 10], inputs=longer)["x"].sel(condition="mix")
    np.testing.assert_allclose(predicted, 1 + k * [4.5, 50], rtol=1e-5)
    with pytest.raises(InputError, match="given from t = 0 to 10, and is needed from 0 to 11"):
        udeuq.predict(problem, result, [11], inputs=longer)


@pytest.mark.long
def test_with_process_noise_other_experiments_get_paths_of_their_own(tmp_path):
    problem = load(
        tmp_path, MODEL + "process: {diffusion: {x: 0.3}}", FITTED + MIX, data=HELD, methods=None
    )
    result = udeuq.fit(problem, progress=False)
    k, t = result["posterior"]["k"].values.reshape(-1, 1), np.array([0, 2, 4])
    covariance = 0.09 * np.minimum.outer(t, t) + 0.04 * np.eye(3)
    logs = stats.multivariate_normal.logpdf([0.1, 3.2, 5.9] - 3 * k * t, None, covariance)
    joint = result["held_out_data"]["joint_log_density"].values.sum()
    assert joint == pytest.approx(special.logsumexp(logs, b=1 / len(k)), abs=0.3)
    steady = pd.DataFrame({"time": [0, 4], "u": [1, 1]})
    x = udeuq.predict(problem, result, [4], inputs=steady)["x"].sel(condition="low").values
    assert np.var(x - 4 * k) == pytest.approx(0.09 * 4, rel=0.25)

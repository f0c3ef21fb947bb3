"""`define`, `fit` and `predict`, as in a notebook."""

import os
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from runs import DECAY, LEVELS, NOISE, RECIPE, TIMES, write_project
from scipy import stats

import udeuq
from udeuq import InputError

MODEL = {
    "constants": {"inflow": 0},
    "states": {"y": "y0", "gone": 0},
    "parameters": {"k": {"prior": "lognormal(-1, 0.5)"}, "y0": {"prior": "uniform(1, 3)"}},
    "expressions": {"half_life": "log(2) / k"},
    "equations": {"y": "inflow - k * y", "gone": "k * y"},
    "observables": {"y": f"normal(y, {NOISE})", "lost": "normal(increment(gone), 0.1)"},
}
DAYS = pd.date_range("2020-03-02", periods=6)
FRAME = pd.DataFrame({"date": DAYS, "y": LEVELS[2::2].tolist() + [np.nan], "lost": 0.3})  # noqa: RUF005

pytestmark = pytest.mark.filterwarnings("ignore:(problem|decay), :UserWarning")


@pytest.fixture(scope="module")
def problem():
    return udeuq.define(MODEL, FRAME, origin="2020-03-01")


@pytest.fixture(scope="module")
def result(problem):
    return udeuq.fit(problem, "ensemble", starts=64, progress=False)


@pytest.mark.optimised
@pytest.mark.long
def test_values_and_files_give_the_workflows_draws(tmp_path, monkeypatch):
    decay = {"model": "model.yaml", "data": {"file": "data.csv"}, "methods": ["nuts"]}
    keys = {"chains": 2, "warmup": 30, "draws": 20}
    project = write_project(tmp_path, problems={"decay": decay}, seed=3, nuts=keys)
    project.run("--until", "predict")
    (tmp_path / "empty").mkdir()
    monkeypatch.chdir(tmp_path / "empty")
    frame = pd.DataFrame({"level": LEVELS}, pd.Index(TIMES, name="time"))
    with pytest.warns(UserWarning, match="decay, nuts: .*effective"):
        found = udeuq.fit(udeuq.define("../model.yaml", frame, "decay"), "nuts", seed=3, **keys)
    xr.testing.assert_equal(found["posterior"].ds, project.store(method="nuts")["posterior"].ds)
    assert not os.listdir()  # noqa: PTH208


def test_the_default_is_the_exact_posterior_with_the_ensembles_starts(problem):
    found = udeuq.fit(problem, starts=70, warmup=100, progress=False)
    assert (found.attrs["method"], found["hmc"].attrs["stopped"]) == ("hmc", "converged")
    assert found["starts"]["nll"].size == 70
    assert '"warmup":100' in found.attrs["settings"]


def test_keys_override_the_configs_one_by_one(tmp_path):
    loaded = udeuq.load(write_project(tmp_path).config, "decay")
    (tmp_path / "same.yaml").write_text(DECAY)
    defined = udeuq.define(tmp_path / "same.yaml", tmp_path / "data.csv", "decay")
    first = udeuq.fit(loaded, "ensemble", adam={"steps": 5}, progress=False)
    second = udeuq.fit(
        defined, "ensemble", **RECIPE | {"adam": {"steps": 5, "rate": 0.05}}, progress=False
    )
    xr.testing.assert_equal(first["starts"].ds, second["starts"].ds)


@pytest.mark.parametrize(
    "frame",
    [
        FRAME.set_index("date"),
        FRAME.set_index("date").rename_axis(None),
        FRAME.assign(date=DAYS.date),
        FRAME.assign(date=DAYS.tz_localize("UTC")),
        FRAME.convert_dtypes().iloc[::-1],
    ],
)
def test_any_layout_of_a_dataframe(problem, frame):
    other = udeuq.define(MODEL, frame, origin=pd.Timestamp("2020-03-01"))
    assert other.log_likelihood([-1.0, 0.2]) == problem.log_likelihood([-1.0, 0.2])


def test_predictions_match_the_closed_form(problem, result):
    days = pd.to_datetime(["2020-03-21", "2020-03-03", "2020-03-14"])
    found = udeuq.predict(problem, result, days, set={"inflow": 0.5})
    assert found["y"].dims == ("draw", "condition", "time")
    assert found["t"].values.tolist() == [20, 2, 13]
    k, y0 = (result["posterior"][name].values.reshape(-1, 1) for name in ("k", "y0"))
    curve = lambda t: 0.5 / k + (y0 - 0.5 / k) * np.exp(-k * np.array(t))  # noqa: E731
    found = found.squeeze("condition")
    np.testing.assert_allclose(found["y"], curve([20, 2, 13]), rtol=1e-5)
    np.testing.assert_allclose(found["y_expected"], found["y"])
    np.testing.assert_allclose(found["half_life"][:, :1], np.log(2) / k)
    # Past the data, each increment runs from the time before it.
    lost = 0.5 * np.array([7, 1, 7]) + curve([13, 1, 6]) - curve([20, 2, 13])
    np.testing.assert_allclose(found["lost"], lost, rtol=1e-5)
    noise = (found["y_noisy"] - found["y"]).values.ravel() / NOISE
    assert stats.kstest(noise, "norm").pvalue > 1e-3


@pytest.mark.parametrize("times", [[2], "2020-03-03", ["3 March 2020"], DAYS[1], DAYS[1:2].date])
def test_any_spelling_of_a_time(problem, result, times):
    found = udeuq.predict(problem, result, times, draws=3)
    assert (found["t"].item(), found["date"].values[0], found.sizes["draw"]) == (2, DAYS[1], 3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda p, r: udeuq.fit(p, "nut"), "Did you mean 'nuts'"),
        (lambda p, r: udeuq.fit(p, "ensemble", start=4), "ensemble.start: unknown key. Did you"),
        (lambda p, r: udeuq.fit(p, start=4), "has the key 'start'. Did you mean 'starts'"),
        (lambda p, r: udeuq.fit(p, family="low_rank"), "Name its method, vi"),
        (lambda p, r: udeuq.fit(p, seed=-1), "seed: must be greater"),
        (lambda p, r: udeuq.fit(MODEL), "Give a problem from udeuq.define"),
        (lambda p, r: udeuq.predict(p, r, "2020-02-01"), "before t = 0, which is 2020-03-01"),
        (lambda p, r: udeuq.predict(p, r, [1], {"inflo": 1}), "Did you mean 'inflow'"),
        (lambda p, r: udeuq.predict(p, r["posterior"], [1]), "has no draws"),
        (lambda p, r: udeuq.define(MODEL, FRAME, orign=0), "^define, orign: unknown key"),
        (lambda p, r: udeuq.define(MODEL, "no.csv"), "no file no.csv.*working directory"),
        (lambda p, r: udeuq.define(MODEL, [1, 2]), "a path or a DataFrame"),
        (
            lambda p, r: udeuq.define(MODEL | {"equations": {"y": "z", "gone": 0}}, FRAME),
            "^model, equations.y: .*'z'",
        ),
        (
            lambda p, r: udeuq.define(MODEL, FRAME.assign(lost=[1, 2, "few", 4, 5, 6])),
            r"^DataFrame.iloc\[2\], column 'lost'",
        ),
    ],
)
def test_mistakes_name_cause_and_remedy(problem, result, call, message):
    with pytest.raises(InputError, match=message):
        call(problem, result)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.long
def test_the_example_script(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    found = runpy.run_path(str(Path(__file__).parents[2] / "examples/python/influenza.py"))
    # Grinsztajn et al. (2021) give 3.2 for this model and these data.
    assert found["results"]["constant"]["posterior"]["R0"].mean() == pytest.approx(3.2, abs=0.1)
    assert found["predicted"]["in_bed"].mean("draw").max() < 100  # the observed peak is 298
    assert (tmp_path / "influenza.png").stat().st_size > 10_000

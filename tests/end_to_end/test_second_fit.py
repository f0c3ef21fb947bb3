"""A fit whose residuals are correlated gives way to one with errors that persist."""

import shutil

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from plans import perform, plan
from problems import NAME, write_problem
from scipy import stats

import udeuq
from udeuq.errors import InputError, StoppedError
from udeuq.pipeline.config import load_config
from udeuq.pipeline.plan import is_lost, refitting
from udeuq.pipeline.status import status_lines
from udeuq.runtime.placement import Placement

# A straight line with known noise, so that the posterior is a normal for any given error.
LINE = """\
states: {x: 0}
parameters: {slope: {prior: "normal(0, 1)"}}
equations: {x: slope}
observables: {y: "normal(x, 0.3)"}
"""
TIMES, WIDER = np.arange(1.0, 41.0), f"{NAME}+correlated"
DISTANCES = np.abs(TIMES[:, None] - TIMES)
NOISE = 0.3**2 * np.eye(40)
Y = np.random.default_rng(3).multivariate_normal(0.1 * TIMES, 0.85**DISTANCES + NOISE)
TABLE = "time,y\n" + "".join(f"{t},{y}\n" for t, y in zip(TIMES, Y, strict=True))


@pytest.fixture(autouse=True)
def undrawn(monkeypatch):
    monkeypatch.setattr("udeuq.report.canvas._render", lambda *_: b"")


def exact():
    """The mean and sd of the slope, and of a measurement at t = 41, by sums over the error."""
    scores, weights, moments = np.linspace(-4, 4, 25), [], []
    for a, b in np.stack(np.meshgrid(scores, scores), axis=-1).reshape(-1, 2):
        size, memory = Y.std() / 4 * np.exp(a), 39**0.5 * np.exp(b * np.log(39) / 4)
        whole = size**2 * np.exp(-DISTANCES / memory) + NOISE + np.outer(TIMES, TIMES)
        weights.append(stats.multivariate_normal.pdf(Y, cov=whole) * np.exp(-(a**2 + b**2) / 2))
        cross = np.array([TIMES, 41 * TIMES + size**2 * np.exp((TIMES - 41) / memory)])
        gain = np.linalg.solve(whole, cross.T).T
        variance = [1, 41**2 + size**2 + 0.3**2] - (gain * cross).sum(axis=1)
        moments.append([gain @ Y, variance + (gain @ Y) ** 2])
    mean, square = np.average(moments, axis=0, weights=weights)
    return mean, np.sqrt(square - mean**2)


def assert_band(row, mean, sd):
    assert row["mean"] == pytest.approx(mean, abs=0.2 * sd)
    assert row["q97.5"] - row["q2.5"] == pytest.approx(3.92 * sd, rel=0.2)


def test_the_answer_and_the_scenarios_come_from_the_second_fit(tmp_path, monkeypatch):
    keys = {"methods": None, "ensemble": {"starts": 16}, "predict": {"until": 42}}
    keys["scenarios"] = {"later": {"from": 41.5, "set": {"slope": 0}}}
    config = load_config(write_problem(tmp_path, LINE, TABLE, **keys))
    first, second = config.results / NAME, config.results / WIDER

    def stop(*_):
        raise StoppedError

    with monkeypatch.context() as patch, pytest.raises(StoppedError):
        patch.setattr("udeuq.methods.fitting.prepare", stop)
        perform(config)
    assert not (first / "hmc.nc").exists()  # or a rerun would take the work for done
    perform(config)

    means, sds = exact()
    answer = pd.read_csv(first / "answer.csv", index_col="quantity")
    assert list(answer.index) == ["slope", "y_error_size", "y_error_time"]
    assert {*answer["source"], *answer["status"]} == {f"hmc of {WIDER}", "exact"}
    assert_band(answer.loc["slope"], means[0], sds[0])
    narrow = pd.read_csv(first / "summary.csv").query("method == 'hmc'")["sd"].item()
    assert narrow == pytest.approx(0.3 / np.linalg.norm(TIMES), rel=0.15)
    for table in ("answer_series", "scenarios"):
        ahead = pd.read_csv(first / f"{table}.csv").query("kind == 'predictive' and time == 41")
        assert_band(ahead.iloc[-1], means[1], sds[1])
    for folder, passed in ((first, False), (second, True)):
        checks = pd.read_csv(folder / "checks.csv").query("check == 'residuals'")
        assert checks["passed"].tolist() == [passed]
    page = (config.results / "report.html").read_text()
    assert all(x in page for x in (f"<h2>{WIDER}", "Both fits", f"This uses the fit {WIDER}"))
    lines = [x.split() for x in status_lines(config, Placement())]
    assert [WIDER, "hmc", "1", "0", "0", "0"] in lines

    problem = udeuq.load(config.document.path, NAME)
    ahead = udeuq.predict(problem, second / "hmc.nc", [41], draws=1000)["y_noisy"]
    assert_allclose([ahead.mean(), ahead.std()], [means[1], sds[1]], atol=0.2 * sds[1])
    with pytest.warns(UserWarning, match="bands are too narrow.*used in its place"):
        followed = udeuq.summary(first / "hmc.nc")
    assert_allclose(followed["sd"], answer["sd"])
    (work,) = refitting(plan(config))
    shutil.move(second / "hmc.nc", tmp_path)
    assert is_lost(work)

    config = load_config(write_problem(tmp_path, LINE, TABLE, correlated_errors="none", **keys))
    assert work.stamp not in [x.stamp for x in plan(config)]
    perform(config)
    assert pd.read_csv(first / "answer.csv")["source"].tolist() == ["hmc"]
    assert not (second / "answer.csv").exists()
    assert WIDER not in (config.results / "report.html").read_text()


@pytest.mark.long
def test_fit_returns_the_second_fit_unless_it_is_turned_off(tmp_path):
    problem = udeuq.load(write_problem(tmp_path, LINE, TABLE, methods=None), NAME)
    with pytest.warns(UserWarning, match="serial correlation in y.*That fit is returned"):
        result = udeuq.fit(problem, starts=16, progress=False)
    assert result["posterior"]["slope"].std() == pytest.approx(exact()[1][0], rel=0.2)
    with pytest.warns(UserWarning, match="done only for chains"):
        result = udeuq.fit(problem, "ensemble", starts=16, progress=False)
    assert "y_error_size" not in result["posterior"]
    off = write_problem(tmp_path, LINE + "process: {correlated_errors: none}\n", TABLE)
    with pytest.warns(UserWarning, match=r"add `process: \{correlated_errors: \[y\]\}`"):
        result = udeuq.fit(udeuq.load(off, NAME), starts=16, progress=False)
    assert "y_error_size" not in result["posterior"]


@pytest.mark.long
@pytest.mark.optimised
def test_python_follows_the_second_fit_as_the_workflow_does(tmp_path):
    path = write_problem(tmp_path, LINE, TABLE, methods=None, ensemble={"starts": 16})
    perform(config := load_config(path))
    problem, folder = udeuq.load(path, NAME), config.results / NAME
    with pytest.warns(UserWarning, match="That fit is returned"):
        result = udeuq.fit(problem, progress=False)
    found, answer = udeuq.summary(result), pd.read_csv(folder / "answer.csv", index_col="quantity")
    pd.testing.assert_frame_equal(found.iloc[:, 1:], answer.iloc[:, 1:], rtol=1e-12)
    assert set(udeuq.compare({"a": result, "b": folder})["source"]) == {f"hmc of {WIDER}"}
    with pytest.warns(UserWarning, match="used in its place"):
        ahead = udeuq.predict(problem, folder / "hmc.nc", [41], draws=9)
    assert ahead.equals(udeuq.predict(problem, result, [41], draws=9))
    row = udeuq.profile(problem, result, "slope", progress=False).intervals.loc["slope"]
    assert row["upper"] - row["lower"] == pytest.approx(3.92 * exact()[1][0], rel=0.35)


@pytest.mark.long
def test_a_forecast_starts_from_the_filtered_error(tmp_path):
    path = write_problem(tmp_path, LINE, TABLE, methods=["hmc"], forecast={"horizon": 1})
    perform(config := load_config(path), "prepare_origins", "prepare", "backtest", "forecast")
    assert pd.read_csv(config.results / NAME / "forecast/fits.csv")["correlated"].all()
    quantiles = pd.read_csv(config.results / NAME / "forecasts.csv", index_col="quantile")["value"]
    (_, mean), (_, sd) = exact()
    assert_allclose(quantiles[[0.1, 0.5, 0.9]], stats.norm.ppf([0.1, 0.5, 0.9], mean, sd), atol=0.1)


def test_the_second_fits_name_is_kept_free(tmp_path):
    path = write_problem(tmp_path)
    entry = '{"model": "model.yaml", "data": {"file": "data.csv"}}'
    path.write_text(f'{{"problems": {{"a": {entry}, "a+correlated": {entry}}}}}')
    with pytest.raises(InputError, match="kept for a problem's second fit"):
        load_config(path)

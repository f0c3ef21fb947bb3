"""Whole runs of tiny projects. A run takes seconds, so tests share them."""

import json
import os
import re
import shutil

import numpy as np
import pytest
import xarray as xr
from plans import missing
from runs import DECAY, LEVELS, NOISE, TIMES, Project, execute, udeuq, write_project
from scipy import integrate, optimize, stats

from udeuq.bundle import bundled
from udeuq.config.settings import Solver
from udeuq.engines.choose import choose_engine
from udeuq.engines.system import System
from udeuq.model.load import read_model
from udeuq.pipeline.config import load_config
from udeuq.results.learned import learned_groups

STORE = "results/decay/ensemble.nc"
SHARDS = "decay/shards/*/*.npz"
QUANTILES = {"q2.5": 0.025, "q25": 0.25, "q50": 0.5, "q75": 0.75, "q97.5": 0.975}


def curves(k, y0, times):
    return np.asarray(y0)[..., None] * np.exp(-np.asarray(k)[..., None] * np.asarray(times))


def nll(k, y0):
    return -stats.norm.logpdf(LEVELS, curves(k, y0, TIMES), NOISE).sum(axis=-1)


@pytest.fixture(scope="module")
def decay(tmp_path_factory):
    """Run from another directory, on a path that a shell would split."""
    project = write_project(
        tmp_path_factory.mktemp("decay") / "Ana's first fit",
        ensemble={"starts": 101, "starts_per_shard": 25, "threshold": "pointwise"},
        predict={"until": 8, "draws": 40},
    )
    done = udeuq("run", project.config, "--cores", 1, cwd=tmp_path_factory.mktemp("else where"))
    assert done.returncode == 0, done.stdout + done.stderr
    return project


@pytest.fixture(scope="module")
def store(decay):
    return decay.store()


@pytest.fixture
def copy(decay, tmp_path):
    return Project(shutil.copytree(decay.folder, tmp_path / "copy"))


def test_101_starts_in_shards_of_25_are_101_distinct_fits(decay, store):
    starts = store["starts"]
    assert len(decay.written(SHARDS)) == 5
    assert list(starts["start"]) == list(range(101))
    assert len(np.unique(starts["free"], axis=0)) == 101
    u = starts["free"].values
    np.testing.assert_allclose(starts["nll"], nll(np.exp(u[:, 0]), 2 + np.tanh(u[:, 1])), atol=1e-3)


def test_the_best_member_is_near_the_least_squares_fit(store):
    best, _ = optimize.curve_fit(lambda t, k, y0: curves(k, y0, t), TIMES, LEVELS)
    assert -1e-3 < store["starts"]["nll"].min() - nll(*best) < 0.1


def test_the_members_are_the_starts_within_the_threshold_best_first(store):
    starts, members = store["starts"], store["sample_stats"]["start"].values[0]
    scores = starts["nll"].values
    limit = scores.min() + stats.chi2.ppf(0.95, 1) / 2
    assert starts.attrs["cutoff"] == pytest.approx(limit)
    np.testing.assert_array_equal(starts["kept"], scores <= limit)
    assert 40 < len(members) < 101
    np.testing.assert_array_equal(scores[members], np.sort(scores[scores <= limit]))
    np.testing.assert_array_equal(store["sample_stats"]["nll"][0], scores[members])
    free = starts["free"].values[members]
    np.testing.assert_array_equal(store["unconstrained_posterior"]["free"][0], free)
    np.testing.assert_allclose(store["posterior"]["k"][0], np.exp(free[:, 0]))
    np.testing.assert_allclose(store["posterior"]["half_life"][0], np.log(2) / np.exp(free[:, 0]))


def test_the_store_has_the_documented_layout(store):
    draws, paths = ("chain", "draw"), ("chain", "draw", "condition", "time")
    per_start = "nll validation_nll degrees status termination failed_solves gradients kept"
    assert {
        group: {name: x.dims for name, x in node.data_vars.items()}
        for group, node in store.children.items()
    } == {
        "posterior": dict.fromkeys(["k", "y0", "half_life"], draws),
        "unconstrained_posterior": {"free": (*draws, "free_index")},
        "sample_stats": dict.fromkeys(["start", "nll"], draws),
        "trajectories": dict.fromkeys(["y", "loss"], paths),
        "expected": {"level": paths},
        "predictive": {"level": ("condition", "time", "statistic")},
        "variance": {"level": ("condition", "time", "part")},
        "levels": {"y": ("best-percent", "band-edge", "condition", "time")},
        "best_members": {"y": paths[1:]},
        "check": dict.fromkeys(["parting", "time"], ("quantity",))
        | dict.fromkeys(["members", "chains"], ("quantity", "quantile")),
        "observed_data": {"value": ("observation",)},
        "log_likelihood": {"value": (*draws, "observation")},
        "posterior_predictive": {"value": (*draws, "observation")},
        "residuals": {"value": ("observation",)},
        "starts": {"free": ("start", "free_index")} | dict.fromkeys(per_start.split(), ("start",)),
    }
    assert set(store["observed_data"].coords) == {"time", "condition", "observable", "censoring"}
    assert store["trajectories"]["y"].attrs == {"role": "state", "observed": 1}
    assert store["posterior"]["half_life"].attrs == {"role": "expression"}
    status = store["starts"]["status"].attrs
    assert status["flag_meanings"].split()[0] == "ok"
    assert list(status["flag_values"]) == list(range(len(status["flag_meanings"].split())))


def test_the_store_says_how_it_was_made(store):
    wanted = {"format_version": 1, "problem": "decay", "method": "ensemble", "seed": 1, "dim": 2}
    wanted |= {"model": DECAY, "origin": "0", "failed_predictions": 0, "notes": "[]"}
    wanted |= {"engine": "native"}  # `auto` would hide a broken build behind diffrax
    assert {key: store.attrs[key] for key in wanted} == wanted
    assert {"data", "cpu", "cpu_seconds"} <= set(store.attrs)
    assert json.loads(store.attrs["settings"])["ensemble"]["starts"] == 101
    assert json.loads(store.attrs["versions"])["numpy"] == np.__version__


def test_trajectories_are_those_of_their_draws(store):
    paths = store["trajectories"]
    assert paths.sizes["draw"] == 40
    assert paths["time"].values[[0, -1]].tolist() == [0, 8]
    assert set(TIMES) <= set(paths["time"].values)
    k, y0 = (store["posterior"][name].sel(draw=paths["draw"])[0] for name in ("k", "y0"))
    exact = curves(k, y0, paths["time"])
    np.testing.assert_allclose(paths["y"][0, :, 0], exact, rtol=1e-5)
    np.testing.assert_allclose(paths["loss"][0, :, 0], k.values[:, None] * exact, rtol=1e-5)


def test_predictive_quantiles_are_those_of_the_mixture_over_draws(store):
    means = store["expected"]["level"].values[0, :, 0]
    for name, level in QUANTILES.items():
        edge = store["predictive"]["level"].sel(statistic=name).values[0]
        error = np.sqrt(level * (1 - level) / 20_000)  # of a share of that many noisy values
        below = stats.norm.cdf(edge, means, NOISE).mean(axis=0)
        np.testing.assert_allclose(below, level, atol=4 * error)


@pytest.mark.parametrize(
    ("name", "columns"),
    [
        ("summary", "method,condition,quantity,mean,sd,q2.5,q50,q97.5,ess,rhat,truth"),
        ("bands", "method,condition,quantity,kind,time,mean,q2.5,q25,q50,q75,q97.5,truth"),
        ("metrics", "method,condition,quantity,against,metric,value"),
        ("data", "condition,observable,time,value,censoring,use"),
    ],
)
def test_tables_have_the_documented_columns(decay, name, columns):
    assert list(decay.table(name)) == columns.split(",")


def test_tables_agree_with_the_store_and_the_data(decay, store):
    summary = decay.table("summary").set_index("quantity")
    assert list(summary.index) == ["k", "y0", "half_life"]
    assert summary.loc["k", "q50"] == pytest.approx(np.median(store["posterior"]["k"]), rel=1e-5)
    assert summary[["ess", "rhat", "truth"]].isna().all(axis=None)
    band = decay.table("bands").query("quantity == 'y' and kind == 'latent'")
    listed = store["trajectories"]["y"].drop_sel(time=json.loads(store.attrs["drawn_only"]))
    upper = np.quantile(listed[0, :, 0], 0.975, axis=0)
    np.testing.assert_allclose(band["q97.5"], upper, rtol=1e-5)
    np.testing.assert_array_equal(decay.table("data")[["time", "value"]].T, [TIMES, LEVELS])


def test_a_second_run_does_nothing(decay):
    before = decay.written()
    decay.run()
    assert decay.results / "report.html" in before
    assert decay.written() == before


@pytest.mark.long
def test_the_threshold_changes_the_members_and_refits_nothing(copy, store):
    shards = copy.written(SHARDS)
    copy.configure(ensemble={"threshold": "none"})
    copy.make_stores("ensemble")
    assert copy.store()["posterior"].sizes["draw"] == 101
    copy.configure(ensemble={"threshold": "pointwise"})
    copy.make_stores("ensemble")
    xr.testing.assert_identical(copy.store(), store)
    assert copy.written(SHARDS) == shards


@pytest.mark.parametrize(
    ("change", "shards"),
    [({"starts": 125}, 1), ({"starts": 60, "starts_per_shard": 7}, 0), ({"validation": 0.3}, 5)],
)
def test_only_missing_work_is_planned(copy, change, shards):
    copy.configure(ensemble=change)
    left = missing(load_config(copy.config), "shard", local_cores=1)
    assert len(left) == shards
    outdated = copy.outdated()
    assert "report.html" in outdated
    assert {copy.results / x for x in outdated if "/shards/" in x} <= set(left)


def test_planning_imports_no_jax_and_a_configfile_replaces_the_default(tmp_path):
    write_project(tmp_path / "other")
    shutil.copy(bundled("Snakefile"), tmp_path)
    shutil.copy(bundled("config.yaml"), tmp_path)
    shutil.copytree(bundled("examples"), tmp_path / "examples")
    env = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    default = execute("snakemake", "-n", cwd=tmp_path, env=env)
    assert default.returncode == 0, default.stdout + default.stderr
    assert "results/flu/" in default.stdout
    imported = re.findall(r"(?m)^import time:.*\| +(\w+)", default.stderr)
    assert "udeuq" in imported
    assert not {"jax", "jaxlib"} & set(imported)
    other = execute("snakemake", "-n", "--configfile", "other/config.yaml", cwd=tmp_path)
    assert other.returncode == 0, other.stdout + other.stderr
    assert set(re.findall(r"(?m)^ +output: (\S+?/)(?:decay/|report|\.settings)", other.stdout)) == {
        "other/results/"
    }
    assert "flu" not in other.stdout


def test_when_every_start_fails_the_message_says_why(tmp_path):
    stiff = DECAY.replace("lognormal(-1, 0.5)", "lognormal(20, 0.5)")
    done = write_project(tmp_path, {"model.yaml": stiff}, solver={"method": "explicit"}).run(
        check=False
    )
    assert done.returncode != 0
    assert "Error: decay: all 16 starts failed" in done.stderr
    assert "In 16, the solver ran out of steps" in done.stderr
    assert "solver.max_steps" in done.stderr
    assert "Traceback" not in done.stderr


EPIDEMIC = """\
states: {S: 990, I: 10, C: 0}
equations:
  S: -force * S
  I: force * S - gamma * I
  C: force * S
observables:
  cases: poisson(increment(C))
  I: normal(I, 5)
"""
LEARNED = """\
parameters:
  gamma: {prior: "lognormal(-1.5, 0.3)"}
networks:
  force: {inputs: [S / 1000, I / 300], hidden: [3], bounds: [0, 1], shift: 1.5,
    weight_prior: "normal(0, sqrt(3))"}
"""
TRUTH = """\
constants: {gamma: 0.2, beta: 0.6}
expressions:
  force: beta * I / 1000
"""


def true_epidemic(times):
    def rates(_, y):
        infections = 0.6 * y[0] * y[1] / 1000
        return -infections, infections - 0.2 * y[1], infections

    span = (0, times[-1])
    return integrate.solve_ivp(rates, span, [990, 10, 0], t_eval=times, rtol=1e-10, atol=1e-10).y


@pytest.fixture(scope="module")
def epidemic(tmp_path_factory):
    simulate = {"model": "truth.yaml", "times": {"start": 2, "stop": 30, "count": 15}}
    project = write_project(
        tmp_path_factory.mktemp("epidemic"),
        {"model.yaml": EPIDEMIC + LEARNED, "truth.yaml": EPIDEMIC + TRUTH},
        problems={"sir": {"model": "model.yaml", "simulate": simulate}},
        ensemble={"adam": {"steps": 300, "rate": 0.03}, "bfgs": {"steps": 100}},
    )
    project.run()
    return project


def test_the_truth_is_stored_beside_the_fit(epidemic):
    store = epidemic.store("sir")
    truth, observed = store["truth"], np.arange(2.0, 31, 2)
    np.testing.assert_allclose(truth["I"][0], true_epidemic(truth["time"].values)[1], rtol=1e-7)
    _, infected, total = true_epidemic(observed)
    cases = np.diff(total, prepend=0)
    np.testing.assert_allclose(truth["cases"].sel(time=observed)[0], cases, rtol=1e-6)
    counted, measured = store["observed_data"]["value"].values.reshape(2, -1)
    terms = stats.poisson.logpmf(counted, cases) + stats.norm.logpdf(measured, infected, 5)
    assert store.attrs["truth_nll"] == pytest.approx(-terms.sum(), abs=1e-5)
    assert json.loads(store.attrs["unmatched"]) == ["beta"]
    gamma = epidemic.table("summary", "sir").set_index("quantity").loc["gamma"]
    assert gamma["truth"] == 0.2
    # Some 900 Poisson cases fix the flow through I to about 3.3%.
    assert gamma["q50"] == pytest.approx(0.2, rel=0.1)


def test_increments_exist_only_where_they_have_a_window(epidemic):
    store = epidemic.store("sir")
    cases = store["expected"]["cases"].dropna("time")
    assert list(cases["time"]) == list(range(2, 31, 2))
    total = store["trajectories"]["C"].sel(time=cases["time"])
    np.testing.assert_allclose(cases.cumsum("time"), total)


def test_a_network_of_two_states_is_evaluated_against_them(epidemic):
    store = epidemic.store("sir")
    learned = store["learned_force"]
    weights = store["posterior"]["force_weights"].values[0]

    def force(w, s, i):
        inputs = np.stack(np.broadcast_arrays(s / 1000, i / 300), axis=-1)
        hidden = np.tanh(inputs @ w[:6].reshape(3, 2).T + w[6:9])
        return (np.tanh(hidden @ w[9:12] + w[12] - 1.5) + 1) / 2

    s, i = learned["grid_S"].values, learned["grid_I"].values
    assert 0 <= i[0] <= learned["visited_I"].min() < learned["visited_I"].max() < i[-1]
    along = [force(w, np.median(learned["visited_S"]), i) for w in weights]
    np.testing.assert_allclose(learned["along_I"][0], along, atol=1e-12)
    surfaces = np.array([force(w, s[:, None], i) for w in weights])
    np.testing.assert_allclose(learned["surface"], [surfaces.mean(0), surfaces.std(0)], atol=1e-12)
    np.testing.assert_allclose(learned["truth_I"], 0.6 * i / 1000)


@pytest.mark.parametrize(
    "known", ["constants: {gamma: 0.2, force: 0.3}\n", TRUTH.replace("beta * I / 1000", "beta / 2")]
)
def test_a_constant_truth_with_a_state_of_its_own_is_drawn_too(tmp_path, known):
    larger = EPIDEMIC.replace("C: 0}", "C: 0, R: 0}").replace("  C:", "  R: gamma * I\n  C:")
    systems = []
    for text in (EPIDEMIC + LEARNED, larger + known):
        (tmp_path / "model.yaml").write_text(text)
        model = read_model(tmp_path / "model.yaml")
        engine = choose_engine(model, Solver(engine="diffrax"))
        systems.append(System(model, engine, model.conditions))
    times = np.arange(5.0)
    paths = dict(zip("SIC", true_epidemic(times)[:, None], strict=True))
    groups = learned_groups(*systems, np.zeros((1, 14)), paths, times, {"chain": [0], "draw": [0]})
    np.testing.assert_allclose(groups["learned_force"]["truth_I"], 0.3)


def test_the_report_holds_every_figure_and_needs_no_other_file(epidemic):
    page = (epidemic.results / "report.html").read_text(encoding="utf-8")
    figures = [path.stem for path in epidemic.results.glob("sir/figures/*.png")]
    assert {"waterfall-ensemble", "data", "hidden-states", "parameters"} <= set(figures)
    assert sum(name.startswith("learned") for name in figures) == 3
    assert page.count('src="data:image/') == page.count("src=") == len(figures)

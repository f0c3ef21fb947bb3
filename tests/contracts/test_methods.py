"""What holds for every registered method. One workflow run serves all."""

import re
import warnings

import arviz_stats as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from runs import LEVELS, NOISE, TIMES, write_project
from scipy import stats
from synthetic_stores import Page

import udeuq
from udeuq.methods import METHODS
from udeuq.report.answer import WORDS

pytestmark = pytest.mark.optimised

# Short runs. A method that is not here runs with its defaults.
SMALL = {
    "ensemble": {"starts": 96, "scheme": "randomised", "bfgs": {"steps": 100}},
    "hmc": {"warmup": 100, "draws": 60},
    "nuts": {"chains": 2, "warmup": 150, "draws": 300},
    "tempering": {"temperatures": 4, "rounds": 8},
    "vi": {"family": "full_rank", "restarts": 2, "steps": 600, "draws": 400},
}
GROUPS = {
    *("posterior", "unconstrained_posterior", "observed_data", "trajectories", "predictive"),
    *("log_likelihood", "posterior_predictive"),
}
each_method = pytest.mark.parametrize("method", METHODS)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    decay = {"model": "model.yaml", "data": {"file": "data.csv"}, "methods": list(METHODS)}
    made = write_project(tmp_path_factory.mktemp("all"), problems={"decay": decay}, seed=7, **SMALL)
    made.run()
    return made


@pytest.fixture(scope="module")
def problem(project):
    return udeuq.load(project.config, "decay")


@each_method
def test_fit_gives_the_workflows_store(project, problem, method):
    with warnings.catch_warnings(record=True) as raised:
        warnings.simplefilter("always")
        result = udeuq.fit(problem, method, progress=False)
    store = project.store(method=method)
    # An ensemble checks itself only where no chains run.
    assert "check" not in store.children
    assert GROUPS <= set(result.children) - {"check"} == set(store.children)
    for name in store.children:
        xr.testing.assert_equal(result[name].to_dataset(), store[name].to_dataset())
    page = (project.results / "report.html").read_text()
    for each in (str(x.message) for x in raised if x.category is UserWarning):
        assert each.split(": ")[1][:30] in page or not METHODS[method].markov


def test_summary_the_table_and_both_pages_give_the_same_numbers(project, problem, tmp_path):
    table = pd.read_csv(project.results / "decay/answer.csv", index_col="quantity")
    store = project.results / f"decay/{table['source'].iloc[0]}.nc"
    summary, columns = udeuq.summary(store), ["mean", "sd", "q2.5", "q50", "q97.5"]
    assert len(table) > 1
    pd.testing.assert_frame_equal(
        summary.drop(columns="condition"), table.drop(columns="condition")
    )
    assert udeuq.report(problem, store, tmp_path / "report.html") == tmp_path / "report.html"
    for text in (Page(x).text.replace("−", "-") for x in (project.results, tmp_path)):
        assert f"From {store.stem}, {WORDS[table['status'].iloc[0]]}." in text
        for name, row in summary.iterrows():
            first = re.search(rf"95% interval .*?\b{name} (\S+) (\S+) to (\S+)", text)
            full = re.search(
                rf"The answer Quantity .*?\b{name} (?:derived )?" + r"(\S+) " * 5, text
            )
            shown = [*first.groups(), *full.groups()]
            for cell, value in zip(shown, row[["q50", "q2.5", "q97.5", *columns]], strict=True):
                digits = max(len(cell.replace(".", "").lstrip("-0")), 3)
                assert float(cell) == float(f"{value:.{digits}g}")


def test_report_refuses_what_it_cannot_write(project, problem, tmp_path):
    store = project.results / "decay/hmc.nc"
    with pytest.raises(udeuq.InputError, match="no HTML file"):
        udeuq.report(problem, store, tmp_path / "report.pdf")
    with pytest.raises(udeuq.InputError, match=r"^report: "):
        udeuq.report(store, problem)


@each_method
def test_the_draws_follow_the_posterior(project, method):
    k, y0 = np.meshgrid(np.linspace(0.3, 0.5, 401), np.linspace(1.7, 2.3, 401))
    density = stats.norm.logpdf(LEVELS, (y0[..., None] * np.exp(-k[..., None] * TIMES)), NOISE)
    weights = np.exp(density.sum(-1)) * stats.lognorm.pdf(k, 0.5, scale=np.exp(-1))
    mean = np.average(k, weights=weights)
    sd = np.sqrt(np.average((k - mean) ** 2, weights=weights))
    draws = project.store(method=method)["posterior"]["k"].values
    size = az.ess(draws) if METHODS[method].markov else draws.size
    assert size > 50
    assert draws.mean() == pytest.approx(mean, abs=4 * sd / np.sqrt(size))
    assert draws.std() == pytest.approx(sd, rel=4 / np.sqrt(2 * size))


@each_method
def test_pointwise_groups_match_the_closed_form(project, method):
    store = project.store(method=method)
    k, y0 = (store["posterior"][name].values[..., None] for name in ("k", "y0"))
    curve = y0 * np.exp(-k * TIMES)
    exact = stats.norm.logpdf(LEVELS, curve, NOISE)
    np.testing.assert_allclose(store["log_likelihood"]["value"], exact, atol=1e-3)
    noise = (store["posterior_predictive"]["value"].values - curve) / NOISE
    assert stats.kstest(noise.ravel(), "norm").pvalue > 1e-3


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
def test_arviz_scores_and_compares_every_method(project):
    results = {name: project.store(method=name) for name in METHODS}
    scores = az.compare(results)["elpd"]
    assert scores["nuts"] == pytest.approx(az.loo(results["nuts"]).elpd, abs=0.01)
    assert np.ptp(scores) < 1.5  # all approximate one posterior

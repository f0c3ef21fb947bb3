"""The prior of each learned term, in the store and in the report."""

from dataclasses import replace

import numpy as np
import pytest
from matplotlib.figure import Figure
from problems import load

import udeuq
from udeuq.report.against import draw_prior
from udeuq.report.gallery import draw_all
from udeuq.report.presenter import Presenter
from udeuq.results.summary import summarise

MODEL = """\
states: {y: 2, z: 0}
networks:
  f: {inputs: t, hidden: 3, bounds: [0, 4], prior: {range: [0, 3], level: 1, amplitude: 0.3,
    length_scale: 1.5}}
  g: {inputs: [y, z], hidden: 2, bounds: [0, 1], weight_prior: "normal(0, sqrt(3))"}
equations: {y: -f * y, z: g}
observables: {y: "normal(y, 0.1)"}
"""


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    problem = load(tmp_path_factory.mktemp("priors"), MODEL)
    return udeuq.fit(problem, "ensemble", starts=24, progress=False)


def test_the_store_has_the_prior_over_time_or_against_each_state(store):
    f, g = store["term_prior_f"], store["term_prior_g"]
    np.testing.assert_array_equal(f["grid_time"], store["trajectories"]["time"])
    low, median, high = f["band_time"].sel(statistic=["q25", "q50", "q75"]).values
    np.testing.assert_allclose(median, 1, atol=0.05)
    np.testing.assert_allclose(high - low, 1.35 * 0.3, rtol=0.2)  # as for a normal
    for state in "yz":
        np.testing.assert_array_equal(g[f"grid_{state}"], store["learned_g"][f"grid_{state}"])
        low, high = g[f"band_{state}"].sel(statistic=["q2.5", "q97.5"]).values
        assert low.max() < 0.01 and high.min() > 0.99  # a prior on the weights piles on the bounds
        assert np.ptp(g[f"draws_{state}"].values, axis=1).max() > 0.01


def test_each_prior_is_drawn_and_a_store_without_them_is_still_reported(store):
    fit = summarise("ensemble", store, "blue", None)
    assert [(x.name, x.against) for x in fit.priors] == [("f", "time"), ("g", "y"), ("g", "z")]
    for prior in fit.priors:
        draw_prior(ax := Figure().add_subplot(), fit, prior)
        np.testing.assert_array_equal([x.get_ydata() for x in ax.lines[:-1]], prior.draws)
    older = summarise("ensemble", store.drop_nodes(["term_prior_f", "term_prior_g"]), "red", None)
    for fits, drawn in (([older], False), ([older, replace(fit, method="other")], True)):
        files = [
            x.file for x in draw_all(fits, fits, dict.fromkeys(["ensemble", "other"], Presenter()))
        ]
        assert ("priors.png" in files) == drawn and "learned-over-time.png" in files

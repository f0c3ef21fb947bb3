"""The verdict of `side_by_side`, from stores whose scores are known."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from synthetic_stores import NOISE, OBSERVED, Page, decay, drawn, read_summaries, sampled, save

from udeuq.analyses.compare import overlay
from udeuq.analyses.compare import side_by_side as module
from udeuq.analyses.compare.work import read_loos
from udeuq.evaluation.loo import Loo
from udeuq.methods import presenters
from udeuq.report.section import write_section
from udeuq.report.write import write_report

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

FITTED = LATER = 10
WOBBLE = np.tile([0.25, -0.25], 5)


@pytest.fixture(autouse=True)
def undrawn(monkeypatch):
    monkeypatch.setattr("udeuq.report.canvas._render", lambda *_: b"")


def groups_of(method="nuts", later=0.0, widen=1.0):
    """The last rows are held out, with log densities `later`. `widen` scales the band."""
    groups = sampled(method, draws=20) if method != "ensemble" else decay()
    rows, band = groups["observed_data"], groups["predictive"]
    groups["observed_data"] = rows.isel(observation=slice(FITTED))
    if later is not None:
        groups["held_out_data"] = rows.isel(observation=slice(FITTED, None)).assign(
            log_density=("observation", later + np.zeros(LATER))
        )
    centre = band.sel(statistic="mean", drop=True)
    groups["predictive"] = centre + (band - centre) * widen
    return groups


def fit_of(groups, method="nuts", **attrs):
    store = xr.DataTree.from_dict(groups)
    store.attrs = {"origin": "0", "dim": 2, "failed_predictions": 0, **attrs}
    return presenters([method])[method].summarise(method, store)


def compare(fits, elpds, counts=None, k=0.0):
    loos = {
        (name, fit.method): Loo(x + np.zeros(FITTED), x + np.full(FITTED, 0.2), k + WOBBLE, 1000)
        for (name, fit), x in zip(fits.items(), elpds, strict=False)
    }
    table, section = module.side_by_side({k: [x] for k, x in fits.items()}, loos, counts)
    scores = table.query("quantity == ''").set_index(["problem", "metric"])["value"]
    return scores, section


def test_a_model_that_fills_gaps_better_may_forecast_worse(tmp_path):
    fits = {"<b>": fit_of(groups_of(later=WOBBLE - 2, widen=3)), "plain": fit_of(groups_of())}
    scores, section = compare(fits, [1 + WOBBLE, 0])
    assert section.verdict == (
        "The scores disagree: <b> is better at filling gaps, and plain at forecasting. The "
        "held-out interval score of plain is 3 times better."
    )
    assert "to predict past it, go by forecasting" in section.paragraphs[-1]
    width = 2 * 1.959964 * NOISE
    expected = {
        ("<b>", "elpd_loo"): 10,
        ("<b>", "p_loo"): 2,
        ("plain", "elpd_loo_difference"): -10,
        ("plain", "elpd_loo_difference_se"): 2.5 / 3,
        ("<b>", "log_density_difference"): -2,
        ("<b>", "log_density_difference_se"): 0.25 / 3,
        ("plain", "interval_score"): width,
        ("<b>", "interval_score_difference"): 2 * width,
    }
    assert {key: scores[key] for key in expected} == pytest.approx(expected)
    assert section.tables[0].rows[0][2:] == ["10.00 ± 0.83", "best", "2.0", "0"]
    write_section(tmp_path / "c", section)
    write_report(tmp_path, [tmp_path / "c"])
    assert f"Side by side {section.verdict} {section.tables[0].title}" in Page(tmp_path).text


@pytest.mark.parametrize(
    ("elpds", "later", "verdict"),
    [
        ([1, 0], [1, 0], "a is better at filling gaps and at forecasting."),
        ([1, 0], [WOBBLE + 0.1, 0], "a is better at filling gaps. Cannot tell at forecasting."),
        ([0, 1], [None, None], "b is better at filling gaps. Forecasting was not tested."),
        ([0, 0], [0, -np.inf], "a is better at forecasting. Cannot tell at filling gaps."),
        (
            [0.5 + 4 * WOBBLE, 0],
            [0, 0],
            "Cannot tell which of a and b is better at filling gaps or",
        ),
        ([0.3, 0], [None, None], "Cannot tell which of a and b is better at filling gaps."),
        ([0, 0.1], [WOBBLE + 0.1, 0], "opposite ways: to b at filling gaps, and to a at forecast"),
        ([0.1, 0, -1], [0, 0, -1], "of a and b is better at filling gaps or at forecasting. c is"),
        ([], [1, 0], "a is better at forecasting. Filling gaps was not tested."),
        ([], [None, None], "No verdict: the results of a, b hold no log_likelihood."),
    ],
)
def test_the_verdict_says_no_more_than_the_scores(elpds, later, verdict):
    fits = {name: fit_of(groups_of(later=x)) for name, x in zip("abc", later, strict=False)}
    assert verdict in compare(fits, elpds)[1].verdict


def test_a_forecast_that_runs_away_does_not_pass_for_a_draw():
    wild = groups_of(later=-(np.arange(LATER) ** 2.0))
    wild["predictive"] += 0.1 * np.maximum(wild["predictive"]["time"] - 5, 0) ** 2
    scores, section = compare({"a": fit_of(wild), "b": fit_of(groups_of())}, [1, 0])
    assert (
        scores["a", "interval_score_difference"] < 2 * scores["a", "interval_score_difference_se"]
    )
    assert section.verdict.startswith("The scores disagree: a is better at filling gaps, but b for")
    assert section.verdict.endswith("cannot tell whether it would again.")


def test_loo_gives_no_verdict_from_an_ensemble_and_a_hint_with_a_high_pareto_k():
    rough = {
        "a": fit_of(groups_of("ensemble", None), "ensemble"),
        "b": fit_of(groups_of(later=None)),
    }
    scores, section = compare(rough, [1, 0])
    assert scores.empty
    assert section.verdict.startswith("No verdict: PSIS-LOO needs draws from the posterior")
    rough["b"] = fit_of(groups_of())
    scores, section = compare(dict.fromkeys("ab", rough["b"]), [1, 0], k=0.5)
    assert section.verdict.endswith("hint: some Pareto k are high.")
    assert scores["a", "high_pareto_k"] == 5
    assert "5 of 10 observations in a (k > 0.67)" in section.concerns[0].text


def test_the_verdict_is_from_each_problems_answer_whatever_its_method():
    unconverged = groups_of(later=5)
    unconverged["convergence"]["rhat"][:] = 1.5
    problems = {
        "a": [
            fit_of(groups_of("ensemble", later=5), "ensemble"),
            fit_of(groups_of(later=-1, widen=1.2)),
        ],
        "b": [fit_of(groups_of("ensemble", later=-5), "ensemble"), fit_of(groups_of(later=0))],
    }
    table, section = module.side_by_side(problems)
    assert section.verdict.startswith("b is better at forecasting. Filling")
    assert set(table["method"]) == {"nuts"}
    assert set(module.side_by_side(problems, listed="ab")[0]["method"]) == {"ensemble", "nuts"}
    verdict = module.side_by_side(problems | {"a": [fit_of(unconverged)]})[1].verdict
    assert "a is better at forecasting. Take the result on forecasting as a hint: the ch" in verdict


def test_the_data_must_be_the_same_on_the_tables_own_clock():
    first, other = fit_of(groups_of(), origin="2020-03-02"), groups_of()
    for name in ("observed_data", "held_out_data"):
        rows = other[name].isel(observation=slice(None, None, -1))
        other[name] = rows.assign_coords(time=rows["time"] + 1)
    scores, _ = compare({"a": first, "b": fit_of(other, origin="2020-03-01")}, [WOBBLE, -WOBBLE])
    assert scores["b", "elpd_loo_difference_se"] == 0
    scores, section = compare({"a": first, "b": fit_of(other, origin="2020-03-02")}, [1, 0])
    assert scores.empty
    assert section.verdict.endswith("same data, and a and b differ in 10 of 10 observations.")


@pytest.mark.parametrize(("widen", "compared"), [(1, False), (100, True)])
def test_a_density_meets_a_count_only_if_it_is_wider_than_one_count(widen, compared):
    fits = dict.fromkeys("ab", fit_of(groups_of(later=None, widen=widen)))
    scores, section = compare(fits, [1, 0], {"a": ["x"], "b": []})
    assert (("a", "elpd_loo") in scores) == compared
    assert section.verdict.startswith("a is better" if compared else "No verdict: b gives x a dens")


def test_a_store_without_log_likelihood_has_no_loo(tmp_path):
    terms = xr.Dataset({"value": (("chain", "draw", "observation"), np.full((4, 20, 20), -2.0))})
    old = sampled("nuts", draws=20)
    stores = {"new": old | {"log_likelihood": terms}, "old": old}
    fits = {k: read_summaries(save(tmp_path / k, x, "nuts"), ["nuts"]) for k, x in stores.items()}
    loos = read_loos({k: tmp_path / k for k in fits}, fits)
    assert loos["new", "nuts"].elpd.sum() == pytest.approx(-2 * OBSERVED.size)
    assert "the results of old hold no" in module.side_by_side(fits, loos)[1].verdict


def test_a_constant_lies_level_across_the_learned_term_of_its_name():
    constant = decay()
    constant["posterior"]["β"] = constant["posterior"]["k"]
    stores = {"_learned": decay(network=True), "constant": constant}
    fits = {name: fit_of(x, "ensemble", origin="2000") for name, x in stores.items()}
    _, lines = drawn(overlay.draw_over_time, fits, ("β", "default"))
    time, learned = lines[" _learned"].get_data()
    assert_allclose(learned, 0.3 * np.exp(-0.3 * (time - 2000)), rtol=0.02)
    assert_allclose(lines[" constant"].get_ydata(), 0.3)
    _, lines = drawn(overlay.draw_against_state, fits, "β", "x")
    assert_allclose(lines[" constant"].get_xydata(), [[-0.2, 0.3], [1.2, 0.3]])

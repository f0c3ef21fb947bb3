"""Which fit is the answer, and what its tables and checks then say, from synthetic stores."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from synthetic_stores import OBSERVED, RATES, Page, decay, sampled, save

from udeuq.analyses.draws import ranked_fits
from udeuq.evaluation.envelope import deviations, p_value
from udeuq.methods import presenters
from udeuq.report.chapter import write_chapter
from udeuq.report.concerns.fits import TRUTH_FALSE_ALARM_RATE
from udeuq.report.write import write_report

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")

ALL = np.s_[:]


@pytest.fixture(autouse=True)
def undrawn(monkeypatch):
    for name in ("draw_all", "draw_overview"):
        monkeypatch.setattr(f"udeuq.report.chapter.{name}", lambda *_: [])


def store(method, path=None, where=ALL, value=None, **keys):
    """A healthy method's groups, but for one planted fault. The ensemble is far off, and small."""
    if method == "ensemble":
        groups = decay(RATES[::3] + 0.2, network=True)
        groups["posterior"]["c"] = groups["posterior"]["k"].assign_attrs(role="parameter")
    else:
        groups = sampled(method, draws=100, **keys)
    if path:
        group, name = path.split("/")
        groups[group][name].values[where] = value
    return method, groups


def saved(folder, stores):
    return [save(folder / "p", groups, method) / f"{method}.nc" for method, groups in stores]


def chapter(folder, *stores, side_by_side=False):
    """The three tables, as text, and the warnings."""
    write_chapter(folder / "p", presenters(x.stem for x in saved(folder, stores)), side_by_side)
    names = ("answer", "answer_series", "checks")
    tables = [pd.read_csv(folder / f"p/{x}.csv", dtype={"passed": str}) for x in names]
    return *tables, write_report(folder, [folder / "p/figures"])


UNMIXED = ("convergence/rhat", 0, 1.2)
POOR_VI = ("vi", "vi/pareto_k", 1, 0.8)


@pytest.mark.parametrize(
    ("stores", "expected"),
    [
        ([("ensemble",), ("nuts",), ("vi",)], ("nuts", "exact")),
        ([("nuts", *UNMIXED), ("tempering",)], ("tempering", "exact")),
        ([("ensemble",), ("vi",), ("nuts", *UNMIXED)], ("nuts", "unconverged")),
        ([("nuts", *UNMIXED), ("tempering", *UNMIXED[:2], 1.1)], ("tempering", "unconverged")),
        ([("nuts", "convergence/ess_tail", 0, 399)], ("nuts", "unconverged")),
        ([("tempering", "tempering/round_trips", ALL, 0)], ("tempering", "unconverged")),
        ([("ensemble",), ("vi",)], ("vi", "approximate")),
        ([POOR_VI, ("ensemble",)], ("ensemble", "approximate")),
        ([POOR_VI], None),
    ],
)  # fmt: skip
def test_the_best_founded_fit_is_the_answer(tmp_path, stores, expected):
    found = ranked_fits(saved(tmp_path, [store(*x) for x in stores]), side_by_side=False)
    assert [(x.fit.method, x.status) for x in found] == [expected] * bool(expected)


def test_tempering_overrules_converged_chains_that_it_contradicts(tmp_path):
    for shift, method in ((0, "nuts"), (3, "tempering")):
        stores = store("nuts"), store("tempering", "convergence/ess_bulk", 0, 500, shift=shift)
        assert ranked_fits(saved(tmp_path, stores), side_by_side=True)[0].fit.method == method


def test_beside_converged_chains_approximations_are_facts_and_no_warnings(tmp_path):
    _, chains = exact = store("nuts")
    answer, series, checks, warnings = chapter(tmp_path, store("ensemble"), exact, store(*POOR_VI))
    assert ",".join(answer) == "condition,quantity,mean,sd,q2.5,q50,q97.5,status,source"
    assert ",".join(series) == (
        "condition,quantity,kind,time,mean,q2.5,q25,q50,q75,q97.5,truth,status,source"
    )
    assert ",".join(checks) == "check,method,quantity,passed,message"
    both = pd.concat([answer, series])
    assert set(zip(both["status"], both["source"], strict=True)) == {("exact", "nuts")}
    k = chains["posterior"]["k"].values.ravel()
    assert_allclose(answer.loc[0, "q2.5":"q97.5"].tolist(), np.quantile(k, [0.025, 0.5, 0.975]))
    x = series.query("quantity == 'x' and kind == 'latent'")
    assert_allclose(x["time"], OBSERVED)
    assert_allclose(x["mean"], np.exp(-k[:, None] * OBSERVED).mean(axis=0))
    assert warnings == []
    assert {"convergence", "solver", "truth"} <= set(checks["check"])
    assert set(zip(checks["method"], checks["passed"], strict=True)) == {("nuts", "true")}
    text = Page(tmp_path).text
    order = [
        "Trust these numbers",
        "From nuts, the exact posterior",
        "The answer",
        "The model file",
    ]
    assert sorted(order, key=text.index) == order
    assert "Against the exact answer" in text


def test_every_warning_is_a_failed_check(tmp_path):
    _, chains = store("nuts", *UNMIXED)
    save(tmp_path / "p", store("ensemble")[1])
    save(tmp_path / "p", chains, "nuts", solver_doubt='["It moved.", "Tighten."]', notes='["=1"]')
    write_chapter(tmp_path / "p", presenters(["ensemble", "nuts"]))
    checks = pd.read_csv(tmp_path / "p/checks.csv").fillna("")
    failed = checks[~checks["passed"]].set_index(["check", "method"])
    assert set(failed.index) == {
        ("members", "ensemble"),
        ("convergence", "nuts"),
        ("solver", "nuts"),
        ("note", "nuts"),
    }
    assert failed.loc[("convergence", "nuts"), "quantity"] == "k"
    assert failed.loc[("solver", "nuts"), "message"] == "It moved. Tighten."
    assert failed.loc[("note", "nuts"), "message"] == "'=1"
    assert len(write_report(tmp_path, [tmp_path / "p/figures"])) == len(failed)
    assert set(pd.read_csv(tmp_path / "p/answer.csv")["status"]) == {"unconverged"}


def test_draws_that_fail_pareto_k_are_no_answer(tmp_path):
    answer, series, checks, (warning,) = chapter(tmp_path, store(*POOR_VI))
    assert answer.empty and series.empty and "status" in answer
    assert checks.query("passed == 'false'")["check"].tolist() == ["pareto_k"]
    assert "no answer" in warning and "There is no answer" in Page(tmp_path).text


def truth_is_flagged(rng, shift=0.0, width=1.0):
    """Of 12 skewed parameters and 3 smooth curves, whose first draw is the truth."""
    z, time = rng.normal(size=(501, 12)), np.linspace(0, 1, 25)
    z[0, 11] += shift
    z[1:] *= width
    curves = [np.exp(z[:, i : i + 3] @ np.cos(np.outer([0, 3, 6], time)) / 3) for i in (0, 3, 6)]
    quantities = [*np.exp(z.T[..., None] / 2), *curves]
    worst = np.max([deviations(x[1:], x[0]) for x in quantities], axis=0)
    return p_value(worst) <= TRUTH_FALSE_ALARM_RATE


def test_the_truth_is_flagged_at_the_stated_rate_and_for_a_planted_fault():
    rng, trials, rate = np.random.default_rng(0), 400, TRUTH_FALSE_ALARM_RATE
    alarms = sum(truth_is_flagged(rng) for _ in range(trials))
    assert 0 < alarms < trials * rate + 3 * np.sqrt(trials * rate)
    assert sum(truth_is_flagged(rng, shift=6) for _ in range(20)) >= 18
    assert sum(truth_is_flagged(rng, width=1 / 3) for _ in range(20)) >= 18


def test_a_conserved_quantity_misses_only_by_more_than_the_solvers_error():
    draws = np.ones((100, 5)) + np.random.default_rng(0).normal(0, 1e-15, (100, 5))
    assert (
        deviations(draws, np.full(5, 1 + 1e-7))[0] < 1 < 10 < deviations(draws, np.full(5, 1.01))[0]
    )

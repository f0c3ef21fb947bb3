"""The check `residuals`: what it lets pass, and what it catches."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from udeuq.data.observations import collect
from udeuq.evaluation.serial import (
    LEVEL,
    REFIT,
    TESTS,
    _log_ratios,
    failing,
    read_tests,
    serial_test,
)
from udeuq.model.distributions import sample
from udeuq.model.symbolic import Observable
from udeuq.report.concerns.residuals import correlated_residuals
from udeuq.results.residuals import check_residuals, quantile_residuals

TIMES = np.arange(60.0)


@pytest.fixture(autouse=True)
def few_simulations(monkeypatch):
    monkeypatch.setattr("udeuq.evaluation.serial.MOST_SIMULATIONS", 1000)


def judge(residuals, times=TIMES, series=0):
    return serial_test(residuals[None], series + 0 * times, times, np.random.default_rng(0))


@pytest.mark.parametrize("family", ["normal", "poisson", "negbin"])
def test_residuals_are_standard_normal_for_counts_and_limits(family):
    rng, count = np.random.default_rng(1), 4000
    args = [np.full((1, count), x) for x in (1.5, 2.0)][: 1 + (family != "poisson")]
    y = sample(family, args, rng)[0]
    columns = {"time": np.arange(count), "value": y.clip(1, 3), "censoring": 1 * (y > 3) - (y < 1)}
    (residuals,) = quantile_residuals(family, collect(columns, "0", ""), args, rng)
    assert stats.kstest(residuals, "norm").pvalue > 0.01


def test_independent_residuals_seldom_have_a_small_p_value():
    rng = np.random.default_rng(1)
    times, series = rng.exponential(size=60).round(1), np.arange(60) % 3
    chances = np.array([judge(rng.normal(size=60), times, series).p_value for _ in range(300)])
    assert 0.02 < np.mean(chances < 0.1) < 0.13
    assert chances.min() > LEVEL


def test_persistence_and_a_shared_trend_are_caught():
    rng = np.random.default_rng(1)
    persistent = rng.multivariate_normal(0 * TIMES, 0.8 ** np.abs(TIMES[:, None] - TIMES), 20)
    assert np.mean([judge(x).p_value < LEVEL for x in persistent]) >= 0.9
    times, subjects = np.tile(np.arange(3.0), 60), np.repeat(np.arange(60), 3)
    trend = judge(rng.normal(size=180) + 0.5 * (times - 1), times, subjects)
    assert (trend.pattern, trend.p_value < LEVEL) == ("trend", True)


def test_a_strong_correlation_fails_on_less_evidence_unless_the_series_is_short():
    rng, times = np.random.default_rng(2), TIMES[:30]

    def tests(correlation, count=30):
        covariance = correlation ** np.abs(times[:count, None] - times[:count])
        made = rng.multivariate_normal(0 * times[:count], covariance, 100)
        return [judge(x / x.std(), times[:count]) for x in made - made.mean(axis=1)[:, None]]

    strong = tests(0.8)
    assert sum(x.fails for x in strong) >= 80 > 10 + sum(x.p_value < LEVEL for x in strong)
    assert sum(x.fails for x in tests(0.0)) <= 5
    assert all(x.is_short and x.fails == (x.p_value < LEVEL) for x in tests(0.8, 20))


def test_the_likelihood_ratio_is_that_of_normal_distributions_with_their_best_scales():
    residuals, lags = np.random.default_rng(1).normal(size=7), np.abs(TIMES[:7, None] - TIMES[:7])
    series = np.array([0, 0, 0, 0, 1, 1, 1])

    def best(shape):
        scale = residuals @ np.linalg.solve(shape, residuals) / 7
        return stats.multivariate_normal.logpdf(residuals, cov=scale * shape)

    expected = best(0.8**lags * (series[:, None] == series)) - best(np.eye(7))
    assert _log_ratios(residuals[:, None], np.array([1, 2, 3, 5, 6])) == pytest.approx(expected)


def test_a_store_from_before_the_second_rule_keeps_its_verdict():
    tests = read_tests({TESTS: '{"a": [0.01, "correlation", 0.9], "b": [1e-4, "trend", 0.1]}'})
    assert (failing(tests), failing(tests, 0.05)) == (["b"], ["b", "a"])


def test_the_warning_names_the_condition_whose_residuals_persist():
    values = np.append(np.random.default_rng(1).normal(size=60), np.sin(TIMES / 5))
    labels = {"observable": "y", "condition": np.repeat(["calm", "wavy"], 60)}
    rows = pd.DataFrame(labels | {"time": np.tile(TIMES, 2), "value": values})
    attrs = {TESTS: '{"y": [1e-4, "correlation", 0.5]}', REFIT: "wider"}
    for chosen, is_named in ((rows, True), (rows[60:], False)):
        (concern,) = correlated_residuals(
            SimpleNamespace(method="hmc", attrs=attrs, residuals=chosen)
        )
        assert ("the condition wavy" in concern.text) == is_named


def test_what_is_no_pattern():
    wave, rng = np.sin(TIMES / 5), np.random.default_rng(1)
    assert judge(1.4 * wave).p_value < LEVEL
    assert judge(0.1 * wave).p_value > 0.1  # far below the stated noise
    assert not judge(0.4 * wave[:30], TIMES[:30]).fails
    assert judge(1.4 * wave, series=np.arange(60)) is None  # a series for each row
    replicates = np.sort(rng.normal(size=(15, 8)), axis=1)  # in the order of a table's rows
    assert judge(replicates.ravel(), np.repeat(np.arange(15.0), 8)).p_value > 0.05


def test_a_persistent_error_that_is_modelled_passes():
    rng, times = np.random.default_rng(1), np.repeat(TIMES, 4)
    errors = rng.multivariate_normal(0 * TIMES, 0.8 ** np.abs(TIMES[:, None] - TIMES))
    rows = collect({"time": times, "value": rng.normal(np.repeat(errors, 4), 0.3)}, "0", "")

    def p_value(family, *args):
        model = SimpleNamespace(observables={"y": Observable(family, ())}, indices={})
        arguments = {0: [np.full((4, len(rows)), x) for x in args]}
        return check_residuals(model, rows, arguments, 1)[0]["y"].p_value

    assert p_value("normal", 0.0, 1.05) < LEVEL
    assert p_value("correlated normal", 0.0, 0.3, 1.0, 4.5) > 0.05

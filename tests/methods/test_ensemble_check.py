"""The check of an ensemble against the posterior."""

import warnings

import numpy as np
import pandas as pd
import pytest
from runs import LEVELS, TIMES
from scipy import stats

import udeuq
from udeuq.evaluation.density import discrepancy

GROUPS = 8
# Each level is measured once, and the levels' spread is estimated. An optimiser shrinks it.
HIERARCHY = {
    "states": {f"y{i}": f"spread * z{i}" for i in range(GROUPS)},
    "parameters": {"spread": {"prior": "lognormal(0, 1.5)"}}
    | {f"z{i}": {"prior": "normal(0, 1)"} for i in range(GROUPS)},
    "equations": {f"y{i}": 0 for i in range(GROUPS)},
    "observables": {f"y{i}": f"normal(y{i}, 0.3)" for i in range(GROUPS)},
}
DECAY = {
    "states": {"y": "y0"},
    "parameters": {"k": {"prior": "lognormal(-1, 0.5)"}, "y0": {"prior": "uniform(1, 3)"}},
    "equations": {"y": "-k * y"},
    "observables": {"level": "normal(y, 0.05)"},
}


def fit(model, table, **keys):
    with warnings.catch_warnings(record=True) as raised:
        warnings.simplefilter("always")
        result = udeuq.fit(
            udeuq.define(model, pd.DataFrame(table)), "ensemble", progress=False, **keys
        )
    return result, [str(x.message) for x in raised if "members move" in str(x.message)]


@pytest.mark.long
def test_a_wrong_scale_parameter_is_found_and_the_chains_give_the_right_one():
    levels = stats.norm.ppf((np.arange(GROUPS) + 0.5) / GROUPS)
    table = {"time": [1], **{f"y{i}": [x] for i, x in enumerate(levels)}}
    result, raised = fit(HIERARCHY, table, starts=128)
    (message,) = raised
    assert "spread from" in message
    assert "hmc" in message
    # With the levels integrated out, each value is normal(0, sqrt(spread² + 0.3²)).
    logs = np.linspace(-5, 5, 2001)
    density = stats.norm.pdf(levels[:, None], 0, np.hypot(np.exp(logs), 0.3)).prod(0)
    cumulative = np.cumsum(density * stats.norm.pdf(logs, 0, 1.5))
    median = np.exp(np.interp(0.5, cumulative / cumulative[-1], logs))
    row = result["check"].ds.sel(quantity="spread", quantile=0.5)
    assert row["chains"] == pytest.approx(median, rel=0.15)
    assert row["members"] != pytest.approx(median, rel=0.15)


def test_an_ensemble_that_is_the_posterior_passes():
    result, raised = fit(DECAY, {"time": TIMES, "level": LEVELS}, starts=128)
    assert not raised
    assert result["check"].attrs["acceptance_rate"] > 0.5


@pytest.mark.parametrize(
    ("shift", "scale", "parts"), [(0, 1, False), (0.2, 1.3, False), (1, 1, True), (0, 3, True)]
)
def test_samples_part_by_location_or_by_width(shift, scale, parts):
    first, second = np.random.default_rng(0).normal(size=(2, 300))
    assert (discrepancy(first, 300, shift + scale * second, 300) > 1) == parts

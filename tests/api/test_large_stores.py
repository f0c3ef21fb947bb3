"""A large store is rounded and compressed, and says what the exact one does."""

import warnings

import arviz_stats as az
import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import udeuq
from udeuq.results import agreement, rounding, store
from udeuq.results.rounding import RowRounding, rounded_curves, spread_step, to_share, to_step
from udeuq.runtime import stores

MODEL = {
    "states": {"x": 5},
    "parameters": {"k": {"per": "condition", "prior": "lognormal(-1, 0.2)"}},
    "networks": {"feed": {"inputs": ["x"], "hidden": [2], "weight_prior": "normal(0, 0.1)"}},
    "equations": {"x": "feed - k * x"},
    "observables": {"y": "normal(x, 0.5)"},
}


def test_rounding_keeps_its_bound_at_any_size_and_leaves_what_is_not_finite():
    rng = np.random.default_rng(1)
    values = rng.normal(size=5000) * 10.0 ** rng.uniform(-320, 307, 5000)
    rounded = to_share(values, 2**-12, np.inf)
    assert (np.abs(rounded - values) <= 2**-13 * np.abs(values)).all()
    assert not (rounded[np.abs(values) > 1e-300].view(np.uint64) % 2**40).any()
    odd = np.array([np.nan, np.inf, -np.inf, 0, np.finfo(float).max, 5e-324])
    np.testing.assert_array_equal(to_share(odd, 2**-12, np.inf), odd)
    for step in (0, np.nan, np.inf):
        np.testing.assert_array_equal(to_step(values, step), values)


def test_curves_keep_a_narrow_spread_their_increments_and_their_failures():
    rng, times = np.random.default_rng(1), np.linspace(0, 10, 50)
    narrow = 1e6 + times + rng.normal(0, 1e-5, (200, 1))
    assert np.abs(rounded_curves(narrow, times) - narrow).max() < 1e-5 / 30
    total = rng.lognormal(12, 0.3, (200, 1)) * (1 - np.exp(-times))
    total[:70, 30:] = np.nan
    rounded = rounded_curves(total, times)
    np.testing.assert_allclose(np.diff(rounded), np.diff(total), rtol=1 / 32)
    assert (rounded != total)[70:, 1:].all()
    counts = rng.poisson(1e9, (200, 50)).astype(float)
    np.testing.assert_array_equal(rounded_curves(counts, times), counts)
    assert spread_step(np.full((9, 1), np.nan)) == 0


def test_noisy_values_stay_within_their_support():
    rng = np.random.default_rng(1)
    each = rng.beta(2, 0.4, 4000), rng.lognormal(0, 6, 4000), rng.binomial(70_001, 0.9, 4000)
    noisy = np.column_stack(each)
    rounded = RowRounding(noisy, noisy, np.array([1, np.inf, np.inf]))(noisy, noisy)[1]
    assert rounded[:, 0].max() < 1
    np.testing.assert_allclose(rounded, noisy, rtol=2**-7)
    np.testing.assert_array_equal(rounded[:, 2], noisy[:, 2])


@pytest.mark.parametrize("rows_per_mean", [2, 100_000])
def test_loo_moves_by_far_less_than_its_monte_carlo_error(rows_per_mean):
    rng, sd = np.random.default_rng(1), rows_per_mean**-0.5
    data = rng.normal(size=100)

    def terms():
        return -((data - rng.normal(0, sd, (1000, 100))) ** 2) / 2 - 0.9

    def loo(x):
        value = xr.Dataset({"value": (("chain", "draw", "observation"), x.reshape(4, 250, 100))})
        tree = xr.DataTree.from_dict({"posterior": value, "log_likelihood": value})
        with warnings.catch_warnings(action="ignore"):
            return az.loo(tree, pointwise=True, reff=1.0)

    exact = terms()
    rounded = RowRounding(exact[:16], exact[:16], np.inf)(exact, exact)[0]
    first, second, again = map(loo, (exact, rounded, terms()))
    assert (rounded != exact).all()
    for name, share in (("elpd_i", 0.05), ("pareto_k", 0.2)):
        moved, noise = ((getattr(x, name) - getattr(first, name)).values for x in (second, again))
        assert np.linalg.norm(moved) < share * np.linalg.norm(noise)
    assert second.p == pytest.approx(first.p, rel=0.002)


def test_a_large_store_is_plain_netcdf_and_agrees_with_the_exact_one(tmp_path, monkeypatch):
    rng, times = np.random.default_rng(1), np.tile(np.arange(1.0, 11), 3)
    table = {"ID": np.repeat(["a", "bé", "c"], 10), "time": times}
    table["y"] = rng.normal(5 * np.exp(-0.37 * times), 0.5)
    problem = udeuq.define(MODEL, pd.DataFrame(table))
    free = (("chain", "draw", "free_index"), rng.normal(0, 0.3, (2, 100, problem.dim)))
    draws = xr.Dataset({"free": free}, {"chain": range(2), "draw": range(100)})
    monkeypatch.setattr(store, "population_groups", lambda *_: {})  # slow, and never rounded

    def written(path):
        stores.write_store(path, {"unconstrained_posterior": draws}, {})
        store.complete_store(path, problem._inputs, problem._prepared, "vi", False, no_groups, {})
        return udeuq.load_result(path)

    exact = written(small := tmp_path / "small.nc")
    monkeypatch.setattr(store, "LARGE", 0)
    monkeypatch.setattr(stores, "MANY_LABELS", 30)
    rounded = written(large := tmp_path / "large.nc")
    assert large.stat().st_size < 0.7 * small.stat().st_size
    with h5py.File(small) as first, h5py.File(large) as second:
        for name in ("log_likelihood/value", "posterior_predictive/value", "expected/y"):
            assert (first[name].compression, second[name].compression) == (None, "gzip")
            assert second[name].id.get_storage_size() < first[name].nbytes / 3

    for name, group in exact.children.items():
        assert rounded[name].sizes == group.sizes
        for key, x in group.variables.items():
            y = rounded[name][key].variable
            if name in ("log_likelihood", "posterior_predictive") and key == "value":
                assert (abs(y - x) < x.std(["chain", "draw"]) / 20).all()
            elif rounding.ERROR in y.attrs:
                np.testing.assert_allclose(y, x, rtol=y.attrs[rounding.ERROR])
            else:
                assert y.equals(x), (name, key)
    system, rows = problem._system, problem._observations
    some = rounded.isel(chain=[1], missing_dims="ignore")
    assert agreement.has_same_data(system.model, rows, rounded)
    assert not agreement.other_parameter(system, some)
    assert not agreement.other_term(system, some)
    assert not agreement.other_solution(system, rows, 10, rounded)
    rounded.to_netcdf(tmp_path / "again.nc", engine="h5netcdf")
    assert udeuq.load_result(tmp_path / "again.nc").equals(rounded)


def no_groups(*_):
    return {}

"""Stores are written and read through HDF5. They must be what xarray's own engine makes of them."""

import pickle

import h5netcdf
import numpy as np
import pytest
import xarray as xr

from udeuq.runtime import netcdf
from udeuq.runtime.stores import add_groups, editing, open_store, put_rows, write_store


@pytest.fixture
def groups():
    rng = np.random.default_rng(1)
    curves = xr.Dataset(
        {
            "z": (("draw", "condition", "time"), rng.normal(size=(7, 2, 5)), {"role": "state"}),
            "β": (("draw", "condition", "time"), np.full((7, 2, 5), np.nan), {"observed": 1}),
            "kept": ("draw", rng.random(7) < 0.5),
            "status": ("draw", np.arange(7, dtype=np.int32), {"flag_values": np.arange(3)}),
            "total": 2.5,
        },
        {"time": np.linspace(0, 1, 5), "condition": ["a", "bé"], "draw": range(7)},
        {"cutoff": np.inf, "recipe": ""},
    )
    curves["z"].encoding = netcdf.compression((3, 1, 4))
    rows = {"who": ("row", ["é", "", "long one"] * 4), "when": ("row", rng.random(12))}
    return {
        "curves": curves,
        "rows": xr.Dataset({"value": ("row", rng.random(12))}, rows),
        "labels": xr.Dataset(coords=rows),
        "empty": xr.Dataset({"x": (("fit", "index"), np.empty((0, 3)))}),
        "namesake": xr.Dataset({"part": (("time", "part"), np.eye(2))}),
    }


@pytest.mark.parametrize("many", [10, 100])
def test_both_readers_find_what_was_written(tmp_path, monkeypatch, groups, many):
    monkeypatch.setattr(netcdf, "MANY_LABELS", many)
    write_store(path := tmp_path / "a.nc", dict([*groups.items()][:2]), {"seed": 3, "text": "é"})
    add_groups(path, dict([*groups.items()][2:]))
    wanted = xr.DataTree.from_dict(groups)
    wanted.attrs = {"seed": 3, "text": "é", "format_version": 1}
    with open_store(path) as ours, xr.open_datatree(path, engine="h5netcdf") as theirs:
        for found in (ours, theirs):
            xr.testing.assert_identical(found, wanted)
            assert list(found.children) == list(groups)
            assert list(found["curves"].data_vars) == list(groups["curves"].data_vars)
            assert found["curves/kept"].dtype == bool
            assert found["curves/z"].encoding["chunksizes"] == (3, 1, 4)
        ours.to_netcdf(again := tmp_path / "again.nc", engine="h5netcdf")
    with open_store(again) as store:  # which another program wrote
        xr.testing.assert_identical(store, wanted)
    with h5netcdf.File(path) as file:
        numbers = [x._dimid for group in file.groups.values() for x in group.dimensions.values()]
    assert len(set(numbers)) == len(numbers) >= 9


@pytest.mark.parametrize("chunks", [None, (1, 4, 2)])
def test_a_variable_is_written_in_parts_and_read_after_closing(tmp_path, groups, chunks):
    write_store(path := tmp_path / "a.nc", groups, {})
    values, sizes = np.arange(240.0).reshape(2, 10, 12), {"chain": 2, "draw": 10, "row": 12}
    with editing(path) as file:
        for chain, first in np.ndindex(2, 3):
            where = chain, slice(4 * first, min(4 * first + 4, 10))
            put_rows(file, "labels/value", sizes, where, values[where], chunks, role="x")
    with open_store(path, "labels") as store:
        assert list(store.children) == ["labels"]
        ours = pickle.loads(pickle.dumps(store["labels/value"]))
    np.testing.assert_array_equal(ours[1, [7, 2], ::-2], values[1, [7, 2], ::-2])
    with xr.open_datatree(path, engine="h5netcdf") as theirs:
        xr.testing.assert_identical(theirs["labels/value"], ours)
    assert set(ours.coords) == {"who", "when"}

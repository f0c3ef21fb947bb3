"""Chunks that are compressed outside HDF5, and stores that are built in memory."""

import numpy as np
import pytest
import xarray as xr

from udeuq.runtime import stores
from udeuq.runtime.stores import editing, new_store, put_rows, recall_store, write_store

VALUES, SIZES = np.arange(264.0).reshape(2, 12, 11) / 7, {"chain": 2, "draw": 12, "row": 11}


def build(path, is_small):
    with new_store(path, is_small) as store:
        write_store(store, {"rows": xr.Dataset(coords={"who": ("row", ["é"] * 11)})}, {"seed": 3})
        with editing(store) as file:
            for chain, first in np.ndindex(2, 3):
                where = chain, slice(5 * first, min(5 * first + 5, 12))
                put_rows(file, "rows/value", SIZES, where, VALUES[where], (1, 5, 2), role="x")
    return path


def test_hdf5_reads_the_same_store_however_it_was_built(tmp_path):
    one, other = (xr.load_datatree(build(tmp_path / f"{x}.nc", x)) for x in (False, True))
    xr.testing.assert_identical(one, other)
    np.testing.assert_array_equal(one["rows/value"], VALUES)
    assert one["rows/value"].encoding["zlib"] and other["rows/value"].encoding["zlib"]


def test_a_store_is_recalled_only_while_its_file_is_the_same(tmp_path, monkeypatch):
    path = build(tmp_path / "a.nc", is_small=True)
    with monkeypatch.context() as patched:
        patched.setattr(stores, "open_store", pytest.fail)
        xr.testing.assert_identical(recall_store(path), xr.load_datatree(path))
    with editing(path) as file:
        file["rows/value"][0, 0, 0] = 9
    with recall_store(path) as store:
        assert store["rows/value"][0, 0, 0] == 9

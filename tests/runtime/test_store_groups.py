"""Writing several groups of a store at once, and opening only some."""

import numpy as np
import xarray as xr

from udeuq.runtime.stores import MANY_LABELS, add_groups, open_store, write_store


def test_named_groups_are_those_of_the_whole_store(tmp_path):
    labels = {"name": ("row", np.resize(["a", "é"], MANY_LABELS))}
    groups = {
        "draws": xr.Dataset({"x": ("draw", [1.5, np.nan]), "ok": ("draw", [True, False])}),
        "rows": xr.Dataset({"y": ("row", np.arange(MANY_LABELS))}, labels),
        "other": xr.Dataset({"z": ("draw", [3])}, {"name": ("draw", ["text"])}, {"note": "kept"}),
    }
    write_store(path := tmp_path / "a.nc", {"draws": groups["draws"][["x"]]}, {"seed": 1})
    add_groups(path, groups | {"draws": groups["draws"][["ok"]]})
    with open_store(path) as whole, open_store(path, "rows", "absent", "draws") as part:
        assert list(part.children) == ["rows", "draws"]
        assert part.attrs == whole.attrs == {"seed": 1, "format_version": 1}
        assert whole["rows"]["name"].encoding["zlib"]
        for name, group in groups.items():
            xr.testing.assert_identical(whole[name].to_dataset(), group)
        for name, node in part.children.items():
            xr.testing.assert_identical(node.to_dataset(), groups[name])

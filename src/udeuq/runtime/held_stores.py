"""Stores in memory, for a caller that would load the whole file, or will write it at once.

The functions of `stores.py` act on these in place of files. HDF5 takes a second for any store.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr


class HeldGroup:
    """A group that is read and written as one of `h5netcdf` is."""

    def __init__(self) -> None:
        self.attrs: dict[str, Any] = {}
        self.variables: dict[str, xr.Variable] = {}
        self.coordinates: set[str] = set()

    def __getitem__(self, name: str) -> np.ndarray:
        return self.variables[name].to_numpy()

    def add(self, group: xr.Dataset) -> None:
        """Add attributes, and copies of variables, so that no result shares a problem's arrays."""
        for name, x in group.variables.items():
            # Only curves have four axes. They are large, and were solved for this store alone.
            self.variables[str(name)] = x.copy(deep=x.ndim < 4)
        self.coordinates.update(map(str, group.coords))
        self.attrs |= group.attrs

    def dataset(self) -> xr.Dataset:
        """Return the group as it would be read from a file."""
        coords = {k: x for k, x in self.variables.items() if k in self.coordinates}
        values = {k: x for k, x in self.variables.items() if k not in coords}
        return xr.Dataset(values, coords, _as_stored(self.attrs))


class HeldStore:
    """A store that is read and written as an `h5netcdf.File` is."""

    def __init__(self) -> None:
        self.attrs: dict[str, Any] = {}
        self.groups: dict[str, HeldGroup] = {}

    def __getitem__(self, path: str) -> Any:
        group, _, name = path.partition("/")
        return self.groups[group][name] if name else self.groups[group]

    def add(self, name: str, group: xr.Dataset) -> None:
        self.groups.setdefault(name, HeldGroup()).add(group)

    def start(self, groups: Mapping[str, xr.Dataset], attrs: Mapping[str, Any]) -> None:
        """Replace all that it holds."""
        self.attrs, self.groups = dict(attrs), {}
        for name, group in groups.items():
            self.add(name, group)

    def variable(self, path: str, sizes: Mapping[str, int], attrs: Any) -> xr.Variable:
        """Return a variable of floats, which is created on first use."""
        group, name = path.split("/")
        if name not in (variables := self.groups[group].variables):
            variables[name] = xr.Variable(tuple(sizes), np.zeros([*sizes.values()]), attrs)
        return variables[name]

    @property
    def nbytes(self) -> int:
        return sum(x.nbytes for group in self.groups.values() for x in group.variables.values())

    def tree(self) -> xr.DataTree:
        children = {name: xr.DataTree(x.dataset()) for name, x in self.groups.items()}
        return xr.DataTree(xr.Dataset(attrs=_as_stored(self.attrs)), children)


HELD: dict[Path, HeldStore] = {}


@contextmanager
def held(path: Path) -> Iterator[Path]:
    """Yield `path`, and meanwhile keep in memory the store that is written there."""
    HELD[path] = HeldStore()
    try:
        yield path
    finally:
        del HELD[path]


def _as_stored(attrs: Mapping[str, Any]) -> dict[str, Any]:
    return {k: np.asarray(x)[()] if isinstance(x, int | float) else x for k, x in attrs.items()}

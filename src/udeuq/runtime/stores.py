"""netCDF-4 stores. `docs/reference/stores.md` gives their layout."""

import io
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import xarray as xr

from udeuq.errors import InputError
from udeuq.runtime.files import atomic
from udeuq.runtime.held_stores import HELD, HeldStore
from udeuq.runtime.netcdf import GroupWriter, compression, new_file, open_tree, put

FORMAT_VERSION = 1


class _Sink(io.FileIO):
    """A file that hides a failed write from HDF5, which might crash on it or overlook it."""

    failure: OSError | None = None

    def write(self, data: Any) -> int:
        left = whole = memoryview(data).cast("B")
        try:
            while left:
                left = left[super().write(left) :]
        except OSError as failure:
            self.failure = failure
        return len(whole)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as failure:
            self.failure = failure
            return size or 0


@contextmanager
def _writing(path: Path, mode: str = "r+") -> Iterator[Any]:
    """Yield the file for HDF5 to write to, and afterwards raise any failure to write."""
    with _Sink(path, mode) as file:
        try:
            yield file
        finally:
            if file.failure:
                raise OSError(file.failure.errno, file.failure.strerror, str(path))


def new_store(path: Path) -> AbstractContextManager[Path]:
    """Return a context with the path at which to build a store, which then takes its place."""
    return nullcontext(path) if path in HELD else atomic(path)


def reading(path: Path) -> AbstractContextManager[h5py.File]:
    """Return a store whose arrays are open by their paths, far sooner than `open_store` does."""
    return nullcontext(HELD[path]) if path in HELD else h5py.File(path)


@contextmanager
def editing(path: Path) -> Iterator[h5py.File]:
    """Yield a store that is open for adding to."""
    if path in HELD:
        yield HELD[path]
        return
    with _writing(path) as file, h5py.File(file, "r+") as store:
        yield store


def write_store(path: Path, groups: Mapping[str, xr.Dataset], attrs: Mapping[str, Any]) -> None:
    """Write a new store atomically, with `attrs` at its root."""
    attrs = {**attrs, "format_version": FORMAT_VERSION}
    if path in HELD:
        HELD[path].start(groups, attrs)
        return
    with atomic(path) as scratch, _writing(scratch, "w+") as stream, new_file(stream) as file:
        file.attrs.update(attrs)
        for name, group in groups.items():
            GroupWriter(file, name).add(group)


def open_store(path: Path, *groups: str) -> xr.DataTree:
    """Open a store lazily, and check its format. Use the result as a context manager.

    Opening takes a millisecond or two for each group. So name the `groups`, if a few will do.
    """
    if path in HELD:
        return HELD[path].tree()
    store = open_tree(path, groups)
    version = store.attrs.get("format_version")
    if version is None or version > FORMAT_VERSION:
        store.close()
        raise InputError(
            f"{path}: this udeuq reads store formats up to {FORMAT_VERSION}, and the file has "
            f"{'none' if version is None else version}. Upgrade udeuq, or delete the file to "
            "have it made again."
        )
    return store


def add_group(path: Path, name: str, group: xr.Dataset) -> None:
    """Add a group, or add variables and attributes to one that exists."""
    add_groups(path, {name: group})


def add_groups(path: Path, groups: Mapping[str, xr.Dataset]) -> None:
    """Add several groups at once."""
    with editing(path) as file:
        for name, group in groups.items():
            if isinstance(file, HeldStore):
                file.add(name, group)
            else:
                GroupWriter(file, name).add(group)


def put_rows(
    file: h5py.File,
    path: str,
    sizes: Mapping[str, int],
    where: Any,
    rows: Any,
    chunks: tuple[int, ...] | None = None,
    **attrs: Any,
) -> None:
    """Write part of a variable that is too large to hold, creating it on first use.

    With `chunks` it is compressed, and each part should fill whole chunks.
    """
    if isinstance(file, HeldStore):
        held = file.variable(path, sizes, attrs)
        held.data[where], held.encoding = rows, compression(chunks) if chunks else {}
        return
    if (variable := file.get(path)) is None:
        group, name = path.split("/")
        variable = GroupWriter(file, group).variable(name, sizes, float, chunks, attrs)
    put(variable, np.index_exp[where], np.asarray(rows))

"""netCDF-4 stores. `docs/reference/stores.md` gives their layout."""

import hashlib
import io
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import h5netcdf
import h5py
import xarray as xr
from xarray.backends import H5NetCDFStore

from udeuq.errors import InputError
from udeuq.runtime.chunks import put_chunks
from udeuq.runtime.files import atomic
from udeuq.runtime.held_stores import HELD, HeldStore, held

FORMAT_VERSION = 1
MANY_LABELS = 2**13
ZLIB_LEVEL = 4  # higher levels are much slower, and gain little
MOST_REMEMBERED = 2**26  # bytes of stores that stay in memory once they are written

# The latest of those, with their sizes, by the hashes of their files.
_WRITTEN: dict[bytes, tuple[HeldStore, int]] = {}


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


@contextmanager
def new_store(path: Path, is_small: bool = False) -> Iterator[Path]:
    """Yield the path at which to build a store, which then takes its place.

    One that `is_small` is built in memory and written at once, since each opening is slow.
    """
    if path in HELD or not is_small:
        with nullcontext(path) if path in HELD else atomic(path) as scratch:
            yield scratch
        return
    with held(path):
        yield path
        store = HELD[path]
    with atomic(path) as scratch, _writing(scratch, "w+") as file:
        store.tree().to_netcdf(file, engine="h5netcdf")
    if (size := store.nbytes) <= MOST_REMEMBERED:
        _WRITTEN[_hash(path)] = store, size
        while sum(x for _, x in _WRITTEN.values()) > MOST_REMEMBERED:
            del _WRITTEN[next(iter(_WRITTEN))]


def recall_store(path: Path) -> xr.DataTree:
    """Return `open_store(path)`, from memory if this process has just written the same bytes."""
    is_known = _WRITTEN and path not in HELD and path.stat().st_size <= 2 * MOST_REMEMBERED
    found = _WRITTEN.get(_hash(path)) if is_known else None
    return found[0].tree() if found else open_store(path)


def _hash(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def reading(path: Path) -> AbstractContextManager[h5py.File]:
    """Return a store whose arrays are open by their paths, far sooner than `open_store` does."""
    return nullcontext(HELD[path]) if path in HELD else h5py.File(path)


@contextmanager
def editing(path: Path) -> Iterator[h5netcdf.File]:
    """Yield a store that is open for adding to."""
    if path in HELD:
        yield HELD[path]
        return
    with _writing(path) as file, h5netcdf.File(file, "r+") as store:
        yield store


def write_store(path: Path, groups: Mapping[str, xr.Dataset], attrs: Mapping[str, Any]) -> None:
    """Write a new store atomically, with `attrs` at its root."""
    root = xr.Dataset(attrs={**attrs, "format_version": FORMAT_VERSION})
    if path in HELD:
        HELD[path].start(groups, root.attrs)
        return
    with atomic(path) as scratch, _writing(scratch, "w+") as file:
        xr.DataTree.from_dict({"/": root, **groups}).to_netcdf(file, engine="h5netcdf")


def open_store(path: Path, *groups: str) -> xr.DataTree:
    """Open a store lazily, and check its format. Use the result as a context manager.

    Opening takes milliseconds for each variable. So name the `groups`, if a few will do.
    """
    if path in HELD:
        return HELD[path].tree()
    options: dict[str, Any] = {"decode_times": False, "decode_timedelta": False}
    if groups:
        file = h5netcdf.File(path, decode_vlen_strings=True)
        found = {
            name: xr.open_dataset(H5NetCDFStore(file, group=name), **options)
            for name in ("/", *filter(file.groups.__contains__, groups))
        }
        store = xr.DataTree.from_dict(found)
        store.set_close(file.close)
    else:
        store = xr.open_datatree(path, engine="h5netcdf", **options)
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
    """Add several groups at once, since each opening walks through the whole file."""
    if path in HELD:
        for name, group in groups.items():
            HELD[path].add(name, group)
            for key, encoding in _label_encodings(group).items():
                HELD[path][name].variables[key].encoding = encoding
        return
    labels = {f"/{name}": _label_encodings(group) for name, group in groups.items()}
    with _writing(path) as file:
        xr.DataTree.from_dict(groups).to_netcdf(file, "a", labels, engine="h5netcdf")


def _label_encodings(group: xr.Dataset) -> dict[Any, dict[str, Any]]:
    # Otherwise netCDF keeps each text apart, in some 40 bytes that it cannot compress.
    return {
        key: compression() | ({"dtype": "S1"} if x.dtype.kind == "U" else {})
        for key, x in group.variables.items()
        if x.ndim == 1 and x.size >= MANY_LABELS
    }


def compression(chunks: tuple[int, ...] | None = None) -> dict[str, Any]:
    """Return xarray's encoding for the compression that every reader of netCDF-4 has."""
    return {"zlib": True, "complevel": ZLIB_LEVEL, "shuffle": True, "chunksizes": chunks}


def put_rows(
    file: h5netcdf.File,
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
    group_name, name = path.split("/")
    group = file[group_name]
    if name not in group.variables:
        for dim, size in sizes.items():
            if dim not in group.dimensions:
                group.dimensions[dim] = size
        zlib = {"compression": "gzip", "compression_opts": ZLIB_LEVEL, "shuffle": True}
        packed = zlib if chunks else {}
        variable = group.create_variable(name, tuple(sizes), float, chunks=chunks, **packed)
        variable.attrs.update(attrs)
    if chunks:
        put_chunks(group[name]._h5ds, where, rows)
    else:
        group[name][where] = rows

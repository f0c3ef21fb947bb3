"""The part of netCDF-4 that stores use, written and read straight through HDF5.

xarray's engines spend milliseconds on each variable, and so a second on any store. The files are
the same to every reader: a dimension is an HDF5 dimension scale, and order is that of creation.
"""

import functools
import itertools
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import xarray as xr
from xarray.backends import BackendArray, CachingFileManager
from xarray.core import indexing

from udeuq.runtime.threads import spread

WRITER = b"version=2,udeuq=1"  # in the attribute `_NCProperties`
ZLIB_LEVEL = 4  # higher levels are much slower, and gain little
ZLIB_HEADER, LAST_BLOCK = b"\x78\x5e", b"\x03\x00"  # RFC 1950 and 1951; the block is empty
MANY_LABELS = 2**13
# The format's marks of a dimension without a coordinate, and of a variable that has a dimension's
# name without being its coordinate.
BARE, NAMESAKE = "This is a netCDF dimension but not a netCDF variable.", "_nc4_non_coord_"
DIMENSION, DIMENSIONS = "_Netcdf4Dimid", "_Netcdf4Coordinates"
HIDDEN = {"CLASS", "NAME", "DIMENSION_LIST", "REFERENCE_LIST", "_NCProperties", "_FillValue"}


def compression(chunks: tuple[int, ...] | None = None) -> dict[str, Any]:
    """Return xarray's encoding for the compression that every reader of netCDF-4 has."""
    return {"zlib": True, "complevel": ZLIB_LEVEL, "shuffle": True, "chunksizes": chunks}


def label_encoding(variable: xr.Variable) -> dict[str, Any]:
    """Return the encoding that a long column needs, and else none."""
    if variable.ndim != 1 or variable.size < MANY_LABELS:
        return {}
    # Otherwise netCDF keeps each text apart, in some 40 bytes that it cannot compress.
    return compression() | ({"dtype": "S1"} if variable.dtype.kind in "UO" else {})


def new_file(stream: Any) -> h5py.File:
    """Return an empty netCDF file, which writes to an open binary file."""
    file = h5py.File(stream, "w", track_order=True)
    file.attrs["_NCProperties"] = np.bytes_(WRITER)
    return file


class GroupWriter:
    """Adds variables to one group, which it creates if need be."""

    def __init__(self, file: h5py.File, name: str) -> None:
        self.group = file[name] if name in file else file.create_group(name, track_order=True)
        self._scales: dict[str, tuple[h5py.Dataset, int]] = {}
        # A dimension needs a number that is new to the file. Each so far is below this count.
        members = (h5py.h5o.open(file.id, x) for x in file["/"].id)
        held = sum(len(x) for x in members if isinstance(x, h5py.h5g.GroupID))
        self._numbers = itertools.count(len(file) + held)

    def add(self, data: xr.Dataset) -> None:
        """Write the variables and attributes, in place of any that have their names."""
        labels = {k: set(x.dims) for k, x in data.coords.variables.items() if k not in data.dims}
        unused = set(labels)
        # Coordinates go first, since they are the dimensions of the others.
        for name, x in sorted(data.variables.items(), key=lambda x: x[1].dims != (x[0],)):
            own = [k for k, dims in labels.items() if dims <= set(x.dims)]
            attrs = dict(x.attrs)
            if own and name not in data.coords:
                attrs["coordinates"] = " ".join(map(str, own))
                unused -= set(own)
            self._write(str(name), x, attrs, data.sizes)
        self.group.attrs.update(data.attrs)
        if unused:
            self.group.attrs["coordinates"] = " ".join(sorted(map(str, unused)))

    def _write(self, name: str, x: xr.Variable, attrs: dict[str, Any], taken: Any) -> None:
        values, sizes = x.to_numpy(), {str(k): n for k, n in x.sizes.items()}
        encoding = label_encoding(x) or x.encoding
        if name in taken and x.dims != (name,):
            name = NAMESAKE + name
        if values.dtype == bool:
            values, attrs["dtype"] = values.view(np.int8), "bool"
        elif values.dtype.kind in "UO" and encoding.get("dtype") == "S1":
            values = np.array([str(text).encode() for text in values.tolist()])
            sizes[f"string{values.itemsize}"], attrs["_Encoding"] = values.itemsize, "utf-8"
            values = values[:, None].view("S1")
        elif values.dtype.kind in "UO":
            values = values.astype(h5py.string_dtype())
        chunks = (encoding.get("chunksizes") or True) if encoding.get("zlib") else None
        put(self.variable(name, sizes, values.dtype, chunks, attrs), (), values)

    def variable(
        self, name: str, sizes: Mapping[str, int], dtype: Any, chunks: Any, attrs: Mapping[str, Any]
    ) -> h5py.Dataset:
        """Return a variable, which is created if need be. With `chunks` it is compressed."""
        if name in self.group:
            return self.group[name]
        packed = {"compression": ZLIB_LEVEL, "shuffle": True, "chunks": chunks} if chunks else {}
        variable = self._dataset(name, tuple(sizes.values()), dtype, **packed)
        if tuple(sizes)[:1] == (name,):
            self._make_scale(name, variable, name)
        scales = [self._scale(*x) for x in sizes.items()]
        for axis, (scale, _) in enumerate(scales if name not in sizes else ()):
            h5py.h5ds.attach_scale(variable.id, scale.id, axis)
        if scales:
            _put_numbers(variable, DIMENSIONS, [number for _, number in scales])
        variable.attrs.update(attrs)
        return variable

    def _dataset(self, name: str, shape: tuple[int, ...], dtype: Any, **more: Any) -> h5py.Dataset:
        # To netCDF, an empty dimension is one that may grow.
        more |= {"maxshape": tuple(x or None for x in shape)} if 0 in shape else {}
        return self.group.create_dataset(name, shape, dtype, track_order=True, **more)

    def _scale(self, name: str, size: int) -> tuple[h5py.Dataset, int]:
        """Return a dimension and its number."""
        if name not in self._scales and name in self.group:
            self._scales[name] = self.group[name], self.group[name].attrs[DIMENSION]
        elif name not in self._scales:
            self._make_scale(name, self._dataset(name, (size,), ">f4"), f"{BARE}{size:10}")
        return self._scales[name]

    def _make_scale(self, name: str, dataset: h5py.Dataset, label: str) -> None:
        self._scales[name] = dataset, next(self._numbers)
        dataset.make_scale(label)
        _put_numbers(dataset, DIMENSION, self._scales[name][1])


def _put_numbers(dataset: h5py.Dataset, name: str, numbers: Any) -> None:
    """Give a dataset an attribute of integers, in a fifth of the time that `attrs` takes."""
    values = np.array(numbers, np.int32)
    space = h5py.h5s.create_simple(values.shape)
    h5py.h5a.create(dataset.id, name.encode(), h5py.h5t.NATIVE_INT32, space).write(values)


def put(variable: h5py.Dataset, where: tuple[Any, ...], values: np.ndarray) -> None:
    """Write at an index of integers and slices. In a compressed variable, fill whole chunks."""
    if not (variable.compression and variable.dtype.kind != "O" and values.size):
        variable[where] = values
        return
    where += (slice(None),) * (variable.ndim - len(where))
    spans = [
        range(n)[x if isinstance(x, slice) else slice(x, x + 1)]
        for x, n in zip(where, variable.shape, strict=True)
    ]
    values, chunks = np.asarray(values, variable.dtype).reshape([*map(len, spans)]), variable.chunks
    corners = [*itertools.product(*(x[::n] for x, n in zip(spans, chunks, strict=True)))]

    def packed(corner: tuple[int, ...]) -> bytes:
        own = zip(corner, spans, chunks, strict=True)
        part = values[tuple(slice(i - x.start, i - x.start + n) for i, x, n in own)]
        chunk = np.zeros(chunks, values.dtype)
        chunk[tuple(map(slice, part.shape))] = part
        return _deflated(chunk)

    # HDF5's own filters would hold one core, and every other thread with it.
    for corner, data in zip(corners, spread(packed, corners), strict=True):
        variable.id.write_direct_chunk(corner, data)


def _deflated(chunk: np.ndarray) -> bytes:
    """Return a chunk as HDF5's filters `shuffle` and `deflate` would have it.

    The first bytes of all values come first, and so on. Each such plane is deflated apart, since
    most planes of rounded values are zero.
    """
    planes = chunk.reshape(-1, 1).view(np.uint8).T.copy()
    # Draws at the rows of a table have runs, but no other repeats that are worth the search.
    strategy = zlib.Z_RLE if chunk.ndim == 3 else zlib.Z_DEFAULT_STRATEGY
    blocks = (_blocks(x.data, strategy) if x.any() else _zero_blocks(len(x)) for x in planes)
    return b"".join([ZLIB_HEADER, *blocks, LAST_BLOCK, zlib.adler32(planes.data).to_bytes(4)])


def _blocks(data: Any, strategy: int) -> bytes:
    """Return blocks of a deflate stream, which any others may follow."""
    deflater = zlib.compressobj(ZLIB_LEVEL, wbits=-zlib.MAX_WBITS, strategy=strategy)
    return deflater.compress(data) + deflater.flush(zlib.Z_SYNC_FLUSH)


@functools.lru_cache(8)
def _zero_blocks(count: int) -> bytes:
    return _blocks(bytes(count), zlib.Z_RLE)


class LazyVariable(BackendArray):
    """A variable of a file, which is read when it is indexed. A closed file is opened again."""

    def __init__(self, files: CachingFileManager, path: str, dataset: h5py.Dataset) -> None:
        self.files, self.path, self.shape, self.dtype = files, path, dataset.shape, dataset.dtype

    def __getitem__(self, key: Any) -> Any:
        support = indexing.IndexingSupport.OUTER_1VECTOR
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._read)

    def _read(self, key: Any) -> np.ndarray:
        return np.asarray(self.files.acquire()[self.path][key])


def open_tree(path: Path, names: Sequence[str] = ()) -> xr.DataTree:
    """Open a file, or only its root and the groups that it has of `names`.

    A table of floats is read when it is needed. What another program wrote is left to xarray.
    """
    source = str(Path(path).absolute())
    files = CachingFileManager(h5py.File, source, mode="r")
    root = files.acquire()["/"]
    if root.attrs.get("_NCProperties") != WRITER:
        files.close()
        return xr.open_datatree(path, engine="h5netcdf", decode_times=False, decode_timedelta=False)

    def node(group: h5py.Group, wanted: Sequence[str], dims: dict[int, str]) -> xr.DataTree:
        members = {name: group[name] for name in group}
        datasets = {k: x for k, x in members.items() if isinstance(x, h5py.Dataset)}
        data = _read_group(files, group, datasets, dims)
        below = [k for k in wanted or members if k in members and k not in datasets]
        return xr.DataTree(data, {k: node(members[k], (), dict(dims)) for k in below})

    tree = node(root, names, {})
    tree.encoding["source"] = source
    tree.set_close(files.close)
    return tree


def _read_group(
    files: CachingFileManager, group: h5py.Group, datasets: Mapping[str, Any], dims: dict[int, str]
) -> xr.Dataset:
    """Return a group's variables. Its dimensions are added to `dims`, by their numbers."""
    found = {name: dict(_attributes(x)) for name, x in datasets.items()}
    for name, attrs in list(found.items()):
        if (number := attrs.pop(DIMENSION, None)) is not None and datasets[name].is_scale:
            dims[number] = name
            if h5py.h5ds.get_scale_name(datasets[name].id).startswith(BARE.encode()):
                del found[name]
    own, variables, folder = dict(_attributes(group)), {}, group.name.rstrip("/")
    labels = {*own.pop("coordinates", "").split(), *dims.values()}
    for name, attrs in found.items():
        x, axes = datasets[name], [dims[i] for i in np.ravel(attrs.pop(DIMENSIONS, []))]
        labels.update(attrs.pop("coordinates", "").split())
        if x.ndim > 1 and x.dtype.kind == "f":
            values: Any = indexing.LazilyIndexedArray(LazyVariable(files, f"{folder}/{name}", x))
            values = indexing.MemoryCachedArray(indexing.CopyOnWriteArray(values))
        elif attrs.pop("_Encoding", ""):
            axes, values = axes[:-1], np.strings.decode(x[()].view(f"S{x.shape[-1]}")[..., 0])
        elif x.dtype.kind == "O":
            values = np.asarray(x.asstr()[()], str)
        else:
            values = np.asarray(x[()], attrs.pop("dtype", None))
        variables[name.removeprefix(NAMESAKE)] = variable = xr.Variable(axes, values, attrs)
        if x.id.get_offset() is None and x.compression:
            variable.encoding = label_encoding(variable) or compression(x.chunks[: len(axes)])
    coords = {k: x for k, x in variables.items() if k in labels and NAMESAKE + k not in found}
    return xr.Dataset({k: x for k, x in variables.items() if k not in coords}, coords, own)


def _attributes(holder: Any) -> Iterator[tuple[str, Any]]:
    """Yield the attributes but for the format's own. One number is not an array, as in xarray."""
    for name in (attrs := holder.attrs):
        if name not in HIDDEN:
            value = attrs[name]
            yield name, value[0] if np.shape(value) == (1,) else value

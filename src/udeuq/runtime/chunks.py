"""Compressing a variable's chunks on idle cores. HDF5's own filters would hold every thread."""

import itertools
import zlib
from typing import Any

import h5py
import numpy as np

from udeuq.runtime.threads import spread


def put_chunks(variable: h5py.Dataset, where: Any, values: np.ndarray) -> None:
    """Write whole chunks of a shuffled and deflated variable, at an index of numbers and slices."""
    index = (*np.index_exp[where], *[slice(None)] * variable.ndim)
    spans = [
        range(n)[x if isinstance(x, slice) else slice(x, x + 1)]
        for x, n in zip(index, variable.shape, strict=False)
    ]
    values, chunks = np.asarray(values, variable.dtype).reshape([*map(len, spans)]), variable.chunks
    corners = [*itertools.product(*(x[::n] for x, n in zip(spans, chunks, strict=True)))]
    # Draws at the rows of a table have runs, but no other repeats that are worth the search.
    strategy = zlib.Z_RLE if variable.ndim == 3 else zlib.Z_DEFAULT_STRATEGY
    level = variable.compression_opts

    def packed(corner: tuple[int, ...]) -> bytes:
        own = zip(corner, spans, chunks, strict=True)
        part = values[tuple(slice(i - x.start, i - x.start + n) for i, x, n in own)]
        chunk = np.zeros(chunks, values.dtype)
        chunk[tuple(map(slice, part.shape))] = part
        shuffled = chunk.reshape(-1, 1).view(np.uint8).T.copy()
        deflater = zlib.compressobj(level, strategy=strategy)
        return deflater.compress(shuffled.data) + deflater.flush()

    for corner, data in zip(corners, spread(packed, corners), strict=True):
        variable.id.write_direct_chunk(corner, data)

"""Mapping a function over chains, in blocks of one width."""

from collections.abc import Callable, Iterable
from typing import Any

import jax
import numpy as np

from udeuq.inference.compiling import shared_jit
from udeuq.inference.target import to_numpy

WIDTH = 16  # chains in a block
USUAL_MOVES = 2000  # of a chain, which set how hard the compiler works


def in_blocks(
    function: Any, width: int = WIDTH, each: Callable[..., Iterable[Any]] = map, hot: bool = False
) -> Any:
    """Return `function` mapped over rows, a block at a time, so that no row's bits need another.

    `each` maps over the blocks. A `hot` function is called in every move, and is optimised.
    """
    mapped = shared_jit(
        lambda rows, *rest: jax.vmap(lambda x: function(x, *rest))(rows),
        fast_compile=True,
        calls=0 if hot else USUAL_MOVES * WIDTH // width,
        light=hot,
    )

    def over(rows: np.ndarray, *rest: Any) -> Any:
        blocks = rows[None]
        if len(rows) != width:
            blocks = np.empty((-(-len(rows) // width), width, *rows.shape[1:]))
            flat = blocks.reshape(-1, *rows.shape[1:])
            flat[: len(rows)], flat[len(rows) :] = rows, np.nan
        if len(blocks) == 1:  # as in each move, whose time is mostly Python's
            found = mapped(blocks[0], *rest)
            if not isinstance(found, tuple):
                return np.array(found)[: len(rows)]
            return tuple(np.array(x)[: len(rows)] for x in found)
        parts = each(lambda x: to_numpy(mapped(x, *rest)), blocks)
        return jax.tree.map(lambda *x: np.concatenate(x)[: len(rows)], *parts)

    return over

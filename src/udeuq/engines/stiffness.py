"""Which entries of a Jacobian bear on its eigenvalues."""

from collections.abc import Sequence

import numpy as np


def feedback(entries: Sequence[tuple[int, int]], size: int) -> list[tuple[int, int]]:
    """The entries that lie on a loop. One-way couplings, however strong, move no eigenvalue."""
    reaches = np.eye(size, dtype=bool)
    for entry in entries:
        reaches[entry] = True
    for via in range(size):
        reaches[reaches[:, via]] |= reaches[via]
    return [(i, j) for i, j in entries if reaches[j, i]]

"""The normal equations in native code, packed so that their work is linear in the subjects.

The slopes have a row for each tangent of the `Sparsity`. The curvature has a *line* for each value
that moves, the shared ones first, and a column for each tangent: no entry joins two subjects.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from udeuq.engines.compiler.ffi import KernelLibrary, doubles
from udeuq.inference.optimise.normal import NormalEquations, Solve, Sparsity


class PackedEquations(NormalEquations):
    """The equations by the handlers of `normal.h`, which skip a fit whose vector holds NaN."""

    def __init__(self, sparsity: Sparsity, library: KernelLibrary) -> None:
        super().__init__(sparsity)
        shared, own = sparsity.shared, sparsity.own
        self._library, self._places = library, np.concatenate([shared, own.ravel()])
        subjects = sparsity.subjects if own.size else ()
        self._options = [len(shared), own.shape[1], len(own), *self._places, *subjects]

    def square(
        self, jacobian: Array, roots: Array, scores: Array, old: tuple[Array, ...] = ()
    ) -> tuple[Array, ...]:
        tangents, dim = len(jacobian), self.sparsity.dim
        slopes, curvature = doubles(tangents, scores.size), doubles(len(self._places), tangents)
        results = [slopes, curvature, doubles(dim)]
        args = jacobian, roots, scores, *(old or (jnp.zeros(x.shape) for x in results[:2]))
        return self._library.call(
            "square", results, *args, options=self._options, in_place={3: 0, 4: 1}
        )

    def diagonal(self, curvature: Array) -> Array:
        lines = np.zeros(self.sparsity.dim, int)
        lines[self._places] = np.arange(len(self._places))
        tangents = self.sparsity.tangents
        return jnp.where(tangents.any(axis=0), curvature[lines, tangents.argmax(axis=0)], 0)

    def multiply(self, curvature: Array, x: Array) -> Array:
        return self._vector("multiply", curvature, x)

    def pull(self, slopes: Array, change: Array) -> Array:
        return self._vector("pull", slopes, change)

    def solver(self, curvature: Array, added: Array, held: Array) -> Solve:
        # Factorising again in the cache costs no more than fetching a stored factor.
        added = jnp.where(held, jnp.inf, added)
        return lambda x: self._vector("solve", curvature, added, jnp.where(held, 0, x))

    def dense_curvature(self, curvature: Any) -> np.ndarray:
        dim, shared, own, _ = self.sparsity
        dense, count = np.zeros((dim, dim)), len(shared)
        dense[self._places[:, None], shared] = curvature[:, :count]
        dense[shared[:, None], self._places] = curvature[:, :count].T
        blocks = curvature[count:, count:].reshape(*own.shape, own.shape[1])
        dense[own[:, :, None], own[:, None]] = blocks
        return dense

    def dense_slopes(self, slopes: Any) -> Array:
        by_row = slopes.reshape(len(slopes), -1, len(self.sparsity.subjects))
        return self.sparsity.unpack(by_row).reshape(self.sparsity.dim, -1)

    def _vector(self, handler: str, *args: Array) -> Array:
        results = [doubles(self.sparsity.dim)]
        return self._library.call(handler, results, *args, options=self._options)[0]

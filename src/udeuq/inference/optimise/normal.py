"""The normal equations of a least-squares step, and where their Jacobian can be nonzero."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.custom_batching import sequential_vmap

Solve = Callable[[Array], Array]


class Sparsity(NamedTuple):
    """The places in a free vector that all rows read, and those that one subject's rows read.

    One *tangent* moves the same value of every subject at once, so a Jacobian needs few. A place
    that is in neither list never moves.
    """

    dim: int
    shared: np.ndarray
    own: np.ndarray  # [subject, value]
    subjects: np.ndarray  # [row]

    @property
    def tangents(self) -> np.ndarray:
        """The matrix `[tangent, dim]` of the places that each one moves."""
        matrix = np.zeros((len(self.shared) + self.own.shape[1], self.dim))
        for row, places in zip(matrix, [*self.shared, *self.own.T], strict=True):
            row[places] = 1
        return matrix

    def unpack(self, jacobian: Any) -> Array:
        """Return the Jacobian `[dim, argument, row]`, from that `[tangent, argument, row]`."""
        reads = np.zeros((self.dim, len(self.subjects)), bool)
        reads[self.shared] = reads[self.own[self.subjects].T, np.arange(len(self.subjects))] = True
        return jnp.where(reads[:, None], jacobian[self.tangents.argmax(axis=0)], 0)


class NormalEquations:
    """One fit's equations as dense matrices in JAX. A subclass may pack them in another way.

    The *slopes* `[dim, residual]` are those of residuals that have unit variance, and the
    *curvature* `[dim, dim]` is their square.
    """

    def __init__(self, sparsity: Sparsity) -> None:
        self.sparsity = sparsity

    def square(
        self, jacobian: Array, roots: Array, scores: Array, old: tuple[Array, ...] = ()
    ) -> tuple[Array, ...]:
        """Return the slopes, the curvature and the gradient.

        The arguments are `jacobian[tangent, argument, row]`, the square roots `[residual, argument,
        row]` of each row's information, and the NLL's derivatives `scores[argument, row]`.
        If the gradient's square is not finite, any `old` slopes and curvature are returned.
        """
        jacobian = self.sparsity.unpack(jacobian)
        slopes = jax.vmap(whiten, (None, 0))(roots, jacobian)
        gradient = jax.vmap(whiten, (None, 0))(scores[None], jacobian).sum(axis=1)
        new, finite = (slopes, slopes @ slopes.T), jnp.isfinite(gradient @ gradient)
        return *(jnp.where(finite, x, y) for x, y in zip(new, old or new, strict=True)), gradient

    def diagonal(self, curvature: Array) -> Array:
        return jnp.diagonal(curvature)

    def multiply(self, curvature: Array, x: Array) -> Array:
        return curvature @ x

    def pull(self, slopes: Array, change: Array) -> Array:
        """Return the slopes times a change of the residuals."""
        return slopes @ change

    def solver(self, curvature: Array, added: Array, held: Array) -> Solve:
        """Return a solver, with `added` on the diagonal. Its solutions are zero where `held`."""
        matrix = jnp.where(
            held[:, None] | held[None], jnp.eye(len(held)), curvature + jnp.diag(added)
        )
        factor = _factorise(matrix)
        return lambda x: _solve(factor, jnp.where(held, 0, x))

    def dense_curvature(self, curvature: Any) -> np.ndarray:
        """Return the curvature as a NumPy matrix `[dim, dim]`."""
        return np.asarray(curvature)

    def dense_slopes(self, slopes: Any) -> Array:
        """Return the slopes as a matrix `[dim, residual]`."""
        return jnp.asarray(slopes)


def whiten(roots: Array, change: Array) -> Array:
    """Return the change of the residuals, flat, from a change `[argument, row]`."""
    return jnp.where(roots == 0, 0, roots * change[None]).sum(axis=1).ravel()


# Given a batch, jaxlib's LAPACK calls hand parts to XLA's threads and wait on one of them. When as
# many fits run at once as there are threads, all wait for ever. So the matrices go one by one.
@sequential_vmap
def _factorise(matrix: Array) -> Array:
    return jax.scipy.linalg.cho_factor(matrix, lower=True)[0]


@sequential_vmap
def _solve(factor: Array, x: Array) -> Array:
    return jax.scipy.linalg.cho_solve((factor, True), x)

"""Many short descents at once, compiled so that other data of the same design share the code."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from udeuq.inference import bfgs
from udeuq.inference.compiling import shared_jit
from udeuq.inference.target import choose, to_numpy


def descend(
    loss: Callable[[Array], tuple[Array, Array]], points: np.ndarray, held: np.ndarray, steps: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """BFGS from each row of `points`, with the coordinates `held` fixed, for so many evaluations.

    `loss` also gives a status. Returns the best points, their losses, and the status at the start.
    """

    def one(start: Array) -> tuple[Array, Array, Array]:
        def step(i: Array, carry: Any) -> Any:
            state, ended, first = carry
            # A descent that has ended asks for NaN, which costs nothing.
            point = jnp.where(ended, jnp.nan, bfgs.trial(state))
            (value, status), gradient = jax.value_and_grad(loss, has_aux=True)(point)
            gradient = jnp.where(held, 0, gradient)
            value = jnp.where(jnp.isfinite(value + gradient @ gradient), value, jnp.inf)
            new, info = bfgs.step(state, value, gradient)
            done = ended | info.converged | info.stalled | jnp.isinf(new.value)
            return choose(ended, state, new), done, jnp.where(i == 0, status, first)

        state, _, status = jax.lax.fori_loop(
            0, steps, step, (bfgs.init(start), False, jnp.int32(0))
        )
        return state.point, state.value, status

    found: tuple[np.ndarray, ...] = to_numpy(shared_jit(jax.vmap(one), brief=True)(points))
    return found[0], found[1], found[2]

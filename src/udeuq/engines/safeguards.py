"""What keeps the gradient of a solve in JAX finite and right."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

STABLE = 3.0  # Tsit5 is stable for h * rate < 3.5


def stable_step(jacobian: Array, loops: Any, perron: Array) -> tuple[Array, Array]:
    """The longest stable step, by the bound in `native/solver.h`; and the next Perron vector."""
    product = jnp.where(loops, jnp.abs(jacobian), 0) @ perron
    bound = jnp.nan_to_num(jnp.max(product / perron), posinf=0)
    perron = jnp.sqrt(perron * jnp.clip(jnp.nan_to_num(product / bound, nan=1), 1e-15, 1))
    return STABLE / bound, perron


def shielded(field: Callable[..., Array]) -> Callable[..., Array]:
    """`field`, with no gradient where it is not finite.

    A rejected step gets cotangent zero, but zero times an overflow is NaN.
    """

    def forward(*inputs: Any) -> tuple[Array, Any]:
        rates, pull_back = jax.vjp(field, *inputs)
        return rates, (pull_back, jnp.isfinite(rates).all())

    def backward(saved: Any, cotangent: Array) -> Any:
        pull_back, finite = saved
        return jax.tree.map(
            lambda x: x if x.dtype == jax.float0 else jnp.where(finite, x, 0), pull_back(cotangent)
        )

    guarded = jax.custom_vjp(field)
    guarded.defvjp(forward, backward)
    return guarded

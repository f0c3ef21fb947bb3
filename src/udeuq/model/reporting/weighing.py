"""A delay's weights in JAX, and their two uses. Arguments may differ from row to row."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from udeuq.model.graph import Node
from udeuq.model.reporting.delay import FAR, HIGHEST_Z, MOST_RISE, NEAR, Delay, quadrature


def convolve(each: Node, lagged: Array, early: np.ndarray, *args: Any) -> Array:
    """Return a node `delayed`, from its first argument at `Lagged.rows`, and `Lagged.early`."""
    values, (near, far) = lagged[:, :-2], lagged[:, -2:].T
    start = values[:, -1]  # wherever it matters
    rate = _rate_back(start, near) / NEAR
    # A fall that soon ends, as when a compartment is yet to fill, did not begin before the start.
    rate = jnp.minimum(rate, jnp.maximum(_rate_back(start, far) / FAR, 0))
    factors = jnp.exp(jnp.minimum(rate[:, None] * early, np.log(MOST_RISE)))
    return _weigh(each.label, args, values * factors)


def _rate_back(start: Array, later: Array) -> Array:
    """Return the log of their ratio, or 0 unless they have one sign."""
    alike = start * later > 0
    return jnp.log(jnp.abs(jnp.where(alike, start, 1))) - jnp.log(
        jnp.abs(jnp.where(alike, later, 1))
    )


def known_share(each: Node, age: Any, *args: Any) -> Array:
    """Return a node `reported`: the distribution function's mean over the step from `age[row]`."""
    ages, lags = jnp.broadcast_arrays(jnp.asarray(age)[..., None], np.arange(each.label.lags))
    return _weigh(each.label, args, jnp.clip(ages - lags + 1, 0, 1))


def _weigh(delay: Delay, args: tuple[Any, ...], values: Array) -> Array:
    weights = _weights(delay, args)
    return values @ weights if weights.ndim == 1 else (values * weights).sum(-1)


def _weights(delay: Delay, args: tuple[Any, ...]) -> Array:
    """Return the weight `[..., lag]` of each lag."""
    if delay.is_table:
        table = jnp.stack(jnp.broadcast_arrays(*args), axis=-1)
        return table / table.sum(-1, keepdims=True)
    rule = quadrature(delay)
    z = jnp.stack(jnp.broadcast_arrays(*delay.factors(1.0, args)), axis=-1) @ rule.features
    if delay.is_extreme:
        z = (z := jnp.minimum(z, HIGHEST_Z)) - jnp.exp(z)
    return jax.nn.softmax(z + np.broadcast_to(rule.log_width, z.shape)) @ rule.matrix()

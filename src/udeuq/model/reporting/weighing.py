"""A delay's weights in JAX, and their two uses. Arguments may differ from row to row."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from udeuq.model.graph import Node
from udeuq.model.reporting.delay import Delay, quadrature


def convolve(each: Node, lagged: Array, *args: Any) -> Array:
    """A node `delayed`, from its first argument's values `lagged[row, lag]`."""
    return _weigh(each.label, args, lagged)


def known_share(each: Node, age: Any, *args: Any) -> Array:
    """A node `reported`: the delay's distribution function at `age[row]`, which is in steps."""
    ages, lags = jnp.broadcast_arrays(jnp.asarray(age)[..., None], np.arange(each.label.lags))
    return _weigh(each.label, args, jnp.clip(ages - lags + 1, 0, 1))


def _weigh(delay: Delay, args: tuple[Any, ...], values: Array) -> Array:
    rule = quadrature(delay)
    factors = jnp.stack(jnp.broadcast_arrays(*delay.factors(1.0, args), 1.0), axis=-1)
    masses = jax.nn.softmax(factors @ np.vstack([rule.features, rule.log_width]))
    weights = masses @ rule.matrix()
    return values @ weights if weights.ndim == 1 else (values * weights).sum(-1)

"""The prior of the free vector: its density, exact draws from it, and multistart values."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array

from udeuq.model.densities import LOG_DENSITY
from udeuq.model.distributions import Distribution
from udeuq.model.evaluate import Values, evaluate
from udeuq.model.graph import evaluate_numpy, node, ordered
from udeuq.model.symbolic import Model

# How much a first-layer unit's input changes over the span of the data, in a spread start.
GENTLEST, STEEPEST = 4, 20


def log_prior(model: Model, u: Array) -> Array:
    total, free = jnp.zeros(()), node("parameter")
    for i, parameter in enumerate(model.parameters.values()):
        if parameter.prior_on_free:
            total += _log_density(parameter.prior, u[i])
            continue
        maps = [parameter.transform.constrain(free), parameter.transform.log_jacobian(free)]
        value, log_jacobian = evaluate(model, maps, Values({}, {}, {}), {free: u[i]})
        total += (
            _log_density(parameter.prior, value) + log_jacobian - math.log(parameter.prior.mass)
        )
    for name, where in model.weight_slices.items():
        total += _log_density(model.networks[name].weight_prior, u[where]).sum()
    # Far out, a value rounds onto a bound where its density may be infinite.
    return jnp.where(jnp.isfinite(total), total, -jnp.inf)


def prior_quantiles(model: Model, q: np.ndarray) -> np.ndarray:
    """Free vectors at the quantiles `q[..., dim]`. Uniform `q` gives exact draws."""
    u = np.empty(q.shape)
    for i, parameter in enumerate(model.parameters.values()):
        u[..., i] = parameter.free_quantile(q[..., i])
    for name, where in model.weight_slices.items():
        u[..., where] = model.networks[name].weight_prior.quantile(q[..., where])
    return u


def start_quantiles(model: Model, q: np.ndarray) -> np.ndarray:
    """The same for multistart values: Glorot-uniform weights, zero biases, a zero last layer."""
    u = np.zeros(q.shape)
    for i, parameter in enumerate(model.parameters.values()):
        u[..., i] = parameter.free_quantile(q[..., i], of_start=True)
    for name, where in model.weight_slices.items():
        for offset, n_in, n_out in model.networks[name].layers[:-1]:
            matrix = slice(where.start + offset, where.start + offset + n_in * n_out)
            u[..., matrix] = (2 * q[..., matrix] - 1) * math.sqrt(6 / (n_in + n_out))
    return u


def spread_quantiles(model: Model, until: float, q: np.ndarray) -> np.ndarray:
    """Multistart values in which each first-layer unit turns at its own time before `until`.

    With Glorot's weights and no biases, all units turn at t = 0, and the time's unit decides
    whether they are saturated or nearly linear after it. Either way many fits stay constant.
    """
    u, times = start_quantiles(model, q), np.linspace(0, until, 65)
    for each in ordered(model.outputs.values()):
        if each.op != "network":
            continue
        first = model.weight_slices[each.label].start
        _, n_in, n_out = model.networks[each.label].layers[0]
        biases = first + n_in * n_out + np.arange(n_out)
        for i, argument in enumerate(each.args):
            if not argument.uses <= {"time", "constant"}:
                continue
            course = evaluate_numpy(argument, model.constants, times)
            if 0 < (span := np.ptp(course)) < math.inf:
                weights = first + i + n_in * np.arange(n_out)
                signed = 2 * q[..., weights] - 1
                u[..., weights] = (
                    np.sign(signed) * GENTLEST + signed * (STEEPEST - GENTLEST)
                ) / span
                u[..., biases] -= u[..., weights] * (np.min(course) + span * q[..., biases])
    return u


def _log_density(distribution: Distribution, x: Array) -> Array:
    return LOG_DENSITY[distribution.family](x, *distribution.args)

"""Evaluating expression graphs in JAX. Times and states may carry any leading axes."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from udeuq.model.calculus import fragile
from udeuq.model.graph import Node, node, ordered
from udeuq.model.operations import operations
from udeuq.model.reporting.weighing import known_share
from udeuq.model.symbolic import Model
from udeuq.model.terms.network import Network

OPERATIONS = operations(jnp) | {"sigmoid": jax.nn.sigmoid}
ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "tanh": jnp.tanh,
    "rbf": lambda x: jnp.exp(-(x**2)),
    "softplus": jax.nn.softplus,
    "relu": jax.nn.relu,
}


def _recur(_: Node, factors: Any, inputs: Array) -> Array:
    if isinstance(factors, float) and factors == 1:
        return jnp.cumsum(inputs)

    def step(last: Array, pair: list[Array]) -> tuple[Array, Array]:
        return (value := pair[0] * last + pair[1]), value

    return jax.lax.scan(step, jnp.zeros(()), jnp.broadcast_arrays(factors, inputs))[1]


def _pick(each: Node, vector: Array, index: Any) -> Array:
    if isinstance(index, float):
        return vector[int(index)]
    return jnp.take(vector, jnp.asarray(index).astype(int), mode="clip")


VECTORS: dict[str, Callable[..., Any]] = {
    "numbers": lambda each: np.array(each.label),
    "total": lambda _, vector: jnp.sum(vector),
    "recur": _recur,
    "pick": _pick,
    "reported": known_share,
}


class Values(NamedTuple):
    """Everything that is fixed during one solve, on the natural scale."""

    constants: Mapping[str, float]
    parameters: Mapping[str, Array]
    weights: Mapping[str, Array]


def run_network(network: Network, weights: Array, inputs: list[Array]) -> Array:
    """Raw outputs `[..., output]`, from `weights[size]` and inputs that broadcast to `[...]`."""
    x = jnp.stack(jnp.broadcast_arrays(*inputs), axis=-1)
    for i, (offset, n_in, n_out) in enumerate(network.layers):
        if i:
            x = ACTIVATIONS[network.activation](x)
        matrix = weights[offset : offset + n_out * n_in].reshape(n_out, n_in)
        bias = weights[offset + n_out * n_in : offset + n_out * (n_in + 1)]
        x = x @ matrix.T + jnp.broadcast_to(bias, (*x.shape[:-1], n_out))
    return x


def bind_states(model: Model, time: Any, states: Array) -> dict[Node, Any]:
    """Leaves for `evaluate`, from states that lie along the last axis."""
    leaves = {node("state", label=name): states[..., i] for i, name in enumerate(model.initial)}
    return {node("time"): time, **leaves}


def evaluate(
    model: Model, roots: Iterable[Node], values: Values, known: Mapping[Node, Any] | None = None
) -> list[Array]:
    """The value of each root. `known` gives time, states, and any node not to be computed."""
    roots = list(roots)
    found = dict(known or {})
    nodes = [each for each in ordered(roots, stop=found.__contains__) if each not in found]
    guarded = fragile(nodes)
    for each in nodes:
        args = [found[arg] for arg in each.args]
        if each.op == "number":
            value = each.label
        elif each.op == "constant":
            value = values.constants[each.label]
            if each.label in model.facts and isinstance(value, float):
                value = jnp.asarray(np.array([value]))[0]  # which `shared_jit` makes an argument
        elif each.op == "parameter":
            value = values.parameters[each.label]
        elif each.op == "weight":
            value = values.weights[each.label[0]][each.label[1]]
        elif each.op == "weights":
            value = values.weights[each.label[0]][slice(*each.label[1:])]
        elif each.op in VECTORS:
            value = VECTORS[each.op](each, *args)
        elif each.op == "network":
            value = run_network(model.networks[each.label], values.weights[each.label], args)
        elif each.op == "item":
            value = args[0][..., each.label]
        elif each in guarded and each.op not in ("add", "sub", "neg", "where"):
            value = _guarded(each.op, args)
        else:
            value = OPERATIONS[each.op](*args)
        found[each] = value
    return [jnp.asarray(found[root], float) for root in roots]


def _guarded(op: str, args: list[Any]) -> Array:
    """The operation, with no gradient where it is not finite or is infinitely steep."""
    regular = jnp.isfinite(OPERATIONS[op](*args))
    if op == "sqrt":
        regular &= args[0] != 0
    elif op == "pow":
        regular &= (args[0] != 0) | (args[1] >= 1)
    return OPERATIONS[op](*(jnp.where(regular, x, jax.lax.stop_gradient(x)) for x in args))

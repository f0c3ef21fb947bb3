"""A network as PEtab SciML has it, or else written out as formulas of ordinary parameters."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from udeuq.model.graph import Node, number
from udeuq.model.parameters import Parameter, Transform
from udeuq.model.terms.activations import ACTIVATIONS, ON_GRAPHS
from udeuq.model.terms.network import Network

# PyTorch's call for each activation that is not the function of the same name.
_CALLS: dict[str, tuple[str, str, dict[str, str]]] = {
    "tanh": ("call_method", "tanh", {}),
    "gelu_tanh": ("call_function", "gelu", {"approximate": "tanh"}),
}


class Weights(NamedTuple):
    """All the weights of a network, the frozen ones included."""

    values: np.ndarray
    kinds: list[Parameter | None]  # how each is estimated, if it is


def is_portable(network: Network) -> bool:
    """Return whether SciML can hold a network: it has no radial units and no second use."""
    return "rbf" not in network.activations[:-1] and not network.other_inputs


def architecture(name: str, network: Network) -> dict[str, Any]:
    """Return the content of a network's YAML file: its layers and its forward graph."""

    def add(step: str, op: str, target: str, options: dict[str, str] | None = None) -> None:
        args = [forward[-1]["name"]] if forward else []
        forward.append(
            {"name": step, "op": op, "target": target, "args": args, "kwargs": options or {}}
        )

    layers, forward = [], list[dict[str, Any]]()
    add("net_input", "placeholder", "net_input")
    for i, (_, n_in, n_out) in enumerate(network.layers, 1):
        shape = {"in_features": n_in, "out_features": n_out, "bias": True}
        layers.append({"layer_id": f"layer{i}", "layer_type": "Linear", "args": shape})
        add(f"layer{i}", "call_module", f"layer{i}")
        if i < len(network.layers) and (kind := network.activations[i - 1]) != "identity":
            op, target, options = _CALLS.get(kind, ("call_function", kind, {}))
            add(f"{target}{i}", op, target, dict(options))
    add("output", "output", "output")
    inputs = [{"input_id": "input0"}]
    return {"nn_model_id": name, "inputs": inputs, "layers": layers, "forward": forward}


def arrays(network: Network) -> Iterator[tuple[str, str, np.ndarray]]:
    """Yield each layer's arrays by name, with the places of their entries among all weights."""
    for i, (offset, n_in, n_out) in enumerate(network.layers, 1):
        yield f"layer{i}", "weight", offset + np.arange(n_in * n_out).reshape(n_out, n_in)
        yield f"layer{i}", "bias", offset + n_in * n_out + np.arange(n_out)


def each_weight(network: Network, free: np.ndarray) -> Weights:
    """Return a network's weights with their priors, given the values of the `free` ones."""
    values = np.array(network.given or np.zeros(network.length))
    values[network.free] = free
    priors = (Parameter(Transform(), x) for count, x in network.priors for _ in range(count))
    estimated = dict(zip(network.free.tolist(), priors, strict=True))
    return Weights(values, [estimated.get(i) for i in range(network.length)])


def has_one_prior_per_array(network: Network, weights: Weights) -> bool:
    """Return whether SciML can state the priors. A prior on the output gives each unit its own."""
    return all(len({weights.kinds[i] for i in x.ravel()}) == 1 for *_, x in arrays(network))


def after_first_layer(network: Network, weights: Weights) -> tuple[Network, Weights]:
    """Return the same network as a function of its first layer's sums, which it passes on."""
    units, start = network.widths[1], network.layers[1][0]
    passing = np.append(np.eye(units), np.zeros(units))
    values = np.append(passing, weights.values[start:])
    kinds = [None for _ in passing] + weights.kinds[start:]
    return replace(network, widths=(units, *network.widths[1:])), Weights(values, kinds)


def layer_by_layer(
    network: Network, weights: list[Node], inputs: tuple[Node, ...]
) -> Iterator[Any]:
    """Yield the units of each layer as expressions. The last are the raw outputs."""
    units, parts = list(inputs), [places for *_, places in arrays(network)]
    for i, (matrix, biases) in enumerate(zip(parts[::2], parts[1::2], strict=True)):
        if i:
            units = [ACTIVATIONS[network.activations[i - 1]](ON_GRAPHS, x) for x in units]
            yield units
        units = [
            sum((weights[k] * x for k, x in zip(row, units, strict=True)), number(0))
            + weights[bias]
            for row, bias in zip(matrix.tolist(), biases.tolist(), strict=True)
        ]
        yield units

"""What a network's units compute. `engines/compiler/activations.h` has the same in C++.

Each takes a table of `operations`, so it serves NumPy, JAX and expression graphs alike. The
constants are PyTorch's defaults.
"""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from udeuq.model.graph import NUMPY, apply

Operations = Mapping[str, Callable[..., Any]]

ON_GRAPHS = {op: partial(apply, op) for op in NUMPY}
# Those that never fall.
RISING = (
    "tanh",
    "sigmoid",
    "softsign",
    "softplus",
    "relu",
    "leaky_relu",
    "elu",
    "selu",
    "identity",
)


def _elu(f: Operations, x: Any, depth: float = 1) -> Any:
    return f["where"](f["lt"](0, x), x, (f["exp"](f["min"](x, 0)) - 1) * depth)


def _gelu_tanh(f: Operations, x: Any) -> Any:
    return x * f["sigmoid"]((x + x * x * x * 0.044715) * math.sqrt(8 / math.pi))


ACTIVATIONS: dict[str, Callable[[Operations, Any], Any]] = {
    "tanh": lambda f, x: f["tanh"](x),
    "rbf": lambda f, x: f["exp"](-(x * x)),
    "softplus": lambda f, x: f["softplus"](x),
    "relu": lambda f, x: f["max"](0, x),
    "sigmoid": lambda f, x: f["sigmoid"](x),
    "silu": lambda f, x: x * f["sigmoid"](x),
    "gelu": lambda f, x: x * f["ndtr"](x),
    "gelu_tanh": _gelu_tanh,
    "elu": _elu,
    "selu": lambda f, x: _elu(f, x, 1.6732632423543772) * 1.0507009873554805,
    "leaky_relu": lambda f, x: f["max"](x * 0.01, x),
    "mish": lambda f, x: x * f["tanh"](f["softplus"](x)),
    "softsign": lambda f, x: x / (f["abs"](x) + 1),
    "identity": lambda _, x: x,
}

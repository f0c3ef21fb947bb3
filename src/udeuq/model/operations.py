"""What each operation computes, for NumPy and JAX alike. Truth values are 0 and 1."""

import functools
import importlib
from collections.abc import Callable
from types import ModuleType
from typing import Any

# Users' functions, by number of arguments. `min` and `max` also take more than two.
FUNCTIONS = {
    **dict.fromkeys(["exp", "log", "log10", "sqrt", "sin", "cos", "tan", "tanh", "abs"], 1),
    **dict.fromkeys(["floor", "sign", "sigmoid", "softplus", "lgamma"], 1),
    **dict.fromkeys(["min", "max", "mod"], 2),
    "where": 3,
}
# How far below zero a solver's error may leave a state that is truly zero. Also in `simd.h`.
UNDERSHOOT = 1e-6


def operations(xp: ModuleType) -> dict[str, Callable[..., Any]]:
    """Return each operation by its name, in the array library `xp`."""

    def truth(test: Any) -> Any:
        return xp.where(test, 1.0, 0.0)

    def special(name: str) -> Callable[[Any], Any]:
        """Return a special function that is imported late, since SciPy is slow to import."""
        module = "scipy.special" if xp.__name__ == "numpy" else "jax.scipy.special"
        return lambda x: getattr(importlib.import_module(module), name)(x)

    same = ("exp", "log", "log10", "sqrt", "sin", "cos", "tan", "tanh", "abs", "floor", "mod")
    return {
        **{name: getattr(xp, name) for name in same},
        **{name: special(name) for name in ("digamma", "ndtr", "ndtri")},
        "lgamma": special("gammaln"),
        "add": xp.add,
        "sub": xp.subtract,
        "mul": xp.multiply,
        "div": xp.divide,
        "pow": xp.power,
        "neg": xp.negative,
        # At a tie the first argument takes the whole gradient, as in the native engine.
        "min": lambda a, b: xp.where((b < a) | (b != b), b, a),
        "max": lambda a, b: xp.where((a < b) | (b != b), b, a),
        "sigmoid": lambda x: xp.exp(-xp.logaddexp(0.0, -x)),
        "softplus": lambda x: xp.logaddexp(0.0, x),
        "lt": lambda a, b: truth(a < b),
        "le": lambda a, b: truth(a <= b),
        "eq": lambda a, b: truth(a == b),
        "ne": lambda a, b: truth(a != b),
        "and": lambda a, b: truth((a != 0) & (b != 0)),
        "or": lambda a, b: truth((a != 0) | (b != 0)),
        "where": lambda condition, a, b: xp.where(condition != 0, a, b),
        "knot": xp.floor,  # of a curve that is smooth there, so that no solver need stop
        "snap": lambda x: xp.where((x < 0) & (x > -UNDERSHOOT), 0.0, x),
        # A product in which a zero cotangent wins over an infinite or undefined partial.
        "scale": lambda cotangent, partial: xp.where(cotangent == 0, 0.0, cotangent * partial),
    }


@functools.cache
def jax_operations() -> dict[str, Callable[..., Any]]:
    """Return the operations in JAX, which is imported late since planning must not wait for it."""
    jax = importlib.import_module("jax")
    return operations(jax.numpy) | {"sigmoid": jax.nn.sigmoid}

"""The log-likelihood at named parameter values."""

import math
import warnings
from collections.abc import Mapping
from typing import Any

import jax
from jax import Array

from udeuq.errors import InputError, suggest
from udeuq.inference.outcomes import STATUS
from udeuq.model.parser import compact
from udeuq.problem.accuracy import solver_doubt
from udeuq.problem.build import assemble, central_point, central_values
from udeuq.problem.inputs import Inputs
from udeuq.problem.likelihood import score


def loglik(
    inputs: Inputs, given: Mapping[str, float], engine: str | None, gradient: bool
) -> dict[str, Any]:
    """Unset parameters are at their nominal value or the prior's median, and weights are zero."""
    model, given = inputs.model, {compact(name): x for name, x in given.items()}
    for name, value in given.items():
        if name not in model.parameters:
            raise InputError(f"--set: '{name}' is no parameter. {suggest(name, model.parameters)}")
        bounds = model.parameters[name].transform
        if not bounds.low <= value <= bounds.high:
            raise InputError(
                f"--set: {name}={value:g} is outside its bounds [{bounds.low:g}, {bounds.high:g}]. "
                "Give a value within them."
            )
    system, observations = assemble(inputs, engine, given)
    values = central_values(system, given)

    def total(parameters: Mapping[str, Array]) -> tuple[Array, Array]:
        terms, status = score(system, observations, values._replace(parameters=parameters))
        return terms.sum(), status

    natural = values.parameters
    (value, status), slopes = jax.jit(
        jax.value_and_grad(total, has_aux=True) if gradient else lambda x: (total(x), {})
    )(natural)
    if not math.isfinite(value):
        cause = list(STATUS.values())[int(status)] or STATUS["likelihood_not_finite"]
        raise InputError(f"{inputs.name} has no log-likelihood at these values: {cause}.")
    if doubt := solver_doubt(system, observations, central_point(model, given)[None]):
        warnings.warn(" ".join(doubt), stacklevel=2)
    result: dict[str, Any] = {"loglik": float(value)}
    if gradient:
        # JSON has no NaN.
        result["gradient"] = {
            name: float(slopes[name]) if math.isfinite(slopes[name]) else None for name in natural
        }
    return result

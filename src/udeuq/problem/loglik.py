"""The log-likelihood at named parameter values."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from udeuq.engines.system import System
from udeuq.errors import InputError, suggest
from udeuq.inference.outcomes import STATUS
from udeuq.model.evaluate import Values
from udeuq.model.graph import Node, node
from udeuq.model.parser import compact
from udeuq.model.subjects.variation import own_value
from udeuq.problem.accuracy import solver_doubt
from udeuq.problem.build import assemble, central_point, central_values
from udeuq.problem.inputs import Inputs
from udeuq.problem.likelihood import score


def loglik(
    inputs: Inputs, given: Mapping[str, float], engine: str | None, gradient: bool
) -> dict[str, Any]:
    """Unset parameters are at their nominal value or the prior's median, and weights are zero."""
    model, given = inputs.model, {compact(name): x for name, x in given.items()}
    own = model.subject_values
    for name, value in given.items():
        if name in own:
            low, high = model.variations[own[name][0]].support
        elif name in model.parameters:
            low, high = model.parameters[name].transform.low, model.parameters[name].transform.high
        elif name in model.variations:
            first = next(iter(model.conditions))
            raise InputError(f"--set: {name} has a value for each subject. Write {name}[{first}].")
        else:
            known = [*model.parameters, *own]
            raise InputError(f"--set: '{name}' is no parameter. {suggest(name, known)}")
        if not low <= value <= high:
            raise InputError(
                f"--set: {name}={value:g} is outside its bounds [{low:g}, {high:g}]. "
                "Give a value within them."
            )
    shared = {name: x for name, x in given.items() if name not in own}
    system, observations = assemble(inputs, engine, shared)
    values, point = central_values(system, shared), central_point(model, shared)
    subjects: dict[str, Any] = {}
    if own:
        system, subjects = _with_own_values(system, values, given)
        for name, vector in subjects.items():
            point[model.weight_slices[name]] = vector

    def total(natural: tuple[Mapping[str, Array], dict[str, Any]]) -> tuple[Array, Array]:
        at = values._replace(parameters=natural[0], weights={**values.weights, **natural[1]})
        terms, status = score(system, observations, at)
        return terms.sum(), status

    (value, status), slopes = jax.jit(
        jax.value_and_grad(total, has_aux=True) if gradient else lambda x: (total(x), ({}, {}))
    )((values.parameters, subjects))
    if not math.isfinite(value):
        cause = list(STATUS.values())[int(status)] or STATUS["likelihood_not_finite"]
        raise InputError(f"{inputs.name} has no log-likelihood at these values: {cause}.")
    if doubt := solver_doubt(system, observations, point[None]):
        warnings.warn(" ".join(doubt), stacklevel=2)
    result: dict[str, Any] = {"loglik": float(value)}
    if gradient:
        by_name, by_subject = jax.device_get(slopes)
        found = {name: by_name[name] for name in values.parameters}
        found |= {label: by_subject[name][i] for label, (name, i) in own.items()}
        # JSON has no NaN.
        result["gradient"] = {k: float(x) if math.isfinite(x) else None for k, x in found.items()}
    return result


def _with_own_values(
    system: System, values: Values, given: Mapping[str, float]
) -> tuple[System, dict[str, np.ndarray]]:
    """A system whose subjects' free values are their natural ones; and those, by parameter.

    A value that is not given is the median of its prior, under the values that are.
    """
    names = list(system.model.variations)
    pinned = dict(system.conditions)
    for label in pinned:
        own = {x: given[f"{x}[{label}]"] for x in names if f"{x}[{label}]" in given}
        # One formula for all, since a number of its own would be traced for each subject.
        formulas = {x: own_value(f"given {x}", len(pinned)) for x in own}
        pinned[label] = replace(pinned[label], overrides={**pinned[label].overrides, **formulas})
    tables = {f"given {x}": jnp.array([given.get(f"{x}[{k}]", 0.0) for k in pinned]) for x in names}
    found = replace(system, conditions=pinned).by_condition(
        values._replace(weights={**values.weights, **tables}),
        [node("parameter", label=x) for x in names],
    )
    direct = {x: own_value(x, len(pinned)) for x in names}

    usual = {x.value for x in system.model.variations.values()}

    def plain(overrides: Mapping[str, Node]) -> dict[str, Node]:
        return {k: direct[k] if k in direct and x in usual else x for k, x in overrides.items()}

    conditions = {
        label: replace(
            x, overrides=plain(x.overrides), equilibrium=x.equilibrium and plain(x.equilibrium)
        )
        for label, x in system.conditions.items()
    }
    natural = dict(zip(names, map(np.asarray, found), strict=True))
    return replace(system, conditions=conditions), natural

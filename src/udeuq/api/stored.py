"""Checking that the draws of an earlier fit mean the same under a given problem."""

import json
from collections.abc import Mapping
from dataclasses import fields, is_dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from udeuq.api.answer import open_result
from udeuq.api.problem import Problem
from udeuq.config.document import Document
from udeuq.errors import InputError
from udeuq.model.correlated import ErrorPrior
from udeuq.model.facts import LAST, Facts, split_canonical
from udeuq.model.graph import Node
from udeuq.model.load import build_model
from udeuq.model.symbolic import Model
from udeuq.model.unknowns import term_sections
from udeuq.problem.build import build_system
from udeuq.results import agreement

# The sections of a model file that a new experiment may change.
EXPERIMENT = (
    *("constants", "states", "conditions", "equilibrate"),
    *("events", "inputs", "covariates", "doses"),
)


def as_fitted(
    problem: Problem, result: Any, caller: str = "predict"
) -> tuple[Problem, np.ndarray, float]:
    """Return the problem scaled as the fit was, its free vectors `[draw, dim]` and its last time.

    `result` is any that `open_result` takes. It is refused if its draws would mean something else
    here.
    """
    with open_result(result, caller) as store:
        return as_stored(problem, store, caller)


def as_stored(problem: Problem, result: Any, caller: str) -> tuple[Problem, np.ndarray, float]:
    """Return what `as_fitted` does, for a store that `open_result` has opened."""
    try:
        free = np.asarray(result["unconstrained_posterior"]["free"])
    except (KeyError, TypeError, IndexError):
        raise InputError(f"{caller}: `result` has no draws. Give what `fit` returned.") from None
    attrs, current = getattr(result, "attrs", {}), agreement.is_current(result)
    if current:
        problem = _scaled_as(problem, attrs["canonical"])
    model, cause = problem._system.model, None
    if free.shape[-1] != problem.dim:
        cause = f"the result has {free.shape[-1]} free values and the problem {problem.dim}"
    elif "model" in attrs and (name := _changed(problem, result)):  # bare vectors have no model
        cause = f"under this problem, the result's draws give {name} other values than they had"
    elif current and (part := _other_distribution(model, attrs["canonical"])):
        cause = f"the result was fitted with another {part}"
    if cause:
        remedy = "Give the problem that was fitted."
        if "model" in attrs and not current:
            remedy = agreement.upgrade_steps(model, problem._observations.covariates, result)
        raise InputError(f"{caller}: {cause}. {remedy}")
    times = result["observed_data"]["time"] if "model" in attrs else problem._observations.time
    return problem, free.reshape(-1, problem.dim), float(times.max())


def _scaled_as(problem: Problem, canonical: str) -> Problem:
    """Return the problem with the fit's `t_last`, its priors' scales and any added errors."""
    model, (fitted, _, fitted_facts) = problem._system.model, split_canonical(canonical)
    sections, variants, given_facts = split_canonical(model.canonical)
    if model.may_widen and fitted.get("process", {}).keys() == {"correlated_errors"}:
        sections["process"] = fitted["process"]
    kept = {
        k: x
        for k, x in fitted_facts.constants.items()
        if (k == LAST and k in given_facts.constants) or ErrorPrior.is_fact(k)
    }
    alike = all(sections.get(x) == fitted.get(x) for x in term_sections())
    facts = given_facts._replace(
        constants={**given_facts.constants, **kept},
        terms=fitted_facts.terms if alike else given_facts.terms,
    )
    if facts == given_facts:
        return problem
    scaled = replace(_built(sections, variants, facts), text=model.text, nominal=model.nominal)
    inputs, engine = replace(problem._inputs, model=scaled), problem._system.engine
    system = build_system(
        inputs, problem._observations, engine=engine.name, method=engine.solver.method
    )
    return replace(problem, _system=system, _inputs=inputs)


def _built(sections: dict[str, Any], variants: list[dict[str, str]], facts: Facts) -> Model:
    return build_model(Document(Path("model"), "", sections, {}), variants, facts)


def _is_same_model(model: Model, canonical: str) -> bool:
    """Return whether two models of this version differ at most in their experiments."""
    if model.canonical == canonical:
        return True
    given, fitted = split_canonical(model.canonical), split_canonical(canonical)
    if _without(given[0], EXPERIMENT) != _without(fitted[0], EXPERIMENT):
        return False
    # A constant may stand in a bound, and another table may have other subjects.
    other = _built(*fitted)
    meanings = [(x.parameters, x.terms, list(x.subjects.labels)) for x in (model, other)]
    return _are_equal(*meanings)


def _other_distribution(model: Model, canonical: str) -> str | None:
    """Return a prior or a noise that has been edited since the fit. Neither shows in a solution."""
    given, fitted = split_canonical(model.canonical)[0], split_canonical(canonical)
    if _without(given, EXPERIMENT) == _without(fitted[0], EXPERIMENT):
        return None
    for section in term_sections():
        for name, entry in given.get(section, {}).items():
            if entry != fitted[0].get(section, {}).get(name):
                return f"definition of {name}"
    other = _built(*fitted)
    for name, parameter in model.parameters.items():
        was = other.parameters.get(name)
        if not was or not _are_equal(replace(parameter, start=None), replace(was, start=None)):
            return f"prior of {name}"
    for name, observable in model.observables.items():
        if not _are_equal(observable, other.observables.get(name, observable)):
            return f"distribution of {name}"
    return None


def _are_equal(a: Any, b: Any) -> bool:
    """Return `a == b`, for parts of a model that may hold arrays."""
    if type(a) is not type(b) or isinstance(a, Node):
        return a is b
    if is_dataclass(a):
        return all(_are_equal(getattr(a, x.name), getattr(b, x.name)) for x in fields(a))
    if isinstance(a, Mapping):
        return _are_equal([*a.items()], [*b.items()])
    if isinstance(a, list | tuple):
        return len(a) == len(b) and all(map(_are_equal, a, b))
    return np.array_equal(a, b) if isinstance(a, np.ndarray) else bool(a == b)


def _without(sections: Mapping[str, Any], left_out: tuple[str, ...]) -> str:
    """Return the other sections as text, since the order of their entries matters."""
    return json.dumps(sorted((k, x) for k, x in sections.items() if k not in left_out))


def _changed(problem: Problem, result: Any) -> str | None:
    """Return the name of a quantity to which the problem gives other values than the fit did."""
    system, rows = problem._system, problem._observations.joined(problem._inputs.held_out)
    if agreement.is_current(result) and _is_same_model(system.model, result.attrs["canonical"]):
        return None
    if name := agreement.other_parameter(system, result):
        return name
    name = agreement.other_solution(system, rows, problem._inputs.until, result)
    if name and _is_new_experiment(problem, result):
        return agreement.other_term(system, result)
    return name


def _is_new_experiment(problem: Problem, result: Any) -> bool:
    """Return whether the fit's equations meet other data or conditions, and so solve otherwise."""
    model, rows = problem._system.model, problem._observations
    given, fitted = (agreement.written_sections(x) for x in (model.text, result.attrs["model"]))
    estimated = ("parameters", *term_sections())  # these are compared by their values
    if _without(given, (*EXPERIMENT, *estimated)) != _without(fitted, (*EXPERIMENT, *estimated)):
        return False
    # Version 0.1.0 kept no `t_last`, and drew lines through an input of two values.
    if "algorithm" not in result.attrs and agreement.switches(model, rows.covariates):
        return False
    if LAST in model.constants and not agreement.is_current(result):
        return False
    same = all(given.get(x) == fitted.get(x) for x in EXPERIMENT)
    return not (same and agreement.has_same_data(model, rows, result))

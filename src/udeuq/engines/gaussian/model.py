"""The model whose likelihood is that of a Gaussian filter."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from udeuq.engines.gaussian.derivatives import derivatives, substitute
from udeuq.engines.gaussian.moments import Assignments, Moments
from udeuq.engines.gaussian.updates import as_lognormal, measurement, update
from udeuq.model.conditions import Condition, Covariate, Event
from udeuq.model.graph import ONE, ZERO, Node, node, ordered
from udeuq.model.symbolic import Model, Observable

OBSERVING, STEPPING = "filter observations", "filter steps"  # no user's name has a space


class Timetable(NamedTuple):
    """What the filter meets in one condition."""

    # For each observable: its distinct times, and the values that are known exactly at each.
    observed: Sequence[tuple[np.ndarray, Sequence[np.ndarray]]]
    is_positive: Sequence[bool]  # for each observable: whether all its rows are exact and above 0
    openings: Sequence[np.ndarray]  # for each increment, in the order of the observables
    steps: tuple[np.ndarray, np.ndarray]  # the start and the length of each stated step


def filter_model(model: Model, timetables: Sequence[Timetable]) -> Model:
    """Return the ODE of the filter. It has the same free vector, conditions and observables."""
    increments, arguments = _with_increments(model)
    moments = Moments(model, increments, [x for args in arguments.values() for x in args])
    inputs = dict(model.inputs)

    def given(name: str) -> Node:
        return inputs.setdefault(name, node("input", label=(name, "step")))

    observed, observables, scales = dict[Node, Node](), {}, []
    for i, (name, args) in enumerate(arguments.items()):
        own = Observable(model.observables[name].family, tuple(args))
        if moments.is_skewed and all(x.is_positive[i] for x in timetables):
            own = as_lognormal(own)
        measured = measurement(name, own.family, moments.natural(own.args))
        observed, observables[name] = update(
            moments, observed, measured, given(f"filter value {i}"), given(f"filter weight {i}")
        )
        scales.append(measured.on_log_scale)
    for i, state in enumerate(increments):
        kept = ONE - given(f"filter opens {i}")
        for x in dict.fromkeys([state, *(moments.covariance(state, y) for y in moments.random)]):
            observed |= {} if x is ZERO else {x: observed.get(x, x) * kept}

    every = [*moments.means, *moments.covariances.values()]
    jumps = [x._replace(assignments=_named(moments.jump(x.assignments))) for x in model.events]
    stepped = moments.step(given("filter step length")) if moments.process.step else {}
    # At one time, events fire in this order. Each is under its index in the model, if it has one.
    listed: list[tuple[int | None, Event]] = [
        *((i, x) for i, x in enumerate(jumps) if not x.observe_before),
        (None, Event((), _named(observed), True, doses=OBSERVING)),
        *((i, x) for i, x in enumerate(jumps) if x.observe_before),
        (None, Event((), _named(stepped), True, doses=STEPPING)),
    ]
    listed = [(i, x) for i, x in listed if x.assignments]

    conditions = {}
    for (label, condition), timetable in zip(model.conditions.items(), timetables, strict=True):
        overrides = {
            name: moments.filtered(moments.states[name], x) if name in model.initial else x
            for name, x in condition.overrides.items()
        }
        conditions[label] = replace(
            _with_timetable(condition, timetable, scales),
            overrides=overrides,
            events=tuple(k for k, (i, _) in enumerate(listed) if i in (None, *condition.events)),
        )
    initial = {k: moments.filtered(x, model.initial[k]) for k, x in moments.states.items()}
    return replace(
        _on_filter_scale(model, moments),
        initial=dict.fromkeys(_named({x: x for x in every}), ZERO) | initial,
        equations=_named(dict.fromkeys(every, ZERO) | ({} if stepped else moments.rates())),
        observables=observables,
        conditions=conditions,
        events=tuple(x for _, x in listed),
        inputs=inputs,
        process=None,
    )


def require_filterable(model: Model) -> None:
    """Raise `InputError` if the model can have no Gaussian filter."""
    increments, arguments = _with_increments(model)
    Moments(model, increments, [x for args in arguments.values() for x in args])
    for name, (family, args) in model.observables.items():
        measurement(name, family, args)


def is_linear(model: Model) -> bool:
    """Return whether the filter is exact for rows that are neither censored nor replicated."""
    process, observables = model.process, model.observables.values()
    assert process
    if process.demographic or any(x.family not in ("normal", "lognormal") for x in observables):
        return False
    arguments = _with_increments(model)[1].values()
    noises = [*process.diffusion.values(), *(x.noise * x.rate for x in process.flows.values())]
    means = [*model.equations.values(), *(args[0] for args in arguments)]
    means += [x for event in model.events for x in event.assignments.values()]
    kinks = [x for x in ordered(means) if x.op in ("lt", "le", "eq", "ne", "floor", "knot")]
    states = [x for x in ordered(means) if x.op == "state"]
    slopes = [slope for x in states for slope in derivatives(means, x)]
    fixed = [*noises, *slopes, *kinks, *(args[1] for args in arguments)]
    return not any("state" in x.uses for x in fixed)


def _with_increments(model: Model) -> tuple[Assignments, dict[str, list[Node]]]:
    """Return a state for each increment with what it adds up, and arguments that read those."""
    increments, arguments = dict[Node, Node](), {}
    for name, (_, args) in model.observables.items():
        own = [x for x in ordered(args) if x.op == "increment"]
        states = {
            x: node("state", label=f"increment {i}") for i, x in enumerate(own, len(increments))
        }
        increments |= {state: x.args[0] for x, state in states.items()}
        arguments[name] = substitute(args, states)
    return increments, arguments


def _named(assignments: Assignments) -> dict[str, Node]:
    return {state.label: x for state, x in assignments.items()}


def _on_filter_scale(model: Model, moments: Moments) -> Model:
    """Return the model with its terms and expressions reading the filter's means."""

    def moved(roots: Any) -> tuple[Node, ...]:
        return tuple(moments.natural(list(roots)))

    def table(entries: Mapping[str, Node]) -> dict[str, Node]:
        return dict(zip(entries, moved(entries.values()), strict=True))

    terms = {
        name: replace(
            x, inputs=moved(x.inputs), outputs=moved(x.outputs), features=moved(x.features)
        )
        for name, x in model.terms.items()
    }
    return replace(
        model, terms=terms, outputs=table(model.outputs), expressions=table(model.expressions)
    )


def _with_timetable(
    condition: Condition, timetable: Timetable, on_log: Sequence[bool]
) -> Condition:
    """Return the condition with the data as inputs, and with the times of the filter's events."""
    times = np.unique(np.concatenate([*(x for x, _ in timetable.observed), *timetable.openings]))
    times = times if times.size else np.zeros(1)  # a condition without rows gets one of no weight
    columns: dict[str, np.ndarray] = {}
    for i, (own, replicates) in enumerate(timetable.observed):
        values, weights = np.zeros((2, len(times)))
        for place, known in zip(np.searchsorted(times, own), replicates, strict=True):
            if known.size:
                values[place] = np.mean(np.log(known) if on_log[i] else known)
                weights[place] = known.size
        columns |= {f"filter value {i}": values, f"filter weight {i}": weights}
    for i, own in enumerate(timetable.openings):
        columns[f"filter opens {i}"] = np.isin(times, own).astype(float)
    covariates = {name: Covariate(times, x, linear=False) for name, x in columns.items()}
    starts, lengths = timetable.steps
    covariates["filter step length"] = Covariate(starts, lengths, linear=False)
    doses = {OBSERVING: tuple(times.tolist()), STEPPING: tuple(starts.tolist())}
    return replace(condition, covariates={**condition.covariates, **covariates}, doses=doses)

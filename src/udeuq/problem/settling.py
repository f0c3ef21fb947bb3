"""A model, scaled to the data that it will be fitted to. Imports no JAX."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np

from udeuq.config.document import Document
from udeuq.data.clock import to_moment
from udeuq.data.observations import Observations
from udeuq.model.facts import DAY, LAST, Facts
from udeuq.model.families import FAMILIES
from udeuq.model.families.base import OfLog
from udeuq.model.graph import TIME, Node, apply, evaluate_numpy, node, number, ordered, rewrite
from udeuq.model.load import LOG_FLOOR, build_model
from udeuq.model.reporting.resolve import calendar_facts
from udeuq.model.symbolic import Condition, Model
from udeuq.problem.scales import CONDITIONS, stand_ins

FEW_TIMES = 45  # beyond so many, a function of time gets more detail
POINTS, MOST_RATES = 129, 20_000


def settle(
    document: Document, model: Model, rows: Observations, constants: Mapping[str, float]
) -> Model:
    """`model` is as `document` has it. `rows` are to be fitted, and `constants` replace its own."""
    known, subjects = dict(constants), model.population.facts if model.population else {}
    if LAST in model.constants:
        known[LAST] = float(rows.time.max())
    for label, count in CALENDAR.items():
        if label in model.constants:
            if not isinstance(origin := to_moment(rows.origin), datetime):
                raise document.error(
                    (), "this model uses the calendar, and its data have no dates. Give dates."
                )
            known[label] = count(origin)
    if model.reporting:
        times = {
            k: (rows.subset(rows.rows(i)) or rows).time for i, k in enumerate(model.observables)
        }
        known |= calendar_facts(model, to_moment(rows.origin), times)
    if known:
        model = build_model(document, facts=Facts(known, subjects=subjects))
    terms = {
        name: {
            "ranges": _ranges(document, model, name, rows),
            "long": len(np.unique(rows.time)) > FEW_TIMES,
        }
        for name, term in model.terms.items()
        if term.follows_data
    }
    return build_model(document, facts=Facts(known, terms, subjects)) if terms else model


CALENDAR: dict[str, Callable[[datetime], float]] = {
    DAY: lambda origin: (origin - datetime(origin.year, 1, 1)) / timedelta(days=1),
}


def _ranges(document: Document, model: Model, name: str, rows: Observations) -> list[list[float]]:
    term = model.terms[name]
    if document.data[term.section][name].get("range"):
        return []
    times, every = np.linspace(0, rows.time.max(), POINTS), list(model.conditions.values())
    roots = [x for each in (term.inputs, *term.other_inputs) for x in each]
    step = 1 if not model.states_in(roots) else -(-len(every) // CONDITIONS)
    courses = []
    for i in range(0, len(every), step):
        measured = rows.covariates[i] if rows.covariates else {}
        condition = replace(every[i], covariates={**every[i].covariates, **measured})
        course = _course(model, roots, condition, rows.subset(rows.condition == i), times)
        courses += np.split(course, len(roots) // len(term.inputs))
    ranges = []
    for x, values in zip(term.inputs, np.concatenate(courses, axis=1), strict=True):
        values = values[np.isfinite(values)]
        low, high = float(values.min(initial=math.inf)), float(values.max(initial=-math.inf))
        if not high - low > 1e-9 * abs(high):
            raise document.error(
                (term.section, name),
                "cannot tell from the data which values its input takes. Add `range: [low, high]`.",
            )
        if not x.uses <= {"time", "constant", "input"}:
            # Rounded outwards, which also keeps a machine's last bits out of the model.
            unit = 10.0 ** math.floor(math.log10(high - low) - 1)
            low, high = math.floor(low / unit) * unit, math.ceil(high / unit) * unit
        ranges.append([float(f"{low:.12g}"), float(f"{high:.12g}")])
    return ranges


def _course(
    model: Model, roots: Sequence[Node], condition: Condition, rows: Observations, times: np.ndarray
) -> np.ndarray:
    """Roughly `[root, time]`: measured states as in the data, and others at central parameters."""
    values = {node("constant", label=k): number(x) for k, x in model.constants.items()}
    values |= {
        k: number(x) for k, x in stand_ins(model, condition, times).items() if not np.ndim(x)
    }

    def folded(nodes: Sequence[Node]) -> list[Node]:
        return rewrite(nodes, lambda old, new: values.get(old, new))

    for name, root in condition.overrides.items():
        for kind in ("constant", "parameter"):
            (values[node(kind, label=name)],) = folded([root])
    states = [node("state", label=name) for name in model.initial]
    given: dict[Node, Callable] = {model.inputs[k]: x.at for k, x in condition.covariates.items()}
    for i, (family, args) in enumerate(model.observables.values()):
        own = rows.subset(rows.rows(i))
        for state in states if own else ():
            logged = apply("log", apply("max", state, LOG_FLOOR))
            if args[0] is (logged if isinstance(FAMILIES[family], OfLog) else state):
                given[state] = lambda t, own=own: np.interp(t, own.time, own.value)

    def at(nodes: Sequence[Node], t: np.ndarray | float, y: np.ndarray) -> np.ndarray:
        known = dict(zip(states, y, strict=True)) | {k: f(t) for k, f in given.items()} | {TIME: t}
        return np.array([evaluate_numpy(x, {}, known=known) + 0 * t for x in nodes])

    paths = np.full((len(states), len(times)), np.nan)
    if any(x.op == "state" and x not in given for x in ordered(roots)):
        starts = folded([condition.overrides.get(k, x) for k, x in model.initial.items()])
        events = [
            (folded([time])[0].label, folded([event.assignments.get(x.label, x) for x in states]))
            for event in (model.events[i] for i in condition.events)
            for time in condition.times_of(event)
        ]
        rates = folded(list(model.equations.values()))
        paths = _solve(at, rates, np.array([x.label for x in starts]), events, times)
    return at(folded(roots), times, paths)


def _solve(
    at: Callable[..., np.ndarray],
    rates: list[Node],
    y: np.ndarray,
    events: list[tuple[float, list[Node]]],
    times: np.ndarray,
) -> np.ndarray:
    """`[state, time]`, and NaN from where it fails or takes too long."""
    from scipy.integrate import LSODA

    paths, now, spent = np.full((len(y), len(times)), np.nan), 0.0, 0
    inside = sorted((x for x in events if 0 <= x[0] < times[-1]), key=lambda x: x[0])
    for stop, assignments in [*inside, (times[-1], [])]:
        solver = LSODA(lambda t, y: at(rates, t, y), now, y, stop, rtol=1e-5, atol=1e-12)
        while solver.status == "running" and solver.t < stop:
            if solver.step() or spent + solver.nfev > MOST_RATES or not np.isfinite(solver.y).all():
                return paths
            passed = (times >= solver.t_old) & (times <= solver.t)
            paths[:, passed] = solver.dense_output()(times[passed])
        now, y, spent = stop, at(assignments, stop, solver.y), spent + solver.nfev
    return paths

"""One step of a stochastic model, and its observations, as expression graphs.

A particle holds the model's states, and then one value for each `increment` in an observable: that
of its argument when the window opened.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from udeuq.data.observations import ABOVE, Observations
from udeuq.engines.particles.folding import fold
from udeuq.model.families import FAMILIES
from udeuq.model.families.base import Symmetric
from udeuq.model.graph import ZERO, Node, apply, node, ordered, rewrite
from udeuq.model.process.records import Process, relative_noise, with_flows
from udeuq.model.symbolic import Model

# The length of the current step, and the value of the current observation.
LENGTH, DATUM = node("mode", label="step length"), node("mode", label="datum")


class RowDensity(NamedTuple):
    """Rows whose log probability is one formula of the observed value."""

    observable: int
    family: str
    censoring: int
    limit: float  # 0 where the family takes the observed value as the limit
    width: float

    def log_probability(self, value: Any, *args: Any) -> Any:
        """Return the log probability of one row, in JAX."""
        family = FAMILIES[self.family]
        if not self.censoring:
            return family.log_density(value, *args)
        limit = value if isinstance(family, Symmetric) else np.array(self.limit)
        above = np.array(self.censoring == ABOVE)
        return family.log_censored(limit, above, np.array(self.width), *args)


class Window(NamedTuple):
    """An `increment` in one observable."""

    observable: int
    increment: Node


@dataclass(frozen=True)
class StepGraphs:
    """Every list of new values has an entry for each of `states`."""

    process: Process
    states: list[Node]
    normals: list[Node]  # independent standard normal numbers, drawn anew in each step
    diffused: list[Node]  # after a step's noise; with stated steps, also after its drift
    drift: list[Node]  # what is left to integrate, in continuous time
    actions: list[list[Node]]  # after each event, and then after the opening of each window
    windows: list[Window]
    arguments: list[list[Node]]  # of each observable's distribution

    @property
    def rates(self) -> list[Node]:
        """Return the rate of each flow that moves individuals, and then each one's noise."""
        flows = list(self.process.flows.values()) * self.process.demographic
        return [x.rate for x in flows] + [x.noise for x in flows]

    @property
    def moving(self) -> list[Node]:
        """Return all the expressions that move a particle."""
        acted = [x for action in self.actions for x in action]
        return [*self.diffused, *self.drift, *self.rates, *acted]


def step_graphs(model: Model) -> StepGraphs:
    """Return the graphs of a model that has process noise."""
    process = model.process
    assert process
    windows = [
        Window(i, x)
        for i, observable in enumerate(model.observables.values())
        for x in ordered(observable.args)
        if x.op == "increment"
    ]
    own = {name: node("state", label=name) for name in model.initial}
    opened = {x: node("state", label=("window", i)) for i, x in enumerate(windows)}
    states = [*own.values(), *opened.values()]

    def with_changes(changes: dict[Node, Node]) -> list[Node]:
        return [changes.get(x, x) for x in states]

    def assigned(name: str, value: Node) -> Node:
        return apply("floor", value + 0.5) if name in process.counted else value

    actions = [{own[k]: assigned(k, x) for k, x in y.assignments.items()} for y in model.events]
    actions += [{start: x.increment.args[0]} for x, start in opened.items()]
    drift = process.drift if process.demographic else with_flows(process.drift, process.flows)
    normals, diffused = _diffused(process, own)
    if process.step:
        diffused = {own[k]: diffused[own[k]] + x * LENGTH for k, x in drift.items()}
    return StepGraphs(
        process,
        states,
        normals,
        fold(with_changes(diffused)),
        fold([ZERO if process.step else drift.get(x.label, ZERO) for x in states]),
        list(map(with_changes, actions)),
        windows,
        [_differences(i, x.args, opened) for i, x in enumerate(model.observables.values())],
    )


def row_kinds(model: Model, rows: Observations) -> list[RowDensity]:
    """Return the kind of each row."""
    families = [x.family for x in model.observables.values()]
    kinds = []
    for i, censoring, value, width in zip(
        rows.observable, rows.censoring, rows.value, rows.width, strict=True
    ):
        limit = value if censoring and not isinstance(FAMILIES[families[i]], Symmetric) else 0
        kinds.append(RowDensity(int(i), families[i], int(censoring), float(limit), float(width)))
    return kinds


def _diffused(process: Process, states: dict[str, Node]) -> tuple[list[Node], dict[Node, Node]]:
    """Return the normal numbers that a step draws, and each state after the noise that they set."""
    normals: list[Node] = []

    def increment(size: Node) -> Node:
        normals.append(node("state", label=("normal", len(normals))))
        return size * apply("sqrt", LENGTH) * normals[-1]

    after = dict(states)
    for name, noise in process.diffusion.items():
        if not process.step and (factor := relative_noise(name, process)):
            # Geometric Brownian motion has an exact step, which stays positive.
            after[name] *= apply("exp", increment(factor) - factor * factor * LENGTH * 0.5)
        else:
            after[name] += increment(noise)
    for flow in process.flows.values():
        if flow.noise is not ZERO and not process.demographic:
            amount = flow.rate * increment(flow.noise)
            for name, sign in flow.changes.items():
                after[name] = after[name] + amount if sign > 0 else after[name] - amount
    return normals, {states[name]: x for name, x in after.items()}


def _differences(observable: int, args: Sequence[Node], opened: dict[Window, Node]) -> list[Node]:
    """Return the arguments with each increment as a difference from its window's start."""

    def rule(old: Node, new: Node) -> Node:
        return new.args[0] - opened[Window(observable, old)] if old.op == "increment" else new

    return rewrite(args, rule)

"""A rough solution of one condition in NumPy, for many values of the learned terms at once."""

from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType

import numpy as np

from udeuq.model.calculus import jacobian
from udeuq.model.conditions import Condition, Event
from udeuq.model.graph import (
    NUMPY,
    ONE,
    TIME,
    ZERO,
    Node,
    apply,
    node,
    number,
    ordered,
    replaced,
    rewrite,
)
from udeuq.model.symbolic import Model
from udeuq.problem.scales import stand_ins

# The values of leaves, as arrays that broadcast to `[time, candidate]`.
Courses = Mapping[Node, np.ndarray]
MAX_DENSE = 32  # with more states to integrate, only the Jacobian's diagonal steadies a step
GAMMA = 1 - 0.5**0.5


def term_leaf(output: Node) -> Node:
    """Return the leaf that stands for a learned term's output in a rough solution."""
    return node("mode", label=("term", output))


def numpy_function(roots: Sequence[Node]) -> Callable[[Mapping[Node, np.ndarray]], list]:
    """Return a function from the values of the leaves of `roots` to those of `roots`."""
    nodes = ordered(roots)
    numbers = {x: np.float64(x.label) for x in nodes if x.op == "number"}
    steps = [(x, NUMPY[x.op]) for x in nodes if x.args]

    def evaluate(leaves: Mapping[Node, np.ndarray]) -> list:
        values = {**numbers, **leaves}
        for each, operation in steps:
            values[each] = operation(*[values[arg] for arg in each.args])
        return [values[root] for root in roots]

    return evaluate


class RoughModel:
    """One condition at central parameter values, on an even grid of `times`.

    Each of the terms' `outputs` is a leaf, times the share that it maps to. Other terms
    are constant, at the centre of their prior.
    """

    def __init__(
        self,
        model: Model,
        condition: Condition,
        times: np.ndarray,
        outputs: Mapping[Node, Node] = MappingProxyType({}),
    ) -> None:
        self.model, self.times = model, times
        self.states = [node("state", label=name) for name in model.initial]
        self.given = {
            model.inputs[k]: x.at(times)[:, None] for k, x in condition.covariates.items()
        }
        self.given[TIME] = times[:, None]
        central = stand_ins(model, condition, times)
        self._values = {node("constant", label=k): number(x) for k, x in model.constants.items()}
        self._values |= {k: number(x) for k, x in central.items() if not np.ndim(x)}
        self._values |= {x: term_leaf(x) for x in outputs}
        for name, root in condition.overrides.items():
            (value,) = self.fold([root])
            self._values |= {node(kind, label=name): value for kind in ("constant", "parameter")}
        shares = zip(outputs, self.fold(list(outputs.values())), strict=True)
        self._values |= {x: term_leaf(x) * share for x, share in shares}
        self.rates = self.fold(list(model.equations.values()))
        self.initial = self.fold([condition.overrides.get(k, x) for k, x in model.initial.items()])
        due = [
            self._delayed(event, time.label, condition)
            for event in (model.events[i] for i in condition.events)
            for time in self.fold(condition.times_of(event))
            if time.op == "number"
        ]
        self.events = sorted((x for x in due if 0 <= x[0] < times[-1]), key=lambda x: x[0])

    def _delayed(self, event: Event, due: float, condition: Condition) -> tuple[float, list[Node]]:
        """Return when an event fires, and the states after it. A steady state is one dose."""
        inputs = {
            self.model.inputs[name]: number(course.at(np.array([due]))[0])
            for name, course in condition.covariates.items()
        }
        roots = self.fold([event.lag, *(event.assignments.get(x.label, x) for x in self.states)])
        lag, *values = replaced(roots, inputs)
        return due + (lag.label if lag.op == "number" else 0), values

    def fold(self, roots: Sequence[Node], variant: int | None = None) -> list[Node]:
        """Return `roots` with numbers for all but time, states, inputs and the terms' leaves."""
        values = dict(self._values)
        for name, root in ({} if variant is None else self.model.variant(variant)).items():
            (value,) = self.fold([root])
            values |= {node(kind, label=name): value for kind in ("constant", "parameter")}
        return rewrite(roots, lambda old, new: values.get(old) or _within_a_turn(new))

    def arguments(self, observable: str, variant: int, spacing: float) -> list[Node]:
        """Return those of an observable's distribution, as functions of the present moment.

        An increment is its window times a rate, and reporting has no delay and no weekdays.
        """

        def present(_: Node, new: Node) -> Node:
            if new.op == "increment":
                slopes = jacobian(new.args[:1], self.states)
                rate = sum((x * self.rates[j] for (_, j), x in slopes.items()), ZERO)
                return rate * (new.args[1] if new.args[1:] else spacing)
            if new.op == "delayed":
                return new.args[0]
            return ONE if new.op in ("reported", "pick") else new

        return rewrite(self.fold(self.model.observables[observable].args, variant), present)

    def jumps(self, state: Node) -> bool:
        """Return whether an event changes the state after t = 0."""
        i = self.states.index(state)
        return any(time > 0 and values[i] is not state for time, values in self.events)

    def solve(self, given: Courses) -> dict[Node, np.ndarray]:
        """Return the courses of all leaves. The states that are not `given` are integrated.

        The method is Verwer et al.'s (1999) Rosenbrock method of order 2, with one step for each
        time. It is stable however fast a candidate makes a state decay.
        """
        known = {**self.given, **given}
        rows = [i for i, x in enumerate(self.states) if x not in known]
        if not rows:
            return known
        shape = np.broadcast_shapes(*(x.shape for x in known.values()))
        known = {k: np.broadcast_to(x, (shape[0], x.shape[1])) for k, x in known.items()}
        free, step = [self.states[i] for i in rows], self.times[1] - self.times[0]
        slopes = jacobian([self.rates[i] for i in rows], free)
        if len(rows) > MAX_DENSE:
            slopes = {(i, j): x for (i, j), x in slopes.items() if i == j}
        rate, slope = (
            numpy_function([self.rates[i] for i in rows]),
            numpy_function([*slopes.values()]),
        )

        def at(function: Callable, k: int, y: np.ndarray) -> np.ndarray:
            leaves = {leaf: x[k] for leaf, x in known.items()} | dict(zip(free, y, strict=True))
            entries = function(leaves)
            return np.reshape([x + np.zeros(shape[1]) for x in entries], (-1, shape[1]))

        paths, waiting = np.zeros((shape[0], len(rows), shape[1])), list(self.events)
        y = at(numpy_function([self.initial[i] for i in rows]), 0, paths[0])
        for k, now in enumerate(self.times):
            while waiting and waiting[0][0] < now + step / 2:
                _, values = waiting.pop(0)
                y = at(numpy_function([values[i] for i in rows]), k, y)
            paths[k] = y
            if k + 1 < len(self.times):
                damp = _implicit(list(slopes), GAMMA * step * at(slope, k, y), len(rows))
                first = damp(at(rate, k, y))
                second = damp(at(rate, k + 1, y + step * first) - 2 * first)
                y = y + step * (1.5 * first + 0.5 * second)
        return known | {x: paths[:, i] for i, x in enumerate(free)}


def _within_a_turn(root: Node) -> Node:
    """Return NaN where a term turns an angle by over π, or any large size would seem to suit."""
    if root.op not in ("sin", "cos", "tan") or "mode" not in root.uses:
        return root
    (angle,) = rewrite(root.args, lambda old, new: ZERO if old.op == "mode" else new)
    return apply("where", apply("lt", np.pi, apply("abs", root.args[0] - angle)), np.nan, root)


def _implicit(
    places: list[tuple[int, int]], entries: np.ndarray, size: int
) -> Callable[[np.ndarray], np.ndarray]:
    """Return the map from `x[state, candidate]` to (I − J)⁻¹ x, for the matrix J of `entries`.

    It gives NaN for a candidate that grows too fast for the step.
    """
    rows, columns = np.reshape(places, (-1, 2)).astype(int).T
    entries = np.where(np.isfinite(entries), entries, 0)
    if (rows == columns).all():
        diagonal = np.ones((size, entries.shape[1]))
        diagonal[rows] -= entries
        return lambda x: x / np.where(diagonal > 0, diagonal, np.nan)
    matrices = np.tile(np.eye(size), (entries.shape[1], 1, 1))
    matrices[:, rows, columns] -= entries.T
    sound = np.linalg.slogdet(matrices)[0] > 0
    inverses = np.linalg.inv(np.where(sound[:, None, None], matrices, np.eye(size)))
    return lambda x: np.where(sound, np.einsum("kij,jk->ik", inverses, x), np.nan)

"""How the means and covariances of a stochastic model's states change between observations.

For counts this is the linear noise approximation (van Kampen 2007).
"""

from collections.abc import Mapping, Sequence
from itertools import combinations_with_replacement, product

from udeuq.engines.gaussian.derivatives import derivatives, substitute
from udeuq.errors import InputError
from udeuq.model.graph import ONE, ZERO, Node, apply, node, number, ordered, rewrite
from udeuq.model.load import LOG_FLOOR
from udeuq.model.process.records import Flow, Process, relative_noise, with_flows
from udeuq.model.symbolic import Model

Assignments = dict[Node, Node]
Noise = tuple[Node, Assignments]  # a variance, and what one unit of that noise adds to each state
LEAST_STATE = 1e-30  # of one that is filtered on the log scale
MOST_RANDOM_STATES = 40  # their covariances are the states of an ODE


class Moments:
    """The filter's states. A mean has the name of its state, and may be that of its logarithm.

    Each of the `increments` is a further state, which the filter sets to 0 when its window opens.
    Noise that grows with the states `is_skewed`, and leaves amounts nearly lognormal. Those
    that flows join are one of the `pools`.
    """

    def __init__(self, model: Model, increments: Mapping[Node, Node], read: Sequence[Node]) -> None:
        """`increments` has what each such state accumulates, and observations see only `read`."""
        assert model.process
        self.process: Process = model.process
        self.states = {name: node("state", label=name) for name in model.initial}
        self.relative = {
            self.states[name]: factor
            for name in self.process.diffusion
            if not self.process.step and (factor := relative_noise(name, self.process))
        }
        self.weights = {k: self._linear_weights(x) for k, x in increments.items()}
        self.means = [*self.states.values(), *increments]
        jumps = [{self.states[k]: x for k, x in y.assignments.items()} for y in model.events]
        self.random = self._random_states(read, jumps)
        if len(self.random) > MOST_RANDOM_STATES:
            raise InputError(
                f"noise reaches the data through {len(self.random)} states, and the limit is "
                f"{MOST_RANDOM_STATES}. Use fewer groups or stages."
            )
        self.is_skewed = not self.process.demographic and self._has_growing_noise()
        self.pools = self._pools() if self.is_skewed else []
        pairs = list(combinations_with_replacement(self.random, 2))
        self.covariances = {
            pair: node("state", label=f"covariance {i}") for i, pair in enumerate(pairs)
        }

    def covariance(self, a: Node, b: Node) -> Node:
        return self.covariances.get((a, b)) or self.covariances.get((b, a), ZERO)

    def natural(self, roots: Sequence[Node]) -> list[Node]:
        """Return expressions of the model's states as expressions of the filter's means."""

        def rule(old: Node, new: Node) -> Node:
            if old in self.relative:
                return apply("exp", old)
            if new.op == "max" and new.args[0].op == "exp" and new.args[1] is number(LOG_FLOOR):
                return new.args[0]
            return new.args[0].args[0] if new.op == "log" and new.args[0].op == "exp" else new

        return rewrite(roots, rule)

    def filtered(self, state: Node, value: Node) -> Node:
        """Return the mean that stands for a value of one of the model's states."""
        return apply("log", apply("max", value, LEAST_STATE)) if state in self.relative else value

    def rates(self) -> Assignments:
        """Return the rate of change of every mean and covariance, in continuous time."""
        drift, noises = self._drift(), self._noises()
        slopes = self.slopes([drift[x] for x in self.random])
        flow = {
            (a, b): self.times_covariance(slopes[i], b)
            for (i, a), b in product(enumerate(self.random), self.random)
        }
        rates = {
            x: flow[a, b] + flow[b, a] + _added(noises, a, b)
            for (a, b), x in self.covariances.items()
        }
        # For few individuals the expansion fails, and its second-order term can make it unstable.
        if not self.process.demographic:
            drift = {x: rate + self.curvature(rate) for x, rate in drift.items()}
        return drift | rates

    def step(self, length: Node) -> Assignments:
        """Return every mean and covariance after one stated step."""
        changes, noises = self._drift(length), self._noises(length)
        after = {x: x + changes[x] for x in self.means}
        moved = self._mapped(after, noises)
        if not self.process.demographic:
            moved |= {x: moved[x] + self.curvature(changes[x]) for x in self.means if x in moved}
        return moved

    def jump(self, assignments: Mapping[str, Node]) -> Assignments:
        """Return the means and covariances that an event changes."""
        values = dict(zip(assignments, self.natural(list(assignments.values())), strict=True))
        before = self.natural(list(self.states.values()))
        changes = {
            state: values[name] - x if name in values else ZERO
            for (name, state), x in zip(self.states.items(), before, strict=True)
        }
        after = {x: x for x in self.means} | {
            self.states[name]: self.filtered(self.states[name], x) for name, x in values.items()
        }
        after |= {k: k + _combined(x, changes) for k, x in self.weights.items()}
        return self._mapped(after, [])

    def slopes(self, roots: Sequence[Node]) -> list[Assignments]:
        """Return each root's derivative with respect to each random state."""
        columns = {x: derivatives(roots, x) for x in self.random}
        return [{x: column[i] for x, column in columns.items()} for i in range(len(roots))]

    def times_covariance(self, row: Assignments, state: Node) -> Node:
        """Return the covariance of a linear combination of the random states with one of them."""
        return sum((factor * self.covariance(x, state) for x, factor in row.items()), ZERO)

    def curvature(self, root: Node) -> Node:
        """Return the second-order term of an expression's expectation."""
        (first,) = self.slopes([root])
        rows = self.slopes(list(first.values()))
        return sum(map(self.times_covariance, rows, first), ZERO) * 0.5

    def _mapped(self, after: Assignments, noises: list[Noise]) -> Assignments:
        rows = dict(zip(self.random, self.slopes([after[x] for x in self.random]), strict=True))
        moved = {
            x: sum((self.times_covariance(rows[a], k) * y for k, y in rows[b].items()), ZERO)
            + _added(noises, a, b)
            for (a, b), x in self.covariances.items()
        }
        return {x: value for x, value in (after | moved).items() if value is not x}

    def _amounts(self, length: Node | None) -> dict[str, Flow]:
        """Return the flows with their rates or, given a step's length, their mean amounts."""
        flows = dict(self.process.flows)
        if length is None:
            return flows
        for name, flow in self.process.flows.items():
            amount = flow.rate * length
            if self.process.demographic and flow.source:
                exits = [x.rate for x in self.process.flows.values() if x.source == flow.source]
                present = apply("max", self.states[flow.source], 1e-6)
                hazard = apply("max", sum(exits, ZERO) * length / present, 1e-9)
                # The mean of exp(-x) up to the hazard, in a form that float32 can compute.
                amount *= apply("tanh", hazard * 0.5) / hazard * (apply("exp", -hazard) + 1)
            flows[name] = flow._replace(rate=amount)
        return flows

    def _drift(self, length: Node | None = None) -> Assignments:
        """Return each mean's rate of change or, given a step's length, its change."""
        drift = {name: x * (length or ONE) for name, x in self.process.drift.items()}
        total = with_flows(drift, self._amounts(length))
        rates = self._with_increments({x: total[name] for name, x in self.states.items()})
        for state, factor in self.relative.items():
            rates[state] = rates[state] / state - factor * factor * 0.5  # by Itô's lemma
        return dict(zip(rates, self.natural(list(rates.values())), strict=True))

    def _noises(self, length: Node | None = None) -> list[Noise]:
        """Return the independent sources of noise, per unit of time or in one step."""
        process, span, sources = self.process, length or ONE, list[Noise]()
        for name, size in process.diffusion.items():
            sources.append((size * size * span, {self.states[name]: ONE}))
        for flow in self._amounts(length).values():
            variance = flow.rate * flow.noise * flow.rate * flow.noise / span
            if process.demographic:
                staying = ONE
                if length and flow.source:
                    staying -= flow.rate / apply("max", self.states[flow.source], 1e-6)
                variance += apply("max", flow.rate * staying, 0)
            sources.append((variance, {self.states[k]: ONE * x for k, x in flow.changes.items()}))
        noises = []
        for variance, moves in sources:
            moves = self._with_increments(moves)
            moves = {x: move / x if x in self.relative else move for x, move in moves.items()}
            variance, *sizes = self.natural([variance, *moves.values()])
            noises.append((variance, dict(zip(moves, sizes, strict=True))))
        return noises

    def _with_increments(self, changes: Assignments) -> Assignments:
        return changes | {k: _combined(x, changes) for k, x in self.weights.items()}

    def _has_growing_noise(self) -> bool:
        process = self.process
        sizes = [*process.diffusion.values(), *(x.noise * x.rate for x in process.flows.values())]
        return any("state" in x.uses and vanishes(x) for x in sizes)

    def _pools(self) -> list[list[Node]]:
        """Return the random states that stay positive, apart from those on the log scale."""
        process, flows = self.process, self.process.flows.values()
        stays = {k: True for x in flows for k in x.changes} | {
            k: substitute([x], {self.states[k]: ZERO}) == [ZERO]
            for k, x in process.diffusion.items()
            if x is not ZERO
        }
        positive = {self.states[k] for k, x in stays.items() if x} - self.relative.keys()
        rising = {x for x in positive if process.drift[x.label] is ZERO}
        rising -= {self.states[x.source] for x in flows if x.source}
        positive |= {
            state
            for state, weights in self.weights.items()
            if all(x is ZERO or k in rising for k, x in weights.items())
        }
        first = {x: x for x in self.random if x in positive}  # of each state's pool
        for flow in flows:
            source, target = (first.get(node("state", label=x)) for x in (flow.source, flow.target))
            if source and target:
                first = {k: source if x is target else x for k, x in first.items()}
        return [[k for k in first if first[k] is x] for x in dict.fromkeys(first.values())]

    def _linear_weights(self, root: Node) -> Assignments:
        weights = {x: derivatives([root], x)[0] for x in self.states.values()}
        (rest,) = substitute([root], dict.fromkeys(weights, ZERO))
        if not all(x.static for x in (rest, *weights.values())):
            raise InputError(
                "with process noise, `increment` takes a flow, a state, or a fixed sum of them. "
                "Move other factors outside it."
            )
        return weights

    def _random_states(self, read: Sequence[Node], jumps: Sequence[Assignments]) -> list[Node]:
        """Return the states that noise reaches, and that in turn reach an observation."""
        drift, noises = self._drift(), self._noises()
        parents = {}
        for x in self.means:
            roots = [drift[x], *(jump[x] for jump in jumps if x in jump)]
            parents[x] = {y for y in ordered(roots) if y.op == "state"}
        noisy = {
            x
            for variance, moves in noises
            for x, size in moves.items()
            if ZERO not in (variance, size)
        }
        seen = {x for x in ordered(read) if x.op == "state"}
        for _ in self.means:
            noisy |= {x for x in self.means if parents[x] & noisy}
            seen = seen.union(*(parents[x] for x in seen))
        return [x for x in self.means if x in noisy & seen]


def vanishes(root: Node) -> bool:
    """Return whether an expression is zero where all the states are."""
    return substitute([root], {x: ZERO for x in ordered([root]) if x.op == "state"}) == [ZERO]


def _combined(weights: Assignments, changes: Assignments) -> Node:
    return sum((x * changes.get(state, ZERO) for state, x in weights.items()), ZERO)


def _added(noises: Sequence[Noise], a: Node, b: Node) -> Node:
    """Return what the noises add to the covariance of two states."""
    return sum((size * moves.get(a, ZERO) * moves.get(b, ZERO) for size, moves in noises), ZERO)

"""The model that a change makes of a fitted one. Its free vector begins with the fit's.

Each formula becomes `where(the change holds, changed formula, old formula)`. With the test outside,
a time such as `tau` in `t < tau` stays fixed within each branch, and the solver still stops there.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from udeuq.config.document import Keys
from udeuq.errors import InputError
from udeuq.model.changes import DRAWN, Change
from udeuq.model.conditions import Condition, Event
from udeuq.model.graph import ONE, TIME, ZERO, Node, apply, node, number, ordered, replaced, rewrite
from udeuq.model.load import LOG_FLOOR, floor_logarithm
from udeuq.model.mentions import Marker, substitute
from udeuq.model.process.records import Process
from udeuq.model.symbolic import Model, Observable
from udeuq.model.terms.base import Term

# No user's name has a space.
START, STOP = (node("constant", label=f"scenario {end}") for end in ("start", "stop"))
HOLDS = node("state", label="scenario holds")
NEVER = number(math.inf)


def intervene(model: Model, change: Change) -> Model:
    """Return the model under a change, whose events come first and whose states come last."""
    for name in change.values:
        if name in model.expressions or name in model.outputs:
            _require_effect(model, change, name)
    return _Intervention(model, change).result()


def _require_effect(model: Model, change: Change, name: str) -> None:
    """Refuse to set what is only reported, as `Rt` often is: the model would not notice."""
    probe = replace(change, values={name: node("constant", label="scenario probe")})
    quantities, observables = affected(model, _Intervention(model, probe).result())
    if not observables and quantities.isdisjoint(model.initial):
        raise InputError(
            f"no state or observable depends on {name}, so setting it changes only what is "
            "reported. Set something that it is made of."
        )


def affected(old: Model, new: Model) -> tuple[set[str], set[str]]:
    """Return the quantities and the observables that `intervene` may have changed."""
    moved = {name for name, rate in old.equations.items() if new.equations[name] is not rate}
    sources = {name: [rate] for name, rate in old.equations.items()}
    added = len(new.events) - len(old.events)
    moved.update(name for event in new.events[:added] for name in event.assignments)
    for was, now in zip(old.events, new.events[added:], strict=True):
        for name, root in was.assignments.items():
            sources[name] += [root, was.when or ZERO]
            timing = [(x.times, x.when, x.lag) for x in (was, now)]
            if timing[0] != timing[1] or now.assignments[name] is not root:
                moved.add(name)
    for label, condition in old.conditions.items():
        overrides = new.conditions[label].overrides
        moved.update(x for x in old.initial if overrides.get(x) is not condition.overrides.get(x))
    if (
        old.process
        and new.process
        and (moved or set(new.process.roots) - {ZERO, *old.process.roots})
    ):
        moved = set(old.initial)  # the states share their random numbers
    reads = {name: set(old.states_in(roots)) for name, roots in sources.items()}
    while more := {name for name in reads.keys() - moved if reads[name] & moved}:
        moved |= more

    def differs(was: Sequence[Node], now: Sequence[Node]) -> bool:
        return was != now or not moved.isdisjoint(old.states_in(was))

    quantities = new.quantities
    return (
        {k for k, x in old.quantities.items() if differs([x], [quantities[k]])},
        {k for k, x in old.observables.items() if differs(x.args, new.observables[k].args)},
    )


class _Intervention:
    """Rewrites each formula of a model so that it switches to its changed form and back."""

    def __init__(self, model: Model, change: Change) -> None:
        self.model, self.change = model, change
        self.marker = Marker(model, change.values.keys() & model.expressions)
        ends = {START.label: change.start, STOP.label: change.stop}
        self.constants = {**model.constants, **change.numbers, **ends}
        settles = any(x.equilibrium is not None for x in model.conditions.values())
        self.always = not change.start and change.stop == math.inf and not settles
        # From marked nodes to those outside the change, and to those within it.
        self.before = {self.marker.marked[x]: model.expressions[x] for x in self.marker.chosen}
        self.after = {
            self.marker.marked.get(name) or self.marker.names[name]: value
            for name, value in change.values.items()
            if name not in model.initial
        }
        for name in change.values.keys() & model.outputs:
            self.after = self._at_calls(name) | self.after
        # For each formula whose increment is taken: a state that cancels its jumps, and the jump.
        self.offsets: dict[Node, tuple[Node, Node]] = {}

    def result(self) -> Model:
        model, marked = self.model, self.marker.marked
        # These two add to `after`, so they come before its first use.
        condition_flags, variant_flags = self._follow_conditions(), self._follow_variants()
        observables = {name: self._observable(name, x) for name, x in model.observables.items()}
        expressions = {x: self._counting(x, [marked[x]])[0] for x in model.expressions}
        drawn = Term((), (), tuple((1, x) for x in self.change.drawn.values()))
        added = list(self._own_events())
        extra = [state for state, _ in self.offsets.values()] + [HOLDS] * bool(self.offsets)
        still = {state.label: ZERO for state in extra}
        conditions = {
            label: replace(
                x,
                overrides={**x.overrides, **condition_flags[label], **self._initial(label, x)},
                events=(*range(len(added)), *(i + len(added) for i in x.events)),
                # The steady state is reached before any change.
                equilibrium=None
                if x.equilibrium is None
                else {**x.equilibrium, START.label: NEVER},
            )
            for label, x in model.conditions.items()
        }
        return replace(
            model,
            constants=self.constants,
            initial={**model.initial, **still},
            equations=self._entries(("equations",), model.equations) | still,
            outputs={name: self._switched(marked[name]) for name in model.outputs},
            expressions=expressions,
            terms={**model.terms, DRAWN: drawn} if drawn.size else model.terms,
            process=self._process(still),
            observables=observables,
            conditions=conditions,
            events=(*added, *(self._event(i, x) for i, x in enumerate(model.events))),
            estimated_constants=model.estimated_constants.union(*variant_flags),
            variants=tuple({**x, **y} for x, y in zip(model.variants, variant_flags, strict=True)),
        )

    def _at_calls(self, name: str) -> dict[Node, Node]:
        """Return what a change to a term's output makes of its calls at other inputs."""
        output, value = self.model.outputs[name], self.change.values[name]
        key, term = next(x for x in self.model.terms.items() if output in x[1].outputs)
        if not term.calls:
            return {}
        inputs = {x for x in term.inputs if not x.static and x is not TIME}
        named = {self.model.expressions[x] for x in self.marker.chosen}
        if (
            term.other_inputs
            or key in dict(self.change.calls)
            or inputs.intersection(ordered([value], stop=term.outputs.__contains__))
            or named.intersection(ordered(x for site in term.calls for x in site))
        ):
            raise InputError(
                f"the model calls {key} at other inputs, and it is unclear what this change makes "
                "of those calls. Give each use a name under `expressions`, and set those."
            )
        calls = [term.template.at(site) for site in term.calls]
        return {
            x[term.outputs.index(output)]: replaced(
                [value], dict(zip(term.outputs, x, strict=True))
            )[0]
            for x in calls
        }

    def _process(self, still: Mapping[str, Node]) -> Process | None:
        if not (old := self.model.process):
            return None
        new = old.rewritten(lambda keys, x: self._switched(self.marker.mark(keys, [x])[0]))
        return new._replace(drift={**new.drift, **still})

    def _holds(self, time: Node) -> Node:
        return (
            ONE if self.always else apply("and", apply("le", START, time), apply("lt", time, STOP))
        )

    def _sides(self, root: Node) -> tuple[Node, Node]:
        return substitute([root], self.before)[0], substitute([root], self.after)[0]

    def _switched(self, root: Node) -> Node:
        old, new = self._sides(root)
        return apply("where", self._holds(TIME), new, old)

    def _marked(self, keys: Keys, entries: Mapping[str, Node]) -> dict[str, Node]:
        return {name: self.marker.mark((*keys, name), [x])[0] for name, x in entries.items()}

    def _entries(self, keys: Keys, entries: Mapping[str, Node]) -> dict[str, Node]:
        return {name: self._switched(x) for name, x in self._marked(keys, entries).items()}

    def _follow_conditions(self) -> dict[str, dict[str, Node]]:
        """Pass the change on to constants that conditions compute from it, and return the flags."""
        formulas = {}
        for label, condition in self.model.conditions.items():
            known, formulas[label] = dict(self.after), dict[Node, Node]()
            for name, root in self._marked(("conditions", label), condition.overrides).items():
                leaf = self.marker.names[name]
                if name in self.model.constants and leaf not in known and _reads(root, known):
                    usual = {leaf: number(self.model.constants[name])}  # in its own override
                    known[leaf] = formulas[label][leaf] = substitute([root], known | usual)[0]
        return dict(zip(formulas, self._choose("constant", list(formulas.values())), strict=True))

    def _follow_variants(self) -> list[dict[str, Node]]:
        """Do the same for constants that differ from one observation to the next."""
        formulas = [
            {
                self.marker.names[name]: substitute([root], dict(self.after))[0]
                for name, root in self._marked(("variants", i), variant).items()
                if name not in self.change.values and _reads(root, self.after)
            }
            for i, variant in enumerate(self.model.variants)
        ]
        return self._choose("parameter", formulas)

    def _choose(self, kind: str, cases: Sequence[Mapping[Node, Node]]) -> list[dict[str, Node]]:
        """Add to `after` each case's formulas, behind flags. Returns the flags by case."""
        flags: dict[tuple[Node, Node], str] = {}
        for leaf, formula in dict.fromkeys(pair for case in cases for pair in case.items()):
            name = flags[leaf, formula] = f"scenario {kind} {len(flags)}"
            self.constants[name] = 0.0
            otherwise = self.after.get(leaf, leaf)
            self.after[leaf] = apply("where", node(kind, label=name), formula, otherwise)
        return [{flags[pair]: ONE for pair in case.items()} for case in cases]

    def _initial(self, label: str, condition: Condition) -> dict[str, Node]:
        if self.change.start:
            return {}
        usual = self.model.initial if condition.equilibrium is None else {}
        overridden = {
            name: x for name, x in condition.overrides.items() if name in self.model.initial
        }
        changed = {}
        roots = self._marked(("states",), usual) | self._marked(("conditions", label), overridden)
        for name, root in roots.items():
            old, new = self._sides(root)
            if new is not old:
                (changed[name],) = substitute([new], {TIME: ZERO})
                if not changed[name].static:
                    raise InputError(
                        f"the initial value of {name} would depend on a state or an input. Begin "
                        "the change after the start, or leave those out."
                    )
        return changed

    def _event(self, index: int, event: Event) -> Event:
        times = []
        for old, new in map(self._sides, self.marker.mark(("events", index, "at"), event.times)):
            if not new.uses <= {"constant"}:
                raise InputError(
                    "this moves an event, whose time must be known. Use numbers and constants."
                )
            times.append(old if new is old else apply("where", self._holds(old), NEVER, old))
            times += [] if new is old else [apply("where", self._holds(new), new, NEVER)]
        if event.doses:  # its formulas are spread over the entries of `doses`
            roots = self.marker.mark(("doses",), [event.lag, *event.assignments.values()])
            lag, *values = map(self._switched, roots)
            return event._replace(
                assignments=dict(zip(event.assignments, values, strict=True)), lag=lag
            )
        assignments = self._entries(("events", index, "set"), event.assignments)
        when = event.when and self._entries(("events", index), {"when": event.when})["when"]
        return event._replace(times=tuple(times), assignments=assignments, when=when)

    def _observable(self, name: str, observable: Observable) -> Observable:
        args = self.marker.mark(("observables", name), rewrite(observable.args, _bare_logarithm))
        return observable._replace(args=tuple(rewrite(self._counting(name, args), floor_logarithm)))

    def _counting(self, name: str, roots: Sequence[Node]) -> list[Node]:
        """Return formulas switched, with their increments and delays taken across the change."""
        for each in ordered(roots, stop=lambda x: "increment" not in x.uses):
            if each.op == "delayed":  # it reads the past, in which the change may not yet hold
                past = self._switched(each.args[0])
                for side in (self.before, self.after):
                    side[each] = node(each.op, (past, *substitute(each.args[1:], side)), each.label)
            if each.op != "increment":
                continue
            if any(new is not old for old, new in map(self._sides, each.args[1:])):
                raise InputError(
                    f"this changes the window of an increment in {name}, which the data fix. "
                    "Set something else."
                )
            windows = (self._sides(x)[0] for x in each.args[1:])
            whole = node(each.op, (self._continuous(each.args[0]), *windows), each.label)
            self.before[each] = self.after[each] = whole
        return list(map(self._switched, roots))

    def _continuous(self, root: Node) -> Node:
        """Return an increment's argument, offset so that it does not jump at the change.

        Otherwise a new `rho` in `increment(rho * C)` would count all earlier cases again.
        """
        old, new = self._sides(root)
        if new is old or self.always:
            return new
        state = node("state", label=f"scenario offset {len(self.offsets)}")
        (jump,) = rewrite([new - old], floor_logarithm)
        # By a state and not by t, since an event moves to a time that is within rounding of it.
        return apply("where", HOLDS, new, old) + self.offsets.setdefault(root, (state, jump))[0]

    def _own_events(self) -> Iterator[Event]:
        begin = {k: x for k, x in self.change.values.items() if k in self.model.initial}
        if self.offsets:
            begin |= {x.label: x - jump for x, jump in self.offsets.values()} | {HOLDS.label: ONE}
            end = {x.label: x + jump for x, jump in self.offsets.values()} | {HOLDS.label: ZERO}
            yield Event((STOP,), end, False)
        if begin:
            yield Event((START,), begin, False)


def _reads(root: Node, changed: Mapping[Node, Node]) -> bool:
    return any(x in changed for x in ordered([root]))


def _bare_logarithm(_: Node, new: Node) -> Node:
    """Undo `floor_logarithm`, which hides an expression's own node from an observable."""
    if new.op in ("log", "log10") and new.args[0].args[1:] == (number(LOG_FLOOR),):
        return apply(new.op, new.args[0].args[0]) if new.args[0].op == "max" else new
    return new

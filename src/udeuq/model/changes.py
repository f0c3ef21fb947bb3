"""A change to a fitted model: what takes another value, and when."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from udeuq.config.document import Document, Keys
from udeuq.errors import InputError, suggest
from udeuq.model.calls import Callee, Site, Template, arities, expand_calls
from udeuq.model.conditions import Event
from udeuq.model.distributions import Distribution
from udeuq.model.graph import TIME, ZERO, Node, evaluate_numpy, node, ordered, replaced, weight
from udeuq.model.mentions import named_nodes, substitute
from udeuq.model.parser import BUILT_IN, WORD, compact, parse
from udeuq.model.scope import Scope
from udeuq.model.symbolic import Model

DRAWN = "scenario draws"  # the term whose weights they are; no user's name has a space


@dataclass(frozen=True)
class Change:
    """It holds for `start` <= t < `stop`. A state is set once, at `start`."""

    values: Mapping[str, Node]  # in which every name has its unchanged value
    # Constants in place of the values' numbers, so that other numbers need no other kernel.
    numbers: Mapping[str, float]
    start: float = 0.0
    stop: float = math.inf
    # The uncertain values that it draws. They follow the fit's in the free vector, as they are.
    drawn: Mapping[str, Distribution] = field(default_factory=dict)
    calls: tuple[tuple[str, Site], ...] = ()  # each learned term that it reads at other inputs


def read_change(
    model: Model,
    texts: Mapping[str, str],
    start: float,
    stop: float,
    file: Document,
    keys: Keys,
    draw: Mapping[str, str] | None = None,
) -> Change:
    """Return the checked change that `texts` describe. They stand at `keys` in `file`.

    `draw` stands beside them, and has the distribution of each further name that they use.
    """
    names, values, texts = named_nodes(model), {}, {compact(k): x for k, x in texts.items()}
    drawn = _distributions(model, names, draw or {}, file, (*keys[:-1], "draw"))
    draws, callees = {name: weight(DRAWN, i) for i, name in enumerate(drawn)}, _callees(model)
    felt = set(ordered(roots_felt(model, start, stop, texts)))
    for name, text in texts.items():
        with file.at((*keys, name)):
            _require_settable(model, name, names, felt)
            values[name] = parse(text, names | draws, arities(callees))
            if "increment" in values[name].uses:
                raise InputError("an increment belongs in `observables`. Use a state or a rate.")
            if name in model.initial and values[name].label in (math.inf, -math.inf):
                raise InputError("a state must be finite. Give another value.")
    if stop < math.inf and all(name in model.initial for name in texts):
        raise file.error(
            keys, "a state is set only once, so this change has no end. Remove the end's time."
        )
    for name in (k for k, x in draws.items() if x not in ordered(values.values())):
        raise file.error((*keys[:-1], "draw", name), "`set` does not use it. Use it, or remove it.")
    kept = {x: x for x in names.values() if x.op != "number"}
    written = ordered(values.values(), stop=kept.__contains__)
    exponents = {x.args[1] for x in written if x.op == "pow"}  # whole ones become products
    literals = [x for x in written if x.op == "number" and x not in exponents]
    leaves = {x: node("constant", label=f"scenario number {i}") for i, x in enumerate(literals)}
    lifted = substitute(list(values.values()), kept | leaves)
    numbers = {leaf.label: x.label for x, leaf in leaves.items()}
    # Calls are written out last, since the numbers within a term must stay as they are.
    new, calls = expand_calls(lifted, callees), list[tuple[str, Site]]()
    expand_calls(values.values(), callees, lambda *x: calls.extend(_terms_called(model, *x)))
    return Change(dict(zip(values, new, strict=True)), numbers, start, stop, drawn, tuple(calls))


def _distributions(
    model: Model, names: Mapping[str, Node], texts: Mapping[str, str], file: Document, keys: Keys
) -> dict[str, Distribution]:
    """Return the distribution of each name that a change draws."""
    overridden = {name for x in model.conditions.values() for name in x.overrides}
    scope = Scope(file, dict(names), dict(model.constants), overridden)
    taken = {*names, *model.observables, *model.terms, *BUILT_IN}
    taken |= {"time", "date", "draw", "condition"}  # the coordinates of a prediction
    for name in (x for x in texts if x in taken or not WORD.fullmatch(x)):
        raise file.error((*keys, name), f"'{name}' is taken, or is not a name. Choose another.")
    return {name: scope.distribution(text, (*keys, name)) for name, text in texts.items()}


def _callees(model: Model) -> dict[str, Callee]:
    """Return what a change may call: the learned terms, and the expressions of time alone."""
    callees = {
        name: Callee(name, Template((TIME,), (root,)))
        for name, root in model.expressions.items()
        if root.uses - {"constant", "parameter"} == {"time"}
    }
    names = iter(model.outputs)  # in the order of the terms' outputs
    for name, term in model.terms.items():
        entries = 1 + len(term.other_inputs)
        for i, output in zip(range(len(term.outputs)), names, strict=False):
            spellings = [output, output.partition("[")[0] if entries > 1 else output]
            callees |= dict.fromkeys(spellings, Callee(name, term.template, i // entries))
    return callees


def _terms_called(model: Model, name: str, site: Site) -> list[tuple[str, Site]]:
    """Return the learned terms that a call reads, and where. An expression may hold several."""
    if name not in model.expressions:
        return [(name, site)]
    inside = set(ordered([model.expressions[name]]))
    return [
        (key, tuple(replaced(own, {TIME: site[0]})))
        for key, term in model.learned_terms.items()
        for own in term.sites
        if not inside.isdisjoint(term.template.at(own))
    ]


def _require_settable(model: Model, name: str, names: Mapping[str, Node], felt: set[Node]) -> None:
    if name not in names:
        if name in model.observables:
            raise InputError("an observable cannot be set. Set something that it is made of.")
        raise InputError(
            f"'{name}' is no constant, state, parameter, learned term, input or expression. "
            + suggest(name, names)
        )
    # Levels, scales and weekday factors enter through vectors, which hold for a whole solve.
    if name in model.hyperparameters or names[name].op == "pick":
        raise InputError(f"{name} only shapes a learned term or `weekday`. Set what it shapes.")
    if "increment" in names[name].uses:
        raise InputError(f"{name} counts what has happened. Set something that it is made of.")
    if names[name].op == "number":
        raise InputError(
            f"{name} is a plain number, which is merged with those around it. Move it from "
            "`expressions` to `constants`."
        )
    if name in model.quantities or names[name] in felt:
        return
    events = [x for event in model.events for x in event.roots]
    if names[name] in ordered(events):
        raise InputError(
            f"{name} enters only events that fire outside the time of this change. Begin or end it "
            "at another time."
        )
    if names[name] in ordered(roots_felt(model)):
        raise InputError(
            f"{name} enters only initial values, which are past by then. Set the state itself, or "
            "begin the change at the start."
        )
    raise InputError(f"no equation, event or observable uses {name}. Set something else.")


def roots_felt(
    model: Model, start: float = 0.0, stop: float = math.inf, changed: Iterable[str] = ()
) -> Iterator[Node]:
    """Yield the formulas that a change from `start` to `stop` can act on."""
    initial, conditions = not start, model.conditions.values()
    unsure = {*changed, *(name for x in conditions for name in x.overrides)}

    def may_fire(event: Event) -> bool:
        times = {t for x in conditions for t in x.times_of(event)}
        moves = any(x.label in unsure or "parameter" in x.uses for x in ordered(times))
        if event.when or event.lag is not ZERO or moves or unsure & model.expressions.keys():
            return True
        return any(start <= evaluate_numpy(t, model.constants) < stop for t in times)

    yield from (*model.equations.values(), *model.quantities.values())
    yield from model.initial.values() if initial else ()
    for observable in model.observables.values():
        yield from observable.args
    for event in model.events:
        yield from event.times
        yield from event.roots if may_fire(event) else ()
    for each in (*model.variants, *(x.overrides for x in model.conditions.values())):
        yield from (x for name, x in each.items() if initial or name not in model.initial)

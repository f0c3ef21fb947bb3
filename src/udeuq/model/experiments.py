"""The entries of a model file that describe experiments: conditions, steady states and events."""

import graphlib
import math
from collections.abc import Collection, Mapping, Sequence

from udeuq.config.document import Document, Keys
from udeuq.errors import suggest
from udeuq.model.conditions import DEFAULT_CONDITION, Condition, Event
from udeuq.model.events import build_event
from udeuq.model.graph import Node, evaluate_numpy, ordered
from udeuq.model.parser import BUILT_IN, calls_in, names_in
from udeuq.model.schema import ModelFile
from udeuq.model.scope import Scope

Variants = Sequence[Mapping[str, str]]


def estimated_constants(
    document: Document, file: ModelFile, variants: Variants, varying: Collection[str] = ()
) -> frozenset[str]:
    """Return the constants that a condition sets from parameters, or that differ by row."""
    needs: dict[str, set[str]] = {}
    for section in ("conditions", "equilibrate"):
        for label, overrides in getattr(file, section).items():
            for name, text in (overrides or {}).items():
                with document.at((section, label, name)):
                    needs.setdefault(name, set()).update(names_in(text), calls_in(text))
    fixed = {*file.constants, *BUILT_IN} - {name for variant in variants for name in variant}
    fixed -= {*varying}
    while loose := {name for name in fixed if not needs.get(name, set()) <= fixed}:
        fixed -= loose
    return frozenset(file.constants) - fixed


def build_conditions(
    scope: Scope, file: ModelFile, shared: Mapping[str, Node]
) -> tuple[dict[str, Condition], list[Event]]:
    """Return the conditions and events. The overrides `shared` are each condition's defaults."""
    labels = list(file.conditions) or [DEFAULT_CONDITION]

    def require_known(label: str, keys: Keys) -> None:
        if label not in labels:
            raise scope.document.error(keys, f"'{label}' is no condition. {suggest(label, labels)}")

    for label in file.equilibrate:
        require_known(label, ("equilibrate", label))
    for i, entry in enumerate(file.events):
        for label in entry.conditions or []:
            require_known(label, ("events", i, "conditions"))
    events = [
        build_event(scope, file.states, entry, ("events", i)) for i, entry in enumerate(file.events)
    ]
    conditions = {}
    for label in labels:
        overrides = _overrides(
            scope, file, file.conditions.get(label), ("conditions", label), shared
        )
        before = _overrides(
            scope, file, file.equilibrate.get(label), ("equilibrate", label), shared
        )
        firing = [i for i, entry in enumerate(file.events) if label in (entry.conditions or labels)]
        _check_times(scope, overrides, {i: events[i] for i in firing})
        conditions[label] = Condition(
            overrides, tuple(firing), before if label in file.equilibrate else None
        )
    return conditions, events


def _overrides(
    scope: Scope,
    file: ModelFile,
    entries: Mapping[str, str] | None,
    at: Keys,
    shared: Mapping[str, Node],
) -> dict[str, Node]:
    """Return the overrides, each after those it names. In its own, a name has its usual value."""
    roots, settable = dict(shared), [*file.constants, *file.states]
    for name, text in (entries or {}).items():
        keys = (*at, name)
        if name not in settable:
            remedy = (
                "Make it a constant, and set it to a parameter in each condition."
                if name in file.parameters
                else suggest(name, settable)
            )
            raise scope.document.error(keys, f"only constants and states can be set here. {remedy}")
        roots[name] = scope.expression(text, keys)
        if not roots[name].static:
            raise scope.document.error(
                keys, "this cannot use t, an input or a state. Use constants and parameters."
            )
    needs = {
        name: [x.label for x in ordered([root]) if not x.args and x.label in roots.keys() - {name}]
        for name, root in roots.items()
    }
    try:
        return {name: roots[name] for name in graphlib.TopologicalSorter(needs).static_order()}
    except graphlib.CycleError as failure:
        path = " → ".join(failure.args[1])
        raise scope.document.error(at, f"set in a cycle: {path}. Give one a number.") from None


def _check_times(scope: Scope, overrides: Mapping[str, Node], events: Mapping[int, Event]) -> None:
    constants = dict(scope.constants)
    for name, root in overrides.items():
        if name in constants and root.uses <= {"constant"}:
            constants[name] = float(evaluate_numpy(root, constants))
    for i, event in events.items():
        for time in (float(evaluate_numpy(at, constants)) for at in event.times):
            if not 0 <= time <= math.inf:
                raise scope.document.error(
                    ("events", i, "at"), f"{time:g} is before t = 0. Move it, or `data.origin`."
                )

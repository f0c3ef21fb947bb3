"""From the sections `flows` and `process` of a model file to a model's dynamics."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from udeuq.config.document import Document
from udeuq.errors import suggest
from udeuq.model.graph import ZERO, Node
from udeuq.model.parser import names_in
from udeuq.model.process.records import Flow, Process, with_flows
from udeuq.model.schema import ModelFile
from udeuq.model.scope import Scope


def with_totals(document: Document, file: ModelFile) -> ModelFile:
    """Return the file with a state for each flow that an expression names.

    States that only flows or noise move get the equation 0, so that every state has one.
    """
    _check_names(document, file)
    unread = ("states", "parameters", "labels")
    sections = {k: x for k, x in document.data.items() if k not in unread}
    named = {name for text in _formulas(sections) for name in names_in(text)} if file.flows else ()
    totals = dict.fromkeys((name for name in file.flows if name in named), "0")
    moved = [name for x in file.flows.values() for name in (x.source, x.to) if name]
    equations = dict.fromkeys([*moved, *totals, *file.process.diffusion], "0") | file.equations
    return file.model_copy(update={"states": file.states | totals, "equations": equations})


def build_dynamics(
    scope: Scope, file: ModelFile, drift: Mapping[str, Node]
) -> tuple[dict[str, Node], Process | None]:
    """Return the equations with their flows added, and the process if the file asks for noise."""
    entry = file.process
    noise = _expressions(scope, "environmental", entry.environmental)
    flows = {
        name: Flow(
            x.source,
            x.to,
            name if name in file.states else None,
            scope.expression(x.rate, ("flows", name, "rate")),
            noise.get(name, ZERO),
        )
        for name, x in file.flows.items()
    }
    equations = with_flows(drift, flows)
    if not (entry.demographic or entry.environmental or entry.diffusion):
        if entry.step is not None:
            raise scope.document.error(
                ("process", "step"),
                "steps are for a model with process noise. Add `demographic`, `environmental` or "
                "`diffusion`, or remove this.",
            )
        return equations, None
    diffusion = _expressions(scope, "diffusion", entry.diffusion)
    process = Process(flows, drift, diffusion, entry.demographic, _step(scope, entry.step))
    _check_counts(scope.document, process)
    return equations, process


def _expressions(scope: Scope, key: str, texts: Mapping[str, str]) -> dict[str, Node]:
    return {name: scope.expression(x, ("process", key, name)) for name, x in texts.items()}


def _step(scope: Scope, text: str | None) -> float | None:
    if text is None:
        return None
    if not 0 < (step := scope.constant(text, ("process", "step"))) < math.inf:
        raise scope.document.error(("process", "step"), "a step has a length. Make it positive.")
    return step


def _formulas(value: Any) -> Iterator[str]:
    """Yield every text among the values of a part of the file."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _formulas(each)


def _check_names(document: Document, file: ModelFile) -> None:
    """Check that flows join states, and that noise names flows and states."""
    for name, flow in file.flows.items():
        for section in ("constants", "states", "parameters", "expressions", "inputs"):
            if name in getattr(file, section):
                raise document.error(
                    ("flows", name), f"'{name}' is already declared in `{section}`. Rename one."
                )
        for key, state in (("from", flow.source), ("to", flow.to)):
            if state is not None and state not in file.states:
                raise document.error(
                    ("flows", name, key),
                    f"'{state}' is not in `states`. {suggest(state, file.states)}",
                )
        if flow.source == flow.to:
            raise document.error(
                ("flows", name), "this moves nothing. Give `from`, `to`, or two different states."
            )
    for key, section in (("environmental", "flows"), ("diffusion", "states")):
        known = getattr(file, section)
        for name in getattr(file.process, key).keys() - known.keys():
            raise document.error(
                ("process", key, name), f"'{name}' is not in `{section}`. {suggest(name, known)}"
            )
    if file.process.demographic and not file.flows:
        raise document.error(
            ("process", "demographic"),
            "individuals move along flows, and there are none. Write the equations as `flows`.",
        )


def _check_counts(document: Document, process: Process) -> None:
    """Check that only flows change a state that counts individuals."""
    for name in sorted(process.counted):
        if process.drift[name] is not ZERO:
            raise document.error(
                ("equations", name),
                f"with demographic noise {name} is a whole number, which an equation cannot "
                "change. Write this as a flow.",
            )
        if name in process.diffusion:
            raise document.error(
                ("process", "diffusion", name),
                f"with demographic noise {name} is a whole number, which cannot diffuse. Put "
                "`environmental` noise on one of its flows.",
            )

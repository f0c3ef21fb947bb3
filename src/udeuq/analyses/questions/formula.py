"""What a question is about: a formula in the model's quantities and observables."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

from udeuq.data.queries import window_length
from udeuq.errors import InputError
from udeuq.model.families import FAMILIES
from udeuq.model.graph import Node, node, ordered
from udeuq.model.mentions import named_nodes
from udeuq.model.parser import calls_in, parse, plain
from udeuq.model.symbolic import Model

By = Literal["sum", "integral", "increase"]
COMPARISON = re.compile(r"(<=|>=|<|>)")


class NamedCurve(NamedTuple):
    """What a name in a question stands for."""

    name: str  # the model's
    kind: Literal["quantity", "expected", "noisy"]


@dataclass(frozen=True)
class AskedFormula:
    """A formula whose leaves are curves over time. It may be compared with a threshold."""

    model: Model
    root: Node
    curves: Mapping[Node, NamedCurve]
    text: str  # of `root`
    margin: Node | None = None  # positive where the comparison holds
    strict: bool = True  # whether it fails where the margin is 0

    @classmethod
    def read(cls, model: Model, text: str, compares: bool) -> Self:
        """Return the formula of a text, which if `compares` is like `Rt < 1`."""
        # As in `udeuq.predict`, the model's own names come before those of the observables.
        known = {f"{x}_noisy": NamedCurve(x, "noisy") for x in model.observables}
        known |= {
            x + y: NamedCurve(x, "expected") for y in ("_expected", "") for x in model.observables
        }
        known |= {name: NamedCurve(name, "quantity") for name in named_nodes(model)}
        leaves = {name: node("input", label=name) for name in known}
        if called := [x for x in calls_in(text) if x in model.outputs]:
            raise InputError(
                f"a question cannot call {called[0]}. Name that call under the model's "
                "`expressions`, and ask about the name."
            )
        parts = COMPARISON.split(plain(text)) if compares else [text]
        if compares and len(parts) != 3:
            raise InputError(f"`{text}` is not one comparison. Write one like Rt < 1 or I >= 300.")
        sides = [parse(x, leaves) for x in parts[::2]]
        if any("increment" in x.uses for x in sides):
            raise InputError(
                "a question cannot take an increment. Ask for a state's `total`, or name the "
                "increment under the model's `expressions`."
            )
        curves = {x: known[x.label] for x in ordered(sides) if x.op == "input"}
        if not curves:
            raise InputError(f"`{text}` names nothing of the model's. Name a quantity.")
        shown = int(compares and sides[0].op == "number")
        formula = (model, sides[shown], curves, parts[2 * shown].strip())
        if not compares:
            return cls(*formula)
        low, high = sides if "<" in parts[1] else sides[::-1]
        return cls(*formula, high - low, "=" not in parts[1])

    @property
    def observables(self) -> list[str]:
        return list(dict.fromkeys(x.name for x in self.curves.values() if x.kind != "quantity"))

    @property
    def quantities(self) -> dict[str, Node]:
        names = named_nodes(self.model)
        return {x.name: names[x.name] for x in self.curves.values() if x.kind == "quantity"}

    @property
    def is_noisy(self) -> bool:
        return any(x.kind == "noisy" for x in self.curves.values())

    @property
    def is_static(self) -> bool:
        """Whether it is the same at all times."""
        timed = "time" in (self.margin or self.root).uses
        return not (timed or self.observables) and all(x.static for x in self.quantities.values())

    @property
    def windows(self) -> set[float | None]:
        """The windows of its increments. None is one that runs from the previous report."""
        observed = ordered(x for k in self.observables for x in self.model.observables[k].args)
        return {
            window_length(self.model, x) if x.args[1:] or not is_observed else None
            for nodes, is_observed in ((observed, True), (ordered(self.quantities.values()), False))
            for x in nodes
            if x.op == "increment"
        }

    @property
    def only_at_reports(self) -> bool:
        """Whether it has a meaning only at the times at which the table reports it."""
        reporting = any(x in self.model.reporting for x in self.observables)
        return self.is_noisy or reporting or None in self.windows

    def usual_total(self) -> By:
        """Return how it adds up: counts by their sum, and a running total by its increase."""
        model = self.model
        centres = [model.observables[x].args[0] for x in self.observables]
        states = set(model.states_in([*self.quantities.values(), *centres]))
        if self.windows:
            return "sum"
        if states and states.isdisjoint(model.states_in(model.equations.values())):
            return "increase"
        counts = any(FAMILIES[model.observables[x].family].counts for x in self.observables)
        return "sum" if counts or self.only_at_reports else "integral"

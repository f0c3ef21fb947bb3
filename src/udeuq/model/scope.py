"""Parsing a file's entries against its declared names, with errors that give the place."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from udeuq.config.document import Document, Keys
from udeuq.errors import InputError, suggest
from udeuq.model.calls import Callee, Site, arities, expand_calls
from udeuq.model.distributions import Distribution
from udeuq.model.families import FAMILIES
from udeuq.model.graph import Node, evaluate_numpy, node, ordered
from udeuq.model.parameters import Parameter, Transform
from udeuq.model.parser import parse, parse_call

REAL_LINE = (-math.inf, math.inf)


@dataclass
class Scope:
    """The names and constants of a model while it is built. It parses text against them."""

    document: Document
    names: dict[str, Node] = field(default_factory=dict)
    constants: dict[str, float] = field(default_factory=dict)
    overridden: set[str] = field(default_factory=set)  # constants that some condition sets
    notes: list[str] = field(default_factory=list)
    priors: dict[str, Parameter] = field(default_factory=dict)  # of hyperparameters that state none
    facts: set[str] = field(default_factory=set)  # constants whose values come from the data
    callees: dict[str, Callee] = field(default_factory=dict)  # the learned terms, by each name
    calls: dict[str, dict[Site, None]] = field(default_factory=dict)  # where each has been called

    def fact(self, label: str, value: float) -> Node:
        """Return a constant that comes from the data. Unlike a number, it is not compiled in."""
        self.constants[label] = value
        self.facts.add(label)
        return node("constant", label=label)

    def expression(self, text: str, keys: Keys) -> Node:
        """Return the graph of a formula that has a value at each moment."""
        if "increment" in (result := self.reported(text, keys)).uses:
            raise self.document.error(
                keys,
                "an `increment`, or an expression with one, belongs in `observables` or "
                "`expressions`. Use a state or a rate here.",
            )
        return result

    def reported(self, text: str, keys: Keys) -> Node:
        """Return the graph of a named expression, which may take increments."""
        with self.document.at(keys):
            (result,) = self._expanded([parse(text, self.names, arities(self.callees))])
        self.check_increments([result], keys)
        return result

    def check_increments(self, roots: Sequence[Node], keys: Keys) -> None:
        """Refuse an increment of an increment, and a window that is not a positive constant."""
        for each in ordered(roots, stop=lambda x: "increment" not in x.uses):
            if each.op != "increment":
                continue
            if "increment" in each.args[0].uses:
                raise self.document.error(
                    keys, "an increment of an increment. Subtract two instead."
                )
            if each.args[1:] and not 0 < self.value(each.args[1], keys) < math.inf:
                raise self.document.error(keys, "the window of an increment is empty. Make it > 0.")

    def _expanded(self, roots: Sequence[Node]) -> list[Node]:
        return expand_calls(
            roots, self.callees, lambda term, site: self.calls.setdefault(term, {}).setdefault(site)
        )

    def value(self, expression: Node, keys: Keys) -> float:
        if not expression.uses <= {"constant"}:
            raise self.document.error(
                keys, "this must be a constant. Use only numbers and names from `constants`."
            )
        for name in (x.label for x in ordered([expression]) if x.label in self.overridden):
            raise self.document.error(
                keys, f"this is shared by all conditions, which differ in {name}. Use a number."
            )
        value = float(evaluate_numpy(expression, self.constants))
        if math.isnan(value):
            raise self.document.error(keys, "this is undefined. Check its arithmetic.")
        return value

    def constant(self, text: str, keys: Keys) -> float:
        return self.value(self.expression(text, keys), keys)

    def bounds(self, pair: Sequence[object], keys: Keys) -> tuple[float, float]:
        if len(pair) != 2 or not all(isinstance(text, str) for text in pair):
            raise self.document.error(keys, "write bounds as [low, high], with inf for none.")
        low, high = (self.constant(str(text), keys) for text in pair)
        if low >= high:
            raise self.document.error(keys, f"{low:g} is not below {high:g}. Write [low, high].")
        return low, high

    def call(self, text: str, keys: Keys) -> tuple[str, list[Node]]:
        """Return the family and the arguments of a distribution whose arguments are expressions."""
        with self.document.at(keys):
            family, args = parse_call(text, self.names, arities(self.callees))
            args = self._expanded(args)
            if family not in FAMILIES:
                raise InputError(f"unknown distribution '{family}'. {suggest(family, FAMILIES)}")
            wanted = FAMILIES[family].arguments
            if len(args) != len(wanted):
                raise InputError(f"has {len(args)} arguments. Write {family}({', '.join(wanted)}).")
        for (name, constraint), arg in zip(wanted.items(), args, strict=True):
            if not arg.uses <= {"constant"} or any(
                x.label in self.overridden for x in ordered([arg])
            ):
                continue
            value = self.value(arg, keys)
            if math.isinf(value) or not constraint.holds(value):
                need = constraint.wording
                raise self.document.error(
                    keys, f"the {name} of {family} is {value:g}. Make it {need} and finite."
                )
        return family, args

    def distribution(self, text: str, keys: Keys) -> Distribution:
        """Return a prior: a continuous distribution with constant arguments."""
        family, args = self.call(text, keys)
        if FAMILIES[family].counts:
            raise self.document.error(keys, f"{family} is for counts. Use a continuous prior.")
        distribution = Distribution(family, tuple(self.value(arg, keys) for arg in args))
        if distribution.support[0] >= distribution.support[1]:
            raise self.document.error(keys, "low must be below high. Swap them.")
        return distribution

    def free_prior(self, text: str, keys: Keys) -> Distribution:
        """Return a prior for a value that may be any real number."""
        prior = self.distribution(text, keys)
        if prior.support != REAL_LINE:
            raise self.document.error(
                keys,
                f"{prior} does not cover the whole real line, as a prior on a free value must. "
                "Use normal, laplace, student_t or cauchy.",
            )
        return prior

    def transform(self, bounds: tuple[float, float], shift: str, keys: Keys) -> Transform:
        """Return the map into `bounds`, for the entry at `keys`."""
        transform = Transform(*bounds, self.constant(shift, (*keys, "shift")))
        if math.isinf(transform.shift):
            raise self.document.error((*keys, "shift"), "this is infinite. Give a finite number.")
        if transform.shift and not transform.two_sided:
            self.notes.append(f"The shift of {keys[-1]} has no effect without two finite bounds.")
        return transform

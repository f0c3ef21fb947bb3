"""Parsing a file's entries against its declared names, with errors that give the place."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from udeuq.config.document import Document, Keys
from udeuq.errors import InputError, suggest
from udeuq.model.distributions import FAMILIES, Distribution
from udeuq.model.graph import Node, evaluate_numpy, ordered
from udeuq.model.parser import parse, parse_call

_LOCATIONS = ("mean", "mean_of_log", "location", "low", "high")


@dataclass
class Scope:
    document: Document
    names: dict[str, Node] = field(default_factory=dict)
    constants: dict[str, float] = field(default_factory=dict)
    overridden: set[str] = field(default_factory=set)  # constants that some condition sets
    notes: list[str] = field(default_factory=list)

    def expression(self, text: str, keys: Keys) -> Node:
        with self.document.at(keys):
            result = parse(text, self.names)
            if "increment" in result.uses:
                raise InputError("`increment` belongs in `observables`. Move it there.")
        return result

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
        """A distribution whose arguments are expressions."""
        with self.document.at(keys):
            family, args = parse_call(text, self.names)
            if family not in FAMILIES:
                raise InputError(f"unknown distribution '{family}'. {suggest(family, FAMILIES)}")
            wanted = FAMILIES[family].arguments
            if len(args) != len(wanted):
                raise InputError(f"has {len(args)} arguments. Write {family}({', '.join(wanted)}).")
        for name, arg in zip(wanted, args, strict=True):
            if not arg.uses <= {"constant"} or any(
                x.label in self.overridden for x in ordered([arg])
            ):
                continue
            value = self.value(arg, keys)
            positive = name not in _LOCATIONS or family == "loguniform"
            if math.isinf(value) or (positive and value <= 0) or (name == "d" and value < 1):
                need = "at least 1" if name == "d" else "positive" if positive else "a number"
                raise self.document.error(
                    keys, f"the {name} of {family} is {value:g}. Make it {need} and finite."
                )
        return family, args

    def distribution(self, text: str, keys: Keys) -> Distribution:
        """A prior: continuous, with constant arguments."""
        family, args = self.call(text, keys)
        if FAMILIES[family].counts:
            raise self.document.error(keys, f"{family} is for counts. Use a continuous prior.")
        distribution = Distribution(family, tuple(self.value(arg, keys) for arg in args))
        if distribution.support[0] >= distribution.support[1]:
            raise self.document.error(keys, "low must be below high. Swap them.")
        return distribution

"""A model file in the making, and the names that PEtab's ids have in it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from udeuq.errors import InputError
from udeuq.model.load import RESERVED


@dataclass
class Draft:
    taken: set[str] = field(default_factory=set)  # every id and name, so that new ones differ
    # What is fixed during a solve: a number, a formula, or None if only conditions give a value.
    fixed: dict[str, str | None] = field(default_factory=dict)
    states: dict[str, str] = field(default_factory=dict)
    parameters: dict[str, dict[str, Any]] = field(default_factory=dict)
    expressions: dict[str, str] = field(default_factory=dict)
    equations: dict[str, str] = field(default_factory=dict)
    observables: dict[str, str] = field(default_factory=dict)
    conditions: dict[str, dict[str, str]] = field(default_factory=dict)
    equilibrate: dict[str, dict[str, str]] = field(default_factory=dict)
    events: list[dict[str, Any]] = field(default_factory=list)
    variants: list[dict[str, str]] = field(default_factory=list)
    nominal: dict[str, float] = field(default_factory=dict)
    places: dict[str, str] = field(default_factory=dict)  # "section.name" -> file and entry
    notes: list[str] = field(default_factory=list)
    renamed: dict[str, str] = field(default_factory=dict)

    def name(self, identifier: str) -> str:
        """The id itself, unless that is reserved."""
        if identifier in RESERVED and identifier not in self.renamed:
            self.renamed[identifier] = self.fresh(identifier + "_")
            self.notes.append(f"'{identifier}' is reserved, so it is {self.renamed[identifier]}.")
        return self.renamed.get(identifier, identifier)

    def fresh(self, name: str) -> str:
        while name in self.taken:
            name += "_"
        self.taken.add(name)
        return name


class PlacedError(InputError):
    """One that already names its file and entry."""


@contextmanager
def at(place: str) -> Iterator[None]:
    """Give this place to any input error raised inside that has none."""
    try:
        yield
    except PlacedError:
        raise
    except InputError as failure:
        raise PlacedError(f"{place}: {failure}") from None
    except RecursionError:
        raise PlacedError(f"{place}: nested too deeply, or recursive. Simplify it.") from None

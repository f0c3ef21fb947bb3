"""An entry of a model file's `events`."""

from collections.abc import Collection
from typing import Annotated, Literal

from pydantic import Field

from udeuq.config.document import Keys, Schema
from udeuq.config.fields import OneOrMore
from udeuq.errors import suggest
from udeuq.model.scope import Scope
from udeuq.model.symbolic import Event


class EventEntry(Schema):
    at: Annotated[list[str], Field(min_length=1, max_length=10_000), OneOrMore]
    set: Annotated[dict[str, str], Field(min_length=1)]
    observe: Literal["after", "before"] = "after"
    conditions: Annotated[list[str], Field(min_length=1), OneOrMore] | None = None


def build_event(scope: Scope, states: Collection[str], entry: EventEntry, keys: Keys) -> Event:
    times = tuple(scope.expression(text, (*keys, "at")) for text in entry.at)
    if not all(time.uses <= {"constant"} for time in times):
        raise scope.document.error(
            (*keys, "at"),
            "an event's time must be known. Use numbers and constants; to estimate when a rate "
            "changes, compare t with a parameter in `where`.",
        )
    assignments = {}
    for name, text in entry.set.items():
        if name not in states:
            raise scope.document.error(
                (*keys, "set", name), f"an event sets only states. {suggest(name, states)}"
            )
        assignments[name] = scope.expression(text, (*keys, "set", name))
    return Event(times, assignments, entry.observe == "before")

"""What a model file may say. `docs/reference/model.md` explains each key."""

import functools
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, FiniteFloat, create_model

from udeuq.config.document import Schema
from udeuq.config.fields import Count, OneOrMore
from udeuq.model.process.entries import FlowEntry, ProcessEntry


class ParameterEntry(Schema):
    prior: str
    prior_on: Literal["value", "free"] = "value"
    bounds: Annotated[list[str], Field(min_length=2, max_length=2)] | None = None
    shift: str = "0"
    scale: Literal["linear", "log"] | None = None
    start: str | None = None
    per: Literal["condition"] | None = None


class EventEntry(Schema):
    at: Annotated[list[str], Field(min_length=1, max_length=10_000), OneOrMore] | None = None
    when: str | None = None
    set: Annotated[dict[str, str], Field(min_length=1)]
    observe: Literal["after", "before"] = "after"
    conditions: Annotated[list[str], Field(min_length=1), OneOrMore] | None = None
    equilibrate: bool = False


class DoseEntry(Schema):
    cmt: Count | None = None
    scale: str = "1"
    bioavailability: str = "1"
    lag: str = "0"
    rate: str | None = None
    duration: str | None = None


def _by_state(given: Any) -> Any:
    """Expand the short form: `doses: gut` stands for `doses: {gut: {}}`."""
    if isinstance(given, dict):
        return {name: entry or {} for name, entry in given.items()}
    return {given: {}} if isinstance(given, str) else given


class InputEntry(Schema):
    column: str | None = None
    interpolation: Literal["auto", "step", "backward", "linear"] = "auto"


def _numbered(given: Any) -> Any:
    """Expand the short form: `[male, female]` stands for `{male: 0, female: 1}`."""
    if not isinstance(given, list) or not all(isinstance(x, str) for x in given):
        return given
    if len(set(given)) < len(given):
        raise ValueError("a category is listed twice. Keep one.")
    return {text: i for i, text in enumerate(given)}


Categories = Annotated[dict[str, FiniteFloat], Field(min_length=1), BeforeValidator(_numbered)]
TermSection = dict[str, dict[str, Any]]  # each kind of term checks its own entries
Overrides = Annotated[dict[str, dict[str, str] | None], Field(max_length=1000)]


class ModelFile(Schema):
    indices: dict[str, list[str]] = Field(default_factory=dict)  # as `udeuq.indices` leaves them
    subscripts: dict[str, list[str]] = Field(default_factory=dict)  # `udeuq.indices` writes it
    constants: dict[str, str] = Field(default_factory=dict)
    states: Annotated[dict[str, str], Field(min_length=1)]
    parameters: dict[str, ParameterEntry] = Field(default_factory=dict)
    expressions: dict[str, str] = Field(default_factory=dict)
    equations: dict[str, str] = Field(default_factory=dict)
    flows: dict[str, FlowEntry] = Field(default_factory=dict)
    process: ProcessEntry = ProcessEntry()
    observables: Annotated[dict[str, str], Field(min_length=1)]
    conditions: Overrides = Field(default_factory=dict)
    equilibrate: Overrides = Field(default_factory=dict)
    inputs: dict[str, InputEntry] = Field(default_factory=dict)
    events: Annotated[list[EventEntry], Field(max_length=1000)] = Field(default_factory=list)
    covariates: Annotated[list[str], OneOrMore] = Field(default_factory=list)
    categories: dict[str, Categories] = Field(default_factory=dict)
    doses: Annotated[dict[str, DoseEntry], BeforeValidator(_by_state)] = Field(default_factory=dict)
    labels: dict[str, Annotated[str, Field(max_length=200)]] = Field(default_factory=dict)


@functools.cache
def file_schema(term_sections: tuple[str, ...]) -> type[ModelFile]:
    """Return `ModelFile` with a section for each kind of learned term."""
    added: dict[str, Any] = {x: (TermSection, {}) for x in term_sections}
    return create_model("ModelFile", __base__=ModelFile, **added)

"""What a model file may say. `docs/model.md` explains each key."""

from typing import Annotated, Any, Literal

from pydantic import Field

from udeuq.config.document import Schema
from udeuq.config.fields import Count, OneOrMore


class ParameterEntry(Schema):
    prior: str
    prior_on: Literal["value", "free"] = "value"
    bounds: Annotated[list[str], Field(min_length=2, max_length=2)] | None = None
    shift: str = "0"
    scale: Literal["linear", "log"] | None = None
    start: str | None = None


class NetworkEntry(Schema):
    inputs: Annotated[list[str], Field(min_length=1), OneOrMore]
    hidden: Annotated[list[Count], Field(max_length=50), OneOrMore]
    activation: Literal["tanh", "rbf", "softplus", "relu"] = "tanh"
    outputs: Annotated[list[str], Field(min_length=1), OneOrMore] | None = None
    bounds: list[Any] | None = None
    shift: Annotated[list[str], OneOrMore] = Field(default=["0"])
    weight_prior: str = "normal(0, sqrt(3))"


class InputEntry(Schema):
    column: str | None = None
    interpolation: Literal["step", "linear"] = "linear"


class EventEntry(Schema):
    at: Annotated[list[str], Field(min_length=1, max_length=10_000), OneOrMore]
    set: Annotated[dict[str, str], Field(min_length=1)]
    observe: Literal["after", "before"] = "after"
    conditions: Annotated[list[str], Field(min_length=1), OneOrMore] | None = None


Overrides = Annotated[dict[str, dict[str, str] | None], Field(max_length=1000)]


class ModelFile(Schema):
    constants: dict[str, str] = Field(default_factory=dict)
    states: Annotated[dict[str, str], Field(min_length=1)]
    parameters: dict[str, ParameterEntry] = Field(default_factory=dict)
    networks: dict[str, NetworkEntry] = Field(default_factory=dict)
    expressions: dict[str, str] = Field(default_factory=dict)
    equations: dict[str, str]
    observables: Annotated[dict[str, str], Field(min_length=1)]
    conditions: Overrides = Field(default_factory=dict)
    equilibrate: Overrides = Field(default_factory=dict)
    inputs: dict[str, InputEntry] = Field(default_factory=dict)
    events: Annotated[list[EventEntry], Field(max_length=1000)] = Field(default_factory=list)

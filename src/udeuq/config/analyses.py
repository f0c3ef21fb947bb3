"""What a config may ask for beyond fits. See `docs/profiles.md` and `docs/analyses.md`."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from udeuq.config.document import Schema
from udeuq.config.fields import Count, MethodSettings, OneOrMore


def _distinct(names: list[str]) -> list[str]:
    for name in names:
        if names.count(name) > 1:
            raise ValueError(f"'{name}' is listed twice. Keep one.")
    return names


Names = Annotated[list[str], Field(min_length=1), OneOrMore, AfterValidator(_distinct)]


class Profile(MethodSettings):
    outside_identity = {"parameters"}

    parameters: Names
    level: Annotated[float, Field(ge=0.5, lt=1)] = 0.95
    starts: Annotated[Count, Field(le=256)] = 16
    steps: Count = 1000
    points: Annotated[Count, Field(le=1000)] = 40


class NewStates(Schema):
    states: Annotated[dict[str, str], Field(min_length=1)]
    count: Annotated[Count, Field(le=100_000)] = 100
    condition: str | None = None


class Comparison(Schema):
    kind: Literal["side_by_side", "error_against_noise", "umap"]
    problems: Names
    noise: str | None = None

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if len(self.problems) < 2:
            raise ValueError("a comparison needs two `problems` or more. Add one.")
        if self.kind == "side_by_side" and len(self.problems) > 6:
            raise ValueError("at most 6 `problems` fit side by side. Split the comparison.")
        if self.kind == "error_against_noise" and not self.noise:
            raise ValueError("add `noise`, the name of the truth models' constant that varies.")
        if self.kind != "error_against_noise" and self.noise:
            raise ValueError("`noise` is for the kind error_against_noise. Remove it.")
        return self

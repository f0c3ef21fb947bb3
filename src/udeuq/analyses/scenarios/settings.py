"""What a config may say of a scenario."""

from typing import Annotated, Any

from pydantic import Field, create_model

from udeuq.config.document import Schema

# `from` is a keyword of Python, so a class body could not declare it.
_FIELDS: dict[str, Any] = {
    "from": (str | None, None),
    "until": (str | None, None),
    "set": (Annotated[dict[str, str], Field(min_length=1)], ...),
}
ScenarioEntry: Any = create_model("ScenarioEntry", __base__=Schema, **_FIELDS)

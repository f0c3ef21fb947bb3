"""What the section `forecast` may say."""

from typing import Annotated

from pydantic import Field

from udeuq.config.document import Schema
from udeuq.config.fields import Count, OneOrMore, Positive

MAX_ORIGINS = 2000


class Forecast(Schema):
    origins: Annotated[list[str], Field(min_length=1, max_length=MAX_ORIGINS), OneOrMore] = ["last"]
    horizon: Positive
    every: Count = 1
    draws: Annotated[Count, Field(le=100_000)] = 2000

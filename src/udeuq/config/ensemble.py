"""What the section `ensemble` may say. `docs/ensemble.md` explains each key."""

from typing import Annotated, Literal

from pydantic import Field

from udeuq.config.document import Schema
from udeuq.config.fields import Count, CountOrAuto, MethodSettings, Natural, Positive, Share


class Adam(Schema):
    steps: Natural = 4000
    rate: Positive = 0.01


class Bfgs(Schema):
    steps: Natural = 1000


class Ensemble(MethodSettings):
    outside_identity = {"starts", "starts_per_shard", "threshold", "significance"}

    starts: Count = 256
    starts_per_shard: CountOrAuto = None
    scheme: Literal["multistart"] = "multistart"
    validation: Annotated[float, Field(ge=0, lt=1)] = 0.17
    adam: Adam = Adam()
    bfgs: Bfgs = Bfgs()
    weight_penalty: Annotated[float, Field(ge=0)] = 1e-5
    threshold: Literal["joint", "pointwise", "mean", "none"] = "joint"
    significance: Share = 0.05

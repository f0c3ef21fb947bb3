"""What the sections `nuts`, `tempering` and `vi` may say. `docs/methods.md` explains each key."""

from typing import Annotated, Literal

from pydantic import Field

from udeuq.config.fields import Count, MethodSettings, Positive, Share


class Nuts(MethodSettings):
    outside_identity = {"chains", "draws"}

    chains: Count = 4
    warmup: Count = 1000
    draws: Count = 1000
    metric: Literal["blend", "fisher", "diagonal"] = "blend"
    target_accept: Share = 0.8
    max_tree_depth: Annotated[Count, Field(le=20)] = 10

    def jobs(self) -> list[str]:
        return [f"chain-{i}.draws-{self.draws}" for i in range(self.chains)]


class Tempering(MethodSettings):
    outside_identity = {"chains", "rounds"}

    chains: Count = 2
    temperatures: Annotated[Count, Field(ge=2, le=1000)] = 12
    rounds: Annotated[Count, Field(ge=2, le=30)] = 10
    max_leapfrogs: Count = 64

    def jobs(self) -> list[str]:
        return [f"chain-{i}.rounds-{self.rounds}" for i in range(self.chains)]


class Vi(MethodSettings):
    outside_identity = {"restarts"}

    family: Literal["mean_field", "full_rank", "low_rank"] = "mean_field"
    rank: Count = 8
    restarts: Count = 3
    steps: Count = 5000
    samples: Count = 30
    rate: Positive = 0.02
    draws: Annotated[Count, Field(ge=100)] = 4000

    def jobs(self) -> list[str]:
        return [f"restart-{i}" for i in range(self.restarts)]

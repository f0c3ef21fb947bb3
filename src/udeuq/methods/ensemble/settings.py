"""What the section `ensemble` may say. `docs/guides/ensemble.md` explains each key."""

from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_serializer, model_validator

from udeuq.config.document import Schema
from udeuq.config.fields import Count, CountOrAuto, MethodSettings, Natural, Positive, Share

RULES = ("effective", "joint", "pointwise", "mean", "none")
# The range of n draws spans (n - 1)/(n + 1) of their distribution on average: 90% at about 20.
FEWEST_MEMBERS = 20
# The work of a second-order step grows with the cube of the first, and its memory with the second:
# the entries of the Jacobian.
MAX_UNKNOWNS, MAX_ENTRIES = 300, 250_000
# Only `multistart` reads these.
VALIDATED = {"validation", "weight_penalty"}
RECIPES: dict[str, dict[str, dict[str, float]]] = {
    "published": {"adam": {"steps": 4000, "rate": 0.01}, "bfgs": {"steps": 1000, "tolerance": 0}},
    "fast": {"adam": {"steps": 200, "rate": 0.01}, "bfgs": {"steps": 1000, "tolerance": 0.2}},
}
RECIPES["second_order"] = RECIPES["fast"] | {"marquardt": {}}  # a large model takes `fast`


def _rule_or_margin(value: Any) -> Any:
    try:
        if value in RULES:
            return value
        if 0 < float(value) < float("inf"):
            return float(value)
    except (TypeError, ValueError):
        pass
    raise ValueError(f"expected {', '.join(RULES)} or a positive margin in nats; found {value!r}.")


Threshold = Annotated[str | float, BeforeValidator(_rule_or_margin)]


class Adam(Schema):
    steps: Natural = 4000
    rate: Positive = 0.01


class Bfgs(Schema):
    steps: Natural = 1000
    tolerance: Annotated[float, Field(ge=0)] = 0


class Marquardt(Schema):
    steps: Natural = 200
    tolerance: Annotated[float, Field(ge=0)] = 0.5
    window: Literal["auto"] | bool = "auto"


class Ensemble(MethodSettings):
    outside_identity = {
        "starts",
        "starts_per_shard",
        "threshold",
        "significance",
        "recipe",
        "check",
    }

    starts: Count = 256
    starts_per_shard: CountOrAuto = None
    scheme: Literal["randomised", "multistart", "bootstrap"] = "randomised"
    recipe: Literal["published", "fast", "second_order"] = "published"
    validation: Annotated[float, Field(ge=0, lt=1)] = 0.17
    adam: Adam = Adam()
    bfgs: Bfgs = Bfgs()
    marquardt: Marquardt | None = None
    weight_penalty: Annotated[float, Field(ge=0)] = 1e-5
    threshold: Threshold = "joint"
    significance: Share = 0.05
    check: bool = True

    _notes: tuple[str, ...] = ()

    @property
    def notes(self) -> tuple[str, ...]:
        return self._notes

    def is_second_order(self, unknowns: int, observations: int) -> bool:
        return bool(self.marquardt) and unknowns <= min(MAX_UNKNOWNS, MAX_ENTRIES // observations)

    @model_serializer(mode="wrap")
    def _as_released(self, handler: Callable[[Self], dict[str, Any]]) -> dict[str, Any]:
        """The first-order recipes keep their identities, and so their shards."""
        return {k: x for k, x in handler(self).items() if k != "marquardt" or x is not None}

    @model_validator(mode="before")
    @classmethod
    def _defaults_of_scheme(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        filled = {"scheme": "multistart" if VALIDATED & given.keys() else "randomised"} | given
        if "marquardt" in given and filled.setdefault("recipe", "second_order") != "second_order":
            del filled["marquardt"]
        if filled["scheme"] != "multistart":
            # Its members are meant to differ from the best, so only gross misfits are cut.
            filled = {"recipe": "fast", "threshold": "effective", "significance": 1e-4} | filled
        for key, defaults in RECIPES.get(str(filled.get("recipe")), {}).items():
            if isinstance(own := filled.get(key, {}), dict):
                filled[key] = defaults | own
        return filled

    @model_validator(mode="wrap")
    @classmethod
    def _explain_scheme(cls, given: Any, handler: Callable[[Any], Self]) -> Self:
        found = handler(given)
        if isinstance(given, dict) and (keys := sorted(VALIDATED & given.keys())):
            named = " and ".join(f"ensemble.{key}" for key in keys)
            if "scheme" not in given:
                found._notes = (
                    f"Setting {named} selects the scheme `multistart`, which ignores the priors "
                    "and whose bands are less well calibrated than the default's. Write `scheme: "
                    "multistart` to confirm it; or remove the setting, and restrain a network by "
                    "its `prior`.",
                )
            elif found.scheme != "multistart":
                found._notes = (
                    f"The scheme `{found.scheme}` ignores {named}. Remove the setting, or choose "
                    "the scheme `multistart`.",
                )
        if isinstance(given, dict) and (unread := _unread(given, found)):
            found._notes += (unread,)
        return found

    @model_validator(mode="after")
    def _measurable(self) -> Self:
        if self.threshold == "effective" and self.scheme == "multistart":
            raise ValueError(
                "the threshold `effective` needs refits, which the scheme `multistart` does not "
                "make. Choose another threshold or scheme."
            )
        return self


def _unread(given: dict[str, Any], found: Ensemble) -> str:
    """Of the settings of an optimiser that the recipe does not run."""
    keys = sorted(given.keys() & ({"adam", "bfgs"} if found.marquardt else {"marquardt"}))
    named = " and ".join(f"ensemble.{key}" for key in keys)
    remedy = "Remove the setting, or choose another recipe."
    return named and f"The recipe `{found.recipe}` ignores {named}. {remedy}"

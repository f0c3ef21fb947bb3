"""What the section `ensemble` may say. `docs/reference/config.md` explains each key."""

from collections.abc import Callable, Iterator, Set
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from udeuq.config.document import Schema
from udeuq.config.fields import Count, CountOrAuto, MethodSettings, Natural, Positive, Share

RULES = ("effective", "joint", "pointwise", "mean", "none")
# The range of n draws spans (n - 1)/(n + 1) of their distribution on average: 90% at about 20.
FEWEST_MEMBERS = 20
# A search for one optimum is trusted once so many starts end within so many nats of the best.
FEWEST_REPEATS, SAME_OPTIMUM = 3, 0.1
# The work of a second-order step grows with the cube of the first, and its memory with the second:
# the entries of the Jacobian.
MAX_UNKNOWNS, MAX_ENTRIES = 300, 250_000
# Only `multistart` reads these.
VALIDATED = {"validation", "weight_penalty"}
MOST_GROWTH = 4  # by default, of the number of starts
# What differs from the fields' defaults, under the scheme `multistart` and the recipe `published`.
MULTISTART: dict[str, Any] = {"recipe": "published", "threshold": "joint", "significance": 0.05}
PUBLISHED = {"adam": {"steps": 4000}, "bfgs": {"tolerance": 0}}
OPTIMISERS = {"fast": {"adam", "bfgs"}, "second_order": {"marquardt"}}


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
    steps: Natural = 200
    rate: Positive = 0.01


class BfgsSettings(Schema):
    steps: Natural = 1000
    tolerance: Annotated[float, Field(ge=0)] = 0.2


class MarquardtSettings(Schema):
    steps: Natural = 200
    tolerance: Annotated[float, Field(ge=0)] = 0.5
    window: Literal["auto"] | bool = "auto"


class Ensemble(MethodSettings):
    outside_identity = {
        "starts",
        "max_starts",
        "starts_per_shard",
        "threshold",
        "significance",
        "check",
    }

    starts: Count = 256
    max_starts: CountOrAuto = None
    starts_per_shard: CountOrAuto = None
    scheme: Literal["randomised", "multistart", "bootstrap"] = "randomised"
    recipe: Literal["auto", "published", "fast", "second_order"] = "auto"
    validation: Annotated[float, Field(ge=0, lt=1)] = 0.17
    adam: Adam = Adam()
    bfgs: BfgsSettings = BfgsSettings()
    marquardt: MarquardtSettings = MarquardtSettings()
    weight_penalty: Annotated[float, Field(ge=0)] = 1e-5
    # Members are meant to differ from the best, so only gross misfits are cut.
    threshold: Threshold = "effective"
    significance: Share = 1e-4
    check: bool = True

    _notes: tuple[str, ...] = ()

    @property
    def notes(self) -> tuple[str, ...]:
        return self._notes

    def totals(self) -> list[int]:
        """Return the numbers of starts to try in turn, until enough are kept.

        Whoever asks for fewer starts than that wants a quick look, and by default gets no more.
        """
        growth = MOST_GROWTH if self.starts >= FEWEST_MEMBERS else 1
        totals, most = [self.starts], self.max_starts or growth * self.starts
        while totals[-1] < most:
            totals.append(min(2 * totals[-1], most))
        return totals

    def seeks_one_optimum(self, has_weights: bool) -> bool:
        """Return whether all starts maximise one likelihood, whose maximum is a point."""
        return self.scheme == "multistart" and not self.validation and not has_weights

    def is_second_order(self, unknowns: int, observations: int) -> bool:
        return self.recipe == "second_order" and is_small(unknowns, observations)

    @model_validator(mode="before")
    @classmethod
    def _defaults_of_scheme(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        if "scheme" not in given and (keys := sorted(VALIDATED & given.keys())):
            raise ValueError(
                f"only the scheme `multistart` reads {' and '.join(keys)}. Add `scheme: "
                "multistart`, which ignores the priors; or remove the setting."
            )
        filled = dict(MULTISTART) if given.get("scheme") == "multistart" else {}
        if "marquardt" in given:
            filled["recipe"] = "second_order"
        elif OPTIMISERS["fast"] & given.keys():
            filled.setdefault("recipe", "fast")
        filled |= given
        for key, defaults in PUBLISHED.items() if filled.get("recipe") == "published" else ():
            stated = filled.get(key, {})
            stated = stated.model_dump(exclude_unset=True) if isinstance(stated, Schema) else stated
            filled[key] = defaults | stated if isinstance(stated, dict) else stated
        return filled

    @model_validator(mode="wrap")
    @classmethod
    def _note_unread(cls, given: Any, handler: Callable[[Any], Self]) -> Self:
        """Note the settings that the scheme or the recipe ignores, which may be inherited."""
        settings = handler(given)
        if isinstance(given, dict):
            settings._notes = tuple(_unread(given.keys(), settings))
        return settings

    @model_validator(mode="after")
    def _measurable(self) -> Self:
        if self.threshold == "effective" and self.scheme == "multistart":
            raise ValueError(
                "the threshold `effective` needs refits, which the scheme `multistart` does not "
                "make. Choose another threshold or scheme."
            )
        if self.max_starts and self.max_starts < self.starts:
            raise ValueError("`max_starts` is less than `starts`. Raise it, or remove it.")
        return self


def is_small(unknowns: int, observations: int) -> bool:
    """Return whether the recipe `second_order` can take a problem of this size."""
    return unknowns <= min(MAX_UNKNOWNS, MAX_ENTRIES // observations)


def _unread(given: Set[str], settings: Ensemble) -> Iterator[str]:
    """Yield a note on the given keys that the scheme ignores, and one for the recipe."""
    other = {"auto": "", "second_order": "fast"}.get(settings.recipe, "second_order")
    ignored = {
        "scheme": VALIDATED if settings.scheme != "multistart" else set(),
        "recipe": OPTIMISERS.get(other, set()),
    }
    for choice, keys in ignored.items():
        if named := " and ".join(f"ensemble.{key}" for key in sorted(keys & given)):
            yield (
                f"The {choice} `{getattr(settings, choice)}` ignores {named}. Remove the setting, "
                f"or choose another {choice}."
            )

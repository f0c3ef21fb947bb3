"""What a config file may say. `docs/reference/config.md` explains each key."""

import re
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from udeuq.config.document import Schema
from udeuq.config.fields import Count, Names, Natural, OneOrMore, Positive, PositiveOrAuto


class Solver(Schema):
    engine: Literal["auto", "native", "cuda", "diffrax"] = "auto"
    rtol: Annotated[float, Field(ge=1e-14, lt=1)] = 1e-6
    atol: PositiveOrAuto = None
    max_steps: Count = 10_000
    max_step: Positive | None = None
    method: Literal["auto", "explicit", "implicit"] = "auto"
    tighten: bool = True

    @property
    def absolute(self) -> float:
        """`atol` as a number. A problem settles `auto` from the size of its states."""
        return self.atol or 1e-8


class TableFormat(Schema):
    """How a table was saved. Each key is needed only where the file leaves it in doubt."""

    separator: Literal["comma", "semicolon", "tab", "bar", "space"] | None = None
    decimal: Literal["point", "comma"] | None = None
    dates: Literal["day_first", "month_first", "year_first"] | None = None
    encoding: str | None = None
    sheet: str | None = None
    time_format: str | None = None
    comments: bool | None = None
    row_names: bool | None = None

    @field_validator("time_format")
    @classmethod
    def _known_format(cls, given: str | None) -> str | None:
        if given is None or given in ("number", "iso_week", "cdc_week"):
            return given
        try:
            read = datetime.strptime(datetime(2001, 2, 3, tzinfo=UTC).strftime(given), given)
        except (ValueError, re.error):
            read = datetime.min
        # Without a weekday, `strptime` ignores a week's number.
        if read.year != 2001 or (re.search("%[UW]", given) and read.month != 2):
            raise ValueError(
                'give number, iso_week, cdc_week, or a strptime format with a year, as "%d%m%Y".'
            )
        return given

    @model_validator(mode="after")
    def _known_encoding(self) -> Self:
        try:
            "a".encode(self.encoding or "utf-8")
        except (LookupError, ValueError):
            raise ValueError("unknown `encoding`. Name one such as cp1251 or shift_jis.") from None
        return self


class Holdout(Schema):
    after: str | None = None
    conditions: Annotated[list[str], OneOrMore] = Field(default_factory=list)

    @model_validator(mode="after")
    def _holds_some_out(self) -> Self:
        if self.after is None and not self.conditions:
            raise ValueError("this holds nothing out. Give `after`, `conditions` or both.")
        return self


class Data(TableFormat):
    file: str
    time: str | None = None
    origin: str | None = None
    condition: str | None = None
    holdout: Holdout | None = None
    columns: dict[str, str] = Field(default_factory=dict)
    impossible: Literal["refuse", "skip"] = "refuse"
    irregular: bool = False
    split: str | None = None
    constants: str | None = None
    vintage: str | None = None
    window: Positive | None = None
    # For event records, as NONMEM has them.
    dialect: Literal["nonmem", "nlmixr2", "monolix"] | None = None
    dvid: dict[str, Names] = Field(default_factory=dict)
    lloq: Positive | None = None
    ignore: Annotated[list[str], OneOrMore] = Field(default_factory=list)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.constants and not self.split:
            raise ValueError("`constants` has a row for each value of `split`. Add that key.")
        if self.window and self.origin:
            raise ValueError("with `window`, t = 0 is where the window starts. Remove `origin`.")
        return self


class Times(Schema):
    start: Annotated[float, Field(ge=0)] = 0
    stop: Positive
    count: Annotated[Count, Field(le=100_000)]
    endpoint: bool = True

    @model_validator(mode="after")
    def _forwards(self) -> Self:
        if self.stop <= self.start:
            raise ValueError("`stop` must be later than `start`.")
        return self


class Simulate(Schema):
    model: str
    seed: Natural = 1
    times: Times


class Predict(Schema):
    until: str | None = None
    draws: Count = 500
    scenarios: dict[str, dict[str, str]] = Field(default_factory=dict)
    against: dict[str, Annotated[list[str], OneOrMore]] = Field(default_factory=dict)


class Sections(Schema):
    """The sections that stand at the top level and may be overridden per problem."""

    solver: Solver = Solver()
    predict: Predict = Predict()
    # As `process.correlated_errors` in a model file, which a PEtab problem does not have.
    correlated_errors: Literal["auto", "none"] = "auto"


# The ensemble finds the starts, and hmc gives the exact posterior.
DEFAULT_METHODS = ("ensemble", "hmc")
# What is added to a problem's name for its two refits under `withdraw`.
REFITS = ("+withdrawn", "+placebo")
# And for its second fit, after it has failed the check `residuals`.
WIDER = "+correlated"


class Withdraw(Schema):
    start: str
    stop: str


class ProblemBase(Sections):
    """An entry under `problems`. `pipeline.config` adds a section per method and analysis."""

    model: str = ""
    petab: str = ""
    networks: dict[str, dict[str, Any]] = Field(default_factory=dict)
    data: Data | None = None
    simulate: Simulate | None = None
    withdraw: Withdraw | None = None
    methods: list[str] = [*DEFAULT_METHODS]

    @property
    def chose_methods(self) -> bool:
        """Whether the config lists `methods`, which the report then sets side by side."""
        return "methods" in self.model_fields_set

    @property
    def lacks_data(self) -> bool:
        """Whether there is nothing to fit, so that the problem is only designed under its prior."""
        return not (self.petab or self.data or self.simulate)

    def section(self, name: str) -> Any:
        """Return the settings of a method or an analysis."""
        return getattr(self, name)

    _chose_rtol: bool = True

    @property
    def chose_rtol(self) -> bool:
        """False if `solver.rtol` is the default of PEtab problems."""
        return self._chose_rtol

    @model_validator(mode="wrap")
    @classmethod
    def _petab_tolerances(cls, given: Any, handler: Callable[[Any], Self]) -> Self:
        """Tighten the default `rtol` for PEtab: its models are stiff, unscaled and sharp."""
        if given.get("petab") and isinstance(solver := given.get("solver", {}), dict):
            settings = handler(given | {"solver": {"rtol": 1e-7} | solver})
            settings._chose_rtol = "rtol" in solver
            return settings
        return handler(given)

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if self.petab:
            if self.model or self.data or self.simulate:
                raise ValueError("`petab` takes the place of `model`, `data` and `simulate`.")
        elif not self.model:
            raise ValueError("a model is required. Add `model:`, or `petab:` for a PEtab problem.")
        elif self.networks:
            raise ValueError("`networks` here is for `petab`. Move it to the model file.")
        elif (self.data and self.simulate) or (self.lacks_data and not getattr(self, "design", 0)):
            raise ValueError("give exactly one of `data` (a table) and `simulate` (a truth model).")
        if len(set(self.methods)) < len(self.methods):
            raise ValueError("a method is listed twice. Keep one.")
        return self

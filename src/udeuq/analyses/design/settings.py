"""What a config may say under `design`, and the checked task that it sets. Imports no JAX."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from udeuq.analyses.scenarios.settings import model_time
from udeuq.config.document import Document, Keys, Schema
from udeuq.config.fields import Count, Names
from udeuq.data.clock import PLAIN, Spelling
from udeuq.data.queries import increments
from udeuq.errors import InputError, suggest
from udeuq.model.conditions import require_covered
from udeuq.model.extrapolation import why_no_forecast
from udeuq.model.families.correlated import PREFIX
from udeuq.model.graph import ordered
from udeuq.model.parser import compact
from udeuq.model.scenarios import build_scenarios, input_files
from udeuq.model.symbolic import Model
from udeuq.problem.inputs import Inputs, simulated_times

FORMULAS = "formulas"
MOST_ADDED, MOST_CANDIDATES = 100, 20_000
MOST_FREE = 1000  # under the prior, where each has a slope of its own
BOUNDED = ("uniform", "loguniform")  # their information lies in edges, which no slope describes


class FeasibleTimes(Schema):
    """An even grid, or a list. Each time is on the table's clock, and may be a date."""

    start: str | None = None
    stop: str | None = None
    count: Annotated[Count, Field(le=MOST_CANDIDATES)] | None = None
    at: Annotated[list[str], Field(min_length=1, max_length=MOST_CANDIDATES)] | None = None

    @model_validator(mode="before")
    @classmethod
    def _listed(cls, given: Any) -> Any:
        if isinstance(given, str | list):
            return {"at": [given] if isinstance(given, str) else given}
        return given

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        grid = (self.start, self.stop, self.count)
        if any(grid) if self.at else not all(grid[1:]):
            raise ValueError("give `stop` and `count` for an even grid, or else a list of times.")
        return self

    def on_clock(self, origin: str = "0", spelling: Spelling = PLAIN) -> np.ndarray:
        """Return the distinct times in order, as model time."""
        texts = self.at or [self.start or origin, self.stop or ""]
        times = np.array([model_time(x, origin, spelling) for x in texts])
        if times.min() < 0:
            raise InputError(f"a time is before the origin, {origin}. Give later times.")
        if self.count:
            if times[1] <= times[0]:
                raise InputError("`stop` must be later than `start`.")
            times = np.linspace(times[0], times[1], self.count)
        return np.unique([float(f"{x:.13g}") for x in times])


class DesignSettings(Schema):
    times: FeasibleTimes
    target: Names | None = None
    add: Annotated[Count, Field(le=MOST_ADDED)] = 5
    observables: Names | None = None
    conditions: dict[str, dict[str, str]] = Field(default_factory=dict)
    among: Names | None = None
    repeats: Count | None = None


class Places(NamedTuple):
    """Candidate measurements, in order of observable, condition and time."""

    observable: np.ndarray  # an index into the model's observables
    condition: np.ndarray  # an index into the brief's conditions
    time: np.ndarray

    def take(self, index: Any) -> "Places":
        return Places(*(x[index] for x in self))

    @property
    def series(self) -> np.ndarray:
        """A number for each candidate that only its observable and condition share."""
        return np.asarray(self.observable * (self.condition.max() + 1) + self.condition)


class DesignBrief(NamedTuple):
    """The section `design`, checked against the model."""

    target: list[str]  # scalars and outputs of learned terms; or FORMULAS alone
    add: int
    repeats: int  # the most measurements of one candidate
    places: Places
    conditions: list[str]  # the model's, and then the further ones
    further: Mapping[str, Mapping[str, str]]


def read_times(inputs: Inputs, document: Document) -> np.ndarray:
    """Return the feasible times, as model time."""
    rows, times = inputs.observations, inputs.settings.section("design").times
    with document.at(("problems", inputs.name, "design", "times")):
        return np.asarray(times.on_clock(rows.origin, rows.spelling) if rows else times.on_clock())


def read_brief(
    inputs: Inputs, document: Document, times: np.ndarray, name: str = ""
) -> DesignBrief:
    """Return the checked task. `name` is the config's for the problem, if that is another."""
    settings, model = inputs.settings.section("design"), inputs.model
    keys: Keys = ("problems", name or inputs.name, "design")
    with document.at((*keys, "target")):
        target = _target(inputs, settings.target)
    with document.at((*keys, "conditions")):
        if input_files(model, settings.conditions):
            raise InputError("these cannot have new `inputs`. Set only constants and states.")
        conditions = inputs.conditions
        conditions |= build_scenarios(model, inputs.conditions, settings.conditions, {})
    with document.at((*keys, "among")):
        among = _positions(settings.among, list(conditions), "condition")
    with document.at((*keys, "observables")):
        observed = _positions(settings.observables, list(model.observables), "observable")
        for i in observed:
            _require_measurable(model, list(model.observables)[i])
    with document.at((*keys, "times")):
        require_covered(conditions, float(times[-1]))
        if not inputs.settings.lacks_data:
            rows = inputs.observations
            last = float((rows.time if rows else simulated_times(inputs.settings.simulate)).max())
            if times[-1] > last and (reason := why_no_forecast(model, last)):
                raise InputError(reason)
        if (size := len(observed) * len(among) * len(times)) > MOST_CANDIDATES:
            raise InputError(
                f"times, observables and conditions make {size:,} candidates; the limit is "
                f"{MOST_CANDIDATES:,}. Give fewer times, or list `observables` or `among`."
            )
    if settings.add > size * (repeats := settings.repeats or settings.add):
        raise document.error(
            (*keys, "add"),
            f"`repeats` allows only {size * repeats} measurements. Add fewer, or give more times.",
        )
    if inputs.settings.lacks_data and model.dim > MOST_FREE:
        raise document.error(
            keys,
            f"{model.dim:,} free values; the limit for a design under the prior is "
            f"{MOST_FREE:,}. Use fewer units.",
        )
    places = Places(*(x.ravel() for x in np.meshgrid(observed, among, times, indexing="ij")))
    return DesignBrief(target, settings.add, repeats, places, list(conditions), settings.conditions)


def _target(inputs: Inputs, given: Sequence[str] | None) -> list[str]:
    model = inputs.model
    if given and FORMULAS in given:
        if len(given) > 1:
            raise InputError("`formulas` is a target by itself. Remove the others.")
        if not inputs.settings.section(FORMULAS):
            raise InputError("the rival formulas come from the section `formulas`. Add that.")
        return [FORMULAS]
    parameters = [*model.parameters, *model.subjects.variations]
    if not given:
        own = {x for name in model.learned_terms for x in term_parameters(model, name)}
        return [*(x for x in parameters if x not in own), *_outputs(model, model.learned_terms)]
    derived = [k for k, x in model.expressions.items() if x.static and x.uses - {"constant"}]
    known, target = [*parameters, *derived, *_outputs(model, model.learned_terms)], []
    for name in map(compact, given):
        found = _outputs(model, [name] if name in model.learned_terms else []) or _named(
            name, known
        )
        if not found:
            raise InputError(
                f"'{name}' is no parameter, learned term, or expression of parameters. "
                f"{suggest(name, [*known, FORMULAS])}"
            )
        target += found
    return list(dict.fromkeys(target))


def term_parameters(model: Model, term: str) -> list[str]:
    """Return the hyperparameters that a learned term brought."""
    read = {x.label for x in ordered(model.terms[term].outputs) if x.op == "parameter"}
    return [x for x in model.hyperparameters if x in read]


def _outputs(model: Model, terms: Iterable[str]) -> list[str]:
    """Return the names of the outputs of these terms, other than those with fixed weights."""
    roots = {x for name in terms if model.terms[name].size for x in model.terms[name].outputs}
    return [name for name, x in model.outputs.items() if x in roots]


def _named(name: str, known: Sequence[str]) -> list[str]:
    """Return the name, or all the entries that it has under an index."""
    return [x for x in known if name in (x, x.partition("[")[0])]


def _positions(given: Sequence[str] | None, known: list[str], noun: str) -> list[int]:
    found = set(known) if given is None else set()
    for name in given or ():
        if not (entries := _named(name, known) or _named(compact(name), known)):
            raise InputError(f"'{name}' is no {noun}. {suggest(name, known)}")
        found.update(entries)
    return [i for i, x in enumerate(known) if x in found]


def _require_measurable(model: Model, name: str) -> None:
    if (family := model.observables[name].family.removeprefix(PREFIX)) in BOUNDED:
        raise InputError(
            f"design does not support {family} noise. Give {name} another distribution, or list "
            "only the other observables."
        )
    if any(not x.args[1:] for x in increments(model, name)):
        raise InputError(
            f"{name} counts from its previous row, which a new measurement does not have. Give "
            "its `increment` a window, as in increment(C, 7)."
        )

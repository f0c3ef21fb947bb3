"""Reading and checking all that a problem is made from. Imports no JAX."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from udeuq.config.document import Document
from udeuq.config.resolved import Config
from udeuq.config.settings import REFITS, ProblemBase, Simulate, Solver
from udeuq.data.clock import PLAIN, elapsed, to_moment
from udeuq.data.holdout import fitted_inputs, hold_out, rows_after, rows_of_conditions
from udeuq.data.new_inputs import read_new_inputs
from udeuq.data.observations import Observations, collect
from udeuq.data.queries import shortfall
from udeuq.data.row_inputs import require_at_rows
from udeuq.data.row_times import OriginError
from udeuq.data.series import Series, SeriesConstants, read_series
from udeuq.data.subjects import read_subjects
from udeuq.data.tables.table import Table
from udeuq.errors import InputError, suggest
from udeuq.indices import read_model_document
from udeuq.model.against import read_against
from udeuq.model.conditions import Condition, Knots, require_covered
from udeuq.model.correlated import SIZE, TIME
from udeuq.model.extrapolation import why_no_forecast
from udeuq.model.load import build_model, with_facts
from udeuq.model.scenarios import build_scenarios, input_files
from udeuq.model.symbolic import Model
from udeuq.petab.load import load_petab
from udeuq.problem.data_facts import scale_to_data, scaled
from udeuq.problem.process.support import require_filters, require_supported, with_fewer_starts
from udeuq.problem.scales import observed_scale, smallest_scale
from udeuq.problem.scaling.simulated import rough_data
from udeuq.problem.tolerances import SCIML_RTOL, require_few_steps, settle_solver
from udeuq.problem.window import read_window, withdraw
from udeuq.runtime.work import digest

# Raise this when a change to the code changes results, so that old shards are not mixed with new.
ALGORITHM_VERSION = 8
# Fields of `Observations` that no job gets, and those that only describe the rows. Any other is
# frozen, and is part of the identity of each fit.
AS_READ, DESCRIPTIVE = ("spelling", "tally"), ("origin", "source", "notes")
NEEDS_DATA = "this needs data, and the problem has none. Remove it, or add `data` or `simulate`."


@dataclass(frozen=True)
class Inputs:
    """All that a problem is made from: its settings, its model, and its data or their truth."""

    name: str
    seed: int
    settings: ProblemBase
    model: Model
    observations: Observations | None  # None if they are yet to be simulated; empty without data
    truth: Model | None
    until: float
    held_out: Observations | None = None  # scored, not fitted
    window: tuple[float, ...] = ()  # the first and last time withdrawn, if any
    # By entry of `predict.scenarios`, the series that it gives for some inputs.
    new_inputs: dict[str, dict[str, Knots]] = field(default_factory=dict)

    @property
    def conditions(self) -> dict[str, Condition]:
        """The model's conditions, each with its measured inputs."""
        covariates = self.observations.covariates if self.observations else ()
        return {
            label: replace(condition, covariates={**condition.covariates, **covariates[i]})
            if covariates
            else condition
            for i, (label, condition) in enumerate(self.model.conditions.items())
        }

    def scenarios(self) -> dict[str, Condition]:
        entries = self.settings.predict.scenarios
        return build_scenarios(self.model, self.conditions, entries, self.new_inputs)

    @cached_property
    def scale(self) -> float:
        """The smallest size of a state or an observable that the solver must resolve."""
        rows, simulate = self.observations, self.settings.simulate
        last = rows.time.max() if rows else simulate.times.stop if simulate else self.until
        states = smallest_scale(self.model, list(self.conditions.values()), last or 1.0)
        return min(states, observed_scale(self.model, rows)) if rows else states

    @property
    def has_sciml_tolerance(self) -> bool:
        return not self.settings.chose_rtol and any(x.given for x in self.model.networks.values())

    @property
    def solver(self) -> Solver:
        solver = settle_solver(self.settings, self.scale, self.until)
        return solver.model_copy(update={"rtol": SCIML_RTOL} if self.has_sciml_tolerance else {})

    @property
    def posterior(self) -> str:
        """Return a hash of the model and the data that it is fitted to."""
        if (rows := self.observations) is not None:
            data: list[Any] = [row_fields(rows, *DESCRIPTIVE) | {"covariates": fitted_inputs(rows)}]
        else:
            assert self.truth and self.settings.simulate
            data = [self.truth.canonical, self.settings.simulate.model_dump(exclude={"model"})]
        return digest(ALGORITHM_VERSION, self.model.canonical, data, () if rows else self.window)

    @property
    def identity(self) -> str:
        """Return a hash of `posterior` and of all that decides how it is solved."""
        # Less the steps that `max_step` forces, which depend on how far one predicts.
        solver = self.solver.model_dump() | {"max_steps": self.settings.solver.max_steps}
        return digest(self.posterior, solver, dict(self.model.nominal))


def row_fields(rows: Observations, *left_out: str) -> dict[str, Any]:
    """Return the fields of the rows that a job gets, by name."""
    return {name: x for name, x in vars(rows).items() if name not in (*AS_READ, *left_out)}


def simulated_times(settings: Simulate | None) -> np.ndarray:
    assert settings
    times = settings.times
    return np.linspace(times.start, times.stop, times.count, endpoint=times.endpoint)


def require_data(inputs: Inputs, caller: str) -> None:
    """Refuse a problem that is only designed under its prior."""
    if inputs.settings.lacks_data:
        raise InputError(f"{caller}: the problem {inputs.name} has no data. Give it some.")


class Source(NamedTuple):
    """A problem's files, before any rows are chosen."""

    document: Document  # of the model
    series: Series
    constants: dict[str, float]  # from `data.constants`


class CommonFiles(NamedTuple):
    """What all parts of a problem are read from."""

    document: Document  # of the model
    model: Model
    tables: dict[str, Table]  # by value of `data.split`
    constants: SeriesConstants | None


def read_source(config: Config, name: str) -> Source:
    """Return the model's document and the table, as read with that model and its subjects."""
    if name in config.sources:
        return config.sources[name]
    data, (whole, label) = config.problem(name).data, config.whole(name)
    assert data
    files = config.common.get(whole) or _read_files(config, name)
    if label:
        config.common[whole] = files
    document, model, tables, constants = files
    if label not in tables:
        raise InputError(f"{data.file}: the rows of '{label}' have gone. Run again.")
    try:
        series = Series(tables[label], data, model, label)
        if model.subjects:
            subjects = read_subjects(series.table, series.settings, model)
            series.model = with_facts(document, model, subjects=subjects)
    except OriginError as failure:
        raise config.document.error(("problems", name, "data", "origin"), str(failure)) from None
    return Source(document, series, constants.of(label) if constants else {})


def _read_files(config: Config, name: str) -> CommonFiles:
    settings, keys = config.problem(name), ("problems", name)
    document = read_model_document(config.file(settings.model, (*keys, "model")))
    model, data = build_model(document), settings.data
    assert data
    named = [*model.observables, *model.subjects.covariates]
    for observable in data.columns:
        if all(observable not in (x, x.partition("[")[0]) for x in named):
            raise config.document.error(
                (*keys, "data", "columns", observable),
                f"the model has no such observable. {suggest(observable, named)}",
            )
    tables = read_series(config.file(data.file, (*keys, "data", "file")), data, model)
    if not data.constants:
        return CommonFiles(document, model, tables, None)
    path = config.file(data.constants, (*keys, "data", "constants"))
    return CommonFiles(document, model, tables, SeriesConstants(path, data, model))


def read_inputs(config: Config, name: str) -> Inputs:
    """Return a problem's checked inputs, from the user's files."""
    settings, keys = config.problem(name), ("problems", name)
    read = _from_petab if settings.petab else _from_table if settings.data else _from_truth
    inputs = (_without_data if settings.lacks_data else read)(config, name)
    model, observations = inputs.model, inputs.observations
    origin, spelling = (
        (observations.origin, observations.spelling) if observations else ("0", PLAIN)
    )
    last = float(observations.time.max()) if observations else inputs.until
    if settings.predict.until:
        with config.document.at((*keys, "predict", "until")):
            until = elapsed(to_moment(origin), to_moment(settings.predict.until, spelling))
            if until < inputs.until:
                raise InputError("this is before the last observation. Give a later time.")
        inputs = replace(inputs, until=until)
    with config.document.at(keys):
        require_supported(model, settings, observations)
        inputs = _within_reach(replace(inputs, settings=with_fewer_starts(model, settings)), last)
    with config.document.at((*keys, "data")):
        require_covered(inputs.conditions, inputs.until)
    with config.document.at((*keys, "ensemble", "scheme")):
        require_sound_scheme(inputs)
    with config.document.at((*keys, "solver", "max_step")):
        require_few_steps(settings.solver, inputs.until)
    for label, file in input_files(model, settings.predict.scenarios).items():
        path = config.file(file, at := (*keys, "predict", "scenarios", label, "inputs"))
        with config.document.at(at):
            series = read_new_inputs(path, settings.data, model, origin)
        inputs = replace(inputs, new_inputs=inputs.new_inputs | {label: series})
    with config.document.at((*keys, "predict", "scenarios")):
        require_covered(inputs.conditions | inputs.scenarios(), inputs.until)
    with config.document.at((*keys, "predict", "against")):
        read_against(model, settings.predict.against)
    if settings.withdraw:
        fitted = [
            observations.time[observations.rows(i)]
            if observations
            else simulated_times(settings.simulate)
            for i in range(len(model.observables))
        ]
        with config.document.at((*keys, "withdraw")):
            window = read_window(settings.withdraw, origin, spelling, model, fitted)
        if name.endswith(REFITS[0]) and not config.refits(name):
            observations = observations and withdraw(observations, window)
            inputs = replace(inputs, observations=observations, window=window)
    return inputs


def _from_petab(config: Config, name: str) -> Inputs:
    settings, keys = config.problem(name), ("problems", name)
    assert settings.petab
    path = config.file(settings.petab, (*keys, "petab"))
    model, rows = load_petab(path, settings.networks, config.document, keys, scaled)
    # Steady-state measurements alone are all at t = 0, and a figure needs some width.
    return Inputs(name, config.seed, settings, model, rows, None, float(rows.time.max()) or 1.0)


def _from_table(config: Config, name: str) -> Inputs:
    settings, keys = config.problem(name), ("problems", name, "data")
    document, series, constants = read_source(config, name)
    try:
        rows, held_out = series.known(), None
    except OriginError as failure:
        raise config.document.error((*keys, "origin"), str(failure)) from None
    last = float(rows.time.max())
    with config.document.at(keys):
        require_at_rows(series.model, rows)
    if holdout := settings.data and settings.data.holdout:
        with config.document.at(at := (*keys, "holdout", "conditions")):
            hidden = rows_of_conditions(rows, holdout.conditions, series.model)
        if holdout.after is not None:
            with config.document.at(at := (*keys, "holdout", "after")):
                after = to_moment(holdout.after, rows.spelling)
                hidden |= rows_after(rows, elapsed(to_moment(rows.origin), after))
        with config.document.at(at):
            rows, held_out = hold_out(rows, hidden, series.model)
    model = scale_to_data(document, series.model, rows, constants)
    return Inputs(name, config.seed, settings, model, rows, None, last, held_out)


def _from_truth(config: Config, name: str) -> Inputs:
    settings, keys = config.problem(name), ("problems", name)
    assert settings.simulate
    times = simulated_times(settings.simulate)
    files = {("model",): settings.model, ("simulate", "model"): settings.simulate.model}
    documents = [read_model_document(config.file(x, (*keys, *at))) for at, x in files.items()]
    # Rows of no observable: they give only their times.
    design = collect({"observable": -1, "time": times, "value": 0 * times}, "0", "")
    model, truth = map(build_model, documents)
    truth = truth if truth.dim else scale_to_data(documents[1], truth, design, {})
    with config.document.at((*keys, "simulate")):
        for document, each in zip(documents, (model, truth), strict=True):
            _require_listed(document, each)
        _check_truth(model, truth, times)
        require_filters(truth)
    if model.correlated or any(x.follows_data for x in model.terms.values()):
        design = rough_data(model, truth, times, settings.simulate.seed)
    model = scale_to_data(documents[0], model, design, {})
    return Inputs(name, config.seed, settings, model, None, truth, float(times.max()))


def _without_data(config: Config, name: str) -> Inputs:
    """Return a problem that has no rows. The feasible times of its design stand in for theirs."""
    settings, keys = config.problem(name), ("problems", name)
    with config.document.at((*keys, "design", "times")):
        times = settings.section("design").times.on_clock()
    for key in ("withdraw", "methods"):
        if key in settings.model_fields_set:
            raise config.document.error((*keys, key), NEEDS_DATA)
    document = read_model_document(config.file(settings.model, (*keys, "model")))
    model, until = build_model(document), float(times[-1]) or 1.0
    with config.document.at((*keys, "model")):
        _require_listed(document, model)
        _require_own_priors(document, model)
    times = np.union1d(times, until)
    timed = collect({"observable": -1, "time": times, "value": 0 * times}, "0", "none")
    model = scale_to_data(document, model, timed, {})
    return Inputs(name, config.seed, settings, model, timed.subset(slice(0)), None, until)


def _require_own_priors(document: Document, model: Model) -> None:
    """Check that a model without data takes nothing from them, other than their times."""
    if model.inputs:
        raise InputError("an input is read from a table. Write it as an expression of t instead.")
    for name, term in model.terms.items():
        if term.outputs_to_size or (term.needs_ranges and model.states_in(term.inputs)):
            keys = (
                "`weight_prior`" if name in model.networks else "`level`, `amplitude` and `range`"
            )
            raise InputError(
                f"the prior of {name} is scaled to the data, and there are none. Give its {keys}."
            )
    for name in model.parameters:
        is_added = model.correlated and name not in (document.data.get("parameters") or ())
        if is_added and name.endswith((SIZE, TIME)):
            raise InputError(
                f"the prior of {name} is scaled to the data, and there are none. Declare it as a "
                "parameter or a constant."
            )


def _within_reach(inputs: Inputs, last: float) -> Inputs:
    """Return the inputs with nothing to predict after `last`, if the model cannot forecast."""
    model, settings = inputs.model, inputs.settings
    if not (reason := why_no_forecast(model, last)):
        return inputs
    if settings.section("forecast") or (inputs.held_out and inputs.held_out.time.max() > last):
        raise InputError(reason)
    if inputs.until <= last:
        return inputs
    if settings.section("scenarios"):
        raise InputError(reason)
    return replace(inputs, model=replace(model, notes=(*model.notes, reason)), until=last)


def require_sound_scheme(inputs: Inputs) -> None:
    """Check that a spread between subjects is left to `randomised`: an optimum inflates it."""
    settings = inputs.settings
    if "ensemble" in settings.methods and inputs.model.subjects.estimates_spread:
        scheme = settings.section("ensemble").scheme
        if scheme != "randomised":
            raise InputError(
                f"the scheme `{scheme}` cannot estimate the spread between subjects. Use the "
                "scheme `randomised`, or the method hmc."
            )


def _require_listed(document: Document, model: Model) -> None:
    """Check that the file lists its subjects, since simulated ones have no table to come from."""
    if not model.subjects:
        return
    if model.subjects.compartments:
        raise InputError("`doses` are read from a table. Write them as `events` instead.")
    listed = document.data.get("conditions") or {}
    complete = all(
        x in (values or ()) for values in listed.values() for x in model.subjects.covariates
    )
    if not listed or not complete:
        raise InputError(
            f"no table gives the subjects of {document.path.name}. List each under its "
            "`conditions`, with a value for every covariate."
        )


def _check_truth(model: Model, truth: Model, times: np.ndarray) -> None:
    if truth.dim:
        raise InputError(
            "a truth model has no parameters or networks. Give "
            f"{next(iter([*truth.parameters, *truth.terms]))} a value in `constants` or "
            "`expressions`."
        )
    if model.inputs or truth.inputs:
        raise InputError("an input is read from a table. Write it as an expression of t instead.")
    for label in model.conditions:
        if label not in truth.conditions:
            raise InputError(f"the truth model lacks the condition {label}. Add it there.")
    for name in model.observables:
        if name not in truth.observables:
            raise InputError(f"the truth model lacks the observable {name}. Add it there.")
    for each in (model, truth):
        for name in each.observables:
            if missing := shortfall(each, name, times):
                raise InputError(
                    f"the first `increment` of {name} has a window that is empty or starts before "
                    f"t = 0. Set `times.start` to {times[0] + missing:g}."
                )

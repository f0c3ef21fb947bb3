"""From checked inputs to a system that can be solved, its observations, and a method's target."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import jax.numpy as jnp
import numpy as np

from udeuq.config.settings import Solver
from udeuq.data.observations import Observations, check_support, collect
from udeuq.data.queries import observed_query
from udeuq.engines.choose import choose_engine
from udeuq.engines.particles.system import stochastic_system
from udeuq.engines.system import System
from udeuq.engines.timeline import TOO_MANY_STEPS, is_forced
from udeuq.errors import InputError, suggest
from udeuq.inference.target import Dependence, Target
from udeuq.model.conditions import Condition
from udeuq.model.evaluate import Values
from udeuq.model.prior import (
    dependent_scores,
    log_prior,
    marginal_quantiles,
    prior_quantiles,
    spread_quantiles,
    start_quantiles,
)
from udeuq.model.symbolic import Model
from udeuq.problem import arguments  # noqa: F401 (it registers them)
from udeuq.problem.accuracy import reference_step, with_step
from udeuq.problem.correlated.simulation import gaps_before, sample_series
from udeuq.problem.hmc_structure import ProblemStructure
from udeuq.problem.inputs import Inputs, simulated_times
from udeuq.problem.interweaving import interweaving
from udeuq.problem.likelihood import log_likelihood, log_likelihood_terms, pointwise_log_likelihood
from udeuq.problem.noise import build_noise
from udeuq.problem.process.gaussian import smooth_system
from udeuq.problem.scales import smallest_scale
from udeuq.problem.scoring import ProblemScoring
from udeuq.problem.tolerances import LEAST_ATOL
from udeuq.problem.window import withdraw
from udeuq.runtime.streams import stream

ENGINES = ("auto", "native", "cuda", "diffrax")


def assemble(
    inputs: Inputs, engine: str | None = None, given: Mapping[str, float] | None = None
) -> tuple[System, Observations]:
    """Return the system and its observations, which are simulated if there are none.

    `given` are the parameter values at which it must solve, if not the central ones.
    """
    if engine is not None and engine not in ENGINES:
        raise InputError(f"there is no engine called '{engine}'. {suggest(engine, ENGINES)}")
    engine = engine or inputs.settings.solver.engine
    if (observations := inputs.observations) is None:
        observations = withdraw(simulate(inputs, engine), inputs.window)
    system = build_system(inputs, observations, engine=engine)
    # The native engine notices stiffness fit by fit. For diffrax, one trial decides for all.
    # It is not under jit, where XLA would spend minutes evaluating it as a constant.
    undecided = system.engine.name == "diffrax" and system.engine.solver.method == "auto"
    undecided &= bool(observations) and not system.model.process
    if (
        undecided
        and log_likelihood_terms(system, observations, central_values(system, given))[1]
        == TOO_MANY_STEPS
    ):
        stiff = build_system(inputs, observations, engine="diffrax", method="implicit")
        system = replace(stiff, engine=replace(stiff.engine, fallback=system.engine.fallback))
    return system, observations


def build_system(inputs: Inputs, rows: Observations, **changes: str | float) -> System:
    """Return a problem's system. With process noise, its paths are drawn given the `rows`."""
    model, solver = inputs.model, inputs.solver.model_copy(update=changes)
    if model.process:
        return stochastic_system(model, solver, inputs.conditions, rows)
    return System(model, choose_engine(model, solver), inputs.conditions)


def central_values(system: System, given: Mapping[str, float] | None = None) -> Values:
    """Return each parameter as given, or else nominal or at its median; and nominal weights."""
    values = system.values(jnp.asarray(central_point(system.model)))
    named = {name: jnp.asarray(x) for name, x in {**system.model.nominal, **(given or {})}.items()}
    return values._replace(parameters={**values.parameters, **named})


def central_point(model: Model, given: Mapping[str, float] | None = None) -> np.ndarray:
    """Return the free vector `[dim]` of `central_values`."""
    u, named = np.zeros(model.dim), {**model.nominal, **(given or {})}
    for i, (name, x) in enumerate(model.parameters.items()):
        u[i] = x.transform.unconstrain(named[name]) if name in named else x.free_quantile(0.5)
    for name, where in model.weight_slices.items():
        u[where] = model.terms[name].nominal
    return u


def build_target(system: System, observations: Observations) -> Target:
    """Return the posterior in the form that methods take, which knows no ODE."""
    system = smooth_system(system, observations)
    model = system.model
    is_scale, is_scaled, is_level = np.zeros((3, model.dim), bool)
    for name, term in model.terms.items():
        is_scaled[model.weight_slices[name]] = name not in model.networks
        is_scale[[list(model.parameters).index(x) for x in term.scales]] = True
    levels = {f"{name}_level" for name in model.outputs}
    is_level[: len(model.parameters)] = [x in levels for x in model.parameters]
    return Target(
        dim=model.dim,
        log_likelihood=partial(log_likelihood, system, observations),
        log_prior=partial(log_prior, model),
        pointwise=partial(pointwise_log_likelihood, system, observations),
        term_times=observations.time,
        is_weight=np.arange(model.dim) >= len(model.parameters),
        prior_quantiles=partial(prior_quantiles, model),
        start_quantiles=partial(start_quantiles, model),
        spread_quantiles=partial(spread_quantiles, model, float(observations.time.max())),
        noise=build_noise(system, observations),
        structure=ProblemStructure(system, observations),
        is_scale=is_scale,
        is_scaled=is_scaled,
        is_level=is_level,
        interweaving=interweaving(system),
        scoring=ProblemScoring(system, observations, np.arange(model.dim)),
        dependence=_dependence(model),
    )


def _dependence(model: Model) -> Dependence | None:
    if not (priors := model.dependent_priors):
        return None
    names = {*priors, *(x.label for prior in priors.values() for x in prior.parents)}
    coupled = np.flatnonzero([name in names for name in model.parameters])
    return Dependence(coupled, partial(marginal_quantiles, model), partial(dependent_scores, model))


def truth_system(inputs: Inputs, engine: str) -> System:
    """Return the truth, solved so tightly that the data do not depend on the fit's solver."""
    assert inputs.truth
    conditions = {label: inputs.truth.conditions[label] for label in inputs.model.conditions}
    if inputs.truth.process:
        return _stochastic_truth(inputs, conditions, engine)
    scale = smallest_scale(inputs.truth, list(conditions.values()), inputs.until)
    atol = max(min(1e-14, 1e-8 * scale), LEAST_ATOL)
    given = {"engine": engine, "max_step": inputs.settings.solver.max_step}
    tight = Solver.model_validate({"rtol": 1e-11, "atol": atol, "max_steps": 1_000_000} | given)
    system = System(inputs.truth, choose_engine(inputs.truth, tight), conditions)
    if is_forced(inputs.truth):  # no tolerance keeps a step from passing over a pulse
        assert inputs.settings.simulate
        last = inputs.settings.simulate.times.stop
        return with_step(system, reference_step(system, last), inputs.until)
    return system


def _stochastic_truth(inputs: Inputs, conditions: Mapping[str, Condition], engine: str) -> System:
    """Return the truth as one free path for each condition, which `simulate.seed` chooses."""
    settings = inputs.settings.simulate
    assert inputs.truth and settings
    times, shape = simulated_times(settings), (len(inputs.truth.observables), len(conditions))
    observable, condition, row = np.indices((*shape, len(times))).reshape(3, -1)
    design = {
        "observable": observable,
        "condition": condition,
        "time": times[row],
        "value": 0 * row,
    }
    solver = Solver.model_validate({"engine": "auto" if engine == "cuda" else engine})
    system = stochastic_system(inputs.truth, solver, conditions, collect(design, "0", ""))
    return replace(system.unconditioned(), salt=settings.seed)


def simulate(inputs: Inputs, engine: str) -> Observations:
    """Return observations drawn from the truth model."""
    settings, system = inputs.settings.simulate, truth_system(inputs, engine)
    assert settings
    times, count, values = simulated_times(settings), len(system.conditions), []
    design = {"time": np.tile(times, count), "condition": np.repeat(np.arange(count), len(times))}
    rows, names = (
        collect({**design, "value": 0 * design["time"]}, "0", ""),
        inputs.model.observables,
    )
    queries = [observed_query(system.model, name, rows) for name in names]
    answers, _ = system.answer(system.values(jnp.zeros(0)), queries)
    for name, args in zip(names, answers, strict=True):
        family, rng = system.model.observables[name].family, stream(settings.seed, "simulate", name)
        values.append(sample_series(family, list(map(np.asarray, args)), gaps_before(rows), rng))
        try:
            for time, value in zip(rows.time, values[-1], strict=True):
                if not np.isfinite(value):
                    raise InputError(f"undefined at t = {time:g}. Check the truth's equations.")
                check_support(inputs.model, name, value)
        except InputError as failure:
            raise InputError(f"{settings.model}, simulated {name}: {failure}") from None
    columns = {key: np.tile(column, len(names)) for key, column in design.items()}
    columns["observable"] = np.repeat(np.arange(len(names)), len(rows))
    source = (
        f"simulated from {Path(settings.model).name} with seed {settings.seed}: "
        f"{len(rows) * len(names)} observations"
    )
    return collect({**columns, "value": np.concatenate(values)}, "0", source)

"""From checked inputs to a problem."""

from functools import partial
from pathlib import Path

import jax.numpy as jnp
import numpy as np

from udeuq.config.load import load_config
from udeuq.config.settings import Solver
from udeuq.data.observations import Observations, check_support, collect, window_starts
from udeuq.engines.choose import choose_engine
from udeuq.engines.system import System
from udeuq.errors import InputError, suggest
from udeuq.inference.target import Target
from udeuq.model.distributions import sample
from udeuq.model.prior import prior_quantiles, start_quantiles
from udeuq.problem import Problem, pointwise_log_likelihood
from udeuq.runtime.streams import stream
from udeuq.stages.inputs import Inputs, read_inputs, simulated_times

ENGINES = ("auto", "native", "diffrax")


def load_problem(config: Path, name: str, engine: str | None = None) -> Problem:
    inputs = read_inputs(load_config(config), name)
    return Problem(*assemble(inputs, engine))


def assemble(inputs: Inputs, engine: str | None = None) -> tuple[System, Observations]:
    system = build_system(inputs, engine)
    return system, inputs.observations or simulate(inputs, system.engine.name)


def build_system(inputs: Inputs, engine: str | None) -> System:
    if engine is not None and engine not in ENGINES:
        raise InputError(f"there is no engine called '{engine}'. {suggest(engine, ENGINES)}")
    solver = inputs.settings.solver
    solver = solver.model_copy(update={"engine": engine or solver.engine})
    return System(inputs.model, choose_engine(inputs.model, solver))


def build_target(system: System, observations: Observations) -> Target:
    problem, model = Problem(system, observations), system.model
    return Target(
        dim=model.dim,
        log_likelihood=problem.log_likelihood,
        log_prior=problem.log_prior,
        pointwise=partial(pointwise_log_likelihood, system, observations),
        term_times=observations.time,
        is_weight=np.arange(model.dim) >= len(model.parameters),
        prior_quantiles=partial(prior_quantiles, model),
        start_quantiles=partial(start_quantiles, model),
    )


def truth_system(inputs: Inputs, engine: str) -> System:
    """Solved far more tightly than any fit, so that the data do not depend on the fit's solver."""
    assert inputs.truth
    tight = Solver.model_validate({"engine": engine, "rtol": 1e-11, "atol": 1e-14})
    tight = tight.model_copy(update={"max_steps": 1_000_000})
    return System(inputs.truth, choose_engine(inputs.truth, tight))


def simulate(inputs: Inputs, engine: str) -> Observations:
    settings, system = inputs.settings.simulate, truth_system(inputs, engine)
    assert settings
    times, columns = simulated_times(settings), []
    observables = {name: system.model.observables[name] for name in inputs.model.observables}
    queries = [
        (observable.args, times, window_starts(system.model, name, times, times))
        for name, observable in observables.items()
    ]
    arguments, _ = system.answer(system.values(jnp.zeros(0)), queries)
    for (name, observable), args in zip(observables.items(), arguments, strict=True):
        rng = stream(settings.seed, "simulate", name)
        values = sample(observable.family, [np.asarray(arg) for arg in args], rng)
        try:
            for time, value in zip(times, values, strict=True):
                if not np.isfinite(value):
                    raise InputError(f"undefined at t = {time:g}. Check the truth's equations.")
                check_support(inputs.model, name, value)
        except InputError as failure:
            raise InputError(f"{settings.model}, simulated {name}: {failure}") from None
        columns.append((times, values))
    source = (
        f"simulated from {Path(settings.model).name} with seed {settings.seed}: "
        f"{len(times) * len(columns)} observations"
    )
    return collect(columns, "0", source)

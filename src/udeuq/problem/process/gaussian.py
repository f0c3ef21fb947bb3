"""A stochastic problem's Gaussian filter, as an ordinary ODE system."""

from dataclasses import replace

import numpy as np

from udeuq.data.observations import ABOVE, EXACT, Observations
from udeuq.engines.choose import choose_engine
from udeuq.engines.gaussian.model import Timetable, filter_model, is_linear
from udeuq.engines.particles.plan import STEP
from udeuq.engines.particles.system import StochasticSystem
from udeuq.engines.system import System
from udeuq.engines.timeline import hold


def smooth_system(system: System, rows: Observations) -> System:
    """Return the system that methods fit to `rows`: an ODE's own, or else its Gaussian filter's."""
    if not isinstance(system, StochasticSystem):
        return system
    system = system.given(rows)
    stochastic = replace(system.model, conditions=system.conditions)
    model = filter_model(stochastic, [_timetable(system, i) for i in range(len(system.conditions))])
    solver = system.engine.solver.model_copy(update={"engine": system.engine.name})
    engine = choose_engine(model, solver)
    if system.compiled.graphs.process.step:
        engine = replace(engine, integrate=hold)
    return System(model, engine, model.conditions)


def is_gaussian_exact(system: StochasticSystem) -> bool:
    """Return whether the Gaussian filter is Kalman's, so that no particles are needed."""
    rows = system.rows
    places = np.unique([rows.observable, rows.condition, rows.time], axis=1)
    return is_linear(system.model) and not rows.censoring.any() and places.shape[1] == len(rows)


def _timetable(system: StochasticSystem, condition: int) -> Timetable:
    rows, plan = system.rows.subset(system.rows.condition == condition), system.plan(condition, 0)
    # A value that is known to lie in an interval counts as its middle, and a bound as nothing.
    middles = rows.value + np.where(rows.censoring == ABOVE, 0.5, -0.5) * rows.width
    is_known, observed = (rows.censoring == EXACT) | (rows.width > 0), []
    for i in range(len(system.model.observables)):
        times = np.unique(rows.time[own := rows.observable == i])
        observed.append((times, [middles[own & is_known & (rows.time == t)] for t in times]))
    doubtful = rows.observable[(rows.censoring != EXACT) | (rows.value <= 0)]
    is_positive = [i not in doubtful for i in range(len(observed))]
    first, windows = len(system.model.events), len(system.compiled.graphs.windows)
    openings = [plan.starts[plan.actions == first + i] for i in range(windows)]
    steps = plan.actions == STEP
    return Timetable(observed, is_positive, openings, (plan.starts[steps], plan.lengths[steps]))

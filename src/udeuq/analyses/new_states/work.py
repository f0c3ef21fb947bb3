"""Solving a fit's draws from new initial states, and scoring their bands."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from udeuq.analyses.draws import open_answering, scored_methods
from udeuq.analyses.new_states import draw_states
from udeuq.analyses.new_states.section import Example, new_states_section
from udeuq.data.queries import grid_query
from udeuq.engines.system import System
from udeuq.evaluation.bands import band
from udeuq.evaluation.scores import score
from udeuq.model.graph import node
from udeuq.problem.build import truth_system
from udeuq.problem.checks import PredictionChecker
from udeuq.problem.prepared import load_prepared
from udeuq.report.concerns.solver import with_solver_doubt
from udeuq.report.section import write_section
from udeuq.results.store import predicted_draws
from udeuq.results.tables import write_tables
from udeuq.results.trajectories import GRID_POINTS, in_blocks
from udeuq.runtime.work import Job

Solve = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
CHECKED_STATES = 8  # the solver is checked from so many of the initial states
METRICS = ("area_full", "area_95", "squared_distance", "coverage_95")


def run(job: Job) -> None:
    folder, stores = open_answering(job)
    inputs, directory = folder.inputs, job.work.output.parent
    settings, drawn = inputs.settings.section("new_states"), draw_states(job.config, folder)
    system, observations, _ = load_prepared(folder)
    condition = settings.condition or next(iter(system.conditions))
    time, states = np.linspace(0, inputs.until, GRID_POINTS), list(inputs.model.initial)
    initial = np.column_stack(list(drawn.values()))
    truth, unsolved = np.full((len(initial), len(states), len(time)), np.nan), 0
    if inputs.truth:
        known = truth_system(inputs, system.engine.name)
        paths, status = _solver(known, condition, list(drawn), time)(initial)
        unsolved = int(np.count_nonzero(status))
        for name, path in zip(known.model.initial, paths.swapaxes(0, 1), strict=True):
            if name in states:
                truth[:, states.index(name)] = path
    methods = scored_methods(stores, **job.work.options)
    draws = {method: predicted_draws(folder.path / f"{method}.nc") for method in methods}
    tried = {
        str(i): system.conditions[condition].with_values(dict(zip(drawn, x.tolist(), strict=True)))
        for i, x in enumerate(initial[:CHECKED_STATES])
    }
    check = PredictionChecker(replace(system, conditions=tried), time)
    settled, doubt = check(np.concatenate(list(draws.values())))
    system = replace(system, engine=settled.engine)
    solve, rows, examples = _solver(system, condition, list(drawn), time), [], []
    for method, free in draws.items():
        for i, start in enumerate(initial):
            paths, status = solve(np.column_stack([free, np.tile(start, (len(free), 1))]))
            for name, solved, true in zip(states, paths.swapaxes(0, 1), truth[i], strict=True):
                counts = len(free), np.count_nonzero(status)
                rows.append((method, i, name, *measure(solved, true, time), *counts))
                if i == 0:
                    examples.append(Example(method, name, time, solved, band(solved), true))
    columns = ["method", "initial_state", "quantity", *METRICS, "draws", "failed_solves"]
    scores = pd.DataFrame(rows, columns=columns)
    listed = [(i, name, x[i]) for i in range(len(initial)) for name, x in drawn.items()]
    starts = pd.DataFrame(listed, columns=["initial_state", "quantity", "value"])
    write_tables(directory, scores=scores, states=starts)
    section = new_states_section(
        settings, scores, examples, observations.origin, unsolved, inputs.model.labels
    )
    write_section(directory, with_solver_doubt(section, [doubt]))


def _solver(system: System, condition: str, names: Sequence[str], time: np.ndarray) -> Solve:
    """Return a function from rows of a free vector and an initial state to paths and statuses.

    The initial state enters as parameters, so that one compilation serves them all.
    """
    model, base = system.model, system.conditions[condition]
    leaves = {name: node("parameter", label=f"new {name}") for name in names}
    system = replace(
        system, conditions={condition: replace(base, overrides={**base.overrides, **leaves})}
    )
    query = grid_query([model.quantities[name] for name in model.initial], time)

    def solve(row: Array) -> tuple[Array, Array]:
        values = system.values(row[: model.dim])
        given = {leaf.label: row[model.dim + i] for i, leaf in enumerate(leaves.values())}
        (paths,), status = system.answer(
            values._replace(parameters={**values.parameters, **given}), [query]
        )
        return jnp.stack(paths), status

    return in_blocks(solve)


def measure(draws: np.ndarray, truth: np.ndarray, time: np.ndarray) -> tuple[float, ...]:
    """Return `METRICS` for `draws[draw, time]`, as Schmid et al. (2024) measure them.

    An area is by the rectangle rule, from each step's start. A draw counts until its solve fails.
    Without a truth, which is then NaN, there are only areas.
    """
    finite = np.where(np.isfinite(draws), draws, np.nan)
    middle, steps = band(finite), np.diff(time)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        full = np.nanmax(finite, axis=0) - np.nanmin(finite, axis=0)
        return (
            float(full[:-1] @ steps),
            float((middle.upper - middle.lower)[:-1] @ steps),
            float(np.mean((middle.mean - truth) ** 2)),
            # The initial state is given, and would be a free hit.
            score(middle, np.where(time > 0, truth, np.nan)).coverage,
        )

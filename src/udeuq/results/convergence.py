"""R-hat and effective size of all that a sampler reports.

Weights are not identifiable, so they are judged by the term that they learn.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from udeuq.data.observations import Observations
from udeuq.data.queries import Query, grid_query
from udeuq.engines.system import System
from udeuq.evaluation.bands import evenly
from udeuq.evaluation.convergence import Convergence, convergence, interim_convergence
from udeuq.model.families import FAMILIES
from udeuq.model.symbolic import Model
from udeuq.results.trajectories import draw_solver, in_blocks, scalars

# Learned terms are judged at every time and draw, and the rest at so many.
TIMES = 20
MAX_SOLVES = 20_000
JUDGED_SUBJECTS, MAX_MOMENTS = 4, 512  # a moment is a time in one subject
UNDEFINED = 1e150  # ranks above any other value, and has a finite square

Quantity = tuple[str, str, np.ndarray]  # its name, its role, and its values `[chain, draw, …]`


def diagnoser(system: System, observations: Observations) -> Callable[[np.ndarray], xr.Dataset]:
    """Return a function from `free[chain, draw, dim]` to the group `convergence`."""
    quantities = _solver(system, observations)

    def diagnose(free: np.ndarray) -> xr.Dataset:
        names, roles, values = zip(*quantities(free), strict=True)
        conditions = [] if system.model.subjects else list(system.conditions)
        columns = zip(*(_at_its_worst(x, conditions) for x in values), strict=True)
        keys = (*Convergence._fields, "rhat_condition", "ess_condition")
        return xr.Dataset(
            {key: ("quantity", list(x)) for key, x in zip(keys, columns, strict=True)},
            {"quantity": list(names), "role": ("quantity", list(roles))},
        )

    return diagnose


def _at_its_worst(values: np.ndarray, conditions: list[str]) -> tuple[Any, ...]:
    """Return a quantity's diagnostics, and the conditions of its worst R-hat and effective size.

    No condition is named if they are all alike.
    """
    if values.ndim == 2 or len(conditions) < 2:
        return *convergence(values), "", ""
    split = values.reshape(*values.shape[:2], len(conditions), -1)
    rhat, bulk, tail = np.transpose([convergence(x) for x in np.moveaxis(split, 2, 0)])
    worst = [
        conditions[np.nanargmax(x)] if len(np.unique(x)) > 1 else ""
        for x in (rhat, -np.fmin(bulk, tail))
    ]
    return np.fmax.reduce(rhat), np.fmin.reduce(bulk), np.fmin.reduce(tail), *worst


def interim_diagnoser(
    system: System, observations: Observations
) -> Callable[[np.ndarray], Convergence]:
    """Return a quicker function that passes exactly the draws that `diagnoser` would."""
    quantities = _solver(system, observations)
    return lambda free: interim_convergence(x for *_, x in quantities(free))


def _solver(system: System, observations: Observations) -> Callable[[np.ndarray], list[Quantity]]:
    """Return a function from `free[chain, draw, dim]` to all that is judged. It compiles once."""
    model, natural = system.model, in_blocks(partial(scalars, system), width=256)
    # Observed times, because an increment may exist at no others.
    observed = np.unique(observations.time)
    times = observed[np.unique(np.linspace(0, len(observed) - 1, TIMES).round().astype(int))]
    query = grid_query(list(model.outputs.values()), observed, len(system.conditions))
    few = system
    if model.subjects:
        # Every subject's parameters are judged. Their curves follow from those, so a few will do.
        few = replace(system, conditions=dict(list(system.conditions.items())[:JUDGED_SUBJECTS]))
        moments = np.unique([observations.condition, observations.time], axis=1)
        subjects, when = moments[:, evenly(moments.shape[1], MAX_MOMENTS)]
        query = Query(query.roots, when, subjects.astype(int), np.zeros(len(when), int), {})
    solve = draw_solver(few, observations, times)
    learned = in_blocks(lambda u: system.answer(system.values(u), [query])[0][0])

    def quantities(free: np.ndarray) -> list[Quantity]:
        chains, every = len(free), free.reshape(-1, model.dim)
        curves, arguments, _ = solve(
            free[:, :: -(-len(every) // MAX_SOLVES)].reshape(-1, model.dim)
        )
        if model.outputs:
            curves |= dict(zip(model.outputs, learned(every), strict=True))
        return _listed(model, chains, natural(every) | curves, arguments)

    return quantities


def _listed(
    model: Model, chains: int, draws: dict[str, Any], arguments: dict[str, Any]
) -> list[Quantity]:
    # An undefined state is a failed solve, but `log(R0 - 1)` is undefined in draws that are sound.
    draws |= {
        name: np.nan_to_num(draws[name], nan=UNDEFINED, posinf=UNDEFINED, neginf=-UNDEFINED)
        for name in model.expressions
    }
    roles = {
        **dict.fromkeys(model.parameters, "parameter"),
        **dict.fromkeys(model.initial, "state"),
        **dict.fromkeys(model.outputs, "network"),
        **dict.fromkeys(model.expressions, "expression"),
    }
    rows = [(name, role, draws[name]) for name, role in roles.items()]
    rows += [(label, "subject", x) for label, x in model.subjects.by_label(draws).items()]
    rows += [
        (name, "observable", FAMILIES[family].centre(*arguments[name]))
        for name, (family, _) in model.observables.items()
    ]
    return [(name, role, x.reshape(chains, -1, *x.shape[1:])) for name, role, x in rows]

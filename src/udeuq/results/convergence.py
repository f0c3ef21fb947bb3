"""R-hat and effective size of all that a sampler reports.

Weights are not identifiable, so they are judged by the term that they learn.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from operator import call
from typing import Any

import jax
import numpy as np
import xarray as xr

from udeuq.data.observations import Observations
from udeuq.data.queries import Query, grid_query
from udeuq.engines.system import System
from udeuq.evaluation.bands import evenly
from udeuq.evaluation.convergence import SUPERCHAINS, Convergence, convergence, interim_convergence
from udeuq.model.families import FAMILIES
from udeuq.model.symbolic import Model
from udeuq.results.trajectories import draw_solver, in_blocks, scalars
from udeuq.runtime.threads import spread

# Learned terms are judged at every time and draw, and the rest at so many.
TIMES = 20
MAX_SOLVES, FEWEST_THINNED = 20_000, 100
JUDGED_SUBJECTS, MAX_MOMENTS = 4, 512  # a moment is a time in one subject
UNDEFINED = 1e150  # ranks above any other value, and has a finite square
RANKED = list(Convergence._fields)

Quantity = tuple[str, str, np.ndarray]  # its name, its role, and its values `[chain, draw, …]`


class Diagnoser:
    """Judges chains `free[chain, draw, dim]`. It compiles once, and solves no draw twice."""

    def __init__(self, system: System, observations: Observations, nested: bool = False) -> None:
        self.quantities, self.nested = _solver(system, observations), nested
        self.conditions = [] if system.model.subjects else list(system.conditions)
        self._judged: tuple[np.ndarray, xr.Dataset] | None = None

    def __call__(self, free: np.ndarray) -> xr.Dataset:
        """Return the group `convergence`."""
        if (judged := self._judged) and np.array_equal(judged[0], free):
            return judged[1].copy()
        return self._group(free, self.quantities(free))

    def interim(self, free: np.ndarray) -> Convergence:
        """Return, more quickly, diagnostics that suffice exactly if all in that group do."""
        quantities = self.quantities(free)

        def of_all() -> Convergence:
            rhat, *sizes = (x.values for x in self._group(free, quantities)[RANKED].values())
            return Convergence(np.fmax.reduce(rhat), *np.fmin.reduce(sizes, axis=1))

        return interim_convergence(
            {id(x): x for *_, x in quantities}.values(), self.nested, spread, of_all
        )

    def _group(self, free: np.ndarray, quantities: list[Quantity]) -> xr.Dataset:
        names, roles, values = zip(*quantities, strict=True)
        distinct = {id(x): x for x in values}
        found = spread(lambda x: _at_its_worst(x, self.conditions, self.nested), distinct.values())
        rows = dict(zip(distinct, found, strict=True))
        keys = (*RANKED, "rhat_condition", "ess_condition")
        group = xr.Dataset(
            {key: ("quantity", [rows[id(x)][i] for x in values]) for i, key in enumerate(keys)},
            {"quantity": list(names), "role": ("quantity", list(roles))},
            {"superchains": SUPERCHAINS} if self.nested else {},
        )
        self._judged = free, group.copy()
        return group


def _at_its_worst(values: np.ndarray, conditions: list[str], nested: bool) -> tuple[Any, ...]:
    """Return a quantity's diagnostics, and the conditions of its worst R-hat and effective size.

    No condition is named if they are all alike.
    """
    if values.ndim == 2 or len(conditions) < 2:
        return *convergence(values, nested, spread), "", ""
    split = values.reshape(*values.shape[:2], len(conditions), -1)
    rhat, bulk, tail = np.transpose([convergence(x, nested) for x in np.moveaxis(split, 2, 0)])
    worst = [
        conditions[np.nanargmax(x)] if len(np.unique(x)) > 1 else ""
        for x in (rhat, -np.fmin(bulk, tail))
    ]
    return np.fmax.reduce(rhat), np.fmin.reduce(bulk), np.fmin.reduce(tail), *worst


def _solver(system: System, observations: Observations) -> Callable[[np.ndarray], list[Quantity]]:
    """Return a function from `free[chain, draw, dim]` to all that is judged. It compiles once."""
    model = system.model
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
    solve = _growing(draw_solver(few, observations, times))
    learned = _growing(in_blocks(lambda u: system.answer(system.values(u), [query])[0][0]))
    natural = _growing(in_blocks(partial(scalars, system), width=256))

    def quantities(free: np.ndarray) -> list[Quantity]:
        # Thinning leaves each chain enough draws to be judged by.
        chains, draws, _ = free.shape
        step = min(-(-chains * draws // MAX_SOLVES), max(draws // FEWEST_THINNED, 1))
        tasks = [partial(solve, free[:, ::step]), partial(natural, free)]
        tasks += [partial(learned, free)] if model.outputs else []
        (curves, arguments, _), constants, *terms = spread(call, tasks)
        if terms:
            curves |= dict(zip(model.outputs, terms[0], strict=True))
        return _listed(model, constants | curves, arguments)

    return quantities


def _growing(function: Callable[[np.ndarray], Any]) -> Callable[[np.ndarray], Any]:
    """Return a function of rows as one of `free[chain, draw, dim]`, with results along those axes.

    If the chains begin with the draws of the last call, only their later draws are worked out.
    """
    last: list[tuple[np.ndarray, Any]] = []

    def grown(free: np.ndarray) -> Any:
        seen, parts = free[:, :0], []
        for before, result in last[:]:
            if np.array_equal(before, free[:, : before.shape[1]]):
                seen, parts = before, [result]
        if (new := free[:, seen.shape[1] :]).size:
            rows = function(np.concatenate(new))
            parts.append(jax.tree.map(lambda x: x.reshape(*new.shape[:2], *x.shape[1:]), rows))
        result = jax.tree.map(lambda *x: np.hstack(x) if x[1:] else x[0], *parts)
        last[:] = [(free, result)]
        return jax.tree.map(lambda x: x, result)  # in containers that the caller may change

    return grown


def _listed(model: Model, draws: dict[str, Any], arguments: dict[str, Any]) -> list[Quantity]:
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
    states = [draws[name] for name in model.initial]
    for name, (family, _) in model.observables.items():
        centre = FAMILIES[family].centre(*arguments[name])
        # An observable is often a state, to rounding. One array is then judged for both.
        rows.append((name, "observable", next((x for x in states if _same(x, centre)), centre)))
    return rows


def _same(one: np.ndarray, other: np.ndarray) -> bool:
    with np.errstate(all="ignore"):
        return one.shape == other.shape and all(
            (np.abs(one[x] - other[x]) <= 1e-14 * np.abs(one[x])).all() for x in ((0, 0), ...)
        )

"""What a set of free vectors predicts over time, as the groups of a store."""

import math
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr

from udeuq.data.clock import to_dates
from udeuq.data.observations import Observations
from udeuq.data.queries import grid_query, observable_grid_query
from udeuq.engines.system import System
from udeuq.evaluation.bands import STATISTICS
from udeuq.inference.compiling import shared_jit
from udeuq.model.families import FAMILIES
from udeuq.model.graph import ordered
from udeuq.model.symbolic import Model
from udeuq.results.predictive import noise_samples, with_noise
from udeuq.results.variance import variance_group
from udeuq.runtime.threads import spread

GRID_POINTS = 201
MAX_OBSERVED_TIMES = 2000
MAX_LATER_TIMES = 400  # a year, day by day
COARSE = 1 / 50  # of a figure's width: a longer step shows as a corner
DIMS = ("chain", "draw", "condition", "time")
WIDTH, USUAL_ROWS = 32, 4000
NARROW, LONG = 8, 2**15  # the width of a block whose draws each have over so many values

# The quantities and each observable's arguments, by free vector, condition and time; and each
# vector's status.
Solved = tuple[dict[str, np.ndarray], dict[str, list[np.ndarray]], np.ndarray]
DrawSolver = Callable[[np.ndarray], Solved]


def in_blocks(
    function: Callable[..., Any], width: int = WIDTH, usual_rows: int = USUAL_ROWS
) -> Callable[..., Any]:
    """Map over the rows of a matrix in blocks of one width, so as to compile only once.

    Further arguments are the same for every row. `usual_rows` sets how hard the compiler works.
    """
    mapped = shared_jit(
        lambda rows, *shared: jax.vmap(lambda row: function(row, *shared))(rows),
        fast_compile=True,
        calls=-(-usual_rows // width),
    )

    def over(rows: np.ndarray, *shared: Any) -> Any:
        whole: list[Any] = []

        def block(first: int) -> None:
            if (count := len(own := rows[first : first + width])) < width:
                own = np.pad(own, ((0, width - count), (0, 0)), mode="edge")
            leaves, tree = jax.tree.flatten(mapped(own, *shared))
            if not whole:  # if two threads come here, the first one's arrays serve both
                whole.append((tree, [np.empty((len(rows), *x.shape[1:]), x.dtype) for x in leaves]))
            for array, x in zip(whole[0][1], leaves, strict=True):
                array[first : first + count] = np.asarray(x)[:count]

        spread(block, range(0, len(rows), width))
        return jax.tree.unflatten(*whole[0])

    return over


def width_for(values: int) -> int:
    """Return how many draws to solve at once, if each gives so many values."""
    return NARROW if values > LONG else WIDTH


def time_grid(
    observations: Observations,
    until: float,
    last_fitted: float | None = None,
    most: int = MAX_OBSERVED_TIMES,
) -> np.ndarray:
    """Return increasing times `[time]`: an even grid up to `until`, and the observed ones.

    If the table counts in days or whole numbers, so does the grid after `last_fitted`, which by
    default is the last observed time.
    """
    observed = np.unique(observations.time)
    last = observed[-1] if last_fitted is None else last_fitted
    grid = np.linspace(0, until, GRID_POINTS)
    if last < until and (spacing := _whole_spacing(observed, observations.origin)):
        later = _whole_times(math.floor(last), until, spacing)
        grid = np.concatenate([grid[grid <= last], later[later > last], [until]])
    observed = observed[:: -(-len(observed) // most)]
    distinct = np.abs(grid[:, None] - observed).min(axis=1) > 1e-9 * until
    return np.union1d(grid[distinct], observed)


def _whole_spacing(observed: np.ndarray, origin: str) -> int:
    """Return the table's usual step; 0 unless it counts in days or whole numbers."""
    gaps = np.sort(np.diff(observed))
    usual = gaps[(len(gaps) - 1) // 2] if gaps.size else 1.0
    # Daily readings may be taken at any hour.
    daily = to_dates(origin, ()) is not None and usual > 0.75
    return round(usual) if daily or np.array_equal(observed, observed.round()) else 0


def _whole_times(first: int, until: float, spacing: int) -> np.ndarray:
    """Return as many times as fit, on a step that keeps to the table's, such as its weekday."""
    least = math.ceil((until - first) / MAX_LATER_TIMES)
    parts = (n for n in range(min(spacing // least, MAX_LATER_TIMES**2), 0, -1) if not spacing % n)
    step = spacing // next(parts) if least <= spacing else spacing * -(-least // spacing)
    return np.arange(first, until, float(step))


def times_between(times: np.ndarray) -> np.ndarray:
    """Return more times, within the steps of a grid that are too long to draw as straight lines."""
    more = [np.empty(0)]
    for i in np.flatnonzero(np.diff(times) > COARSE * times[-1]):
        halvings = math.ceil(math.log2(2 * (times[i + 1] - times[i]) / (COARSE * times[-1])))
        more.append(np.linspace(times[i], times[i + 1], 2**halvings + 1)[1:-1])
    return np.concatenate(more)


def varying(model: Model) -> dict[str, Any]:
    """Return the quantities that are reported over time."""
    return {k: x for k, x in model.quantities.items() if not x.static or k in model.outputs}


def draw_solver(
    system: System,
    observations: Observations,
    times: np.ndarray,
    wanted: Mapping[str, Any] | None = None,
    onwards: bool = False,
    observed: Collection[str] | None = None,
) -> DrawSolver:
    """Return a function from `free[draw, dim]` to `Solved`. It compiles once.

    `onwards` takes the times past the data for later observations, between which increments run.
    `observed` names the observables to solve for; by default all.
    """
    model, count = system.model, len(system.conditions)
    wanted = wanted or varying(model)
    queries = [grid_query(list(wanted.values()), times, count)]
    names = [x for x in model.observables if observed is None or x in observed]
    for name in names:
        rows = observations.subset(observations.rows(list(model.observables).index(name)))
        queries.append(observable_grid_query(model, name, rows, times, count, onwards))
    answer = in_blocks(lambda u: system.answer(system.values(u), queries))

    def solve(free: np.ndarray) -> Solved:
        answers, status = answer(free)
        quantities, *arguments = jax.tree.map(lambda x: x.reshape(-1, count, len(times)), answers)
        return (
            dict(zip(wanted, quantities, strict=True)),
            dict(zip(names, arguments, strict=True)),
            status,
        )

    return solve


def trajectory_groups(
    model: Model,
    quantities: Mapping[str, np.ndarray],
    arguments: Mapping[str, list[np.ndarray]],
    ahead: Mapping[str, list[np.ndarray]],
    coords: Mapping[str, Any],
    seed: int,
) -> dict[str, xr.Dataset]:
    """Return the groups of a store, from arrays `[chain × draw, condition, time]`.

    `ahead` are the arguments of a new measurement, with what is known of any error that persists.
    """
    shape = [len(coords[dim]) for dim in DIMS]
    read = model.states_in(arg for each in model.observables.values() for arg in each.args)
    roles: dict[str, dict[str, Any]] = {name: {"role": "network"} for name in model.outputs}
    roles |= {name: {"role": "state", "observed": int(name in read)} for name in model.initial}
    trajectories = {
        name: (DIMS, values.reshape(shape), roles.get(name, {"role": "expression"}))
        for name, values in quantities.items()
    }
    expected, predictive = {}, {}
    samples = noise_samples(model)
    for name, (family, _) in model.observables.items():
        expected[name] = (DIMS, FAMILIES[family].centre(*arguments[name]).reshape(shape))
        by_condition = zip(*(x.swapaxes(0, 1) for x in ahead[name]), strict=True)
        bands = spread(partial(with_noise, family, seed=seed, samples=samples), by_condition)
        predictive[name] = ((*DIMS[2:], "statistic"), np.array(bands))
    band_coords = {dim: coords[dim] for dim in DIMS[2:]} | {"statistic": [*STATISTICS]}
    return {
        "trajectories": xr.Dataset(trajectories, coords),
        "expected": xr.Dataset(expected, coords),
        "predictive": xr.Dataset(predictive, band_coords),
        "variance": variance_group(model, ahead, coords),
    }


def scalars(system: System, u: Any) -> dict[str, Any]:
    """Return the parameters and the expressions that are constant in time, for one free vector.

    One that differs between conditions has a value for each, as has one that is `per: condition`.
    """
    values, model = system.values(jnp.asarray(u)), system.model
    overridden = {name for each in system.conditions.values() for name in each.overrides}
    roots = model.subjects.roots | {name: x for name, x in model.expressions.items() if x.static}
    named = dict(values.parameters)
    if not roots:
        return named
    for name, x in zip(roots, system.by_condition(values, [*roots.values()]), strict=True):
        differs = len(x) > 1 and any(y.label in overridden for y in ordered([roots[name]]))
        named[name] = x if differs or name not in model.expressions else x[0]
    return named

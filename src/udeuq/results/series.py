"""What a store needs so that `answer_series.csv` has every time of its `ObservationSchedule`.

Usually a few more times on the store's grid suffice. That grid is shared by all conditions and kept
for every draw, so with very many times the bands are solved apart, into the group `series`.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from udeuq.data.observations import Observations
from udeuq.data.queries import Query, for_curves, observed_query
from udeuq.engines.system import System
from udeuq.evaluation.bands import STATISTICS, band
from udeuq.model.families import FAMILIES
from udeuq.results.error_forecast import ErrorForecast
from udeuq.results.predictive import noise_samples, with_noise
from udeuq.results.schedule import ObservationSchedule, positions
from udeuq.results.trajectories import MAX_LATER_TIMES, in_blocks, varying, width_for
from udeuq.runtime.threads import spread

TIMES_AT_ONCE, VALUES_AT_ONCE = 1024, 2**25


def extend_grid(
    rows: Observations, grid: np.ndarray, conditions: int
) -> tuple[np.ndarray, Observations, bool]:
    """Return the grid with the schedule's later steps, and the rows continued over those steps.

    The last entry says whether that grid holds the whole schedule.
    """
    schedule = ObservationSchedule(rows.time, rows.condition, rows.observable, grid[-1])
    continued = _scheduled_rows(rows, schedule, conditions)
    wanted = np.unique(np.concatenate([continued.time, *map(schedule.times, range(conditions))]))
    missing = wanted[positions(grid, wanted) < 0]
    if len(missing) > MAX_LATER_TIMES or np.isin(missing, rows.time).any():
        return grid, rows, False
    # Of times that differ only by rounding, one will do.
    grid = np.union1d(grid, missing[np.diff(missing, prepend=-np.inf) > 1e-9 * grid[-1]])
    return grid, replace(continued, time=grid[positions(grid, continued.time)]), True


def series_group(
    system: System,
    rows: Observations,
    until: float,
    free: np.ndarray,
    errors: ErrorForecast,
    seed: int,
) -> xr.Dataset:
    """Return the group `series`: the bands of `free[draw, dim]`, a row per curve and time."""
    model, names = system.model, np.array(list(system.conditions))
    schedule = ObservationSchedule(rows.time, rows.condition, rows.observable, until)
    times = [schedule.times(i) for i in range(len(names))]
    where = np.repeat(np.arange(len(names)), list(map(len, times)))
    latent = varying(model)
    queries = [Query(list(latent.values()), np.concatenate(times), where, 0 * where, {})]
    rows = _scheduled_rows(rows, schedule, len(names))
    rows = replace(rows, variant=for_curves(model, rows.variant))
    observed = {
        k: measured
        for i, k in enumerate(model.observables)
        if (measured := rows.subset(rows.rows(i)))
    }
    queries += [observed_query(model, name, measured) for name, measured in observed.items()]
    families = {name: model.observables[name].family for name in observed}
    samples, width = noise_samples(model, len(rows)), width_for(len(where))

    def noise_free(name: str, args: list[np.ndarray], *_: Any) -> list[np.ndarray]:
        values = args[0] if name in latent else FAMILIES[families[name]].centre(*args)
        return [*band(values).statistics().values()]

    def noisy(name: str, *places: Any) -> np.ndarray:
        return with_noise(families[name], errors.at(name, *places), seed, samples).T

    def bands(queries: list[Query]) -> list[np.ndarray]:
        """Return each curve's `[statistic, time]`, in the order of `listed`."""
        solve = in_blocks(lambda u: system.answer(system.values(u), queries)[0], width)
        curves, *arguments = solve(free)
        found = [
            _in_parts(noise_free, k, [x], queries[0]) for k, x in zip(latent, curves, strict=True)
        ]
        for name, query, args in zip(observed, queries[1:], arguments, strict=True):
            makers: list[Any] = [noisy] if name in latent else [noise_free, noisy]
            found += [_in_parts(x, name, args, query) for x in makers]
        return found

    listed = [(queries[0], name, "latent") for name in latent]
    for name, query in zip(observed, queries[1:], strict=True):
        listed += [(query, name, kind) for kind in ("latent", "predictive")[name in latent :]]
    # Each stretch of the rows is solved apart, so that their draws are never all held.
    values = len(free) * sum(len(x.roots) * len(x.times) for x in queries)
    count = min(-(-values // VALUES_AT_ONCE), *(len(x.times) for x in queries)) or 1
    stretches = [bands([_stretch(x, i, count) for x in queries]) for i in range(count)]
    tables = [
        [names[x.conditions], *(np.full(len(x.times), y) for y in labels), x.times, *np.hstack(own)]
        for (x, *labels), *own in zip(listed, *stretches, strict=True)
    ]
    keys = "condition", "quantity", "kind", "time", *STATISTICS
    return xr.Dataset({k: ("row", np.concatenate(x)) for k, *x in zip(keys, *tables, strict=True)})


def _stretch(query: Query, index: int, count: int) -> Query:
    """Return one of `count` runs of a query's rows."""
    own = slice(*(len(query.times) * i // count for i in (index, index + 1)))
    windows = {k: x[own] for k, x in query.windows.items()}
    return Query(query.roots, query.times[own], query.conditions[own], query.variants[own], windows)


def _in_parts(
    bands: Callable[..., Any], name: str, args: Sequence[Any], query: Query
) -> np.ndarray:
    """Return `bands` of `args[draw, time]`, which copies only some times at once."""

    def part(first: int) -> Any:
        own = slice(first, first + TIMES_AT_ONCE)
        return bands(name, [x[:, own] for x in args], query.conditions[own], query.times[own])

    return np.hstack(spread(part, range(0, max(len(query.times), 1), TIMES_AT_ONCE)))


def _scheduled_rows(
    rows: Observations, schedule: ObservationSchedule, conditions: int
) -> Observations:
    """Return a row at each of the schedule's times, measured as the next observation was."""
    sources, where, times = [], [], []
    for observable in np.unique(rows.observable):
        every = np.flatnonzero(rows.observable == observable)
        for condition in range(conditions):
            candidates = every[rows.condition[every] == condition]
            candidates = (
                candidates
                if candidates.size
                else every[np.argsort(rows.time[every], kind="stable")]
            )
            times.append(schedule.times(condition, observable))
            sources.append(
                candidates[
                    np.searchsorted(rows.time[candidates], times[-1]).clip(max=len(candidates) - 1)
                ]
            )
            where.append(np.full(len(times[-1]), condition))
    chosen = rows.subset(np.concatenate(sources))
    return replace(chosen, condition=np.concatenate(where), time=np.concatenate(times))

"""What `learned.py` stored of functions of the states and of priors, read back as bands."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xarray as xr

from udeuq.evaluation.bands import Array, Band, band
from udeuq.evaluation.cuts import Spans, near_cut, visited_spans
from udeuq.results.quantities import Groups, pooled


@dataclass(frozen=True)
class Cut:
    """Where a function's other inputs are held, and in which `condition` if that matters."""

    held: Mapping[str, float] = field(default_factory=dict)
    condition: str = ""


@dataclass(frozen=True)
class Slice:
    """A function as one state varies. `visited` and `spans` are where the fit was near the cut."""

    state: str
    grid: Array
    band: Band
    visited: Array
    truth: Array
    spans: Spans
    cut: Cut


@dataclass(frozen=True)
class LearnedTerm:
    """A function of states. `surface` is the mean and the sd over its two slices' grids.

    Each of `paths` is a state's median (conditions, times), NaN where it is not near the `cut`.
    The arguments of the function's calls follow, as further conditions.
    """

    name: str
    slices: list[Slice]
    surface: tuple[Array, Array] | None
    paths: list[Array]
    cut: Cut


@dataclass(frozen=True)
class TermPrior:
    """The prior of a learned term, as `against` varies: `time` or a state."""

    name: str
    against: str
    grid: Array
    band: Band
    draws: Array  # (examples, grid)


def read_learned_terms(groups: Groups, prefix: str = "learned_") -> list[LearnedTerm]:
    """Return each function of the states, from the groups whose names have this prefix."""
    return [read_function(name, x, groups) for name, x in _with_prefix(groups, prefix).items()]


def read_function(name: str, group: xr.Dataset, groups: Groups) -> LearnedTerm:
    """Return one such group as slices. The store's `groups` say when each condition was seen."""
    visited = {k: x.to_numpy() for k, x in _with_prefix(group.data_vars, "visited_").items()}
    held = {k: float(np.median(x)) for k, x in visited.items()}
    held |= json.loads(group.attrs.get("held", "{}"))
    condition = str(group.attrs.get("condition", ""))
    counted = _observed(groups, group.sizes["point"])
    if "alike" in group:
        counted &= group["alike"].to_numpy().astype(bool).reshape(counted.shape)
    paths = {k: np.where(counted, x.reshape(counted.shape), np.nan) for k, x in visited.items()}
    for state, calls in _with_prefix(group.data_vars, "called_").items():
        further = np.where(counted, calls.to_numpy().reshape(-1, *counted.shape), np.nan)
        paths[state] = np.vstack([paths[state], *further])
    states, slices = list(_with_prefix(group.data_vars, "along_")), []
    for state in states:
        grid = group[f"grid_{state}"].to_numpy()
        truth = np.asarray(group.get(f"truth_{state}", np.full(grid.shape, np.nan)))
        along = band(pooled(group[f"along_{state}"]))
        cut = Cut({k: x for k, x in held.items() if k != state}, condition)
        there, spans = near_cut(paths, state, cut.held), visited_spans(paths, state, cut.held)
        slices.append(Slice(state, grid, along, there[np.isfinite(there)], truth, spans, cut))
    cut, surface = Cut({k: x for k, x in held.items() if k not in states}, condition), None
    if "surface" in group:
        both = group["surface"].load().transpose("statistic", *(f"grid_{x}" for x in states))
        mean, sd = both.sel(statistic=["mean", "sd"]).to_numpy()
        surface = mean, sd
    return LearnedTerm(name, slices, surface, [near_cut(paths, x, cut.held) for x in states], cut)


def _observed(groups: Groups, points: int) -> np.ndarray:
    """Return, for a path's points by condition and time, whether the data reach that far."""
    data, expected = groups["observed_data"], groups["expected"]
    when, where, times = (x.to_numpy() for x in (data["time"], data["condition"], expected["time"]))
    times = times[times <= when.max()]
    if not times.size or points % times.size:
        return np.ones((1, points), bool)
    conditions = expected["condition"].to_numpy()[: points // times.size]
    return np.array([times <= when[where == x].max(initial=-np.inf) for x in conditions])


def read_term_priors(groups: Groups) -> list[TermPrior]:
    """Return each term's prior along each of its grids, from the groups `term_prior_*`."""
    priors = []
    for name, group in _with_prefix(groups, "term_prior_").items():
        for against, statistics in _with_prefix(group.data_vars, "band_").items():
            grid, draws = (group[f"{x}_{against}"].to_numpy() for x in ("grid", "draws"))
            priors.append(TermPrior(name, against, grid, Band(*statistics.to_numpy()), draws))
    return priors


def _with_prefix(named: Mapping[Any, Any], prefix: str) -> dict[str, Any]:
    """Return the entries whose names have this prefix, by the rest of their names."""
    return {name.removeprefix(prefix): x for name, x in named.items() if name.startswith(prefix)}

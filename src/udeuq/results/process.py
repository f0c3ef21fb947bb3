"""What process noise adds to a store: its share of the variance, and the chance of extinction."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from udeuq.data.observations import Observations
from udeuq.engines.particles.system import Effort, StochasticSystem
from udeuq.engines.system import System
from udeuq.evaluation.bands import evenly
from udeuq.model.families import FAMILIES
from udeuq.model.process.extinction import is_extinct
from udeuq.problem.process.effort import for_paths, whole_blocks
from udeuq.problem.process.estimator import Estimator
from udeuq.results.trajectories import Solved, draw_solver

PAIRS = 500  # of paths under one draw; they give the process's share to within about 0.05
FEWEST_HALVED = 512  # particles, for the second path of a pair


def with_fitted_effort(system: System, store: xr.DataTree, free: np.ndarray) -> System:
    """Return the system with the particles and steps of a store's fit, or else of its draws `free`.

    With the fit's own, each draw's hidden path comes from the run of the filter that weighed it.
    """
    if not isinstance(system, StochasticSystem):
        return system
    if "particles" not in store.children or store["particles"].attrs["trouble"]:
        return for_paths(system, free)
    attrs = store["particles"].attrs
    system = replace(system, effort=Effort(int(attrs["particles"]), int(attrs["level"])))
    if "lineages" in store.children:
        draws, lineages = store["unconstrained_posterior/free"], store["lineages/value"]
        remember_paths(Estimator(system), draws.to_numpy(), lineages.to_numpy())
    return system


def remember_paths(estimator: Estimator, free: np.ndarray, lineages: np.ndarray) -> None:
    """Spare the estimator's system the filters of weighed draws. Arrays are `[chain, draw, …]`."""
    effort = estimator.system.effort
    assert effort
    distinct, firsts = np.unique(np.concatenate(free), axis=0, return_index=True)
    for u, lineage in zip(distinct, np.concatenate(lineages)[firsts], strict=True):
        if lineage.min() >= 0:
            estimator.remember(u, effort, lineage)


def process_groups(
    system: System,
    rows: Observations,
    free: np.ndarray,
    solved: Solved,
    axes: Mapping[str, Any],
    variance: xr.Dataset,
) -> dict[str, xr.Dataset]:
    """Return the groups `variance` and `extinction`, from what the draws `free` were solved to."""
    if not isinstance(system, StochasticSystem):
        return {}
    quantities, arguments, status = solved
    few, parts = evenly(len(free), PAIRS), {}
    # A share of the variance needs less precise paths than a weight does.
    particles, level = system.effort or Effort()
    halved = Effort(whole_blocks(max(particles / 2, min(particles, FEWEST_HALVED))), level)
    again = draw_solver(replace(system, salt=1, effort=halved), rows, axes["time"])(free[few])[1]
    for key, (name, (family, _)) in zip(variance, system.model.observables.items(), strict=True):
        with np.errstate(all="ignore"):
            pairs = ([x[few] for x in arguments[name]], again[name])
            first, second = (FAMILIES[family].moments(*x)[0] for x in pairs)
        mean, aleatoric, between = np.moveaxis(variance[key].to_numpy(), -1, 0)
        process = between * _process_share(first, second)
        parts[key] = (
            variance[key].dims,
            np.stack([mean, aleatoric, between - process, process], -1),
        )
    labels = {dim: axes[dim] for dim in ("condition", "time")}
    groups = {
        "variance": xr.Dataset(parts, labels | {"part": [*variance["part"].values, "process"]})
    }

    paths = {name: quantities[name][status == 0] for name in system.model.initial}
    chances = {
        name: (tuple(labels), x.mean(axis=0))
        for name, x in is_extinct(system.compiled.graphs.process, paths).items()
        if x.any() and not x[..., 0].all()
    }
    return groups | ({"extinction": xr.Dataset(chances, labels)} if chances else {})


def _process_share(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the share of the variance that would be left if the free vector were known.

    The arrays `[draw, ...]` are two independent paths under each draw.
    """
    both = np.ma.masked_invalid([first + 0 * second, second + 0 * first])
    within = np.mean((both[0] - both[1]) ** 2, axis=0) / 2
    return np.asarray(np.ma.filled(within / both.var(axis=(0, 1)), 0).clip(0, 1))

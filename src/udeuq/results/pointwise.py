"""ArviZ's groups `log_likelihood` and `posterior_predictive`: a value per draw and observation.

The check `residuals` needs the same solves, so it is made here too.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from udeuq.data.observations import Observations
from udeuq.engines.system import System
from udeuq.evaluation.serial import TESTS
from udeuq.model.families import FAMILIES
from udeuq.problem.correlated.filter import conditioned, left_out_arguments
from udeuq.problem.correlated.simulation import gaps_before, sample_series
from udeuq.problem.likelihood import observed_arguments, terms_from_arguments
from udeuq.results.residuals import check_residuals, checked_draws
from udeuq.results.rounding import CHUNK_VALUES, RowRounding
from udeuq.results.trajectories import in_blocks, width_for
from udeuq.runtime.stores import add_groups, editing, put_rows, reading
from udeuq.runtime.streams import stream

GROUPS = ("log_likelihood", "posterior_predictive")
MAX_VALUES = 2**26  # in each group; beyond it, the draws are thinned
VALUES_AT_ONCE = 2**20


def add_pointwise(
    path: Path,
    system: System,
    rows: Observations,
    free: np.ndarray,
    seed: int,
    is_large: bool,
) -> list[str]:
    """Write both groups, and return the names of all that it has written. A failed solve is NaN.

    A log-likelihood is given all the other rows, as leave-one-out cross-validation needs it. The
    residuals are checked at some of `free[draw, dim]`. A large store's values are rounded.
    """
    model, gaps = system.model, gaps_before(rows)
    families = [x.family for x in model.observables.values()]

    def one(u: Any) -> Any:
        arguments, status = observed_arguments(system, rows, system.values(u))
        left_out = conditioned(left_out_arguments, model, rows, arguments, rows.value)
        return terms_from_arguments(model, rows, left_out, status, singly=True), arguments

    with reading(path) as file:
        chains, length, dim = file["unconstrained_posterior/free"].shape
    every = -(-chains * length * len(rows) // MAX_VALUES)
    draws = np.arange(0, length, every)
    width = width_for(len(rows))
    step = width * max(VALUES_AT_ONCE // (dim + len(rows)) // width, 1)  # so that none is padded
    sizes = {"chain": chains, "draw": len(draws), "observation": len(rows)}
    blank = xr.Dataset(coords={"chain": range(chains), "draw": draws})
    groups = dict.fromkeys(GROUPS, blank)
    solve, rng = in_blocks(one, width), stream(seed, "posterior_predictive")

    def noisy(terms: np.ndarray, arguments: Any, rng: np.random.Generator) -> np.ndarray:
        each = (
            sample_series(families[i], x, gaps[rows.rows(i)], rng) for i, x in arguments.items()
        )
        return np.where(np.isnan(terms), np.nan, np.hstack(list(each)))

    terms, arguments = solve(checked_draws(rows, free))
    tests, residuals = check_residuals(model, rows, arguments, seed)
    rounding, chunks = None, None
    if is_large:
        highest = np.array([FAMILIES[x].domain[1] for x in families])[rows.observable]
        made = noisy(terms, arguments, stream(seed, "rounding"))
        rounding, depth = RowRounding(terms, made, highest), min(step, len(draws))
        chunks = 1, depth, min(max(CHUNK_VALUES // depth, 1), len(rows))
    if tests:
        groups["residuals"] = xr.Dataset({"value": ("observation", residuals)})
    add_groups(path, groups)
    with editing(path) as file:
        file.attrs[TESTS] = json.dumps(tests)
        for chain, block in np.ndindex(chains, -(-len(draws) // step)):
            picked = draws[block * step :][:step]
            free = file["unconstrained_posterior/free"][chain, picked[0] : picked[-1] + 1 : every]
            terms, arguments = solve(free)
            both = terms, noisy(terms, arguments, rng)
            where = (chain, slice(block * step, block * step + len(picked)))
            for group, values in zip(GROUPS, rounding(*both) if rounding else both, strict=True):
                put_rows(file, f"{group}/value", sizes, where, values, chunks)
    return list(groups)

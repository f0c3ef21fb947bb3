"""What a store needs of observables whose rows have inputs of their own, as a binomial's have."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from udeuq.data.observations import Observations
from udeuq.data.row_inputs import trials_of
from udeuq.engines.system import System
from udeuq.evaluation.bands import STATISTICS
from udeuq.model.symbolic import Model
from udeuq.problem.likelihood import observed_arguments
from udeuq.results.error_forecast import ErrorForecast
from udeuq.results.predictive import noise_samples, with_noise
from udeuq.results.trajectories import in_blocks


def trials_groups(
    model: Model, arguments: Mapping[str, list[np.ndarray]], coords: Mapping[str, Any]
) -> dict[str, xr.Dataset]:
    """Return the group `trials`, if the data give any: the n behind each band of a count."""
    dims = ("condition", "time")
    given = {
        name: (dims, arguments[name][0][0])
        for name, root in model.trials.items()
        if not root.uses & {"state", "increment"}
    }
    return {"trials": xr.Dataset(given, {x: coords[x] for x in dims})} if given else {}


def row_labels(
    system: System, rows: Observations, free: np.ndarray, errors: ErrorForecast, seed: int
) -> dict[str, np.ndarray]:
    """Return further coordinates of the rows: their `trials`, and any bands of their own.

    A band over time suits only one of the rows at a time, if those differ in their inputs.
    """
    model = system.model
    labels = {"trials": trials_of(model, rows)} if model.trials else {}
    if not (model.row_inputs and rows.variant.any()):
        return labels
    solve = in_blocks(lambda u: observed_arguments(system, rows, system.values(u))[0])
    families = [x.family for x in model.observables.values()]
    ahead = errors.at_rows(solve(free), rows)
    samples = noise_samples(model, len(rows))
    bands = [with_noise(families[i], ahead[i], seed, samples) for i in sorted(ahead)]
    return labels | dict(zip(STATISTICS, np.vstack(bands).T, strict=True))

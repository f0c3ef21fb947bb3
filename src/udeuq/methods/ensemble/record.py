"""What the report reads of an ensemble's store."""

from dataclasses import dataclass

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from udeuq.evaluation.bands import Array


@dataclass(frozen=True)
class Starts:
    """An ensemble's record. Arrays are by start, and the data sets are empty if not stored."""

    nll: Array
    kept: NDArray[np.bool_]
    failures: dict[str, int]
    terminations: dict[str, int]
    rule: str
    significance: float
    cutoff: float
    gradients: float
    recipe: str
    added: int  # starts, because too few were good
    levels: xr.Dataset
    best: xr.Dataset
    check: xr.Dataset
    best_fit: xr.Dataset  # by the particle filter, with process noise
    repeats: int = 0  # the starts that reached the best fit, if all sought one optimum

    @property
    def failed(self) -> int:
        return sum(self.failures.values())

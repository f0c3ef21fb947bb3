"""Observations beside the predictive band that should hold them."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from udeuq.data.observations import ABOVE, BELOW, EXACT
from udeuq.evaluation.bands import STATISTICS, Array, Band
from udeuq.evaluation.scores import MISS_RATE, Score, outside, score


@dataclass(frozen=True)
class Readings:
    """Observed values and their band. A censored one is a limit, so it enters no RMSE."""

    times: Array
    values: Array
    censoring: NDArray[np.int_]
    predicted: Band
    log_densities: Array  # NaN unless the rows were held out
    trials: Array | None = None  # if the values count successes

    def as_shares(self) -> "Readings":
        """Return the rows that have trials, each divided by those."""
        assert self.trials is not None
        kept = self.trials > 0
        trials = self.trials[kept]
        return Readings(
            self.times[kept],
            self.values[kept] / trials,
            self.censoring[kept],
            divided(self.predicted.take(kept), trials),
            self.log_densities[kept],
        )

    def missed(self) -> NDArray[np.bool_]:
        """Return which rows miss. A censored one does if the whole band is beyond its limit."""
        band, limit = self.predicted, self.values
        return np.select(
            [self.censoring == BELOW, self.censoring == ABOVE],
            [band.lower >= limit, band.upper <= limit],
            outside(band, limit),
        )

    def against(self, grid: Array, band: Band) -> "Readings":
        """Return the same rows, beside another band on the grid."""
        return replace(self, predicted=_at(self.times, grid, band))

    def score(self) -> Score:
        exact = score(self.predicted, np.where(self.censoring == EXACT, self.values, np.nan))
        every = score(self.predicted, self.values)
        return replace(every, rmse=exact.rmse, misses=int(self.missed().sum()))

    def interval_score(self) -> float:
        """Return the width plus a penalty for each miss (Gneiting and Raftery, 2007)."""
        exact = self.censoring == EXACT
        band, values = self.predicted.take(exact), self.values[exact]
        beyond = np.abs(values - np.clip(values, band.lower, band.upper))
        scores = band.upper - band.lower + 2 / MISS_RATE * beyond
        return float(scores.mean()) if scores.size else np.nan

    def log_density(self) -> float:
        return float(self.log_densities.mean())


def divided(band: Band, by: Array) -> Band:
    """Return the band as a share of `by`, and NaN where that is 0."""
    return Band(*(x / np.where(by > 0, by, np.nan) for x in band.statistics().values()))


def _at(times: Array, grid: Array, band: Band) -> Band:
    return band.take(pd.Index(grid).get_indexer(pd.Index(times), method="nearest"))


def select_readings(
    rows: pd.DataFrame, name: str, condition: str, grid: Array, predictive: Band
) -> Readings:
    """Return one observable in one condition, from the rows of a store's group of data."""
    chosen = rows[(rows["observable"] == name) & (rows["condition"] == condition)]
    times = chosen["time"].to_numpy(float)
    has_own_band = set(STATISTICS) <= set(chosen.columns)
    return Readings(
        times,
        chosen["value"].to_numpy(float),
        np.asarray(chosen.get("censoring", np.full(len(chosen), EXACT))),
        Band(*chosen[list(STATISTICS)].to_numpy(float).T)
        if has_own_band
        else _at(times, grid, predictive),
        np.asarray(chosen.get("log_density", np.full(len(chosen), np.nan))),
        chosen["trials"].to_numpy(float) if "trials" in chosen else None,
    )

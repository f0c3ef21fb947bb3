"""A test of whether residuals, at uneven times and in several series, are independent.

Under a right model, the residuals at one posterior draw are independent standard normals (Yuan and
Johnson 2012). So a statistic's median over the draws is compared with its spread over such normals.
The median varies less than one draw does, which makes the test a little cautious.
"""

import json
import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy.special import gammaincc

# Levels over all observables. Any pattern fails below LEVEL, and a strong correlation below
# STRONG_LEVEL, so under 5% of sound fits fail. Below DOUBT, a pass comes with a remark.
LEVEL, STRONG_LEVEL, DOUBT = 0.001, 0.04, 0.05
# A correlation is strong if the residuals are so much likelier with this one than with none.
STRONG, LEAST_RATIO = 0.8, 2
# With fewer pairs than this, any test often misses a strong correlation, and even a second fit's
# intervals are too narrow. Such a series fails only below LEVEL, and the check says so.
ENOUGH_PAIRS = 24
LEAST_SQUARE = 0.5  # of strong residuals, in the mean; smaller ones hide within the stated noise
TESTS, REFIT = "residual_tests", "refitted_as"  # attributes of a store
FEWEST_PAIRS = 9  # of successive times, without which nothing is tested
SLOW = 1 / 5  # the longer memory that is tried, as a share of a series' span
SIMULATED_VALUES, FEWEST_SIMULATIONS, MOST_SIMULATIONS = 1_000_000, 400, 10_000
VALUES_AT_ONCE = 2**17


class SerialTest(NamedTuple):
    """Whether one observable's residuals persist. `p_value` allows for all that was tried."""

    p_value: float
    pattern: str  # the clearest: "correlation" or "trend"
    correlation: float  # between successive residuals
    p_strong: float = 1.0  # of that correlation alone, if it is strong; or else 1
    pairs: int = ENOUGH_PAIRS  # of successive times; an older store does not say

    @property
    def fails(self) -> bool:
        return self.p_value < LEVEL or (self.p_strong < STRONG_LEVEL and not self.is_short)

    @property
    def is_short(self) -> bool:
        return self.pairs < ENOUGH_PAIRS

    def among(self, count: int) -> "SerialTest":
        """Return the test with p-values that allow for so many observables."""
        p_value, p_strong = (min(count * x, 1) for x in (self.p_value, self.p_strong))
        return self._replace(p_value=p_value, p_strong=p_strong)


class Spacing(NamedTuple):
    """How closely some series are sampled."""

    pairs: int  # of successive times
    gap: float  # the median one between them
    span: float  # of the median series that has two times


def read_tests(attrs: Mapping[Any, Any]) -> dict[str, SerialTest]:
    """Return the test of each observable, from the attributes of a store."""
    return {name: SerialTest(*x) for name, x in json.loads(attrs.get(TESTS, "{}")).items()}


def failing(tests: Mapping[str, SerialTest], level: float = LEVEL) -> list[str]:
    """Return the observables that fail or have a p-value under `level`, the clearest first."""
    names = (name for name, x in tests.items() if x.fails or x.p_value < level)
    return sorted(names, key=tests.__getitem__)


def spacing_of(series: np.ndarray, times: np.ndarray) -> Spacing:
    """Return the spacing of rows that have these labels of their series, and these times."""
    series, times = np.unique([series, times], axis=1)
    continues = np.diff(series) == 0
    if not continues.any():
        return Spacing(0, 1.0, 1.0)
    gaps = np.diff(times)[continues]
    spans = np.bincount(series[1:][continues].astype(int), gaps)
    return Spacing(len(gaps), float(np.median(gaps)), float(np.median(spans[spans > 0])))


def serial_test(
    residuals: np.ndarray, series: np.ndarray, times: np.ndarray, rng: np.random.Generator
) -> SerialTest | None:
    """Test `residuals[draw, row]` for positive correlation and a trend; None if they are too few.

    Replicates at one time count as one residual.
    """
    spacing = spacing_of(series, times)
    if spacing.pairs < FEWEST_PAIRS:
        return None
    (series, times), where = np.unique([series, times], axis=1, return_inverse=True)
    merged = np.zeros((len(times), len(residuals)))
    np.add.at(merged, where, residuals.T)
    merged /= np.sqrt(np.bincount(where))[:, None]
    gaps = np.where(np.diff(series, prepend=-1) == 0, np.diff(times, prepend=0), np.inf)
    memories = [spacing.gap, *[SLOW * spacing.span] * (SLOW * spacing.span > 2 * spacing.gap)]
    count = np.clip(SIMULATED_VALUES // len(times), FEWEST_SIMULATIONS, MOST_SIMULATIONS)
    firsts = range(0, len(times), step := max(VALUES_AT_ONCE // count, 1))
    blocks = (merged[i : i + step] for i in firsts)
    blocks = (np.hstack([x, rng.standard_normal((len(x), count))]) for x in blocks)
    observed, simulated = np.split(_statistics(blocks, times, gaps, memories), [len(residuals)], 1)
    chances = list(map(_upper_tail, np.median(observed, axis=1), simulated))
    later = np.flatnonzero(np.isfinite(gaps))
    successive = (merged[later] * merged[later - 1]).mean(axis=0) / (merged**2).mean(axis=0)
    is_strong = (
        np.median(_log_ratios(merged, later)) > math.log(LEAST_RATIO)
        and np.median((merged**2).mean(axis=0)) > LEAST_SQUARE
    )
    return SerialTest(
        min(1.0, len(chances) * min(chances)),
        "correlation" if np.argmin(chances) < len(memories) else "trend",
        float(np.median(successive).clip(-1, 1)),
        chances[0] if is_strong else 1.0,
        spacing.pairs,
    )


def _log_ratios(residuals: np.ndarray, later: np.ndarray) -> np.ndarray:
    """Return by draw the log of the likelihood ratio of STRONG autoregression to independence.

    `later` are the rows of `residuals[time, draw]` that continue a series. With the scale left
    free, no test is more powerful against that alternative (King 1987).
    """
    innovations, fresh = residuals.copy(), 1 - STRONG**2
    innovations[later] = (residuals[later] - STRONG * residuals[later - 1]) / math.sqrt(fresh)
    shrinkage = (innovations**2).sum(axis=0) / (residuals**2).sum(axis=0)
    return np.asarray(-(len(residuals) * np.log(shrinkage) + len(later) * math.log(fresh)) / 2)


def _statistics(
    blocks: Iterable[np.ndarray], times: np.ndarray, gaps: np.ndarray, memories: list[float]
) -> np.ndarray:
    """Return `[statistic, draw]` for blocks of `residuals[time, draw]`: per memory, and the trend.

    A memory's is the score for an Ornstein-Uhlenbeck error: the sum over pairs of residuals of
    their product, times exp(-distance / memory).
    """
    decays = np.exp(-gaps[:, None, None] / np.array(memories)[:, None])
    ranks = np.searchsorted(np.unique(times), times)
    centred, first = ranks - ranks.mean(), 0
    earlier = scores = trend = squares = np.zeros(1)
    for residuals in blocks:
        own = slice(first, first := first + len(residuals))
        pasts = np.empty((len(residuals), len(memories), residuals.shape[1]))
        for decay, residual, past in zip(decays[own], residuals, pasts, strict=True):
            earlier = np.multiply(earlier, decay, out=past) + residual
        scores = scores + np.einsum("tmd,td->md", pasts, residuals)
        trend = trend + centred[own] @ residuals
        squares = squares + np.einsum("td,td->d", residuals, residuals)
    # Too much noise is no pattern. Nor is a pattern that is far smaller than the stated noise.
    return np.vstack([scores, trend**2]) / np.maximum(squares / len(times), 1)


def _upper_tail(value: float, simulated: np.ndarray) -> float:
    """Return the chance of exceeding `value`, by a gamma with the simulations' three moments."""
    mean, sd = simulated.mean(), simulated.std()
    skewness = max(((z := (simulated - mean) / sd) * z * z).mean(), 0.01)
    shape = 4 / skewness**2
    return float(gammaincc(shape, max(shape + math.sqrt(shape) * (value - mean) / sd, 0)))

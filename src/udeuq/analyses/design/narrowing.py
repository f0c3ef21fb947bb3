"""The band that the target is expected to have once a batch has been measured."""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from udeuq.analyses.design.gauge import roots
from udeuq.analyses.design.nested import BLOCK, Twinned, twin_rows
from udeuq.evaluation.bands import evenly

OUTCOMES = 2 * BLOCK
ENOUGH = 200  # effective draws for a band
LEVELS = np.array([0.025, 0.5, 0.975])


class TargetDraws(NamedTuple):
    """The target's values in the draws of a `Twinned`, and how they move with its latents."""

    values: np.ndarray  # [draw, value]
    slopes: np.ndarray  # [outer, value, latent]
    unexplained: np.ndarray  # [value]: the variance that the latents leave


class Narrowing(NamedTuple):
    """The target's 95% band, and the expected one about the same median. Each is `[value]`."""

    median: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    lower_after: np.ndarray
    upper_after: np.ndarray


def expected_band(sample: Twinned, target: TargetDraws, rng: np.random.Generator) -> Narrowing:
    """Return the mean band over simulated outcomes, each of which reweighs the draws.

    Where that would leave too few, the likelihood is tempered and the twin gives the rest.
    """
    x, outer = sample.x, np.resize(evenly(len(sample.slopes), OUTCOMES), OUTCOMES)
    logs = np.zeros((OUTCOMES, len(x)))
    for k, gauge in enumerate(sample.gauges):
        seen = gauge.measure(x[outer, k], rng.standard_normal(OUTCOMES))
        logs += np.vstack([gauge.log_densities(y, x[:, k]) for y in seen.reshape(-1, BLOCK)])
    logs[np.abs(outer[:, None] - np.arange(len(x))) <= sample.apart] = -np.inf
    powers = _powers(logs, min(ENOUGH, len(x) / 4))
    rows = twin_rows(sample, outer, roots(sample.gauges, x[outer]))
    order = np.argsort(target.values.T, axis=1)
    ascending, reach = np.take_along_axis(target.values.T, order, axis=1), []
    for i, each, power, measured in zip(outer, logs, powers, rows, strict=True):
        lower, median, upper = _quantiles(ascending, softmax(power * each)[order])
        rest = _shrinkage(measured, target.slopes[i], target.unexplained, power)
        reach.append([(lower - median) * rest, (upper - median) * rest])
    lower, median, upper = np.quantile(target.values, LEVELS, axis=0)
    return Narrowing(median, lower, upper, *(median + np.mean(reach, axis=0)))


def _powers(logs: np.ndarray, enough: float) -> np.ndarray:
    """Return the largest power of each row's likelihoods, up to 1, that leaves `enough` draws."""

    def suffices(exponent: np.ndarray) -> np.ndarray:
        weights = softmax(np.exp(exponent)[:, None] * logs, axis=1)
        return np.asarray((weights**2).sum(axis=1) <= 1 / enough)

    high = np.zeros(len(logs))
    low = np.where(suffices(high), high, -48.0)
    for _ in range(9):
        passes = suffices(middle := (low + high) / 2)
        low, high = np.where(passes, middle, low), np.where(passes, high, middle)
    return np.exp(low)


def _quantiles(ascending: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the `LEVELS` of each row, as `[level, row]`."""
    shares = weights.cumsum(axis=1) - weights / 2
    return np.array([np.interp(LEVELS, *each) for each in zip(shares, ascending, strict=True)]).T


def _shrinkage(
    rows: np.ndarray, slopes: np.ndarray, unexplained: np.ndarray, power: float
) -> np.ndarray:
    """Return each value's sd in the twin, as a share of that under a tempered likelihood."""
    _, sizes, directions = np.linalg.svd(rows.reshape(-1, rows.shape[-1]), full_matrices=False)
    along = slopes @ directions.T
    unseen = unexplained + ((slopes - along @ directions) ** 2).sum(axis=1) + 1e-300
    whole, tempered = (unseen + along**2 @ (1 / (1 + x * sizes**2)) for x in (1, power))
    return np.asarray(np.sqrt(whole / tempered))

"""Leave-one-out cross-validation by Pareto-smoothed importance sampling (Vehtari et al. 2017).

The numbers are ArviZ's, whose import takes seconds and writes to the home folder.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.special import exprel, logsumexp

FEWEST_DRAWS = 10  # up to 20 have no tail to smooth, so every k is infinite
VALUES_AT_ONCE = 2**22


class Loo(NamedTuple):
    """Each array is `[observation]`."""

    elpd: np.ndarray  # the log density of an observation, given the others
    fitted: np.ndarray  # the same, given all
    pareto_k: np.ndarray
    draws: int

    @property
    def p_loo(self) -> float:
        """The effective number of parameters."""
        return float((self.fitted - self.elpd).sum())

    @property
    def most_k(self) -> float:
        """Above it, so many draws are too few to trust (Vehtari et al. 2024)."""
        return min(1 - 1 / math.log10(self.draws), 0.7)

    @property
    def high_k(self) -> int:
        return int(np.count_nonzero(self.pareto_k > self.most_k))


def psis_loo(log_likelihood: Any) -> Loo | None:
    """From `[chain, draw, observation]`, which may be on disk. None if the draws are too few.

    A draw under which the data are impossible, as after a failed solve, is left out.
    """
    chains, length, rows = log_likelihood.shape
    step = max(1, VALUES_AT_ONCE // (chains * length))

    def block(first: int) -> np.ndarray:
        return np.asarray(log_likelihood[:, :, first : first + step]).reshape(chains * length, -1)

    firsts = range(0, rows, step)
    usable = np.all([np.isfinite(block(first)).all(axis=1) for first in firsts], axis=0)
    if (draws := int(usable.sum())) < FEWEST_DRAWS:
        return None
    found = []
    for first in firsts:
        for terms in block(first)[usable].T:
            weights, k = smoothed(-terms)
            found.append((logsumexp(weights + terms), logsumexp(terms) - math.log(draws), k))
    elpd, fitted, pareto_k = np.transpose(found)
    return Loo(elpd, fitted, pareto_k, draws)


def smoothed(log_ratios: np.ndarray) -> tuple[np.ndarray, float]:
    """Normalised log weights `[draw]`, with the largest replaced by a Pareto fit; and its shape."""
    logs = log_ratios - log_ratios.max()
    order = np.argsort(logs)
    longest = math.ceil(min(logs.size / 5, 3 * math.sqrt(logs.size)))
    cutoff = max(logs[order[-longest - 1]], math.log(np.finfo(float).tiny))
    tail = order[logs[order] > cutoff]
    if cutoff > -1e-9:
        k = 0.0  # No draw stands out, as when an observation depends on no parameter.
    else:
        k, scale = _pareto(np.exp(logs[tail]) - math.exp(cutoff))
        if math.isfinite(k):
            rarity = -np.log1p(-np.arange(0.5, tail.size) / tail.size)
            quantiles = scale * rarity * exprel(k * rarity)
            logs[tail] = np.minimum(np.log(quantiles + math.exp(cutoff)), 0)
    return logs - logsumexp(logs), k


def _pareto(tail: np.ndarray) -> tuple[float, float]:
    """Zhang and Stephens' (2009) shape, shrunk towards ½, and scale, of increasing excesses."""
    if (n := tail.size) < 5:
        return math.inf, math.nan
    m = 30 + math.isqrt(n)
    with np.errstate(all="ignore"):
        grid = 1 / tail[-1] + (1 - np.sqrt(m / np.arange(0.5, m))) / (3 * tail[(n + 2) // 4 - 1])
        shapes = np.log1p(-grid[:, None] * tail).mean(axis=1)
        profile = n * (np.log(-grid / shapes) - shapes - 1)
        weights = np.exp(profile - profile.max())
        rate = grid @ weights / weights.sum()
        shape = np.log1p(-rate * tail).mean()
    if not np.isfinite(shape):
        return math.inf, math.nan
    return float((n * shape + 5) / (n + 10)), float(-shape / rate)

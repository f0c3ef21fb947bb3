"""R-hat and effective sample size (Vehtari et al. 2021), of many series at once.

The values are ArviZ's. That takes series one at a time and over a second to import, which together
cost more than sampling a small model does. Arrays are `[series, chain, draw]`, and finite.
"""

import functools
import math

import numpy as np
from scipy.special import ndtri

from udeuq.evaluation.bands import interpolated

TAIL = 0.05
FIRST_LAGS = 16  # are summed directly, and most autocorrelations end within them


def diagnose(x: np.ndarray, superchains: int = 0) -> np.ndarray:
    """Return the rank-normalised R-hat, and the bulk and tail effective sizes, as `[3, series]`.

    With `superchains`, the R-hat is nested.
    """
    halves = split(x)
    scores, in_order = _scores_and_order(halves)
    middle = in_order.shape[1] // 2
    median = in_order[:, middle - 1 : middle + 1].mean(axis=1)
    folded = normal_scores(np.abs(halves - median[:, None, None]))
    if halves.size < x.size:  # the middle draws count in the quantiles
        in_order = np.sort(x.reshape(len(x), -1))
    limits = interpolated(in_order, (x[0].size - 1) * np.array([TAIL, 1 - TAIL])).T[..., None, None]
    tails = [effective_size((halves <= limit).astype(float)) for limit in limits]
    worse = np.fmax(*(split_rhat(y, superchains) for y in (scores, folded)))
    return np.array([worse, effective_size(scores), np.fmin(*tails)])


def split(x: np.ndarray) -> np.ndarray:
    """Return each chain's halves as two chains, without any middle draw."""
    half = x.shape[2] // 2
    return np.concatenate([x[..., :half], x[..., -half:]], axis=1)


def normal_scores(x: np.ndarray) -> np.ndarray:
    """Return the normal scores of each draw's rank in its series. Ties share their mean rank."""
    return _scores_and_order(x)[0]


def split_rhat(halves: np.ndarray, superchains: int = 0) -> np.ndarray:
    """Return the R-hat `[series]` of chains that `split` has halved; nested if in `superchains`."""
    moments = halves.mean(axis=2), halves.var(axis=2, ddof=1)
    return rhat_of_moments(*moments, halves.shape[2], superchains)


def rhat_of_moments(
    means: np.ndarray, variances: np.ndarray, draws: int, superchains: int = 0
) -> np.ndarray:
    """Return the same from the moments `[series, half]` of halves that have so many `draws`.

    Chain i is in superchain i mod `superchains`. A superchain's two halves count as two, as a
    chain's do, which shows a drift that all of them share.
    """
    if not superchains:
        return np.sqrt(means.var(axis=1, ddof=1) / variances.mean(axis=1) + 1 - 1 / draws)
    means, variances = (y.reshape(len(y), 2, y.shape[1] // 2) for y in (means, variances))
    centres, spreads = [], []
    for k in range(superchains):
        own = means[..., k::superchains]
        centres.append(own.mean(axis=2))
        spreads.append(own.var(axis=2, ddof=1) + variances[..., k::superchains].mean(axis=2))
    between, within = np.hstack(centres).var(axis=1, ddof=1), np.hstack(spreads).mean(axis=1)
    return np.asarray(np.sqrt(1 + between / within))


def effective_size(x: np.ndarray) -> np.ndarray:
    """Return the effective size `[series]` of the mean, by Geyer's initial monotone sequence."""
    _, chains, draws = x.shape
    means, count = x.mean(axis=2, keepdims=True), chains * draws
    centred, between = x - means, means[..., 0].var(axis=1, ddof=1)
    times = np.full(len(x), np.nan)
    if draws > 2 * FIRST_LAGS:
        times = _correlation_times(_first_products(centred) / count, between, draws)
    if (slow := np.isnan(times)).any():
        length = 1 << (2 * draws - 1).bit_length()
        spectra = np.fft.rfft(centred[slow], length)
        every = np.fft.irfft((spectra.real**2 + spectra.imag**2).sum(axis=1), length)[:, :draws]
        times[slow] = _correlation_times(every / count, between[slow], draws)
    constant = np.ptp(x, axis=(1, 2)) < np.finfo(float).resolution
    return np.where(constant, count, count / np.maximum(times, 1 / math.log10(count)))


def _first_products(centred: np.ndarray) -> np.ndarray:
    """Return the sums `[series, lag]` of products of draws that are under FIRST_LAGS apart.

    With the draws in rows of that length, all pairs lie in one row or in the next.
    """
    series, chains, draws = centred.shape
    padded = np.zeros((series, chains, -(-draws // FIRST_LAGS) + 1, FIRST_LAGS))
    padded.reshape(series, chains, -1)[..., :draws] = centred
    rows = padded.reshape(series, -1, FIRST_LAGS)
    earlier = rows[:, :-1].swapaxes(1, 2)
    pairs, places = (
        np.dstack([earlier @ rows[:, :-1], earlier @ rows[:, 1:]]),
        np.arange(FIRST_LAGS),
    )
    return np.asarray(pairs[:, places, places + places[:, None]].sum(axis=2))


def _correlation_times(covariances: np.ndarray, between: np.ndarray, draws: int) -> np.ndarray:
    """Return the integrated times, from `covariances[series, lag]`; NaN if more lags are needed."""
    variance, last = covariances[:, :1], max((draws - 3) // 2, 0)
    with np.errstate(invalid="ignore"):  # a constant series has none
        rho = 1 - (variance * draws / (draws - 1) - covariances) / (variance + between[:, None])
    rho[:, 0] = 1
    pairs = rho[:, : rho.shape[1] // 2 * 2].reshape(len(rho), -1, 2).sum(axis=2)
    places, rows = np.arange(pairs.shape[1]), np.arange(len(rho))
    ends = (pairs <= 0) | (places == last)
    end = ends.argmax(axis=1)
    total = np.where(places < end[:, None], np.minimum.accumulate(pairs, axis=1), 0).sum(axis=1)
    even = rho[rows, 2 * end]
    rest = np.where((even > 0) | (pairs[rows, end] >= 0), even, 0)
    return np.where(ends.any(axis=1), 2 * total - 1 + rest, np.nan)


def _scores_and_order(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return `normal_scores`, and each series' values in increasing order."""
    flat = np.ascontiguousarray(x.reshape(len(x), -1), float)
    scores, in_order, table = np.empty(flat.shape), np.empty(flat.shape), _table(flat.shape[1])
    for values, into, ordered in zip(flat, scores, in_order, strict=True):
        order, ordered[:] = _sorted(values)
        edges = np.flatnonzero(np.concatenate([[True], ordered[1:] != ordered[:-1], [True]]))
        into[order] = np.repeat(table[edges[:-1] + edges[1:] - 1], np.diff(edges))
    return scores.reshape(x.shape), in_order


def _sorted(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return an order that sorts the values, and the values in that order.

    `sort` is several times as fast as `argsort`, so each value's place rides in its last bits.
    """
    mask = (1 << len(values).bit_length()) - 1
    bits = values.view(np.int64)
    keys = (bits ^ (bits >> 63 & 2**63 - 1)) & ~mask | np.arange(len(values))  # in the same order
    keys.sort()
    ordered = values[order := keys & mask]
    if (ordered[1:] < ordered[:-1]).any():  # they differ only in those bits
        ordered = values[order := order[ordered.argsort(kind="stable")]]
    return order, ordered


@functools.lru_cache(2)
def _table(count: int) -> np.ndarray:
    """Return Blom's score of each whole and half rank among so many values."""
    return np.asarray(ndtri((np.arange(2, 2 * count + 1) / 2 - 3 / 8) / (count + 1 / 4)))

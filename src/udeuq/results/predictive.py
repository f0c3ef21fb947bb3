"""Predictive bands: the mean and quantiles of an observable with its noise, over all draws.

Where a family is a shifted and scaled standard one, the noise is stratified and not random. Each
draw then meets noise from every part of its distribution, and far fewer values are as accurate.
"""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.special import ndtri

from udeuq.evaluation.bands import QUANTILES, STATISTICS, interpolated
from udeuq.model.distributions import sample
from udeuq.model.families import FAMILIES
from udeuq.model.families.base import Family, Standardised
from udeuq.model.symbolic import Model
from udeuq.runtime.streams import stream
from udeuq.runtime.threads import spread

NOISE_SAMPLES = 20_000  # random ones per time; they put the 2.5% quantile within about 0.02 sd
FEW_SAMPLES = 3000  # for each of many subjects, observables or times: within about 0.05 sd
MANY_OBSERVABLES, MANY_TIMES = 20, 10_000
# These shares of the samples do as well: stratified values, and counts that are paired with them.
STRATIFIED, COUNTS = 0.3, 0.2
VALUES_AT_ONCE = 2**17
SMALL_MEAN = 6  # of a Poisson count. Above it, a series gives its quantiles to 0.02 of a count.
GOLDEN = (5**0.5 - 1) / 2

# From arguments `[time, draw]` to the bands `[time, statistic]`.
BandMaker = Callable[[list[np.ndarray]], np.ndarray]


def noise_samples(model: Model, times: int = 0) -> int:
    """Return how many random values at each time a predictive band must be worth."""
    # Hundreds of subjects or observables would take minutes, and each is drawn small.
    many = model.subjects or len(model.observables) > MANY_OBSERVABLES or times > MANY_TIMES
    return FEW_SAMPLES if many else NOISE_SAMPLES


def with_noise(
    family: str, arguments: Sequence[np.ndarray], seed: int, samples: int = NOISE_SAMPLES
) -> np.ndarray:
    """Return the mean and quantiles `[time, statistic]`, from arguments `[draw, time]`.

    A draw with invalid arguments is left out. It has the same noise at every time, which keeps
    the band's edge smooth.
    """
    if not (times := arguments[0].shape[1]):
        return np.empty((0, len(STATISTICS)))
    bands_of = _stratified(FAMILIES[family], arguments, seed, samples)
    bands_of = bands_of or _random(family, seed, samples)
    step = max(VALUES_AT_ONCE // max(int(STRATIFIED * samples), len(arguments[0])), 1)

    def block(first: int) -> np.ndarray:
        with np.errstate(all="ignore"):
            bands = bands_of([x[:, first : first + step].T.astype(float, "C") for x in arguments])
        return np.where(np.isfinite(bands), bands, np.nan)

    return np.concatenate(spread(block, range(0, times, step)))


def _stratified(
    family: Family, arguments: Sequence[np.ndarray], seed: int, samples: int
) -> BandMaker | None:
    """Return what makes bands from strata; None unless each draw's noise keeps one shape."""
    with np.errstate(all="ignore"):
        if not (form := family.standardised(*arguments)):
            return None
        shapes = [np.fmax.reduce(x, axis=1) for x in form.shapes]
        if any((x < most[:, None]).any() for x, most in zip(form.shapes, shapes, strict=True)):
            return None
        draws = len(arguments[0])
        strata = round(STRATIFIED * samples / draws) + 1
        # The draws share out each stratum evenly, in an order of its own.
        places = stream(seed, "predictive").permuted(np.tile(np.arange(draws), (strata, 1)), axis=1)
        levels = (np.arange(strata)[:, None] + (places + 0.5) / draws) / strata
        standard = form.ppf(levels, *shapes)

    def bands(args: list[np.ndarray]) -> np.ndarray:
        valid, own = family.valid(*args), family.standardised(*args)
        assert own
        noisy = _scaled(own, standard, valid)
        noisy.sort()
        usable = np.count_nonzero(valid, axis=1)
        sizes = usable * strata
        if family.counts:
            noisy = _counts(noisy, sizes, int(COUNTS * samples))
            sizes = np.where(usable, noisy.shape[1], 0)
        quantiles = _quantiles(noisy, sizes)
        means = family.moments(*args)[0]
        means = np.where(np.isfinite(means), means, family.centre(*args))  # a Cauchy has none
        mean = means.sum(axis=1, where=valid & np.isfinite(means)) / usable
        return np.column_stack([mean, np.exp(quantiles) if own.is_log else quantiles])

    return bands


def _scaled(form: Standardised, standard: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """Return values `[time, stratum × draw]` from `standard[stratum, draw]`; NaN if not `valid`."""
    values = np.where(valid, form.scale, np.nan)[:, None] * standard
    values += np.broadcast_to(form.location, valid.shape)[:, None]
    return values.reshape(len(values), -1)


def _counts(means: np.ndarray, sizes: np.ndarray, count: int) -> np.ndarray:
    """Return sorted Poisson counts `[time, count]`, for the first `sizes` of sorted `means`.

    Multiples of the golden ratio give any run of like means an even spread of levels.
    """
    places = np.arange(count) + 0.5
    chosen = np.take_along_axis(means, (sizes[:, None] * (places / count)).astype(int), axis=1)
    counts = poisson_quantiles(places * GOLDEN % 1, chosen)
    counts.sort()
    return counts


def poisson_quantiles(levels: np.ndarray, means: np.ndarray) -> np.ndarray:
    """Return the counts at `levels[n]` for `means[…, n]`, a hundred times as fast as SciPy.

    Large means take a Cornish-Fisher series, and so one in hundreds is off by a count.
    """
    z, root = ndtri(levels), np.sqrt(means)
    counts = np.floor(means + root * z + (2 + z**2) / 6 - z * (2 + z**2) / 72 / root)
    small = np.flatnonzero(means < SMALL_MEAN)
    mean = means.take(small)
    chance, found = np.exp(-mean), np.zeros(len(small))
    left, count = levels.take(small % len(levels)) - chance, 0
    while (more := left > 1e-12).any():
        count += 1
        found += more
        chance *= mean
        chance /= count
        left -= chance
    counts.put(small, found)
    return np.maximum(counts, 0)


def _random(family: str, seed: int, samples: int) -> BandMaker:
    """Return what makes bands from random noise, which serves any family."""

    def bands(args: list[np.ndarray]) -> np.ndarray:
        rng, repeats = stream(seed, "predictive"), -(-samples // args[0].shape[1])
        first_state, noisy = rng.bit_generator.state, np.tile(args[0], repeats)
        for row, *each in zip(noisy, *args, strict=True):
            rng.bit_generator.state = first_state
            row[:] = sample(family, each, rng, repeats)
        noisy[~(finite := np.isfinite(noisy))] = np.nan
        sizes = np.count_nonzero(finite, axis=1)
        mean = noisy.sum(axis=1, where=finite) / sizes
        noisy.sort()  # several times as fast as the partitions of `np.quantile`
        return np.column_stack([mean, _quantiles(noisy, sizes)])

    return bands


def _quantiles(ordered: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return `[time, quantile]` of the first `sizes` of `ordered[time, value]`.

    Each value stands for the middle of its share, as a stratum's does.
    """
    last = np.maximum(sizes - 1, 0)[:, None]
    return interpolated(ordered, np.clip(np.outer(sizes, [*QUANTILES.values()]) - 0.5, 0, last))

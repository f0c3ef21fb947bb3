"""A smooth map from normal scores to a posterior, where a Gaussian copula describes its draws."""

from collections.abc import Callable
from itertools import combinations_with_replacement

import numpy as np
from numpy.polynomial import hermite_e
from scipy.special import ndtri
from scipy.stats import rankdata

MOST_FREE, FEWEST_DRAWS = 12, 1000
DEGREE, REACH = 3, 3.5  # of each margin's polynomial in its score, which is straight further out
MOST_MISFIT = 0.05  # of a margin's quantiles, in its standard deviations
# Of a score or its size, the share that the other scores may explain beyond what chance does.
MOST_EXPLAINED = 0.03

ScoreMap = Callable[[np.ndarray], np.ndarray]  # from `scores[..., dim]` to free vectors


def fit_copula(free: np.ndarray, is_target: np.ndarray) -> ScoreMap | None:
    """Return a map under which the target follows from its own scores; None if none fits."""
    count, dim = free.shape
    if dim > MOST_FREE or count < FEWEST_DRAWS or not free.std(axis=0).all():
        return None
    scores, margins = ndtri((rankdata(free, axis=0) - 0.5) / count), []
    for score, values in zip(scores.T, free.T, strict=True):
        if (margin := _margin(score, values)) is None:
            return None
        margins.append(margin)
    # A normal margin gives its own scores, and so keeps the draws' covariance exactly.
    plain = np.array([len(x) == 2 for x in margins])
    scores = np.where(plain, (free - free.mean(axis=0)) / free.std(axis=0), scores)
    order, mixing = np.argsort(~is_target, kind="stable"), np.zeros((dim, dim))
    try:
        lower = np.linalg.cholesky(np.atleast_2d(np.corrcoef(scores[:, order].T)))
    except np.linalg.LinAlgError:
        return None
    if _is_dependent(np.linalg.solve(lower, scores[:, order].T).T):
        return None
    mixing[np.ix_(order, order)] = lower

    def to_free(normals: np.ndarray) -> np.ndarray:
        mixed = np.moveaxis(normals @ mixing.T, -1, 0)
        return np.stack([_extended(x, each) for x, each in zip(mixed, margins, strict=True)], -1)

    return to_free


def _margin(score: np.ndarray, values: np.ndarray) -> np.ndarray | None:
    """Return the Hermite coefficients of a rising polynomial from scores to values, if one fits."""
    line = np.array([values.mean(), values.std()])
    for fit in (line, hermite_e.hermefit(score, values, DEGREE)):
        misfit = (hermite_e.hermeval(score, fit) - values)[np.abs(score) < 2.5].std()
        slopes = hermite_e.hermeval(np.linspace(-REACH, REACH, 29), hermite_e.hermeder(fit))
        if misfit < MOST_MISFIT * values.std() and (slopes > 0).all():
            return np.asarray(fit)
    return None


def _extended(score: np.ndarray, fit: np.ndarray) -> np.ndarray:
    inside = np.clip(score, -REACH, REACH)
    slope = hermite_e.hermeval(inside, hermite_e.hermeder(fit))
    return np.asarray(hermite_e.hermeval(inside, fit) + slope * (score - inside))


def _is_dependent(white: np.ndarray) -> bool:
    """Return whether uncorrelated scores still depend on each other, as in a bend or a funnel."""
    for i, own in enumerate(white.T):
        others = np.delete(white, i, axis=1).T
        products = (a * b for a, b in combinations_with_replacement(others, 2))
        features = np.column_stack([np.ones(len(own)), *others, *products])
        outcomes = np.column_stack([own, np.abs(own)])
        left = outcomes - features @ np.linalg.lstsq(features, outcomes)[0]
        chance = 3 * features.shape[1] / len(own)  # as if a third of the draws were independent
        if (1 - left.var(axis=0) / outcomes.var(axis=0)).max() > MOST_EXPLAINED + chance:
            return True
    return False

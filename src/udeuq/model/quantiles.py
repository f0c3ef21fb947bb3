"""Distribution functions of the commonest families in closed form.

Every fit starts from quantiles of its priors, and importing `scipy.stats` for them would be a
quarter of a job's start-up time.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

Function = Callable[[Any], Any]


class Tails(NamedTuple):
    """Named as on SciPy's distributions."""

    cdf: Function
    sf: Function
    ppf: Function
    isf: Function


def closed_form(family: str, *args: Any) -> Tails | None:
    from scipy.special import ndtr, ndtri

    if family in ("lognormal", "loguniform"):
        inner = closed_form(family[3:], *(np.log(args) if family == "loguniform" else args))
        assert inner
        return Tails(
            lambda x: inner.cdf(_log(x)),
            lambda x: inner.sf(_log(x)),
            lambda q: np.exp(inner.ppf(q)),
            lambda q: np.exp(inner.isf(q)),
        )
    if family == "normal":
        mean, sd = args
        return Tails(
            lambda x: ndtr((x - mean) / sd),
            lambda x: ndtr((mean - x) / sd),
            lambda q: mean + sd * ndtri(q),
            lambda q: mean - sd * ndtri(q),
        )
    if family == "uniform":
        low, high = args
        return Tails(
            lambda x: np.clip((x - low) / (high - low), 0, 1),
            lambda x: np.clip((high - x) / (high - low), 0, 1),
            lambda q: low + (high - low) * q,
            lambda q: high - (high - low) * q,
        )
    return None


def _log(x: Any) -> Any:
    with np.errstate(divide="ignore"):
        return np.log(np.maximum(x, 0))

"""Whether draws can be believed, by ArviZ's diagnostics."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import NamedTuple

import numpy as np


class Convergence(NamedTuple):
    rhat: float
    ess_bulk: float
    ess_tail: float


@contextmanager
def _arviz() -> Iterator[ModuleType]:
    # It takes seconds to import, and warns of things that the report says in its own words.
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        import arviz

        yield arviz


def convergence(draws: np.ndarray) -> Convergence:
    """The worst diagnostics over the trailing axes of `draws[chain, draw, …]`.

    A series that is constant to rounding, or not finite, has none. A lone chain is compared with
    itself, half against half.
    """
    if len(draws) == 1:
        half = draws.shape[1] // 2
        draws = np.stack([draws[0, :half], draws[0, half : 2 * half]])
    every = np.moveaxis(draws.reshape(*draws.shape[:2], np.prod(draws.shape[2:], dtype=int)), -1, 0)
    series = [
        x for x in every if x.size and np.isfinite(x).all() and np.ptp(x) > 1e-12 * abs(x).max()
    ]
    if not series or draws.shape[1] < 4:
        return Convergence(np.nan, np.nan, np.nan)
    with _arviz() as az:
        found = np.array([(az.rhat(x), az.ess(x), az.ess(x, method="tail")) for x in series])
        return Convergence(np.nanmax(found[:, 0]), *np.nanmin(found[:, 1:], axis=0))


def pareto_k(log_ratios: np.ndarray) -> float:
    """The tail shape of importance ratios (Yao et al. 2018). Above 0.7 the proposal is poor."""
    finite = log_ratios[np.isfinite(log_ratios)]
    if finite.size < 25:
        return np.inf
    with _arviz() as az:
        return float(az.psislw(finite)[1])

"""Made-up series, in which a persistent error joins the rows. Any other family is left as it is."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from udeuq.data.observations import Observations
from udeuq.model.distributions import sample
from udeuq.model.families import FAMILIES
from udeuq.model.families.correlated import Correlated


def gaps_before(rows: Observations) -> np.ndarray:
    """Return the time since each row's predecessor in its series; infinite at a series' start."""
    starts = np.diff([rows.observable, rows.condition], prepend=-2).any(axis=0)
    return np.where(starts, np.inf, np.diff(rows.time, prepend=0))


def sample_series(
    family: str, args: Sequence[Any], gaps: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return draws `[..., row]` for arguments of that shape. `gaps` are as from `gaps_before`."""
    if not isinstance(wrapper := FAMILIES[family], Correlated):
        return sample(family, args, rng)
    normals = rng.standard_normal(np.shape(args[0]))
    return sample(wrapper.name, with_error_path(wrapper, args, gaps, normals), rng)


def at_quantiles(family: str, args: Sequence[Any], gaps: np.ndarray, quantiles: np.ndarray) -> Any:
    """Return the draws `[fit, row]` that uniform numbers of that shape stand for."""
    if not isinstance(wrapper := FAMILIES[family], Correlated):
        return FAMILIES[family].ppf(quantiles, *args)
    # A fit's own numbers seed its error, which then depends on no other fit.
    seeds = np.ascontiguousarray(quantiles).view(np.uint64)
    normals = np.stack([np.random.default_rng(x).standard_normal(len(x)) for x in seeds])
    return wrapper.inner.ppf(quantiles, *with_error_path(wrapper, args, gaps, normals))


def with_error_path(
    family: Correlated, args: Sequence[Any], gaps: np.ndarray, normals: np.ndarray
) -> list[Any]:
    """Return the wrapped family's arguments along one path of the error.

    The size may grow from row to row, as it does in a forecast.
    """
    *inner, size, memory = map(np.asarray, args)
    with np.errstate(all="ignore"):
        decays = np.exp(-gaps / memory)
        kept = np.nan_to_num(decays * np.roll(size, 1, axis=-1))
        errors = normals * np.sqrt(np.maximum(size**2 - kept**2, 0))
        for i in range(1, errors.shape[-1]):
            errors[..., i] += decays[..., i] * errors[..., i - 1]
        return family.shifted(errors, inner)

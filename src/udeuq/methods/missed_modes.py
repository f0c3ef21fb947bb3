"""Good fits that lie where no chain went. R-hat cannot see a mode that every chain misses."""

from collections.abc import Callable

import numpy as np
import xarray as xr
from jax import Array

from udeuq.evaluation.bands import evenly
from udeuq.inference.blocks import in_blocks
from udeuq.inference.target import Target
from udeuq.model.symbolic import Model

GAP = 3  # standard deviations of the draws, beyond the farthest of them
DRAWS = 256
# With weights, one fit can reach the draws' density in a narrow corner that holds no mass.
FEWEST_WITH_WEIGHTS = 3


def missed_modes(
    model: Model, target_of: Callable[[], Target], fits: np.ndarray, draws: np.ndarray
) -> xr.Dataset:
    """Return which of `fits[fit, dim]` are as probable as a typical draw, yet far from all draws.

    Distance is in the parameters, since other weights can make the same term. `target_of` is
    called only if some fit is far away.
    """
    # An optimiser inflates any scale of weights or subjects, since those can then shrink.
    scales = {*model.hyperparameters, *(x for term in model.terms.values() for x in term.scales)}
    names = [name for name in model.parameters if name not in scales]
    columns = [list(model.parameters).index(name) for name in names]
    ours, theirs = fits[:, columns], draws[:, columns]
    with np.errstate(all="ignore"):
        beyond = np.maximum(ours - theirs.max(axis=0), theirs.min(axis=0) - ours)
        gaps = np.nan_to_num(beyond / theirs.std(axis=0))
    missed = (gaps > GAP).any(axis=1)
    if missed.any():
        densities = _densities(target_of())
        typical = np.nanmedian(densities(draws[evenly(len(draws), DRAWS)]), axis=0)
        missed &= (densities(fits) >= typical).all(axis=1)
    if model.dim > len(model.parameters) and missed.sum() < FEWEST_WITH_WEIGHTS:
        missed[:] = False
    attrs = {}
    if missed.any():
        farthest = int(gaps[missed].max(axis=0).argmax())
        at = ours[missed][gaps[missed, farthest].argmax(), farthest]
        natural = model.parameters[names[farthest]].transform.natural
        attrs = {"parameter": names[farthest], "value": float(natural(at))}
    return xr.Dataset({"missed": ("fit", missed)}, attrs=attrs)


def _densities(target: Target) -> Callable[[np.ndarray], np.ndarray]:
    """Return a map from points to their log posterior, with and without the weights' prior.

    An optimiser shrinks weights that the data leave free, which must not make up for a poor fit.
    """

    def both(u: Array) -> tuple[Array, ...]:
        likelihood = target.log_likelihood(u)
        return tuple(likelihood + target.log_prior(x) for x in (u, u * ~target.is_weight))

    mapped = in_blocks(both)
    return lambda points: np.column_stack(mapped(points))

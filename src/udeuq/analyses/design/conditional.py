"""Predictions given the target, made from draws in which the target varies too.

Each group holds the target at the value of one draw, its *anchor*. The other unknowns vary as they
do in the draws whose targets are nearest.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from udeuq.analyses.design.candidates import FEWEST_DRAWS, PlaceSolver
from udeuq.analyses.design.gauge import Gauge
from udeuq.analyses.design.moments import LinearMoments, moments, residuals

GROUPS, GROUP_DRAWS = 24, 384
MOST_LOCAL = 3  # columns of a basis. With more, even the nearest draws are far from the anchor


class NearDraws(NamedTuple):
    """Some draws in their own order, and the place among them of their anchor."""

    members: np.ndarray
    anchor: int
    is_local: bool  # whether they are the nearest, and not any


class Group(NamedTuple):
    """The predictions `x[member, candidate, argument]` of some draws, given one target."""

    members: np.ndarray
    x: np.ndarray


def neighbours(basis: np.ndarray, rng: np.random.Generator) -> list[NearDraws]:
    """Return the neighbourhoods of anchors that are spread evenly along the target's first axis."""
    ranks = ((np.arange(GROUPS) + 0.5) / GROUPS * len(basis)).astype(int)
    found, is_local = [], basis.shape[1] <= MOST_LOCAL
    for anchor in np.argsort(basis[:, 0], kind="stable")[ranks]:
        far = ((basis - basis[anchor]) ** 2).sum(axis=1) if is_local else rng.random(len(basis))
        far[anchor] = -1
        members = np.sort(np.argsort(far, kind="stable")[:GROUP_DRAWS])
        found.append(NearDraws(members, int(np.searchsorted(members, anchor)), is_local))
    return found


def resolved_groups(
    solve: PlaceSolver, free: np.ndarray, is_target: np.ndarray, basis: np.ndarray,
    near: Sequence[NearDraws], usable: np.ndarray,
) -> list[Group]:  # fmt: skip
    """Move each draw's free values to its anchor's target, and solve the model there."""
    rest, groups = residuals(free[:, ~is_target], basis), []
    for members, anchor, is_local in near:
        moved = np.tile(free[members[anchor]], (len(members), 1))
        left = residuals(rest[members], basis[members]) if is_local else rest[members]
        moved[:, ~is_target] += left - left[anchor]
        x = np.where(usable[:, None], solve(moved), 0)
        if (solved := np.isfinite(x).all(axis=(1, 2))).sum() >= FEWEST_DRAWS:
            groups.append(Group(members[solved], x[solved]))
    return groups


def shifted_groups(
    gauges: Sequence[Gauge], x: np.ndarray, fit: LinearMoments, basis: np.ndarray,
    near: Sequence[NearDraws],
) -> list[Group]:  # fmt: skip
    """Move each draw's predictions `x` to its anchor's target, along their regression on it."""
    groups = []
    for members, anchor, is_local in near:
        if is_local:
            left = moments(gauges, x[members], basis[members] - basis[members[anchor]]).residual
        else:
            left = fit.residual[members]
        groups.append(Group(members, x[members[anchor]] - left[anchor] + left))
    return groups

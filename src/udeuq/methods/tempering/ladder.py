"""The ladder of temperatures: swaps, round trips, the schedule and the evidence.

After Syed, Bouchard-Côté, Deligiannidis and Doucet (2022), J. R. Stat. Soc. B 84. Arrays here are
by temperature, from the prior (β = 0) to the posterior (β = 1).
"""

from collections.abc import Iterable

import numpy as np
from scipy.interpolate import PchipInterpolator

# Useful temperatures crowd towards β = 0, so they are spaced and interpolated in this root of β.
ROOT = 5
LEAST_REJECTION = 1e-3  # is added to every pair's rate, so that the barrier rises strictly
NEW, RISING, FALLING = range(3)  # a replica's headings


def first_schedule(temperatures: int) -> np.ndarray:
    """Return the temperatures of the first round."""
    return np.linspace(0, 1, temperatures) ** ROOT


def swap_probabilities(betas: np.ndarray, log_likelihoods: np.ndarray) -> np.ndarray:
    """Return each neighbouring pair's chance of a swap. A failed solve never leaves β = 0."""
    gains = (betas[:-1] - betas[1:]) * (log_likelihoods[1:] - log_likelihoods[:-1])
    return np.asarray(np.exp(np.minimum(0, gains)))


def swap(replicas: Iterable[int], accepted: np.ndarray, scan: int) -> np.ndarray:
    """Return the replicas after the swaps. Even and odd pairs take turns, so replicas travel on."""
    swapped, is_accepted = list(replicas), accepted.tolist()
    for i in range(scan % 2, len(is_accepted), 2):
        if is_accepted[i]:
            swapped[i], swapped[i + 1] = swapped[i + 1], swapped[i]
    return np.array(swapped)


def travel(headings: np.ndarray, replicas: np.ndarray) -> tuple[np.ndarray, int]:
    """Return each replica's heading, and 1 if one has just completed a round trip."""
    headings = headings.copy()
    returned = int(headings[replicas[0]] == FALLING)
    headings[replicas[0]] = RISING
    if headings[replicas[-1]] == RISING:
        headings[replicas[-1]] = FALLING
    return headings, returned


def next_schedule(betas: np.ndarray, rejection: np.ndarray) -> np.ndarray:
    """Return the schedule under which every pair would be rejected equally often."""
    barrier = np.append(0, np.cumsum(rejection + LEAST_REJECTION))
    even = np.linspace(0, barrier[-1], len(betas))
    inner = PchipInterpolator(barrier, betas ** (1 / ROOT))(even[1:-1]) ** ROOT
    return np.concatenate([[0], inner, [1]])


def nearest(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Return the old temperature that each new one learns from.

    It is never the prior's, where the likelihood can be arbitrarily sharp.
    """
    return np.asarray(1 + np.abs(new[:, None] ** (1 / ROOT) - old[1:] ** (1 / ROOT)).argmin(axis=1))


def stones(betas: np.ndarray, log_likelihoods: np.ndarray) -> np.ndarray:
    """Return each scan's log weights for stepping to each gap's middle, from below and above."""
    half = (betas[1:] - betas[:-1]) / 2
    return np.stack([half * log_likelihoods[:, :-1], -half * log_likelihoods[:, 1:]], axis=1)


def log_evidence(log_sums: np.ndarray) -> float:
    """Return the stepping-stone estimate, from the log of the summed weights of `stones`.

    Stepping to the middle from both sides stays right when some solves fail, where averaging a
    forward and a backward estimate would not.
    """
    return float((log_sums[0] - log_sums[1]).sum())

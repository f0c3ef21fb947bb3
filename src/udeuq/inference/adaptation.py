"""How `hmc` and `tempering` tune their trajectories: the step, the length and the geometry."""

import math
from collections.abc import Callable, Iterable
from operator import truediv
from statistics import median
from typing import Any

import numpy as np

from udeuq.inference.geometry import Geometry, Sample, sharpness, tune
from udeuq.inference.hamiltonian import EXACT, POWER

FIRST_STEP, MAX_STEP = 0.01, 2.0
FIRST_STEPS = 16  # in a typical trajectory, until the posterior's width is known
DURATION = 1.2  # of a typical trajectory, in the posterior's widest standard deviations
TYPICAL_STEP = POWER / (POWER + 1)  # the mean step, as a share of the longest
# Robbins and Monro's gain decays. At first it does not, since the step may be a thousandfold off.
FIRST_GAIN, GAIN, GAIN_DECAY = 2.0, 1.5, 0.7
MOST_FINER, MOST_FARTHER = 3.2, 1.7  # than in warm-up: a kept draw's steps, and its way


def typical_steps(widths: Iterable[float], steps: Iterable[float]) -> float:
    """Return the mean number of steps of a block's trajectories."""
    return DURATION / TYPICAL_STEP * median(map(truediv, widths, steps)) or FIRST_STEPS


def numbered_streams(*seed: int) -> Callable[[int], np.random.Generator]:
    """Return a map from a move's number to its generator, which serves until the next is asked for.

    That takes a fifth of the time of seeding a new one.
    """
    rng = np.random.Generator(np.random.Philox(seed))
    first: Any = rng.bit_generator.state

    def of_move(number: int) -> np.random.Generator:
        first["state"]["counter"][-1] = number
        rng.bit_generator.state = first
        return rng

    return of_move


def draw_steps(rng: np.random.Generator, typical: float, most: float) -> int:
    """Return a trajectory's number of steps. A random length cannot resonate."""
    return math.ceil(min(1.5 * typical, most) * (1 + 2 * rng.random()) / 3)


def for_draws(step: float, width: float, most: float, spare: float) -> tuple[float, float]:
    """Return the step and the width for the draws that are kept, from those of the warm-up.

    Short trajectories gain much from a few more steps: they are rejected less often, and so do not
    stick where the posterior is sharp. The `spare` steps first make it finer, and then longer.
    """
    typical = typical_steps([width], [step])
    more = min(typical + spare, most / 1.5)
    finer = min(max(more / typical, 1), MOST_FINER)
    return step / finer, width * min(max(more / typical / finer, 1), MOST_FARTHER)


def careful(step: float, steps: int, most: float, spare: float) -> tuple[float, int]:
    """Return the step and the steps of a kept draw that also takes a finer grid.

    A short trajectory gets twice the steps at a third of the size, which frees a chain from the
    sharpest corners.
    """
    more = max(int(min(steps, 2 * spare, most - steps)), 0)
    return step / (1 + 2 * more / steps), steps + more


def draw_level(rng: np.random.Generator, level: int) -> int:
    """Return `level`, or now and then a finer grid, which frees a chain from where it is poor."""
    chance = rng.random()
    return level if level == EXACT else level + 2 * (chance < 0.12) + 2 * (chance < 0.04)


def adapt_step(step: Any, excess_acceptance: Any, age: int, first_window: bool) -> Any:
    """Return the step size after the move number `age` of a window."""
    gain = FIRST_GAIN if first_window else GAIN / (age + 1) ** GAIN_DECAY
    return step * np.exp(gain * excess_acceptance)


def retune(
    old: Geometry,
    step: float,
    before: Sample,
    after: Sample,
    reference_inputs: np.ndarray,
    floor: np.ndarray,
) -> tuple[Geometry, float, float]:
    """Return a new geometry, a step size as stable in it as `step` was, and the posterior's width.

    `before` and `after` hold the same draws, at the old `reference_inputs` and at the new ones.
    """
    new, width = tune(after, old._replace(reference_inputs=reference_inputs), floor)
    ratio = np.divide(sharpness(old, before), sharpness(new, after))
    return new, min(step * np.nan_to_num(ratio, nan=1, posinf=1), MAX_STEP), width

"""How many particles and steps a filter needs, from what it measures at some free vectors."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special

from udeuq.data.clock import to_dates
from udeuq.engines.particles.system import Effort, StochasticSystem
from udeuq.problem.process.estimator import Estimator, FilterRun

PILOT_POINTS, REPEATS = 16, 3  # the filter runs so many times at each point
# The variance of the log-likelihood's estimate: the aim, the most that is accepted, and the least
# that means a collapse. Importance sampling costs least with an aim of about 1/2 to 1.
AIMED_VARIANCE, MOST_VARIANCE, COLLAPSED_VARIANCE = 0.6, 0.9, 4.0
FEWEST_PARTICLES, MOST_PARTICLES = 128, 2**17
MOST_WORK = 2e8  # particles times steps, in one run of the filter
MOST_LEVEL = 8
# Halving cuts a time error by about 4. Two levels that agree after a far larger change may do so
# by chance, while that error changes its sign.
STEEPEST_FALL = 16
BLOCK = 32  # particles come in multiples of four times any processor's lanes


class PilotRuns(NamedTuple):
    """The filter's runs at some points, with the effort that they took."""

    effort: Effort
    estimates: list[list[FilterRun]]  # by point, and then by repeat
    steps_suffice: bool = True

    @property
    def log_likelihoods(self) -> np.ndarray:
        """Return the estimates as an array `[point, repeat]`."""
        return np.array([[x.log_likelihood for x in own] for own in self.estimates])

    @property
    def variance(self) -> float:
        """Return the variance at a typical point. A few far out in the tails do not decide it."""
        with np.errstate(invalid="ignore"):
            each = np.nan_to_num(self.log_likelihoods.var(axis=1, ddof=1), nan=np.inf)
        return float(np.median(each)) / math.log(2)  # the median of χ² with 2 degrees, over 2

    @property
    def collapsed(self) -> bool:
        return not self.variance < COLLAPSED_VARIANCE


def for_paths(system: StochasticSystem, free: np.ndarray) -> StochasticSystem:
    """Return the system with an effort that suits paths under `free[draw, dim]`, if it has none."""
    fitted, free = system.baseline or system, free[np.isfinite(free).all(axis=1)]
    if system.effort or not len(free):
        return system
    points = pilot_points(free)
    if (key := points.tobytes()) not in (known := fitted.compiled.efforts):
        known[key] = choose_effort(Estimator(fitted), points, most_work=MOST_WORK / 10).effort
    return replace(system, effort=known[key])


def pilot_points(draws: np.ndarray) -> np.ndarray:
    """Return the draws at which the effort is chosen."""
    return draws[np.linspace(0, len(draws) - 1, PILOT_POINTS).round().astype(int)]


def choose_effort(
    estimator: Estimator,
    points: np.ndarray,
    particles: int | None = None,
    most_work: float = MOST_WORK,
    fewest: int = FEWEST_PARTICLES,
) -> PilotRuns:
    """Return a pilot run whose steps are short enough, and whose variance is small if it can be.

    Steps are halved until that changes the estimates by no more than their Monte Carlo error.
    `particles` fixes their number.
    """

    def run(effort: Effort) -> PilotRuns:
        salts = np.arange(len(points) * REPEATS).reshape(-1, REPEATS) + 1000 * (effort.level + 1)
        runs = [
            [estimator(u, effort, x) for x in own] for u, own in zip(points, salts, strict=True)
        ]
        return PilotRuns(effort, runs)

    process = estimator.system.compiled.graphs.process
    pilot = run(Effort(whole_blocks(particles or fewest), 0))
    steps_suffice, change = bool(process.step), 0.0
    while True:
        count, level = pilot.effort
        most = whole_blocks(min(MOST_PARTICLES, most_work / max(estimator.moves(level), 1)))
        if not steps_suffice and level < MOST_LEVEL:
            coarse, pilot = pilot, run(Effort(count, level + 1))
            before, change = change, _change(coarse, pilot)
            steps_suffice = change <= 1 and not STEEPEST_FALL < before < np.inf
        elif not particles and pilot.variance > MOST_VARIANCE and count < most:
            factor = min(pilot.variance / AIMED_VARIANCE, 4)
            # More particles may show a time error that fewer hid, so the steps are tried again.
            again = not process.step and pilot.variance > 4 * MOST_VARIANCE
            pilot = run(Effort(min(whole_blocks(count * factor), most), level - again))
            steps_suffice &= not again
        else:
            # With very few particles the variance falls faster, so the last rise may overshoot.
            if not particles and count > fewest and pilot.variance < AIMED_VARIANCE / 2:
                share = max(pilot.variance / AIMED_VARIANCE, 1 / 3)
                fewer = run(Effort(whole_blocks(max(count * share, fewest)), level))
                pilot = fewer if fewer.variance <= MOST_VARIANCE else pilot
            return pilot._replace(steps_suffice=steps_suffice)


def log_mean_likelihood(logs: np.ndarray) -> tuple[float, float]:
    """Return the logarithm of the mean likelihood of some runs, and its standard error."""
    # By the jackknife, as in pomp's `logmeanexp`.
    with np.errstate(invalid="ignore", divide="ignore"):
        others = special.logsumexp(logs, b=1 - np.eye(len(logs)), axis=1)
        error = np.sqrt((len(logs) - 1) * others.var())
        return float(special.logsumexp(logs, b=1 / len(logs))), float(error)


def whole_blocks(particles: float) -> int:
    return BLOCK * math.ceil(particles / BLOCK)


def _change(coarse: PilotRuns, fine: PilotRuns) -> float:
    """Return how far two lengths of step disagree, where 1 is the most that chance explains."""
    if fine.variance == np.inf or coarse.variance == np.inf:
        # A step that is too long to be stable leaves the particles undefined.
        return np.inf if any(x.undefined > 0.5 for own in coarse.estimates for x in own) else 0
    with np.errstate(invalid="ignore"):
        changes = (fine.log_likelihoods - coarse.log_likelihoods).mean(axis=1)
    changes = changes[np.isfinite(changes)]
    if not changes.size:
        return np.inf
    # The floor is for a filter with no noise to speak of.
    error = math.sqrt((coarse.variance + fine.variance) / REPEATS) + 1e-3
    shift, spread = abs(np.median(changes)), np.median(np.abs(changes - np.median(changes)))
    return float(max(shift * math.sqrt(len(changes)) / 2.5, spread) / error)


def trouble(estimator: Estimator, pilot: PilotRuns) -> str:
    """Return why a pilot's estimates cannot be trusted, and what to do; empty if they can."""
    if not pilot.collapsed:
        if pilot.steps_suffice:
            return ""
        return (
            f"The likelihood still changes after halving the filter's steps {MOST_LEVEL} times, as "
            "it does for stiff equations. Slow their fastest rates, or state `process.step`."
        )
    system, every = estimator.system, [x for own in pilot.estimates for x in own]
    row = int(np.bincount([x.weakest_row for x in every]).argmax())
    there, rows = [x for x in every if x.weakest_row == row], system.rows
    dates = to_dates(rows.origin, rows.time[[row]])
    place = f"{list(system.model.observables)[rows.observable[row]]} = {rows.value[row]:g} at "
    place += f"t = {rows.time[row]:g}" + ("" if dates is None else f" ({str(dates[0])[:10]})")
    if len(system.conditions) > 1:
        place += f" in {list(system.conditions)[rows.condition[row]]}"
    if np.median([x.undefined for x in there]) > 0.5:
        cause = "most particles are undefined. Keep each flow's rate at 0 or above, and each noise"
        cause += " and distribution valid."
    else:
        cause = f"about {np.median([x.fewest for x in there]):.0f} of {pilot.effort.particles:,} "
        cause += "particles come near it. Check that value, or allow more noise in the measurement"
        cause += " or the process."
    return f"The particle filter collapses at {place}: {cause}"

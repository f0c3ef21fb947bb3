"""What the solver must get right: the log-likelihood for a fit, and the states for a prediction."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar, NamedTuple

import jax
import numpy as np

from udeuq.config.settings import Solver
from udeuq.data.observations import Observations
from udeuq.data.queries import grid_query
from udeuq.engines.particles.system import StochasticSystem
from udeuq.engines.system import System
from udeuq.engines.timeline import is_forced
from udeuq.evaluation.bands import evenly
from udeuq.inference.compiling import shared_jit
from udeuq.problem.accuracy import (
    Settled,
    reference_step,
    tighten,
    with_solver,
    with_step,
)
from udeuq.problem.likelihood import pointwise_log_likelihood
from udeuq.problem.process.effort import for_paths

FIT_POINTS, PREDICTION_POINTS = 16, 32
MOST_FORCED_STEPS = 10**7
# A state may move by this share of its size around that time, which is read from a coarse grid.
# That is half of the 0.1% that is promised, since only some draws are checked.
STATE_SHARE, GRID, AROUND = 5e-4, 65, 4

# Compiled functions, by the solver that they use.
Programs = dict[Solver, Callable[..., Any]]


class Limits(NamedTuple):
    """How far a log-likelihood may move: a share of its terms' summed sizes, within these nats."""

    share: float
    least: float
    most: float


OF_VALUES, OF_FITS = Limits(1e-4, 5e-4, math.inf), Limits(1e-4, 0.01, 0.1)
OF_STARTS = Limits(1e-3, 0.1, math.inf)  # a poor point need not be exact, only not wrong


@dataclass(frozen=True)
class LikelihoodCheck:
    """The log-likelihood at `free[point, dim]`, of `data` if that replaces the observed values."""

    rows: Observations
    free: np.ndarray
    limits: Limits
    data: np.ndarray | None = None
    programs: Programs = field(default_factory=dict)
    subject: ClassVar[str] = "the log-likelihood"

    @property
    def span(self) -> float:
        return float(self.rows.time.max())

    def read(self, system: System) -> tuple[np.ndarray, np.ndarray]:
        """Return the terms `[point, observation]` and the status `[point]`."""
        if (solver := system.engine.solver) not in self.programs:
            each = jax.vmap(partial(pointwise_log_likelihood, system, self.rows), (0, None))
            self.programs[solver] = shared_jit(each, fast_compile=True, calls=1)
        data = self.rows.value if self.data is None else self.data
        # Few draws are repeated to fill the batch. NaN in their place costs nothing to solve.
        _, first, places = np.unique(self.free, True, True, axis=0)
        free = np.where(np.isin(range(len(places)), first)[:, None], self.free, np.nan)
        terms, status = jax.device_get(self.programs[solver](free, data))
        return terms[first[places]], status[first[places]]

    def excess(self, first: Any, second: Any, reference: Any) -> np.ndarray:
        before, after, right = (x[0].sum(axis=1) for x in (first, second, reference))
        share, least, most = self.limits
        with np.errstate(invalid="ignore"):
            # After the first, a point matters less the worse it fits.
            slack = np.append(0, 0.01 * (np.nanmax([-np.inf, *right]) - right[1:]))
            allowed = np.clip(share * np.abs(reference[0]).sum(axis=1), least, most) + slack
            moved = np.abs(after - before) / allowed
        # A missed dose can make the data impossible.
        impossible = np.where(np.isfinite(after), np.inf, 0)
        moved = np.where(np.isfinite(after), moved, np.nan)
        return np.where(first[1] != 0, 0, np.where(np.isfinite(before), moved, impossible))


class States(NamedTuple):
    """The states that one solver gives, and how far another's may differ from them."""

    values: np.ndarray  # [point, state, condition, time]
    allowed: Any = None  # the same shape; only a reference has it


@dataclass(frozen=True)
class StateCheck:
    """A check of the solver `first` on the states `names` at `times`, under `free[point, dim]`."""

    first: Solver
    names: list[str]
    times: np.ndarray
    free: np.ndarray
    known: np.ndarray | None  # what `first` gave, if it has been run
    programs: Programs
    subject: ClassVar[str] = "a predicted state"

    @property
    def span(self) -> float:
        return float(self.times.max())

    def read(self, system: System) -> States:
        solver = system.engine.solver
        if solver == self.first and self.known is not None:
            return States(self.known)
        # More stops move the steps, and could hit a pulse that the prediction itself misses.
        coarse = np.linspace(0, self.span, GRID)
        dense = (solver.max_step or math.inf) <= reference_step(system, self.span) or not self.span
        times = np.concatenate([self.times, coarse if dense else []])
        if solver not in self.programs:
            count, length = len(system.conditions), len(times)
            query = grid_query([system.model.quantities[x] for x in self.names], times, count)

            def solve(u: jax.Array) -> list[jax.Array]:
                (states,), _ = system.answer(system.values(u), [query])
                return [x.reshape(count, length) for x in states]

            self.programs[solver] = shared_jit(jax.vmap(solve), fast_compile=True, calls=1)
        # XLA would take minutes and gigabytes to compile a stack of hundreds of states.
        states = np.stack(self.programs[solver](self.free), axis=1)
        values, sizes = np.split(states, [len(self.times)], -1)
        return States(values, self._allowed(values, sizes, coarse) if dense else None)

    def _allowed(self, values: np.ndarray, sizes: np.ndarray, coarse: np.ndarray) -> np.ndarray:
        values, sizes = (np.where(np.isfinite(x), np.abs(x), 0) for x in (values, sizes))
        padded = np.pad(sizes, [(0, 0)] * 3 + [(AROUND, AROUND)])
        windows = np.lib.stride_tricks.sliding_window_view(padded, 2 * AROUND + 1, axis=-1)
        around = windows.max(axis=-1)[..., np.searchsorted(coarse, self.times)]
        largest, atol = sizes.max(axis=-1, keepdims=True), self.first.absolute
        # What has decayed to nothing may be off by about atol, unless it never rose above that.
        floor = np.minimum(10 * atol, STATE_SHARE * largest) * (around < 0.1 * largest)
        # A state that is all but zero throughout cannot be held to a share of its size.
        initial = sizes[..., 0]
        floor += min(atol / 100, 1e-6 * initial.min(where=initial > 0, initial=np.inf))
        return STATE_SHARE * (np.maximum(values, around) + STATE_SHARE * largest) + floor

    def excess(self, first: States, second: States, reference: States) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            moved = np.abs(first.values - second.values) / reference.allowed
        moved = np.where(np.isfinite(first.values), moved, 0).reshape(len(moved), -1)
        worst = np.where(np.isfinite(moved), moved, 0).max(axis=1, initial=0)
        return np.where((worst > 1) | np.isfinite(moved).all(axis=1), worst, np.nan)


def fit_points(count: int) -> np.ndarray:
    """Return which of a fit's draws are checked. An ensemble's best fits come first."""
    return np.resize(np.union1d(evenly(count, FIT_POINTS - 4), range(min(count, 4))), FIT_POINTS)


def tighten_for_starts(system: System, rows: Observations, starts: np.ndarray) -> System:
    """Return a system that misses no pulse at `starts[point, dim]`.

    Those fit too poorly to say much of the tolerances, which the check at the fit's draws settles.
    """
    if not system.engine.solver.tighten:
        return system
    check = LikelihoodCheck(rows, starts, OF_STARTS)
    settled = tighten(system, check, explain=False)
    if not settled.doubt:
        return settled.system
    # Some start is chaotic or about to blow up, which is no reason to slow every fit down.
    return with_step(system, settled.system.engine.solver.max_step or 0, check.span)


class PredictionChecker:
    """Finds the solver that predictions at `times` need. It compiles once for any draws.

    Solve with `system` first. Whether a long step hits a pulse differs from draw to draw, and only
    some draws are checked; so under a formula of t, that has short steps from the outset.
    """

    def __init__(self, system: System, times: np.ndarray) -> None:
        self.times, self._programs, span = np.asarray(times, float), Programs(), float(times.max())
        if system.model.process:
            self.system = system
            return
        if step := (solver := system.engine.solver).max_step:  # its budget is for the fit's times
            forced = min(math.ceil(span / step), MOST_FORCED_STEPS)
            system = with_solver(system, max_steps=solver.max_steps + forced)
        if is_forced(system.model) and solver.tighten:
            system = with_step(system, float(f"{10 * reference_step(system, span):.2g}"), span)
        self.system = system

    def __call__(self, free: np.ndarray, solved: Mapping[str, np.ndarray] | None = None) -> Settled:
        """Check some of `free[draw, dim]`.

        `solved` has what `system` gave for them, as `[draw, condition, time]`, if it has been run.
        """
        if isinstance(self.system, StochasticSystem):
            return Settled(for_paths(self.system, free))
        names = [x for x in self.system.model.initial if solved is None or x in solved]
        if not names or not len(free):
            return Settled(self.system)
        rows = evenly(len(free), PREDICTION_POINTS)
        known = np.stack([solved[x][rows] for x in names], axis=1) if solved else None
        first = self.system.engine.solver
        check = StateCheck(first, names, self.times, free[rows], known, self._programs)
        return tighten(self.system, check)

"""Predictions whose solver is checked, and tightened if it has to be."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from udeuq.config.settings import Solver
from udeuq.data.observations import Observations
from udeuq.engines.system import System
from udeuq.problem.accuracy import Doubt, Settled
from udeuq.problem.checks import PredictionChecker
from udeuq.results.trajectories import DrawSolver, Solved, draw_solver


class CheckedSolver:
    """A `draw_solver` for what a fit never solved: later times, other conditions, other models.

    `settled` says what the last call used, and `doubts` has those that remained after any call.
    """

    def __init__(
        self,
        system: System,
        observations: Observations,
        times: np.ndarray,
        wanted: Mapping[str, Any] | None = None,
        onwards: bool = False,
    ) -> None:
        self._arguments = observations, times, wanted, onwards
        self._check = PredictionChecker(system, times)
        self._solvers: dict[Solver, DrawSolver] = {}
        self.first = self._check.system
        self.settled = Settled(self.first)
        self.doubts: list[Doubt] = []

    def __call__(self, free: np.ndarray) -> Solved:
        if self.first.model.process:  # the filter's effort is chosen before any path is drawn
            self.settled = self._check(free)
            return draw_solver(self.settled.system, *self._arguments)(free)
        solved = self.unchecked(self.first)(free)
        self.settled = self._check(
            free, solved[0] if solved[0].keys() & self.first.model.initial else None
        )
        self.doubts += [self.settled.doubt] if self.settled.doubt else []
        if self.settled.system is self.first:
            return solved
        return self.unchecked(self.settled.system)(free)

    def unchecked(self, system: System) -> DrawSolver:
        """Return the plain solver for `first`, or for a system that a call has settled on."""
        if (solver := system.engine.solver) not in self._solvers:
            self._solvers[solver] = draw_solver(system, *self._arguments)
        return self._solvers[solver]

"""Solving a fit's draws under a change."""

from dataclasses import replace

import numpy as np

from udeuq.data.observations import Observations
from udeuq.engines.particles.system import StochasticSystem
from udeuq.engines.system import System
from udeuq.model.changes import Change
from udeuq.model.intervention import affected, intervene
from udeuq.problem.process.effort import for_paths
from udeuq.results.checked import CheckedSolver
from udeuq.results.trajectories import Solved
from udeuq.runtime.streams import stream


def drawn_values(change: Change, count: int, seed: int) -> dict[str, np.ndarray]:
    """Return `count` values of each name that a change draws, independent of the fit's draws.

    Each comes from a stratum of its own, which lessens the Monte Carlo error. Scenarios that draw
    the same name take the same quantiles, so they are paired too.
    """
    values = {}
    for name, distribution in change.drawn.items():
        rng = stream(seed, "scenario draw", name)
        values[name] = distribution.quantile((rng.permutation(count) + rng.random(count)) / count)
    return values


class ChangedSystem:
    """A fitted system under a change, with the `quantities` and `observables` that it can reach."""

    def __init__(self, fitted: System, change: Change, free: np.ndarray, seed: int) -> None:
        """`free[draw, dim]` are the fit's draws, and `seed` is for what the change draws."""
        if isinstance(fitted, StochasticSystem):  # both sides must filter with the same effort
            fitted = for_paths(fitted, free)
        old = replace(fitted.model, conditions=fitted.conditions)
        new = intervene(old, change)
        self.system, self.start = fitted.changed(new), change.start
        self.quantities, self.observables = affected(old, new)
        self._wanted = {
            k: x for k, x in new.quantities.items() if k in old.initial or k not in new.initial
        }
        self.drawn = drawn_values(change, len(free), seed)
        self.free = np.column_stack([free, *self.drawn.values()])

    def solver(self, rows: Observations, times: np.ndarray, onwards: bool = False) -> CheckedSolver:
        """Return a solver of all the fitted model's quantities. Call it with `self.free`."""
        return CheckedSolver(self.system, rows, times, self._wanted, onwards)

    def joined(self, solved: Solved, baseline: Solved, times: np.ndarray) -> Solved:
        """Return a solution in which what the change cannot reach has the baseline's values."""

        def join(new: np.ndarray, old: np.ndarray, reached: bool) -> np.ndarray:
            return np.where(times >= self.start, new, old) if reached else old

        quantities, arguments, status = solved
        latent = {k: join(quantities[k], x, k in self.quantities) for k, x in baseline[0].items()}
        observed = {
            k: [join(x, y, k in self.observables) for x, y in zip(arguments[k], old, strict=True)]
            for k, old in baseline[1].items()
        }
        return latent, observed, status

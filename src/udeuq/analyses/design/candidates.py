"""The distribution of each candidate measurement, under each of some free vectors."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from udeuq.analyses.design.gauge import gauge_of
from udeuq.analyses.design.settings import DesignBrief, Places
from udeuq.data.observations import Observations
from udeuq.engines.system import System
from udeuq.errors import InputError
from udeuq.model.families import FAMILIES
from udeuq.model.families.correlated import PREFIX, Correlated
from udeuq.model.graph import TIME
from udeuq.model.scenarios import build_scenarios
from udeuq.problem.checks import PredictionChecker
from udeuq.problem.correlated.simulation import with_error_path
from udeuq.results.error_forecast import ErrorForecast
from udeuq.results.trajectories import draw_solver

MOST_VALUES = 2 * 10**7  # in one array
AT_ONCE = 256  # draws, which bounds the memory for conditions that are no candidates
MOST_FAILED = 0.1  # a candidate is left out if it is undefined in a larger share of the draws
FEWEST_DRAWS = 100
FAILED = (
    "design: too many solves failed, or gave no valid distribution, at the feasible times. Check "
    "that the model is defined there, narrow its priors, or raise solver.max_steps."
)

# From `free[draw, dim]`, and for errors that persist `normals[draw, place]`, to the arguments
# `x[draw, place, argument]` on their gauges' scales. They are NaN where a solve failed.
PlaceSolver = Callable[..., np.ndarray]


class Screened(NamedTuple):
    """Which candidates can be predicted, and the draws that predict all of those."""

    usable: np.ndarray
    kept: np.ndarray


class CandidateModel:
    """A system with a brief's further conditions, and a solver that is checked at some draws."""

    def __init__(
        self, system: System, rows: Observations, brief: DesignBrief, free: np.ndarray
    ) -> None:
        self.fitted, self.rows, self.places = system, rows, brief.places
        further = build_scenarios(system.model, system.conditions, brief.further, {})
        system = replace(system, conditions={**system.conditions, **further})
        self.system, self.doubt = PredictionChecker(system, np.unique(self.places.time))(free)[:2]
        families = [x.family.removeprefix(PREFIX) for x in system.model.observables.values()]
        self.gauges = [gauge_of(families[i]) for i in self.places.observable]
        self.width = max(x.size for x in self.gauges)

    def affordable(self, wanted: int, copies: int = 1) -> int:
        """Return how many draws, each in so many `copies`, to hold at every candidate."""
        most = MOST_VALUES // (copies * len(self.gauges) * self.width)
        return min(wanted, max(most, 16))

    def solver(self, columns: np.ndarray | None = None) -> PlaceSolver:
        """Return a solver at all candidates, or at the increasing positions `columns`."""
        places = self.places.take(slice(None) if columns is None else columns)
        names, used = list(self.system.model.observables), np.unique(places.observable)
        times, when = np.unique(places.time, return_inverse=True)
        observed = [names[i] for i in used]
        on_grid = draw_solver(self.system, self.rows, times, {"t": TIME}, observed=observed)

        def at_places(free: np.ndarray) -> list[np.ndarray]:
            arguments = on_grid(free)[1]
            return [
                np.stack(arguments[names[i]])[:, :, places.condition[mine], when[mine]]
                for i in used
                for mine in [places.observable == i]
            ]

        def solve(free: np.ndarray, normals: np.ndarray | None = None) -> np.ndarray:
            parts = [at_places(free[i : i + AT_ONCE]) for i in range(0, len(free), AT_ONCE)]
            errors = ErrorForecast(self.fitted, self.rows, free)
            x = np.zeros((len(free), len(when), self.width))
            for i, each in zip(used, zip(*parts, strict=True), strict=True):
                name, mine, args = names[i], places.observable == i, [*np.hstack(each)]
                family = self.system.model.observables[name].family
                if isinstance(wrapper := FAMILIES[family], Correlated):
                    assert normals is not None
                    series = places.take(mine)
                    args = errors.at(name, args, series.condition, series.time)
                    args = with_error_path(wrapper, args, self._gaps(series), normals[:, mine])
                gauge = gauge_of(family.removeprefix(PREFIX))
                x[:, mine, : gauge.size] = gauge.unbounded(args)
            return x

        return solve

    def _gaps(self, places: Places) -> np.ndarray:
        """Return the time since each place's predecessor; infinite where a new error begins.

        Up to a series' last row, a measurement is of a repeat of the experiment. After that it
        continues the series.
        """
        rows = self.rows.subset(self.rows.rows(places.observable[0]))
        last = np.full(len(self.system.conditions), -np.inf)
        np.maximum.at(last, rows.condition, rows.time)
        runs = 2 * places.condition + (places.time > last[places.condition])
        return np.where(np.diff(runs, prepend=-1) != 0, np.inf, np.diff(places.time, prepend=0))


def screen(x: np.ndarray) -> Screened:
    """Return what is left of `x[draw, candidate, argument]` without its failures."""
    failed = np.isnan(x).any(axis=-1)
    usable = failed.mean(axis=0) <= MOST_FAILED
    kept = ~failed[:, usable].any(axis=1)
    if not usable.any() or kept.mean() < 0.5:
        raise InputError(FAILED)
    return Screened(usable, kept)

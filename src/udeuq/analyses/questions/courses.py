"""A question's quantity over time, in each of a fit's draws."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from udeuq.analyses.questions.settings import Inquiry
from udeuq.analyses.questions.times import first_grid, report_times
from udeuq.analyses.scenarios.solve import ChangedSystem
from udeuq.analyses.scenarios.times import continued
from udeuq.data.observations import Observations
from udeuq.engines.system import System
from udeuq.errors import InputError
from udeuq.evaluation.bands import Array
from udeuq.evaluation.curves import integral_errors, peak_errors, refined
from udeuq.model.families import FAMILIES
from udeuq.model.graph import TIME, Node, evaluate_numpy
from udeuq.problem.accuracy import Doubt, Settled
from udeuq.problem.checks import PredictionChecker
from udeuq.results.error_forecast import ErrorForecast
from udeuq.results.trajectories import Solved, draw_solver
from udeuq.runtime.streams import stream

FEWEST_POINTS, MOST_POINTS, MOST_VALUES = 129, 513, 10**7  # of the first grid
REFINEMENTS = 3
# Errors of straight lines between the times, in one interval. What is read from the grid also
# takes the curvature into account, and is better by a further factor of ten or more.
PEAK_TOLERANCE, INTEGRAL_TOLERANCE = 5e-4, 1e-4


@dataclass(frozen=True)
class FittedDraws:
    """The draws `free[draw, dim]` that answer questions, chain after chain, and their problem."""

    system: System
    rows: Observations
    held_out: Observations | None
    last: float  # the time of the last row that was fitted
    free: np.ndarray
    seed: int
    status: str
    source: str


class AskedCourses(NamedTuple):
    """The values `[draw, condition, time]` of a question's formula, under its scenario if any."""

    times: Array
    used: list[np.ndarray]  # for each condition, a mask of its times
    values: Array
    other: Array  # the margin of a probability, or the baseline of a number averted
    smooth: bool  # whether a parabola says what lies between the times
    error: float = 0  # the share by which a grid that could not be refined enough may be off
    doubt: Doubt | None = None


def solve_courses(draws: FittedDraws, inquiry: Inquiry) -> AskedCourses:
    """Return a question's courses, on a grid that is refined until it shows what is asked."""
    solver, count = _CourseSolver(draws, inquiry), len(draws.system.conditions)
    if inquiry.by == "sum" or inquiry.formula.only_at_reports:
        reports = [report_times(inquiry, solver.rows, i) for i in range(count)]
        if not (times := np.unique(np.concatenate(reports))).size:
            raise InputError(
                f"{inquiry.formula.text} has a value only at its reports, and none falls from "
                f"t = {inquiry.start:g} to t = {inquiry.stop:g}. Ask about other times."
            )
        used = [np.isin(times, x) for x in reports]
        return AskedCourses(times, used, *solver(times), False, doubt=solver.doubt)
    points = int(np.clip(MOST_VALUES // (len(draws.free) * count), FEWEST_POINTS, MOST_POINTS))
    times, smooth = first_grid(draws.system, inquiry, solver.rows, points), not solver.is_random
    for remaining in reversed(range(REFINEMENTS + 1)):
        values, other = solver(times)
        # A ratio may be 0 / 0 at the start.
        if len(times) > 2 and not np.isfinite((values + other)[..., 0]).any():
            times, values, other = times[1:], values[..., 1:], other[..., 1:]
        errors, tolerance = _errors(inquiry, times, values, other)
        if not (smooth and remaining and (errors > tolerance).any()):
            break
        times = refined(times, errors, tolerance, 2 * points)
    error = float(errors.sum() if inquiry.by else errors.max(initial=0)) * smooth
    used = [np.ones(len(times), bool)] * count
    return AskedCourses(times, used, values, other, smooth, error, solver.doubt)


def _errors(inquiry: Inquiry, times: Array, values: Array, other: Array) -> tuple[Array, float]:
    """Return the error in each interval that matters to a question, and the one allowed."""
    if len(times) < 3:
        return np.zeros(0), 0
    curves = np.stack([values, other]) if inquiry.kind == "averted" else other
    curves = curves[np.isfinite(curves).all(axis=-1)]
    if inquiry.by:
        return integral_errors(times, curves), INTEGRAL_TOLERANCE
    return peak_errors(times, curves), PEAK_TOLERANCE


class _CourseSolver:
    """Evaluates a question's formula at any times. The solver is checked at the first."""

    def __init__(self, draws: FittedDraws, inquiry: Inquiry) -> None:
        self.draws, self.inquiry, model = draws, inquiry, draws.system.model
        self.rows = continued(model, draws.rows.joined(draws.held_out), inquiry.stop)
        self.is_random = bool(model.process)
        # Parameters, constants and inputs are reported under other names, so that a change acts.
        wanted = inquiry.formula.quantities
        self.names = {x: x if x in model.quantities else f"asked {x}" for x in wanted}
        added = {x: wanted[k] for k, x in self.names.items() if x != k} | {"asked t": TIME}
        model = replace(model, expressions={**model.expressions, **added})
        self.system = replace(draws.system, model=model)
        self.changed = inquiry.change and ChangedSystem(
            self.system, inquiry.change, draws.free, draws.seed
        )
        self._settled: dict[bool, Settled] = {}

    @property
    def doubt(self) -> Doubt | None:
        return next((x.doubt for x in self._settled.values() if x.doubt), None)

    def __call__(self, times: Array) -> tuple[Array, Array]:
        """Return `values` and `other` of `AskedCourses`."""
        formula = self.inquiry.formula
        solved = baseline = self._solve(times, changed=False)
        if self.changed:
            solved = self.changed.joined(self._solve(times, changed=True), baseline, times)
        known = self._curves(solved, times)
        values = self._evaluate(formula.root, known, times)
        if self.inquiry.kind == "averted":
            return values, self._evaluate(formula.root, self._curves(baseline, times), times)
        return values, self._evaluate(formula.margin, known, times) if formula.margin else values

    def _solve(self, times: Array, changed: bool) -> Solved:
        system, free = self.system, self.draws.free
        if changed and self.changed:
            system, free = self.changed.system, self.changed.free
        if changed not in self._settled:
            self._settled[changed] = PredictionChecker(system, times)(free)
        wanted = {x: system.model.quantities[x] for x in ("asked t", *self.names.values())}
        observed = self.inquiry.formula.observables
        system = self._settled[changed].system
        return draw_solver(system, self.rows, times, wanted, observed=observed)(free)

    def _curves(self, solved: Solved, times: Array) -> dict[Node, Array]:
        draws, known = self.draws, {}
        for leaf, (name, kind) in self.inquiry.formula.curves.items():
            if kind == "quantity":
                known[leaf] = solved[0][self.names[name]]
            elif kind == "expected":
                family = FAMILIES[draws.system.model.observables[name].family]
                known[leaf] = family.centre(*solved[1][name])
            else:
                errors = ErrorForecast(draws.system, draws.rows, draws.free)
                rng = stream(draws.seed, "question", name)
                known[leaf] = errors.sample(name, solved[1][name], times, rng)
        return known

    def _evaluate(self, root: Node, known: dict[Node, Array], times: Array) -> Array:
        # A comparison within the formula would hide a failed solve.
        failed = np.any([np.isnan(x) for x in known.values()], axis=0)
        return np.where(failed, np.nan, evaluate_numpy(root, {}, times, known))

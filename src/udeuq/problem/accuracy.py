"""Checking solves against a tighter solver with short steps, and tightening until the two agree.

Error control sees only the times that it steps on, only states above `atol`, and only the error of
one step at a time. `problem/checks.py` has what is compared.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from udeuq.config.settings import Solver
from udeuq.engines.choose import choose_engine
from udeuq.engines.system import System
from udeuq.engines.timeline import is_forced

# The reference solver's steps over a span. Only a formula of t can hide a pulse between two steps.
STEPS, FORCED_STEPS, SLOW_STEPS = 500, 20_000, 2000
MOST_TIGHTENINGS, MOST_REFITS = 4, 2
LEAST_RTOL = 1e-12  # the reference may go ten times lower; rounding allows no less

MISSED = "the solver steps over something brief"
DRIFT = "the solver's small errors add up"
TINY = "a state is too small for the solver to control its error"

# The finding, and the remedy.
Doubt = tuple[str, str]


class AccuracyCheck(Protocol):
    """Something that is solved for at a few points, and how exact it must be."""

    subject: ClassVar[str]  # such as "the log-likelihood"

    @property
    def span(self) -> float:
        """Return the last time that is solved for."""

    def read(self, system: System) -> Any:
        """Solve at the points."""

    def excess(self, first: Any, second: Any, reference: Any) -> np.ndarray:
        """Return how far two readings differ `[point]`, in multiples of what is allowed.

        It is 0 where the first solve failed, and otherwise NaN where the second did.
        """


class Settled(NamedTuple):
    """A system that passes a check, unless there is a `doubt`. If the given one did, it is that."""

    system: System
    doubt: Doubt | None = None


def tighten(
    system: System, check: AccuracyCheck, rounds: int = MOST_TIGHTENINGS, explain: bool = True
) -> Settled:
    """Tighten the solver, at most so many times, until the check passes.

    Unless it is to `explain`, a solver that needs no change is not solved again to settle a doubt.
    """
    if system.model.process:  # its filter chooses its own steps
        return Settled(system)
    given, rtol = system, system.engine.solver.rtol
    for left in range(rounds * system.engine.solver.tighten, -1, -1):
        reading, reference = check.read(system), check.read(reference_system(system, check.span))
        excess = check.excess(reading, reference, reference)
        if not (excess > 1).any():
            if system is given and not explain:
                return Settled(system)
            doubt = _unconfirmed(system, check, reading, excess)
            if system.engine.solver.rtol < rtol:  # which is costly, and atol alone may be to blame
                cheaper = with_solver(system, rtol=rtol)
                if (check.excess(reference, check.read(cheaper), reference) < 0.5).all():
                    return Settled(cheaper, doubt)
            return Settled(system, doubt)
        cause = _cause(system, check, reading, reference)
        if not left:
            break
        if cause == MISSED:
            system = _with_longest_safe_step(system, check, reference, excess)
        else:
            system = with_solver(system, **_tolerances(system.engine.solver, 1, LEAST_RTOL))
    return Settled(system, _doubt(system, check, excess, cause))


def fit_and_check(
    system: System, fit: Callable[[System], AccuracyCheck], refits: int = MOST_REFITS
) -> Settled:
    """Fit, and while the check that `fit` returns fails, tighten the solver and fit again.

    The last fit was made with the system that is returned.
    """
    while True:
        settled = tighten(system, fit(system), MOST_TIGHTENINGS if refits else 0)
        if settled.system is system:
            return settled
        system, refits = settled.system, 0 if settled.doubt else refits - 1


def with_solver(system: System, **changes: Any) -> System:
    """Return the system on the same engine, with other settings of its solver."""
    old = system.engine
    solver = old.solver.model_copy(update=changes)
    if solver == old.solver:
        return system
    new = choose_engine(system.model, solver.model_copy(update={"engine": old.name}))
    return replace(system, engine=replace(new, solver=solver, fallback=old.fallback))


def with_step(system: System, longest: float, span: float) -> System:
    """Return the system with no step longer than this. The steps that this forces are free."""
    solver = system.engine.solver
    if not 0 < longest < (solver.max_step or math.inf):
        return system
    steps = solver.max_steps + math.ceil(span / longest)
    return with_solver(system, max_step=longest, max_steps=steps)


def reference_step(system: System, span: float) -> float:
    """Return a step that is short enough to find any pulse that udeuq promises to find."""
    engine = system.engine
    if not is_forced(system.model):
        return span / STEPS
    slow = engine.name == "diffrax" and engine.solver.method == "implicit"
    return span / (SLOW_STEPS if slow else max(FORCED_STEPS // len(system.conditions), SLOW_STEPS))


def reference_system(system: System, span: float) -> System:
    """Return the system with far tighter tolerances and short steps."""
    solver = system.engine.solver
    longest = min(reference_step(system, span) or math.inf, (solver.max_step or math.inf) / 2)
    changes = _tolerances(solver, 1)
    changes["max_steps"] += math.ceil(span / longest)
    return with_solver(system, **changes, max_step=longest if longest < math.inf else None)


def solver_changes(before: Solver, after: Solver) -> dict[str, float]:
    """Return the settings that were tightened, with their new values."""
    keys = ("rtol", "atol", "max_step")
    return {x: getattr(after, x) for x in keys if getattr(after, x) != getattr(before, x)}


def describe_changes(before: Solver, after: Solver) -> str:
    """Return a clause such as `to max_step 0.1, because …`, or nothing if they are alike."""
    changes = solver_changes(before, after)
    causes = [MISSED] * ("max_step" in changes)
    causes += [DRIFT] if "rtol" in changes else [TINY] * ("atol" in changes)
    values = " and ".join(f"{key} {x:g}" for key, x in changes.items())
    return values and f"to {values}, because otherwise {' and '.join(causes)}"


def _tolerances(solver: Solver, times: int, least: float = LEAST_RTOL / 10) -> dict[str, Any]:
    rtol = min(max(solver.rtol / 100**times, least), solver.rtol)
    return {
        "rtol": float(f"{rtol:.3g}"),
        "atol": float(f"{solver.absolute / 1e4**times:.3g}"),
        "max_steps": 5**times * solver.max_steps,
    }


def _cause(system: System, check: AccuracyCheck, reading: Any, reference: Any) -> str:
    """Return MISSED if tighter tolerances alone leave the wrong result as it is, or else DRIFT."""
    # States may lie far below atol. But under a tiny atol, the tail of a pulse gives it away.
    times = 1 if is_forced(system.model) else 3
    tighter = check.read(with_solver(system, **_tolerances(system.engine.solver, times)))
    wrong, moved = (check.excess(reading, x, reference) for x in (reference, tighter))
    return MISSED if np.mean((moved < 0.1 * wrong)[wrong > 1]) >= 0.5 else DRIFT


def _with_longest_safe_step(
    system: System, check: AccuracyCheck, reference: Any, excess: np.ndarray
) -> System:
    """Lengthen the reference's step until something is missed, and keep half the last good one.

    Searching from long steps down would stop at one that hits a pulse by luck.
    """
    span, longest = check.span, system.engine.solver.max_step or check.span / 4
    safe = step = min(reference_step(system, span), longest / 2)
    while (step := 4 * step) < longest:
        left = check.excess(check.read(with_step(system, step, span)), reference, reference)
        if (left > np.fmax(1, 0.1 * np.where(np.isinf(excess), 0, excess))).any():
            break
        safe = step / 2
    return with_step(system, float(f"{safe:.2g}"), span)


def _where(among: np.ndarray) -> str:
    """Return a phrase for the points at which a check failed."""
    return f"At {among.sum()} of {among.size} points tried" if among.size > 1 else "Here"


def _unconfirmed(
    system: System, check: AccuracyCheck, reading: Any, excess: np.ndarray
) -> Doubt | None:
    """Return a doubt if the reference failed at some points, and a milder one confirms nothing."""
    if (failed := np.isnan(excess)).any():
        # Rounding in large rates can rule out the reference's atol.
        atol = float(f"{system.engine.solver.absolute / 100:.3g}")
        milder = check.read(with_solver(reference_system(system, check.span), atol=atol))
        failed &= ~(check.excess(reading, milder, milder) <= 1)
    if not failed.any():
        return None
    return (
        f"{_where(failed)}, solving again with tighter tolerances and short steps "
        "failed, so the solver's accuracy is unconfirmed.",
        "Raise solver.max_steps. If that does not help, the solution may be about to blow up.",
    )


def _doubt(system: System, check: AccuracyCheck, excess: np.ndarray, cause: str) -> Doubt:
    solver = system.engine.solver
    finding = (
        f"{_where(excess > 1)}, solving again with tighter tolerances and short steps moves "
        f"{check.subject} by up to {np.nanmax(excess):.3g} times what is allowed: {cause}."
    )
    if cause == MISSED:
        step = reference_system(system, check.span).engine.solver.max_step
        return finding, (
            f"Set solver.max_step to about its duration; {step:.2g} is short enough, but slow."
        )
    if solver.rtol <= LEAST_RTOL:
        return finding, (
            "No lower rtol is possible. Unless a state is as small as solver.atol, the solution "
            "magnifies the least error, as a chaotic one does: solve over a shorter time."
        )
    tight = _tolerances(solver, 1, LEAST_RTOL)
    return finding, "Set solver.rtol to {rtol:g} and solver.atol to {atol:g}.".format(**tight)

"""One group of Hamiltonian chains, which step together and are tuned together.

Warm-up has windows of growing length. After each, all the chains' draws choose the grid, the
geometry and the length of a trajectory. All of that is fixed before any draw is kept.
"""

import math
from collections.abc import Callable, Iterable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from udeuq.evaluation.bands import evenly
from udeuq.inference import adaptation
from udeuq.inference.geometry import Flow, Geometry
from udeuq.inference.hamiltonian import EXACT, Hamiltonian, HmcInfo, Points, hamiltonian
from udeuq.inference.target import Result, Run, Target
from udeuq.methods.hmc.settings import Hmc
from udeuq.runtime.threads import spread

WINDOWS = (0.07, 0.12, 0.2, 0.32, 0.5, 0.8)  # their ends, as shares of the warm-up
LONG = 300  # steps, from which a better grid repays the search for it
TUNING_POINTS, GRID_POINTS = 1024, 256  # the most draws that choose the geometry, and the grid
# A chain is restarted in warm-up if its log posterior lags the others' by this much.
LAG = 12.0
SETTLED = 90  # iterations, from which the prior counts in that lag


class Tuning(NamedTuple):
    """What a group's trajectories depend on."""

    level: int
    geometry: Geometry
    step: np.ndarray
    width: np.ndarray  # the posterior's widest standard deviation; 0 in the first window


class HmcState(NamedTuple):
    """All of a group. `path`, which begins with the start, and `info` are by iteration."""

    path: Points
    info: HmcInfo
    tuning: Tuning
    restarts: np.ndarray  # by chain


def start(
    target: Target,
    settings: Hmc,
    seed: int,
    points: Callable[[], np.ndarray],
    draws: int,
    exact_steps: float = math.inf,
) -> Run:
    """Return the run of a group of chains, whose steps are iterations.

    `points` gives each chain's start. A run that resumes never asks for them.
    `exact_steps` is a further limit on trajectories that need the exact gradient.
    """
    system, total = hamiltonian(target), settings.warmup + draws
    ends = sorted({round(share * settings.warmup) for share in WINDOWS} - {0, 1, 2, 3})
    nothing = np.zeros(0)
    geometry = Geometry(nothing, nothing, nothing, nothing, system.layout)
    blank = HmcState(
        Points(*[nothing] * 3),
        HmcInfo(*[nothing] * 6),
        Tuning(0, geometry, nothing, nothing),
        nothing,
    )

    def most_steps(level: int) -> float:
        return min(settings.max_leapfrogs, exact_steps if level == EXACT else math.inf)

    def moves(
        at: Points, tuning: Tuning, flows: list[tuple[slice, Flow]], iterations: range
    ) -> list[tuple[Points, HmcInfo]]:
        """Return the outcome of each iteration. Parts of the group may be on different cores."""
        typical = adaptation.typical_steps([float(tuning.width)], [float(tuning.step)])
        most, spare = most_steps(tuning.level), system.draw_cost(tuning.level)

        def of_part(given: tuple[slice, Flow]) -> list[tuple[Points, HmcInfo]]:
            part, flow = given
            here, rows = Points(*(x[part] for x in at)), []
            for i in iterations:
                rng = np.random.default_rng([seed, i])
                step, steps = float(tuning.step), adaptation.draw_steps(rng, typical, most)
                level = adaptation.draw_level(rng, tuning.level)
                if level != tuning.level and i >= settings.warmup:
                    step, steps = adaptation.careful(step, steps, most, spare)
                rng = np.random.default_rng([seed, i, part.start]) if part.start else rng
                rows.append(system.move(rng, here, level, flow, step, steps))
                here = rows[-1][0]
            return rows

        parts = spread(of_part, flows)
        if len(parts) == 1:
            return parts[0]
        return [
            (_joined(x for x, _ in row), _joined(x for _, x in row))
            for row in zip(*parts, strict=True)
        ]

    def advance(state: HmcState, budget: int) -> HmcState:
        if not len(state.path.u):
            return _begin(system, settings, points())
        done, tuning = len(state.info.energy), state.tuning
        opened = max([0, *(x for x in ends if x <= done)])
        until = min(done + budget, total, *(x for x in ends if x > done))
        at, path, infos = Points(*(x[-1] for x in state.path)), list[Points](), list[HmcInfo]()
        flows = [(x, system.flow(tuning.geometry, len(at.u[x]))) for x in system.parts(len(at.u))]
        # Warm-up joins the chains after each move. Later, their parts need not wait for each other.
        edges = [*range(done, min(until, settings.warmup)), max(done, settings.warmup), until]
        for first, end in pairwise(sorted({x for x in edges if x <= until})):
            rows = moves(at, tuning, flows, range(first, end))
            path += [x for x, _ in rows]
            infos += [x for _, x in rows]
            at, info = rows[-1]
            if first < settings.warmup:
                excess = info.acceptance_rate.mean() - settings.target_accept
                step = adaptation.adapt_step(tuning.step, excess, first - opened, not opened)
                tuning = tuning._replace(step=step)
            if end == settings.warmup:
                given = float(tuning.step), float(tuning.width), most_steps(tuning.level)
                step, width = adaptation.for_draws(*given, system.draw_cost(tuning.level))
                tuning = tuning._replace(step=np.array(step), width=np.array(width))
        state = HmcState(
            _extend(state.path, path), _extend(state.info, infos), tuning, state.restarts
        )
        if until in ends:
            state = _retune(system, settings, state, opened, last=until == ends[-1])
        return state

    def window(state: HmcState) -> int:
        return sum(end < len(state.path.u) for end in (0, *ends))

    def progress(state: HmcState) -> float:
        # A state that has gone further serves too, since `result` takes only its first draws.
        return min(len(state.path.u) / (total + 1), 1)

    return Run(blank, advance, progress, window, lambda x: len(x.info.energy) - settings.warmup)


def _begin(system: Hamiltonian, settings: Hmc, u: np.ndarray) -> HmcState:
    at, geometry = system.evaluate(u), system.first_geometry(u)
    level = EXACT
    if settings.gradient == "auto":
        level = system.choose_level(u, at.log_likelihood, geometry.reference_inputs)
    tuning = Tuning(level, geometry, np.array(adaptation.FIRST_STEP), np.array(0.0))
    info = HmcInfo(
        *(np.zeros((0, len(u)), kind) for kind in (float, bool, float, float, float, bool))
    )
    return HmcState(Points(*(x[None] for x in at)), info, tuning, np.zeros(len(u), int))


def _joined(parts: Iterable[Any]) -> Any:
    first, *rest = parts
    return type(first)(*map(np.concatenate, zip(first, *rest, strict=True)))


def _extend(old: Any, rows: list[Any]) -> Any:
    return type(old)(*(np.concatenate([x, new]) for x, *new in zip(old, *rows, strict=True)))


def _retune(
    system: Hamiltonian, settings: Hmc, state: HmcState, opened: int, last: bool
) -> HmcState:
    """End the window that began at `opened`: tune on its draws, and restart lost chains."""
    path, old = state.path, state.tuning
    # The window's first draws are still on their way.
    first = opened + 1 + (len(path.u) - opened) // 4
    # At first, a poor prior density shows only that a fit's weights have yet to shrink.
    density = path.log_likelihood + (path.log_prior if opened >= SETTLED else 0)
    lost = _lost(density[first:], state.info.acceptance_rate[first - 1 :])
    rows = first + evenly(len(path.u) - first, TUNING_POINTS // len(lost))
    u, exact = (x[rows][:, ~lost].swapaxes(0, 1) for x in path[:2])
    few, inputs = evenly(exact.size, GRID_POINTS), system.reference_inputs(u[:, -1])
    probes, cheap = (np.concatenate(u)[few], exact.ravel()[few]), settings.gradient == "auto"
    level = system.choose_level(*probes, inputs) if cheap else EXACT
    after = system.sample(u, level, inputs)
    before = system.sample_again(after, old.geometry.reference_inputs)
    geometry, step, width = adaptation.retune(
        old.geometry, float(old.step), before, after, inputs, system.floor
    )
    if cheap and min(width / step, settings.max_leapfrogs) > LONG:
        level, geometry = system.thin_grid(*probes, level, geometry)
    elif level == 0:
        geometry = system.coarsen_grid(*probes, geometry)
    restarted = lost & (not last)
    # A restarted chain takes the place where another stood some draws ago.
    donors = np.resize(np.flatnonzero(~lost), restarted.sum())
    for x in path:
        x[-1, restarted] = x[first, donors]
    tuning = Tuning(level, geometry, np.array(step), np.array(width))
    return HmcState(path, state.info, tuning, state.restarts + restarted)


def _lost(density: np.ndarray, acceptance: np.ndarray) -> np.ndarray:
    """Return which chains sit in a far poorer mode than the leaders, or can hardly move."""
    means, moving = density.mean(0), acceptance.mean(0)
    margin = max(LAG, 2 * np.median(density.std(0)))
    stuck = moving < 0.1 * np.median(moving)
    return np.asarray(stuck | (means < np.quantile(means[~stuck], 0.85, method="higher") - margin))


def result(state: HmcState, settings: Hmc, draws: int) -> Result:
    """Return the first `draws` after warm-up, with their statistics and the final tuning."""
    kept = slice(settings.warmup, settings.warmup + draws)
    path = Points(*(x[1:][kept].swapaxes(0, 1) for x in state.path))
    stats = {name: x[kept].T for name, x in state.info._asdict().items()}
    stats |= {"lp": path.log_likelihood + path.log_prior, "n_steps": stats["n_steps"].astype(int)}
    tuning = state.tuning
    record = {
        "gradients": (state.info.n_steps[: kept.stop] + 1).sum(0).astype(int),
        "restarts": state.restarts,
        "step_size": tuning.step,
        "grid_level": tuning.level,
    }
    return {
        "unconstrained_posterior/free": (("chain", "draw", "free_index"), path.u),
        **{f"sample_stats/{name}": (("chain", "draw"), x) for name, x in stats.items()},
        **{f"hmc/{name}": (("chain",), np.resize(x, len(path.u))) for name, x in record.items()},
    }

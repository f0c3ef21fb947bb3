"""Learned terms and expressions against their states, and the terms' priors."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr

from udeuq.engines.system import System
from udeuq.evaluation.bands import STATISTICS, band
from udeuq.model.against import can_slice
from udeuq.model.conditions import Condition
from udeuq.model.evaluate import evaluate
from udeuq.model.graph import TIME, Node, evaluate_numpy, node, ordered
from udeuq.model.prior import prior_quantiles
from udeuq.model.symbolic import Model
from udeuq.results.trajectories import in_blocks
from udeuq.results.truth import true_quantities
from udeuq.runtime.streams import stream

POINTS = 41
MARGIN = 0.3  # beyond the visited range, as a share of it
PRIOR_DRAWS, PRIOR_EXAMPLES = 1024, 5
PRIOR_VALUES = 2**22  # fewer draws are made of a network so large that they would pass this


def learned_groups(
    system: System,
    truth: System | None,
    free: np.ndarray,
    paths: Mapping[str, np.ndarray],
    times: np.ndarray,
    coords: Mapping[str, Any],
    against: Sequence[tuple[str, str]] = (),
) -> dict[str, xr.Dataset]:
    """Return a group `learned_*` for each output that reads a state: its draws over a grid.

    An expression gets a group `against_*`, if `against` pairs it with a state that it reads.
    `paths` holds each state per row of `free`, by condition, at the `times` of the observed period.
    Constants and inputs are those of the first condition.
    """
    groups = {
        f"learned_{name}": slice_group(system, truth, name, free, paths, times, coords)
        for name in system.model.outputs
    }
    for name, pairs in groupby(sorted(against), lambda pair: pair[0]):
        states = [state for _, state in pairs if can_slice(system.model, name, state)]
        if states and name not in system.model.outputs:
            group = slice_group(system, truth, name, free, paths, times, coords, states)
            groups[f"against_{name}"] = group
    return {name: group for name, group in groups.items() if group is not None}


def slice_group(
    system: System,
    truth: System | None,
    name: str,
    free: np.ndarray,
    paths: Mapping[str, np.ndarray],
    times: np.ndarray,
    coords: Mapping[str, Any],
    varied: Sequence[str] = (),
    condition: str = "",
) -> xr.Dataset | None:
    """Return a quantity's draws as each of the states `varied` varies; by default, all it reads.

    Return None if it reads no state, or if the fit has no path.
    """
    model, root = system.model, system.model.quantities[name]
    if not (states := model.states_in([root])):
        return None
    visited = {x: band(paths[x]).median.ravel() for x in model.initial}
    if not all(np.isfinite(x).all() for x in visited.values()):
        return None
    centre = {x: np.median(path) for x, path in visited.items()} | {"t": np.median(times)}
    fitted = list(system.conditions.values())[: paths[states[0]].shape[1]]
    condition = condition or next(iter(system.conditions))
    system = replace(system, conditions={condition: system.conditions[condition]})
    variables, attrs = _other_inputs(system, root, fitted, times)
    variables |= {f"visited_{x}": ("point", visited[x]) for x in states}
    called = call_arguments(system.model, root, visited, fitted, times)
    variables |= {f"called_{k}": (("call", "point"), x) for k, x in called.items()}
    grids = {x: widened(np.append(visited[x], called.get(x, []))) for x in varied or states}
    true = true_quantities(truth.model).get(name) if truth else None
    for state, grid in grids.items():
        along = _at(system, root, free, centre | {state: grid})
        along = along.reshape(len(coords["chain"]), -1, POINTS)
        variables[f"along_{state}"] = (("chain", "draw", f"grid_{state}"), along)
        if truth and true and set(truth.model.states_in([true])) <= set(model.initial):
            (curve,) = _at(truth, true, np.zeros((1, 0)), centre | {state: grid})
            variables[f"truth_{state}"] = (f"grid_{state}", curve)
    axes: dict[str, Any] = {f"grid_{x}": grid for x, grid in grids.items()}
    if len(states) == 2 and not varied:
        mesh = dict(zip(states, np.meshgrid(*grids.values(), indexing="ij"), strict=True))
        surface = _at(system, root, free, centre | mesh)
        variables["surface"] = (("statistic", *axes), [surface.mean(0), surface.std(0)])
        axes["statistic"] = ["mean", "sd"]
    return xr.Dataset(variables, {**coords, **axes}, attrs)


def call_arguments(
    model: Model,
    root: Node,
    visited: Mapping[str, np.ndarray],
    fitted: Sequence[Condition],
    times: np.ndarray,
) -> dict[str, np.ndarray]:
    """Return the arguments `[call, point]` of a term's calls, by the state that each stands for.

    Only a term of plain states has any, and only for calls whose arguments the paths determine.
    """
    term = next((x for x in model.terms.values() if root in x.outputs), None)
    if not term or term.other_inputs or any(x.op != "state" for x in term.inputs):
        return {}
    known = {node("state", label=k): x for k, x in visited.items()}
    clock, set_apart = np.tile(times, len(fitted)), {k for x in fitted for k in x.overrides}
    sites = [
        [evaluate_numpy(x, model.constants, clock, known) + 0 * clock for x in site]
        for site in term.calls
        if all(x.uses <= {"state", "time", "constant"} for x in site)
        and not any(x.op == "constant" and x.label in set_apart for x in ordered(site))
    ]
    sites = [x for x in sites if np.isfinite(x).all()]
    return {x.label: np.array(sites)[:, i] for i, x in enumerate(term.inputs) if sites}


def _other_inputs(
    system: System, root: Node, fitted: Sequence[Condition], times: np.ndarray
) -> tuple[dict[str, Any], dict[str, str]]:
    """Return the variables and attributes that say how a slice holds what is not a state."""
    ((label, chosen),), leaves = system.conditions.items(), ordered([root])
    courses = {"t": np.tile(times, len(fitted))} if TIME in leaves else {}
    held = dict.fromkeys(courses, float(np.median(times)))
    for name in (name for name, leaf in system.model.inputs.items() if leaf in leaves):
        courses[name] = np.concatenate([x.covariates[name].at(times) for x in fitted])
        held[name] = float(chosen.covariates[name].at(np.median(times)))
    variables: dict[str, Any] = {f"visited_{k}": ("point", x) for k, x in courses.items()}
    attrs = {"held": json.dumps(held)}
    # Under other constants it is another function, of which the fit's path says nothing.
    read = [x.label for x in leaves if x.op in ("constant", "parameter")]
    alike = [all(x.overrides.get(k) is chosen.overrides.get(k) for k in read) for x in fitted]
    if not all(alike):
        variables["alike"] = ("point", np.repeat(alike, len(times)).astype(np.int8))
        attrs["condition"] = label
    return variables, attrs


def prior_groups(
    system: System, groups: Mapping[str, xr.Dataset], times: np.ndarray, seen: np.ndarray, seed: int
) -> dict[str, xr.Dataset]:
    """Return each term's prior, on the grids of its `learned_*` group or else over time.

    `seen` marks the `times` of the observed period.
    """
    model, priors = system.model, {}
    if not model.outputs:
        return {}
    count = min(PRIOR_DRAWS, PRIOR_VALUES // model.dim)
    free = prior_quantiles(model, stream(seed, "term prior").random((count, model.dim)))
    for output, root in model.outputs.items():
        if not (states := model.states_in([root])):
            grids, point = {"time": times}, {"t": times[None]}
        elif (learned := groups.get(f"learned_{output}")) is not None:
            grids = {name: learned[f"grid_{name}"].to_numpy() for name in states}
            # A row for each state that varies, so that all are compiled together.
            point = {"t": np.median(times[seen])}
            for i, name in enumerate(states):
                point[name] = np.full((len(states), POINTS), np.median(learned[f"visited_{name}"]))
                point[name][i] = grids[name]
        else:
            continue
        variables: dict[str, Any] = {}
        for name, draws in zip(grids, _at(system, root, free, point).swapaxes(0, 1), strict=True):
            statistics = [*band(draws).statistics().values()]
            # From low to high, since so few taken at random are often all on one side.
            step = count // PRIOR_EXAMPLES
            examples = np.argsort(draws.mean(axis=1))[step // 2 :: step][:PRIOR_EXAMPLES]
            variables[f"band_{name}"] = (("statistic", f"grid_{name}"), statistics)
            variables[f"draws_{name}"] = (("example", f"grid_{name}"), draws[examples])
        axes = {f"grid_{name}": grid for name, grid in grids.items()}
        priors[f"term_prior_{output}"] = xr.Dataset(variables, {**axes, "statistic": [*STATISTICS]})
    return priors


def widened(path: np.ndarray) -> np.ndarray:
    """Return a grid over the values visited, and some way past them."""
    low, high = path.min(), path.max()
    margin = MARGIN * (high - low or abs(high) or 1)
    # A state that is never negative is taken to be unable to be.
    floor = 0 if low > -1e-6 * abs(high) else -np.inf
    return np.linspace(max(low - margin, floor), high + margin, POINTS)


def _at(system: System, root: Node, free: np.ndarray, point: Mapping[str, Any]) -> np.ndarray:
    """Return an expression's values `[draw, ...]` at the times and states of `point`."""
    known = {node("state", label=name): x for name, x in point.items()} | {TIME: point["t"]}
    first = next(iter(system.conditions.values()))
    known |= {x: first.covariates[name].at(point["t"]) for name, x in system.model.inputs.items()}
    shape = np.broadcast_shapes(*map(np.shape, point.values()))
    # JAX arrays are arguments, so the program serves other data.
    known = {leaf: jax.device_put(np.asarray(x, float)) for leaf, x in known.items()}

    def one(u: Any) -> Any:
        values = system.localise(system.values(u), first.overrides)
        (value,) = evaluate(system.model, [root], values, known)
        return jnp.broadcast_to(value, shape)

    return np.asarray(in_blocks(one)(free))

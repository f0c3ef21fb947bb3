"""How fine a delay's lags are and how far they reach, from the priors of its arguments."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from udeuq.errors import InputError
from udeuq.model.conditions import Condition
from udeuq.model.families import FAMILIES
from udeuq.model.graph import Node, evaluate_numpy, ordered
from udeuq.model.parameters import Parameter, stratified_draws
from udeuq.model.parser import TABLE
from udeuq.model.reporting.delay import FEWEST_POINTS, Delay

DRAWS = 1000
LONGEST_STEP = 2  # days, over which a cubic still follows a fast epidemic
MOST_PARTS = 7  # of the time between rows
USUAL_LAGS, MOST_LAGS = 200, 2000  # without and with a longest delay from the user
MOST_POINTS, POINTS_IN_ALL = 64, 2000
ROUNDING = 0.03  # by which a table's sum may differ from 1


def prior_draws(
    args: Sequence[Node],
    parameters: Mapping[str, Parameter],
    constants: Mapping[str, float],
    conditions: Iterable[Condition],
) -> np.ndarray:
    """Return draws `[argument, condition, draw]` from the prior, the same on every call."""
    known, draws = stratified_draws(parameters, DRAWS), []
    for condition in conditions:
        values: dict[str, Any] = {**constants, **known}
        for name, root in condition.overrides.items():
            if name in constants and not is_learned([root]):
                values[name] = _value(root, values)
        draws.append([_value(x, values) + np.zeros(DRAWS) for x in args])
    return np.swapaxes(draws, 0, 1)


def _value(root: Node, values: Mapping[str, Any]) -> Any:
    leaves = {x: values[x.label] for x in ordered([root]) if x.op == "parameter"}
    return evaluate_numpy(root, values, known=leaves)


def is_learned(roots: Iterable[Node]) -> bool:
    return any(x.op in ("network", "weight", "weights") for x in ordered(roots))


def size_table(draws: np.ndarray, step: float, binned: bool) -> Delay:
    """Return the delay of a table of probabilities, whose entries have `draws[entry, ...]`."""
    if len(draws) > MOST_LAGS:
        raise InputError(f"the delay's table has over {MOST_LAGS:,} entries. Use a longer step.")
    if not (is_valid := np.isfinite(draws) & (draws >= 0)).all():
        raise InputError(
            f"an entry of the delay's table can be {draws[~is_valid][0]:.3g}. Each is a "
            "probability, so make it 0 or more."
        )
    totals = draws.sum(axis=0).ravel()
    if abs((total := totals[np.abs(totals - 1).argmax()]) - 1) > ROUNDING + 1e-9:
        raise InputError(
            f"the delay's table adds up to {total:.3g}. Divide each entry by their sum; and if "
            "some cases are never reported, multiply by that share outside."
        )
    return Delay(TABLE, step, len(draws) - 1, 0, binned)


def size_delay(
    name: str, draws: np.ndarray, unit: float, longest: float, binned: bool
) -> tuple[Delay, float]:
    """Return a delay whose step divides `unit`, and the share of draws that it cuts by over 1%."""
    family = FAMILIES[name]
    for (argument, constraint), x in zip(family.arguments.items(), draws, strict=True):
        if not (valid := np.isfinite(x) & constraint.holds(x)).all():
            raise InputError(
                f"the {argument} of the delay can be {x[~valid][0]:.3g}. Make it "
                f"{constraint.wording} and finite, by its prior or its `bounds`."
            )
    with np.errstate(all="ignore"):
        mean, variance = family.moments(*draws)
        # A falling curve is far higher in the tail's past, so little of the tail may be lost.
        usual = np.median(family.isf(1e-6, *draws), axis=1).max()
        rare = np.quantile(family.isf(1e-3, *draws), 0.975, axis=1).max()
        tail, typical = np.max([usual, rare]), np.median(mean, axis=1).min()
        fine = max(3 / typical, 1 / LONGEST_STEP)
        if binned:  # its lags cost the solver no stops
            fine = np.fmin(
                12 / typical, (USUAL_LAGS - 1) / (tail if longest == math.inf else longest)
            )
        parts = math.floor if binned else lambda x: math.ceil(x * (1 - 1e-9))
        step = unit / max(parts(min(unit * fine, MOST_PARTS)), 1)
        if longest == math.inf:
            reach = float(max(math.ceil(np.fmin(tail / step, USUAL_LAGS)), 1))
        elif (reach := round(longest / step, 9) or longest / step) > MOST_LAGS:
            raise InputError(
                f"the longest delay is over {MOST_LAGS:,} steps of {step:g}. Make it at most "
                f"{MOST_LAGS * step:g}, or model the delay with compartments."
            )
        wanted = 3 * step / np.sqrt(np.quantile(variance, 0.025))
        points = math.ceil(np.fmin(wanted, min(MOST_POINTS, POINTS_IN_ALL // math.ceil(reach))))
        cut = float((family.sf(reach * step, *draws) > 0.01).mean(axis=1).max())
    return Delay(name, step, reach, max(points, FEWEST_POINTS), binned), cut

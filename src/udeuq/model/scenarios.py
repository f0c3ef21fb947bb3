"""Conditions that are only predicted: a fitted one, with other constants, states or inputs."""

import math
from collections.abc import Mapping

from udeuq.errors import InputError, suggest
from udeuq.model.changes import roots_felt
from udeuq.model.conditions import Condition, Knots
from udeuq.model.graph import ordered
from udeuq.model.parser import parse
from udeuq.model.symbolic import Model


def input_files(model: Model, entries: Mapping[str, Mapping[str, str]]) -> dict[str, str]:
    """Return the table that each entry names under `inputs`, unless the model has that name."""
    if "inputs" in (*model.constants, *model.initial):
        return {}
    return {label: entry["inputs"] for label, entry in entries.items() if "inputs" in entry}


def build_scenarios(
    model: Model,
    fitted: Mapping[str, Condition],
    entries: Mapping[str, Mapping[str, str]],
    series: Mapping[str, Mapping[str, Knots]],
) -> dict[str, Condition]:
    """Return a condition for each entry of the config's `predict.scenarios`.

    `series` has what each of the `input_files` holds.
    """
    scenarios, settable = {}, [*model.constants, *model.initial]
    for label, entry in entries.items():
        if label in fitted:
            raise InputError(f"'{label}' is already a condition. Choose another name.")
        base = entry.get("condition", next(iter(fitted)))
        if base not in fitted:
            raise InputError(f"{label}: '{base}' is no condition. {suggest(base, fitted)}")
        values = {}
        for name, text in entry.items():
            if name == "condition" or (name == "inputs" and label in series):
                continue
            if name in model.input_columns:
                raise InputError(
                    f"{label}: {name} is an input. Put its new series in a table, and name that "
                    "file under `inputs`."
                )
            if name not in settable:
                raise InputError(
                    f"{label}: '{name}' is no constant or state. {suggest(name, settable)}"
                )
            if name in model.constants and not _is_used(model, name):
                raise InputError(
                    f"{label}: no equation, event or observable uses {name}. Set something else."
                )
            value = parse(text, {})
            if value.op != "number" or not math.isfinite(value.label):
                raise InputError(f"{label}: {name} is not a finite number. Give one.")
            values[name] = value.label
        scenarios[label] = fitted[base].with_values(values).with_inputs(series.get(label, {}))
    return scenarios


def _is_used(model: Model, constant: str) -> bool:
    settled = [x for each in model.conditions.values() for x in (each.equilibrium or {}).values()]
    return any(x.label == constant for x in ordered([*roots_felt(model), *settled]))

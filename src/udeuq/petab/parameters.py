"""The parameter table: fixed values, bounds, scales and priors."""

import math
from collections.abc import Mapping
from typing import Any

from udeuq.errors import InputError
from udeuq.petab.draft import Draft, at
from udeuq.petab.formulas import literal
from udeuq.petab.tables import Row, to_number

# What turns a value on each logarithmic scale into a natural logarithm.
TO_NATURAL_LOG = {"log": 1.0, "log10": math.log(10)}
SCALES = ("lin", *TO_NATURAL_LOG)
BOUNDS = ("lowerBound", "upperBound")
ON_SCALE = "parameterScale"
PRIORS = (
    *(ON_SCALE + family for family in ("Uniform", "Normal", "Laplace")),
    *("uniform", "normal", "laplace", "logNormal", "logLaplace"),
)


def write_parameters(draft: Draft, table: Mapping[str, Row]) -> None:
    for identifier, row in table.items():
        name = draft.name(identifier)
        draft.places[f"parameters.{name}"] = row.place
        with at(row.place):
            if row.number("estimate") not in (0, 1):
                raise InputError(f"estimate is {row.get('estimate')}. Give 0 or 1.")
            if not row.number("estimate"):
                draft.fixed[name] = literal(row.number("nominalValue"))
                continue
            draft.parameters[name] = _entry(row)
            if row.get("nominalValue"):
                draft.nominal[name] = row.number("nominalValue")
    if any(row.get("priorType") for row in table.values()):
        draft.notes.append("priorType is not a PEtab v1 column. Priors are in objectivePriorType.")


def _entry(row: Row) -> dict[str, Any]:
    row.text(ON_SCALE)
    scale, bounds = row.choice(ON_SCALE, SCALES), [row.number(x) for x in BOUNDS]
    prior, start = _prior(row, "objective", scale), _prior(row, "initialization", scale)
    # By default both are uniform on the parameter's scale.
    flat = math.isfinite(bounds[1] - bounds[0]) and (scale == "lin" or bounds[0] > 0)
    default = _written("uniform" if scale == "lin" else "loguniform", *bounds) if flat else None
    if not (prior or default):
        raise InputError(
            f"no prior is uniform on the {scale} scale between {bounds[0]:g} and {bounds[1]:g}. "
            "Give finite bounds, positive for a log scale, or an objectivePriorType."
        )
    entry = {
        "prior": prior or default,
        "bounds": [literal(x) for x in bounds],
        "scale": "log" if scale != "lin" and bounds[0] > 0 else "linear",
    }
    start = start or default
    return entry | ({"start": start} if start and start != entry["prior"] else {})


def _prior(row: Row, purpose: str, scale: str) -> str | None:
    """On the natural scale; None if it is the default."""
    kind, column = row.choice(f"{purpose}PriorType", PRIORS), f"{purpose}PriorParameters"
    if kind == PRIORS[0] and not row.get(column):
        return None
    if kind == "uniform" and not row.get(column):
        return _written(kind, *map(row.number, BOUNDS))
    args = [to_number(x) for x in row.text(column).split(";")]
    if len(args) != 2 or args[0] is None or args[1] is None:
        raise InputError(f"{column} is '{row.get(column)}'. Give two numbers, as in 0;1.")
    family, first, second = kind.removeprefix(ON_SCALE).lower(), args[0], args[1]
    if not kind.startswith(ON_SCALE) or scale == "lin":
        return _written(family, first, second)
    first, second = first * TO_NATURAL_LOG[scale], second * TO_NATURAL_LOG[scale]
    if family == "uniform":
        return f"loguniform(exp({literal(first)}), exp({literal(second)}))"
    return _written("log" + family, first, second)


def _written(family: str, first: float, second: float) -> str:
    return f"{family}({literal(first)}, {literal(second)})"

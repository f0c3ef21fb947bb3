"""Rows of the parameter table."""

import math

from udeuq.model.distributions import Distribution
from udeuq.model.symbolic import Parameter, Transform

# Families whose arguments PEtab has in the same order.
_SAME = {x: x for x in ("uniform", "normal", "laplace", "cauchy", "rayleigh")}
_SAME |= {f"log{x}": f"log-{x}" for x in ("uniform", "normal", "laplace")}


def parameter_row(
    identifier: str, parameter: Parameter | None, nominal: float | str
) -> tuple[dict[str, object], bool]:
    """The row, and whether it has the whole prior. A `parameter` of None is not estimated."""
    transform = parameter.transform if parameter else Transform()
    row: dict[str, object] = {
        "parameterId": identifier,
        "lowerBound": transform.low,
        "upperBound": transform.high,
        "nominalValue": nominal,
        "estimate": "true" if parameter else "false",
    }
    prior = parameter and _on_natural_scale(parameter)
    if not prior or not (found := _spelt(prior)):
        return row, parameter is None
    return row | {"priorDistribution": found[0], "priorParameters": ";".join(found[1])}, True


def _on_natural_scale(parameter: Parameter) -> Distribution | None:
    prior, bounds = parameter.prior, (parameter.transform.low, parameter.transform.high)
    if not parameter.prior_on_free or bounds == (-math.inf, math.inf):
        return prior
    return Distribution(f"log{prior.family}", prior.args) if bounds == (0, math.inf) else None


def _spelt(prior: Distribution) -> tuple[str, list[str]] | None:
    if prior.family in ("exponential", "gamma"):  # PEtab has a scale, and not a rate
        return prior.family, list(map(repr, (*prior.args[:-1], 1 / prior.args[-1])))
    return (_SAME[prior.family], list(map(repr, prior.args))) if prior.family in _SAME else None

"""Rows of the parameter table."""

import math

import numpy as np

from udeuq.model.distributions import Distribution
from udeuq.model.parameters import Parameter, Transform

# Families whose arguments PEtab has in the same order.
_SAME = {x: x for x in ("uniform", "normal", "laplace", "cauchy", "rayleigh")}
_SAME |= {f"log{x}": f"log-{x}" for x in ("uniform", "normal", "laplace")}
TAIL = 1e-3  # of a prior that PEtab lacks, the share that is cut off at an infinite bound


def parameter_row(
    identifier: str, parameter: Parameter | None, nominal: float | np.ndarray
) -> tuple[dict[str, object], bool]:
    """Return the row, and whether it has the prior. A `parameter` of None is not estimated."""
    transform = parameter.transform if parameter else Transform()
    row: dict[str, object] = {
        "parameterId": identifier,
        "lowerBound": transform.low,
        "upperBound": transform.high,
        "nominalValue": "array" if np.ndim(nominal) else nominal,
        "estimate": "true" if parameter else "false",
    }
    if parameter is None:
        return row, True
    if prior := _on_natural_scale(parameter):
        return row | {"priorDistribution": prior[0], "priorParameters": ";".join(prior[1])}, True
    # Without a prior, PEtab takes a uniform one, which needs finite bounds.
    ends = np.append(transform.natural(parameter.free_quantile([TAIL, 1 - TAIL])), nominal)
    row["lowerBound"] = transform.low if math.isfinite(transform.low) else float(ends.min())
    row["upperBound"] = transform.high if math.isfinite(transform.high) else float(ends.max())
    return row, False


def needs_free_value(parameter: Parameter) -> bool:
    """Return whether PEtab has a parameter's prior only for its free value."""
    return (
        parameter.prior_on_free
        and not parameter.dependent
        and not _on_natural_scale(parameter)
        and bool(_spelt(parameter.prior))
    )


def _on_natural_scale(parameter: Parameter) -> tuple[str, list[str]] | None:
    """Return PEtab's name and arguments for the prior of a parameter's natural value, if any."""
    prior, transform = parameter.prior, parameter.transform
    if parameter.dependent:
        return None
    if not parameter.prior_on_free:
        return _spelt(prior)
    if not transform.bounded:  # PEtab's families on the whole line have a location and a scale
        return _spelt(Distribution(prior.family, tuple(x * transform.unit for x in prior.args)))
    positive = (transform.low, transform.high) == (0, math.inf)
    return _spelt(Distribution(f"log{prior.family}", prior.args)) if positive else None


def _spelt(prior: Distribution) -> tuple[str, list[str]] | None:
    """Return PEtab's name and arguments for a distribution, or None if it has none."""
    if prior.family in ("exponential", "gamma"):  # PEtab has a scale, and not a rate
        return prior.family, list(map(repr, (*prior.args[:-1], 1 / prior.args[-1])))
    if prior.family not in _SAME:
        return None
    return _SAME[prior.family], [repr(float(x)) for x in prior.args]

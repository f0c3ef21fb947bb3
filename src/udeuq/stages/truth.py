"""The known truth of a simulated problem, matched to the fit by name."""

import json
from typing import Any

import jax.numpy as jnp
import numpy as np
import xarray as xr

from udeuq.data.observations import DEFAULT_CONDITION, Observations, collect, window_starts
from udeuq.engines.system import Query, System
from udeuq.model.distributions import FAMILIES
from udeuq.model.graph import Node, node
from udeuq.model.symbolic import Model
from udeuq.problem import pointwise_log_likelihood
from udeuq.stages.trajectories import varying


def true_quantities(truth: Model) -> dict[str, Node]:
    """Everything in a truth model that a name of the fit can match."""
    return {name: node("constant", label=name) for name in truth.constants} | truth.quantities


def truth_group(
    truth: System, model: Model, observations: Observations, times: np.ndarray
) -> tuple[xr.Dataset, dict[str, Any]]:
    """The group `truth`, and the root's attributes about it."""
    true = true_quantities(truth.model)
    fitted = {*model.parameters, *model.quantities}
    over_time = varying(model)
    # A scalar of the fit has no true value if the truth's varies in time.
    matched = [k for k, x in true.items() if k in fitted and (x.static or k in over_time)]
    unmatched = sorted({*fitted, *true} - {*matched} - ({*model.constants} & {*true}))

    unnamed = [name for name in model.observables if name not in fitted]
    queries: list[Query] = [([true[name] for name in matched], times, {})]
    for name in unnamed:
        schedule = observations.time[observations.rows(list(model.observables).index(name))]
        windows = window_starts(truth.model, name, times, schedule)
        queries.append((truth.model.observables[name].args, times, windows))
    (found, *arguments), _ = truth.answer(truth.values(jnp.zeros(0)), queries)

    dims = ("condition", "time")
    variables: dict[str, Any] = {
        name: (dims, np.array(x)[None]) if name in over_time else ((), float(x[0]))
        for name, x in zip(matched, found, strict=True)
    }
    for name, args in zip(unnamed, arguments, strict=True):
        centre = FAMILIES[truth.model.observables[name].family].centre(*map(np.array, args))
        variables[name] = (dims, centre[None])
    group = xr.Dataset(variables, {"condition": [DEFAULT_CONDITION], "time": times})
    nll = _nll(truth, model, observations)
    return group, {"truth_nll": nll, "unmatched": json.dumps(unmatched)}


def _nll(truth: System, model: Model, observations: Observations) -> float:
    """The truth may list its observables in another order, and have more."""
    rows = {name: observations.rows(i) for i, name in enumerate(model.observables)}
    spans = [rows.get(name, slice(0)) for name in truth.model.observables]
    reordered = collect([(observations.time[x], observations.value[x]) for x in spans], "0", "")
    return -float(pointwise_log_likelihood(truth, reordered, jnp.zeros(0))[0].sum())

"""`udeuq export`: a problem and its best fit, written as PEtab."""

import importlib.util
import json
import math
import warnings
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import xarray as xr

from udeuq.config.resolved import Config
from udeuq.data.observations import Observations
from udeuq.engines.system import System
from udeuq.errors import InputError
from udeuq.model.facts import split_canonical
from udeuq.problem.accuracy import tighten
from udeuq.problem.build import assemble, central_point
from udeuq.problem.checks import OF_VALUES, LikelihoodCheck
from udeuq.problem.inputs import Inputs, read_inputs, require_data
from udeuq.problem.likelihood import log_likelihood
from udeuq.results import agreement
from udeuq.runtime.files import atomic
from udeuq.runtime.stores import open_store


def export_problem(config: Config, name: str, folder: Path) -> str:
    """Write the PEtab files to `folder`, and return what was done in words."""
    if not importlib.util.find_spec("libsbml"):
        raise InputError("export needs python-libsbml. In udeuq's checkout: pip install '.[petab]'")
    from udeuq.petab.export.problem import INDEX, Export, require_expressible

    require_data(inputs := read_inputs(config, name), "export")
    with config.document.at(("problems", name)):
        require_expressible(inputs.model, inputs.observations)
        system, rows = assemble(inputs)
        source, point, value = _best_fit(inputs, system, rows, config.results / name)
        export = Export(inputs.model, inputs.conditions, rows, point)
    if taken := [x for x in export.files if (folder / x).exists()]:
        raise InputError(f"{folder} already holds {', '.join(taken)}. Choose another folder.")
    for file, content in export.files.items():
        with atomic(folder / file) as scratch:
            scratch.write_bytes(content)
    if export.bare:
        warnings.warn(
            f"PEtab cannot express the prior of {', '.join(export.bare)}, so the problem has the "
            "same likelihood and another posterior.",
            stacklevel=2,
        )
    return f"Wrote {folder / INDEX}, with {source}. Its log-likelihood is {value:.6f}."


def _best_fit(
    inputs: Inputs, system: System, rows: Observations, results: Path
) -> tuple[str, np.ndarray, float]:
    """Return the source of the best draw in any method's store, the draw, and its likelihood."""
    candidates = []
    for method in inputs.settings.methods:
        if not (path := results / f"{method}.nc").exists():
            continue
        with open_store(path) as store:
            if cause := _mismatch(inputs, system, rows, store):
                remedy = "Use `udeuq run` to fit this one."
                if not agreement.is_current(store):
                    remedy = agreement.upgrade_steps(inputs.model, rows.covariates, store)
                raise InputError(f"{path} {cause}. {remedy}")
            terms = store["log_likelihood"]["value"]
            totals = np.asarray(terms).sum(axis=2)
            best = np.unravel_index(np.nanargmax(totals), totals.shape)
            at = {"chain": terms.chain[best[0]], "draw": terms.draw[best[1]]}
            free = np.asarray(store["unconstrained_posterior"]["free"].sel(at))
        # The noise shows in no solution. Two solves differ a little, and more where a fit is poor.
        now = _log_likelihood(system, rows, free)
        if not math.isclose(now, totals[best], rel_tol=1e-3, abs_tol=0.1):
            raise InputError(
                f"{path} is of another model: its best fit had the log-likelihood "
                f"{totals[best]:.6g}, and now has {now:.6g}. Use `udeuq run` to fit this one."
            )
        candidates.append((f"the best fit of {method}", free, now))
    if candidates:
        return max(candidates, key=lambda x: x[2])
    warnings.warn(f"{inputs.name} has no fit in {results}. `udeuq run` makes one.", stacklevel=3)
    point = central_point(inputs.model)
    return "the nominal values or the priors' medians", point, _log_likelihood(system, rows, point)


def _log_likelihood(system: System, rows: Observations, point: np.ndarray) -> float:
    """Return the log-likelihood, from a solver that is tightened if need be, as the fit's was."""
    system, doubt = tighten(system, LikelihoodCheck(rows, point[None], OF_VALUES))
    if doubt:
        warnings.warn(" ".join(doubt), stacklevel=4)
    return float(log_likelihood(system, rows, jnp.asarray(point)))


def _mismatch(inputs: Inputs, system: System, rows: Observations, store: xr.DataTree) -> str:
    """Return why the store is no fit of this problem; empty if it is one."""
    if inputs.observations and not agreement.has_same_data(inputs.model, rows, store):
        return "is a fit to other data"
    if agreement.is_current(store) and store.attrs.get("identity") != inputs.posterior:
        sections = (
            split_canonical(x)[0] for x in (inputs.model.canonical, store.attrs["canonical"])
        )
        same = len(set(map(json.dumps, sections))) == 1
        return "is a fit to other data" if same else "is of another model"
    if store["unconstrained_posterior"]["free"].shape[-1] != inputs.model.dim:
        return "is of another model, with another number of free values"
    name = agreement.other_parameter(system, store) or agreement.other_solution(
        system, rows.joined(inputs.held_out), inputs.until, store
    )
    if name:
        return f"is of another model: under this one, its draws give {name} other values"
    return "" if "log_likelihood" in store else "has no log-likelihoods to choose the best fit by"

"""What the particle filter says of an ensemble that was fitted to the Gaussian filter."""

from pathlib import Path

import numpy as np
import xarray as xr

from udeuq.engines.particles.system import StochasticSystem
from udeuq.methods import has_chains
from udeuq.problem.build import build_target
from udeuq.problem.inputs import Inputs
from udeuq.problem.prepared import Prepared
from udeuq.problem.process.best_fit import CANDIDATES, best_fits
from udeuq.problem.process.gaussian import is_gaussian_exact
from udeuq.runtime.stores import open_store
from udeuq.runtime.streams import stream


def best_fit_group(inputs: Inputs, prepared: Prepared, path: Path) -> dict[str, xr.Dataset]:
    """Return the group `best_fit`. Where chains give the answer, the fit is only judged.

    Under `multistart`, the scheme's penalty on the weights takes the place of the priors.
    """
    system, rows, _ = prepared
    if not isinstance(system, StochasticSystem) or is_gaussian_exact(system):
        return {}
    with open_store(path) as store:
        members = store["unconstrained_posterior"].to_dataset()["free"][0, :CANDIDATES].to_numpy()
    rng, polish = (
        stream(inputs.seed, inputs.name, "polish"),
        not has_chains(inputs.settings.methods),
    )
    target, settings = build_target(system, rows), inputs.settings.section("ensemble")
    ignores_priors = settings.scheme == "multistart"
    penalty = settings.weight_penalty * len(rows) if ignores_priors else None
    found = best_fits(system, target, members, rng, polish, penalty)
    free, *scores = map(np.array, zip(*found.fits.values(), strict=True))
    parameters = system.model.parameters
    values = [x.transform.natural(free[:, i]) for i, x in enumerate(parameters.values())]
    names = ("log_likelihood", "error", "log_prior")
    variables = {name: ("fit", x) for name, x in zip(names, scores, strict=True)}
    arrays = {
        "free": (("fit", "free_index"), free),
        "value": (("parameter", "fit"), np.reshape(values, (-1, len(free)))),
    }
    attrs = found.effort._asdict() | {"filters": found.filters, "converged": int(found.converged)}
    attrs["ignores_priors"] = int(ignores_priors)
    coords = {"fit": list(found.fits), "parameter": np.array(list(parameters), str)}
    return {"best_fit": xr.Dataset(variables | arrays, coords, attrs | {"trouble": found.trouble})}

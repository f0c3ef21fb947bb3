"""A problem and its best fit, handed to other tools as PEtab."""

import importlib.util
import warnings
from pathlib import Path

import jax.numpy as jnp
import numpy as np

from udeuq.config.resolved import Config
from udeuq.errors import InputError
from udeuq.problem.build import assemble, central_point
from udeuq.problem.inputs import Inputs, read_inputs
from udeuq.problem.likelihood import log_likelihood
from udeuq.runtime.files import atomic
from udeuq.runtime.stores import open_store


def export_problem(config: Config, name: str, folder: Path) -> str:
    """Returns what was done, in words."""
    if not importlib.util.find_spec("libsbml"):
        raise InputError("export needs python-libsbml. In udeuq's checkout: pip install '.[petab]'")
    from udeuq.petab.export.problem import INDEX, Export, require_sayable

    inputs = read_inputs(config, name)
    with config.document.at(("problems", name)):
        require_sayable(inputs.model, inputs.observations)
        system, rows = assemble(inputs)
        source, point = _best_fit(inputs, config.results / name)
        found = Export(inputs.model, inputs.conditions, rows, point)
    if taken := [x for x in found.files if (folder / x).exists()]:
        raise InputError(f"{folder} already holds {', '.join(taken)}. Choose another folder.")
    for file, content in found.files.items():
        with atomic(folder / file) as scratch:
            scratch.write_bytes(content)
    if found.bare:
        warnings.warn(
            f"PEtab cannot express the prior of {', '.join(found.bare)}, so the problem has the "
            "same likelihood and another posterior.",
            stacklevel=2,
        )
    value = float(log_likelihood(system, rows, jnp.asarray(point)))
    return f"Wrote {folder / INDEX}, with {source}. Its log-likelihood is {value:.6f}."


def _best_fit(inputs: Inputs, results: Path) -> tuple[str, np.ndarray]:
    """The draw with the highest likelihood, among all the methods' stores."""
    found = []
    for method in inputs.settings.methods:
        if not (path := results / f"{method}.nc").exists():
            continue
        with open_store(path) as store:
            if store.attrs.get("model") != inputs.model.text:
                raise InputError(f"{path} is of another model. Use `udeuq run` to fit this one.")
            terms = store["log_likelihood"]["value"]
            totals = np.asarray(terms).sum(axis=2)
            best = np.unravel_index(np.nanargmax(totals), totals.shape)
            at = {"chain": terms.chain[best[0]], "draw": terms.draw[best[1]]}
            free = np.asarray(store["unconstrained_posterior"]["free"].sel(at))
            found.append((-totals[best], f"the best fit of {method}", free))
    if found:
        return min(found, key=lambda x: x[0])[1:]
    warnings.warn(f"{inputs.name} has no fit in {results}. `udeuq run` makes one.", stacklevel=3)
    return "the nominal values or the priors' medians", central_point(inputs.model)

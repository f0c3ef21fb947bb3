"""Moves of hyperparameters that hold every subject's natural value, and every learned term.

The free vector is non-centred, which mixes slowly if the data fix those well. These moves are the
centred ones, which then mix fast; taking turns suits both cases (Yu and Meng 2011, J. Comput.
Graph. Stat. 20). The likelihood does not change, so they need no solve.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from udeuq.engines.localising import localise_all
from udeuq.engines.system import System
from udeuq.inference.target import Interweaving, choose
from udeuq.model.evaluate import evaluate
from udeuq.model.graph import Node, ordered
from udeuq.model.prior import log_prior
from udeuq.model.symbolic import Model
from udeuq.model.terms.base import Affine

SWEEPS = 4
# A step's size is drawn between these, in units of the prior's width over √subjects. Each sweep
# has its own part of that range.
SHORTEST, LONGEST = 0.01, 5.0
FEW_WEIGHTS = 4  # stand in for the subjects, for a term's parameters


def interweaving(system: System) -> Interweaving | None:
    """Return the moves, or None if no parameter can move so."""
    model, count = system.model, len(system.conditions)
    names, shared = _movable(system)
    groups, hyper = _of_terms(model)
    if not (moving := shared + hyper):
        return None
    roots = [x for name in names for x in model.subjects.variations[name].affine or ()]
    places = np.concatenate(
        [np.arange(model.dim)[model.weight_slices[x]] for x in names] + [x.places for x in groups]
    )
    parameters = list(model.parameters.values())
    widths = [np.ptp(parameters[i].free_quantile(np.array([0.16, 0.84]))) / 2 for i in moving]
    widths /= np.sqrt([count] * len(shared) + [FEW_WEIGHTS] * len(hyper))
    # The first step has no length. It finds the density at the start, without more code to compile.
    coordinates = np.append(0, np.tile(moving, SWEEPS))
    units = jax.device_put(np.append(0, np.tile(widths, SWEEPS)))
    sweeps = np.append(0, np.arange(SWEEPS).repeat(len(moving)))

    def move(u: Array, uniforms: Array) -> tuple[Array, Array]:
        overrides = [x.overrides for x in system.conditions.values()]
        local = localise_all(model, system.values(u), overrides)

        def affine(at: Array) -> tuple[Array, Array]:
            """Return the location and the scale of each of the `places`."""
            values, parts = system.values(at), list[Array]()
            if names:
                shared = {**local.first.parameters, **values.parameters}
                there = local._replace(first=local.first._replace(parameters=shared))
                each = jax.vmap(
                    lambda x: evaluate(model, roots, there.overlaid(x)), axis_size=count
                )
                parts += each(local.differences)
            of_terms = evaluate(model, [y for x in groups for y in (x.location, x.scale)], values)
            parts += [
                jnp.broadcast_to(x, len(groups[i // 2].places)) for i, x in enumerate(of_terms)
            ]
            return jnp.concatenate(parts[::2]), jnp.concatenate(parts[1::2])

        location, scale = affine(u)
        held = location + scale * u[places]

        def step(now: Any, given: Any) -> tuple[Any, None]:
            coordinate, length, accept = given
            at = now[0].at[coordinate].add(length)
            location, scale = affine(at)
            at = at.at[places].set(jnp.where(length, (held - location) / scale, at[places]))
            prior = log_prior(model, at)
            then = (at, prior, prior - jnp.log(jnp.abs(scale)).sum())
            is_taken = (length == 0) | jnp.isfinite(then[2]) & (accept < then[2] - now[2])
            return choose(is_taken, then, now), None

        size, side, accept = uniforms.reshape(3, -1)
        lengths = (
            units
            * SHORTEST
            * (LONGEST / SHORTEST) ** ((sweeps + size) / SWEEPS)
            * jnp.sign(side - 0.5)
        )
        start: Any = (u, -np.inf, -np.inf)
        end = jax.lax.scan(step, start, (coordinates, lengths, jnp.log(accept)))[0]
        return end[0], end[1]

    return Interweaving(3 * len(coordinates), move)


def _of_terms(model: Model) -> tuple[list[Affine], list[int]]:
    """Return the terms' affine weights, placed in the free vector, and the parameters to move."""
    groups = [
        x._replace(places=model.weight_slices[name].start + np.array(x.places))
        for name, term in model.terms.items()
        for x in term.noncentred
        if "parameter" in x.scale.uses | x.location.uses
    ]
    read = {x.label for x in ordered(y for x in groups for y in x[1:]) if x.op == "parameter"}
    # The user's own expressions may name a hyperparameter too.
    outputs = {x for term in model.terms.values() for x in term.uses}
    inputs = [site for term in model.terms.values() for site in term.sites]
    direct = [*_fitted(model), *(x for each in inputs for x in each)]
    direct += [x for each in model.conditions.values() for x in each.overrides.values()]
    read -= {x.label for x in ordered(direct, stop=outputs.__contains__) if x.op == "parameter"}
    return groups, [i for i, name in enumerate(model.parameters) if name in read]


def _fitted(model: Model) -> list[Node]:
    """Return the expressions through which a parameter can act on the likelihood."""
    roots = [*model.initial.values(), *model.equations.values()]
    roots += [x for each in model.observables.values() for x in each.args]
    return roots + [x for each in model.events for x in each.roots]


def _movable(system: System) -> tuple[list[str], list[int]]:
    """Return the varying parameters that can be held, and the shared ones that only they read."""
    model, conditions = system.model, system.conditions.values()
    if not model.subjects.variations or any(x.equilibrium is not None for x in conditions):
        return [], []
    names = [
        name
        for name, variation in model.subjects.variations.items()
        if variation.affine and all(x.overrides[name] is variation.value for x in conditions)
    ]
    direct = _fitted(model)
    direct += [x for each in conditions for name, x in each.overrides.items() if name not in names]
    priors = ordered(x for name in names for x in model.subjects.variations[name].affine or ())
    free = {x.label for x in {*priors} - {*ordered(direct)} if x.op == "parameter"}
    return names, [i for i, name in enumerate(model.parameters) if name in free]

"""Moves of the population's parameters that hold every subject's natural value.

The free vector is non-centred, which mixes slowly if the data fix each subject well. These moves
are the centred ones, which then mix fast; taking turns suits both cases (Yu and Meng 2011, J.
Comput. Graph. Stat. 20). The likelihood does not change, so they need no solve.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from udeuq.engines.localising import localise_all
from udeuq.engines.system import System
from udeuq.inference.target import Interweaving, choose
from udeuq.model.evaluate import evaluate
from udeuq.model.graph import ordered
from udeuq.model.prior import log_prior

SWEEPS = 16
# A step's size is drawn between these, in units of the prior's width over √subjects.
SHORTEST, LONGEST = 0.01, 5.0


def interweaving(system: System) -> Interweaving | None:
    model, count = system.model, len(system.conditions)
    names, moving = _movable(system)
    if not moving:
        return None
    roots = [x for name in names for x in model.variations[name].affine or ()]
    places = np.array([np.arange(model.dim)[model.weight_slices[x]] for x in names])
    own = list(model.parameters.values())
    widths = [np.ptp(own[i].free_quantile(np.array([0.16, 0.84]))) / 2 for i in moving]
    coordinates, units = np.tile(moving, SWEEPS), np.tile(widths, SWEEPS) / math.sqrt(count)

    def move(u: Array, uniforms: Array) -> tuple[Array, Array]:
        overrides = [x.overrides for x in system.conditions.values()]
        local = localise_all(model, system.values(u), overrides)

        def affine(at: Array) -> tuple[Array, Array]:
            """Locations and scales `[parameter, subject]`."""
            shared = {**local.first.parameters, **system.values(at).parameters}
            there = local._replace(first=local.first._replace(parameters=shared))
            each = jax.vmap(lambda x: evaluate(model, roots, there.overlaid(x)), axis_size=count)
            found = jnp.stack(each(local.differences))
            return found[::2], found[1::2]

        location, scale = affine(u)
        held = location + scale * u[places]

        def step(now: Any, given: Any) -> tuple[Any, None]:
            coordinate, length, accept = given
            at = now[0].at[coordinate].add(length)
            location, scale = affine(at)
            at = at.at[places].set((held - location) / scale)
            prior = log_prior(model, at)
            then = (at, prior, prior - jnp.log(jnp.abs(scale)).sum())
            return choose(jnp.isfinite(then[2]) & (accept < then[2] - now[2]), then, now), None

        size, side, accept = uniforms.reshape(3, -1)
        lengths = units * SHORTEST * (LONGEST / SHORTEST) ** size * jnp.sign(side - 0.5)
        prior = log_prior(model, u)
        start = (u, prior, prior - jnp.log(jnp.abs(scale)).sum())
        end = jax.lax.scan(step, start, (coordinates, lengths, jnp.log(accept)))[0]
        return end[0], end[1]

    return Interweaving(3 * len(coordinates), move)


def _movable(system: System) -> tuple[list[str], list[int]]:
    """The varying parameters that can be held, and the shared ones that act only through them."""
    model, conditions = system.model, system.conditions.values()
    if not model.variations or any(x.equilibrium is not None for x in conditions):
        return [], []
    names = [
        name
        for name, own in model.variations.items()
        if own.affine and all(x.overrides[name] is own.value for x in conditions)
    ]
    direct = [*model.initial.values(), *model.equations.values()]
    direct += [x for each in model.observables.values() for x in each.args]
    direct += [x for each in model.events for x in (*each.assignments.values(), each.when) if x]
    direct += [x for each in conditions for name, x in each.overrides.items() if name not in names]
    priors = ordered(x for name in names for x in model.variations[name].affine or ())
    free = {x.label for x in {*priors} - {*ordered(direct)} if x.op == "parameter"}
    return names, [i for i, name in enumerate(model.parameters) if name in free]

"""Leapfrog on the exact gradient, in JAX. `engines/cheap` has the same on the cheap gradient."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from udeuq.inference.geometry import TrajectoryEnd, runaway
from udeuq.inference.target import Target


def exact_leapfrog(
    target: Target, layout: Any, rows: list[Array], reference_inputs: Array, steps: Array
) -> TrajectoryEnd:
    """Return the trajectories that the cheap kernel would make, but on the exact gradient."""
    block, pivots = layout

    def one(u: Array, momentum: Array, step: Array, beta: Array, *rest: Array) -> TrajectoryEnd:
        shift, matrix, scales, shear = rest

        def velocity(p: Array) -> Array:
            return (scales * p).at[block].set(matrix @ p[block])

        def offset(z: Array) -> Array:
            if not (target.structure and pivots.size):
                return 0 * z
            return (
                jnp.zeros_like(z)
                .at[pivots]
                .set(shear @ target.structure.features(z, reference_inputs))
            )

        def log_density(z: Array) -> Array:
            at = z + offset(z)
            return beta * target.log_likelihood(at) + target.log_prior(at)

        def leapfrog(i: Array, state: TrajectoryEnd) -> TrajectoryEnd:
            z, momentum, taken = state
            pull = jax.grad(log_density)(z)
            push = (scales * pull).at[block].set(pull[block] @ matrix)
            momentum += jnp.where((i == 0) | (i == steps), 0.5, 1) * step * push
            sound = momentum @ momentum < runaway(target.dim)
            # A chain that has diverged asks for NaN, which costs nothing.
            onwards = jnp.where(sound, z + step * velocity(momentum), jnp.nan)
            return TrajectoryEnd(
                jnp.where(i < steps, onwards, z), momentum, taken + (sound & (i < steps))
            )

        first = TrajectoryEnd(u - offset(u) + velocity(shift), momentum, 0.0)
        end = jax.lax.fori_loop(0, steps + 1, leapfrog, first)
        return end._replace(position=end.position + offset(end.position))

    return jax.vmap(one)(*rows)

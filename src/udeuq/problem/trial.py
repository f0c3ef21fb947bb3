"""A few gradients at starting values, to see what they cost and whether they fail."""

import time

import jax
import numpy as np

from udeuq.inference.compiling import shared_jit
from udeuq.inference.outcomes import BLOCK, STATUS
from udeuq.inference.target import Target
from udeuq.runtime.streams import stream

BRIEF = 2  # seconds. A first call that takes longer owes little to loading its kernels


def trial_starts(target: Target, count: int = BLOCK) -> np.ndarray:
    return target.start_quantiles(stream("trial").random((count, target.dim)))


def trial(target: Target) -> tuple[float, np.ndarray]:
    """Return the CPU seconds per gradient, and the status that each start would have."""

    def total(u: jax.Array) -> tuple[jax.Array, jax.Array]:
        terms, status = target.pointwise(u)
        return terms.sum(), status

    starts = trial_starts(target)
    batch = shared_jit(jax.vmap(jax.value_and_grad(total, has_aux=True)))
    batch(starts * np.nan)  # which compiles, and solves nothing
    began, calls = time.process_time(), 1
    (value, status), _ = jax.device_get(batch(starts))
    if time.process_time() - began < BRIEF:
        began, calls = time.process_time(), 0
        while time.process_time() - began < 0.1:
            jax.block_until_ready(batch(starts))
            calls += 1
    seconds = (time.process_time() - began) / calls / BLOCK
    impossible = list(STATUS).index("likelihood_not_finite")
    return seconds, np.where((status == 0) & ~np.isfinite(value), impossible, status)

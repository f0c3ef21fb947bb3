"""An SEIR model of 16 ages in 10 regions: its compile time, and its gradient beside diffrax's.

    python benchmarks/groups.py [--fits 16]

The peer is the same model written by hand with matrix products, in the set-ups of `baselines.py`.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from udeuq.runtime.machine import job_environment

AGES, REGIONS, DAYS = 16, 10, np.arange(7.0, 141, 7)
RNG = np.random.default_rng(0)
PEOPLE = RNG.uniform(2e4, 1e5, (AGES, REGIONS)).round()
CONTACTS = (
    np.exp(-np.abs(np.subtract.outer(*[range(AGES)] * 2)) / 3) * RNG.uniform(0.1, 0.3, (AGES, AGES))
).round(4)
TRAVEL = (0.9 * np.eye(REGIONS) + RNG.uniform(0, 0.02, (REGIONS, REGIONS))).round(4)
MEDIANS = {"beta": 0.5, "onset": 1 / 3, "recovery": 0.2, "seed": 5, "size": 20}
MODEL = {
    "indices": {"age": AGES, "region": REGIONS},
    "constants": {"N[age, region]": PEOPLE, "C[age, age]": CONTACTS, "M[region, region]": TRAVEL},
    "states": {
        "S[age, region]": "N[age, region] - seed",
        "E[age, region]": 0,
        "I[age, region]": "seed",
        "R[age, region]": 0,
    },
    "parameters": {k: {"prior": f"lognormal(log({x}), 0.1)"} for k, x in MEDIANS.items()},
    "expressions": {
        "met[age, region]": "sum(M[region, r] * I[age, r] / N[age, r] for r in region)",
        "force[age, region]": "beta * sum(C[age, b] * met[b, region] for b in age)",
    },
    "equations": {
        "S[age, region]": "-force[age, region] * S[age, region]",
        "E[age, region]": "force[age, region] * S[age, region] - onset * E[age, region]",
        "I[age, region]": "onset * E[age, region] - recovery * I[age, region]",
        "R[age, region]": "recovery * I[age, region]",
    },
    "observables": {"cases[age, region]": "negbin(increment(R[age, region], 7), size)"},
}


def by_hand(options: dict[str, Any]) -> Callable[[Any], Any]:
    """From the free vector to the mean counts `[week, age, region]`."""
    import diffrax
    import jax.numpy as jnp

    def field(_: Any, y: Any, p: Any) -> Any:
        S, E, I, _ = y  # noqa: E741
        infections = p[0] * (CONTACTS @ (I / PEOPLE) @ TRAVEL.T) * S
        return jnp.stack([-infections, infections - p[1] * E, p[1] * E - p[2] * I, p[2] * I])

    def means(u: Any) -> Any:
        p, zero = jnp.exp(u), 0 * PEOPLE
        solution = diffrax.diffeqsolve(
            diffrax.ODETerm(field), diffrax.Tsit5(), 0, DAYS[-1], None,
            jnp.stack([PEOPLE - p[3], zero, zero + p[3], zero]), p, saveat=diffrax.SaveAt(ts=DAYS),
            stepsize_controller=diffrax.PIDController(1e-6, 1e-8), **options,
        )  # fmt: skip
        return jnp.diff(solution.ys[:, 3], axis=0, prepend=0)

    return means


def cpu_seconds() -> float:
    """With the compiler's."""
    return sum(os.times()[:4])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fits", type=int, default=16)
    fits = parser.parse_args().fits
    cache = tempfile.TemporaryDirectory()
    os.environ.update(job_environment(), UDEUQ_CACHE=cache.name)
    import diffrax
    import jax

    import udeuq
    from udeuq.model.families import FAMILIES

    jax.config.update("jax_enable_x64", True)
    centre = np.log(list(MEDIANS.values()))
    counts = RNG.negative_binomial(20, 20 / (20 + np.asarray(by_hand({})(centre))))
    labels = [DAYS, range(1, AGES + 1), range(1, REGIONS + 1)]
    rows = pd.MultiIndex.from_product(labels, names=["time", "age", "region"])
    points = centre + RNG.normal(0, 0.1, (fits, len(centre)))

    began = cpu_seconds()
    problem = udeuq.define(MODEL, pd.DataFrame({"cases": counts.ravel()}, rows))
    gradients = {"udeuq": jax.jit(jax.vmap(jax.value_and_grad(problem.log_likelihood)))}
    ours = jax.device_get(gradients["udeuq"](points))
    print(f"From the model to its first gradient: {cpu_seconds() - began:.1f} CPU-s")

    def peer(options: dict[str, Any]) -> Any:
        def total(u: Any) -> Any:
            size = jax.numpy.exp(u[4])
            return FAMILIES["negbin"].log_density(counts, by_hand(options)(u), size).sum()

        return jax.value_and_grad(total)

    every = {"max_steps": 128, "adjoint": diffrax.RecursiveCheckpointAdjoint(128)}
    for name, options in (("diffrax", {}), ("diffrax, all checkpoints", every)):
        gradients[f"{name}, vmap"] = jax.jit(jax.vmap(peer(options)))
        gradients[f"{name}, in turn"] = jax.jit(lambda u, x=options: jax.lax.map(peer(x), u))
    seconds: dict[str, list[float]] = {name: [] for name in gradients}
    for _ in range(8):
        for name, gradient in gradients.items():
            began = time.process_time()
            theirs = jax.device_get(gradient(points))
            seconds[name].append((time.process_time() - began) / fits)
    for name, each in seconds.items():
        ratio = np.median(each[1:]) / np.median(seconds["udeuq"][1:])
        print(f"{name}: {1e3 * np.median(each[1:]):.2f} ms a gradient, {ratio:.1f} times udeuq's")
    errors = [np.abs(a - b).max() / np.abs(b).max() for a, b in zip(ours, theirs, strict=True)]
    print("Largest relative difference: {:.1e} in value, {:.1e} in gradient".format(*errors))


if __name__ == "__main__":
    main()

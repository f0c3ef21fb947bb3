"""Models of many subjects. `docs/reference/modelling.md` has the results.

python benchmarks/subjects.py fit theophylline.csv hmc    # R's `Theoph`, saved by `write.csv`
python benchmarks/subjects.py scaling
python benchmarks/subjects.py centring
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from scipy.special import ndtri

import udeuq
from udeuq.api.problem import Problem
from udeuq.api.workspace import UnfinishedFit
from udeuq.evaluation.convergence import convergence
from udeuq.inference.geometry import TrajectoryStart
from udeuq.inference.hamiltonian import hamiltonian
from udeuq.inference.target import Target
from udeuq.methods.hmc import sampler
from udeuq.methods.hmc.settings import Hmc
from udeuq.problem.build import build_target, central_point

UnfinishedFit.take_up = lambda _: None  # a timed fit must not go on from an earlier run's chains

MEANS, OMEGAS = {"ka": 0.45, "ke": -2.45, "V": -0.78}, np.array([0.7, 0.15, 0.16])
POPULATION = [*(f"{kind}_{x}" for kind in ("mu", "omega") for x in MEANS), "sigma"]
RICH, SPARSE = np.array([0.25, 0.5, 1, 2, 3.5, 5, 7, 9, 12, 24]), np.array([1, 12.0])
MODEL = {
    "covariates": ["dose"],
    "states": {"gut": "dose", "blood": 0},
    "parameters": {
        "mu_ka": {"prior": "normal(0, 1)"},
        "mu_ke": {"prior": "normal(-2.5, 1)"},
        "mu_V": {"prior": "normal(-0.7, 1)"},
        **{f"omega_{x}": {"prior": "normal(0, 1)", "bounds": [0, "inf"]} for x in MEANS},
        "sigma": {"prior": "lognormal(0, 1)"},
        **{x: {"per": "condition", "prior": f"lognormal(mu_{x}, omega_{x})"} for x in MEANS},
    },
    "expressions": {
        "typical_ka": "exp(mu_ka)",
        "typical_ke": "exp(mu_ke)",
        "typical_clearance": "exp(mu_ke + mu_V)",
    },
    "equations": {"gut": "-ka * gut", "blood": "ka * gut - ke * blood"},
    "observables": {"conc": "normal(blood / V, sigma)"},
}


def curve(logs: Any, times: Any) -> Any:
    """`[subject, time]` after a dose of 4.5, from `logs[subject, parameter]`."""
    ka, ke, volume = jnp.exp(logs).T[..., None]
    return 4.5 * ka / (volume * (ka - ke)) * (jnp.exp(-ke * times) - jnp.exp(-ka * times))


def simulated(count: int, times: np.ndarray, noise: float = 0.7) -> tuple[np.ndarray, np.ndarray]:
    """The subjects' log values, and their observations."""
    rng = np.random.default_rng(1)
    logs = np.array([*MEANS.values()]) + OMEGAS * rng.normal(size=(count, 3))
    return logs, np.asarray(curve(logs, times)) + rng.normal(0, noise, (count, len(times)))


def study(count: int) -> Problem:
    ids, times = np.repeat(np.arange(count), len(RICH)), np.tile(RICH, count)
    table = {"ID": ids, "time": times, "dose": 4.5, "conc": simulated(count, RICH)[1].ravel()}
    return udeuq.define(MODEL, pd.DataFrame(table))


def fit(table: str, method: str, seed: int) -> None:
    """`table` is a file, or a number of subjects to simulate."""
    problem = (
        study(int(table)) if table.isdigit() else udeuq.define(MODEL, table, condition="Subject")
    )
    result = udeuq.fit(problem, method, seed, progress=False)
    print(f"{time.process_time():.0f} CPU s in all; {dict(result['posterior'].sizes)}")
    if method == "hmc":
        steps = int((result["sample_stats"]["n_steps"] + 1).sum())
        least = min(convergence(result["posterior"][x].values).ess_bulk for x in POPULATION)
        print(f"{1000 * least / steps:.1f} ESS per 1,000 gradients")
        judged = result["convergence"]
        print(
            result["hmc"].attrs,
            f"R-hat {judged['rhat'].max():.4f}, ESS {judged['ess_bulk'].min():.0f}",
        )
    for name in (*MODEL["expressions"], *(f"omega_{x}" for x in MEANS), "sigma"):
        print(f"{name:18}", np.quantile(result["posterior"][name], [0.025, 0.5, 0.975]).round(4))


def seconds(function: Callable[[], Any]) -> tuple[float, float]:
    """CPU seconds of the first call, and the median of those that follow."""
    taken: list[float] = []
    while len(taken) < 8 or sum(taken[1:]) < 1:
        began = time.process_time()
        jax.block_until_ready(function())
        taken.append(time.process_time() - began)
    return taken[0], float(np.median(taken[1:]))


def scaling() -> None:
    for count in (50, 500):
        problem = study(count)
        u = central_point(problem._system.model) + np.random.default_rng(1).normal(
            0, 0.3, problem.dim
        )
        first, exact = seconds(partial(jax.jit(jax.grad(problem.log_likelihood)), u))
        system = hamiltonian(build_target(problem._system, problem._observations))
        points = np.tile(u, (16, 1))
        start = TrajectoryStart(points, 0 * points, 1e-6, 1.0, 19)
        _, cheap = seconds(partial(system.leapfrog, 2, system.first_geometry(points), start))
        print(
            f"{count} subjects: exact {1e3 * exact:.2f} ms, compiled in {first:.1f} s; "
            f"cheap {1e3 * cheap / 20 / 16:.3f} ms a chain; "
            f"{system.cheap_gradient.program.source.count(chr(10))} lines of C++"
        )


def centred_target(seen: np.ndarray, times: np.ndarray, share: float) -> Target:
    """The closed form, with free values that are normal(share × mu, omega ** share)."""
    centres = np.array([0, -2.5, -0.7, -1, -1, -1, 0])

    def scores(u: Any) -> Any:
        return (u[7:].reshape(-1, 3) - share * u[None, :3]) * jnp.exp(-share * u[None, 3:6])

    def log_likelihood(u: Any) -> Any:
        mean = curve(u[None, :3] + jnp.exp(u[None, 3:6]) * scores(u), times[None])
        return jax.scipy.stats.norm.logpdf(seen, mean, jnp.exp(u[6])).sum()

    def log_prior(u: Any) -> Any:
        squares = ((u[:7] - centres) ** 2).sum() + (scores(u) ** 2).sum()
        return -squares / 2 - share * len(seen) * u[3:6].sum()

    dim, unused = 7 + 3 * len(seen), lambda u: (u, u)
    return Target(dim, log_likelihood, log_prior, unused, times, np.zeros(dim, bool), ndtri, ndtri)


def centring() -> None:
    settings, draws, mu = Hmc(), 500, np.array([*MEANS.values()])
    for name, times, noise in (
        ("sparse", SPARSE, 0.7),
        ("rich", RICH, 0.7),
        ("precise", RICH, 0.1),
    ):
        logs, seen = simulated(24, times, noise)
        for share in (0, 0.5, 1):
            own = share * mu + OMEGAS**share * (logs - mu) / OMEGAS
            u = np.concatenate([mu, np.log(OMEGAS), [np.log(noise)], own.ravel()])
            run = sampler.start(
                centred_target(seen, times, share), settings, 1, np.tile(u, (16, 1)).copy, draws
            )
            found = sampler.result(run.finish(), settings, draws)
            judged = convergence(found["unconstrained_posterior/free"][1][..., :7])
            rate = 1000 * judged.ess_bulk / (found["sample_stats/n_steps"][1] + 1).sum()
            print(f"{name:8} {share}: {rate:.1f} ESS per 1,000 gradients, R-hat {judged.rhat:.3f}")


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["fit", "scaling", "centring"])
    parser.add_argument("table", nargs="?", default="12")
    parser.add_argument("method", nargs="?", default="hmc")
    parser.add_argument("--seed", type=int, default=1)
    given = parser.parse_args()
    tasks = {"scaling": scaling, "centring": centring}
    tasks.get(given.what, partial(fit, given.table, given.method, given.seed))()

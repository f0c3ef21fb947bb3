"""A cheap check of an ensemble against the posterior.

Exact Markov moves leave the posterior as it is. So if short chains that start at the members drift
away from them, the members are no sample of it, whether or not the chains have converged.
"""

from pathlib import Path

import numpy as np
import xarray as xr

from udeuq.evaluation.bands import evenly
from udeuq.evaluation.convergence import convergence
from udeuq.evaluation.density import discrepancy
from udeuq.inference.blocks import WIDTH
from udeuq.methods.ensemble.settings import FEWEST_MEMBERS
from udeuq.methods.hmc import sampler
from udeuq.methods.hmc.settings import Hmc
from udeuq.problem.build import build_target
from udeuq.problem.inputs import Inputs
from udeuq.problem.prepared import Prepared
from udeuq.results.trajectories import DrawSolver
from udeuq.runtime.stores import open_store
from udeuq.runtime.streams import stream_seed

CHAINS, WARMUP, DRAWS = 2 * WIDTH, 50, 40
MEMBERS, TIMES = 512, 8
MOST_STEPS, CHEAP = 192, 20  # a cheap gradient costs under a twentieth of an exact one
SHARE = 0.25  # of the ensemble's own cost
QUANTILES = (0.025, 0.5, 0.975)


def check_group(
    inputs: Inputs, prepared: Prepared, path: Path, solve: DrawSolver, times: np.ndarray
) -> dict[str, xr.Dataset]:
    """Return the group `check`, if there are enough members. `solve` gives values at `times`."""
    with open_store(path) as store:
        if "repeats" in store["starts"].attrs:  # optima of one likelihood are no sample
            return {}
        free = store["unconstrained_posterior"].to_dataset()["free"][0]
        members = free[evenly(len(free), MEMBERS)].to_numpy()
        affordable = SHARE * float(store["starts"]["gradients"].sum()) / CHAINS / (WARMUP + DRAWS)
    if len(members) < FEWEST_MEMBERS or not inputs.settings.section("ensemble").check:
        return {}
    (system, rows, _), starts = prepared, members[evenly(len(members), CHAINS)]
    cheap, exact = (int(np.clip(x * affordable, 8, MOST_STEPS)) for x in (CHEAP, 1))
    settings = Hmc(chains=len(starts), warmup=WARMUP, max_leapfrogs=cheap)
    seed = stream_seed(inputs.seed, inputs.name, "check")
    run = sampler.start(build_target(system, rows), settings, seed, starts.copy, DRAWS, exact)
    moved = sampler.result(run.finish(), settings, DRAWS)
    draws = moved["unconstrained_posterior/free"][1][:, 1::2]

    # Each entry: a name, a time, and its values over the members and over the chains.
    compared: list[tuple] = []
    for i, (name, parameter) in enumerate(system.model.parameters.items()):
        compared.append((name, np.nan, members[:, i], draws[..., i], parameter.transform.natural))
    if system.model.outputs:
        before, after = (solve(x.reshape(-1, x.shape[-1]))[0] for x in (members, draws))
        seen = np.flatnonzero((times >= rows.time.min()) & (times <= rows.time.max()))
        for name in system.model.outputs:
            for condition, i in np.ndindex(len(system.conditions), min(TIMES, len(seen))):
                at = (slice(None), condition, column := seen[evenly(len(seen), TIMES)[i]])
                chains = after[name][at].reshape(draws.shape[:2])
                compared.append((name, times[column], before[name][at], chains, np.asarray))
    worst: dict[str, tuple] = {}
    for name, time, ours, theirs, natural in compared:
        size = np.fmax(convergence(theirs).ess_bulk, len(theirs))
        excess = discrepancy(ours, len(ours), theirs.ravel(), size)
        if name not in worst or excess > worst[name][0]:
            bands = (natural(np.quantile(x, QUANTILES)) for x in (ours, theirs))
            worst[name] = (excess, time, *map(np.sort, bands))
    columns = map(np.array, zip(*worst.values(), strict=True))
    dims = ("quantity", "quantile")
    variables = {
        key: (dims[: x.ndim], x)
        for key, x in zip(("parting", "time", "members", "chains"), columns, strict=True)
    }
    attrs = {"acceptance_rate": moved["sample_stats/acceptance_rate"][1].mean()}
    return {
        "check": xr.Dataset(
            variables, {"quantity": list(worst), "quantile": list(QUANTILES)}, attrs
        )
    }

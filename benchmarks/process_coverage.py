"""Whether the posterior of a model with process noise can be believed.

    python benchmarks/process_coverage.py outbreaks [--sets 100] [--ode]
    python benchmarks/process_coverage.py ranks [--sets 100] [--fault]

`outbreaks` fits `examples/outbreak` to outbreaks of 50 cases or more, from a simulator of its own,
and counts the 95% intervals that hold the truth. `--ode` fits the same flows without their noise.

`ranks` is simulation-based calibration (Talts et al. 2018) of a stochastic UDE. Its exit status is
1 if some quantity's ranks are not uniform, at a level of 1% for all together. With `--fault`, the
particles diffuse half as much as they should.

Both save time by short chains, which start at the best of some draws of the prior, and by weighing
one of the four parts of their draws. With `--log FILE`, a run goes on from where it stopped.
"""

import argparse
import json
import os
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

os.environ.update(PJRT_NPROC="1", OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1")

import jax
import numpy as np
import pandas as pd
from ruamel.yaml import YAML
from uniformity import report_ranks

import udeuq
from udeuq.api.problem import Problem
from udeuq.data.queries import grid_query
from udeuq.engines.particles.system import Effort, StochasticSystem, stochastic_system
from udeuq.inference.blocks import in_blocks
from udeuq.methods import METHODS
from udeuq.methods.base import Task
from udeuq.methods.hmc import exact
from udeuq.model.evaluate import evaluate
from udeuq.model.graph import node
from udeuq.model.prior import prior_quantiles
from udeuq.problem.prepared import Prepared
from udeuq.problem.process.estimator import Estimator
from udeuq.runtime.runner import Runner
from udeuq.runtime.streams import stream

ROOT = Path(__file__).resolve().parents[1]
OUTBREAK = ROOT / "examples/outbreak/model.yaml"
GROWTH = ROOT / "benchmarks/workloads/noisy_growth.yaml"
HMC = METHODS["hmc"]
SETTINGS = HMC.settings(warmup=100, draws=100, max_leapfrogs=32)
R0, GAMMA, DAYS = 1.8, 0.25, np.arange(2, 62, 2)
OBSERVED, JUDGED = np.arange(1.0, 16), np.array([0.5, 1.5, 3.0])
THINNING = 5  # ranks are uniform only among draws that are nearly independent


def draws_for(problem: Problem, data: np.ndarray, index: int) -> tuple[np.ndarray, bool]:
    """Return the posterior's draws for other values of a problem's rows, and if they are sound."""
    rows = replace(problem._observations, value=data.astype(float))
    prepared = Prepared(problem._system.given(rows), rows, "")
    fitter, model = HMC.fitter(SETTINGS, prepared), prepared.system.model
    starts = prior_quantiles(model, stream("starts", index).random((64, model.dim)))
    fits = {"free": starts, "nll": np.zeros(len(starts))}
    with TemporaryDirectory() as scratch:
        task = Task((1, "process", index), None, fits.copy, Runner(Path(scratch, "hmc.npz")))
        for unit in HMC.proposals(SETTINGS) + HMC.parts(SETTINGS)[:1] * bool(model.process):
            arrays, _ = fitter(task, unit)
    free = arrays["unconstrained_posterior/free"].reshape(-1, model.dim)
    return free, bool(arrays.get("particles/sufficed", True))


def simulate_outbreak(rng: np.random.Generator) -> np.ndarray:
    """Return the reported cases of an outbreak that infects 50 or more, by Gillespie's method."""
    while True:
        susceptible, infectious, now, onsets = 498, 2, 0.0, []
        while infectious and now < DAYS[-1]:
            infection = R0 * GAMMA * susceptible * infectious / 500
            total = infection + GAMMA * infectious
            now += rng.exponential(1 / total)
            infects = rng.random() * total < infection
            susceptible, infectious = susceptible - infects, infectious + 2 * infects - 1
            onsets += [now] * infects
        if (counts := np.histogram(onsets, [0, *DAYS])[0]).sum() >= 50:
            return rng.poisson(0.8 * counts)


def outbreaks(ode: bool) -> Callable[[int], dict[str, float]]:
    """Return a function from an outbreak's number to whether each interval holds the truth."""
    sections = YAML(typ="safe").load(OUTBREAK)
    sections["process"] = {} if ode else sections["process"]
    problem = udeuq.define(sections, pd.DataFrame({"time": DAYS, "cases": 1}))
    natural = in_blocks(problem.constrain)

    def one(index: int) -> dict[str, float]:
        free, sound = draws_for(problem, simulate_outbreak(stream("outbreak", index)), index)
        found = natural(free)
        pairs = {"R0": (found["R0"], R0)}
        pairs["growth"] = found["gamma"] * (found["R0"] - 1), GAMMA * (R0 - 1)
        held = {k: float(0.025 <= np.mean(x < true) <= 0.975) for k, (x, true) in pairs.items()}
        return held | {"sound": float(sound)}

    return one


def ranks(fault: bool) -> Callable[[int], dict[str, float]]:
    """Return a function from a data set's number to the truth's ranks, as shares."""
    problem = udeuq.define(GROWTH, pd.DataFrame({"time": OBSERVED, "y": 1}))
    system = problem._system
    model = system.model
    assert isinstance(system, StochasticSystem) and model.process
    free_run = replace(system, is_conditioned=False, effort=Effort(level=4))
    query = grid_query([node("state", label="y")], OBSERVED)
    path = jax.jit(lambda u: free_run.answer(free_run.values(u), [query])[0][0][0])

    @in_blocks
    def judged(u: jax.Array) -> dict[str, jax.Array]:
        values = system.values(u)
        (rates,) = evaluate(model, [model.outputs["rate"]], values, {query.roots[0]: JUDGED})
        return {**values.parameters, **{f"rate({y:g})": rates[i] for i, y in enumerate(JUDGED)}}

    if fault:
        halved = {name: x * 0.5 for name, x in model.process.diffusion.items()}
        wrong = replace(model, process=model.process._replace(diffusion=halved))
        faulty = stochastic_system(wrong, system.engine.solver, system.conditions, system.rows)
        exact.Estimator = lambda given: Estimator(faulty.given(given.rows))

    def one(index: int) -> dict[str, float]:
        rng = stream("ranks", index)
        truth = prior_quantiles(model, rng.random((1, model.dim)))
        data = rng.normal(path(truth[0]), judged(truth)["sigma"])
        free, sound = draws_for(problem, data, index)
        found = pd.DataFrame(judged(np.vstack([truth, free[::THINNING]])))
        below = (found.iloc[1:] < found.iloc[0]).sum()
        return dict((below + rng.random(len(below))) / len(found)) | {"sound": float(sound)}

    return one


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=["outbreaks", "ranks"])
    parser.add_argument("--sets", type=int, default=100)
    parser.add_argument("--ode", action="store_true")
    parser.add_argument("--fault", action="store_true")
    parser.add_argument("--log", type=Path, default=Path(os.devnull))
    args = parser.parse_args()
    one = outbreaks(args.ode) if args.study == "outbreaks" else ranks(args.fault)
    with args.log.open("a+") as log:
        log.seek(0)
        rows = list(map(json.loads, log))
        for index in range(len(rows), args.sets):
            rows.append(one(index))
            print(json.dumps(rows[-1]), file=log, flush=True)
    table = pd.DataFrame(rows)
    sound = table.pop("sound").sum()
    print(
        f"{len(table)} data sets, {sound:.0f} with sound weights; {time.process_time():.0f} CPU-s"
    )
    if args.study == "ranks":
        sys.exit(int(not report_ranks(table)))
    print(table.mean().map("{:.0%}".format).to_string())


if __name__ == "__main__":
    main()

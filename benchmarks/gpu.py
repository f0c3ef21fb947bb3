"""The GPU figures of docs/evidence/performance.md, as ratios in one run.

    python benchmarks/gpu.py [PART ...] [--workload NAME ...]

The parts are gradients, diffrax, ensemble, trajectories and hmc. It needs a GPU and nvcc.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import speed  # first, because it limits the CPU to one thread

# isort: split
import baselines
import jax
import numpy as np

from udeuq.engines.cuda.choose import NO_GPU, find_gpu, to_gpu
from udeuq.engines.system import System
from udeuq.evaluation.bands import evenly
from udeuq.inference.geometry import Launch
from udeuq.inference.hamiltonian import hamiltonian
from udeuq.inference.outcomes import BLOCK
from udeuq.methods import METHODS
from udeuq.methods.base import Task
from udeuq.methods.ensemble.shards import shard_name
from udeuq.problem.build import build_system
from udeuq.problem.prepared import Prepared
from udeuq.runtime.machine import cpu_name
from udeuq.runtime.runner import Runner
from udeuq.runtime.streams import stream

PARTS = ("gradients", "diffrax", "ensemble", "trajectories", "hmc")
FITS = 16384


def wall(function: Callable[[], Any], at_least: float = 1) -> tuple[float, Any]:
    """The median time of the calls after the first, and the result."""
    result, times = jax.block_until_ready(function()), []
    while sum(times) < at_least:
        began = time.perf_counter()
        jax.block_until_ready(function())
        times.append(time.perf_counter() - began)
    return float(np.median(times)), result


def many_vectors(work: speed.Workload, count: int) -> np.ndarray:
    """All different, around those of `speed.py`."""
    near = np.resize(work.vectors(), (count, work.target.dim))
    return near * (1 + 0.003 * stream("gpu").normal(size=near.shape))


def gradients(work: speed.Workload, rivals: bool) -> None:
    vectors, (system, gpu) = many_vectors(work, FITS), to_gpu(work.system)
    native = jax.jit(jax.vmap(speed.with_gradient(work.target)))
    core = np.inf
    for width in (BLOCK, 128):  # the CPU gets the better of two batch sizes
        blocks = np.split(vectors, FITS // width)
        native(blocks[0])
        began = time.perf_counter()
        parts = [jax.block_until_ready(native(x)) for x in blocks]
        core = min(core, time.perf_counter() - began)
    expected, values = (np.concatenate(x) for x in zip(*parts, strict=True))
    print(f"{work.name}: one core takes {1e3 * core:.0f} ms for {FITS} gradients", flush=True)

    def measure(label: str, own: System, count: int) -> float:
        with jax.default_device(gpu):
            function = jax.jit(jax.vmap(speed.with_gradient(work.on(own))))
            seconds, found = wall(partial(function, jax.device_put(vectors[:count], gpu)))
        gradient, value = map(np.asarray, found)
        misses = np.linalg.norm(gradient - expected[:count], axis=1)
        errors = misses / np.maximum(1, np.linalg.norm(expected[:count], axis=1))
        print(
            f"{work.name}: {label:32}{count:6} in {1e3 * seconds:8.2f} ms, "
            f"{core * count / FITS / seconds:6.1f} cores. Gradients differ by "
            f"{np.nanmedian(errors):.0e} (median), {np.nanmax(errors):.0e} (worst), values by "
            f"{np.nanmax(np.abs(value - values[:count])):.0e}; {np.isnan(errors).sum()} failed",
            flush=True,
        )
        return seconds

    ours = [measure("cuda", system, count) for count in (1024, FITS)][-1]
    if rivals:
        others = {
            f"diffrax {label}": baselines.plain_diffrax(work.system, *setup)
            for label, setup in baselines.EXPLICIT.items()
        }
        others["the diffrax engine"] = build_system(work.inputs, engine="diffrax")
        best = min(measure(label, own, FITS) for label, own in others.items())
        print(f"{work.name}: {best / ours:.1f} times as fast as the fastest diffrax", flush=True)


def with_engine(work: speed.Workload, engine: str) -> System:
    old = work.system.engine
    solver = old.solver.model_copy(update={"engine": engine})
    return replace(work.system, engine=replace(old, solver=solver))


def shard(
    work: speed.Workload, engine: str, name: str, unit: str, **keys: Any
) -> tuple[Any, float]:
    """As a job makes it, with compiling and checkpoints; and the seconds that took."""
    method, prepared = METHODS[name], Prepared(with_engine(work, engine), work.observations, "")
    with tempfile.TemporaryDirectory() as folder:
        runner = Runner(Path(folder, "shards", "shard.npz"))
        task = Task((1, work.name), None, None, runner, gpu=engine == "cuda")
        began = time.perf_counter()
        arrays, _ = method.fitter(method.settings.model_validate(keys), prepared)(task, unit)
    return arrays, time.perf_counter() - began


def ensemble(work: speed.Workload, few: int = 128) -> None:
    keys = {"scheme": "multistart", "recipe": "published"}
    first = None
    for engine, starts in (("native", few), ("cuda", 1024), ("cuda", FITS)):
        found, seconds = shard(work, engine, "ensemble", shard_name(range(starts)), **keys)
        nll = found["nll"]
        first = nll if first is None else first
        print(
            f"{work.name}: {engine:7}{starts:6} starts in {seconds:5.1f} s; best NLL "
            f"{nll.min():.1f}, {np.isinf(nll).sum()} failed. The first {few}: quartiles "
            f"{np.quantile(nll[:few], [0.25, 0.5, 0.75]).round(1)}, "
            f"{(np.abs(nll[:few] - first) < 0.01).sum()} within 0.01 of the CPU's",
            flush=True,
        )


def trajectories(work: speed.Workload, level: int = 4, steps: int = 200) -> None:
    vectors = many_vectors(work, 4096)
    native = hamiltonian(work.target)
    geometry, cpu = native.first_geometry(vectors[:BLOCK]), native.coarse
    gpu = work.on(with_engine(work, "cuda")).shortcuts.coarse()
    for chains in (256, 1024, 4096):
        u = vectors[:chains]
        start = Launch(u, stream("momenta").normal(size=u.shape), 1e-5, 1.0, steps)
        (one, expected), (ours, found) = (
            wall(partial(x.fly, level, geometry, start), 0.3) for x in (cpu, gpu)
        )
        misses = np.linalg.norm(found.momentum - expected.momentum, axis=1)
        errors = misses / np.linalg.norm(expected.momentum - start.momentum, axis=1)
        print(
            f"{work.name}: {chains:5} chains, {steps} steps: {1e3 * one:7.1f} ms on one core, "
            f"{1e3 * ours:7.1f} ms on the GPU, {one / ours:5.1f} cores. Impulses differ by "
            f"{np.nanmedian(errors):.0e} (median); {np.isnan(errors).sum()} failed",
            flush=True,
        )


def hmc(work: speed.Workload, chains: int = 1024, draws: int = 50) -> None:
    keys = {"chains": chains, "group": chains, "warmup": 150, "draws": draws, "max_leapfrogs": 128}
    for engine in ("cuda", "native"):
        found, seconds = shard(work, engine, "hmc", f"chains-0-{chains - 1}.draws-{draws}", **keys)
        free = found["unconstrained_posterior/free"][..., : len(work.system.model.parameters)]
        means = free.mean(1)[:, evenly(free.shape[-1], 4)]
        print(
            f"{work.name}: {engine:7}{chains} chains in {seconds:5.1f} s; acceptance "
            f"{found['sample_stats/acceptance_rate'].mean():.2f}; means {means.mean(0).round(3)} "
            f"± {(means.std(0) / chains**0.5).round(3)}",
            flush=True,
        )


def main() -> None:
    names = ["seir", "seir_scaled", "lotka_volterra", "wide"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=", ".join(PARTS))
    parser.add_argument("--workload", nargs="+", choices=names, default=["seir"])
    args = parser.parse_args()
    if unknown := set(args.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()}; choose from {', '.join(PARTS)}")
    if not (found := find_gpu()):
        parser.error(NO_GPU)
    parts = args.parts or PARTS
    print(cpu_name(), found[0].device_kind, f"JAX {jax.__version__}", sep="; ")
    for name in args.workload:
        work = speed.Workload(name, speed.workload_inputs(name, None))
        if {"gradients", "diffrax"} & set(parts):
            gradients(work, "diffrax" in parts)
        for part in (ensemble, trajectories, hmc):
            if part.__name__ in parts:
                part(work)


if __name__ == "__main__":
    main()

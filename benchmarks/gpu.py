"""The GPU figures of docs/evidence/performance.md, as ratios in one run.

    python benchmarks/gpu.py [PART ...] [--workload NAME ...] [--starts N] [--chains N]

The parts are gradients, diffrax, ensemble, trajectories and hmc. It needs a GPU and nvcc.
"""

import argparse
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import speed  # first, because it limits the CPU to one thread

# isort: split
import baselines
import diffrax
import jax
import numpy as np

import udeuq
from udeuq.api.workspace import UnfinishedFit
from udeuq.engines.cuda.choose import NO_GPU, find_gpu, to_gpu
from udeuq.engines.system import System
from udeuq.inference.geometry import TrajectoryStart
from udeuq.inference.hamiltonian import hamiltonian
from udeuq.inference.outcomes import BLOCK
from udeuq.problem.build import build_system
from udeuq.runtime.machine import cpu_name, usable_cores
from udeuq.runtime.streams import stream

UnfinishedFit.take_up = lambda _: None  # a timed fit must not go on from an earlier run's chains

PARTS = ("gradients", "diffrax", "ensemble", "trajectories", "hmc")
FITS = 16384
FORWARD = {"max_steps": 512, "adjoint": diffrax.ForwardMode()}
SETUPS = baselines.EXPLICIT | {"Tsit5, forward mode": (diffrax.Tsit5, FORWARD)}
ENGINE = "as udeuq's engine"


def wall(function: Callable[[], Any], at_least: float = 1) -> tuple[float, Any]:
    """Return the median time of the calls after the first, and the result."""
    result, times = jax.block_until_ready(function()), []
    while sum(times) < at_least:
        began = time.perf_counter()
        jax.block_until_ready(function())
        times.append(time.perf_counter() - began)
    return float(np.median(times)), result


def many_vectors(work: speed.Workload, count: int) -> np.ndarray:
    """Return free vectors that all differ, around those of `speed.py`."""
    near = np.resize(work.vectors(), (count, work.target.dim))
    return near * (1 + 0.003 * stream("gpu").normal(size=near.shape))


def rival(work: speed.Workload, label: str) -> Callable[[Any], Any]:
    """Return a function that gives one gradient, and the value, by a set-up of diffrax."""
    if label == ENGINE:
        return speed.with_gradient(
            work.on(build_system(work.inputs, work.observations, engine="diffrax"))
        )
    target = work.on(baselines.plain_diffrax(work.system, *SETUPS[label]))
    if "forward" in label:
        return jax.jacfwd(lambda u: (target.pointwise(u)[0].sum(),) * 2, has_aux=True)
    return speed.with_gradient(target)


def gradients(work: speed.Workload, rivals: bool) -> None:
    vectors, (system, gpu) = many_vectors(work, FITS), to_gpu(with_engine(work, "cuda"))
    native = jax.jit(jax.vmap(speed.with_gradient(work.target)))
    core = np.inf
    for width in (BLOCK, 128, 1024):  # the CPU gets its best batch size
        blocks = np.array_split(vectors, max(FITS // width, 1))
        native(blocks[0])
        began = time.perf_counter()
        parts = [jax.block_until_ready(native(x)) for x in blocks]
        core = min(core, time.perf_counter() - began)
    expected, values = (np.concatenate(x) for x in zip(*parts, strict=True))
    print(f"{work.name}: one core takes {1e3 * core:.0f} ms for {FITS} gradients", flush=True)

    def measure(label: str, gradient: Callable[[Any], Any], count: int) -> float:
        with jax.default_device(gpu):
            function = jax.jit(jax.vmap(gradient))
            seconds, found = wall(partial(function, jax.device_put(vectors[:count], gpu)))
        slopes, value = map(np.asarray, found)
        solved = np.isfinite(value) & np.isfinite(slopes).all(1)
        misses = np.linalg.norm(slopes - expected[:count], axis=1)
        errors = (misses / np.maximum(1, np.linalg.norm(expected[:count], axis=1)))[solved]
        print(
            f"{work.name}: {label:32}{count:6} in {1e3 * seconds:8.2f} ms, "
            f"{core * count / FITS / seconds:6.1f} cores. Gradients differ by "
            f"{np.median(errors):.0e} (median), {errors.max():.0e} (worst), values by "
            f"{np.abs(value - values[:count])[solved].max():.0e}; {(~solved).sum()} failed",
            flush=True,
        )
        return seconds

    on_gpu = speed.with_gradient(work.on(system))
    ours = [measure("cuda", on_gpu, FITS // share) for share in (256, 64, 16, 4, 1)][-1]
    if rivals:
        best = min(measure(f"diffrax {x}", rival(work, x), FITS) for x in (*SETUPS, ENGINE))
        print(f"{work.name}: {best / ours:.1f} times as fast as the fastest diffrax", flush=True)


def with_engine(work: speed.Workload, engine: str) -> System:
    old = work.system.engine
    solver = old.solver.model_copy(update={"engine": engine})
    return replace(work.system, engine=replace(old, solver=solver))


def fitted(work: speed.Workload, engine: str, method: str, **keys: Any) -> tuple[Any, float]:
    """Return the result of `udeuq.fit` on all cores, and its seconds from start to end."""
    problem = udeuq.load(speed.CONFIG, work.name, engine)
    began = time.perf_counter()
    with warnings.catch_warnings(action="ignore"):
        result = udeuq.fit(problem, method, progress=False, **keys)
    return result, time.perf_counter() - began


def summary(result: Any) -> str:
    """Return the 5%, 50% and 95% quantiles of each parameter."""
    scalars = {name: x for name, x in result["posterior"].data_vars.items() if x.ndim == 2}
    return "; ".join(
        f"{name} " + " ".join(f"{x:.4g}" for x in np.quantile(draws, [0.05, 0.5, 0.95]))
        for name, draws in scalars.items()
    )


def ensemble(work: speed.Workload, engines: Sequence[str], starts: int) -> None:
    for engine in engines:
        result, seconds = fitted(work, engine, "ensemble", starts=starts)
        nll = result["starts"]["nll"].values
        print(
            f"{work.name}: {engine:7}{starts:6} starts in {seconds:5.1f} s; NLL {nll.min():.1f} at "
            f"best, quartiles {np.quantile(nll, [0.25, 0.5, 0.75]).round(1)}, "
            f"{np.isinf(nll).sum()} failed; {summary(result)}",
            flush=True,
        )


def trajectories(work: speed.Workload, level: int = 4, steps: int = 100) -> None:
    vectors = many_vectors(work, 4096)
    native = hamiltonian(work.target)
    geometry, cpu = native.first_geometry(vectors[:BLOCK]), native.cheap_gradient
    gpu = work.on(with_engine(work, "cuda")).structure.cheap_gradient()
    for chains in (256, 1024, 4096):
        u = vectors[:chains]
        start = TrajectoryStart(u, stream("momenta").normal(size=u.shape), 1e-5, 1.0, steps)
        (one, expected), (ours, found) = (
            wall(partial(x.flow(geometry, chains), level, start), 0.3) for x in (cpu, gpu)
        )
        misses = np.linalg.norm(found.momentum - expected.momentum, axis=1)
        lost = [np.isnan(x.position).any(1).sum() for x in (found, expected)]
        errors = misses / np.linalg.norm(expected.momentum - start.momentum, axis=1)
        print(
            f"{work.name}: {chains:5} chains, {steps} steps: {1e3 * one:7.1f} ms on one core, "
            f"{1e3 * ours:7.1f} ms on the GPU, {one / ours:5.1f} cores. Impulses differ by "
            f"{np.nanmedian(errors):.0e} (median); {lost[0]} diverged, and {lost[1]} on the CPU",
            flush=True,
        )


def hmc(work: speed.Workload, engines: Sequence[str], chains: int) -> None:
    """Time runs that are too short to converge. The CPU has its usual groups, and all its cores."""
    keys = {"chains": chains, "warmup": 60, "draws": 20, "max_leapfrogs": 128}
    for engine in engines:
        group = chains if engine == "cuda" else BLOCK
        result, seconds = fitted(work, engine, "hmc", group=group, **keys)
        print(
            f"{work.name}: {engine:7}{chains} chains in {seconds:5.1f} s; acceptance "
            f"{float(result['sample_stats']['acceptance_rate'].mean()):.2f}; {summary(result)}",
            flush=True,
        )


def main() -> None:
    names = ["seir", "seir_scaled", "narrow", "wide"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=", ".join(PARTS))
    parser.add_argument("--workload", nargs="+", choices=names, default=["seir"])
    parser.add_argument("--engine", nargs="+", default=["cuda", "native"], help="of whole fits")
    parser.add_argument("--starts", type=int, default=FITS)
    parser.add_argument("--chains", type=int, default=1024)
    args = parser.parse_args()
    if unknown := set(args.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()}; choose from {', '.join(PARTS)}")
    if not (found := find_gpu()):
        parser.error(NO_GPU)
    parts = args.parts or PARTS
    print(
        f"{usable_cores()} cores of {cpu_name()}",
        found[0].device_kind,
        f"JAX {jax.__version__}",
        sep="; ",
    )
    for name in args.workload:
        work = speed.Workload(name, speed.workload_inputs(name, None))
        if {"gradients", "diffrax"} & set(parts):
            gradients(work, "diffrax" in parts)
        if "ensemble" in parts:
            ensemble(work, args.engine, args.starts)
        if "trajectories" in parts:
            trajectories(work)
        if "hmc" in parts:
            hmc(work, args.engine, args.chains)


if __name__ == "__main__":
    main()

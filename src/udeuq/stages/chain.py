"""One job of a sampler: a chain of NUTS or tempering, or a restart of VI."""

import importlib
import time
from functools import partial
from pathlib import Path

import numpy as np

from udeuq.errors import InputError
from udeuq.inference.initial import dispersed, short_multistart
from udeuq.inference.outcomes import explain_failures
from udeuq.inference.target import Chain, Target
from udeuq.runtime.archives import write_archive
from udeuq.runtime.driver import Progress, drive
from udeuq.runtime.machine import cpu_name
from udeuq.runtime.mpi import World
from udeuq.runtime.streams import stream, stream_seed
from udeuq.stages.build import build_target
from udeuq.stages.gather import read_starts
from udeuq.stages.layout import Layout, unit_identity
from udeuq.stages.prepare import load_prepared


def run_chain(layout: Layout, method: str, output: Path, world: World) -> None:
    inputs, settings = layout.inputs, getattr(layout.inputs.settings, method)
    index = layout.chains(method).index(output)
    sampler = importlib.import_module(f"udeuq.inference.{method}")
    system, observations, _ = load_prepared(layout)
    target = build_target(system, observations)
    seed = stream_seed(inputs.seed, inputs.name, method, index)
    run = sampler.start(target, settings, Chain(seed, _point(layout, target, index), world))
    progress = Progress(f"{inputs.name}, {method} {output.stem}", quiet=world.rank > 0)
    state = drive(run, progress, world)
    seconds = world.gather(time.process_time())
    if world.rank == 0:
        found = sampler.result(state, settings)
        facts = {
            "dims": {name: dims for name, (dims, _) in found.items()},
            "cpu_seconds": sum(seconds),
            "cpu": cpu_name(),
        }
        write_archive(output, unit_identity(output), {k: x for k, (_, x) in found.items()}, facts)


def _point(layout: Layout, target: Target, index: int) -> np.ndarray:
    inputs = layout.inputs
    if layout.initial_starts:
        shards = [arrays for _, arrays, _ in read_starts(layout, layout.initial_starts)]
        fits = {name: np.concatenate([shard[name] for shard in shards]) for name in shards[0]}
    else:
        fits = short_multistart(target, partial(stream, inputs.seed, inputs.name, "initial"))
    if not np.isfinite(fits["nll"]).any():
        raise InputError(
            f"{inputs.name}: all {len(fits['nll'])} starts failed, so there is no point to sample "
            f"from. {explain_failures(fits['status'])}"
        )
    return dispersed(fits["free"], fits["nll"], index)

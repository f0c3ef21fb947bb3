"""One shard of an ensemble: its blocks of starts are dealt out to the job's ranks."""

import time
from functools import partial
from pathlib import Path

import numpy as np

from udeuq.inference import ensemble
from udeuq.inference.outcomes import BLOCK
from udeuq.runtime.archives import write_archive
from udeuq.runtime.driver import Progress, drive
from udeuq.runtime.machine import cpu_name
from udeuq.runtime.mpi import World
from udeuq.runtime.shards import cut, parse_shard
from udeuq.runtime.streams import stream
from udeuq.stages.build import build_target
from udeuq.stages.layout import Layout, unit_identity
from udeuq.stages.prepare import load_prepared


def run_shard(layout: Layout, output: Path, world: World) -> None:
    inputs, starts = layout.inputs, parse_shard(output.stem)
    assert starts
    system, observations, _ = load_prepared(layout)
    block_run = ensemble.multistart(
        build_target(system, observations),
        inputs.settings.ensemble,
        partial(stream, inputs.seed, inputs.name, "ensemble"),
    )
    mine = cut(starts, BLOCK)[world.rank :: world.size]
    progress = Progress(f"{inputs.name}, {output.stem}", quiet=world.rank > 0)
    fitted = {}
    for i, block in enumerate(mine):
        state = drive(block_run(block), lambda share, i=i: progress((i + share) / len(mine)))
        fitted[block.start] = ensemble.results(state, block)
    parts = world.gather((fitted, time.process_time()))
    if not parts:
        return
    blocks = [block for _, block in sorted(x for part, _ in parts for x in part.items())]
    arrays = {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}
    facts = {"cpu_seconds": sum(seconds for _, seconds in parts), "cpu": cpu_name()}
    write_archive(output, unit_identity(output), arrays, facts)

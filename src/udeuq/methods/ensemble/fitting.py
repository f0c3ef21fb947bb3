"""One shard of an ensemble: its blocks of starts are dealt out to the job's ranks."""

from contextlib import nullcontext
from functools import partial

import numpy as np

from udeuq.engines.choose import sees_gpu
from udeuq.engines.cuda.choose import to_gpu
from udeuq.engines.cuda.engine import running_on
from udeuq.inference.compiling import shared
from udeuq.inference.outcomes import BLOCK
from udeuq.methods.base import Fitter, Task
from udeuq.methods.ensemble.multistart import results
from udeuq.methods.ensemble.randomised import block_runner
from udeuq.methods.ensemble.scales import draw_scales
from udeuq.methods.ensemble.settings import Ensemble
from udeuq.methods.ensemble.shards import cut, parse_shard, shard_name
from udeuq.methods.initial import targets
from udeuq.problem.build import build_target
from udeuq.problem.prepared import Prepared
from udeuq.runtime.streams import stream
from udeuq.runtime.units import Shard


def fitter(settings: Ensemble, prepared: Prepared) -> Fitter:
    system, observations, _ = prepared
    target, target_of = build_target(system, observations), targets(prepared)
    compiled = shared(lambda width: block_runner(target, settings, stream, width))
    moved = shared(lambda: to_gpu(system))
    compiled_for_gpu = shared(
        lambda width: block_runner(build_target(moved()[0], observations), settings, stream, width)
    )

    def fit(task: Task, unit: str) -> Shard:
        starts, ranks = parse_shard(unit), task.runner.world.size
        assert starts
        device = moved()[1] if task.gpu else None
        if device or (system.engine.name == "diffrax" and sees_gpu()):
            # A GPU is idle unless it has all the fits at once.
            share = -(-len(starts) // ranks)
            width = max(share, BLOCK)
            blocks = [starts[i:][:share] for i in range(0, len(starts), share)]
        else:
            # Part-filled blocks waste lanes, but less than idle ranks would.
            share = next((n for n in (BLOCK, 8, 4) if len(cut(starts, n)) >= ranks), 1)
            width, blocks = BLOCK, cut(starts, share)
        own = partial(stream, *task.labels, "ensemble")
        scaled = settings.scheme != "multistart" and any(
            x.scales for x in system.model.terms.values()
        )
        scales = draw_scales(target_of(task), task.labels) if scaled else None
        with running_on(device) if device else nullcontext():
            run = (compiled_for_gpu if device else compiled)(width)
            rows = task.runner.apart(
                {shard_name(x): x for x in blocks},
                lambda x: run(x, task.data, own, scales),
                results,
            )
        arrays = {k: np.concatenate([row[k] for row in rows]) for k in rows[0]} if rows else {}
        return arrays, {"gpu": device.device_kind} if device else {}

    return fit

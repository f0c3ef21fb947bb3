"""`udeuq status`: which jobs are done, running, failed, missing and queued."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from udeuq.config.resolved import Config
from udeuq.config.settings import WIDER
from udeuq.pipeline.engine_advice import engine_advice
from udeuq.pipeline.heartbeat import short_title
from udeuq.pipeline.moving import move_notice
from udeuq.pipeline.plan import is_lost, make_plan, read_folders, refitting, shards_by_kind
from udeuq.pipeline.provisional import is_provisional
from udeuq.pipeline.versions import folder_of, other_versions
from udeuq.runtime.placement import Placement
from udeuq.runtime.slurm import job_states
from udeuq.runtime.state import STATES, last_attempt, last_standing, state_of


def status_lines(config: Config, placement: Placement) -> Iterator[str]:
    """Yield the table of jobs by state, what each running job is doing, and why any failed."""
    folders = read_folders(config)
    works = make_plan(config, folders, replace(placement, keep_begun=True))
    attempts = (last_attempt(x.log) for x in works)
    jobs = sorted({x.slurm_job for x in attempts if x.slurm_job and x.state != "done"})
    queue = job_states(f"--jobs={','.join(jobs)}") if jobs else None
    states, shards = {x.output: state_of(x, queue) for x in works}, shards_by_kind(works)
    others = other_versions(config.results, works)
    states |= {x.output: ("missing", "") for x in works if folder_of(x) in others}
    stand_ins = [x for x in works if states[x.output][0] == "done" and is_provisional(x.output)]
    states |= {x.output: ("missing", "") for x in stand_ins}
    # Only a cluster has a queue.
    shown = [x for x in STATES if x != "queued" or (x, "") in states.values()]
    width = max(map(len, ["problem", *shards, *(x.name + WIDER for x in refitting(works))]))
    wide = max([9, *(len(kind) for kinds in shards.values() for kind in kinds)])
    yield f"{'problem':{width}}  {'method':{wide}}" + "".join(f"{state:>9}" for state in shown)
    for name, kinds in shards.items():
        for kind, units in kinds.items():
            counts = Counter(states[x.output][0] for x in units)
            line = f"{name:{width}}  {kind:{wide}}" + "".join(f"{counts[x]:9}" for x in shown)
            if kind == "ensemble":
                done = sum(x.pieces for x in units if states[x.output][0] == "done")
                line += f"   ({done:,} of {sum(x.pieces for x in units):,} starts)"
            yield line
    for work in refitting(works):  # the job that writes the first fit's store makes the second
        state = "missing" if is_lost(work) and work.output.exists() else states[work.output][0]
        cells = "".join(f"{int(x == state):9}" for x in shown)
        yield f"{work.name + WIDER:{width}}  {work.place['kind']:{wide}}{cells}"
    if running := [x for x in works if states[x.output][0] == "running"]:
        yield ""
        yield from (last_standing(x) or f"{short_title(x.title)}: starting" for x in running)
    failed = [x for x in works if states[x.output][0] == "failed"]
    yield from (f"\n{x.title}: {states[x.output][1]}\n  Log: {x.log}" for x in failed)
    if failed:
        yield "\nTo redo what failed, run the workflow again. It keeps all finished work."
    if others:
        yield f"\n{move_notice(config.results, others)}"
    yield from (f"\n{line}" for line in engine_advice(folders))

# The plan, and what the rules share. Start reading the rules at core.smk.
import os

from udeuq.pipeline import steps
from udeuq.pipeline.workflow import SCHEDULE, Jobs

JOBS = Jobs(workflow, config)  # reads and checks the config, and lists every job
JOB = JOBS.shell  # python -m udeuq.pipeline.job SCHEDULE, with one thread per rank
RESULTS = JOBS.results


def one_process(jobs):
    """Return the resources of a job without MPI. Time and memory grow with each attempt."""
    return dict(tasks=1, runtime=jobs.minutes, mem_mb=jobs.megabytes)


def mpi_ranks(jobs):
    """Return the resources of a job that shares its work between MPI ranks."""
    return dict(
        tasks=jobs.ranks,
        mpi=jobs.launcher,
        nodes=jobs.nodes,
        cpus_per_task=jobs.cpus_per_rank,
        gres=jobs.gpu,
        mem_mb_per_cpu=jobs.megabytes_per_cpu,
        runtime=jobs.minutes,
    )


def schedule_if_missing(wildcards):
    """Give a missing stamp a new input, so that a result asked for by name is seen to be stale."""
    stamp = f"{RESULTS}/.settings/{wildcards.key}@{wildcards.identity}"
    return [] if os.path.exists(stamp) else [os.environ[SCHEDULE]]


onstart:
    JOBS.warn_without_compiler()


onsuccess:
    JOBS.announce_report()


include: "core.smk"
include: "analyses.smk"

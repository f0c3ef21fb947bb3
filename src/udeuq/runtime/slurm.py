"""The two things that udeuq asks SLURM itself."""

import subprocess

from udeuq.errors import InputError

ASSUMED_NODE_CORES = 48  # for planning on a machine without SLURM


def node_cores(partition: str | None) -> int:
    """The physical cores of the smallest node in a partition, by default SLURM's default one."""
    options = [f"--partition={partition}"] if partition else []
    text = _ask("sinfo", "--exact", "--format=%P %X %Y", *options)
    if text is None:
        return ASSUMED_NODE_CORES
    rows = [line.split() for line in text.splitlines()]
    defaults = [row for row in rows if row[0].endswith("*") and not partition]
    if not rows:
        raise InputError(
            f"sinfo lists no node{f' in the partition {partition}' if partition else ''}. In the "
            "profile, correct `slurm_partition`, or give `ranks` as a number."
        )
    return min(int(sockets) * int(each) for _, sockets, each in defaults or rows)


def is_running(job: str) -> bool:
    return bool(_ask("squeue", "--states=RUNNING", "--format=%i", f"--jobs={job}"))


def _ask(program: str, *options: str) -> str | None:
    """None if SLURM is not installed or does not answer."""
    command = [program, "--noheader", *options]
    try:
        return subprocess.check_output(command, stderr=subprocess.DEVNULL, text=True, timeout=30)
    except (OSError, subprocess.SubprocessError):
        return None

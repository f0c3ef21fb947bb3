"""The lines of a job's log that are read back."""

import os
from pathlib import Path

FAILURE = "Failed: "
SLURM_JOB = "SLURM job "
_RANK = "Rank "


def describe_process(rank: int, size: int) -> str:
    node = os.environ.get("SLURMD_NODENAME") or os.uname().nodename
    return f"{_RANK}{rank} of {size} is process {os.getpid()} on {node}"


def failure_in(log: Path) -> str:
    """Why the job that wrote this log failed, if it said."""
    return _after(FAILURE, log)


def slurm_job_in(log: Path) -> str:
    return _after(SLURM_JOB, log)


def ranks_in(log: Path) -> bool:
    """Whether any rank got as far as joining its world."""
    return bool(_after(_RANK, log))


def read_log(log: Path) -> str:
    """Empty if there is none. Snakemake may delete it at any moment, for a retry."""
    try:
        return log.read_text(encoding="utf-8", errors="replace")
    except FileNotFoundError:
        return ""


def _after(prefix: str, log: Path) -> str:
    lines = read_log(log).splitlines()
    return next((line.removeprefix(prefix) for line in lines if line.startswith(prefix)), "")

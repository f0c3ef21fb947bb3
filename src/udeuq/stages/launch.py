"""Running the workflow from an installed package."""

import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

from udeuq.bundle import bundled
from udeuq.config.load import Config
from udeuq.stages.job import FAILURE


def run_workflow(config: Config, options: Sequence[str]) -> int:
    """Run Snakemake with the user's options last, so that they win. Returns its exit status."""
    given = {option.split("=")[0] for option in options}
    command = [sys.executable, "-m", "snakemake", "--snakefile", str(bundled("Snakefile"))]
    # Percent-encoded, because Snakemake reads these as YAML and hands them to jobs through a shell.
    paths = {"config": config.document.path, "results": config.results}
    command += ["--config"]
    command += [f"udeuq_{key}={quote(str(x.absolute()))}" for key, x in paths.items()]
    if not given & {"--profile", "--executor"}:
        command += ["--cores", "all"]
    if not given & {"-n", "--dry-run", "--dryrun", "--verbose", "-p", "--printshellcmds"}:
        command += ["--quiet", "rules", "progress", "host"]
    command += ["--rerun-incomplete", *options]
    began = time.time()
    with subprocess.Popen(command) as driver:
        # Ctrl-C reaches Snakemake by itself, and it needs time to clean up.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, lambda number, _: driver.send_signal(number))
    if driver.returncode:
        for log in sorted(config.results.glob("**/logs/**/*.log")):
            if log.stat().st_mtime >= began and (reason := failure_in(log)):
                print(f"Error: {reason}\n  Log: {log}", file=sys.stderr)
    return driver.returncode


def failure_in(log: Path) -> str:
    """Why the job that wrote this log failed, if it said."""
    lines = log.read_text(encoding="utf-8", errors="replace").splitlines()
    return next((line.removeprefix(FAILURE) for line in lines if line.startswith(FAILURE)), "")

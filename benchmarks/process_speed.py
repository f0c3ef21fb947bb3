"""The particle filter against pypomp's, on one core and at an equal variance.

    python benchmarks/process_speed.py DATA PYTHON [--runs 50]

DATA has the folders `dacca` and `measles_he2010`, with the tables that `yardsticks.py` reads.
PYTHON is an interpreter that has pypomp, which brings its own copy of both. The variance of the
log-likelihood falls in inverse proportion to the particles, so the cost of a given variance is the
time of a run multiplied by its variance. Compilation is left out on both sides.
"""

import argparse
import json
import os
import subprocess
import time
from pathlib import Path

os.environ.update(PJRT_NPROC="1", OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1")

import numpy as np
import yardsticks

import udeuq
from udeuq.engines.particles.system import Effort
from udeuq.problem.build import central_point
from udeuq.problem.process.estimator import Estimator

PARTICLES = 2048
# Each one's folder, and its multiple of `--runs`.
CASES = {"dacca": ("dacca", 3), "measles": ("measles_he2010", 1)}
PYPOMP = """
import json, sys, time
import jax, numpy as np, pypomp
from pypomp.models import UKMeasles, dhaka

name, particles, runs = sys.argv[1], *map(int, sys.argv[2:])
if name == "dacca":
    model = dhaka()
else:
    published = UKMeasles.AK_mles()["Halesworth"].to_dict() | {"mu": 0.02, "alpha": 0.948}
    theta = pypomp.PompParameters(published)
    model = UKMeasles.pomp("Halesworth", theta, model="001")

def run(seed):
    model.pfilter(particles, key=jax.random.key(seed))
    return float(np.ravel(model.results_history[-1].logLiks)[0])

run(0)
began = time.process_time()
logs = [run(1 + i) for i in range(runs)]
print(json.dumps([(time.process_time() - began) / runs, logs]))
"""


def ours(name: str, folder: Path, particles: int, runs: int) -> tuple[float, list[float]]:
    """Return the CPU seconds of one run, and each run's log-likelihood."""
    system = udeuq.define(*getattr(yardsticks, name)(folder))._system
    estimator, u, effort = Estimator(system), central_point(system.model), Effort(particles, 0)
    estimator(u, effort)
    began = time.process_time()
    logs = [estimator(u, effort, 1 + i).log_likelihood for i in range(runs)]
    return (time.process_time() - began) / runs, logs


def resampled_variances(logs: list[float], rng: np.random.Generator) -> np.ndarray:
    """Return the variances of many bootstrap samples of the runs."""
    return rng.choice(logs, (4000, len(logs))).var(axis=1, ddof=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("python")
    parser.add_argument("--runs", type=int, default=50, help="of pypomp; udeuq makes 3 times more")
    args, rng = parser.parse_args(), np.random.default_rng(0)
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    for name, (folder, multiple) in CASES.items():
        runs = args.runs * multiple
        command = [args.python, "-c", PYPOMP, name, str(PARTICLES), str(runs)]
        results = {
            "udeuq": ours(name, args.data / folder, PARTICLES, 3 * runs),
            "pypomp": json.loads(subprocess.check_output(command).splitlines()[-1]),
        }
        for tool, (seconds, logs) in results.items():
            spread = f"mean {np.mean(logs):.2f}, variance {np.var(logs, ddof=1):.2f}"
            print(f"{name}, {tool}: {len(logs)} runs of {seconds:.3f} s; {spread}")
        (own_time, own), (their_time, theirs) = results.values()
        faster = their_time / own_time
        equal = faster * np.var(theirs, ddof=1) / np.var(own, ddof=1)
        ratios = faster * resampled_variances(theirs, rng) / resampled_variances(own, rng)
        low, high = np.quantile(ratios, [0.025, 0.975])
        print(
            f"  {faster:.1f} times as fast; {equal:.1f} at an equal variance "
            f"(95% interval {low:.1f} to {high:.1f})",
            flush=True,
        )


if __name__ == "__main__":
    main()

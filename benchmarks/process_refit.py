"""A refit of cholera in Dacca, with its cost, confirmed by fresh runs of the particle filter.

    python benchmarks/process_refit.py DATA [--box 0] [--seed 1]

DATA has the folder `dacca`. The search is the one that polishes an ensemble's best member. It
starts at the published estimate, moved at random by up to `--box` of each prior's standard
deviation.
"""

import argparse
import os
import time
from pathlib import Path

os.environ.update(PJRT_NPROC="1", OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1")

import numpy as np
import yardsticks
from scipy.special import ndtr

import udeuq
from udeuq.problem.build import build_target
from udeuq.problem.process.best_fit import best_fits
from udeuq.problem.process.loglik import estimate_loglik

PARTICLES = 20_000  # in each run that confirms the result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--box", type=float, default=0)
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    problem = udeuq.define(*yardsticks.dacca(args.data / "dacca"))
    system, rng = problem._system, np.random.default_rng(args.seed)
    target = build_target(system, system.rows)
    start = target.prior_quantiles(ndtr(rng.uniform(-args.box, args.box, (1, target.dim))))
    found = best_fits(system, target, start, rng, polish=True)
    seconds = time.process_time()
    for name, fit in found.fits.items():
        print(f"{name}: {fit.log_likelihood:.2f} ± {fit.error:.2f}; log prior {fit.log_prior:.2f}")
    print(f"{seconds:.0f} CPU-seconds with compilation; {found.filters} filters; {found.effort}")
    print("converged" if found.converged else "not converged", found.trouble)
    best = found.fits["exact_mode"].free
    print({name: float(f"{x:.4g}") for name, x in problem.constrain(best).items()})
    print("confirmed:", estimate_loglik(system, best, PARTICLES))


if __name__ == "__main__":
    main()

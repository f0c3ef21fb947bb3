"""How far ensembles and VI are from the posterior, on the scenarios of Schmid et al. (2024).

    python benchmarks/study.py [--max-draws 8000] [PROBLEM ...]

Each row is one method and quantity: the shift of its median in the posterior's standard
deviations, and its 95% width over the posterior's. Quantities over time have their median over
the observed times, and their largest shift in brackets.
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
import xarray as xr

import udeuq
from udeuq.api.workspace import UnfinishedFit

UnfinishedFit.take_up = lambda _: None  # a timed fit must not go on from an earlier run's chains

CONFIG = Path(__file__).resolve().parents[1] / "examples/study/reduced.yaml"
RIVALS: dict[str, tuple[str, dict]] = {
    "published ensemble": ("ensemble", {"starts": 128}),
    "default ensemble": ("ensemble", {"starts": 256, "scheme": "randomised"}),
    "mean-field VI": ("vi", {"samples": 30, "steps": 5000}),
}
# The config has the published recipe, and these restore the default one.
RIVALS["default ensemble"][1].update(
    recipe="fast",
    adam={"steps": 200},
    threshold="effective",
    significance=1e-4,
    bfgs={"tolerance": 0.2},
)


def quantiles(problem: object, result: xr.DataTree) -> dict[str, np.ndarray]:
    """By name: (quantile, time)."""
    times = np.unique(result["observed_data"]["time"])
    curves = udeuq.predict(problem, result, times, draws=4000).squeeze("condition")
    found = {k: x.values.reshape(-1, 1) for k, x in result["posterior"].items() if x.ndim == 2}
    found |= {name: curves[name].values for name in result["trajectories"].data_vars}
    return {name: np.nanquantile(x, [0.025, 0.5, 0.975], axis=0) for name, x in found.items()}


def compare(name: str, max_draws: int) -> None:
    problem, began = udeuq.load(CONFIG, name), time.process_time()
    chains = udeuq.fit(problem, "hmc", progress=False, max_draws=max_draws)
    exact, table = quantiles(problem, chains), chains["convergence"]
    print(
        f"{name}: hmc stopped ({chains['hmc'].attrs['stopped']}) after "
        f"{time.process_time() - began:.0f} CPU-s, with R-hat {table['rhat'].max().item():.3f} and "
        f"bulk ESS {table['ess_bulk'].min().item():.0f}"
    )
    print(
        "  95%:", {k: x[[0, 2], 0].round(4).tolist() for k, x in exact.items() if x.shape[1] == 1}
    )
    for label, (method, keys) in RIVALS.items():
        with warnings.catch_warnings(record=True) as raised:
            warnings.simplefilter("always")
            result = udeuq.fit(problem, method, progress=False, **keys)
        warned = any("members move" in str(x.message) for x in raised)
        print(
            f"  {label}: {result['posterior'].sizes['draw']} draws" + ", its check warns" * warned
        )
        for key, (low, median, high) in quantiles(problem, result).items():
            width = exact[key][2] - exact[key][0]
            varies = width > 0
            shift = 3.92 * np.abs(median - exact[key][1])[varies] / width[varies]
            ratio = np.median((high - low)[varies] / width[varies])
            print(
                f"    {key:8} {np.median(shift):5.2f} ({shift.max():5.2f})  {ratio:6.2f}",
                flush=True,
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*")
    parser.add_argument("--max-draws", type=int, default=8000)
    args = parser.parse_args()
    for each in args.problems or ["waves_0.01", "pulse_0.01", "quadratic_0.01"]:
        compare(each, args.max_draws)

"""Proper scores of a fit's forecast of its held-out rows, for a problem with one condition.

    python benchmarks/holdout_scores.py CONFIG PROBLEM STORE

The log densities are means per row, as in `metrics.csv`. The continuous ranked probability score
(CRPS) and the coverage come from 2,000 predicted measurements of each row.
"""

import sys

import numpy as np
import xarray as xr

import udeuq


def crps(draws: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return E|X - y| - E|X - X'| / 2 for each row of `draws[draw, row]`."""
    count = len(draws)
    spread = (2 * np.arange(count) + 1 - count) @ np.sort(draws, axis=0) / count**2
    return np.abs(draws - values).mean(axis=0) - spread


def main(config: str, name: str, store: str) -> None:
    later = xr.open_datatree(store)["held_out_data"].to_dataset().to_dataframe()
    times = np.unique(later["time"])
    predicted = udeuq.predict(udeuq.load(config, name), store, times, draws=2000)
    for observable, rows in later.groupby("observable"):
        made = predicted[f"{observable}_noisy"].sel(time=rows["time"].to_numpy())
        draws, values = made.to_numpy().reshape(-1, len(rows)), rows["value"].to_numpy()
        draws = draws[np.isfinite(draws).all(axis=1)]
        ranks = np.abs((draws < values).mean(axis=0) - 0.5)
        print(
            f"{observable}: log density {rows['log_density'].mean():.2f}, CRPS "
            f"{crps(draws, values).mean():.1f}; of {len(rows)} rows, {np.sum(ranks < 0.25)} are in "
            f"the 50% band and {np.sum(ranks < 0.475)} in the 95% band"
        )
    if "joint_log_density" in later:
        size = later.sort_values("time")["joint_effective_draws"].iloc[-1]
        print(f"joint log density {later['joint_log_density'].mean():.2f}, from {size:.0f} draws")


if __name__ == "__main__":
    main(*sys.argv[1:])

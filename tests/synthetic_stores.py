"""Stores in the layout of docs/stores.md, from a model whose answers are known in closed form.

x(t) = exp(-k t) is observed, with normal noise, and y = 1 - x is hidden. The truth is k = 0.3.
"""

import json

import numpy as np
import xarray as xr
from scipy.special import ndtri

from udeuq.runtime.stores import write_store

TIME = np.linspace(0, 10, 41)
OBSERVED = TIME[2::2]
RATE, NOISE = 0.3, 0.02
RATES = np.linspace(0.25, 0.35, 41)
STATISTICS = ["mean", "q2.5", "q25", "q50", "q75", "q97.5"]
STATUS = "ok too_many_steps solution_diverged likelihood_not_finite gradient_not_finite"
DRAWS = ("chain", "draw")
CURVE = (*DRAWS, "condition", "time")


def flags(codes, meanings):
    values = np.arange(len(meanings.split()), dtype="int8")
    return "start", np.asarray(codes, "int8"), {"flag_values": values, "flag_meanings": meanings}


def starts_group(kept, rejected=(), failures=()):
    """`rejected` are NLLs above the threshold, and `failures` are status codes."""
    nll = np.concatenate([np.linspace(-50, -45, kept), rejected, np.full(len(failures), np.inf)])
    status = np.concatenate([np.zeros(kept + len(rejected)), failures])
    return xr.Dataset(
        {
            "free": (("start", "free_index"), np.zeros((nll.size, 2))),
            "nll": ("start", nll),
            "status": flags(status, STATUS),
            "termination": flags(3 * (status > 0), "converged iteration_limit stalled failed"),
            "kept": ("start", nll <= -44),
        },
        coords={"start": np.arange(nll.size)},
        attrs={"threshold": "joint", "significance": 0.05, "cutoff": -44.0},
    )


def learned_group(k):
    """The term k x (1 - y), against both states."""
    grid = np.linspace(-0.2, 1.2, 15)
    path = np.exp(-RATE * OBSERVED)
    shape = np.outer(grid, 1 - grid)
    return xr.Dataset(
        {
            "along_x": ((*DRAWS, "grid_x"), k[..., None] * grid / 2),
            "along_y": ((*DRAWS, "grid_y"), k[..., None] * (1 - grid) / 2),
            "surface": (
                ("statistic", "grid_x", "grid_y"),
                [k.mean() * shape, k.std() * abs(shape)],
            ),
            "visited_x": ("point", path),
            "visited_y": ("point", 1 - path),
            "truth_x": ("grid_x", RATE * grid / 2),
        },
        coords={"grid_x": grid, "grid_y": grid, "statistic": ["mean", "sd"]},
    )


def decay(rates=RATES, *, chains=1, conditions=("default",), observable="x", network=False):
    """The groups of a store, for a test to alter. Condition i scales x by i + 1."""
    k = np.reshape(np.asarray(rates, float), (chains, -1))
    conditions = list(conditions)
    dose = np.arange(1.0, len(conditions) + 1)[:, None]
    x = dose * np.exp(-k[..., None, None] * TIME)
    true_x = dose * np.exp(-RATE * TIME)
    draws = {"chain": np.arange(chains), "draw": np.arange(k.shape[1])}
    axes = {"condition": conditions, "time": TIME}
    shifts = NOISE * ndtri([0.5, 0.025, 0.25, 0.5, 0.75, 0.975])
    values = true_x[:, 2::2] + NOISE * np.cos(np.arange(OBSERVED.size))
    groups = {
        "posterior": xr.Dataset(
            {
                "k": (DRAWS, k, {"role": "parameter"}),
                "half_life": (DRAWS, np.log(2) / k, {"role": "expression"}),
            },
            draws,
        ),
        "trajectories": xr.Dataset(
            {
                "x": (CURVE, x, {"role": "state", "observed": 1}),
                "y": (CURVE, dose - x, {"role": "state", "observed": 0}),
            },
            draws | axes,
        ),
        "expected": xr.Dataset({observable: (CURVE, x.copy())}, draws | axes),
        "predictive": xr.Dataset(
            {observable: (("condition", "time", "statistic"), true_x[..., None] + shifts)},
            axes | {"statistic": STATISTICS},
        ),
        "observed_data": xr.Dataset(
            {"value": ("observation", values.ravel())},
            {
                "time": ("observation", np.tile(OBSERVED, len(conditions))),
                "condition": ("observation", np.repeat(conditions, OBSERVED.size)),
                "observable": ("observation", [observable] * values.size),
            },
        ),
        "truth": xr.Dataset(
            {"k": RATE, "x": (CURVE[2:], true_x), "y": (CURVE[2:], dose - true_x)}, axes
        ),
    }
    if chains == 1:
        groups["starts"] = starts_group(k.size)
    if network:
        weights = np.zeros((*k.shape, 5))
        groups["posterior"]["β_weights"] = (*DRAWS, "β_index"), weights, {"role": "weights"}
        groups["trajectories"]["β"] = CURVE, k[..., None, None] * x, {"role": "network"}
        groups["trajectories"]["lambda"] = CURVE, x * (dose - x), {"role": "expression"}
        groups["learned_β"] = learned_group(k)
    return groups


def save(folder, groups, method="ensemble", **attrs):
    defaults = {
        "problem": folder.name,
        "method": method,
        "seed": 1,
        "settings": json.dumps({"solver": {"rtol": 1e-6}, method: {"adam": {"steps": 4000}}}),
        "model": "states:\n  x: 1\n  y: 0\nequations:\n  x: -k * x\n  y: k * x\n",
        "data": "simulated from truth.yaml",
        "origin": "0",
        "dim": 2,
        "engine": "native",
        "cpu": "a test CPU",
        "versions": json.dumps({"udeuq": "0.1.0"}),
        "cpu_seconds": 150.0,
        "failed_predictions": 0,
        "notes": "[]",
        "truth_nll": -47.0,
        "unmatched": "[]",
    }
    write_store(folder / f"{method}.nc", groups, defaults | attrs)
    return folder

"""Chains that a second fit will replace are cut short, and no others are."""

import numpy as np
import pytest
from problems import load

from udeuq.methods.base import Task
from udeuq.methods.hmc import provisional
from udeuq.methods.hmc.fitting import FREE
from udeuq.methods.hmc.settings import PROVISIONAL, Hmc
from udeuq.runtime.runner import Runner

WAVE = """\
states: {x: 0}
parameters: {size: {prior: "normal(0, 1)"}}
equations: {x: 0}
observables: {y: "normal(size * sin(t / 4), 0.3)"}
"""
TIMES = np.arange(1, 61)
Y = np.sin(TIMES / 4) + np.random.default_rng(1).normal(0, 0.3, 60)
TABLE = "time,y\n" + "".join(f"{t},{y}\n" for t, y in zip(TIMES, Y, strict=True))
GOOD, POOR, UNIT = 1.0, 0.0, "chains-0-15.auto-"


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    return load(tmp_path_factory.mktemp("wave"), WAVE, TABLE)._prepared


@pytest.mark.parametrize(
    ("unit", "start", "draw", "ending", "runs", "stopped"),
    [
        (UNIT + PROVISIONAL, POOR, POOR, "budget", ["short"], "superseded"),
        (UNIT + PROVISIONAL, POOR, POOR, "converged", ["short"], "converged"),
        (UNIT + PROVISIONAL, POOR, GOOD, "budget", ["short", "full"], "budget"),
        (UNIT + PROVISIONAL, GOOD, POOR, "budget", ["full"], "budget"),
        (UNIT, POOR, POOR, "budget", ["full"], "budget"),
    ],
)
def test_which_chains_run(
    prepared, tmp_path, monkeypatch, unit, start, draw, ending, runs, stopped
):
    made, checkpoints = [], set()

    def fitter(settings, _):
        def fit(task, _):
            made.append("full" if settings == Hmc() else "short")
            checkpoints.add(task.runner.rename("chains"))
            return {FREE: np.full((2, 8, 1), draw)}, {"attrs": {"hmc": {"stopped": ending}}}

        return fit

    monkeypatch.setattr(provisional, "fitter", fitter)
    fits = {"free": np.full((16, 1), start), "nll": np.zeros(16)}
    task = Task((1, "wave"), None, lambda: fits, Runner(tmp_path / "shard.npz"))
    _, facts = provisional.provisional_fitter(Hmc(), prepared)(task, unit)
    assert (made, facts["attrs"]["hmc"]["stopped"]) == (runs, stopped)
    assert len(checkpoints) == len(runs)

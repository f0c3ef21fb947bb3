"""A longer `udeuq.fit` goes on from a shorter one, and gives the draws of one long fit."""

import os
import time
from dataclasses import replace

import numpy as np
import pytest
import xarray as xr
from problems import DECAY_TABLE, load

import udeuq
from udeuq.api import workspace
from udeuq.inference.hamiltonian import Hamiltonian

KEYS = {"warmup": 40, "progress": False}

pytestmark = pytest.mark.filterwarnings("ignore:case, :UserWarning")


@pytest.fixture
def moves(monkeypatch):
    """Return a list that gains an entry for each iteration of the chains."""
    made, move = [], Hamiltonian.move
    monkeypatch.setattr(Hamiltonian, "move", lambda *args: made.append(1) or move(*args))
    return made


def draws(result):
    return result["unconstrained_posterior"]["free"].values


def unfinished():
    return list(workspace.unfinished_folder().glob("*"))


def test_chains_go_on_as_their_warning_promises(tmp_path, moves):
    problem = load(tmp_path)
    with pytest.warns(UserWarning, match="a rerun goes on from here"):
        udeuq.fit(problem, "hmc", max_draws=10, **KEYS)
    assert len(moves) == 50 and len(unfinished()) == 1
    # The problem's own shards go with it, as when a script ends.
    later = replace(problem, _workspace=workspace.Workspace())
    longer = udeuq.fit(later, "hmc", max_draws=300, **KEYS)
    assert len(moves) == 40 + draws(longer).shape[1]
    assert longer["hmc"].attrs["stopped"] == "converged" and not unfinished()

    moves.clear()
    fresh = replace(problem, _workspace=workspace.Workspace())
    np.testing.assert_array_equal(
        draws(udeuq.fit(fresh, "hmc", max_draws=300, **KEYS)), draws(longer)
    )
    assert len(moves) == 40 + draws(longer).shape[1]


@pytest.mark.long
def test_converged_chains_go_on_too_and_other_data_start_afresh(tmp_path, moves):
    problem = load(tmp_path, methods=None)
    udeuq.fit(problem, starts=16, draws=200, **KEYS)
    longer = udeuq.fit(problem, starts=16, draws=250, **KEYS)
    assert len(moves) == 290
    whole = udeuq.fit(load(tmp_path, methods=None), starts=16, draws=250, **KEYS)
    assert len(moves) == 580
    for group in longer.children:
        xr.testing.assert_equal(longer[group].ds, whole[group].ds)

    moves.clear()
    short = udeuq.fit(problem, "hmc", draws=10, **KEYS)
    other = udeuq.fit(load(tmp_path, table=DECAY_TABLE + "4,0.3\n"), "hmc", draws=10, **KEYS)
    assert len(moves) == 100 and not np.array_equal(draws(short), draws(other))


@pytest.mark.long
def test_an_interrupted_fit_is_set_aside(tmp_path, moves, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("udeuq.api.fitting.write_result", interrupt)
        udeuq.fit(load(tmp_path), "hmc", draws=200, **KEYS)
    udeuq.fit(load(tmp_path), "hmc", draws=210, **KEYS)
    assert len(moves) == 250


def test_kept_work_is_removed_with_its_problem_or_with_age(tmp_path, monkeypatch):
    monkeypatch.setenv("UDEUQ_CACHE", str(tmp_path))
    parent = workspace.cache_folder("shards")
    for name, days in (("killed", 8), ("running", 6)):
        (parent / name).mkdir(parents=True)
        os.utime(parent / name, (time.time() - days * 86_400,) * 2)
    owner = workspace.Workspace()
    owner.shards.mkdir()
    del owner
    assert [x.name for x in parent.iterdir()] == ["running"]

"""The native engine compiles each pass of its solver when that is first called."""

import os
import shutil
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import numpy as np
import pytest
from problems import load, solution

from udeuq.engines.compiler import build
from udeuq.runtime.machine import cache_folder

# From 1 towards 2 at the rate exp(u), which is stiff for a large u.
MODEL = """
states: {x: 1}
parameters: {u: {prior: "normal(0, 1)"}}
equations: {x: "exp(u) * (2 - x)"}
observables: {y: "normal(x, 0.1)"}
"""


@pytest.fixture
def last_state(tmp_path, monkeypatch):
    """The state at t = 1 as a function of u, by a kernel that no other test has loaded."""
    wrapper, compiler = tmp_path / f"c++-{uuid.uuid4().hex}", os.environ.get("CXX", "g++")
    wrapper.write_text(f'#!/bin/sh\nexec {compiler} "$@"\n')
    wrapper.chmod(0o755)
    monkeypatch.setenv("CXX", str(wrapper))
    monkeypatch.setenv("UDEUQ_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(build, "HEADERS", shutil.copytree(build.HEADERS, tmp_path / "headers"))
    solve = solution(load(tmp_path, MODEL, engine="native"), [0, 1])
    return jax.jit(lambda u: solve(u[None])[0][-1, 0])


def libraries():
    return len(list(cache_folder("kernels").glob("*.so")))


def test_only_what_a_solve_needs_is_compiled_and_only_once(last_state):
    assert last_state(0.0) == pytest.approx(2 - np.exp(-1), rel=1e-6)
    assert last_state(20.0) == pytest.approx(2)  # which the explicit method cannot reach
    assert libraries() == 1
    with ThreadPoolExecutor(2) as pool:
        slopes = list(pool.map(jax.jit(jax.grad(last_state)), [0.0, 20.0]))
    assert slopes == pytest.approx([np.exp(-1), 0], abs=1e-5)
    assert libraries() == 2


def test_a_part_that_cannot_be_built_is_explained_and_tried_again(last_state, monkeypatch):
    slope, wrapper = jax.grad(last_state), Path(os.environ["CXX"])
    working = wrapper.read_text()
    wrapper.write_text("#!/bin/sh\nexit 3\n")
    with pytest.raises(RuntimeError, match=r"cannot be built.*status 3.*in CXX"):
        slope(0.0)
    wrapper.write_text(working)

    header = build.HEADERS / "native/solver.h"
    changed = header.stat().st_mtime_ns
    os.utime(header, ns=(0, changed + 10**9))
    with pytest.raises(RuntimeError, match="files changed while it ran"):
        slope(0.0)
    os.utime(header, ns=(0, changed))

    monkeypatch.setenv("CXX", "no-such-compiler")  # a part takes its kernel's
    assert slope(0.0) == pytest.approx(np.exp(-1), abs=1e-5)

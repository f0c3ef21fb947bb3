"""The generated C++ under AddressSanitizer and UndefinedBehaviorSanitizer.

Their runtime must be loaded before Python is, so this file runs itself as a script. It calls the
kernels outside `jit`, where each argument and result is an allocation with guarded ends.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import jax
import numpy as np
import pytest
import test_cheap
import test_cuda
import test_located
from gradients import hamiltonian_of
from problems import load, model_of

from udeuq.config.settings import Solver
from udeuq.engines.cheap.kernel import CheapGradient
from udeuq.engines.choose import choose_engine
from udeuq.engines.compiler import build
from udeuq.engines.forward.engine import forward_engine
from udeuq.engines.forward.normal import PackedEquations
from udeuq.engines.system import System
from udeuq.engines.timeline import DIVERGED, OK
from udeuq.inference.geometry import TrajectoryStart
from udeuq.inference.optimise.normal import Sparsity
from udeuq.model.evaluate import evaluate_vector
from udeuq.runtime.machine import find_compiler

SANITISE = ["-O1", "-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
# A network of the state and a switch. With a large k it is stiff.
SMALL = """\
states: {x: 1, y: 0.5}
parameters: {k: {prior: "lognormal(0, 1)"}}
networks: {f: {inputs: [x], hidden: [3]}}
equations:
  x: where(t < 1, 1, 0) - x
  y: k * (x - y) + f
observables: {y: "normal(y, 0.1)"}
"""
OF_TIME = SMALL.replace("[3]}}", "[3]}, g: {inputs: [t], hidden: [3]}}").replace("+ f", "+ f * g")
WIDE = OF_TIME.replace("[x], hidden: [3]", "[x, y], hidden: [37, 13, 11]")
LOOPED = test_cuda.chain(70, lambda x: "".join(f"-k * sin({i} * {x})" for i in range(2, 12)))
LOOPED += 'parameters: {k: {prior: "lognormal(0, 1)"}}\n'
BOUNDED = test_cuda.SAMPLED.replace("+ c * x^2", "- c * x^2")
STOPS = np.array([0, 0.5, 0.5, 1, 2, 3.0])


def solver_of(folder, text, forward=False):
    """Return a function from the free vector to the states and the status, and the model."""
    model = model_of(folder, text)
    engine = choose_engine(model, Solver(engine="native"))
    engine = forward_engine(engine).engine if forward else engine
    modes = np.tile((STOPS > 1)[:, None] * 1.0, max(len(engine.dynamics.modes), 1))
    if engine.dynamics.triggers:
        modes[:] = 1

    @jax.jit
    def inputs(u):
        values = System(model, engine, model.conditions).values(u)
        return values, engine.with_memory(evaluate_vector(model, model.initial.values(), values))

    return lambda u, *doses: engine.integrate(*inputs(u), STOPS, modes, np.inf, *doses), model


def free_vectors(model):
    """Return more fits than lanes: among them a stiff one, and one of NaN."""
    u = np.random.default_rng(0).normal(0, 0.3, (11, model.dim))
    u[1, 0], u[2] = 14, np.nan
    return u


def solve_and_pull_back(folder, text, fits=None):
    solve, model = solver_of(folder, text)
    u = free_vectors(model) if fits is None else np.array(fits)
    for rows in (u, u[:1], u[1:2]):  # a batch, and single fits
        states, pull_back, status = jax.vjp(jax.vmap(solve), rows, has_aux=True)
        assert status[0] == OK and np.isfinite(pull_back(np.ones_like(states))[0][0]).all()
        assert (status[np.isnan(rows[:, 0])] == DIVERGED).all()


def sensitivities(folder):
    solve, model = solver_of(folder, OF_TIME, forward=True)
    slopes = jax.vmap(jax.jacfwd(lambda u: solve(u)[0]))(free_vectors(model))
    assert np.isfinite(slopes[:2]).all()
    doses = np.ones((len(STOPS), 3)) * (STOPS == 0.5)[:, None]
    dosed = jax.vmap(jax.jacfwd(lambda u: solve(u, u[1] * doses)[0]))(free_vectors(model))
    assert np.isfinite(dosed[:2]).all()
    library = forward_engine(choose_engine(model, Solver())).library
    sparsity = Sparsity(11, np.arange(7), np.arange(7, 11).reshape(2, 2), np.arange(5) % 2)
    equations, ones = PackedEquations(sparsity, library), np.ones(11)
    slopes, curvature, gradient = equations.square(*map(np.ones, [(9, 2, 5), (2, 2, 5), (2, 5)]))
    assert (gradient[:7] == 10).all()
    pulled = equations.pull(slopes, np.ones(10)) + equations.multiply(curvature, ones)
    assert np.isfinite(equations.solver(curvature, ones, ones < 0)(pulled)).all()


def trajectories(folder, text, table):
    keys = {"solver": {"method": "explicit"}, "data": {"irregular": True}}
    problem = load(folder, text, table, engine="diffrax", **keys)
    cheap, u = CheapGradient(problem._system, problem._observations), free_vectors(problem)
    u[1, 0], u[3, 0] = 6, 30  # which take substeps, and overflow
    cheap.threads = lambda *_: (2, 2)
    geometry = hamiltonian_of(problem).first_geometry(u[4:])
    start = TrajectoryStart(u, 0 * u, 1e-9, 1.0, 3)
    assert np.isfinite(cheap.flow(geometry, len(u))(2, start).position[0]).all()
    assert np.isfinite(cheap.arguments(0, geometry, start)[0, :, 0]).all()


def planted_fault(folder):
    """Solve with a copy of the headers that writes each stop's states one row too far."""
    build.HEADERS = shutil.copytree(build.HEADERS, folder / "headers")
    solver = build.HEADERS / "native/solver.h"
    solver.write_text(solver.read_text().replace("states[row * N + i]", "states[row * N + N + i]"))
    solve, _ = solver_of(folder, test_cuda.chain(1, lambda x: f"-{x}"))
    solve(np.zeros(0))[0].block_until_ready()


CASES = {
    "both_methods": lambda x: solve_and_pull_back(x, SMALL),
    "wide": lambda x: solve_and_pull_back(x, WIDE),
    "looped": lambda x: solve_and_pull_back(x, LOOPED, [[0.0], [9.0], [np.nan]]),
    "located": lambda x: solve_and_pull_back(
        x,
        test_located.only(test_located.FEW),
        [*test_located.CASES, test_located.ZENO, test_located.PADDING],
    ),
    "sensitivities": sensitivities,
    "cheap": lambda x: trajectories(x, BOUNDED, test_cuda.TABLE),
    "cheap_experiments": lambda x: trajectories(
        x, test_cheap.EXPERIMENTS, test_cheap.EXPERIMENTS_TABLE
    ),
    "cheap_subjects": lambda x: trajectories(x, test_cuda.SUBJECTS, test_cuda.SUBJECTS_TABLE),
    "planted_fault": planted_fault,
}


def run_sanitised(*cases):
    def runtime(name):
        command = [*find_compiler(), f"-print-file-name={name}"]
        return subprocess.check_output(command, text=True).strip()

    if not find_compiler() or not Path(runtime("libasan.so")).is_absolute():
        pytest.skip("needs a compiler with libasan")
    settings = {
        # The sanitiser can only pass C++ exceptions on if their library is loaded with it.
        "LD_PRELOAD": f"{runtime('libasan.so')} {runtime('libstdc++.so')}",
        "ASAN_OPTIONS": "detect_leaks=0:malloc_context_size=0",
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    command = [sys.executable, __file__, *cases]
    return subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)


@pytest.mark.long
def test_both_methods_are_clean_and_a_planted_overflow_is_caught():
    done = run_sanitised("both_methods", "planted_fault")
    assert done.stdout.split() == ["both_methods"], done.stderr
    assert "AddressSanitizer: heap-buffer-overflow" in done.stderr
    assert "WRITE of size 8" in done.stderr


@pytest.mark.long
@pytest.mark.parametrize("case", [x for x in CASES if x not in ("both_methods", "planted_fault")])
def test_the_other_kernels_are_clean(case):
    done = run_sanitised(case)
    assert (done.returncode, done.stdout.split()) == (0, [case]), done.stderr


if __name__ == "__main__":
    del os.environ["LD_PRELOAD"]  # the compiler need not run under it
    jax.config.update("jax_enable_x64", True)
    build.FLAGS += SANITISE
    for name in sys.argv[1:]:
        with tempfile.TemporaryDirectory() as scratch:
            CASES[name](Path(scratch))
        print(name, flush=True)

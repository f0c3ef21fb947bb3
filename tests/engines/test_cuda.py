"""The cuda engine against the native one: built for the host, and for a GPU if there is one."""

import shlex
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from problems import load

import udeuq
from udeuq.engines.cheap.kernel import CheapGradient
from udeuq.engines.compiler.ffi import kernel_source
from udeuq.engines.cuda import choose, engine
from udeuq.engines.cuda.build import HOST, build_for, device_source
from udeuq.engines.cuda.scope import FEWEST_CHAINS
from udeuq.engines.native.codegen import generate
from udeuq.engines.native.engine import HANDLERS
from udeuq.engines.timeline import DIVERGED, OK, TOO_MANY_STEPS
from udeuq.errors import InputError
from udeuq.inference.geometry import TrajectoryStart
from udeuq.inference.hamiltonian import hamiltonian
from udeuq.problem.build import build_target
from udeuq.runtime.gpu import find_nvcc

# It has a switch, an event, both kinds of network, a table, and a rate that can make it stiff.
MODEL = """\
states: {x: x0, y: 0.5}
parameters:
  k: {prior: "lognormal(0, 1)"}
  x0: {prior: "lognormal(0, 1)"}
  T: {prior: "lognormal(0, 1)"}
  c: {prior: "lognormal(0, 1)"}
networks:
  f: {inputs: [t], hidden: [2]}
  g: {inputs: [x], hidden: [2]}
functions:
  s: {kind: spline, inputs: [t], size: 5}
equations:
  x: where(t < T, 1, 0) - x + 0.1 * f + 0.1 * s + c * x^2
  y: k * (x - y) + 0.1 * g + 0.1 * lgamma(1 + y^2)
events:
  - {at: 1.5, set: {x: x + 1}}
observables:
  y: normal(y, 0.1)
"""
# The cheap gradient takes no switch at an estimated time.
SAMPLED = MODEL.replace("t < T", "t < 0.8").replace("normal(y,", "normal(T * y,")
# Subjects, a truncated prior, whose quantiles need `op_ndtri`, and a delay.
SUBJECTS = """\
states: {y: 10 / V}
parameters:
  mu: {prior: "normal(-1, 1)"}
  k: {per: condition, prior: "lognormal(mu, 0.3)"}
  V: {per: condition, prior: "normal(2 + k, 0.5)", bounds: [2, inf]}
equations:
  y: -k * y
observables:
  level: normal(delayed(y, gamma(2, 0.5)), 0.5)
"""
SUBJECTS_TABLE = "condition,time,level\na,1,4\na,3,2\nb,2,3\nb,4,1\n"
TABLE = "time,y\n0.5,0.7\n1,0.8\n2,1.1\n3,0.6\n"
SOLVER = {"rtol": 1e-9, "atol": 1e-11, "max_steps": 3000}
# Room for 30,000 steps: 1,600 fits then go in two parts, and outrun their tapes.
SHORT_TAPE = "#define TAPE_BYTES (30000 * ENTRY<Model> * 8)\n#define LEAST_STEPS 20\n"
PLAIN, STIFF, BLOWS_UP, PADDING = range(4)

needs_nvcc = pytest.mark.skipif(not find_nvcc(), reason="needs nvcc")
needs_gpu = pytest.mark.skipif(not (find_nvcc() and choose.find_gpu()), reason="needs a GPU, nvcc")


@pytest.fixture(scope="module")
def problem(tmp_path_factory):
    return load(tmp_path_factory.mktemp("cuda"), MODEL, TABLE, engine="cuda", solver=SOLVER)


@pytest.fixture(scope="module")
def sampled(tmp_path_factory):
    return load(tmp_path_factory.mktemp("sampled"), SAMPLED, TABLE, engine="cuda")


@pytest.fixture(params=[HOST, pytest.param("gpu", marks=needs_gpu)])
def device(request, monkeypatch):
    monkeypatch.setattr(engine, "device_source", lambda *x: SHORT_TAPE + device_source(*x))
    if request.param == HOST:
        monkeypatch.setattr(choose, "find_gpu", lambda: (jax.devices("cpu")[0], HOST))
    return choose.find_gpu()[0]


def points(problem, count=7):
    u = 0.3 * np.random.default_rng(0).normal(size=(count, problem.dim))
    u[:, 3] -= 4
    u[STIFF, 0], u[BLOWS_UP, 3], u[PADDING] = 12, 4, np.nan
    return u


def asking(problem, **solver):
    old = problem._system.engine
    asked = replace(old, solver=old.solver.model_copy(update=solver))
    return replace(problem._system, engine=asked)


def moved(problem, **solver):
    system, _ = choose.to_gpu(asking(problem, **solver))
    assert system.engine.name == "cuda"
    return system


def gradients(problem, system):
    target = build_target(system, problem._observations)

    def total(u):
        terms, status = target.pointwise(u)
        return terms.sum(), status

    return jax.jit(jax.vmap(jax.value_and_grad(total, has_aux=True)))


def test_values_statuses_and_gradients(problem, device):
    u = points(problem)
    (values, statuses), slopes = jax.device_get(gradients(problem, problem._system)(u))
    direction = 1e-4 * np.random.default_rng(1).normal(size=problem.dim)
    with engine.running_on(device):
        function = gradients(problem, moved(problem))
        (value, status), slope = jax.device_get(function(u))
        ahead, behind = (np.asarray(function(u + x)[0][0]) for x in (direction, -direction))
        backwards = np.asarray(function(u[::-1])[1])
        crowd, places = np.full((1600, problem.dim), np.nan), 250 * np.arange(len(u))
        crowd[places] = u
        crowded = np.asarray(function(crowd)[1])[places]
    good = np.asarray(statuses) == OK
    assert list(statuses[:4]) == [OK, OK, DIVERGED, DIVERGED]
    np.testing.assert_array_equal(status, statuses)
    np.testing.assert_allclose(value, values, rtol=1e-8)
    for found in (slope, crowded):
        np.testing.assert_allclose(found[good], slopes[good], rtol=1e-6, atol=1e-7)
        assert np.isnan(found[~good]).any(axis=1).all()
    np.testing.assert_allclose(slope[good] @ direction, (ahead - behind)[good] / 2, rtol=1e-4)
    np.testing.assert_array_equal(backwards[::-1], slope)  # no fit depends on its neighbours


def test_a_stiff_fit_runs_out_of_explicit_steps(problem, device):
    with jax.default_device(device):
        target = build_target(moved(problem, method="explicit"), problem._observations)
        terms, status = jax.jit(jax.vmap(target.pointwise))(points(problem))
    assert (status[PLAIN], status[STIFF]) == (OK, TOO_MANY_STEPS)
    assert jnp.isnan(terms[STIFF]).all()


def test_trajectories(sampled, device):
    u = np.abs(points(sampled, FEWEST_CHAINS)) * -0.5
    u[:4], u[:, 3] = u[4:8], -4
    u[STIFF, 0] = 6  # which cuts its steps, and so needs more memory than the others
    assert_trajectories_match_the_cpu(sampled, u)


def test_trajectories_with_subjects_and_a_delay(tmp_path, device):
    own = load(tmp_path, SUBJECTS, SUBJECTS_TABLE, engine="cuda")
    assert_trajectories_match_the_cpu(
        own, 0.3 * np.random.default_rng(0).normal(size=(256, own.dim))
    )


def assert_trajectories_match_the_cpu(problem, u):
    system, rows = problem._system, problem._observations
    geometry = hamiltonian(build_target(system, rows)).first_geometry(u[:16])
    start, cheap = TrajectoryStart(u, 0 * u, 1e-3, 1.0, 10), CheapGradient(system, rows)
    found = cheap.flow(geometry, len(u))(6, start)
    cheap.system = asking(problem, engine="native")
    expected = cheap.flow(geometry, len(u))(6, start)
    assert not np.array_equal(found.momentum, expected.momentum)  # two kernels have run
    np.testing.assert_array_equal(found.taken, expected.taken)
    np.testing.assert_allclose(found.position, expected.position, atol=1e-5)
    misses = np.linalg.norm(found.momentum - expected.momentum, axis=1)
    assert (misses < 1e-3 * np.linalg.norm(expected.momentum, axis=1)).all()


@needs_nvcc
def test_nvcc_compiles_both_kernels(sampled, monkeypatch):
    monkeypatch.setenv("NVCC", shlex.join([*find_nvcc(), "-Xcicc=-O1", "-Xptxas=-O0"]))  # quicker
    system = sampled._system
    kernel = generate(system.model, system.engine.dynamics, for_gpu=True)
    solver = "#define GPU\n#define SMALL 0\n" + kernel_source(
        "cuda/handlers.h", kernel.source, HANDLERS
    )
    generated = CheapGradient(system, sampled._observations).program.source
    cheap = device_source(generated + '#include "cuda/trajectories.h"\n', system.model)
    for source in (solver, cheap):
        assert b"sm_80" in build_for("8.0", source).read_bytes()


@needs_nvcc
@pytest.mark.long
def test_nvcc_compiles_subjects_and_a_delay(tmp_path):
    problem = load(tmp_path, SUBJECTS, SUBJECTS_TABLE)
    generated = CheapGradient(problem._system, problem._observations).program.source
    source = device_source(generated + '#include "cuda/trajectories.h"\n', problem._system.model)
    assert b"sm_80" in build_for("8.0", source).read_bytes()


@pytest.mark.parametrize(
    ("found", "remedy"), [(None, "shard_gres"), ((object(), "9.0"), "name its nvcc in NVCC")]
)
def test_without_a_gpu_or_nvcc_it_says_what_is_missing(problem, monkeypatch, found, remedy):
    monkeypatch.setattr(choose, "find_gpu", lambda: found)
    monkeypatch.setenv("NVCC", "no-such-nvcc")
    with pytest.raises(InputError, match=f"{remedy}.*solver.engine to auto"):
        choose.to_gpu(problem._system)


@pytest.mark.long
def test_a_fit_from_python_follows_the_engine_given_to_load(problem, monkeypatch):
    monkeypatch.setattr(choose, "find_gpu", lambda: None)
    with pytest.raises(InputError, match="JAX sees no NVIDIA GPU"):
        udeuq.fit(problem, "ensemble", starts=16, progress=False)


def chain(states, rate):
    names = [f"y{i}" for i in range(states)]
    return (
        f"states: {{{', '.join(f'{x}: 1' for x in names)}}}\nequations:\n"
        + "".join(f"  {x}: {rate(x)}\n" for x in names)
        + "observables:\n  y: normal(y0, 1)\n"
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (chain(65, lambda x: f"-{x}"), "more than 64 states"),
        (chain(1, lambda x: f"where({x} > 0.5, -1, -{x})"), "located events.*involves a state"),
        (chain(1, lambda x: f"-{x}") + "events:\n  - {when: y0 < 0.5, set: {y0: 1}}\n", "`when`"),
        (chain(60, lambda x: "+".join(f"sin({i} * {x})" for i in range(2, 12))), "operations"),
    ],
    ids=["states", "surface", "event", "looped"],
)
def test_a_model_that_it_cannot_solve_is_refused_at_once(tmp_path, text, cause):
    with pytest.raises(InputError, match=f"{cause}.*Set solver.engine to auto"):
        load(tmp_path, text, TABLE, engine="cuda")

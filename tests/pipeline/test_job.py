"""A job's process, when its work goes wrong or is told to stop."""

import numpy as np
import pytest
from runs import execute, write_project

from udeuq.pipeline.config import load_config
from udeuq.pipeline.schedule import RunSchedule
from udeuq.runtime.placement import Placement
from udeuq.runtime.state import state_of
from udeuq.runtime.units import read_shard
from udeuq.runtime.work import Cost, Rule, Work

ACTIONS = """\
import ctypes, os, resource, signal, threading, time
from udeuq.errors import InputError, StoppedError
from udeuq.runtime import signals
from udeuq.runtime.files import atomic
from udeuq.runtime.units import publish

def freeze():
    # Get SIGTERM, and stay in a call during which Python runs no handler.
    signals.GRACE = 0.1
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGTERM)).start()
    mutex = ctypes.create_string_buffer(256)
    for _ in range(2):
        ctypes.CDLL(None).pthread_mutex_lock(mutex)

def compile_for_ever(job):
    with atomic(job.work.output) as scratch:
        scratch.touch()
        freeze()

def step_for_ever(job):
    from udeuq.inference.target import Run
    from udeuq.runtime.runner import Runner
    run = Run(0, lambda x, _: x + 1 if x < 3 else freeze(), lambda x: x / 9)
    Runner.of(job).together("chain", run)

def fill_disk(job):
    import numpy as np, xarray as xr
    from udeuq.runtime.stores import add_group, write_store
    resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))
    with atomic(job.work.output.with_name("hmc.nc")) as store:
        write_store(store, {"a": xr.Dataset({"x": ("i", np.ones(10))})}, {})
        add_group(store, "b", xr.Dataset({"x": ("j", np.ones(1000))}))

def tell_platforms(job):
    publish(job.work.output, {}, {"platforms": os.environ.get("JAX_PLATFORMS")})

def tell_setup(job):
    import jax
    from jax._src import compilation_cache
    from udeuq.runtime.jax_setup import configure_jax
    configure_jax()
    jax.jit(lambda x: x + 1)(1)
    publish(job.work.output, {}, {"cache": type(compilation_cache._cache).__name__})

def compute_unconfigured(job):
    import jax
    publish(job.work.output, {"x": jax.numpy.ones(1)}, {})

def keep_the_leader_waiting(job):
    job.progress("some words")
    for _ in range(6000 * job.world.rank):
        if "MPI ranks; some words" in job.work.log.read_text():
            break
        time.sleep(0.01)
    job.world.allgather(None)

def succeed(job):
    publish(job.work.output, {}, {})

def crash(job):
    raise RuntimeError("planted")

def refuse(job):
    raise InputError("planted")

def stop(job):
    job.signals.stop = True
    raise StoppedError
"""


def shard(folder, unit, action, *needed, **fields):
    place = {"name": "decay", "kind": "toy", "identity": "0", "unit": unit}
    inputs = tuple(x.output for x in needed)
    return Work(Rule("toy", f"actions:{action}"), folder / "results", place, inputs, **fields)


def run(folder, *works, ranks=1):
    config = load_config(write_project(folder, {"actions.py": ACTIONS}).config)
    document, last = config.document, works[-1].output
    batches = {last: [x.output for x in works]}
    schedule = RunSchedule(
        document.path, document.text, config.results, Placement(), [*works], batches
    )
    schedule.write(folder / "schedule.json")
    arguments = "schedule.json", last, f"--ranks={ranks}"
    return execute("python", "-m", "udeuq.pipeline.job", *arguments, cwd=folder)


@pytest.mark.parametrize(
    ("action", "status", "sibling"),
    [("crash", 1, "done"), ("refuse", 2, "done"), ("stop", 1, "missing")],
)
def test_a_failure_holds_up_only_the_work_that_needs_it(tmp_path, action, status, sibling):
    failing = shard(tmp_path, "failing", action)
    child = shard(tmp_path, "child", "succeed", failing)
    works = [failing, child, shard(tmp_path, "grandchild", "succeed", child)]
    works.append(shard(tmp_path, "sibling", "succeed"))
    done = run(tmp_path, *works)
    assert done.returncode == status, done.stderr
    assert [state_of(x)[0] for x in works] == ["failed", "missing", "missing", sibling]


def test_a_job_that_is_deaf_is_ended_and_leaves_no_half_written_file(tmp_path):
    assert run(tmp_path, work := shard(tmp_path, "deaf", "compile_for_ever")).returncode == 1
    assert state_of(work)[1].startswith("stopped by a signal")
    assert [x.name for x in work.output.parent.iterdir()] == [".work"]


def test_a_step_that_does_not_end_loses_none_of_the_steps_before_it(tmp_path):
    assert run(tmp_path, work := shard(tmp_path, "deaf", "step_for_ever")).returncode == 1
    assert state_of(work)[1].startswith("stopped by a signal")
    assert np.load(work.output.parent / ".work/chain.checkpoint")["0"] == 3


def test_the_first_rank_speaks_for_all_even_while_it_waits_for_them(tmp_path, monkeypatch):
    monkeypatch.setenv("TEST_BEAT_SECONDS", "0.05")
    done = run(tmp_path, shard(tmp_path, "fit", "keep_the_leader_waiting"), ranks=2)
    assert done.returncode == 0, done.stderr
    assert " s): waiting for the MPI ranks; some words" in done.stderr


def test_a_store_that_cannot_be_written_is_named(tmp_path):
    done = run(tmp_path, work := shard(tmp_path, "full", "fill_disk"))
    assert done.returncode == 1  # HDF5 would crash if it saw the failure
    assert f"(File too large), so {work.output.parent}/hmc.nc cannot be written" in done.stderr
    assert [x.name for x in work.output.parent.iterdir()] == [".work"]


@pytest.mark.parametrize(("gpu", "platforms"), [(False, "cpu"), (True, None)])
def test_only_a_job_that_was_planned_for_a_gpu_sees_one(tmp_path, monkeypatch, gpu, platforms):
    monkeypatch.delenv("JAX_PLATFORMS", raising=False)
    run(tmp_path, work := shard(tmp_path, "fit", "tell_platforms", cost=Cost(gpu=gpu)))
    assert read_shard(work.output)[1]["platforms"] == platforms


def test_a_job_writes_jaxs_cache_atomically(tmp_path):
    assert run(tmp_path, work := shard(tmp_path, "fit", "tell_setup")).returncode == 0
    assert read_shard(work.output)[1]["cache"] == "AtomicCache"


def test_the_tests_notice_a_job_that_uses_jax_before_configuring_it(tmp_path):
    done = run(tmp_path, shard(tmp_path, "fit", "compute_unconfigured"))
    assert done.returncode != 0
    assert "before configure_jax" in done.stderr

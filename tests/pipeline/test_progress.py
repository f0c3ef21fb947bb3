"""What a job says of itself while it runs, on a made-up clock or with a short beat."""

import ctypes
import importlib.util
import logging
import math
import queue
import re
import threading
from itertools import count

import numpy as np
import pytest
from plans import plan
from runs import write_project

from udeuq.api.progress import FitDisplay
from udeuq.evaluation.convergence import Convergence
from udeuq.inference.target import Run
from udeuq.methods.hmc.settings import Hmc
from udeuq.methods.hmc.standing import ChainStanding
from udeuq.pipeline import heartbeat, job
from udeuq.pipeline.config import load_config
from udeuq.pipeline.status import status_lines
from udeuq.runtime.placement import Placement
from udeuq.runtime.progress import Progress
from udeuq.runtime.state import last_standing, record
from udeuq.runtime.units import locked

PATIENCE = 60  # seconds; it only keeps a broken test from hanging


def standings(news):
    """What is read after each piece of news, when they come 15 seconds apart."""
    progress = Progress("job", clock=count(0, 15).__next__)
    return [progress(x) or progress.standing() for x in news]


def test_the_time_left_is_told_only_while_the_pace_is_steady():
    assert standings([0.1, 0.2, 0.3, 0.31, 0.31]) == [
        *("10% done", "20% done", "30% done, about 105 s left", "31% done", "31% done")
    ]


def test_a_share_never_falls_and_unfinished_work_is_never_done():
    shares = np.random.default_rng(0).beta(0.3, 0.3, (200, 8)).clip(0.001, 1 - 1e-9)
    for lines in map(standings, [*shares, np.linspace(0.9, 0.9999, 50)]):
        shown = [int(x.partition("%")[0]) for x in lines]
        assert shown == sorted(shown) and shown[-1] < 100
        assert not any(re.search(r"about \d s", x) for x in lines)


def test_chains_show_their_length_and_their_diagnostics_against_the_goals():
    group, settings = range(16), Hmc()
    standing = ChainStanding(settings, [group])
    run = standing.watched(group, Run(0, None, lambda _: 0.5, draws=lambda x: x - settings.warmup))

    def after(iterations):
        assert run.progress(iterations) == 0.5
        return str(standing)

    assert after(120) == "warm-up, 120 of 300 iterations"
    assert after(350) == "50 draws per chain; R-hat is first checked at 200"
    standing.judged(200, Convergence(1.01004, 950, 399.9))
    assert after(530) == (
        "230 draws per chain; at 200, worst R-hat 1.011 (goal 1.01 or less) and effective size "
        "399 (goal 400 or more)"
    )
    assert after(400).startswith("230 draws")  # as when an older checkpoint is read
    standing.judged(240, Convergence(math.inf, math.nan, math.nan))
    assert "R-hat undefined" in str(standing)


@pytest.mark.parametrize("module", heartbeat.ACTIVITIES)
def test_every_module_with_an_activity_exists(module):
    assert importlib.util.find_spec(module)


@pytest.fixture
def lines(monkeypatch):
    """A queue of the log's lines, with a beat as short as can be."""
    monkeypatch.setattr(heartbeat, "BEAT_SECONDS", 0.001)
    found, handler = queue.SimpleQueue(), logging.Handler()
    handler.emit = lambda x: found.put(x.getMessage())
    logger = logging.Logger("job")
    logger.addHandler(handler)
    monkeypatch.setattr(job, "log", logger)
    return found


def test_a_job_speaks_from_inside_one_native_call_and_status_repeats_it(tmp_path, lines):
    config = load_config(write_project(tmp_path).config)
    (work,), libc, heard = plan(config, "shard"), ctypes.CDLL(None), []
    semaphore, progress = ctypes.create_string_buffer(64), Progress(work.title)
    libc.sem_init(semaphore, 0, 0)

    def listen():
        try:
            while "compiling" not in (line := lines.get(timeout=PATIENCE)):
                pass
            while "compiling" not in last_standing(work):
                lines.get(timeout=PATIENCE)
            heard.extend([line, *status_lines(config, Placement())])
        finally:
            libc.sem_post(semaphore)

    progress(0.25)
    compiler = {"__name__": "udeuq.engines.compiler.build", "wait": libc.sem_wait, "x": semaphore}
    with locked(work.output), job._heartbeat(work, progress):
        threading.Thread(target=listen).start()
        exec("wait(x)", compiler)
    said = rf"{work.title} \(\d+ s\): compiling the model; 25% done"
    assert re.fullmatch(said, heard[0])
    assert re.fullmatch(rf"{work.title} \(\d+ s\): .*; 25% done", heard[-1])
    assert not last_standing(work)


def test_a_launcher_speaks_until_its_first_rank_does(tmp_path, lines, monkeypatch):
    (work,) = plan(load_config(write_project(tmp_path).config), "shard")
    looks, look = queue.SimpleQueue(), job.last_attempt
    monkeypatch.setattr(job, "last_attempt", lambda log: looks.put(x := look(log)) or x)

    def launch(*_):
        assert lines.get(timeout=PATIENCE).startswith(work.title)
        record(work, "running")
        while looks.get(timeout=PATIENCE).state != "running":
            pass
        said = lines.qsize()
        for _ in range(5):
            looks.get(timeout=PATIENCE)
        assert lines.qsize() == said
        return 0, False

    monkeypatch.setattr(job, "launch", launch)
    assert job._launch(work, "mpiexec", 2) == 0


def test_a_call_prints_a_jobs_lines_where_there_is_no_terminal(monkeypatch):
    monkeypatch.setattr(heartbeat, "BEAT_SECONDS", 0.001)
    printed = queue.SimpleQueue()
    monkeypatch.setattr("builtins.print", lambda x, **_: printed.put(x))
    with FitDisplay() as display:
        first, _ = display.stage("flu, ensemble", 2)
        first(0.5)
        while not printed.get(timeout=PATIENCE).endswith("25% done"):
            pass
        display.stage("flu, hmc")[0]("40 draws")
        while not re.fullmatch(r"flu, hmc .*; 40 draws", printed.get(timeout=PATIENCE)):
            pass

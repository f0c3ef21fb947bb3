"""A line every few seconds that says what a job is doing, so that none is ever silent.

A thread of its own speaks, so the line also comes during a compilation or one long solve. It reads
the other threads' stacks, so no step has to announce itself.
"""

import re
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from udeuq.runtime.progress import Progress, in_units

BEAT_SECONDS = 15.0

# What a thread is doing while it is in a module or package. The innermost call that is listed
# counts, under the longest name.
ACTIVITIES = {
    "importlib._bootstrap": "loading libraries",
    "filelock": "waiting for another job",
    "jax._src.compiler": "compiling",
    "jax._src.interpreters.mlir": "compiling",
    "jax._src.interpreters.partial_eval": "compiling",
    "matplotlib": "drawing figures",
    "udeuq.analyses": "analysing the fits",
    "udeuq.analyses.calibration": "calibrating",
    "udeuq.analyses.embed": "embedding the fits",
    "udeuq.analyses.forecast": "forecasting",
    "udeuq.analyses.formulas": "searching for formulas",
    "udeuq.analyses.profile": "profiling",
    "udeuq.analyses.scenarios": "solving the scenarios",
    "udeuq.engines.compiler": "compiling the model",
    "udeuq.engines.particles": "running the particle filter",
    "udeuq.methods": "fitting",
    "udeuq.methods.fitting": "preparing",
    "udeuq.methods.hmc": "sampling",
    "udeuq.methods.initial": "finding starting points",
    "udeuq.methods.nuts": "sampling",
    "udeuq.methods.tempering": "sampling",
    "udeuq.problem.checks": "checking the solver",
    "udeuq.problem.prepared": "preparing the problem",
    "udeuq.regression": "fitting and scoring the regression",
    "udeuq.report": "writing tables and figures",
    "udeuq.report.write": "writing the report",
    "udeuq.results": "summarising the draws",
    "udeuq.results.convergence": "checking convergence",
    "udeuq.results.residuals": "checking the residuals",
    "udeuq.results.store": "solving the model at the draws",
    "udeuq.runtime.mpi": "waiting for the MPI ranks",
}


@contextmanager
def beating(beat: Callable[[], None]) -> Iterator[None]:
    """Call `beat` from another thread every BEAT_SECONDS, and never after the block has ended."""
    ended = threading.Event()

    def repeat() -> None:
        while not ended.wait(BEAT_SECONDS):
            beat()

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


def heartbeat_line(progress: Progress, began: float) -> str:
    """Return the work's name, its time since `began`, what it is doing and how far it is."""
    news = "; ".join(filter(None, (activity(), progress.standing())))
    return f"{short_title(progress.label)} ({in_units(time.monotonic() - began)}): {news}"


def short_title(title: str) -> str:
    """Return a work's title without the lengths and limits that end a chain's name."""
    return re.sub(r"(, chains?-[\d-]+)\.[^,]*$", r"\1", title)


def activity() -> str:
    """Return what the other threads are doing. The newest goes first: the others wait for it."""
    frames = sys._current_frames()
    for thread in reversed(threading.enumerate()):
        if thread is threading.current_thread() or thread.ident not in frames:
            continue
        for frame, _ in traceback.walk_stack(frames[thread.ident]):
            module = str(frame.f_globals.get("__name__"))
            while module and module not in ACTIVITIES:
                module = module.rpartition(".")[0]
            if module:
                return ACTIVITIES[module]
    return "working"

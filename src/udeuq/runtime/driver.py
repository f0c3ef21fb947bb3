"""Running resumable work to its end, with checkpoints."""

import logging
import time
from collections.abc import Callable
from typing import Any

from udeuq.errors import StoppedError
from udeuq.inference.target import Ranks, Run
from udeuq.runtime.checkpoints import Checkpoint
from udeuq.runtime.signals import Signals

SLICE_SECONDS = 1.0
MOST_GROWTH, MOST_STEPS = 4, 10**5  # from one slice to the next, and in any slice

log = logging.getLogger("udeuq")


class Stopwatch:
    """A clock of this process's CPU time. Each lap gives the time since the last."""

    def __init__(self) -> None:
        self.read = time.process_time()

    def lap(self) -> float:
        before, self.read = self.read, time.process_time()
        return self.read - before


class Driver:
    """A loop that advances a run about a second at a time. `ranks` are those that share the run."""

    def __init__(self, signals: Signals, ranks: Ranks, stopwatch: Stopwatch | None = None) -> None:
        self.signals, self.ranks, self.stopwatch = signals, ranks, stopwatch or Stopwatch()

    def drive(
        self, run: Run, checkpoint: Checkpoint, report: Callable[[float], None], quiet: bool = False
    ) -> tuple[Any, float]:
        """Return the run's final state, and its CPU time over all ranks and all attempts."""
        leader = self.ranks.rank == 0
        # One rank reads for all: on a network file system, they might see different files.
        saved = self.ranks.allgather(checkpoint.load(run) if leader else None)[0]
        state, seconds = saved or (run.initial, 0.0)
        if leader and saved and not quiet:
            log.info("Resuming %s from %s", checkpoint.path.stem, _position(run, state))

        def save() -> None:
            if leader:
                checkpoint.save(state, seconds, run.draws(state) if run.draws else 0)

        budget, share = 1, run.progress(state)
        with self.signals.unsaved(save):
            while share < 1:
                began, phase = time.monotonic(), run.phase(state)
                state = run.advance(state, budget)
                share = run.progress(state)
                report(share)
                pace = SLICE_SECONDS / max(time.monotonic() - began, 1e-6)
                asked, self.signals.save = self.signals.save, False
                news = (pace, self.stopwatch.lap(), asked, self.signals.stop)
                paces, laps, saves, stops = zip(*self.ranks.allgather(news), strict=True)
                # The end of a phase cuts a slice short, and the next one's steps may cost far more.
                growth = min(*paces, MOST_GROWTH) * (run.phase(state) == phase)
                budget = max(1, min(int(budget * growth), MOST_STEPS))
                seconds += sum(laps)
                if share == 1 or any(saves + stops) or checkpoint.due():
                    save()
                if any(stops) and share < 1:
                    self.ranks.allgather(None)  # a rank that left now would end the writer
                    raise StoppedError
        return state, seconds


def _position(run: Run, state: Any) -> str:
    """Return how far a state is. A run that has reached its end may be one of ever longer ones."""
    share = run.progress(state)
    return f"{run.draws(state):,} draws" if run.draws and share >= 1 else f"{share:.0%}"

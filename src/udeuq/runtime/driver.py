"""Running resumable work to its end, with visible progress."""

import logging
import time
from collections.abc import Callable
from typing import Any

from udeuq.inference.target import Ranks, Run

SLICE_SECONDS = 1.0
REPORT_SECONDS = 15.0

log = logging.getLogger("udeuq")


class Progress:
    """Now and then, a line that says how far a job is."""

    def __init__(self, label: str, quiet: bool = False) -> None:
        self.label, self.quiet = label, quiet
        self.last = time.monotonic()
        self.first: tuple[float, float] | None = None

    def __call__(self, share: float) -> None:
        now = time.monotonic()
        self.first = self.first or (now, share)
        if self.quiet or now - self.last < REPORT_SECONDS or share <= self.first[1]:
            return
        self.last = now
        left = (1 - share) * (now - self.first[0]) / (share - self.first[1])
        wait = f"{left:.0f} s" if left < 120 else f"{left / 60:.0f} min"
        log.info("%s: %.0f%% done, about %s left", self.label, 100 * share, wait)


def drive(run: Run, report: Callable[[float], None], ranks: Ranks | None = None) -> Any:
    """`ranks` are those that advance this run together, and so must slice it alike."""
    state, budget = run.initial, 1
    share = run.progress(state)
    while share < 1:
        began = time.monotonic()
        state = run.advance(state, budget)
        share = run.progress(state)
        report(share)
        pace = SLICE_SECONDS / max(time.monotonic() - began, 1e-6)
        budget = max(1, min(int(budget * min(pace, 4)), 100_000))
        budget = ranks.allgather(budget)[0] if ranks else budget
    return state

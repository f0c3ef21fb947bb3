"""How far a piece of work is, in words that never go back and promise only what is known."""

import math
import time
from collections.abc import Callable
from typing import Self

# A callback that takes the share that is done; or words, where the work's end is not known.
Report = Callable[[float | str], None]

STEADY = 0.2  # the most by which two successive paces differ, if they are to foretell the end
SHORTEST_FORECAST = 10.0  # seconds


class Progress:
    """A `Report` that keeps the latest news, for another thread to read."""

    def __init__(self, label: str = "", clock: Callable[[], float] = time.monotonic) -> None:
        self.clock = clock
        self.begin(label)

    def begin(self, label: str) -> Self:
        """Start afresh, on the work that is called `label`."""
        self.label, self.share, self.words = label, 0.0, ""
        self._readings: list[tuple[float, float]] = []  # of the clock and the share
        return self

    def __call__(self, news: float | str) -> None:
        if isinstance(news, str):
            self.words = news
        else:
            self.share, self.words = max(self.share, news), ""

    def standing(self) -> str:
        """Return the latest words or share, and the time left if its last readings foretell it."""
        share = self.share
        if self.words or not 0 < share < 1:
            return self.words
        self._readings = [*self._readings[-2:], (self.clock(), share)]
        left = _time_left(self._readings)
        return f"{math.floor(100 * share)}% done" + f", about {in_units(left)} left" * bool(left)


def _time_left(readings: list[tuple[float, float]]) -> float:
    """Return the seconds to the end, or 0 unless three readings show a steady pace."""
    if len(readings) < 3:
        return 0
    (t0, x0), (t1, x1), (t2, x2) = readings
    before, after = (x1 - x0) * (t2 - t1), (x2 - x1) * (t1 - t0)
    if not after or abs(after - before) > STEADY * after:
        return 0
    left = (1 - x2) * (t2 - t0) / (x2 - x0)
    return left if left >= SHORTEST_FORECAST else 0


def in_units(seconds: float) -> str:
    """Return a length of time in seconds, minutes or hours."""
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:,.1f} h"

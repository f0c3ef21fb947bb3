"""Showing how far a call is: live in a terminal, and elsewhere as a job's lines."""

import sys
import time
from contextlib import ExitStack
from functools import partial
from typing import Self

from rich.console import Console
from rich.live import Live
from rich.text import Text

from udeuq.pipeline.heartbeat import beating, heartbeat_line
from udeuq.runtime.progress import Progress, Report


class FitDisplay(ExitStack):
    """A context in which the call says what it is doing, on standard error, if it is `shown`."""

    def __init__(self, shown: bool = True, title: str = "udeuq") -> None:
        super().__init__()
        self.shown, self.progress, self.began = shown, Progress(title), time.monotonic()

    def __enter__(self) -> Self:
        console = Console(stderr=True)
        if self.shown and console.is_interactive and not console.is_jupyter:
            live = Live(
                console=console,
                get_renderable=lambda: Text(self._line()),
                refresh_per_second=1,
                transient=True,
            )
            self.enter_context(live)
        elif self.shown:
            self.enter_context(beating(lambda: print(self._line(), file=sys.stderr, flush=True)))
        return self

    def stage(self, title: str, works: int = 1) -> list[Report]:
        """Begin a stage of so many works, and return the callback of each.

        It shows the words of the last work that has any, or else their mean share.
        """
        progress, shares, words = self.progress.begin(title), [0.0] * works, [""] * works

        def report(index: int, news: float | str) -> None:
            if isinstance(news, str):
                words[index] = f"job {index + 1} of {works}, " * (works > 1) + news
            else:
                shares[index] = news
            progress(next(filter(None, reversed(words)), sum(shares) / works))

        return [partial(report, i) for i in range(works)]

    def _line(self) -> str:
        return heartbeat_line(self.progress, self.began)

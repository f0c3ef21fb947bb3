"""Saving unfinished work: now and then, and when a signal asks."""

import logging
import os
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np

from udeuq.inference.target import Run
from udeuq.runtime.archives import UnusableArchiveError, read_archive, write_archive

log = logging.getLogger("udeuq")


class Checkpoint:
    """The state of one run, and the CPU time that it has had.

    Names that agree up to the first dot are one run at different lengths. Each length has its own
    file, so that a short run never overwrites a long one.
    """

    def __init__(self, path: Path, work: str) -> None:
        self.path, self.name = path, path.name.split(".")[0]
        self.identity = f"{work}/{self.name}"
        self.period = float(os.environ.get("UDEUQ_CHECKPOINT_SECONDS", "60"))
        self.saved_at = time.monotonic()

    def due(self) -> bool:
        return time.monotonic() - self.saved_at >= self.period

    def load(self, run: Run, most: float = 1) -> tuple[Any, float] | None:
        """Return the furthest saved state whose progress is at `most` this, and its CPU time."""
        paths = self.path.parent.glob(f"{self.name}.*checkpoint")
        readable = filter(None, (self._read(path, run.initial) for path in paths))
        usable = (saved for saved in readable if run.progress(saved[0]) <= most)
        return max(usable, key=lambda saved: run.progress(saved[0]), default=None)

    def _read(self, path: Path, like: Any) -> tuple[Any, float] | None:
        try:
            arrays, facts = read_archive(path, self.identity)
        except FileNotFoundError:
            return None
        except UnusableArchiveError as failure:
            log.warning("Warning: %s, so it is not used.", failure)
            return None
        leaves, shape = jax.tree.flatten(like)
        saved = [arrays[str(i)] for i in range(len(leaves))]
        # A leaf that was a Python int becomes one again.
        saved = [x.item() if type(y) is int else x for x, y in zip(saved, leaves, strict=True)]
        return jax.tree.unflatten(shape, saved), facts["cpu_seconds"]

    def save(self, state: Any, cpu_seconds: float, draws: int = 0) -> None:
        """Write the state. Its `draws` go in the header, where planning can read them."""
        self.saved_at = time.monotonic()
        arrays = {str(i): np.asarray(leaf) for i, leaf in enumerate(jax.tree.leaves(state))}
        facts = {"cpu_seconds": cpu_seconds, "draws": draws}
        try:
            write_archive(self.path, self.identity, arrays, facts)
        except OSError as failure:
            # The work is still in memory, and there may be room by the time that it is done.
            log.warning("Warning: could not write the checkpoint %s: %s.", self.path, failure)

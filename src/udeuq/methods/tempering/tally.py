"""What one round of tempering records."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from udeuq.methods.tempering import ladder

MAX_DRAWS = 2**14  # a longer round is thinned


class Scan(NamedTuple):
    """What a scan found, before its swaps. The first three are by temperature."""

    log_likelihoods: np.ndarray
    acceptance: np.ndarray
    failed: np.ndarray
    chances: np.ndarray  # of a swap, by pair
    returned: Any  # 1 if its swaps completed a round trip
    draw: np.ndarray  # the posterior's point, and the replica that holds it
    replica: Any


@jax.tree_util.register_dataclass
@dataclass
class Tally:
    """A round's sums, by temperature or by pair of neighbours, and its draws from the posterior."""

    betas: np.ndarray
    rejection: np.ndarray
    proposals: np.ndarray
    acceptance: np.ndarray
    failures: np.ndarray
    log_sums: np.ndarray
    draws: np.ndarray
    draw_replicas: np.ndarray
    draw_log_likelihoods: np.ndarray
    round_trips: int = 0

    @classmethod
    def blank(cls, round: int, betas: np.ndarray, dim: int) -> Self:
        size, draws = len(betas), min(2**round, MAX_DRAWS)
        return cls(
            betas=betas,
            rejection=np.zeros(size - 1),
            proposals=np.zeros(size - 1),
            acceptance=np.zeros(size),
            failures=np.zeros(size),
            log_sums=np.full((2, size - 1), -np.inf),
            draws=np.zeros((draws, dim)),
            draw_replicas=np.zeros(draws, int),
            draw_log_likelihoods=np.zeros(draws),
        )

    def count(self, scans: Sequence[Scan], end: int, total: int) -> None:
        """Add the scans that come just before number `end`, of the round's `total`."""
        found = Scan(*map(np.array, zip(*scans, strict=True)))
        self.acceptance = _in_turn(np.add, self.acceptance, found.acceptance)
        self.failures += found.failed.sum(0)
        stones = ladder.stones(self.betas, found.log_likelihoods)
        self.log_sums = _in_turn(np.logaddexp, self.log_sums, stones)
        # No schedule can make a failed solve swap, so it should not count against one.
        solved = np.isfinite(found.log_likelihoods[:, :-1])
        self.rejection = _in_turn(np.add, self.rejection, solved * (1 - found.chances))
        self.proposals += solved.sum(0)
        self.round_trips += int(found.returned.sum())
        places, skipped = np.divmod(np.arange(end - len(scans), end), total // len(self.draws))
        kept = skipped == 0
        self.draws[places[kept]] = found.draw[kept]
        self.draw_replicas[places[kept]] = found.replica[kept]
        self.draw_log_likelihoods[places[kept]] = found.log_likelihoods[kept, -1]

    def rejection_rates(self) -> np.ndarray:
        return np.asarray(self.rejection / np.maximum(self.proposals, 1))

    def summary(self) -> list[float]:
        """Return the log evidence, the barrier and the number of round trips."""
        return [ladder.log_evidence(self.log_sums), self.rejection_rates().sum(), self.round_trips]


def _in_turn(operation: np.ufunc, first: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return the rows combined one by one, so that no bit depends on how many come at a time."""
    return np.array(operation.accumulate(np.concatenate([first[None], rows]))[-1])

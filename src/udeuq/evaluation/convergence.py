"""Whether draws can be believed, by the diagnostics of Vehtari et al. (2021).

Many chains may be *nested*: chain i then began where chain i mod 16 did, and those that share a
start are a *superchain*. Nested R-hat compares the superchains, so each chain can be short
(Margossian, Hoffman, Sountsov, Riou-Durand, Vehtari and Gelman 2024, arXiv:2110.13017).
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from udeuq.evaluation import diagnostics

# Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021), for four chains or more.
MOST_RHAT, FEWEST_EFFECTIVE = 1.01, 400
SUSPECTS = 8  # series that are judged first, while chains run
SCREENED = 128  # series in which one thread looks for them
VALUES_AT_ONCE = 2**16  # which stay in the processor's cache
SUPERCHAINS = 16
# Nested R-hat is blind to chains that stick, if they do so alike in every superchain. A stuck chain
# is worth one draw, and hundreds of them would pass for a sample. So each must be worth this many.
FEWEST_EFFECTIVE_EACH = 10

Map = Callable[..., Iterable[Any]]  # as `map`, which it may do on several threads


class Convergence(NamedTuple):
    """The rank-normalised R-hat, and the effective sample sizes in the bulk and the tails."""

    rhat: float
    ess_bulk: float
    ess_tail: float

    @property
    def ess(self) -> float:
        return float(np.fmin(self.ess_bulk, self.ess_tail))

    def suffices(self, chains: int, nested: bool = False) -> bool:
        """Return whether so many chains have converged."""
        return self.rhat <= MOST_RHAT and self.ess >= fewest_effective(chains, nested)


def fewest_effective(chains: int, nested: bool = False) -> int:
    """Return the effective size that so many chains need."""
    return max(FEWEST_EFFECTIVE // 4 * min(chains, 4), FEWEST_EFFECTIVE_EACH * chains * nested)


def can_nest(chains: int) -> bool:
    """Return whether so many chains give each superchain at least two."""
    return chains >= 2 * SUPERCHAINS


def rhat_name(nested: bool) -> str:
    return "nested R-hat" if nested else "R-hat"


def convergence(draws: np.ndarray, nested: bool = False, each: Map = map) -> Convergence:
    """Return the worst diagnostics over the trailing axes of (chains, draws, …).

    A series that is constant to rounding, or never defined, has none. One that is undefined in
    only some draws has an infinite R-hat.
    """
    return _worst(_series_of(*_table(draws)), nested, each)


def interim_convergence(
    quantities: Iterable[np.ndarray],
    nested: bool = False,
    each: Map = map,
    of_all: Callable[[], Convergence] | None = None,
) -> Convergence:
    """Return the worst diagnostics of all quantities if they suffice, or else of a few that fail.

    Ranking is slow, so the series with the highest R-hat of their plain values go first. A caller
    that will need the rest in detail gives `of_all`, which returns the worst of all series.
    """
    tables = [x.reshape(*x.shape[:2], math.prod(x.shape[2:])) for x in quantities]
    parts = [x[..., i : i + SCREENED] for x in tables for i in range(0, x.shape[2], SCREENED)]

    def screened(draws: np.ndarray) -> Iterable[tuple[np.ndarray, float]]:
        table, varies = _table(draws)
        return zip(_series_of(table, varies), _plain_rhats(table, nested)[varies], strict=True)

    found = [x for pairs in each(screened, parts) for x in pairs]
    ranked = [found[i][0] for i in np.argsort([x for _, x in found])[::-1]]  # NaN comes first
    suspects = _worst(ranked[:SUSPECTS], nested, each)
    if not suspects.suffices(len(tables[0]), nested):
        return suspects
    return of_all() if of_all else _worst(ranked, nested, each)


def _table(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the draws as `[chain, draw, series]`, and which vary. A lone chain is halved."""
    table = draws.reshape(*draws.shape[:2], math.prod(draws.shape[2:]))
    if len(table) == 1:
        half = table.shape[1] // 2
        table = table[0, : 2 * half].reshape(2, half, table.shape[2])
    if table.shape[1] < 4:
        return table, np.zeros(table.shape[2], bool)
    low, high = table.min(axis=(0, 1)), table.max(axis=(0, 1))
    with np.errstate(all="ignore"):
        varies = high - low > 1e-12 * np.maximum(-low, high)
    undefined = ~(np.isfinite(low) & np.isfinite(high))
    varies[undefined] = np.isfinite(table[..., undefined]).any(axis=(0, 1))
    return table, varies


def _series_of(table: np.ndarray, chosen: np.ndarray) -> list[np.ndarray]:
    return [table[..., i] for i in np.flatnonzero(chosen)]


def _plain_rhats(table: np.ndarray, nested: bool) -> np.ndarray:
    """Return the R-hat of each series' values as they are, which takes no ranking."""
    if (half := table.shape[1] // 2) < 2:
        return np.full(table.shape[2], np.nan)
    means, squares = [], []
    with np.errstate(all="ignore"):
        step = max(VALUES_AT_ONCE // max(table[0].size, 1), 1)
        for part in (table[:, :half], table[:, -half:]):
            for chains in (part[i : i + step] for i in range(0, len(part), step)):
                means.append(chains.mean(axis=1))
                centred = chains - means[-1][:, None]
                squares.append(np.einsum("cds,cds->cs", centred, centred))
        moments = np.vstack(means).T, np.vstack(squares).T / (half - 1)
        return diagnostics.rhat_of_moments(*moments, half, SUPERCHAINS * nested)


def _runs(series: Sequence[np.ndarray]) -> Iterator[list[np.ndarray]]:
    """Yield the series in their order, a few of one shape at a time."""
    for shape, alike in groupby(series, np.shape):
        run, step = list(alike), max(VALUES_AT_ONCE // math.prod(shape), 1)
        yield from (run[i : i + step] for i in range(0, len(run), step))


def _worst(series: Sequence[np.ndarray], nested: bool, each: Map) -> Convergence:
    def diagnose(run: Sequence[np.ndarray]) -> np.ndarray:
        values = np.array(run, float)
        defined = np.isfinite(values).all(axis=(1, 2))
        found = np.tile([[math.inf], [math.nan], [math.nan]], len(run))
        if defined.any():
            found[:, defined] = diagnostics.diagnose(values[defined], SUPERCHAINS * nested)
        return found

    with np.errstate(all="ignore"):
        rhat, *sizes = np.hstack([np.full((3, 1), math.nan), *each(diagnose, _runs(series))])
    return Convergence(np.fmax.reduce(rhat), *np.fmin.reduce(sizes, axis=1))

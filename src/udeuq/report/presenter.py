"""How the report shows one method."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import xarray as xr

from udeuq.report.section import Concern, Figure, ReportTable
from udeuq.report.style import count
from udeuq.results.quantities import Groups
from udeuq.results.summary import Summary, groups_of, summarise
from udeuq.runtime.stores import recall_store

# Before the bands that all methods share, straight after them, or at the chapter's end.
Place = Literal["first", "bands", "last"]


class Check(NamedTuple):
    """A row of `checks.csv`. It fails if a warning with one of these titles is raised."""

    name: str
    warnings: tuple[str, ...]
    message: str  # if it passes


class Presenter:
    """How the report shows one method. Override what differs.

    The defaults suit any draws, and Markov chains if the store has a `convergence` group. Import
    matplotlib only within `figures`: `udeuq.fit` wants the warnings without it.
    """

    colour = "#56b4e9"
    noun = "draw"
    # If not, the spread of the draws need not match that of other methods.
    posterior = True
    # When two methods disagree, the one with the higher precedence gives the advice.
    precedence = 0

    # Of `concerns`: the titles of those that deny convergence, and the checks behind the others.
    unconverged: tuple[str, ...] = ()
    checks: tuple[Check, ...] = ()

    # Advice for the warnings that any method may get. `length` follows the word "Raise".
    length = "the number of draws"
    if_unmixed = "Run the chains for longer."
    if_stuck = "Warm up for longer, and lower solver.rtol: its error can reject every move."
    if_collapsed = "Compare with another method before trusting the bands."
    if_disagreeing = "Believe the one with no warning, or run both for longer."

    def is_usable(self, fit: Summary) -> bool:
        """Return whether draws that are no Markov chains may be the answer, if none is better."""
        return True

    def minds_divergences(self, fit: Summary) -> bool:
        """Return whether the draws that `sample_stats` marks as `diverging` need a warning."""
        return bool(fit.stats["diverging"].any())

    def if_divergent(self, fit: Summary) -> str:
        """Return the advice for when `sample_stats` marks some draws as `diverging`."""
        return "Take smaller steps. If they persist, lower solver.rtol or narrow the priors."

    def read(self, groups: Groups) -> Any:
        """Return the method's own record, which the other hooks find in `fit.record`.

        Load what it needs, because the store is then closed.
        """
        return None

    def beside(self, fit: Summary, fits: Sequence[Summary]) -> Summary:
        """Return the fit, with what the problem's other `fits` tell about it."""
        return fit

    def size(self, fit: Summary) -> str:
        """Return how much was run, in a few words."""
        chains = f" in {count(fit.chains, 'chain')}" if fit.markov or fit.chains > 1 else ""
        return count(fit.draws, self.noun) + chains

    def gradients(self, fit: Summary) -> float:
        """Return how many gradients the run took; NaN if it is not known."""
        return fit.gradients

    def concerns(self, fit: Summary) -> Iterable[Concern]:
        """Return warnings beyond those that every method gets."""
        return ()

    def tables(self, fit: Summary) -> Iterable[ReportTable]:
        """Return tables of how the method ran, which are shown after the figures."""
        return ()

    def figures(self, fit: Summary, place: Place) -> Iterable[Figure]:
        """Return the method's own figures at one place. Markov chains get traces anyway."""
        return ()

    def summarise(self, method: str, store: xr.DataTree) -> Summary:
        """Return all that the report needs of a store, in memory."""
        return summarise(method, store, self.colour, self.read(groups_of(store)))


def read_summaries(folder: Path, presenters: Mapping[str, Presenter]) -> list[Summary]:
    """Summarise each `<method>.nc` in a problem's folder."""
    fits = []
    for method, presenter in presenters.items():
        with recall_store(folder / f"{method}.nc") as store:
            fits.append(presenter.summarise(method, store))
    return [presenters[fit.method].beside(fit, fits) for fit in fits]

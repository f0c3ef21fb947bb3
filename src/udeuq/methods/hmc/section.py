"""Hamiltonian Monte Carlo in the report."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import xarray as xr

from udeuq.report.concerns.residuals import correlated_observables
from udeuq.report.presenter import Check, Presenter
from udeuq.report.process import FAILURES, filter_concerns, filter_rows
from udeuq.report.section import Concern, ReportTable
from udeuq.report.style import count
from udeuq.results.quantities import Groups
from udeuq.results.summary import Summary

# Of the trajectories whose step is under a quarter of the longest.
MOST_DIVERGENT = 0.02
ENDINGS = {
    "converged": "on convergence",
    "max_draws": "at hmc.max_draws",
    "budget": "at hmc.budget",
    "hopeless": "early, far from convergence",
    "superseded": "early, since the residuals are correlated",
    "draws": "at hmc.draws",
    "unfinished": "while still running",
}


class HmcPresenter(Presenter):
    colour = "#7b3294"
    length = "hmc.budget and hmc.max_draws, or hmc.draws if it is set"
    if_unmixed = (
        f"Raise {length}; a rerun goes on from here. If the traces stay apart, the posterior has "
        "several modes: add tempering to methods."
    )
    if_stuck = "Raise hmc.warmup, and lower solver.rtol: the solver's error can reject every move."
    unconverged = ("Stopped before convergence", *FAILURES)
    checks = (Check("restarts", ("Chains restarted",), "At most a quarter were restarted."),)

    def read(self, groups: Groups) -> xr.Dataset:
        """Return the group `hmc`, with the statistics of the trajectories."""
        stats = groups.get("proposal_stats", groups["sample_stats"])
        return groups["hmc"].load().assign(stats.rename(step_size="steps_taken").load())

    def size(self, fit: Summary) -> str:
        return f"{super().size(fit)}, stopped {ENDINGS[fit.record.attrs['stopped']]}"

    def minds_divergences(self, fit: Summary) -> bool:
        """Return whether short steps diverge. A long step that does is merely rejected."""
        diverged, short = _short_steps(fit)
        return diverged > max(MOST_DIVERGENT * short, 2)

    def if_divergent(self, fit: Summary) -> str:
        return (
            "Short steps diverge too. Raise hmc.target_accept from "
            f"{fit.setting('target_accept', 0.7)} towards 1. If they persist, set hmc.gradient to "
            "exact, or narrow the priors."
        )

    def concerns(self, fit: Summary) -> Iterator[Concern]:
        draws = f"{fit.record.sizes['draw']:,}"
        texts = {
            "max_draws": f"The chains had not converged at hmc.max_draws, {draws}.",
            "budget": f"The chains had not converged after {draws} draws, and had used hmc.budget.",
            "hopeless": f"After {draws} draws, the chains were too far apart to converge within "
            "hmc.budget and hmc.max_draws.",
        }
        if fit.particles:
            yield from filter_concerns(fit.method, fit.particles)
            if fit.particles["adapted"].all():  # the chains only gave a first guess
                return
        if fit.record.attrs["stopped"] == "superseded":
            yield Concern(
                fit.method,
                "Stopped before convergence",
                f"The chains stopped after {draws} draws, because they fail the check `residuals` "
                "and so do not give the answer.",
                "To run them to the end, set correlated_errors to none.",
            )
        if text := texts.get(fit.record.attrs["stopped"]):
            remedy = "Raise hmc.budget and hmc.max_draws; a rerun goes on from here."
            if correlated_observables(fit):
                remedy += (
                    " If the system cycles, try process noise: errors that persist cannot shift "
                    "its phase, so curves with different numbers of cycles may fit alike."
                )
            yield Concern(fit.method, "Stopped before convergence", text, remedy)
        if 4 * (restarted := np.count_nonzero(fit.record["restarts"])) > (
            chains := fit.record.sizes["chain"]
        ):
            yield Concern(
                fit.method,
                "Chains restarted",
                f"In warm-up, {restarted} of {count(chains, 'chain')} were restarted: they "
                "stuck, or stayed in a mode that fits far worse. The draws leave that out.",
                "A wide mode can hold mass though it fits worse. Tempering can weigh it.",
            )

    def tables(self, fit: Summary) -> Iterator[ReportTable]:
        record = fit.record
        rows: dict[str, Any] = {
            "Stopped": ENDINGS[record.attrs["stopped"]],
            "Gradient": record.attrs["gradient"],
            "Steps per trajectory": f"{float(record['n_steps'].mean()):,.0f}",
            "Accepted": f"{float(record['acceptance_rate'].mean()):.0%}",
            "Diverged": f"{int(record['diverging'].sum()):,} of {record['diverging'].size:,}",
            "Diverged with a short step": "{:,} of {:,}".format(*_short_steps(fit)),
            "Chains restarted in warm-up": str(np.count_nonzero(record["restarts"])),
        }
        rows |= filter_rows(fit.particles) if fit.particles else {}
        yield ReportTable("How hmc ran", ["", "hmc"], [False, False], list(rows.items()))


def _short_steps(fit: Summary) -> tuple[int, int]:
    short = fit.record["steps_taken"].values < fit.record["step_size"].values[:, None] / 4
    return int(fit.record["diverging"].values[short].sum()), int(short.sum())


PRESENTER = HmcPresenter()

"""The figure of the ladder of temperatures."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from udeuq.evaluation.bands import Array
from udeuq.methods.tempering.record import Ladder
from udeuq.report.canvas import Panel, paginate
from udeuq.report.section import Figure
from udeuq.report.ticks import logarithmic_ticks
from udeuq.report.traces import draw_runs, gapped, run_colours


def draw_ladder(ladder: Ladder) -> Iterator[Figure]:
    """Yield the figure of the last round along the ladder, and of each round's totals."""
    counted = partial(draw_rounds, from_zero=True)
    yield from paginate(
        "tempering",
        "Tempering",
        "Above, the last round, from the prior (temperature 0) to the posterior: a tuned schedule "
        "rejects every swap equally often. Below, each round, twice as long as the one before: "
        "the barrier (the sum of the rejection rates) and the log evidence should settle, and the "
        "round trips should double.",
        [
            Panel("Schedule (β)", partial(draw_schedule, ladder=ladder)),
            Panel("Swaps rejected", partial(draw_rates, rates=ladder.rejection_rate, first=0.5)),
            Panel("Local moves accepted", partial(draw_moves, ladder=ladder)),
            Panel("Barrier", partial(counted, values=ladder.barrier, text="barrier")),
            Panel("Round trips", partial(counted, values=ladder.round_trips, text="round trips")),
            Panel(
                "Log evidence",
                partial(
                    draw_rounds, values=ladder.log_evidence, from_zero=False, text="log evidence"
                ),
            ),
        ],
    )


def draw_schedule(ax: Axes, ladder: Ladder) -> None:
    ax.set_yscale("log")
    logarithmic_ticks(ax.yaxis)
    # The prior's β = 0 has no place on this axis.
    draw_runs(ax, np.arange(1, ladder.beta.shape[1]), ladder.beta[:, 1:], "temperature", marker=".")
    ax.set_ylabel("β")


def draw_rates(ax: Axes, rates: Array, first: float) -> None:
    """Draw rates from the place `first` on. A half puts a pair's between its temperatures."""
    draw_runs(ax, first + np.arange(rates.shape[1]), rates, "temperature", marker=".")
    ax.set(ylim=(-0.03, 1.03), ylabel="share")


def draw_moves(ax: Axes, ladder: Ladder) -> None:
    draw_rates(ax, ladder.acceptance_rate, 0)
    for rates, shade in zip(ladder.failure_rate, run_colours(len(ladder.beta)), strict=True):
        ax.plot(rates, ":", color=shade, label="failed solves")


def draw_rounds(ax: Axes, values: Array, *, from_zero: bool, text: str = "") -> None:
    draw_runs(ax, np.arange(1, values.shape[1] + 1), gapped(values), "round", marker=".")
    ax.set_ylabel(text)
    if from_zero:
        top = 1.05 * np.nanmax(gapped(values), initial=1)
        ax.set_ylim(-0.03 * top, top)

"""What the report says of process noise: how the filter ran, and the chance of extinction."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from udeuq.data.clock import to_dates
from udeuq.report.section import Cell, Concern, Figure, ReportTable
from udeuq.report.style import label, number
from udeuq.results.summary import Summary
from udeuq.results.tables import with_dates, write_tables

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from udeuq.report.answer import Answer

FAILURES = ("Particle filter failed", "Uneven weights")
WEIGHED_LENGTH = "hmc.exact_draws, and if that is not enough, hmc.draws"  # gives more such draws


def filter_concerns(method: str, particles: xr.Dataset) -> Iterator[Concern]:
    """Yield the reasons why draws with this group `particles` are not the exact posterior."""
    if trouble := particles.attrs["trouble"]:
        text = "These draws rest on a Gaussian approximation of the process noise."
        yield Concern(method, FAILURES[0], text, trouble)
    elif not particles["sufficed"].all():
        yield Concern(
            method,
            FAILURES[1],
            "The particle filter's weights are too uneven to make the draws exact: they are worth "
            f"{particles['effective_size'].sum():.0f} draws, with a Pareto k of up to "
            f"{particles['pareto_k'].max():.2f}.",
            "Raise hmc.max_filters. If k is far above 0.7, use a smaller learned term.",
        )


def filter_rows(particles: xr.Dataset) -> dict[str, str]:
    """Return how the exact likelihood was computed, as rows of a table."""
    attrs = particles.attrs
    if attrs["is_linear"]:
        return {"Likelihood": "exact, by Kalman's filter"}
    source = "t distributions" if particles["adapted"].any() else "the Gaussian filter's chains"
    rows = {
        "Particles": f"{attrs['particles']:,}",
        "Variance of the log-likelihood": number(attrs["variance"], 2),
    }
    if attrs["trouble"]:
        return rows
    return rows | {
        "Weighed": f"{particles['filters'].sum():,.0f} draws from {source}",
        "Effective size of the weights": f"{particles['effective_size'].sum():,.0f}",
        "Largest Pareto k": f"{particles['pareto_k'].max():.2f}",
    }


def write_extinction(folder: Path, answer: "Answer | None") -> None:
    """Write the probability that each state has died out by each time, if any state can."""
    (folder / "extinction.csv").unlink(missing_ok=True)
    if answer and answer.fit.extinction:
        wide = answer.fit.extinction.to_dataframe().reset_index()
        table = wide.melt(["condition", "time"], var_name="quantity", value_name="probability")
        table = with_dates(
            table[["condition", "quantity", "time", "probability"]], answer.fit.origin
        )
        write_tables(
            folder, extinction=table.assign(status=answer.status, source=answer.fit.method)
        )


def extinction_summary(fit: Summary) -> ReportTable:
    """Return each state's chance of dying out, and when it does so."""
    rows: list[list[Cell]] = []
    for name, times, chance in _curves(fit):
        quantiles = times[np.searchsorted(chance, chance[-1] * np.array([0.025, 0.5, 0.975]))]
        texts = to_dates(fit.origin, quantiles) or [number(x, 3) for x in quantiles]
        rows.append([name, f"{chance[-1]:.1%}", *(x[:10] for x in texts)])
    note = (
        "The probability that a state has reached zero for good by the last time predicted, and "
        "when it does so in those paths."
    )
    columns = ["State", "Probability", "2.5%", "Median", "97.5%"]
    return ReportTable("Extinction", columns, [False, *[True] * 4], rows, note)


def draw_extinction(fit: Summary) -> Iterator[Figure]:
    """Yield the figure of the chance of extinction over time, if any state can die out."""
    from udeuq.report.canvas import Panel, paginate, time_axis

    def draw(ax: "Axes", times: np.ndarray, chance: np.ndarray) -> None:
        offset = time_axis(ax, fit.origin, float(times[-1]), fit.label("t", ""))
        ax.plot(times + offset, chance, color=fit.colour, label="_probability")
        ax.set(ylim=(-0.02, 1.02), ylabel="probability of extinction")
        ax.margins(x=0)

    caption = "The probability that each state has reached zero, and can never be filled again."
    panels = [Panel(name, partial(draw, times=t, chance=x)) for name, t, x in _curves(fit)]
    yield from paginate("extinction", "Extinction", caption, panels)


def _curves(fit: Summary) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    for name, variable in fit.extinction.items():
        for condition, chance in zip(fit.conditions, variable.to_numpy(), strict=True):
            if chance[-1]:
                title = label(str(name), condition, fit.conditions)
                yield title, variable["time"].to_numpy(), chance

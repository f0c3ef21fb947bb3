"""The section on predictions from new initial states."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from udeuq.analyses.new_states import NewStates
from udeuq.evaluation.bands import Array, Band
from udeuq.methods import presenters
from udeuq.model.labels import Labels, label_for
from udeuq.report.canvas import Panel, paginate, time_axis
from udeuq.report.curves import draw_band, fill
from udeuq.report.section import Concern, ReportTable, Section
from udeuq.report.style import count, listing

TABLES = {
    "area_full": (
        "Area of the full range",
        "The width between the lowest and the highest draw, summed over time. It grows "
        "with the number of draws.",
    ),
    "area_95": ("Area of the 95% band", ""),
    "squared_distance": ("Squared distance of the mean from the truth", "Averaged over time."),
    "coverage_95": (
        "Coverage of the 95% band",
        "The share of the times after t = 0 at which it holds the truth.",
    ),
}


class Example(NamedTuple):
    """One state, predicted from the first new initial state."""

    method: str
    name: str
    time: Array
    draws: Array
    band: Band
    truth: Array


def new_states_section(
    settings: NewStates,
    scores: pd.DataFrame,
    examples: Sequence[Example],
    origin: str,
    unsolved: int,
    labels: Labels,
) -> Section:
    """Return the section. `unsolved` counts the states from which the truth failed to solve."""
    methods, names = (list(dict.fromkeys(scores[key])) for key in ("method", "quantity"))
    recipe = "; ".join(f"{name}: {text}" for name, text in settings.states.items())
    text = (
        f"Without refitting, the draws of {listing(methods)} are solved from "
        f"{count(settings.count, 'new initial state')} ({recipe}). The tables give the means."
    )
    tables = [
        ReportTable.of(title, _means(scores, metric), note)
        for metric, (title, note) in TABLES.items()
        if scores[metric].notna().any()
    ]
    shades = {name: presenter.colour for name, presenter in presenters(methods).items()}
    figure = paginate(
        "example",
        "From the first new initial state",
        "The fits saw other states than these, so the bands rest on the equations and on what "
        "the networks do away from the data.",
        [
            Panel(
                x.name,
                partial(_draw, example=x, origin=origin, shade=shades[x.method], labels=labels),
                x.method * (len(methods) > 1),
            )
            for x in sorted(examples, key=lambda x: names.index(x.name))
        ],
        columns=len(methods) if len(methods) > 1 else 3,
        height=1.4,
        colours=shades,
    )
    return Section(
        "New initial states", [text], tables, list(figure), list(_failures(scores, unsolved))
    )


def _means(scores: pd.DataFrame, metric: str) -> pd.DataFrame:
    """Return a row per state, since a model may have many, and a column per method."""
    return pd.DataFrame(
        {"State": name} | dict(rows.groupby("method", sort=False)[metric].mean())
        for name, rows in scores.groupby("quantity", sort=False)
    )


def _failures(scores: pd.DataFrame, unsolved: int) -> Iterator[Concern]:
    remedy = "Narrow new_states.states, bound the networks, or raise solver.max_steps."
    solves = scores.drop_duplicates(["method", "initial_state"])
    for method, rows in solves.groupby("method", sort=False):
        if failed := rows["failed_solves"].sum():
            text = (
                f"{failed:,} of {rows['draws'].sum():,} solves from new initial states failed. "
                "Each is left out from where it failed, so the areas are too small."
            )
            yield Concern(str(method), "Failed solves from new states", text, remedy)
    if unsolved:
        text = f"The truth could not be solved from {count(unsolved, 'new initial state')}, "
        text += "which the distances leave out."
        yield Concern("truth", "Failed solves from new states", text, "Narrow new_states.states.")


def _draw(ax: Axes, example: Example, origin: str, shade: str, labels: Labels) -> None:
    x = example.time + time_axis(ax, origin, example.time[-1], label_for(labels, "t", ""))
    lowest, highest = np.fmin.reduce(example.draws), np.fmax.reduce(example.draws)
    fill(ax, x, lowest, highest, shade, 0.1, "full range")
    draw_band(ax, x, example.band, example.truth, shade)
    ax.set(xlim=(x[0], x[-1]), ylabel=label_for(labels, example.name))

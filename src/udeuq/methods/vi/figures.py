"""The figure of the ELBO."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from udeuq.methods.vi.record import Restarts
from udeuq.report.canvas import Panel, paginate
from udeuq.report.section import Figure
from udeuq.report.style import number
from udeuq.report.traces import draw_runs, gapped
from udeuq.results.summary import Summary


def draw_restarts(fit: Summary, restarts: Restarts) -> Iterator[Figure]:
    """Yield the figure of each restart's ELBO, step by step."""
    chosen = restarts.chosen
    steps = fit.setting("steps", restarts.elbo_trace.shape[1])
    draw = partial(draw_elbo, restarts=restarts, steps=steps)
    yield from paginate(
        "elbo",
        "Variational inference",
        "The evidence lower bound (ELBO) should level off at one height in every restart. The "
        f"draws are from restart {chosen}, with ELBO {number(restarts.elbo[chosen], 5)} and Pareto "
        f"k {restarts.pareto_k[chosen]:.2f}.",
        [
            Panel("ELBO", partial(draw, skipped=0)),
            Panel("The second half", partial(draw, skipped=0.5)),
        ],
    )


def draw_elbo(ax: Axes, restarts: Restarts, steps: int, skipped: float) -> None:
    """Draw the ELBO, less the first `skipped` share of the steps."""
    size = restarts.elbo_trace.shape[1]
    first = int(skipped * size)
    ends = np.arange(1, size + 1) * steps / size
    draw_runs(
        ax, ends[first:], gapped(restarts.elbo_trace[:, first:]), "step", "restart", linewidth=1
    )
    ax.set_ylabel("ELBO")

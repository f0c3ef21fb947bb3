"""The figures of a design: its gains, its measurements, and the band afterwards."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from udeuq.analyses.design.narrowing import Narrowing
from udeuq.analyses.design.tables import DesignResult
from udeuq.analyses.design.targets import TargetPart
from udeuq.evaluation.bands import band
from udeuq.model.labels import Labels, label_for
from udeuq.report.canvas import Figure, Panel, drawable, paginate, time_axis
from udeuq.report.curves import fill, limit
from udeuq.report.style import ALERT, BLUE, GREY, INK, label


def design_figures(result: DesignResult, labels: Labels) -> Iterator[Figure]:
    painter, places, conditions = (
        _DesignPainter(result, labels),
        result.brief.places,
        result.brief.conditions,
    )
    yield from paginate(
        "gain",
        "Gain against the number of measurements",
        "The expected information about the target from the first rows of the design.",
        [Panel("", painter.gains)],
    )
    names, panels = list(result.belief.candidates.system.model.observables), []
    for i in {places.series[i]: i for i in sorted(result.batch.positions)}.values():
        name = names[places.observable[i]]
        title = label(name, conditions[places.condition[i]], conditions)
        panels.append(Panel(title, partial(painter.series, name=name, member=i)))
    yield from paginate(
        "times",
        "When to measure",
        "The chosen measurements, on what is predicted now without its noise. A number counts "
        "the replicates at one time.",
        panels,
    )
    if (target := result.target) and (narrowing := result.batch.worth.band):
        each = target.split(np.array(narrowing))
        yield from paginate(
            "afterwards",
            "The band that is expected afterwards",
            "Each learned term's 95% band, and its mean width over the outcomes that the batch may "
            "have. The new band is drawn about today's median, though it may lie anywhere in "
            "today's band. On the right is the same, less the median.",
            [
                Panel(
                    label(part.name, part.condition, conditions) + ", less its median" * centred,
                    partial(painter.bands, part=part, values=Narrowing(*(x - centred * x[0]))),
                )
                for part, x in zip(target.parts, each, strict=True)
                for centred in (False, True)
                if part.axis
            ],
            columns=2,
        )


@dataclass(frozen=True)
class _DesignPainter:
    result: DesignResult
    labels: Labels

    def gains(self, ax: Axes) -> None:
        batch = self.result.batch
        gains = np.append(0, batch.worth.gains)
        ax.plot(np.arange(len(gains)), gains, "o-", color=BLUE, markersize=4, label="chosen")
        ax.plot(len(gains) - 1, batch.even, "s", color=GREY, markersize=5, label="evenly spaced")
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
        ax.set(xlabel="measurements", ylabel="gain [nats]", ylim=(0, None))

    def series(self, ax: Axes, name: str, member: int) -> None:
        """Draw the observable and condition of the candidate `member`."""
        places, belief = self.result.brief.places, self.result.belief
        mine = (places.series == places.series[member]) & belief.screened.usable
        predicted = band(belief.candidates.gauges[member].centre(belief.x[:, mine]))
        times = places.time[mine] + self._time(ax, places.time.max())
        fill(ax, times, predicted.lower, predicted.upper, GREY, 0.35, "predicted, 95%")
        ax.plot(times, median := drawable(predicted.median), color=INK, linewidth=1, label="median")
        counts = np.bincount(self.result.batch.positions, minlength=len(mine))[mine]
        chosen = counts > 0
        ax.plot(times[chosen], median[chosen], "o", color=ALERT, clip_on=False, label="to measure")
        for i in np.flatnonzero(counts > 1):
            place = times[i], median[i]
            ax.annotate(f"×{counts[i]}", place, (-4, 5), textcoords="offset points", ha="right")
        limit(ax, predicted)
        ax.set_ylabel(label_for(self.labels, name))

    def bands(self, ax: Axes, part: TargetPart, values: Narrowing) -> None:
        x = part.grid
        if part.axis == "t":
            x = x + self._time(ax, x[-1])
        else:
            ax.set_xlabel(label_for(self.labels, part.axis))
        fill(ax, x, values.lower, values.upper, GREY, 0.35, "now, 95%")
        fill(ax, x, values.lower_after, values.upper_after, BLUE, 0.45, "expected afterwards, 95%")
        ax.plot(x, drawable(values.median), color=INK, linewidth=1, label="median")
        ax.set_ylabel(label_for(self.labels, part.name))
        ax.margins(x=0)

    def _time(self, ax: Axes, until: float) -> float:
        return time_axis(ax, self.result.origin, until, label_for(self.labels, "t", ""))

"""The figures of a model of many subjects."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from udeuq.evaluation.bands import Band, evenly
from udeuq.report.canvas import Panel, drawable, paginate, shorten
from udeuq.report.curves import fill, limit, mark_time
from udeuq.report.section import Figure
from udeuq.report.style import ALERT, GREY, INK
from udeuq.results.quantities import ObservableSummary, Scalar
from udeuq.results.summary import Summary

IN_DETAIL, FITS_IN_DETAIL = 3, 12  # subjects with panels of their own: of each kind, and of data
MOST_LABELS = 20


def in_brief(fit: Summary, most: int = IN_DETAIL) -> Summary:
    """Return a fit without the subjects' own values, and with the curves of `most` of them.

    Its `conditions` stay whole.
    """
    if not fit.subjects:
        return fit
    shown = {fit.subjects[i] for i in evenly(len(fit.subjects), most)}
    hidden = {*fit.subjects} - shown
    return replace(
        fit,
        scalars=[x for x in fit.scalars if not _subject_of(x, fit)],
        curves=[x for x in fit.curves if x.condition not in hidden],
        observables=[x for x in fit.observables if x.expected.condition not in hidden],
        splits=[x for x in fit.splits if x.condition not in hidden],
    )


def draw_population(fits: Sequence[Summary]) -> Iterator[Figure]:
    """Yield the figures of all subjects together; none if the model has no subjects."""
    if not fits[0].subjects:
        return
    names = list(dict.fromkeys(x.expected.name for x in fits[0].observables))
    pairs = [(name, fit) for name in names for fit in fits]

    def title(name: str, fit: Summary, what: str = "") -> str:
        return name + what + (f" · {fit.method}" if len(fits) > 1 else "")

    yield from paginate(
        "subjects",
        "All subjects",
        f"Each of the {len(fits[0].subjects):,} subjects' median fit, and every observation "
        f"against its own subject's fit. The figures below show up to {FITS_IN_DETAIL} subjects' "
        f"data and {IN_DETAIL} subjects' other curves; the tables hold them all.",
        [
            Panel(title(name, fit, what), partial(draw, fit=fit, name=name))
            for name, fit in pairs
            for what, draw in (("", _overview), (": observed against fitted", _agreement))
        ],
        columns=2,
        height=2.4,
    )
    if not fits[0].population:
        return
    yield from paginate(
        "predictive-check",
        "Visual predictive check",
        "Lines join the 10th, 50th and 90th percentiles of the observations in bins of time. Each "
        "band holds 95% of that percentile in repeats of the study with new subjects, who have "
        "the same covariates, doses and times. A line that leaves its band shows a misfit.",
        [
            Panel(title(name, fit), partial(_predictive_check, fit=fit, name=name))
            for name, fit in pairs
        ],
        columns=2,
    )
    like = shorten(fits[0].population["new_subject"].attrs["like"], 30)
    yield from paginate(
        "new-subject",
        "A new subject",
        f"It has the covariates and doses of the subject {like}, and no observations. The spread "
        "between subjects is aleatoric: more subjects in the study would not narrow it.",
        [
            Panel(title(name, fit, what), partial(draw, fit=fit, name=name))
            for name, fit in pairs
            for what, draw in (("", _new_band), (": standard deviations", _new_parts))
        ],
        columns=2,
    )
    values: dict[str, dict[str, list[Scalar]]] = {}
    for fit in fits:
        for x in fit.scalars:
            if subject := _subject_of(x, fit):
                by_method = values.setdefault(x.name.removesuffix(f"[{subject}]"), {})
                by_method.setdefault(fit.method, []).append(replace(x, condition=subject))
    colours = {fit.method: fit.colour for fit in fits}
    yield from paginate(
        "subject-values",
        "The subjects' values",
        "Medians and 95% intervals, in the order of the medians. If the intervals are as wide as "
        "the medians' range, the data say little of single subjects.",
        [
            Panel(
                name,
                partial(draw_intervals, by_method=x, colours=colours, text=fits[0].label(name)),
            )
            for name, x in values.items()
        ],
        columns=2,
        height=1.6,
    )


def _subject_of(scalar: Scalar, fit: Summary) -> str:
    """Return the subject that a scalar belongs to, or "" if it is the population's."""
    if scalar.role == "subject":
        return scalar.condition
    return scalar.condition if len(fit.subjects) > 1 and scalar.condition in fit.subjects else ""


def _of_subjects(fit: Summary, name: str) -> list[ObservableSummary]:
    every = (x for x in fit.observables if x.expected.name == name)
    return [x for x in every if x.expected.condition in fit.subjects]


def _dots(ax: Axes, x: np.ndarray, y: np.ndarray, colour: str, name: str) -> None:
    size = 3 if len(x) <= 300 else 1.5
    ax.plot(x, y, "o", color=colour, markersize=size, markeredgewidth=0, alpha=0.6, label=name)


def _overview(ax: Axes, fit: Summary, name: str) -> None:
    subjects = _of_subjects(fit, name)
    time = subjects[0].expected.time
    offset, medians = (
        mark_time(ax, fit, time[-1]),
        [x.expected.band.median for x in subjects],
    )
    alpha = float(np.clip(3 / np.sqrt(len(subjects)), 0.15, 0.8))
    ax.plot(
        time + offset, drawable(np.transpose(medians)), color=fit.colour, lw=0.8, alpha=alpha,
        label=[f"_median of {x.expected.condition}" for x in subjects],
    )  # fmt: skip
    ax.set_ylabel(fit.label(name))
    ax.plot([], [], color=fit.colour, label="a subject's median")
    for kind, colour, readings in (
        ("observed", INK, [x.fitted for x in subjects]),
        ("held out", ALERT, [x.held_out for x in subjects]),
    ):
        if len(times := np.concatenate([x.times for x in readings])):
            _dots(ax, times + offset, np.concatenate([x.values for x in readings]), colour, kind)


def _agreement(ax: Axes, fit: Summary, name: str) -> None:
    readings = [x.fitted for x in _of_subjects(fit, name)]
    fitted = drawable(np.concatenate([x.predicted.median for x in readings]))
    _dots(ax, fitted, values := np.concatenate([x.values for x in readings]), INK, "observed")
    ends = [values.min(), values.max()]
    ax.plot(ends, ends, color=GREY, lw=0.8, zorder=0, label="_")
    ax.set(xlabel=f"fitted {fit.label(name)}", ylabel=f"observed {fit.label(name)}")


def _predictive_check(ax: Axes, fit: Summary, name: str) -> None:
    group = fit.population["predictive_check"]
    bins = group.isel(bin=group["observable"].values == name)
    offset = mark_time(ax, fit, float(fit.data["time"].max()))
    rows = fit.data[(fit.data["observable"] == name) & (fit.data["use"] == "fitted")]
    _dots(ax, rows["time"].to_numpy() + offset, rows["value"].to_numpy(), GREY, "observed")
    x = bins["time"].values + offset
    ax.set_ylabel(fit.label(name))
    for i, middle in enumerate((False, True, False)):
        kind = "median" if middle else "10th and 90th"
        (low, _, high), seen = bins["simulated"].values[:, i].T, bins["observed"].values[:, i]
        fill(ax, x, low, high, fit.colour, 0.4 if middle else 0.16, f"simulated {kind}")
        ax.plot(x, seen, "-" if middle else "--", color=INK, lw=1.1, label=f"observed {kind}")
        if (out := (seen < low) | (seen > high)).any():
            ax.plot(x[out], seen[out], "D", color=ALERT, markersize=4, label="outside its band")


def _new_subject(ax: Axes, fit: Summary, name: str) -> tuple[xr.Dataset, np.ndarray]:
    subject = fit.population["new_subject"].sel(observable=name)
    ax.margins(x=0)
    return subject, subject["time"].values + mark_time(ax, fit, float(subject["time"][-1]))


def _new_band(ax: Axes, fit: Summary, name: str) -> None:
    subject, x = _new_subject(ax, fit, name)
    latent, noisy = (Band(*each) for each in subject["band"].values)
    fill(ax, x, noisy.lower, noisy.upper, fit.colour, 0.15, "95% predictive")
    fill(ax, x, latent.lower, latent.upper, fit.colour, 0.3, "95% without noise")
    ax.plot(x, drawable(latent.median), color=fit.colour, label="median")
    limit(ax, noisy)
    ax.set_ylabel(fit.label(name))


def _new_parts(ax: Axes, fit: Summary, name: str) -> None:
    subject, x = _new_subject(ax, fit, name)
    styles = (("aleatoric", ":", INK), ("epistemic", "-", INK), ("of which subjects", "--", GREY))
    for i in (0, 2, 1):
        kind, style, colour = styles[i]
        ax.plot(x, drawable(np.sqrt(subject["parts"].values[i])), style, color=colour, label=kind)
    ax.set_ylim(bottom=0)
    ax.set_ylabel(f"sd of {fit.label(name)}")


def draw_intervals(
    ax: Axes,
    by_method: dict[str, list[Scalar]],
    colours: dict[str, str],
    text: str,
    noun: str = "subject",
) -> None:
    """Draw scalars' medians and 95% intervals in order, each named by its condition."""
    first = next(iter(by_method.values()))
    order, places = np.argsort([x.band.median for x in first]), np.arange(len(first))
    few = len(first) <= MOST_LABELS
    for k, (method, scalars) in enumerate(by_method.items()):
        bands, shade = [scalars[i].band for i in order], colours[method]
        low, middle, high = drawable(np.array([(x.lower, x.median, x.upper) for x in bands]).T)
        x = places + 0.5 * (k - (len(by_method) - 1) / 2) / len(by_method)
        ax.vlines(
            x, low, high, color=shade, lw=1.2 if few else 0.5, alpha=0.6, label=f"_{method}: 95%"
        )
        ax.plot(x, middle, "o", color=shade, markersize=3.5 if few else 1.5, label=method)
    if np.isfinite(truth := np.array([first[i].truth for i in order])).any():
        ax.plot(places, truth, "x", color=INK, markersize=4, label="truth")
    if named := few and max(len(x.condition) for x in first) * len(first) <= 48:
        ax.set_xticks(places, [shorten(first[i].condition, 12) for i in order])
    else:
        ax.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    ax.set(xlabel=noun if named else "rank", ylabel=text)

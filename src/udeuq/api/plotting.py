"""`udeuq.plot`: one quantity of a fit on one pair of axes, by the workflow's own drawing code."""

import json
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import is_color_like, to_hex
from matplotlib.figure import Figure as Canvas

from udeuq.api.answer import answer_of, open_result, summarise_result
from udeuq.api.problem import Problem, require_problem
from udeuq.api.stored import as_stored
from udeuq.errors import InputError, suggest
from udeuq.model.against import can_slice, entries_of, read_against
from udeuq.report.against import draw_paths, draw_slice, paths_of
from udeuq.report.canvas import STYLE, legend_columns, legend_entries, wrapped
from udeuq.report.densities import draw_density
from udeuq.report.population import MOST_LABELS, draw_intervals
from udeuq.report.reproduction import is_reproduction_number
from udeuq.report.several import COLOURS, MOST_COLOURS, curve_in, draw_several
from udeuq.report.ticks import readable_ticks
from udeuq.results.learned import slice_group
from udeuq.results.learned_summary import Slice, read_function
from udeuq.results.quantities import Curve, ObservableSummary, Scalar, pooled
from udeuq.results.summary import Summary, groups_of

SIZE = (5.2, 3.3)  # inches
Drawing = Callable[[Axes], None]


class PrintableFigure(Canvas):
    """A figure whose PDF and SVG files hold text that an editor can select and change."""

    def savefig(self, *args: Any, **kwargs: Any) -> None:
        with matplotlib.rc_context({"pdf.fonttype": 42, "ps.fonttype": 42, "svg.fonttype": "none"}):
            super().savefig(*args, **kwargs)


def plot(
    problem: Problem,
    result: xr.DataTree | str | Path,
    name: str,
    ax: Axes | None = None,
    *,
    against: str | None = None,
    condition: str | None = None,
    latent: bool = False,
    color: str | None = None,
) -> Axes:
    """Draw one quantity of a fit, with its bands and the model's `labels`.

    Parameters
    ----------
    problem
        The one that was fitted. Its labels are used, so editing them needs no new fit.
    result
        From `fit` or `load_result`, or a path that `load_result` takes.
    name
        A state, observable, expression, learned term or parameter. What changes is drawn over
        time, an observable with its data; what does not is drawn as a density. An indexed name
        without subscripts gives all its entries.
    ax
        The matplotlib Axes to draw on, which keep their own style. By default a new figure's.
    against
        A state, in place of time. A function of that state is drawn with its other inputs held,
        and anything else along the path of the fit.
    condition
        One of the fit's conditions or `predict.scenarios`. By default all that have data.
    latent
        Where an observable shares its name with another quantity, draw that other one.
    color
        That of a single series, as matplotlib names it. By default the method's.

    Returns
    -------
    matplotlib.axes.Axes
        Save its figure with `ax.figure.savefig("fit.pdf")`.
    """
    require_problem(problem, "plot")
    if ax is not None and not isinstance(ax, Axes):
        raise InputError(f"plot: ax is a {type(ax).__name__}. Give one matplotlib Axes.")
    if color is not None and not is_color_like(color):
        raise InputError(f"plot: {color!r} is no colour. Give one such as 'teal' or '#0072b2'.")
    with open_result(result, "plot") as store:
        fit = summarise_result(store, "plot")
        labels = {**fit.labels, **problem._system.model.labels}
        attrs = fit.attrs | {"labels": json.dumps(labels)}
        fit = replace(fit, attrs=attrs, colour=to_hex(color) if color else fit.colour)
        if condition is not None and (condition := str(condition)) not in fit.conditions:
            remedy = suggest(condition, fit.conditions)
            raise InputError(f"plot: the fit has no condition '{condition}'. {remedy}")
        if against in (None, "t", "time"):
            draw = _by_itself(fit, str(name), condition, latent)
        else:
            draw = _against(problem, store, fit, str(name), str(against), condition)
    if not (answer := answer_of(fit)) or answer.status == "unconverged":
        doubt = "chains that have not converged" if answer else "a fit that failed its check"
        warnings.warn(f"plot: these bands are from {doubt}. Do not trust them.", stacklevel=2)
    return _drawn(draw, ax, condition if len(fit.conditions) > 1 else None)


def _by_itself(fit: Summary, name: str, condition: str | None, latent: bool) -> Drawing:
    """Return what draws a quantity over time, or the density of one that does not change."""
    conditions = [condition] if condition else fit.observed_conditions
    kinds: list[Sequence[Curve | ObservableSummary]] = [fit.observables, fit.curves]
    for kind in kinds[latent:]:
        if names := entries_of(name, [curve_in(x).name for x in kind]):
            keys = {(x, y) for x in names for y in conditions}
            series = [x for x in kind if (curve_in(x).name, curve_in(x).condition) in keys]
            return partial(draw_several, fit=fit, series=series)
    if names := entries_of(name, [x.name for x in fit.scalars]):
        scalars = [x for x in fit.scalars if x.name in names and x.condition in ("", *conditions)]
        if scalars:
            return partial(_draw_scalars, fit=fit, scalars=scalars)
        raise InputError(f"plot: {name} has no value in {condition}. Leave out `condition`.")
    known = [curve_in(x).name for kind in kinds[latent:] for x in kind]
    known += [x.name for x in fit.scalars]
    raise InputError(
        f"plot: the fit has nothing called '{name}'. {suggest(name, dict.fromkeys(known))}"
    )


def _draw_scalars(ax: Axes, fit: Summary, scalars: Sequence[Scalar]) -> None:
    """Draw the density of each of a few scalars, or the intervals of many."""
    first, text = scalars[0], fit.common_label([x.name for x in scalars])
    named = {x.name.partition("[")[2][:-1]: x for x in scalars}
    if len(named) < len(scalars):
        named = {f"{x.name.partition('[')[2][:-1]} {x.condition}".strip(): x for x in scalars}
    if len(scalars) > MOST_COLOURS:
        by_method = {"median and 95%": [replace(x, condition=k) for k, x in named.items()]}
        noun = "subject" if fit.subjects else "entry or condition"
        ax.tick_params(axis="x", labelrotation=90 * (len(scalars) <= MOST_LABELS))
        return draw_intervals(ax, by_method, dict.fromkeys(by_method, fit.colour), text, noun)
    named = {"posterior": first} if len(scalars) == 1 else {f" {k}": x for k, x in named.items()}
    colours = dict(zip(named, COLOURS if len(scalars) > 1 else [fit.colour], strict=False))
    marked = is_reproduction_number(fit, first.name, first.role, first.band)
    draw_density(ax, named, colours, marked, text)


def _against(
    problem: Problem, store: Any, fit: Summary, name: str, state: str, condition: str | None
) -> Drawing:
    """Return what draws a quantity against a state."""
    model = problem._system.model
    try:
        pairs = read_against(model, {name: [state]})
    except InputError as failure:
        raise InputError(f"plot: {failure}") from None
    if missing := {x for pair in pairs for x in pair} - {x.name for x in fit.latent()}:
        raise InputError(f"plot: the fit has no {min(missing)}. Give the problem that was fitted.")
    if len(pairs) == 1 and can_slice(model, *pairs[0]):
        stored = fit.slice(*pairs[0]) if condition in (None, fit.conditions[0]) else None
        along = stored or _slice(problem, store, *pairs[0], condition or fit.conditions[0])
        return partial(draw_slice, fit=fit, along=along, name=pairs[0][0])
    conditions = [condition] if condition else fit.observed_conditions
    paths = [x for pair in pairs for x in paths_of(fit, *pair, conditions)]
    return partial(draw_paths, fit=fit, pairs=paths)


def _slice(problem: Problem, store: Any, name: str, state: str, condition: str) -> Slice:
    """Return a slice that the store lacks, worked out as the workflow does."""
    problem, free, last = as_stored(problem, store, "plot")
    system, groups = problem._system, groups_of(store)
    solved = groups["trajectories"].sel(condition=list(system.conditions), time=slice(last))
    picked = np.searchsorted(groups["unconstrained_posterior"]["draw"], solved["draw"])
    free = free.reshape(solved.sizes["chain"], -1, problem.dim)[:, picked].reshape(-1, problem.dim)
    paths = {x: pooled(solved[x]) for x in system.model.initial}
    system = replace(system, conditions={**system.conditions, **problem._inputs.scenarios()})
    coords, times = {x: solved[x].to_numpy() for x in ("chain", "draw")}, solved["time"].to_numpy()
    group = slice_group(system, None, name, free, paths, times, coords, [state], condition)
    if group is None:
        raise InputError("plot: no draw of this fit could be solved. See the warnings of `fit`.")
    return read_function(name, group, groups).slices[0]


def _drawn(draw: Drawing, ax: Axes | None, title: str | None) -> Axes:
    """Return the axes with the drawing and its legend. Only new axes take udeuq's style."""
    figure = ax.figure if ax else _new_figure()
    with matplotlib.rc_context({"text.parse_math": False} if ax else STYLE):
        is_new, ax = ax is None, ax or figure.add_subplot()
        readable_ticks(ax)
        draw(ax)
        if title:
            ax.set_title(title)
        entries = legend_entries([ax])
        place: dict[str, Any] = {"loc": "best", "fontsize": "small", "frameon": False}
        if is_new:
            ax.set(
                xlabel=wrapped(ax.get_xlabel(), SIZE[0] - 1), ylabel=wrapped(ax.get_ylabel(), 2.6)
            )
            place = {"loc": "lower center", "bbox_to_anchor": (0.5, 1.08 if title else 1)}
            place |= {"ncols": legend_columns(entries, SIZE[0] - 0.8), "columnspacing": 1.3}
        if entries.keys() - {"posterior"}:
            ax.legend(
                entries.values(), entries.keys(), handlelength=1.6, handletextpad=0.5, **place
            )
    # These texts may be older than the context, and their words are the user's.
    for text in (ax.title, ax.xaxis.label, ax.yaxis.label):
        text.set_parse_math(False)
    return ax


def _new_figure() -> Canvas:
    """Return a figure that pyplot manages, so that `plt.show` and notebooks display it."""
    import matplotlib.pyplot as plt

    return plt.figure(figsize=SIZE, layout="constrained", FigureClass=PrintableFigure)

"""Which figures a problem gets, in what order, and what their captions say."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from udeuq.report.against import draw_paths, draw_prior, draw_slice, draw_surface, paths_of
from udeuq.report.canvas import Panel, paginate
from udeuq.report.curves import draw_curve, draw_observable
from udeuq.report.densities import draw_density
from udeuq.report.multiples import crowded, draw_multiples
from udeuq.report.population import FITS_IN_DETAIL, draw_population, in_brief
from udeuq.report.presenter import Presenter
from udeuq.report.process import draw_extinction
from udeuq.report.reproduction import is_reproduction_number
from udeuq.report.scatter import draw_pair, ranked_pairs
from udeuq.report.section import Figure
from udeuq.report.style import label
from udeuq.report.traces import draw_traces
from udeuq.report.variance import draw_variance
from udeuq.results.quantities import Curve, Scalar
from udeuq.results.summary import Summary

MOST_PAIRS = 8
BANDS = {
    "epistemic": "The epistemic band is the uncertainty of the noise-free value.",
    "credible": "The credible band is the uncertainty of the value without observation noise. "
    "Here and below, it holds both what is not known of the parameters and the process noise.",
}
SLICES = (
    "One state varies while any other inputs stay where the axis says. Ticks mark the values that "
    "the fit visited over the observed period, with those inputs within a tenth of their range of "
    "there. The grey part is extrapolation."
)


def draw_all(
    every: Sequence[Summary], fits: Sequence[Summary], presenters: Mapping[str, Presenter]
) -> Iterator[Figure]:
    """Yield one problem's figures: how `every` method began, and then the draws of `fits`."""
    for fit in every:
        yield from presenters[fit.method].figures(fit, "first")
    yield from draw_population(fits)
    with_data, fits = [in_brief(x, FITS_IN_DETAIL) for x in fits], [in_brief(x) for x in fits]
    yield from _side_by_side(
        "data",
        "Data and fit",
        f"{BANDS[fits[0].band_name]} The predictive band adds observation noise, and should hold "
        "about 95% of the observations.",
        with_data,
        _observables,
    )
    for fit in fits:
        yield from draw_multiples(fit)
    yield from draw_extinction(fits[0])
    yield from _side_by_side(
        "hidden-states",
        "Hidden states",
        "No observable reads these states, so the data constrain them only through the equations.",
        fits,
        partial(_curves, wanted=lambda curve: curve.role == "state" and curve.hidden),
    )
    yield from _side_by_side(
        "observed-states",
        "Indirectly observed states",
        "An observable reads these states, but only scaled, combined or as an increment.",
        fits,
        partial(_curves, wanted=_indirect_states(fits)),
    )
    yield from _side_by_side(
        "expressions",
        "Expressions",
        "The model's named expressions that change over time.",
        fits,
        partial(_curves, wanted=lambda curve: curve.role == "expression"),
    )
    yield from _side_by_side(
        "learned-over-time",
        "Learned terms over time",
        "Each network's output along the fitted solution. Where the band is wide, the data say "
        "little about the term, and its shape there is not a finding.",
        fits,
        partial(_curves, wanted=lambda curve: curve.role == "network"),
    )
    yield from _side_by_side(
        "learned-against-states",
        "Learned terms against their states",
        SLICES,
        fits,
        _slices,
    )
    yield from _side_by_side(
        "against-states",
        "Quantities against states",
        f"A band is a function of that state. {SLICES} A line with crosses is the path of the "
        "median fit, with the 95% intervals at some of its times.",
        fits,
        _against,
    )
    yield from paginate(
        "learned-surfaces",
        "Learned terms over both of their states",
        "The data inform the network only near the path of the fit. Away from it, even a small "
        "standard deviation is no evidence.",
        [panel for fit in fits for panel in _surfaces(fit, named=len(fits) > 1)],
        columns=2,
        height=2.6,
    )
    yield from _side_by_side(
        "priors",
        "Learned terms and their priors",
        "Grey is what the model allows before it sees any data. Where the fitted band is as wide, "
        "it repeats the prior. A fit that leaves the grey band, or turns much faster than the "
        "draws do, strains the prior.",
        [fit for fit in fits if fit.priors],
        _priors,
    )
    for fit in fits:
        yield from presenters[fit.method].figures(fit, "bands")
    yield from _densities(fits)
    yield from _pairs(fits)
    for fit in fits:
        yield from draw_traces(fit)
        yield from presenters[fit.method].figures(fit, "last")
    yield from draw_variance(fits)


def _side_by_side(
    stem: str,
    title: str,
    caption: str,
    fits: Sequence[Summary],
    panels: Callable[[Summary], list[Panel]],
) -> Iterator[Figure]:
    """Return figures of one method's panels in a grid, or of several with a column for each."""
    if len(fits) < 2:
        return paginate(stem, title, caption, [panel for fit in fits for panel in panels(fit)])
    grid = [
        replace(panel, method=fit.method)
        for row in zip(*map(panels, fits), strict=True)
        for fit, panel in zip(fits, row, strict=True)
    ]
    colours = {fit.method: fit.colour for fit in fits}
    return paginate(stem, title, caption, grid, columns=len(fits), colours=colours)


def _observables(fit: Summary) -> list[Panel]:
    elsewhere = crowded([o.expected.name for o in fit.observables])
    return [
        Panel(
            label(o.expected.name, o.expected.condition, fit.conditions),
            partial(draw_observable, fit=fit, observable=o),
        )
        for o in fit.observables
        if o.expected.name not in elsewhere
    ]


def _curves(fit: Summary, wanted: Callable[[Curve], bool]) -> list[Panel]:
    elsewhere = crowded([c.name for c in fit.curves])
    return [
        Panel(label(c.name, c.condition, fit.conditions), partial(draw_curve, fit=fit, curve=c))
        for c in fit.curves
        if c.name not in elsewhere and wanted(c)
    ]


def _indirect_states(fits: Sequence[Summary]) -> Callable[[Curve], bool]:
    """Return a filter for the observed states that the figure of the data does not show."""
    indirect = {
        (curve.name, curve.condition)
        for fit in fits
        for curve in fit.curves
        if curve.role == "state"
        and not curve.hidden
        and not any(curve.repeats(o.expected) for o in fit.observables)
    }
    return lambda curve: (curve.name, curve.condition) in indirect


def _slices(fit: Summary) -> list[Panel]:
    return [
        Panel(term.name, partial(draw_slice, fit=fit, along=along, name=term.name))
        for term in fit.learned
        for along in term.slices
    ]


def _against(fit: Summary) -> list[Panel]:
    """Return the panels that `predict.against` asks for."""
    return [
        Panel(
            f"{name} against {state}",
            partial(draw_slice, fit=fit, along=along, name=name)
            if (along := fit.slice(name, state))
            else partial(draw_paths, fit=fit, pairs=paths_of(fit, name, state, fit.conditions)),
        )
        for name, state in fit.parsed("against", [])
    ]


def _priors(fit: Summary) -> list[Panel]:
    return [
        Panel(
            label(prior.name, fit.conditions[0], fit.conditions),
            partial(draw_prior, fit=fit, prior=prior),
        )
        for prior in fit.priors
    ]


def _surfaces(fit: Summary, named: bool) -> list[Panel]:
    return [
        Panel(
            f"{term.name}: {statistic}" + (f" · {fit.method}" if named else ""),
            partial(draw_surface, fit=fit, term=term, values=values, colours=colours),
        )
        for term in fit.learned
        if term.surface is not None
        for statistic, values, colours in zip(
            ("mean", "standard deviation"), term.surface, ("viridis", "Oranges"), strict=True
        )
    ]


def _densities(fits: Sequence[Summary]) -> Iterator[Figure]:
    colours = {fit.method: fit.colour for fit in fits}
    quantities: dict[str, dict[str, Scalar]] = {}
    marked, texts = set(), {}
    for fit in fits:
        for scalar in fit.scalars:
            name = label(scalar.name, scalar.condition, fit.conditions)
            quantities.setdefault(name, {})[fit.method] = scalar
            texts[name] = fit.label(scalar.name)
            if is_reproduction_number(fit, scalar.name, scalar.role, scalar.band):
                marked.add(name)
    draw = partial(draw_density, colours=colours)
    return paginate(
        "parameters",
        "Parameter densities",
        "Parameters and scalar expressions, each density scaled to the same height. Ticks mark the "
        "draws when they are few; vertical lines stand in for a density when they are too few or "
        "too alike to smooth.",
        [
            Panel(
                name,
                partial(draw, by_method=s, reproduction_number=name in marked, label=texts[name]),
            )
            for name, s in quantities.items()
        ],
        columns=4,
        height=1.4,
        left=0.25,
    )


def _pairs(fits: Sequence[Summary]) -> Iterator[Figure]:
    pairs = ranked_pairs(fits)
    rows = zip(*(fit.parameters for fit in fits), strict=True)
    scalars = [{fit.method: s for fit, s in zip(fits, row, strict=True)} for row in rows]

    def panels(fit: Summary) -> list[Panel]:
        return [
            Panel(
                f"{scalars[y][fit.method].name} against {scalars[x][fit.method].name}",
                partial(draw_pair, fit=fit, across=scalars[x], up=scalars[y]),
            )
            for x, y in pairs[:MOST_PAIRS]
        ]

    caption = (
        "The most correlated pair comes first. A narrow ridge means that the data determine a "
        "combination of the two parameters better than either."
    )
    if len(pairs) > MOST_PAIRS:
        caption += f" {MOST_PAIRS} of {len(pairs):,} pairs are drawn."
    return _side_by_side("pairs", "Parameter pairs", caption, fits, panels)

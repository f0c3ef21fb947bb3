"""Keeping formulas to a learned term's `monotone`, `through` and `period`. Imports no JAX.

Points and periods hold for each term of the library, and so for any sum. Whether a sum is monotone
depends on its numbers, and is checked after its refit.
"""

from collections.abc import Mapping

import numpy as np

from udeuq.analyses.formulas.library import UNDERSHOOT, Library, LibraryTerm
from udeuq.analyses.formulas.settings import Question, SoughtFunction
from udeuq.analyses.formulas.slots import Key
from udeuq.analyses.formulas.visits import Point, Visits, value_of
from udeuq.analyses.formulas.writing import formula
from udeuq.errors import InputError
from udeuq.model.parser import names_in, renamed
from udeuq.runtime.streams import stream

LINES = 32  # along each monotone input, with the others at random values
# The sizes of input at which a formula is checked, over the largest that the fit visited.
SIZES = np.unique(np.r_[np.geomspace(1e-6, 1e3, 73), np.linspace(0, 2, 129)])
ROUNDING = 1e-9


def constrained(question: Question, library: Library, visits: Visits) -> tuple[Library, list[str]]:
    """Return the library with terms that vanish at the points and repeat with the periods.

    Also return the user's terms that had to be left out.
    """
    # Two values of each shape tell a number from what only happens to have that value.
    levels = np.array([[0.3], [0.8]])
    point = visits.sample() | {k: x.prior.quantile(levels) for k, x in library.shapes.items()}
    kept, left_out = list[LibraryTerm](), list[str]()
    with np.errstate(all="ignore"):
        for given in library.terms:
            output = question.outputs[given.output]
            term = _less_its_value(given, output, point) if len(output.points) == 1 else given
            if term and _holds(term, output, point):
                kept.append(term)
            elif given.family == "own":
                left_out.append(given.factors[0].removeprefix("* "))
    return library._replace(terms=kept), left_out


def _less_its_value(term: LibraryTerm, output: SoughtFunction, point: Point) -> LibraryTerm | None:
    """Return the term less its value at the output's point, or None if that is nothing new."""
    ((inputs, _),), there = output.points, f"1 {term.factors[0]}".removeprefix("1 * ")
    numbers = {
        x: f"{value:.15g}" if value >= 0 else f"({value:.15g})"
        for x, value in zip(output.inputs[0], inputs, strict=True)
    }
    for text in (x for x in numbers if x[0] == "("):
        there = there.replace(text, numbers[text])
    there = renamed(there, numbers)
    try:
        values = value_of(there, point)
    except InputError:  # as for log(0)
        return None
    if not values.any() or not point.keys().isdisjoint({*names_in(there)} - {*term.shapes}):
        return term
    if not term.factors[0] or "" in term.clashes or not np.isfinite(values).all():
        return None
    if np.ptp(values) == 0:
        there = f"{values.flat[0]:.15g}"
    less = f"+ {there[1:]}" if there[0] == "-" else f"- {there}"
    factors, guarded = (
        tuple(f"* ({f'1 {x}'.removeprefix('1 * ')} {less})" for x in texts)
        for texts in (term.factors, term.guarded)
    )
    return term._replace(factors=factors, guarded=guarded)


def _holds(term: LibraryTerm, output: SoughtFunction, point: Point) -> bool:
    """Return whether a term vanishes at the output's points, and repeats with its periods."""
    if not (output.points or any(output.periods)):
        return True
    text, inputs = f"1 {term.factors[0]}", output.inputs[0]
    values = value_of(f"1 {term.guarded[0]}", point)
    misses = [
        value_of(text, {**point, **dict(zip(inputs, x, strict=True))}) for x, _ in output.points
    ]
    misses += [
        value_of(text, {**point, x: value_of(x, point) + period}) - values
        for x, period in zip(inputs, output.periods, strict=True)
        if period
    ]
    return all((np.abs(x) <= ROUNDING * np.abs(values).max()).all() for x in misses)


def is_allowed(
    question: Question, library: Library, visits: Visits, key: Key, numbers: Mapping[str, float]
) -> bool:
    """Return whether a candidate is monotone as its learned terms are, also far from the data."""
    for index, output in enumerate(question.outputs):
        terms = tuple(i for i in key if library.terms[i].output == index)
        if not terms and output.offset:
            return False
        for position, sign in ((i, x) for i, x in enumerate(output.signs) if x):
            point = _lines(output, visits, position)
            with np.errstate(all="ignore"):
                values = value_of(formula(library, terms, numbers, 17), point)
                slack = ROUNDING * np.minimum(np.abs(values[:, 1:]), np.abs(values[:, :-1]))
                if (sign * np.diff(values) < -slack).any():
                    return False
    return True


def _lines(output: SoughtFunction, visits: Visits, position: int) -> Point:
    """Return points `[line, place]` along which the input at this position rises.

    An input that was never negative is taken to be unable to be.
    """
    rng, sample = stream("formulas", "monotone"), visits.sample()
    rows = rng.integers(len(sample["t"]), size=(LINES, 1))
    point = {k: x[rows] for k, x in sample.items()}
    for i, text in enumerate(output.inputs[0]):
        extent = visits.extent(output, i)
        grid = SIZES * extent.size
        if extent.low < -UNDERSHOOT * extent.size:
            grid = np.r_[-grid[:0:-1], grid]
        point[text] = grid[None] if i == position else rng.choice(grid, (LINES, 1))
    return dict(zip(point, np.broadcast_arrays(*point.values()), strict=True))

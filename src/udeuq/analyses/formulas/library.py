"""The terms that formulas are sums of, with their prior odds. Imports no JAX.

A term is a coefficient times a factor. Other numbers in the factor, such as a half-saturation
constant, are its *shapes*. The terms of one family in one input share theirs.
"""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from udeuq.analyses.formulas.settings import Question, SoughtFunction
from udeuq.errors import InputError
from udeuq.model.distributions import Distribution
from udeuq.model.parser import names_in, parse, renamed

MAX_TERMS = 500  # over all outputs, since one kernel holds them all
MAX_LENGTH = 200_000  # characters, in all terms of all entries
# The prior odds of the terms of each kind add up to these, so a formula has about two terms.
DEGREES = (0.3, 0.9, 0.5, 0.3)
FAMILIES = {
    "michaelis_menten": 0.2,
    "hill": 0.1,
    "exponential": 0.1,
    "logarithm": 0.06,
    "sine": 0.1,
}
OWN = 0.3  # of each of the user's, unless they are more than three
HARMONICS = (
    0.5,
    0.15,
    0.05,
)  # of the cosine, and of the sine, at each multiple of a stated period's frequency
UNDERSHOOT = 0.1  # as a share of an input's size: a fit may stray so far below zero


class Extent(NamedTuple):
    """The values that an input took."""

    low: float
    high: float

    @property
    def size(self) -> float:
        return max(abs(self.low), abs(self.high))

    @property
    def is_wide(self) -> bool:
        return self.high - self.low > 1e-9 * self.size


class Form(NamedTuple):
    """A built-in factor in the input `{x}`. `{p}` is that too, but kept positive while unused."""

    family: str
    text: str
    multiplies: bool = True  # whether it also comes times each other input
    complements: str = ""  # a form that it is one minus, but for a factor
    needs: str = "not negative"


_MENTEN, _HILL = "* {x} / ({K} + {x})", "* ({p} / {K})**{n} / (1 + ({p} / {K})**{n})"
FORMS = (
    Form("michaelis_menten", _MENTEN),
    Form("michaelis_menten", "/ ({K} + {x})", complements=_MENTEN),
    Form("hill", _HILL),
    Form("hill", "/ (1 + ({p} / {K})**{n})", complements=_HILL),
    Form("hill", "* {x} / (1 + ({p} / {K})**{n})"),
    Form("exponential", "* exp(-{x} / {K})", needs=""),
    Form("exponential", "* {x} * exp(-{x} / {K})"),
    Form("exponential", "* exp({x} / {K})", needs=""),
    Form("logarithm", "* log(1 + {p} / {K})"),
    Form("logarithm", "* log({p})", False, needs="positive"),
    Form("logarithm", "* {x} * log({p})", False, needs="positive"),
    Form("sine", "* sin({x})", False, needs=""),
    Form("sine", "* cos({x})", False, needs=""),
    Form("sine", "* sin({w} * {x} + {phi})", False, needs=""),
)


class ShapeParameter(NamedTuple):
    name: str
    symbol: str
    prior: Distribution


class LibraryTerm(NamedTuple):
    output: int
    family: str
    # What follows the coefficient, for each of the output's names; and the same, made safe.
    factors: tuple[str, ...]
    guarded: tuple[str, ...]
    shapes: tuple[str, ...] = ()
    odds: float = 0.0
    # With any of these factors, it would only spell another formula differently.
    clashes: tuple[str, ...] = ()

    @property
    def is_plain(self) -> bool:
        return self.family in ("polynomial", "own")


class Library(NamedTuple):
    terms: Sequence[LibraryTerm]
    shapes: dict[str, ShapeParameter]
    stems: Sequence[str]  # for each output, a start of names that the model does not use
    offsets: Sequence[float]  # for each output, a number that every formula starts with

    def coefficient(self, i: int) -> str:
        return f"{self.stems[self.terms[i].output]}_c{i}"

    def switch(self, i: int) -> str:
        """Return the name that turns a user's term on, since it may be undefined while unused."""
        return f"{self.coefficient(i)}_on" if self.terms[i].family == "own" else ""


def build_library(question: Question, extent: Callable[[SoughtFunction, int], Extent]) -> Library:
    """Return the library. `extent` gives the range of an output's input at some position."""
    library = Library([], {}, _stems(question), [x.offset for x in question.outputs])
    terms = list[LibraryTerm]()
    for i, output in enumerate(question.outputs):
        extents = [extent(output, k) for k in range(len(output.inputs[0]))]
        varied = [k for k, x in enumerate(extents) if x.is_wide and not output.periods[k]]
        terms += _own(question, i, library)
        if "polynomial" in question.settings.builtin:
            terms += _monomials(i, output, varied)
        if "sine" in question.settings.builtin:
            terms += _harmonics(i, output, varied)
        forms = [
            term
            for k, form in itertools.product(varied, FORMS)
            if form.family in question.settings.builtin
            for term in _of_form(form, i, output, k, varied, extents[k], library)
        ]
        counts = Counter(x.family for x in forms)
        terms += [x._replace(odds=FAMILIES[x.family] / counts[x.family]) for x in forms]
    if len(terms) > MAX_TERMS:
        raise InputError(
            f"the library would have {len(terms):,} terms; the limit is {MAX_TERMS}. Give the "
            "term fewer inputs, or list fewer families in `builtin`."
        )
    if (length := sum(len(text) for x in terms for text in x.factors)) > MAX_LENGTH:
        raise InputError(
            f"written out, the library has {length:,} characters; the limit is {MAX_LENGTH:,}. "
            "Name long inputs and terms in the model's `expressions`, or list fewer."
        )
    return library._replace(terms=terms)


def log_total_odds(library: Library, most: int) -> float:
    """Return the log of the summed odds of all formulas with up to `most` terms an output."""
    total = 0.0
    for output in range(len(library.stems)):
        by_size = [1.0] + [0.0] * most
        for odds in (x.odds for x in library.terms if x.output == output):
            by_size[1:] = [x + odds * fewer for fewer, x in itertools.pairwise(by_size)]
        total += math.log(sum(by_size))
    return total


def _stems(question: Question) -> list[str]:
    taken, stems = [*question.names, *question.model.terms], list[str]()
    mine = set(question.model.hyperparameters)
    for output in question.outputs:
        stem = output.name.partition("[")[0]
        while stem in stems or any(x.startswith(f"{stem}_") for x in taken if x not in mine):
            stem += "_"
        stems.append(stem)
    return stems


def _own(question: Question, index: int, library: Library) -> Iterator[LibraryTerm]:
    user_terms = question.outputs[index].own
    new = {x: f"{library.stems[index]}_own_{x}" for x in question.priors}
    library.shapes.update({x: ShapeParameter(x, k, question.priors[k]) for k, x in new.items()})
    known = dict.fromkeys(new, question.names[next(iter(question.model.initial))])

    def factor(text: str) -> str:
        """Return the text as a factor, in parentheses if it is a sum or a comparison."""
        bare = parse(f"t * {text}", {**question.names, **known})
        loose = bare.op not in ("mul", "div") or text[0] in "+-−–"
        return f"* ({renamed(text, new)})" if loose else f"* {renamed(text, new)}"

    for texts in user_terms:
        factors = tuple(map(factor, texts))
        shapes = tuple(dict.fromkeys(new[x] for text in texts for x in names_in(text) if x in new))
        yield LibraryTerm(index, "own", factors, factors, shapes, min(OWN, 1 / len(user_terms)))


def _monomials(index: int, output: SoughtFunction, varied: list[int]) -> Iterator[LibraryTerm]:
    for degree, odds in enumerate(DEGREES):
        choices = list(itertools.combinations_with_replacement(varied, degree))
        for powers in map(Counter, choices):
            factors = tuple(
                " ".join(f"* {row[k]}" + f"**{n}" * (n > 1) for k, n in powers.items())
                for row in output.inputs
            )
            yield LibraryTerm(index, "polynomial", factors, factors, (), odds / len(choices))


def _harmonics(index: int, output: SoughtFunction, varied: list[int]) -> Iterator[LibraryTerm]:
    """Yield the waves of each input that has a period, alone and times each of the `varied`."""
    for k, period in ((k, x) for k, x in enumerate(output.periods) if x):
        waves = itertools.product(enumerate(HARMONICS, 1), ("cos", "sin"), [None, *varied])
        for (n, odds), wave, other in waves:
            factors = tuple(
                ("" if other is None else f"* {row[other]} ")
                + f"* {wave}({2 * n} * pi * {row[k]} / {period:.15g})"
                for row in output.inputs
            )
            yield LibraryTerm(index, "sine", factors, factors, (), odds / (1 + len(varied)))


def _of_form(
    form: Form,
    index: int,
    output: SoughtFunction,
    k: int,
    varied: list[int],
    extent: Extent,
    to: Library,
) -> Iterator[LibraryTerm]:
    """Yield the terms of a form in the input `k`, and add their shapes `to` a library."""
    if extent.low <= {"positive": 0, "not negative": -UNDERSHOOT * extent.size}.get(
        form.needs, -math.inf
    ):
        return
    priors = {
        "K": Distribution("lognormal", (math.log(0.3 * extent.size), 1.3)),
        "n": Distribution("lognormal", (math.log(2.5), 0.5), low=1.3),  # at 1 it is another form
        "w": Distribution("lognormal", (math.log(4 * math.pi / (extent.high - extent.low)), 0.9)),
        "phi": Distribution("normal", (0.0, 2.0)),
    }
    stem = f"{to.stems[index]}_{form.family}{k}"
    names = {x: f"{stem}_{x}" for x in priors if f"{{{x}}}" in form.text}
    to.shapes.update({x: ShapeParameter(x, symbol, priors[symbol]) for symbol, x in names.items()})

    def written(text: str, other: int | None, guard: str = "{}") -> tuple[str, ...]:
        return tuple(
            (
                ("" if other is None else f"* {row[other]} ")
                + text.format(x=row[k], p=guard.format(row[k]), **names)
            ).strip()
            for row in output.inputs
        )

    for other in [None, *(x for x in varied if x != k and form.multiplies)]:
        clashes = [written(x, other)[0] for x in ("", form.complements) if form.complements]
        factors, guarded = written(form.text, other), written(form.text, other, "max({}, 1e-30)")
        yield LibraryTerm(
            index, form.family, factors, guarded, tuple(names.values()), 0, tuple(clashes)
        )

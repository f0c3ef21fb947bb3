"""The entries of a model file that are estimated: parameters and learned terms."""

import graphlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from udeuq.config.document import Document, Keys
from udeuq.errors import suggest
from udeuq.model.dependent_priors import SCORES, DependentPrior
from udeuq.model.distributions import Distribution
from udeuq.model.families import FAMILIES
from udeuq.model.families.lazy import special
from udeuq.model.graph import Node, number, ordered, replaced
from udeuq.model.parameters import Parameter, strata, stratified_draws
from udeuq.model.schema import ModelFile, ParameterEntry
from udeuq.model.scope import REAL_LINE, Scope
from udeuq.model.terms import TERMS
from udeuq.model.terms.base import Term, TermEntry
from udeuq.model.terms.sizes import Sizes

DRAWS = 4096  # of the parameters that a prior names, at which it is checked


class Declared(NamedTuple):
    """A term of a model file, before it is built."""

    term: type[Term]
    entry: TermEntry

    def canonical(self) -> dict[str, Any]:
        kind = {"kind": self.term.kind} if self.term.kind else {}
        return kind | self.entry.model_dump(exclude_defaults=True)


def term_sections() -> tuple[str, ...]:
    """Return the file's sections of terms, in the order of their weights in the free vector."""
    return tuple(dict.fromkeys(term.section for term in TERMS.values()))


def read_terms(
    document: Document, file: ModelFile, sizes: Mapping[str, Sequence[Any]]
) -> dict[Keys, Declared]:
    """Return each term's checked entry, by its section and name. `sizes` are by name alone."""
    declared: dict[Keys, Declared] = {}
    for section in term_sections():
        kinds = {term.kind: term for term in TERMS.values() if term.section == section}
        named = [kind for kind in kinds if kind]
        for name, given in getattr(file, section).items():
            keys, rest = (section, name), dict(given)
            kind = str(rest.pop("kind")) if named and "kind" in rest else None
            if kind not in kinds:
                cause = f"unknown kind '{kind}'" if kind else "this is required"
                raise document.error((*keys, "kind"), f"{cause}. {suggest(kind or '', named)}")
            entry = document.validate(kinds[kind].Entry, rest, keys)
            entry._sizes = Sizes.read(sizes[name]) if name in sizes else None
            declared[keys] = Declared(kinds[kind], entry)
    return declared


def build_parameters(
    scope: Scope, entries: Mapping[str, ParameterEntry], others: Mapping[str, Parameter]
) -> dict[str, Parameter]:
    """Return those of the section `parameters`. Their priors may name each other, or `others`."""
    calls = {k: scope.call(x.prior, ("parameters", k, "prior")) for k, x in entries.items()}
    named = {k: [x.label for x in ordered(y[1]) if x.op == "parameter"] for k, y in calls.items()}
    try:
        order = list(graphlib.TopologicalSorter(named).static_order())
    except graphlib.CycleError as failure:
        cycle = failure.args[1][::-1]
        raise scope.document.error(
            ("parameters", cycle[0], "prior"),
            f"priors name each other in a cycle: {' → '.join(cycle)}. Give one of them a prior "
            "of numbers.",
        ) from None
    built = dict(others)
    for name in filter(entries.__contains__, order):
        keys, entry = ("parameters", name), entries[name]
        if all(x.uses <= {"constant"} for x in calls[name][1]):
            built[name] = build_parameter(scope, keys, entry)
        else:
            built[name] = _build_dependent(scope, keys, entry, calls[name], built)
    return {name: built[name] for name in entries}


def _build_dependent(
    scope: Scope,
    keys: Keys,
    entry: ParameterEntry,
    call: tuple[str, list[Node]],
    earlier: Mapping[str, Parameter],
) -> Parameter:
    """Return a parameter whose prior names some of the `earlier` ones."""
    (name, args), at, on_free = call, (*keys, "prior"), entry.prior_on == "free"
    family, nodes = FAMILIES[name], ordered(args)
    if family.counts:
        raise scope.document.error(at, f"{name} is for counts. Use a continuous prior.")
    is_learned = any(x.op in ("network", "weight", "weights") for x in nodes)
    if is_learned or not all(x.static for x in args):
        raise scope.document.error(
            at,
            "a prior cannot use t, an input, a state or a learned term. Use parameters and "
            "constants.",
        )
    for label in (x.label for x in nodes if x.op == "parameter" and x.label not in earlier):
        raise scope.document.error(
            at, f"this is shared by all conditions, which differ in {label}. Name a parameter."
        )
    numbers = {x: number(scope.value(x, at)) for x in nodes if x.op == "constant"}
    args = replaced(args, numbers)
    low, high = scope.bounds(entry.bounds, (*keys, "bounds")) if entry.bounds else REAL_LINE
    # An end of the support that moves with the parameters is no bound of the free value's map.
    ends = family.support(*(x.label if x.op == "number" else np.nan for x in args))
    if on_free and ends != REAL_LINE:
        raise scope.document.error(
            at,
            f"{name} does not cover the whole real line, as a prior on a free value must. Use "
            "normal, laplace, student_t or cauchy.",
        )
    if not on_free:
        low = float(np.nanmax([low, ends[0], family.domain[0]]))
        high = float(np.nanmin([high, ends[1], family.domain[1]]))
    prior = DependentPrior(name, tuple(args), *(REAL_LINE if on_free else (low, high)))
    drawn = np.broadcast_arrays(*prior.arguments(stratified_draws(earlier, DRAWS)))
    values = _checked_draws(scope, at, prior, drawn, strata(len(earlier), DRAWS))
    usual = Distribution(name, tuple(float(np.median(x)) for x in drawn), prior.low, prior.high)
    parameter = _with_map(scope, keys, entry, usual, low, high, family.log_scale and low > 0)
    free = values if on_free else parameter.transform.unconstrain(values)
    marginal = tuple(np.quantile(free, special.ndtr(SCORES)).tolist())
    return replace(parameter, dependent=replace(prior, marginal=marginal))


def _checked_draws(
    scope: Scope, keys: Keys, prior: DependentPrior, args: Sequence[np.ndarray], q: np.ndarray
) -> np.ndarray:
    """Return draws from a prior, if it is a distribution at all of these draws of its arguments."""
    family = FAMILIES[prior.family]
    for (argument, constraint), x in zip(family.arguments.items(), args, strict=True):
        if not (is_valid := np.isfinite(x) & constraint.holds(x)).all():
            raise scope.document.error(
                keys,
                f"the {argument} of {prior.family} can be {x[~is_valid][0]:.3g}. Make it "
                f"{constraint.wording} and finite, by the priors or the `bounds` of the "
                "parameters that it names.",
            )
    if (is_empty := np.isnan(values := prior.quantile(q, *args))).any():
        empty = Distribution(prior.family, tuple(x[is_empty][0] for x in args))
        raise scope.document.error(
            keys,
            f"this can be {empty}, which has no probability within [{prior.low:g}, "
            f"{prior.high:g}]. Change the bounds, or narrow the priors that it names.",
        )
    return values


def build_parameter(scope: Scope, keys: Keys, entry: ParameterEntry) -> Parameter:
    """Return the parameter of the entry at `keys`, whose prior has numbers for arguments."""
    on_free, text = entry.prior_on == "free", entry.prior
    prior = (scope.free_prior if on_free else scope.distribution)(text, (*keys, "prior"))
    low, high = scope.bounds(entry.bounds, (*keys, "bounds")) if entry.bounds else REAL_LINE
    if not on_free:
        prior = _truncate(scope, prior, low, high, (*keys, "prior"))
        low, high = prior.support
    return _with_map(scope, keys, entry, prior, low, high, FAMILIES[prior.family].log_scale)


def _with_map(
    scope: Scope,
    keys: Keys,
    entry: ParameterEntry,
    prior: Distribution,
    low: float,
    high: float,
    usually_log: bool,
) -> Parameter:
    """Return the parameter, with its map into (low, high) and its distribution of starts."""
    log = entry.scale == "log" if entry.scale else usually_log
    transform = scope.transform((low, high), entry.shift, keys)
    if log and transform.two_sided and low > 0:
        transform = replace(transform, log=True)
    elif log and (low < 0 or transform.two_sided):
        raise scope.document.error(
            (*keys, "scale"),
            f"a log scale does not fit the bounds [{low:g}, {high:g}]. Make the lower positive.",
        )
    start = None
    if entry.start:
        at = (*keys, "start")
        start = _truncate(scope, scope.distribution(entry.start, at), low, high, at)
    return Parameter(transform, prior, entry.prior_on == "free", start)


def _truncate(
    scope: Scope, whole: Distribution, low: float, high: float, keys: Keys
) -> Distribution:
    truncated = replace(whole, low=low, high=high)
    if truncated.support[0] >= truncated.support[1] or not truncated.mass > 0:
        raise scope.document.error(
            keys, f"{whole} lies outside the bounds [{low:g}, {high:g}]. Change one of them."
        )
    return truncated

"""The C++ source of one problem's cheap gradient: the `struct Model` that `gradient.h` reads."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from udeuq.data.observations import Observations
from udeuq.engines.cheap.delays import print_rules, weight_row
from udeuq.engines.cheap.functions import Part, print_fastest_rate, print_part
from udeuq.engines.cheap.prelude import Context, Prelude, in_context, make_prelude
from udeuq.engines.cheap.rows import DATUM, RowKind, at_points, outermost, row_kinds, row_part
from udeuq.engines.compiler.graphs import cheapen, frontier, stateless
from udeuq.engines.compiler.printer import Memo
from udeuq.engines.compiler.tracing import UnsupportedError
from udeuq.engines.system import System
from udeuq.inference.geometry import REFERENCE_INPUTS
from udeuq.model.graph import NUMPY, TIME, ZERO, Node, apply, node, ordered, rewrite
from udeuq.model.pivots import find_features
from udeuq.model.vectors import tables, unroll

MAX_LINES = 20_000  # more would take minutes to compile
TOO_LARGE = "the model is too large to compile twice"
FEWEST_TABULATED = 16

_SOURCE = """#include "cheap/leapfrog.h"
using namespace udeuq;
{rules}
struct Model {{
static constexpr int DIM = {dim}, STATES = {states}, COEFFICIENTS = {coefficients};
static constexpr int POINTS = {points}, ARGUMENTS = {arguments};
static constexpr int REFERENCE_INPUTS = {reference_inputs};
static constexpr int SUBJECTS = {subjects};  // 0 unless they differ in the prelude's inputs
static constexpr bool DELAYED = {delayed:d};  // whether an observable uses `delayed`
static constexpr bool CORRELATED = {correlated:d};  // whether one has an error that persists
{functions}

template <class Use>
static INLINE void event(int which, Use use) {{{events}}}
template <class Use>
static INLINE void observable(int which, Use use) {{{observables}}}
template <class Use>
static INLINE void source(int which, Use use) {{{sources}}}

template <int K>
static INLINE V fastest(const V* p, const V* c, const V (*x)[K], const V (*memo)[K]) {{
  V y[K];
{fastest}
  return y[0];
}}

{prior}
}};
"""


@dataclass(frozen=True)
class Program:
    """The source without an entry point, and what `plan.py` must know to make its tables."""

    source: str
    kinds: list[RowKind]
    contexts: list[Context]
    prelude: Prelude
    points: int  # the most times at which a row reads the states
    arguments: int  # the most that a distribution has
    forced: bool  # whether a learned term of time alone makes the forcings costly
    # Each `delayed`, in the order of their sources, with the coefficient where its weights begin.
    delays: dict[Node, int]
    tabulated: list[Node]  # functions of time alone, which each point lists after its modes


def generate(system: System, rows: Observations) -> Program:
    """Return the program for these rows. Raise `UnsupportedError` if it would be too long."""
    model, dynamics = system.model, system.engine.dynamics
    if len(ordered(dynamics.rates)) > MAX_LINES / 4:
        raise UnsupportedError(TOO_LARGE)
    states = [node("state", label=name) for name in model.initial]
    moment, kinds = [TIME, *model.inputs.values()], list(dict.fromkeys(row_kinds(rows)))
    rates = rewrite(rewrite(unroll(dynamics.rates), _signs_outside), cheapen)
    forcings = [x for x in frontier(rates, stateless) if not x.static] or [ZERO]
    rate, tabulated = Part(rates, [*states, *forcings]), _tabulated(forcings)
    jumps = [unroll([each.assignments.get(x.label, x) for x in states]) for each in model.events]
    events = [Part(x, states, moment) for x in jumps]
    observed = [row_part(model, kind, states, moment) for kind in kinds]
    delays = outermost("delayed", [x for each in model.observables.values() for x in each.args])
    sources = [at_points(x.args[:1], states, moment) for x in delays]

    roots = [x for part in (rate, *events, *observed, *sources) for x in part.outputs]
    vectors = dict.fromkeys([*tables(roots), *map(weight_row, delays)], 0)
    coefficients = [x for x in frontier(roots, lambda x: x.static) if x not in vectors]
    fixed = {x: f"c[{i}]" for i, x in enumerate(coefficients)}
    for vector in vectors:
        fixed[vector], vectors[vector] = f"(c + {len(coefficients)})", len(coefficients)
        coefficients += vector.args
    pairs = np.unique([rows.condition, rows.variant], axis=1).T.tolist()
    contexts = [*((c, None) for c in np.unique(rows.condition).tolist()), *map(tuple, pairs)]
    prelude = make_prelude(system, contexts, coefficients)

    free = {node("parameter", label=i): f"p[{i}]" for i in range(len(model.parameters))}
    for x in ordered(prelude.part.outputs):
        if x.op == "weight":
            free[x] = f"p[{model.weight_slices[x.label[0]].start + x.label[1]}]"
    features = find_features(model)
    sheared = Part(in_context(system, features.roots, 0) or [ZERO], [], features.leaves or [DATUM])
    forcing, memo = Part(forcings, [], [TIME, *dynamics.modes, *tabulated]), Memo()
    functions = [
        print_part(model, "Prelude", free, prelude.part),
        print_part(model, "Forcing", fixed, forcing),
        print_part(model, "Features", free, sheared, inline=False),
        print_part(model, "Rate", fixed, rate, memo),
    ]
    for name, parts in (("Event", events), ("Row", observed), ("Source", sources)):
        functions += [print_part(model, f"{name}{i}", fixed, x) for i, x in enumerate(parts)]

    points = max(len(x.inputs) for x in (*observed, *sources)) // len(states)
    arguments = max(len(x.outputs) for x in observed)
    source = _SOURCE.format(
        rules=print_rules(prelude.part.outputs),
        dim=model.dim,
        states=len(states),
        coefficients=len(coefficients),
        points=points,
        arguments=arguments,
        reference_inputs=REFERENCE_INPUTS * bool(features.pivots),
        subjects=len(model.conditions) * bool(prelude.part.inputs or prelude.part.nondiff_inputs),
        delayed=bool(delays),
        correlated=bool(model.correlated),
        functions="".join(functions),
        events=_dispatch("Event", len(events)),
        observables=_dispatch("Row", len(observed)),
        sources=_dispatch("Source", len(sources)),
        fastest=print_fastest_rate(model, fixed, rate, memo),
        prior=prelude.prior,
    )
    if source.count("\n") > MAX_LINES:
        raise UnsupportedError(TOO_LARGE)
    forced = any(x.op in ("network", "weight") for x in ordered(forcings))
    weights = {x: vectors[weight_row(x)] for x in delays}
    return Program(source, kinds, contexts, prelude, points, arguments, forced, weights, tabulated)


def _dispatch(name: str, count: int) -> str:
    return "".join(f" if (which == {i}) use({name}{i}());" for i in range(count))


def _tabulated(forcings: Sequence[Node]) -> list[Node]:
    """Return the parts that no draw changes, if they are as many as the waves of a `gp`."""
    plain = {TIME}
    for x in ordered(forcings):
        if x.op in ("number", "constant") or (x.op in NUMPY and plain.issuperset(x.args)):
            plain.add(x)
    parts = [x for x in frontier(forcings, plain.__contains__) if x.args and not x.static]
    return parts if len(parts) >= FEWEST_TABULATED else []


def _signs_outside(_: Node, new: Node) -> Node:
    """Move a product's sign outside it, so that `beta * S` and `-beta * S` share one forcing."""
    if new.op in ("mul", "div") and new.args[0].op == "neg":
        return -apply(new.op, new.args[0].args[0], new.args[1])
    return new

"""The formula of an observed row: its distribution's arguments, and the log density's slopes."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from udeuq.data.observations import ABOVE, Observations
from udeuq.engines.cheap.delays import shares_from_table
from udeuq.engines.cheap.functions import Part
from udeuq.engines.compiler.tracing import slopes
from udeuq.model.families import FAMILIES
from udeuq.model.families.base import Family
from udeuq.model.families.correlated import Correlated
from udeuq.model.graph import ZERO, Node, node, ordered, rewrite
from udeuq.model.symbolic import Model
from udeuq.model.vectors import unroll

DATUM = node("mode", label="datum")  # the observed value


class RowKind(NamedTuple):
    """What rows that share a formula have in common."""

    observable: int
    censoring: int
    limit: float
    width: float


def row_kinds(rows: Observations) -> list[RowKind]:
    """Return the kind of each row."""
    limits = np.where(rows.censoring, rows.value, 0)
    columns = rows.observable, rows.censoring, limits, rows.width
    return list(map(RowKind, *(x.tolist() for x in columns)))


def outermost(op: str, roots: Sequence[Node]) -> list[Node]:
    """Return the nodes `increment` or `delayed` that are not within a `delayed`."""
    return [x for x in ordered(roots, stop=lambda x: x.op == "delayed") if x.op == op]


def row_part(model: Model, kind: RowKind, states: list[Node], moment: list[Node]) -> Part:
    """Return the function of a kind of row. `moment` is the time and the model's inputs."""
    family, args = list(model.observables.values())[kind.observable]
    # The value of a `delayed` comes as the first state at a further point.
    sums = {
        each: [node("mode", label=("sum", i, j)) for j in range(len(states))]
        for i, each in enumerate(outermost("delayed", args))
    }
    plain = rewrite(args, lambda x, new: sums[x][0] if x in sums else shares_from_table(x, new))
    part = at_points(plain, states, moment)
    return part._replace(
        inputs=[*part.inputs, *(x for each in sums.values() for x in each)],
        further=lambda leaves: density_slopes(FAMILIES[family], DATUM, leaves, *kind[1:]),
    )


def at_points(roots: Sequence[Node], states: list[Node], moment: list[Node]) -> Part:
    """Return the roots as a function of the states at several times, without any `increment`."""
    written = unroll([*roots, *outermost("increment", roots)])
    roots, windows = written[: len(roots)], written[len(roots) :]
    starts = [
        {x: node("mode", label=(i, j)) for j, x in enumerate([*states, *moment])}
        for i in range(len(windows))
    ]

    def difference(old: Node, new: Node) -> Node:
        if old.op != "increment":
            return new
        start = starts[windows.index(old)]
        return new.args[0] - rewrite(new.args[:1], lambda x, y: start.get(x, y))[0]

    inputs = [*states, *(each[x] for each in starts for x in states)]
    nondiff_inputs = [DATUM, *moment, *(each[x] for each in starts for x in moment)]
    return Part(rewrite(roots, difference), inputs, nondiff_inputs)


def density_slopes(
    family: Family,
    datum: Node,
    args: Sequence[Node],
    censoring: int = 0,
    limit: float = 0,
    width: float = 0,
) -> list[Node]:
    """Return the derivatives of one row's log probability in each argument."""
    if isinstance(family, Correlated):  # `errors.h` finds them, from the whole series
        return [ZERO] * len(args)
    if censoring:
        limits = map(np.array, (limit, censoring == ABOVE, width))
        return slopes(partial(family.log_censored, *limits), args)
    return slopes(family.log_density, [datum, *args], first=1)

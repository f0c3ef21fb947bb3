"""Collecting the like terms of a step, so that each particle does less of its arithmetic."""

from collections.abc import Sequence

from udeuq.engines.compiler.graphs import stateless
from udeuq.model.graph import ONE, ZERO, Node, ordered, rebuild

# A sum of terms, each with a factor that reads no state. The term `ONE` has the constant.
Terms = dict[Node, Node]


def fold(roots: Sequence[Node]) -> list[Node]:
    """Return equal expressions in which no more operations read a state, and often half as many."""
    sums: dict[Node, Terms] = {}
    for x in ordered(roots, stop=stateless):
        sums[x] = {ONE: x} if stateless(x) else _terms(x, [sums[arg] for arg in x.args])
    return min(list(roots), [_total(sums[x]) for x in roots], key=_operations)


def _terms(each: Node, args: list[Terms]) -> Terms:
    if each.op in ("add", "sub"):
        first, second = args[0], args[1] if each.op == "add" else _scaled(args[1], -ONE)
        return first | {k: first.get(k, ZERO) + x for k, x in second.items()}
    if each.op == "neg":
        return _scaled(args[0], -ONE)
    if each.op == "div" and stateless(each.args[1]):
        return _scaled(args[0], ONE / each.args[1])
    if each.op != "mul":
        return {rebuild(each, tuple(map(_total, args))): ONE}
    for fixed, other in zip(each.args, args[::-1], strict=True):
        if stateless(fixed):
            return _scaled(other, fixed)
    (a, of_a), (b, of_b) = (
        next(iter(x.items())) if len(x) == 1 else (_total(x), ONE) for x in args
    )
    return {a * b: of_a * of_b}


def _scaled(terms: Terms, factor: Node) -> Terms:
    return {k: x * factor for k, x in terms.items()}


def _total(terms: Terms) -> Node:
    return sum((x * k for k, x in terms.items()), ZERO)


def _operations(roots: Sequence[Node]) -> int:
    return sum(not stateless(x) for x in ordered(roots, stop=stateless))

"""Learned terms as functions: `uptake(A)` is the term `uptake` at the input A, with its weights.

The parser leaves a node `call`, and `expand_calls` writes the term out in its place. So engines and
kernels see only the operations that they see for the term's own inputs.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from udeuq.model.graph import ZERO, Node, node, replaced, rewrite

Site = tuple[Node, ...]  # the inputs at which a term is used


class Template(NamedTuple):
    """Expressions in which `slots` mark the places of the arguments."""

    slots: tuple[Node, ...] = ()
    roots: tuple[Node, ...] = ()

    def at(self, site: Sequence[Node]) -> list[Node]:
        """Return the expressions with these arguments in the slots."""
        return replaced(self.roots, dict(zip(self.slots, site, strict=True)))


class Callee(NamedTuple):
    """What a name stands for in a call: one output of a term."""

    term: str
    template: Template
    output: int = 0


def slots_for(term: str, inputs: Sequence[Node]) -> tuple[Node, ...]:
    """Return nodes that have the values of `inputs`, and are equal to no other node.

    A term is built on these. Its inputs themselves could not be found again in its graph: two may
    be the same, and one may equal a number or a part of the term.
    """
    return tuple(node("add", (x, ZERO), ("input", term, i)) for i, x in enumerate(inputs))


def arities(callees: Mapping[str, Callee]) -> dict[str, int]:
    """Return how many arguments each name takes, which is all that the parser needs."""
    return {name: len(x.template.slots) for name, x in callees.items()}


def expand_calls(
    roots: Iterable[Node],
    callees: Mapping[str, Callee],
    record: Callable[[str, Site], object] = lambda *_: None,
) -> list[Node]:
    """Return the roots with each call written out. `record` is given each term and its inputs."""

    def rule(_: Node, new: Node) -> Node:
        if new.op != "call":
            return new
        term, template, output = callees[new.label]
        record(term, new.args)
        return template.at(new.args)[output]

    return rewrite(roots, rule) if callees else list(roots)

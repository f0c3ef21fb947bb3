"""Expressions as a graph in which equal subexpressions are one node.

Named expressions refer to one another freely, so written out as trees they can be exponentially
large. Every pass here is linear in the number of nodes, and none recurses.
"""

import weakref
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from udeuq.model.operations import operations

NUMPY = operations(np)
COMPARISONS = ("lt", "le", "eq", "ne")


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """An operation of `operations`, or one of these.

    - Leaves, told apart by `label`: `number`, `constant`, `parameter`, `state`, `time`, `input`,
      `mode` and `weight`.
    - `network`: the vector of raw outputs of the network `label`; `item` picks one entry.
    - `call`: the learned term `label` at other inputs, until `calls.py` writes it out.
    - `increment`: of the first argument, over the window given by the second, if any. A `label`
      keeps only that last share of the window.
    - `delayed`: the first argument, convolved with the delay `label`, whose arguments follow.
    - `reported`: such a delay's distribution function, over one step from the first argument.
    - Those of `vectors.py`.
    """

    op: str
    args: tuple["Node", ...]
    label: Any
    # The kinds of leaf at or below this node. A term's weights count as `parameter`.
    uses: frozenset[str]

    @property
    def static(self) -> bool:
        """Whether the value is the same at all times."""
        return self.uses <= {"constant", "parameter"}

    def __add__(self, other: "Node | float") -> "Node":
        return apply("add", self, other)

    def __sub__(self, other: "Node | float") -> "Node":
        return apply("sub", self, other)

    def __mul__(self, other: "Node | float") -> "Node":
        return apply("mul", self, other)

    def __truediv__(self, other: "Node | float") -> "Node":
        return apply("div", self, other)

    def __neg__(self) -> "Node":
        return apply("neg", self)


_NODES: "weakref.WeakValueDictionary[tuple[Any, ...], Node]" = weakref.WeakValueDictionary()
_KINDS = {kind: kind for kind in ("constant", "parameter", "state", "time", "mode", "increment")}
_KINDS |= {"input": "input", "network": "parameter", "weight": "parameter"}
_KINDS |= {"weights": "parameter", "call": "parameter"}
# Like an increment, these have a meaning only at an observable's rows.
_KINDS |= dict.fromkeys(("delayed", "reported", "weekday"), "increment")


def node(op: str, args: tuple[Node, ...] = (), label: Any = None) -> Node:
    """Return the one node that has this operation, these arguments and this label."""
    key = (op, args, repr(label))
    shared = _NODES.get(key)
    if shared is None:
        kind = frozenset([_KINDS[op]] if op in _KINDS else [])
        shared = _NODES[key] = Node(op, args, label, kind.union(*(arg.uses for arg in args)))
    return shared


def number(value: float) -> Node:
    return node("number", label=float(value) + 0.0)  # adding zero turns -0.0 into 0.0


def weight(term: str, index: int) -> Node:
    """Return the leaf for one of the free values of the learned term named `term`."""
    return node("weight", label=(term, index))


ZERO, ONE, TIME = number(0), number(1), node("time")


def apply(op: str, *operands: Node | float) -> Node:
    """Return an operation on nodes, with numbers folded and identities dropped."""
    args = tuple(x if isinstance(x, Node) else number(x) for x in operands)
    if op not in NUMPY:
        return node(op, args)
    if all(arg.op == "number" for arg in args):
        with np.errstate(all="ignore"):
            return number(NUMPY[op](*(np.float64(arg.label) for arg in args)))
    first, last = args[0], args[-1]
    if op == "where" and (first.op == "number" or args[1] is last):
        return last if first is ZERO else args[1]
    if op in ("mul", "scale") and ZERO in args:
        return ZERO
    if (op in ("add", "sub") and last is ZERO) or (
        op in ("mul", "scale", "div", "pow") and last is ONE
    ):
        return first
    if (op == "add" and first is ZERO) or (op in ("mul", "scale") and first is ONE):
        return last
    return node(op, args)


def ordered(roots: Iterable[Node], stop: Callable[[Node], bool] = lambda _: False) -> list[Node]:
    """Return each node once, after its arguments. Nodes where `stop` holds count as leaves."""
    done: dict[Node, None] = {}
    stack = [(root, False) for root in roots][::-1]
    while stack:
        current, expanded = stack.pop()
        if current in done:
            continue
        if expanded or not current.args or stop(current):
            done[current] = None
        else:
            stack.append((current, True))
            stack.extend((arg, False) for arg in reversed(current.args))
    return list(done)


def rebuild(old: Node, args: tuple[Node, ...]) -> Node:
    """Return the same operation on other arguments."""
    if args == old.args:
        return old
    return apply(old.op, *args) if old.op in NUMPY else node(old.op, args, old.label)


def rewrite(roots: Iterable[Node], rule: Callable[[Node, Node], Node]) -> list[Node]:
    """Replace each node, from the leaves up, by `rule(original, with_new_arguments)`."""
    roots = list(roots)
    new: dict[Node, Node] = {}
    for old in ordered(roots):
        new[old] = rule(old, rebuild(old, tuple(new[arg] for arg in old.args)))
    return [new[root] for root in roots]


def evaluate_numpy(
    root: Node,
    constants: Mapping[str, float],
    time: Any = None,
    known: Mapping[Node, Any] | None = None,
    table: Mapping[str, Callable[..., Any]] = NUMPY,
) -> Any:
    """Return the value of an expression of constants, and of any time and `known` nodes."""
    values: dict[Node, Any] = {TIME: time, **(known or {})}
    with np.errstate(all="ignore"):
        for each in ordered([root], stop=values.__contains__):
            if each.op == "number":
                values[each] = np.float64(each.label)
            elif each.op == "constant":
                values[each] = np.float64(constants[each.label])
            elif each not in values:
                values[each] = table[each.op](*(values[arg] for arg in each.args))
    return values[root]


def replaced(roots: Iterable[Node], new: Mapping[Node, Node]) -> list[Node]:
    """Return the roots with each value of `new` in place of its key."""
    return rewrite(roots, lambda old, rebuilt: new.get(old, rebuilt))

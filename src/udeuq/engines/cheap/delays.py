"""A delay's weights in the cheap gradient. The prelude computes them, by the loops of `delays.h`.

A node `quadrature` holds them all, as a node `network` holds its outputs.
"""

import zlib
from collections.abc import Iterable

import numpy as np

from udeuq.engines.compiler.printer import Printer
from udeuq.model.graph import ONE, ZERO, Node, apply, node, ordered
from udeuq.model.reporting.delay import Delay, quadrature
from udeuq.model.vectors import pick, recur


def weight_row(each: Node) -> Node:
    """Return the weights of a node `delayed` or `reported`."""
    delay = each.label
    if delay.is_table:
        total = sum(each.args[1:], ZERO)
        return node("row", tuple(x / total for x in each.args[1:]))
    whole = node("quadrature", tuple(delay.factors(ONE, each.args[1:])), delay)
    return node("row", tuple(node("item", (whole,), j) for j in range(delay.lags)))


def shares_from_table(_: Node, new: Node) -> Node:
    """Replace a node `reported` by the line between two entries of its distribution function."""
    if new.op != "reported":
        return new
    table, below = recur(ONE, weight_row(new)), apply("floor", new.args[0])
    low, high = (pick(table, x, new.label.lags) for x in (below, below + 1))
    return low + (high - low) * (new.args[0] - below)


def print_rules(roots: Iterable[Node]) -> str:
    """Return the C++ tables of the quadratures among `roots`."""
    rules = (_rule(x.label) for x in ordered(roots) if x.op == "quadrature")
    return "".join(f"\nDEVICE constexpr Abscissa {k}[] = {{{x}}};" for k, x in dict(rules).items())


def _rule(delay: Delay) -> tuple[str, str]:
    """Return a table's name and its entries, which do not depend on the step."""
    rule = quadrature(delay)
    table = np.column_stack([*rule.features, rule.log_width, rule.shares])
    table[np.abs(table) < 1e-20] = 0
    text = ", ".join(
        f"{{{', '.join(f'{x:.8e}f' for x in row)}, {first}}}"
        for row, first in zip(table, rule.first, strict=True)
    )
    return f"RULE{zlib.crc32(text.encode())}", text


class DelayPrinter(Printer):
    """A printer that also takes a `quadrature`, on one point only, as the prelude has."""

    def _define(self, each: Node) -> str:
        whole = each.args[0] if each.op == "pullback" else each
        if whole.op != "quadrature":
            return super()._define(each)
        lags, rule = whole.label.lags, _rule(whole.label)[0]
        is_extreme = whole.label.is_extreme
        row = self.memo.reserve(whole, lags + len(quadrature(whole.label).first) * (1 + is_extreme))
        form = f"<{lags}, {is_extreme:d}>"
        if each is whole:
            if self.fills_memo:
                factors = ", ".join(self.names[x] for x in each.args)
                self.do(f"weigh{form}({rule}, {factors}, memo[{row}])")
            return f"(memo + {row})"
        name = f"g{len(self.lines)}"
        self.lines.append(f"V {name}[2][1], {name}_seeds[{lags}] = {{}};")
        for j, seed in zip(each.label, each.args[1:], strict=True):
            self.do(f"{name}_seeds[{j}] = {self.names[seed]}")
        self.do(f"weigh_vjp{form}({rule}, memo[{row}], {name}_seeds, {name}[0])")
        return name

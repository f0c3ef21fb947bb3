"""Printing the batches of a large graph as loops over tables, which compile at once."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby

from udeuq.model.batches import SUM, Batch

_COPY = re.compile(r"(\w+)\[(\d+)\] (\+?=) (\w+)\[(\d+)\];")


def _table(name: str, rows: Sequence[Sequence[int]]) -> str:
    numbers = ", ".join(str(x) for row in rows for x in row)
    return f"static constexpr int {name}[] = {{{numbers}}};"


def print_batch(batch: Batch, slots: dict, form: Callable[[str, list[str]], str]) -> Iterator[str]:
    """Its nodes and their arguments are `pool[slots[node]]`. It may reorder the nodes."""
    if batch.op != SUM:
        rows = [[slots[x], *map(slots.__getitem__, x.args)] for x in batch.nodes]
        text = form(batch.op, [f"pool[a[{i}]]" for i in range(1, len(rows[0]))])
        yield _loop(rows, f"pool[a[0]] = {text};")
        return
    # Sums of one shape share a loop, in which every count is known to the compiler.
    shapes: dict[tuple, list[list[int]]] = {}
    for each, terms in zip(batch.nodes, batch.terms, strict=True):
        terms = sorted(terms, key=_kind)
        shape = tuple((kind, len(list(run))) for kind, run in groupby(terms, _kind))
        shapes.setdefault(shape, []).append([slots[each], *(slots[x] for y in terms for x in y.factors)])
    for shape, rows in shapes.items():
        lines, first = ["V sum{}, other{};"], 1
        for (sign, length), count in shape:

            def add(total: str, at: str, sign: int = sign, length: int = length) -> str:
                product = " * ".join(f"pool[a[{at} + {i}]]" for i in range(length))
                return f"{total} {'+' if sign > 0 else '-'}= {product};"

            last = first + count // 2 * 2 * length
            if count > 1:  # two running sums, so that neither waits for the other
                pair = f"{add('sum', 'e')} {add('other', f'e + {length}')}"
                lines.append(f"for (int e = {first}; e < {last}; e += {2 * length}) {{ {pair} }}")
            lines += [add("sum", str(last))] * (count % 2)
            first += count * length
        yield _loop(rows, " ".join([*lines, "pool[a[0]] = sum + other;"]))


def _kind(term: tuple[int, tuple]) -> tuple[int, int]:
    return term[0], len(term[1])


def _loop(rows: Sequence[Sequence[int]], body: str) -> str:
    size, width = len(rows) * len(rows[0]), len(rows[0])
    head = f"for (const int* a = T; a != T + {size}; a += {width})"
    return f"{{ {_table('T', rows)} {head} {{ {body} }} }}"


def roll_copies(lines: Sequence[str]) -> Iterator[str]:
    """Consecutive lines such as `rate[3] = pool[17];`, as a loop for each pair of arrays."""
    for copies, run in groupby(lines, lambda line: bool(_COPY.fullmatch(line))):
        if not copies:
            yield from run
            continue
        pairs: dict[tuple[str, ...], list[list[int]]] = {}
        for found in filter(None, map(_COPY.fullmatch, run)):
            pairs.setdefault(found.group(1, 3, 4), []).append([int(found[2]), int(found[5])])
        for (target, sign, source), rows in pairs.items():
            yield _loop(rows, f"{target}[a[0]] {sign} {source}[a[1]];")

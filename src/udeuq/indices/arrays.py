"""The values of an indexed entry that are listed one by one, in the model file or in a table."""

import itertools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from udeuq.config.settings import TableFormat
from udeuq.data.cells import respell
from udeuq.data.grid import fold, read_grid
from udeuq.data.layout import is_value
from udeuq.data.numbers import to_number
from udeuq.data.workbook import Row
from udeuq.errors import InputError, suggest
from udeuq.model.parser import plain

# For each subscript that varies: its index's name and labels.
Axes = Sequence[tuple[str, list[str]]]


def listed(value: Any, axes: Axes) -> list[Any]:
    """In the order of the entries, from nested lists or mappings by label."""
    if not axes or isinstance(value, str):
        if not isinstance(value, str):
            raise InputError("this is nested deeper than it has subscripts. Remove a level.")
        return [value] * math.prod(len(labels) for _, labels in axes)
    (index, labels), *rest = axes
    if isinstance(value, dict):
        value = [list(value.values())[i] for i in _order(list(value), index, labels)]
    if not isinstance(value, list) or len(value) != len(labels):
        raise InputError(
            f"{len(value or ())} values are given for the {len(labels)} labels of {index}. "
            f"Give {_shape(axes)}."
        )
    if rest and any(isinstance(x, str) for x in value):
        raise InputError(f"this is a flat list. Give {_shape(axes)}, as a list for each row.")
    return [x for each in value for x in listed(each, rest)]


def from_file(path: Path, name: str, axes: Axes) -> list[str]:
    """From a grid, with or without labels; or from a table with a column for each index."""
    words = [name, *(index for index, _ in axes), *(x for _, labels in axes for x in labels)]
    grid = read_grid(path, TableFormat(), [x for x in words if not is_value(x)])
    # A row of numbers above the one that passes for the headings is no title.
    rows = [x for x in grid.titles if sum(map(is_value, x[1])) > len(x[1]) / 2] + grid.rows
    width = max((i for _, cells in rows for i, x in enumerate(cells, 1) if x), default=0)
    rows = [(line, (cells + [""] * width)[:width]) for line, cells in rows]
    if not rows:
        raise InputError(f"{path} is empty. Give {_shape(axes)}.")
    headings, indices = [fold(x) for x in rows[0][1]], [fold(index) for index, _ in axes]
    if len(set(indices)) == len(axes) and set(indices) < set(headings):
        others = [i for i, x in enumerate(headings) if x and x not in indices]
        if len(others) == 1 or fold(name) in headings:
            column = headings.index(fold(name)) if fold(name) in headings else others[0]
            cells = _long(path, rows[1:], list(map(headings.index, indices)), column, axes)
            return _numbers(path, cells, grid.separator)
    if len(axes) > 2:
        raise InputError(
            f"{path} needs a column for each of {', '.join(indices)}, and one of values."
        )
    return _numbers(path, _wide(path, rows, axes), grid.separator)


def _long(
    path: Path, rows: list[Row], keys: list[int], column: int, axes: Axes
) -> list[tuple[int, str]]:
    found: dict[tuple[str, ...], tuple[int, str]] = {}
    for line, cells in rows:
        if (key := tuple(_key(cells[i]) for i in keys)) in found:
            raise InputError(f"{path}, line {line}: {', '.join(key)} is given twice. Keep one row.")
        found[key] = line, cells[column]
    wanted = list(itertools.product(*(labels for _, labels in axes)))
    for labels in wanted:
        if tuple(map(_key, labels)) not in found:
            raise InputError(f"{path} has no row for {', '.join(labels)}. Add one.")
    return [found[tuple(map(_key, labels))] for labels in wanted]


def _wide(path: Path, rows: list[Row], axes: Axes) -> list[tuple[int, str]]:
    def names(cells: Sequence[str], labels: list[str]) -> bool:
        """Numbers are labels only if they are the index's own."""
        own = sorted(map(_key, cells)) == sorted(map(_key, labels))
        return own or not any(to_number(x.replace(",", ".")) is not None for x in cells)

    # Whether a vector lies along a row.
    heads = [x for x in rows[0][1] if _key(x) in map(_key, axes[0][1]) and not is_value(x)]
    lengthwise = len(heads) > 1 or len(rows[0][1]) >= max(len(axes[0][1]), len(rows) + 1)
    none = ("", [""])
    down, across = axes if len(axes) == 2 else (none, axes[0]) if lengthwise else (axes[0], none)
    (n, m), top = (len(down[1]), len(across[1])), None
    if len(rows) != n and (names(rows[0][1][-m:], across[1]) or names(rows[0][1][1:], across[1])):
        top, rows = rows[0][1][-m:], rows[1:]
    side, width = [cells[0] for _, cells in rows], len(rows[0][1]) if rows else 0
    counted = side == [str(i + 1) for i in range(n)] or side == [str(i) for i in range(n)]
    labelled = width != m and (names(side, down[1]) or (counted and top is not None))
    if (len(rows), width - labelled) != (n, m):
        raise InputError(
            f"{path} has {len(rows)} × {width - labelled} values. Give {_shape(axes)}, or change "
            "the indices."
        )
    order = [
        _order(texts, *axis)
        if texts and {*map(_key, texts)} & {*map(_key, axis[1])} - {""}
        else range(len(axis[1]))
        for texts, axis in ((side if labelled and not counted else None, down), (top, across))
    ]
    return [(rows[i][0], rows[i][1][labelled + j]) for i, j in itertools.product(*order)]


def _numbers(path: Path, cells: list[tuple[int, str]], separator: str) -> list[str]:
    (spelling,) = respell([""], [[text for _, text in cells]], TableFormat(), separator)
    found = []
    for line, text in cells:
        value = to_number(spelling.plain.get(text, text))
        if spelling.doubt and spelling.doubt.cell == text:
            raise InputError(
                f"{path}, line {line}: '{text}' reads in two ways. Write 1234 or 1.234e0."
            )
        if value is None or not math.isfinite(value):
            raise InputError(f"{path}, line {line}: '{text[:40]}' is not a number. Correct it.")
        found.append(repr(value))
    return found


def _order(given: Sequence[str], index: str, labels: list[str]) -> list[int]:
    """Where each label stands among those given."""
    keys = list(map(_key, given))
    for text in given:
        if _key(text) not in map(_key, labels):
            raise InputError(f"'{text}' is no label of {index}. {suggest(text, labels)}")
    for label in labels:
        if keys.count(_key(label)) != 1:
            raise InputError(f"'{label}' is given {keys.count(_key(label))} times. Give it once.")
    return [keys.index(_key(label)) for label in labels]


def _key(label: str) -> str:
    return fold(plain(label))


def _shape(axes: Axes) -> str:
    return (
        " × ".join(str(len(x)) for _, x in axes) + f" values, by {' and '.join(x for x, _ in axes)}"
    )

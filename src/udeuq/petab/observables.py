"""Observables, their noise, and the placeholders that each measurement fills in."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from petab.v1 import get_formula_placeholders

from udeuq.errors import InputError, suggest
from udeuq.petab.draft import at
from udeuq.petab.formulas import literal, product
from udeuq.petab.maths import from_petab
from udeuq.petab.parameters import SCALES, TO_NATURAL_LOG
from udeuq.petab.symbols import Symbols
from udeuq.petab.tables import Row


class Measured(NamedTuple):
    """One entry per measurement."""

    observable: list[int]
    variant: list[int]


def write_observables(symbols: Symbols, table: Mapping[str, Row], rows: Sequence[Row]) -> Measured:
    """Observables that are never measured are checked, and left out."""
    draft, own = symbols.sbml.draft, {identifier: list[int]() for identifier in table}
    for i, row in enumerate(rows):
        with at(row.place):
            if (identifier := row.text("observableId")) not in table:
                raise InputError(f"'{identifier}' is no observable. {suggest(identifier, table)}")
        own[identifier].append(i)
    found, variants = Measured([0] * len(rows), [0] * len(rows)), dict[tuple, int]()
    for identifier, entry in table.items():
        placeholders = _placeholders(identifier, entry)
        filled = [_fill(symbols, placeholders, rows[i]) for i in own[identifier]]
        # A placeholder with one value throughout is simply replaced by it.
        names = [name for each in placeholders.values() for name in each]
        varying = [name for name in names if len({each[name] for each in filled}) > 1]
        values = filled[0] if filled else dict.fromkeys(names, "1")
        with at(entry.place):
            text = _distribution(symbols, identifier, entry, values | {x: x for x in varying})
        if not filled:
            continue
        draft.fixed |= dict.fromkeys(varying, "1")
        for i, each in zip(own[identifier], filled, strict=True):
            found.observable[i] = len(draft.observables)
            found.variant[i] = variants.setdefault(
                tuple((name, each[name]) for name in varying), len(variants)
            )
        name = draft.fresh("statistic_") if identifier == "statistic" else draft.name(identifier)
        draft.observables[name], draft.places[f"observables.{name}"] = text, entry.place
    draft.variants += map(dict, variants)
    return found


def _placeholders(identifier: str, entry: Row) -> dict[str, list[str]]:
    """By the column of the measurement table that fills them."""
    with at(entry.place):
        formulas = f"{entry.text('observableFormula')} {entry.text('noiseFormula')}"
        try:
            return {
                f"{kind}Parameters": get_formula_placeholders(formulas, identifier, kind)
                for kind in ("observable", "noise")
            }
        except AssertionError:
            raise InputError("its placeholders skip a number. Count them from 1.") from None


def _fill(symbols: Symbols, placeholders: Mapping[str, list[str]], row: Row) -> dict[str, str]:
    values: dict[str, str] = {}
    with at(row.place):
        for column, names in placeholders.items():
            given = [x.strip() for x in row.get(column).split(";")] if row.get(column) else []
            if len(given) != len(names):
                raise InputError(
                    f"{column} has {len(given)} value(s), and {row.get('observableId')} has "
                    f"{len(names)} such placeholder(s). Give one each, separated by semicolons."
                )
            values |= zip(names, map(symbols.in_cell, given), strict=True)
    return values


def _distribution(symbols: Symbols, identifier: str, entry: Row, values: Mapping[str, str]) -> str:
    def lookup(x: str) -> str:
        return values.get(x) or symbols.in_formula(x)

    centre = from_petab(entry.text("observableFormula"), lookup)
    spread = from_petab(
        entry.text("noiseFormula"), lambda x: centre if x == identifier else lookup(x)
    )
    family = entry.choice("noiseDistribution", ("normal", "laplace"))
    scale = entry.choice("observableTransformation", SCALES)
    if scale == "lin":
        return f"{family}({centre}, {spread})"
    return f"log{family}(log({centre}), {product(spread, literal(TO_NATURAL_LOG[scale]))})"

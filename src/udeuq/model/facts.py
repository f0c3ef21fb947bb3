"""A model's *facts*: what it takes from its data before any fit.

The data can be read only with a model. So it is first built with placeholders, and then again as
facts become known: its subjects, the data's span and calendar, and the sizes of its learned terms.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from udeuq.model.graph import TIME, Node, node, ordered

# Constants that the data set. Their names are no identifiers, so they meet none of the user's.
LAST, DAY = "last time", "day at t = 0"
STEP = "usual step of the table"  # the window of a reported increment that states none
# What expressions may use, unless the file gives these names another meaning.
NAMES: dict[str, Node] = {
    "t_last": node("constant", label=LAST),
    "day_of_year": TIME + node("constant", label=DAY),
}
# They hold until the data are read. DAY counts from 1 January.
PLACEHOLDERS = {LAST: 1.0, DAY: 0.0, STEP: 1.0}


class Facts(NamedTuple):
    """The facts that a model uses, and no others, since they are part of its identity."""

    constants: Mapping[str, float] = {}  # of PLACEHOLDERS, and in place of the file's own
    terms: Mapping[str, Sequence[Any]] = {}  # by name, `terms.sizes.Sizes`
    subjects: Mapping[str, Mapping[str, Any]] = {}  # by id, as `Subjects.facts`


def facts_read(fitted: Sequence[Node], reported: Sequence[Node]) -> set[str]:
    """Return the constants that a model's fitted and reported expressions read."""
    read = {x.label for x in ordered([*fitted, *reported]) if x.op == "constant"}
    return read | {STEP for x in ordered(reported) if x.op == "increment" and not x.args[1:]}


def split_canonical(canonical: str) -> tuple[dict[str, Any], list[dict[str, str]], Facts]:
    """Return what a model was built from: the file's sections, the variants and the facts."""
    sections, variants, *facts = json.loads(canonical)
    return sections, variants, Facts(*facts)

"""What figures call a model's quantities. Labels are no part of a fit or of its identity."""

import re
from collections.abc import Iterable, Mapping, Sequence

from udeuq.config.document import Document
from udeuq.errors import suggest

Labels = Mapping[str, str]  # by name; the name of an indexed quantity stands for all its entries
UNIT = re.compile(r"\s*\[[^\[\]]*\]$")
ALIAS = re.compile(r"^\w+\s+in\s+")  # as in `C[a in age, b in age]`


def label_for(labels: Labels, name: str, default: str | None = None) -> str:
    """Return a quantity's label, or else `default`, which by default is its name.

    An entry of an indexed quantity has its subscripts before the unit: `Infectious, old [people]`.
    """
    base, subscripts = _split(name)
    if name in labels:
        return labels[name]
    if base in labels:
        return _qualified(labels[base], subscripts)
    return name if default is None else default


def read_labels(
    document: Document, given: Labels, names: Iterable[str], indices: Mapping[str, list[str]]
) -> dict[str, str]:
    """Return the section `labels` as `label_for` reads it. Each key must mean some of `names`."""
    entries: dict[str, list[str]] = {}
    for name in dict.fromkeys(names if given else ()):
        entries.setdefault(_split(name)[0], []).append(name)
    labels = {}
    # The key with the fewest indices comes last, and so wins.
    for key in sorted(given, key=lambda x: -sum(y in indices for y in _split(x)[1])):
        (base, subscripts), text = _split(key), " ".join(given[key].split())
        if not text:
            raise document.error(("labels", key), "the label is empty. Give it text, or remove it.")
        family = entries.get(base, [])
        if key in family or (family and not subscripts):
            labels[key] = text
            continue
        meant = [x for x in family if _matches(subscripts, _split(x)[1], indices)]
        if not meant:
            remedy = suggest(key, family) if family else suggest(base, entries)
            raise document.error(("labels", key), f"the model has nothing called '{key}'. {remedy}")
        if all(x in indices for x in subscripts):
            labels[base] = text
            continue
        for name in meant:
            free = [y for x, y in zip(subscripts, _split(name)[1], strict=True) if x in indices]
            labels[name] = _qualified(text, free)
    return labels


def _split(name: str) -> tuple[str, list[str]]:
    """Return a name's base, and its subscripts if it has any."""
    base, bracket, rest = name.partition("[")
    if not (bracket and rest.endswith("]")):
        return name, []
    return base.strip(), [ALIAS.sub("", x.strip().strip("'\"")) for x in rest[:-1].split(",")]


def _matches(key: Sequence[str], entry: Sequence[str], indices: Mapping[str, list[str]]) -> bool:
    return len(key) == len(entry) and all(
        label in indices.get(x, [x]) for x, label in zip(key, entry, strict=True)
    )


def _qualified(text: str, subscripts: Sequence[str]) -> str:
    words = UNIT.sub("", text)
    return ", ".join(filter(None, [words, *subscripts])) + text[len(words) :]

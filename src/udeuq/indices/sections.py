"""Each section of a model file, with every indexed key replaced by its entries."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from udeuq.config.document import Document, Keys
from udeuq.config.resolved import beside
from udeuq.errors import InputError
from udeuq.indices.arrays import Axis, listed
from udeuq.indices.files import FileEntry, from_file
from udeuq.indices.formulas import Writer
from udeuq.indices.names import MAX_ENTRIES, MAX_LABELS, Bound, Names, Pattern, read_indices, split
from udeuq.model.parser import WORD, names_in
from udeuq.model.unknowns import term_sections

DECLARING = ("constants", "states", "parameters", "expressions", "inputs", "flows")
# Keys of a parameter's, a term's or an event's entry whose values are not formulas.
WORDS = {"prior_on", "scale", "per", "kind", "kernel", "trend", "reverts", "activation", "outputs"}
WORDS |= {"interpolation", "column", "observe", "conditions", "hidden", "size", "monotone"}
MAX_IN_MODEL = 500_000  # entries, over all keys


def write_out(document: Document) -> Document:
    """Return the document with every indexed key replaced by its entries."""
    return _Sections(document).result()


def term_writer(document: Document, term: str) -> Callable[[str], list[str]]:
    """Return a function that writes out a formula for each entry of the learned `term`."""
    sections, bounds = _Sections(document), list[Bound]()
    for key, entry in (x for section in sections.terms for x in sections.data[section].items()):
        if pattern := sections.pattern(key, entry):
            bounds += [
                x for name, x in sections.names.entries(pattern) if term in (name, pattern.base)
            ]
    return lambda text: [sections.writer.write(text, x) for x in bounds or [{}]]


class _Sections:
    """The sections of an indexed model file, with the names that they declare."""

    def __init__(self, document: Document) -> None:
        self.document, self.lines = document, dict(document.lines)
        # What is no mapping is left for the schema to refuse.
        self.data = {k: x for k, x in document.data.items() if isinstance(x, dict)}
        numbers = {k: x for k, x in self.data.get("constants", {}).items() if isinstance(x, str)}
        self.names = names = Names(read_indices(document, numbers), numbers)
        self.terms = [x for x in term_sections() if x in self.data]
        for section in (*DECLARING, *self.terms):
            for key, entry in self.data.get(section, {}).items():
                with document.at((section, key)):
                    self._declare(key, entry if section in self.terms else None)
        self.writer, self.entries = Writer(names), 0

    def _declare(self, key: str, term: Any) -> None:
        names, pattern = self.names, self.pattern(key, term)
        outputs = term.get("outputs") if isinstance(term, dict) else None
        outputs = [outputs] if isinstance(outputs, str) else outputs or []
        for base in map(str, [pattern.base if pattern else key, *outputs]):
            if base in names.indices:
                raise InputError(f"'{base}' is already an index. Rename one.")
            if base in names.declared and bool(pattern) != (base in names.families):
                raise InputError(f"'{base}' is declared with an index and without. Rename one.")
            names.declared.add(base)
            if pattern:
                names.declare(pattern._replace(base=base))
            if pattern and term is not None:
                names.implicit.add(base)

    def pattern(self, key: str, term: Any = None) -> Pattern | None:
        """Return a key's pattern. A term is also indexed if one of its inputs has an index."""
        if (pattern := self.names.pattern(key)) or not isinstance(term, dict):
            return pattern
        inputs = term.get("inputs") or []
        texts = [str(x) for x in ([inputs] if isinstance(inputs, str) else inputs)]
        parts = [x for text in texts for x in names_in(text)]
        looped = {x for x, after in zip(parts, [*parts[1:], ""], strict=False) if after == "in"}
        parts = [x for x, before in zip(parts, ["", *parts], strict=False) if before != "in"]
        words = [
            y
            for x in parts
            for each in split(x.partition("[")[2][:-1] or x)
            for y in WORD.findall(each)
        ]
        free = [x for x in dict.fromkeys(words) if x in self.names.indices.keys() - looped]
        return Pattern(key, tuple((x, x) for x in free)) if free else None

    def _count(self, tables: Iterable[Any], copies: int = 1) -> None:
        """Refuse tables with too many entries, before any time goes into listing them."""
        for key in (key for table in tables if isinstance(table, dict) for key in table):
            with suppress(InputError):  # it is raised again where the key's line is known
                pattern = self.names.pattern(key)
                self.entries += (
                    copies * min(self.names.count(pattern), MAX_ENTRIES) if pattern else 0
                )
        if self.entries > MAX_IN_MODEL:
            raise self.document.error(
                ("indices",),
                f"written out, the model has over {MAX_IN_MODEL:,} entries. Use smaller indices.",
            )

    def result(self) -> Document:
        """Return the document, written out."""
        settings = (x for k in ("conditions", "equilibrate") for x in self.data.get(k, {}).values())
        self._count([*self.data.values(), *settings])
        data = dict(self.document.data) | {"indices": self.names.indices}
        data["subscripts"] = dict(self._measured_subscripts())
        for section, entries in self.data.items():
            if section in ("constants", "states", "expressions", "equations"):
                data[section] = self._table((section,), entries, self._values)
            elif section in ("parameters", "inputs", "flows"):
                data[section] = self._table((section,), entries, self._repeated)
            elif section == "observables":
                data[section] = self._observables(entries)
            elif section in ("conditions", "equilibrate", "process"):
                data[section] = {
                    k: self._table((section, k), x, self._values) for k, x in entries.items()
                }
            elif section in self.terms:
                data[section] = dict(
                    x for each in entries.items() for x in self._term(section, *each)
                )
        if isinstance(events := data.get("events"), list):
            data["events"] = list(self._events(events))
        return replace(self.document, data=data, lines=self.lines)

    def _measured_subscripts(self) -> Iterator[tuple[str, list[str]]]:
        """Yield each indexed input and observable, with the index of each of its subscripts."""
        for section in ("inputs", "observables"):
            for key in self.data.get(section, {}):
                with self.document.at((section, key)):
                    pattern = self.names.pattern(key)
                indices = (
                    [x[1] for x in pattern.subscripts if isinstance(x, tuple)] if pattern else []
                )
                if pattern and len(indices) == len(pattern.subscripts):
                    yield pattern.base, indices

    def _table(
        self,
        at: Keys,
        entries: Any,
        values: Callable[..., list[Any]],
        names: Names | None = None,
        outer: Bound | None = None,
    ) -> Any:
        """Return a mapping with its indexed keys written out.

        An entry takes its value from the key with the most labels, and its place in the order from
        the key with the fewest.
        """
        if not isinstance(entries, dict):
            return entries
        names, chosen, rank, order = names or self.names, {}, dict[str, int](), list[Any]()
        for key, value in entries.items():
            with self.document.at((*at, key)):
                pattern = names.pattern(key)
                members = list(names.entries(pattern)) if pattern else [(key, dict[str, Any]())]
                if not pattern and key in names.families:
                    raise InputError(f"{key} is indexed. Write {names.usual(key)}.")
            labels = sum(isinstance(x, str) for x in pattern.subscripts) if pattern else 0
            texts = values((*at, key), value, pattern, len(members))
            for (name, bound), text in zip(members, texts, strict=True):
                if any(bound.get(k, x) != x for k, x in (outer or {}).items()):
                    continue
                if rank.get(name) == labels:
                    raise self.document.error(
                        (*at, key), f"another key gives {name} too. Give it a key of its own."
                    )
                if labels > rank.get(name, -1):
                    chosen[name], rank[name] = (key, text, {**bound, **(outer or {})}), labels
            order.append((pattern.base if pattern else key, labels, [x for x, _ in members]))
        bases = {x: i for i, x in enumerate(dict.fromkeys(base for base, *_ in order))}
        order.sort(key=lambda x: (bases[x[0]], x[1]))
        for key, count in Counter(key for key, *_ in chosen.values()).items():
            with self.document.at((*at, key)):
                self._require_room(entries[key], count)
        written = {}
        for name in filter(
            chosen.__contains__, dict.fromkeys(x for *_, members in order for x in members)
        ):
            key, text, bound = chosen[name]
            with self.document.at((*at, key)):
                written[name] = self._written(text, bound)
            self._same_line((*at, key), (*at, name))
        return written

    def _require_room(self, value: Any, copies: int) -> None:
        if isinstance(value, str):
            self.writer.require_room(value, copies)
        elif isinstance(value, dict) and "prior" in value:
            self._require_room(value["prior"], copies)

    def _values(self, keys: Keys, value: Any, pattern: Pattern | None, count: int) -> list[Any]:
        """Return a value for each entry of a key: repeated, listed, or read from a file."""
        if not pattern or value is None or isinstance(value, str):
            return [value] * count
        varying = [x for x in pattern.subscripts if isinstance(x, tuple)]
        axes = [Axis(variable, index, self.names.indices[index]) for variable, index in varying]
        in_file = isinstance(value, dict) and "file" in value and axes
        if not in_file or (len(value) > 1 and "file" in axes[0].labels):
            with self.document.at(keys):
                return listed(value, axes)
        entry = self.document.validate(FileEntry, value, keys)
        # A model that Python gave as a dict has no folder of its own.
        path = beside(self.document.path, entry.file) if self.document.path.suffix else entry.file
        with self.document.at(keys):
            return from_file(Path(path), entry, pattern.base, axes)

    def _repeated(self, _: Keys, value: Any, __: Pattern | None, count: int) -> list[Any]:
        return [value] * count

    def _written(self, value: Any, bound: Bound) -> Any:
        """Return a value of the model file with each formula in it written out."""
        if isinstance(value, dict):
            return {k: x if k in WORDS else self._written(x, bound) for k, x in value.items()}
        if isinstance(value, list):
            return [self._written(x, bound) for x in value]
        return self.writer.write(value, bound) if isinstance(value, str) else value

    def _observables(self, entries: dict[str, Any]) -> Any:
        """Write out the observables, whose names are their own: `cases[ward]` may be a heading."""
        names = Names(self.names.indices, self.names.numbers)
        for key in entries:
            with self.document.at(("observables", key)):
                if pattern := names.pattern(key):
                    names.declare(pattern)
        return self._table(("observables",), entries, self._repeated, names)

    def _term(self, section: str, key: str, entry: Any) -> Iterator[tuple[str, Any]]:
        """Yield a learned term, whose entries share weights; or if `shared` is false, one each."""
        with self.document.at((section, key)):
            if not isinstance(entry, dict) or not (pattern := self.pattern(key, entry)):
                yield key, self._written(entry, {})
                return
            entry, members = dict(entry), list(self.names.entries(pattern))
            shared = str(entry.pop("shared", "true")).lower()
            if shared not in ("true", "false"):
                raise InputError("`shared` is true or false. Correct it.")
            if shared == "false":
                _require_few(len(members), "learned terms")
                terms = [(name, self._written(entry, bound)) for name, bound in members]
                for name, each in terms:
                    if outputs := each.get("outputs"):
                        outputs = [outputs] if isinstance(outputs, str) else outputs
                        each["outputs"] = [f"{x}{name[len(pattern.base) :]}" for x in outputs]
            else:
                inputs = entry.pop("inputs", [])
                inputs = [inputs] if isinstance(inputs, str) else inputs
                each = {name[len(pattern.base) :]: self._written(inputs, x) for name, x in members}
                first = next(iter(each.values()))
                if len(each) > 1 and all(x == first for x in each.values()):
                    raise InputError(
                        "its entries have the same inputs and weights, so they are all one. Give "
                        "an input an index, or add `shared: false` for weights of their own."
                    )
                terms = [
                    (pattern.base, self._written(entry, {}) | {"inputs": first, "entries": each})
                ]
        for name, _ in terms:
            self._same_line((section, key), (section, name))
        yield from terms

    def _events(self, events: list[Any]) -> Iterator[Any]:
        """Yield the events. One whose time or condition has an index is repeated for each label."""
        count = 0
        for i, event in enumerate(events):
            keys, bounds = ("events", i), [dict[str, Any]()]
            if isinstance(event, dict):
                moment = event.get("when") or event.get("at")
                with self.document.at(keys):
                    if pattern := self.pattern("event ", {"inputs": moment}):
                        names = Names(self.names.indices, {})
                        names.declare(pattern)
                        _require_few(count + names.count(pattern), "events")
                        bounds = [dict(bound) for _, bound in names.entries(pattern)]
                # Each copy goes through all the entries that it might set, but keeps few.
                self._count([event.get("set")], len(bounds) // 4 + 1)
            for bound in bounds:
                if isinstance(event, dict) and "set" in event:
                    changes = self._table((*keys, "set"), event["set"], self._values, outer=bound)
                    with self.document.at(keys):
                        yield self._written(event | {"set": None}, bound) | {"set": changes}
                else:
                    yield event
                self._same_line(keys, ("events", count))
                count += 1

    def _same_line(self, written: Keys, entry: Keys) -> None:
        """Make errors in a written-out entry point to the line of the key that it came from."""
        if written in self.document.lines:
            self.lines[entry] = self.document.lines[written]


def _require_few(count: int, noun: str) -> None:
    if count > MAX_LABELS:
        raise InputError(f"this makes over {MAX_LABELS:,} {noun}. Use smaller indices.")

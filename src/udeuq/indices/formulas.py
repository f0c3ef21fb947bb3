"""Writing out one entry's formula from a formula with subscripts and sums, as text."""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import lru_cache

from udeuq.errors import InputError
from udeuq.indices.names import MAX_ENTRIES, Bound, Names, Pattern, Place, split
from udeuq.model.parser import MAX_DEPTH, WORD, parse, tokens

MAX_TOKENS = 3_000_000  # in a whole model
RAREST = 20  # a term under a test is reckoned to be written at least once in so many times
# Tokens, with what each pair of parentheses encloses as a list of its own.
Tree = list["str | Tree"]


class Writer:
    """A writer of formulas, which counts the tokens that it has `spent` on the whole model."""

    def __init__(self, names: Names) -> None:
        self.names, self.spent, self.trees = names, 0, dict[str, tuple[Tree, int]]()
        labels = ((index, x) for index, each in names.indices.items() for x in enumerate(each))
        self.labels = {label: Place(index, i) for index, (i, label) in labels}

    def write(self, text: str, bound: Bound) -> str:
        """Return a formula with its sums expanded, and its variables at the places in `bound`."""
        self.require_room(text)
        return self._text(self.trees[text][0], bound)

    def require_room(self, text: str, copies: int = 1) -> None:
        """Refuse a formula whose copies would be too long, without writing any."""
        if text not in self.trees:
            tree = _nested(tokens(text))
            self.trees[text] = tree, max(self._size(tree, 0), self._size(tree, 1) // RAREST)
        _require_within(self.spent + copies * self.trees[text][1])

    def _size(self, tree: Tree, tested: int) -> int:
        """Return the number of tokens to be written, if every test fails (0) or holds (1)."""
        size = len(tree)
        for before, item in zip(["", *tree], tree, strict=False):
            if isinstance(item, str):
                continue
            if before == "sum":
                body, *tests = _cut(item, "if")
                term, *loops = _cut(body, "for")
                whole = self.names.families.get(str(term[0]), []) if term else []
                over = [x[-1] for x in loops if x] or whole
                count = math.prod(len(self.names.indices.get(str(x), "1")) for x in over)
                each = self._size(term, tested) * (tested if tests else 1)
                size += count * (each + sum(self._size(x, tested) for x in tests))
            elif before == "where" and len(args := _cut(item, ",")) == 3 and self._plain(args[0]):
                test, *branches = (self._size(x, tested) for x in args)
                size += test + (max if tested else min)(branches)
            else:
                size += self._size(item, tested)
        return size

    def _plain(self, test: Tree) -> bool:
        """Return whether a test names nothing of the model's, so that indices may decide it."""
        words = {x.partition("[")[0] for x in test if isinstance(x, str)}
        return "t" not in words and words.isdisjoint(self.names.declared)

    def _text(self, tree: Tree, bound: Bound) -> str:
        self.spent += len(tree)
        _require_within(self.spent)
        parts, skip = [], False
        for item, after in zip(tree, [*tree[1:], ""], strict=True):
            if skip:
                skip = False
            elif isinstance(item, list):
                parts.append(f"({self._text(item, bound)})")
            elif isinstance(after, list) and (special := self._call(item, after, bound)):
                parts.append(f"({special})")
                skip = True
            else:
                # Of the names that are called, only a learned term's may have subscripts.
                called = isinstance(after, list) and "[" not in item
                parts.append(item if called else self._name(item, bound))
        return " ".join(parts)

    def _name(self, token: str, bound: Bound) -> str:
        """Return what stands for one token: an entry's name, a variable's value, or the token."""
        names, (base, bracket, rest) = self.names, token.partition("[")
        if base and bracket and WORD.fullmatch(base):
            inside, _, ending = rest.partition("]")
            return names.entry(base, split(inside), bound) + ending
        if token in bound:
            return names.value(bound[token])
        if token in names.implicit:
            return names.entry(token, names.families[token], bound)
        if token in names.families:
            raise InputError(f"{token} is indexed. Write {names.usual(token)}, or sum({token}).")
        if token in names.indices:
            raise InputError(f"nothing here says which {token} is meant. Index this entry by it.")
        if token in self.labels and token not in names.declared and WORD.fullmatch(token):
            return token if token in ("t", "pi", "inf") else names.value(self.labels[token])
        return token

    def _call(self, name: str, inside: Tree, bound: Bound) -> str:
        """Return what stands for a sum, or for a `where` that the indices decide; otherwise ""."""
        if name == "sum":
            return " + ".join(self._terms(inside, bound)) or "0"
        if name == "where" and len(args := _cut(inside, ",")) == 3:
            # The other branch is not read, so it may name an entry that does not exist.
            holds = _truth(self._text(args[0], bound))
            return "" if holds is None else self._text(args[1 if holds else 2], bound)
        return ""

    def _terms(self, inside: Tree, bound: Bound) -> Iterator[str]:
        """Yield the terms of a sum."""
        names, (body, *tests) = self.names, _cut(inside, "if")
        term, *loops = _cut(body, "for")
        if not loops and len(term) == 1 and isinstance(term[0], str) and term[0] in names.families:
            every = Pattern(term[0], tuple((x, x) for x in names.families[term[0]]))
            if all(names.families[term[0]]):
                self.spent += names.count(every)
                yield from (name for name, _ in names.entries(every))
                return
        wrong = any(len(x) != 3 or x[1] != "in" or not WORD.fullmatch(str(x[0])) for x in loops)
        if wrong or not loops or not term:
            raise InputError("write a sum like sum(I[b] for b in age), or sum(I) for all entries.")
        for variable, _, index in loops:
            names.require_index(str(index))
            if variable in names.declared:
                raise InputError(f"'{variable}' is declared already. Sum over another letter.")
        axes = [[Place(str(x), i) for i in range(len(names.indices[str(x)]))] for *_, x in loops]
        if math.prod(map(len, axes)) > MAX_ENTRIES:
            raise InputError(f"a sum has more than {MAX_ENTRIES:,} terms. Use smaller indices.")
        for places in itertools.product(*axes):
            inner = {**bound, **{str(x[0]): place for x, place in zip(loops, places, strict=True)}}
            if None in (holds := [_truth(self._text(test, inner)) for test in tests]):
                raise InputError("`if` in a sum can test only indices. Use `where` for the rest.")
            if all(holds):
                yield f"({self._text(term, inner)})"


def _require_within(size: int) -> None:
    if size > MAX_TOKENS:
        raise InputError(
            f"written out, the model has over {MAX_TOKENS:,} terms. Put a sum that several "
            "entries share in `expressions`, or use smaller indices."
        )


@lru_cache(100_000)
def _truth(text: str) -> bool | None:
    """Return whether a test holds, or None if numbers alone do not decide it."""
    try:
        value = parse(text, {})
    except InputError:
        return None
    return bool(value.label) if value.op == "number" else None


def _nested(flat: Sequence[str]) -> Tree:
    """Return the tokens as a tree, with a list for each pair of parentheses."""
    open_: list[Tree] = [[]]
    for token in flat:
        if token == "(":
            open_[-1].append(inner := Tree())
            open_.append(inner)
        elif token == ")" and len(open_) > 1:
            open_.pop()
        else:
            open_[-1].append(token)
        if len(open_) > MAX_DEPTH:
            raise InputError(f"nested more than {MAX_DEPTH} deep. Name its parts in `expressions`.")
    if len(open_) > 1:
        raise InputError("a parenthesis is not closed. Add a `)`.")
    return open_[0]


def _cut(tree: Tree, mark: str) -> list[Tree]:
    """Return the parts of a tree between the tokens that equal `mark`."""
    parts: list[Tree] = [[]]
    for item in tree:
        parts.append([]) if item == mark else parts[-1].append(item)
    return parts

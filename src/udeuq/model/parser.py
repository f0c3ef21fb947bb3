"""Expression text to graph, by precedence climbing. Nothing is ever evaluated as Python."""

import math
import re
import unicodedata
from collections.abc import Mapping
from functools import reduce
from itertools import pairwise

from udeuq.errors import InputError, suggest
from udeuq.model.graph import TIME, Node, apply, node, number, ordered
from udeuq.model.operations import FUNCTIONS

MAX_DEPTH = 100
MAX_LENGTH = 100_000

WORD = re.compile(r"[^\W\d]\w*")
# An entry of an indexed name is a name, as is a hyperparameter of one: `f[old]_level`.
IDENTIFIER = re.compile(rf"{WORD.pattern}(?:\[[^\[\]]*\]\w*)?")
BUILT_IN = {"t": TIME, "pi": number(math.pi), "inf": number(math.inf)}
# What `reporting/` resolves, each with an example.
REPORTING = {
    "delayed": "delayed(increment(C, 1), gamma(shape, rate))",
    "reported": "reported(gamma(shape, rate))",
    "weekday": "weekday(name)",
}
TABLE = "a table"  # in place of a family's name, for a delay that lists its probabilities
_NUMBER = r"(?:[0-9]+(?:_[0-9]+)*\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
_TOKEN = re.compile(rf"{_NUMBER}|{IDENTIFIER.pattern}|\*\*|[<>=!]=|\S")

_COMPARE, _SIGN = 3, 6
_INFIX = {
    "or": (1, "or"),
    "and": (2, "and"),
    **{sign: (_COMPARE, op) for sign, op in [("<", "lt"), ("<=", "le"), ("==", "eq")]},
    **{sign: (_COMPARE, op) for sign, op in [(">", "lt"), (">=", "le"), ("!=", "ne")]},
    "+": (4, "add"),
    "-": (4, "sub"),
    "*": (5, "mul"),
    "/": (5, "div"),
    "**": (7, "pow"),
    "^": (7, "pow"),
}
_HINTS = {"%": "Use mod(a, b).", "&": "Use `and`.", "|": "Use `or`.", "=": "Use ==."}
# What word processors and PDFs turn operators into.
_TYPESET = {"−": "-", "–": "-", "×": "*", "·": "*", "≤": "<=", "≥": ">="}
_YAML_INFINITY = re.compile(r"(?<!\w)\.inf\b")


def tokens(text: str) -> list[str]:
    if len(text) > MAX_LENGTH:
        raise InputError(f"longer than {MAX_LENGTH:,} characters. Name its parts in `expressions`.")
    return [compact(x) if "[" in x else x for x in _TOKEN.findall(plain(text))]


def compact(name: str) -> str:
    """Return a name without spaces in its subscripts: `S[young, north]` is `S[young,north]`."""
    return "".join(x.strip() for x in re.split(r"([\[\],])", name))


def plain(text: str) -> str:
    """Return the text with typeset operators as they are typed, in Unicode's composed form."""
    for typeset, typed in _TYPESET.items():
        text = text.replace(typeset, typed)
    return unicodedata.normalize("NFC", _YAML_INFINITY.sub("inf", text))


def names_in(text: str) -> list[str]:
    """Return the identifiers in `text`, less those being called or declared by `weekday`."""
    words = ["", "", *tokens(text), ""]
    return [
        x
        for i, x in enumerate(words)
        if IDENTIFIER.fullmatch(x) and words[i + 1] != "(" and words[i - 2 : i] != ["weekday", "("]
    ]


def calls_in(text: str) -> list[str]:
    """Return the names that `text` calls, other than the language's own functions."""
    words = tokens(text)
    called = (x for x, after in pairwise(words) if after == "(" and IDENTIFIER.fullmatch(x))
    return [x for x in called if x not in (*FUNCTIONS, *REPORTING, *_INFIX, "increment")]


def renamed(text: str, new: Mapping[str, str]) -> str:
    """Return the text with each name among the keys of `new` replaced by its text there."""
    return _TOKEN.sub(lambda x: new.get(compact(x[0]), x[0]), plain(text))


def parse(text: str, names: Mapping[str, Node], terms: Mapping[str, int] | None = None) -> Node:
    """Return the graph of `text`. It may call the `terms`, each with so many arguments."""
    parser = _Parser(text, names, terms or {})
    result = parser.expression(0)
    parser.expect("")
    if word := _reporting_in(result):
        raise InputError(f"`{word}` belongs in `observables`. Move it there.")
    return result


def parse_call(
    text: str, names: Mapping[str, Node], terms: Mapping[str, int] | None = None
) -> tuple[str, list[Node]]:
    """Parse `name(a, b, …)`, where the caller knows which names may be called."""
    parser = _Parser(text, names, terms or {})
    name = parser.take()
    if not IDENTIFIER.fullmatch(name) or parser.peek() != "(":
        raise InputError(f"`{text[:80]}` is not a distribution. Write one like normal(mean, sd).")
    args = parser.arguments()
    parser.expect("")
    return name, args


def _reporting_in(root: Node) -> str:
    inside = ordered([root], stop=lambda x: "increment" not in x.uses)
    return next((x.op for x in inside if x.op in REPORTING), "")


def _root_base(base: Node, power: Node | None = None) -> Node:
    """Return the base of a power that may be fractional, with a solver's undershoot as zero.

    At the end of a chain of empty compartments, some stages of the first step are negative however
    short it is, so a Hill term there could never be solved.
    """
    snapped = apply("snap", base)
    if power is None or not power.uses <= {"constant"}:
        return snapped
    return apply("where", apply("eq", apply("floor", power), power), base, snapped)


class _Parser:
    def __init__(self, text: str, names: Mapping[str, Node], terms: Mapping[str, int]) -> None:
        self.text = text if len(text) < 80 else text[:77] + "…"
        self.names, self.terms = names, terms
        self.pending = tokens(text)[::-1]
        self.depth = 0

    def peek(self) -> str:
        return self.pending[-1] if self.pending else ""

    def take(self) -> str:
        return self.pending.pop() if self.pending else ""

    def unexpected(self, token: str, remedy: str) -> InputError:
        shown = f"`{token}`" if token else "end"
        return InputError(f"unexpected {shown} in `{self.text}`. {_HINTS.get(token, remedy)}")

    def undefined(self) -> InputError:
        return InputError(
            f"`{self.text}` has arithmetic that overflows or is undefined. Check its numbers."
        )

    def expect(self, wanted: str) -> None:
        token = self.take()
        if token == wanted:
            return
        if token in ("", ")"):
            raise self.unexpected(token, "Check the parentheses.")
        if token == ",":
            raise self.unexpected(token, "Write decimals with a point.")
        raise self.unexpected(token, "Put an operator, such as *, between terms.")

    def expression(self, lowest: int) -> Node:
        """Parse an expression whose operators bind at least as tightly as the level `lowest`."""
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise InputError(f"nested more than {MAX_DEPTH} deep. Name its parts in `expressions`.")
        left = self.operand()
        compared: Node | None = None  # the right side of the last comparison, for chains
        while self.peek() in _INFIX and _INFIX[self.peek()][0] >= lowest:
            sign = self.take()
            level, op = _INFIX[sign]
            right = self.expression(_SIGN if op == "pow" else level + 1)
            if level == _COMPARE:
                pair = (compared or left, right)
                test = apply(op, *(pair[::-1] if sign.startswith(">") else pair))
                left, compared = (apply("and", left, test) if compared else test), right
            else:
                left, compared = self.fold(op, left, right), None
        self.depth -= 1
        return left

    def operand(self) -> Node:
        token = self.take()
        if token in ("-", "+"):
            value = self.expression(_SIGN)
            return -value if token == "-" else value
        if token == "(":
            value = self.expression(0)
            self.expect(")")
            return value
        if re.fullmatch(_NUMBER, token):
            if math.isinf(float(token)):
                raise self.undefined()
            return number(float(token))
        if not IDENTIFIER.fullmatch(token) or token in _INFIX:
            raise self.unexpected(token, "A number, a name or a parenthesis belongs here.")
        if self.peek() == "(":
            return self.call(token)
        known = self.names.get(token) or BUILT_IN.get(token)
        if known is None:
            remedy = "Time is `t`." if token == "time" else suggest(token, [*self.names, "t"])
            if "[" in token and not any("[" in name for name in self.names):
                remedy = "To use subscripts, declare `indices`."
            raise InputError(f"unknown name '{token}' in `{self.text}`. {remedy}")
        return known

    def arguments(self) -> list[Node]:
        self.expect("(")
        args = self.listed()
        self.expect(")")
        return args

    def listed(self) -> list[Node]:
        """Parse one or more expressions, with commas between them."""
        items = [self.expression(0)]
        while self.peek() == ",":
            self.take()
            items.append(self.expression(0))
        return items

    def call(self, name: str) -> Node:
        if name in REPORTING:
            return self.reporting(name)
        if name not in FUNCTIONS and name != "increment":
            if name in self.terms:
                return self.term(name)
            remedy = (
                f"Use '{name}' by its name alone, and write * to multiply. Only a learned term can "
                "be called at other inputs."
                if name in self.names
                else suggest(name, [*FUNCTIONS, *REPORTING, *self.terms])
            )
            raise InputError(f"'{name}' is not a function, in `{self.text}`. {remedy}")
        args = self.arguments()
        if name == "increment" and len(args) <= 2:
            self.refuse_nesting(name, args[0])
            return node("increment", tuple(args))
        if name in ("min", "max") and len(args) >= 2:
            return reduce(lambda a, b: apply(name, a, b), args)
        if len(args) != FUNCTIONS.get(name):
            raise InputError(
                f"{name} takes {FUNCTIONS.get(name, '1 or 2')} argument(s) and has {len(args)} "
                f"in `{self.text}`. Check the commas."
            )
        if name == "sign":  # as comparisons, so that solvers stop where it jumps
            return apply("lt", 0, args[0]) - apply("lt", args[0], 0)
        return self.fold(name, *args)

    def term(self, name: str) -> Node:
        """Parse the arguments of a learned term that is called at other inputs."""
        args = self.arguments()
        if len(args) != self.terms[name]:
            raise InputError(
                f"{name} has {self.terms[name]} input(s) and is called with {len(args)} in "
                f"`{self.text}`. Give a value for each of its `inputs`, in their order."
            )
        if any("increment" in x.uses for x in args):
            raise InputError(
                f"{name} is called at an increment or a delay in `{self.text}`. Call it at a "
                "state or a rate."
            )
        return node("call", tuple(args), name)

    def reporting(self, word: str) -> Node:
        """Parse the arguments of a word of REPORTING. The last is optional, and inf if left out."""

        def require(holds: object) -> None:
            if not holds:
                raise InputError(
                    f"`{word}` has the wrong arguments in `{self.text}`. Write it like "
                    f"{REPORTING[word]}."
                )

        self.expect("(")
        args = []
        if word == "delayed":
            args.append(self.expression(0))
            self.refuse_nesting(word, args[0])
            require(self.take() == ",")
        label = self.take()
        if label == "[" and word != "weekday":
            require(self.peek() != "]")
            label, args = TABLE, args + self.listed()
            require(self.take() == "]")
        else:
            require(IDENTIFIER.fullmatch(label))
            if word != "weekday":
                require(self.peek() == "(")
                args += self.arguments()
        args.append(self.expression(0) if (mark := self.take()) == "," else BUILT_IN["inf"])
        require((self.take() if mark == "," else mark) == ")")
        return node(word, tuple(args), label)

    def refuse_nesting(self, outer: str, argument: Node) -> None:
        if not (inner := _reporting_in(argument)):
            return
        remedy = "Multiply by it outside."
        if inner == "delayed":
            twice = "Use one delay, or make the first a compartment."
            remedy = twice if outer == inner else f"Swap them, as in {REPORTING[inner]}."
        raise InputError(f"`{inner}` cannot be inside `{outer}`. {remedy}")

    def fold(self, op: str, *args: Node) -> Node:
        """Return an operation on nodes, and refuse one on numbers that has no finite value."""
        if op in ("pow", "sqrt") and "state" in args[0].uses:
            args = (_root_base(*args), *args[1:])
        result = apply(op, *args)
        if result.op == "number" and not math.isfinite(result.label):
            finite = all(arg.op == "number" and math.isfinite(arg.label) for arg in args)
            if finite or math.isnan(result.label):
                raise self.undefined()
        return result

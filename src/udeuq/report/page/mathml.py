"""Expression graphs as MathML, which browsers typeset without a script."""

import re
from collections.abc import Collection, Iterable
from html import escape

from udeuq.model.graph import Node

_LETTERS = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau "
    "upsilon phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega"
)
GREEK = dict(zip(_LETTERS.split(), "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ", strict=True))
RELATIONS = {"lt": "<", "le": "≤", "eq": "=", "ne": "≠", "and": "and", "or": "or"}
REVERSED = {"lt": ">", "le": "≥"}
# How tightly each operation binds. Anything else needs no brackets.
BINDING = {"or": 1, "and": 2, **dict.fromkeys(("lt", "le", "eq", "ne"), 3)}
BINDING |= {"add": 4, "sub": 4, "neg": 4, "mul": 5, "div": 5, "pow": 6}
SUM, PRODUCT, ATOM = 4, 5, 7
THIN = '<mspace width="0.17em"></mspace>'


def tag(name: str, *children: str) -> str:
    return f"<{name}>{''.join(children)}</{name}>"


def operator(sign: str) -> str:
    return tag("mo", escape(sign))


def words(text: str) -> str:
    """Return upright text. Its spaces are kept, even at its ends."""
    return tag("mtext", escape(text).replace(" ", "\N{NO-BREAK SPACE}"))


def bracketed(inside: str, opening: str = "(", closing: str = ")") -> str:
    # Few machines have a font in which brackets stretch well, so they do so only round a fraction.
    stretchy = "" if "<mfrac>" in inside or "<mtable" in inside else ' stretchy="false"'
    ends = [f"<mo{stretchy}>{x}</mo>" if x else "" for x in (opening, closing)]
    return tag("mrow", ends[0], inside, ends[1])


def listed(items: Iterable[str]) -> str:
    return operator(",").join(items)


def numeral(text: str) -> str:
    digits, _, power = text.replace("_", "").lower().partition("e")
    if not power:
        return tag("mn", digits)
    scale = tag("msup", tag("mn", "10"), tag("mn", str(int(power)).replace("-", "−")))
    return scale if digits == "1" else tag("mrow", tag("mn", digits), operator("×"), scale)


def _split(name: str) -> tuple[str, list[str]]:
    """Return a name's symbol and its subscripts: `beta_max[old]` has β, with max and old."""
    stem, _, rest = name.partition("[")
    index, _, suffix = rest.partition("]")
    subscripts = [x for x in (index, suffix.lstrip("_")) if x]
    if parts := re.fullmatch(r"([^\W\d_]+)(?:_(\w+)|(\d+))?", stem):
        head = GREEK.get(parts[1], parts[1])
        if len(head) == 1:
            return head, [*filter(None, parts.groups()[1:]), *subscripts]
    return "∞" if stem == "inf" else stem, subscripts


def is_letter(name: str) -> bool:
    """Return whether a name is typeset as one letter, with any subscripts."""
    return len(_split(name)[0]) == 1


class Typesetter:
    """Turns graphs from `as_written` into MathML. The names in `learned` get a colour."""

    def __init__(self, learned: Collection[str] = ()) -> None:
        self.learned = learned

    def name(self, name: str) -> str:
        head, subscripts = _split(name)
        symbol = tag("mi", escape(head))
        if subscripts:
            symbol = tag("msub", symbol, words(",".join(subscripts)))
        return f'<mrow class="learned">{symbol}</mrow>' if name in self.learned else symbol

    def terms(self, root: Node) -> list[str]:
        """Return each term of a sum with its sign. A line may break between them."""
        later = []
        while root.op in ("add", "sub"):  # a sum over an index is too deep for recursion
            sign, (root, right) = "+" if root.op == "add" else "−", root.args
            later.append(f'<mo form="infix">{sign}</mo>{self._operand(right, sign == "−")}')
        first = self.typeset(root, PRODUCT if later and root.op in RELATIONS else 0)
        return [first, *reversed(later)]

    def typeset(self, root: Node, least: int = 0) -> str:
        """Return one element, in brackets if it binds less tightly than `least`."""
        binding = SUM if _is_negative(root) else BINDING.get(root.op, ATOM)
        written = tag("mrow", self._bare(root))
        return bracketed(written) if binding < least else written

    def _operand(self, root: Node, subtracted: bool) -> str:
        return self.typeset(root, PRODUCT if subtracted or _is_negative(root) else SUM)

    def _bare(self, root: Node) -> str:
        op, args = root.op, root.args
        if op == "name":
            return self.name(root.label)
        if op == "numeral":
            return numeral(root.label)
        if op in ("add", "sub"):
            return "".join(self.terms(root))
        if op in ("mul", "div", "neg"):
            return self._product(root)
        if op == "pow":
            base = self.typeset(args[0], ATOM)
            is_scaled = args[0].op == "numeral" and "<msup>" in base
            return tag("msup", bracketed(base) if is_scaled else base, self.typeset(args[1]))
        if op in RELATIONS:
            sign = RELATIONS[op]
            if op in REVERSED and args[0].op == "numeral":  # the parser turns `t > 5` round
                sign, args = REVERSED[op], args[::-1]
            middle = words(f" {sign} ") if sign.isalpha() else operator(sign)
            return middle.join(
                self.typeset(x, max(BINDING[op], SUM * (not sign.isalpha()))) for x in args
            )
        if op == "list":
            return bracketed(listed(map(self.typeset, args)), "[", "]")
        return self._call(root.label, args)

    def _product(self, root: Node) -> str:
        """Return factors from left to right. A division takes all before it as its numerator."""
        later = []
        while root.op in ("mul", "div"):
            later.append((root.op, root.args[1]))
            root = root.args[0]
        sign = '<mo form="prefix">−</mo>' if root.op == "neg" else ""
        last = root.args[0] if sign else root
        is_numerator = bool(later) and later[-1][0] == "div"
        written = self.typeset(last, 0 if is_numerator else PRODUCT)
        for op, factor in reversed(later):
            if op == "div":
                written, last = tag("mfrac", tag("mrow", written), self.typeset(factor)), root
            else:
                plain = _is_short(last) and _is_short(factor) and not _starts_with_digit(factor)
                written += (THIN if plain else operator("⋅")) + self.typeset(factor, PRODUCT)
                last = factor
        return sign + written

    def _call(self, function: str, args: tuple[Node, ...]) -> str:
        inner = [self.typeset(x) for x in args]
        if function == "sqrt":
            return tag("msqrt", *inner)
        if function in ("abs", "floor"):
            return bracketed(listed(inner), *("||" if function == "abs" else "⌊⌋"))
        if function == "where" and len(inner) == 3:
            rows = (inner[1], words("if ") + inner[0]), (inner[2], words("otherwise"))
            table = tag("mtable", *(tag("mtr", *(tag("mtd", x) for x in row)) for row in rows))
            return bracketed(table, "{", "")
        # `gamma(2, 1)` is a distribution, and no Greek letter.
        name = self.name(function) if function in self.learned else tag("mi", escape(function))
        return name + bracketed(listed(inner))


def _is_negative(root: Node) -> bool:
    """Return whether a product starts with a minus sign."""
    while root.op in ("mul", "div"):
        root = root.args[0]
    return root.op == "neg"


def _starts_with_digit(root: Node) -> bool:
    while root.op in ("pow", "mul"):
        root = root.args[0]
    return root.op == "numeral"


def _is_short(root: Node) -> bool:
    """Return whether a factor needs no dot: it is one letter or a number, or a power of one."""
    base = root.args[0] if root.op == "pow" else root
    return base.op == "numeral" or (base.op == "name" and is_letter(base.label))

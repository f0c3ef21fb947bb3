"""Expression text to a graph that keeps what was written, for typesetting.

Names are not looked up and numbers are not folded, so `log(30)` stays as it is. Besides the
operators, the graph has the leaves `name` and `numeral`, and `call` and `list`.
"""

from udeuq.model.graph import Node, node
from udeuq.model.parser import IDENTIFIER, _Parser


def as_written(text: str) -> Node:
    """Return the graph of an expression or a distribution. Raise `InputError` if it is neither."""
    parser = _Literal(text, {}, {})
    result = parser.expression(0)
    parser.expect("")
    return result


class _Literal(_Parser):
    def operand(self) -> Node:
        token = self.peek()
        if token[:1].isdigit() or (token[:1] == "." and token[1:]):
            return node("numeral", label=self.take())
        if not IDENTIFIER.fullmatch(token):
            return self.entries() if token == "[" else super().operand()
        self.take()
        if self.peek() == "(":
            return node("call", tuple(self.arguments()), token)
        return node("name", label=token)

    def entries(self) -> Node:
        """Parse a list in square brackets."""
        entries = []
        while self.peek() in ("[", ","):
            self.take()
            entries.append(self.expression(0))
        self.expect("]")
        return node("list", tuple(entries))

"""Equations as mathematics. What is typeset must mean what was typed."""

import math
import random
from xml.etree import ElementTree

import pytest

from udeuq.model.notation import as_written
from udeuq.report.page.equations import model_equations
from udeuq.report.page.mathml import Typesetter

SIGNS = str.maketrans("−⋅×\xa0", "-** ")
LAYOUTS = {"mfrac": "(({})/({}))", "msup": "({}**({}))", "msub": "{}_{}", "msqrt": "sqrt({})"}


def read(mathml):
    """The formula as a reader takes it. Only brackets that are drawn group anything."""

    def text(element):
        parts = [text(x) for x in element]
        if element.tag in LAYOUTS:
            return LAYOUTS[element.tag].format(*parts)
        if element.tag == "mspace":
            return "*"
        return "".join(parts) or element.text.translate(SIGNS)

    return text(ElementTree.fromstring(f"<math>{mathml}</math>"))


def typeset(text):
    return read("".join(Typesetter().terms(as_written(text))))


def formula(rng, depth):
    if not depth:
        return rng.choice(["a", "b", "rate", "2", "1.5", "2e-1"])
    x, y = (formula(rng, rng.randrange(depth)) for _ in range(2))
    shapes = ["{} + {}", "{} - {}", "{} * {}", "{} / {}", "{}^{}", "-{}", "({})", "({}) * ({})"]
    return rng.choice([*shapes, "({})^2", "{} - ({})", "{} / ({})", "sin({})"]).format(x, y)


def test_random_formulas_read_as_they_were_typed():
    rng, values, compared = random.Random(0), {"a": 1.3, "b": 0.7, "rate": 2.1}, 0
    for _ in range(1500):
        text = formula(rng, 5)
        try:
            seen = eval(typeset(text), {"sin": math.sin, **values})
        except (ArithmeticError, TypeError):  # undefined, or the sine of a complex number
            continue
        if not isinstance(seen, complex):
            typed = eval(text.replace("^", "**"), {"sin": math.sin, **values})
            assert seen == pytest.approx(typed, abs=1e-9), text
            compared += 1
    assert compared > 1200


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("-beta * S * I / N", "-((β*S*I)/(N))"),
        ("gamma(omega_ka, R0 * S[old])", "gamma(ω_ka,R_0*S_old)"),
        ("lognormal(log(30), 1e-4)", "lognormal(log(30),(10**(-4)))"),
        ("where(t > 5 and x <= y, 1, abs(x))", "{1if t>5 and x≤y|x|otherwise"),
        ("(a < b) * c - (a + b)", "(a<b)*c-(a+b)"),
        ("(a or b) and c", "(a or b) and c"),
        ("delayed(x, [0.1, .9])", "delayed(x,[0.1,.9])"),
    ],
)
def test_names_numbers_and_calls_stay_as_written(text, expected):
    assert typeset(text) == expected


def lines(**sections):
    groups = model_equations(sections)
    return {
        x.title: [read(y.left + y.relation + "".join(y.terms)) for y in x.lines] for x in groups
    }


def test_flows_join_the_equations_and_users_text_stays_text():
    flows = {"infection": {"from": "S", "to": "I", "rate": "b * S + c"}}
    shown = lines(flows=flows, equations={"I": "-I"}, constants={"x[<b>]": "<script> $"})
    assert shown["Equations"] == ["((dI)/(dt))=-I+b*S+c", "((dS)/(dt))=-(b*S+c)"]
    assert shown["Flows"] == ["infection: S→Iat rateb*S+c"]
    assert shown["Constants"] == ["x_<b>=<script> $"]


def test_a_large_indexed_model_is_cut_short():
    total = " + ".join(["x"] * 740)
    (group,) = model_equations({"equations": {f"S[{i}]": total for i in range(500)}})
    assert [len(x.terms) for x in group.lines] == [740] * 3
    assert "497 further lines" in group.note

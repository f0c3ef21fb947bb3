"""Formulas as text of the model language, and the model file with the best of them."""

import io
from collections.abc import Mapping
from typing import Any

from ruamel.yaml import YAML

from udeuq.analyses.formulas.library import Library, LibraryTerm
from udeuq.analyses.formulas.settings import Question
from udeuq.analyses.formulas.slots import Key
from udeuq.analyses.formulas.surrogate import replace_terms
from udeuq.model.facts import split_canonical
from udeuq.model.parser import renamed

HEADING = """\
# The most probable formula is in place of each learned term. Its values start at their estimates.
# Their priors are wide, but were centred on those estimates: put your own knowledge in their place.
"""


def formula(library: Library, terms: Key, numbers: Mapping[str, float], digits: int) -> str:
    """Return the sum as text.

    It never starts with a sign, which CSV would mark with an apostrophe.
    """
    shapes = {k: _bracketed(x, digits) for k, x in numbers.items()}
    offset = library.offsets[library.terms[terms[0]].output] if terms else 0
    text = _bracketed(offset, 15) if offset else ""
    for i in sorted(terms, key=lambda i: numbers[library.coefficient(i)] < 0):
        value = numbers[library.coefficient(i)]
        lead = f" {'+-'[value < 0]} {abs(value):.{digits}g}" if text else _bracketed(value, digits)
        text += f"{lead} {renamed(library.terms[i].factors[0], shapes)}".rstrip()
    return text or "0"


def term_name(library: Library, term: LibraryTerm) -> str:
    """Return a term as text, with letters for its shapes."""
    text = renamed(term.factors[0], {x: library.shapes[x].symbol for x in term.shapes})
    return text.removeprefix("* ") if text.startswith("*") else f"1 {text}".strip()


def model_file(question: Question, library: Library, key: Key, numbers: Mapping[str, float]) -> str:
    """Return the model file with this candidate in place of the learned terms."""
    parameters, formulas = dict[str, Any](), {}
    for index, (output, stem) in enumerate(zip(question.outputs, library.stems, strict=True)):
        terms = [i for i in key if library.terms[i].output == index]
        new = {library.coefficient(i): f"{stem}_c{n}" for n, i in enumerate(terms, 1)}
        parameters |= {x: _entry(numbers[k], positive=False) for k, x in new.items()}
        for shape in dict.fromkeys(
            library.shapes[x] for i in terms for x in library.terms[i].shapes
        ):
            name = f"{stem}_{shape.symbol}"
            while name in parameters:
                name += "_"
            new[shape.name] = name
            parameters[name] = _entry(numbers[shape.name], shape.prior.support[0] >= 0)
        for entry, name in enumerate(output.names):
            parts = [f"{library.coefficient(i)} {library.terms[i].factors[entry]}" for i in terms]
            parts = [f"{output.offset:.15g}"] * bool(output.offset) + parts
            formulas[name] = renamed(" + ".join(x.strip() for x in parts), new) or "0"
    yaml, text = YAML(), io.StringIO()
    yaml.width = 10_000
    sections = split_canonical(question.model.canonical)[0]
    # An indexed model is written out, since it may name files that lie beside the original.
    if not sections.pop("indices", None):
        sections = _as_typed(yaml, question.model.text)
    replace_terms(sections, question, parameters, formulas)
    # A hyperparameter may have gone with its term, and a label of nothing is an error.
    for name in question.model.hyperparameters:
        (sections.get("labels") or {}).pop(name, None)
    yaml.dump(sections, text)
    return HEADING + text.getvalue()


def _as_typed(yaml: YAML, text: str) -> Any:
    """Return the document with its comments, and with names such as `NO` or `01` as they were."""
    yaml.preserve_quotes = True
    return yaml.load(text)


def _entry(value: float, positive: bool) -> dict[str, str]:
    if positive:
        centre = f"log({value:.6g})"
        return {"prior": f"lognormal({centre}, 1)", "start": f"lognormal({centre}, 0.01)"}
    size = abs(value) or 1
    return {
        "prior": f"normal({value:.6g}, {size:.2g})",
        "start": f"normal({value:.6g}, {size / 100:.2g})",
    }


def _bracketed(value: float, digits: int) -> str:
    return f"({value:.{digits}g})" if value < 0 else f"{value:.{digits}g}"

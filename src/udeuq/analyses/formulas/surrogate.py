"""The model with the whole library in place of the learned term. Imports no JAX.

Each candidate is this model with most coefficients at zero, so all share one compilation.
"""

from pathlib import Path
from typing import Any

from udeuq.analyses.formulas.library import Library
from udeuq.analyses.formulas.settings import Question
from udeuq.config.document import Document
from udeuq.model.facts import split_canonical
from udeuq.model.load import build_model
from udeuq.model.symbolic import Model


def replace_terms(
    sections: Any, question: Question, parameters: dict[str, Any], formulas: dict[str, str]
) -> None:
    """Change the sections of a model file, so that `formulas` stand for the learned terms."""
    for term in question.terms:
        section = question.model.terms[term].section
        del sections[section][term]
        if not sections[section]:
            del sections[section]
    for section, entries in (("parameters", parameters), ("expressions", formulas)):
        if entries:
            sections[section] = sections.get(section) or {}
            sections[section].update(entries)


def surrogate_model(question: Question, library: Library) -> Model:
    """Return that model. Its new parameters have no bounds, so their free values are natural."""
    names, formulas = [*library.shapes], {}
    for index, output in enumerate(question.outputs):
        terms = {i: x for i, x in enumerate(library.terms) if x.output == index}
        names += [x for i in terms for x in (library.coefficient(i), library.switch(i)) if x]
        for entry, name in enumerate(output.names):
            parts = [
                f"where({library.switch(i)} > 0, {text}, 0)" if library.switch(i) else text
                for i, term in terms.items()
                for text in [f"{library.coefficient(i)} {term.guarded[entry]}"]
            ]
            formulas[name] = " + ".join([repr(output.offset)] * bool(output.offset) + parts) or "0"
    sections, variants, facts = split_canonical(question.model.canonical)
    replace_terms(sections, question, {x: {"prior": "normal(0, 1)"} for x in names}, formulas)
    return build_model(Document(Path("the model with formulas"), "", sections, {}), variants, facts)

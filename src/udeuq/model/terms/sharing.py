"""One term, with one set of weights, at the inputs of each entry of an index and of each call."""

from collections.abc import Mapping
from dataclasses import replace

from udeuq.config.document import Keys
from udeuq.model.calls import Callee, Template, slots_for
from udeuq.model.graph import node
from udeuq.model.scope import Scope
from udeuq.model.terms.base import Term, TermEntry
from udeuq.model.terms.constraints import CONSTRAINTS


def build_term(scope: Scope, keys: Keys, kind: type[Term], entry: TermEntry) -> Term:
    """Return the term of an entry, with its outputs in the order of `TermEntry.every_output`.

    From then on, the formulas that `scope` parses may call it.
    """
    name, count = str(keys[1]), len(entry.output_names(""))
    for key in (x for x in CONSTRAINTS if getattr(entry, x) and x not in kind.holds):
        raise scope.document.error(
            (*keys, key), f"a term of the kind {kind.kind} cannot hold `{key}`. Use another kind."
        )
    rows = [
        tuple(scope.expression(text, (*keys, "inputs")) for text in texts)
        for texts in entry.entries.values() or [entry.inputs]
    ]
    # Built once, on a stand-in for each input that differs between entries.
    inputs = tuple(
        same[0] if len(set(same)) == 1 else node("state", label=("input", i))
        for i, same in enumerate(zip(*rows, strict=True))
    )
    slots = slots_for(name, inputs)
    term = kind.build(scope, name, entry, slots)
    built = [Template(slots, (*term.outputs, *term.features)).at(row) for row in rows]
    template = Template(slots, term.outputs)
    for i, output in enumerate(entry.output_names(name)):
        spellings = [output + each for each in ("", *entry.entries)]
        scope.callees |= dict.fromkeys(spellings, Callee(name, template, i))
    return replace(
        term,
        inputs=rows[0],
        outputs=tuple(each[i] for i in range(count) for each in built),
        other_inputs=tuple(rows[1:]),
        features=tuple(built[0][count:]),
        template=template,
    )


def with_calls(scope: Scope, terms: Mapping[str, Term]) -> dict[str, Term]:
    """Return the terms, each with the further inputs at which `scope` has seen it called."""
    return {
        name: replace(term, calls=calls)
        if (calls := tuple(x for x in scope.calls.get(name, ()) if x not in term.sites))
        else term
        for name, term in terms.items()
    }

"""A model's equations, observations and priors, as lines of mathematics."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from html import escape
from typing import Any

from udeuq.errors import InputError
from udeuq.model.notation import as_written
from udeuq.report.page.mathml import (
    THIN,
    Typesetter,
    bracketed,
    is_letter,
    listed,
    operator,
    tag,
    words,
)
from udeuq.report.section import Equation, EquationGroup
from udeuq.report.style import count, listing
from udeuq.results.summary import Summary

MOST_ENTRIES, MOST_LINES, LONGEST = 3, 60, 3000  # of an indexed name; in a group; in characters
TERMS = {"networks": "network", "functions": "function"}
KINDS = {"gp": "Gaussian process", "random_walk": "random walk"}
# Sections that change the solution, and that only the file shows.
UNSHOWN = ("conditions", "equilibrate", "events", "inputs", "doses")
D = '<mi mathvariant="normal">d</mi>'
EQUALS, FOLLOWS = operator("="), operator("∼")
Sections = Mapping[str, Any]


def stored_equations(fit: Summary) -> list[EquationGroup]:
    """Return the model of a fit in MathML. A store of version 0.1.0 has only its file."""
    return model_equations(fit.parsed("canonical", [{}])[0])


def model_equations(sections: Sections) -> list[EquationGroup]:
    """Return a model in MathML, from the sections that `split_canonical` gives."""
    model = _Lines(sections)
    flows, noise = sections.get("flows", {}), sections.get("process", {})
    is_random = any(noise.get(x) for x in ("demographic", "environmental", "diffusion"))
    rates = _with_flows(sections.get("equations", {}), flows)
    notes = ["These are the mean rates, to which process noise is added."] * is_random
    if unshown := [x for x in UNSHOWN if _has_entries(sections.get(x))]:
        notes.append(f"The file also has {listing(unshown)}.")
    persisting = [x for x in noise.get("correlated_errors", ()) if x not in ("auto", "none")]
    errors = f"The errors of {listing(persisting)} persist over time." if persisting else ""
    groups = [
        _group("Equations", rates, model.derivative, " ".join(notes)),
        _group("Flows", flows, model.flow),
        _group("Diffusion", noise.get("diffusion", {}), model.diffusion),
        _group("Learned terms", model.terms, model.term),
        _group("Expressions", sections.get("expressions", {}), model.definition),
        _group("Observations", sections.get("observables", {}), model.observable, errors),
        _group("Initial states", sections.get("states", {}), model.initial),
        _group("Priors", sections.get("parameters", {}), model.prior),
        _group("Constants", sections.get("constants", {}), model.definition),
    ]
    return [group for group in groups if group.lines]


def _has_entries(section: Any) -> bool:
    return bool(section) and section != {"default": {}}


def _with_flows(equations: Mapping[str, str], flows: Sections) -> dict[str, str]:
    """Return each state's rate of change, with its inflows and outflows."""
    rates = {name: f"({text})" for name, text in equations.items()}
    for flow in flows.values():
        for sign, state in (("-", flow.get("from")), ("+", flow.get("to"))):
            if state:
                rates[state] = f"{rates.get(state, '')} {sign} ({flow['rate']})"
    return rates


def _group(
    title: str, entries: Sections, line: Callable[[str, Any], Equation], note: str = ""
) -> EquationGroup:
    names = list(_first_entries(entries))[:MOST_LINES]
    if left_out := len(entries) - len(names):
        note = f"{note} Not shown: {count(left_out, 'further line')}.".lstrip()
    return EquationGroup(title, [line(name, entries[name]) for name in names], note)


def _first_entries(names: Sections) -> Iterator[str]:
    """Yield the names, but only the first few entries of an indexed one."""
    seen: Counter[str] = Counter()
    for name in names:
        seen[stem := name.partition("[")[0]] += 1
        if seen[stem] <= MOST_ENTRIES:
            yield name


class _Lines:
    """Makes the line of each kind of entry."""

    def __init__(self, sections: Sections) -> None:
        self.terms = {
            name: {"kind": kind} | entry
            for section, kind in TERMS.items()
            for name, entry in sections.get(section, {}).items()
        }
        outputs = (y for name, x in self.terms.items() for y in x.get("outputs") or [name])
        self.setter = Typesetter(set(outputs))

    def pieces(self, text: Any) -> list[str]:
        """Return an expression's terms. One that cannot be typeset is shown as it is typed."""
        if len(text := str(text)) <= LONGEST:
            try:
                return self.setter.terms(as_written(text))
            except InputError:
                pass
        return [tag("mtext", escape(text[:80] + "…" * (len(text) > 80)))]

    def whole(self, text: Any) -> str:
        return tag("mrow", *self.pieces(text))

    def derivative(self, state: str, rate: str) -> Equation:
        left = tag("mfrac", self.differential(state), self.differential("t"))
        return Equation(left, EQUALS, self.pieces(rate))

    def differential(self, name: str) -> str:
        return tag("mrow", D, "" if is_letter(name) else THIN, self.setter.name(name))

    def flow(self, name: str, flow: Mapping[str, str]) -> Equation:
        ends = (self.setter.name(flow.get(x) or "∅") for x in ("from", "to"))
        left = words(f"{name}: ") + operator("→").join(ends)
        return Equation(left, words("at rate"), self.pieces(flow["rate"]))

    def diffusion(self, state: str, size: str) -> Equation:
        terms = self.pieces(size)
        factor = bracketed("".join(terms)) if len(terms) > 1 else terms[0]
        noise = factor + THIN + self.differential("W")
        return Equation(self.differential(state), words("gains"), [noise])

    def term(self, name: str, entry: Mapping[str, Any]) -> Equation:
        outputs = listed(map(self.setter.name, entry.get("outputs") or [name]))
        inputs = bracketed(listed(map(self.whole, entry.get("inputs", ()))))
        kind = words(KINDS.get(entry["kind"], entry["kind"]))
        return Equation(outputs, EQUALS, [kind + inputs, *self.bounds(entry)])

    def definition(self, name: str, text: str) -> Equation:
        return Equation(self.setter.name(name), EQUALS, self.pieces(text))

    def observable(self, name: str, text: str) -> Equation:
        return Equation(self.setter.name(name), FOLLOWS, self.pieces(text))

    def initial(self, state: str, text: str) -> Equation:
        left = self.setter.name(state) + bracketed(tag("mn", "0"))
        return Equation(left, EQUALS, self.pieces(text))

    def prior(self, name: str, entry: Mapping[str, Any]) -> Equation:
        remarks = [words(" on its free value")] * (entry.get("prior_on") == "free")
        remarks += [*self.bounds(entry), *[words(" for each subject")] * ("per" in entry)]
        return Equation(self.setter.name(name), FOLLOWS, [*self.pieces(entry["prior"]), *remarks])

    def bounds(self, entry: Mapping[str, Any]) -> list[str]:
        """Return an entry's bounds, unless it has none or a pair for each output."""
        ends = entry.get("bounds") or []
        if len(ends) != 2 or not all(isinstance(x, str) for x in ends):
            return []
        opening, closing = "(" if ends[0] == "-inf" else "[", ")" if ends[1] == "inf" else "]"
        return [words(" in ") + bracketed(listed(map(self.whole, ends)), opening, closing)]

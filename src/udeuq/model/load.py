"""From a model file to a checked symbolic model."""

import graphlib
import json
import math
from pathlib import Path
from typing import Any

from udeuq.config.document import Document, Keys, read_document
from udeuq.errors import InputError, suggest
from udeuq.model.correlated import SIZE, TIME, add_errors
from udeuq.model.events import check_triggers
from udeuq.model.experiments import Variants, build_conditions, estimated_constants
from udeuq.model.facts import NAMES, PLACEHOLDERS, Facts, facts_read, split_canonical
from udeuq.model.families import FAMILIES
from udeuq.model.flows import build_dynamics, with_totals
from udeuq.model.graph import Node, apply, evaluate_numpy, node, ordered, rewrite
from udeuq.model.labels import read_labels
from udeuq.model.parameters import parents_first
from udeuq.model.parser import IDENTIFIER, calls_in, names_in
from udeuq.model.reporting.resolve import Reporting
from udeuq.model.schema import ModelFile, file_schema
from udeuq.model.scope import Scope
from udeuq.model.subjects.build import SubjectsBuilder
from udeuq.model.subjects.doses import Dosing
from udeuq.model.subjects.variation import SUBJECT
from udeuq.model.switches import find_switches
from udeuq.model.symbolic import Model, Observable
from udeuq.model.terms.base import MAX_FREE, Term
from udeuq.model.terms.sharing import build_term, with_calls
from udeuq.model.unknowns import (
    Declared,
    build_parameter,
    build_parameters,
    read_terms,
    term_sections,
)

RESERVED = ("t", "time", "chain", "draw", "start", "condition", "pi", "inf", "and", "or")
MAX_STATES = 1000
LOG_FLOOR = 1e-300


def read_model(path: Path) -> Model:
    """Return the model in a YAML file."""
    return build_model(read_document(path))


def build_model(
    document: Document, variants: Variants = ({},), facts: Facts | None = None
) -> Model:
    """Return the checked model of a document.

    Each variant gives expressions for some constants, for the observations that choose it.
    Without `facts`, what depends on the data has placeholders: enough to read them.
    """
    facts = facts or Facts()
    file = document.validate(file_schema(term_sections()), document.data)
    learned = read_terms(document, file, facts.terms)
    canonical = file.model_dump(exclude_defaults=True, by_alias=True, exclude={"labels"})
    file = with_totals(document, file)
    declared = _declarations(document, file, learned)
    subjects = SubjectsBuilder(document, file, facts.subjects)
    file = subjects.as_conditions()
    unknowns = dict(file.parameters)
    for keys, (_, entry) in learned.items():
        unknowns |= entry.hyperparameters(str(keys[1]))
    _match_equations(document, file)
    scope = Scope(document, {name: x for name, x in NAMES.items() if name not in declared})
    for label, placeholder in PLACEHOLDERS.items():
        scope.fact(label, facts.constants.get(label, placeholder))
    for kind, section in (("state", file.states), ("parameter", unknowns)):
        scope.names.update({name: node(kind, label=name) for name in section})
    estimated = estimated_constants(document, file, variants, subjects.entries)
    for name in file.constants:
        scope.names[name] = node("parameter" if name in estimated else "constant", label=name)
    scope.overridden = {name for x in file.conditions.values() for name in x or ()}
    inputs = {name: node("input", label=(name, _interpolation(file, name))) for name in file.inputs}
    scope.names.update(inputs)
    for name, text in file.constants.items():
        value = scope.expression(text, ("constants", name))
        if value.op != "number":
            raise document.error(
                ("constants", name), "a constant is a number. Move formulas to `expressions`."
            )
        scope.constants[name] = facts.constants.get(name, value.label)
    scope.facts |= facts.constants.keys()
    terms, outputs = _define(scope, file, learned, declared)
    equations = {x: scope.expression(file.equations[x], ("equations", x)) for x in file.states}
    equations, process = build_dynamics(scope, file, equations)
    _check_switches(document, equations)
    initial = {name: _initial(scope, name, text) for name, text in file.states.items()}
    dosing = Dosing(scope, file, subjects.doses, initial, equations)
    initial, equations = dosing.initial, dosing.equations
    observables = {name: _observable(scope, name, x) for name, x in file.observables.items()}
    of_terms = {
        name: build_parameter(scope, declared[name], x) if x.prior else scope.priors[name]
        for name, x in unknowns.items()
        if name not in file.parameters
    }
    parameters = build_parameters(scope, file.parameters, of_terms) | of_terms
    _check_trials(document, observables, bool(process and process.demographic))
    fitted = [*equations.values(), *initial.values(), *dosing.roots]
    fitted += process.roots if process else []
    conditions, events = build_conditions(scope, file, subjects.formulas(scope, parameters))
    subjects.centre(scope, parameters, conditions)
    conditions, events = dosing.given(conditions, len(events)), events + dosing.events
    terms |= subjects.variations
    check_triggers(document, equations, events)
    fitted += [event.when for event in events if event.when]
    reporting = Reporting(scope, observables, parameters, conditions, facts.constants)
    observables, of_errors = add_errors(scope, file, reporting.observables, facts.constants)
    parameters = parameters | reporting.parameters | of_errors
    fitted += [arg for observable in observables.values() for arg in observable.args]
    by_row = [{k: scope.expression(x, ("observables",)) for k, x in v.items()} for v in variants]
    settings = [*by_row, *(event.assignments for event in events)]
    settings += [x for each in conditions.values() for x in (each.overrides, each.equilibrium) if x]
    fitted += [root for each in settings for root in each.values()]
    terms = with_calls(scope, terms)
    used = {each.label for each in ordered(fitted) if each.op in ("parameter", "network")}
    used |= {each.label[0] for each in ordered(fitted) if each.op in ("weight", "weights")}
    for name in reversed(parents_first(parameters)):
        if name in used and (prior := parameters[name].dependent):
            used |= {each.label for each in prior.parents}
    scope.notes += [
        f"{name} affects no equation, initial state or observable, so the data say nothing of it."
        for name in (*file.parameters, *reporting.parameters, *terms)
        if name not in used
    ]
    for (section_name, term_name), each in learned.items():
        canonical[str(section_name)][term_name] = each.canonical()
    reported = [*outputs.values(), *(scope.names[name] for name in file.expressions)]
    named = ["t", *file.states, *parameters, *outputs, *file.expressions, *reporting.expressions]
    named += [*observables, *file.constants, *file.inputs, *file.flows, *subjects.variations]
    named += [name + x for name in observables for x in (SIZE, TIME)]  # a second fit adds these
    idle = PLACEHOLDERS.keys() - facts_read(fitted, reported)
    model = Model(
        constants={name: x for name, x in scope.constants.items() if name not in idle},
        initial=initial,
        equations=equations,
        parameters=parameters,
        terms=terms,
        outputs=outputs,
        expressions={name: scope.names[name] for name in file.expressions} | reporting.expressions,
        observables=observables,
        text=document.text,
        canonical=json.dumps([canonical, variants, *facts]),
        notes=tuple(scope.notes),
        conditions=conditions,
        events=tuple(events),
        inputs=inputs | dosing.inputs,
        input_columns={name: entry.column or name for name, entry in file.inputs.items()},
        estimated_constants=estimated,
        variants=tuple(by_row),
        indices=file.indices,
        subscripts=file.subscripts,
        facts=frozenset(scope.facts - idle),
        hyperparameters=tuple(name for name in parameters if name not in file.parameters),
        reporting=reporting.words,
        subjects=subjects.subjects(),
        categories=file.categories,
        process=process,
        may_widen=file.process.correlated_errors == ["auto"] and not process,
        labels=read_labels(document, file.labels, named, file.indices),
    )
    if model.dim > MAX_FREE:
        largest = max(terms.values(), key=lambda term: term.size).section if terms else "parameters"
        raise document.error(
            (largest,), f"{model.dim:,} free values; the limit is {MAX_FREE:,}. Use fewer units."
        )
    return model


def with_facts(document: Document, model: Model, **learned: Any) -> Model:
    """Return the model of `document` built again, with these fields of its `Facts` replaced."""
    _, variants, facts = split_canonical(model.canonical)
    return build_model(document, variants, facts._replace(**learned))


def _declarations(
    document: Document, file: ModelFile, learned: dict[Keys, Declared]
) -> dict[str, Keys]:
    """Return where each name is declared, and check that it is valid and declared once."""
    sections = ("constants", "states", "parameters", "expressions", "inputs")
    places: list[tuple[str, Keys]] = [
        (name, (section, name)) for section in sections for name in getattr(file, section)
    ]
    places += [
        (x, ("covariates", i)) for i, x in enumerate(file.covariates) if x not in file.constants
    ]
    for name in file.categories:
        if name not in (known := [*file.covariates, *file.inputs]):
            raise document.error(
                ("categories", name), f"'{name}' is no covariate or input. {suggest(name, known)}"
            )
    varying = [name for name, x in file.parameters.items() if x.per]
    reserved = (*RESERVED, *[SUBJECT] * bool(varying or file.covariates or file.doses))
    for keys, (_, entry) in learned.items():
        name = str(keys[1])
        names = entry.every_output(name)
        names = names + [name] * (name not in names)
        names += [f"{name}_weights", f"{name}_weights_index"]  # its names in the stores
        places += [(x, keys) for x in (*names, *entry.hyperparameters(name))]
    declared: dict[str, Keys] = {}
    for name, keys in places:
        if not IDENTIFIER.fullmatch(name):
            raise document.error(
                keys, f"'{name}' is not a name. Use letters, digits and _, starting with a letter."
            )
        if name in reserved:
            raise document.error(keys, f"'{name}' is reserved. Choose another name.")
        if name in declared:
            raise document.error(
                keys, f"'{name}' is already declared in `{declared[name][0]}`. Rename one."
            )
        declared[name] = keys
    return declared


def _interpolation(file: ModelFile, name: str) -> str:
    """Return an input's interpolation. No value lies between two categories."""
    given = file.inputs[name].interpolation
    return "step" if given == "auto" and name in file.categories else given


def _match_equations(document: Document, file: ModelFile) -> None:
    if len(file.states) > MAX_STATES:
        raise document.error(("states",), f"more than {MAX_STATES} states. Use a smaller model.")
    for name in file.equations:
        if name not in file.states:
            raise document.error(
                ("equations", name), f"'{name}' is not in `states`. {suggest(name, file.states)}"
            )
    for name in file.states:
        if name not in file.equations:
            raise document.error(
                ("states", name), f"has no equation. Add `{name}: …` under `equations`."
            )


def _define(
    scope: Scope, file: ModelFile, learned: dict[Keys, Declared], declared: dict[str, Keys]
) -> tuple[dict[str, Term], dict[str, Node]]:
    """Parse expressions and build terms, each after the names it uses."""
    texts: dict[Keys, list[str]] = {("expressions", k): [x] for k, x in file.expressions.items()}
    for keys, (_, entry) in learned.items():
        texts[keys] = [*entry.inputs, *(x for each in entry.entries.values() for x in each)]
    needs: dict[Keys, list[Keys]] = {}
    pending = declared.keys() - scope.names.keys()
    for keys, parts in texts.items():
        with scope.document.at(keys):
            names = [name for text in parts for name in names_in(text)]
        for name in names:
            if name not in declared and name not in (*RESERVED, *NAMES):
                raise scope.document.error(
                    keys, f"unknown name '{name}'. {suggest(name, declared)}"
                )
        names += [x for text in parts for x in calls_in(text) if declared.get(x) in learned]
        needs[keys] = [declared[name] for name in names if name in pending]
    try:
        order = list(graphlib.TopologicalSorter(needs).static_order())
    except graphlib.CycleError as failure:
        cycle = failure.args[1][::-1]
        path = " → ".join(keys[1] for keys in cycle)
        raise scope.document.error(
            cycle[0], f"defined in a cycle: {path}. Write one of them without the others."
        ) from None
    built = {}
    for keys in order:
        name = str(keys[1])
        if keys[0] == "expressions":
            scope.names[name] = scope.reported(file.expressions[name], keys)
        else:
            term, entry = learned[keys]
            built[name] = build_term(scope, keys, term, entry)
            scope.names.update(zip(entry.every_output(name), built[name].outputs, strict=True))
    entries = {str(keys[1]): each.entry for keys, each in learned.items()}
    outputs = [x for name, entry in entries.items() for x in entry.every_output(name)]
    return {name: built[name] for name in entries}, {x: scope.names[x] for x in outputs}


def _check_switches(document: Document, equations: dict[str, Node]) -> None:
    try:
        find_switches(list(equations.values()))
    except InputError:
        # Equations share most of their nodes, so they are taken singly only to find the place.
        for name, rate in equations.items():
            with document.at(("equations", name)):
                find_switches([rate])
        raise


def _initial(scope: Scope, name: str, text: str) -> Node:
    keys = ("states", name)
    value = scope.expression(text, keys)
    if not value.static:
        raise scope.document.error(
            keys, "an initial value cannot use t or a state. Use constants and parameters."
        )
    if value.uses <= {"constant"} and not math.isfinite(evaluate_numpy(value, scope.constants)):
        raise scope.document.error(keys, "the initial value is not finite. Check its arithmetic.")
    return value


def _observable(scope: Scope, name: str, text: str) -> Observable:
    keys = ("observables", name)
    # These become variable names in the stores.
    if name in ("time", "chain", "draw", "condition", "statistic", "", ".") or "/" in name:
        raise scope.document.error(
            keys,
            f"'{name}' cannot name an observable. Choose another name, and point it at the "
            "column with `data.columns` in the config.",
        )
    family, args = scope.call(text, keys)
    scope.check_increments(args, keys)
    return Observable(family, tuple(rewrite(args, floor_logarithm)))


def _check_trials(
    document: Document, observables: dict[str, Observable], has_individuals: bool
) -> None:
    """Refuse a number of trials that varies smoothly, since only whole numbers have a density."""
    smooth = {"parameter"} if has_individuals else {"parameter", "state", "increment"}
    for name, (family, args) in observables.items():
        if FAMILIES[family].has_trials and args[0].uses & smooth:
            raise document.error(
                ("observables", name),
                f"the n of {family} must be a whole number, so it cannot be estimated, and can use "
                "states only with `process: {demographic: true}`. Take n from an input or a "
                "constant; or for a reported share of cases, use poisson or negbin.",
            )


def floor_logarithm(_: Node, new: Node) -> Node:
    """Floor the argument of a logarithm of states, which a solver may leave slightly negative."""
    if new.op in ("log", "log10") and "state" in new.uses:
        return apply(new.op, apply("max", new.args[0], LOG_FLOOR))
    return new

"""What the cheap gradient computes from the free vector alone: coefficients, and the prior's slope.

The *prelude* is the function that gives the coefficients and initial states of every *context*: a
condition, with a variant of its rows or None. Numbers are data and not code, so that other
constants and priors need no other kernel.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from udeuq.engines.cheap.functions import Part
from udeuq.engines.cheap.subjects import subject_inputs, subject_numbers
from udeuq.engines.compiler.graphs import cheapen
from udeuq.engines.compiler.printer import Printer
from udeuq.engines.compiler.tracing import slopes
from udeuq.engines.system import System
from udeuq.model.calculus import pull_back
from udeuq.model.graph import ONE, ZERO, Node, apply, node, number, rebuild, replaced, rewrite
from udeuq.model.parameters import Transform
from udeuq.model.symbolic import Model
from udeuq.model.vectors import unroll

Context = tuple[int, int | None]


class Prelude(NamedTuple):
    part: Part
    prior: str  # statements that set `y` to the log prior's gradient
    # By context: where each coefficient and initial state is, among the outputs and then `numbers`.
    slots: np.ndarray
    numbers: np.ndarray


def make_prelude(system: System, contexts: list[Context], coefficients: list[Node]) -> Prelude:
    """Return the prelude that gives these coefficients, and the initial states."""
    model, conditions = system.model, list(system.conditions.values())
    free, constants = subject_inputs(system)
    table = []
    for condition, variant in contexts:
        initial = [conditions[condition].overrides.get(k, x) for k, x in model.initial.items()]
        roots = [*coefficients, *unroll(initial)]
        table += in_context(system, roots, condition, variant, free | constants)
    computed = [x for x in dict.fromkeys(table) if x.op != "number"]
    plain = [x for x in dict.fromkeys(table) if x.op == "number"]
    numbers: list[float] = []
    outputs = _with_data(computed, numbers) or [ZERO]
    prior = _print_prior(model, numbers)
    # The plain numbers come last, since they are fewer when two happen to be equal.
    place = {x: i for i, x in enumerate(computed)}
    place |= {x: i for i, x in enumerate(plain, len(outputs) + len(numbers))}
    numbers += [x.label for x in plain]
    numbers += subject_numbers(system, constants, sorted({x for x, _ in contexts}))
    slots = np.reshape([place[x] for x in table], (len(contexts), -1))
    part = Part(outputs, list(free.values()), list(constants.values()))
    return Prelude(part, prior, slots, np.array(numbers))


def in_context(
    system: System,
    roots: Sequence[Node],
    condition: int,
    variant: int | None = None,
    leaves: Mapping[Node, Node] | None = None,
) -> list[Node]:
    """Return static expressions in terms of the free vector alone, and of what `leaves` put in."""
    model, kept = system.model, leaves or {}
    values = {name: number(x) for name, x in model.constants.items()}
    for i, (name, parameter) in enumerate(model.parameters.items()):
        values[name] = parameter.transform.constrain(node("parameter", label=i))

    def substitute(old: Node, new: Node) -> Node:
        return kept.get(old, values[old.label] if old.op in ("constant", "parameter") else new)

    for name, root in list(system.conditions.values())[condition].overrides.items():
        if name in model.constants:
            (values[name],) = rewrite([root], substitute)
    chosen = {} if variant is None else model.variant(variant)
    values |= dict(zip(chosen, rewrite(list(chosen.values()), substitute), strict=True))
    return rewrite(roots, substitute)


def _with_data(roots: Sequence[Node], numbers: list[float]) -> list[Node]:
    """Return the roots with each number appended to `numbers`, and read from there."""

    def datum(x: Node) -> Node:
        if x.op != "number":
            return x
        numbers.append(x.label)
        return node("datum", label=len(numbers) - 1)

    def rule(_: Node, new: Node) -> Node:
        # An exponent stays in the code, since a whole power suits a negative base.
        return new if new.op == "pow" else rebuild(new, tuple(map(datum, new.args)))

    return rewrite(roots, rule)


def _print_prior(model: Model, numbers: list[float]) -> str:
    """Return a loop for each run of free values that share a prior."""
    runs = [(1, x) for x in model.parameters.values()]
    runs += [run for term in model.terms.values() for run in term.weight_priors]
    free, loops, first = node("state"), [], 0
    for count, parameter in runs:
        transform = Transform() if parameter.prior_on_free else parameter.transform
        value = transform.constrain(free)
        seeds = [(transform.log_jacobian(free), ONE)]
        if not parameter.dependent:
            seeds.insert(0, (value, slopes(parameter.prior.log_density, [value])[0]))
        slope = pull_back(seeds, lambda x: x is free)[0].get(free, ZERO)
        printer = Printer({free: "p[i]"})
        printer.assign("y[i]", _with_data([_finite(slope)], numbers))
        head = f"for (int i = {first}; i < {first + count}; ++i)"
        loops.append(f"  {head} {{\n{printer.body()}\n  }}")
        first += count
    return "\n".join([*loops, *_print_dependent(model, numbers)])


def _print_dependent(model: Model, numbers: list[float]) -> Iterator[str]:
    """Yield statements that add the slopes of the priors that name other parameters."""
    free = {name: node("state", label=i) for i, name in enumerate(model.parameters)}
    total = node("mode", label="so far")
    for name, prior in model.dependent_priors.items():
        natural = {
            x: model.parameters[x.label].transform.constrain(free[x.label])
            for x in (*prior.parents, node("parameter", label=name))
        }
        own = natural[node("parameter", label=name)]
        args = [free[name] if model.parameters[name].prior_on_free else own]
        args += replaced(prior.args, natural)
        seeds = list(zip(args, slopes(prior.log_density, args), strict=True))
        cotangents = pull_back(seeds, lambda x: x.op == "state")[0]
        for leaf in filter(cotangents.__contains__, free.values()):
            printer = Printer({x: f"p[{x.label}]" for x in free.values()} | {total: "y[i]"})
            printer.assign("y[i]", _with_data([total + _finite(cotangents[leaf])], numbers))
            yield f"  {{\n    const int i = {leaf.label};\n{printer.body()}\n  }}"


def _finite(slope: Node) -> Node:
    """Return a prior's slope, made cheap, and zero where it is not finite."""
    (slope,) = rewrite([slope], cheapen)
    # Far out, a value rounds onto a bound. A NaN there would close that region to the chain.
    return apply("where", apply("lt", apply("abs", slope), np.inf), slope, 0)

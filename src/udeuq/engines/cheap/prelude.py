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
from udeuq.engines.compiler.graphs import cheapen, frontier
from udeuq.engines.compiler.printer import Printer
from udeuq.engines.compiler.tracing import slopes
from udeuq.engines.system import System
from udeuq.model.calculus import pull_back
from udeuq.model.families import FAMILIES
from udeuq.model.graph import (
    ONE,
    ZERO,
    Node,
    apply,
    node,
    number,
    ordered,
    rebuild,
    replaced,
    rewrite,
)
from udeuq.model.parameters import Transform
from udeuq.model.symbolic import Model
from udeuq.model.vectors import unroll

Context = tuple[int, int | None]

_RUN = """static DEVICE NOINLINE void prior_{index}(const V* p, const V* c, V* y, int i, int end) {{
  for (; i < end; ++i) {{
{body}
  }}
}}
"""


class Prelude(NamedTuple):
    part: Part
    prior: str  # the function `prior`, which sets `y` to the log prior's gradient
    # By context: where each coefficient and initial state is, among the outputs and then `numbers`.
    slots: np.ndarray
    numbers: np.ndarray


def make_prelude(system: System, contexts: list[Context], coefficients: list[Node]) -> Prelude:
    """Return the prelude that gives these coefficients, and the initial states."""
    model, conditions = system.model, list(system.conditions.values())
    free, constants = subject_inputs(system)
    table, numbers, data = list[Node](), list[float](), dict[tuple[Node, float], Node]()
    # What comes from the data is a datum from the outset. As a number it might happen to be 1 and
    # drop out, or to equal another, and then the code would differ.
    units = {
        node("parameter", label=name): node("parameter", label=i)
        * _datum(x.transform.unit, numbers)
        for i, (name, x) in enumerate(model.parameters.items())
        if name in model.hyperparameters and not x.transform.bounded
    }
    for condition, variant in contexts:
        initial = [conditions[condition].overrides.get(k, x) for k, x in model.initial.items()]
        roots = [*coefficients, *unroll(initial)]
        parts, facts = _of_facts(model, roots), dict[Node, Node]()
        folded = in_context(system, parts, condition, variant, constants) if parts else []
        for old, x in zip(parts, folded, strict=True):
            if x.op == "number":
                if (old, x.label) not in data:
                    data[old, x.label] = _datum(x.label, numbers)
                facts[old] = data[old, x.label]
        found = in_context(system, roots, condition, variant, free | constants | facts | units)
        table += [number(numbers[x.label]) if x.op == "datum" else x for x in found]
    computed = [x for x in dict.fromkeys(table) if x.op != "number"]
    plain = [x for x in dict.fromkeys(table) if x.op == "number"]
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


def _of_facts(model: Model, roots: Sequence[Node]) -> list[Node]:
    """Return the largest parts that read only constants, of which some are the model's facts."""
    parts = frontier(roots, lambda x: x.uses <= {"constant"}) if model.facts else []
    reading: set[Node] = set()
    for x in ordered(parts):
        if (x.op == "constant" and x.label in model.facts) or not reading.isdisjoint(x.args):
            reading.add(x)
    return [x for x in parts if x in reading]


def _with_data(roots: Sequence[Node], numbers: list[float]) -> list[Node]:
    """Return the roots with each number appended to `numbers`, and read from there."""

    def datum(x: Node) -> Node:
        return _datum(x.label, numbers) if x.op == "number" else x

    def rule(_: Node, new: Node) -> Node:
        # An exponent stays in the code, since a whole power suits a negative base.
        return new if new.op == "pow" else rebuild(new, tuple(map(datum, new.args)))

    return rewrite(roots, rule)


def _datum(value: float, numbers: list[float]) -> Node:
    numbers.append(value)
    return node("datum", label=len(numbers) - 1)


def _print_prior(model: Model, numbers: list[float]) -> str:
    """Return the function `prior`. It calls a loop for each run of free values that share one."""
    runs = [(1, x, name in model.hyperparameters) for name, x in model.parameters.items()]
    runs += [(*run, False) for term in model.terms.values() for run in term.weight_priors]
    # Runs that differ only in their numbers share a loop, since a network may have hundreds.
    free, loops, calls, first = node("state"), dict[str, int](), [], 0
    for count, parameter, is_scaled in runs:
        transform = Transform() if parameter.prior_on_free else parameter.transform
        value, own = transform.constrain(free), list[float]()
        seeds = [(transform.log_jacobian(free), ONE)]
        if not parameter.dependent:
            prior = parameter.prior
            args = [_datum(x, own) if is_scaled else number(x) for x in prior.args]
            density = FAMILIES[prior.family].log_density
            seeds.insert(0, (value, slopes(density, [value, *args], stop=1)[0]))
        slope = pull_back(seeds, lambda x: x is free)[0].get(free, ZERO)
        printer = Printer({free: "p[i]"})
        printer.assign("y[i]", [_finite(slope, own)])
        index = loops.setdefault(printer.body(), len(loops))
        calls.append(f"  prior_{index}(p, c + {len(numbers)}, y, {first}, {first + count});")
        numbers += own
        first += count
    functions = "".join(_RUN.format(index=i, body=x) for x, i in loops.items())
    body = "\n".join([*calls, *_print_dependent(model, numbers)])
    return f"{functions}static DEVICE void prior(const V* p, const V* c, V* y) {{\n{body}\n}}"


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
            printer.assign("y[i]", [total + _finite(cotangents[leaf], numbers)])
            yield f"  {{\n    const int i = {leaf.label};\n{printer.body()}\n  }}"


def _finite(slope: Node, numbers: list[float]) -> Node:
    """Return a prior's slope, made cheap, on data, and zero where it is not finite."""
    (slope,) = _with_data(rewrite([slope], cheapen), numbers)
    # Far out, a value rounds onto a bound. A NaN there would close that region to the chain.
    return apply("where", apply("lt", apply("abs", slope), np.inf), slope, 0)

"""Printing one part of the cheap gradient as a C++ struct, with a function and its adjoint.

Every part maps the free vector `p`, coefficients `c` that are fixed in one context, and inputs `x`
to outputs `y`, at K points at once.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from udeuq.engines.cheap.delays import DelayPrinter
from udeuq.engines.compiler.graphs import cheapen
from udeuq.engines.compiler.printer import Memo, Printer, cotangent_names
from udeuq.model.calculus import jacobian
from udeuq.model.graph import ZERO, Node, apply, node, rewrite
from udeuq.model.symbolic import Model

INLINE_LINES = 100

_STRUCT = """
struct {name} {{
  static constexpr int IN = {inputs}, NONDIFF = {nondiff}, OUT = {outputs}, MEMO = {memo};
  template <int K>
  static {inline} void run(const V* __restrict p, const V* __restrict c, const V (*x)[K],
                           V (*__restrict memo)[K], V (*__restrict y)[K]) {{
{run}
  }}
  template <int K>
  static {inline} void vjp(const V* __restrict p, const V* __restrict c, const V (*x)[K],
                           const V (*__restrict memo)[K], const V (*y_bar)[K],
                           V (*__restrict x_bar)[K], V* __restrict p_bar, V* __restrict c_bar) {{
{vjp}
  }}
}};"""


class Part(NamedTuple):
    """The outputs of one function, and the leaves that are its inputs."""

    outputs: Sequence[Node]
    inputs: Sequence[Node]
    nondiff_inputs: Sequence[Node] = ()
    # From the outputs to further ones, which have no gradient either.
    further: Callable[[Sequence[Node]], list[Node]] | None = None


def print_part(
    model: Model,
    name: str,
    fixed: Mapping[Node, str],
    part: Part,
    memo: Memo | None = None,
    inline: bool = True,
) -> str:
    """Return the part's struct. `fixed` names the leaves that are in `p` or `c`."""
    inputs, memo = [*part.inputs, *part.nondiff_inputs], memo or Memo()
    run = _printer(model, memo, fixed, inputs, fills_memo=True)
    values = [node("seed", label=i) for i in range(len(part.outputs))]
    for leaf, output in zip(values, part.outputs, strict=True):
        run.names[leaf] = run.value(output)
    further = rewrite(part.further(values), cheapen) if part.further else []
    run.assign("y[{}][k]", [*values, *further])

    vjp = _printer(model, memo, fixed, inputs)
    is_leaf, added = set(vjp.names).__contains__, cotangent_names(fixed)
    assigned = {f"x_bar[{i}][k]": x for i, x in enumerate(part.inputs)}
    vjp.adjoint(part.outputs, "y_bar[{}][k]", is_leaf, added, assigned)
    return _STRUCT.format(
        name=name,
        inputs=len(inputs),
        nondiff=len(part.nondiff_inputs),
        outputs=len(values) + len(further),
        memo=max(memo.size, 1),
        inline="INLINE" if inline and len(run.lines) <= INLINE_LINES else "DEVICE NOINLINE",
        run=run.body(),
        vjp=vjp.body(),
    )


def print_fastest_rate(model: Model, fixed: Mapping[Node, str], rate: Part, memo: Memo) -> str:
    """Return statements that set `y` to Gershgorin's bound on the Jacobian, with pairs balanced."""
    states = rate.inputs[: len(rate.outputs)]
    entries, sums = jacobian(rate.outputs, states), [ZERO] * len(states)
    for (i, j), x in entries.items():
        pair = apply("sqrt", apply("abs", x * entries.get((j, i), ZERO)))
        sums[i] += apply("abs", x) if i == j else pair
    largest = sums[0]
    for x in sums[1:]:
        largest = apply("max", largest, x)
    printer = _printer(model, memo, fixed, rate.inputs)
    printer.assign("y[k]", [largest])
    return printer.body()


def _printer(
    model: Model,
    memo: Memo,
    fixed: Mapping[Node, str],
    inputs: Sequence[Node],
    fills_memo: bool = False,
) -> Printer:
    names = {**fixed} | {x: f"x[{i}][k]" for i, x in enumerate(inputs) if x.op != "number"}
    networks = {name: (x, model.weight_slices[name].start) for name, x in model.networks.items()}
    return DelayPrinter(names, networks, memo, multi_point=True, fills_memo=fills_memo)

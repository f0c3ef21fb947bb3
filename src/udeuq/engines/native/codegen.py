"""The C++ source of one model.

The right-hand side is cut in three by what each part depends on. *Coefficients* are fixed during a
solve, and JAX computes them. *Forcings* depend on time but not on the state, so all stages of a
step are computed at once. Only the rest runs stage by stage.
"""

from collections import deque
from dataclasses import dataclass

from udeuq.engines.compiler.graphs import cheapen, frontier, stateless
from udeuq.engines.compiler.printer import Memo, Printer, cotangent_names
from udeuq.engines.native.factors import factor_members, listed
from udeuq.engines.native.large import coupling, few_forcings, stiffness_bounds
from udeuq.engines.native.located import located_members, located_roots
from udeuq.engines.native.single_fit import StatePrinter, can_pack, single_fit_members
from udeuq.engines.stiffness import feedback
from udeuq.model.batches import make_batches
from udeuq.model.calculus import fragile, jacobian
from udeuq.model.graph import TIME, ZERO, Node, apply, node, ordered, rewrite
from udeuq.model.switches import Dynamics
from udeuq.model.symbolic import Model
from udeuq.model.vectors import tables

_SOURCE = """
struct Model {{
  static constexpr int STATES = {states}, COEFFICIENTS = {coefficients}, MODES = {modes};
  static constexpr int FORCINGS = {forcings}, FORCING_MEMO = {forcing_memo};
  static constexpr int FORCING_ROWS[] = {{{forcing_rows}}};
  static constexpr bool SINGLE_FIT_USES_LANES = {uses_lanes:d}, PACKS = {packs:d};
  static constexpr bool ADJOINT = {adjoint:d};
{single_fit}
{factors}
  // The first coefficients, which may be NaN in the untaken branch of a `where`.
  static constexpr int MAY_BE_NAN = {may_be_nan};

  template <int K>
  static INLINE void forcing(const V* __restrict p, const V* __restrict modes, const V* t,
                             V (*__restrict memo)[K]) {{
{forcing}
  }}

  template <int K>
  static INLINE void forcing_vjp(const V* __restrict p, const V* __restrict modes, const V* t,
                                 const V (*__restrict memo)[K], const V (*forcing_bar)[K],
                                 V* __restrict p_bar) {{
{forcing_vjp}
  }}

  template <bool SINGLE_FIT>
  static {inline} void rate(
      const V* __restrict p, const V* forcing, const V* y, V (*__restrict memo)[1],
      V* __restrict rate) {{
{rate}
  }}

  // With DEFER, the networks' share of p_bar is left to `weights_vjp`.
  template <bool SINGLE_FIT, bool DEFER = false>
  static {inline} void rate_vjp(
      const V* __restrict p, const V* forcing, const V* y, const V (*__restrict memo)[1],
      const V* rate_bar, V* __restrict y_bar, V* forcing_bar, V* __restrict p_bar,
      V* __restrict kept = nullptr) {{
{rate_vjp}
  }}

  static constexpr int KEPT = {kept};
  template <class Stages>
  static INLINE void weights_vjp(const Stages& stages, V* p_bar) {{{weights_vjp} }}

  // |Jacobian| times v.
  template <bool SINGLE_FIT>
  static {inline} void stiffness(
      const V* p, const V* forcing, const V* y, const V (*memo)[1], const V* v,
      V* __restrict product) {{
{stiffness}
  }}

  template <bool SINGLE_FIT>
  static DEVICE void jacobian(
      const V* p, const V* forcing, const V* y, const V (*memo)[1], V* __restrict entries) {{
    for (int e = 0; e < ENTRIES; ++e) entries[e] = V{{}};
{jacobian}
  }}
{located}}};
"""
# Copying a longer right-hand side into every stage costs compile time and gains nothing.
_INLINE_LINES = 60
# Beyond so many nodes, only the coefficients that depend on a parameter get a cotangent.
_LONG_NODES = 300


@dataclass(frozen=True)
class Kernel:
    """A model's C++, and the layout of the coefficients that it takes."""

    source: str  # of the `struct Model`
    # The kernel's coefficient vector is these, then these vectors, then these networks' weights.
    coefficients: tuple[Node, ...]
    tables: tuple[Node, ...]
    networks: tuple[str, ...]


# Each check of the solver's accuracy asks for the last kernel again, which can take seconds.
_last: deque[tuple[Model, Dynamics, bool, Kernel]] = deque(maxlen=1)


def generate(model: Model, dynamics: Dynamics, for_gpu: bool = False) -> Kernel:
    """Return the model's kernel. A GPU's has neither loops over tables nor a single-fit form."""
    for known, *given, kernel in list(_last):
        if known is model and given == [dynamics, for_gpu]:
            return kernel
    kernel = _generate(model, dynamics, for_gpu)
    _last.append((model, dynamics, for_gpu, kernel))
    return kernel


def _generate(model: Model, dynamics: Dynamics, for_gpu: bool) -> Kernel:
    located = dynamics.located
    rates = rewrite((located or dynamics).rates, cheapen)
    states = located.states if located else [node("state", label=name) for name in model.initial]
    roots = [*rates, *located_roots(located)]
    vectors, large = tables(roots), bool(make_batches(rates, lambda x: x.static))
    coefficients = [x for x in frontier(roots, lambda x: x.static) if x not in vectors] or [ZERO]
    may_be_nan = fragile(ordered(coefficients)).intersection(coefficients)
    coefficients.sort(key=lambda x: x not in may_be_nan)
    forcings = [x for x in frontier(rates, stateless) if not x.static]
    if large:
        forcings = few_forcings(forcings)
    used = {x.label for x in ordered(roots, lambda x: x.static) if x.op == "network"}
    fixed = {x: f"p[{i}]" for i, x in enumerate(coefficients) if x.op != "number"}
    networks, size = {}, len(coefficients)
    for vector, length in vectors.items():
        fixed[vector], size = f"(p + {size})", size + length
    # Weights that a single fit needs only in its packed form come last.
    others = ordered([*forcings, *located_roots(located)], lambda x: x.static)
    shared = {x.label for x in others if x.op == "network" and not x.static}
    packable = {x for x in used if can_pack(model.networks[x]) and not for_gpu}
    packed = packable - shared
    for name in sorted((x for x in model.networks if x in used), key=packed.__contains__):
        networks[name], size = (model.networks[name], size), size + model.networks[name].length

    of_time = fixed | {TIME: "t[k]"} | {x: f"modes[{i}]" for i, x in enumerate(dynamics.modes)}
    of_state = fixed | {x: f"y[{i}]" for i, x in enumerate(states)}
    forcing = Printer(dict(of_time), networks, multi_point=True, fills_memo=True)
    for i, x in enumerate(forcings):
        value, row = forcing.value(x), forcing.memo.reserve(x)
        if value != f"memo[{row}][k]":
            forcing.do(f"memo[{row}][k] = {value}")
        of_state[x] = f"forcing[{i}]"

    calls: dict[Node, int] = {}

    def of_states(memo: Memo, fills_memo: bool = False) -> StatePrinter:
        return StatePrinter(
            dict(of_state),
            networks,
            memo,
            fills_memo=fills_memo,
            may_loop=large and not for_gpu,
            packable=packable,
            calls=calls,
        )

    rate = of_states(Memo(), fills_memo=True)
    rate.assign("rate[{}]", rates)

    sums = cotangent_names(fixed)
    # A matrix of constants would double the adjoint's work, as would those that place a gp's waves.
    operations = len(ordered(rates, lambda x: x.static))
    if large or operations > _LONG_NODES:
        sums = {name: x for name, x in sums.items() if "parameter" in x.uses}
    forcing_vjp = Printer(dict(of_time), networks, forcing.memo, multi_point=True)
    forcing_vjp.adjoint(forcings, "forcing_bar[{}][k]", lambda x: x.static, sums, {})

    rate_vjp = of_states(rate.memo)
    sums |= {f"forcing_bar[{i}]": x for i, x in enumerate(forcings)}
    y_bar = {f"y_bar[{i}]": x for i, x in enumerate(states)}
    rate_vjp.adjoint(rates, "rate_bar[{}]", lambda x: stateless(x) and x in of_state, sums, y_bar)

    stiffness = of_states(rate.memo)
    coupled, printed = coupling(rates, states) if large else ([], True)
    entries = jacobian(rates, states) if printed else {}
    if large:
        seeds = {node("seed", label=i): f"v[{i}]" for i in range(len(states))}
        stiffness.names |= seeds
        stiffness.assign("product[{}]", stiffness_bounds(rates, states, list(seeds), coupled))
    else:
        _print_stiffness(stiffness, entries, len(states))

    pattern = list(entries) if printed else coupled
    factors, places = factor_members(pattern, len(states), operations, printed)
    matrix = of_states(rate.memo)
    matrix.prepare(entries.values())
    for entry, x in entries.items():
        matrix.do(f"entries[{places[entry]}] = {matrix.value(x)}")

    broadcast = size - sum(networks[x][0].length for x in packed)
    small = len(rate.lines) <= _INLINE_LINES and not large
    source = _SOURCE.format(
        states=len(states),
        coefficients=size,
        may_be_nan=len(may_be_nan),
        modes=max(len(dynamics.modes), 1),
        forcings=max(len(forcings), 1),
        forcing_memo=max(forcing.memo.size, 1),
        forcing_rows=listed(forcing.memo.rows[x] for x in forcings) or "0",
        # A second form of a large model doubles the compiling, which only a network repays.
        uses_lanes=bool(networks) if large else forcing.memo.size > len(forcings) or bool(calls),
        packs=bool(calls),
        adjoint=model.dim > 0 or any(x.period for x in model.events),
        single_fit=single_fit_members(rate, rates, broadcast),
        factors=factors,
        jacobian=matrix.body(),
        inline="INLINE" if small else "DEVICE NOINLINE",
        forcing=forcing.body(),
        forcing_vjp=forcing_vjp.body(),
        rate=rate.body(),
        rate_vjp=rate_vjp.body(),
        kept=rate_vjp.kept,
        weights_vjp="".join(f"\n    {x}" for x in rate_vjp.deferred),
        stiffness=stiffness.body(),
        located=located_members(dynamics, networks, fixed),
    )
    return Kernel(source, tuple(coefficients), tuple(vectors), tuple(networks))


def _print_stiffness(printer: Printer, entries: dict[tuple[int, int], Node], size: int) -> None:
    """Print |Jacobian| times v, from the entries that lie on a feedback loop."""
    terms: list[list[str]] = [[] for _ in range(size)]
    for i, j in feedback(list(entries), size):
        terms[i].append(f"{printer.value(apply('abs', entries[i, j]))} * v[{j}]")
    for i, row in enumerate(terms):
        printer.do(f"product[{i}] = {' + '.join(row) or 'V{}'}")

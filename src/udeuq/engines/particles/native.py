"""The compiled particle filter: a model's C++ source, and the calls into it."""

import ctypes
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from udeuq.engines.compiler.build import build
from udeuq.engines.compiler.graphs import frontier, stateless
from udeuq.engines.compiler.printer import Printer
from udeuq.engines.compiler.tracing import traced
from udeuq.engines.particles.coefficients import Coefficients, Filtered, FilterTables
from udeuq.engines.particles.graphs import DATUM, RowDensity, StepGraphs
from udeuq.engines.particles.plan import Plan
from udeuq.model.graph import ZERO, Node

_SOURCE = """#include "particles/filter.h"
namespace udeuq::particles {{

struct Model {{
  static constexpr int STATES = {states}, NORMALS = {normals}, FLOWS = {flows};
  static constexpr int MOVE_COEFFICIENTS = {of_moves}, ROW_COEFFICIENTS = {of_rows};
  static constexpr bool STATED_STEPS = {stated_steps:d}, DRIFTS = {drifts:d};
{flow_tables}

  static INLINE void diffuse(const V* p, const double* c, const V* z, V* y) {{
{diffuse}
  }}

  static INLINE void drift(const V* p, const double* c, const V* y, V* out) {{
{drift}
  }}

  static INLINE void rates(const V* p, const double* c, const V* y, V* out) {{
{rates}
  }}

  static INLINE void act(int which, const V* p, const double* c, V* y) {{
{actions}
  }}

  static void observe(int which, const V* p, const double* c, int64_t blocks, const V* y,
                      V* log_weights) {{
{observations}
  }}
}};

EXPORT_FILTER(Model)
}}
"""


class NativeSimulator:
    """Making one raises `BuildError`, or `UnsupportedError` if a density cannot be compiled."""

    def __init__(
        self, graphs: StepGraphs, coefficients: Coefficients, kinds: Sequence[RowDensity]
    ) -> None:
        self.library = ctypes.CDLL(str(build(generate(graphs, coefficients, kinds))))

    def filter(self, plan: Plan, kinds: np.ndarray, tables: FilterTables, count: int) -> Filtered:
        """See `Simulator`. `count` must be a multiple of 32."""
        terms, sizes, undefined = np.zeros((3, len(plan.ends)))
        result = Filtered(terms, sizes, undefined, np.zeros(len(terms), np.int64))
        problem = _problem(plan, kinds, tables)
        if self.library.udeuq_filter(_words(problem), ctypes.c_int64(count), _words(result)):
            raise MemoryError(f"no room for {count:,} particles. Ask for more memory.")
        return result

    def replay(self, plan: Plan, tables: FilterTables, lineage: np.ndarray) -> np.ndarray:
        """See `Simulator`."""
        path = np.empty((len(plan.actions) + 1, len(tables.initial)))
        problem, lineage = _problem(plan, plan.rows, tables), lineage.astype(np.int64)
        addresses = (ctypes.c_void_p(x.ctypes.data) for x in (lineage, path))
        self.library.udeuq_replay(_words(problem), *addresses)
        return path


def generate(graphs: StepGraphs, coefficients: Coefficients, kinds: Sequence[RowDensity]) -> str:
    """Return the source of a model's filter."""
    leaves = {x: f"y[{i}]" for i, x in enumerate(graphs.states)}
    leaves |= {x: f"z[{i}]" for i, x in enumerate(graphs.normals)}
    leaves |= {x: f"(p + {where.start})" for x, where in coefficients.vectors.items()}
    networks = {
        k: (coefficients.model.networks[k], x.start) for k, x in coefficients.networks.items()
    }

    def printer(columns: Sequence[Node]) -> Printer:
        names = leaves | {x: f"all(c[{i}])" for i, x in enumerate(columns)}
        return Printer(names, networks, fills_memo=True)

    def assign(array: str, roots: Sequence[Node]) -> str:
        # All are computed before any is stored, since `y` is both read and written.
        out = printer(coefficients.of_moves)
        for i, x in enumerate(roots):
            out.do(f"const V new{i} = {out.value(x)}")
        for i in range(len(roots)):
            out.do(f"{array}[{i}] = new{i}")
        return _with_memo(out)

    def observe(kind: RowDensity) -> str:
        out = printer(coefficients.of_rows)
        density = traced(kind.log_probability, [DATUM, *graphs.arguments[kind.observable]])
        for x in frontier([density], stateless):
            if x not in coefficients.vectors:
                out.value(x)
        if count := _only_count(graphs, density):
            out.lines.append("const auto value = [&](const V* y) {")
            out.do(f"return {out.value(count)}")
            out.lines += ["};", "const auto density = [&](V count) {"]
            out.names[count] = "count"
            out.do(f"return {out.value(density)}")
            out.lines += ["};", "weigh<STATES>(blocks, y, log_weights, value, density);"]
        else:
            out.lines.append("for (int64_t b = 0; b < blocks; ++b, y += STATES) {")
            out.do(f"log_weights[b] += {out.value(density)}")
            out.lines.append("}")
        return _with_memo(out)

    return _SOURCE.format(
        states=len(graphs.states),
        normals=len(graphs.normals),
        flows=len(graphs.rates) // 2,
        of_moves=len(coefficients.of_moves),
        of_rows=len(coefficients.of_rows),
        stated_steps=bool(graphs.process.step),
        drifts=any(x is not ZERO for x in graphs.drift),
        flow_tables=_flow_tables(graphs),
        diffuse=assign("y", graphs.diffused),
        drift=assign("out", graphs.drift),
        rates=assign("out", graphs.rates),
        actions=_cases(assign("y", x) for x in graphs.actions),
        observations=_cases(map(observe, kinds)),
    )


def _only_count(graphs: StepGraphs, density: Node) -> Node | None:
    """Return the one state or increment that a density reads, in a model of individuals."""

    def is_plain(x: Node) -> bool:
        return x.op == "state" or (x.op == "sub" and all(y.op == "state" for y in x.args))

    read = frontier([density], is_plain)
    return read[0] if graphs.process.demographic and len(read) == 1 else None


def _with_memo(printer: Printer) -> str:
    return f"    V memo[{printer.memo.size + 1}][1];\n{printer.body()}"


def _cases(bodies: Iterable[str]) -> str:
    return "\n".join(f"    if (which == {i}) {{\n{x}\n    }}" for i, x in enumerate(bodies))


def _flow_tables(graphs: StepGraphs) -> str:
    """Return the arrays that tell `step.h` what each flow does."""
    flows = list(graphs.process.flows.values())
    place: Mapping[Any, int] = {x.label: i for i, x in enumerate(graphs.states)} | {None: -1}
    sources = [x.source for x in flows]
    tables: dict[str, Sequence[int]] = {
        "SOURCE": [place[x] for x in sources],
        "TARGET": [place[x.target] for x in flows],
        "TOTAL": [place[x.total] for x in flows],
        "NOISY": [x.noise is not ZERO for x in flows],
        "FIRST_EXIT": [x not in sources[:i] for i, x in enumerate(sources)],
        "LAST_EXIT": [x not in sources[i + 1 :] for i, x in enumerate(sources)],
    }
    return "\n".join(
        f"  static constexpr int {name}[] = {{{', '.join(f'{x:d}' for x in [*row, 0])}}};"
        for name, row in tables.items()
    )


def _problem(plan: Plan, kinds: np.ndarray, tables: FilterTables) -> list[Any]:
    """Return the fields of a `ParticleProblem`. The caller must keep them alive."""
    seed = np.ascontiguousarray(tables.seed, np.uint32).view(np.int64)[0]
    whole = (plan.actions, plan.cuts, kinds, plan.row_cuts)
    real = (plan.lengths, tables.weights, tables.initial, tables.of_moves, tables.of_rows)
    return [
        len(plan.ends),
        len(tables.weights),
        seed,
        *(np.ascontiguousarray(x, np.int64) for x in whole),
        *(np.ascontiguousarray(x, float) for x in real),
    ]


def _words(fields: Iterable[Any]) -> Any:
    """Return a C structure of addresses and whole numbers, of eight bytes each."""
    words = [x.ctypes.data if isinstance(x, np.ndarray) else int(x) for x in fields]
    return (ctypes.c_int64 * len(words))(*words)

"""Printing a network of the state twice: for a fit in each lane, and for a single fit."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, field

from udeuq.engines.compiler.printer import Printer
from udeuq.model.graph import Node, ordered
from udeuq.model.terms.network import Network

# With more weights than this, a vector for each overflows the nearest cache.
MANY_WEIGHTS = 700
# Outside these networks a single fit wastes lanes, so an operation costs as much as many weights.
_WASTE = 8

_MEMBERS = """{types}
  struct Networks {{{members} }};
  static constexpr bool BATCH_AS_SINGLE_FITS = {serial:d};
  // A single fit has its first coefficients in every lane, and then its networks.
  static constexpr int BROADCAST = {broadcast};
  static INLINE Networks& networks(const V* p) {{ return *(Networks*)(p + BROADCAST); }}
  static void pack(V* p, const double* row, double* row_bar, bool evaluates, bool float32) {{
{pack}
  }}
  static void finish(V* p) {{{finish} }}
  // The memo has the hidden units last, since a single fit's take less room.
  static constexpr int HIDDEN = {hidden}, RATE_MEMO = {rate_memo};
{places}"""
_PACK = "    networks(p).at{0}.pack(row + {0}, row_bar ? row_bar + {0} : 0, evaluates, float32);"


def can_pack(network: Network) -> bool:
    """Return whether `single_fit.h` takes it: it has hidden layers, of one activation."""
    return len(set(network.activations[:-1])) == 1


@dataclass
class StatePrinter(Printer):
    """The body of a function of one point, with the template parameter SINGLE_FIT."""

    packable: Container[str] = ()  # the networks that a single fit takes in packed form
    # Each use of such a network, and where its hidden layers lie among the hidden rows.
    calls: dict[Node, int] = field(default_factory=dict)
    # The layers whose weights' gradient may wait for the end of a step, and the vectors they keep.
    deferred: list[str] = field(default_factory=list)
    kept: int = 0

    def _layers(self, each: Node) -> list[tuple[int, int, int, int | str, int | str]]:
        network, base = self.networks[each.label]
        if each.label not in self.packable:
            return super()._layers(each)
        first, *_, last = network.widths
        row = self.memo.reserve(each, first + last)
        if each not in self.calls:
            self.calls[each] = sum(sum(self.hidden_rows(x)) for x in self.calls)
        sizes = self.hidden_rows(each)
        hidden = [f"HIDDEN + {self.calls[each] + sum(sizes[:i])}" for i in range(len(sizes))]
        rows: list[int | str] = [row, *hidden, row + first]
        return [
            (base + offset, n_in, n_out, rows[i], rows[i + 1])
            for i, (offset, n_in, n_out) in enumerate(network.layers)
        ]

    def _either(self, each: Node, start: int, method: str, *args: str) -> None:
        """Keep the lines from `start` on for a batch, and give a single fit one call instead.

        Among the `args`, {} stands for the hidden units.
        """
        if each not in self.calls:
            return
        hidden = f"memo[AT{list(self.calls).index(each)}]"
        call = f"networks(p).at{self.networks[each.label][1]}.{method}({', '.join(args)})"
        self.lines[start:] = [
            f"if constexpr (SINGLE_FIT) {call.format(hidden)}; else {{",
            *(f"  {line}" for line in self.lines[start:]),
            "}",
        ]

    def _forward(self, each: Node) -> None:
        start, layers = len(self.lines), self._layers(each)
        super()._forward(each)
        inputs, outputs = f"memo + {layers[0][3]}", f"memo + {layers[-1][4]}"
        self._either(each, start, "apply", inputs, "{}", outputs)

    def _backward(self, each: Node, seeds: str, result: str, weights: bool) -> None:
        start = len(self.lines)
        super()._backward(each, seeds, result, weights)
        if weights:
            inputs = f"memo + {self.memo.rows[each]}"
            self._either(each, start, "vjp", inputs, "{}", seeds, result)

    def _weights(self, offset: int, n_in: int, n_out: int, source: int | str, after: str) -> None:
        super()._weights(offset, n_in, n_out, source, after)
        keep = f"UNROLL for (int o = 0; o < {n_out}; ++o) kept[{self.kept} + o] = {after}[o][0];"
        self.lines[-1] = f"if constexpr (DEFER) {{ {keep} }} else {self.lines[-1]}"
        shape = f"<{n_in}, {n_out}>"
        self.deferred.append(
            f"stages.template add{shape}({source}, {self.kept}, p_bar + {offset});"
        )
        self.kept += n_out

    def _fill_slopes(self, each: Node, name: str) -> None:
        start = len(self.lines)
        super()._fill_slopes(each, name)
        self._either(each, start, "slopes", "{}", name)


def _prefers_single_fits(rate: StatePrinter, rates: Sequence[Node]) -> bool:
    """Return whether the networks of the state are large, and most of the work."""
    nodes = [x for x in ordered(rates, lambda x: x.static) if not x.static]
    sizes = {x: rate.networks[x.label][0].length for x in nodes if x.op == "network"}
    packed = sum(sizes[x] for x in rate.calls)
    rest = sum(sizes.values()) - packed + _WASTE * len(nodes)
    return sum({x.label: sizes[x] for x in rate.calls}.values()) > MANY_WEIGHTS and packed > rest


def single_fit_members(rate: StatePrinter, rates: Sequence[Node], broadcast: int) -> str:
    """Return what a single fit needs of the C++ model. `rate` has printed the `rates`."""
    networks = {base: x for x, base in (rate.networks[each.label] for each in rate.calls)}
    serial = _prefers_single_fits(rate, rates)
    types = [
        f"  using Packed{at} = SingleFitNetwork<"
        f"{x.activations[0].upper()}, {serial:d}, {str(x.widths)[1:-1]}>;"
        for at, x in networks.items()
    ]
    places, end = [], "HIDDEN"
    for i, each in enumerate(rate.calls):
        places.append(f"  static constexpr int AT{i} = {end};")
        end = f"AT{i} + Packed{rate.networks[each.label][1]}::MEMO"
    hidden = max(rate.memo.size, 1)
    return _MEMBERS.format(
        types="\n".join(types),
        members="".join(f" Packed{at} at{at};" for at in networks),
        serial=serial,
        broadcast=broadcast,
        pack="\n".join(_PACK.format(at) for at in networks),
        finish="".join(f" networks(p).at{at}.finish();" for at in networks),
        hidden=hidden,
        rate_memo=hidden + sum(sum(rate.hidden_rows(x)) for x in rate.calls),
        places="\n".join([*places, f"  static constexpr int SINGLE_FIT_MEMO = {end};"]),
    )

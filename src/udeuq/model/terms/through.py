"""Taking a term through its points, and into its bounds, whatever its weights are.

Each construction is an expression around the term's own, so every engine has it.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise

import numpy as np

from udeuq.model.graph import ONE, ZERO, Node, apply, evaluate_numpy, number, replaced
from udeuq.model.parameters import Transform
from udeuq.model.terms.constraints import Constraints, Point

# As shares of a range: the distance over which a point acts, and within which rounding is removed.
REACH, ROUNDING = 0.5, 1e-12
# With a larger condition number, a smooth kernel would lose the points' last digits.
WORST_CONDITION = 1e5
LARGEST = 700  # a logarithm. A larger one would overflow, and then not vanish with its factor
UNDERSHOOT = 0.1  # as a share of a range: a rough solution may stray so far below zero


class Through:
    """Makes a term's outputs. `fact` turns a label and a number from the data into a node."""

    def __init__(
        self,
        constraints: Constraints,
        inputs: Sequence[Node],
        fact: Callable[[str, float], Node] = lambda _, x: number(x),
    ) -> None:
        self.constraints, self.inputs, self.points = constraints, inputs, constraints.points
        self.fact = fact

    def output(self, i: int, transform: Transform, free: Node) -> Node:
        """Return the output `i` of a term that is not monotone, from its free value.

        A point on a bound is met by a factor that vanishes there. The others are met on the free
        scale, by `_conditioned`.
        """
        low, high = transform.low, transform.high
        below, above = (
            _product(self._vanishing(x) for x in self.points if x.values[i] == end)
            for end in (low, high)
        )
        shift = apply("log", below * above)
        if transform.two_sided:
            shift = apply("log", below / above) / 2
        inside = [x for x in self.points if low < x.values[i] < high]
        aims = [-self.at(shift, x) + float(transform.unconstrain(x.values[i])) for x in inside]
        free = self._conditioned(free, inside, aims) if inside else free
        if below is ONE and above is ONE:
            value = transform.constrain(free)
        elif transform.two_sided:
            odds = (free - transform.shift) * 2
            up, down = apply("sigmoid", odds) * below, apply("sigmoid", -odds) * above
            value = up / (up + down) * (high - low) + low
        elif math.isfinite(low):
            value = apply("exp", apply("min", free, LARGEST)) * below + low
        else:
            value = number(high) - apply("exp", apply("min", free, LARGEST)) * above
        is_product = self._is_single(inside) and not transform.bounded
        return self._zeros_exact(value, i, [] if is_product else inside)

    def monotone_output(self, i: int, transform: Transform, curve: Node, amplitude: Node) -> Node:
        """Return the output `i` as a rising function of a monotone `curve`.

        With one point, `amplitude` is that function's slope. It is on the free scale, or in the
        output's own units if the point lies on a bound.
        """
        aims, link = _link(transform, [x.values[i] for x in self.points])
        knots = [self.at(curve, x) for x in self.points]
        if len(knots) == 1:
            free = (curve - knots[0]) * amplitude + aims[0]
        else:
            free = _rational_spline(curve, knots, aims)
        return self._zeros_exact(link(free), i, self.points)

    def share(self, i: int, is_bounded: bool) -> Node:
        """Return roughly the output `i` over its typical size, given the points where it is 0."""
        zeros = [x for x in self.points if x.values[i] == 0]
        if not is_bounded and not self._is_single(zeros):
            return ONE
        if not is_bounded:
            return self._signed(zeros[0])
        return _product(map(self._vanishing, zeros))

    def at(self, root: Node, point: Point) -> Node:
        """Return an expression of the inputs, at a point."""
        return replaced([root], dict(zip(self.inputs, map(number, point.inputs), strict=True)))[0]

    def _is_single(self, points: Sequence[Point]) -> bool:
        return len(points) == len(self.inputs) == 1 and not self.constraints.repeats(0)

    def _offsets(self, point: Point) -> list[Node]:
        """Return the way from a point along each input, in ranges. With a period it is a chord."""
        offsets = []
        for i, (low, high) in enumerate(self.constraints.ranges):
            way = self.inputs[i] - point.inputs[i]
            if self.constraints.repeats(i):
                offsets.append(apply("sin", way * (math.pi / (high - low))) * REACH)
            else:
                offsets.append(way * self.fact(f"per range {i}", 1 / (high - low)))
        return offsets

    def _signed(self, point: Point) -> Node:
        """Return a factor that changes sign at a point, and is positive over most of the range."""
        (offset,), ((low, high),) = self._offsets(point), self.constraints.ranges
        side = 2 if point.inputs[0] <= (low + high) / 2 else -2
        return offset * side / (apply("abs", offset) + REACH)

    def _vanishing(self, point: Point) -> Node:
        """Return a factor that is 0 at a point, and else positive.

        An amount that a solver takes just below 0 counts as 0, or a loss would take it further.
        """
        offsets = self._offsets(point)
        for i, (low, high) in enumerate(self.constraints.ranges):
            is_amount = low >= -UNDERSHOOT * high and not self.constraints.repeats(i)
            if is_amount and point.inputs[i] == 0:
                offsets[i] = apply("max", offsets[i], 0)
        distance = _length(offsets)
        return distance * 2 / (distance + REACH)

    def _conditioned(self, free: Node, points: Sequence[Point], aims: Sequence[Node]) -> Node:
        """Return a free value that has these aims at the points.

        Its misses are interpolated and taken away, as a Gaussian process is conditioned on data.
        One point on one input needs only a factor, which keeps a small output's digits.
        """
        if self._is_single(points):
            return (free - aims[0]) * self._signed(points[0]) + aims[0]
        plain = Through(self.constraints, self.inputs)
        gaps = np.array(
            [
                [evaluate_numpy(plain.at(_length(plain._offsets(a)), b), {}) for b in points]
                for a in points
            ]
        )
        # Matérn kernels of order 3/2 and 1/2. The second has corners, but suits close points.
        decay = math.sqrt(3) / REACH
        smooth = np.linalg.cond((1 + decay * gaps) * np.exp(-decay * gaps)) < WORST_CONDITION
        inverse = np.linalg.pinv((1 + smooth * decay * gaps) * np.exp(-decay * gaps))
        misses = [aim - self.at(free, x) for aim, x in zip(aims, points, strict=True)]
        for point, row in zip(points, inverse.tolist(), strict=True):
            weight = sum((miss * x for miss, x in zip(misses, row, strict=True)), ZERO)
            scaled = _length(self._offsets(point)) * decay
            free += weight * (scaled * float(smooth) + 1) * apply("exp", -scaled)
        return free

    def _zeros_exact(self, value: Node, i: int, points: Sequence[Point]) -> Node:
        """Return the value with no rounding error where it is 0, so that nothing grows there."""
        for point in (x for x in points if x.values[i] == 0):
            away = sum((apply("abs", x) for x in self._offsets(point)), ZERO)
            # At the point itself the first argument takes the gradient, and it has none.
            value *= apply("min", apply("max", 0, away) / ROUNDING, 1)
        return value


def _product(factors: Iterable[Node]) -> Node:
    return math.prod(factors, start=ONE)


def _length(offsets: Sequence[Node]) -> Node:
    if len(offsets) == 1:
        return apply("abs", offsets[0])
    return apply("sqrt", sum((x * x for x in offsets), ZERO))


def _link(transform: Transform, values: list[float]) -> tuple[list[float], Callable[[Node], Node]]:
    """Return the rising `values` on an unbounded scale, and the rising map from it into the bounds.

    The usual map never reaches a bound. If a value lies on one, the map stops there instead.
    """
    low, high, width = transform.low, transform.high, transform.high - transform.low
    if values[0] == low and values[-1] == high:
        return values, lambda x: apply("min", apply("max", x, low), high)
    if values[0] > low and values[-1] < high:
        sign = direction(transform)
        aims = [sign * float(transform.unconstrain(x)) for x in values]
        return aims, lambda x: transform.constrain(x * sign)
    end, sign = (low, 1) if values[0] == low else (high, -1)
    if not transform.two_sided:
        return [x - end for x in values], lambda x: apply("max", x * sign, 0) * sign + end
    aims = [width * math.atanh((x - end) / width) for x in values]
    return aims, lambda x: apply("tanh", apply("max", x * sign, 0) / width) * (sign * width) + end


def direction(transform: Transform) -> int:
    """Return 1 if a natural value rises with its free value. Below a single bound it falls."""
    return -1 if transform.bounded and not math.isfinite(transform.low) else 1


def _rational_spline(x: Node, knots: Sequence[Node], values: Sequence[float]) -> Node:
    """Return a rising curve with a continuous slope, through rising knots and values.

    It is Gregory and Delbourgo's rational quadratic, and goes on straight at both ends.
    """
    rises = np.diff(values).tolist()
    secants = [number(y) / (b - a) for (a, b), y in zip(pairwise(knots), rises, strict=True)]
    if len(knots) == 2:
        return (x - knots[0]) * secants[0] + values[0]
    slopes = [secants[0], *(a * b * 2 / (a + b) for a, b in pairwise(secants)), secants[-1]]
    curve = apply("min", x - knots[0], 0) * slopes[0] + apply("max", 0, x - knots[-1]) * slopes[-1]
    for i, (rise, secant) in enumerate(zip(rises, secants, strict=True)):
        share = apply("min", apply("max", 0, (x - knots[i]) / (knots[i + 1] - knots[i])), 1)
        first, last, both = slopes[i] / secant, slopes[i + 1] / secant, share * (ONE - share)
        curve += (share * share + first * both) * rise / ((first + last - 2) * both + 1)
    return curve + values[0]

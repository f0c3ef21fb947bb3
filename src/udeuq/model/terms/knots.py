"""Knots that are even over the data and ever further apart beyond, and curves through them.

So a fixed number of weights serves any horizon, and how far one predicts changes no fit.
"""

from typing import NamedTuple

import numpy as np

from udeuq.model.graph import ONE, ZERO, Node, apply, number
from udeuq.model.vectors import numbers, pick, recur, total

FAR = 1e6  # a gap over which all memory is lost
STEEPEST = 8  # the largest logarithm of a monotone curve's slope, over its usual slope


class Knots(NamedTuple):
    """`inside` intervals cover an input's range. Others lie `before` and `after` it."""

    before: int
    inside: int
    after: int

    @classmethod
    def of(cls, inside: int, is_time: bool) -> "Knots":
        outside = round(3.6 * inside**0.5)
        return cls(0, inside, outside) if is_time else cls(outside // 2, inside, outside // 2)

    def places(self, margin: int = 0) -> np.ndarray:
        """Return the knots, with the range from 0 to 1, and `margin` more knots at each end."""

        def beyond(count: int) -> np.ndarray:
            k = np.arange(1, count + margin + 1)
            # The last would be at infinity.
            return k * count / np.maximum(count - k, 0.5) if count else k

        inside = np.arange(self.inside + 1)
        return (
            np.hstack([-beyond(self.before)[::-1], inside, inside[-1] + beyond(self.after)])
            / self.inside
        )

    def position(self, place: Node) -> Node:
        """Return the number of knots from the first, with a fraction. It inverts `places`."""
        x = place * self.inside
        under, over = apply("max", -x, 0), apply("max", x - self.inside, 0)
        inside = apply("min", apply("max", x, 0), self.inside) + self.before
        lower = under * self.before / (under + self.before) if self.before else ZERO
        return inside - lower + over * self.after / (over + self.after)


def memory(gaps: np.ndarray, length: Node, shocks: Node) -> Node:
    """Return an Ornstein–Uhlenbeck process of variance 1, at points that are `gaps` apart."""
    kept = apply("exp", -numbers([FAR, *gaps]) / length)
    return recur(kept, apply("sqrt", ONE - kept * kept) * shocks)


def centred_sum(places: np.ndarray, steps: Node) -> Node:
    """Return the running sum of `steps`, one for each place, less its mean over the range."""
    walk, inside = recur(ONE, steps), (places >= 0) & (places <= 1)
    return walk - total(walk * numbers(inside / inside.sum()))


def damped_trend(places: np.ndarray, length: Node, shocks: Node) -> Node:
    """Return a curve whose slope has the sd 1 / `length`, and is forgotten over that length."""
    gaps = np.diff(places, prepend=2 * places[0] - places[1])
    slopes = memory((gaps[1:] + gaps[:-1]) / 2, length, shocks)
    # The gap in length scales; less for a long one, within which the slope turns many times.
    lengths = numbers(gaps) / length
    return centred_sum(places, slopes * apply("sqrt", lengths * apply("tanh", lengths / 2) * 2))


def circular_memory(count: int, length: Node, shocks: Node) -> Node:
    """Return the same as `memory`, at `count` even points around a circle of circumference 1."""
    kept, once_around = apply("exp", number(-1 / count) / length), apply("exp", -ONE / length)
    ahead = recur(kept, apply("sqrt", ONE - kept * kept) * shocks)
    # The value before the first is the last, which so comes round again and again.
    last = total(ahead * numbers(np.arange(count) == count - 1)) / (ONE - once_around)
    values = ahead + apply("exp", -numbers(np.arange(1, count + 1) / count) / length) * last
    return values * apply("sqrt", (ONE - once_around) / (ONE + once_around))


def closed_walk(count: int, steps: Node) -> Node:
    """Return the centred running sum of `count` steps, less the drift that would keep it open."""
    return centred_sum(np.zeros(count), steps - total(steps) / count)


def circular_trend(count: int, length: Node, shocks: Node) -> Node:
    """Return the same as `damped_trend`, around a circle of circumference 1."""
    return closed_walk(count, circular_memory(count, length, shocks) / (length * count))


def rising_sum(places: np.ndarray, log_slopes: Node) -> Node:
    """Return a curve with these slopes, but for a factor, that goes from -1 to 1 over the range."""
    gaps = np.diff(places, prepend=2 * places[0] - places[1])
    # Softly limited, since slopes far past the range would overflow.
    steps = apply("exp", apply("tanh", log_slopes / STEEPEST) * STEEPEST) * numbers(gaps)
    before, inside = numbers(places <= 0), numbers((places > 0) & (places <= 1))
    return (recur(ONE, steps) - total(steps * before)) * (number(2) / total(steps * inside)) - 1


def _entries(values: Node, count: int, index: Node, many: int, wraps: bool) -> list[Node]:
    """Return so `many` entries from `index` on. If it `wraps`, the first follows the last."""
    indices = [index + i for i in range(many)]
    if wraps:
        indices = [x - apply("knot", (x + 0.5) / count) * count for x in indices]
    return [pick(values, x, count) for x in indices]


def polygon(values: Node, count: int, position: Node, wraps: bool = False) -> Node:
    """Return straight lines between `count` values. The solver stops at each corner."""
    index = apply("floor", position)
    left, right = _entries(values, count, index, 2, wraps)
    return left + (right - left) * (position - index)


def cubic(values: Node, count: int, position: Node, wraps: bool = False) -> Node:
    """Return the uniform B-spline on `count` coefficients, the first a knot before 0."""
    index = apply("knot", position)
    a, b, c, d = _entries(values, count, index, 4, wraps)
    x, bend = position - index, a - b * 2 + c
    third = (d - a + (b - c) * 3) * x + bend * 3
    return b + (bend + ((c - a) * 3 + third * x) * x) * number(1 / 6)

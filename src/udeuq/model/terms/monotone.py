"""From a monotone *curve* to a term's output, for networks and functions alike.

A curve goes from about -1 to 1 over the inputs' range, whatever its weights are. So the level and
the amplitude alone say where the output starts and ends, and the weights say how it gets there.
"""

import math
from collections.abc import Iterable

from udeuq.config.document import Keys
from udeuq.model.graph import ZERO, Node, apply
from udeuq.model.parameters import Parameter, Transform
from udeuq.model.scope import Scope
from udeuq.model.terms.constraints import Constraints
from udeuq.model.terms.hyperpriors import positive, usual_amplitude
from udeuq.model.terms.sizes import OutputSize

LEAST_SLOPE = 1e-3  # in each range, so that no two points get the same value of a curve
FARTHEST = 20  # a curve levels off towards this, so that its exponential stays finite
USUAL_AMPLITUDE = 1.0  # on the log or logit scale


def never_flat(curve: Node, places: Iterable[Node], signs: Iterable[int]) -> Node:
    """Return the curve with a slight slope in each monotone input, whose range is 1."""
    return (
        curve + sum((x * sign for x, sign in zip(places, signs, strict=True)), ZERO) * LEAST_SLOPE
    )


def levelled_off(curve: Node) -> Node:
    return curve / apply("sqrt", curve * curve / FARTHEST**2 + 1)


def on_a_bound(transform: Transform, constraints: Constraints, i: int) -> bool:
    """Return whether the output `i` has a point on a bound."""
    return any(x.values[i] in (transform.low, transform.high) for x in constraints.points)


def amplitude_unit(transform: Transform, constraints: Constraints, i: int) -> float:
    """Return the factor on an amplitude. Two bounds give a logistic of twice the free value."""
    return 0.5 if transform.two_sided and not on_a_bound(transform, constraints, i) else 1


def monotone_amplitude(
    transform: Transform, size: OutputSize, constraints: Constraints, i: int
) -> Parameter:
    """Return the usual amplitude of the output `i`: enough to get from its point to its level."""
    if not constraints.points:
        return usual_amplitude(transform, size, USUAL_AMPLITUDE)
    value = constraints.points[0].values[i]
    if on_a_bound(transform, constraints, i):
        return positive(abs(float(transform.natural(size.level)) - value) or math.ulp(value), 1.5)
    way = abs(size.level - float(transform.unconstrain(value))) * (size.amplitude is not None)
    if transform.bounded:
        return positive(math.hypot(way / amplitude_unit(transform, constraints, i), 1), 0.8)
    return positive(max(way, size.amplitude), 1.5) if size.amplitude else positive(1, 2)


def refuse_what_points_fix(scope: Scope, keys: Keys, fixed: Iterable[str], entry: object) -> None:
    """Refuse a stated level or amplitude, if it is among those that are `fixed` by points."""
    for key in (x for x in fixed if getattr(entry, x, None)):
        raise scope.document.error(
            (*keys, key), f"`through` already fixes the {key} of a `monotone` term. Remove this."
        )

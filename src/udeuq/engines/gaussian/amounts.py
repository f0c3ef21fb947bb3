"""Kalman's update of positive amounts, on the log scale.

Noise in proportion to an amount makes it nearly lognormal. The moments' equations then still give
its mean, and its variance over the mean squared is the variance of its logarithm. But a linear
update would leave that variance as it was when the amount proves to be ten times larger.
"""

from collections.abc import Sequence
from typing import NamedTuple

from udeuq.engines.gaussian.moments import Assignments, Moments
from udeuq.model.graph import ONE, ZERO, Node, apply

LEAST_AMOUNT = 1e-12  # its square is within the range of float32
# The most variance of an amount's logarithm. A run of zero counts would raise it without end.
WIDEST = 4


class Innovation(NamedTuple):
    """What one observation says."""

    shared: Assignments  # its centre's covariance with each random state
    gain: Node  # one over its variance
    surprise: Node

    def growth(self, amount: Node, covariance: Node) -> Node:
        """Return the factor by which it changes the mean of a lognormal amount."""
        slope = covariance / _size(amount)
        return apply("exp", slope * self.gain * (self.surprise - slope * 0.5))


def update_amounts(
    moments: Moments, pool: Sequence[Node], linear: Assignments, news: Innovation
) -> Assignments:
    """Return the moments that change when amounts grow by factors, in place of a `linear` update.

    Flows join the amounts of a `pool`. Its total and their shares in it are updated apart, so that
    an update keeps any total that the noise keeps.
    """

    def covariance(a: Node, b: Node) -> Node:
        return linear[moments.covariance(a, b)]

    growth = {x: news.growth(x, news.shared[x]) for x in pool}
    whole, shares = ZERO, dict[Node, Node]()
    if len(pool) > 1:
        total = sum(map(_size, pool), ZERO)
        whole = news.growth(total, sum((news.shared[x] for x in pool), ZERO))
        grown = _size(sum((_size(x) * growth[x] for x in pool), ZERO))
        shares = {x: _size(x) * growth[x] / grown for x in pool}
        growth = {x: growth[x] * (total * whole / grown) for x in pool}
    # A state's error becomes its `factor` times what it was, less its share of the pool's excess.
    factors = dict.fromkeys(moments.random, ONE)
    for x in pool:
        width = covariance(x, x) / _size(x) / _size(x) / WIDEST
        factors[x] = growth[x] / apply("sqrt", apply("max", width, 1))
    excess = {x: factors[x] - whole for x in shares}
    with_excess = {
        a: sum((k * covariance(a, b) for b, k in excess.items()), ZERO) for a in moments.random
    }
    variance = sum((k * with_excess[x] for x, k in excess.items()), ZERO)
    after = {x: x * growth[x] for x in pool}
    for (a, b), x in moments.covariances.items():
        of_a, of_b = shares.get(a, ZERO), shares.get(b, ZERO)
        after[x] = (
            linear[x] * factors[a] * factors[b]
            - of_a * (factors[b] * with_excess[b] - of_b * variance)
            - of_b * (factors[a] * with_excess[a])
        )
    return after


def _size(amount: Node) -> Node:
    return apply("max", apply("abs", amount), LEAST_AMOUNT)

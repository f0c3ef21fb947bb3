"""Kalman's update of the moments at an observation, and the distribution that predicts it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from udeuq.engines.gaussian.amounts import LEAST_AMOUNT, WIDEST, Innovation, update_amounts
from udeuq.engines.gaussian.derivatives import substitute
from udeuq.engines.gaussian.moments import Assignments, Moments, vanishes
from udeuq.errors import InputError
from udeuq.model.graph import ONE, ZERO, Node, apply
from udeuq.model.symbolic import Observable

LEAST_COUNT = (
    1e-3  # the mean of a predicted count, so that a surprise costs no more than a few nats
)
LEAST_CHANCE = 1e-6  # of either outcome of a predicted trial
KEPT_SHARE = 0.05  # an update leaves at least this share of the mean of a count


class Measurement(NamedTuple):
    """An observation as a centre with additive noise, perhaps on the log scale."""

    centre: Node
    variance: Node
    # From the variance of the centre, to the distribution of the observation.
    predictive: Callable[[Node], Observable]
    on_log_scale: bool = False
    dispersion: Callable[[Node], Node] | None = None  # of a count, as in `_count`


def _location_scale(family: str, factor: float, on_log_scale: bool = False) -> Callable:
    """Return the rule for a family whose variance is about `factor` times its scale squared."""

    def rule(*args: Node) -> Measurement:
        *shape, centre, scale = args

        def predictive(spread: Node) -> Observable:
            wider = apply("sqrt", scale * scale + spread / factor)
            return Observable(family, (*shape, centre, wider))

        return Measurement(centre, scale * scale * factor, predictive, on_log_scale)

    return rule


def _count(mean: Node, dispersion: Callable[[Node], Node]) -> Measurement:
    """Return a count with the variance mean + `dispersion(mean)` × mean²."""
    floored = apply("max", mean, 0) + LEAST_COUNT
    excess = dispersion(floored)

    def predictive(spread: Node) -> Observable:
        inverse = excess + spread * (excess + 1) / (floored * floored)
        return Observable("negbin", (floored, ONE / (inverse + 1e-8)))

    return Measurement(mean, floored + floored * floored * excess, predictive, False, dispersion)


def _rounded(mean: Node, sd: Node) -> Measurement:
    return _count(mean, lambda x: apply("max", sd * sd - x, 0) / (x * x))


def _successes(n: Node, p: Node, size: Node | None = None) -> Measurement:
    """Return a binomial count, or with a `size` a beta-binomial one."""
    chance = apply("min", apply("max", p, LEAST_CHANCE), 1 - LEAST_CHANCE)
    of_trial = chance * (ONE - chance)
    correlation = ZERO if size is None else ONE / (size + 1)
    variance = n * of_trial * (apply("max", n - 1, 0) * correlation + 1)
    if "state" in n.uses:  # the filter's n is a mean, and so no limit to the count
        mean = apply("max", n * chance, 0) + LEAST_COUNT

        def predictive(spread: Node) -> Observable:
            inverse = apply("max", variance + spread - mean, 0) / (mean * mean)
            return Observable("negbin", (mean, ONE / (inverse + 1e-8)))

    else:

        def predictive(spread: Node) -> Observable:
            added = apply("min", spread / (apply("max", n * n, 1) * of_trial), 0.9)
            both = correlation + (ONE - correlation) * apply("max", added, 0)
            return Observable("beta_binomial", (n, chance, ONE / (both + 1e-10) - 1))

    return Measurement(n * p, apply("max", variance, LEAST_COUNT), predictive)


_lognormal = _location_scale("lognormal", 1, on_log_scale=True)
MEASUREMENTS: dict[str, Callable[..., Measurement]] = {
    "normal": _location_scale("normal", 1),
    "laplace": _location_scale("laplace", 2),
    "student_t": _location_scale("student_t", 1.5),
    "cauchy": _location_scale("cauchy", 2),
    "lognormal": _lognormal,
    "loglaplace": _location_scale("loglaplace", 2, on_log_scale=True),
    "gamma": lambda shape, rate: _lognormal(
        apply("log", apply("max", shape / rate, 1e-30)) - ONE / (shape * 2),
        apply("sqrt", ONE / shape),
    ),
    "weibull": lambda shape, scale: _lognormal(
        apply("log", apply("max", scale, 1e-30)) - ONE / shape * np.euler_gamma,
        ONE / shape * (np.pi / np.sqrt(6)),
    ),
    "poisson": lambda mean: _count(mean, lambda _: ZERO),
    "negbin": lambda mean, size: _count(mean, lambda _: ONE / size),
    "negbin_ratio": lambda mean, ratio: _count(mean, lambda x: (ratio - 1) / x),
    "rounded_normal": _rounded,
    "binomial": _successes,
    "beta_binomial": _successes,
}


def measurement(name: str, family: str, args: Sequence[Node]) -> Measurement:
    """Return how the observable `name` is measured."""
    if family not in MEASUREMENTS:
        raise InputError(
            f"{name} has the distribution {family}, which process noise does not support. Use one "
            f"of {', '.join(MEASUREMENTS)}."
        )
    return MEASUREMENTS[family](*args)


def as_lognormal(observable: Observable) -> Observable:
    """Return a normal whose mean and error both vanish with the states as a lognormal like it.

    Any other observable is returned as it is. This suits only data that are all positive.
    """
    if observable.family != "normal" or not all(map(vanishes, observable.args)):
        return observable
    mean, sd = (apply("max", x, LEAST_AMOUNT) for x in observable.args)
    variance = apply("log", sd / mean * (sd / mean) + 1)
    return Observable("lognormal", (apply("log", mean) - variance * 0.5, apply("sqrt", variance)))


def update(
    moments: Moments, before: Assignments, measured: Measurement, value: Node, weight: Node
) -> tuple[Assignments, Observable]:
    """Return the moments after one observation, and its distribution given those `before` it.

    `weight` is the number of replicates whose mean is `value`, and may be 0.
    """
    if moments.is_skewed and measured.dispersion:
        measured, value = _count_on_log_scale(moments, measured, value, weight)
    is_relative = moments.is_skewed and measured.on_log_scale
    shared, spread = _covariances(moments, measured.centre)
    shift = _bounded(moments.curvature(measured.centre)) if is_relative else ZERO
    gain = weight / (spread * weight + measured.variance + apply("eq", weight, 0))
    surprise = apply("where", weight, value - measured.centre - shift, 0)
    after = {x: x + shared[x] * gain * surprise for x in moments.random}
    for x in (x for x in moments.random if x.label in moments.process.counted):
        after[x] = apply("max", after[x], x * KEPT_SHARE)
    after |= {x: x - shared[a] * shared[b] * gain for (a, b), x in moments.covariances.items()}
    for pool in moments.pools if is_relative else ():
        after |= update_amounts(moments, pool, after, Innovation(shared, gain, surprise))
    family, args = measured.predictive(spread)
    if is_relative and not measured.dispersion:
        args = (*args[:-2], args[-2] + shift, args[-1])
    composed = dict(zip(after, substitute(list(after.values()), before), strict=True))
    return before | composed, Observable(family, tuple(substitute(args, before)))


def _covariances(moments: Moments, root: Node) -> tuple[Assignments, Node]:
    """Return an expression's covariance with each random state, and its variance."""
    (slopes,) = moments.slopes([root])
    shared = {x: moments.times_covariance(slopes, x) for x in moments.random}
    return shared, apply("max", sum((slopes[x] * shared[x] for x in slopes), ZERO), 0)


def _bounded(shift: Node) -> Node:
    return apply("max", apply("min", shift, WIDEST / 2), -WIDEST / 2)


def _count_on_log_scale(
    moments: Moments, count: Measurement, value: Node, weight: Node
) -> tuple[Measurement, Node]:
    """Return a count as a measurement of the logarithm of its mean, and the value measured.

    The logarithm is linearised at the best linear estimate of the mean, given the count.
    """
    dispersion = count.dispersion
    assert dispersion
    centre = apply("log", apply("max", count.centre, 0) + LEAST_COUNT)
    spread = apply("min", _covariances(moments, centre)[1], WIDEST)
    mean = apply("exp", centre + _bounded(moments.curvature(centre)) + spread * 0.5)
    prior, expected = mean * mean * (apply("exp", spread) - 1), _count(mean, dispersion)
    noise = expected.variance + prior * dispersion(mean)
    guess = mean + prior * weight / (prior * weight + noise) * (value - mean)
    variance, predictive = ONE / guess + dispersion(guess), expected.predictive(prior)
    measured = Measurement(centre, variance, lambda _: predictive, True, dispersion)
    return measured, apply("log", guess) + value / guess - 1

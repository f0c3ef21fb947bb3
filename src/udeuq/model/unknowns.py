"""The entries of a model file that are estimated: parameters and networks."""

import math
from dataclasses import replace

from udeuq.config.document import Keys
from udeuq.model.distributions import Distribution
from udeuq.model.graph import Node, node
from udeuq.model.schema import NetworkEntry, ParameterEntry
from udeuq.model.scope import Scope
from udeuq.model.symbolic import Network, Parameter, Transform

REAL_LINE = (-math.inf, math.inf)


def build_parameter(scope: Scope, name: str, entry: ParameterEntry) -> Parameter:
    keys = ("parameters", name)
    prior = scope.distribution(entry.prior, (*keys, "prior"))
    low, high = scope.bounds(entry.bounds, (*keys, "bounds")) if entry.bounds else REAL_LINE
    on_free = entry.prior_on == "free"
    if on_free:
        _require_real_line(scope, prior, (*keys, "prior"))
    else:
        prior = _truncate(scope, prior, low, high, (*keys, "prior"))
        low, high = prior.support
    log = (entry.scale or ("log" if prior.family == "loguniform" else "linear")) == "log"
    transform = _transform(scope, low, high, entry.shift, keys)
    if log and transform.two_sided and low > 0:
        transform = replace(transform, log=True)
    elif log and (low < 0 or transform.two_sided):
        raise scope.document.error(
            (*keys, "scale"),
            f"a log scale does not fit the bounds [{low:g}, {high:g}]. Make the lower positive.",
        )
    start = None
    if entry.start:
        at = (*keys, "start")
        start = _truncate(scope, scope.distribution(entry.start, at), low, high, at)
    return Parameter(transform, prior, on_free, start)


def build_network(scope: Scope, name: str, entry: NetworkEntry) -> tuple[Network, dict[str, Node]]:
    """The network, and its outputs by name."""
    keys = ("networks", name)
    inputs = tuple(scope.expression(text, (*keys, "inputs")) for text in entry.inputs)
    names = entry.outputs or [name]
    prior = scope.distribution(entry.weight_prior, (*keys, "weight_prior"))
    _require_real_line(scope, prior, (*keys, "weight_prior"))
    bounds = entry.bounds or ["-inf", "inf"]
    pairs = bounds if all(isinstance(pair, list) for pair in bounds) else [bounds]
    for key, given in (("bounds", pairs), ("shift", entry.shift)):
        if len(given) not in (1, len(names)):
            raise scope.document.error(
                (*keys, key),
                f"{len(given)} given for {len(names)} output(s). Give one for all, or one each.",
            )
    raw = node("network", inputs, name)
    outputs = {}
    for i, output in enumerate(names):
        low, high = scope.bounds(pairs[i % len(pairs)], (*keys, "bounds"))
        transform = _transform(scope, low, high, entry.shift[i % len(entry.shift)], keys)
        outputs[output] = transform.constrain(node("item", (raw,), i))
    return Network((len(inputs), *entry.hidden, len(names)), entry.activation, prior), outputs


def _transform(scope: Scope, low: float, high: float, shift: str, keys: Keys) -> Transform:
    transform = Transform(low, high, scope.constant(shift, (*keys, "shift")))
    if math.isinf(transform.shift):
        raise scope.document.error((*keys, "shift"), "this is infinite. Give a finite number.")
    if transform.shift and not transform.two_sided:
        scope.notes.append(f"The shift of {keys[-1]} has no effect without two finite bounds.")
    return transform


def _require_real_line(scope: Scope, prior: Distribution, keys: Keys) -> None:
    if prior.support != REAL_LINE:
        raise scope.document.error(
            keys,
            f"{prior} does not cover the whole real line, as a prior on a free value must. "
            "Use normal, laplace, student_t or cauchy.",
        )


def _truncate(
    scope: Scope, whole: Distribution, low: float, high: float, keys: Keys
) -> Distribution:
    truncated = replace(whole, low=low, high=high)
    if truncated.support[0] >= truncated.support[1] or not truncated.mass > 0:
        raise scope.document.error(
            keys, f"{whole} lies outside the bounds [{low:g}, {high:g}]. Change one of them."
        )
    return truncated

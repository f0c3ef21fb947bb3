"""A dense neural network. Each engine has code of its own for the node `network`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby, pairwise
from typing import Annotated, Any, Self, cast

import numpy as np
from pydantic import BeforeValidator, Field

from udeuq.config.document import Keys
from udeuq.config.fields import Count, OneOrMore
from udeuq.errors import suggest
from udeuq.model.families.lazy import jnp
from udeuq.model.graph import NUMPY, Node, apply, node
from udeuq.model.scope import Scope
from udeuq.model.terms.activations import ACTIVATIONS
from udeuq.model.terms.base import MAX_FREE, Priors, Term, TermEntry
from udeuq.model.terms.output_prior import OutputPrior, one_each, realise

# How much a first-layer unit's input changes over the span of the data, in a spread start.
GENTLEST, STEEPEST = 4, 20
USUAL_PRIOR, FIXED = "normal(0, sqrt(3))", "fixed"
ON_GRAPHS = {op: partial(apply, op) for op in NUMPY}


def _one_or_each(given: Any) -> str | list[str]:
    """A single one stays as it is, which is how released identities have it."""
    if all(isinstance(x, str) for x in (given if isinstance(given, list) else [given])):
        return cast(str | list[str], given)
    raise ValueError("expected one value, or a list of them.")


OneOrEach = Annotated[str | list[str], BeforeValidator(_one_or_each)]


class NetworkEntry(TermEntry):
    hidden: Annotated[list[Count], Field(max_length=50), OneOrMore]
    activation: OneOrEach = "tanh"
    outputs: Annotated[list[str], Field(min_length=1), OneOrMore] | None = None
    bounds: list[Any] | None = None
    shift: Annotated[list[str], OneOrMore] = Field(default=["0"])
    weight_prior: OneOrEach = USUAL_PRIOR
    prior: OutputPrior | None = None
    weights: Annotated[list[float], Field(max_length=MAX_FREE)] | None = None

    def output_names(self, name: str) -> list[str]:
        return self.outputs or [name]


@dataclass(frozen=True)
class Network(Term):
    """Its weights are, layer by layer, the matrix by rows and then the biases."""

    section = "networks"
    Entry = NetworkEntry

    widths: tuple[int, ...]  # inputs, hidden layers, outputs
    activations: tuple[str, ...]  # of each hidden layer, and then of the outputs
    stated: bool = False  # whether the prior was stated on the output
    given: tuple[float, ...] = ()  # all weights' nominal values, if they have any
    frozen: tuple[int, ...] = ()  # the places of those that keep them

    @classmethod
    def build(cls, scope: Scope, name: str, entry: NetworkEntry, inputs: tuple[Node, ...]) -> Self:
        keys, count = (cls.section, name), len(entry.output_names(name))
        bounds = entry.bounds or ["-inf", "inf"]
        pairs = bounds if all(isinstance(pair, list) for pair in bounds) else [bounds]
        pairs = one_each(scope, (*keys, "bounds"), pairs, count, "output")
        shifts = one_each(scope, (*keys, "shift"), entry.shift, count, "output")
        transforms = [
            scope.transform(scope.bounds(pair, (*keys, "bounds")), shift, keys)
            for pair, shift in zip(pairs, shifts, strict=True)
        ]
        widths = (len(inputs), *entry.hidden, count)
        size = sum(n_out * (n_in + 1) for n_in, n_out in pairwise(widths))
        activations = _activations(scope, (*keys, "activation"), entry)
        priors, frozen = _weight_priors(scope, keys, entry, widths)
        maps = [(1.0, 0.0)] * count
        # A network that is too large is refused once the model is whole.
        if entry.prior and size <= MAX_FREE:
            _refuse_conflicts(scope, keys, entry)
            inputs, priors, maps = realise(
                scope, (*keys, "prior"), entry.prior, inputs, transforms, widths, activations[0]
            )
        raw, last = node("network", inputs, name), partial(ACTIVATIONS[activations[-1]], ON_GRAPHS)
        outputs = tuple(
            transform.constrain(last(node("item", (raw,), i)) * factor + offset)
            for i, (transform, (factor, offset)) in enumerate(zip(transforms, maps, strict=True))
        )
        given = tuple(entry.weights or ())
        return cls(
            inputs, outputs, priors, widths, activations, bool(entry.prior), given, frozen,
            bounds=tuple((x.low, x.high) for x in transforms),
        )  # fmt: skip

    @property
    def length(self) -> int:
        """Of all its weights, free or frozen."""
        return self.size + len(self.frozen)

    @property
    def free(self) -> np.ndarray:
        return np.delete(np.arange(self.length), self.frozen)

    @property
    def nominal(self) -> np.ndarray:
        return np.array(self.given)[self.free] if self.given else super().nominal

    def expand(self, weights: Any) -> Any:
        return jnp.array(self.given).at[self.free].set(weights) if self.frozen else weights

    def _thawed(self, method: str, q: np.ndarray, *args: Any) -> np.ndarray:
        """The free part of what a method gives for the same network with nothing frozen."""
        whole = np.full((*q.shape[:-1], self.length), 0.5)
        whole[..., self.free] = q
        return np.asarray(getattr(replace(self, frozen=()), method)(whole, *args)[..., self.free])

    @property
    def layers(self) -> list[tuple[int, int, int]]:
        """Offset into the weights, inputs and outputs of each layer."""
        layers, offset = [], 0
        for inputs, outputs in pairwise(self.widths):
            layers.append((offset, inputs, outputs))
            offset += outputs * (inputs + 1)
        return layers

    def start_quantiles(self, q: np.ndarray) -> np.ndarray:
        """A zero last layer, after draws of a stated prior or Glorot weights and zero biases."""
        if self.frozen:
            return self._thawed("start_quantiles", q)
        u = np.zeros(q.shape)
        if self.stated:
            hidden = slice(self.layers[-1][0])
            u[..., hidden] = self.prior_quantiles(q)[..., hidden]
            return u
        for offset, n_in, n_out in self.layers[:-1]:
            matrix = slice(offset, offset + n_in * n_out)
            u[..., matrix] = (2 * q[..., matrix] - 1) * math.sqrt(6 / (n_in + n_out))
        return u

    def spread_quantiles(self, q: np.ndarray, courses: Sequence[np.ndarray | None]) -> np.ndarray:
        """Each first-layer unit turns at its own time.

        With Glorot's weights and no biases, all units turn at t = 0, and the time's unit decides
        whether they are saturated or nearly linear after it. Either way many fits stay constant.
        """
        if self.frozen:
            return self._thawed("spread_quantiles", q, courses)
        u, (_, n_in, n_out) = self.start_quantiles(q), self.layers[0]
        if self.stated:
            return u
        biases = n_in * n_out + np.arange(n_out)
        for i, course in enumerate(courses):
            if course is not None and 0 < (span := np.ptp(course)) < math.inf:
                weights = i + n_in * np.arange(n_out)
                signed = 2 * q[..., weights] - 1
                steepness = np.sign(signed) * GENTLEST + signed * (STEEPEST - GENTLEST)
                u[..., weights] = steepness / span
                u[..., biases] -= u[..., weights] * (np.min(course) + span * q[..., biases])
        return u


def _activations(scope: Scope, keys: Keys, entry: NetworkEntry) -> tuple[str, ...]:
    given, count = entry.activation, len(entry.hidden)
    for name in [given] if isinstance(given, str) else given:
        if name not in ACTIVATIONS:
            raise scope.document.error(keys, f"there is no '{name}'. {suggest(name, ACTIVATIONS)}")
    names = [given] * count if isinstance(given, str) else given
    if len(names) not in (count, count + 1):
        raise scope.document.error(
            keys,
            f"{len(names)} given for {count} hidden layer(s). Give one for all, or one each, and "
            "then one for the outputs if they have any.",
        )
    return (*names, "identity")[: count + 1]


def _weight_priors(
    scope: Scope, keys: Keys, entry: NetworkEntry, widths: Sequence[int]
) -> tuple[Priors, tuple[int, ...]]:
    """Those of the free weights, and the places of the others."""
    sizes = [x for n_in, n_out in pairwise(widths) for x in (n_in * n_out, n_out)]
    at, given = (*keys, "weight_prior"), entry.weight_prior
    texts = one_each(scope, at, [given] if isinstance(given, str) else given, len(sizes), "array")
    if (FIXED in texts or entry.weights) and len(entry.weights or ()) != sum(sizes):
        raise scope.document.error(
            (*keys, "weights"),
            f"this has {len(entry.weights or ())} values, and the network has {sum(sizes)} "
            "weights. Give them layer by layer: the matrix by rows, and then the biases.",
        )
    free = [(size, text) for size, text in zip(sizes, texts, strict=True) if text != FIXED]
    runs = [(sum(x for x, _ in run), text) for text, run in groupby(free, lambda x: x[1])]
    priors = tuple((count, scope.free_prior(text, at)) for count, text in runs)
    if FIXED not in texts:
        return priors, ()
    return priors, tuple(np.flatnonzero(np.repeat([x == FIXED for x in texts], sizes)).tolist())


def _refuse_conflicts(scope: Scope, keys: Keys, entry: NetworkEntry) -> None:
    if isinstance(entry.activation, list):
        raise scope.document.error(
            (*keys, "activation"), "`prior` needs one activation for all layers. Give just one."
        )
    if "weight_prior" in entry.model_fields_set:
        raise scope.document.error(
            (*keys, "weight_prior"), "`prior` sets the prior of the weights. Keep one of the two."
        )
    if "shift" in entry.model_fields_set and entry.prior and entry.prior.level:
        raise scope.document.error(
            (*keys, "shift"), "`prior.level` sets the same thing. Keep one of the two."
        )


TERM = Network

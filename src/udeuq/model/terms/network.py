"""A dense neural network. Each engine has code of its own for the node `network`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby, pairwise
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from udeuq.config.document import Keys
from udeuq.config.fields import Count, OneOrMore
from udeuq.errors import suggest
from udeuq.model.calculus import runs_with_time
from udeuq.model.families.lazy import jnp
from udeuq.model.graph import Node, node
from udeuq.model.schema import ParameterEntry
from udeuq.model.scope import Scope
from udeuq.model.terms.activations import ACTIVATIONS, ON_GRAPHS
from udeuq.model.terms.base import MAX_FREE, Priors, Term, TermEntry
from udeuq.model.terms.constraints import CONSTRAINTS, on_circle, read_constraints
from udeuq.model.terms.hyperpriors import length_names
from udeuq.model.terms.monotone import refuse_what_points_fix
from udeuq.model.terms.monotone_network import (
    ScaledMonotoneNetwork,
    require_monotone_layers,
    with_weight_prior,
)
from udeuq.model.terms.output_prior import OutputPrior, one_each
from udeuq.model.terms.scaled_network import ESTIMATED, ScaledNetwork, count_weights
from udeuq.model.terms.through import Through

# How much a first-layer unit's input changes over the span of the data, in a spread start.
GENTLEST, STEEPEST = 4, 20
USUAL_PRIOR, FIXED = "normal(0, sqrt(3))", "fixed"


class NetworkEntry(TermEntry):
    hidden: Annotated[list[Count], Field(max_length=50), OneOrMore] | None = None
    activation: str | list[str] | None = None
    outputs: Annotated[list[str], Field(min_length=1), OneOrMore] | None = None
    bounds: list[Any] | None = None
    shift: Annotated[list[str], OneOrMore] | None = None
    weight_prior: Annotated[list[str], OneOrMore] | None = None
    prior: OutputPrior | None = None
    weights: Annotated[list[float], Field(max_length=MAX_FREE)] | None = None

    def output_names(self, name: str) -> list[str]:
        return self.outputs or [name]

    @property
    def output_prior(self) -> OutputPrior | None:
        """Return what is stated of the outputs' prior, or None if the network is used as written.

        Stated weights, and an activation of the outputs, mean something only in that case.
        """
        ends_bent = isinstance(self.activation, list) and len(self.activation) > self.depth
        as_written = self.weight_prior or self.weights or ends_bent
        return self.prior or (None if as_written else OutputPrior())

    @property
    def depth(self) -> int:
        return 1 if self.hidden is None else len(self.hidden)

    def hidden_widths(self, timed: bool) -> list[int]:
        """Return the stated widths, or else the usual ones. `timed` says that an input is time."""
        if self.hidden is not None:
            return self.hidden
        of_states = min(max(4 * len(self.inputs), 8), 32)
        if self.period or self.is_monotone:
            return [max(of_states, 16 * bool(timed or self.period))]
        return [24 * (1 + self.sizes.long) if timed else of_states]

    def usual_activation(self, timed: bool) -> str:
        """Return `rbf` for one layer on time, which must turn often. Else `tanh` samples best."""
        prior = self.output_prior
        tuned = (prior and prior.length_scale and self.hidden) or self.period or self.is_monotone
        return "rbf" if timed and prior and self.depth == 1 and not tuned else "tanh"

    def hyperparameters(self, name: str) -> dict[str, ParameterEntry]:
        names, prior = list[str](), self.output_prior
        if prior and not prior.amplitude:
            estimated = [x for x in ESTIMATED if x not in self.points_fix]
            names += [f"{x}_{key}" for x in self.output_names(name) for key in estimated]
        if prior and not prior.length_scale and self.depth:
            names += length_names(name, len(self.inputs))
        return dict.fromkeys(names, ParameterEntry(prior=""))


@dataclass(frozen=True)
class Network(Term):
    """A dense network. Its weights are, layer by layer, the matrix by rows and then the biases."""

    section = "networks"
    Entry = NetworkEntry
    holds = CONSTRAINTS

    # Inputs, hidden layers and raw outputs. A prior on the output may add to the first and last.
    widths: tuple[int, ...]
    activations: tuple[str, ...]  # of each hidden layer, and then of the outputs
    stated: bool = False  # whether the prior is on the output
    given: tuple[float, ...] = ()  # all weights' nominal values, if they have any
    frozen: tuple[int, ...] = ()  # the places of those that keep them

    @classmethod
    def build(cls, scope: Scope, name: str, entry: NetworkEntry, inputs: tuple[Node, ...]) -> Term:
        keys, outputs = (cls.section, name), entry.output_names(name)
        bounds = entry.bounds or ["-inf", "inf"]
        pairs = bounds if all(isinstance(pair, list) for pair in bounds) else [bounds]
        pairs = one_each(scope, (*keys, "bounds"), pairs, len(outputs), "output")
        shifts = one_each(scope, (*keys, "shift"), entry.shift or ["0"], len(outputs), "output")
        transforms = [
            scope.transform(scope.bounds(pair, (*keys, "bounds")), shift, keys)
            for pair, shift in zip(pairs, shifts, strict=True)
        ]
        timed = any(runs_with_time(x, scope.constants) for x in inputs)
        widths = (len(inputs), *entry.hidden_widths(timed), len(outputs))
        activations = _activations(scope, (*keys, "activation"), entry, timed)
        fields: dict[str, Any] = {"activations": activations, "given": tuple(entry.weights or ())}
        fields["bounds"] = tuple((x.low, x.high) for x in transforms)
        if (size := count_weights(widths)) > MAX_FREE:
            raise scope.document.error(
                keys, f"{size:,} free values; the limit is {MAX_FREE:,}. Use fewer units."
            )
        constraints = read_constraints(scope, keys, entry, inputs, fields["bounds"])
        _refuse_conflicts(scope, keys, entry)
        if entry.is_monotone:
            require_monotone_layers(scope, keys, size, activations)
        if prior := entry.output_prior:
            given = (scope, keys, prior, entry.sizes, inputs, constraints)
            if entry.is_monotone:
                layers = (widths[1:-1], activations, bool(entry.shift))
                return ScaledMonotoneNetwork(*given).term(outputs, transforms, *layers)
            scaled = ScaledNetwork(*given, widths, activations)
            fields |= scaled.fields(outputs, transforms, shifted=bool(entry.shift))
            _require_weights(scope, keys, entry, count_weights(fields["widths"]))
            return cls(inputs, stated=True, **fields)
        # An input with a period gives way to its cosine, and its sine follows the other inputs.
        circles = {
            x: on_circle(x, y) for x, y in zip(inputs, constraints.periods, strict=True) if y
        }
        read = (*(circles.get(x, [x])[0] for x in inputs), *(x for _, x in circles.values()))
        size = count_weights(widths := (len(read), *widths[1:]))
        priors, frozen = _weight_priors(scope, keys, entry, widths)
        # As written, a network suits inputs of about 1.
        through = Through(constraints.over([(0, 1)] * len(inputs)), inputs)
        if entry.is_monotone:
            return with_weight_prior(name, through, read, widths, activations, transforms, priors)
        raw = [node("item", (node("network", read, name),), i) for i in range(len(outputs))]
        last = partial(ACTIVATIONS[activations[-1]], ON_GRAPHS)
        if not frozen:
            fields |= {"pivots": tuple(range(size - len(raw), size)), "features": tuple(raw)}
        bounded = tuple(through.output(i, x, last(raw[i])) for i, x in enumerate(transforms))
        fields |= {"constraints": through.constraints, "forecasts": False}
        return cls(inputs, bounded, priors, widths, frozen=frozen, **fields)

    @property
    def length(self) -> int:
        """The number of all its weights, free or frozen."""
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
        """Return the free part of what a method gives for the same network with nothing frozen."""
        whole = np.full((*q.shape[:-1], self.length), 0.5)
        whole[..., self.free] = q
        return np.asarray(getattr(replace(self, frozen=()), method)(whole, *args)[..., self.free])

    @property
    def layers(self) -> list[tuple[int, int, int]]:
        """Each layer's offset into the weights, and its numbers of inputs and outputs."""
        layers, offset = [], 0
        for inputs, outputs in pairwise(self.widths):
            layers.append((offset, inputs, outputs))
            offset += outputs * (inputs + 1)
        return layers

    def start_quantiles(self, q: np.ndarray) -> np.ndarray:
        """Return starts with a zero last layer. The others follow a stated prior, or Glorot's."""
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
        """Return starts in which each unit of the first layer turns at its own time.

        With Glorot's weights and no biases, all units turn at t = 0, and the time's unit decides
        whether they are saturated or nearly linear after it. Either way many fits stay constant.
        """
        if self.frozen:
            return self._thawed("spread_quantiles", q, courses)
        u, (_, n_in, n_out) = self.start_quantiles(q), self.layers[0]
        if self.stated:
            return u
        biases = n_in * n_out + np.arange(n_out)
        for i, given in enumerate(courses):
            course = np.array([-1, 1]) if self.constraints.repeats(i) else given
            if course is not None and 0 < (span := np.ptp(course)) < math.inf:
                weights = i + n_in * np.arange(n_out)
                signed = 2 * q[..., weights] - 1
                steepness = np.sign(signed) * GENTLEST + signed * (STEEPEST - GENTLEST)
                u[..., weights] = steepness / span
                u[..., biases] -= u[..., weights] * (np.min(course) + span * q[..., biases])
        return u


def _activations(scope: Scope, keys: Keys, entry: NetworkEntry, timed: bool) -> tuple[str, ...]:
    given, count = entry.activation or entry.usual_activation(timed), entry.depth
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
    """Return the priors of the free weights, and the places of the frozen ones."""
    sizes = [x for n_in, n_out in pairwise(widths) for x in (n_in * n_out, n_out)]
    at = (*keys, "weight_prior")
    texts = one_each(scope, at, entry.weight_prior or [USUAL_PRIOR], len(sizes), "array")
    _require_weights(scope, keys, entry, sum(sizes))
    free = [(size, text) for size, text in zip(sizes, texts, strict=True) if text != FIXED]
    runs = [(sum(x for x, _ in run), text) for text, run in groupby(free, lambda x: x[1])]
    priors = tuple((count, scope.free_prior(text, at)) for count, text in runs)
    if FIXED not in texts:
        return priors, ()
    return priors, tuple(np.flatnonzero(np.repeat([x == FIXED for x in texts], sizes)).tolist())


def _require_weights(scope: Scope, keys: Keys, entry: NetworkEntry, count: int) -> None:
    given = entry.weights or ()
    if (FIXED in (entry.weight_prior or ()) or given) and len(given) != count:
        raise scope.document.error(
            (*keys, "weights"),
            f"this has {len(given)} values, and the network has {count} weights. Give them layer "
            "by layer: the matrix by rows, and then the biases.",
        )


def _refuse_conflicts(scope: Scope, keys: Keys, entry: NetworkEntry) -> None:
    ends_bent = isinstance(entry.activation, list) and len(entry.activation) > entry.depth
    if ends_bent and (entry.prior or entry.through):
        key = "prior" if entry.prior else "through"
        raise scope.document.error(
            (*keys, "activation"), f"`{key}` allows the outputs no activation. Give them `bounds`."
        )
    if entry.weights and entry.is_monotone:
        raise scope.document.error(
            (*keys, "weights"), "`monotone` changes what weights mean. Keep one of the two."
        )
    refuse_what_points_fix(scope, (*keys, "prior"), entry.points_fix, entry.prior)
    if entry.weight_prior and entry.prior:
        raise scope.document.error(
            (*keys, "weight_prior"), "`prior` sets the prior of the weights. Keep one of the two."
        )
    if entry.shift and entry.prior and entry.prior.level:
        raise scope.document.error(
            (*keys, "shift"), "`prior.level` sets the same thing. Keep one of the two."
        )


TERM = Network

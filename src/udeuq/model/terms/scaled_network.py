"""A network with a prior on its outputs: its inputs and outputs are scaled around it.

What `prior` states is fixed. The rest comes from the data: ranges are taken from them, and levels,
amplitudes and length scales are estimated, under priors that are centred on their sizes.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from udeuq.config.document import Keys
from udeuq.model.graph import ONE, Node, node, number
from udeuq.model.parameters import Transform
from udeuq.model.scope import Scope
from udeuq.model.terms import output_prior
from udeuq.model.terms.base import Affine
from udeuq.model.terms.constraints import Constraints, on_circle
from udeuq.model.terms.estimated_lengths import are_bumps, estimated_lengths, finest_length
from udeuq.model.terms.hyperpriors import (
    free_level,
    length_names,
    require_ranges,
    usual_amplitude,
    usual_level,
)
from udeuq.model.terms.output_prior import FirstLayer, OutputPrior, stated_values
from udeuq.model.terms.sizes import OutputSize, Sizes
from udeuq.model.terms.through import Through

ESTIMATED = ("level", "amplitude")  # of each output
USUAL_AMPLITUDE = 0.7  # on the log or logit scale


def count_weights(widths: Sequence[int]) -> int:
    """Return the number of weights and biases of a network with these widths."""
    return sum(n_out * (n_in + 1) for n_in, n_out in pairwise(widths))


class NetworkOutput(NamedTuple):
    """One output's expression, and its entries in `Term.pivots`, `features` and `noncentred`."""

    value: Node
    pivot: int | str
    feature: Node
    noncentred: list[Affine]


class ScaledNetwork:
    """Works out the fields of such a `Network`, from the `widths` that the user wrote."""

    def __init__(
        self,
        scope: Scope,
        keys: Keys,
        prior: OutputPrior,
        sizes: Sizes,
        inputs: tuple[Node, ...],
        constraints: Constraints,
        widths: Sequence[int],
        activations: Sequence[str],
    ) -> None:
        self.scope, self.prior, self.sizes, self.inputs = scope, prior, sizes, inputs
        self.name, self.keys = str(keys[1]), (*keys, "prior")
        # An output that is per capita gets a second raw output, for the part that is not.
        per_capita = [i for i, x in enumerate(sizes.outputs) if x.per_capita]
        self.seconds = {i: widths[-1] + k for k, i in enumerate(per_capita)}
        widths = (*widths[:-1], widths[-1] + len(per_capita))
        self.ranges = self._ranges()
        self.constraints = constraints.over(self.ranges.tolist())
        require_ranges(scope, keys, self.constraints.ranges, "prior: {range: [low, high]}")
        self.through = Through(
            self.constraints, inputs, lambda k, x: scope.fact(f"{keys[1]} {k}", x)
        )
        # The position of the input behind each that the network reads. One with a period gives two.
        self.owners = [*range(len(inputs)), *filter(constraints.repeats, range(len(inputs)))]
        widths = (len(self.owners), *widths[1:])
        self.first = self._first_layer(widths, activations)
        self.widths = (len(self.first.inputs), *widths[1:])
        self.bumps = are_bumps(widths, activations)
        call = node("network", self.first.inputs, self.name)
        self.raw = [node("item", (call,), i) for i in range(widths[-1])]
        # For each raw output, the places of its weights in the last layer and then of its bias.
        biases = count_weights(self.widths) - np.arange(widths[-1], 0, -1)
        matrix = biases[0] - np.arange(widths[-1] * widths[-2], 0, -1)
        self.places = np.column_stack([matrix.reshape(widths[-1], -1), biases]).tolist()

    def fields(
        self, names: Sequence[str], transforms: Sequence[Transform], shifted: bool
    ) -> dict[str, Any]:
        """Return the fields of a `Network` with these outputs. A `shifted` one states its level."""
        prior, outputs, outputs_to_size = self.prior, list[NetworkOutput](), list[int]()
        levels, amplitudes = (self._stated(key, len(names), "output") for key in ESTIMATED)
        for i, (name, transform) in enumerate(zip(names, transforms, strict=True)):
            if amplitude := amplitudes[i]:
                outputs.append(self._fixed(i, transform, levels[i], amplitude))
                continue
            size, stated = self.sizes.outputs[i], prior.level or (shifted and transform.two_sided)
            if stated:
                centre = output_prior.free_centre(self.scope, self.keys, transform, levels[i])
                size = size._replace(level=centre - transform.shift * transform.two_sided)
            outputs_to_size += [i] * (not stated or not transform.bounded)
            outputs.append(self._estimated(i, name, transform, size))
        count, units = self.widths[:2]
        columns = [
            Affine(range(i, units * count, count), x) for i, x in enumerate(self.first.factors)
        ]
        lengths = length_names(self.name, len(self.inputs)) if columns else []
        finest = finest_length(float(np.ptp(self.ranges)), units)
        return {
            "outputs": tuple(x.value for x in outputs),
            "priors": output_prior.weight_priors(self.widths, self.first.layers),
            "widths": self.widths,
            "scales": (*lengths, *(f"{x}_amplitude" for x in names if not prior.amplitude)),
            "finest": tuple((x, finest) for x in lengths if self.bumps),
            "ranges": () if prior.range else tuple(map(tuple, self.ranges.tolist())),
            "forecasts": self.first.forecasts,
            "follows_data": bool(outputs_to_size or lengths) or not prior.range,
            "needs_ranges": not prior.range,
            "outputs_to_size": tuple(outputs_to_size),
            "may_be_per_capita": not (prior.level or prior.amplitude or self.constraints.stated),
            "constraints": self.constraints,
            "noncentred": (*columns, *(x for each in outputs for x in each.noncentred)),
            "pivots": tuple(x.pivot for x in outputs),
            "features": tuple(x.feature for x in outputs),
        }

    def _stated(self, key: str, count: int, noun: str) -> Sequence[float | None]:
        return stated_values(self.scope, (*self.keys, key), getattr(self.prior, key), count, noun)

    def _lengths(self) -> np.ndarray:
        return np.array(self._stated("length_scale", len(self.inputs), "input"))

    def _ranges(self) -> np.ndarray:
        if given := self.prior.range:
            at = (*self.keys, "range")
            return output_prior.input_ranges(self.scope, at, given, len(self.inputs))
        # Placeholders must not put a stated length scale out of the network's reach.
        unit = self._lengths()[:, None] if self.prior.length_scale and not self.sizes.known else 1
        return np.array(self.sizes.ranges) * unit

    def _first_layer(self, widths: Sequence[int], activations: Sequence[str]) -> FirstLayer:
        read, ranges = [self.inputs[i] for i in self.owners], self.ranges[self.owners]
        for k, i in enumerate(self.owners):
            if period := self.constraints.periods[i]:
                # On a circle of this circumference, a length scale keeps the input's units.
                radius = period / (2 * math.pi)
                read[k], ranges[k] = on_circle(read[k], period)[k != i] * radius, (-radius, radius)
        if len(widths) == 2:
            return output_prior.straight_line(read, ranges)
        if self.prior.length_scale:
            shape = (self._lengths()[self.owners], read, ranges, widths, activations)
            return output_prior.stated_lengths(self.scope, self.keys, *shape)
        keys = [length_names(self.name, len(self.inputs))[i] for i in self.owners]
        pairs = ranges.tolist()
        return estimated_lengths(self.scope, self.name, keys, read, pairs, widths, activations)

    def _fixed(
        self, i: int, transform: Transform, level: float | None, amplitude: float
    ) -> NetworkOutput:
        """Return an output whose level and amplitude are as stated."""
        centre, size = output_prior.free_scale(self.scope, self.keys, transform, level, amplitude)
        factor = number(size) / self.first.size
        factor = number(output_prior.rounded(factor.label)) if factor.op == "number" else factor
        value = self.through.output(i, transform, self.raw[i] * factor + centre)
        return NetworkOutput(
            value, self.places[i][-1], self.raw[i], [Affine(self.places[i], factor)]
        )

    def _estimated(
        self, i: int, name: str, transform: Transform, size: OutputSize
    ) -> NetworkOutput:
        """Return an output whose level and amplitude are parameters."""
        scope, (pivot, amplitude) = self.scope, (f"{name}_{key}" for key in ESTIMATED)
        scope.priors[pivot] = usual_level(transform, size)
        scope.priors[amplitude] = usual_amplitude(transform, size, USUAL_AMPLITUDE)
        level = free_level(scope.names[pivot], transform)
        # The two-bound map is a logistic of twice the free value.
        factor = scope.names[amplitude] * (0.5 if transform.two_sided else 1) / self.first.size
        noncentred = [
            Affine(self.places[i][:-1], factor),
            Affine(self.places[i][-1:], factor, level),
        ]
        feature = self.raw[i] * factor
        if size.per_capita:
            positions, most, rest = size.per_capita
            share = math.prod((self.inputs[k] for k in positions), start=ONE)
            share *= scope.fact(f"{name} per capita", 1 / most)
            second = self.raw[self.seconds[i]] * (factor * scope.fact(f"{name} rest", rest))
            level, feature = level * share, feature * share + second
            noncentred.append(Affine(self.places[self.seconds[i]], factor))
        value = self.through.output(i, Transform(transform.low, transform.high), level + feature)
        return NetworkOutput(value, pivot, feature, noncentred)

"""Each learned term's `Sizes`, from rough solutions of a few conditions."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from udeuq.data.observations import Observations
from udeuq.model.calculus import pull_back
from udeuq.model.graph import ONE, ZERO, Node, ordered
from udeuq.model.parameters import Transform
from udeuq.model.symbolic import Model
from udeuq.model.terms.output_prior import rounded
from udeuq.model.terms.sizes import OutputSize, PerCapita, Sizes
from udeuq.model.terms.through import Through
from udeuq.problem.scales import CONDITIONS
from udeuq.problem.scaling.measurements import Measurements
from udeuq.problem.scaling.rough import RoughModel, numpy_function, term_leaf
from udeuq.problem.scaling.scan import COARSE, scan

FEW_TIMES = 45  # beyond so many, a term of time gets more detail
POINTS = 129
# A term is taken to be per capita if, at the lowest sixth of its state's values, it is under half
# of its largest.
LOWEST, MOST_REST = 1 / 6, 0.5
# The part that does not vanish is this much smaller if the data show none. As large as their noise,
# it would govern a state that is near 0, and chains would be several times slower.
UNSEEN_REST = 0.03


class CandidateSizes(NamedTuple):
    """The values `[candidate]` tried for an output: a level, and the size of a wave about it."""

    level: np.ndarray
    wave: np.ndarray = np.zeros(1)


class ScalingExperiment(NamedTuple):
    rough: RoughModel
    measured: Measurements


class Scaling:
    """Finds the sizes of a model's terms. An output has one size, wherever it is used."""

    def __init__(self, model: Model, rows: Observations) -> None:
        self.model, self.rows = model, rows
        self.times = np.linspace(0, rows.time.max() or 1.0, POINTS)
        self.entries: dict[tuple[str, int], list[Node]] = {
            (name, i): [term.template.at(site)[i] for site in term.sites]
            for name, term in model.terms.items()
            for i in term.outputs_to_size
        }
        self.sized = dict.fromkeys(self.entries, OutputSize())
        self.trials = {key: CandidateSizes(self._natural(key, np.zeros(1))) for key in self.entries}
        self.shares = {x: ONE for each in self.entries.values() for x in each}
        self._experiments: dict[int, ScalingExperiment] = {}

    def sizes(self) -> dict[str, Sizes]:
        """Return the sizes of each term that follows the data."""
        with np.errstate(all="ignore"):
            self._size_outputs()
            if self._find_shares():
                self._size_outputs()
            return {
                name: Sizes(
                    self._ranges(name),
                    tuple(self.sized.get((name, i), OutputSize()) for i in range(len(term.bounds))),
                    len(np.unique(self.rows.time)) > FEW_TIMES,
                )
                for name, term in self.model.terms.items()
                if term.follows_data
            }

    def without_effect(self) -> list[str]:
        """Return the terms with an output that `sizes` could not size."""
        return list(dict.fromkeys(k for (k, _), x in self.sized.items() if x.amplitude is None))

    def _experiment(self, index: int) -> ScalingExperiment:
        if index not in self._experiments:
            condition = list(self.model.conditions.values())[index]
            inputs = self.rows.covariates[index] if self.rows.covariates else {}
            condition = replace(condition, covariates={**condition.covariates, **inputs})
            rough = RoughModel(self.model, condition, self.times, self.shares)
            rows = self.rows.subset(self.rows.condition == index)
            self._experiments[index] = ScalingExperiment(rough, Measurements(rough, rows))
        return self._experiments[index]

    @property
    def _sampled(self) -> list[ScalingExperiment]:
        observed = np.unique(self.rows.condition).tolist()
        return [self._experiment(i) for i in observed[:: -(-len(observed) // CONDITIONS)]]

    def _find_shares(self) -> bool:
        """Let outputs vanish where `through` says, given the ranges so far. Return whether any do.

        Otherwise a constant uptake would empty a state that is not measured, and go on below 0.
        """
        for (name, i), outputs in self.entries.items():
            term = self.model.terms[name]
            if not any(x.values[i] == 0 for x in term.constraints.points):
                continue
            ranges, constraints = self._ranges(name), term.constraints
            if all(low < high for low, high in ranges):
                constraints = constraints.over(ranges) if ranges else constraints
                for output, site in zip(outputs, term.sites, strict=True):
                    bounded = self._transform((name, i)).bounded
                    self.shares[output] = Through(constraints, site).share(i, bounded)
        if vanish := any(x is not ONE for x in self.shares.values()):
            self._experiments.clear()
        return vanish

    def _transform(self, key: tuple[str, int]) -> Transform:
        return Transform(*self.model.terms[key[0]].bounds[key[1]])

    def _natural(self, key: tuple[str, int], sizes: np.ndarray) -> np.ndarray:
        """Return the output whose distance from its bound, or whose odds, are `sizes`."""
        transform = self._transform(key)
        if not transform.bounded:
            return sizes
        return transform.natural(np.log(np.maximum(sizes, 1e-300)) / (1 + transform.two_sided))

    def _size_outputs(self) -> None:
        """Size each output while the others are as found so far, or else absent.

        One that has no effect then, as in a product of two, is tried with the others at size 1.
        """
        waiting = [key for key in self.entries if not self._size(key)]
        for key in waiting:
            self.trials[key] = CandidateSizes(self._natural(key, np.ones(1)))
        for key in [*waiting, *self.entries] if len(self.entries) > 1 else ():
            self._size(key)

    def _size(self, key: tuple[str, int]) -> bool:
        """Set an output's size, and return whether it has any effect."""
        transform = self._transform(key)
        if transform.bounded:
            predict = self._predictor(key, lambda x: CandidateSizes(self._natural(key, x)))
            if size := scan(predict, divides=self._divides(key)):
                free = math.log(size.magnitude) / (1 + transform.two_sided)
                self.sized[key] = OutputSize(round(free, 3), 1.0)
                self.trials[key] = CandidateSizes(transform.natural(np.array([free])))
            return bool(size)
        self.sized[key] = self.sized[key]._replace(per_capita=self._per_capita(key))
        if not (size := scan(self._predictor(key, CandidateSizes), (1, -1), self._divides(key))):
            return False
        level = np.array([size.mean])
        wave = scan(self._predictor(key, lambda x: CandidateSizes(level, x)), signs=(1, -1)) or size
        self.sized[key] = self.sized[key]._replace(
            level=rounded(size.mean, 4), amplitude=rounded(2 * wave.magnitude, 4)
        )
        self.trials[key] = CandidateSizes(level)
        return True

    def _divides(self, key: tuple[str, int]) -> bool:
        """Return whether the rates are faster for a tiny output than for a huge one.

        That is so for a duration or a volume. The two are so far apart that any states will do.
        """
        rough, rng = self._sampled[0].rough, np.random.default_rng(0)
        leaves = [x for x in ordered(rough.rates) if not x.args and x.op != "number"]
        given = {x: rng.uniform(0.1, 0.9, (POINTS, 1)) for x in leaves} | rough.given
        ends = self._natural(key, np.exp(COARSE[[0, -1]]))
        given |= {term_leaf(x): ends for x in self.entries[key]}
        rates = np.abs(np.broadcast_arrays(ends, *numpy_function(rough.rates)(given))[1:])
        tiny, huge = np.fmax.reduce(rates.reshape(-1, 2))
        return bool(tiny > huge)

    def _solve(
        self, experiment: ScalingExperiment, trials: Mapping[tuple[str, int], CandidateSizes]
    ) -> dict[Node, np.ndarray]:
        rough, measured = experiment
        given, wave = dict(measured.courses), np.cos(measured.frequency * self.times)[:, None]
        for key, (level, size) in trials.items():
            per_capita = self.sized[key].per_capita
            for output, inputs in zip(self.entries[key], self._inputs(key[0]), strict=True):
                states = [inputs[i] for i in per_capita.inputs] if per_capita else []
                # In a condition in which they are not measured, the states are taken as typical.
                share = math.prod(given.get(x, np.nan) for x in states) / (
                    per_capita.most if per_capita else 1
                )
                given[term_leaf(output)] = np.nan_to_num(share, nan=0.5) * (level + size * wave)
        return rough.solve(given)

    def _predictor(
        self, key: tuple[str, int], trial: Callable[[np.ndarray], CandidateSizes]
    ) -> Callable:
        def predict(sizes: np.ndarray) -> dict[str, tuple[np.ndarray, np.ndarray]]:
            data, predicted = defaultdict(list), defaultdict(list)
            for experiment in self._sampled:
                series = experiment.measured.series
                courses = self._solve(experiment, self.trials | {key: trial(sizes)})
                curves = numpy_function([x.root for x in series])(courses)
                for each, values in zip(series, curves, strict=True):
                    values = np.broadcast_to(values, (POINTS, len(sizes)))
                    data[each.name].append(each.values)
                    predicted[each.name].append(values[self._nearest(each.times)])
            return {k: (np.concatenate(x), np.concatenate(predicted[k])) for k, x in data.items()}

        return predict

    def _nearest(self, times: np.ndarray) -> np.ndarray:
        return np.floor(times / self.times[1] + 0.5 + 1e-6).astype(int)

    def _inputs(self, name: str) -> list[tuple[Node, ...]]:
        return self.model.terms[name].sites

    def _per_capita(self, key: tuple[str, int]) -> PerCapita | None:
        """Return the inputs with which an output seems to vanish, among states that it adds to."""
        if not self.model.terms[key[0]].may_be_per_capita:
            return None
        positions = range(len(self._inputs(key[0])[0]))
        chosen = [i for i in positions if self._rest(key, i, [i])[0] < MOST_REST]
        if not chosen:
            return None
        rest, seen = self._rest(key, chosen[-1], chosen)
        if not rest < MOST_REST:
            return None
        most = max(np.max(states) for states, _ in self._implied(key, chosen[-1], chosen))
        rest = max(rest, 1e-3) * (1 if seen else UNSEEN_REST)
        return PerCapita(tuple(chosen), rounded(most, 4), rounded(rest, 3))

    def _rest(self, key: tuple[str, int], position: int, inputs: list[int]) -> tuple[float, bool]:
        """Return an output's size where the product of some inputs is lowest, over its largest.

        Also return whether that is more than noise and a share of the product explain.
        """
        if not (parts := list(self._implied(key, position, inputs))):
            return math.inf, True
        states, values = map(np.concatenate, zip(*parts, strict=True))
        if not states.min() > -0.1 * states.max():
            return math.inf, True
        lowest = np.argsort(states, kind="stable")[: math.ceil(LOWEST * len(states))]
        low, share = values[lowest] / np.abs(values).max(), np.abs(states[lowest]) / states.max()
        explained = share.mean() + 2 * low.std() / math.sqrt(max(len(low) - 1, 1))
        return float(np.nan_to_num(np.abs(low).mean(), nan=1)), abs(low.mean()) > explained

    def _implied(
        self, key: tuple[str, int], position: int, inputs: list[int]
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the product of `inputs`, and the output that gives one input its measured slope."""
        for experiment in self._sampled:
            measured = experiment.measured
            for output, term_inputs in zip(self.entries[key], self._inputs(key[0]), strict=True):
                slope, leaf = measured.slopes.get(term_inputs[position]), term_leaf(output)
                if not slope or any(term_inputs[i] not in measured.courses for i in inputs):
                    continue
                factor = pull_back([(slope.root, ONE)], lambda x: not x.args)[0].get(leaf, ZERO)
                if factor is ZERO or any(x.op in ("state", "mode") for x in ordered([factor])):
                    continue
                courses = self._solve(experiment, self.trials | {key: CandidateSizes(np.zeros(1))})
                roots = [slope.root, factor, math.prod((term_inputs[i] for i in inputs), start=ONE)]
                without, factors, states = (
                    np.broadcast_to(x, (POINTS, 1))[self._nearest(slope.times), 0]
                    for x in numpy_function(roots)(courses)
                )
                yield states, (slope.values - without) / factors

    def _ranges(self, name: str) -> tuple[tuple[float, float], ...]:
        """Return the values that each input of a term takes, in all conditions."""
        if not self.model.terms[name].needs_ranges:
            return ()
        inputs, values = self._inputs(name), defaultdict[int, list](list)
        roots = [x for each in inputs for x in each]
        indices = list(range(len(self.model.conditions)))
        if self.rows.covariates or self.model.subjects:  # the table of a held-out one is not seen
            indices = np.unique(self.rows.condition).tolist()
        if all(x.uses <= {"time"} for x in roots):
            indices = indices[:1]
        for experiment in map(self._experiment, indices):
            rough, measured = experiment
            folded = rough.fold(roots)
            leaves = {x for x in ordered(folded) if not x.args and x.op != "number"}
            courses = rough.given | measured.courses
            if not leaves <= courses.keys() and any(experiment is x for x in self._sampled):
                courses = self._solve(experiment, self._with_waves())
            courses = dict.fromkeys(leaves, np.array(np.nan)) | courses
            for i, course in enumerate(numpy_function(folded)(courses)):
                values[i % len(inputs[0])] += [np.ravel(course), measured.seen.get(folded[i], [])]
        return tuple(_range(np.concatenate(x)) for x in values.values())

    def _with_waves(self) -> dict[tuple[str, int], CandidateSizes]:
        """Return the outputs as found, and those without bounds with a wave of either sign."""
        return {
            key: trial
            if self._transform(key).bounded
            else trial._replace(wave=np.array([-0.5, 0.5]) * (self.sized[key].amplitude or 0))
            for key, trial in self.trials.items()
        }


def _range(values: np.ndarray) -> tuple[float, float]:
    """Return the least and the greatest value. For one value alone, go from 0 to twice that."""
    values = values[np.isfinite(values)]
    low, high = (float(values.min()), float(values.max())) if values.size else (0.0, 0.0)
    if not high - low > 1e-9 * abs(high):
        low, high = high - abs(high), high + abs(high)
    if high == low:
        return low, high
    # Rounding keeps a machine's last bits out of the model.
    digits = 4 - math.floor(math.log10(high - low))
    return round(low, digits), round(high, digits)

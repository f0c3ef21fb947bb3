"""Hamiltonian moves of many chains: a cheap gradient proposes, and the exact density accepts.

Leapfrog on any fixed force is reversible and preserves volume, so a wrong force costs only
acceptance. A *level* says which force: the cheap one on a grid of that fineness, or EXACT.
"""

from bisect import bisect
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from udeuq.inference import metric
from udeuq.inference.blocks import WIDTH, in_blocks
from udeuq.inference.compiling import shared, shared_jit
from udeuq.inference.geometry import (
    REFERENCE_INPUTS,
    ZONES,
    Flow,
    Geometry,
    Sample,
    TrajectoryEnd,
    TrajectoryStart,
    diagonal_geometry,
    make_layout,
)
from udeuq.inference.leapfrog import exact_leapfrog
from udeuq.inference.target import Target, to_numpy

MOST_PARTED = 128  # a group of more chains moves as one, which a GPU needs
EXACT = -1
# A grid beyond the first of these ranges costs more than the exact gradient, unless it is thinned.
EVEN, UNEVEN = range(11), range(11, 15)
# A grid will do if, at nine points in ten, its log-likelihood is within this of its usual error.
GRID_ERROR = 0.25
COARSENINGS = (6, 4, 2)  # of level 0, in levels
DIVERGENCE = 1000.0  # of the energy
POWER = 1.7  # a step's density grows as the power POWER - 1 of its length, up to the longest
STABLE = 1.8  # the step times the fastest frequency; leapfrog bears 2
LOCAL_STEPS = 40  # from this many on, measuring that frequency costs little
# To score, judge and store a draw costs about so many gradients: cheap ones, those of level 0 in
# a model with many conditions, and exact ones.
DRAW_COST, LARGE_DRAW_COST, EXACT_DRAW_COST = 36, 18, 3
WEAVE_STEPS, MOST_WEAVES = 32, 4  # a trajectory is followed by one more weave for so many steps


class Points(NamedTuple):
    """Free vectors with their exact log densities."""

    u: np.ndarray  # (chain, dim)
    log_likelihood: np.ndarray  # (chain,), as is the next
    log_prior: np.ndarray


class HmcInfo(NamedTuple):
    """The statistics of one move, by chain. The names are ArviZ's, but for the last."""

    acceptance_rate: np.ndarray
    diverging: np.ndarray
    energy: np.ndarray
    n_steps: np.ndarray
    step_size: np.ndarray
    failed: np.ndarray  # whether the trajectory ended where the solve fails


class Hamiltonian:
    """The compiled densities and trajectories of one target. Get it from `hamiltonian`."""

    def __init__(self, target: Target) -> None:
        structure = target.structure
        self.target, self.structure = target, structure
        none = np.zeros(target.dim, bool), np.zeros(0, int)
        self.layout = make_layout(*((structure.inner, structure.pivots) if structure else none))
        self.floor = metric.prior_precision(target)
        cheap = structure.cheap_gradient() if structure else "the target has no structure"
        self.refusal = cheap if isinstance(cheap, str) else ""
        self.cheap_gradient: Any = None if self.refusal else cheap
        self._width = structure.block_width if structure else WIDTH
        self._each: Callable[..., Iterable[Any]] = structure.spread if structure else map
        self._density = in_blocks(
            lambda u: jnp.stack([target.log_likelihood(u), target.log_prior(u)]),
            self._width,
            self._each,
            hot=True,
        )
        self._exact = shared_jit(partial(exact_leapfrog, target, self.layout))
        if weaving := target.interweaving:
            width = min(2 * self._width, WIDTH)  # it has no solves to fill a call
            self._weave = in_blocks(
                lambda x: weaving.move(x[: target.dim], x[target.dim :]),
                width,
                self._each,
                hot=True,
            )
        if structure:
            features = structure.features
            self._score = in_blocks(structure.log_likelihood)
            self._features = in_blocks(lambda *x: (features(*x), jax.jacrev(features)(*x)))

    def compile(self) -> None:
        """Compile now what every move needs. A spare core can do so before there are any starts."""
        nowhere = self.evaluate(np.full((1, self.target.dim), np.nan)).u
        self.reference_inputs(nowhere)
        if weaving := self.target.interweaving:
            self._weave(np.hstack([nowhere, np.zeros((1, weaving.uniforms))]))

    def evaluate(self, u: np.ndarray) -> Points:
        """Return the rows of `u` with their exact densities."""
        densities = self._density(u)
        return Points(u, densities[:, 0], densities[:, 1])

    def parts(self, chains: int) -> list[slice]:
        """Return the parts of a group that each repay a thread, and that fill the SIMD lanes."""
        if self._width == WIDTH or chains > MOST_PARTED:
            return [slice(0, chains)]
        size = max(2 * self._width, self.cheap_gradient.lanes if self.cheap_gradient else 0)
        return [slice(first, first + size) for first in range(0, chains, size)]

    def draw_cost(self, level: int) -> float:
        """Return about how many gradients cost as much as all else that a kept draw needs."""
        if level == EXACT:
            return EXACT_DRAW_COST
        return DRAW_COST if self._width == WIDTH else LARGE_DRAW_COST / 2 ** (level / 2)

    def first_geometry(self, u: np.ndarray) -> Geometry:
        """Return the prior's geometry, with reference inputs that suit the points `u`."""
        return diagonal_geometry(self.floor**-0.5, self.reference_inputs(u), self.layout)

    def reference_inputs(self, u: np.ndarray) -> np.ndarray:
        if not (self.structure and self.layout.pivots.size):
            return np.zeros((REFERENCE_INPUTS, 0))
        return self.structure.reference_inputs(np.resize(u, (WIDTH, self.target.dim)))

    def flow(self, geometry: Geometry, chains: int) -> Flow:
        """Return the trajectories of so many chains in this geometry."""
        cheap = self.cheap_gradient and self.cheap_gradient.flow(geometry, chains)

        def follow(level: int, start: TrajectoryStart) -> TrajectoryEnd:
            if level == EXACT:
                return self._follow_exactly(geometry, start)
            if not cheap:
                raise RuntimeError(f"these chains began on the cheap gradient, but {self.refusal}.")
            return cheap(level, start)

        return follow

    def leapfrog(self, level: int, geometry: Geometry, start: TrajectoryStart) -> TrajectoryEnd:
        return self.flow(geometry, len(start.position))(level, start)

    def _follow_exactly(self, geometry: Geometry, start: TrajectoryStart) -> TrajectoryEnd:
        shift = np.zeros(self.target.dim) if start.shift is None else start.shift
        chains = len(start.position)
        rows = [
            x if np.ndim(x) > rank else np.full((chains, *np.shape(x)), x, float)
            for x, rank in zip(
                (*start[:4], shift, *geometry[:3]), (1, 1, 0, 0, 1, 2, 1, 2), strict=True
            )
        ]
        width = min(chains, self._width)

        def run(first: int) -> Any:
            block = [x[np.arange(first, first + width) % chains] for x in rows]
            return to_numpy(self._exact(block, geometry.reference_inputs, np.int64(start.steps)))

        parts = self._each(run, range(0, chains, width))
        return TrajectoryEnd(*(np.concatenate(x)[:chains] for x in zip(*parts, strict=True)))

    def move(
        self,
        rng: np.random.Generator,
        at: Points,
        level: int,
        flow: Flow,
        step: Any,
        steps: int,
        beta: Any = 1.0,
    ) -> tuple[Points, HmcInfo]:
        """Move each chain along one trajectory, with a random step no longer than `step`.

        `beta` is the likelihood's power, and is positive.
        The curvature of a UDE's posterior varies a hundredfold. So the step is also capped by the
        curvature at the start, and the accept step weighs the chance of that step from either end.
        """
        momentum = rng.standard_normal(at.u.shape)
        size, accept = rng.random((2, len(at.u)))
        probe = rng.standard_normal(at.u.shape) if steps >= LOCAL_STEPS else None

        def longest(u: np.ndarray, widest: Any = step) -> np.ndarray:
            start = TrajectoryStart(u, probe, widest / 4, beta, 0)
            return np.fmin(widest, STABLE / self._frequency(level, flow, start))

        def energy_at(x: Points, p: np.ndarray) -> np.ndarray:
            return np.vecdot(p, p) / 2 - beta * x.log_likelihood - x.log_prior

        with np.errstate(all="ignore"):
            limit = step if probe is None else longest(at.u)
            step = limit * size ** (1 / POWER)
            end = flow(level, TrajectoryStart(at.u, momentum, step, beta, steps))
            proposal = self.evaluate(end.position)
            before, after = energy_at(at, momentum), energy_at(proposal, end.momentum)
            error = np.fmin(after - before, np.inf)  # NaN counts as infinite
            odds = -error
            if probe is not None:
                back = longest(end.position)
                odds = np.where(step <= back, POWER * np.log(limit / back) - error, -np.inf)
            chance = np.exp(np.minimum(odds, 0))
        moved = accept < chance
        u = np.where(moved[:, None], proposal.u, at.u)
        likelihood = np.where(moved, proposal.log_likelihood, at.log_likelihood)
        prior = np.where(moved, proposal.log_prior, at.log_prior)
        failed = np.isfinite(proposal.log_prior) > np.isfinite(proposal.log_likelihood)
        if weaving := self.target.interweaving:
            for _ in range(min(1 + steps // WEAVE_STEPS, MOST_WEAVES)):
                u, prior = self._weave(np.hstack([u, rng.random((len(u), weaving.uniforms))]))
        info = HmcInfo(
            chance, error > DIVERGENCE, np.where(moved, after, before), end.taken, step, failed
        )
        return Points(u, likelihood, prior), info

    def sample(
        self, u: np.ndarray, level: int, reference_inputs: np.ndarray, beta: Any = 1
    ) -> Sample:
        """Return what tuning needs to know at the points `u[chain, draw, dim]`."""
        flat = u.reshape(-1, u.shape[-1])
        # Half a kick of size two is the gradient.
        kick = TrajectoryStart(flat, 0 * flat, 2.0, beta, 0)
        gradients = self.leapfrog(level, self._plain(reference_inputs), kick).momentum
        gradients = np.where(np.isfinite(gradients), gradients, 0).reshape(u.shape)
        features, jacobians = np.zeros((*u.shape[:2], 0)), np.zeros((*u.shape[:2], 0, u.shape[2]))
        return self.sample_again(Sample(u, gradients, features, jacobians), reference_inputs)

    def sample_again(self, sample: Sample, reference_inputs: np.ndarray) -> Sample:
        """Return the sample with the networks' features at other reference inputs."""
        if not self.layout.pivots.size:
            return sample
        given = np.concatenate(sample.points), reference_inputs
        cheap = self.cheap_gradient
        flat = cheap.features(*given, self.layout.pivots) if cheap else self._features(*given)
        features, jacobians = (x.reshape(*sample.points.shape[:2], *x.shape[1:]) for x in flat)
        return sample._replace(features=features, jacobians=jacobians)

    def choose_level(
        self,
        u: np.ndarray,
        exact: np.ndarray,
        reference_inputs: np.ndarray,
        beta: Any = 1,
        levels: range = EVEN,
    ) -> int:
        """Return the coarsest grid that reproduces the log-likelihoods `exact` at `u`."""
        for level in levels if self.cheap_gradient else ():
            if (
                _error(self._cheap(u, level, self._plain(reference_inputs)), exact, beta)
                < GRID_ERROR
            ):
                return level
        return EXACT

    def coarsen_grid(self, u: np.ndarray, exact: np.ndarray, geometry: Geometry) -> Geometry:
        """Return the geometry with fewer steps than level 0 has, if they are very accurate at `u`.

        So it is where the solution changes little between the stops, as between a subject's doses.
        Then a method of lower order may do too.
        """

        def will_do(cheaper: Geometry, most: float = GRID_ERROR / 3) -> bool:
            return _error(self._cheap(u, 0, cheaper), exact, 1) < most

        coarser = (geometry._replace(coarsening=np.full(ZONES, x)) for x in COARSENINGS)
        if not (found := next(filter(will_do, coarser), None)):
            return geometry
        rougher = found._replace(midpoints=True)
        return rougher if will_do(rougher, GRID_ERROR / 2) else found

    def thin_grid(
        self, u: np.ndarray, exact: np.ndarray, level: int, geometry: Geometry
    ) -> tuple[int, Geometry]:
        """Return a grid as accurate at the points `u`, with few steps where the solution is smooth.

        From EXACT, it tries grids that would be too costly if they were even.
        """
        if level == EXACT:
            level = self.choose_level(u, exact, geometry.reference_inputs, levels=UNEVEN)
        if level == EXACT:
            return level, geometry
        finer = level + 2
        reference = self._cheap(u, finer, geometry._replace(coarsening=np.zeros(ZONES, int)))

        def error(zone: np.ndarray, levels: int) -> float:
            cheap = self._cheap(u, finer, geometry._replace(coarsening=levels * zone))
            return _error(cheap, reference, 1)

        coarsening = np.array(
            [
                bisect(range(1, finer + 4), GRID_ERROR / 3, key=partial(error, zone))
                for zone in np.eye(ZONES, dtype=int)
            ]
        )
        if level in UNEVEN and np.mean(2 ** ((finer - coarsening) / 2)) > 2 ** (EVEN.stop / 2):
            return EXACT, geometry
        return finer, geometry._replace(coarsening=coarsening)

    def _cheap(self, u: np.ndarray, level: int, geometry: Geometry) -> np.ndarray:
        return self._score(
            self.cheap_gradient.arguments(level, geometry, TrajectoryStart(u, 0 * u, 0.0, 1.0, 0))
        )

    def _frequency(self, level: int, flow: Flow, start: TrajectoryStart) -> np.ndarray:
        """Return the fastest frequency, by two power iterations from the momentum, or NaN.

        Each takes the difference of the force over the distance `start.step`.
        """
        distance = np.reshape(start.step, (-1, 1))
        # Half a kick of size two is the force.
        kick = start._replace(momentum=np.zeros_like(start.momentum), step=2.0, steps=0)
        here, product = flow(level, kick).momentum, start.momentum
        length = np.sqrt(np.vecdot(product, product))
        for _ in range(2):
            shift = product * (distance / length[:, None])
            product = (here - flow(level, kick._replace(shift=shift)).momentum) / distance
            length = np.sqrt(np.vecdot(product, product))
        return np.where((length > 0) & (length < np.inf), np.sqrt(length), np.nan)

    def _plain(self, reference_inputs: np.ndarray) -> Geometry:
        return diagonal_geometry(np.ones(self.target.dim), reference_inputs, self.layout)


hamiltonian = shared(Hamiltonian)


def _error(cheap: np.ndarray, exact: np.ndarray, beta: Any) -> float:
    """Return how far the cheap log-likelihoods' errors vary. A constant one changes no force."""
    with np.errstate(invalid="ignore"):
        error = np.nan_to_num(beta * (cheap - exact), nan=1e9, neginf=1e9, posinf=1e9)
    usual = np.median(error)
    return float(np.quantile(np.abs(error - usual), 0.9)) if abs(usual) < 10 else np.inf

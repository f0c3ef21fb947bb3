"""What a method is given, and what it gives back to whoever runs it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from udeuq.inference.optimise.normal import NormalEquations


class Noise(NamedTuple):
    """How to fit other data of the same design, and how to make some."""

    observed: np.ndarray
    # As `Target.pointwise`, for the values given in place of `observed`.
    pointwise: Callable[[Array, Array], tuple[Array, Array]]
    # (free vectors, quantiles, centres) -> values, a row each. They are drawn with each vector's
    # noise, around `centres` or, if that is None, around its own predictions.
    draw: Callable[[np.ndarray, np.ndarray, np.ndarray | None], np.ndarray]
    is_noise: np.ndarray  # the parameters that set the spread of the data and nothing else


class Interweaving(NamedTuple):
    """Markov moves that keep the prior and leave the likelihood as it is."""

    uniforms: int  # how many random numbers they take
    move: Callable[[Array, Array], tuple[Array, Array]]  # (u, those) -> (u, its log prior)


class Dependence(NamedTuple):
    """How the prior joins some coordinates. Without one, they are independent under it."""

    coupled: np.ndarray  # the places of those coordinates
    marginal_quantiles: Callable[[np.ndarray], np.ndarray]
    # From `u` and its marginal normal scores, to scores that are independent under the prior.
    scores: Callable[[Array, Array], Array]


@dataclass(frozen=True, eq=False)
class Target:
    """A posterior over a flat vector `u`. A `u` that holds NaN must be cheap to evaluate.

    The eight fields without a default are the core, and every sampler runs on them alone.
    """

    dim: int
    log_likelihood: Callable[[Array], Array]
    log_prior: Callable[[Array], Array]
    # The log-likelihood's terms, and a status that is 0 unless the solve failed.
    pointwise: Callable[[Array], tuple[Array, Array]]
    term_times: np.ndarray
    is_weight: np.ndarray
    # Each maps uniform numbers of shape (..., dim) to free vectors.
    prior_quantiles: Callable[[np.ndarray], np.ndarray]
    start_quantiles: Callable[[np.ndarray], np.ndarray]

    # Optional, for optimisers. Refits to other data need `noise`, and Marquardt also `scoring`.
    noise: Noise | None = None
    scoring: "Scoring | None" = None
    # As `start_quantiles`, with networks of time that vary over the whole span of the data.
    spread_quantiles: Callable[[np.ndarray], np.ndarray] | None = None
    # Where some parameters only scale weights: which they are, and which weights are no network's.
    # An optimum inflates such a scale, since the weights can then shrink.
    is_scale: np.ndarray | None = None
    is_scaled: np.ndarray | None = None
    is_level: np.ndarray | None = None  # the parameters about which learned terms vary

    # Optional, to make Hamiltonian moves faster.
    structure: "HmcStructure | None" = None
    interweaving: Interweaving | None = None

    dependence: Dependence | None = None

    @property
    def marginal_quantiles(self) -> Callable[[np.ndarray], np.ndarray]:
        """Return the map from levels `[..., dim]` to each coordinate's own prior quantile."""
        return self.dependence.marginal_quantiles if self.dependence else self.prior_quantiles

    @property
    def in_network(self) -> np.ndarray:
        """Return which free values are a network's weights."""
        return self.is_weight if self.is_scaled is None else self.is_weight & ~self.is_scaled


class Expansion(NamedTuple):
    """The negative log-likelihood of some of the terms about one point, to second order."""

    terms: Array  # as `Target.pointwise`
    status: Array
    gradient: Array  # [dim]
    # These two are packed as `Scoring.equations` takes them.
    curvature: Array  # about the Fisher information, and the square of `slopes`
    slopes: Array  # of residuals that have unit variance
    frame: Any  # for `Scoring.probe`


class Incumbent(NamedTuple):
    """An expansion, and the NLL that another must be below to take its place."""

    expansion: Expansion
    ceiling: Array

    def against(self, new: Expansion, counted: Array) -> Expansion:
        """Return `new` as `Scoring.expand` gives it, for those that cannot decline it sooner."""
        nll, old = -jnp.where(counted, new.terms, 0).sum(), self.expansion
        declined = new._replace(
            gradient=new.gradient * jnp.nan, curvature=old.curvature, slopes=old.slopes
        )
        wins = (nll < self.ceiling) & jnp.isfinite(new.gradient @ new.gradient)
        return choose(wins, new, declined)


class Scoring(Protocol):
    """What Fisher scoring needs. Solves stop at the time `until`, so later terms mean nothing."""

    # Whether there are learned terms, and all are of time: then early data foretell nothing.
    follows_time: bool
    is_native: bool  # whether a whole solve is one call of a kernel on the CPU

    @property
    def equations(self) -> NormalEquations:
        """The linear algebra of its expansions."""

    @property
    def unknowns(self) -> int:
        """The size of the dense part of those equations, which sets their cost."""

    def biases(self, of_time: bool) -> np.ndarray:
        """Return, for each weight on an input, the index of its unit's bias; for others, its own.

        An input that reads no state counts only if `of_time`.
        """

    def blank(self) -> Expansion:
        """Return an expansion of zeros, without the cost of tracing a solve."""

    def expand(
        self,
        u: Array,
        data: Array,
        counted: Array,
        until: Array | None,
        incumbent: Incumbent | None = None,
    ) -> Expansion:
        """Return the expansion about `u` of the terms that are `counted`.

        One that fails, or does not beat the `incumbent`, has that one's slopes and curvature, and
        a gradient whose square is not finite. So a step that is rejected copies no matrix.
        """

    def probe(self, u: Array, data: Array, frame: Any, until: Array | None) -> tuple[Array, Array]:
        """Return how far the residuals of an expansion have moved at `u`; and the terms there."""

    def shuffled(self, data: Array, frame: Any) -> Array:
        """Return the terms of an expansion, were each observable's data in a random order."""


class HmcStructure(Protocol):
    """What Hamiltonian trajectories can use of a problem's structure. See `geometry.py`."""

    inner: np.ndarray  # (dim,): which free values are weights inside a network
    pivots: np.ndarray  # where the networks' output biases are
    block_width: int  # how many chains' exact densities are found in one call

    def spread(self, function: Callable[[Any], Any], blocks: Any) -> list[Any]:
        """Return `function` of each block of chains, from as many threads as are spare."""

    def reference_inputs(self, points: np.ndarray) -> np.ndarray:
        """Return typical inputs of the networks (point, input), under some free vectors."""

    def features(self, u: Array, reference_inputs: Array) -> Array:
        """Return the networks' raw outputs at the reference inputs, flat, with pivots at 0."""

    def cheap_gradient(self) -> Any:
        """Return the cheap gradient's kernel, or the reason why there is none."""

    def log_likelihood(self, arguments: Array) -> Array:
        """Return the log-likelihood from the arguments (row, argument) of each distribution."""


class Run(NamedTuple):
    """Work that can stop and resume. Its state is a tree of arrays.

    How the steps are divided between calls of `advance` changes no bit of the result.
    """

    initial: Any
    advance: Callable[[Any, int], Any]  # by at most this many steps
    progress: Callable[[Any], float]  # exactly 1 when done; more if the state has gone further
    # `advance` does fewer steps than it is asked for only where this changes, or at the end.
    phase: Callable[[Any], Any] = lambda _: 0
    # For chains whose first draws are a result already: how many a state has, negative in warm-up.
    draws: Callable[[Any], int] | None = None

    def finish(self) -> Any:
        state = self.initial
        while self.progress(state) < 1:
            state = self.advance(state, 10**6)
        return state


class Chain(NamedTuple):
    """What one chain of a sampler is given besides the target."""

    seed: int
    points: np.ndarray  # good places to start, one per row
    ranks: "Ranks"


class Ranks(Protocol):
    """The processes that share one run."""

    rank: int
    size: int

    def allgather(self, item: Any) -> list[Any]: ...


# One chain's part of a store: "group/variable" -> (dimensions, values).
Result = dict[str, tuple[tuple[str, ...], np.ndarray]]


def prior_widths(quantiles: Callable[[np.ndarray], np.ndarray], dim: int) -> np.ndarray:
    """Return half the width of the central 68% of each coordinate's prior."""
    low, high = quantiles(np.repeat([[0.1587], [0.8413]], dim, axis=1))
    return np.asarray((high - low) / 2)


def choose(condition: Array, yes: Any, no: Any) -> Any:
    """Return the tree `yes` if `condition` holds, and otherwise `no`."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), yes, no)


def to_numpy(tree: Any) -> Any:
    """Return the tree with NumPy arrays.

    For small ones, `jax.device_get` is several times slower.
    """
    return jax.tree.map(np.asarray, tree)

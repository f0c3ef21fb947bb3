"""A problem's likelihood to second order, as `inference.target.Scoring` describes it.

The *arguments* are those of each row's distribution, as an array `[argument, row]`. The curvature
is their Jacobian, squared under the information that each row has about its own. Under an error
that persists, they are those of each row given the earlier ones, so the same holds.
"""

import functools
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from udeuq.data.observations import Observations
from udeuq.engines.forward.engine import Forward, forward_engine, has_sensitivities
from udeuq.engines.forward.normal import PackedEquations
from udeuq.engines.system import System
from udeuq.engines.timeline import OK, Engine
from udeuq.inference.optimise.normal import NormalEquations, Sparsity, whiten
from udeuq.inference.target import Expansion, Incumbent, prior_widths
from udeuq.model.families import FAMILIES
from udeuq.model.prior import marginal_quantiles
from udeuq.model.symbolic import Model
from udeuq.problem.correlated.filter import conditioned, one_step_arguments
from udeuq.problem.likelihood import observed_arguments, terms_from_arguments
from udeuq.runtime.streams import stream

NUDGE = 1e-4  # for differences, in the prior's standard deviations


def count_tangents(model: Model) -> int:
    """Return the columns that a Jacobian needs, in which all subjects share one for a parameter."""
    return model.dim - sum(x.size - 1 for x in model.subjects.variations.values())


def dense_unknowns(system: System) -> int:
    """Return the size of the dense part of the normal equations."""
    return count_tangents(system.model) if has_sensitivities(system.engine) else system.model.dim


class ProblemScoring:
    """Given the `places` of a vector's entries in the model's, subjects share their tangents."""

    def __init__(
        self, system: System, rows: Observations, places: np.ndarray | None = None
    ) -> None:
        self.places = places
        self.system, self.rows, self.model = system, rows, system.model
        families = enumerate(FAMILIES[x.family] for x in self.model.observables.values())
        self.families = {i: x for i, x in families if i in rows.observable}
        self.width = max((len(x.arguments) for x in self.families.values()), default=0)
        inputs = [x for term in self.model.terms.values() for site in term.sites for x in site]
        self.follows_time = bool(inputs) and not any("state" in x.uses for x in inputs)
        self.is_native = system.engine.takes_doses and system.engine.solver.engine != "cuda"

    def biases(self, of_time: bool) -> np.ndarray:
        places = np.arange(self.model.dim)
        for name, network in self.model.networks.items():
            first, (_, n_in, n_out) = self.model.weight_slices[name].start, network.layers[0]
            if min(network.frozen, default=network.length) >= (n_in + 1) * n_out:
                wanted = [of_time or "state" in x.uses for x in network.inputs]
                wanted += [False] * (n_in - len(wanted))
                weights = np.flatnonzero(np.tile(wanted, n_out))
                places[first + weights] = first + n_in * n_out + weights // n_in
        return places

    @functools.cached_property
    def forward(self) -> Forward | None:
        return forward_engine(self.system.engine)

    @functools.cached_property
    def sparsity(self) -> Sparsity:
        model, dim = self.model, len(self.widths)
        position = {} if self.places is None else {x: i for i, x in enumerate(self.places)}
        spans = [range(model.dim)[model.weight_slices[x]] for x in model.subjects.variations]
        columns = [[position[x] for x in span] for span in spans if span[0] in position]
        own = np.array(columns, int).T if columns else np.zeros((1, 0), int)
        subjects = self.rows.condition * bool(columns)
        return Sparsity(dim, np.setdiff1d(np.arange(dim), own), own, subjects)

    @functools.cached_property
    def equations(self) -> NormalEquations:
        if self.forward:
            return PackedEquations(self.sparsity, self.forward.library)
        return NormalEquations(self.sparsity)

    @property
    def unknowns(self) -> int:
        return dense_unknowns(self.system)

    @functools.cached_property
    def widths(self) -> np.ndarray:
        return prior_widths(partial(marginal_quantiles, self.model), self.model.dim)

    def blank(self) -> Expansion:
        arguments = jnp.zeros((self.width, len(self.rows)))
        jacobian, roots = (
            jnp.zeros((n, *arguments.shape)) for n in (len(self.sparsity.tangents), self.width)
        )
        shapes = jax.eval_shape(self.equations.square, jacobian, roots, arguments)
        slopes, curvature, gradient = (jnp.zeros(x.shape) for x in shapes)
        terms = jnp.zeros(len(self.rows))
        return Expansion(terms, jnp.int32(OK), gradient, curvature, slopes, (arguments, roots))

    def expand(
        self,
        u: Array,
        data: Array,
        counted: Array,
        until: Array | None,
        incumbent: Incumbent | None = None,
    ) -> Expansion:
        linearise = self._by_sensitivities if self.forward else self._by_differences
        arguments, status, square = linearise(u, data, until)

        def nll(x: Array) -> tuple[Array, Array]:
            terms = self._terms(x, status, data)
            return -terms.sum(), terms

        scores, terms = jax.grad(nll, has_aux=True)(arguments)
        # A row that does not count may be undefined.
        scores = jnp.where(counted[None], jnp.where(status == OK, scores, jnp.nan), 0)
        roots = jnp.where(counted[None, None], self._roots(arguments, data, terms), 0)
        old: tuple[Array, ...] = ()
        if incumbent and self.forward:
            wins = -jnp.where(counted, terms, 0).sum() < incumbent.ceiling
            scores = jnp.where(wins, scores, jnp.nan)
            old = incumbent.expansion.slopes, incumbent.expansion.curvature
        slopes, curvature, gradient = square(roots, scores, old)
        new = Expansion(terms, status, gradient, curvature, slopes, (arguments, roots))
        return incumbent.against(new, counted) if incumbent and not old else new

    def probe(self, u: Array, data: Array, frame: Any, until: Array | None) -> tuple[Array, Array]:
        before, roots = frame
        arguments, status = self._arguments(self.system.engine, data, until, u)
        return whiten(roots, arguments - before), self._terms(arguments, status, data)

    def shuffled(self, data: Array, frame: Any) -> Array:
        order = np.lexsort([stream("shuffle").random(len(self.rows)), self.rows.observable])
        return self._terms(frame[0], jnp.int32(OK), data[order])

    def residuals(self, data: Array, frame: Any) -> Array:
        """Return the residuals of an expansion: its `slopes` times these is its gradient."""
        arguments, roots = frame
        scores = jax.grad(lambda x: -self._terms(x, jnp.int32(OK), data).sum())(arguments)
        # A row's arguments may differ in size by many orders.
        sizes = jnp.linalg.norm(roots, axis=0) + 1e-300
        inverses = jnp.linalg.pinv((roots / sizes[None]).transpose(2, 1, 0))
        return jnp.einsum("nra,an->rn", inverses, scores / sizes).ravel()

    def _by_sensitivities(
        self, u: Array, data: Array, until: Array | None
    ) -> tuple[Array, Array, Callable]:
        """Return the arguments, the status, and `NormalEquations.square` of their Jacobian."""
        assert self.forward
        read = partial(self._arguments, self.forward.engine, data, until)
        push = jax.vmap(lambda x: jax.jvp(read, (u,), (x,), has_aux=True), out_axes=(None, 0, None))
        arguments, jacobian, status = push(self.sparsity.tangents)
        return arguments, status, partial(self.equations.square, jacobian)

    def _by_differences(
        self, u: Array, data: Array, until: Array | None
    ) -> tuple[Array, Array, Callable]:
        """Return the same by differences, which suit the curvature. The gradient is still exact."""
        read = partial(self._arguments, self.system.engine, data, until)
        arguments, pull_back, status = jax.vjp(read, u, has_aux=True)
        steps = NUDGE * jnp.minimum(self.widths, jnp.maximum(jnp.abs(u), 1))
        moved, _ = jax.vmap(read)(u[None] + self.sparsity.tangents * steps[None])
        _, shared, own, subjects = self.sparsity
        sizes = [jnp.repeat(steps[shared, None], len(subjects), axis=1), steps[own[subjects].T]]
        jacobian = (moved - arguments[None]) / jnp.concatenate(sizes)[:, None]

        def square(roots: Array, scores: Array, _: Any) -> tuple[Array, ...]:
            finite = jnp.where(jnp.isfinite(jacobian), jacobian, 0)
            return *self.equations.square(finite, roots, scores)[:2], pull_back(scores)[0]

        return arguments, status, square

    def _arguments(
        self, engine: Engine, data: Array, until: Array | None, u: Array
    ) -> tuple[Array, Array]:
        system = replace(self.system, engine=replace(engine, until=until))
        arguments, status = observed_arguments(system, self.rows, system.values(u))
        arguments = conditioned(one_step_arguments, self.model, self.rows, arguments, data)
        padded = [[*x, *[jnp.zeros(len(x[0]))] * (self.width - len(x))] for x in arguments.values()]
        return jnp.stack([jnp.concatenate(x) for x in zip(*padded, strict=True)]), status

    def _split(self, arguments: Array) -> dict[int, list[Array]]:
        rows = self.rows.rows
        return {i: list(arguments[: len(x.arguments), rows(i)]) for i, x in self.families.items()}

    def _terms(self, arguments: Array, status: Array, data: Array) -> Array:
        split = self._split(arguments)
        return terms_from_arguments(self.model, self.rows, split, status, data, singly=True)

    def _roots(self, arguments: Array, data: Array, terms: Array) -> Array:
        """Return the square roots `[residual, argument, row]` of each family's `curvature`."""
        censored, parts = self.rows.censoring != 0, []
        values = jnp.where(censored, self.rows.value, data)
        for i, args in self._split(arguments).items():
            y = values[self.rows.rows(i)]
            curvature = self.families[i].curvature(y, *args)
            root = jnp.array(
                [[jnp.broadcast_to(x, y.shape) for x in row] for row in curvature], float
            )
            parts.append(jnp.pad(root, [*((0, self.width - n) for n in root.shape[:2]), (0, 0)]))
        # A limit informs as a value does when the prediction is far on its wrong side.
        share = jnp.where(censored, jnp.sqrt(jnp.abs(jnp.expm1(terms))), 1)
        return jnp.concatenate(parts, axis=-1) * share[None, None]

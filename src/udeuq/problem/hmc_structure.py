"""A problem's networks and its cheap gradient, as `HmcStructure` describes them."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from udeuq.data.observations import Observations
from udeuq.data.queries import Query
from udeuq.engines.compiler.build import BuildError
from udeuq.engines.system import System
from udeuq.inference.blocks import WIDTH
from udeuq.inference.compiling import shared, shared_jit
from udeuq.inference.geometry import MAX_BLOCK, REFERENCE_INPUTS
from udeuq.model.evaluate import evaluate
from udeuq.model.families import FAMILIES
from udeuq.model.pivots import find_features
from udeuq.problem.likelihood import terms_from_arguments
from udeuq.runtime.threads import spread

FEWEST_SOLVES = 128  # in a block of chains, so that they repay a call and a thread


class ProblemStructure:
    """A problem's `inference.target.HmcStructure`, which describes each member."""

    def __init__(self, system: System, rows: Observations) -> None:
        self.system, self.rows, self.model = system, rows, system.model
        self.inner, self._features = np.zeros(self.model.dim, bool), find_features(self.model)
        for name, network in self.model.networks.items():
            self.inner[self.model.weight_slices[name]] = not network.frozen
        self.pivots = np.array(self._features.pivots, int)
        self.inner[self.pivots] = False
        for name, term in self.model.terms.items():
            stop = self.model.weight_slices[name].stop
            self.inner[stop - term.unseen : stop] = True
        if np.count_nonzero(~self.inner) > MAX_BLOCK:  # the population's parameters keep the matrix
            for name in self.model.subjects.variations:
                self.inner[self.model.weight_slices[name]] = True
        self.cheap_gradient = shared(self._cheap_gradient)
        # XLA may round differently for another width, so the cores have no say in it.
        solves = len(np.unique(rows.condition))
        self.block_width = next((x for x in (2, 4, 8) if x * solves >= FEWEST_SOLVES), WIDTH)

    def spread(self, function: Callable[[Any], Any], blocks: Any) -> list[Any]:
        return spread(function, blocks)

    def reference_inputs(self, points: np.ndarray) -> np.ndarray:
        """Return the terms' median inputs, at rows spread evenly over the times and conditions."""
        inputs = np.nan_to_num(np.stack(self._inputs(points), axis=-1))
        return np.asarray(np.median(inputs, axis=0))

    def features(self, u: Array, reference_inputs: Array) -> Array:
        values = self.system.values(u.at[self.pivots].set(0))
        known = dict(zip(self._features.leaves, reference_inputs.T, strict=True))
        return jnp.stack(evaluate(self.model, self._features.roots, values, known), axis=1).ravel()

    def log_likelihood(self, arguments: Array) -> Array:
        by_observable = {
            i: list(arguments[self.rows.rows(i)].T[: len(FAMILIES[x.family].arguments)])
            for i, x in enumerate(self.model.observables.values())
            if i in self.rows.observable
        }
        return terms_from_arguments(self.model, self.rows, by_observable, jnp.int32(0)).sum()

    @functools.cached_property
    def _inputs(self) -> Any:
        moments = np.unique([self.rows.condition, self.rows.time], axis=1)
        conditions, times = moments[
            :, np.linspace(0, moments.shape[1] - 1, REFERENCE_INPUTS).round().astype(int)
        ]
        roots = self._features.anchored
        query = Query(roots, times, conditions.astype(int), np.zeros(REFERENCE_INPUTS, int), {})
        answer = jax.vmap(lambda u: self.system.answer(self.system.values(u), [query])[0][0])
        return shared_jit(answer, fast_compile=True, calls=10)

    def _cheap_gradient(self) -> Any:
        from udeuq.engines.cheap.kernel import CheapGradient
        from udeuq.engines.compiler.tracing import UnsupportedError

        try:
            return CheapGradient(self.system, self.rows)
        except (UnsupportedError, BuildError) as reason:
            return str(reason)

"""A model with its engine: what it predicts for a free vector, before any data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array

from udeuq.engines.choose import Engine
from udeuq.model.evaluate import Values, bind_states, evaluate
from udeuq.model.graph import Node, node
from udeuq.model.symbolic import Model

# When to evaluate some expressions, and where the window of each `increment` in them then starts.
Query = tuple[Sequence[Node], np.ndarray, Mapping[Node, np.ndarray]]


@dataclass(frozen=True)
class System:
    model: Model
    engine: Engine

    def values(self, u: Array, overrides: Mapping[str, float] | None = None) -> Values:
        model = self.model
        free = {node("parameter", label=name): u[i] for i, name in enumerate(model.parameters)}
        maps = [model.parameters[leaf.label].transform.constrain(leaf) for leaf in free]
        natural = evaluate(model, maps, Values({}, {}, {}), free)
        return Values(
            {name: (overrides or {}).get(name, x) for name, x in model.constants.items()},
            dict(zip(model.parameters, natural, strict=True)),
            {name: u[where] for name, where in model.weight_slices.items()},
        )

    def answer(
        self, values: Values, queries: Sequence[Query], overrides: Mapping[str, float] | None = None
    ) -> tuple[list[list[Array]], Array]:
        """Each query's expressions at its times, from one solve; and that solve's status."""
        model, overrides = self.model, overrides or {}
        own = zip(model.initial, evaluate(model, model.initial.values(), values), strict=True)
        initial = jnp.stack([jnp.asarray(overrides.get(name, x), float) for name, x in own])
        needed = [x for _, times, windows in queries for x in (times, *windows.values())]
        stops = np.unique(np.nan_to_num(np.concatenate(needed)))
        states, status = self.engine.solve(values, initial, stops)

        def at(times: np.ndarray) -> dict[Node, Array]:
            rows = np.searchsorted(stops, np.nan_to_num(times))
            return bind_states(
                model, times, states if np.array_equal(stops, times) else states[rows]
            )

        answers = []
        for roots, times, windows in queries:
            known = at(times)
            for increment, starts in windows.items():
                (now,) = evaluate(model, increment.args[:1], values, known)
                (then,) = evaluate(model, increment.args[:1], values, at(starts))
                known[increment] = jnp.where(np.isnan(starts), jnp.nan, now - then)
            found = evaluate(model, roots, values, known)
            answers.append([jnp.broadcast_to(x, times.shape) for x in found])
        return answers, status

"""A model with its engine and conditions: what it predicts for a free vector."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from udeuq.data.merging import merge_queries
from udeuq.data.observations import Observations
from udeuq.data.queries import Lagged, Query, lagged_queries, with_windows
from udeuq.engines.choose import choose_engine
from udeuq.engines.localising import Local, localise, localise_all
from udeuq.engines.schedule import join_segments, levels_at, make_schedule, stack_schedules
from udeuq.engines.timeline import OK, Engine
from udeuq.model.conditions import Condition
from udeuq.model.evaluate import Values, bind_states, evaluate
from udeuq.model.graph import Node, node
from udeuq.model.reporting.weighing import convolve
from udeuq.model.symbolic import Model

MANY_STATES = 64


@dataclass(frozen=True)
class System:
    """A model that can be solved. `values` reads a free vector, and `answer` solves with it."""

    model: Model
    engine: Engine
    # The model's own, with their covariates; and after those, any that are only predicted.
    conditions: Mapping[str, Condition]

    def values(self, u: Array) -> Values:
        """Return the natural values of the free vector `u[dim]`."""
        model = self.model
        free = {node("parameter", label=name): u[i] for i, name in enumerate(model.parameters)}
        transforms = {leaf: model.parameters[leaf.label].transform for leaf in free}
        # A unit that comes from the data is an argument of the program, so no graph can hold it.
        scaled = {k: free[k] * x.unit for k, x in transforms.items() if isinstance(x.unit, Array)}
        maps = [k if k in scaled else x.constrain(k) for k, x in transforms.items()]
        natural = evaluate(model, maps, Values({}, {}, {}), free | scaled)
        return Values(
            model.constants,
            dict(zip(model.parameters, natural, strict=True)),
            {name: model.terms[name].expand(u[at]) for name, at in model.weight_slices.items()},
        )

    # A model with process noise overrides these four. See `particles/system.py`.
    def given(self, rows: Observations) -> Self:
        """Return the system for other values of its rows."""
        return self

    def unconditioned(self) -> Self:
        """Return the system as it is before any data are seen."""
        return self

    def in_replicate(self, values: Values, number: Any, data: Any = None) -> Values:
        """Return the values for one of many simulated data sets. The arguments may be traced."""
        return values

    def changed(self, model: Model) -> "System":
        """Return the system of a changed model, on the same engine."""
        solver = self.engine.solver.model_copy(update={"engine": self.engine.name})
        return System(model, choose_engine(model, solver), model.conditions)

    def localise(self, values: Values, overrides: Mapping[str, Node]) -> Values:
        """Return the values in force under some overrides."""
        return localise(self.model, values, overrides)

    def by_condition(self, values: Values, roots: Sequence[Node]) -> list[Array]:
        """Return each expression that is constant in time, as an array `[condition]`."""
        local = localise_all(self.model, values, [x.overrides for x in self.conditions.values()])
        return jax.vmap(
            lambda differences: evaluate(self.model, roots, local.overlaid(differences)),
            axis_size=len(self.conditions),
        )(local.differences)

    def answer(self, values: Values, queries: Sequence[Query]) -> tuple[list[list[Array]], Array]:
        """Return each query's expressions at its rows, and the status of the solves."""
        queries = [with_windows(self.model, x) for x in queries]
        merged, answers = merge_queries(queries), dict[int, list[Array]]()
        replies, status = self._answer(values, [query for query, _ in merged])
        for (_, members), reply in zip(merged, replies, strict=True):
            cuts = np.cumsum([len(queries[i].times) for i in members])[:-1]
            pieces = [jnp.split(x, cuts) for x in reply]
            answers |= {i: [x[k] for x in pieces] for k, i in enumerate(members)}
        return [answers[i] for i in range(len(queries))], status

    def _answer(self, values: Values, queries: Sequence[Query]) -> tuple[list[list[Array]], Array]:
        model, lagged = self.model, [lagged_queries(x) for x in queries]
        every = [*queries, *(x.source for each in lagged for x in each.values())]
        asked = [(x.conditions, t) for x in every for t in (x.times, *x.windows.values())]
        all_conditions, all_times = (
            np.nan_to_num(np.concatenate(x)) for x in zip(*asked, strict=True)
        )
        used = np.unique(all_conditions)
        listed = list(self.conditions.values())
        conditions = [listed[i] for i in used]
        times = [np.unique(all_times[all_conditions == i]) for i in used]
        local = localise_all(model, values, [condition.overrides for condition in conditions])
        states, places, status = self._solve(values, used, local, times)
        many = sum(len(x.roots) for x in queries) >= max(len(model.initial), MANY_STATES)

        def at(rows: np.ndarray, when: np.ndarray, variants: np.ndarray) -> dict[Node, Any]:
            when, where = np.nan_to_num(when), np.zeros(len(when), int)
            inputs = {leaf: np.zeros(len(when)) for leaf in model.inputs.values()}
            for i, condition in enumerate(conditions):
                mine = rows == i
                where[mine] = places[i][np.searchsorted(times[i], when[mine])]
                for name, leaf in model.inputs.items():
                    inputs[leaf][mine] = condition.covariates[name].at(when[mine], variants[mine])
            if many:  # one gather compiles far sooner than one for each state
                return bind_states(model, when, states[where]) | inputs
            return bind_states(model, when, states, where) | inputs

        def reply(query: Query, delays: Mapping[Node, Lagged]) -> list[Array]:
            rows = np.searchsorted(used, query.conditions)
            varying = jax.tree.map(lambda x, rows=rows: x[rows], local.differences)
            current = self._with_variants(local.overlaid(varying), query.variants)
            known = at(rows, query.times, query.variants)
            for increment, starts in query.windows.items():
                (now,) = evaluate(model, increment.args[:1], current, known)
                before = at(rows, starts, query.variants)
                (then,) = evaluate(model, increment.args[:1], current, before)
                known[increment] = jnp.where(np.isnan(starts), jnp.nan, now - then)
            for each, (source, lags, early) in delays.items():
                args = evaluate(model, each.args[1:], current, known)
                known[each] = convolve(each, reply(source, {})[0][lags], early, *args)
            results = evaluate(model, query.roots, current, known)
            return [jnp.broadcast_to(x, query.times.shape) for x in results]

        return list(map(reply, queries, lagged)), status

    def _solve(
        self,
        values: Values,
        used: np.ndarray,
        local: Local,
        times: list[np.ndarray],
    ) -> tuple[Array, list[np.ndarray], Array]:
        """Return all states as rows, the rows of each condition's times, and the status."""
        every = list(self.conditions.values())
        conditions = [every[i] for i in used]
        plans = [
            make_schedule(self.model, self.engine.dynamics, condition, constants, when)
            for condition, constants, when in zip(conditions, local.constants, times, strict=True)
        ]
        solve = self.engine.solve
        if self.engine.takes_doses and any(len(schedule.stops) > 1 for schedule, _, _ in plans):
            plans, solve = [join_segments(*x) for x in plans], self.engine.solve_joined
        schedules = stack_schedules([schedule for schedule, _, _ in plans])
        initial, settling = self._initial_states(values, conditions, local)
        states, status = _over_conditions(solve, local, initial, schedules)
        places = [
            np.ravel_multi_index((i, segments, stops), states.shape[:3])
            for i, (_, segments, stops) in enumerate(plans)
        ]
        status = jnp.where(settling == OK, status.max(), settling)
        return states.reshape(-1, states.shape[-1]), places, status

    def _initial_states(
        self, values: Values, conditions: list[Condition], local: Local
    ) -> tuple[Array, Array]:
        model, states = self.model, local.initial
        resting = {i: c.equilibrium for i, c in enumerate(conditions) if c.equilibrium is not None}
        if not resting:
            return states, jnp.int32(OK)
        before = localise_all(model, values, list(resting.values()))
        levels = [
            levels_at(self.engine.dynamics, conditions[i], x, np.zeros(1), running=False)
            for i, x in zip(resting, before.constants, strict=True)
        ]
        steady, status = _over_conditions(
            self.engine.settle, before, before.initial, np.concatenate(levels)
        )
        rows = np.array(list(resting))
        reset = np.array(
            [[name in conditions[i].overrides for name in model.initial] for i in rows]
        )
        return states.at[rows].set(jnp.where(reset, states[rows], steady)), status.max()

    def _with_variants(self, values: Values, variants: np.ndarray) -> Values:
        model, parameters = self.model, dict(values.parameters)
        present, rows = np.unique(variants, return_inverse=True)
        chosen = [model.variant(i) for i in present]
        for name in dict.fromkeys(name for variant in chosen for name in variant):
            roots = [variant.get(name, node("parameter", label=name)) for variant in chosen]
            options = [jnp.broadcast_to(x, rows.shape) for x in evaluate(model, roots, values)]
            parameters[name] = jnp.stack(options)[rows, np.arange(len(rows))]
        return values._replace(parameters=parameters)


def _over_conditions(function: Callable[..., Any], local: Local, *stacked: Any) -> Any:
    """Return an engine's `function` of each condition, as one batch that fills its lanes."""
    if len(local.constants) == 1:
        result = function(local.first, *jax.tree.map(lambda x: x[0], stacked))
        return jax.tree.map(lambda x: x[None], result)
    each = jax.vmap(lambda differences, *rest: function(local.overlaid(differences), *rest))
    return each(local.differences, *stacked)

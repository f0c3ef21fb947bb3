"""Solving one condition through its switches and events. Every engine shares this."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from udeuq.config.settings import Solver
from udeuq.engines.jumps import Jumps, Segments, in_time_order, only_adds
from udeuq.engines.periodic import steady_states
from udeuq.engines.schedule import NO_EVENT, Schedule
from udeuq.model.evaluate import Values, bind_states, evaluate, evaluate_vector
from udeuq.model.graph import COMPARISONS, TIME, ordered
from udeuq.model.switches import Dynamics
from udeuq.model.symbolic import Model

OK, TOO_MANY_STEPS, DIVERGED, NO_STEADY_STATE, CHATTERING = 0, 1, 2, 5, 6
# A steady state is the state at the last of these times, if it has not moved since the one before.
SETTLING_TIMES = np.array([0, 1e-3, 1, 1e3, 1e6, 5e8, 1e9])

FIRST_STEP = 1e-3  # as a share of the span. Also in `compiler/control.h`.

# (values, initial state, sorted stops, modes[stop, mode], longest step) -> (states[stop, state],
# status). The first stop is the start, and a row of modes holds up to its stop. States are NaN from
# a failure on. The result need only be differentiable in those stops at which the modes change.
# If the dynamics have `located` jumps, the states are followed by their memory.
# The native engine may also be given doses[stop, 1 + state]: whether anything is added to the
# states just after that stop, and what. The last stop has none.
Integrate = Callable[..., tuple[Array, Array]]


def hold(_: Any, initial: Array, stops: Array, *__: Any) -> tuple[Array, Array]:
    """Return the states at the stops, as the `Integrate` of a model that only its events move."""
    return jnp.broadcast_to(initial, (len(stops), len(initial))), jnp.int32(OK)


def is_forced(model: Model) -> bool:
    """Return whether a rate is a formula of t, so that a switch may set off a pulse."""
    opaque = ("network", "floor", *COMPARISONS)
    learned = {x for term in model.terms.values() if term.follows_data for x in term.uses}
    return TIME in ordered(model.equations.values(), stop=lambda x: x.op in opaque or x in learned)


@dataclass(frozen=True)
class Engine:
    """A model's `Integrate`, and the events and steady states that JAX handles around it."""

    name: str
    model: Model
    dynamics: Dynamics
    solver: Solver
    integrate: Integrate
    fallback: str = ""  # why `auto` did not get the native engine
    until: Any = None  # if given, solves stop there, and later states are the same

    def solve(self, values: Values, initial: Array, schedule: Schedule) -> tuple[Array, Array]:
        """Return the states by segment and stop, and the status."""
        states, status = self._solve(values, self.with_memory(initial), schedule)
        return states[..., : len(initial)], status

    @property
    def takes_doses(self) -> bool:
        """Whether the solver itself can fire all events, so that `solve_joined` serves."""
        return (
            self.name == "native"
            and not self.dynamics.located
            and all(only_adds(x) for x in self.model.events)
        )

    def solve_joined(
        self, values: Values, initial: Array, schedule: Schedule
    ) -> tuple[Array, Array]:
        """Return what `solve` does, for a schedule from `join_segments`, in one call."""
        events = Segments(*schedule[:5], shift=None, steady=None)
        added = jax.vmap(Jumps(self.model, values).assign, (None, 0))(
            jnp.zeros(len(initial)), events
        )
        stops, fires = schedule.stops[:, 0], schedule.events != NO_EVENT
        fires = fires if self.until is None else fires & (stops <= self.until)
        doses = jnp.concatenate([jnp.asarray(fires, float)[:, None], added], axis=1)
        states, status = self._segment(values, initial, stops, schedule.levels[:, 0], doses)
        return states[:, None], status

    def with_memory(self, initial: Array) -> Array:
        """Return the states, followed by the initial memory of any surfaces."""
        located = self.dynamics.located
        return jnp.concatenate([initial, np.array(located.memory)]) if located else initial

    def _solve(self, values: Values, initial: Array, schedule: Schedule) -> tuple[Array, Array]:
        if len(schedule.stops) == 1:
            states, status = self._segment(values, initial, schedule.stops[0], schedule.levels[0])
            return states[None], status

        jumps = Jumps(self.model, values)
        segments = Segments(*schedule[:5], shift=None, steady=None)
        settling = jnp.int32(OK)
        if schedule.cycles.size:
            steady, settled = steady_states(self, values, schedule)
            segments = segments._replace(steady=steady)
            settling = jnp.where(settled, OK, NO_STEADY_STATE).astype(jnp.int32)
        if not any(x.moves for x in self.model.events):
            states, status = self.run(jumps, initial, segments)
            return states, jnp.where(settling == OK, status, settling)
        segments, ranks, valid = in_time_order(jumps, segments, schedule.cancelled)
        states, status = self.run(jumps, jnp.where(valid, initial, jnp.nan), segments)
        return states[ranks, :1], jnp.where(settling == OK, status, settling)

    def run(self, jumps: Jumps, initial: Array, segments: Segments) -> tuple[Array, Array]:
        """Return the states by segment and stop, and the status."""
        values, size = jumps.values, len(self.model.initial)

        def drift(y: Array, segment: Segments) -> Array:
            """Return how far the states move during the shift, which is zero but has a gradient."""
            time = segment.stops[0]
            modes = self._modes_at(values, time, segment.levels[0])
            known = bind_states(self.model, time, y)
            known |= {mode: modes[i] for i, mode in enumerate(self.dynamics.modes)}
            rates = evaluate_vector(self.model, self.dynamics.rates, values, known)
            return jnp.nan_to_num(jax.lax.stop_gradient(rates)) * segment.shift

        def next_segment(carry: tuple[Array, Array], segment: Segments) -> Any:
            y, memory = carry[0][:size], carry[0][size:]
            if segment.shift is None:
                y = jumps.fire(y, segment)
            else:
                y = jumps.fire(y + drift(y, segment), segment)
                y -= drift(y, segment)
            y = jnp.concatenate([y, memory])
            states, status = self._segment(values, y, segment.stops, segment.levels)
            return (states[-1], jnp.where(carry[1] == OK, status, carry[1])), states

        (_, status), states = jax.lax.scan(next_segment, (initial, jnp.int32(OK)), segments)
        return states, status

    def settle(self, values: Values, initial: Array, levels: Array) -> tuple[Array, Array]:
        """Return the steady state, with everything that depends on time held as it is at t = 0."""
        modes = self._modes_at(values, 0, levels)
        modes = jnp.tile(modes if modes.size else jnp.zeros(1), (len(SETTLING_TIMES), 1))
        start, stops = self.with_memory(initial), jnp.asarray(SETTLING_TIMES)
        states, status = self.integrate(values, start, stops, modes, np.inf)
        states = states[:, : len(initial)]
        allowed = 100 * (self.solver.absolute + self.solver.rtol * jnp.abs(states[-1]))
        settled = (status == OK) & (jnp.abs(states[-1] - states[-2]) <= allowed).all()
        failure = jnp.where(status == CHATTERING, CHATTERING, NO_STEADY_STATE)
        status = jnp.where(settled, OK, failure).astype(jnp.int32)
        return jnp.where(settled, states[-1], jnp.nan), status

    def _modes_at(self, values: Values, time: Any, levels: Array) -> Array:
        passed = [x <= time for x in evaluate(self.model, self.dynamics.switches, values)]
        return jnp.concatenate([jnp.array(passed, float), levels])

    def _segment(
        self, values: Values, y: Array, fixed: Any, levels: Any, *doses: Array
    ) -> tuple[Array, Array]:
        """Return the states at the `fixed` stops, solving with the switches as further stops."""
        fixed, levels = jnp.asarray(fixed), jnp.asarray(levels)
        fixed = fixed if self.until is None else jnp.minimum(fixed, self.until)
        longest = self.solver.max_step or np.inf
        if not self.dynamics.switches:
            modes = levels if levels.size else jnp.zeros((len(fixed), 1))
            return self.integrate(values, y, fixed, modes, longest, *doses)

        switches = jnp.stack(evaluate(self.model, self.dynamics.switches, values))
        inside = (switches > fixed[0]) & (switches < fixed[-1])
        stops = jnp.concatenate([fixed, jnp.where(inside, switches, fixed[0])])
        order = jnp.argsort(stops, stable=True)
        rank = jnp.argsort(order)
        # By rank and not by time, so that a switch on top of another stop keeps its gradient.
        passed = jnp.arange(len(stops))[:, None] > rank[None, len(fixed) :]
        passed = jnp.where(inside[None], passed, (switches <= fixed[0])[None])
        is_fixed = order < len(fixed)
        held = levels[jnp.minimum(jnp.cumsum(is_fixed) - is_fixed, len(fixed) - 1)]
        modes = jnp.concatenate([passed.astype(float), held], axis=1)
        doses = tuple(jnp.pad(x, ((0, len(switches)), (0, 0)))[order] for x in doses)
        states, status = self.integrate(values, y, stops[order], modes, longest, *doses)
        return states[rank[: len(fixed)]], status

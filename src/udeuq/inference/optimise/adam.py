"""A set number of Adam's steps, and then BFGS from where they end."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import optax
from jax import Array

from udeuq.inference.compiling import unless
from udeuq.inference.optimise.bfgs import Bfgs, BfgsState
from udeuq.inference.optimise.driver import Optimiser, StepInfo
from udeuq.inference.target import choose

# A failed solve is the slowest kind, so Adam may push against a region of them only so often.
MAX_FAILED_SOLVES = 100


class AdamState(NamedTuple):
    point: Array  # to evaluate next
    moments: Any
    failed_solves: Array
    bfgs: BfgsState  # in warm-up, its point is the last that could be evaluated


class AdamThenBfgs(Optimiser):
    """BFGS with Adam as its warm-up. After a failed solve, Adam retreats halfway."""

    def __init__(self, bfgs: Bfgs, steps: int, rate: float) -> None:
        self.bfgs, self.warm_up_steps, self.adam = bfgs, steps, optax.adam(rate)

    def init(self, point: Array, task: Any) -> AdamState:
        return AdamState(point, self.adam.init(point), jnp.int32(0), self.bfgs.init(point, task))

    def step(self, search: AdamState, task: Any, running: Array) -> tuple[AdamState, StepInfo]:
        return self.staged_step(search, task, running, jnp.array(False))

    def staged_step(
        self, search: AdamState, task: Any, running: Array, warming: Array
    ) -> tuple[AdamState, StepInfo]:
        # Both stages share one evaluation, so that the model is compiled once.
        point = jnp.where(warming, search.point, search.bfgs.trial)
        value, gradient, info = self.bfgs.evaluate(point, task, running)
        after = self._after_adam(search, gradient, info)
        search, info = choose(warming, after, (search, info))

        def judge(given: tuple[BfgsState, StepInfo]) -> tuple[BfgsState, StepInfo]:
            return self.bfgs.judge(given[0], value, gradient, given[1])

        state, info = unless(warming, judge, (search.bfgs, info))
        return search._replace(bfgs=state), info

    def _after_adam(
        self, search: AdamState, gradient: Array, info: StepInfo
    ) -> tuple[AdamState, StepInfo]:
        update, moments = self.adam.update(gradient, search.moments)
        onwards = (search.point + update, search.point, moments)
        back = ((search.point + search.bfgs.point) / 2, search.bfgs.point, search.moments)
        point, last_good, moments = choose(info.is_candidate, onwards, back)
        failures = search.failed_solves + ~info.is_candidate
        search = AdamState(point, moments, failures, search.bfgs._replace(point=last_good))
        return search, info._replace(gave_up=failures >= MAX_FAILED_SOLVES)

    def restart(self, searches: AdamState) -> AdamState:
        return searches._replace(bfgs=self.bfgs.restart(searches.bfgs))

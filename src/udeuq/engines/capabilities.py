"""What each engine supports, and the one check that refuses the rest. Imports no JAX."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from udeuq.errors import InputError
from udeuq.model import features as has
from udeuq.model.batches import LARGE
from udeuq.model.conditions import Condition
from udeuq.model.graph import ordered
from udeuq.model.switches import Dynamics, find_dynamics
from udeuq.model.symbolic import Model


@dataclass(frozen=True)
class Capabilities:
    """The features that an engine declares, and the largest model that it takes."""

    features: frozenset[str]
    max_states: float = math.inf
    max_free: float = math.inf
    max_operations: float = math.inf  # in the equations, on values that change during a solve

    def unsupported(
        self, model: Model, dynamics: Dynamics, conditions: Iterable[Condition] | None = None
    ) -> dict[str, str]:
        """Return what the model needs and the engine lacks, each with its cause in the model."""
        lacking = has.list_features(model, dynamics, conditions, other_than=self.features)
        varying = ordered(dynamics.rates, stop=lambda x: x.static)
        for noun, size, limit in (
            ("states", len(model.initial), self.max_states),
            ("free values", model.dim, self.max_free),
            (
                "operations",
                sum(bool(x.args) and not x.static for x in varying),
                self.max_operations,
            ),
        ):
            if size > limit:
                lacking[f"more than {limit:,} {noun}"] = f"the model has {size:,} {noun}"
        return lacking


# JAX handles these outside the solver, so they come with any engine that gives `Integrate`.
_AROUND_THE_SOLVER = frozenset(
    {
        has.TIMED_EVENTS,
        has.INPUTS,
        has.REPORTING_DELAYS,
        has.SUBJECTS,
        has.STEADY_STARTS,
        has.ESTIMATED_LAGS,
        has.FIXED_WEIGHTS,
        has.DEPENDENT_WEIGHTS,
        has.CORRELATED_ERRORS,
    }
)
_REVERSE_MODE = _AROUND_THE_SOLVER | {has.STEADY_DOSES, has.ESTIMATED_JUMPS}
_LOCATED = {has.LOCATED_EVENTS, has.LOCATED_JUMPS}

ENGINES = {
    "native": Capabilities(_REVERSE_MODE | _LOCATED),
    "diffrax": Capabilities(_REVERSE_MODE | _LOCATED),
    # A GPU sets memory aside for the arrays of every thread that it could run at once.
    "cuda": Capabilities(_REVERSE_MODE, max_states=64, max_free=2000, max_operations=LARGE),
}
# Their work grows with the square of the number of states.
FORWARD_SENSITIVITIES = Capabilities(_AROUND_THE_SOLVER, max_states=24)
# It steps over a located event, which is right only if the rates merely bend there.
CHEAP_GRADIENT = Capabilities(
    frozenset(
        {has.TIMED_EVENTS, has.INPUTS, has.REPORTING_DELAYS, has.SUBJECTS, has.LOCATED_EVENTS}
    )
    | {has.CORRELATED_ERRORS}  # only where Kalman's filter is exact, as `cheap/kernel.py` checks
)
PARTICLE_FILTER = Capabilities(
    frozenset({has.PROCESS_NOISE, has.TIMED_EVENTS, has.INPUTS, has.ESTIMATED_JUMPS})
    | {has.FIXED_WEIGHTS, has.DEPENDENT_WEIGHTS}
)


def require_filter_support(model: Model) -> None:
    """Raise `InputError` unless the particle filter takes a model that has process noise."""
    for feature, cause in PARTICLE_FILTER.unsupported(model, find_dynamics(model)).items():
        raise InputError(
            f"a model with process noise cannot have {feature} ({cause}). Remove one of the two."
        )


def require_support(engine: str, model: Model, dynamics: Dynamics) -> None:
    """Raise `InputError` unless the engine of this name can solve the model."""
    if not (lacking := ENGINES[engine].unsupported(model, dynamics)):
        return
    feature, cause = next(iter(lacking.items()))
    possible = any(not x.unsupported(model, dynamics) for x in ENGINES.values())
    remedy = "Set solver.engine to auto" if possible else "No engine does, so change the model"
    raise InputError(
        f"The {engine} engine cannot solve this model: it does not support {feature} ({cause}). "
        f"{remedy}."
    )

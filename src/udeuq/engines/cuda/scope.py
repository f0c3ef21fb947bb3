"""Which models the cuda engine takes, and which work. Imports no JAX."""

from udeuq.engines.native.codegen import generate
from udeuq.model.switches import find_dynamics
from udeuq.model.symbolic import Model

# A GPU sets memory aside for the arrays of every thread that it could run at once.
MOST_STATES, MOST_FREE = 64, 2000
FEWEST_CHAINS = 256  # of a group


def refusal(model: Model) -> str:
    """Why the model cannot run on a GPU; empty if it can."""
    if len(model.initial) > MOST_STATES or model.dim > MOST_FREE:
        return (
            f"a GPU's thread has room for {MOST_STATES} states and {MOST_FREE} free values, and "
            f"the model has {len(model.initial)} and {model.dim}"
        )
    if (dynamics := find_dynamics(model)).located:
        return "it does not locate a comparison that involves a state, or an event with `when`"
    if "scratch(" in generate(model, dynamics).source:
        return "the equations have too many operations for a GPU's thread"
    return ""


def is_small(model: Model) -> bool:
    """Whether most of a fit's numbers can stay in a thread's registers."""
    return model.dim <= 100 and len(model.initial) <= 8


def for_chains(engine: str, chains: int) -> bool:
    """Whether the trajectories of a group of so many chains are meant for the GPU."""
    return engine == "cuda" and chains >= FEWEST_CHAINS

"""How much work a method is, roughly, before any of it is done. Imports no JAX."""

from udeuq.stages.inputs import Inputs


def gradients(inputs: Inputs, method: str) -> float:
    settings = inputs.settings
    # With a network, trajectories run to their limit; without one they are short.
    hard = bool(inputs.model.networks)
    if method == "ensemble":
        recipe = settings.ensemble
        return recipe.starts * (recipe.adam.steps + 1.3 * recipe.bfgs.steps)
    if method == "nuts":
        nuts = settings.nuts
        return nuts.chains * (nuts.warmup + nuts.draws) * (2**nuts.max_tree_depth if hard else 20)
    if method == "tempering":
        ladder = settings.tempering
        moves = ladder.chains * ladder.temperatures * 1.125 * 2 ** (ladder.rounds + 1)
        return float(moves * (ladder.max_leapfrogs / 2 if hard else 10))
    return settings.vi.restarts * settings.vi.steps * settings.vi.samples

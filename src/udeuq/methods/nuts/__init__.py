"""The No-U-Turn sampler. Start with `sampler.py`; `section.py` has its warnings."""

from udeuq.methods.base import megabytes
from udeuq.methods.nuts.settings import Nuts
from udeuq.methods.sampler import Sampler
from udeuq.problem.inputs import Inputs
from udeuq.runtime.placement import Placement
from udeuq.runtime.work import Cost


class NutsMethod(Sampler):
    name, settings, markov = "nuts", Nuts, True
    numerics, section = f"{__name__}.sampler", f"{__name__}.section"

    def chains(self, settings: Nuts) -> list[str]:
        return [f"chain-{i}.draws-{settings.draws}" for i in range(settings.chains)]

    def most_shown(self, inputs: Inputs) -> int:
        return self.chosen(inputs).draws

    def cost(self, inputs: Inputs, pieces: int, placement: Placement) -> Cost:
        settings = inputs.settings.section(self.name)
        # With a learned term, trajectories run to their limit; without one they are short.
        length = 2**settings.max_tree_depth if inputs.model.weight_slices else 10
        total = settings.warmup + settings.draws
        # Double, for its empty lanes.
        return Cost(2 * pieces * total * length, megabytes=megabytes(inputs, 4 * total))

"""How far a formula leaves the bounds of the term that it replaces, where the fit went."""

import numpy as np

from udeuq.analyses.formulas.settings import Question
from udeuq.analyses.formulas.slots import Slots, Start
from udeuq.analyses.formulas.visits import Visits, factor_of

SLACK = 0.05  # as a share of the learned term's largest size


class Bounds:
    def __init__(self, question: Question, slots: Slots, visits: Visits) -> None:
        self.slots, self.point = slots, visits.sample()
        self.outputs = {i: x for i, x in enumerate(question.outputs) if np.isfinite(x.bounds).any()}
        self.spreads = {i: visits.spread(x) for i, x in self.outputs.items()}
        self.slacks = {
            i: SLACK * max(np.abs(self.point[k]).max() for k in x.names) + 1e-100
            for i, x in self.outputs.items()
        }

    def log_share(self, values: Start) -> float:
        """Roughly, of the candidate's posterior that is inside them.

        The learned term's spread stands in for the formula's, which would need a covariance.
        """
        excess = self._excess(values).items()
        return -sum(np.max(x / (self.slacks[i] + self.spreads[i])) ** 2 / 2 for i, x in excess)

    def broken(self, values: Start) -> list[str]:
        """The outputs that plainly leave them."""
        excess = self._excess(values).items()
        return [self.outputs[i].name for i, x in excess if x.max() > self.slacks[i]]

    def _excess(self, values: Start) -> dict[int, np.ndarray]:
        if not self.outputs:
            return {}
        library, point, found = self.slots.library, self.point | self.slots.numbers(values), {}
        for index, output in self.outputs.items():
            path = np.zeros_like(self.spreads[index])
            for i in self.slots.of_output(values.key, index):
                path += point[library.coefficient(i)] * factor_of(library.terms[i], point)
            found[index] = np.nan_to_num(np.abs(path - np.clip(path, *output.bounds))).clip(0, 1e50)
        return found

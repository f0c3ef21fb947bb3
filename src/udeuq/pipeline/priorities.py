"""The order of a run's jobs: first those of the section of the report that can be ready soonest."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from udeuq.problem.folder import ProblemFolder
from udeuq.problem.inputs import Inputs
from udeuq.runtime.work import START_UP_SECONDS, USUAL_GRADIENT_SECONDS, Work

USUAL_SIZE = 400  # of the problem whose gradient takes USUAL_GRADIENT_SECONDS


def cheapest_first(works: Sequence[Work], folders: Mapping[str, ProblemFolder]) -> dict[Path, int]:
    """Return a priority for each output that the last work needs. The highest goes first.

    A job counts towards the cheapest section that needs it. Ties go by the report's order.
    """
    by_output = {path: x for x in works for path in x.outputs}
    gradients = {name: _gradient_seconds(x.inputs) for name, x in folders.items()}
    prices = {
        x.output: START_UP_SECONDS + x.cost.price(gradients.get(x.name))
        for x in works
        if x.stamp or not x.output.exists()
    }
    needs = {section: _needed(section, by_output) for section in works[-1].inputs}
    ranked = sorted(needs, key=lambda section: sum(prices.get(x, 0) for x in needs[section]))
    return {x: rank for rank, section in enumerate(reversed(ranked), 1) for x in needs[section]}


def _needed(output: Path, works: Mapping[Path, Work]) -> set[Path]:
    """Return an output, and all that it is made from."""
    found, new = set[Path](), {output}
    while new:
        found |= new
        new = {works[x].output for each in new for x in works[each].inputs} - found
    return found


def _gradient_seconds(inputs: Inputs) -> float:
    """Return a guess from the problem's size, since nothing is compiled before a run begins."""
    model, rows = inputs.model, len(inputs.observations or ())
    size = max(len(model.conditions), 1) * (25 * len(model.initial) + 2 * model.dim) + rows
    return USUAL_GRADIENT_SECONDS * size / USUAL_SIZE

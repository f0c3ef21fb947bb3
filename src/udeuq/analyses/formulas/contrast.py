"""The leading formulas beside the learned term and one another."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from udeuq.analyses.formulas.answer import FormulaResult, Ranked
from udeuq.analyses.formulas.visits import Point, value_of
from udeuq.analyses.formulas.writing import formula
from udeuq.engines.system import System
from udeuq.evaluation.bands import Band, band
from udeuq.evaluation.cuts import Spans, visited_spans
from udeuq.model.evaluate import evaluate
from udeuq.model.parser import parse
from udeuq.results.learned import POINTS, widened
from udeuq.results.trajectories import in_blocks

LEADING = 4


class Curves(NamedTuple):
    """The learned term and the formulas, against time in a condition or against an input."""

    label: str
    x: np.ndarray
    learned: Band
    formulas: np.ndarray  # [formula, x]
    # Against an input: what the fit visited, near where the other inputs are held.
    spans: Spans = []
    held: Mapping[str, float] = {}


class FormulaContrast(NamedTuple):
    """One output's leading formulas, beside the learned term."""

    leading: list[Ranked]
    on_path: list[Curves]
    slices: list[Curves]  # the other inputs are held at their medians


def contrast(answer: FormulaResult, fitted: System, index: int) -> FormulaContrast:
    """Return the contrast of the output `index`, along the fit and across each input."""
    output, visits = answer.question.outputs[index], answer.visits
    leading, slots = answer.formulas[index][:LEADING], answer.slots
    texts = [
        formula(slots.library, x.terms, slots.numbers(x.candidate.refit.values), 17)
        for x in leading
    ]
    along = answer.courses([x.candidate.refit.values for x in leading])[output.name]
    on_path = [
        Curves(label, visits.times, band(visits.values[output.name][:, i]), along[:, i])
        for i, label in enumerate(fitted.conditions)
    ]
    extents = {x: visits.extent(output, k) for k, x in enumerate(output.inputs[0])}
    grids = {x: widened(np.array(extent)) for x, extent in extents.items() if extent.is_wide}
    if not grids:
        return FormulaContrast(leading, on_path, [])
    usual = {k: np.median(x) for k, x in visits.median.items()}

    def formulas_at(inputs: np.ndarray) -> np.ndarray:
        """Return the formulas' values. An input that is an expression is set as a whole."""
        point = usual | dict(zip(grids, inputs, strict=True))
        return np.array([value_of(x, point) + 0 * inputs[0] for x in texts])

    paths = {
        x: np.vstack([value_of(row[k], visits.median) for row in output.inputs])
        for k, x in enumerate(output.inputs[0])
    }
    cut = {x: float(np.median(paths[x])) for x in grids}
    lines = np.zeros((len(grids), len(grids), POINTS)) + np.reshape([*cut.values()], (-1, 1, 1))
    for k, grid in enumerate(grids.values()):
        lines[k, k] = grid
    learned = _learned_at(answer, fitted, output.name, usual | dict(zip(grids, lines, strict=True)))
    slices = []
    for k, (x, grid) in enumerate(grids.items()):
        held = {other: value for other, value in cut.items() if other != x}
        spans, formulas = visited_spans(paths, x, held), formulas_at(lines[:, k])
        slices.append(Curves(x, grid, band(learned[:, k]), formulas, spans, held))
    return FormulaContrast(leading, on_path, slices)


def _learned_at(answer: FormulaResult, fitted: System, name: str, point: Point) -> np.ndarray:
    """Return the learned term `[draw, ...]` at `point`, where other names have usual values."""
    model, names = fitted.model, answer.question.names
    known = {parse(k, names): x for k, x in point.items() if k != name}
    shape = np.broadcast_shapes(*map(np.shape, point.values()))

    def one(u: Any) -> Any:
        values = fitted.localise(fitted.values(u), {})
        return jnp.broadcast_to(evaluate(model, [model.outputs[name]], values, known)[0], shape)

    return np.asarray(in_blocks(one)(answer.visits.free))

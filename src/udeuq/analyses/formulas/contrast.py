"""The leading formulas beside the learned term and one another, and where they part."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from udeuq.analyses.formulas.answer import FormulaResult, Ranked
from udeuq.analyses.formulas.visits import Point, value_of
from udeuq.analyses.formulas.writing import formula
from udeuq.data.observations import Observations
from udeuq.engines.system import System
from udeuq.evaluation.bands import Band, band
from udeuq.evaluation.cuts import Spans, visited_spans
from udeuq.model.evaluate import evaluate
from udeuq.model.families import FAMILIES
from udeuq.model.graph import TIME
from udeuq.model.parser import parse
from udeuq.results.checked import CheckedSolver
from udeuq.results.learned import widened
from udeuq.results.trajectories import in_blocks, time_grid
from udeuq.runtime.streams import stream

LEADING, TRIALS = 4, 4096


class Curves(NamedTuple):
    """The learned term and the formulas, against time in a condition or against an input."""

    label: str
    x: np.ndarray
    learned: Band
    formulas: np.ndarray  # [formula, x]
    # Against an input: what the fit visited, near where the other inputs are held.
    spans: Spans = []
    held: Mapping[str, float] = {}
    mark: float = np.nan


class FormulaContrast(NamedTuple):
    """One output's leading formulas, beside the learned term."""

    leading: list[Ranked]
    on_path: list[Curves]
    slices: list[Curves]  # each is marked where the formulas are furthest apart
    apart: np.ndarray  # the formulas' values there


class Telling(NamedTuple):
    """How far the other formulas' predictions are from the leader's, in the noise's deviations."""

    observable: str
    condition: str
    times: np.ndarray
    gaps: np.ndarray  # [other formula, time]
    spread: np.ndarray  # their root mean square, weighted by probability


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
        return FormulaContrast(leading, on_path, [], np.empty(0))
    usual = {k: np.median(x) for k, x in visits.median.items()}

    def formulas_at(inputs: np.ndarray) -> np.ndarray:
        """Return the formulas' values. An input that is an expression is set as a whole."""
        point = usual | dict(zip(grids, inputs, strict=True))
        return np.array([value_of(x, point) + 0 * inputs[0] for x in texts])

    rng = stream("formulas", index)
    trials = np.array([rng.choice(x, TRIALS) for x in grids.values()])
    values = formulas_at(trials)
    best = np.argmax(np.nan_to_num(_spread(values[1:] - values[0], leading), posinf=0))
    lines = np.tile(trials[:, best, None, None], (1, len(grids), len(next(iter(grids.values())))))
    for k, grid in enumerate(grids.values()):
        lines[k, k] = grid
    learned = _learned_at(answer, fitted, output.name, usual | dict(zip(grids, lines, strict=True)))
    paths = {
        x: np.vstack([value_of(row[k], visits.median) for row in output.inputs])
        for k, x in enumerate(output.inputs[0])
    }
    slices, cut = [], dict(zip(grids, trials[:, best].tolist(), strict=True))
    for k, (x, grid) in enumerate(grids.items()):
        held = {other: value for other, value in cut.items() if other != x}
        spans, formulas = visited_spans(paths, x, held), formulas_at(lines[:, k])
        slices.append(Curves(x, grid, band(learned[:, k]), formulas, spans, held, cut[x]))
    return FormulaContrast(leading, on_path, slices, values[:, best])


def tellings(answer: FormulaResult, rows: Observations, until: float) -> Iterator[list[Telling]]:
    """Yield, for each output, how its formulas' predictions differ by observable and condition."""
    system, slots = answer.system, answer.slots
    times = time_grid(rows, until)
    solve = CheckedSolver(system, rows, times, onwards=True, wanted={"t": TIME})
    for ranked in answer.formulas:
        leading, gaps_by_series = ranked[:LEADING], []
        points = [slots.spread(slots.pack(x.candidate.refit.values)[0]) for x in leading]
        for name, args in solve(np.array(points))[1].items() if len(leading) > 1 else ():
            family = FAMILIES[system.model.observables[name].family]
            with np.errstate(all="ignore"):
                # Quantiles, since some noise has no variance.
                low, high = (family.ppf(q, *(x[0] for x in args)) for q in (0.1587, 0.8413))
                noise = np.maximum((high - low) / 2, 0.5 * family.counts)
                centres = family.centre(*args)
                gaps = (centres[1:] - centres[0]) / noise
            gaps_by_series += [
                Telling(name, label, times, gaps[:, i], _spread(gaps[:, i], leading))
                for i, label in enumerate(system.conditions)
            ]
        yield gaps_by_series


def _spread(differences: np.ndarray, leading: Sequence[Ranked]) -> np.ndarray:
    odds = np.array([x.candidate.log_weight for x in leading[1:]])
    weights = np.exp(odds - odds.max(initial=-np.inf))
    with np.errstate(all="ignore"):
        return np.asarray(np.sqrt(weights @ differences**2 / weights.sum()))


def _learned_at(answer: FormulaResult, fitted: System, name: str, point: Point) -> np.ndarray:
    """Return the learned term `[draw, ...]` at `point`, where other names have usual values."""
    model, names = fitted.model, answer.question.names
    known = {parse(k, names): x for k, x in point.items() if k != name}
    shape = np.broadcast_shapes(*map(np.shape, point.values()))

    def one(u: Any) -> Any:
        values = fitted.localise(fitted.values(u), {})
        return jnp.broadcast_to(evaluate(model, [model.outputs[name]], values, known)[0], shape)

    return np.asarray(in_blocks(one)(answer.visits.free))

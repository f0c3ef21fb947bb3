"""The answer's draws under each scenario, against the same draws without it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from udeuq.analyses.draws import open_answering, ranked_fits, write_no_answer
from udeuq.analyses.scenarios.contrast import (
    Outcome,
    ScenarioContrast,
    bands_table,
    differences_table,
)
from udeuq.analyses.scenarios.section import scenarios_section
from udeuq.analyses.scenarios.settings import entries, in_words, planned_change
from udeuq.analyses.scenarios.solve import ChangedSystem
from udeuq.analyses.scenarios.times import continued, for_drawing, summed_times, with_reports
from udeuq.evaluation.bands import Band
from udeuq.model.extrapolation import overreaches
from udeuq.model.families import FAMILIES
from udeuq.model.symbolic import Model
from udeuq.problem.prepared import load_prepared
from udeuq.report.concerns.solver import with_solver_doubt
from udeuq.report.section import write_section
from udeuq.results.checked import CheckedSolver
from udeuq.results.error_forecast import ErrorForecast
from udeuq.results.predictive import noise_samples, with_noise
from udeuq.results.store import predicted_draws
from udeuq.results.tables import with_dates, write_tables
from udeuq.results.trajectories import Solved, time_grid, varying
from udeuq.runtime.work import Job


def run(job: Job) -> None:
    folder, stores = open_answering(job)
    if not (fits := ranked_fits(stores, job.work.options["side_by_side"])):
        write_no_answer(job, "Scenarios")
        return
    statuses = {x.fit.method: x.status for x in fits}
    inputs, (system, fitted, _) = folder.inputs, load_prepared(folder)
    model, written, everything = system.model, entries(inputs), fitted.joined(inputs.held_out)
    changes = {
        label: planned_change(model, inputs, job.config.document, label, period)
        for label, period in zip(written, job.work.options["periods"], strict=True)
    }
    rows = continued(model, everything, inputs.until)
    listed = with_reports(time_grid(everything, inputs.until, fitted.time.max()), model, rows)
    summed = summed_times(model, rows)
    times = np.unique(np.hstack([for_drawing(listed, changes.values()), *summed.values()]))
    draws = {method: predicted_draws(folder.path / f"{method}.nc") for method in statuses}
    unchanged = CheckedSolver(system, rows, times, model.quantities)
    baselines = {method: unchanged(free) for method, free in draws.items()}
    errors = {method: ErrorForecast(system, fitted, free) for method, free in draws.items()}
    comparer, outcomes = _Comparer(model, summed, times, inputs.seed), []
    doubts = unchanged.doubts
    for label, change in changes.items():
        beyond = list(overreaches(model, change, float(fitted.time.max()), inputs.until))
        for method, free in draws.items():
            changed, old = ChangedSystem(system, change, free, inputs.seed), baselines[method]
            solver = changed.solver(rows, times)
            new = changed.joined(solver(changed.free), old, times)
            outcomes.append(
                Outcome(
                    scenario=label,
                    wording=in_words(written[label]),
                    period=(change.start, change.stop),
                    method=method,
                    draws=len(free),
                    failed=int(np.count_nonzero(new[2] | old[2])),
                    contrasts=list(comparer.contrasts(changed, old, new, errors[method])),
                    overreaches=beyond,
                )
            )
            doubts += solver.doubts
    bands, differences = (
        table.assign(status=table["method"].map(statuses))
        for table in (bands_table(outcomes, times, listed), differences_table(outcomes))
    )
    directory = job.work.output.parent
    write_tables(directory.parent, scenarios=with_dates(bands, fitted.origin))
    write_tables(directory, differences=with_dates(differences, fitted.origin))
    section = scenarios_section(outcomes, times, fitted.origin, fitted.time.max(), model.labels)
    write_section(directory, with_solver_doubt(section, doubts))


@dataclass(frozen=True)
class _Comparer:
    model: Model
    summed: Mapping[tuple[str, int], np.ndarray]
    times: np.ndarray
    seed: int

    def contrasts(
        self, changed: ChangedSystem, old: Solved, new: Solved, errors: ErrorForecast
    ) -> Iterator[ScenarioContrast]:
        """Yield each quantity's contrast in each condition, observables first."""
        model, samples = self.model, noise_samples(self.model)
        ahead = errors.on_grid(new[1], self.times)
        for name, (family, _) in model.observables.items():
            was, now = (FAMILIES[family].centre(*x[1][name]) for x in (old, new))
            for i, condition in enumerate(model.conditions):
                reports = np.isin(self.times, self.summed.get((name, i), ()))
                noisy = with_noise(family, [x[:, i] for x in ahead[name]], self.seed, samples)
                yield ScenarioContrast.of(
                    name, condition, "observable", name in changed.observables,
                    self.times, was[:, i], now[:, i], reports, Band(*noisy.T),
                )  # fmt: skip
        roles = dict.fromkeys(model.initial, "state") | dict.fromkeys(model.outputs, "learned term")
        reported = varying(model).keys() | changed.quantities
        for name in filter(reported.__contains__, model.quantities):
            for i, condition in enumerate(model.conditions):
                yield ScenarioContrast.of(
                    name, condition, roles.get(name, "expression"), name in changed.quantities,
                    self.times, old[0][name][:, i], new[0][name][:, i],
                )  # fmt: skip

"""Work that no plan can foresee: added starts, and a fit made again with a tighter solver.

The job that writes a method's store does it, as shards that resume and are kept like any others.
It is decided from the draws alone, so it does not depend on how the planned work was placed.
"""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np

from udeuq.engines.system import System
from udeuq.methods import METHODS
from udeuq.methods.base import Fitter, Method, Task, initial_starts
from udeuq.methods.ensemble import resumable_shards
from udeuq.methods.ensemble.shards import first_starts
from udeuq.problem.accuracy import Settled, fit_and_check
from udeuq.problem.checks import OF_FITS, LikelihoodCheck, Programs, fit_points
from udeuq.problem.folder import ProblemFolder
from udeuq.problem.prepared import Prepared
from udeuq.runtime.runner import Runner
from udeuq.runtime.units import Arrays, locked, restore
from udeuq.runtime.work import digest

log = logging.getLogger("udeuq")

# From a shard's path and a title for its progress.
Runners = Callable[[Path, str], Runner]


@dataclass(frozen=True)
class Refitter:
    """Makes a problem's shards in this process, and keeps them under `directory`."""

    folder: ProblemFolder
    prepared: Prepared
    runners: Runners
    directory: Path
    _fitters: dict[str, Fitter] = field(default_factory=dict)

    def tightened(self, system: System) -> "Refitter":
        """Return one for a tighter solver, whose shards are kept apart."""
        directory = self.directory / f"tightened-{_label(system)}"
        prepared = self.prepared._replace(system=system)
        return replace(self, prepared=prepared, directory=directory, _fitters={})

    def add_starts(self, method: Method, shards: Sequence[Path], store: Path) -> None:
        """While the ensemble's store has too few good fits, make it again with more starts."""
        from udeuq.methods.ensemble.gather import note_added, shortfall

        inputs = self.folder.inputs
        asked = settings = inputs.settings.section(method.name)
        for more in method.attempts(asked)[1:]:
            if not (reason := shortfall(store)):
                break
            log.info("%s: %s. Adding more.", inputs.name, reason)
            shards = [*shards, *self.starts(range(settings.starts, more.starts))]
            longer = replace(
                inputs, settings=inputs.settings.model_copy(update={method.name: more})
            )
            method.combine(longer, len(self.prepared.observations), shards, store)
            note_added(store, more.starts - asked.starts)
            settings = more

    def whole(self, name: str) -> list[Path]:
        """Return the shards of all the work that a method's settings ask for."""
        method = METHODS[name]
        count = initial_starts(self.folder) * method.follows_ensemble
        starts = partial(first_starts, self.starts(range(count)), count) if count else None
        return self._made(method, method.resumable_units(self.folder), starts)

    def starts(self, starts: range) -> list[Path]:
        """Return the ensemble's shards for these starts."""
        return self._made(METHODS["ensemble"], resumable_shards(starts), None)

    def _made(
        self, method: Method, units: Sequence[str], starts: Callable[[], Arrays] | None
    ) -> list[Path]:
        inputs, name = self.folder.inputs, method.name
        paths = [
            self.directory / f"{name}-{method.identity(self.folder)}" / f"{x}.npz" for x in units
        ]
        for unit, path in zip(units, paths, strict=True):
            with locked(path):
                if restore(path):
                    continue
                if name not in self._fitters:
                    self._fitters[name] = method.fitter(
                        inputs.settings.section(name), self.prepared
                    )
                runner = self.runners(path, f"{inputs.name}, {name}, {unit}")
                task = Task((inputs.seed, inputs.name), None, starts, runner)
                runner.publish(*self._fitters[name](task, unit), extendable="." in unit)
        return paths


class CheckedFitter:
    """Fits one data set after another, each again with a tighter solver if its check fails."""

    def __init__(self, method: Method, prepared: Prepared) -> None:
        self.method, self.prepared = method, prepared
        self._fitters: dict[tuple[str, str], Fitter] = {}
        self._programs = Programs()

    def __call__(self, folder: ProblemFolder, task: Task) -> tuple[Arrays, Settled]:
        """Return what the method's `condense` keeps, with the `data`; and the solver it took."""
        method, inputs, rows = self.method, folder.inputs, self.prepared.observations
        if inputs.model.process and task.data is not None and (task.data != rows.value).any():
            rows = replace(rows, value=task.data)  # a filter has the data inside it
            other = self.prepared._replace(
                system=self.prepared.system.given(rows), observations=rows
            )
            return CheckedFitter(method, other)(folder, task)
        settings = inputs.settings.section(method.name)
        kept = {"data": rows.value if task.data is None else task.data}

        def fit(system: System) -> LikelihoodCheck:
            if (key := (_label(system), settings.model_dump_json())) not in self._fitters:
                self._fitters[key] = method.fitter(settings, self.prepared._replace(system=system))
            variant = task._replace(runner=task.runner.variant(_label(system)))
            shards = [self._fitters[key](variant, unit) for unit in method.units(folder, None)]
            kept.update(method.condense(inputs, shards))
            free = method.checked_draws(inputs, kept)
            points = (
                free[fit_points(len(free))] if len(free) else np.full((1, free.shape[1]), np.nan)
            )
            return LikelihoodCheck(rows, points, OF_FITS, kept["data"], self._programs)

        return kept, fit_and_check(self.prepared.system, fit)


def _label(system: System) -> str:
    return digest(system.engine.solver.model_dump(exclude={"engine"}))

"""Ensembles of optimised fits, each from its own start.

Start with `fitting.py`, which makes one shard. A *scheme*, in `multistart.py` or `randomised.py`,
says what each fit minimises, and a *recipe*, in `optimiser.py`, how. `gather.py` joins the shards,
and keeps the members that `threshold.py` chooses. `section.py` reports on them.
"""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from udeuq.evaluation.bands import evenly
from udeuq.inference.outcomes import BLOCK
from udeuq.methods.base import INITIAL_STARTS, Fitter, Method, initial_starts, megabytes
from udeuq.methods.ensemble.settings import Ensemble
from udeuq.methods.ensemble.shards import cut, parse_shard, plan_shards, shard_name, sources
from udeuq.methods.ensemble.threshold import best_first, choose_members, good_fits
from udeuq.problem.folder import ProblemFolder
from udeuq.problem.inputs import Inputs
from udeuq.runtime.gpu import GPU_MB, gpu_in_sight
from udeuq.runtime.placement import Placement
from udeuq.runtime.units import Arrays, Shard
from udeuq.runtime.work import Cost, Rule, Work, require_few_jobs

if TYPE_CHECKING:
    import xarray as xr

    from udeuq.problem.prepared import Prepared

STARTS_PER_GPU = {"diffrax": 4096, "cuda": 16384}
JACOBIAN_MB = 400
STARTS_PER_RANK = 256  # some minutes of work, for a model like SEIR with a small network


class EnsembleMethod(Method):
    name, settings, noun = "ensemble", Ensemble, "starts"
    rule = Rule("shard", mpi=True)
    follows_ensemble, adds_starts, section = False, True, f"{__name__}.section"

    def units(self, folder: ProblemFolder, placement: Placement | None) -> dict[str, int]:
        total = folder.inputs.settings.section(self.name).starts
        shards = [range(total)]
        if placement:
            directory = f"{self.name}-{self.identity(folder)}"
            existing = _ranges(folder.path / "shards" / directory, "npz")
            for x in _ranges(folder.path / "logs" / directory, "json") * placement.keep_begun:
                if not any(x.start < y.stop and y.start < x.stop for y in existing):
                    existing.append(x)
            size = _shard_size(folder.inputs, placement)
            remedy = "Lower ensemble.starts, or raise ensemble.starts_per_shard."
            require_few_jobs(total // size, folder.inputs.name, remedy)
            shards = plan_shards(total, size, existing)
        return {name: len(x) for name, x in sources(map(shard_name, shards), total).items()}

    def resumable_units(self, folder: ProblemFolder) -> list[str]:
        return resumable_shards(range(self.chosen(folder.inputs).starts))

    def cost(self, inputs: Inputs, pieces: int, placement: Placement) -> Cost:
        settings, gpu = inputs.settings.section(self.name), _on_gpu(inputs, placement)
        gradients = settings.adam.steps + 1.3 * settings.bfgs.steps
        memory = megabytes(inputs, 4000) + GPU_MB * gpu
        if settings.recipe == "second_order" or (settings.recipe == "auto" and not gpu):
            # A Jacobian costs about a gradient for each state, and a fit takes a few hundred.
            gradients += settings.marquardt.steps * 2 * (2 + len(inputs.model.initial))
            memory += JACOBIAN_MB
        gradients *= pieces + BLOCK * (settings.recipe == "auto")  # with the trial
        return Cost(gradients, megabytes=memory, ranks=1 if gpu else pieces, gpu=gpu)

    def fitter(self, settings: Ensemble, prepared: "Prepared") -> Fitter:
        from udeuq.methods.ensemble.fitting import fitter

        return fitter(settings, prepared)

    def attempts(self, settings: Ensemble) -> list[Ensemble]:
        """Return settings that each have more starts than the one before."""
        return [settings.model_copy(update={"starts": x}) for x in settings.totals()]

    def combine(self, inputs: Inputs, count: int, shards: Sequence[Path], store: Path) -> None:
        from udeuq.methods.ensemble.gather import gather_starts, select

        gather_starts(inputs, count, shards, store)
        select(inputs, count, store)

    def more_groups(
        self, inputs: Inputs, prepared: "Prepared", store: Path, solve: Any, axes: Any
    ) -> dict[str, "xr.Dataset"]:
        from udeuq.methods.ensemble.best_fit import best_fit_group
        from udeuq.methods.ensemble.levels import level_groups

        names = [*inputs.model.initial, *inputs.model.outputs]
        return level_groups(store, solve, names, axes) | best_fit_group(inputs, prepared, store)

    def check_groups(
        self, inputs: Inputs, prepared: "Prepared", store: Path, solve: Any, axes: Any
    ) -> dict[str, "xr.Dataset"]:
        from udeuq.methods.ensemble.check import check_group

        return check_group(inputs, prepared, store, solve, axes["time"])

    def condense(self, inputs: Inputs, shards: Sequence[Shard]) -> Arrays:
        """Return every start, so that variants with other thresholds can share the fits."""
        return shards[0][0]

    def checked_draws(self, inputs: Inputs, kept: Arrays) -> np.ndarray:
        """Return the good fits, since the user's threshold must not decide what is fitted."""
        return kept["free"][best_first(good_fits([kept])[0], kept["nll"])]

    def members(self, inputs: Inputs, kept: Arrays) -> np.ndarray:
        settings, model = inputs.settings, inputs.model
        free, nll = kept["free"], kept["nll"]
        if (chosen := np.isfinite(nll)).any():
            starts = free[:, : len(model.parameters)], nll, kept["degrees"], len(kept["data"])
            chosen, _ = choose_members(settings.section(self.name), model, *starts)
        rows = best_first(chosen, nll)
        return free[None, rows[evenly(len(rows), settings.predict.draws)]]


def resumable_shards(starts: range) -> list[str]:
    """Return the names of the shards in which one process fits these starts."""
    return [shard_name(x) for x in cut(starts, INITIAL_STARTS)]


def first_shards(folder: ProblemFolder, shards: Sequence[Work]) -> list[Work]:
    """Return those of the ensemble's shards that samplers start from."""
    needed = sources((x.output.stem for x in shards), initial_starts(folder))
    return [x for x in shards if x.output.stem in needed]


def _ranges(directory: Path, suffix: str) -> list[range]:
    """Return the starts of each file that is named for a shard, the newest first."""
    paths = sorted(directory.glob(f"starts-*.{suffix}"), key=lambda path: -path.stat().st_mtime)
    return [starts for path in paths if (starts := parse_shard(path.stem))]


def _on_gpu(inputs: Inputs, placement: Placement) -> bool:
    engine, settings = inputs.settings.solver.engine, inputs.settings.section("ensemble")
    if engine == "diffrax":
        return bool(placement.gpu or (placement.local_cores and gpu_in_sight()))
    return engine == "cuda" and settings.recipe != "second_order"  # whose kernel is for CPUs


def _shard_size(inputs: Inputs, placement: Placement) -> int:
    settings = inputs.settings.section("ensemble")
    if _on_gpu(inputs, placement):
        engine = "diffrax" if inputs.settings.solver.engine == "diffrax" else "cuda"
        return settings.starts_per_shard or STARTS_PER_GPU[engine]
    size = STARTS_PER_RANK * placement.ranks
    if placement.local_cores:
        jobs = max(placement.local_cores // placement.ranks, 1)
        size = min(size, BLOCK * math.ceil(settings.starts / jobs / BLOCK))
    return settings.starts_per_shard or size

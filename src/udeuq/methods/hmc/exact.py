"""From chains on a Gaussian filter's likelihood to the posterior of a model with process noise.

The chains' draws are divided into parts, and each part is a unit of work that a particle filter
weighs. The parts are independent, and so are the chains of the store. With `draws: auto`, a last
unit judges them together, and lengthens the chains and the weighing until they have converged.
"""

import json
import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pkgutil import resolve_name
from typing import Any, NamedTuple

import numpy as np

from udeuq.engines.particles.system import Effort, StochasticSystem
from udeuq.evaluation.bands import evenly
from udeuq.evaluation.convergence import Convergence
from udeuq.inference.blocks import in_blocks
from udeuq.inference.compiling import shared
from udeuq.inference.hamiltonian import EXACT
from udeuq.inference.target import Result, Run
from udeuq.methods.base import Fitter, Task
from udeuq.methods.hmc.fitting import FREE, fitter
from udeuq.methods.hmc.importance import ROUND, Correction, Weighed, weights
from udeuq.methods.hmc.settings import EXACT_PARTS, WHOLE, Hmc
from udeuq.methods.hmc.stopping import EXACT_COST
from udeuq.methods.sampler import as_shard
from udeuq.model.prior import log_prior
from udeuq.problem.prepared import Prepared
from udeuq.problem.process.effort import choose_effort, pilot_points, trouble
from udeuq.problem.process.estimator import Estimator
from udeuq.problem.process.gaussian import is_gaussian_exact
from udeuq.runtime.streams import stream_seed
from udeuq.runtime.units import Arrays, Shard, read_shard

DENSITY, LINEAGES = "sample_stats/lp", "lineages/value"
STATE = "weighed/"  # begins the names of the arrays from which a part can go on
GROWTH, MOST_GROWTHS = 1.25, 8  # of the chains and the weighing, from one check to the next

log = logging.getLogger("udeuq")


class Proposals(NamedTuple):
    """A stretch of the chains. The arrays are `[chain, draw, …]`."""

    free: np.ndarray
    densities: np.ndarray
    first: int = 0  # the number of draws before it

    @classmethod
    def of(cls, shards: Sequence[Arrays], first: int = 0) -> "Proposals":
        free, densities = (np.concatenate([x[k] for x in shards]) for k in (FREE, DENSITY))
        return cls(free[:, first:], densities[:, first:], first)

    @property
    def length(self) -> int:
        return self.first + int(self.free.shape[1])

    def part(self, index: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return a part's draws, their densities, and numbers that sort them chain by chain."""
        chains, draws = np.indices(self.densities.shape)
        size = self.densities.size // EXACT_PARTS
        free, densities, places = (
            np.concatenate(x)[index * size :][:size]
            for x in (self.free, self.densities, chains * 2.0**32 + self.first + draws)
        )
        return free, densities, places


def exact_fitter(
    settings: Hmc, prepared: Prepared, propose: Fitter, proposals: Sequence[str], parts: list[str]
) -> Fitter:
    """Return a fitter for the units `parts`, which weigh the draws of the units `proposals`.

    It leaves every other unit to `propose`.
    """
    return Weigher(settings, prepared, propose, proposals, parts).fit


class Weigher:
    """Makes the shards of one problem. What it compiles serves them all."""

    def __init__(
        self,
        settings: Hmc,
        prepared: Prepared,
        propose: Fitter,
        proposals: Sequence[str],
        parts: list[str],
    ) -> None:
        assert isinstance(prepared.system, StochasticSystem)
        self.settings, self.prepared, self.system = settings, prepared, prepared.system
        self.proposals, self.parts, self.propose = proposals, parts, propose
        self.estimator, self.is_exact = Estimator(self.system), is_gaussian_exact(self.system)
        self.prior = in_blocks(partial(log_prior, self.system.model))
        self.pilot, self.made = shared(self._pilot), dict[tuple[Any, str], Shard]()
        self.most, self.count = (
            math.ceil(x / EXACT_PARTS) for x in (settings.max_filters, settings.exact_draws)
        )

    def fit(self, task: Task, unit: str) -> Shard:
        """Return the shard of any unit."""
        weigh = self._whole if unit.startswith(WHOLE) else self._part
        self.made[task.labels, unit] = (weigh if unit in self.parts else self.propose)(task, unit)
        return self.made[task.labels, unit]

    def _part(self, task: Task, unit: str) -> Shard:
        index, chains = self.parts.index(unit), self._read(task, self.proposals)
        proposed = Proposals.of([arrays for arrays, _ in chains])
        facts = self._saved_pilot(task, pilot_points(np.concatenate(proposed.free)), not index)
        if self.is_exact or facts["trouble"]:
            draws, densities, _ = proposed.part(index)
            kept, record = evenly(len(draws), self.count), (0, np.nan, np.nan, False, self.is_exact)
            return _shard(_result(draws[kept], densities[kept], *record), facts)
        correction = self._correction(task, proposed, index, facts)
        state = task.runner.variant("weights").together(unit, correction.run(task.runner.world))
        arrays, about = _shard(_resampled(correction, state), facts)
        return arrays | {STATE + k: np.asarray(x) for k, x in state._asdict().items()}, about

    def _whole(self, task: Task, unit: str) -> Shard:
        chains, parts = (self._read(task, x) for x in (self.proposals, self.parts[:EXACT_PARTS]))
        about, world = parts[0][1], task.runner.world
        facts, results = about["attrs"]["particles"], [_read_result(x) for x in parts]
        if self.is_exact or facts["trouble"]:
            return _shard(_joined(results), facts)
        proposed, states = Proposals.of([x for x, _ in chains]), [_read_state(x) for x, _ in parts]
        # More of the same cannot mend chains that never converged, unless nothing rests on them.
        is_sound = chains[0][1]["attrs"]["hmc"]["stopped"] == "converged"
        is_sound |= all(weights(x).adapted for x in states)
        judge = shared(partial(self._judge, facts))
        for growth in range(MOST_GROWTHS * is_sound):
            rounds = [
                min(round((GROWTH - 1) * x.done / ROUND) or 1, (self.most - x.done) // ROUND)
                for x in states
            ]
            if max(rounds) < 1:
                break
            if world.allgather(world.rank or not _needs_more(judge(), _joined(results)))[0]:
                break
            if not all(weights(x).adapted for x in states):
                proposed = self._later(task, chains, proposed)
            for i in np.flatnonzero(np.array(rounds) > 0).tolist():
                correction = self._correction(task, proposed, i, facts)
                run = correction.further(states[i], rounds[i], world)
                states[i] = task.runner.variant(f"weights-{growth}-{i}").together(unit, run)
                results[i] = _resampled(correction, states[i])
        return _shard(_joined(results), facts | {"chain_length": proposed.length})

    def _later(self, task: Task, chains: Sequence[Shard], last: Proposals) -> Proposals:
        """Return the stretch of the chains after `last`, or `last` again at their limits."""
        settings, (arrays, about) = self.settings, chains[0]
        costs = np.where(arrays["hmc/grid_level"] == EXACT, EXACT_COST, 1)
        pace = np.mean(costs * arrays["hmc/gradients"]) / (settings.warmup + arrays[FREE].shape[1])
        affordable = int(settings.budget / pace) - settings.warmup
        length = math.ceil(GROWTH * last.length)
        if length > min(settings.max_draws, affordable):
            return last
        # The chains' checkpoints outlive this unit, and their first draws are paid for.
        runner = replace(task.runner, spent={} if task.data is None else task.runner.spent)
        longer = fitter(settings.model_copy(update={"draws": length}), self.prepared)
        shards = [longer(task._replace(runner=runner), f"{x}.")[0] for x in settings.groups()]
        if task.data is None:
            paid = about.get("cpu_seconds", 0.0)
            task.runner.spent["longer"] = max(sum(runner.spent.values()) - paid, 0.0)
        return Proposals.of(runner.world.allgather(shards)[0], last.length)

    def _judge(self, facts: dict[str, Any]) -> Callable[[Result], Convergence]:
        """Return what judges weighed draws as their store will, along their own hidden paths."""
        system = replace(self.system, effort=_effort(facts))
        # These are imported late, because the other units need no xarray.
        diagnose = resolve_name("udeuq.results.convergence:Diagnoser")(system, system.rows).interim
        remember = partial(resolve_name("udeuq.results.process:remember_paths"), Estimator(system))

        def judge(result: Result) -> Convergence:
            remember(result[FREE][1], result[LINEAGES][1])
            return diagnose(result[FREE][1])

        return judge

    def _read(self, task: Task, units: Sequence[str]) -> list[Shard]:
        """Return units that this process made, or else that earlier jobs did, on every rank."""

        def read(unit: str) -> Shard:
            path = task.runner.output.with_name(f"{unit}.npz")
            return read_shard(path) if path.exists() else self.made[task.labels, unit]

        world = task.runner.world
        return list(world.allgather([read(x) for x in units if not world.rank])[0])

    def _correction(
        self, task: Task, proposed: Proposals, index: int, facts: dict[str, Any]
    ) -> Correction:
        def exact(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            runs = [self.estimator(u, _effort(facts)) for u in points]
            estimates = np.array([x.log_likelihood for x in runs])
            # A filter that collapsed has no path.
            lineages = np.where(np.isfinite(estimates)[:, None], [x.lineage for x in runs], -1)
            return estimates + self.prior(points), lineages

        seed = stream_seed(*task.labels, "importance", index)
        return Correction(*proposed.part(index), exact, seed, self.most, self.count)

    def _pilot(self, points: bytes) -> dict[str, Any]:
        """Return the filter's effort, and what it found. All parts choose the same."""
        rows = np.frombuffer(points).reshape(-1, self.system.model.dim)
        found = choose_effort(self.estimator, rows, self.settings.particles)
        doubt = "" if self.is_exact else trouble(self.estimator, found)
        facts = {"variance": found.variance, "trouble": doubt, "is_linear": int(self.is_exact)}
        return found.effort._asdict() | facts

    def _saved_pilot(self, task: Task, points: np.ndarray, pays: bool) -> dict[str, Any]:
        """Return `pilot`, from the checkpoint of an earlier part if there is one."""
        run = Run(
            np.array(""),
            lambda *_: np.array(json.dumps(self.pilot(points.tobytes()))),
            lambda state: float(bool(str(state))),
        )
        # What a runner has spent on is deleted with its shard, and other jobs still need this.
        spent = task.runner.spent if task.data is not None else {}
        text = replace(task.runner, spent=spent).variant("pilot").alone(self.parts[0], run)
        if pays and spent is not task.runner.spent:
            task.runner.spent["pilot"] = sum(spent.values())
        return dict(json.loads(str(text)))


def _needs_more(judge: Callable[[Result], Convergence], result: Result) -> bool:
    """Return whether the draws fall short in a way that more of them can mend."""
    worst, filters = judge(result), result["particles/filters"][1].sum()
    log.debug("After %d filters: R-hat %.3f, effective size %.0f", filters, worst.rhat, worst.ess)
    is_done = worst.suffices(EXACT_PARTS) and result["particles/sufficed"][1].all()
    return math.isfinite(worst.rhat) and not is_done


def _effort(facts: dict[str, Any]) -> Effort:
    return Effort(facts["particles"], facts["level"])


def _resampled(correction: Correction, state: Weighed) -> Result:
    kept, found = correction.resample(state), weights(state)
    record = (state.done, found.size, found.k, found.adapted, correction.suffice(found))
    lineages = {LINEAGES: (("draw", "interval"), state.lineages[kept])}
    return _result(state.points[kept], state.exact[kept], *record) | lineages


def _result(free: np.ndarray, densities: np.ndarray, *record: Any) -> Result:
    names = ("filters", "effective_size", "pareto_k", "adapted", "sufficed")
    return {
        FREE: (("draw", "free_index"), free),
        DENSITY: (("draw",), densities),
        **{f"particles/{k}": ((), np.array(x, float)) for k, x in zip(names, record, strict=True)},
    }


def _joined(parts: Sequence[Result]) -> Result:
    return {
        path: (("chain", *dims), np.stack([x[path][1] for x in parts]))
        for path, (dims, _) in parts[0].items()
    }


def _shard(result: Result, facts: dict[str, Any]) -> Shard:
    arrays, about = as_shard(result)
    return arrays, about | {"attrs": {"particles": facts}}


def _read_result(shard: Shard) -> Result:
    return {path: (tuple(dims), shard[0][path]) for path, dims in shard[1]["dims"].items()}


def _read_state(arrays: Arrays) -> Weighed:
    state: dict[str, Any] = {k: arrays[STATE + k] for k in Weighed._fields}
    return Weighed(**state)._replace(done=int(state["done"]), finished=int(state["finished"]))

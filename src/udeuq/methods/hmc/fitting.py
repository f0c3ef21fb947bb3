"""One job's groups of chains, for a set number of draws or until they have converged."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pkgutil import resolve_name

import numpy as np

from udeuq.engines.particles.system import StochasticSystem
from udeuq.evaluation.convergence import SUPERCHAINS, can_nest
from udeuq.inference.compiling import shared
from udeuq.inference.hamiltonian import EXACT, hamiltonian
from udeuq.inference.target import Run, Target
from udeuq.methods.base import Fitter, Task
from udeuq.methods.hmc import sampler
from udeuq.methods.hmc.settings import AUTO, Hmc
from udeuq.methods.hmc.standing import ChainStanding
from udeuq.methods.hmc.stopping import (
    EXACT_COST,
    WEIGHED_MARGIN,
    proposal_convergence,
    reason_to_stop,
)
from udeuq.methods.initial import first_fits, starting_points, targets
from udeuq.methods.sampler import as_shard, first_points
from udeuq.problem.prepared import Prepared
from udeuq.problem.process.gaussian import is_gaussian_exact, smooth_system
from udeuq.runtime.streams import stream_seed
from udeuq.runtime.threads import spare_threads, spread
from udeuq.runtime.units import Arrays, Shard

FREE = "unconstrained_posterior/free"

log = logging.getLogger("udeuq")


def fitter(settings: Hmc, prepared: Prepared) -> Fitter:
    """Return what makes the shard of one group, or of all the groups until they stop."""
    target_of, system = targets(prepared), prepared.system
    nested = can_nest(settings.chains) and not system.model.process
    # It is imported late, because a set number of draws needs no xarray.
    judge = shared(
        lambda: resolve_name("udeuq.results.convergence:Diagnoser")(
            smooth_system(*prepared[:2]), prepared.observations, nested
        )
    )
    is_weighed = isinstance(system, StochasticSystem) and not is_gaussian_exact(system)
    margin = WEIGHED_MARGIN if is_weighed else 1

    def fit(task: Task, unit: str) -> Shard:
        target, groups, automatic = target_of(task), settings.groups(), AUTO in unit
        if not automatic:
            groups = {name: x for name, x in groups.items() if unit.startswith(f"{name}.")}
        standing = ChainStanding(settings, task.runner.dealt(list(groups.values())), margin, nested)
        runner = replace(task.runner, report=lambda _: task.runner.report(str(standing)))

        def points(chains: range) -> np.ndarray:
            """Return the chains' starts. Those of one superchain are the same."""
            starts = np.resize(starting_points(target, task, 0), (SUPERCHAINS, target.dim))
            return starts[np.array(chains) % SUPERCHAINS]

        def start(draws: int, chains: range) -> Run:
            seed = stream_seed(*task.labels, "hmc", chains[0])
            starts, longest = partial(points, chains), settings.max_exact_leapfrogs
            run = sampler.start(target, settings, seed, starts, draws, longest)
            return standing.watched(chains, run)

        if not task.starts and spare_threads() > 1:
            # The moves compile while the first fits are made. Both are remembered.
            first: Callable[[], object] = partial(
                first_fits, target, task.labels, None, task.runner
            )
            spread(lambda x: x(), [first, lambda: hamiltonian(target).compile()])
        for draws in settings.lengths() if automatic else settings.lengths()[:1]:
            parts = runner.apart(
                groups,
                partial(start, draws),
                lambda state, _, n=draws: sampler.result(state, settings, n),
            )
            result = {
                path: (dims, np.concatenate([part[path][1] for part in parts]))
                for path, (dims, _) in (parts[0] if parts else {}).items()
            }
            ending = "draws"
            if automatic and result:
                free, densities = result[FREE][1], result["sample_stats/lp"][1]
                if is_weighed:
                    worst = proposal_convergence(free, densities, len(system.model.parameters))
                else:
                    worst = judge().interim(free)
                # Among many chains, one that has yet to move escapes the diagnostics.
                is_stuck = nested and (free == free[:, :1]).all(axis=(1, 2)).any()
                rhat, size = worst.rhat, 0 if is_stuck else worst.ess
                costs = np.where(result["hmc/grid_level"][1] == EXACT, EXACT_COST, 1)
                steps = float(np.mean(costs * result["hmc/gradients"][1]))
                standing.judged(draws, worst)
                task.runner.report(str(standing))
                log.debug("After %d draws: R-hat %.3f, effective size %.0f", draws, rhat, size)
                ending = reason_to_stop(settings, draws, rhat, size, steps, margin, nested)
            if task.runner.world.allgather(ending)[0]:
                break
        arrays, facts = as_shard(result)
        facts |= first_points(target, task)
        if automatic and result and not system.model.process:
            facts["convergence"] = judge()(result[FREE][1]).to_dict()
        attrs = {"stopped": ending, "gradient": _gradient(target, settings, arrays)}
        return arrays, facts | {"attrs": {"hmc": attrs}}

    return fit


def _gradient(target: Target, settings: Hmc, arrays: Arrays) -> str:
    if not np.any(arrays.get("hmc/grid_level") == EXACT):
        return "cheap, on a fixed grid"
    if settings.gradient == "exact":
        return "exact"
    return f"exact, because {hamiltonian(target).refusal or 'no fixed grid was accurate enough'}"

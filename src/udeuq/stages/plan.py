"""The jobs that a config asks for, given what is already on disk. Imports no JAX."""

import math
from dataclasses import dataclass
from pathlib import Path

from udeuq.config.load import Config
from udeuq.inference.outcomes import BLOCK
from udeuq.runtime.shards import plan_shards, shard_name
from udeuq.stages.inputs import digest
from udeuq.stages.layout import Layout, problem_layout

STARTS_PER_RANK = 256  # some minutes of work, for a model like SEIR with a small network


@dataclass(frozen=True)
class Plan:
    config: Config
    layouts: dict[str, Layout]
    units: dict[tuple[str, str], list[Path]]  # by problem and method

    def stamp(self, name: str = "", method: str = "") -> Path:
        """A file whose name changes with the settings of a method, a problem or the report.

        Results with fixed names depend on it. Unlike Snakemake's own record of parameters, it
        lives with the results, so it holds from whatever directory the workflow is run.
        """
        if method:
            inputs, settings = self.layouts[name].inputs, self.config.problems[name]
            read = inputs.observations
            state = [
                self.layouts[name].identity(method),
                getattr(settings, method).model_dump(exclude={"starts_per_shard"}),
                [settings.predict.model_dump(), inputs.model.text],
                read and [read.origin, read.source, read.notes],
            ]
        else:
            state = [list(key) for key in self.units if name in ("", key[0])]
        key = "_".join(filter(None, (method or "all", name)))
        return self.config.results / ".settings" / f"{key}@{digest(state)}"


def make_plan(config: Config, ranks: int = 1, local_cores: int | None = None) -> Plan:
    """Read and check every input. `local_cores` is None if jobs go to a scheduler."""
    layouts = {name: problem_layout(config, name) for name in config.problems}
    units: dict[tuple[str, str], list[Path]] = {}
    for name, layout in layouts.items():
        if not layout.inputs.model.dim:
            raise config.document.error(
                ("problems", name, "model"), "nothing to estimate. Add a parameter or a network."
            )
        for method in layout.inputs.settings.methods:
            if method == "ensemble":
                names = map(shard_name, _shards(layout, ranks, local_cores))
                units[name, method] = [layout.unit(method, each) for each in names]
            else:
                units[name, method] = layout.chains(method)
    return Plan(config, layouts, units)


def _shards(layout: Layout, ranks: int, local_cores: int | None) -> list[range]:
    settings = layout.inputs.settings.ensemble
    size = STARTS_PER_RANK * ranks
    if local_cores:
        jobs = max(local_cores // ranks, 1)
        size = min(size, BLOCK * math.ceil(settings.starts / jobs / BLOCK))
    return plan_shards(settings.starts, settings.starts_per_shard or size, layout.finished_shards())

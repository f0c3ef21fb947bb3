"""The draws that unfinished chains have saved so far, for a partial report. Imports no JAX."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from udeuq.methods.base import Method, Task
from udeuq.methods.sampler import Sampler
from udeuq.problem.folder import ProblemFolder
from udeuq.runtime.units import Arrays, publish, saved_draws

if TYPE_CHECKING:
    from udeuq.problem.prepared import Prepared

FEWEST_SHOWN = 4  # draws of each chain; R-hat needs so many


class Snapshot(NamedTuple):
    """The first `draws` of some chains, or groups of chains, by the names of their checkpoints."""

    draws: int
    chains: Sequence[str]


def find_snapshot(folder: ProblemFolder, method: Method) -> Snapshot | None:
    """Return the chains and the one length that hold the most draws; None if there are too few."""
    if not isinstance(method, Sampler) or not (most := method.most_shown(folder.inputs)):
        return None
    names = [x.partition(".")[0] for x in method.chains(_shortened(folder, method, most))]
    saved = {x: min(saved_draws(_shards(folder, method), x), most) for x in names}
    choices = [
        Snapshot(draws, [x for x in names if saved[x] >= draws])
        for draws in sorted(set(saved.values()))
        if draws >= FEWEST_SHOWN
    ]
    return max(choices, key=lambda x: x.draws * len(x.chains), default=None)


def write_snapshot(
    folder: ProblemFolder,
    prepared: "Prepared",
    method: Method,
    snapshot: Snapshot,
    starts: Callable[[], Arrays] | None,
    directory: Path,
) -> list[Path]:
    """Write the shards that shorter chains would have made, in `directory`, and return them."""
    from udeuq.runtime.runner import Onlooker

    assert isinstance(method, Sampler)
    settings, paths = _shortened(folder, method, snapshot.draws), []
    fitter, labels = method.fitter(settings, prepared), (folder.inputs.seed, folder.inputs.name)
    for unit in method.chains(settings):
        if unit.partition(".")[0] in snapshot.chains:
            runner = Onlooker(_shards(folder, method) / f"{unit}.npz")
            arrays, facts = fitter(Task(labels, None, starts, runner), unit)
            paths.append(directory / runner.output.name)
            publish(paths[-1], arrays, facts | runner.cost())
    return paths


def _shortened(folder: ProblemFolder, method: Method, draws: int) -> Any:
    return method.chosen(folder.inputs).model_copy(update={"draws": draws})


def _shards(folder: ProblemFolder, method: Method) -> Path:
    return folder.path / "shards" / f"{method.name}-{method.identity(folder)}"

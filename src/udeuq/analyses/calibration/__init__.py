"""Whether a 95% band holds the truth 95% of the time, on data like the user's.

`replicates.py` simulates and fits the data sets, and `scoring.py` scores their bands.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from udeuq.analyses.base import Analysis, Study, section_rule
from udeuq.analyses.calibration.settings import Calibration
from udeuq.config.resolved import Config
from udeuq.errors import suggest
from udeuq.methods import METHODS
from udeuq.methods.base import Method, first_fits_identity, initial_starts
from udeuq.methods.ensemble import first_shards
from udeuq.methods.ensemble.shards import cut
from udeuq.problem.folder import ProblemFolder
from udeuq.runtime.placement import Placement
from udeuq.runtime.work import Cost, Rule, Work, require_few_jobs

SCORE = section_rule(
    "calibrate", f"{__name__}.scoring:run", "calibration", "calibration.nc", "coverage.csv"
)
REPLICATES = Rule("replicates", f"{__name__}.replicates:run")
# These act after the fits, or only place them. Variants that differ in no other share shards.
AFTERWARDS = {"threshold", "significance", "starts_per_shard", "max_starts"}


class CalibrationAnalysis(Analysis):
    name, settings = "calibration", Calibration

    def check_problem(self, config: Config, folder: ProblemFolder) -> None:
        inputs, active = folder.inputs, calibration_of(folder).active
        settings, remedy = calibration_of(folder), "Raise calibration.replicates_per_shard."
        shards = settings.replicates // settings.replicates_per_shard
        require_few_jobs(shards * len(variants(folder)), inputs.name, remedy)
        known = (inputs.truth or inputs.model).quantities
        if active and active.quantity not in known:
            raise config.document.error(
                ("problems", inputs.name, "calibration", "active", "quantity"),
                "the truth has no state or expression of this name. "
                + suggest(active.quantity, known),
            )

    def work(self, study: Study) -> Iterator[Work]:
        for name in self.problems(study.config):
            folder = study.folders[name]
            fits = [] if folder.inputs.truth else study.shards[name].get("ensemble", [])
            truth = [x.output for x in first_shards(folder, fits)]
            every = variants(folder)
            shards = {x.output: x for y in every for x in replicate_work(folder, y, truth)}
            yield from shards.values()
            shown = {self.name, "predict", *(x.method.name for x in every.values())}
            cost = Cost(spare=1000)
            chosen = folder.inputs.settings.chose_methods or calibration_of(folder).methods
            options = {"only_starts": [] if chosen else ["ensemble"]}
            yield folder.work(
                SCORE, sections=shown, inputs=[*truth, *shards], options=options, cost=cost
            )


class MethodVariant(NamedTuple):
    """A method, with the problem's settings or with some of its own."""

    method: Method
    folder: ProblemFolder


def calibration_of(folder: ProblemFolder) -> Calibration:
    return folder.inputs.settings.section("calibration")


def variants(folder: ProblemFolder) -> dict[str, MethodVariant]:
    """Return each method to calibrate, by its label."""
    settings, calibration = folder.inputs.settings, calibration_of(folder)
    methods = settings.methods if calibration.methods is None else calibration.methods
    by_label = {name: MethodVariant(METHODS[name], folder) for name in methods}
    written: dict[str, Any] = calibration.variants
    for label, variant in written.items():
        (name,) = variant.methods
        changed = settings.model_copy(update={name: getattr(variant, name)})
        by_label[label] = MethodVariant(
            METHODS[name], replace(folder, inputs=replace(folder.inputs, settings=changed))
        )
    return by_label


def replicate_work(folder: ProblemFolder, label: str, truth: Sequence[Path] = ()) -> list[Work]:
    """Return one variant's shards. `truth` holds the fits that stand for real data's truth."""
    inputs, calibration, every = folder.inputs, calibration_of(folder), variants(folder)
    method, varied = every[label]
    data = (
        calibration.seed,
        first_fits_identity(folder, initial_starts(folder) * (not inputs.truth)),
    )
    # A sampler starts from the ensemble's fits to the same replicates, as it does in a run.
    started = method.follows_ensemble and "ensemble" in every
    fits = replicate_work(folder, "ensemble") if started else []
    first = [x.place["identity"] for x in fits[:1]]
    sampled = method.follows_ensemble and [first, inputs.settings.predict.draws]
    recipe = method.name, method.chosen(varied.inputs).model_dump(exclude=AFTERWARDS)
    identity = folder.shard_identity("calibration", data, recipe, sampled)
    place = {"kind": "calibration", "identity": identity}
    pieces, works = sum(method.units(varied, None).values()), []
    for i, x in enumerate(cut(range(calibration.replicates), calibration.replicates_per_shard)):
        cost = method.cost(varied.inputs, pieces * len(x), Placement())
        works.append(
            folder.work(
                REPLICATES,
                place | {"unit": f"replicates-{x.start:05d}-{x.stop - 1:05d}"},
                inputs=[*truth, *(shard.output for shard in fits[i : i + 1])],
                options={"variant": label, "replicates": [x.start, x.stop], "started": started},
                cost=replace(cost, megabytes=cost.megabytes + 500, gpu=False, timing=folder.record),
            )
        )
    return works

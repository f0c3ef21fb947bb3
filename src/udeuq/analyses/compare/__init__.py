"""Several problems side by side.

Start with `work.py`. It calls `noise.py` or `side_by_side.py`, which scores the fits with
`contest.py` and words the result with `verdict.py`.
"""

from collections.abc import Iterator, Mapping

from udeuq.analyses.base import SECTION, Analysis, Study
from udeuq.config.resolved import Config
from udeuq.errors import suggest
from udeuq.model.families import FAMILIES
from udeuq.problem.folder import ProblemFolder
from udeuq.runtime.work import Rule, Work, digest

RULE = Rule(
    "compare",
    f"{__name__}.work:run",
    ("{name}/comparison.csv", f"{{name}}/{SECTION}"),
    "{name}/logs/compare.log",
)


class CompareAnalysis(Analysis):
    """The config's `comparisons`, except those of the kind `umap`, which `embed` makes."""

    name = "compare"

    def check(self, config: Config, folders: Mapping[str, ProblemFolder]) -> None:
        for name in config.comparisons:
            _check_comparison(config, folders, name)

    def work(self, study: Study) -> Iterator[Work]:
        for name, each in study.config.comparisons.items():
            if each.kind != "umap":
                stores = tuple(path for x in each.problems for path in study.stores[x].values())
                listed = [study.config.problems[x].chose_methods for x in each.problems]
                settings = digest(each.model_dump(), listed)
                truths = {x: study.folders[x].inputs.truth for x in each.problems if each.noise}
                levels = {x: truth.constants[each.noise] for x, truth in truths.items() if truth}
                options = (
                    levels if each.noise else {x: _counts(study.folders[x]) for x in each.problems}
                )
                yield Work(RULE, study.config.results, {"name": name}, stores, settings, options)


def _counts(folder: ProblemFolder) -> list[str]:
    """Return the observables that have a probability, and not a density."""
    observables = folder.inputs.model.observables
    return [name for name, each in observables.items() if FAMILIES[each.family].counts]


def _check_comparison(config: Config, folders: Mapping[str, ProblemFolder], name: str) -> None:
    comparison = config.comparisons[name]
    for i, problem in enumerate(comparison.problems):
        keys = ("comparisons", name, "problems", i)
        if problem not in folders:
            raise config.document.error(
                keys, f"no problem is called '{problem}'. {suggest(problem, folders)}"
            )
        inputs, first = folders[problem].inputs, folders[comparison.problems[0]].inputs
        fault = ""
        if inputs.settings.lacks_data:
            fault = "has no data, and so no fit. List only problems that are fitted."
        elif comparison.kind == "umap" and "ensemble" not in inputs.settings.methods:
            fault = "has no ensemble to embed. Add ensemble to its `methods`."
        elif comparison.kind == "umap" and inputs.model.dim != first.model.dim:
            fault = (
                f"has {inputs.model.dim} free values and {first.name} has {first.model.dim}, so "
                "they share no space. Compare problems of one size."
            )
        elif comparison.noise and not inputs.truth:
            fault = "has no truth to measure an error from. List problems with `simulate`."
        elif comparison.noise and inputs.truth and comparison.noise not in inputs.truth.constants:
            fault = f"has no constant '{comparison.noise}' in its truth model. " + suggest(
                comparison.noise, inputs.truth.constants
            )
        if fault:
            raise config.document.error(keys, f"{problem} {fault}")

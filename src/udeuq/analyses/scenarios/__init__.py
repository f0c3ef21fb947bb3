"""What the fits predict if something changes from a given time.

Start with `work.py`, which solves with `solve.py` and compares with `contrast.py`.
"""

from collections.abc import Iterator

from udeuq.analyses.base import SECTION, Analysis, Study
from udeuq.analyses.scenarios.settings import (
    ScenarioEntry,
    entries,
    in_words,
    period,
    place,
    read_scenario,
)
from udeuq.config.resolved import Config
from udeuq.data.clock import earlier, to_moment, to_text
from udeuq.problem.folder import ProblemFolder
from udeuq.report.style import printable
from udeuq.runtime.work import Rule, Work

RULE = Rule(
    "scenarios",
    f"{__name__}.work:run",
    ("{name}/scenarios.csv", "{name}/scenarios/differences.csv", f"{{name}}/scenarios/{SECTION}"),
    "{name}/logs/scenarios.log",
)


class ScenariosAnalysis(Analysis):
    name, settings = "scenarios", dict[str, ScenarioEntry]

    def check_problem(self, config: Config, folder: ProblemFolder) -> None:
        inputs = folder.inputs
        for label in entries(inputs):
            if read_scenario(inputs, config.document, label).start >= inputs.until:
                origin = to_moment(inputs.observations.origin if inputs.observations else "0")
                raise config.document.error(
                    (*place(inputs, label), "from"),
                    f"the predictions end at {to_text(earlier(origin, -inputs.until))} "
                    f"(t = {inputs.until:g}), so they would show nothing of this change. Set "
                    "`predict.until` to a later time, or begin earlier.",
                )

    def work(self, study: Study) -> Iterator[Work]:
        for name in self.problems(study.config):
            folder, document = study.folders[name], study.config.document
            written = entries(folder.inputs)
            changes = [read_scenario(folder.inputs, document, label) for label in written]
            yield folder.work(
                RULE,
                inputs=study.stores[name].values(),
                sections=[self.name],
                options={
                    "periods": [period(x) for x in changes],
                    "side_by_side": folder.inputs.settings.chose_methods,
                },
            )

    def describe(self, config: Config, folder: ProblemFolder) -> Iterator[str]:
        for label, entry in entries(folder.inputs).items():
            start = read_scenario(folder.inputs, config.document, label).start
            yield printable(f"  scenario {label}: {in_words(entry)}; it begins at t = {start:g}")

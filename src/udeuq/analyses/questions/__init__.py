"""Probabilities, peaks, totals and numbers averted, from the answer's draws.

`settings.py` reads a question, `courses.py` solves for its quantity at the times of `times.py`, and
`findings.py` makes the answer of that. `work.py` and `api/questions.py` both start at the last.
"""

from collections.abc import Iterator

from udeuq.analyses.base import SECTION, Analysis, Study
from udeuq.analyses.questions.settings import QuestionEntry, planned_times, read_questions
from udeuq.config.resolved import Config
from udeuq.problem.folder import ProblemFolder
from udeuq.report.style import count
from udeuq.runtime.work import Cost, Rule, Work

RULE = Rule(
    "questions",
    f"{__name__}.work:run",
    ("{name}/questions.csv", f"{{name}}/questions/{SECTION}"),
    "{name}/logs/questions.log",
)
SECONDS = 4  # for each question, most of them to compile


class QuestionsAnalysis(Analysis):
    name, settings = "questions", dict[str, QuestionEntry]

    def check_problem(self, config: Config, folder: ProblemFolder) -> None:
        read_questions(folder.inputs, config.document)

    def work(self, study: Study) -> Iterator[Work]:
        for name in self.problems(study.config):
            folder = study.folders[name]
            asked = read_questions(folder.inputs, study.config.document)
            changes = any(x.change for x in asked.values())
            yield folder.work(
                RULE,
                inputs=study.stores[name].values(),
                sections=[self.name, *["scenarios"] * changes],
                options={"times": [planned_times(x) for x in asked.values()]},
                cost=Cost(seconds=SECONDS * len(asked)),
            )

    def describe(self, config: Config, folder: ProblemFolder) -> Iterator[str]:
        yield f"  {count(len(folder.inputs.settings.section(self.name)), 'question')} to answer"

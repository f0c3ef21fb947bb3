"""What the fits predict if something changes from a given time."""

from collections.abc import Iterator

from udeuq.analyses.base import Analysis, Study
from udeuq.analyses.scenarios.settings import ScenarioEntry
from udeuq.runtime.work import Work


class ScenariosAnalysis(Analysis):
    name, settings = "scenarios", dict[str, ScenarioEntry]

    def work(self, study: Study) -> Iterator[Work]:
        return iter(())

"""The interface of an analysis. Imports no JAX."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from udeuq.config.resolved import Config
from udeuq.problem.folder import ProblemFolder
from udeuq.runtime.work import Rule, Work

SECTION = "section.json"


class Study(NamedTuple):
    """The fits that a run makes, by problem and then by method."""

    config: Config
    folders: Mapping[str, ProblemFolder]
    shards: Mapping[str, Mapping[str, list[Work]]]
    stores: Mapping[str, Mapping[str, Path]]


class Analysis(ABC):
    """Work that follows the fits. Any whose last output is a SECTION is shown in the report."""

    name: ClassVar[str]
    settings: ClassVar[Any] = None  # the schema of a problem's section of this name, if it has one
    needs_data: ClassVar[bool] = True

    def problems(self, config: Config) -> list[str]:
        """Return the problems that ask for it. Refits share their settings, but are left out."""
        return [
            x for x in config.written if self.settings and config.problems[x].section(self.name)
        ]

    def check(self, config: Config, folders: Mapping[str, ProblemFolder]) -> None:
        """Raise an InputError for any settings of the analysis that do not suit the study."""
        for name in self.problems(config):
            self.check_problem(config, folders[name])

    def check_problem(self, config: Config, folder: ProblemFolder) -> None:  # noqa: B027
        """Raise an InputError for settings that do not suit their problem."""

    def preparations(self, config: Config, folder: ProblemFolder) -> list[Work]:
        """Return work that freezes whatever else it needs from the files of one of its problems."""
        return []

    @abstractmethod
    def work(self, study: Study) -> Iterator[Work]:
        """Yield the jobs of the analysis."""

    def describe(self, config: Config, folder: ProblemFolder) -> Iterator[str]:
        """Yield lines for `udeuq check`, about one of its problems."""
        return iter(())


def section_rule(name: str, action: str, folder: str, *files: str) -> Rule:
    """Return the rule of work that writes some files and a section, in its problem's `folder`."""
    outputs = tuple(f"{{name}}/{folder}/{file}" for file in (*files, SECTION))
    return Rule(name, action, outputs, f"{{name}}/logs/{name}.log")

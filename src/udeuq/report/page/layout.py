"""What each chapter shows at once, and what it folds away."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import NamedTuple

from udeuq.report.section import Concern, Figure, ReportTable, Section, Trust
from udeuq.report.style import count

FIT, LEARNED, ESTIMATES, METHODS = "Fit and states", "Learned terms", "Estimates", "Methods"
CHECKS, REST = "Checks", "Details"
MOST_TITLES = 5  # beside a fold's own
LEADING = "answer-"  # starts the file name of a figure on the first screen
# A figure's fold, by how its file name starts. Any other shows the fit.
FOLDS = {
    LEARNED: ("learned", "priors"),
    ESTIMATES: ("parameters", "pairs", "subject-values"),
    METHODS: ("waterfall", "levels", "traces", "tempering", "elbo"),
}
# The analyses, by folder, whose warnings are also doubts about the fit.
TESTS_OF_THE_FIT = ("calibration", "profile", "forecast")


class Fold(NamedTuple):
    """A folded part of a chapter."""

    title: str
    section: Section

    @property
    def contents(self) -> str:
        """Return what it holds, in a line."""
        titles = [x.title for x in self.section.figures] + [x.title for x in self.section.tables]
        named = [x for x in dict.fromkeys(y.split(" (")[0] for y in titles) if x != self.title]
        return " · ".join(named[:MOST_TITLES] + ["…"] * (len(named) > MOST_TITLES))


class Raised(NamedTuple):
    """A warning, with the folder and the title of its analysis. Both are empty for the fit's."""

    concern: Concern
    folder: str = ""
    analysis: str = ""


@dataclass(frozen=True)
class Chapter:
    """The sections of one problem, regression or comparison. `analyses` are by folder."""

    name: str
    main: Section
    analyses: dict[str, Section]
    folder: str = ""  # of `main`, if that is an analysis, as the forecasts of several places are

    @property
    def is_problem(self) -> bool:
        return bool(self.main.subject and self.main.subject.model)

    @property
    def opens_paragraphs(self) -> bool:
        """Whether its paragraphs stand open. The grounds of a comparison's verdict are folded."""
        return self.is_problem or not self.main.verdict

    @property
    def runs(self) -> list[str]:
        return [run.name for run in self.main.subject.runs] if self.main.subject else []

    @property
    def warnings(self) -> list[Raised]:
        """Return all its warnings, and then its notes."""
        raised = [Raised(x, self.folder) for x in self.main.concerns]
        raised += [Raised(x, key, y.title) for key, y in self.analyses.items() for x in y.concerns]
        return sorted(raised, key=lambda x: not x.concern.remedy)

    def source(self, raised: Raised) -> str:
        """Return the analysis and the method that raised a warning, less what goes unsaid."""
        method = raised.concern.method
        is_plain = self.runs == [method] or method == raised.folder
        return ", ".join(filter(None, (raised.analysis, "" if is_plain else method)))

    @property
    def trust(self) -> Trust | None:
        """Return the fit's verdict, lowered if an analysis that tests the fit has a warning."""
        trust = self.main.trust
        if not trust or trust.level == "bad":
            return trust
        others = set(self.runs) - {trust.method}
        for concern, folder, _ in self.warnings:
            if folder in TESTS_OF_THE_FIT and concern.remedy and concern.method not in others:
                clause = f"the analysis `{folder}` warns “{concern.title}”"
                sentence = f"{trust.sentence.removesuffix('.')}; also, {clause}."
                if trust.level == "good":
                    sentence = (
                        f"Use these numbers with care: the fit passed its checks, but {clause}."
                    )
                return Trust("care", sentence, concern.remedy, trust.method)
        return trust

    @property
    def leading_figures(self) -> list[Figure]:
        """Return the figures made for the first screen; if there are none, the most telling one."""
        figures = self.main.figures
        fits, terms = (
            [x for x in figures if x.file.startswith(LEADING + y)] for y in ("fit", "term")
        )
        # In turns, so that the first row has one of each.
        made = [x for pair in zip_longest(fits, terms) for x in pair if x]
        return made or [x for x in figures if _fold_of(x, self.runs) != METHODS][:1]

    @property
    def has_small_figures(self) -> bool:
        return any(x.file.startswith(LEADING) for x in self.main.figures)

    @property
    def folds(self) -> list[Fold]:
        """Return all that is not shown at once: the fit's parts, and then each analysis."""
        shown = {x.file for x in self.leading_figures}
        main = _unled(
            replace(self.main, figures=[x for x in self.main.figures if x.file not in shown])
        )
        main = replace(main, paragraphs=()) if self.opens_paragraphs else main
        folds = list(_parts(main, self.runs)) if self.is_problem else [Fold(REST, main)]
        folds += [Fold(x.title, _unled(x)) for x in self.analyses.values()]
        return [x for x in folds if x.section.paragraphs or x.section.tables or x.section.figures]

    @property
    def flags(self) -> str:
        """Return how many warnings it has, in words; "" if none."""
        warnings = sum(bool(x.concern.remedy) for x in self.warnings)
        return count(warnings, "warning") if warnings else ""


def in_fold(fold: str, *tables: ReportTable) -> list[ReportTable]:
    """Return the tables, marked for one fold of a problem's chapter."""
    return [replace(table, fold=fold) for table in tables]


def _unled(section: Section) -> Section:
    return replace(section, tables=[x for x in section.tables if not x.leads])


def _parts(main: Section, methods: Sequence[str]) -> Iterator[Fold]:
    for title in (FIT, LEARNED, ESTIMATES, CHECKS, METHODS):
        tables = [x for x in main.tables if (x.fold or METHODS) == title]
        figures = [x for x in main.figures if _fold_of(x, methods) == title]
        yield Fold(title, Section(title, (), tables, figures))


def _fold_of(figure: Figure, methods: Sequence[str]) -> str:
    if figure.file.startswith(tuple(methods)):  # as a new method may name its own
        return METHODS
    return next((fold for fold, stems in FOLDS.items() if figure.file.startswith(stems)), FIT)

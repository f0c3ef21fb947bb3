"""The rough CPU time of each method and analysis in a plan, for `udeuq check`. Imports no JAX."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from udeuq.analyses.base import SECTION
from udeuq.methods import METHODS
from udeuq.methods.base import initial_starts
from udeuq.pipeline.plan import FIGURES
from udeuq.pipeline.provisional import finished_outputs
from udeuq.pipeline.schedule import make_batches
from udeuq.problem.folder import ProblemFolder
from udeuq.report.style import count
from udeuq.runtime.placement import Placement
from udeuq.runtime.progress import in_units
from udeuq.runtime.work import START_UP_SECONDS, Work

OTHER = "results"  # the item for preparing, tables and figures
WORKER_JOB_SECONDS = 4  # to trace and compile, in a process that has loaded its libraries
SECOND_FIT_COST = 1.5  # of a fit with errors that persist, against the same fit without


class PriceList:
    """A plan's works by problem, regression or comparison, and then by method or analysis."""

    def __init__(self, works: Sequence[Work], placement: Placement) -> None:
        self.works, self.finished = works, finished_outputs(works)
        has_workers = placement.local_cores and placement.ranks == 1
        self.start_up = WORKER_JOB_SECONDS if has_workers else START_UP_SECONDS
        # Of the works that share a job, only one pays for starting it.
        self.riders = {x for batch in make_batches(works, placement).values() for x in batch[1:]}
        self.gradient_seconds: dict[str, float] = {}  # by problem, as they are measured
        self.items: dict[str, dict[str, list[Work]]] = defaultdict(lambda: defaultdict(list))
        for work in works[:-1]:
            self.items[work.output.relative_to(work.results).parts[0]][_item(work)].append(work)

    def seconds(self, works: Sequence[Work]) -> float:
        """Return the CPU time of some of the works."""
        return sum(
            self.start_up * (x.output not in self.riders)
            + x.cost.price(self.gradient_seconds.get(x.name))
            for x in works
        )

    def remaining(self) -> float:
        """Return the CPU time of all that is not finished."""
        return self.seconds([x for x in self.works if x.output not in self.finished])

    def second_fit(self, folder: ProblemFolder) -> float:
        """Return the CPU time of `<name>+correlated`: the chains again, and their first fits."""
        items, settings = self.items[folder.inputs.name], folder.inputs.settings
        shares = {x: 1.0 for x in settings.methods if METHODS[x].markov}
        if starts := initial_starts(folder):
            shares["ensemble"] = starts / settings.section("ensemble").starts
        return SECOND_FIT_COST * sum(x * self.seconds(items[name]) for name, x in shares.items())

    def added_starts(self, folder: ProblemFolder) -> float:
        """Return the CPU time of the most starts that an unfinished ensemble may add."""
        works = self.items[folder.inputs.name].get("ensemble", [])
        if all(x.output in self.finished for x in works):
            return 0
        settings, each = folder.inputs.settings.section("ensemble"), self.gradient_seconds
        seconds = sum(x.cost.price(each.get(x.name)) for x in works if x.rule.makes_shards)
        return (settings.totals()[-1] / settings.starts - 1) * seconds

    def lines(self, name: str) -> Iterator[str]:
        """Yield a line for each item. One that has shards counts those, as `udeuq status` does."""
        for item, works in sorted(self.items[name].items(), key=lambda x: x[0] == OTHER):
            counted = [x for x in works if x.rule.makes_shards] or works
            done = sum(x.output in self.finished for x in counted)
            price = core_hours(self.seconds(works))
            yield f"  {item:8} {count(len(counted), 'job')}, {done} done; about {price}"


def core_hours(seconds: float) -> str:
    """Return a CPU time to two digits, and also in smaller units if it is under an hour."""
    hours, short = float(f"{seconds / 3600:.2g}"), in_units(float(f"{seconds:.2g}"))
    return f"{hours:,g} core-hours" + f" ({short})" * (0 < hours < 1)


def _item(work: Work) -> str:
    if "kind" in work.place:
        return work.place["kind"]
    if work.output.name != SECTION or work.rule == FIGURES:
        return OTHER
    # A problem's analysis has a folder of its own name.
    folders = work.output.relative_to(work.results).parts[1:-1]
    return folders[0] if folders and folders[0] != "figures" else work.rule.name

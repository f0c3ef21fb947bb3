"""The workflow's work, done in this process on threads."""

from collections.abc import Callable, Sequence

from udeuq.api.progress import FitDisplay
from udeuq.methods import METHODS
from udeuq.methods.fitting import fit_unit
from udeuq.problem.folder import ProblemFolder
from udeuq.problem.prepared import Prepared
from udeuq.runtime.driver import Stopwatch
from udeuq.runtime.progress import Report
from udeuq.runtime.runner import Runner
from udeuq.runtime.signals import Signals
from udeuq.runtime.threads import on_threads
from udeuq.runtime.units import locked, restore
from udeuq.runtime.work import Work


def fit_shards(
    folder: ProblemFolder, prepared: Prepared, works: Sequence[Work], display: FitDisplay
) -> None:
    """Make those of one method's shards that no earlier call has made."""
    if not works:
        return
    method, stopwatch = METHODS[works[0].place["kind"]], Stopwatch()
    fitter = method.fitter(folder.inputs.settings.section(method.name), prepared)

    def make(work: Work, report: Report, signals: Signals) -> None:
        with locked(work.output):
            if not restore(work.output):
                runner = Runner(work.output, report, signals=signals, stopwatch=stopwatch)
                fit_unit(folder, fitter, work, runner)

    in_stages(make, works, display.stage(f"{folder.inputs.name}, {method.name}", len(works)))


def in_stages(
    do: Callable[[Work, Report, Signals], None], works: Sequence[Work], reports: Sequence[Report]
) -> None:
    """Do the works on all cores. One that reads the output of another waits for that."""
    signals, waiting = Signals(), list(range(len(works)))

    def one(index: int) -> None:
        do(works[index], reports[index], signals)
        reports[index](1.0)

    while waiting:
        outputs = {works[i].output for i in waiting}
        stage = [i for i in waiting if outputs.isdisjoint(works[i].inputs)]
        on_threads(one, stage, signals)
        waiting = [i for i in waiting if i not in stage]

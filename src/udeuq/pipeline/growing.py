"""The report before the end of a run: a page of the sections that are ready, which says so."""

import logging
import time
from collections.abc import Collection, Sequence
from pathlib import Path

from udeuq.pipeline.provisional import finished_outputs, mark_provisional
from udeuq.runtime.units import locked
from udeuq.runtime.work import Work

# A page of more sections than this rests between writings, for so long for each further section.
# Writing it after every one would take time in proportion to their number squared.
FEW_SECTIONS, SECONDS_EACH = 20, 0.2

log = logging.getLogger("udeuq")


def grow_report(plan: Sequence[Work]) -> None:
    """Add what has finished to the report, unless that is everything: its own job comes next."""
    report = plan[-1]
    try:
        with locked(report.output, quietly=True):
            if _is_resting(report):
                return
            ready = finished_outputs(plan).intersection(report.inputs)
            if 0 < len(ready) < len(report.inputs):
                write_unfinished(report, ready)
                log.info(
                    "Report so far, with %d of %d sections: %s",
                    *(len(ready), len(report.inputs), report.output),
                )
    except Exception as failure:  # the job's own result is sound, and must not be lost to this
        log.warning("Warning: could not add to the unfinished report: %s", failure)
        log.debug("Unexpected error", exc_info=failure)


def _is_resting(report: Work) -> bool:
    rest = SECONDS_EACH * (len(report.inputs) - FEW_SECTIONS)
    return report.output.exists() and 0 <= time.time() - report.output.stat().st_mtime < rest


def write_unfinished(
    report: Work, ready: Collection[Path], lacking: Sequence[Path] = ()
) -> list[str]:
    """Write the page with the `ready` of its inputs, and return its warnings.

    `lacking` are the stores of methods that a ready section has nothing of.
    """
    from udeuq.report.write import write_report

    methods = [x.with_suffix("") for x in lacking]
    pending = [x.parent for x in report.inputs if x not in ready]
    folders = [x.parent for x in report.inputs]
    lines = write_report(report.results, [*folders, *methods], [*methods, *pending])
    mark_provisional(report.output)
    return lines

"""The function that each rule of `workflow/rules/core.smk` runs, under the rule's name.

Each imports what it needs when it is called, so that planning imports no JAX.
"""

from collections.abc import Callable
from pkgutil import resolve_name

from udeuq.runtime.work import Job, Work


def prepare(job: Job) -> None:
    from udeuq.problem.prepared import prepare_job

    prepare_job(job)


def shard(job: Job) -> None:
    from udeuq.methods.fitting import fit_job

    fit_job(job)


def chain(job: Job) -> None:
    shard(job)  # every method fits through one interface


def predict(job: Job) -> None:
    from udeuq.methods.fitting import store_job

    store_job(job)


def figures(job: Job) -> None:
    from udeuq.methods import figures_job

    figures_job(job)


def report(job: Job) -> None:
    from udeuq.report.write import report_job

    report_job(job)


STEPS = {step.__name__: step for step in (prepare, shard, chain, predict, figures, report)}


def action_of(work: Work) -> Callable[[Job], None]:
    """Return the function that does a work: one of these, or the `action` of its rule."""
    return STEPS.get(work.rule.name) or resolve_name(work.rule.action)

"""Turning several problems' stores into a table and a chapter of the report."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from udeuq.analyses.compare.contest import Loos, Problems, shown_fits, store_loo
from udeuq.analyses.compare.noise import error_against_noise
from udeuq.analyses.compare.side_by_side import side_by_side
from udeuq.analyses.draws import answering_stores
from udeuq.methods import presenters
from udeuq.report.presenter import read_summaries
from udeuq.report.section import write_section
from udeuq.report.style import listing
from udeuq.results.tables import write_tables
from udeuq.runtime.stores import open_store
from udeuq.runtime.work import Job


def run(job: Job) -> None:
    config, folder = job.config, job.work.output.parent
    comparison = config.comparisons[job.work.name]
    stores = {
        name: answering_stores([x for x in job.work.inputs if x.parent.name == name])
        for name in comparison.problems
    }
    folders = {name: paths[0].parent for name, paths in stores.items()}
    fits = {k: read_summaries(folders[k], presenters(x.stem for x in stores[k])) for k in stores}
    listed = [x for x in comparison.problems if config.problems[x].chose_methods]
    if comparison.noise:
        table, section = error_against_noise(
            shown_fits(fits, listed), comparison.noise, job.work.options
        )
    else:
        loos = read_loos(folders, shown_fits(fits, ()))
        table, section = side_by_side(fits, loos, job.work.options, listed)
    if widened := [name for name, path in folders.items() if path.name != name]:
        text = f"For {listing(widened)}, this uses the second fit, with errors that persist."
        section = replace(section, paragraphs=[text, *section.paragraphs])
    write_tables(folder, comparison=table)
    write_section(folder, section)


def read_loos(folders: Mapping[str, Path], problems: Problems) -> Loos:
    """Return PSIS-LOO for each store of Markov chains that has the group `log_likelihood`."""
    loos = {}
    for name, fits in problems.items():
        for fit in (x for x in fits if x.markov):
            with open_store(folders[name] / f"{fit.method}.nc") as store:
                if "log_likelihood" in store.children:
                    loos[name, fit.method] = store_loo(store)
    return loos

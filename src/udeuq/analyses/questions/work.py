"""The config's questions, answered from the answer's draws."""

from dataclasses import replace

import pandas as pd

from udeuq.analyses.draws import open_answering, ranked_fits, write_no_answer
from udeuq.analyses.questions.courses import FittedDraws
from udeuq.analyses.questions.findings import answer
from udeuq.analyses.questions.section import TITLE, questions_section
from udeuq.analyses.questions.settings import entries, make_inquiry
from udeuq.analyses.scenarios.settings import planned_change
from udeuq.problem.prepared import load_prepared
from udeuq.report.section import write_section
from udeuq.results.process import with_fitted_effort
from udeuq.results.store import predicted_draws
from udeuq.results.tables import write_tables
from udeuq.runtime.stores import open_store
from udeuq.runtime.work import Job


def run(job: Job) -> None:
    folder, stores = open_answering(job)
    if not (fits := ranked_fits(stores, side_by_side=False)):
        write_no_answer(job, TITLE)
        return
    inputs, (system, rows, _), document = folder.inputs, load_prepared(folder), job.config.document
    is_wider = folder.path != job.work.inputs[1].parent
    best = fits[0]._replace(problem=inputs.name * is_wider)
    free = predicted_draws(path := folder.path / f"{best.fit.method}.nc")
    with open_store(path) as store:
        system = with_fitted_effort(system, store, free)
    last = float(rows.time.max())
    draws = FittedDraws(
        system, rows, inputs.held_out, last, free, inputs.seed, best.status, best.origin
    )
    tables, concerns, model = [], [], system.model
    for (label, entry), (times, period) in zip(
        entries(inputs).items(), job.work.options["times"], strict=True
    ):
        change = period and planned_change(model, inputs, document, entry.scenario, period)
        with document.at(("problems", job.work.place["name"], "questions", label)):
            found = answer(draws, make_inquiry(model, entry, times, change, inputs.until))
        found.table.insert(0, "question", label)
        tables.append(found.table)
        concerns += found.concerns
    table, directory = pd.concat(tables, ignore_index=True), job.work.output.parent
    write_tables(directory.parent, questions=table)
    section = questions_section(table, rows.origin, best.source)
    write_section(directory, replace(section, concerns=list(dict.fromkeys(concerns))))

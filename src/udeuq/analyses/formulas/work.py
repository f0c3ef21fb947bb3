"""The job that finds a problem's formulas, and writes all about them."""

from udeuq.analyses.draws import open_answering, ranked_fits, write_no_answer
from udeuq.analyses.formulas import question_of
from udeuq.analyses.formulas.answer import find_formulas
from udeuq.analyses.formulas.contrast import contrast
from udeuq.analyses.formulas.figures import Painter
from udeuq.analyses.formulas.section import formulas_section
from udeuq.analyses.formulas.tables import candidates_table, formulas_table, terms_table
from udeuq.analyses.formulas.writing import model_file
from udeuq.problem.prepared import load_prepared
from udeuq.report.section import write_section
from udeuq.results.store import predicted_draws
from udeuq.results.tables import write_tables
from udeuq.runtime.files import write_text
from udeuq.runtime.work import Job


def run(job: Job) -> None:
    (folder, stores), directory = open_answering(job), job.work.output.parent
    if not (fits := ranked_fits(stores, side_by_side=False)):
        write_no_answer(job, "Formulas")
        return
    store = folder.path / f"{fits[0].fit.method}.nc"
    inputs, (system, rows, _) = folder.inputs, load_prepared(folder)
    question = question_of(job.config, folder)
    answer = find_formulas(question, system, rows, predicted_draws(store), inputs.seed)
    terms = terms_table(answer)
    write_tables(directory.parent, formulas=formulas_table(answer))
    write_tables(directory, terms=terms, candidates=candidates_table(answer))
    best = answer.best
    text = model_file(question, answer.slots.library, best.key, answer.slots.numbers(best))
    write_text(directory / "model.yaml", text)
    contrasts = [contrast(answer, system, i) for i in range(len(question.outputs))]
    painter = Painter(rows.origin, inputs.model.labels)
    write_section(directory, formulas_section(answer, store.stem, terms, contrasts, painter))

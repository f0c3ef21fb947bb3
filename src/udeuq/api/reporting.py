"""`udeuq.report`: the workflow's page, for one fit."""

from pathlib import Path

import xarray as xr

from udeuq.api.answer import answer_of, open_result, summarise_result
from udeuq.api.problem import Problem, require_problem
from udeuq.api.stored import as_stored
from udeuq.errors import InputError
from udeuq.methods import presenters
from udeuq.report.canvas import png_only
from udeuq.report.chapter import problem_section
from udeuq.report.checks import checks_table
from udeuq.report.page.layout import Chapter
from udeuq.report.write import render
from udeuq.runtime.files import write_text


def report(
    problem: Problem, result: xr.DataTree | str | Path, path: str | Path = "report.html"
) -> Path:
    """Write the workflow's report on one fit, as an HTML file that needs no other.

    Parameters
    ----------
    problem
        The problem that was fitted.
    result
        From `fit` or `load_result`, or a path that `load_result` takes.
    path
        The file to write. It replaces any that is there.

    Returns
    -------
    pathlib.Path
        The file.
    """
    require_problem(problem, "report")
    if not isinstance(path, str | Path) or Path(path).suffix.lower() not in (".html", ".htm"):
        raise InputError(
            f"report: {path!r} is no HTML file. Give a path such as 'report.html'. For a PDF, "
            "print the page from a browser."
        )
    with open_result(result, "report") as store:
        fit = summarise_result(store, "report")
        as_stored(problem, store, "report")  # refuses the fit of another problem
    answer, shown = answer_of(fit), presenters([fit.method])
    with png_only():
        section = problem_section([fit], shown, (answer, answer), checks_table([fit], shown))
    path = Path(path).expanduser()
    page = render([Chapter(problem._inputs.name, section, {})])
    try:
        write_text(path, page)
    except OSError as error:
        raise InputError(
            f"report: cannot write {path}: {error.strerror}. Give another path."
        ) from None
    return path

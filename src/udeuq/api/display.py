"""How problems, fits and findings look in a terminal and in a notebook."""

import base64
import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from html import escape
from typing import Any

import pandas as pd

from udeuq.api.answer import answer_of, estimates
from udeuq.data.clock import to_dates
from udeuq.data.observations import Observations
from udeuq.methods import presenters
from udeuq.model.facts import split_canonical
from udeuq.model.unknowns import term_sections
from udeuq.problem.inputs import Inputs
from udeuq.report.concerns import find_concerns
from udeuq.report.page.equations import model_equations
from udeuq.report.section import Cell, EquationGroup, ReportTable, Section
from udeuq.report.style import count, listing, number, pathless, printable
from udeuq.report.verdict import judge_answer
from udeuq.results.summary import Summary

WIDTH = 100  # characters
MOST_ROWS = 20  # of a table, or of a part of a model
# By a section of a model file: its title, and how it writes a name with its entry.
PARTS = {
    "equations": ("Equations", "d{}/dt = {}"),
    "flows": ("Flows", "{}: {}"),
    "process": ("Process", "{}: {}"),
    **dict.fromkeys(term_sections(), ("Learned terms", "{}: {}")),
    "expressions": ("Expressions", "{} = {}"),
    "observables": ("Observations", "{} ~ {}"),
    "states": ("Initial states", "{}(0) = {}"),
    "parameters": ("Priors", "{} ~ {}"),
    "constants": ("Constants", "{} = {}"),
}


def problem_text(inputs: Inputs, rows: Observations, engine: str) -> str:
    """Return a problem's data and its model, for a terminal."""
    lines, facts = [f"Problem {inputs.name}"], _facts(inputs, rows, engine)
    parts = {name: [text] for name, text in facts.items()}
    sections = split_canonical(inputs.model.canonical)[0]
    for section, (title, form) in PARTS.items():
        entries = sections.get(section, {}).items()
        parts.setdefault(title, []).extend(form.format(k, _entry(x)) for k, x in entries)
    for title, texts in parts.items():
        rest = len(texts) - MOST_ROWS
        shown = texts[:MOST_ROWS] + [f"and {rest:,} more"] * (rest > 0)
        lines += [_cut(f"  {title * (i == 0):16}{x}") for i, x in enumerate(shown)]
    return "\n".join(lines)


def problem_html(inputs: Inputs, rows: Observations, engine: str) -> str:
    """Return a problem's data, and its model as mathematics."""
    cells = {name: escape(text) for name, text in _facts(inputs, rows, engine).items()}
    groups = model_equations(split_canonical(inputs.model.canonical)[0])
    cells |= {group.title: _mathematics(group) for group in groups}
    style = 'style="text-align:left;vertical-align:top"'
    body = "".join(f"<tr><th {style}>{k}</th><td {style}>{x}</td></tr>" for k, x in cells.items())
    return f"<div><h4>Problem {escape(inputs.name)}</h4><table>{body}</table></div>"


def describe_fit(fit: Summary) -> Section:
    """Return the report's verdict on a fit, its estimates and its warnings."""
    answer, shown = answer_of(fit), presenters([fit.method])
    trust, table = judge_answer(answer, [fit], shown), estimates(fit, answer).reset_index()
    unsaid = ["status", "source", *["condition"] * (table["condition"].nunique() < 2)]
    return Section(
        f"Fit of {fit.attrs['problem']} by {fit.method}: {shown[fit.method].size(fit)}",
        tables=[ReportTable.of("Estimates", table.drop(columns=unsaid))],
        concerns=find_concerns(fit, shown[fit.method]),
        verdict=f"{trust.sentence} {trust.remedy}".strip(),
    )


def as_text(section: Section, footer: str) -> str:
    """Return a section without its figures, for a terminal."""
    blocks = [_filled(x) for x in (section.title, section.verdict, *section.paragraphs)]
    for table in (x for x in section.tables if x.rows):
        rows = [_texts(x) for x in (table.columns, *table.rows[:MOST_ROWS])]
        columns = [
            [(x.rjust if is_numeric else x.ljust)(max(map(len, column))) for x in column]
            for *column, is_numeric in zip(*rows, table.numeric, strict=True)
        ]
        lines = [table.title, *("  " + "  ".join(x).rstrip() for x in zip(*columns, strict=True))]
        blocks += ["\n".join(map(printable, lines)), _left_out(table)]
    blocks += [_filled(x) for x in (*_warnings(section), footer)]
    return "\n\n".join(filter(None, blocks))


def as_html(section: Section, footer: str) -> str:
    """Return a section with its figures. It has no colours, so it suits a dark notebook too."""
    blocks = [f"<h4>{escape(section.title)}</h4>", _paragraph(section.verdict, "strong")]
    blocks += map(_paragraph, section.paragraphs)
    for table in (x for x in section.tables if x.rows):
        blocks += [_paragraph(table.title, "em"), _frame(table).to_html(index=False, border=0)]
        blocks.append(_paragraph(f"{_left_out(table)} {table.note}".strip(), "small"))
    blocks += map(_paragraph, _warnings(section))
    for figure in section.figures:
        source = f"data:image/png;base64,{base64.b64encode(figure.png).decode()}"
        blocks.append(
            f'<img src="{source}" alt="{escape(figure.title)}" style="width:100%;max-width:800px">'
        )
        blocks.append(_paragraph(f"{figure.title}. {figure.caption}", "small"))
    return f"<div>{''.join(blocks)}{_paragraph(footer, 'small')}</div>"


def _facts(inputs: Inputs, rows: Observations, engine: str) -> dict[str, str]:
    """Return what a problem has besides its model's formulas."""
    if not rows:
        return {"Data": "none", "Unknowns": count(inputs.model.dim, "free value"), "Engine": engine}
    ends = float(rows.time.min()), float(rows.time.max())
    dates = to_dates(rows.origin, ends)
    span = f"t = {number(ends[0])} to {number(ends[1])}"
    facts = {
        "Data": pathless(rows.source),
        "Times": f"{dates[0]} to {dates[1]}, or {span}" if dates else span,
    }
    if not dates and rows.origin != "0":
        facts["Times"] += f", counted from {rows.origin}"
    if inputs.held_out:
        facts["Held out"] = count(len(inputs.held_out), "observation")
    if len(inputs.model.conditions) > 1:
        facts["Conditions"] = listing(list(inputs.model.conditions))
    return facts | {"Unknowns": count(inputs.model.dim, "free value"), "Engine": engine}


def _entry(entry: Any) -> str:
    """Return an entry of a model file on one line. A parameter's begins with its prior."""
    if isinstance(entry, Mapping):
        keys = sorted((x for x in entry if x != "entries"), key=lambda x: x != "prior")
        return ", ".join(f"{k} " * (k != "prior") + _entry(entry[k]) for k in keys)
    if isinstance(entry, list):
        return f"[{', '.join(map(_entry, entry))}]"
    # Writing out the indices leaves a space before each call's bracket and each comma.
    return re.sub(r"(?<=\w) (?=\()| (?=,)", "", " ".join(str(entry).split()))


def _mathematics(group: EquationGroup) -> str:
    lines = [
        "".join(
            f'<math displaystyle="true">{x}</math>'
            for x in (line.left + line.relation, *line.terms)
        )
        for line in group.lines
    ]
    body = "".join(f'<div style="margin:0.2em 0">{x}</div>' for x in lines)
    return body + _paragraph(group.note, "small")


def _frame(table: ReportTable) -> pd.DataFrame:
    return pd.DataFrame([_texts(x) for x in table.rows[:MOST_ROWS]], columns=_texts(table.columns))


def _texts(cells: Sequence[Cell]) -> list[str]:
    return [x if isinstance(x, str) else f"{x.text} {x.aside}".strip() for x in cells]


def _left_out(table: ReportTable) -> str:
    rest = len(table.rows) - MOST_ROWS
    return f"Not shown: {count(rest, 'further row')}." if rest > 0 else ""


def _warnings(section: Section) -> Iterator[str]:
    for x in section.concerns:
        yield f"{'Warning' if x.remedy else 'Note'}: {pathless(x.text)} {x.remedy}".strip()


def _paragraph(text: str, style: str = "span") -> str:
    return f"<p><{style}>{escape(text)}</{style}></p>" if text else ""


def _filled(text: str) -> str:
    return textwrap.fill(printable(text), WIDTH, break_on_hyphens=False, break_long_words=False)


def _cut(line: str) -> str:
    return printable(line if len(line) <= WIDTH else f"{line[: WIDTH - 1]}…")

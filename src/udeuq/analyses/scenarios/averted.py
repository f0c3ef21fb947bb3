"""The table that opens the section on scenarios: what each averts of each observable."""

from collections.abc import Sequence

from udeuq.analyses.scenarios.contrast import Measure, Outcome
from udeuq.model.labels import Labels, label_for
from udeuq.report.section import Cell, Marked, ReportTable
from udeuq.report.shares import percent
from udeuq.report.style import label, number

MOST_ROWS = 12
NOTE = (
    "Medians and 95% intervals, without noise. Each draw is set against its own baseline, and a "
    "rise is a negative number averted."
)


def averted_table(outcomes: Sequence[Outcome], labels: Labels) -> ReportTable:
    """Return a row for each scenario and observable: its sum if it counts, and else its peak."""
    rows: list[dict[str, Cell]] = []
    for outcome in outcomes:
        conditions = list({x.condition for x in outcome.contrasts})
        shown = [
            x for x in outcome.contrasts if x.role == "observable" and x.reached and x.measures
        ]
        for i, x in enumerate(shown):
            measure = max(x.measures, key=lambda each: ("end", "peak", "sum").index(each.name))
            text = f"{measure.name} of {label(x.name, x.condition, conditions)}"
            named = Marked(text, aside=label_for(labels, x.name, ""))
            rows.append(
                {"Scenario": outcome.scenario * (i == 0), "Observable": named, **_cells(measure)}
            )
    note = NOTE + f" These are the first {MOST_ROWS} rows of {len(rows)}." * (len(rows) > MOST_ROWS)
    return ReportTable.keyed("What the scenarios avert", rows[:MOST_ROWS], 2, note=note, leads=True)


def _cells(measure: Measure) -> dict[str, Cell]:
    change, share = measure.difference, measure.share
    averted = [number(0 - float(x), 3) for x in (change.median, change.upper, change.lower)]
    shares = [percent(float(x)) for x in (share.median, share.lower, share.upper)]
    return {
        "Without": number(measure.baseline, 3),
        "With": number(measure.scenario, 3),
        "Averted": Marked(averted[0], "strong", f"{averted[1]} to {averted[2]}"),
        "Share averted": Marked(shares[0], "strong", f"{shares[1]} to {shares[2]}"),
    }

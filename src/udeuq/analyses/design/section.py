"""The section on the next measurements, in words and tables."""

from collections.abc import Iterator

import numpy as np

from udeuq.analyses.design.figures import design_figures
from udeuq.analyses.design.rivals import RivalsBelief
from udeuq.analyses.design.tables import PRIOR, DesignResult, bands_table, design_table
from udeuq.model.labels import Labels
from udeuq.report.answer import WORDS
from udeuq.report.concerns.solver import with_solver_doubt
from udeuq.report.section import Cell, Concern, ReportTable, Section
from udeuq.report.style import count, label, listing, number

TITLE = "What to measure next"
MOST_ROWS = 20
LITTLE = 0.05  # nats, which is about the Monte Carlo error of a gain
SATURATED = 0.5
NOTE = (
    "A gain is the expected information from that row and those above it, in nats. A gain of 0.7 "
    "is worth as much as halving one interval. design.csv has every row."
)


def design_section(result: DesignResult, labels: Labels, none_fits: float) -> Section:
    """Return the section. `none_fits` is the probability that no formula is right, if asked."""
    tables = [_batch_table(result), *_band_table(result)]
    figures, concerns = list(design_figures(result, labels)), list(_concerns(result, none_fits))
    section = Section(
        TITLE, list(_paragraphs(result)), tables, figures, concerns, verdict=_verdict(result)
    )
    return with_solver_doubt(section, [result.belief.candidates.doubt])


def _verdict(result: DesignResult) -> str:
    batch, size = result.batch, result.brief.add
    about = listing(result.brief.target) if result.target else "which formula is right"
    return (
        f"The {count(size, 'measurement')} below {'is' if size == 1 else 'are'} expected to give "
        f"{batch.worth.gains[-1]:.2f} nats about {about}, against {batch.even:.2f} if evenly "
        "spaced."
    )


def _paragraphs(result: DesignResult) -> Iterator[str]:
    belief, is_prior = result.belief, result.status == PRIOR
    known = "the prior" if is_prior else f"{result.source}, {WORDS[result.status]}"
    yield (
        f"The batch is chosen from {count(int(belief.screened.usable.sum()), 'candidate')}. What "
        f"is known so far comes from {known}. The gains take the model as true, and are estimated "
        "from outcomes that played no part in the choice."
    )
    if isinstance(belief, RivalsBelief):
        yield (
            f"The rivals are the {len(belief.refits)} leading formulas, which hold "
            f"{belief.covered:.0%} of all formulas' probability. Certainty about which is right "
            f"would be {belief.entropy:.2f} nats."
        )
    if names := belief.candidates.system.model.correlated:
        yield (
            f"The errors of {listing(names)} persist, so measurements that are close in time share "
            "much of theirs, and tell less."
        )
    if result.batch.worth.saturation > SATURATED:
        yield (
            "The batch would tell more than the draws can resolve. So its larger gains, and the "
            "band afterwards, rest on a linear approximation of the model. If that is poor, the "
            "batch may tell more than they say."
        )


def _batch_table(result: DesignResult) -> ReportTable:
    table, several = design_table(result), len(result.brief.conditions) > 1
    rows: list[dict[str, Cell]] = [
        {
            "Rank": str(x["rank"]),
            **({"Condition": x["condition"]} if several else {}),
            "Observable": x["observable"],
            "Time": x.get("date") or number(x["time"], 6),
            "Gain": f"{x['gain']:.2f}",
        }
        for x in table.head(MOST_ROWS).to_dict("records")
    ]
    return ReportTable.keyed("Measurements to make", rows, 2 + several, note=NOTE, leads=True)


def _band_table(result: DesignResult) -> Iterator[ReportTable]:
    rows: list[dict[str, Cell]] = []
    for key, x in bands_table(result).groupby(["quantity", "condition"], sort=False):
        now, after = ((x[f"upper{k}"] - x[f"lower{k}"]).mean() for k in ("", "_after"))
        rows.append(
            {
                "Quantity": label(str(key[0]), str(key[1]), result.brief.conditions),
                "Width now": number(now, 3),
                "Expected afterwards": number(after, 3),
                "Narrower by": f"{max(1 - after / now, 0):.0%}" if now else "–",
            }
        )
    note = "Of the 95% band, and for a learned term the mean over its range. design/bands.csv has "
    if rows:
        yield ReportTable.keyed("The band afterwards", rows[:MOST_ROWS], 1, note=note + "them all.")


def _concerns(result: DesignResult, none_fits: float) -> Iterator[Concern]:
    usable, kept = result.belief.screened
    if result.status not in (PRIOR, "exact"):
        yield Concern(
            "",
            "A design from inexact draws",
            f"This design comes from {result.source}, {WORDS[result.status]}. Its gains and bands "
            "may be wrong.",
            "Let the chains converge first." if result.status == "unconverged" else "Fit with hmc.",
        )
    if failed := np.count_nonzero(~kept):
        yield Concern(
            "",
            "Failed solves in a design",
            f"{failed:,} of {len(kept):,} draws could not be solved at every candidate. They are "
            "left out, so the gains may be too low.",
            "Check that the model is defined at all feasible times, or raise solver.max_steps.",
        )
    if not usable.all():
        times = result.brief.places.time[~usable]
        yield Concern(
            "",
            "Candidates left out",
            f"{len(times):,} of {len(usable):,} candidates, from t = {times.min():g} to "
            f"{times.max():g}, are left out. Their solves often failed, their noise is undefined, "
            "or their window begins before t = 0.",
            "If they matter, make the model defined there." * bool(times.max() > 0),
        )
    if none_fits > 0.5:
        yield Concern(
            "",
            "A design between poor formulas",
            "Probably none of the formulas is right, so telling them apart is of little use.",
            "Take the learned term as the target.",
        )
    if result.batch.worth.gains[-1] < LITTLE:
        yield Concern(
            "",
            "Little to learn",
            f"The whole batch is expected to give under {LITTLE} nats, so its times mean little.",
            "",
        )

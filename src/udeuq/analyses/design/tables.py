"""The tables of a design. `docs/reference/analyses.md` gives their columns."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from udeuq.analyses.design.batch import ChosenBatch
from udeuq.analyses.design.belief import Belief
from udeuq.analyses.design.narrowing import Narrowing
from udeuq.analyses.design.settings import DesignBrief
from udeuq.analyses.design.targets import TargetValues
from udeuq.data.clock import to_dates
from udeuq.results.tables import with_dates

PRIOR = "prior"  # the status and the source of a design without data


@dataclass(frozen=True)
class DesignResult:
    """All that a design found, for the tables and the report."""

    brief: DesignBrief
    belief: Belief
    batch: ChosenBatch
    target: TargetValues | None  # None for formulas
    origin: str
    status: str = PRIOR
    source: str = PRIOR


def design_table(result: DesignResult) -> pd.DataFrame:
    """Return a row for each measurement. Its time is on the clock of the feasible `times`."""
    places = result.brief.places.take(result.batch.positions)
    names = list(result.belief.candidates.system.model.observables)
    offset = 0 if to_dates(result.origin, ()) is not None else float(result.origin)
    columns = {
        "rank": np.arange(len(places.time)) + 1,
        "condition": [result.brief.conditions[i] for i in places.condition],
        "observable": [names[i] for i in places.observable],
        "time": [float(f"{offset + x:.12g}") for x in places.time],
        "gain": result.batch.worth.gains,
    }
    return with_dates(pd.DataFrame(columns), result.origin)


def gains_table(result: DesignResult) -> pd.DataFrame:
    """Return the gain at each size of the batch, and that of evenly spaced measurements."""
    gains, kept = result.batch.worth.gains, result.belief.screened.kept
    rows = [("chosen", i, x) for i, x in enumerate(gains, 1)]
    table = pd.DataFrame([*rows, ("even", len(gains), result.batch.even)])
    return table.set_axis(["batch", "measurements", "gain"], axis=1).assign(
        draws=len(kept), failed=np.count_nonzero(~kept), status=result.status, source=result.source
    )


def bands_table(result: DesignResult) -> pd.DataFrame:
    """Return the target's 95% band, and the one that is expected afterwards."""
    parts, band = result.target.parts if result.target else [], result.batch.worth.band
    rows = [(x.name, x.condition, x.axis, at) for x in parts for at in x.grid]
    table = pd.DataFrame(rows, columns=["quantity", "condition", "against", "at"])
    values = band._asdict() if band else dict.fromkeys(Narrowing._fields, np.nan)
    return table.assign(**values, status=result.status, source=result.source)

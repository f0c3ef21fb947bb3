"""Another series of a model's inputs, under which it is to predict."""

from pathlib import Path

import numpy as np

from udeuq.config.settings import Data
from udeuq.data.columns import Quantities
from udeuq.data.courses import knots
from udeuq.data.read import open_table
from udeuq.data.row_times import row_times, time_column
from udeuq.errors import InputError
from udeuq.model.conditions import Knots
from udeuq.model.symbolic import Model

# The keys of `data` that say how times and numbers are written, and so hold for this table too.
SHARED = {"time", "time_format", "dates", "decimal"}


def read_new_inputs(path: Path, data: Data | None, model: Model, origin: str) -> dict[str, Knots]:
    """Return each input that has a column in the table, on the clock of the fitted `data`."""
    if not model.inputs or not data:
        raise InputError("the model reads no `inputs` from a table. Set a constant instead.")
    settings = Data(file=str(path), **data.model_dump(include=SHARED))
    settings = settings.model_copy(update={"origin": origin})
    quantities = Quantities(open_table(path, settings, model), settings, model)
    table, clock = quantities.table, time_column(quantities.table, settings, model)
    columns = {k: x for k, x in model.input_columns.items() if quantities.has(x)}
    if not columns:
        wanted = ", ".join(f"'{x}'" for x in dict.fromkeys(model.input_columns.values()))
        raise InputError(f"{path}: no column is an input of the model. Head one {wanted}.")
    cells = {name: quantities.find(name, x, "inputs") for name, x in columns.items()}
    needed = {row for x in cells.values() for row in x.rows}
    times = row_times(table, clock, settings, needed, set())[0]
    return {k: knots(table, x.column, np.array(x.rows), times, k) for k, x in cells.items()}

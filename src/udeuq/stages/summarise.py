"""Stores to tables."""

from collections.abc import Sequence
from pathlib import Path

from udeuq.report.fit import read_fits
from udeuq.report.tables import bands_table, metrics_table, summary_table, to_csv
from udeuq.runtime.files import write_text


def summarise(folder: Path, methods: Sequence[str]) -> None:
    """Write `summary.csv`, `bands.csv` and `metrics.csv` from each `<method>.nc` in `folder`."""
    fits = read_fits(folder, methods)
    write_text(folder / "summary.csv", to_csv(summary_table(fits)))
    write_text(folder / "bands.csv", to_csv(bands_table(fits)))
    write_text(folder / "metrics.csv", to_csv(metrics_table(fits)))

"""Free simulation of the cascaded tanks (Schoukens and others 2016), with its 95% band.

    python benchmarks/tanks.py FOLDER validate    # fits the start of train.csv, and scores its end
    python benchmarks/tanks.py FOLDER test        # fits all of train.csv, and scores test.csv

Each file in FOLDER has the columns time, u and y. A simulation reads only u.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd

import udeuq

MODEL = Path(__file__).with_name("workloads") / "tanks.yaml"
LAST_FITTED = 3000  # seconds, in `validate`
SETTLING = 50  # rows, which the benchmark's present rule does not score


def thinned(table: pd.DataFrame) -> pd.DataFrame:
    """Return every second input and every fourth level, since the others add little but cost."""
    kept = table.assign(y=table["y"].where(table.index % 4 == 0))
    return kept[(table.index % 2 == 0) | (table.index == table.index[-1])]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("task", choices=["validate", "test"])
    parser.add_argument("--save", type=Path, help="a CSV file for the simulation and its band")
    given, started = parser.parse_args(), time.process_time()
    train, is_test = pd.read_csv(given.folder / "train.csv"), given.task == "test"
    problem = udeuq.define(
        MODEL, thinned(train if is_test else train[train["time"] <= LAST_FITTED]), "tanks"
    )
    result = udeuq.fit(problem, ensemble={"starts": 16}, progress=False)
    print(udeuq.summary(result).round(3).to_string())

    new = pd.read_csv(given.folder / "test.csv") if is_test else train
    paths = udeuq.predict(problem, result, new["time"], inputs=new[["time", "u"]], draws=1000)
    low, high = np.quantile(paths["y_noisy"], [0.025, 0.975], axis=(0, 1))
    new = new.assign(mean=paths["y"].mean(["draw", "condition"]).values, low=low, high=high)
    if given.save:
        new.to_csv(given.save, index=False)
    parts = {"the held-out end": new[new["time"] > LAST_FITTED]}
    if is_test:
        parts = {f"after the first {SETTLING} rows": new[SETTLING:], "all rows": new}
    for name, rows in parts.items():
        rmse = np.sqrt(((rows["mean"] - rows["y"]) ** 2).mean())
        held, width = rows["y"].between(rows["low"], rows["high"]), rows["high"] - rows["low"]
        print(f"{name}: RMSE {rmse:.3f} V; {held.mean():.1%} in a band of {width.mean():.2f} V")
    print(f"{time.process_time() - started:.0f} CPU-seconds")


if __name__ == "__main__":
    main()

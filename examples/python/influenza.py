"""Fit the 1978 boarding-school outbreak from Python, compare two models, and ask what if.

Run it as `python examples/python/influenza.py`. It writes influenza.png where it is run.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd

import udeuq

FLU = Path(__file__).resolve().parents[1] / "flu"
cases = pd.read_csv(FLU / "cases.csv", comment="#", parse_dates=["date"])

problems = {
    name: udeuq.define(FLU / f"{name}.yaml", cases, name, time="date", origin="1978-01-21")
    for name in ("constant", "learned")
}
results = {name: udeuq.fit(problem) for name, problem in problems.items()}
print(udeuq.summary(results["constant"]))
print(udeuq.compare(results))

days = pd.date_range("1978-01-21", "1978-02-14")
figure, axes = plt.subplots(figsize=(8, 4), layout="constrained")
for label, changes in {"as it was": {}, "half the school immune": {"S": 381, "R": 381}}.items():
    predicted = udeuq.predict(problems["constant"], results["constant"], days, set=changes)
    band = predicted["in_bed_noisy"].squeeze().quantile([0.025, 0.975], "draw")
    axes.plot(days, predicted["in_bed"].squeeze().median("draw"), label=label)
    axes.fill_between(days, *band, alpha=0.2)
axes.plot(cases["date"], cases["in_bed"], "k.", label="observed")
axes.set_ylabel("boys in bed")
axes.legend()
figure.autofmt_xdate()
figure.savefig("influenza.png")

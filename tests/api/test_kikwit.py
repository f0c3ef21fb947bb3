"""A brief on Kikwit's Ebola outbreak of 1995, in a few lines of Python and with Rt learned."""

import shutil

import pandas as pd
import pytest

RECIPE = """\
import yaml
import udeuq
with open("model.yaml") as file: model = yaml.safe_load(file)
del model["parameters"]["R0"], model["parameters"]["k"]
del model["expressions"]["Rt"], model["expressions"]["days_to_control"]
model["networks"] = {"Rt": {"inputs": ["t"], "bounds": [0, "inf"]}}
model["labels"] = {"onset": "Onsets [cases per day]", "t": "Date in 1995"}
problem = udeuq.define(model, "data.csv", time="date", origin="1995-02-28")
result = udeuq.fit(problem)
udeuq.plot(problem, result, "onset").figure.savefig("fit.pdf")
estimates = udeuq.summary(result)
control = udeuq.probability(problem, result, "Rt < 1", at="1995-05-20")
peak = udeuq.peak(problem, result, "onset")
earlier = udeuq.averted(problem, result, "onset", {"set": {"Rt": "Rt(t + 14)"}})
"""


@pytest.mark.long
def test_fifteen_lines_answer_a_decision_maker(shared, tmp_path, monkeypatch):
    shutil.copytree(shared / "cases/kikwit", tmp_path / "kikwit", copy_function=shutil.copyfile)
    (tmp_path / "kikwit").chmod(0o755)
    monkeypatch.chdir(tmp_path / "kikwit")
    assert len(RECIPE.splitlines()) <= 15
    exec(RECIPE, made := {})

    assert (tmp_path / "kikwit/fit.pdf").read_bytes().startswith(b"%PDF")
    assert {"incubation", "infectious", "cfr"} <= set(made["estimates"].index)
    control, peak, earlier = made["control"], made["peak"], made["earlier"]
    assert {x for table in (control, peak, earlier) for x in table["status"]} == {"exact"}
    # Control began on 9 May (Lekone and Finkenstädt 2006).
    assert control.loc["probability", "estimate"] > 0.9
    assert abs((pd.Timestamp(peak.loc["peak_time", "date"]) - pd.Timestamp("1995-05-12")).days) <= 4
    total, cases = earlier.loc["baseline_total"], pd.read_csv("data.csv")["onset"].sum()
    assert total["lower"] < cases < total["upper"]
    # The shift also moves the early growth, which few cases inform, so some draws have more cases.
    assert 0 < earlier.loc["averted", "estimate"] < earlier.loc["averted", "upper"] < total["upper"]

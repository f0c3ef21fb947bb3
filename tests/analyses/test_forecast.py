"""What each origin may see, how forecasts are scored, and a whole backtest."""

import json
from datetime import date, datetime, timedelta

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from problems import NAME, write, write_problem
from runs import udeuq as command
from scipy import stats

import udeuq
from udeuq import InputError
from udeuq.analyses.forecast.backtest import read_backtest
from udeuq.analyses.forecast.cases import continued
from udeuq.bundle import bundled
from udeuq.evaluation.forecasts import LEVELS, covers, flat_baseline, interval_score
from udeuq.pipeline.config import load_config
from udeuq.pipeline.plan import make_plan, read_folders
from udeuq.runtime.placement import Placement

# Weekly totals of a constant rate, so that a forecast has a closed form.
MODEL = """\
constants: {people: 1}
states: {C: 0}
parameters: {rate: {prior: "normal(0, 100)"}}
equations: {C: rate * people}
observables: {y: "normal(increment(C, 7), 5)"}
"""
PEOPLE = {"North": 2, "South/East": 3}
FIRST = date(2024, 1, 6)
DATA = {"split": "place", "vintage": "known", "constants": "places.csv"}


def week(n, days=0):
    return str(FIRST + timedelta(weeks=n, days=days))


def vintages(last=(5, 6, 7)):
    """Each has six weeks, and is known two days after its last."""
    rows = [
        (
            place,
            week(n, 2),
            week(k),
            round(70 * people + np.random.default_rng([n, k]).normal(0, 5)),
        )
        for place, people in PEOPLE.items()
        for n in last
        for k in range(n - 5, n + 1)
    ]
    return pd.DataFrame(rows, columns=["place", "known", "date", "y"])


def project(folder, table=None, data=DATA, model=MODEL, **settings):
    write(folder / "places.csv", "Place;name;People\nnorth;a;2\nSouth/East;b;3\n")
    table = vintages() if table is None else table
    settings = {"forecast": {"origins": "all", "horizon": 14}} | settings
    return write_problem(folder, model, table.to_csv(index=False), data=data, **settings)


def read_cases(config, name):
    return read_backtest(config, name).cases


def shards(config):
    loaded = load_config(config)
    works = make_plan(loaded, read_folders(loaded), Placement())
    return [x for x in works if x.rule.name == "backtest"]


def test_each_series_is_a_problem_with_its_own_constants_and_latest_vintage(tmp_path):
    config = load_config(project(tmp_path))
    north, other = read_folders(config).values()
    assert north.inputs.name == f"{NAME}+North" and "/" not in other.inputs.name
    assert [x.inputs.model.constants["people"] for x in (north, other)] == [2, 3]
    rows = north.inputs.observations
    assert (rows.origin, rows.time.tolist()) == (week(1), [7, 14, 21, 28, 35, 42])
    with pytest.raises(InputError, match=f"divides '{NAME}'. Name one of its parts: {NAME}.North"):
        udeuq.load(config.document.path, NAME)


def test_an_origin_sees_its_own_vintage_and_continues_its_spacing(tmp_path):
    table = vintages()
    cases = read_cases(load_config(project(tmp_path, table)), f"{NAME}+North")
    assert [str(x.origin.date()) for x in cases] == [week(n, 2) for n in (5, 6, 7)]
    own = table[(table["place"] == "North") & (table["known"] == week(6, 2))]
    assert cases[1].rows.value.tolist() == own["y"].tolist()
    assert cases[1].targets.time.tolist() == [49, 56]
    between = {"origins": [week(6, 5)], "horizon": 14}
    (case,) = read_cases(load_config(project(tmp_path, forecast=between)), f"{NAME}+North")
    assert case.rows.value.tolist() == own["y"].tolist()


def test_the_order_and_the_spelling_of_the_rows_change_nothing(tmp_path):
    table = vintages().sample(frac=1, random_state=1)
    table.loc[table.index[:5], "place"] = table["place"].str.upper()
    for column in ("known", "date"):
        table[column] = pd.to_datetime(table[column]).dt.strftime("%d.%m.%Y")
    table.columns = table.columns.str.title()
    names = [
        [x.output.relative_to(x.results) for x in shards(project(tmp_path / str(i), each))]
        for i, each in enumerate([vintages(), table])
    ]
    assert names[0] == names[1]


def test_without_vintages_an_origin_sees_no_later_row_and_no_later_input(tmp_path):
    model = MODEL.replace("rate * people", "rate * heat") + "inputs: {heat: {}}"
    table = pd.DataFrame({"time": 7 * np.arange(13), "y": np.arange(13.0), "heat": 1.0})
    table.loc[0, "y"] = np.nan
    spoilt = table.copy()
    spoilt.loc[7:, ["y", "heat"]] = 1e6
    forecast = {"origins": [45], "horizon": 20}
    cases = [
        read_cases(load_config(project(tmp_path, x, {}, model, forecast=forecast)), NAME)[0]
        for x in (table, spoilt, table[:7])
    ]
    assert len({x.identity for x in cases}) == 1
    assert (cases[1].rows.time.max(), cases[1].targets.time.tolist()) == (42, [49, 56, 63])
    assert cases[1].rows.covariates[0]["heat"].at(np.array([63.0])) == 1


def test_a_window_keeps_the_last_rows_and_impossible_values_can_be_skipped(tmp_path):
    table = vintages()
    table.loc[4, "y"] = -3
    model = MODEL.replace("normal(increment(C, 7), 5)", "poisson(increment(C, 7))")
    with pytest.raises(InputError, match=r"line 6.*-3 is not a count"):
        shards(project(tmp_path, table, model=model))
    data = DATA | {"window": 28, "impossible": "skip"}
    rows = read_cases(load_config(project(tmp_path, table, data, model)), f"{NAME}+North")[0].rows
    assert (rows.origin, rows.time.tolist()) == (week(1), [7, 14, 28])
    assert "1 values of 'y', from line 6, are impossible" in rows.notes[0]


@pytest.mark.parametrize(
    ("dates", "wanted"),
    [
        (["2023-11-30", "2023-12-31", "2024-01-31"], ["2024-02-29", "2024-03-31"]),
        (["2023-11-15", "2023-12-15", "2024-01-15"], ["2024-02-15", "2024-03-15"]),
        (["2024-03-02", "2024-03-09", "2024-03-23"], ["2024-03-30"]),
        (
            ["2024-03-21", "2024-03-22", "2024-03-25", "2024-03-26", "2024-03-27", "2024-03-28"],
            ["2024-03-29"],
        ),
    ],
)
def test_dates_continue_by_the_calendar(dates, wanted):
    def days(texts):
        return [(datetime.fromisoformat(x) - datetime(2023, 1, 1)).days for x in texts]

    found = continued(np.array(days(dates), float), "2023-01-01", *days(["2024-03-31"]))
    assert found.tolist() == days(wanted)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"forecast": {"origins": ["2020-01-01"], "horizon": 7}}, "origins: .*no row for North as"),
        ({"forecast": {"origins": ["soon"], "horizon": 7}}, "origins: 'soon' is not a time"),
        ({"forecast": {"origins": [3], "horizon": 7}}, "origins: .*Use dates for both"),
        ({"forecast": {"horizon": 1}}, rf"line \d+, problems.{NAME}.forecast.horizon: at the"),
        ({"forecast": {"horizon": 1e9}}, "horizon: this reaches over more than 1,000"),
        ({"forecast": {"horizon": 7, "hub": {"targets": {"Y": "a"}}}}, "Y: .*Did you mean 'y'"),
        ({"data": DATA | {"split": "plaec"}}, "no column is called 'plaec'. Did you mean 'place'"),
        ({"data": DATA | {"vintage": "place"}}, "line 2, column 'place': 'North' is not a time"),
        ({"data": {"constants": "places.csv"}}, "`constants` has a row for each value of `split`"),
        ({"table": vintages().replace("North", "West")}, "places.csv: no rows for 'West'"),
        ({"table": vintages().replace("North", "")}, "line 2, column 'place': this is blank"),
        ({"model": MODEL.replace("people", "N")}, "no column is named for a constant"),
    ],
)
def test_mistakes_are_named(tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        shards(project(tmp_path, **change))


@given(st.floats(-5, 5), st.integers(0, 1000))
def test_the_score_is_the_weighted_sum_of_interval_scores(truth, seed):
    q = np.sort(np.random.default_rng(seed).normal(size=23))
    total = abs(truth - q[11]) / 2
    for low, high, alpha in zip(q[:11], q[:11:-1], 2 * LEVELS, strict=False):
        misses = max(low - truth, 0) + max(truth - high, 0)
        total += alpha / 2 * (high - low + 2 / alpha * misses)
    assert interval_score(q[None], np.array([truth])) == pytest.approx(total / 11.5)
    assert covers(q[None], np.array([truth]), 0.95) == (q[1] <= truth <= q[21])


def test_the_baseline_of_a_random_walk_is_normal_about_its_last_value():
    rng = np.random.default_rng(0)
    values = 1000 + rng.normal(size=20_000).cumsum()
    wanted = stats.norm.ppf(LEVELS, values[-1], np.sqrt([[1], [2], [3], [4]]))
    np.testing.assert_allclose(flat_baseline(values, 4, rng), wanted, atol=0.15)
    assert flat_baseline(np.array([9.0, 1, 8, 0]), 2, rng).min() == 0


@pytest.mark.long
def test_a_backtest_is_exact_and_blind_to_later_vintages(tmp_path):
    settings = {"methods": ["hmc"], "hmc": {"warmup": 100, "draws": 125}}
    settings["forecast"] = {"origins": "all", "horizon": 14, "hub": {"targets": {"y": "wk inc y"}}}
    table = vintages()
    done = command("run", project(tmp_path, table, **settings), "--cores=1", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    folder = tmp_path / "results" / NAME
    found = pd.read_csv(folder / "forecasts.csv")
    assert ",".join(found) == "method,location,origin,date,observable,quantile,value"
    assert len(found) == 2 * 3 * 2 * 23
    for (place, origin, _), own in found.groupby(["location", "origin", "date"]):
        seen = table[(table["place"] == place) & (table["known"] == origin)]["y"]
        exact = stats.norm.ppf(own["quantile"], seen.mean(), 5 * np.sqrt(1 + 1 / 6))
        # The rate's mean has an error of 2 / √500, and the 1% quantile of the noise about 0.1.
        np.testing.assert_allclose(own["value"], exact, atol=0.6)

    scores = pd.read_csv(folder / "forecast" / "scores.csv")
    latest = table[table["known"] == week(7, 2)].set_index(["place", "date"])["y"]
    assert (
        scores["truth"].tolist()
        == latest[pd.MultiIndex.from_frame(scores[["location", "date"]])].tolist()
    )
    assert scores["horizon"].tolist() == [1, 2, 1] * 2
    hub = pd.read_csv(folder / f"forecast/model-output/udeuq-hmc/{week(6)}-udeuq-hmc.csv")
    # Known on a Monday, so the round is that of the Saturday that follows.
    dating = hub[["reference_date", "target", "horizon", "target_end_date"]].drop_duplicates()
    assert dating.to_numpy().tolist() == [[week(6), "wk inc y", i, week(6 + i)] for i in (0, 1)]
    assert hub["value"].tolist() == found[found["origin"] == week(5, 2)]["value"].tolist()
    section = json.loads((folder / "forecast" / "section.json").read_text())
    assert [x["file"] for x in section["figures"]] == ["fans-hmc.png", "horizon.png"]

    # Afresh, so that no kept fit can pass for blindness.
    table.loc[table["known"] > week(5, 2), "y"] *= 50
    config = project(tmp_path / "spoilt", table[table["place"] == "North"], **settings)
    target = config.parent / "results" / NAME / "forecasts.csv"
    done = command("run", config, "--cores=1", target.relative_to(config.parent), cwd=config.parent)
    assert done.returncode == 0, done.stderr
    spoilt, north = pd.read_csv(target), found[found["location"] == "North"]
    assert ((spoilt["value"] == north["value"]) == (north["origin"] == week(5, 2))).all()


@pytest.mark.parametrize(("hub", "fits"), [("flu", 6 * 27), ("covid", 4 * 30)])
def test_the_hub_examples_read_the_hubs_files(tmp_path, shared, hub, fits):
    (tmp_path / "models").symlink_to(bundled("examples/hubs/models"))
    (tmp_path / hub).symlink_to(shared / "data" / "hubs" / hub)
    config = write(tmp_path / "config.yaml", bundled(f"examples/hubs/{hub}.yaml").read_text())
    assert sum(x.pieces for x in shards(config)) == fits

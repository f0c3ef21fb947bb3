"""Dates in the tables, whole days past the data, and the line at a reproduction number of 1."""

import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from synthetic_stores import TIME, decay, drawn, read_summaries, save

from udeuq.data.clock import to_dates
from udeuq.data.observations import collect
from udeuq.report.curves import draw_curve
from udeuq.report.densities import draw_density
from udeuq.report.reproduction import MARK, is_reproduction_number
from udeuq.results.tables import bands_table, data_table
from udeuq.results.trajectories import time_grid, times_between


def test_times_become_dates_in_one_format():
    assert to_dates("2020-02-28", [0, 2, 1e9]) == ["2020-02-28", "2020-03-01", ""]
    assert to_dates("2020-02-28", [0, 1 / 3]) == ["2020-02-28T00:00:00", "2020-02-28T08:00:00"]
    assert to_dates("1990", [1]) is None


def test_tables_end_with_a_date_and_leave_out_times_that_are_only_drawn(tmp_path):
    save(tmp_path, decay(), origin="1999-12-25", drawn_only=json.dumps([9.25, 9.75]))
    fits = read_summaries(tmp_path, ["ensemble"])
    bands, data = bands_table(fits), data_table(fits)
    assert [*bands.columns[-2:], *data.columns[-2:]] == ["truth", "date", "use", "date"]
    assert set(TIME) - set(bands["time"]) == {9.25, 9.75}
    assert set(bands.query("time == 7.25")["date"]) == {"2000-01-01T06:00:00"}
    assert data["date"].iloc[-1] == "2000-01-04T00:00:00"


def grid(times, until, origin="2020-01-01", fitted=None):
    rows = collect({"time": times, "value": np.ones(len(times))}, origin, "")
    return time_grid(rows, until, fitted)


@pytest.mark.parametrize(
    ("times", "until", "origin", "later"),
    [
        (np.arange(1, 97), 110, "2020-01-01", np.arange(97, 111)),
        (np.arange(3, 95, 7), 122, "2020-01-01", np.arange(95, 123)),
        (np.arange(3, 95, 7), 1000, "2020-01-01", [*range(101, 1000, 7), 1000]),
        (np.arange(3, 95, 7), 10000, "2020-01-01", [*range(122, 10000, 28), 10000]),
        ([0.4, 1.3, 2.5], 5, "2020-01-01", [3, 4, 5]),
        ([0, 3600, 7200], 14400, "0", np.arange(7218, 14401, 18)),
        ([5], 7.5, "0", [6, 7, 7.5]),
    ],
)
def test_times_past_the_data_are_whole_and_keep_the_tables_step(times, until, origin, later):
    found = grid(times, until, origin)
    assert_array_equal(found[found > max(times)], later)
    even = np.linspace(0, until, 201)
    assert set(found.round(9)) >= {*even[even < max(times)].round(9), *times}


def test_held_out_times_are_past_the_data_and_fractional_tables_keep_the_even_grid():
    found = grid(np.arange(1, 111), 110, fitted=96)
    assert_array_equal(found[found > 96], np.arange(97, 111))
    for origin in ("0", "2020-01-01"):
        assert_array_equal(grid([0.25, 0.5], 50, origin), np.linspace(0, 50, 201))


def test_only_long_steps_are_divided_for_drawing():
    assert not times_between(grid(np.arange(1, 97), 110)).size
    assert_array_equal(times_between(grid(np.arange(15), 15)), 14 + np.arange(1, 8) / 8)


@pytest.fixture(scope="module")
def fit(tmp_path_factory):
    groups = decay(network=True)
    groups["trajectories"] = groups["trajectories"].rename({"β": "R_t", "y": "Re"})
    folder = save(tmp_path_factory.mktemp("fit"), groups, model="states: {S: 1, R: 9 * R_0}")
    return read_summaries(folder, ["ensemble"])[0]


def test_reproduction_numbers_are_known_by_name(fit):
    known = ["Rt", "RT", "R0", "Reff", "R_eff", "Re", "Rt[young]", "effective_reproduction_number"]
    others = ["R", "rate", "R1", "Rtotal", "reproduction_cost", "R_0"]
    band = fit.scalars[0].band
    assert [x for x in known + others if is_reproduction_number(fit, x, "parameter", band)] == known


def test_the_line_at_one_is_in_view_but_never_on_a_state(fit):
    panels = {curve.name: drawn(draw_curve, fit, curve) for curve in fit.curves}
    assert [name for name, (_, lines) in panels.items() if MARK["label"] in lines] == ["R_t"]
    ax, lines = panels["R_t"]
    assert ax.get_ylim()[1] > 1 == lines[MARK["label"]].get_ydata()[0]
    ax, lines = drawn(draw_density, {"ensemble": fit.scalars[0]}, {"ensemble": "k"}, True)
    assert ax.get_xlim()[1] > 1 == lines[MARK["label"]].get_xdata()[0]

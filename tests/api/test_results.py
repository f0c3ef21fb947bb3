"""What Python makes of a result: `summary`, `compare`, `load_result` and its display."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from synthetic_stores import sampled, save

import udeuq
from udeuq import InputError
from udeuq.evaluation.serial import REFIT
from udeuq.methods import presenters
from udeuq.report.chapter import write_chapter


@pytest.fixture
def undrawn(monkeypatch):
    monkeypatch.setattr("udeuq.report.chapter.draw_all", lambda *_: [])


def stored(folder, groups=None, **attrs):
    """Return the path of a store of made-up chains."""
    return save(folder, groups or sampled("nuts"), "nuts", **attrs) / "nuts.nc"


def answer_csv(folder):
    write_chapter(folder, presenters(["nuts"]))
    table = pd.read_csv(folder / "answer.csv", index_col="quantity")
    return table.fillna({"condition": ""}).astype({"condition": str})


def test_a_summary_is_the_answer_however_the_result_is_given(tmp_path, undrawn):
    path = stored(tmp_path / "a")
    expected = answer_csv(path.parent)
    with xr.open_datatree(path) as store:
        for result in (store, path, str(path), path.parent):
            pd.testing.assert_frame_equal(udeuq.summary(result), expected)
        draws = store["posterior"]["k"].values
    assert expected.loc["k", "q50"] == pytest.approx(np.median(draws))


def test_a_first_fit_leads_to_the_second(tmp_path, undrawn):
    first = stored(tmp_path / "a", **{REFIT: "a+correlated"})
    with pytest.warns(UserWarning, match=r"too narrow. Use a\+correlated"):
        narrow = udeuq.summary(first)
    stored(tmp_path / "a+correlated", sampled("nuts", scale=3))
    expected = answer_csv(first.parent)
    assert set(expected["source"]) == {"nuts of a+correlated"}
    assert expected.loc["k", "sd"] > 2 * narrow.loc["k", "sd"]
    pd.testing.assert_frame_equal(udeuq.summary(first.parent), expected)
    with xr.open_datatree(first) as store:
        for result in (first, store):
            with pytest.warns(UserWarning, match="is used in its place"):
                pd.testing.assert_frame_equal(udeuq.summary(result), expected)


def test_what_is_no_result_is_refused(tmp_path):
    path = stored(tmp_path / "a")
    (tmp_path / "text.nc").write_text("no store")
    for given, message in (
        (tmp_path / "none.nc", "there is no file"),
        (tmp_path / "text.nc", "is no store of a fit"),
        (path.parent, "has no answer. Give one of its stores, such as .*nuts.nc"),
        (xr.Dataset(), "this Dataset is no whole fit"),
    ):
        with pytest.raises(InputError, match=f"summary: .*{message}"):
            udeuq.summary(given)

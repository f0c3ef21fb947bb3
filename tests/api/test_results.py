"""What Python makes of a result: `summary`, `compare`, `load_result` and its display."""

import pickle
from html.parser import HTMLParser

import arviz_stats as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from problems import load
from synthetic_stores import OBSERVED, read_summaries, sampled, save

import udeuq
from udeuq import InputError
from udeuq.analyses.compare.side_by_side import side_by_side
from udeuq.analyses.compare.work import read_loos
from udeuq.api.findings import read_table
from udeuq.evaluation.serial import REFIT
from udeuq.methods import presenters
from udeuq.report.chapter import write_chapter
from udeuq.results.tables import to_csv


@pytest.fixture
def undrawn(monkeypatch):
    monkeypatch.setattr("udeuq.report.canvas._render", lambda *_: b"")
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


def scored(folder, level, **attrs):
    """Return the path of chains that give each observation a log density of about `level`."""
    groups = sampled("nuts")
    axes = {x: groups["posterior"][x] for x in ("chain", "draw")}
    shape = (*map(len, axes.values()), len(OBSERVED))
    terms = level + np.random.default_rng(1).normal(0, 0.1, shape)
    groups["log_likelihood"] = xr.Dataset({"value": ((*axes, "observation"), terms)}, axes)
    return stored(folder, groups, **attrs)


def test_a_comparison_has_the_workflows_scores_and_verdict(tmp_path, undrawn):
    first = scored(tmp_path / "worse", 5, **{REFIT: "worse+correlated"})
    paths = {"<b>": scored(tmp_path / "b", 1), "worse": scored(tmp_path / "worse+correlated", 0)}
    fits = {name: read_summaries(x.parent, ["nuts"]) for name, x in paths.items()}
    table, section = side_by_side(fits, read_loos({k: x.parent for k, x in paths.items()}, fits))
    with pytest.warns(UserWarning, match="is used in its place"):
        found = udeuq.compare({"<b>": udeuq.load_result(paths["<b>"]), "worse": first})
    for row in table.query("quantity == ''").itertuples():
        assert found.loc[row.problem, row.metric] == row.value
    assert found.loc["worse", "elpd_loo_difference"] == pytest.approx(-len(OBSERVED))
    assert found["source"].tolist() == ["nuts", "nuts of worse+correlated"]
    assert {*found["verdict"], found.attrs["verdict"]} == {section.verdict}
    assert repr(found).count("<b> is better at filling gaps.") == 1
    assert "&lt;b&gt; is better" in found._repr_html_() and "<b>" not in found._repr_html_()


def test_fits_of_other_data_are_not_scored(tmp_path):
    other = sampled("nuts")
    other["observed_data"] = other["observed_data"] + 1
    found = udeuq.compare({"a": scored(tmp_path / "a", 0), "b": stored(tmp_path / "b", other)})
    assert list(found) == ["status", "source", "verdict"]
    assert found.attrs["verdict"].startswith("No verdict: scores compare only on the same data")
    for given in ([tmp_path / "a", tmp_path / "b"], {"a": tmp_path / "a"}):
        with pytest.raises(InputError, match="two results or more by name"):
            udeuq.compare(given)


def test_a_result_shows_its_verdict_and_stays_a_tree(tmp_path):
    path = stored(tmp_path / "a", sampled("nuts", draws=10), problem="<i>a")
    result = udeuq.load_result(path)
    median = f"{np.median(result['posterior']['k']):.4g}"
    for shown in (repr(result), str(result), result._repr_html_()):
        assert all(x in shown for x in ("Do not rely on", "10 draws per chain", median))
    assert "&lt;i&gt;a" in result._repr_html_()
    # A part of it has no verdict.
    for part in (result["posterior"], result.match("posterior"), result.mean("draw")):
        assert repr(part).startswith("<xarray.DataTree")
    assert az.summary(result, var_names=["k"]).index.tolist() == ["k"]
    result.to_netcdf(tmp_path / "saved.nc")
    for copy in (tmp_path / "saved.nc", result.copy(), pickle.loads(pickle.dumps(result))):
        pd.testing.assert_frame_equal(udeuq.summary(copy), udeuq.summary(path))


def test_a_problem_shows_its_data_and_its_model(tmp_path):
    table = "time,y,group\n2020-03-02,1.2,<i>\n2020-03-04,0.3,b\n"
    model = """
        states: {y: 2}
        parameters: {k: {bounds: [0, 5], prior: "lognormal(0, 1)"}}
        conditions: {<i>: {}, b: {}}
        equations: {y: -k * y}
        observables: {y: "normal(y, 0.1)"}
        """
    problem = load(tmp_path, model, table, data={"condition": "group", "origin": "2020-03-01"})
    lines = [" ".join(x.split()) for x in repr(problem).splitlines()]
    assert {
        "Times 2020-03-02 to 2020-03-04, or t = 1 to 3",
        "Conditions <i>, b",
        "Equations dy/dt = -k * y",
        "Priors k ~ lognormal(0, 1), bounds [0, 5]",
    } <= set(lines)
    parser, tags = HTMLParser(), set()
    parser.handle_starttag = lambda tag, _: tags.add(tag)
    parser.feed(problem._repr_html_())
    assert "mfrac" in tags and "i" not in tags


def test_text_in_a_table_is_read_as_it_was_written():
    texts = ["01", "NA", "", "-0.3 * x", "=1+1", "-3", "'a", 'a,"b"', "1e3", "True"]
    table = pd.DataFrame({"text": texts, "value": np.random.default_rng(1).normal(size=len(texts))})
    pd.testing.assert_frame_equal(read_table(to_csv(table).encode(), "text"), table, rtol=1e-15)

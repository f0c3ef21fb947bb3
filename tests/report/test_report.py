"""Tables, figures, warnings and the page, from synthetic stores."""

import base64
import io
import json

import matplotlib.dates as mdates
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.figure import Figure
from matplotlib.image import imread
from numpy.testing import assert_allclose, assert_array_equal
from synthetic_stores import (
    NOISE,
    OBSERVED,
    RATE,
    RATES,
    TIME,
    Page,
    decay,
    drawn,
    listed,
    read_summaries,
    save,
    starts_group,
)

from udeuq.methods import presenters
from udeuq.methods.ensemble.waterfall import draw_waterfall
from udeuq.report import concerns
from udeuq.report.canvas import Panel, paginate
from udeuq.report.chapter import write_chapter
from udeuq.report.concerns import warnings_of
from udeuq.report.curves import draw_curve, draw_observable
from udeuq.report.densities import draw_density
from udeuq.report.presenter import Presenter
from udeuq.report.presenter import read_summaries as read_fits
from udeuq.report.write import write_report
from udeuq.results.tables import bands_table, summary_table, to_csv
from udeuq.runtime.stores import open_store

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")

SCRIPT = "<script>alert(1)</script>"
# Not valid mathtext: matplotlib raises if it tries to parse this.
FORMULA = "=../$a_$"


def read(folder, groups, **attrs):
    return read_summaries(save(folder, groups, **attrs), ["ensemble"])[0]


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    folder = save(tmp_path_factory.mktemp("tables"), decay(network=True))
    write_chapter(folder, presenters(["ensemble"]))
    return {name: pd.read_csv(folder / f"{name}.csv") for name in ("summary", "bands", "metrics")}


def test_tables_have_the_documented_columns(tables):
    assert {name: ",".join(table.columns) for name, table in tables.items()} == {
        "summary": "method,condition,quantity,mean,sd,q2.5,q50,q97.5,ess,rhat,truth",
        "bands": "method,condition,quantity,kind,time,mean,q2.5,q25,q50,q75,q97.5,truth",
        "metrics": "method,condition,quantity,against,metric,value",
    }


def test_summary_of_evenly_spaced_rates(tables):
    summary = tables["summary"].set_index("quantity")
    assert list(summary.index) == ["k", "half_life"]
    assert set(summary.condition) == {"default"}
    # n points h apart have sample variance h² n (n + 1)/12.
    expected = [0.3, 0.0025 * np.sqrt(41 * 42 / 12), 0.2525, 0.3, 0.3475, np.nan, np.nan, 0.3]
    assert_allclose(summary.loc["k", "mean":].astype(float), expected)
    assert np.isnan(summary.truth["half_life"])


def test_bands_are_the_solutions_at_the_quantiles_of_the_rate(tables):
    bands = dict(list(tables["bands"].groupby(["quantity", "kind"])))
    assert set(bands) == {(q, "latent") for q in ("x", "y", "β", "lambda")} | {("x", "predictive")}
    assert_allclose(bands["x", "latent"]["q2.5"], np.exp(-0.3475 * TIME))
    assert_allclose(bands["x", "latent"]["q75"], np.exp(-0.275 * TIME))
    assert_allclose(bands["y", "latent"].truth, 1 - np.exp(-RATE * TIME))
    assert_allclose(bands["x", "predictive"]["q97.5"], np.exp(-RATE * TIME) + 1.959964 * NOISE)


def test_metrics_score_the_data_and_the_truth_after_the_start(tables):
    metrics = tables["metrics"].set_index(["quantity", "against", "metric"]).value
    assert len(metrics) == 9
    residuals = NOISE * np.cos(np.arange(OBSERVED.size))
    assert metrics["x", "fitted", "rmse"] == pytest.approx(np.sqrt(np.mean(residuals**2)))
    assert metrics["x", "fitted", "width"] == pytest.approx(2 * 1.959964 * NOISE)
    width = np.exp(-0.2525 * TIME[1:]) - np.exp(-0.3475 * TIME[1:])
    assert metrics["y", "truth", "width"] == pytest.approx(width.mean())
    assert metrics["y", "truth", "coverage"] == 1


def test_an_observable_takes_neither_the_rows_nor_the_truth_of_its_namesake(tmp_path):
    groups = decay()
    groups["expected"]["x"] *= 0.5
    bands = bands_table([read(tmp_path, groups)]).query("quantity == 'x'")
    assert_allclose(bands.query("kind == 'latent'").q50, np.exp(-RATE * TIME))
    assert bands.query("kind == 'predictive'").truth.isna().all()


def test_truth_is_matched_whether_or_not_it_is_constant_in_time(tmp_path):
    groups = decay(network=True)
    groups["truth"] = groups["truth"].assign({"β": 0.7, "k": groups["truth"]["x"]})
    fit = read(tmp_path, groups)
    assert summary_table([fit]).truth.isna().all()
    assert_array_equal(bands_table([fit]).query("quantity == 'β'").truth, np.full(TIME.size, 0.7))


def test_chains_are_pooled_and_conditions_kept_apart(tmp_path):
    groups = decay([0.1, 0.2, 0.3, 0.6], chains=2, conditions=["01", "1.10"])
    dose = xr.DataArray([1, 2], {"condition": ["01", "1.10"]})
    groups["posterior"]["flux"] = (groups["posterior"].k * dose).assign_attrs(role="expression")
    (fit,) = read_fits(save(tmp_path, groups, "novel"), {"novel": Presenter()})
    summary = summary_table([fit]).query("quantity != 'half_life'")
    assert list(summary.condition) == ["", "01", "1.10"]
    assert_allclose(summary["mean"], [0.3, 0.3, 0.6])
    assert [(o.score().points, o.score().misses) for o in fit.observables] == [(20, 0)] * 2


def test_csv_marks_formulas_as_text_and_leaves_numbers_alone():
    table = pd.DataFrame({"condition": ["=1+1", "@a", "-2+b", "-1", "a,b"], "value": -1.5})
    cells = [line.removesuffix(",-1.5") for line in to_csv(table).splitlines()[1:]]
    assert cells == ["'=1+1", "'@a", "'-2+b", "-1", '"a,b"']


def off_band(misses):
    groups = decay()
    groups["observed_data"]["value"][:misses] += 1
    return groups


@pytest.mark.parametrize(
    ("groups", "attrs", "expected"),
    [
        (decay(), {}, {}),
        (decay([RATE]), {}, {"Too few members": "Only 1 of 1 start"}),
        (decay(RATES[::3]), {}, {"Too few members": "ensemble.starts"}),
        (decay(RATES[:40:4], chains=2), {"method": "novel"}, {}),
        (decay(RATE + 1e-6 * (RATES - RATE)), {}, {"Collapsed to a point": "ensemble.validation"}),
        (decay() | {"starts": starts_group(41, failures=[1] * 5)}, {}, {}),
        (
            decay() | {"starts": starts_group(41, failures=[1] * 5 + [2] * 9)},
            {},
            {"Many failed starts": "14 of 55 starts failed, 9 of them because the solution div"},
        ),
        (decay(), {"failed_predictions": 3}, {"Failed predictions": "3 of 41"}),
        # Of 20 points, 4 or more are missed with probability 0.016, and 5 or more with 0.003.
        (off_band(4), {}, {}),
        (off_band(5), {}, {"Band misses the data": "5 of 20 observations of x"}),
        (decay(RATES + 0.1), {}, {"Truth outside the band": "k (0.3 against 0.3525 to 0.4475)"}),
        (decay(), {"unmatched": '["α", "N"]'}, {"Unmatched names": "α, N"}),
        (decay(), {"notes": '["Two cells were blank."]'}, {"Note": "Two cells were blank."}),
    ],
)
def test_each_warning_is_raised_by_its_cause_alone(tmp_path, groups, attrs, expected):
    method = attrs.get("method", "ensemble")
    presenter = presenters([method])[method] if method == "ensemble" else Presenter()
    with open_store(save(tmp_path, groups, **attrs) / f"{method}.nc") as store:
        raised = concerns.find_concerns(presenter.summarise(method, store), presenter)
        held = xr.DataTree.from_dict({"/": store.dataset, **groups})
        lines = warnings_of(presenter.summarise(method, held), presenter)
    assert lines == [f"{method}: {c.text} {c.remedy}".strip() for c in raised]
    found = {c.title: c.text + c.remedy for c in raised}
    assert found.keys() == expected.keys()
    assert all(words in found[title] for title, words in expected.items())


def test_waterfall_is_sorted_and_shifted_by_the_best(tmp_path):
    starts = starts_group(2, rejected=[1e12, -10], failures=[1]).isel(start=[4, 2, 1, 3, 0])
    fit = read(tmp_path, decay() | {"starts": starts})
    ax, lines = drawn(draw_waterfall, fit, fit.record, zoom=0)
    assert_array_equal(lines["kept"].get_xydata(), [[1, 0], [2, 5]])
    assert_array_equal(lines["not kept"].get_xydata(), [[3, 40], [4, 1e12 + 50]])
    assert (lines["threshold (joint)"].get_ydata()[0], lines["truth"].get_ydata()[0]) == (6, 3)
    assert ax.get_ylim()[1] > 1e12


def test_observations_are_drawn_on_their_dates_and_misses_stand_out(tmp_path):
    fit = read(tmp_path, off_band(1), origin="1978-01-21")
    _, lines = drawn(draw_observable, fit, fit.observables[0])
    (missed,) = mdates.num2date(lines["observed, outside the band"].get_xdata())
    assert f"{missed:%F %H}" == "1978-01-21 12"
    assert f"{mdates.num2date(lines['observed'].get_xdata()[-1]):%F}" == "1978-01-31"


def test_dates_do_not_crowd_a_narrow_panel(tmp_path):
    fit = read(tmp_path, decay(), origin="1978-01-25")
    ax = Figure().add_axes((0, 0, 0.2, 1))
    draw_curve(ax, fit, fit.curves[1])
    # The panel is 1.8 inches for 10 days, and a label needs half an inch.
    assert np.diff(ax.get_xticks()).min() * 0.18 > 0.5


def test_a_wild_band_runs_off_the_panel_and_does_not_vanish(tmp_path):
    groups = decay()
    groups["trajectories"]["y"][0, :5, 0, 30:] = 1e300
    fit = read(tmp_path, groups)
    ax, _ = drawn(draw_curve, fit, fit.curves[1])
    assert 1 < ax.get_ylim()[1] < 10
    assert ax.collections[0].get_paths()[0].vertices[:, 1].max() > 10


def test_a_parameter_spread_over_decades_is_drawn_on_a_log_axis(tmp_path):
    fit = read(tmp_path, decay(np.geomspace(1e-3, 10, 41)))
    ax, lines = drawn(draw_density, {"ensemble": fit.scalars[0]}, {"ensemble": "k"})
    assert ax.get_xscale() == "log"
    assert lines["truth"].get_xdata()[0] == RATE


def test_a_scalar_with_no_finite_draw_is_labelled_as_undefined(tmp_path):
    groups = decay()
    groups["posterior"]["half_life"][:] = np.inf
    ax, _ = drawn(draw_density, {"ensemble": read(tmp_path, groups).scalars[1]}, {"ensemble": "k"})
    assert [text.get_text() for text in ax.texts] == ["not defined"]


def test_the_png_holds_the_pixels_that_were_drawn():
    (figure,) = paginate("s", "", "", [Panel("", lambda ax: ax.set_facecolor("#123456"))])
    pixels = imread(io.BytesIO(figure.png))
    assert pixels.shape[1:] == (1440, 3)
    assert_allclose(255 * pixels[[0, 300], 700], [[255] * 3, [0x12, 0x34, 0x56]], atol=1e-4)


def test_many_panels_are_paged_and_the_cut_is_declared(monkeypatch):
    monkeypatch.setattr("udeuq.report.canvas.MOST_PAGES", 2)
    seen = []
    pages = list(paginate("s", "States", "", [Panel("x", seen.append)] * 9, columns=1))
    assert [(p.file, p.title) for p in pages] == [
        ("s.png", "States (1 of 2)"),
        ("s-2.png", "States (2 of 2)"),
    ]
    assert len(seen) == 8
    assert "first 8 of 9" in pages[0].caption


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    """Two methods and two conditions, with markup and formulas wherever a user can put text."""
    results = tmp_path_factory.mktemp("results")
    methods = {"ensemble": 1, "novel": 2}
    for method, chains in methods.items():
        groups = decay(
            RATES[:40],
            chains=chains,
            conditions=[SCRIPT, FORMULA],
            observable="$_$ 病",
            network=True,
        )
        notes = [f"{results}/cases.csv: {SCRIPT}\n\x1b[2J"] if method == "novel" else []
        attrs = {"model": f"# {SCRIPT}", "data": f"{results}/cases.csv", "notes": json.dumps(notes)}
        save(results / "a&b", groups, method, origin="2020-03-01", **attrs)
    shown = presenters(["ensemble"]) | {"novel": Presenter()}
    write_chapter(results / "a&b", shown)
    return results, write_report(results, [results / "a&b/figures"])


def test_figures_come_in_order_and_are_named_without_users_text(hostile):
    results, _ = hostile
    stems = "answer-fit answer-fit-2 answer-term waterfall-ensemble data hidden-states"
    stems += " expressions learned-over-time learned-against-states learned-surfaces parameters"
    assert listed(results / "a&b") == [f"{stem}.png" for stem in stems.split()]
    assert len(list(results.rglob("*.png"))) == 11


def test_page_embeds_every_figure_and_refers_to_nothing_else(hostile):
    results, _ = hostile
    page = Page(results)
    images = [link for link in page.links if not link.startswith("#")]
    assert sorted(
        base64.b64decode(x.removeprefix("data:image/png;base64,")) for x in images
    ) == sorted(
        (results / "a&b" / "figures" / file).read_bytes() for file in listed(results / "a&b")
    )
    assert results.name not in page.text
    assert "Data cases.csv" in page.text


def test_page_shows_users_text_as_text(hostile):
    results, (warning,) = hostile
    page = Page(results)
    assert "script" not in page.tags
    for words in (f"# {SCRIPT}", f"$_$ 病 [{FORMULA}]", "40 draws in 2 chains", "2.5 min"):
        assert words in page.text
    assert warning.startswith("a&b, novel: ")
    assert warning.isprintable()


def test_one_member_with_gaps_and_no_parameters_among_many_starts(tmp_path):
    groups = decay([RATE])
    del groups["truth"]
    groups["posterior"] = groups["posterior"].drop_vars(["k", "half_life"])
    groups["trajectories"]["y"][:] = np.nan
    groups["starts"] = starts_group(1, np.geomspace(1, 1e300, 99_990), [1] * 6 + [4] * 3)
    groups["starts"].attrs.update(threshold="none", cutoff=np.inf)
    folder = save(tmp_path / "bare", groups)
    (folder / "figures").mkdir()
    (stale,) = paginate("parameters", "", "", [Panel("k", lambda ax: None)])
    for path in ("figures/parameters.png", "outside.png"):
        (folder / path).write_bytes(stale.png)
    Figure().savefig(folder / "figures" / "mine.png")

    write_chapter(folder, presenters(["ensemble"]))
    (warning,) = write_report(tmp_path, [folder / "figures"])

    assert pd.read_csv(folder / "summary.csv").empty
    assert listed(folder) == [
        "answer-fit.png",
        "waterfall-ensemble.png",
        "data.png",
        "hidden-states.png",
    ]
    assert {p.name for p in folder.rglob("*.png")} == {*listed(folder), "mine.png", "outside.png"}
    assert warning.startswith("bare, ensemble: Only 1 of 100,000 starts was kept.")
    text = Page(tmp_path).text
    assert "Cut for too little posterior mass 99,990" in text
    assert "the solver ran out of steps 6 " in text
    assert "the gradient was not finite 3 " in text


def test_free_vectors_weights_and_pointwise_groups_are_never_read(tmp_path, monkeypatch):
    groups = decay(network=True)
    for name in ("log_likelihood", "posterior_predictive"):
        groups[name] = groups["expected"].rename(x="large")
    save(tmp_path, groups)
    names = set()
    wrapper = xr.backends.h5netcdf_.H5NetCDFArrayWrapper
    original = wrapper.__getitem__

    def recorded(self, key):
        names.add(self.variable_name)
        return original(self, key)

    monkeypatch.setattr(wrapper, "__getitem__", recorded)
    write_chapter(tmp_path, presenters(["ensemble"]))
    assert {"nll", "k"} <= names
    assert not {"free", "β_weights", "large"} & names

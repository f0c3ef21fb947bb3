"""What makes a figure fit to publish: its ticks, labels, vectors, numbers and slices."""

import io
import json
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from synthetic_stores import RATES, TIME, decay, drawn, read_summaries, save

from udeuq.evaluation.cuts import visited_spans
from udeuq.report.against import draw_slice, draw_surface
from udeuq.report.canvas import Panel, paginate
from udeuq.report.curves import draw_curve, draw_observable
from udeuq.report.figure import save_figures
from udeuq.report.multiples import draw_multiples
from udeuq.report.overview import draw_overview
from udeuq.report.ticks import RAISED, SpacedNumbers, tick_texts

LOWERED = {raised: plain for plain, raised in RAISED.items()}


def read(folder, groups, **attrs):
    return read_summaries(save(folder, groups, **attrs), ["ensemble"])[0]


def figure_of(draw, title="panel"):
    (figure,) = paginate("one", "", "", [Panel(title, draw)])
    return figure


def texts(figure):
    return [x.text for x in ElementTree.fromstring(figure.svg).findall(".//{*}text")]


def numbers(figure):
    return pd.read_csv(io.BytesIO(figure.csv))


def value_of(text):
    text = text.replace(",", "").replace("−", "-")
    if text.translate(LOWERED) == text:
        return float(text)
    mantissa, _, power = text.rpartition("×")
    return float(mantissa or 1) * 10.0 ** int(power[2:].translate(LOWERED))


def test_each_tick_reads_as_its_whole_value():
    rng = np.random.default_rng(0)
    for _ in range(300):
        centre = rng.choice([-1, 1]) * 10 ** rng.uniform(-30, 30)
        reach = abs(centre) * 10 ** rng.uniform(-6, 1)
        ticks = SpacedNumbers(6).tick_values(centre - reach, centre + reach)
        assert_allclose([*map(value_of, tick_texts(ticks))], ticks, rtol=0, atol=1e-6 * reach)
    assert tick_texts([1900, 1910]) == ["1900", "1910"]
    assert tick_texts([-1e-17, 0.25, 0.5]) == ["0.00", "0.25", "0.50"]
    assert tick_texts([0, 5e7, 1e8]) == ["0", "5×10⁷", "1×10⁸"]


def test_a_large_state_that_barely_moves_has_no_offset():
    shown = texts(figure_of(lambda ax: ax.plot([0, 1], [5_364_500, 5_364_100])))
    assert "5,364,300" in shown and not any("e6" in x or "+" in x for x in shown)


def test_the_vectors_keep_labels_as_text_and_the_numbers_are_the_bands(tmp_path):
    label = r"Cost <b> $\x$ [€]"
    labels = json.dumps({"x": label, "t": "Day"})
    fit = read(tmp_path, decay(), labels=labels, origin="2020-03-01")
    first, again = (
        figure_of(lambda ax: draw_observable(ax, fit, fit.observables[0]), "=x, 100%") for _ in "12"
    )
    assert (first.png, first.svg, first.csv) == (again.png, again.svg, again.csv)
    assert {label, "Day"} <= {*texts(first)}
    table = numbers(first)
    assert set(table["panel"]) == {"'=x, 100%"}
    band, seen = (table[table["series"] == x] for x in ("95% epistemic", "observed"))
    exact = np.quantile(np.exp(-np.outer(RATES, TIME)), [0.025, 0.975], axis=0)
    assert_allclose(band[["x", "y_low", "y_high"]].T, [TIME, *exact], rtol=1e-9)
    assert_allclose(seen["y"], fit.data["value"], rtol=1e-9)
    assert seen["date"].iloc[1] == "2020-03-02T00:00:00"


def test_each_kind_of_mark_gives_its_numbers():
    def draw(ax):
        ax.fill_between(range(5), [1, 2, np.nan, 4, 5], 9, label="gapped")
        ax.barh([0], [0.7], label="_bar")
        ax.errorbar([3], [1], xerr=[0.5], fmt="o", label="estimate")
        ax.axvspan(2, 4, label="span")
        ax.axhline(1, label="rule")
        ax.plot([0, 1], [0, 1], label="_")
        ax.set_yticks([0, 1], ["first", "second"])

    table = numbers(figure_of(draw)).set_index("series")
    assert set(table.index) == {"gapped", "bar", "estimate", "span", "rule"}
    assert table.loc["gapped", ["x", "y_low"]].values.tolist() == [[0, 1], [1, 2], [3, 4], [4, 5]]
    assert table.loc["bar", ["x", "y_name"]].tolist() == [0.7, "first"]
    assert table.loc["estimate", ["x", "x_low", "x_high"]].max().tolist() == [3, 2.5, 3.5]
    assert table.loc["span", ["x_low", "x_high"]].tolist() == [2, 4]
    assert table.loc["rule", "y"] == 1 and np.isnan(table.loc["rule", "x"])


def test_small_multiples_give_their_numbers_in_the_models_units(tmp_path):
    groups = decay()
    for i in range(7):
        groups["trajectories"][f"z[{i}]"] = i * groups["trajectories"]["x"].assign_attrs(
            role="state"
        )
    (figure,) = draw_multiples(read(tmp_path, groups))
    median = numbers(figure).query("series == 'z[5]: median'")
    assert_allclose(median[["x", "y"]].T, [TIME, 5 * np.exp(-0.3 * TIME)], rtol=1e-9)


def test_only_a_dense_cloud_becomes_a_picture():
    points = np.random.default_rng(0).normal(size=(2, 2000))
    assert b"<image" in figure_of(lambda ax: ax.plot(*points, "o")).svg
    assert b"<image" not in figure_of(lambda ax: ax.plot(*points[:, :50], "o")).svg


def test_an_old_figure_takes_its_files_with_it_but_no_table(tmp_path):
    figure = figure_of(lambda ax: None)
    save_figures(tmp_path, [figure])
    assert {x.name for x in tmp_path.iterdir()} == {"one.png", "one.svg", "one.csv"}
    (tmp_path / "coverage.png").write_bytes(figure.png)
    (tmp_path / "coverage.csv").write_text("a table")
    save_figures(tmp_path, [])
    assert [x.name for x in tmp_path.iterdir()] == ["coverage.csv"]


def test_a_cut_through_an_orbit_is_visited_only_where_it_crosses():
    angle = np.linspace(0, 2 * np.pi, 400)[None]
    paths = {"x": np.cos(angle), "y": np.sin(angle)}
    inner = np.sqrt(1 - 0.2**2)
    assert_allclose(visited_spans(paths, "x", {"y": 0}), [[-1, -inner], [inner, 1]], atol=1e-3)
    assert visited_spans(paths, "x", {"y": 5}) == []
    assert visited_spans({"x": np.array([[0, 1.0], [4, 3]])}, "x", {}) == [(0, 1), (3, 4)]


def test_a_slice_says_where_it_cuts_and_conditions_keep_their_own_paths(tmp_path):
    groups = decay(conditions="ab", network=True)
    x = np.array([[0.5], [1]]) * np.linspace(1, 0, len(TIME))
    y = np.repeat([[0.0], [1]], len(TIME), axis=1)
    y[1, 0] = 0  # so the median is that of the first condition
    visited = {"visited_x": ("point", x.ravel()), "visited_y": ("point", y.ravel())}
    groups["learned_β"] = groups["learned_β"].drop_dims("point").assign(visited)
    fit = read(tmp_path, groups)
    (term,) = fit.learned
    ax, lines = drawn(draw_slice, fit, term.slices[0], "β")
    assert ax.get_xlabel() == "x, at y = 0"
    assert_allclose(lines["visited"].get_xdata(), [*x[0], 1])
    _, lines = drawn(draw_surface, fit, term, term.surface[0], "viridis")
    assert_allclose([lines[f"_path in {name}"].get_xdata() for name in "ab"], x)


@pytest.mark.parametrize(("particles", "name"), [({}, "epistemic"), ({"trouble": ""}, "credible")])
def test_a_band_that_holds_process_noise_is_not_called_epistemic(tmp_path, particles, name):
    fit = read(tmp_path, decay())
    fit.particles.attrs.update(particles)
    ax, _ = drawn(draw_curve, fit, fit.curves[0])
    assert [x.get_label() for x in ax.collections] == [f"95% {name}", f"50% {name}"]


def test_the_overview_puts_many_conditions_in_one_panel(tmp_path):
    fit = read(tmp_path, decay(conditions="abcdefg", network=True))
    data, term = draw_overview(fit)
    assert (data.file, term.file) == ("answer-fit.png", "answer-term.png")
    assert numbers(data)["series"].str.contains("observed").sum() == len(fit.data)

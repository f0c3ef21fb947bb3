"""`udeuq.plot` and `predict.against`, on a small fit whose quantities have closed forms."""

import warnings

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from problems import load

import udeuq
from udeuq import InputError
from udeuq.api.answer import summarise_result

MODEL = """\
constants: {speed: 1}
states: {x: 2, gone: 0}
parameters: {k: {prior: "lognormal(-1, 1)"}}
expressions: {loss: speed * k * x, timed: k * x * t}
equations: {x: -loss, gone: loss}
observables: {x: "normal(x / 2, 0.05)"}
conditions: {slow: {}, fast: {speed: 2}}
labels:
  x: Drug $[mg]$
  k: Rate [1/day]
"""
ROWS = [(name, t, np.exp(-0.3 * i * t)) for i, name in ((1, "slow"), (2, "fast")) for t in range(5)]
TABLE = "condition,date,x\n" + "".join(f"{a},2020-03-0{t + 1},{x:.3f}\n" for a, t, x in ROWS)


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    asked = {"against": {"loss": "x", "gone": "x"}}
    problem = load(tmp_path_factory.mktemp("plot"), MODEL, TABLE, predict=asked)
    with warnings.catch_warnings(action="ignore"):
        result = udeuq.fit(
            problem, "ensemble", starts=32, recipe="fast", check=False, progress=False
        )
    return problem, result, np.median(result["posterior"]["k"])


def line(ax, label):
    return next(x for x in ax.lines if x.get_label().strip() == label).get_xydata().T


def on_axes(fitted, name, **keys):
    return udeuq.plot(*fitted[:2], name, Figure().subplots(), **keys)


def test_a_new_figure_is_labelled_and_leaves_the_style_alone(fitted, tmp_path):
    plt.close(plt.figure())  # this settles the backend
    before = dict(matplotlib.rcParams)
    ax = udeuq.plot(*fitted[:2], "x", condition="fast")
    for name in ("fit.pdf", "fit.svg"):
        ax.figure.savefig(tmp_path / name)
    plt.close(ax.figure)
    assert dict(matplotlib.rcParams) == before
    assert b"/Type3" not in (tmp_path / "fit.pdf").read_bytes()
    svg = (tmp_path / "fit.svg").read_text()
    assert ">Drug $[mg]$<" in svg and ">02 Mar<" in svg
    assert_allclose(line(ax, "observed")[1], [x for _, _, x in ROWS[5:]], atol=1e-3)


def test_an_observable_comes_before_its_namesake_and_conditions_share_the_axes(fitted):
    for latent, start in ((False, 1), (True, 2)):
        ax = on_axes(fitted, "x", latent=latent)
        for name, speed in (("slow", 1), ("fast", 2)):
            days, y = line(ax, name)
            assert_allclose(y, start * np.exp(-speed * fitted[2] * (days - days[0])), rtol=1e-3)


def test_a_parameter_is_a_density(fitted):
    ax = on_axes(fitted, "k")
    x, height = line(ax, "posterior")
    assert ax.get_xlabel() == "Rate [1/day]" and x[height.argmax()] == pytest.approx(0.3, abs=0.03)


def test_a_slice_is_the_function_in_its_condition_and_says_what_it_holds(fitted):
    assert summarise_result(fitted[1], "").slice("loss", "x")
    for condition, speed in ((None, 1), ("fast", 2)):
        ax = on_axes(fitted, "loss", against="x", condition=condition)
        x, y = line(ax, "median")
        assert_allclose(y, speed * fitted[2] * x)
        assert ax.get_xlabel().endswith(f", in {condition or 'slow'}")
        lowest = 2 * np.exp(-4 * speed * fitted[2])
        assert line(ax, "visited")[0].min() == pytest.approx(lowest, rel=1e-3)
    ax = on_axes(fitted, "timed", against="x")
    x, y = line(ax, "median")
    assert ax.get_xlabel().endswith(", at t = 2")
    assert_allclose(y, 2 * fitted[2] * x)
    assert line(ax, "visited")[0].max() == pytest.approx(2 * np.exp(-1.6 * fitted[2]), rel=0.01)


def test_a_state_against_another_is_a_path_for_each_condition(fitted):
    ax = on_axes(fitted, "gone", against="x")
    assert_allclose([line(ax, name).sum(axis=0) for name in ("slow", "fast")], 2, rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "keys", "message"),
    [
        ("los", {}, "nothing called 'los'. Did you mean 'loss'"),
        ("x", {"condition": "quick"}, "no condition 'quick'"),
        ("loss", {"against": "k"}, "'k' is no state"),
        ("k", {"against": "x"}, "that changes over time"),
    ],
)
def test_what_cannot_be_drawn_is_refused(fitted, name, keys, message):
    with pytest.raises(InputError, match=message):
        on_axes(fitted, name, **keys)

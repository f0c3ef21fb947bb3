"""The quick renderers and ticks give the picture that matplotlib itself gives."""

import base64
import io
import re

import matplotlib.image
import matplotlib.style
import numpy as np
import pytest
from matplotlib.figure import Figure as Canvas
from scipy.ndimage import maximum_filter

from udeuq.report.canvas import STYLE, time_axis
from udeuq.report.formats import CLOUD_DPI, DPI, to_png, to_svg
from udeuq.report.renderers import PlainAxes, draw_with_one_tick


@pytest.fixture(autouse=True)
def _style():
    with matplotlib.style.context(["default", STYLE]):
        yield


def figure(quick):
    canvas = Canvas(figsize=(9, 2.5))
    dates, logarithmic, named = axes = canvas.subplots(
        1, 3, gridspec_kw={"bottom": 0.25}, subplot_kw={"axes_class": PlainAxes if quick else None}
    )
    dates.plot(time_axis(dates, "1978-01-21", 14) + np.arange(14), np.arange(14) ** 2)
    dates.invert_yaxis()
    dates.set_title("  Ångström, gjpq")
    logarithmic.set(xscale="log", xlim=(1, 30), ylabel="two\nlines")
    logarithmic.xaxis.set(major_formatter="{x:g}", minor_formatter="")
    named.set_xticks([0.2, 0.7], ["first", "second"], rotation=45)
    named.text(0.2, 0.4, "slanted\nand faint", rotation=30, alpha=0.5, color="red")
    for ax in axes:
        ax.xaxis.set_label_coords(0.5, -0.15)
        ax.yaxis.set_label_coords(-0.15, 0.5)
        for axis in (ax.xaxis, ax.yaxis) * quick:
            draw_with_one_tick(axis)
    return canvas


def saved(kind):
    figure(quick=False).savefig(file := io.BytesIO(), format=kind, dpi=DPI)
    return file.getvalue()


def test_all_ink_is_within_a_pixel_of_matplotlibs():
    ours, theirs = (
        1 - matplotlib.image.imread(io.BytesIO(x))[..., :3]
        for x in (to_png(figure(quick=True)), saved("png"))
    )
    assert ours.sum() == pytest.approx(theirs.sum(), rel=0.005)
    for one, other in ((ours, theirs), (theirs, ours)):
        # A stroke that falls between two pixels is half as dark in each.
        assert (one / 2 - maximum_filter(other, (3, 3, 1))).max() < 0.1


def test_the_svg_has_matplotlibs_texts_and_marks():
    ours, theirs = (
        re.findall(rb"<text .*</text>|<use .*/>", x)
        for x in (to_svg(figure(quick=True)), saved("svg"))
    )
    assert sum(b">1978<" in x for x in ours) == 1
    assert sorted(ours) == sorted(theirs)


def test_a_cloud_of_points_has_matplotlibs_pixels_in_their_place():
    canvas = Canvas(figsize=(3, 2))
    canvas.subplots().plot(*np.random.default_rng(1).exponential(size=(2, 600)), "o", alpha=0.3)
    files = [to_svg(canvas), io.BytesIO()]
    canvas.savefig(files[1], format="svg", dpi=CLOUD_DPI)
    ours, theirs = (
        dict(re.findall(rb'(\S+)="([^"]*)"', re.search(rb"<image [^>]*", x)[0]))
        for x in (files[0], files[1].getvalue())
    )
    upright, flipped = (
        matplotlib.image.imread(io.BytesIO(base64.b64decode(x[b"xlink:href"].partition(b",")[2])))
        for x in (ours, theirs)
    )
    np.testing.assert_array_equal(upright, flipped[::-1])
    for key, sign in ((b"x", 1), (b"y", -1), (b"width", 1), (b"height", 1)):
        assert float(ours[key]) == pytest.approx(sign * float(theirs[key]), abs=0.001)


def test_a_picture_does_not_depend_on_those_drawn_before():
    assert to_png(figure(quick=True)) == to_png(figure(quick=True))

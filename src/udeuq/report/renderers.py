"""Matplotlib's renderers and axes, spared the work that figure after figure repeats.

Most of a figure's time would go on its texts and ticks, which are much the same in every panel.
"""

import base64
import functools
import itertools
import math
import struct
import zlib
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import RendererAgg
from matplotlib.backends.backend_svg import RendererSVG
from matplotlib.font_manager import FontProperties
from matplotlib.text import Text
from matplotlib.textpath import TextToPath
from matplotlib.ticker import NullLocator

from udeuq.report.figure import SIGNATURE

MOST_TEXTS = 4096
MARGIN = 3  # pixels around a text, for ink that lies outside its measured box

Extent = tuple[float, float, float]  # a text's width, height and descent

_LAYOUTS: dict[Any, Any] = {}


class PlainAxes(Axes):
    """Axes that make no ticks merely to hide or clip a grid. That would double their cost."""

    def grid(self, visible: bool | None = None, *args: Any, **style: Any) -> None:
        if visible is not False:
            super().grid(visible, *args, **style)

    def clear(self) -> None:
        for axis in (self.xaxis, self.yaxis):
            axis.set_clip_path = lambda *_, **__: None  # type: ignore[method-assign]
        super().clear()


class PixelRenderer(RendererAgg):
    """A renderer that measures and draws each text once. Use it only under the figures' style."""

    def get_text_width_height_descent(self, s: str, prop: FontProperties, ismath: Any) -> Extent:
        return _pixel_extent(s, prop.copy(), self.dpi)

    def draw_text(  # type: ignore[override]
        self, gc: Any, x: float, y: float, s: str, prop: FontProperties, angle: float, **_: Any
    ) -> None:
        left, bottom, picture = _picture(s, prop.copy(), self.dpi, angle, gc.get_rgb())
        gc.set_alpha(None)  # which is in the picture already
        self.draw_image(gc, round(x) + left, round(self.height - y) + bottom, picture)


class VectorRenderer(RendererSVG):
    """A renderer that measures each text once. Use it only under the figures' style."""

    def get_text_width_height_descent(self, s: str, prop: FontProperties, ismath: Any) -> Extent:
        return _vector_extent(s, prop.copy())

    def draw_image(self, gc: Any, x: float, y: float, im: Any, transform: Any = None) -> None:
        if transform or gc.get_clip_rectangle() or gc.get_clip_path()[0] or not im.size:
            super().draw_image(gc, x, y, im, transform)
            return
        # A cloud of points, for which matplotlib would seek the smallest file at length.
        height, width = (72 * n / self.image_dpi for n in im.shape[:2])
        box = {"x": x, "y": self.height - y - height, "width": width, "height": height}
        link = {
            "xlink:href": f"data:image/png;base64,{base64.b64encode(png_of(im[::-1])).decode()}"
        }
        self.writer.element("image", attrib={k: f"{n:.3f}" for k, n in box.items()} | link)


def png_of(pixels: np.ndarray) -> bytes:
    """Return `pixels[row, column, channel]`, with or without alpha, as a PNG file.

    Pillow's row filters would only slow these flat colours.
    """
    height, width, channels = pixels.shape
    rows = np.zeros((height, 1 + channels * width), np.uint8)  # each starts with its filter: none
    for channel in range(channels):
        rows[:, 1 + channel :: channels] = pixels[..., channel]
    chunks = (
        b"IHDR" + struct.pack(">2I5B", width, height, 8, {3: 2, 4: 6}[channels], 0, 0, 0),
        b"tEXt" + SIGNATURE,
        b"IDAT" + zlib.compress(rows.data, 3),
        b"IEND",
    )
    framed = (struct.pack(f">I{len(x)}sI", len(x) - 4, x, zlib.crc32(x)) for x in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def lay_out_once(text: Text) -> None:
    """Have a text take its layout from any like it, in place of working that out at each use."""

    def layout(renderer: Any) -> Any:
        key = (
            *(text.get_text(), hash(text.get_fontproperties()), type(renderer), text.figure.dpi),
            *(text.get_rotation(), text.get_rotation_mode()),
            *(text.get_horizontalalignment(), text.get_verticalalignment()),
        )
        if (found := _LAYOUTS.get(key)) is None:
            if len(_LAYOUTS) >= MOST_TEXTS:
                _LAYOUTS.clear()
            found = _LAYOUTS[key] = type(text)._get_layout(text, renderer)  # type: ignore[attr-defined]
        return found

    text._get_layout = layout  # type: ignore[attr-defined]


@functools.lru_cache(MOST_TEXTS)
def _pixel_extent(text: str, font: FontProperties, dpi: float) -> Any:
    return RendererAgg(1, 1, dpi).get_text_width_height_descent(text, font, False)


@functools.lru_cache(MOST_TEXTS)
def _vector_extent(text: str, font: FontProperties) -> Any:
    return TextToPath().get_text_width_height_descent(text, font, False)


@functools.lru_cache(MOST_TEXTS // 8)
def _picture(
    text: str, font: FontProperties, dpi: float, angle: float, colour: tuple[float, ...]
) -> tuple[int, int, np.ndarray]:
    """Return a text's pixels from the bottom up, after their corner's offset from its origin."""
    width, height, descent = _pixel_extent(text, font, dpi)
    spare = font.get_size_in_points() * dpi / 72  # the measure leaves out spaces and bearings
    box = itertools.product((-spare, width + spare), (-descent, height - descent))
    corners = np.array([complex(*x) for x in box]) * np.exp(1j * math.radians(angle))
    left, bottom = (math.floor(x.min()) - MARGIN for x in (corners.real, corners.imag))
    right, top = (math.ceil(x.max()) + MARGIN for x in (corners.real, corners.imag))
    renderer = RendererAgg(right - left, top - bottom, dpi)
    gc = renderer.new_gc()
    gc.set_foreground(colour)  # type: ignore[arg-type]
    renderer.draw_text(gc, -left, top, text, font, angle)
    return left, bottom, np.array(renderer.buffer_rgba())[::-1].copy()


def draw_with_one_tick(axis: Axis) -> None:
    """Have a finished axis draw all its ticks as one line of marks and one moving label.

    An axis that has minor ticks, a grid, or ticks with styles of their own is left as it is.
    """
    if len(axis.majorTicks) > 1 or not isinstance(axis.get_minor_locator(), NullLocator):
        return
    tick, formatter = axis.majorTicks[0], axis.get_major_formatter()
    if tick.gridline.get_visible() or not axis.get_visible():
        return
    places = list(axis.get_majorticklocs())
    scaled = axis.get_transform().transform(np.array([*axis.get_view_interval(), *places]))
    low, high = sorted(scaled[:2])
    texts = formatter.format_ticks(places)
    is_shown = np.abs(scaled[2:] - (low + high) / 2) <= (0.5 + 1e-10) * (high - low)
    shown = list(itertools.compress(zip(places, texts, strict=True), is_shown))
    if offset := formatter.get_offset():
        if not (shown and tick.label1.get_visible()) or axis.axis_name != "x":  # type: ignore[attr-defined]
            return
        axis.offsetText.set_text(offset)

    along = axis.axis_name  # type: ignore[attr-defined]
    labels = [x for x in (tick.label1, tick.label2) if x.get_visible()]
    for text in (*labels, axis.label):
        lay_out_once(text)
    for side, marks in enumerate((tick.tick1line, tick.tick2line)):
        points = [place for place, _ in shown], [side] * len(shown)
        marks.set_data(*points[:: 1 if along == "x" else -1])

    def draw(renderer: Any) -> None:
        tick.tick1line.draw(renderer)
        tick.tick2line.draw(renderer)
        bottom = math.inf
        for (place, text), label in itertools.product(shown, labels):
            (label.set_x if along == "x" else label.set_y)(place)
            label.set_text(text)
            label.draw(renderer)
            if offset:
                bottom = min(bottom, label.get_window_extent(renderer).y0)
        axis.label.draw(renderer)
        if offset:
            axis.offsetText.set_y(bottom - renderer.points_to_pixels(axis.OFFSETTEXTPAD))
            axis.offsetText.draw(renderer)

    axis.draw = draw  # type: ignore[method-assign]

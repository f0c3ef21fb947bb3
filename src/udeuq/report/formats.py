"""A drawn figure as the bytes of a PNG or an SVG file. The same figure gives the same bytes."""

import io
import re

import numpy as np
from matplotlib.backends.backend_mixed import MixedModeRenderer
from matplotlib.figure import Figure as Canvas

from udeuq.report.renderers import PixelRenderer, VectorRenderer, png_of

DPI, CLOUD_DPI = 160, 300
MOST_MARKERS = 500  # in one line; more are a picture within the SVG
NOT_XML = re.compile(rb"[\x00-\x08\x0b\x0c\x0e-\x1f]")


def to_png(figure: Canvas) -> bytes:
    """Return a figure as a PNG file."""
    figure.set_dpi(DPI)
    width, height = (int(x + 1e-8) for x in figure.bbox.size)
    figure.draw(renderer := PixelRenderer(width, height, DPI))
    return png_of(np.asarray(renderer.buffer_rgba())[..., :3])


def to_svg(figure: Canvas) -> bytes:
    """Return a figure as an SVG file. Call it under the figures' style, which keeps text text."""
    for line in (x for ax in figure.axes for x in ax.lines):
        if line.get_marker() != "None" and np.size(line.get_xdata()) > MOST_MARKERS:
            line.set_rasterized(True)
    figure.set_dpi(72)  # the file's unit is a point
    text, (width, height) = io.StringIO(), figure.get_size_inches()
    about = {"Date": None, "Creator": "udeuq"}
    vectors = VectorRenderer(72 * width, 72 * height, text, image_dpi=CLOUD_DPI, metadata=about)
    figure.draw(MixedModeRenderer(figure, width, height, CLOUD_DPI, vectors))  # type: ignore[arg-type]
    vectors.finalize()
    return NOT_XML.sub(b" ", text.getvalue().encode())

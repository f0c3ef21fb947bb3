"""A drawn figure as the bytes of a PNG or an SVG file. The same figure gives the same bytes."""

import io
import re
import struct
import zlib

import numpy as np
from matplotlib.figure import Figure as Canvas

from udeuq.report.figure import SIGNATURE

DPI, CLOUD_DPI = 160, 300
MOST_MARKERS = 500  # in one line; more are a picture within the SVG
NOT_XML = re.compile(rb"[\x00-\x08\x0b\x0c\x0e-\x1f]")


def to_png(figure: Canvas) -> bytes:
    """Return a figure as a PNG file. Pillow's row filters would only slow these flat colours."""
    raw = io.BytesIO()
    figure.savefig(raw, format="raw", dpi=DPI)
    width = int(figure.get_figwidth() * DPI)
    pixels = np.frombuffer(raw.getbuffer(), np.uint8).reshape(-1, width, 4)
    rows = np.zeros((len(pixels), 1 + 3 * width), np.uint8)  # each starts with its filter: none
    for channel in range(3):
        rows[:, 1 + channel :: 3] = pixels[..., channel]
    chunks = (
        b"IHDR" + struct.pack(">2I5B", width, len(pixels), 8, 2, 0, 0, 0),
        b"tEXt" + SIGNATURE,
        b"IDAT" + zlib.compress(rows.data, 3),
        b"IEND",
    )
    framed = (struct.pack(f">I{len(x)}sI", len(x) - 4, x, zlib.crc32(x)) for x in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def to_svg(figure: Canvas) -> bytes:
    """Return a figure as an SVG file. Call it under the figures' style, which keeps text text."""
    for line in (x for ax in figure.axes for x in ax.lines):
        if line.get_marker() != "None" and np.size(line.get_xdata()) > MOST_MARKERS:
            line.set_rasterized(True)
    text = io.BytesIO()
    figure.savefig(text, format="svg", dpi=CLOUD_DPI, metadata={"Date": None, "Creator": "udeuq"})
    return NOT_XML.sub(b" ", text.getvalue())

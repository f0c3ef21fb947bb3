"""A finished figure. It is apart from the drawing code so that the page needs no matplotlib."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Plate:
    file: str
    title: str
    caption: str
    png: bytes

"""One warning."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Concern:
    """`method` may name several. Without a `remedy`, the text is a note that speaks for itself."""

    method: str
    title: str
    text: str
    remedy: str

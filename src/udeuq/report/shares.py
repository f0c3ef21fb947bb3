"""Shares and probabilities in words."""

import math


def percent(share: float) -> str:
    """Return a share as a percentage that is 0 or 100 only if the share is exactly so."""
    if math.isnan(share):
        return "–"
    if 0 < share < 0.001 or 0.999 < share < 1:
        return "<0.1%" if share < 0.5 else ">99.9%"
    near_an_end = 0 < abs(share) < 0.1 or 0.99 < share < 1
    return f"{share:.{int(near_an_end)}%}".replace("-", "−")

"""Warnings that point at the user's own line."""

import inspect
import warnings


def warn(message: str) -> None:
    """Raise a `UserWarning` at the first caller outside udeuq, however deep the call."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").split(".")[0] in ("udeuq", "contextlib"):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)

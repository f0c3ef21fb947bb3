"""Where a fit's paths come near a cut through a function of several inputs."""

from collections.abc import Mapping

import numpy as np

from udeuq.evaluation.bands import Array

NEAR = 0.1  # as a share of the range that a held input visited
REFINEMENT = 8  # points in each step of a path, so that no quick crossing of a cut is missed
Paths = Mapping[str, Array]  # by input, (paths, times); NaN where a point does not count
Spans = list[tuple[float, float]]  # in order, and apart


def near_cut(paths: Paths, name: str, held: Mapping[str, float]) -> Array:
    """Return one input's paths, with NaN where any other is far from the value it is `held` at."""
    path = paths[name]
    for other, value in held.items():
        extent = np.fmax.reduce(paths[other], None) - np.fmin.reduce(paths[other], None)
        reach = NEAR * extent + 1e-6 * abs(value)
        path = np.where(np.abs(paths[other] - value) <= reach, path, np.nan)
    return path


def visited_spans(paths: Paths, name: str, held: Mapping[str, float]) -> Spans:
    """Return the ranges of one input that the paths cover while they are near the cut."""
    near = near_cut({key: _refined(x) for key, x in paths.items()}, name, held)
    line = np.pad(near, ((0, 0), (1, 1)), constant_values=np.nan).ravel()
    ends = np.flatnonzero(np.diff(np.isfinite(line))).reshape(-1, 2) + 1
    spans: Spans = []
    for low, high in sorted((float(line[a:b].min()), float(line[a:b].max())) for a, b in ends):
        if spans and low <= spans[-1][1]:
            spans[-1] = spans[-1][0], max(high, spans[-1][1])
        else:
            spans.append((low, high))
    return spans


def _refined(paths: Array) -> Array:
    """Return the paths with further points on the straight line of each step."""
    between = paths[:, :-1, None] + np.diff(paths)[..., None] * np.arange(REFINEMENT) / REFINEMENT
    between[..., 0] = paths[:, :-1]
    return np.column_stack([between.reshape(len(paths), -1), paths[:, -1]])

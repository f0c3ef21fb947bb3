"""R-hat and effective sizes, against ArviZ's."""

import numpy as np
import pytest
from arviz_stats.base import array_stats

from udeuq.evaluation.diagnostics import diagnose, normal_scores


def autoregressive(rng: np.random.Generator, factor: float, shape: tuple[int, int]) -> np.ndarray:
    x = rng.normal(size=shape)
    for i in range(1, shape[1]):
        x[:, i] += factor * x[:, i - 1]
    return x


@pytest.mark.parametrize("shape", [(2, 4), (3, 5), (2, 9), (4, 11), (2, 66), (16, 201), (4, 1000)])
def test_the_diagnostics_are_those_of_arviz(shape: tuple[int, int]) -> None:
    rng = np.random.default_rng(shape)
    series = [autoregressive(rng, x, shape) for x in (-0.9, -0.3, 0, 0.5, 0.8, 0.99, 1)]
    apart, wider = np.arange(shape[0])[:, None] + series[2], np.arange(1, shape[0] + 1)[:, None]
    rejected = np.repeat(series[3], 3, axis=1)[:, : shape[1]]
    series += [apart, wider * series[2], rejected, series[4].round(), 1.0 * (series[2] > 0)]
    with np.errstate(all="ignore"):
        expected = [
            (array_stats.rhat(x), array_stats.ess(x), array_stats.ess(x, method="tail", prob=0.05))
            for x in series
        ]
        np.testing.assert_allclose(diagnose(np.array(series)).T, expected, rtol=1e-9)


def test_values_that_differ_only_in_their_last_bits_are_ranked():
    steps = np.random.default_rng(1).integers(-300, 300, (3, 4, 250))
    values = np.array([1, 0, -1e300])[:, None, None]
    close = values + steps * np.abs(np.spacing(values))
    np.testing.assert_array_equal(normal_scores(close), normal_scores(steps))

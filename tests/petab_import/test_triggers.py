"""SBML events whose time the solver must find."""

import math

import pytest
from scipy import stats

pytest.importorskip("petab", reason="needs the extra udeuq[petab]")

from petab_problems import event, read, write_petab

from udeuq.problem.loglik import loglik


def test_triggers_on_a_state_and_on_an_estimated_time(tmp_path):
    events = [
        event("A > 1.95", "A", "1.9", initial="false"),  # true from the start, so it fires then
        event("A > 1", "A", "50"),  # the same, but it was true before
        event("A < 1.7", "A", "1.8"),
        event("time > 1.9 * k", "A", "A + 0.01"),
    ]
    inputs = read(write_petab(tmp_path, Events="".join(events)))

    def exact(k):
        first, period = math.log(1.9 / 1.7) / k, math.log(1.8 / 1.7) / k
        then = 1.8 * math.exp(-k * ((1.9 * k - first) % period)) + 0.01
        return stats.norm.logpdf(1.2, then * math.exp(-k * (1 - 1.9 * k)), 0.1)

    found = loglik(inputs, {"k": 0.5}, "native", gradient=True)
    assert found["loglik"] == pytest.approx(exact(0.5), rel=1e-5)
    slope = (exact(0.5 + 1e-6) - exact(0.5 - 1e-6)) / 2e-6
    assert found["gradient"]["k"] == pytest.approx(slope, rel=1e-5)

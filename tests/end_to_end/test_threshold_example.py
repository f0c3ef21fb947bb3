"""`examples/threshold`: a thermostat, with its thresholds estimated and the heat loss learned."""

import numpy as np
import pytest
from gradients import target_of

import udeuq
from udeuq.bundle import bundled


@pytest.mark.filterwarnings("ignore:room, ensemble")
@pytest.mark.long
def test_the_thresholds_are_recovered():
    problem = udeuq.load(bundled("examples/threshold/config.yaml"), "room")
    posterior = udeuq.fit(problem, "ensemble", seed=1, starts=32)["posterior"]
    assert posterior.sizes["draw"] >= 8
    for name, truth in {"low": 18, "high": 22}.items():
        assert abs(np.median(posterior[name]) - truth) < 0.2  # the noise of one reading
    # `hmc` says why it takes the exact gradient.
    assert "a time that the solution decides" in target_of(problem).structure.cheap_gradient()

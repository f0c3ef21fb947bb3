"""`sign`, at whose jump a solver must stop."""

import numpy as np
import pytest
from problems import ENGINES, load

BLOCK = """\
states: {x: 0, v: -1}
parameters:
  friction: {prior: "normal(0.5, 0.1)"}
expressions: {side: sign(t - 1)}
equations: {x: v, v: 0.1 - friction * sign(v)}
observables:
  x: normal(x, 0.1)
"""


@pytest.mark.parametrize("engine", [ENGINES[0], pytest.param(ENGINES[1], marks=pytest.mark.long)])
def test_friction_stops_a_block_and_holds_it(tmp_path, engine):
    problem = load(tmp_path, BLOCK, "time,x\n5,-1\n", engine=engine)
    path = problem.predict([0.4], [0.5, 1, 3, 5])
    assert path["side"].values.tolist() == [-1, 0, 1, 1]
    np.testing.assert_allclose(path["v"], [-0.75, -0.5, 0, 0], atol=1e-6)
    np.testing.assert_allclose(path["x"], [-0.4375, -0.75, -1, -1], atol=1e-6)

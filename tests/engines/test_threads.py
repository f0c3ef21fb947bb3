"""The native kernel, called from several threads at once."""

from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
from problems import load

pytestmark = pytest.mark.optimised

MODEL = """\
states: {y: 2}
parameters: {k: {prior: "lognormal(0, 1)"}}
networks: {f: {inputs: [y, t], hidden: [3]}}
equations: {y: -k * (y - f)}
observables: {y: "normal(y, 0.1)"}
"""


@pytest.mark.parametrize("width", [1, 16])
def test_threads_get_the_bits_of_a_serial_run(tmp_path, width):
    problem = load(tmp_path, MODEL, engine="native")
    batches = np.random.default_rng(0).normal(size=(400, width, problem.dim))
    batches[::3, 0, 0] = 12  # stiff, so that both methods are at work
    gradient = jax.jit(jax.vmap(jax.value_and_grad(problem.log_likelihood)))

    def run(batch):
        return np.column_stack(gradient(batch))

    serial = [run(batch) for batch in batches]
    assert np.isfinite(serial).all()
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(run, batches)), serial)

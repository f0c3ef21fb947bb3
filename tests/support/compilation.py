"""Most tests' programs run for a moment, so XLA compiles them without optimising.

Subprocesses, and tests marked `optimised`, compile as users' programs do. The mark is for claims
about bits, which optimisation could break.
"""

import jax
import pytest
from jax._src import compiler

HASTY = {
    "xla_backend_optimization_level": 0,
    "xla_llvm_disable_expensive_passes": True,
    "xla_cpu_use_fusion_emitters": False,
    "xla_cpu_parallel_codegen_split_count": 1,
}
_usual = compiler.get_compile_options


def _hasty(*args, env_options_overrides=None, **keys):
    return _usual(*args, env_options_overrides=HASTY | (env_options_overrides or {}), **keys)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    wanted = _usual if item.get_closest_marker("optimised") else _hasty
    if wanted is _usual and compiler.get_compile_options is _hasty:
        jax.clear_caches()
    compiler.get_compile_options = wanted

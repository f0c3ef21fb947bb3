"""Whether this machine has a GPU to offer. Imports no JAX."""

import functools
import os
import pkgutil
import shlex
import shutil
import subprocess
import sysconfig
import tempfile
from pathlib import Path

GPU_MB = 6000  # of the host's memory, for CUDA's libraries and their compiler

# Exits with 0 if a kernel runs, and float64 is at most four times as slow as float32. Graphics
# cards are 32 or 64 times as slow.
PROBE = """#include <algorithm>
#include <cmath>
__global__ void nothing(const __grid_constant__ int) {}
int main() {
  int slower = 0;
  nothing<<<1, 1>>>(0);
  return cudaGetLastError() || cudaDeviceSynchronize() ||
         cudaDeviceGetAttribute(&slower, cudaDevAttrSingleToDoublePrecisionPerfRatio, 0) ||
         slower > 4;
}
"""


def find_nvcc() -> list[str]:
    """The command that compiles CUDA; empty if there is none."""
    named = shlex.split(os.environ.get("NVCC", ""))
    roots = [Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))]
    roots += Path(sysconfig.get_path("platlib")).glob("nvidia/cu*")  # as `jax[cuda13]` installs it
    choices = [named] if named else [["nvcc"], *([str(x / "bin" / "nvcc")] for x in roots)]
    for name, *rest in choices:
        if path := shutil.which(name):
            # The toolkit's wheels keep its libraries where its nvcc does not look.
            return [path, *rest, f"-L{Path(path).parents[1] / 'lib'}"]
    return []


def gpu_in_sight() -> bool:
    """Whether there is a driver, nvcc, and JAX's CUDA build."""
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if hidden or os.environ.get("JAX_PLATFORMS") == "cpu" or not Path("/dev/nvidiactl").exists():
        return False
    return bool(find_nvcc()) and any(x.name.startswith("jax_cuda") for x in pkgutil.iter_modules())


@functools.cache
def fast_gpu_here() -> bool:
    """Tried and not guessed, since a shard that is planned for a GPU has only one core."""
    if not gpu_in_sight():
        return False
    try:
        with tempfile.TemporaryDirectory() as folder:
            program = f"{folder}/probe"
            command = [*find_nvcc(), "-std=c++17", "-arch=native", "-x", "cu", "-", "-o", program]
            for each in (command, [program]):
                subprocess.run(
                    each, input=PROBE.encode(), capture_output=True, check=True, timeout=60
                )
    except (OSError, subprocess.SubprocessError):
        return False
    return True

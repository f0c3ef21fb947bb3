"""Loaded by every process that a test starts: to start it sooner, and to stop jobs in mid-work.

A job or a command also fails if it computes with JAX before `configure_jax`, and so in float32.

After its second slice of work, each rank of a job whose name matches TEST_GATED creates a file in
TEST_GATES. It goes on when the test deletes that file, and raises if the test writes into it.
"""

import atexit
import gc
import os
import re
import signal
import sys
import threading
import time
from collections import Counter
from pathlib import Path
from types import SimpleNamespace


def gate_jobs():
    from udeuq.runtime.progress import Progress

    slices = Counter()  # several jobs may share a process

    def wait(progress, share):
        name = progress.label.split(", ")[-1]
        slices[name] += 1
        if slices[name] < 2 or not re.search(os.environ["TEST_GATED"], name):
            return
        gate = Path(os.environ["TEST_GATES"]) / f"{name}@{os.getpid()}"
        if slices[name] == 2:
            gate.touch()
        signals = signal.getsignal(signal.SIGTERM).__self__
        while not signals.save:
            try:
                if message := gate.read_text():
                    raise RuntimeError(message)
            except FileNotFoundError:
                return
            time.sleep(0.05)

    Progress.__call__ = wait


def require_configured_jax():
    from udeuq.runtime import jax_setup

    configure, configured = jax_setup.configure_jax, []

    def check():
        bridge = sys.modules.get("jax._src.xla_bridge")
        if not configured and bridge and bridge.backends_are_initialized():
            print("JAX was used before configure_jax.", file=sys.stderr, flush=True)
            os._exit(3)

    def check_and_configure(**options):
        check()
        configured.append(True)
        configure(**options)

    jax_setup.configure_jax = check_and_configure
    # JAX forgets its backends in `atexit`, which comes after the threads have ended.
    threading.Thread(target=lambda: (threading.main_thread().join(), check())).start()


def poll_often():
    """The SLURM executor waits 10 s longer after each look that finds no job finished."""
    from snakemake_interface_executor_plugins.executors.remote import RemoteExecutor

    RemoteExecutor.next_seconds_between_status_checks = property(lambda _: 0.5, lambda *_: None)


def start_quickly():
    """Snakemake takes longer to start and to end than a test's job does to run."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    unused = SimpleNamespace(create_efficiency_report=None)  # and it imports pandas
    sys.modules["snakemake_executor_plugin_slurm.efficiency_report"] = unused


start_quickly()
if "udeuq.pipeline.job" in sys.orig_argv or Path(sys.argv[0]).name == "udeuq":
    require_configured_jax()
if "TEST_BEAT_SECONDS" in os.environ:
    from udeuq.pipeline import heartbeat

    heartbeat.BEAT_SECONDS = float(os.environ["TEST_BEAT_SECONDS"])
if "TEST_GATES" in os.environ:
    if "udeuq.pipeline.job" in sys.orig_argv:
        gate_jobs()
    elif "--profile" in sys.orig_argv:
        poll_often()

"""The public functions. They import JAX, so `udeuq` loads them on first use.

Start at `loading.py`, which makes a `Problem`, and `fitting.py`. `answer.py` opens a result for
every call that takes one. `analyses.py` turns a call into a section of a config, and `study.py`
runs the workflow's jobs for that. `workspace.py` keeps their shards.
"""

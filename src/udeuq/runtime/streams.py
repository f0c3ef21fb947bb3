"""Random streams. Each belongs to a unit of work, never to a rank, shard or batch position."""

import hashlib
import json

import numpy as np


def stream_seed(*labels: str | int) -> int:
    return int.from_bytes(hashlib.sha256(json.dumps(labels).encode()).digest()[:8]) >> 1


def stream(*labels: str | int) -> np.random.Generator:
    return np.random.default_rng(stream_seed(*labels))

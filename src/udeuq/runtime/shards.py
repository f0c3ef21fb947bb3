"""Dividing starts between shards."""

import re
from collections.abc import Iterable

_NAME = re.compile(r"starts-(\d+)-(\d+)")


def shard_name(starts: range) -> str:
    return f"starts-{starts.start:06d}-{starts.stop - 1:06d}"


def parse_shard(name: str) -> range | None:
    found = _NAME.fullmatch(name)
    starts = range(int(found[1]), int(found[2]) + 1) if found else None
    return starts or None


def cut(starts: range, size: int) -> list[range]:
    """Pieces that end at multiples of `size`."""
    edges = [starts.start, *range((starts.start // size + 1) * size, starts.stop, size)]
    return [range(a, b) for a, b in zip(edges, [*edges[1:], starts.stop], strict=True) if a < b]


def plan_shards(total: int, size: int, existing: Iterable[range]) -> list[range]:
    """Shards that cover the first `total` starts: those that exist, and new ones in the gaps.

    Shards that exist may overlap one another and run past `total`.
    """
    plan: list[range] = []
    covered = 0
    for shard in sorted(existing, key=lambda each: (each.start, -each.stop)):
        if shard.stop > covered and max(shard.start, covered) < total:
            plan += [*cut(range(covered, shard.start), size), shard]
            covered = shard.stop
    return plan + cut(range(covered, total), size)

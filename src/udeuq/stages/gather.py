"""An ensemble's shards into one store, a shard at a time."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import h5netcdf
import numpy as np
import xarray as xr

from udeuq.inference.outcomes import STATUS, TERMINATION
from udeuq.runtime.archives import read_archive
from udeuq.runtime.files import atomic
from udeuq.runtime.shards import plan_shards, shard_name
from udeuq.runtime.stores import add_group, put_rows, write_store
from udeuq.stages.layout import Layout, unit_identity


def read_starts(layout: Layout, total: int) -> Iterator[tuple[range, dict[str, np.ndarray], Any]]:
    """Each of the first `total` starts once, in order, with its shard's facts."""
    covered = 0
    for shard in plan_shards(total, total, layout.finished_shards()):
        path = layout.unit("ensemble", shard_name(shard))
        starts = range(max(shard.start, covered), min(shard.stop, total))
        arrays, facts = read_archive(path, unit_identity(path))
        rows = slice(starts.start - shard.start, starts.stop - shard.start)
        facts["cpu_seconds"] *= len(starts) / len(shard)
        yield starts, {name: array[rows] for name, array in arrays.items()}, facts
        covered = starts.stop


def gather_starts(layout: Layout, output: Path) -> None:
    total, dim = layout.inputs.settings.ensemble.starts, layout.inputs.model.dim
    columns, facts = defaultdict(list), []
    with atomic(output) as scratch:
        write_store(scratch, {"starts": xr.Dataset(coords={"start": np.arange(total)})}, {})
        with h5netcdf.File(scratch, "a") as file:
            for starts, arrays, shard_facts in read_starts(layout, total):
                sizes, rows = {"start": total, "free_index": dim}, slice(starts.start, starts.stop)
                put_rows(file, "starts/free", sizes, rows, arrays.pop("free"))
                facts.append(shard_facts)
                for name, array in arrays.items():
                    columns[name].append(array)
            file.attrs.update(combine_facts(facts))
        table = xr.Dataset({name: ("start", np.concatenate(x)) for name, x in columns.items()})
        for name, meanings in (("status", list(STATUS)), ("termination", TERMINATION)):
            table[name].attrs = {
                "flag_values": np.arange(len(meanings), dtype=table[name].dtype),
                "flag_meanings": " ".join(meanings),
            }
        add_group(scratch, "starts", table)


def combine_facts(facts: Sequence[dict[str, Any]]) -> dict[str, Any]:
    return {
        "cpu_seconds": sum(each["cpu_seconds"] for each in facts),
        "cpu": "; ".join(sorted({each["cpu"] for each in facts})),
    }

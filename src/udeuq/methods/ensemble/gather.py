"""An ensemble's shards into one store, a shard at a time; and its members, best first."""

import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import xarray as xr

from udeuq.errors import NoDrawsError
from udeuq.inference.outcomes import STATUS, TERMINATION, explain_failures
from udeuq.methods.ensemble.settings import FEWEST_MEMBERS, FEWEST_REPEATS, SAME_OPTIMUM
from udeuq.methods.ensemble.shards import read_starts, sources
from udeuq.methods.ensemble.threshold import best_first, choose_members
from udeuq.problem.inputs import Inputs
from udeuq.runtime.stores import add_group, editing, put_rows, reading, write_store
from udeuq.runtime.units import combine_facts

VALUES_AT_ONCE = 2**17


def gather_starts(inputs: Inputs, count: int, shards: Sequence[Path], store: Path) -> None:
    """Write a new store whose group `starts` has every start's record."""
    total = inputs.settings.section("ensemble").starts
    index = np.concatenate([np.array(x) for x in sources((x.stem for x in shards), total).values()])
    sizes = {"start": len(index), "free_index": inputs.model.dim}
    columns, facts, row = defaultdict(list), [], 0
    write_store(store, {"starts": xr.Dataset(coords={"start": index})}, {})
    with editing(store) as file:
        for arrays, shard_facts in read_starts(shards, total):
            free = arrays.pop("free")
            put_rows(file, "starts/free", sizes, slice(row, row + len(free)), free)
            row += len(free)
            facts.append(shard_facts)
            for name, array in arrays.items():
                columns[name].append(array)
        file.attrs.update(combine_facts(facts))
        file["starts"].attrs["recipe"] = facts[0].get("recipe", "")
        if notes := _notes(inputs, count, facts[0].get("recipe", "")):
            file.attrs["notes"] = json.dumps(notes)
    table = xr.Dataset({name: ("start", np.concatenate(x)) for name, x in columns.items()})
    for name, meanings in (("status", list(STATUS)), ("termination", TERMINATION)):
        table[name].attrs = {
            "flag_values": np.arange(len(meanings), dtype=table[name].dtype),
            "flag_meanings": " ".join(meanings),
        }
    add_group(store, "starts", table)


def shortfall(store: Path) -> str:
    """Return why the ensemble needs more starts; empty if it does not."""
    with reading(store) as file:
        starts, kept = file["starts"], file["sample_stats/start"].shape[1]
        total = starts["nll"].shape[0]
        if "repeats" not in starts.attrs:
            return f"{kept} of {total} starts were kept" * (kept < FEWEST_MEMBERS)
        repeats = int(starts.attrs["repeats"])
        return f"{repeats} of {total} starts reached the best fit" * (repeats < FEWEST_REPEATS)


def note_added(store: Path, count: int) -> None:
    """Record how many of the starts were added because of a `shortfall`."""
    with editing(store) as file:
        file["starts"].attrs["added"] = count


def _notes(inputs: Inputs, count: int, recipe: str) -> list[str]:
    settings, model, notes = inputs.settings.section("ensemble"), inputs.model, []
    if settings.scheme != "randomised" and any(x.scales for x in model.terms.values()):
        notes.append(
            f"The scheme `{settings.scheme}` does not vary the prior, on which a function's bands "
            "rest, above all past the data. Use the scheme `randomised`, or the method hmc."
        )
    if settings.recipe == "second_order" and recipe == "fast":
        notes.append(
            f"{model.dim:,} free values and {count:,} observations are too many for the recipe "
            "`second_order`, so `fast` took its place. Remove `recipe`, or write `fast`."
        )
    return notes


def select(inputs: Inputs, count: int, store: Path) -> None:
    """Add the starts that pass the threshold to the store, as one chain, best first.

    `count` is the number of observations.
    """
    settings, dim = inputs.settings.section("ensemble"), inputs.model.dim
    with reading(store) as file:
        nll, degrees, status, start = (
            file["starts"][name][:] for name in ("nll", "degrees", "status", "start")
        )
        parameters = file["starts/free"][:, : max(len(inputs.model.parameters), 1)]
    if not np.isfinite(nll).any():
        raise NoDrawsError(
            f"{inputs.name}: all {len(nll)} starts failed at their starting values. "
            + explain_failures(status)
        )
    kept, limit = choose_members(settings, inputs.model, parameters, nll, degrees, count)
    members = best_first(kept, nll)
    coords = {"chain": [0], "draw": np.arange(len(members))}
    stats = {k: (("chain", "draw"), x[None, members]) for k, x in (("start", start), ("nll", nll))}
    rule = {"threshold": str(settings.threshold), "significance": settings.significance}
    rule["cutoff"] = limit
    if settings.seeks_one_optimum(dim > len(inputs.model.parameters)):
        rule["repeats"] = int(np.sum(nll <= nll.min() + SAME_OPTIMUM))
    add_group(store, "starts", xr.Dataset({"kept": ("start", kept)}, attrs=rule))
    add_group(store, "sample_stats", xr.Dataset(stats, coords))
    add_group(store, "unconstrained_posterior", xr.Dataset(coords=coords))
    with editing(store) as file:
        sizes = {"chain": 1, "draw": len(members), "free_index": dim}
        step = VALUES_AT_ONCE // dim
        for first in range(0, len(members), step):
            # HDF5 reads rows only in increasing order.
            rows, order = np.unique(members[first : first + step], return_inverse=True)
            free = file["starts/free"][rows, :][order]
            where = (0, slice(first, first + len(rows)))
            put_rows(file, "unconstrained_posterior/free", sizes, where, free)

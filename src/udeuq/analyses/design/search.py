"""Choosing a batch by greedy steps and then by exchange, under a criterion that is quick."""

from collections.abc import Callable, Sequence

import numpy as np

from udeuq.analyses.design.settings import Places

MOST_PASSES, LEAST_RISE = 8, 1e-7

# From the candidates in a batch to the batch's value with each candidate added to it.
Criterion = Callable[[Sequence[int]], np.ndarray]


def linear_gains(rows: np.ndarray, chosen: Sequence[int]) -> np.ndarray:
    """Return the information `[model, candidate]` from `chosen` and each candidate together.

    In each model, a candidate measures its `rows[model, candidate, row, latent]` times a standard
    normal vector, with unit normal noise.
    """
    models, candidates, size, latents = rows.shape
    flat, base = rows.reshape(models, candidates * size, latents), np.zeros(models)
    if len(chosen) and latents:
        known = rows[:, list(chosen)].reshape(models, -1, latents)
        _, values, directions = np.linalg.svd(known, full_matrices=False)
        base, removed = np.log1p(values**2).sum(axis=1) / 2, 1 - (1 + values**2) ** -0.5
        flat = flat - (flat @ directions.mT * removed[:, None]) @ directions
    left, total = flat.reshape(rows.shape), base[:, None]
    for i in range(size):  # each row in turn, given those before it
        row, squares = left[:, :, i], np.einsum("mcl,mcl->mc", left[:, :, i], left[:, :, i])
        total = total + np.log1p(squares) / 2
        if i + 1 < size:
            shrink = 1 / (1 + squares + np.sqrt(1 + squares))
            along = np.einsum("mcal,mcl->mca", left, row) * shrink[..., None]
            left = left - along[..., None] * row[:, :, None]
    return np.asarray(total)


def linear_criterion(rows: np.ndarray, is_target: np.ndarray) -> Criterion:
    """Return the mean information about some latents, over the models of `linear_gains`."""
    rows = rows[:, :, rows.any(axis=(0, 1, 3)) | (np.arange(rows.shape[2]) == 0)]
    nuisance = np.ascontiguousarray(rows[..., ~is_target])
    return lambda chosen: (linear_gains(rows, chosen) - linear_gains(nuisance, chosen)).mean(axis=0)


def best_batch(criterion: Criterion, room: np.ndarray, size: int) -> list[int]:
    """Return a batch that no single exchange improves, with each candidate at most `room` times."""

    def values(others: list[int]) -> np.ndarray:
        return np.where(np.bincount(others, minlength=len(room)) < room, criterion(others), -np.inf)

    batch: list[int] = []
    for _ in range(size):
        batch.append(int(values(batch).argmax()))
    settled = 1  # how many in a row are the best that they can be
    for step in range(MOST_PASSES * size):
        if settled >= size:
            break
        value = values(batch[: (i := step % size)] + batch[i + 1 :])
        settled += 1
        if value.max() > value[batch[i]] + LEAST_RISE:
            batch[i], settled = int(value.argmax()), 1
    return batch


def in_order(criterion: Criterion, batch: Sequence[int]) -> list[int]:
    """Return a batch with each measurement the best of the rest, given those before it."""
    rest, ordered = list(batch), list[int]()
    while rest:
        ordered.append(rest.pop(int(criterion(ordered)[rest].argmax())))
    return ordered


def even_batch(places: Places, room: np.ndarray, size: int) -> list[int]:
    """Return a batch that is spread evenly over the series, and over each one's feasible span."""
    labels, room, batch = np.unique(places.series[room > 0]), room.copy(), []
    series, counts = np.unique(labels[np.arange(size) * len(labels) // size], return_counts=True)
    usable = room > 0
    for label, count in zip(series, counts, strict=True):
        times = places.time[usable & (places.series == label)]
        for time in np.linspace(times[0], times[-1], count + 1)[1:]:
            distance = np.abs(places.time - time) + (places.series != label) * (times[-1] + 1)
            batch.append(int(np.where(room > 0, distance, np.inf).argmin()))
            room[batch[-1]] -= 1
    return batch

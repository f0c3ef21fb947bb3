"""What a store has for subjects: their values, a new subject, and a predictive check."""

import json
import warnings
from dataclasses import replace
from typing import Any

import h5netcdf
import numpy as np
import xarray as xr

from udeuq.data.observations import ABOVE, BELOW, Observations
from udeuq.engines.system import System
from udeuq.evaluation.bands import STATISTICS, band, evenly
from udeuq.model.distributions import sample
from udeuq.model.families import FAMILIES
from udeuq.model.symbolic import Model
from udeuq.problem.correlated.simulation import gaps_before, sample_series
from udeuq.problem.likelihood import observed_arguments
from udeuq.results.records import stored_name
from udeuq.results.rounding import ERROR, OF_SUBJECT, spread_step, to_share
from udeuq.results.trajectories import MAX_OBSERVED_TIMES, draw_solver, in_blocks
from udeuq.results.variance import split
from udeuq.runtime.stores import put_rows
from udeuq.runtime.streams import stream

DRAWS, NEW_SUBJECTS = 64, 128  # populations, and new subjects in each
REPLICATES, MOST_BINS, PER_BIN = 500, 12, 10
PERCENTILES = (10, 50, 90)
PARTS = ("aleatoric", "epistemic", "between_subjects")  # the last is a share of the first
# Many subjects each have their own times, and a curve for every draw at all of them.
SUBJECT_TIMES, SUBJECT_VALUES, FEWEST_DRAWS = 200, 2**23, 100


def most_times(model: Model) -> int:
    """Return how many of the observed times a store's grid may hold."""
    return SUBJECT_TIMES if model.subjects else MAX_OBSERVED_TIMES


def affordable_draws(system: System, times: np.ndarray, wanted: int) -> int:
    """Return how many draws to solve: as many as wanted, unless the subjects are too many."""
    most = max(SUBJECT_VALUES // (len(times) * len(system.conditions)), FEWEST_DRAWS)
    return min(wanted, most) if system.model.subjects else wanted


def write_subjects(
    file: h5netcdf.File,
    model: Model,
    sizes: dict[str, int],
    blocks: list[dict[str, np.ndarray]],
    is_large: bool,
) -> None:
    """Write the ids, and each subject's draws, from blocks `[draw, subject]` by parameter."""
    subjects = model.subjects
    if subjects:
        file.attrs["subjects"] = json.dumps(subjects.ids)
    more: dict[str, Any] = {"role": "subject"}
    more |= {"chunks": tuple(sizes.values()), ERROR: OF_SUBJECT / 2} if is_large else {}
    for name in subjects.variations:
        draws = np.concatenate([x[name] for x in blocks])
        draws = to_share(draws, OF_SUBJECT, spread_step(draws)) if is_large else draws
        draws = draws.reshape(*sizes.values(), -1)
        # Each is written once, since there may be thousands.
        for i, subject in enumerate(subjects.ids):
            path = "posterior/" + stored_name(f"{name}[{subject}]")
            put_rows(file, path, sizes, slice(None), draws[..., i], subject=subject, **more)


def population_groups(
    system: System, rows: Observations, free: np.ndarray, times: np.ndarray, seed: int
) -> dict[str, xr.Dataset]:
    """Return `new_subject` and `predictive_check`, if a parameter is `per: condition`."""
    if not system.model.subjects.variations:
        return {}
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # of failed solves
        return {
            "new_subject": _new_subject(system, rows, free, times, seed),
            "predictive_check": _predictive_check(system, rows, free, seed),
        }


def _new_subject(
    system: System, rows: Observations, free: np.ndarray, times: np.ndarray, seed: int
) -> xr.Dataset:
    """Return the bands and variances of a new subject with the typical one's design."""
    model, rng = system.model, stream(seed, "new subject")
    label = list(system.conditions)[like := model.subjects.typical()]
    design = rows.subset(rows.condition == like) or rows
    alone = replace(system, conditions={label: system.conditions[label]})
    solve = draw_solver(alone, replace(design, condition=0 * design.condition), times)
    # Every draw has the same strata of subjects, so that their chance adds nothing epistemic.
    strata = (np.arange(NEW_SUBJECTS) + 0.5) / NEW_SUBJECTS
    variations = model.subjects.variations
    scores = {k: x.standard.free_quantile(rng.permutation(strata)) for k, x in variations.items()}
    solved = []
    for u in free[evenly(len(free), DRAWS)]:
        points = np.tile(u, (NEW_SUBJECTS, 1))
        for name, x in scores.items():
            points[:, model.weight_slices[name].start + like] = x
        solved.append(solve(points)[1])
    bands, parts = [], []
    for name, (family, _) in model.observables.items():
        # Each argument by subject, draw and time.
        args = [np.stack(x, axis=1)[:, :, 0] for x in zip(*(y[name] for y in solved), strict=True)]
        pooled = [x.reshape(-1, len(times)) for x in args]
        kinds = FAMILIES[family].centre(*pooled), sample(family, pooled, rng)
        bands.append([[*band(x).statistics().values()] for x in kinds])
        mean, noise, between = np.moveaxis(split(family, args), -1, 0)
        noise, between = np.nanmean(noise, axis=0), np.nanmean(between, axis=0)
        parts.append([noise + between, np.nanvar(mean, axis=0), between])
    coords = {"observable": list(model.observables), "time": times, "part": list(PARTS)}
    coords |= {"kind": ["latent", "predictive"], "statistic": list(STATISTICS)}
    variables = {
        "band": (("observable", "kind", "statistic", "time"), np.array(bands)),
        "parts": (("observable", "part", "time"), np.array(parts)),
    }
    return xr.Dataset(variables, coords, {"like": label})


def _predictive_check(
    system: System, rows: Observations, free: np.ndarray, seed: int
) -> xr.Dataset:
    """Return percentiles of the data in bins of time, and of the same study with new subjects."""
    model, rng = system.model, stream(seed, "predictive check")
    points = model.subjects.redraw(np.resize(free, (REPLICATES, model.dim)), rng)
    arguments = in_blocks(lambda u: observed_arguments(system, rows, system.values(u))[0])(points)
    table: list[tuple[Any, ...]] = []
    for i, args in arguments.items():
        name, measured = list(model.observables)[i], rows.subset(rows.rows(i))
        made = sample_series(model.observables[name].family, args, gaps_before(measured), rng)
        # Beyond a limit of measurement, both kinds of value stand at the limit.
        low = measured.value[measured.censoring == BELOW].max(initial=-np.inf)
        high = measured.value[measured.censoring == ABOVE].min(initial=np.inf)
        seen, made = np.clip(measured.value, low, high), np.clip(made, low, high)
        count = int(np.clip(len(measured) // PER_BIN, 1, MOST_BINS))
        edges = np.quantile(measured.time, np.arange(1, count) / count, method="lower")
        bins = np.searchsorted(edges, measured.time)
        for inside in (bins == x for x in np.unique(bins)):
            each = np.percentile(made[:, inside], PERCENTILES, axis=1)
            simulated = np.nanquantile(each, [0.025, 0.5, 0.975], axis=1).T
            observed = np.percentile(seen[inside], PERCENTILES)
            table.append(
                (name, np.median(measured.time[inside]), inside.sum(), observed, simulated)
            )
    dims = ("bin", "percentile", "quantile")
    keys = ("observable", "time", "count", "observed", "simulated")
    columns = zip(keys, map(np.array, zip(*table, strict=True)), strict=True)
    coords = {"percentile": list(PERCENTILES), "quantile": [0.025, 0.5, 0.975]}
    return xr.Dataset({key: (dims[: x.ndim], x) for key, x in columns}, coords)

"""The check `residuals`: whether what a fit leaves unexplained is independent from row to row."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import jax
import numpy as np
from scipy.special import ndtri

from udeuq.data.observations import ABOVE, BELOW, Observations
from udeuq.engines.system import System
from udeuq.evaluation.bands import evenly
from udeuq.evaluation.serial import SerialTest, serial_test
from udeuq.model.distributions import sample
from udeuq.model.families import FAMILIES
from udeuq.model.families.base import Family
from udeuq.model.families.correlated import Correlated
from udeuq.model.symbolic import Model
from udeuq.problem.correlated.filter import one_step_arguments
from udeuq.problem.correlated.priors import series_labels, whole_observables
from udeuq.problem.likelihood import observed_arguments
from udeuq.results.trajectories import in_blocks
from udeuq.runtime.streams import stream

FEWEST_DRAWS, MOST_DRAWS, VALUES = 16, 128, 32_000  # between these, as many as give so many values
REPLICATES = 63  # of each row under each draw, among which the row is ranked


def checked_draws(rows: Observations, free: np.ndarray) -> np.ndarray:
    """Return those of `free[draw, dim]` at which the residuals are taken."""
    return free[evenly(len(free), min(max(VALUES // len(rows), FEWEST_DRAWS), MOST_DRAWS))]


def check_residuals(
    model: Model, rows: Observations, arguments: Mapping[int, Sequence[np.ndarray]], seed: int
) -> tuple[dict[str, SerialTest], np.ndarray]:
    """Return the test of each observable that has enough rows, and each row's mean residual.

    `arguments` are as from `observed_arguments`, each `[draw, row]`. Failed solves are left out.
    """
    rng, families = stream(seed, "residuals"), [x.family for x in model.observables.values()]
    residuals = np.hstack(
        [
            quantile_residuals(families[i], rows.subset(rows.rows(i)), args, rng)
            for i, args in sorted(arguments.items())
        ]
    )
    residuals = residuals[np.isfinite(residuals).all(axis=1)]
    if not len(residuals):
        return {}, np.full(len(rows), np.nan)
    series = series_labels(rows)
    tests = {
        name: test
        for name, _, chosen in whole_observables(model, rows)
        if (test := serial_test(residuals[:, chosen], series[chosen], rows.time[chosen], rng))
    }
    return {name: x.among(len(tests)) for name, x in tests.items()}, residuals.mean(axis=0)


def residual_tests(
    system: System, rows: Observations, seed: int
) -> Callable[[np.ndarray], dict[str, SerialTest]]:
    """Return a function from `free[draw, dim]` to each observable's test. It compiles once."""
    solve = in_blocks(lambda u: observed_arguments(system, rows, system.values(u))[0])
    return lambda x: check_residuals(system.model, rows, solve(checked_draws(rows, x)), seed)[0]


def quantile_residuals(
    family: str, rows: Observations, args: Sequence[np.ndarray], rng: np.random.Generator
) -> np.ndarray:
    """Return one observable's residuals `[draw, row]`: standard normals, if `args` are right.

    Each is the normal score of a row's rank among replicates of it (Dunn and Smyth 1996). A count
    or a limit stands for a range of ranks, and gets a random one. Invalid arguments give NaN.
    With a persistent error, the replicates are predicted from the earlier rows.
    """
    args = one_step_ahead(family, rows, args, rng)
    reach = np.where(rows.width > 0, rows.width, np.inf)
    low = np.where(rows.censoring == BELOW, rows.value - reach, rows.value)
    high = np.where(rows.censoring == ABOVE, rows.value + reach, rows.value)
    distribution, valid = FAMILIES[family], FAMILIES[family].valid(*args)
    if type(distribution).cdf is not Family.cdf and not distribution.counts:
        # The numbers of replicates on each side are multinomial, so none need be drawn.
        with np.errstate(all="ignore"):
            chances = distribution.cdf(low, *args), distribution.sf(high, *args)
            chances = chances[0], np.fmin(chances[1] / (1 - chances[0]), 1)
        under = rng.binomial(REPLICATES, np.where(valid, chances[0], 0))
        over = rng.binomial(REPLICATES - under, np.where(valid, chances[1], 0))
    else:
        under, over = np.zeros((2, *np.shape(args[0])), int)
        for _ in range(REPLICATES):
            made = sample(family, args, rng)
            under += np.where(rows.censoring == ABOVE, made <= low, made < low)
            over += np.where(rows.censoring == BELOW, made >= high, made > high)
        valid = ~np.isnan(made)
    rank = under + (REPLICATES + 1 - under - over) * rng.random(under.shape)
    return np.where(valid, ndtri(rank / (REPLICATES + 1)), np.nan)


def one_step_ahead(
    family: str, rows: Observations, args: Sequence[np.ndarray], rng: np.random.Generator
) -> list[np.ndarray]:
    """Return each argument `[draw, row]` given the earlier rows, which matter if errors persist."""
    if not isinstance(wrapper := FAMILIES[family], Correlated):
        return list(args)
    # Rows at one time are sorted by their values, so each would foretell the next.
    order = np.lexsort([rng.random(len(rows)), rows.time, rows.condition])
    shuffled = rows.subset(order)
    predict = jax.jit(jax.vmap(partial(one_step_arguments, wrapper, shuffled, shuffled.value)))
    return [np.asarray(x)[:, np.argsort(order)] for x in predict([x[:, order] for x in args])]

"""How often the check `residuals` fails, and how often the answer then holds the truth.

    python benchmarks/residual_check.py [DATA_SETS]

The check and the priors of the error are udeuq's. The model is a line, or for counts its
exponential, so that each posterior is a sum over a grid and takes no chains.
"""

import sys
from types import SimpleNamespace
from typing import Any

import numpy as np
from scipy import special, stats

from udeuq.data.observations import collect
from udeuq.evaluation.bands import Array
from udeuq.evaluation.serial import DOUBT, failing
from udeuq.model.correlated import SIZE, TIME, ErrorPrior
from udeuq.model.distributions import sample
from udeuq.model.symbolic import Observable
from udeuq.problem.correlated.priors import prior_facts
from udeuq.results.residuals import check_residuals

DRAWS = 16
SCORES = np.linspace(-4, 4, 21)  # of each lognormal prior
SDS = np.exp(SCORES)  # of the noise, under the prior lognormal(0, 1)
LIMIT = -0.5  # below which the censored design loses a third of its values
RNG = np.random.default_rng(1)


def model_of(family: str, count: int = 1) -> Any:
    observables = {f"y{i}": Observable(family, ()) for i in range(count)}
    return SimpleNamespace(observables=observables, indices={})


def line_posterior(x: Array, y: Array, shapes: tuple[Array, Array], log_prior: Array) -> tuple:
    """Return log weights, and the coefficients' means and covariances, for each covariance of `y`.

    `shapes` has their eigenvalues `[grid, row]`, and the eigenvectors that they share.
    """
    values, vectors = shapes
    x, y = vectors.T @ x, vectors.T @ y
    covariance = np.linalg.inv(np.einsum("ni,gn,nj->gij", x, 1 / values, x))
    mean = np.einsum("gij,gj->gi", covariance, (y / values) @ x)
    squares = ((y - mean @ x.T) ** 2 / values).sum(axis=1)
    logs = np.linalg.slogdet(covariance)[1] - np.log(values).sum(axis=1) - squares
    return logs / 2 + log_prior, mean, covariance


def draws_of(family: str, x: Array, y: Array, censoring: Array) -> list[Array]:
    """Return each argument `[draw, row]`, by importance sampling about the truth."""
    base = 1.5 * (family != "normal")
    spread = 2 * np.sqrt([*np.diag(np.linalg.inv(x.T @ x)), 1 / len(y)])
    spread *= {"poisson": [0.5, 0.5, 1], "negbin": [0.7, 0.7, 2.5]}.get(family, 1)
    z = RNG.normal(size=(1500, 3))
    mean, noise = base + (z * spread)[:, :2] @ x.T, np.exp(z[:, 2:] * spread[2]) + 0 * y
    if family == "normal":
        args = [mean, noise]
        terms = np.where(
            censoring, special.log_ndtr((y - mean) / noise), stats.norm.logpdf(y, *args)
        )
    elif family == "poisson":
        args, terms = [np.exp(mean)], y * mean - np.exp(mean)
    else:
        args = [np.exp(mean), 4 * noise]
        terms = stats.nbinom.logpmf(y, args[1], args[1] / (args[0] + args[1]))
    logs = terms.sum(axis=1) + (z**2).sum(axis=1) / 2 - np.log(noise[:, 0]) ** 2 / 2
    chosen = RNG.choice(len(z), DRAWS, p=special.softmax(logs))
    return [each[chosen] for each in args]


def false_alarm(
    family: str, times: Array, conditions: Any = 0, count: int = 1, censored: bool = False
) -> tuple[bool, bool]:
    """Return whether one data set with independent errors fails, and whether it is in doubt."""
    true = {"normal": (0.0, 1.0), "poisson": (np.exp(1.5),), "negbin": (np.exp(1.5), 4.0)}[family]
    y = sample(family, [np.full((count, len(times)), x) for x in true], RNG)
    below = censored & (y < LIMIT)
    columns = {"observable": np.arange(count)[:, None], "time": times, "condition": conditions}
    rows = collect(columns | {"value": np.where(below, LIMIT, y), "censoring": -1 * below}, "0", "")
    arguments = {}
    for i in range(count):
        own = rows.subset(rows.rows(i))
        x = np.vander((own.time - times.mean()) / times.std(), 2)
        arguments[i] = draws_of(family, x, own.value, own.censoring)
    tests, _ = check_residuals(model_of(family, count), rows, arguments, int(RNG.integers(2**31)))
    return bool(failing(tests)), bool(failing(tests, DOUBT))


def coverage(length: int) -> tuple[bool, ...]:
    """Return whether a line with AR(1) errors fails, and whether each fit holds its slope."""
    times = np.arange(float(length))
    x, distances = np.vander(times / length - 0.5, 2), np.abs(times[:, None] - times)
    y = 5 * x[:, 0] + np.linalg.cholesky(0.8**distances) @ RNG.normal(size=length)
    rows, fine = collect({"time": times, "value": y}, "0", ""), np.linspace(-3, 2, 101)
    white = np.exp(2 * fine)[:, None] + 0 * times, np.eye(length)
    first = line_posterior(x, y, white, -(fine**2) / 2)
    chosen = RNG.choice(len(fine), 4 * DRAWS, p=special.softmax(first[0]))
    lines = np.array([RNG.multivariate_normal(first[1][i], first[2][i]) for i in chosen]) @ x.T
    arguments = {0: [lines, np.exp(fine[chosen, None]) + 0 * lines]}
    tests, _ = check_residuals(model_of("normal"), rows, arguments, int(RNG.integers(2**31)))

    facts, parts = prior_facts(model_of("normal"), rows, ["y0"]), []
    size, memory = (ErrorPrior.from_facts("y0" + name, facts) for name in (SIZE, TIME))
    sizes = size.median * np.exp(size.sd_of_log * SCORES)
    for score in SCORES[::2]:
        decays = np.exp(-distances / (memory.median * np.exp(memory.sd_of_log * score)))
        values, vectors = np.linalg.eigh(decays)
        values = (sizes[:, None, None] ** 2 * values + SDS[:, None] ** 2).reshape(-1, length)
        log_prior = -(SCORES[:, None] ** 2 + SCORES**2 + score**2).ravel() / 2
        parts.append(line_posterior(x, y, (values, vectors), log_prior))
    second = [np.concatenate(each) for each in zip(*parts, strict=True)]

    def holds(logs: Array, mean: Array, covariance: Array) -> bool:
        below = special.softmax(logs) @ special.ndtr((5 - mean[:, 0]) / covariance[:, 0, 0] ** 0.5)
        return 0.025 < below < 0.975

    failed, narrow, wide = tests["y0"].fails, holds(*first), holds(*second)
    return failed, narrow, wide, wide if failed else narrow


def main(count: int) -> None:
    even = np.arange(50.0)
    designs = {
        "normal, 25 times": ("normal", even[:25]),
        "normal, 50 times": ("normal", even),
        "normal, 50 uneven times": ("normal", np.sort(RNG.exponential(size=50))),
        "normal, a third censored": ("normal", even, 0, 1, True),
        "normal, 20 series of 5": ("normal", np.tile(even[:5], 20), np.repeat(np.arange(20), 5)),
        "poisson, 3 observables of 30": ("poisson", even[:30], 0, 3),
        "negbin, 25 times in duplicate": ("negbin", np.repeat(even[:25], 2)),
    }
    for name, design in designs.items():
        failed, doubted = np.sum([false_alarm(*design) for _ in range(count)], axis=0)
        print(f"{name}: {failed} fail, and {doubted - failed} get a remark, of {count}", flush=True)
    for length in (20, 25, 30, 40, 60, 100):
        shares = np.mean([coverage(length) for _ in range(count)], axis=0)
        words = "{:.1%} fail; the first fit holds {:.1%}, the second {:.1%}, the answer {:.1%}"
        print(f"AR(1), {length} times:", words.format(*shares), flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 200)

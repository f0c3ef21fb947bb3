"""A belief that is known only by its draws, as a posterior is. Their moments give the twin."""

from collections.abc import Sequence
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
from scipy.stats import skew

from udeuq.analyses.design.belief import Belief, Trial, Worth
from udeuq.analyses.design.candidates import FEWEST_DRAWS, CandidateModel, screen
from udeuq.analyses.design.gauge import Gauge, roots
from udeuq.analyses.design.narrowing import TargetDraws
from udeuq.analyses.design.nested import Twinned, whitened
from udeuq.analyses.design.search import Criterion, linear_criterion
from udeuq.analyses.design.targets import TargetValues
from udeuq.errors import InputError
from udeuq.evaluation.bands import evenly

DRAWS, MODELS = 4096, 16  # the latter are the draws whose noise the criterion averages over
GROUPS, GROUP_DRAWS = 16, 512
ROUGHER = 4  # so many times fewer outcomes serve to compare batches
NEIGHBOURS = 1 / 64  # of the draws, on each side of one: those that its chain may have kept near it
MOST_LATENTS, MOST_OF_A_TERM = 256, 24
# A draw with a value so many robust deviations out sets no moments, unless this share is as far.
FAR, MOST_TRIMMED = 6, 0.1
# Products of the target's leading components join it if they explain so many times their chance.
PRODUCTS_OF, CLEARLY = 5, 10


class LinearMoments(NamedTuple):
    """The arguments as a linear function of uncorrelated latents, the target's first."""

    slopes: np.ndarray  # [candidate, argument, latent]
    is_target: np.ndarray
    linear: int  # how many latents are linear in the target
    usual: np.ndarray  # a mask of the draws that they describe
    latent: np.ndarray  # [usual draw, latent]
    residual: np.ndarray  # [draw, candidate, argument]: what the target leaves unexplained


class DrawsBelief(Belief):
    """The draws `free`, chain after chain. With `is_whole`, the target fixes every prediction."""

    def __init__(
        self, candidates: CandidateModel, free: np.ndarray, target: TargetValues, is_whole: bool,
        rng: np.random.Generator,
    ) -> None:  # fmt: skip
        if len(free) < FEWEST_DRAWS:
            raise InputError(
                f"design: the fit has {len(free)} draws, and at least {FEWEST_DRAWS} are needed. "
                "Fit with the method hmc, or with more starts."
            )
        self.candidates, free = candidates, free[evenly(len(free), candidates.affordable(DRAWS))]
        has_errors = bool(candidates.system.model.correlated)
        normals = rng.standard_normal((len(free), len(candidates.gauges))) if has_errors else None
        x, values = candidates.solver()(free, normals), target(free)
        x[~np.isfinite(values).all(axis=1)] = np.nan
        self.screened = usable, kept = screen(x)
        self.x, self.values = np.where(usable[:, None], x[kept], 0), values[kept]
        # A chain repeats a draw when it rejects a move, and the twin must repeat its own.
        self.copies = np.unique(free[kept], axis=0, return_inverse=True)[1].ravel()
        self.basis, self.is_whole = (
            _basis(target, self.values, free[kept]),
            is_whole and not has_errors,
        )

    def criteria(self) -> list[Criterion]:
        bases = [self.basis, *[None] * self.is_whole]
        return [moments_criterion(self.candidates, self.x, x) for x in bases]

    def worth(
        self, batches: Sequence[Sequence[int]], rng: np.random.Generator, in_full: bool
    ) -> list[Worth]:
        trials = (self._trial(x, rng, 1 if in_full else ROUGHER) for x in batches)
        return [x.worth(rng, in_full and not i) for i, x in enumerate(trials)]

    def _trial(self, batch: Sequence[int], rng: np.random.Generator, thinning: int) -> Trial:
        x, gauges = self.x[:, list(batch)], [self.candidates.gauges[i] for i in batch]
        fit = moments(gauges, x, self.basis)

        def twinned(x: np.ndarray, copies: np.ndarray, slopes: np.ndarray) -> Twinned:
            latent = whitened(rng.standard_normal((len(self.x), slopes.shape[-1]))[copies])
            every = np.broadcast_to(slopes, (len(x) // thinning, *slopes.shape))
            return Twinned(gauges, x, latent, every, int(NEIGHBOURS * len(x)))

        usual = self.values[fit.usual] - self.values[fit.usual].mean(axis=0)
        bearing = usual.T @ fit.latent / len(usual)
        unexplained = (usual - fit.latent @ bearing.T).var(axis=0)
        target = TargetDraws(
            self.values, np.broadcast_to(bearing, (len(x), *bearing.shape)), unexplained
        )
        groups = []
        if (nuisance := fit.slopes[..., ~fit.is_target]).size and not self.is_whole:
            # Given the target, the rest is taken to vary as the residuals of all draws do.
            for anchor in rng.choice(np.flatnonzero(fit.usual), GROUPS):
                some = np.sort(rng.permutation(len(x))[:GROUP_DRAWS])
                moved = x[anchor] - fit.residual[anchor] + fit.residual[some]
                groups.append(twinned(moved, self.copies[some], nuisance))
        return Trial(
            twinned(x, self.copies, fit.slopes), target, ~fit.is_target, groups, fit.linear
        )


def moments_criterion(
    candidates: CandidateModel, x: np.ndarray, basis: np.ndarray | None
) -> Criterion:
    """Return the information in the Gaussian model that has the moments of `x` and `basis`."""
    fit = moments(candidates.gauges, x, basis)
    some = x[fit.usual][evenly(fit.usual.sum(), candidates.affordable(MODELS, len(fit.is_target)))]
    return linear_criterion(roots(candidates.gauges, some) @ fit.slopes, fit.is_target)


def moments(gauges: Sequence[Gauge], x: np.ndarray, basis: np.ndarray | None) -> LinearMoments:
    """Regress `x` on the target's `basis[draw, column]`, and take components of what is left.

    Without a basis, the components are all of the target.
    """
    flat = (x - x[0]).reshape(len(x), -1)  # so that what is constant is exactly zero
    precision = np.sqrt((roots(gauges, x[evenly(len(x), MODELS)]) ** 2).sum(axis=2).mean(axis=0))
    varies = flat.any(axis=0)
    weights, flat = precision.ravel()[varies], flat[:, varies]
    usual = _usual(flat)
    flat, count = flat - flat[usual].mean(axis=0), usual.sum()
    latent, left, linear = np.zeros((count, 0)), flat, 0
    if basis is not None:
        latent, left, linear = _regressed(flat, weights, basis, usual)
    size = latent.shape[1]
    latent = np.hstack([latent, components(left[usual] * weights, MOST_LATENTS, 1e-3)])
    is_target = np.arange(max(latent.shape[1], 1)) < (latent.shape[1] if basis is None else size)
    latent = np.pad(latent, ((0, 0), (0, len(is_target) - latent.shape[1])))
    slopes, residual = np.zeros((len(varies), len(is_target))), np.zeros((len(x), len(varies)))
    slopes[varies], residual[:, varies] = flat[usual].T @ latent / count, left
    return LinearMoments(
        slopes.reshape(*x.shape[1:], -1),
        is_target,
        linear,
        usual,
        latent,
        residual.reshape(x.shape),
    )


def components(centred: np.ndarray, most: int, least: float) -> np.ndarray:
    """Return the leading principal components `[draw, component]`, each with unit variance.

    Those whose standard deviation was under `least` are left out.
    """
    if min(centred.shape) > 2 * most:  # a sketch, by one step of the power method
        sketch = np.random.default_rng(0).standard_normal((centred.shape[1], most + 16))
        frame = np.linalg.qr(centred @ np.linalg.qr(centred.T @ (centred @ sketch))[0])[0]
        centred = frame @ np.linalg.qr(centred.T @ frame)[1].T
    scores, sizes, _ = np.linalg.svd(centred / np.sqrt(len(centred)), full_matrices=False)
    return np.asarray(scores[:, sizes > least][:, :most] * np.sqrt(len(centred)))


def _usual(flat: np.ndarray) -> np.ndarray:
    """Return a mask of the draws that are not wild. A rare one would rule a variance."""
    low, median, high = np.quantile(flat[evenly(len(flat), 512)], [0.1587, 0.5, 0.8413], axis=0)
    reach = np.where(flat > median, high - median, median - low)
    worst = (np.abs(flat - median) / np.where(reach > 0, reach, np.inf)).max(axis=1, initial=0)
    return np.asarray(worst <= max(FAR, np.quantile(worst, 1 - MOST_TRIMMED)))


def _regressed(
    flat: np.ndarray, weights: np.ndarray, basis: np.ndarray, usual: np.ndarray
) -> tuple[np.ndarray, np.ndarray, int]:
    """Return the target's latents in the usual draws, and the residuals of `flat` in all draws.

    Last is how many of the latents are linear in the target. They come first.
    """
    count, leading = usual.sum(), basis[:, :PRODUCTS_OF].T
    latent, left, linear = np.zeros((len(flat), 0)), flat, 0

    def loss(residual: np.ndarray) -> float:
        return float(np.log1p((residual[usual] * weights).var(axis=0)).sum())

    for degree in (1, 2, 3):
        factors = combinations_with_replacement(leading[: 3 if degree > 2 else None], degree)
        new = np.column_stack([np.prod(x, axis=0) for x in factors]) if degree > 1 else basis
        new = new - new[usual].mean(axis=0)
        new -= latent @ (latent[usual].T @ new[usual] / count)
        new = new @ np.linalg.lstsq(new[usual], components(new[usual], count // 10, 1e-8))[0]
        rest = left - new @ (new[usual].T @ left[usual] / count)
        if degree == 1 or loss(rest) < loss(left) * (1 - CLEARLY * new.shape[1] / count):
            latent, left = np.hstack([latent, new]), rest
        linear = linear or latent.shape[1]
    return latent[usual], left, linear


def _basis(target: TargetValues, values: np.ndarray, free: np.ndarray) -> np.ndarray:
    """Return columns that say all of the target, on scales where it is nearly normal.

    The terms' principal components come first, and then the scalars.
    """
    parameters = list(target.system.model.parameters)
    curves, columns = list[np.ndarray](), list[np.ndarray]()
    for part, x in zip(target.parts, target.split(values), strict=True):
        if part.name in parameters:
            x = free[:, [parameters.index(part.name)]]
        elif x.min() > 0 and _skewness(np.log(x)) < _skewness(x) - 0.1:
            x = np.log(x)
        x = x - x[0]
        x = (x - x.mean(axis=0)) / (np.sqrt(x.var(axis=0).sum()) or 1)
        (curves if part.axis else columns).append(x)
    if curves:
        most = min(MOST_OF_A_TERM * len({x.name for x in target.curves}), len(free) // 20)
        columns.insert(0, components(np.hstack(curves), most, 1e-4))
    return np.hstack(columns)


def _skewness(x: np.ndarray) -> float:
    varied = x[:, x.std(axis=0) > 1e-9 * np.abs(x).max(axis=0)]
    return float(np.abs(skew(varied, axis=0)).mean()) if varied.size else 0.0

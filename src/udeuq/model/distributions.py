"""The distributions of priors and observables, as SciPy objects. See also `densities`."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from udeuq.model.quantiles import closed_form

# A count's mean is at least this, so a state that is zero or slightly negative scores finitely.
COUNT_FLOOR = 1e-12
# A negative binomial of larger size is a Poisson to every digit.
MAX_SIZE = 1e100


class Family(NamedTuple):
    arguments: tuple[str, ...]
    support: Callable[..., tuple[float, float]]
    # The typical value of an observable: the mean, or the median where that is more usual.
    centre: Callable[..., Any]
    counts: bool = False


def _real(*_: float) -> tuple[float, float]:
    return -math.inf, math.inf


def _positive(*_: float) -> tuple[float, float]:
    return 0.0, math.inf


def _first(x: Any, *_: Any) -> Any:
    return x


FAMILIES = {
    "normal": Family(("mean", "sd"), _real, _first),
    "lognormal": Family(("mean_of_log", "sd_of_log"), _positive, lambda m, _: np.exp(m)),
    "laplace": Family(("mean", "scale"), _real, _first),
    "loglaplace": Family(("mean_of_log", "scale_of_log"), _positive, lambda m, _: np.exp(m)),
    "student_t": Family(("df", "mean", "scale"), _real, lambda _, mean, __: mean),
    "cauchy": Family(("location", "scale"), _real, _first),
    "uniform": Family(("low", "high"), lambda a, b: (a, b), lambda a, b: (a + b) / 2),
    "loguniform": Family(("low", "high"), lambda a, b: (a, b), lambda a, b: np.sqrt(a * b)),
    "exponential": Family(("rate",), _positive, lambda rate: 1 / rate),
    "gamma": Family(("shape", "rate"), _positive, lambda shape, rate: shape / rate),
    "beta": Family(("a", "b"), lambda *_: (0.0, 1.0), lambda a, b: a / (a + b)),
    "poisson": Family(("mean",), _positive, _first, counts=True),
    "negbin": Family(("mean", "size"), _positive, _first, counts=True),
    "negbin_ratio": Family(("mean", "d"), _positive, _first, counts=True),
}


def recentred(family: str, args: list[Any], centre: Any) -> list[Any]:
    """The arguments of the same noise about another centre."""
    first, second = args[0], args[-1]
    match family:
        case "lognormal" | "loglaplace":
            return [np.log(centre), second]
        case "student_t":
            return [first, centre, second]
        case "uniform":
            return [centre - (second - first) / 2, centre + (second - first) / 2]
        case "loguniform":
            return [centre * np.sqrt(first / second), centre * np.sqrt(second / first)]
        case "exponential":
            return [1 / centre]
        case "gamma":
            return [first, first / centre]
        case "beta":
            return [centre * (first + second), (1 - centre) * (first + second)]
    return [centre, *args[1:]]


def centre_arguments(family: str, args: Sequence[Any]) -> Sequence[Any]:
    """Those on which the centre depends."""
    if family == "student_t":
        return args[1:2]
    return args if family in ("uniform", "loguniform", "gamma", "beta") else args[:1]


class _Bound:
    """A SciPy distribution with its arguments. Freezing one costs more than drawing thousands."""

    def __init__(self, family: Any, *args: Any, **named: Any) -> None:
        self._family, self._args, self._named = family, args, named

    def __getattr__(self, name: str) -> Callable[..., Any]:
        method = getattr(self._family, name)
        return lambda *first, **more: method(*first, *self._args, **self._named, **more)


def scipy_distribution(family: str, *args: Any) -> Any:
    # SciPy's distributions take most of a second to import, and planning never needs them.
    from scipy import stats

    def negbin(mean: Any, size: Any) -> Any:
        mean = np.maximum(mean, COUNT_FLOOR)
        size = np.minimum(size, 1e10 * mean)  # beyond this, p would round to 1
        return _Bound(stats.nbinom, size, size / (size + mean))

    def negbin_ratio(mean: Any, d: Any) -> Any:
        excess = np.where(d >= 1, np.maximum(d - 1, 1 / MAX_SIZE), np.nan)
        return negbin(mean, np.maximum(mean, COUNT_FLOOR) / excess)

    makers: dict[str, Callable[..., Any]] = {
        "normal": partial(_Bound, stats.norm),
        "lognormal": lambda mean, sd: _Bound(stats.lognorm, sd, scale=np.exp(mean)),
        "laplace": partial(_Bound, stats.laplace),
        "loglaplace": lambda mean, scale: _Bound(stats.loglaplace, 1 / scale, scale=np.exp(mean)),
        "student_t": partial(_Bound, stats.t),
        "cauchy": partial(_Bound, stats.cauchy),
        "uniform": lambda low, high: _Bound(stats.uniform, low, high - low),
        "loguniform": partial(_Bound, stats.loguniform),
        "exponential": lambda rate: _Bound(stats.expon, scale=1 / rate),
        "gamma": lambda shape, rate: _Bound(stats.gamma, shape, scale=1 / rate),
        "beta": partial(_Bound, stats.beta),
        "poisson": lambda mean: _Bound(stats.poisson, np.maximum(mean, COUNT_FLOOR)),
        "negbin": negbin,
        "negbin_ratio": negbin_ratio,
    }
    return makers[family](*args)


def tails(family: str, *args: Any) -> Any:
    """Something with `cdf`, `sf`, `ppf` and `isf`, for valid arguments."""
    return closed_form(family, *args) or scipy_distribution(family, *args)


def sample(family: str, args: list[Any], rng: np.random.Generator) -> np.ndarray:
    """One draw per element of the arguments; NaN where they are not valid."""
    arrays = np.broadcast_arrays(*args)
    with np.errstate(all="ignore"):
        valid = ~np.isnan(scipy_distribution(family, *arrays).support()[0] + sum(arrays))
        if FAMILIES[family].counts:
            valid &= arrays[0] < 1e15  # NumPy's count generators stop near 2**63
        draws = np.full(valid.shape, np.nan)
        draws[valid] = scipy_distribution(family, *(a[valid] for a in arrays)).rvs(random_state=rng)
    return draws


@dataclass(frozen=True)
class Distribution:
    """A continuous distribution with numbers for arguments, truncated to (low, high)."""

    family: str
    args: tuple[float, ...]
    low: float = -math.inf
    high: float = math.inf

    def __str__(self) -> str:
        return f"{self.family}({', '.join(f'{arg:.6g}' for arg in self.args)})"

    @property
    def support(self) -> tuple[float, float]:
        low, high = FAMILIES[self.family].support(*self.args)
        return max(low, self.low), min(high, self.high)

    def _ends(self) -> tuple[float, float, Any]:
        """Probabilities at the two ends, counted from the tail where they keep their digits."""
        whole = tails(self.family, *self.args)
        upper = whole.cdf(self.low) > 0.5
        forward, inverse = (whole.sf, whole.isf) if upper else (whole.cdf, whole.ppf)
        return float(forward(self.low)), float(forward(self.high)), inverse

    @property
    def mass(self) -> float:
        if self.support == FAMILIES[self.family].support(*self.args):
            return 1.0
        first, last, _ = self._ends()
        return abs(last - first)

    def quantile(self, q: Any) -> np.ndarray:
        first, last, inverse = self._ends()
        return np.clip(inverse(first + np.asarray(q) * (last - first)), *self.support)

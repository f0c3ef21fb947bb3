"""A brute-force filter for an Ornstein-Uhlenbeck error, written with SciPy alone."""

import numpy as np
from scipy import special, stats


def _negbin(mean, size):
    return stats.nbinom(size, size / (size + mean))


def _beta(a, b, error):
    mean = special.expit(special.logit(a / (a + b)) + error)
    return stats.beta(mean * (a + b), (1 - mean) * (a + b))


# By family: from its arguments and then the error, to a distribution of SciPy.
MOVED = {
    "normal": lambda mean, sd, e: stats.norm(mean + e, sd),
    "lognormal": lambda mean, sd, e: stats.lognorm(sd, scale=np.exp(mean + e)),
    "laplace": lambda mean, scale, e: stats.laplace(mean + e, scale),
    "loglaplace": lambda mean, scale, e: stats.loglaplace(1 / scale, scale=np.exp(mean + e)),
    "student_t": lambda df, mean, scale, e: stats.t(df, mean + e, scale),
    "cauchy": lambda mean, scale, e: stats.cauchy(mean + e, scale),
    "gamma": lambda shape, rate, e: stats.gamma(shape, scale=np.exp(e) / rate),
    "exponential": lambda rate, e: stats.expon(scale=np.exp(e) / rate),
    "rayleigh": lambda scale, e: stats.rayleigh(scale=scale * np.exp(e)),
    "weibull": lambda shape, scale, e: stats.weibull_min(shape, scale=scale * np.exp(e)),
    "beta": _beta,
    "binomial": lambda n, p, e: stats.binom(np.int64(n), special.expit(special.logit(p) + e)),
    "beta_binomial": lambda n, p, size, e: stats.betabinom(
        np.int64(n), *_beta(p * size, (1 - p) * size, e).args
    ),
    "poisson": lambda mean, e: stats.poisson(mean * np.exp(e)),
    "negbin": lambda mean, size, e: _negbin(mean * np.exp(e), size),
    "negbin_ratio": lambda mean, d, e: _negbin(mean * np.exp(e), mean * np.exp(e) / (d - 1)),
}


def simulate(family, args, times, size, memory, rng):
    """Return one series. Each of `args` is a number or has a value for each time."""
    covariance = size**2 * np.exp(-np.abs(times[:, None] - times) / memory)
    errors = rng.multivariate_normal(0 * times, covariance)
    return MOVED[family](*args, errors).rvs(random_state=rng).astype(float)


def grid_terms(family, args, times, values, size, memory, censoring=0, points=1201):
    """Return the log probability of each row of one series, given the earlier ones."""
    grid = np.linspace(-7, 7, points) * size
    *args, censoring = (np.broadcast_to(x, times.shape) for x in (*args, censoring))
    belief, terms, moves = stats.norm.pdf(grid, 0, size), [], {}
    for i, y in enumerate(values):
        if i and (gap := times[i] - times[i - 1]):
            if gap not in moves:
                decay = np.exp(-gap / memory)
                steps = (grid[:, None] - decay * grid) / (size * np.sqrt(1 - decay**2))
                moves[gap] = np.exp(-(steps**2) / 2)
            belief = moves[gap] @ belief
        row = MOVED[family](*(x[i] for x in args), grid)
        counts = hasattr(row.dist, "pmf")
        if censoring[i]:
            chance = row.sf(y) if censoring[i] > 0 else row.cdf(y - counts)
        else:
            chance = row.pmf(y) if counts else row.pdf(y)
        belief = belief / belief.sum() * chance
        terms.append(np.log(belief.sum()))
    return np.array(terms)

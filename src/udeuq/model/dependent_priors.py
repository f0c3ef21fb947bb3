"""A prior whose arguments name other parameters: its density and quantiles, given their values."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from udeuq.model.families import FAMILIES
from udeuq.model.families.lazy import jax_special, jnp, special
from udeuq.model.graph import NUMPY, Node, evaluate_numpy, ordered
from udeuq.model.operations import jax_operations

SCORES = np.linspace(-2.5, 2.5, 21)  # the normal scores at which a marginal is tabulated
FAR_TAIL = -600  # a log probability; below it, a normal score comes from its asymptote


@dataclass(frozen=True)
class DependentPrior:
    """A distribution cut to (low, high), and renormalised at each value of its `parents`."""

    family: str
    args: tuple[Node, ...]  # of parameters and numbers
    low: float
    high: float
    # The free value's quantiles at `SCORES`, over all the parents' values. They serve for sizes.
    marginal: tuple[float, ...] = ()

    @property
    def parents(self) -> list[Node]:
        return [x for x in ordered(self.args) if x.op == "parameter"]

    def arguments(self, natural: Mapping[str, Any], in_jax: bool = False) -> list[Any]:
        """Return the family's arguments, from the parameters' natural values."""
        known = {x: natural[x.label] for x in self.parents}
        table = jax_operations() if in_jax else NUMPY
        return [evaluate_numpy(x, {}, known=known, table=table) for x in self.args]

    def log_density(self, x: Any, *args: Any) -> Any:
        """Return, in JAX, the normalised log density of a value within the bounds."""
        low, high = self._cuts
        return FAMILIES[self.family].log_density(x, *args) - self._log_mass(low, high, args)

    def normal_score(self, x: Any, *args: Any) -> Any:
        """Return, in JAX, the standard normal value that has the same quantile as `x`."""
        low, high = self._cuts
        below, above = self._log_mass(low, x, args), self._log_mass(x, high, args)
        tail = jnp.minimum(below, above) - self._log_mass(low, high, args)
        near = jax_special.ndtri(jnp.exp(jnp.maximum(tail, FAR_TAIL)))
        far = -jnp.sqrt(-2 * jnp.minimum(tail, FAR_TAIL) - 9)
        return jnp.where(below < above, 1, -1) * jnp.where(tail > FAR_TAIL, near, far)

    def quantile(self, q: Any, *args: Any) -> np.ndarray:
        """Return the value at each `q`. It is NaN where the arguments leave no distribution."""
        family, ends = FAMILIES[self.family], (self.low, self.high)
        with np.errstate(all="ignore"):
            below, above = ([x(end, *args) for end in ends] for x in (family.cdf, family.sf))
            is_upper = below[0] > 0.5  # then the upper tail has more digits
            first, last = (np.where(is_upper, *x) for x in zip(above, below, strict=True))
            level = first + q * (last - first)
            value = np.where(is_upper, family.isf(level, *args), family.ppf(level, *args))
            return np.where(family.valid(*args) & (first != last), np.clip(value, *ends), np.nan)

    def marginal_quantile(self, q: Any) -> np.ndarray:
        """Return about the free value's quantile `q`, whatever the parents are."""
        z, knots = np.clip(special.ndtri(q), -40, 40), np.array(self.marginal)
        piece = np.clip(np.searchsorted(SCORES, z) - 1, 0, len(SCORES) - 2)
        slopes = np.diff(knots) / np.diff(SCORES)
        return np.asarray(knots[piece] + slopes[piece] * (z - SCORES[piece]))

    @property
    def _cuts(self) -> list[Any]:
        """The two bounds, each None unless it cuts the family's domain."""
        pairs = zip((self.low, self.high), FAMILIES[self.family].domain, strict=True)
        return [None if x == end or math.isinf(x) else np.array(x) for x, end in pairs]

    def _log_mass(self, low: Any, high: Any, args: Sequence[Any]) -> Any:
        """Return, in JAX, the log probability between two values. None is an open end."""
        family = FAMILIES[self.family]
        if low is None:
            return 0.0 if high is None else family.log_tail(high, np.array(False), *args)
        if high is None:
            return family.log_tail(low, np.array(True), *args)
        return family.log_censored(low, np.array(True), high - low, *args)

"""A problem: a log-likelihood and a log-prior of one flat vector."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from udeuq.data.observations import Observations, window_starts
from udeuq.engines.system import Query, System
from udeuq.errors import InputError, suggest
from udeuq.model.densities import LOG_DENSITY
from udeuq.model.evaluate import Values
from udeuq.model.prior import log_prior

if TYPE_CHECKING:
    import xarray as xr

jax.config.update("jax_enable_x64", True)


@dataclass(frozen=True, eq=False, repr=False)
class Problem:
    """A model, its data and its engine. Make one with `udeuq.load`.

    `u` is the free vector: the parameters in file order, then each network's weights.
    """

    _system: System
    _observations: Observations

    def __repr__(self) -> str:
        return f"<Problem: {self.dim} free values, {self._observations.source}, {self.engine}>"

    @property
    def dim(self) -> int:
        """The length of the free vector."""
        return self._system.model.dim

    @property
    def engine(self) -> str:
        """`native` or `diffrax`."""
        return self._system.engine.name

    def log_likelihood(self, u: ArrayLike) -> Array:
        """Works under jit, vmap and grad. A failed solve gives -inf, with a NaN gradient."""
        u = self._vector(u)
        total = pointwise_log_likelihood(self._system, self._observations, u)[0].sum()
        return _or_impossible(total, u)

    def log_prior(self, u: ArrayLike) -> Array:
        """The normalised prior density of `u`, Jacobians included."""
        return log_prior(self._system.model, self._vector(u))

    def constrain(self, u: ArrayLike) -> dict[str, Array]:
        """Each parameter's value on the natural scale."""
        return dict(self._system.values(self._vector(u)).parameters)

    def predict(
        self, u: ArrayLike, times: ArrayLike, set: Mapping[str, float] | None = None
    ) -> "xr.Dataset":
        """States, network outputs and expressions at `times`.

        `u` may be a matrix with a row per `draw`. `set` overrides constants and initial states.
        A failed solve is NaN from where it failed, and raises a warning.
        """
        import xarray as xr

        system, model = self._system, self._system.model
        overrides = _overrides(set or {}, [*model.constants, *model.initial])
        when = _times(times)
        query: Query = (list(model.quantities.values()), when, {})

        def one(free: Array) -> tuple[list[list[Array]], Array]:
            return system.answer(system.values(self._vector(free), overrides), [query], overrides)

        draws = jnp.asarray(u, float)
        (found,), status = jax.jit(jax.vmap(one) if draws.ndim == 2 else one)(draws)
        if failed := np.count_nonzero(status):
            warnings.warn(f"{failed} of {status.size} solves failed and end in NaN.", stacklevel=2)
        dims = ("draw", "time")[-draws.ndim :]
        variables = {k: (dims, np.array(x)) for k, x in zip(model.quantities, found, strict=True)}
        return xr.Dataset(variables, {"time": when})

    def _vector(self, u: ArrayLike) -> Array:
        vector = jnp.asarray(u, float)
        if vector.shape != (self.dim,):
            raise InputError(
                f"expected a free vector of shape ({self.dim},) and got {vector.shape}. "
                "Use jax.vmap for a batch."
            )
        return vector


def _overrides(given: Mapping[str, float], settable: list[str]) -> dict[str, float]:
    overrides = {}
    for name, value in given.items():
        if name not in settable:
            raise InputError(f"set: '{name}' is no constant or state. {suggest(name, settable)}")
        try:
            overrides[name] = float(value)
        except (TypeError, ValueError):
            raise InputError(f"set: {name} is {value!r}, not a number. Give one.") from None
    return overrides


def _times(given: ArrayLike) -> np.ndarray:
    times = np.atleast_1d(np.asarray(given))
    # NumPy would cast dates to days since 1970.
    numeric = times.dtype.kind in "iuf" and times.ndim == 1 and times.size
    if not numeric or not ((times >= 0) & (times < math.inf)).all():
        raise InputError("times: give a flat list of finite times as numbers, none before t = 0.")
    return times.astype(float)


def observed_arguments(
    system: System, observations: Observations, values: Values
) -> tuple[list[list[Array]], Array]:
    """The arguments of each observable's distribution at its times, and the solve's status."""
    queries: list[Query] = []
    for i, (name, observable) in enumerate(system.model.observables.items()):
        times = observations.time[observations.rows(i)]
        queries.append((observable.args, times, window_starts(system.model, name, times, times)))
    return system.answer(values, queries)


def pointwise_log_likelihood(
    system: System, observations: Observations, u: Array
) -> tuple[Array, Array]:
    return score(system, observations, system.values(u))


def score(system: System, observations: Observations, values: Values) -> tuple[Array, Array]:
    """One term per observation, all NaN if the solve failed; and the solve's status."""
    arguments, status = observed_arguments(system, observations, values)
    terms = [
        LOG_DENSITY[observable.family](observations.value[observations.rows(i)], *arguments[i])
        for i, observable in enumerate(system.model.observables.values())
    ]
    return jnp.where(status == 0, jnp.concatenate(terms), jnp.nan), status


@jax.custom_jvp
def _or_impossible(total: Array, u: Array) -> Array:
    return jnp.where(jnp.isfinite(total), total, -jnp.inf)


@_or_impossible.defjvp
def _or_impossible_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple:
    # A zero gradient at a failure would look like convergence.
    poison = jnp.where(jnp.isfinite(primals[0]), 0.0, jnp.nan)
    return _or_impossible(*primals), tangents[0] + (poison * tangents[1]).sum()

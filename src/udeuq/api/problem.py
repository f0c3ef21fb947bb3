"""The `Problem` that `udeuq.load` and `udeuq.define` return."""

import math
import warnings
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from udeuq.api.display import problem_html, problem_text
from udeuq.api.workspace import Workspace
from udeuq.config.resolved import Config
from udeuq.data.observations import Observations
from udeuq.data.queries import grid_query
from udeuq.engines.system import System
from udeuq.errors import InputError, suggest
from udeuq.model.conditions import DEFAULT_CONDITION, require_covered
from udeuq.model.prior import log_prior
from udeuq.problem.accuracy import Doubt
from udeuq.problem.checks import PredictionChecker
from udeuq.problem.inputs import Inputs, require_data
from udeuq.problem.likelihood import log_likelihood
from udeuq.problem.prepared import Prepared, make_prepared
from udeuq.problem.process.gaussian import smooth_system

if TYPE_CHECKING:
    import xarray as xr


@dataclass(frozen=True, eq=False, repr=False)
class Problem:
    """A model, its data and its engine. Make one with `udeuq.define` or `udeuq.load`.

    `u` is the free vector: the parameters in file order, then each learned term's weights, then
    the subjects' standardised values of each parameter that is `per: condition`.
    """

    _system: System
    _observations: Observations
    _inputs: Inputs
    _config: Config
    _workspace: Workspace = field(default_factory=Workspace)

    def __repr__(self) -> str:
        return problem_text(self._inputs, self._observations, self.engine)

    def _repr_html_(self) -> str:
        return problem_html(self._inputs, self._observations, self.engine)

    @property
    def dim(self) -> int:
        """The length of the free vector."""
        return self._system.model.dim

    @property
    def engine(self) -> str:
        """The name of the engine: `native` or `diffrax`."""
        return self._system.engine.name

    def log_likelihood(self, u: ArrayLike) -> Array:
        """Return the log-likelihood of `u`. It works under jit, vmap and grad.

        A failed solve gives -inf, with a NaN gradient. With process noise it is the Gaussian
        filter's, which is exact only for a linear model.
        """
        require_data(self._inputs, "log_likelihood")
        return log_likelihood(self._smooth, self._observations, self._vector(u))

    @cached_property
    def _smooth(self) -> System:
        """Return the system whose likelihood has a gradient."""
        with ThreadPoolExecutor(1) as thread:  # as for `_prepared`
            return thread.submit(smooth_system, self._prepared.system, self._observations).result()

    @cached_property
    def _prepared(self) -> Prepared:
        """The problem with a solver that steps over nothing at trial points."""
        # The first call may come under jit, and only another thread is outside that trace.
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(make_prepared, self._system, self._observations).result()

    def log_prior(self, u: ArrayLike) -> Array:
        """Return the normalised log prior density of `u`, Jacobians included."""
        return log_prior(self._system.model, self._vector(u))

    def constrain(self, u: ArrayLike) -> dict[str, Array]:
        """Return each parameter's value on the natural scale."""
        subjects, values = self._system.model.subjects, self._system.values(self._vector(u))
        natural = dict(values.parameters)
        if roots := subjects.roots:
            by_subject = self._system.by_condition(values, list(roots.values()))
            natural |= subjects.by_label(dict(zip(roots, by_subject, strict=True)))
        return natural

    def predict(
        self, u: ArrayLike, times: ArrayLike, set: Mapping[str, float] | None = None
    ) -> "xr.Dataset":
        """Return the states, network outputs and expressions at `times`.

        `u` may be a matrix with a row per `draw`. `set` overrides constants and initial states. A
        model that declares conditions gives a dimension `condition`. A failed solve is NaN from
        where it failed, and raises a warning. The solver is checked, and tightened if need be.
        With process noise each draw gives one path, which suits the data unless `set` is given.
        """
        import xarray as xr

        model, when = self._system.model, model_times(times)
        system = self._with_values(set or {}, when)
        conditions = system.conditions
        query = grid_query(list(model.quantities.values()), when, len(conditions))

        def solve(system: System) -> tuple[dict[str, np.ndarray], Array]:
            def one(free: Array) -> tuple[list[list[Array]], Array]:
                return system.answer(system.values(self._vector(free)), [query])

            (answers,), status = jax.jit(jax.vmap(one) if draws.ndim == 2 else one)(draws)
            each = (np.array(x).reshape(-1, len(conditions), len(when)) for x in answers)
            return dict(zip(model.quantities, each, strict=True)), status

        draws, check = jnp.asarray(u, float), PredictionChecker(system, when)
        curves, status = solve(check.system)
        settled = check(np.atleast_2d(draws), curves)
        if settled.system is not check.system:
            curves, status = solve(settled.system)
        warn_of_failures(status, settled.doubt)
        dims = ("draw", "condition", "time")[-1 - draws.ndim :]
        shape = (*draws.shape[:-1], len(conditions), len(when))
        variables = {name: (dims, x.reshape(shape)) for name, x in curves.items()}
        result = xr.Dataset(variables, {"condition": list(conditions), "time": when})
        plain = list(conditions) == [DEFAULT_CONDITION]
        return result.squeeze("condition", drop=True) if plain else result

    def _with_values(self, given: Mapping[str, Any], times: np.ndarray) -> System:
        """Return the system with other constants, initial states or subjects' values."""
        model = self._system.model
        labels = model.subjects.labels
        overrides = _overrides(given, [*model.constants, *model.initial, *labels])
        shared = {name: x for name, x in overrides.items() if name not in labels}
        conditions = {k: x.with_values(shared) for k, x in self._system.conditions.items()}
        for label in filter(labels.__contains__, overrides):
            name, position = labels[label]
            subject = list(conditions)[position]
            conditions[subject] = conditions[subject].with_values({name: overrides[label]})
        require_covered(conditions, float(times.max()))
        system = self._system.unconditioned() if given else self._system
        return replace(system, conditions=conditions)

    def _vector(self, u: ArrayLike) -> Array:
        vector = jnp.asarray(u, float)
        if vector.shape != (self.dim,):
            raise InputError(
                f"expected a free vector of shape ({self.dim},) and got {vector.shape}. "
                "Use jax.vmap for a batch."
            )
        return vector


def require_problem(given: object, caller: str, needs_data: bool = True) -> None:
    if not isinstance(given, Problem):
        raise InputError(
            f"{caller}: the first argument is a {type(given).__name__}. Give a problem from "
            "udeuq.define or udeuq.load."
        )
    if needs_data:
        require_data(given._inputs, caller)


def warn_of_failures(status: ArrayLike, doubt: Doubt | None) -> None:
    if doubt:
        warnings.warn(" ".join(doubt), stacklevel=3)
    if failed := np.count_nonzero(status):
        warnings.warn(f"{failed} of {np.size(status)} solves failed and end in NaN.", stacklevel=3)


def _overrides(given: Mapping[str, Any], settable: list[str]) -> dict[str, float]:
    overrides = {}
    for name, value in given.items():
        if name not in settable:
            raise InputError(f"set: '{name}' is no constant or state. {suggest(name, settable)}")
        try:
            overrides[name] = float(value)
        except (TypeError, ValueError):
            raise InputError(f"set: {name} is {value!r}, not a number. Give one.") from None
    return overrides


def model_times(given: Any, origin: str = "") -> np.ndarray:
    """Return `given` as a vector of times on the model's clock, or refuse it."""
    times = np.atleast_1d(np.asarray(given))
    # NumPy would cast dates to days since 1970.
    numeric = times.dtype.kind in "iuf" and times.ndim == 1 and times.size
    if not numeric or not ((times >= 0) & (times < math.inf)).all():
        kinds, zero = (" or dates", f", which is {origin}") if origin else ("", "")
        raise InputError(
            f"times: give a flat list of finite times as numbers{kinds}, none before t = 0{zero}."
        )
    return times.astype(float)

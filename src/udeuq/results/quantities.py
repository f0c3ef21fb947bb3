"""A store's scalars and curves, each as a band beside its truth and its data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import xarray as xr

from udeuq.evaluation.bands import STATISTICS, Array, Band, band
from udeuq.evaluation.envelope import FEWEST_DRAWS, deviations, p_value
from udeuq.evaluation.scores import Score, score
from udeuq.results.readings import Readings, divided, select_readings
from udeuq.results.records import label_of
from udeuq.runtime.threads import spread

Groups = dict[str, xr.Dataset]


@dataclass(frozen=True)
class Scalar:
    """A parameter or scalar expression. `condition` is empty if several conditions share it."""

    name: str
    condition: str
    role: str
    draws: Array  # (chains × draws,)
    band: Band
    truth: float


@dataclass(frozen=True)
class Curve:
    """A latent quantity over time. `truth` is NaN where it is unknown."""

    name: str
    condition: str
    role: str
    hidden: bool
    time: Array
    band: Band
    truth: Array

    def score(self) -> Score:
        # A known initial state would be a free hit.
        return score(self.band, np.where(self.time > 0, self.truth, np.nan))

    def repeats(self, other: "Curve") -> bool:
        return self.condition == other.condition and all(
            np.allclose(ours, theirs, rtol=1e-9, atol=0, equal_nan=True)
            for ours, theirs in zip(
                self.band.statistics().values(), other.band.statistics().values(), strict=True
            )
        )


@dataclass(frozen=True)
class ObservableSummary:
    """One observable in one condition: without noise, with it, and as observed."""

    expected: Curve
    predictive: Band
    fitted: Readings
    held_out: Readings
    trials: Array | None = None  # on the grid, if it counts successes

    def as_shares(self) -> "ObservableSummary | None":
        """Return it divided by its trials, if those vary: then the counts show little else."""
        if self.trials is None:
            return None
        every = [
            x for x in (self.trials, self.fitted.trials, self.held_out.trials) if x is not None
        ]
        if not np.ptp(np.concatenate(every)):
            return None
        curve = self.expected
        truth = curve.truth / np.where(self.trials > 0, self.trials, np.nan)
        curve = replace(curve, band=divided(curve.band, self.trials), truth=truth)
        readings = self.fitted.as_shares(), self.held_out.as_shares()
        return ObservableSummary(curve, divided(self.predictive, self.trials), *readings)

    def score(self) -> Score:
        return self.fitted.score()


@dataclass(frozen=True)
class TruthTest:
    """The share of `draws` that lie as far out as the truth, over all that has a true value.

    `farthest` holds the names and conditions of the quantities, from the worst miss down.
    """

    p_value: float
    draws: int
    farthest: list[tuple[str, str]]


def read_scalars(posterior: xr.Dataset, truth: xr.Dataset, conditions: list[str]) -> list[Scalar]:
    scalars = []
    for name, variable in posterior.data_vars.items():
        role = variable.attrs["role"]
        if role == "weights":
            continue
        if role == "subject":
            draws, true = pooled(variable), _true_value(truth, str(name), conditions[:1])
            label, subject = label_of(str(name)), variable.attrs["subject"]
            scalars.append(Scalar(label, subject, role, draws, band(draws), true))
            continue
        shared = "condition" not in variable.dims and len(conditions) > 1
        for condition in [""] if shared else conditions:
            draws = pooled(_in_condition(variable, condition))
            true = _true_value(truth, str(name), conditions if shared else [condition])
            scalars.append(Scalar(str(name), condition, role, draws, band(draws), true))
    return scalars


def read_curves(group: xr.Dataset, truth: xr.Dataset) -> list[Curve]:
    def read(name: str, condition: str) -> Curve:
        variable, time = group[name], group["time"].to_numpy().astype(float)
        return Curve(
            name=name,
            condition=condition,
            role=variable.attrs.get("role", "observable"),
            hidden=variable.attrs.get("observed") == 0,
            time=time,
            band=band(pooled(_in_condition(variable, condition))),
            truth=_true_curve(truth, name, condition, time),
        )

    every = ((str(name), x) for name in group.data_vars for x in labels_of(group["condition"]))
    return spread(lambda x: read(*x), every)


def read_observables(
    noise_free: list[Curve], bands: xr.Dataset, data: pd.DataFrame, trials: xr.Dataset
) -> list[ObservableSummary]:
    """Return each noise-free curve with its predictive band and its observations."""
    observed, later = (data[data["use"] == use] for use in ("fitted", "holdout"))
    ordered = bands.sel(statistic=list(STATISTICS)).transpose("condition", "statistic", "time")
    noisy = {name: x.to_numpy() for name, x in ordered.data_vars.items()}
    places, observables = {x: i for i, x in enumerate(labels_of(bands["condition"]))}, []
    for curve in noise_free:
        predictive = Band(*noisy[curve.name][places[curve.condition]])
        fitted, held_out = (
            select_readings(rows, curve.name, curve.condition, curve.time, predictive)
            for rows in (observed, later)
        )
        n = (
            trials[curve.name].sel(condition=curve.condition).values
            if curve.name in trials
            else None
        )
        observables.append(ObservableSummary(curve, predictive, fitted, held_out, n))
    return observables


def without_namesakes_truth(observable: Curve, curves: list[Curve], scalars: list[Scalar]) -> Curve:
    """Drop a truth that belongs to a namesake, as when the column I observes `rho * I`."""
    namesakes = [curve for curve in curves if curve.name == observable.name]
    shadowed = bool(namesakes) or any(scalar.name == observable.name for scalar in scalars)
    if shadowed and not any(map(observable.repeats, namesakes)):
        return replace(observable, truth=np.full(observable.time.shape, np.nan))
    return observable


def truth_test(
    groups: Groups, scalars: list[Scalar], curves: list[Curve], noise_free: list[Curve]
) -> TruthTest | None:
    """Return the test of the truth against the draws that were solved, if there are enough."""
    expected, distances = groups["expected"], {}
    if expected.sizes["chain"] * expected.sizes["draw"] < FEWEST_DRAWS:
        return None
    for group, listed in (("expected", noise_free), ("trajectories", curves)):
        for x in listed:
            # A known initial state says nothing.
            if (known := np.isfinite(x.truth) & (x.time > 0)).any():
                draws = pooled(_in_condition(groups[group][x.name], x.condition))
                distances[x.name, x.condition] = deviations(draws[:, known], x.truth[known])
    for scalar in (x for x in scalars if np.isfinite(x.truth)):
        draws = scalar.draws.reshape(expected.sizes["chain"], -1)[:, expected["draw"].to_numpy()]
        truth = np.array([scalar.truth])
        distances[scalar.name, scalar.condition] = deviations(draws.reshape(-1, 1), truth)
    if not distances:
        return None
    worst = np.max(list(distances.values()), axis=0)
    return TruthTest(
        p_value(worst), len(worst) - 1, sorted(distances, key=lambda x: -distances[x][0])
    )


def labels_of(variable: xr.DataArray) -> list[str]:
    return [str(label) for label in variable.to_numpy()]


def pooled(variable: xr.DataArray) -> Array:
    """Return the values, with chains and draws merged into the first axis."""
    values = variable.variable.transpose("chain", "draw", ...).to_numpy().astype(float)
    return values.reshape(values.shape[0] * values.shape[1], *values.shape[2:])


def _in_condition(variable: xr.DataArray, condition: str) -> xr.DataArray:
    return variable.sel(condition=condition) if "condition" in variable.dims else variable


def _true_value(truth: xr.Dataset, name: str, conditions: Sequence[str]) -> float:
    """Return a scalar's truth: NaN unless it is one number at all times, in these conditions."""
    if name not in truth.data_vars:
        return np.nan
    values = np.ravel([_in_condition(truth[name], condition) for condition in conditions])
    return float(values[0]) if np.allclose(values, values[0], rtol=1e-9, atol=0) else np.nan


def _true_curve(truth: xr.Dataset, name: str, condition: str, time: Array) -> Array:
    if name not in truth.data_vars:
        return np.full(time.shape, np.nan)
    variable = _in_condition(truth[name], condition)
    if "time" in variable.dims:
        variable = variable.reindex(time=time)
    return np.broadcast_to(variable.to_numpy().astype(float), time.shape)

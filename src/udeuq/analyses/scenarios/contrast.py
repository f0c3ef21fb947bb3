"""A scenario against the baseline, draw by draw, and the tables of that."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from udeuq.evaluation.bands import STATISTICS, Array, Band, band
from udeuq.evaluation.curves import find_peaks
from udeuq.model.extrapolation import Overreach

KEYS = ["method", "scenario", "condition", "quantity"]


class Measure(NamedTuple):
    """One number of each draw's curve: its `end`, its `peak` or its `sum`."""

    name: str
    time: float  # of the scenario's peak, as a median; otherwise the last that it covers
    baseline: float  # the median, as is `scenario`
    scenario: float
    difference: Band
    lower: float  # the share of the draws in which the scenario's is lower
    draws: int
    share: Band  # of the baseline's, by which the scenario's is lower


@dataclass(frozen=True)
class ScenarioContrast:
    """One quantity in one condition. Its bands are over time."""

    name: str
    condition: str
    role: str
    reached: bool  # whether the change can affect it
    baseline: Band
    scenario: Band
    difference: Band
    draws: Array  # how many are finite on both sides
    measures: Sequence[Measure]
    predictive: Band | None

    @classmethod
    def of(
        cls,
        name: str,
        condition: str,
        role: str,
        reached: bool,
        times: Array,
        old: Array,
        new: Array,
        reports: np.ndarray | None = None,
        predictive: Band | None = None,
    ) -> Self:
        """Compare `old` and `new` `[draw, time]`. An incidence is summed over `reports`."""
        with np.errstate(all="ignore"):
            difference = new - old
            measures = list(_measures(times, old, new, role == "observable", reports))
        bands, count = (band(old), band(new), band(difference)), np.isfinite(difference).sum(axis=0)
        return cls(name, condition, role, reached, *bands, count, measures, predictive)


class Outcome(NamedTuple):
    """One scenario, by one method."""

    scenario: str
    wording: str
    period: tuple[float, float]
    method: str
    draws: int
    failed: int
    contrasts: Sequence[ScenarioContrast]
    overreaches: Sequence[Overreach] = ()

    def unshadowed(self) -> list[ScenarioContrast]:
        """Return the contrasts, less each observable that shares a state's or expression's name."""
        taken = {x.name for x in self.contrasts if x.role != "observable"}
        return [x for x in self.contrasts if x.role != "observable" or x.name not in taken]


def _measures(
    times: Array, old: Array, new: Array, observable: bool, reports: np.ndarray | None
) -> Iterator[Measure]:
    # An increment is not defined before its first window ends.
    defined = np.isfinite(old).any(axis=0)
    asked = {"end": (lambda x: x[:, -1], defined)}
    if observable:
        asked["peak"] = (lambda x: find_peaks(times[defined], x).size, defined)
    if reports is not None:
        asked["sum"] = (lambda x: x.sum(axis=1), defined & reports)
    for name, (reduce, when) in asked.items():
        if when.any():
            was, now = reduce(old[:, when]), reduce(new[:, when])
            both = np.isfinite(now - was)
            was, now = was[both], now[both]
            lower = float(np.mean(now < was)) if both.any() else np.nan
            medians = float(band(was).median), float(band(now).median)
            time = times[when][-1]
            if name == "peak":
                peaks = find_peaks(times[when], new[both][:, when]).time
                time = np.quantile(peaks, 0.5, method="lower") if both.any() else np.nan
            share = band((was - now) / was)
            yield Measure(name, time, *medians, band(now - was), lower, len(now), share)


def bands_table(outcomes: Sequence[Outcome], times: Array, listed: Array) -> pd.DataFrame:
    """Return a row per method, scenario, curve, kind and time of `listed`, a part of `times`."""
    kept, blocks = np.isin(times, listed), []
    for outcome in outcomes:
        curves = [(x, "latent", x.scenario) for x in outcome.unshadowed()]
        curves += [(x, "predictive", x.predictive) for x in outcome.contrasts if x.predictive]
        curves += [(x, "difference", x.difference) for x in outcome.unshadowed()]
        for x, kind, shown in curves:
            keys = zip(KEYS, (outcome.method, outcome.scenario, x.condition, x.name), strict=True)
            values = {"kind": kind, "time": listed, **shown.take(kept).statistics()}
            blocks.append(pd.DataFrame({**dict(keys), **values, "draws": x.draws[kept]}))
    return pd.concat(blocks, ignore_index=True)


def differences_table(outcomes: Sequence[Outcome]) -> pd.DataFrame:
    """Return a row per method, scenario, curve and measure."""
    rows = [
        (
            *(outcome.method, outcome.scenario, x.condition, x.name, x.role, *measure[:4]),
            *map(float, measure.difference.statistics().values()),
            *(measure.lower, measure.draws),
            *map(float, (measure.share.lower, measure.share.median, measure.share.upper)),
        )
        for outcome in outcomes
        for x in outcome.contrasts
        for measure in x.measures
    ]
    columns = [*KEYS, "role", "measure", "time", "baseline_median", "scenario_median", *STATISTICS]
    shares = [f"share_averted_{x}" for x in ("q2.5", "q50", "q97.5")]
    return pd.DataFrame(rows, columns=[*columns, "share_lower", "draws", *shares])

"""The priors of persistent errors, scaled to the data. Imports no JAX."""

import math
from collections.abc import Iterable, Iterator

import numpy as np

from udeuq.data.observations import Observations
from udeuq.data.row_inputs import trials_of
from udeuq.evaluation.serial import spacing_of
from udeuq.model.correlated import SIZE, TIME, ErrorPrior, entries_by_name, whole_name
from udeuq.model.families import FAMILIES
from udeuq.model.families.correlated import PREFIX, Correlated
from udeuq.model.symbolic import Model

SHARE_OF_SPREAD = 1 / 4  # the prior's median size, as a share of the data's standard deviation
LEAST_SD_OF_LOG = 0.5  # of the prior's time scale


def whole_observables(model: Model, rows: Observations) -> Iterator[tuple[str, str, np.ndarray]]:
    """Yield the name, family and row numbers of each observable that has rows.

    The entries of an indexed observable count as one.
    """
    families = [x.family for x in model.observables.values()]
    for name, entries in entries_by_name(model.observables, bool(model.indices)).items():
        if (numbers := np.flatnonzero(np.isin(rows.observable, entries))).size:
            yield name, families[entries[0]], numbers


def series_labels(rows: Observations) -> np.ndarray:
    """Return for each row a number that only its observable and condition share."""
    return np.asarray(rows.observable * (rows.condition.max() + 1) + rows.condition)


def prior_facts(model: Model, rows: Observations, names: Iterable[str]) -> dict[str, float]:
    """Return the facts that scale to the data the priors of these observables' errors.

    The time scale is likely to lie between the rows' spacing and the length of a series. Below that
    the error would pass for noise, and above it for a constant.
    """
    facts: dict[str, float] = {}
    wanted = {whole_name(name, bool(model.indices)) for name in names}
    for name, family, numbers in whole_observables(model, rows) if wanted else ():
        if name in wanted:
            wrapper = FAMILIES[PREFIX + family.removeprefix(PREFIX)]
            assert isinstance(wrapper, Correlated)
            chosen = rows.subset(numbers)
            values = chosen.value + 0.5 * wrapper.counts
            if wrapper.has_trials:
                trials = np.fmax(trials_of(model, chosen), chosen.value)
                values = values / (trials + 1)
            values = wrapper.link(values)
            spread = float(values.std()) or float(np.abs(values).max()) or 1.0
            _, gap, span = spacing_of(series_labels(chosen), chosen.time)
            sd = max(math.log(span / gap) / 4, LEAST_SD_OF_LOG)
            facts |= ErrorPrior(SHARE_OF_SPREAD * spread).as_facts(name + SIZE)
            facts |= ErrorPrior(math.sqrt(gap * span), sd).as_facts(name + TIME)
    return facts

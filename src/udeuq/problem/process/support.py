"""What a problem with process noise may ask for, checked before any work. Imports no JAX."""

import numpy as np

from udeuq.config.settings import ProblemBase
from udeuq.data.observations import Observations
from udeuq.engines.capabilities import require_filter_support
from udeuq.engines.gaussian.model import require_filterable
from udeuq.engines.particles.graphs import step_graphs
from udeuq.engines.particles.plan import openings
from udeuq.errors import InputError
from udeuq.model.symbolic import Model

METHODS = ("hmc", "ensemble", "vi")  # the last two are approximations in any case
LEFT_OUT = ("profile", "formulas", "new_states", "forecast", "withdraw", "design")
# A filter costs several solves, and these only give the waterfall and the chains' starts.
STARTS = 64


def require_filters(model: Model) -> None:
    """Raise `InputError` if the model has process noise, and either filter cannot take it."""
    if model.process:
        require_filter_support(model)
        require_filterable(model)


def require_supported(model: Model, settings: ProblemBase, rows: Observations | None) -> None:
    """Raise `InputError`, naming the cause, if a problem asks for what process noise lacks."""
    if not model.process:
        return
    require_filters(model)
    for method in (x for x in settings.methods if x not in METHODS):
        raise InputError(f"the method {method} does not support process noise. Use hmc.")
    for analysis in (x for x in LEFT_OUT if getattr(settings, x, None)):
        raise InputError(f"{analysis} does not support process noise. Remove it, or `process`.")
    for window in step_graphs(model).windows if rows else ():
        assert rows
        for condition in np.unique(rows.condition):
            openings(model, window, rows.subset(rows.condition == condition))


def with_fewer_starts(model: Model, settings: ProblemBase) -> ProblemBase:
    """Return the settings with the default number of starts that suits the model."""
    ensemble = settings.section("ensemble")
    if not model.process or "starts" in ensemble.model_fields_set:
        return settings
    return settings.model_copy(update={"ensemble": ensemble.model_copy(update={"starts": STARTS})})

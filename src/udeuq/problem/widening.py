"""The problem `<name>+correlated`: a problem again, with errors that persist. Imports no JAX."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from udeuq.config.document import Document
from udeuq.config.settings import REFITS, WIDER
from udeuq.data.observations import Observations
from udeuq.evaluation.serial import spacing_of
from udeuq.model.facts import split_canonical
from udeuq.model.families.correlated import SUPPORTED
from udeuq.model.load import build_model
from udeuq.model.symbolic import Model
from udeuq.problem.correlated.priors import prior_facts, series_labels, whole_observables
from udeuq.problem.inputs import Inputs

FEWEST_PAIRS = 3  # of successive times, for an observable to be given an error unasked


def wider_path(folder: Path) -> Path:
    """Return the folder of the second fit, from that of the first."""
    return folder.with_name(folder.name + WIDER)


def refit_marker(folder: Path, method: str) -> Path:
    """Return the file that tells planning, which opens no store, that a second fit has begun."""
    return folder / "shards" / f"{method}{WIDER}"


def may_widen(inputs: Inputs) -> bool:
    """Return whether a failed check leads to a second fit. A withdrawal compares like with like."""
    allowed = inputs.model.may_widen and inputs.settings.correlated_errors == "auto"
    return allowed and not (inputs.settings.withdraw and inputs.name.endswith(REFITS))


def wider_inputs(inputs: Inputs, rows: Observations, failed: Sequence[str]) -> Inputs | None:
    """Return the second fit's inputs, if it is allowed and could mend one that `failed`."""
    if may_widen(inputs) and could_mend(inputs.model, rows, failed):
        return with_errors(inputs, rows)
    return None


def could_mend(model: Model, rows: Observations, failed: Sequence[str]) -> bool:
    """Return whether any observable that `failed` can be given a persistent error."""
    return bool(failed and set(failed) & set(_eligible(model, rows)))


def with_errors(inputs: Inputs, rows: Observations) -> Inputs:
    """Return the inputs as if the model listed every observable that can have such an error.

    That is more than those which failed: the check misses much, and a needless error costs little.
    """
    model, names = inputs.model, _eligible(inputs.model, rows)
    sections, variants, facts = split_canonical(model.canonical)
    sections["process"] = {"correlated_errors": names}
    facts = facts._replace(constants={**facts.constants, **prior_facts(model, rows, names)})
    wider = build_model(Document(Path("model"), model.text, sections, {}), variants, facts)
    wider = replace(wider, notes=model.notes, nominal=model.nominal, labels=model.labels)
    return replace(inputs, name=inputs.name + WIDER, model=wider)


def _eligible(model: Model, rows: Observations) -> list[str]:
    """Return the observables whose family allows a persistent error, and whose rows can show it."""
    series = series_labels(rows)
    return [
        name
        for name, family, chosen in whole_observables(model, rows)
        if family in SUPPORTED
        and spacing_of(series[chosen], rows.time[chosen]).pairs >= FEWEST_PAIRS
    ]

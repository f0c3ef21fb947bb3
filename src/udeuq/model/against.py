"""Which quantities are to be drawn against which states."""

from collections.abc import Mapping, Sequence

from udeuq.errors import InputError, suggest
from udeuq.model.symbolic import Model


def read_against(model: Model, given: Mapping[str, Sequence[str]]) -> list[tuple[str, str]]:
    """Return the pairs of a quantity and a state that `predict.against` asks for.

    An indexed name stands for its entries, and two such names pair by their subscripts.
    """
    curves = [k for k, x in model.quantities.items() if not x.static or k in model.outputs]
    curves += model.observables
    pairs = []
    for name, states in given.items():
        if not (ups := entries_of(name, curves)):
            raise InputError(
                f"'{name}' is no state, observable, learned term or expression that changes over "
                f"time. {suggest(name, curves)}"
            )
        for state in states:
            if not (acrosses := entries_of(state, list(model.initial))):
                raise InputError(f"'{state}' is no state. {suggest(state, model.initial)}")
            every = [(y, x) for y in ups for x in acrosses]
            pairs += [(y, x) for y, x in every if y[len(name) :] == x[len(state) :]] or every
    return list(dict.fromkeys(pairs))


def entries_of(name: str, names: Sequence[str]) -> list[str]:
    """Return those of `names` that a name means: itself, or else its entries."""
    for spelt in (name, name.replace(", ", ",")):
        if spelt in names:
            return [spelt]
    return [x for x in dict.fromkeys(names) if x.startswith(f"{name}[")]


def can_slice(model: Model, name: str, state: str) -> bool:
    """Return whether a quantity is a function of a state, whose value needs no solve."""
    root = model.outputs.get(name) or model.expressions.get(name)
    return bool(root and "increment" not in root.uses and state in model.states_in([root]))

"""When a prediction asks more of a learned term than it can give."""

from collections.abc import Iterator

from udeuq.model.graph import Node, ordered
from udeuq.model.switches import runs_with_time
from udeuq.model.symbolic import Model

FARTHEST = 5  # spans past the data, beyond which a function's knots are too far apart


def beyond_the_data(model: Model, last: float, until: float) -> Iterator[str]:
    """Warnings for predictions up to the time `until`, from data up to `last`."""
    for name, term in model.terms.items() if until > last else ():
        if not term.follows_data and any(map(_never_returns, term.inputs)):
            yield (
                f"{name} is a network of time, and no data tell it what follows t = {last:g}: its "
                "bands there mean nothing. To forecast, list it under `functions`, as a gp, spline "
                "or random_walk."
            )
        timed = any(runs_with_time(x, model.constants) for x in term.inputs)
        if term.unseen and timed and until > (1 + FARTHEST) * last:
            yield (
                f"Past t = {(1 + FARTHEST) * last:g}, which is {FARTHEST} spans of the data beyond "
                f"them, {name} is too smooth and its band too narrow. Predict less far."
            )


def _never_returns(root: Node) -> bool:
    periodic = any(x.op in ("sin", "cos", "mod") for x in ordered([root]))
    return "time" in root.uses and "state" not in root.uses and not periodic

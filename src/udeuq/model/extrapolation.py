"""When a prediction asks more of a learned term than it can give."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from udeuq.model.calculus import runs_with_time
from udeuq.model.changes import DRAWN, Change
from udeuq.model.graph import Node, evaluate_numpy, ordered, weight
from udeuq.model.symbolic import Model
from udeuq.model.terms.base import Term

FARTHEST = 5  # spans past the data, beyond which a function's knots are too far apart


def beyond_the_data(model: Model, last: float, until: float) -> Iterator[str]:
    """Yield warnings for predictions up to the time `until`, from data up to `last`."""
    for name, term in model.terms.items():
        timed = any(runs_with_time(term.inputs[i], model.constants) for i in _open_ended(term))
        if term.unseen and timed and until > (1 + FARTHEST) * last:
            yield (
                f"Past t = {(1 + FARTHEST) * last:g}, which is {FARTHEST} spans of the data beyond "
                f"them, {name} is too smooth and its band too narrow. Predict less far."
            )


def why_no_forecast(model: Model, last: float, replaced: Collection[str] = ()) -> str:
    """Return why nothing can be said past data that end at `last`, or "" if something can.

    The outputs that are `replaced` play no part there.
    """
    unused = {model.outputs[x] for x in replaced if x in model.outputs}
    for name, term in model.terms.items():
        if term.forecasts or not term.size or unused.issuperset(term.outputs):
            continue
        if any(_leaves_its_range(model, x[i], last) for x in term.sites for i in _open_ended(term)):
            return (
                f"{name} is a network of time whose band would not widen past the data, so nothing "
                f"is predicted after t = {last:g}. To forecast, give it only `inputs: [t]` and any "
                "`bounds`, or list it under `functions`."
            )
    return ""


class Overreach(NamedTuple):
    """A change's call of a learned term at times that no data informed."""

    text: str
    remedy: str = ""  # if the term's band does not show what is unknown there


def overreaches(model: Model, change: Change, last: float, until: float) -> Iterator[Overreach]:
    """Yield each way in which a change up to `until` reads a term of time beyond the data.

    Only what the unchanged model does not read counts. The data end at `last`.
    """
    times = np.linspace(change.start, max(min(change.stop, until), change.start), 257)
    quantiles = np.array([[0.025], [0.975]])
    known = {weight(DRAWN, i): x.quantile(quantiles) for i, x in enumerate(change.drawn.values())}

    def extent(roots: list[Node], when: np.ndarray) -> tuple[float, float]:
        """Return the least and the greatest value, among the roots that no fit can move."""
        values = [np.array([np.nan])]
        for root in roots:
            leaves = (x for x in ordered([root]) if not x.args and x not in known)
            if all(x.op in ("time", "constant", "number") for x in leaves):
                values.append(np.ravel(evaluate_numpy(root, model.constants, when, known)))
        every = np.concatenate(values)
        return float(np.fmin.reduce(every)), float(np.fmax.reduce(every))

    for name, site in dict.fromkeys(change.calls):
        term = model.terms[name]
        for i in (x for x in _open_ended(term) if runs_with_time(term.inputs[x], model.constants)):
            own = [each[i] for each in term.sites]
            (low, high), (first, final) = extent(own, np.array([0, last])), extent([site[i]], times)
            slack = 1e-9 * (high - low)
            said = f"The data inform {name} from {low:g} to {high:g}, and this change reads it"
            if final > extent(own, np.array([0, until]))[1] + slack:
                if term.size and not term.forecasts:
                    yield Overreach(
                        f"{said} up to {final:g}. There its band does not widen as it should.",
                        f"Hold its last value, with min(…, {high:g}) in the call, or give it only "
                        "`inputs: [t]` and any `bounds`.",
                    )
                else:
                    yield Overreach(f"{said} up to {final:g}. There it is a forecast.")
            if first < low - slack:
                held = term.kind in ("spline", "random_walk")
                how = "it keeps its first value" if held else "it is an extrapolation"
                yield Overreach(f"{said} from {first:g}. There {how}.")


def _open_ended(term: Term) -> list[int]:
    """Return the positions of the inputs that have no period, and so can pass the data."""
    return [i for i in range(len(term.inputs)) if not term.constraints.repeats(i)]


def _leaves_its_range(model: Model, root: Node, last: float) -> bool:
    """Return whether time takes an input to values that it never had during the data."""
    periodic = any(x.op in ("sin", "cos", "mod") for x in ordered([root]))
    if periodic or "time" not in root.uses or "state" in root.uses:
        return False
    if not root.uses <= {"time", "constant"}:
        return True
    seen, later = (
        evaluate_numpy(root, model.constants, last * x)
        for x in (np.linspace(0, 1, 257), np.geomspace(1, 1e6, 257))
    )
    return bool(np.any((later < np.nanmin(seen)) | (later > np.nanmax(seen))))

"""Whether a fit needed more of a learned term than its range and size allow."""

from collections.abc import Iterator

import numpy as np

from udeuq.data.queries import grid_query
from udeuq.engines.system import System
from udeuq.evaluation.bands import band, evenly
from udeuq.results.trajectories import WIDTH, in_blocks

# An input may leave its range by this share of it, and must cover this share.
MOST_OUTSIDE, LEAST_COVERED = 0.5, 0.2


def resolution_notes(system: System, free: np.ndarray, times: np.ndarray) -> Iterator[str]:
    """Yield a warning for each such term, from `free[draw, dim]` at the observed `times`."""
    model = system.model
    for name, term in model.terms.items():
        network = term.section == "networks"
        size, stated = ("hidden", "prior: {{range: {}}}") if network else ("size", "range: {}")
        for key, finest in term.finest:
            column = free[:, list(model.parameters).index(key)]
            if (length := np.median(model.parameters[key].transform.natural(column))) < finest:
                yield (
                    f"The length scale of {name} is about {length:.2g}, and it cannot follow one "
                    f"below {finest:.2g}, so its bands are too narrow. Raise its `{size}`."
                )
        inputs = [x for site in term.sites for x in site]
        if not (term.ranges and any("state" in x.uses for x in inputs)):
            continue
        query = grid_query(inputs, times, len(system.conditions))
        solve = in_blocks(lambda u, query=query: system.answer(system.values(u), [query])[0][0])
        courses = [band(x).median for x in solve(free[evenly(len(free), WIDTH)])]
        by_input = (courses[i :: len(term.inputs)] for i in range(len(term.inputs)))
        visited = np.array([[np.nanmin(x), np.nanmax(x)] for x in by_input])
        low, high = np.transpose(term.ranges)
        first, last = (visited.T - low) / (high - low)
        outside = np.maximum(-first, last - 1) > MOST_OUTSIDE
        repeats = np.array([term.constraints.repeats(i) for i in range(len(low))])
        if ((outside | (last - first < LEAST_COVERED)) & ~repeats).any():
            used, wanted = (
                ", ".join(f"[{a:.3g}, {b:.3g}]" for a, b in x) for x in (term.ranges, visited)
            )
            wanted = f"[{wanted}]" if len(visited) > 1 else wanted
            yield (
                f"{name} has its detail in {used}, and its input took other values in the fit. "
                f"Give it `{stated.format(wanted)}`."
            )

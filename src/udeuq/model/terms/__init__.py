"""Learned functions. Start with `base.Term`, which says what a new kind must give.

`network` is one kind, and `function` is what the others share. `constraints` reads what is known of
a term's shape, and `through` and `monotone` hold it. The rest is their default priors.
"""

from importlib import import_module

from udeuq.model.terms.base import Term

TERMS: dict[str, type[Term]] = {}


def register(name: str) -> None:
    """Make `TERM`, of the module `name` in this folder, known to model files."""
    TERMS[name] = import_module(f"{__name__}.{name}").TERM


register("network")
register("gp")
register("spline")
register("random_walk")

"""The distributions of priors and observables. `base.Family` says what a new one must give."""

from importlib import import_module

from udeuq.model.families.base import Family
from udeuq.model.families.correlated import PREFIX, Correlated


class _Registry(dict[str, Family]):
    """The families that a file may name. Their forms with a persistent error are not listed."""

    def __missing__(self, name: str) -> Family:
        if not name.startswith(PREFIX):
            raise KeyError(name)
        return Correlated(inner := name.removeprefix(PREFIX), self[inner])


FAMILIES: dict[str, Family] = _Registry()


def register(name: str) -> None:
    """Make `FAMILY`, of the module `name` in this folder, known to model files by that name."""
    FAMILIES[name] = import_module(f"{__name__}.{name}").FAMILY


register("normal")
register("lognormal")
register("laplace")
register("loglaplace")
register("student_t")
register("cauchy")
register("uniform")
register("loguniform")
register("exponential")
register("gamma")
register("rayleigh")
register("weibull")
register("beta")
register("poisson")
register("negbin")
register("negbin_ratio")
register("negbin_outliers")
register("rounded_normal")
register("binomial")
register("beta_binomial")

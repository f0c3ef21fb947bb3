"""Every registered family has a right cheap gradient, or is refused with a reason.

One model serves all: each use of each family has parameters of its own.
"""

import numpy as np
import pytest
from gradients import cheap_gradient, errors, exact_gradient, hamiltonian_of
from problems import load
from toys.family import FAMILY as TOY

from udeuq.engines.cheap.rows import DATUM, density_slopes
from udeuq.engines.compiler.tracing import UnsupportedError
from udeuq.model.families import FAMILIES
from udeuq.model.graph import node

ALL = FAMILIES | {"logistic": TOY}
ARGUMENTS = {"uniform": (0.05, 6.0), "loguniform": (0.05, 6.0), "student_t": (4.0, 1.0, 2.0)}
ARGUMENTS["negbin_outliers"] = (1.5, 2.5, 0.2)
ARGUMENTS |= {"binomial": (0.3,), "beta_binomial": (0.3, 2.5)}  # after their trials
# The arguments that are in the data's units, with the power of those units.
UNITS = {
    **dict.fromkeys(["normal", "laplace", "cauchy", "uniform"], (1, 1)),
    "student_t": (0, 1, 1),
    "exponential": (-1,),
    "gamma": (0, -1),
}


def arguments(family):
    return ARGUMENTS.get(family, (1.5, 2.5, 3.5, 4.5)[: len(ALL[family].arguments)])


def refusal(family):
    """Why censored values of a family have no cheap gradient; empty if they have one."""
    leaves = [node("seed", label=i) for i in range(len(ALL[family].arguments))]
    try:
        density_slopes(ALL[family], DATUM, leaves, censoring=1, limit=0.5)
    except UnsupportedError as reason:
        return str(reason)
    return ""


USES = [
    *((x, "observed") for x in ALL),
    *((x, "censored") for x in ALL if not refusal(x)),
    *((x, "prior") for x in ALL if not ALL[x].counts),
    *((x, size) for x in UNITS for size in ("tiny", "huge")),
]


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    """By use, the error of the gradient in each of its parameters."""
    parameters, observables, rows, owners = ["k: {prior: 'lognormal(0, 1)'}"], [], [], [None]
    for family, use in USES:
        name, args = f"{family}_{use}", arguments(family)
        if use == "prior":
            parameters.append(f"{name}: {{prior: '{family}({', '.join(map(str, args))})'}}")
            owners.append((family, use))
            continue
        unit = {"tiny": 1e-15, "huge": 1e15}.get(use, 1)
        powers = UNITS.get(family, [0] * len(args))
        own = [
            f"{x * unit**n} * exp({name}_{i} / 4)"
            for i, (x, n) in enumerate(zip(args, powers, strict=True))
        ]
        # A flat prior, so that it hides no error.
        parameters += [f"{name}_{i}: {{prior: 'normal(0, 1e6)'}}" for i in range(len(args))]
        owners += [(family, use)] * len(args)
        own = ["50"] * ALL[family].has_trials + own
        observables.append(f"{name}: {family}({', '.join(own)})")
        values = [0, 3, 40] if ALL[family].counts else [0.1, 0.9] + [4] * ALL[family].admits(4)
        cells = ["<0.3", ">0.8"] if use == "censored" else [x * unit for x in values]
        rows += [f"1,{name},{x}" for x in cells]
    sections = {"parameters": parameters, "observables": observables}
    model = "states: {y: 1}\nequations: {y: -k * y}\n"
    model += "".join("\n  ".join([f"{key}:", *x]) + "\n" for key, x in sections.items())
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(FAMILIES, "logistic", TOY)
        table = "\n".join(["time,observable,measurement", *rows])
        system = hamiltonian_of(load(tmp_path_factory.mktemp("families"), model, table))
        assert not system.refusal
        u = np.random.default_rng(0).uniform(-1, 1, (16, system.target.dim))
        each = errors(cheap_gradient(system, u, 0), exact_gradient(system, u))
    far = cheap_gradient(system, np.outer([-100, -20, 20, 100], np.ones(u.shape[1])), 0, beta=0.0)
    mine = {use: [x == use for x in owners] for use in USES}
    return {use: (each[own], far[:, own]) for use, own in mine.items()}


@pytest.mark.parametrize("use", USES, ids="-".join)
def test_the_cheap_slope_is_right(found, use):
    np.testing.assert_array_less(found[use][0], 1e-4)


@pytest.mark.parametrize("use", [x for x in USES if x[1] == "prior"], ids="-".join)
def test_a_prior_pushes_finitely_where_float32_rounds_onto_a_bound(found, use):
    """Or no trajectory could enter that region, or leave it."""
    assert np.isfinite(found[use][1]).all()


@pytest.mark.parametrize("family", ALL)
def test_only_censoring_by_an_incomplete_gamma_or_beta_function_is_refused(family):
    needs = {"gamma": "igamma", "poisson": "igamma"}
    needs |= dict.fromkeys(["beta", "student_t", "negbin", "negbin_ratio"], "incomplete_beta")
    needs |= dict.fromkeys(["negbin_outliers", "binomial"], "incomplete_beta")
    needs["beta_binomial"] = "while"  # the loop of its sum
    reason = refusal(family)
    assert needs[family] in reason if family in needs else not reason

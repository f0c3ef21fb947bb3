"""Fits of many subjects: against quadrature, and the shipped example against its truth."""

import runpy
from itertools import zip_longest
from pathlib import Path

import jax
import numpy as np
import pytest
from problems import load
from scipy import optimize, stats

import udeuq
from udeuq.methods import METHODS
from udeuq.methods.missed_modes import missed_modes
from udeuq.problem.build import build_target, central_point
from udeuq.report.population import draw_population
from udeuq.results.tables import bands_table, summary_table

EXAMPLE = Path(__file__).parents[2] / "examples/population"
# Each subject's level is constant, so its mean is normal(mu, √(omega² + NOISE² / REPEATS)).
LEVELS = """\
states: {y: x}
parameters:
  mu: {prior: "normal(0, 3)"}
  omega: {prior: "normal(0, 2)", bounds: [0, inf]}
  x: {per: condition, prior: "normal(mu, omega)"}
equations: {y: 0}
observables: {level: "normal(y, 0.2)"}
"""
SUBJECTS, REPEATS, NOISE = 10, 3, 0.2


def exact_moments(means):
    """The posterior means of omega and omega², and the variance of mu."""
    mu, omega = np.meshgrid(np.linspace(-2, 4, 601), np.linspace(0.002, 3, 600))
    spread = np.sqrt(omega**2 + NOISE**2 / REPEATS)
    log = sum(stats.norm.logpdf(x, mu, spread) for x in means)
    weights = np.exp(log + stats.norm.logpdf(mu, 0, 3) + stats.norm.logpdf(omega, 0, 2))
    first, second, centre, square = (
        np.average(x, weights=weights) for x in (omega, omega**2, mu, mu**2)
    )
    return first, second, square - centre**2


def test_fits_with_an_inflated_spread_are_no_missed_mode(tmp_path):
    levels = np.linspace(-0.5, 0.5, SUBJECTS)
    rows = "".join(f"{i},1,{x}\n" for i, x in enumerate(levels))
    problem = load(tmp_path, LEVELS, f"ID,time,level\n{rows}")
    system, rng = problem._system, np.random.default_rng(0)
    draws = np.r_[0, np.log(0.3), levels / 0.3] + rng.normal(0, 0.1, (200, problem.dim))
    fits = np.tile(np.r_[0, np.log(2), levels / 2], (3, 1))  # the same values, from a wider spread
    target = build_target(system, problem._observations)
    assert not missed_modes(system.model, lambda: target, fits, draws)["missed"].any()


@pytest.mark.long
def test_an_ensemble_gets_the_spread_and_a_new_subject_right(tmp_path):
    """Its spreads are draws of `hmc`'s sampler, so this holds for the interweaving too."""
    rng = np.random.default_rng(1)
    seen = rng.normal(rng.normal(1, 0.5, (SUBJECTS, 1)), NOISE, (SUBJECTS, REPEATS))
    rows = [f"s/{i},{t + 1},{x}\n" for (i, t), x in np.ndenumerate(seen)]
    problem = load(tmp_path, LEVELS, "ID,time,level\n" + "".join(rows))
    steps = {"adam": {"steps": 10}, "bfgs": {"steps": 40}, "check": False}
    result = udeuq.fit(problem, "ensemble", starts=256, progress=False, **steps)
    mean, square, variance = exact_moments(seen.mean(1))
    omega, mu = (result["posterior"][x].values.ravel() for x in ("omega", "mu"))
    assert omega.mean() == pytest.approx(mean, abs=4 * np.sqrt((square - mean**2) / len(omega)))
    assert mu.var() == pytest.approx(variance, rel=0.4)
    # These rest on 64 draws.
    aleatoric, epistemic, between = result["new_subject"]["parts"].values[0, :, -1]
    assert between == pytest.approx(square, rel=0.3)
    assert aleatoric - between == pytest.approx(NOISE**2)
    assert epistemic == pytest.approx(variance, rel=0.6)
    new = udeuq.predict(problem, result, [1], set={"x[s/0]": 9}, new_subjects=True)["y"].values
    assert (new[:, 0] == 9).all()
    assert new[:, 1:].var() == pytest.approx(square + variance, rel=0.2)
    fit = METHODS["ensemble"].presenter().summarise("ensemble", result)
    table = summary_table([fit]).set_index("quantity")
    assert table.loc["x[s/3]", "mean"] == pytest.approx(seen[3].mean(), abs=0.1)
    assert "new subject" in set(bands_table([fit])["condition"])
    check = result["predictive_check"]
    low, _, high = check["simulated"].values.transpose(2, 0, 1)
    np.testing.assert_allclose(check["observed"], np.percentile(seen, [10, 50, 90], axis=0).T)
    assert ((low < check["observed"]) & (check["observed"] < high)).all()
    assert len(list(draw_population([fit]))) == 4


def test_the_example_recovers_its_elimination():
    """At the posterior's mode under the true spreads, since chains would take a minute."""
    problem = udeuq.load(EXAMPLE / "config.yaml", "population")
    model, truth = problem._system.model, runpy.run_path(str(EXAMPLE / "simulate.py"))
    spreads = {f"omega_{name}": x for name, x in truth["OMEGAS"].items()}
    start = central_point(model, spreads)
    held = [
        (x, x) if k in spreads else (None, None) for k, x in zip_longest(model.parameters, start)
    ]
    energy = jax.jit(
        jax.value_and_grad(lambda u: -problem.log_likelihood(u) - problem.log_prior(u))
    )
    best = optimize.minimize(energy, start, jac=True, bounds=held, options={"maxiter": 400}).x
    found = problem.predict(best, [3.0, 16.0, 24.0])
    expected = truth["elimination"](found["conc"])
    assert np.quantile(abs(np.log(found["elimination"] / expected)), 0.9) < 0.25
    assert expected.max() > 2 * expected.min()  # so no constant rate would pass

"""The search for the exact mode, and what the ensemble makes of it."""

from functools import partial

import numpy as np
import pytest
import xarray as xr
from problems import load
from scipy import optimize
from stochastic import SICK_TABLE, SMALL_OUTBREAK, MasterEquation

import udeuq
from udeuq.inference.noisy_maximum import Guide, maximise
from udeuq.methods.ensemble.best_fit_section import best_fit_table, why_misled
from udeuq.methods.ensemble.section import PRESENTER

SCALES = np.array([0.01, 0.1, 0.3, 0.5, 0.2])


def exact(u):
    """A skewed log density, whose maximum is 0 at the origin."""
    z = u / SCALES
    return -np.sum(9 * (np.exp(z / 3) - 1 - z / 3)) - (z[0] - z[1]) ** 2


def guide(shift, sharpness, widths=(1, 1, 1, 1, 1)):
    def both(u):
        z = u / SCALES - shift
        return 40 - sharpness * z @ z / 2, -sharpness * z / SCALES

    return Guide(lambda points: np.array([both(x)[0] for x in points]), both, np.array(widths))


@pytest.mark.parametrize(("shift", "sharpness"), [(0.5, 2), (4, 2), (-5, 4), (3, 0.7)])
def test_a_wrong_guide_still_leads_to_the_exact_maximum(shift, sharpness):
    rng, wrong = np.random.default_rng(0), guide(shift * np.array([1, 1, -1, 1, -1]), sharpness)
    start = wrong.mode(np.zeros(5))
    assert np.abs(start / SCALES) == pytest.approx(abs(shift), abs=0.1)
    found = maximise(lambda u: exact(u) + 0.8 * rng.normal(), wrong, start, rng)
    assert found.converged and exact(found.point) > -0.5


def test_the_search_stays_on_a_ridge_that_curves():
    """The guide's ridge lies a standard deviation beside the exact one, and has another top."""

    def ridge(u, beside=0, top=0):
        across, along = (u[1] - u[0] ** 2) / 0.05 - beside, u[0] - top
        gradient = np.array([2 * u[0] * across / 0.05 - along, -across / 0.05])
        return -(across**2 + along**2) / 2, gradient

    both = partial(ridge, beside=1, top=0.5)
    wrong, losses = Guide(lambda x: np.array([both(u)[0] for u in x]), both, np.ones(2)), []
    for rng in map(np.random.default_rng, range(8)):
        start = wrong.mode(np.zeros(2))
        found = maximise(lambda u, rng=rng: ridge(u)[0] + 0.6 * rng.normal(), wrong, start, rng)
        losses.append(-ridge(found.point)[0])
    assert np.mean(losses) < 0.2  # from 0.625 at the guide's mode


def test_a_held_value_stays_and_a_search_without_values_says_so():
    rng, start = np.random.default_rng(0), 2 * SCALES
    found = maximise(exact, guide(1, 1, (1, 1, 1, 1, 0)), start, rng)
    assert found.point[4] == start[4] and exact(found.point * [1, 1, 1, 1, 0]) > -0.2
    lost = maximise(lambda _: -np.inf, guide(1, 1), start, rng)
    assert not lost.converged and (lost.point == start).all()


def judged(log_likelihoods, trouble=""):
    variables = {
        "log_likelihood": ("fit", log_likelihoods),
        "error": ("fit", [0.1] * 3),
        "log_prior": ("fit", [-1.0] * 3),
        "free": (("fit", "free_index"), np.zeros((3, 4))),
    }
    fits = {"fit": ["member", "gaussian_mode", "exact_mode"]}
    return xr.Dataset(variables, fits, {"trouble": trouble})


def test_members_far_from_the_exact_mode_are_no_answer():
    assert not why_misled(xr.Dataset())
    assert not why_misled(judged([-15, -12, -10]))
    assert "8 lower" in why_misled(judged([-15, -18, -10]))
    assert why_misled(judged([-15, -np.inf, -10]))
    assert "collapses" in why_misled(judged([-15, -12, -10], "It collapses."))


@pytest.mark.long
@pytest.mark.parametrize("keys", [{}, {"scheme": "multistart", "validation": 0, "marquardt": {}}])
def test_an_ensemble_alone_reports_the_mode_of_the_master_equation(tmp_path, keys):
    problem, equation = load(tmp_path, SMALL_OUTBREAK, SICK_TABLE), MasterEquation()
    result = udeuq.fit(problem, "ensemble", starts=32, progress=False, **keys)
    best = result["best_fit"].to_dataset()

    def energy(u):
        return -equation.filter(*np.exp(u))[0] - (0 if keys else float(problem.log_prior(u)))

    mode = best.sel(fit="exact_mode")
    least = optimize.minimize(energy, np.log([2, 0.5])).fun
    assert energy(mode["free"].values) < least + 0.1
    truth = equation.filter(*mode["value"].values)[0]
    assert abs(mode["log_likelihood"] - truth) < 3.5 * mode["error"]
    summary = PRESENTER.summarise("ensemble", result)
    assert PRESENTER.is_usable(summary) and best_fit_table(best) in PRESENTER.tables(summary)

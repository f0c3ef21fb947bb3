"""Ensembles where optimisers mislead: modes of unequal mass, and starts that blow up."""

import numpy as np
import pytest
from problems import NAME, load, model_of, write_problem
from scipy import stats

import udeuq
from udeuq.methods.ensemble.modes import prior_scores, separate
from udeuq.methods.ensemble.settings import Ensemble
from udeuq.methods.ensemble.threshold import choose_members
from udeuq.pipeline.config import load_config
from udeuq.problem.noise import noise_parameters

TWO = """
    states: {y: a}
    parameters:
      a: {prior: "normal(0, 1)"}
      b: {prior: "normal(0, 1)"}
    equations: {y: b}
    observables: {y: "normal(y, 1)"}
"""


def members(model, rng, centres, widths, depths, counts):
    """Fits drawn in each mode of a likelihood, and the share of those kept that each mode has."""
    mode = np.repeat(np.arange(len(counts)), counts)
    z = rng.normal(size=(len(mode), 2))
    free = np.array(centres)[mode] + np.array(widths)[mode, None] * z
    nll = np.array(depths)[mode] + 0.5 * (z**2).sum(axis=1)
    kept, _ = choose_members(Ensemble(), model, free, nll, np.full(len(mode), 2.0), 20)
    return np.bincount(mode[kept], minlength=len(counts)) / kept.sum(), kept.sum()


@pytest.mark.parametrize(
    ("centres", "widths", "depths", "counts"),
    [
        ([[0, 0], [6, 0]], [0.02, 0.02], [0, 0], [500, 500]),  # the prior rules one out
        ([[0, 0], [7, 0]], [0.02, 0.02], [13, 0], [500, 500]),  # even though it fits far better
        ([[0, 0], [2, 0]], [0.02, 0.02], [0, 0], [300, 700]),  # or only counts against it
        ([[0, 0], [4, 2]], [0.02, 0.02], [10, 0], [500, 500]),  # or makes up for its likelihood
        ([[1, 0], [-1, 0]], [0.06, 0.02], [0, 0], [500, 500]),  # one is wider
        ([[1, 0], [-1, 0], [0, 1]], [0.02] * 3, [0, 1, 2], [200, 400, 400]),
    ],
)
def test_modes_get_their_posterior_mass(tmp_path, centres, widths, depths, counts):
    mass = np.square(widths) * np.exp(-np.array(depths) - 0.5 * np.square(centres).sum(axis=1))
    model, rng = model_of(tmp_path, TWO), np.random.default_rng(0)
    shares, _ = members(model, rng, centres, widths, depths, counts)
    # A log mass has a standard error of about 0.1, which moves a share by at most 0.025.
    np.testing.assert_allclose(shares, mass / mass.sum(), atol=0.075)
    assert not shares[mass < 1e-4 * mass.sum()].any()


def test_modes_that_have_their_share_lose_no_members(tmp_path):
    model, rng = model_of(tmp_path, TWO), np.random.default_rng(1)
    even = [[1, 0], [-1, 0]], [0.02] * 2, [0, 0], [128, 128]
    assert np.mean([members(model, rng, *even)[1] for _ in range(50)]) > 254


@pytest.mark.parametrize("shape", [stats.norm, stats.uniform, stats.expon, stats.t(5)])
def test_one_mode_is_not_cut_in_two(shape):
    for seed in range(20):
        assert len(separate(shape.rvs(size=(256, 5), random_state=seed))[0]) > 250


def test_scores_are_normal_under_any_prior():
    prior, z = stats.gamma(2), np.array([-4, -1, 0.3, 5])
    free = np.log(prior.ppf(stats.norm.cdf(z)))[:, None]
    found = prior_scores(lambda q: np.log(prior.ppf(q))[:, None], free)
    np.testing.assert_allclose(found[:, 0], z, atol=1e-3)


@pytest.mark.filterwarnings("error::UserWarning")
def test_the_flipped_mode_of_an_oral_dose_is_not_kept(shared):
    problem = udeuq.load(shared / "cases/faults/flip_flop/config.yaml", "p")
    found = udeuq.fit(problem, "ensemble", progress=False, check=False)["posterior"]
    assert (found["ka"] > found["ke"]).all()
    # From a grid. Among 170 members, each quantile has a standard error of 0.12.
    np.testing.assert_allclose(found["V"].quantile([0.025, 0.975]), [9.87, 12.16], atol=0.36)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.long
def test_other_networks_are_tried_when_the_zero_one_blows_up(tmp_path):
    model = """
        states: {x: 1}
        networks:
          loss: {inputs: [x / 4], hidden: [3]}
        equations: {x: x^2 - loss * x}
        observables: {y: "normal(x, 0.05)"}
    """
    times = np.linspace(0.25, 6, 24)
    rows = "".join(f"{t},{4 / (1 + 3 * np.exp(-t))}\n" for t in times)
    problem = load(tmp_path, model, "time,y\n" + rows)
    assert problem.log_likelihood(np.zeros(problem.dim)) == -np.inf
    found = udeuq.fit(problem, "ensemble", starts=16, recipe="fast", progress=False)
    assert (found["starts"]["status"] == 0).all() and (found["starts"]["failed_solves"] > 0).all()
    # At rest, the loss equals x.
    loss = udeuq.predict(problem, found, [6.0])["loss"]
    assert float(loss.median()) == pytest.approx(4, abs=0.1)


@pytest.mark.parametrize(
    ("observable", "noise"),
    [
        ("gamma(s, s / (c * y))", {"s"}),
        ("gamma(1 / s^2, 1 / (s^2 * c * y))", {"s"}),
        ("beta(s * c * y, s * (1 - c * y))", {"s"}),
        ("lognormal(log(c * y) - s^2 / 2, s)", {"s"}),
        ("uniform(c * y - s, c * y + s)", {"s"}),
        ("normal(c * increment(y, 1), s)", {"s"}),
        ("gamma(s, c / y)", set()),
        ("uniform(c * y, c * y + s)", set()),
        ("normal(where(t > 500, s, c) * y, s)", set()),
    ],
)
def test_a_noise_parameter_is_found_in_any_argument(tmp_path, observable, noise):
    text = f"""
        states: {{y: 0.5}}
        parameters: {{s: {{prior: exponential(1)}}, c: {{prior: exponential(1)}}}}
        equations: {{y: -y}}
        observables: {{seen: "{observable}"}}
    """
    assert noise_parameters(model_of(tmp_path, text)) == noise


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"validation": 0.1, "scheme": "randomised"}, "`randomised` ignores ensemble.validation"),
        ({"weight_penalty": 0.1, "scheme": "multistart"}, None),
        ({}, None),
    ],
)
def test_a_key_that_does_nothing_is_noted(tmp_path, keys, said):
    settings = load_config(write_problem(tmp_path, ensemble=keys)).problem(NAME)
    assert [said in x for x in settings.section("ensemble").notes] == [True] * bool(said)

"""Formulas for a drug's elimination, from the fit of a network to the report's section."""

import numpy as np
import pandas as pd
import pytest
from plans import perform, plan
from problems import NAME, load, write_problem
from scipy import stats
from scipy.integrate import solve_ivp
from scipy.special import logsumexp

import udeuq
from udeuq.analyses.formulas.visits import value_of
from udeuq.pipeline.config import load_config
from udeuq.problem.build import central_point
from udeuq.report.section import read_section
from udeuq.results.store import predicted_draws

MODEL = """\
states: {y: 4}
parameters:
  sigma: {prior: "lognormal(-3, 1)"}
networks:
  f: {inputs: [y / 4], hidden: [4], bounds: [0, 1.2], prior: {range: [0, 1], length_scale: 0.3}}
equations: {y: -f}
observables:
  y: normal(y, sigma)
"""
TIMES, NOISE = np.linspace(0.2, 12, 60), 0.03
SETTINGS = {
    "ensemble": {"starts": 16, "recipe": "second_order", "check": False},
    "formulas": {"term": "f", "max_terms": 2},
}


class Found:
    def __init__(self, folder, rate, model=MODEL):
        path = solve_ivp(lambda _, y: -rate(y), (0, 12), [4], t_eval=TIMES, rtol=1e-9).y[0]
        self.seen = path + NOISE * np.random.default_rng(1).normal(size=len(TIMES))
        self.table = pd.DataFrame({"time": TIMES, "y": self.seen}).to_csv(index=False)
        self.config = load_config(write_problem(folder, model, self.table, **SETTINGS))
        perform(self.config, "prepare", "shard", "predict", "formulas")
        self.folder = self.config.results / NAME
        self.formulas = pd.read_csv(self.folder / "formulas.csv")
        self.section = read_section(self.folder / "formulas")


@pytest.fixture(scope="module")
def saturating(tmp_path_factory):
    return Found(tmp_path_factory.mktemp("saturating"), lambda y: 0.8 * y / (1 + y))


def test_a_saturating_rate_is_recovered_with_its_numbers(saturating):
    table = saturating.formulas
    assert list(table) == ["output", "rank", "probability", "formula"]
    assert list(table["rank"]) == list(range(1, len(table) + 1)) and set(table["output"]) == {"f"}
    assert table["probability"].is_monotonic_decreasing and 0.9 < table["probability"].sum() <= 1
    y = np.linspace(0.1, 4, 20)
    found = value_of(table["formula"][0], {"y": y, "t": 0 * y})
    np.testing.assert_allclose(found, 0.8 * y / (1 + y), rtol=0.06)
    terms = pd.read_csv(saturating.folder / "formulas/terms.csv")
    assert terms["term"][0] == "y / (K + y)" and terms["probability"][0] > table["probability"][0]
    assert len(saturating.section.figures) == 3 and not saturating.section.concerns


def test_the_evidence_is_the_integral_over_the_prior(saturating):
    """For f = c y, whose solution is an exponential, by quadrature over c and sigma."""
    problem = load(saturating.folder / "again", MODEL, saturating.table)
    times = np.union1d(np.linspace(0, 12, 201), TIMES)
    paths = problem.predict(predicted_draws(saturating.folder / "ensemble.nc"), times)
    scale = float(abs(paths["f"].median("draw")).max() / 4)
    c, log_sigma = np.linspace(0.15, 0.35, 400)[:, None], np.linspace(-3, 0, 300)
    misfits = (saturating.seen - 4 * np.exp(-c * TIMES))[:, None]
    joint = stats.norm.logpdf(misfits, scale=np.exp(log_sigma)[:, None]).sum(axis=2)
    joint += stats.cauchy.logpdf(c, scale=scale) + stats.norm.logpdf(log_sigma, -3, 1)
    wanted = logsumexp(joint) + np.log(np.diff(c[:2, 0]) * np.diff(log_sigma[:2])).item()
    tried = pd.read_csv(saturating.folder / "formulas/candidates.csv")
    (found,) = tried["log_evidence"][tried["formula"].str.fullmatch(r"[\d.]+ \* y")]
    assert found == pytest.approx(wanted, abs=0.1)  # Laplace's error is of order 1 / len(TIMES)


def test_a_formula_loses_its_odds_by_leaving_the_bounds(saturating):
    tried = pd.read_csv(saturating.folder / "formulas/candidates.csv")
    (square,) = tried["log_odds"][tried["formula"].str.fullmatch(r"[\d.]+ \* y\*\*2")]
    assert square < np.log(0.5) - 10  # it starts near 1.9
    assert tried["log_odds"][0] == pytest.approx(np.log(0.1))


def test_the_model_file_starts_at_the_best_refit(saturating, tmp_path):
    text = (saturating.folder / "formulas/model.yaml").read_text(encoding="utf-8")
    problem = load(tmp_path, text, saturating.table)
    nll = -problem.log_likelihood(central_point(problem._system.model, {"sigma": NOISE}))
    best = pd.read_csv(saturating.folder / "formulas/candidates.csv")["nll"][0]
    assert problem.dim == 3 and nll == pytest.approx(best, abs=2)  # sigma is not at its estimate


def test_other_settings_redo_the_formulas_and_no_fit(saturating, tmp_path):
    def stamps(**keys):
        settings = SETTINGS | {"formulas": SETTINGS["formulas"] | keys}
        works = plan(load_config(write_problem(tmp_path, MODEL, saturating.table, **settings)))
        return {(x.rule.name, x.output, x.stamp) for x in works}

    assert {x[0] for x in stamps() ^ stamps(library="sqrt(y)")} == {"formulas"}


@pytest.mark.long
def test_no_formula_is_trusted_for_a_rate_with_a_narrow_bump(tmp_path):
    model = MODEL.replace("bounds: [0, 1.2], ", "")  # the bump would press against them
    found = Found(tmp_path, lambda y: 0.8 * y / (1 + y) * (1 + np.exp(-8 * (y - 2) ** 2)), model)
    assert found.formulas["probability"].sum() < 0.1
    assert [x.title for x in found.section.concerns] == ["No formula fits"]


@pytest.mark.long
def test_no_formula_is_trusted_if_the_network_cannot_follow_the_data_either(shared, tmp_path):
    case = shared / "cases/faults-2/formulas_misfit"
    model, table = ((case / x).read_text(encoding="utf-8") for x in ("model.yaml", "data.csv"))
    settings = SETTINGS | {"formulas": {"term": "f"}}
    config = load_config(write_problem(tmp_path, model, table, **settings))
    perform(config, "prepare", "shard", "predict", "formulas")
    assert pd.read_csv(config.results / NAME / "formulas.csv")["probability"].sum() < 0.001
    concern, *_ = read_section(config.results / NAME / "formulas").concerns
    assert "does not follow the data" in concern.text


@pytest.mark.long
@pytest.mark.filterwarnings("ignore:.*(approximation|could not be solved)")
def test_a_design_tells_formulas_apart_where_they_differ(saturating):
    """Saturating formulas agree on the data, and part at a dose that is ten times as high."""
    problem = udeuq.load(saturating.config.document.path, NAME)
    store, keys = saturating.folder / "ensemble.nc", {"conditions": {"high": {"y": 40}}, "add": 2}
    found = udeuq.design(problem, store, "formulas", times=[1, 6, 12], progress=False, **keys)
    shares = saturating.formulas["probability"]
    assert set(found.design["condition"]) == {"high"} and found.bands.empty
    assert 0.2 < found.design["gain"].iloc[-1] / stats.entropy(shares) <= 1

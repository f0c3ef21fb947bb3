"""One run of the default ensemble with every analysis, against the closed forms of a decay."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose
from runs import DECAY, NOISE, TIMES, Project, udeuq
from scipy import optimize, stats

K, Y0, STARTS, REPLICATES = 0.4, 2, 64, 6
NOISES = {"decay": NOISE, "loud": 3 * NOISE}
Z = stats.norm.ppf(0.975)
# The 95% band of n normal draws, in standard deviations, by Blom's order statistics.
BAND = 2 * stats.norm.ppf((1 + (STARTS - 1) * 0.975 - 3 / 8) / (STARTS + 1 / 4))
TRUTH = """\
constants: {{k: {k}, y0: {y0}, sd: {sd}}}
states: {{y: y0}}
equations: {{y: -k * y}}
observables:
  level: normal(y, sd)
"""
CONFIG = f"""\
ensemble: {{starts: {STARTS}}}
problems:
  decay:
    model: decay.yaml
    methods: [ensemble]
    simulate: {{model: true-decay.yaml, times: &times {{stop: 5.5, count: 12}}}}
    calibration: {{replicates: {REPLICATES}, replicates_per_shard: 3}}
    profile: {{parameters: k, starts: 2}}
    new_states: {{states: {{y: "uniform(4, 8)"}}, count: 3}}
  loud:
    model: loud.yaml
    methods: [ensemble]
    simulate: {{model: true-loud.yaml, times: *times}}
comparisons:
  noise: {{kind: error_against_noise, problems: [decay, loud], noise: sd}}
  both: {{kind: side_by_side, problems: [decay, loud]}}
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    made = Project(tmp_path_factory.mktemp("analyses"))
    made.config.write_text(CONFIG)
    for name, sd in NOISES.items():
        (made.folder / f"{name}.yaml").write_text(DECAY.replace(str(NOISE), str(sd)))
        (made.folder / f"true-{name}.yaml").write_text(TRUTH.format(k=K, y0=Y0, sd=sd))
    made.run()
    return made


def members(project, problem="decay"):
    return project.store(problem)["posterior"]["k"].values[0]


def least_squares(levels):
    return optimize.curve_fit(lambda t, k, y0: y0 * np.exp(-k * t), TIMES, levels, (K, Y0))[0]


def standard_error(k, y0):
    """Of k, by the Fisher information."""
    slopes = np.exp(-k * TIMES)[:, None] * np.column_stack([-y0 * TIMES, np.ones(len(TIMES))])
    return NOISE * np.sqrt(np.linalg.inv(slopes.T @ slopes)[0, 0])


def test_the_default_ensemble_has_the_centre_and_spread_of_the_posterior(project):
    best, k = least_squares(project.table("data")["value"]), members(project)
    error = standard_error(*best)
    assert len(k) == STARTS
    assert k.mean() == pytest.approx(best[0], abs=4 * error / np.sqrt(STARTS))
    assert k.std(ddof=1) == pytest.approx(error, rel=4 / np.sqrt(2 * STARTS))


def test_the_profile_is_that_of_least_squares_with_the_initial_value_solved_for(project):
    levels = project.table("data")["value"].to_numpy()

    def nll(k):
        shape = np.exp(-k * TIMES)
        return -stats.norm.logpdf(levels, shape * (shape @ levels) / (shape @ shape), NOISE).sum()

    best, points = least_squares(levels), project.table("profile/points")
    assert_allclose(points["objective"], [nll(k) for k in points["value"]], atol=2e-3)
    (found,) = project.table("profile/intervals").itertuples()
    assert (found.verdict, found.truth) == ("bounded", K)
    assert found.estimate == pytest.approx(best[0], rel=1e-4)
    assert_allclose([nll(found.lower), nll(found.upper)], nll(best[0]) + Z**2 / 2, atol=0.02)
    assert found.lower < found.estimate < found.upper
    assert found.fisher_upper - found.estimate == pytest.approx(Z * standard_error(*best), rel=1e-3)


def test_calibration_scores_fresh_data_from_the_truth(project):
    shards = [np.load(x) for x in sorted(project.written("decay/shards/calibration-*/*.npz"))]
    data, free = (np.concatenate([x[name] for x in shards]) for name in ("data", "free"))
    assert (len(shards), len(np.unique(data, axis=0))) == (2, REPLICATES)
    assert stats.kstest((data - Y0 * np.exp(-K * TIMES)).ravel() / NOISE, "norm").pvalue > 0.001
    k, error = np.exp(free[..., 0]), standard_error(K, Y0)
    centres = [least_squares(row)[0] for row in data]
    assert_allclose(k.mean(axis=1), centres, atol=4 * error / np.sqrt(STARTS))
    table = project.table("calibration/coverage").query("method == 'ensemble' and quantity == 'k'")
    assert list(table["level"]) == [0.5, 0.8, 0.95]
    for row in table.itertuples():
        low, high = np.quantile(k, [(1 - row.level) / 2, (1 + row.level) / 2], axis=1)
        assert row.coverage == pytest.approx(np.mean((low <= K) & (high >= K)), abs=1e-5)
        assert row.width == pytest.approx(np.mean(high - low), rel=1e-4)
    assert row.width == pytest.approx(BAND * error, rel=0.2)


def test_new_states_are_scored_by_the_members_exact_solutions(project):
    scores, start = project.table("new_states/scores"), project.table("new_states/states")["value"]
    assert len(start) == 3
    assert start.between(4, 8).all()
    time = np.linspace(0, 5.5, 201)
    paths = np.exp(-np.outer(members(project), time))
    assert_allclose(scores["area_full"], start * np.ptp(paths, axis=0)[:-1].sum() * time[1], 1e-3)
    distance = np.mean((paths.mean(axis=0) - np.exp(-K * time)) ** 2)
    assert_allclose(scores["squared_distance"], start**2 * distance, rtol=1e-2)


def test_the_comparisons_hold_each_problems_own_numbers(project):
    errors = project.table("comparison", "noise").query("quantity == 'k'")
    assert_allclose(errors["noise"], list(NOISES.values()))
    assert_allclose(errors["error"], [abs(members(project, x).mean() - K) for x in NOISES], 1e-3)
    both = project.table("comparison", "both").set_index(["problem", "quantity", "metric"])["value"]
    assert [both[x, "level", "observations"] for x in NOISES] == [12, 12]
    # A band's width is proportional to the noise.
    ratio = both["loud", "y", "relative_width"] / both["decay", "y", "relative_width"]
    assert ratio == pytest.approx(3, rel=0.4)


def test_the_report_has_each_section_in_order_and_every_figure(project):
    page = (project.results / "report.html").read_text(encoding="utf-8")
    titles = ["decay", "Calibration", "Profile likelihoods", "New initial states", "loud"]
    titles += ["noise: Error against noise", "both: Side by side"]
    headings = re.findall(r"(?:<h2>|<summary><h3>)(.*?)<", page)
    assert [x for x in headings if x in titles] == titles
    assert page.count('src="data:image/') == len(project.written("**/*.png"))


def test_status_counts_the_analyses_shards_and_a_second_run_does_nothing(project):
    lines = udeuq("status", "config.yaml", cwd=project.folder).stdout.splitlines()
    rows = {tuple(words[:2]): words[2:6] for words in map(str.split, lines[1:])}
    assert rows["decay", "calibration"] == ["2", "0", "0", "0"]
    assert rows["decay", "profile"] == ["3", "0", "0", "0"]
    assert not project.outdated()

"""The samplers in the report: each warning against a planted fault, and the methods compared."""

import json
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.manifold import trustworthiness
from synthetic_stores import (
    RATES,
    Page,
    decay,
    drawn,
    find_concerns,
    listed,
    read_summaries,
    sampled,
    save,
    starts_group,
)

import udeuq
from udeuq.analyses.embed.clouds import read_clouds
from udeuq.analyses.embed.embedding import embed, fuzzy_graph
from udeuq.evaluation.bands import band
from udeuq.evaluation.convergence import convergence
from udeuq.methods import presenters
from udeuq.methods.vi.figures import draw_elbo
from udeuq.pipeline.config import SHARED, ConfigFile
from udeuq.report.chapter import write_chapter
from udeuq.report.concerns.agreement import disagreements
from udeuq.report.presenter import Presenter
from udeuq.report.scatter import draw_pair, ranked_pairs
from udeuq.report.traces import draw_trace
from udeuq.report.write import write_report
from udeuq.results.records import Diagnosis

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")

METHODS = ["ensemble", "nuts", "tempering", "vi"]
ALL, LAST = np.s_[:], np.s_[:, -1]
RISING = np.linspace(-70, -60, 250)
NOISE = np.random.default_rng(0).normal(size=250)


def read(folder, method, groups):
    return read_summaries(save(folder, groups, method), [method])[0]


def titles(found):
    return {concern.title for concern in found}


def members():
    groups = decay(network=True)
    groups["posterior"]["c"] = ("chain", "draw"), [NOISE[:41]], {"role": "parameter"}
    return groups


@pytest.fixture(scope="module")
def healthy(tmp_path_factory):
    folder = save(tmp_path_factory.mktemp("results") / "decay", members())
    for seed, method in enumerate(METHODS[1:]):
        save(folder, sampled(method, seed=seed), method)
    return folder


@pytest.fixture(scope="module")
def fits(healthy):
    return dict(zip(METHODS, read_summaries(healthy, METHODS), strict=True))


# Each fault sets `variable[where] = value`. No title means that it is too mild to mention.
FAULTS = [
    ("nuts", "convergence/rhat", ALL, 1.01, None, ""),
    ("nuts", "convergence/rhat", 4, 1.02, "Chains disagree", "the learned term β (1.02)"),
    (
        "tempering", "convergence/rhat", np.s_[:7], [2, 3, 4, 1.5, 1.2, 1, 1.1], "Chains disagree",
        "x (4), c (3), k (2), the learned term β (1.2), the prediction x (1.1) and 1 more",
    ),
    ("nuts", "convergence/ess_bulk", 0, 400, None, ""),
    ("nuts", "convergence/ess_bulk", 0, 399.9, "Small effective size", "under 400 for k (399)"),
    ("tempering", "convergence/ess_tail", 0, 200, None, ""),
    ("tempering", "convergence/ess_tail", 0, 50, "Small effective size", "about 4 times"),
    ("nuts", "sample_stats/diverging", (1, 7), True, "Divergences", "1 of 2,000"),
    ("nuts", "sample_stats/reached_max_treedepth", np.s_[0, :100], True, None, ""),
    ("nuts", "sample_stats/reached_max_treedepth", 0, True, "Tree depth saturated", "500 of"),
    ("tempering", "tempering/round_trips", (1, -1), 0, "No round trips", "6 temperatures are en"),
    ("tempering", "tempering/log_evidence", LAST, [-60, -60.9], None, ""),
    ("tempering", "tempering/log_evidence", LAST, [-60, -62], "Evidence is unsettled", "−60, −62"),
    ("tempering", "tempering/log_evidence", (0, -1), -np.inf, "Evidence is unsettled", "−inf"),
    ("tempering", "tempering/failure_rate", np.s_[:, 0], 0.3, "Many failed solves", "zero likel"),
    ("tempering", "tempering/failure_rate", LAST, 0.06, "Many failed solves", "6% at the post"),
    ("vi", "vi/pareto_k", 1, 0.71, "Poor approximation", "vi.family"),
    ("vi", "vi/pareto_k", 1, np.nan, "Poor approximation", "Pareto k"),
    ("vi", "vi/elbo", 0, -62, "Restarts disagree", "vi.restarts"),
    ("vi", "vi/elbo", 0, -np.inf, "Restarts disagree", "−inf"),
    ("vi", "vi/elbo_trace", 1, RISING, "ELBO still rising", "2 higher"),
    ("vi", "vi/elbo_trace", (1, 170), -1e9, None, ""),
    ("vi", "vi/elbo_trace", 1, np.nan, None, ""),
    ("vi", "vi/failed_solves", 1, 60, "Many failed solves", "6% of the samples"),
    ("vi", "sample_stats/lp", np.s_[0, :6], -np.inf, "Many failed solves", "6 of 500 draws"),
]  # fmt: skip


@pytest.mark.parametrize(("method", "path", "where", "value", "title", "words"), FAULTS)
def test_each_fault_raises_its_own_warning(tmp_path, method, path, where, value, title, words):
    groups = sampled(method)
    del groups["learned_β"], groups["trajectories"], groups["truth"]
    group, name = path.split("/")
    groups[group][name].values[where] = value
    found = find_concerns(read(tmp_path, method, groups))
    assert [concern.title for concern in found] == [title] * bool(title)
    assert all(words in concern.text + concern.remedy for concern in found)


def test_remedies_name_settings_that_exist():
    sections = ConfigFile().model_dump(include=set(SHARED))
    root = Path(udeuq.__file__).parent
    files = ("report/concerns/*.py", "report/presenter.py", "methods/*/section.py")
    source = "".join(path.read_text("utf-8") for each in files for path in root.glob(each))
    named = set(re.findall(rf"(?<!\.)\b({'|'.join(sections)})\.(\w+)", source))
    assert len(named) > 10
    assert {(section, key) for section, key in named if key not in sections[section]} == set()


def test_without_round_trips_the_remedy_is_twice_the_barrier(fits):
    ladder = replace(fits["tempering"].record, round_trips=np.zeros((2, 3)))
    ladder = replace(ladder, barrier=np.array([[1, 1, 4.2], [1, 1, 4.9]]))
    (concern,) = find_concerns(replace(fits["tempering"], record=ladder))
    assert "tempering.temperatures from 6 to about 10" in concern.remedy


@pytest.mark.parametrize(("method", "setting"), [("nuts", "draws"), ("tempering", "rounds")])
def test_short_chains_are_not_judged_by_their_diagnostics(tmp_path, method, setting):
    groups = sampled(method, draws=16)
    groups["convergence"]["rhat"][:] = 1.3
    (concern,) = find_concerns(read(tmp_path, method, groups))
    assert concern.title == "Chains too short"
    assert f"{method}.{setting}" in concern.remedy


def test_a_chain_that_never_moved_is_found_without_diagnostics(tmp_path):
    groups = sampled("nuts")
    groups["convergence"]["rhat"][:] = np.nan
    for variable in (groups["posterior"].k, groups["posterior"].c, groups["sample_stats"].lp):
        variable[2] = variable[2, 0]
    (concern,) = find_concerns(read(tmp_path, "nuts", groups))
    assert concern.text.startswith("1 of 4 chains never moved")


def test_real_diagnostics_pass_mixing_chains_and_catch_the_others(fits):
    def judged(draws):
        diagnoses = [Diagnosis("k", "parameter", *convergence(draws))]
        return titles(find_concerns(replace(fits["nuts"], diagnoses=diagnoses)))

    draws = np.random.default_rng(1).normal(size=(20, 4, 500))
    assert judged(draws.transpose(1, 2, 0)) == set()
    assert "Chains disagree" in judged(draws[0] + [[0], [0], [0], [0.6]])
    assert "Small effective size" in judged(draws[0, :, :50].repeat(10, axis=1))


@pytest.mark.parametrize("noise", [0.05, 1, 20])
def test_a_level_elbo_is_not_rising_however_noisy(fits, noise):
    def rising(trace):
        restarts = replace(fits["vi"].record, elbo_trace=np.tile(trace, (3, 1)))
        return "ELBO still rising" in titles(find_concerns(replace(fits["vi"], record=restarts)))

    traces = np.random.default_rng(2).normal(0, noise, (50, 250))
    assert not any(map(rising, traces))
    assert all(map(rising, traces + max(noise, 1) * RISING))


def redrawn(fit, draws):
    k = replace(fit.scalars[0], draws=draws, band=band(draws), truth=np.nan)
    return replace(fit, scalars=[k], draws=draws.size)


@pytest.mark.parametrize(
    ("method", "size", "shift", "scale", "disagree"),
    [
        ("tempering", 1000, 0, 1, False),
        ("tempering", 30, 0, 1, False),
        ("tempering", 1000, 0.8, 1, True),
        ("vi", 4000, 0.1, 0.7, False),
        ("vi", 4000, 0, 0.25, True),
        ("ensemble", 100, 0.8, 0.1, False),
        ("ensemble", 100, 3, 0.5, True),
    ],
)
def test_methods_disagree_only_when_their_draws_do(fits, method, size, shift, scale, disagree):
    rng = np.random.default_rng(3)
    for _ in range(20):
        nuts = redrawn(fits["nuts"], rng.normal(size=2000))
        other = replace(redrawn(fits[method], rng.normal(shift, scale, size)), markov=False)
        found = disagreements([nuts, other], presenters(METHODS))
        assert ("Methods disagree" in titles(found)) == disagree


def test_an_ensemble_disagrees_if_part_of_it_is_in_another_mode(fits):
    rng = np.random.default_rng(4)
    nuts = redrawn(fits["nuts"], rng.normal(size=2000))
    for strays, disagree in ((0, False), (30, True)):
        members = redrawn(fits["ensemble"], rng.normal(-15.0 * (np.arange(200) < strays)))
        found = disagreements([members, nuts], presenters(METHODS))
        assert ("Methods disagree" in titles(found)) == disagree


def test_summary_has_the_diagnostics_of_chains_alone(healthy, monkeypatch):
    for name in ("draw_all", "draw_overview"):
        monkeypatch.setattr(f"udeuq.report.chapter.{name}", lambda *_: [])
    write_chapter(healthy, presenters(METHODS))
    summary = pd.read_csv(healthy / "summary.csv").set_index("method")[["ess", "rhat"]]
    assert_allclose(summary.loc[["nuts", "tempering"]], [[900, 1.002]] * 6)
    assert summary.loc[["ensemble", "vi"]].isna().all(axis=None)


def test_four_healthy_methods_are_compared_without_a_warning(healthy, monkeypatch):
    monkeypatch.setattr("udeuq.report.gallery._surfaces", lambda fit, named: [])
    write_chapter(healthy, presenters(METHODS))
    stems = "parameters pairs traces-nuts traces-tempering tempering elbo"
    assert listed(healthy)[-6:] == [f"{stem}.png" for stem in stems.split()]

    assert write_report(healthy.parent, [healthy / "figures"]) == []
    text = Page(healthy.parent).text
    assert "β learned term 1.002 900 800 1.002 900 800" in text
    assert "x prediction 1.002" in text
    assert "N expression" not in text
    # CPU time, gradients, effective size, and 900 of them in 150 seconds.
    assert "ensemble 2.5 min 4,100 – – nuts 2.5 min 4,000 900 6 " in text
    assert "Partial" not in text


def test_a_partial_run_is_marked_and_the_slow_engine_is_mentioned_once(tmp_path):
    shown = presenters(["ensemble", "vi"])
    notes = json.dumps(["Using the much slower diffrax engine, because of this."])
    for name, attrs in (("a", {"partial": "Built from <96> of 256 starts."}), ("b", {})):
        save(tmp_path / name, members(), notes=notes, **attrs)
        save(tmp_path / name, sampled("vi"), "vi", notes=notes)
        write_chapter(tmp_path / name, shown)
    partial, slow = write_report(tmp_path, [tmp_path / x / "figures" for x in "ab"])
    assert partial.startswith("a, ensemble: Built from <96> of 256 starts.")
    assert slow.startswith("a, ensemble, vi: Using the much slower")
    text = Page(tmp_path).text
    assert (
        "Partial uncertainty report The run is not finished. a, ensemble: Built from <96>" in text
    )
    assert "Partial result (ensemble). Built from" in text
    assert text.count("Note (ensemble, vi).") == 2


def test_pairs_are_ranked_by_correlation_and_share_their_axes(fits):
    k, c = fits["nuts"].parameters
    tied, fixed = replace(k, draws=np.exp(-k.draws)), replace(k, draws=np.ones(2000))
    assert ranked_pairs([replace(fits["nuts"], scalars=[fixed, k, c, tied])])[0] == (1, 3)
    across, up = ({m: fit.parameters[i] for m, fit in fits.items()} for i in (0, 1))
    first, second = (drawn(draw_pair, fits[method], across, up)[0] for method in ("ensemble", "vi"))
    assert first.axis() == second.axis()
    assert_array_equal(first.lines[0].get_xdata(), RATES)


def test_long_traces_are_thinned_and_failures_leave_gaps(fits):
    ax, _ = drawn(draw_trace, np.append(np.arange(9999.0), -np.inf)[None])
    x, y = ax.lines[0].get_data()
    assert (x.size, x[-1]) == (1000, 9999)
    assert_array_equal(y, [*x[:-1], np.nan])
    ax, _ = drawn(draw_elbo, fits["vi"].record, steps=5000, skipped=0.5)
    assert_array_equal(ax.lines[0].get_xdata()[[0, -1]], [2520, 5000])


def test_each_threshold_takes_its_own_members_and_the_sample_is_bounded(tmp_path):
    # Above the best, the cuts are 1.92, 3.00 with 2 free values, and 38.4 with 20 observations.
    starts = starts_group(6, rejected=[-20, *np.linspace(0, 9, 1000)], failures=[1])
    save(tmp_path, members() | {"starts": starts})
    for method in ("nuts", "vi"):
        save(tmp_path, sampled(method), method)
    clouds = read_clouds(tmp_path, ["ensemble", "nuts", "vi"])
    assert {c.rule: c.members for c in clouds} == {
        "pointwise": 2,
        "joint": 3,
        "mean": 7,
        "none": 1007,
    }
    assert_array_equal(clouds[1].points["ensemble"], [[0, 0], [1, 2], [2, 4]])
    assert {m: len(x) for m, x in clouds[3].points.items()} == {"ensemble": 400, "nuts": 400}
    assert read_clouds(tmp_path, ["ensemble", "vi"]) == read_clouds(tmp_path, ["nuts"]) == []


@pytest.mark.parametrize("points", [[[1.0]], [[3.0, 3.0]] * 50, [[0.0], [1e300], [0.0]]])
def test_few_distinct_points_are_projected_and_copies_stay_together(points):
    points = np.array(points)
    plane = embed(points, seed=1)
    assert plane.shape == (len(points), 2)
    assert np.isfinite(plane).all()
    assert_array_equal((plane == plane[0]).all(axis=1), (points == points[0]).all(axis=1))


def test_umap_repeats_itself_and_keeps_clusters_apart():
    points = np.random.default_rng(0).normal(size=(80, 6)) + 30 * (np.arange(80) % 2)[:, None]
    cases = [points, points, points[:, :1], points[:12]]
    first, again, line, smallest = (embed(case, seed=2**40) for case in cases)
    assert_array_equal(first, again)
    assert np.isfinite(smallest).all()
    for plane in (first, line):
        nearest = np.linalg.norm(plane[:, None] - plane, axis=-1).argsort(axis=1)[:, 1]
        assert_array_equal(nearest % 2, np.arange(80) % 2)


def test_umap_keeps_neighbours_as_well_as_the_reference_does():
    rng = np.random.default_rng(0)
    t = rng.uniform(1.5 * np.pi, 4.5 * np.pi, 600)
    roll = np.c_[t * np.cos(t), rng.uniform(0, 20, 600), t * np.sin(t)]
    blobs = rng.normal(size=(600, 20)) + 6 * rng.normal(size=(6, 20)).repeat(100, 0)
    # The scores of umap-learn 0.6.1 on these points, with the same settings and first layout.
    for points, reference in ((roll, 0.9964), (blobs, 0.9545)):
        lost = 1 - trustworthiness(points, embed(points, seed=1), n_neighbors=10)
        assert lost < 1.2 * (1 - reference)


def test_the_graph_is_the_fuzzy_union_of_memberships_that_sum_to_log2_of_the_neighbours():
    # On a ring every point has the same neighbours, so the union of w with itself is 1 - (1 - w)².
    angles = np.linspace(0, 2 * np.pi, 40, endpoint=False)
    # The ninth neighbour ties with the tenth. A twin ring, a little way off, makes the count odd.
    ring = np.c_[np.cos(angles), np.sin(angles), np.zeros(40)]
    graph = fuzzy_graph(np.r_[ring, ring + np.array([0, 0, 0.01])])
    assert_array_equal((graph > 0).sum(axis=1), 9)
    assert_allclose(graph.max(axis=1), 1)
    assert_allclose((1 - np.sqrt(1 - graph)).sum(axis=1), np.log2(10), rtol=1e-6)


LIGHT = """
import sys
from udeuq.methods import presenters
from udeuq.report.concerns import warnings_of
from udeuq.runtime.stores import open_store
for method, presenter in presenters(sys.argv[2:]).items():
    with open_store(f"{sys.argv[1]}/{method}.nc") as store:
        assert warnings_of(presenter.summarise(method, store), presenter) == []
assert "matplotlib" not in sys.modules
import udeuq.analyses.embed.section, udeuq.evaluation.convergence, udeuq.report.chapter
assert not {"umap", "numba", "jax", "arviz_stats", "scipy.stats"} & set(sys.modules)
"""


def test_warnings_need_no_matplotlib_and_figures_no_slow_import(healthy):
    subprocess.run([sys.executable, "-c", LIGHT, healthy, *METHODS], check=True)


@pytest.mark.parametrize("recorded", [True, False])
def test_a_new_sampler_gets_a_chapter_from_a_bare_presenter(tmp_path, recorded):
    groups, shown = sampled("nuts", chains=32, draws=50), {"novel": Presenter()}
    del groups["nuts"], groups["learned_β"]
    groups["convergence"]["rhat"][0] = 1.5
    groups["sample_stats"]["diverging"][0, 0] = True
    if not recorded:
        del groups["sample_stats"]
    write_chapter(save(tmp_path / "a", groups, "novel"), shown)
    lines = write_report(tmp_path, [tmp_path / "a/figures"])
    assert ["R-hat" in line for line in lines] == [True] + [False] * recorded
    assert not any("nuts" in line for line in lines)
    assert listed(tmp_path / "a")[-1] == "traces-novel.png"
    text = Page(tmp_path).text
    assert "1,600 draws in 32 chains" in text
    assert "k parameter ▲ 1.500 900 800" in text

"""A run of all four methods, and what each change to it makes run again."""

import shutil

import numpy as np
import pytest
from interruptions import METHODS, study, undisturbed
from plans import missing, plan
from runs import DECAY, LEVELS, NOISE, TABLE, TIMES, Project
from scipy import stats

from udeuq.pipeline.config import load_config
from udeuq.pipeline.plan import shards_by_kind


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    return undisturbed(tmp_path_factory)


@pytest.fixture
def copy(finished, tmp_path):
    return Project(shutil.copytree(finished.folder, tmp_path / "copy"))


@pytest.mark.parametrize("method", METHODS)
def test_arviz_summarises_every_method(finished, method):
    import arviz_stats as az

    summary = az.summary(finished.store(method=method), round_to="none")
    posterior = finished.store(method=method)["posterior"]
    assert list(summary.index) == ["k", "y0", "half_life"]
    np.testing.assert_allclose(summary["mean"], [posterior[x].mean() for x in summary.index])
    # The data were made with k = 0.4, and fix it to about 0.015.
    assert summary.loc["k", "mean"] == pytest.approx(0.4, abs=0.06)
    starts = finished.store()["starts"]
    limit = starts["nll"].min() + stats.chi2.ppf(0.95, 2) / 2
    members = int((starts["nll"] <= limit).sum())
    shapes = {"ensemble": (1, members), "nuts": (2, 20), "tempering": (1, 8), "vi": (1, 100)}
    assert posterior["k"].shape == shapes[method]


@pytest.mark.parametrize("method", METHODS)
def test_the_pointwise_log_likelihood_is_that_of_each_draw(finished, method):
    store = finished.store(method=method)
    k, y0 = (store["posterior"][name].values[..., None] for name in ("k", "y0"))
    exact = stats.norm.logpdf(LEVELS, y0 * np.exp(-k * TIMES), NOISE)
    np.testing.assert_allclose(store["log_likelihood"]["value"], exact, atol=1e-3)


def test_more_draws_continue_the_chain_and_touch_nothing_else(finished, copy):
    before = copy.written("decay/shards/*/*.npz")
    copy.configure(nuts={"chains": 1, "draws": 70})
    done = copy.run(
        *(x.relative_to(copy.folder) for x in missing(load_config(copy.config), "chain"))
    )
    assert "Resuming chain-0.draws-70 from 50%" in done.stderr
    after = copy.written("decay/shards/*/*.npz")
    (new,) = set(after) - set(before)
    assert before.items() < after.items()
    draws = np.load(new)["unconstrained_posterior/free"]
    earlier = finished.store(method="nuts")["unconstrained_posterior"]["free"][0]
    assert len(draws) == 70
    np.testing.assert_array_equal(draws[:20], earlier)


@pytest.mark.long
def test_more_rounds_and_another_threshold_make_one_chain_and_two_stores(copy):
    shards, stores = copy.written("decay/shards/*/*.npz"), copy.written("decay/*.nc")
    copy.configure(tempering={"rounds": 4}, ensemble={"threshold": "none"})
    copy.make_stores(*METHODS)
    made = copy.written("decay/shards/*/*.npz").items() - shards.items()
    assert [path.name for path, _ in made] == ["chain-0.rounds-4.npz"]
    made = copy.written("decay/*.nc").items() - stores.items()
    assert {path.stem for path, _ in made} == {"ensemble", "tempering"}


def units(project):
    shards = shards_by_kind(plan(load_config(project.config)))
    return {
        (name, method): [x.output for x in works]
        for name, own in shards.items()
        for method, works in own.items()
    }


OTHER = {("other", method) for method in METHODS}


@pytest.mark.parametrize(
    ("files", "sections", "redone"),
    [
        ({"other.yaml": DECAY.replace("0.05", "0.06")}, {}, OTHER),
        ({"other.csv": TABLE + "6,0.2\n"}, {}, OTHER),
        ({"other.yaml": DECAY + "# A comment.\n"}, {}, set()),
        ({}, {"seed": 2}, OTHER | {("decay", method) for method in METHODS}),
        ({}, {"nuts": {"warmup": 31}}, {("decay", "nuts"), ("other", "nuts")}),
        ({}, {"ensemble": {"threshold": "none"}, "predict": {"until": 9}}, set()),
    ],
)
def test_a_change_invalidates_what_it_affects_and_nothing_else(tmp_path, files, sections, redone):
    def write(files):
        for name, text in files.items():
            (tmp_path / name).write_text(text)

    project = study(tmp_path, METHODS, shard=16)
    write({"other.yaml": DECAY, "other.csv": TABLE})
    other = {"model": "other.yaml", "data": {"file": "other.csv"}, "methods": METHODS}
    project.configure(problems={"other": other})
    before = units(project)
    write(files)
    project.configure(**sections)
    after = units(project)
    assert {key for key in before if before[key] != after[key]} == redone
    assert not any(set(before[key]) & set(after[key]) for key in redone)


def test_a_result_copied_from_other_work_is_not_used(copy):
    first, second = units(copy)["decay", "nuts"]
    shutil.copyfile(first, second)
    done = copy.run("-n")
    assert f"{second.name} holds other work than its name says" in done.stderr
    assert second.read_bytes() == first.read_bytes()  # a dry run changes nothing
    assert f"output: {first.relative_to(copy.folder)}" not in done.stdout + done.stderr
    assert f"output: {second.relative_to(copy.folder)}" in done.stdout + done.stderr

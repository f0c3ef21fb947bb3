"""A run before its end: the order of its jobs, their prices, and the reports of what there is."""

import os
import re
from types import SimpleNamespace

import numpy as np
import pytest
from interruptions import PATIENCE, Gates
from plans import plan
from runs import write_project

from udeuq.errors import InputError, StoppedError
from udeuq.pipeline.check import describe
from udeuq.pipeline.config import load_config
from udeuq.pipeline.growing import grow_report
from udeuq.pipeline.job import execute
from udeuq.pipeline.partial import partial_jobs
from udeuq.pipeline.plan import make_plan, read_folders
from udeuq.pipeline.prices import PriceList
from udeuq.pipeline.priorities import cheapest_first
from udeuq.pipeline.provisional import finished_outputs, is_provisional
from udeuq.report.section import Section, write_section
from udeuq.runtime.files import write_text
from udeuq.runtime.mpi import World
from udeuq.runtime.placement import Placement
from udeuq.runtime.progress import Progress
from udeuq.runtime.signals import Signals
from udeuq.runtime.units import read_shard
from udeuq.runtime.work import Job

PROBLEM = {"model": "model.yaml", "data": {"file": "data.csv"}}
FREE = "unconstrained_posterior/free"


def planned(folder, **sections):
    config = load_config(write_project(folder, **sections).config)
    return config, read_folders(config), plan(config)


def test_a_cheap_problem_goes_before_a_dear_one_and_a_dear_analysis(tmp_path):
    problems = {
        "dear": PROBLEM | {"ensemble": {"starts": 4096}},
        "cheap": PROBLEM | {"calibration": {"replicates": 5000}},
    }
    _, folders, works = planned(tmp_path, problems=problems)
    priorities = cheapest_first(works, folders)
    order = sorted(works[:-1], key=lambda x: -priorities[x.output])
    stages = [(x.name, x.rule.name in ("replicates", "calibrate")) for x in order]
    assert list(dict.fromkeys(stages)) == [("cheap", False), ("dear", False), ("cheap", True)]


def test_every_job_is_priced_under_its_method_or_analysis(tmp_path):
    asked = {
        "methods": ["ensemble", "hmc"],
        "profile": {"parameters": ["k"]},
        "forecast": {"origins": [3, 4], "horizon": 1},
        "scenarios": {"faster": {"set": {"k": "2 * k"}}},
        "new_states": {"states": {"y": "uniform(1, 2)"}},
        "calibration": {"replicates": 10},
    }
    problems = {"a": PROBLEM | asked, "b": PROBLEM}
    compared = {"both": {"kind": "side_by_side", "problems": ["a", "b"]}}
    config, folders, works = planned(tmp_path, problems=problems, comparisons=compared)
    prices = PriceList(works, Placement())
    assert set(prices.items["a"]) == {"ensemble", "hmc", "results", "umap", *asked} - {"methods"}
    assert set(prices.items["both"]) == {"compare"}
    listed = [x for items in prices.items.values() for each in items.values() for x in each]
    assert prices.seconds([*listed, works[-1]]) == pytest.approx(prices.remaining())

    # Only chains are checked for correlated residuals.
    text = "\n".join(describe(config, folders, Placement()))
    first, second, comparison, total = text.split("\n\n")
    assert re.search(r"refit +about [\d.]+ core-hours", first) and "refit" not in second
    assert re.search(r"compare +1 job, 0 done; about", comparison) and "Second fits" in total


def test_calibrating_hmc_costs_in_proportion_to_the_replicates(tmp_path):
    def gradients(count):
        calibration = {"replicates": count, "replicates_per_shard": count}
        problem = PROBLEM | {"methods": ["hmc"], "calibration": calibration}
        *_, works = planned(tmp_path, problems={"decay": problem})
        return sum(x.cost.gradients for x in works if x.rule.name == "replicates")

    assert gradients(20) == 2 * gradients(10)


def test_a_partial_report_makes_again_what_the_run_deletes_under_it(tmp_path, monkeypatch):
    config, _, works = planned(tmp_path)
    for work in plan(config, "prepare", "shard"):
        pretend(work)
    store, done = config.results / "decay/ensemble.nc", []

    def action(job):
        done.append(job.work.rule.name)
        if done == ["predict", "figures"]:
            store.unlink()  # as Snakemake does when the run's own job starts
        for path in job.work.inputs:
            path.stat()
        pretend(job.work, stamped=False)

    monkeypatch.setattr("udeuq.pipeline.partial.action_of", lambda _: action)
    report_so_far(config)
    assert done == ["predict", "figures"] * 2 and is_provisional(works[-1].output)


def pretend(work, stamped=True):
    """Write what a run leaves of a work, without doing it."""
    for path in filter(None, (stamped and work.stamp, *work.outputs)):
        write_text(path, "")
    if work.output.name == "section.json":
        write_section(work.output.parent, Section("", [f"Words on {work.name}."]))


def test_the_report_grows_by_what_is_finished_and_is_never_taken_for_the_last(tmp_path):
    config, _, works = planned(tmp_path / "study", problems=dict.fromkeys("abc", PROBLEM))
    page = works[-1].output
    for work in works:
        pretend(work)
    assert page in finished_outputs(works)
    grow_report(works)
    assert not page.read_text()  # when all is finished, the page is left to its own job

    # The section of b is outdated, and c lacks a shard.
    next(x for x in works if x.name == "b" and x.rule.name == "predict").stamp.unlink()
    next(x for x in works if x.name == "c" and x.rule.name == "shard").output.unlink()
    grow_report(works)
    text = page.read_text()
    assert re.findall(r"Words on (\w)", text) == ["a"] and "Partial uncertainty report" in text

    for work in works[:-1]:
        pretend(work)
    page.touch()  # as a copy would
    assert set(finished_outputs(works)) == {x for work in works[:-1] for x in work.outputs}
    execute(Job(config, works[-1], World(), Signals()))
    assert page in finished_outputs(works) and "Partial" not in page.read_text()


class Impatient(Progress):
    """Stops a job's chains at the first news that matches."""

    def __init__(self, signals, pattern):
        super().__init__()
        self.signals, self.pattern, self.heard = signals, pattern, []

    def __call__(self, news):
        self.heard.append(news)
        self.signals.stop = bool(re.search(self.pattern, str(news)))


def stop_at(config, work, pattern):
    signals = Signals()
    with pytest.raises(StoppedError):
        execute(Job(config, work, World(), signals, progress := Impatient(signals, pattern)))
    return progress.heard


def report_so_far(config):
    folders = read_folders(config)
    for work in partial_jobs(make_plan(config, folders, Placement(), partial=True)):
        execute(Job(config, work, World(), Signals(), plan=plan(config)))


@pytest.fixture(scope="module")
def stopped(tmp_path_factory):
    """Chains that would pass R-hat, stopped before their last draws, and reported on."""
    problems = {"decay": PROBLEM | {"methods": ["hmc"]}}
    project = write_project(tmp_path_factory.mktemp("stopped"), problems=problems)
    project.configure(hmc={"warmup": 100, "draws": 5000, "max_leapfrogs": 8})
    config = load_config(project.config)
    prepare, chains = plan(config, "prepare", "chain")
    execute(Job(config, prepare, World(), Signals()))
    stop_at(config, chains, "warm-up, [1-9]")
    with pytest.raises(InputError, match="nothing for a partial report"):
        report_so_far(config)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("udeuq.runtime.driver.MOST_STEPS", 50)
        heard = stop_at(config, chains, "^1,... of")
    before = project.written("decay/shards/**/*")
    report_so_far(config)
    assert project.written("decay/shards/**/*") == before
    return SimpleNamespace(project=project, config=config, draws=heard[-1].split()[0])


def test_unfinished_chains_are_shown_and_are_never_exact(stopped):
    project, store = stopped.project, stopped.project.store(method="hmc")
    assert store["posterior"]["k"].shape == (16, int(stopped.draws.replace(",", "")))
    assert store["convergence"]["rhat"].max() < 1.01
    assert store["hmc"].attrs["stopped"] == "unfinished"
    assert set(project.table("answer")["status"]) == {"unconverged"}
    assert f"shown at {stopped.draws} draws" in (project.results / "report.html").read_text()


def test_a_run_makes_every_provisional_result_again(stopped):
    results = [x.output for x in plan(stopped.config, "predict", "figures", "report")]
    assert all(map(is_provisional, results))
    assert not list(stopped.project.results.glob(".settings/*@*"))  # the run's stamps are its own


@pytest.mark.long
@pytest.mark.parametrize(("method", "keys"), [("hmc", {"chains": 18}), ("nuts", {"chains": 2})])
def test_a_snapshot_holds_the_first_draws_of_the_finished_chains(tmp_path, method, keys):
    problems = {"decay": PROBLEM | {"methods": ["ensemble", method]}}
    sections = {method: keys | {"warmup": 40, "draws": 60}}
    project = write_project(tmp_path, problems=problems, **sections)
    config = load_config(project.config)
    *before, last = plan(config, "prepare", "shard", "chain")
    for work in before:
        execute(Job(config, work, World(), Signals()))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("udeuq.runtime.driver.MOST_STEPS", 1)
        stop_at(config, last, r"^57 of|^0\.97")
    report_so_far(config)
    shown = project.store(method=method)[FREE].values
    execute(Job(config, last, World(), Signals()))
    whole = [read_shard(x.output)[0][FREE].reshape(-1, 60, 2) for x in plan(config, "chain")]
    np.testing.assert_array_equal(shown, np.concatenate(whole)[:, :57])


@pytest.mark.long
def test_a_run_goes_on_undisturbed_beside_a_partial_report(tmp_path):
    slow = {"methods": ["ensemble", "hmc"], "hmc": {"warmup": 40, "draws": 60}}
    problems = {"slow": PROBLEM | slow | {"correlated_errors": "none"}, "quick": PROBLEM}
    project = write_project(tmp_path / "study", problems=problems)
    gates, page = Gates(tmp_path / "gates", gated="chains-"), project.results / "report.html"
    with gates.start("udeuq", "run", "config.yaml", "--cores", 1, cwd=project.folder) as driver:
        _, gate = gates.next_job(1, driver)
        assert "Partial uncertainty report" in page.read_text() and "quick" in page.read_text()
        final = project.written("quick/*.*") | project.written(".settings/*@*")
        assert "(unfinished)" in project.run("--partial").stdout
        assert final.items() <= project.written().items()
        assert set(project.table("answer", "slow")["status"]) == {"approximate"}
        assert "slow, hmc" in page.read_text()
        gates.release(gate)
        assert driver.wait(PATIENCE) == 0, driver.output.read_text()
    assert "Partial" not in page.read_text() and not project.outdated()
    assert project.table("answer", "slow")["source"][0] == "hmc"


def test_a_page_of_many_sections_rests_between_writings(tmp_path, monkeypatch):
    monkeypatch.setattr("udeuq.pipeline.growing.FEW_SECTIONS", 2)
    monkeypatch.setattr("udeuq.pipeline.growing.SECONDS_EACH", 1000)
    _, _, works = planned(tmp_path / "study", problems=dict.fromkeys("abc", PROBLEM))
    page, shown = works[-1].output, []
    for name, age in (("a", 0), ("b", 0), ("", 1001)):
        for work in (x for x in works[:-1] if name and x.name == name):
            pretend(work)
        if age:
            os.utime(page, (0, page.stat().st_mtime - age))
        grow_report(works)
        shown.append("".join(re.findall(r"Words on (\w)", page.read_text())))
    assert shown == ["a", "a", "ab"]

"""Studies that the two states of release 0.1.0 stored. `released/make_study.py` says how."""

import errno
import json
import os
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from interruptions import METHODS
from plans import plan
from runs import Project, execute

import udeuq
from udeuq import InputError
from udeuq.methods import presenters
from udeuq.pipeline import moving, versions
from udeuq.pipeline.config import load_config
from udeuq.pipeline.export import export_problem
from udeuq.pipeline.status import status_lines
from udeuq.report.chapter import write_chapter
from udeuq.report.write import write_report
from udeuq.runtime.placement import Placement
from udeuq.runtime.stores import open_store
from udeuq.runtime.units import locked

COMMITS = ("2616b3c", "7873797")
ASIDE = "udeuq@0.1.0"
USERS = ("notes.txt", "logs/mine.log", "decay/mine.csv", "copy/ensemble.nc")
OLD_PRIOR = 'weight_prior: "normal(0, sqrt(3))"'


def unpack(folder, commit="7873797"):
    with tarfile.open(Path(__file__).parent / f"released/{commit}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return Project(folder)


def contents(folder):
    """Return every file's bytes, but for the records and locks that a move adds."""
    files = (x for x in folder.rglob("*") if x.is_file() and x.name != versions.RECORD)
    return {str(x.relative_to(folder)): x.read_bytes() for x in files if x.suffix != ".lock"}


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def move(project):
    config = load_config(project.config)
    return moving.move_aside(config, plan(config))


def test_a_rerun_moves_the_study_aside_whole_and_fits_afresh(tmp_path):
    project = unpack(tmp_path)
    stored = contents(project.results)
    for name in USERS:
        (project.results / name).parent.mkdir(exist_ok=True)
        (project.results / name).write_text("mine")
    # What has left the config is still part of the old study.
    lines = project.config.read_text().splitlines(keepends=True)
    dropped = ("  decay:", "  stated:", "  smooth:", "comparisons:", "  both:")
    project.config.write_text("".join(x for x in lines if not x.startswith(dropped)))
    before = project.written()

    partial = project.run("--partial", check=False)
    assert partial.returncode == 2
    assert "results of udeuq 0.1.0" in partial.stderr
    # A regression's shards keep their names, and are redone all the same.
    assert any(x.startswith("table/shards/forest") for x in project.outdated())
    assert project.written() == before

    done = execute("snakemake", "--cores", 1, cwd=tmp_path)  # with the release's own Snakefile
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"Moved the results of udeuq 0.1.0 to results/{ASIDE}." in done.stderr
    assert contents(project.results / ASIDE) == stored
    assert all((project.results / name).read_text() == "mine" for name in USERS)
    assert json.loads(project.store("dosed").attrs["versions"])["udeuq"] != "0.1.0"
    assert (project.results / "table/models/forest.npz").exists()
    assert not project.outdated()
    assert not move(project)


@pytest.mark.parametrize("commit", COMMITS)
def test_a_move_that_is_interrupted_is_finished_by_the_next_run(tmp_path, monkeypatch, commit):
    project, rename = unpack(tmp_path, commit), Path.rename
    stored, config = contents(project.results), load_config(project.config)
    works, budget = plan(config), []

    def once(source, target):
        if not budget:
            raise KeyboardInterrupt
        budget.clear()
        return rename(source, target)

    monkeypatch.setattr(Path, "rename", once)
    for interruptions in range(200):
        budget.append(1)
        try:
            said = moving.move_aside(config, works)
            break
        except KeyboardInterrupt:
            assert len(contents(project.results)) == len(stored), interruptions
    assert interruptions > 10
    assert len(said) == 1
    assert not (project.results / "decay").exists()
    assert contents(project.results) == {f"{ASIDE}/{k}": x for k, x in stored.items()}


def test_results_on_another_disk_are_moved_and_an_earlier_move_stays(tmp_path, monkeypatch):
    project, rename = unpack(tmp_path), Path.rename
    stored = contents(project.results)
    move(project)
    unpack(tmp_path)

    def across(source, target):
        if source.parent.name == "decay":
            raise OSError(errno.EXDEV, os.strerror(errno.EXDEV))
        return rename(source, target)

    monkeypatch.setattr(Path, "rename", across)
    assert f"{ASIDE}-2" in move(project)[0]
    assert contents(project.results / ASIDE) == contents(project.results / f"{ASIDE}-2") == stored


def test_nothing_moves_while_a_job_writes_it_or_the_config_reads_it(tmp_path):
    project = unpack(tmp_path)
    stored = contents(project.results)
    shard = next(project.results.glob("decay/shards/*/*.npz"))
    with locked(shard), pytest.raises(InputError, match="still writing"):
        move(project)
    assert contents(project.results) == stored
    (project.results / "decay/figures/mine.yaml").write_text((tmp_path / "dosed.yaml").read_text())
    edit(project.config, "dosed.yaml", "results/decay/figures/mine.yaml")
    with pytest.raises(InputError, match=r"mine.yaml.*Copy that file out"):
        move(project)
    assert stored.keys() < contents(project.results).keys()


@pytest.mark.parametrize(
    ("release", "raised", "moves"),
    [("{}.{}.9", 0, False), ("{}.9{}.0", 0, True), ("{}.{}.0", 1, True)],
)
def test_another_series_or_algorithm_is_another_version(tmp_path, release, raised, moves):
    project, own = unpack(tmp_path, COMMITS[0]), versions.this_version()
    other = versions.Version(
        release.format(*own.udeuq.split(".")), [x + raised for x in own.algorithms]
    )
    for folder in (project.results, project.results / "decay"):
        versions.write_record(project.results, folder, other)
    assert bool(move(project)) == (project.results / f"udeuq@{other.udeuq}").exists() == moves


def test_status_counts_none_of_the_old_work_and_says_why(tmp_path):
    lines = list(status_lines(load_config(unpack(tmp_path).config), Placement(local_cores=1)))
    assert {x.split()[2] for x in lines[1:-1]} == {"0"}
    assert "results of udeuq 0.1.0 (both, decay, dosed, smooth, stated, table)" in lines[-1]


def predicts_what_it_did(project, name):
    stored = project.store(name)["trajectories"].isel(chain=0)
    path, problem = project.results / name / "ensemble.nc", udeuq.load(project.config, name)
    found = udeuq.predict(problem, path, stored["time"].values).sel(draw=stored["draw"].values)
    for quantity, was in stored.data_vars.items():
        np.testing.assert_allclose(found[quantity], was, rtol=1e-4)


@pytest.mark.parametrize(
    ("commit", "name", "step", "upgrade"),
    [
        ("2616b3c", "decay", OLD_PRIOR, ("hidden:", f"{OLD_PRIOR}, hidden:")),
        ("7873797", "decay", OLD_PRIOR, ("hidden:", f"{OLD_PRIOR}, hidden:")),
        ("7873797", "dosed", "interpolation: linear", ("{}", "{interpolation: linear}")),
        ("7873797", "stated", "fit again", None),
        ("7873797", "smooth", "fit again", None),
    ],
    ids=["first network", "network", "input", "stated network", "function"],
)
def test_an_old_fit_predicts_what_it_did_or_names_the_step(tmp_path, commit, name, step, upgrade):
    project, refusal = unpack(tmp_path, commit), step
    try:
        predicts_what_it_did(project, name)
    except InputError as failure:
        refusal = str(failure)
    assert step in refusal
    if upgrade:
        edit(tmp_path / load_config(project.config).problems[name].model, *upgrade)
        predicts_what_it_did(project, name)


def test_an_old_fit_serves_a_new_experiment_and_an_export(tmp_path):
    pytest.importorskip("petab", reason="needs the extra udeuq[petab]")
    project = unpack(tmp_path)
    with pytest.raises(InputError, match=r"0.1.0 stored it.*interpolation"):
        export_problem(load_config(project.config), "dosed", tmp_path / "out")
    edit(tmp_path / "model.yaml", "hidden:", f"{OLD_PRIOR}, hidden:")
    said = export_problem(load_config(project.config), "decay", tmp_path / "out")
    store = project.store()
    best = store["log_likelihood"]["value"].sum("observation").max().item()
    assert float(said.split()[-1].rstrip(".")) == pytest.approx(best, abs=1e-3)
    wanted = udeuq.predict(udeuq.load(project.config, "decay"), store, [2], {"y": 1})
    edit(tmp_path / "model.yaml", "y: y0", "y: 1 + 0 * y0")
    found = udeuq.predict(udeuq.load(project.config, "decay"), store, [2])
    np.testing.assert_allclose(found["y"], wanted["y"], rtol=1e-5)
    edit(tmp_path / "model.yaml", "[0, 1]", "[0, 2]")
    with pytest.raises(InputError, match="give rate other values"):
        udeuq.predict(udeuq.load(project.config, "decay"), store, [2])


@pytest.mark.parametrize("commit", COMMITS)
def test_every_store_opens_whole(tmp_path, commit):
    paths = list(unpack(tmp_path, commit).results.glob("*/*.nc"))
    assert len(paths) >= 4
    for path in paths:
        with open_store(path) as store:
            assert store.load().attrs["format_version"] == 1


def test_old_stores_give_todays_report_and_the_releases_tables(tmp_path):
    project = unpack(tmp_path, COMMITS[0])
    tables = {x: project.table(x) for x in ("summary", "bands", "metrics", "data")}
    folder = project.results / "decay"
    for name in tables:
        (folder / f"{name}.csv").unlink()
    write_chapter(folder, presenters(METHODS))
    write_report(project.results, [folder / "figures"])
    for name, table in tables.items():
        pd.testing.assert_frame_equal(project.table(name), table)
    figures = {x.name for x in folder.glob("figures/*.png")}
    released = {x["file"] for x in json.loads((folder / "figures/index.json").read_text())}
    assert figures == released | {x for x in figures if x.startswith("answer-")}
    assert (project.results / "report.html").read_text("utf-8").count("<img") == len(figures)

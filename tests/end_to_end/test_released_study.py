"""A study that release 0.1.0 made and ran. `released/make_study.py` says how."""

import json
import tarfile
from pathlib import Path

import pandas as pd
import pytest
import xarray as xr
from interruptions import METHODS
from runs import Project, execute

from udeuq.methods import presenters
from udeuq.report.chapter import write_chapter
from udeuq.report.write import write_report

ARCHIVE = Path(__file__).parent / "released/study.tar.xz"
# The other groups are solved for again, and may differ in their last digits on another processor.
COPIED = {"unconstrained_posterior", "sample_stats", "starts", "observed_data"}


def unpack(folder):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(folder, filter="data")
    return Project(folder)


def fits(project):
    return project.written("*/shards/*/*.npz")


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    project = unpack(tmp_path_factory.mktemp("released"))
    return {method: project.store(method=method) for method in METHODS}


@pytest.mark.parametrize(
    "command",
    [pytest.param(("udeuq", "run", "config.yaml"), marks=pytest.mark.long), ("snakemake",)],
    ids=" ".join,
)
def test_it_runs_again_without_refitting_and_gives_the_same_draws(released, tmp_path, command):
    project = unpack(tmp_path)
    assert "rules/calibration.smk" in (tmp_path / "Snakefile").read_text()
    before = fits(project)
    assert len(before) == 2 + 2 + 1 + 1
    done = execute(*command, "--cores", 1, cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    assert fits(project) == before
    for method, old in released.items():
        new = project.store(method=method)
        added = {"log_likelihood", "posterior_predictive", "term_prior_rate"}
        assert set(new.children) == {*old.children, *added}
        assert "solver_doubt" not in new.attrs
        if "starts" in old.children:  # a new status may follow the released ones, and no more
            was, now = (x["starts"]["status"].attrs for x in (old, new))
            assert now["flag_meanings"].startswith(was["flag_meanings"])
            now["flag_values"] = now["flag_values"][: len(was["flag_values"])]
            now["flag_meanings"] = was["flag_meanings"]
        for group, node in old.children.items():
            if group in COPIED:
                xr.testing.assert_identical(new[group].dataset, node.dataset)
            else:
                xr.testing.assert_allclose(new[group].dataset, node.dataset, rtol=1e-4, atol=1e-7)
    assert set(project.table("summary")["method"]) == set(METHODS)
    assert "Where the methods went" in (project.results / "report.html").read_text("utf-8")
    assert not project.outdated()


def test_its_stores_give_todays_report_and_the_releases_tables(tmp_path):
    project = unpack(tmp_path)
    tables = {x: project.table(x) for x in ("summary", "bands", "metrics", "data")}
    folder = project.results / "decay"
    for name in tables:
        (folder / f"{name}.csv").unlink()
    write_chapter(folder, presenters(METHODS))
    write_report(project.results, [folder / "figures"])
    for name, table in tables.items():
        pd.testing.assert_frame_equal(project.table(name), table)
    figures = {x.name for x in folder.glob("figures/*.png")}
    assert figures == {x["file"] for x in json.loads((folder / "figures/index.json").read_text())}
    assert (project.results / "report.html").read_text("utf-8").count("<img") == len(figures)

"""One run on a real two-node SLURM, in which each job meets another failure."""

import errno
import os
import re
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import psutil
import pytest
from interruptions import PATIENCE, Gates, assert_same_bits, study, text, undisturbed, wait_for
from ruamel.yaml import YAML
from runs import udeuq

from udeuq.pipeline.init import init_folder

SCRIPT = Path(__file__).parents[1] / "support/local-slurm.sh"
SNAKEMAKE = ("snakemake", "--profile", "slurm")
MOCKS = {
    # Inside a job, sinfo tells of larger nodes than the driver heard of.
    "sinfo": '[ -n "$SLURM_JOB_ID" ] && echo "all* 2 24 96" || exec "${0%/*}/bin/sinfo" "$@"',
    "sacctmgr": "echo 2024-15",  # there is no accounting database
}
SITE = {
    "nodes_per_job: 1": "nodes_per_job: 2",
    "# slurm_account: my_project": "slurm_account: 2024-15",
    "# slurm_partition: compute": "slurm_partition: all",
}
CALIBRATION = {"replicates": 2, "methods": ["ensemble"]}
REGRESSION = {
    "data": {"file": "rows.csv", "target": "y", "time": "t", "features": ["u"], "folds": 1},
    "models": ["forest"],
    "forest": {"trees": 5},
    "repetitions": 1,
    "injections": {"inference": False, "training": False},
}


def why_no_cluster():
    for program in ("slurmctld", "slurmd", "sbatch", "munged", "ip"):
        if not shutil.which(program, path="/usr/sbin:/usr/bin:/sbin:/bin"):
            return f"needs {program} (Debian: slurmctld slurmd slurm-client munge iproute2)"
    if os.geteuid():
        return "needs root, to start SLURM"
    if subprocess.run(["unshare", "--net", "true"], check=False).returncode:
        return "needs the right to make a network namespace, to start SLURM"
    return ""


@pytest.fixture(scope="module")
def cluster():
    """Its environment. A node has one core, so jobs that fill both nodes run one at a time."""
    if reason := why_no_cluster():
        (pytest.fail if os.environ.get("UDEUQ_REQUIRE_SLURM") else pytest.skip)(reason)
    with tempfile.TemporaryDirectory(dir="/tmp") as name:  # short, since it holds sockets
        state = Path(name)
        state.chmod(0o755)
        subprocess.run([SCRIPT, "start", state], env=os.environ | {"NODE_CORES": "1"}, check=True)
        try:
            for program, script in MOCKS.items():
                (state / program).write_text(f"#!/bin/sh\n{script}\n")
                (state / program).chmod(0o755)
            path = f"{state}:{state / 'bin'}:{os.environ['PATH']}"
            yield os.environ | {"PATH": path, "SLURM_CONF": str(state / "slurm.conf")}
        finally:
            subprocess.run([SCRIPT, "stop", state], check=True)


@contextmanager
def small_disk(folder):
    folder.mkdir(parents=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", folder], check=True)
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def fill(path):
    with pytest.raises(OSError, match=os.strerror(errno.ENOSPC)):
        path.write_bytes(bytes(2**25))


@pytest.fixture(scope="module")
def run(cluster, tmp_path_factory):
    folder = tmp_path_factory.mktemp("slurm")
    init_folder(folder / "study")
    (folder / "study/config.yaml").unlink()
    project = study(folder / "study", ["ensemble", "tempering"], shard=24)
    problem = YAML().load(project.config)["problems"]["decay"] | {"calibration": CALIBRATION}
    project.configure(problems={"decay": problem}, regressions={"line": REGRESSION})
    u, noise = np.random.default_rng(0).normal(size=(2, 200))
    rows = pd.DataFrame({"t": range(200), "u": u, "y": u + 0.1 * noise})
    rows.to_csv(project.folder / "rows.csv", index=False)
    profile = project.folder / "profiles/slurm/config.yaml"
    for old, new in SITE.items():
        profile.write_text(profile.read_text().replace(old, new))
    with small_disk(project.results / "decay/shards"):
        yield disturb(project, Gates(folder / "gates", "starts|chain|replicates", cluster))


def disturb(project, gates):
    """Run to the report, and return what was seen on the way."""
    seen, shards = SimpleNamespace(project=project), project.results / "decay/shards"

    def slurm(*command):
        return subprocess.check_output(command, env=gates.environment, text=True).strip()

    def next_job():
        name, ranks = gates.next_job(2, driver)
        (path,) = project.results.glob(f"decay/logs/*/{name}.log")
        number = re.search(r"SLURM job (\d+)", path.read_text())[1]
        minutes, memory = slurm("squeue", "-h", "-j", number, "-o", "%l %m").split()
        request = int(minutes.split(":")[0]), int(memory.rstrip("M"))
        job = SimpleNamespace(name=name, gates=ranks, id=number, log=path.read_text(), path=path)
        job.request = request
        job.cpus = [psutil.Process(pid).environ()["SLURM_CPUS_PER_TASK"] for pid in ranks]
        seen.jobs.append(job)
        return job

    def saved(job):
        """Each rank has a whole checkpoint. One that is being written starts with a dot."""
        first, last = map(int, job.name.split("-")[1:])
        whole = shards.glob("ensemble-*/.work/starts-*.checkpoint")
        starts = [int(x.name.split("-")[1]) for x in whole]
        return sum(first <= x <= last for x in starts) == 2

    def preempt(job):
        assert not saved(job)
        slurm("sbatch", "--partition=urgent", "--nodes=2", "--output=/dev/null", "--wrap=true")

    def kill_a_rank(job):
        assert not saved(job)
        slurm("scancel", "--signal=USR1", job.id)
        wait_for(lambda: saved(job), driver)
        os.kill(max(job.gates), signal.SIGKILL)

    def fill_the_disk(job):
        fill(shards / "ballast")
        gates.release(job.gates)
        wait_for(lambda: slurm("squeue", "-h", "-j", job.id, "-t", "FAILED"), driver)
        (shards / "ballast").unlink()

    def leave(job):
        gates.release(job.gates)

    # What each attempt meets, for the first and second shard to start.
    scripts = [[preempt, leave], [kill_a_rank, fill_the_disk, leave]]
    seen.jobs, left = [], {}
    with gates.start(*SNAKEMAKE, "results/decay/tempering.nc", cwd=project.folder) as driver:
        while (job := next_job()).name.startswith("starts"):
            if job.name not in left:
                left[job.name] = scripts.pop(0)
            left[job.name].pop(0)(job)
        seen.shards = project.written("decay/shards/ensemble-*/*.npz")
        driver.kill()
    assert not scripts
    assert not any(left.values())
    with gates.start(*SNAKEMAKE, cwd=project.folder) as driver:
        wait_for(lambda: slurm("squeue", "-h", "-o", "%k").count("rule_chain") == 2, driver)
        wait_for(lambda: any(project.results.glob("decay/logs/calibration-*/*.json")), driver)
        seen.status = udeuq("status", "config.yaml", cwd=project.folder, env=gates.environment)
        leave(job)
        # Under proctrack/cgroup only a step's own task is signalled. A signal also opens the gate.
        _, (pid,) = gates.next_job(1, driver)
        task = psutil.Process(pid).parent()
        assert task.parent().name() == "slurmstepd"
        task.send_signal(signal.SIGUSR1)
        assert driver.wait(PATIENCE) == 0, driver.output.read_text()
    seen.chain_log = job.path.read_text()
    seen.submitted = slurm("squeue", "-h", "-t", "all", "-o", "%a %P %T %k")
    seen.attempts = [[x for x in seen.jobs if x.name == name] for name in left]
    return seen


def said(run, job):
    (path,) = run.project.folder.glob(f".snakemake/slurm_logs/**/{job.id}.log")
    return text(path)


@pytest.mark.parametrize("method", ["ensemble", "tempering"])
@pytest.mark.long
def test_the_bits_are_those_of_an_undisturbed_local_run(run, tmp_path_factory, method):
    assert_same_bits(run.project, undisturbed(tmp_path_factory), method)


def test_the_run_reaches_a_whole_report(run):
    assert "<h1>Uncertainty report</h1>" in (run.project.results / "report.html").read_text()
    assert set(run.project.table("summary")["method"]) == {"ensemble", "tempering"}


def test_shards_and_chain_span_both_nodes_with_the_ranks_that_the_driver_chose(run):
    assert run.jobs[-1].name == "chain-0.rounds-3"
    for job in run.jobs:
        ranks = re.findall(r"Rank (\d) of (\d+) is process \d+ on (\w+)", job.log)
        assert sorted(ranks) == [("0", "2", "n1"), ("1", "2", "n2")]


def test_each_rank_has_both_threads_of_a_core(run):
    assert all(job.cpus == ["2", "2"] for job in run.jobs)


def test_the_account_and_the_partition_arrive_as_written(run):
    jobs = [line for line in run.submitted.splitlines() if "rule_" in line]
    assert {tuple(line.split()[:2]) for line in jobs} == {("2024-15", "all")}


def test_calibration_and_regression_run_as_jobs(run):
    for rule in ("replicates", "calibrate", "regression_fit", "regression_score"):
        assert f"COMPLETED rule_{rule}_" in run.submitted
    assert "ensemble" in set(run.project.table("calibration/coverage")["method"])
    metrics = run.project.table("metrics", "line").set_index("metric")["mean"]
    assert metrics["rmse"] < 0.5  # half of what no model would leave


def test_a_preempted_job_saves_and_is_submitted_again_as_it_was(run):
    preempted, again = run.attempts[0]
    assert run.submitted.count("PREEMPTED rule_shard") == 1
    assert "Failed: stopped by a signal" in said(run, preempted)
    assert "Resuming" not in preempted.log
    assert again.log.count("Resuming") == 2
    assert again.request == preempted.request


def test_a_killed_rank_ends_its_job_and_the_retry_resumes(run):
    killed, retry, _ = run.attempts[1]
    assert "Failed: a rank was killed" in said(run, killed)
    assert retry.log.count("Resuming") == 2


def test_a_full_disk_is_named_and_the_retry_resumes(run):
    _, full, retry = run.attempts[1]
    assert "Failed: a write failed (No space left on device)" in said(run, full)
    assert retry.log.count("Resuming") == 2


def test_each_retry_asks_for_more_time_and_memory(run):
    for requests in zip(*(job.request for job in run.attempts[1]), strict=True):
        assert requests[0] < requests[1] < requests[2]


def test_a_restarted_driver_repeats_no_work(run):
    assert len(run.shards) == 2
    assert run.project.written("decay/shards/ensemble-*/*.npz") == run.shards
    assert run.submitted.count("rule_shard") == 2 + 3
    assert "Restored chain-0.rounds-3.npz" in run.chain_log


def test_status_sees_the_running_chain_and_the_queued_replicates(run):
    header, *rows = (line.split()[1:7] for line in run.status.stdout.splitlines())
    assert header == ["method", "done", "running", "failed", "missing", "queued"]
    assert [" ".join(row) for row in rows[:3]] == [
        "ensemble 2 0 0 0 0",
        "tempering 0 1 0 0 0",
        "calibration 0 0 0 0 1",
    ]

"""Which of an ensemble's shards `auto` plans for a GPU."""

import pytest
from problems import DECAY, NAME, write_problem

from udeuq.methods import METHODS, ensemble
from udeuq.pipeline.config import load_config
from udeuq.problem.layout import problem_layout
from udeuq.runtime.placement import Placement

LEARNED = DECAY.replace("-k * y", "-k * y + f") + "networks:\n  f: {inputs: [t], hidden: [4]}\n"
LAPTOP, CLUSTER = Placement(local_cores=4), Placement(ranks=4, gpu="gpu:1")


@pytest.fixture
def plan(tmp_path, monkeypatch):
    monkeypatch.setattr(ensemble, "gpu_in_sight", lambda: True)

    def sizes(placement=LAPTOP, model=LEARNED, engine="auto", fast=True, **keys):
        """Of the shards for a GPU, and of the largest other one."""
        monkeypatch.setattr(ensemble, "fast_gpu_here", lambda: fast)
        sections = {"ensemble": {"starts": 10_000} | keys, "solver": {"engine": engine}}
        layout = problem_layout(load_config(write_problem(tmp_path, model, **sections)), NAME)
        sizes.works = works = METHODS["ensemble"].work(layout, placement, [])
        others = [x.pieces for x in works if not x.cost.gpu]
        return [x.pieces for x in works if x.cost.gpu], max(others, default=0)

    return sizes


def test_a_large_ensemble_takes_the_gpu(plan):
    assert plan() == plan(CLUSTER) == ([10_000], 0)
    assert plan(starts=17_000) == ([16_384, 616], 0)  # one core would be slower still
    assert plan(starts=16_400) == ([16_384], 16)
    assert plan(engine="cuda", starts=16, fast=False) == ([16], 0)


@pytest.mark.parametrize(
    "change",
    [
        {"starts": 1024},
        {"starts_per_shard": 256},
        {"engine": "native"},
        {"fast": False},
        {"engine": "cuda", "recipe": "second_order"},
        {"placement": Placement(local_cores=64), "starts": 16_384, "adam": {"steps": 10**5}},
        {"placement": Placement()},
        {"model": DECAY},
        {"model": LEARNED.replace("[4]", "[16, 16]")},
        {"model": LEARNED.replace("-k * y", "where(y > 1, -1, -k * y)")},
    ],
)
def test_other_work_is_planned_as_without_one(plan, change):
    assert plan(**change) == ([], 256)


def test_a_few_more_starts_stay_on_the_cpu(plan):
    plan()
    plan.works[0].output.parent.mkdir(parents=True)
    plan.works[0].output.touch()
    assert plan(starts=11_000) == ([10_000], 256)

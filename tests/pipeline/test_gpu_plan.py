"""Which of an ensemble's shards are planned for a GPU."""

import pytest
from problems import NAME, write_problem

from udeuq.methods import METHODS
from udeuq.pipeline.config import load_config
from udeuq.problem.layout import problem_layout
from udeuq.runtime.placement import Placement


@pytest.mark.parametrize("placement", [Placement(local_cores=4), Placement(gpu="gpu:1")])
@pytest.mark.parametrize(
    ("engine", "recipe", "expected"),
    [
        ("cuda", "fast", {(16_384, True), (1024, True)}),
        ("cuda", "second_order", {(256, False)}),
        ("auto", "fast", {(256, False)}),
    ],
)
def test_only_first_order_fits_under_cuda_take_one(tmp_path, placement, engine, recipe, expected):
    sections = {"ensemble": {"starts": 17_408, "recipe": recipe}, "solver": {"engine": engine}}
    layout = problem_layout(load_config(write_problem(tmp_path, **sections)), NAME)
    works = METHODS["ensemble"].work(layout, placement, [])
    assert {(x.pieces, x.cost.gpu) for x in works} == expected

"""What `udeuq check` says of work that may turn out to be needed."""

import pytest
from runs import write_project

from udeuq.pipeline.config import load_config
from udeuq.pipeline.plan import make_plan, read_folders
from udeuq.pipeline.prices import PriceList
from udeuq.runtime.placement import Placement


@pytest.mark.parametrize(
    ("keys", "times"),
    [({"starts": 64}, 3), ({"starts": 64, "max_starts": 96}, 0.5), ({"starts": 8}, 0)],
)
def test_added_starts_are_priced_up_to_their_limit(tmp_path, keys, times):
    config = load_config(write_project(tmp_path, ensemble=keys).config)
    folders = read_folders(config)
    ((name, folder),) = folders.items()
    prices = PriceList(make_plan(config, folders, Placement()), Placement())
    prices.gradient_seconds[name] = 10.0  # so that starting the jobs is next to nothing
    fitting = prices.seconds(prices.items[name]["ensemble"])
    assert prices.added_starts(folder) == pytest.approx(times * fitting, rel=0.01)

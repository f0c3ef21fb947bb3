"""The recipe `auto`, and the starts that an ensemble adds."""

import numpy as np
import pytest
from problems import load

import udeuq
from udeuq.methods.ensemble.recipe import candidates, choose_recipe
from udeuq.methods.ensemble.settings import FEWEST_MEMBERS, MAX_ENTRIES, Ensemble

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

STUCK, FAILED = 100, np.inf


@pytest.mark.parametrize(
    ("second_order", "fast", "chosen", "starts"),
    [
        ([0] * 9 + [STUCK] * 7, None, "second_order", 16),
        ([0] + [FAILED] * 15, [1] * 12 + [STUCK] * 4, "fast", 16),
        ([0] * 8 + [STUCK] * 8, [STUCK] * 16, "second_order", 16),
        ([0] * 8 + [STUCK] * 8, [-STUCK] * 8 + [0] * 8, "fast", 16),
        ([0] * 8 + [STUCK] * 8, [0] * 3 + [STUCK] * 13, "second_order", 32),
        ([0] * 6 + [STUCK] * 10, [0] * 5 + [STUCK] * 11, "fast", 64),  # for a quarter of the work
        ([FAILED] * 16, [FAILED] * 16, "second_order", 16),
    ],
)
def test_the_trial_goes_on_only_while_it_is_unclear(second_order, fast, chosen, starts):
    def trial(recipe, _):
        nll = fast if recipe == "fast" else second_order
        assert nll, "this one need not have been compiled"
        others = {"degrees": np.full(16, 3), "free": np.zeros((16, 3)), "gradients": np.ones(16)}
        return {"nll": np.array(nll, float)} | others

    recipe, fits = choose_recipe(["second_order", "fast"], trial, 4)
    assert (recipe, len(fits["nll"])) == (chosen, starts)


def test_a_stated_recipe_or_optimiser_is_not_put_on_trial(tmp_path):
    system = load(tmp_path)._system

    def tried(observations=4, **keys):
        return candidates(Ensemble.model_validate(keys), system, observations)

    assert tried() == tried(recipe="auto", adam={"steps": 5}) == ["second_order", "fast"]
    assert tried(recipe="fast") == tried(adam={"steps": 5}) == tried(MAX_ENTRIES + 1) == ["fast"]
    assert tried(scheme="multistart") == ["published"]
    assert Ensemble().identity() != Ensemble(recipe="fast").identity()


def test_added_starts_are_those_of_a_longer_run_however_it_is_cut(tmp_path):
    problem, keys = load(tmp_path), {"threshold": 0.3, "check": False, "progress": False}
    grown = udeuq.fit(problem, "ensemble", starts=20, **keys)["starts"]
    assert (grown.attrs["added"], grown.attrs["recipe"]) == (
        grown.sizes["start"] - 20,
        "second_order",
    )
    assert grown["kept"].sum() >= FEWEST_MEMBERS > grown["kept"][: grown.sizes["start"] // 2].sum()
    keys |= {"starts": grown.sizes["start"], "starts_per_shard": 11}
    whole = udeuq.fit(load(tmp_path), "ensemble", recipe="auto", **keys)["starts"]
    assert "added" not in whole.attrs
    assert np.array_equal(whole["free"], grown["free"])


def test_a_search_for_one_optimum_adds_starts_only_until_it_is_confirmed(tmp_path):
    keys = {"scheme": "multistart", "validation": 0, "recipe": "second_order", "progress": False}
    with pytest.warns(UserWarning, match="no measure of its uncertainty"):
        found = udeuq.fit(load(tmp_path), "ensemble", starts=2, max_starts=64, **keys)
    assert found["starts"].attrs["repeats"] == found["starts"].sizes["start"] == 4
    assert "check" not in found.children
    with pytest.warns(UserWarning) as caught:
        udeuq.fit(load(tmp_path), "ensemble", starts=2, **keys)
    assert any("Only 2 of 2 starts reached the best fit" in str(x.message) for x in caught)


def test_added_starts_have_a_cap():
    assert Ensemble().totals() == [256, 512, 1024]
    assert Ensemble(starts=8).totals() == [8]
    assert Ensemble(starts=8, max_starts=20).totals() == [8, 16, 20]
    with pytest.raises(ValueError, match="less than `starts`"):
        Ensemble(starts=8, max_starts=4)

"""Reading model files, and what is said about wrong ones."""

import numpy as np
import pytest
from problems import model_of

from udeuq import InputError
from udeuq.model.evaluate import Values, evaluate
from udeuq.model.graph import TIME, evaluate_numpy, ordered

BASE = """\
constants:
  N: 100
states:
  S: N - 1
  I: 1
parameters:
  beta:
    prior: normal(2, 1)
    bounds: [0, inf]
networks:
  net:
    inputs: [t / 10]
    hidden: [3]
expressions:
  flow: beta * net * S * I / N
equations:
  I: flow - I
  S: -flow
observables:
  cases: poisson(I)
"""


def changed(folder, old, new):
    assert BASE.count(old) == 1
    return model_of(folder, BASE.replace(old, new))


def test_the_state_vector_follows_states_and_not_equations(tmp_path):
    model = model_of(tmp_path, BASE)
    assert list(model.initial) == list(model.equations) == ["S", "I"]
    assert model.notes == ()


def test_the_free_vector_is_parameters_then_networks_in_file_order(tmp_path):
    first = "networks:\n  late: {inputs: [net, S], hidden: [4, 2], outputs: [a, b],\n"
    first += "    weight_prior: 'normal(0, 1)'}\n"
    text = BASE.replace("[3]", "[3]\n    weight_prior: normal(0, 1)")
    model = model_of(tmp_path, text.replace("networks:\n", first))
    late = 4 * 3 + 2 * 5 + 2 * 3
    assert model.weight_slices == {"late": slice(1, 1 + late), "net": slice(1 + late, 11 + late)}
    assert model.dim == 11 + late
    assert list(model.quantities) == ["S", "I", "a", "b", "net", "flow"]


def test_names_that_yaml_or_python_would_take_are_ordinary(tmp_path):
    model = model_of(
        tmp_path,
        """
        constants: {NO: 2, lambda: 3, β: 5, E: 7, gamma: 11, on: 13, exp: 17}
        states: {y: 1}
        expressions:
          all: half * E * gamma * on * exp * exp(0)
          half: NO * lambda * β
        equations: {y: all}
        observables:
          01: normal(y, 1)
          1.10: normal(y, 1)
        """,
    )
    assert evaluate_numpy(model.expressions["all"], model.constants) == 510510
    assert list(model.observables) == ["01", "1.10"]


def test_expressions_that_double_in_size_stay_small(tmp_path):
    chain = "".join(f"  e{i + 1}: e{i} * e{i} + e{i}\n" for i in range(1500))
    model = changed(tmp_path, "expressions:\n", f"expressions:\n  e0: S\n{chain}")
    assert len(ordered([model.expressions["e1500"]])) == 3001


def test_comments_and_layout_are_no_part_of_a_models_identity(tmp_path):
    base = model_of(tmp_path, BASE).canonical
    assert changed(tmp_path, "constants:\n  N: 100", "constants: {N: 100}  # all").canonical == base
    assert changed(tmp_path, "N: 100", "N: 101").canonical != base


def test_each_output_of_a_network_may_have_its_own_bounds(tmp_path):

    entry = "hidden: []\n    outputs: [net, b, c]\n    shift: [1, 0, 0]\n"
    entry += "    bounds: [[1, 3], [2, inf], [-inf, N]]\n    weight_prior: normal(0, 1)"
    model = changed(tmp_path, "hidden: [3]", entry)
    values = Values({}, {}, {"net": np.array([1, 2, 3, 0.1, 0.2, 0.3])})
    found = evaluate(model, model.outputs.values(), values, {TIME: 5.0})
    np.testing.assert_allclose(found, [2 + np.tanh(0.6 - 1), 2 + np.exp(1.2), 100 - np.exp(1.8)])


@pytest.mark.parametrize(
    ("old", "new", "note"),
    [
        ("beta * net", "net", "beta affects no equation"),
        ("beta * net", "beta", "net affects no equation"),
        ("[0, inf]", "[0, inf]\n    shift: 1", "shift of beta has no effect"),
    ],
)
def test_doubtful_models_get_a_note(tmp_path, old, new, note):
    (found,) = changed(tmp_path, old, new).notes
    assert note in found


@pytest.mark.parametrize(
    ("old", "new", "line", "message"),
    [
        ("equations:", "equation:", 16, "unknown key. Did you mean 'equations'"),
        ("prior:", "priors:", 8, "unknown key. Did you mean 'prior'"),
        ("    prior: normal(2, 1)\n", "", 7, "required. Add `prior:`"),
        ("  S: -flow\n", "", 4, "no equation. Add `S: …`"),
        ("  S: -flow", "  s: -flow", 18, "not in `states`. Did you mean 'S'"),
        ("  S: -flow", "  I: -flow", 17, "given again on line 18. Keep one"),
        ("flow - I", "flwo - I", 17, "unknown name 'flwo'.*Did you mean 'flow'"),
        ("beta * net", "bet * net", 15, "unknown name 'bet'. Did you mean 'beta'"),
        ("[t / 10]", "[flow]", "1[15]", "cycle: (flow → net → flow|net → flow → net). Write"),
        ("N: 100", "time: 100", 2, "reserved. Choose another"),
        ("N: 100", "2N: 100", 2, "not a name. Use letters"),
        ("N: 100", "N: 100\n  beta: 1", 8, "already declared in `constants`. Rename"),
        ("N: 100", "N: beta", 2, "a constant is a number. Move"),
        ("N - 1", "N - I", 4, "cannot use t or a state. Use constants"),
        ("N - 1", "log(N - 100)", 4, "not finite. Check"),
        ("flow - I", "where(t == 3, 1, 0)", 17, "equality.*Use an interval"),
        ("flow - I", "increment(S)", 17, "belongs in `observables`"),
        ("[t / 10]", "[min(t, 9)]", 12, "unbalanced parenthesis.*in quotes"),
        ("  cases: poisson(I)", "  {cases: normal(I, 1)}", 20, "unbalanced parenthesis.*in quotes"),
        ("normal(2, 1)", "norml(2, 1)", 8, "Did you mean 'normal'"),
        ("normal(2, 1)", "normal(2)", 8, r"Write normal\(mean, sd\)"),
        ("normal(2, 1)", "normal(2, -1)", 8, "sd of normal is -1. Make it positive"),
        ("normal(2, 1)", "normal(S, 1)", 8, "a prior cannot use t, an input, a state"),
        ("normal(2, 1)", "poisson(2)", 8, "for counts. Use a continuous"),
        ("normal(2, 1)", "uniform(2, 1)", 8, "low must be below high. Swap"),
        ("normal(2, 1)", "uniform(-2, -1)", 8, "outside the bounds.*Change"),
        ("normal(2, 1)", "gamma(2, 1)\n    prior_on: free", 8, "whole real line.*Use normal"),
        ("[0, inf]", "[3, 1]", 9, r"not below 1. Write \[low, high\]"),
        ("[0, inf]", "[0, 1]\n    scale: log", 10, "log scale.*Make the lower positive"),
        ("[0, inf]", "[0, 1]\n    shift: inf", 10, "finite"),
        ("[0, inf]", "[0, 1]\n    start: uniform(2, 3)", 10, "outside the bounds"),
        ("[3]", "[0]", 13, "must be greater than or equal to 1"),
        ("[3]", "[3]\n    activation: tahn", 14, "there is no 'tahn'.*tanh"),
        ("[3]", "[3]\n    bounds: [[0, 1], [0, 2]]", 14, "2 given for 1 output.*one each"),
        ("[3]", "[1000, 1000]", 11, "the limit is 100,000. Use fewer"),
        ("poisson(I)", "I", 20, "not a distribution. Write one like"),
        ("poisson(I)", "poisson(increment(I, 0))", 20, "window of an increment is empty"),
        ("poisson(I)", "poisson(increment(I, beta))", 20, "must be a constant"),
        ("poisson(I)", "poisson(increment(increment(I)))", 20, "increment of an increment"),
        ("  cases:", "  time:", 20, "cannot name an observable.*data.columns"),
        ("  I: 1", "\tI: 1", 5, "not valid YAML.*spaces, not tabs"),
    ],
)
def test_errors_name_the_file_line_cause_and_remedy(tmp_path, old, new, line, message):
    with pytest.raises(InputError, match=rf"model\.yaml, line {line}\b.*{message}"):
        changed(tmp_path, old, new)

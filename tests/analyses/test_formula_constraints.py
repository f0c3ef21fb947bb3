"""Formulas keep the `monotone`, `through` and `period` of the term that they replace."""

import numpy as np
import pandas as pd
import pytest
from problems import model_of
from scipy.integrate import solve_ivp
from test_formulas import MODEL, PATH, ask, names_of, value_in, visits_of

import udeuq
from udeuq import InputError
from udeuq.analyses.formulas.constraints import constrained, is_allowed
from udeuq.analyses.formulas.library import build_library
from udeuq.analyses.formulas.surrogate import surrogate_model
from udeuq.analyses.formulas.visits import usable, value_of
from udeuq.analyses.formulas.writing import formula, model_file

VISITS = visits_of(PATH)


def asked(folder, entry, **keys):
    question = ask(folder, MODEL.replace("inputs: [x, y]", entry), **keys)
    library, left_out = constrained(question, build_library(question, VISITS.extent), VISITS)
    return question, usable(library, VISITS)[0], left_out


def random_formulas(library, count=25):
    rng = np.random.default_rng(0)
    for _ in range(count):
        key = tuple(sorted(rng.choice(len(library.terms), 3, replace=False).tolist()))
        numbers = {k: float(x.prior.quantile(rng.random())) for k, x in library.shapes.items()}
        yield key, numbers | {library.coefficient(i): rng.normal() for i in key}


@pytest.mark.parametrize(
    ("entry", "points", "value"),
    [
        ("inputs: [x], through: [0, 0]", [{"x": 0}], 0),
        ("inputs: [(5 - x) / N, y], through: [0.3, 1, -4]", [{"x": 2, "y": 1}], -4),
        ("inputs: [x / y], through: [2, 0.5]", [{"x": 3, "y": 1.5}], 0.5),
        (
            "inputs: [x, y], through: [[0, 2, 0], [3, 0, 0]]",
            [{"x": 0, "y": 2}, {"x": 3, "y": 0}],
            0,
        ),
    ],
)
def test_every_formula_passes_through_the_points(tmp_path, entry, points, value):
    question, library, _ = asked(tmp_path, entry)
    for key, numbers in random_formulas(library):
        for point in points:
            text = formula(library, key, numbers, 3)
            assert value_of(text, point | {"t": 0}) == pytest.approx(value, abs=1e-9), text
    wanted = value_of(formula(library, key, numbers, 17), PATH)
    surrogate = surrogate_model(question, library)
    found = value_in(surrogate, dict.fromkeys(surrogate.parameters, 0.0) | numbers)
    np.testing.assert_allclose(found, wanted, atol=1e-9)
    written = model_of(tmp_path, model_file(question, library, key, numbers))
    centres = {k: (x.start or x.prior).quantile(0.5) for k, x in written.parameters.items()}
    np.testing.assert_allclose(value_in(written, centres), wanted, rtol=1e-3, atol=5e-3)


def test_a_point_at_zero_keeps_the_usual_saturating_forms(tmp_path):
    _, library, left_out = asked(
        tmp_path, "inputs: [x], through: [0, 0]", library=["x + y", "x * y"]
    )
    assert {"x", "x / (K + x)", "(exp(-x / K) - 1)", "x * y"} <= set(names_of(library))
    assert "1" not in names_of(library) and left_out == ["(x + y)"]


def test_every_formula_repeats_with_the_period(tmp_path):
    _, library, left_out = asked(tmp_path, "inputs: [t / 2, x], period: 3.5", library="t * x")
    assert "cos(2 * pi * t / 7)" in names_of(library) and left_out == ["t * x"]
    for key, numbers in random_formulas(library):
        text = formula(library, key, numbers, 3)
        later = value_of(text, PATH | {"t": PATH["t"] + 7})
        np.testing.assert_allclose(later, value_of(text, PATH), atol=1e-9)


@pytest.mark.parametrize(
    ("entry", "coefficients", "allowed"),
    [
        ("inputs: [x], monotone: increasing", {"x": 1, "x**2": 0.1}, True),
        ("inputs: [x], monotone: increasing", {"x": 1, "x**2": -0.01}, False),  # falls from 50 on
        ("inputs: [x], monotone: increasing", {"x": -0.1, "x**2": 1}, False),  # falls up to 0.05
        ("inputs: [x], monotone: decreasing", {"1": 3, "x": -1}, True),
        ("inputs: [1 - x], monotone: decreasing", {"1": 3, "x": -1}, False),
        ("inputs: [x, y], monotone: [increasing, none]", {"x * y": 1, "y**2": -1}, True),
        ("inputs: [x, y], monotone: [increasing, none]", {"x * y": -0.01, "x": 1}, False),
    ],
)
def test_a_formula_that_is_not_monotone_is_not_allowed(tmp_path, entry, coefficients, allowed):
    question, library, _ = asked(tmp_path, entry, builtin="polynomial")
    chosen = {names_of(library).index(k): x for k, x in coefficients.items()}
    numbers = {library.coefficient(i): x for i, x in chosen.items()}
    assert is_allowed(question, library, VISITS, tuple(chosen), numbers) == allowed


def test_points_with_different_values_are_refused(tmp_path):
    with pytest.raises(InputError, match="formulas can keep `through` for one point"):
        asked(tmp_path, "inputs: [x], through: [[0, 0], [1, 2]]")


@pytest.mark.long
def test_a_saturating_uptake_is_found_and_no_rival_breaks_its_constraints():
    times = np.arange(1.0, 17)
    left = solve_ivp(lambda _, s: -s / (2 + s), (0, 16), [10], t_eval=times, rtol=1e-8).y[0]
    uptake = {"inputs": "S", "through": [[0, 0]], "monotone": "increasing", "bounds": [0, "inf"]}
    model = {"states": {"S": 10}, "networks": {"f": uptake}, "equations": {"S": "-f"}}
    table = pd.DataFrame({"time": times, "y": np.random.default_rng(0).normal(left, 0.03)})
    problem = udeuq.define(model | {"observables": {"y": "normal(S, 0.03)"}}, table)
    found = udeuq.formulas(problem, udeuq.fit(problem), progress=False).formulas
    texts, grid = [x for x in found["formula"] if "S" in x], np.linspace(0, 100, 1001)
    assert len(texts) > 3
    for text in texts:
        values = value_of(text, {"S": grid, "t": 0})
        assert values[0] == 0 and (np.diff(values) >= -1e-12).all(), text
    seen = np.linspace(1, 10, 10)
    np.testing.assert_allclose(
        value_of(texts[0], {"S": seen, "t": 0}), seen / (2 + seen), rtol=0.05
    )

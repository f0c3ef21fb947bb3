"""Exported problems are valid PEtab, and read back to the same predictions."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st
from plans import perform
from problems import DECAY, DECAY_TABLE, NAME, write_problem
from scipy import stats

pytest.importorskip("petab", reason="needs the extra udeuq[petab]")

import libsbml
import petab.v2
from petab_problems import read, write_config

from udeuq import InputError
from udeuq.model.graph import TIME, apply, evaluate_numpy, node, number
from udeuq.model.parser import parse
from udeuq.petab.export.problem import Export
from udeuq.petab.export.text import FormulaWriter
from udeuq.petab.maths import from_petab, from_sbml
from udeuq.pipeline.config import load_config
from udeuq.pipeline.export import export_problem
from udeuq.problem.build import assemble, central_point
from udeuq.problem.likelihood import log_likelihood
from udeuq.problem.loglik import loglik
from udeuq.runtime.stores import open_store

pytestmark = pytest.mark.filterwarnings("ignore:.*has no fit", "ignore:PEtab cannot express")
ROOT = Path(__file__).parents[2]


def round_trip(config, name, folder):
    """The log-likelihood that the export states, and the problem as it is read back."""
    stated = float(export_problem(config, name, folder / "out").split()[-1].rstrip("."))
    if not (folder / "out/weights.hdf5").exists():  # the library does not know SciML
        assert not petab.v2.Problem.from_yaml(folder / "out/problem.yaml").validate()
    table = pd.read_csv(folder / "out/parameters.tsv", sep="\t").query("estimate == True")
    bare = table[table["priorDistribution"].isna()] if "priorDistribution" in table else table
    assert np.isfinite(bare[["lowerBound", "upperBound"]].to_numpy(float)).all()
    inputs = read(write_config(folder / "back", folder / "out/problem.yaml"))
    found = loglik(inputs, {}, None, False)["loglik"]
    assert np.isfinite(stated) and found == pytest.approx(stated, rel=1e-6, abs=1e-4)
    return stated, inputs


TRIAL = """
indices: {side: [left, right]}
constants: {dose: 0, k: 0.3, infusion: 0, time_of: 1}
states:
  gut: 0.5 * k
  blood[side]: 1
parameters:
  k_child: {prior: "gamma(2, 3)"}
  Pi: {prior: "normal(0, 1)", prior_on: free, bounds: [0, inf]}
inputs:
  weight: {column: kg}
  fed: {interpolation: step}
expressions:
  flow: gut * (1 + fed) + infusion * where(t > 0, 2, 1)
equations:
  gut: -gut - 0.1 * mod(t, 2) * gut
  blood[side]: flow - k * blood[side] * weight / 10
observables:
  level: lognormal(log(blood[left] / weight), 0.2 * Pi)
  gut: laplace(gut + floor(t), 0.5)
conditions:
  adult: {dose: 10, time_of: 2}
  the child: {dose: 4 * k, k: k_child, gut: 2}
  withdrawn: {gut: dose + 1}
equilibrate:
  withdrawn: {infusion: 5, k: 2 * k}
events:
  - {at: [0, time_of], set: {gut: gut + dose + k}}
  - {at: time_of, set: {"blood[left]": "blood[left] + gut"}, observe: before}
  - {at: 3, set: {gut: 2 * gut}, conditions: [adult]}
"""


def test_an_input_of_two_values_is_solved_and_exported_as_a_step(tmp_path):
    model = "states: {y: 0}\ninputs: {pump: {}}\nequations: {y: pump}\n"
    model += 'parameters: {sd: {prior: "lognormal(0, 1)"}}\nobservables: {y: "normal(y, sd)"}'
    # Only a step leaves no residual.
    config = write_problem(tmp_path, model, "t,y,pump\n0,0,0\n1,0,4\n2,4,0\n3,4,0\n")
    found, _ = round_trip(load_config(config), NAME, tmp_path)
    assert found == pytest.approx(-2 * np.log(2 * np.pi), abs=1e-5)


def test_conditions_inputs_events_and_steady_states(tmp_path):
    rows = [
        f"{label},{t},{1 + t},{t / 2},{10 + t * t},{t % 2}"
        for label in ("adult", "the child", "withdrawn")
        for t in (0, 1, 2, 3, 4)
    ]
    table = "\n".join(["condition,time,level,gut,kg,fed", *rows])
    data = {"data": {"condition": "condition"}, "solver": {"rtol": 1e-9}}
    config = load_config(write_problem(tmp_path, TRIAL, table, **data))
    _, back = round_trip(config, NAME, tmp_path)
    priors = {name: str(x.prior) for name, x in back.model.parameters.items()}
    assert priors == {"k_child": "gamma(2, 3)", "Pi_": "lognormal(0, 1)"}


def network(entry):
    model = DECAY.replace("y: -k * y", "y: -k * y + f") + f"networks:\n  f: {entry}\n"
    return model + 'events:\n  - {when: "y < 1", set: {y: y + 0.1}}\n'


WEIGHTS = np.random.default_rng(0).normal(0, 0.5, 19).round(3).tolist()


@pytest.mark.parametrize(
    ("activation", "files"), [("[gelu_tanh, silu]", {"f_net.yaml", "weights.hdf5"}), ("rbf", set())]
)
def test_a_network_keeps_its_weights_priors_and_frozen_arrays(tmp_path, activation, files):
    priors = '[fixed, fixed, "normal(0, 2)", "laplace(0, 1)", "normal(0, 2)", "normal(0, 2)"]'
    entry = f"inputs: [y - t], hidden: [3, 2], bounds: [-1, 0.5], weights: {WEIGHTS[:17]}"
    model = network(f"{{{entry}, activation: {activation}, weight_prior: {priors}}}")
    config = write_problem(tmp_path, model, DECAY_TABLE, solver={"rtol": 1e-9})
    _, back = round_trip(load_config(config), NAME, tmp_path)
    assert files == {x.name for x in (tmp_path / "out").iterdir()} & {"f_net.yaml", "weights.hdf5"}
    there, here = (loglik(x, {}, None, False, True)["log_posterior"] for x in (read(config), back))
    assert (back.model.dim, there) == (12, pytest.approx(here, abs=1e-4))


def priors(model):
    """The 10% and 90% points of each free value's prior, on the scale that an export keeps."""
    ends = np.array([0.1, 0.9])
    found = [x.quantile(ends) for y in model.terms.values() for n, x in y.priors for _ in range(n)]
    for x in model.parameters.values():
        free = x.free_quantile(ends)
        kept = x.prior_on_free and x.transform.two_sided
        found.append(free if kept else x.transform.natural(free))
    return np.array(sorted(np.round(found, 9).tolist()))


STATED = "prior: {range: [0, 3], level: 0.1, amplitude: 0.2, length_scale: 2}"


@pytest.mark.parametrize(
    "entry",
    [
        "inputs: [y], hidden: [3]",
        "inputs: [y], hidden: [3], activation: gelu, bounds: [-1, 0.5]",
        pytest.param(f"inputs: [y], hidden: [3, 2], {STATED}", marks=pytest.mark.long),
        pytest.param("inputs: [t], bounds: [0, inf]", marks=pytest.mark.long),
        pytest.param("inputs: [y, t], hidden: []", marks=pytest.mark.long),
        pytest.param("inputs: [y], hidden: [3], through: [0, 0]", marks=pytest.mark.long),
        pytest.param("inputs: [t], hidden: [3], period: 2", marks=pytest.mark.long),
    ],
)
def test_a_prior_on_a_networks_output_is_kept(tmp_path, entry):
    model = DECAY.replace("y: -k * y", "y: -k * y + f") + f"networks:\n  f: {{{entry}}}\n"
    config = write_problem(tmp_path, model, DECAY_TABLE, solver={"rtol": 1e-9})
    inputs = read(config)
    system, rows = assemble(inputs)
    point = central_point(inputs.model) + np.random.default_rng(0).normal(0, 0.3, inputs.model.dim)
    for name, content in Export(inputs.model, inputs.conditions, rows, point).files.items():
        (tmp_path / name).write_bytes(content)
    if not (tmp_path / "weights.hdf5").exists():
        assert not petab.v2.Problem.from_yaml(tmp_path / "problem.yaml").validate()
    back = read(write_config(tmp_path / "back", tmp_path / "problem.yaml"))
    there = float(log_likelihood(system, rows, point))
    assert np.isfinite(there) and np.isfinite(priors(inputs.model)).all()
    assert loglik(back, {}, None, False)["loglik"] == pytest.approx(there, rel=1e-6)
    np.testing.assert_allclose(priors(back.model), priors(inputs.model), atol=1e-8)


def test_a_prior_on_a_free_value_is_kept_in_conditions_too(tmp_path):
    model = """\
    constants: {rate: 0}
    states: {y: 2}
    parameters: {k: {prior: "normal(1, 2)", prior_on: free, bounds: [0.2, 3]}}
    equations: {y: -rate * y}
    observables: {y: "normal(y, 0.1)"}
    conditions: {only: {rate: 2 * k}}
    """
    _, back = round_trip(load_config(write_problem(tmp_path, model, DECAY_TABLE)), NAME, tmp_path)
    assert {k: str(x.prior) for k, x in back.model.parameters.items()} == {"k_free": "normal(1, 2)"}


@pytest.mark.parametrize(
    ("config", "name"),
    [("examples/threshold/config.yaml", "room"), ("examples/study/reduced.yaml", "waves_0.05")],
)
@pytest.mark.long
def test_the_examples(tmp_path, config, name):
    round_trip(load_config(ROOT / config, tmp_path), name, tmp_path)


def test_the_nominal_values_are_the_best_fit(tmp_path):
    config = load_config(write_problem(tmp_path, ensemble={"starts": 16, "check": False}))
    perform(config, "prepare", "shard", "predict")
    stated, _ = round_trip(config, NAME, tmp_path)
    with open_store(config.results / NAME / "ensemble.nc") as store:
        assert stated == pytest.approx(-float(store["starts"]["nll"].min()), abs=1e-6)
    with pytest.raises(InputError, match=r"already holds .*model.xml"):
        export_problem(config, NAME, tmp_path / "out")


@pytest.mark.parametrize(
    ("model", "table", "message"),
    [
        (DECAY.replace("normal(y, 0.1)", "poisson(y)"), "time,y\n1,2", "the poisson noise of y"),
        (DECAY.replace("normal(y,", "normal(increment(y),"), DECAY_TABLE, "`increment`, which y"),
        (DECAY, "time,y\n1,<0.5\n2,1", "censored values"),
        (DECAY.replace("-k * y", "-k * lgamma(3 + y)"), DECAY_TABLE, "`lgamma`"),
        (DECAY + "functions:\n  f: {kind: gp, inputs: [t]}", DECAY_TABLE, "the function f"),
        (DECAY + "networks: {f: {inputs: y, monotone: increasing}}", DECAY_TABLE, "`monotone`"),
        (DECAY + "networks: {f: {inputs: y, through: [[0, 0], [1, 1]]}}", DECAY_TABLE, "`through`"),
    ],
)
def test_what_petab_cannot_say_is_refused_by_name_and_nothing_is_written(
    tmp_path, model, table, message
):
    with pytest.raises(InputError, match=f"PEtab cannot express {message}"):
        export_problem(load_config(write_problem(tmp_path, model, table)), NAME, tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("prior", "bounds"),
    [("beta(2, 2)", [0, 1]), ("student_t(4, 1, 0.1)", stats.t.interval(0.998, 4, 1, 0.1))],
)
def test_a_prior_that_is_left_out_is_named_and_leaves_finite_bounds(tmp_path, prior, bounds):
    config = write_problem(tmp_path, DECAY.replace("lognormal(0, 1)", prior))
    with pytest.warns(UserWarning, match="cannot express the prior of k"):
        export_problem(load_config(config), NAME, tmp_path / "out")
    table = pd.read_csv(tmp_path / "out/parameters.tsv", sep="\t", index_col=0)
    np.testing.assert_allclose(table.loc["k", ["lowerBound", "upperBound"]].tolist(), bounds)


X = node("constant", label="x")
LEAVES = st.sampled_from([X, TIME, number(2), number(-0.5), number(1e-7)])


def grown(smaller):
    one = st.sampled_from(["neg", "sigmoid", "softplus", "abs", "tanh", "sin"])
    two = st.sampled_from(
        ["add", "sub", "mul", "div", "pow", "min", "max", "lt", "le", "and", "or"]
    )
    calls = st.tuples(one, smaller) | st.tuples(two, smaller, smaller)
    calls |= st.tuples(st.just("where"), smaller, smaller, smaller)
    return calls.map(lambda x: node(x[0], x[1:]))


@settings(max_examples=60)
@given(st.recursive(LEAVES, grown, max_leaves=6))
@example(node("where", (node("where", (node("lt", (X, TIME)), X, TIME)), X, number(2))))
@example(node("where", (node("lt", (node("lt", (X, TIME)), X)), X, number(2))))
def test_a_formula_means_the_same_to_both_parsers(root):
    root = apply("add", root, X)
    expected = evaluate_numpy(root, {"x": 0.7}, 1.3)
    assume(np.isfinite(expected))  # the petab library refuses what it sees to be undefined
    text = FormulaWriter({TIME: "time", X: "x"}).text(root, in_table=True)
    by_libsbml = from_sbml(libsbml.parseL3Formula(text), None, str, "t")
    by_petab = from_petab(text, lambda x: "t" if x == "time" else x)
    for reading in (by_libsbml, by_petab):
        found = evaluate_numpy(parse(reading, {"x": X}), {"x": 0.7}, 1.3)
        assert found == pytest.approx(expected, rel=1e-9)

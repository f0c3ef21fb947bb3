"""PEtab SciML, against its test suite and networks that are computed by hand."""

import json

import h5py
import numpy as np
import pandas as pd
import pytest
from ruamel.yaml import YAML
from scipy import integrate, special

pytest.importorskip("petab", reason="needs the extra udeuq[petab]")

from petab_problems import (
    INDEX_2,
    MAPPINGS,
    PARAMETERS_2,
    centres,
    read,
    write_config,
    write_petab_2,
)

import udeuq
from udeuq import InputError
from udeuq.problem.loglik import loglik


@pytest.mark.parametrize("case", [f"{i:03}" for i in range(1, 40) if i not in (14, 15)])
def test_the_conformance_suite(shared, tmp_path, case):
    folder = shared / "data/petab_sciml" / case
    solution = YAML(typ="safe").load(folder / "solutions.yaml")
    inputs = read(write_config(tmp_path, folder / "petab/problem.yaml"))
    entries = inputs.model.networks
    assert inputs.model.text.count("weight_prior:") == len(entries)
    assert inputs.model.text.count("activation:") == len(entries)
    kind, key = ("llh", "loglik") if "llh" in solution else ("log_posterior",) * 2
    found = loglik(inputs, {}, None, True, posterior=kind != "llh")
    assert found[key] == pytest.approx(solution[kind], abs=solution[f"tol_{kind}"])
    files, slopes = dict(solution["grad_files"]), found["gradient"]
    table = pd.read_csv(folder / files.pop("mech"), sep="\t", index_col=0).value.to_dict()
    assert {k: slopes[k] for k in table} == pytest.approx(table, abs=solution["tol_grad"], rel=0)
    for name, network in inputs.model.networks.items():
        if network.size:
            with h5py.File(folder / files[name]) as file:
                layers = file["parameters"][name].values()
                flat = [x[k][()].ravel() for x in layers for k in ("weight", "bias") if k in x]
            # Some of the suite's files leave out the frozen arrays.
            flat = np.concatenate(flat)
            expected = flat[network.free] if len(flat) == network.length else flat
            np.testing.assert_allclose(slopes[f"{name}_weights"], expected, 0, solution["tol_grad"])


@pytest.mark.parametrize(
    ("part", "published"), [("train", -118.349243), ("validation", -30.395905)]
)
def test_dandekar(shared, tmp_path, part, published):
    (problem,) = (shared / "data/petab_sciml/dandekar").glob(f"{part}_*.yaml")
    found = loglik(read(write_config(tmp_path, problem)), {}, None, False)
    assert found["loglik"] == pytest.approx(published, abs=1e-6)


SCIML = """\
extensions:
  sciml:
    neural_networks: {net: {location: net.yaml, format: YAML, pre_initialization: false}}
    hybridization_files: [hybrid.tsv]
    array_files: [arrays.h5]
"""
RNG = np.random.default_rng(0)
ARRAYS = {"a/weight": (3, 2), "b/weight": (1, 3), "b/bias": (1,)}
ARRAYS = {name: RNG.normal(size=shape) for name, shape in ARRAYS.items()}


def write_hybrid(
    folder, between="GELU", options=None, arrays=ARRAYS, last=(), sciml=SCIML, **parts
):
    """The decay rate k is a network of A and time, whose first layer has no bias."""
    layers = {
        "a": ("Linear", {"in_features": 2, "out_features": 3, "bias": False}),
        "between": (between, options),
        "b": ("Linear", {"in_features": 3, "out_features": 1}),
    }
    calls = [("placeholder", "x"), *(("call_module", x) for x in layers)]
    calls += [("call_function", "sigmoid"), *last, ("output", "output")]
    network = {
        "layers": [{"layer_id": k, "layer_type": x, "args": y} for k, (x, y) in layers.items()],
        "forward": [
            {"name": f"n{i}", "op": op, "target": target, "args": [f"n{i - 1}"] * bool(i)}
            for i, (op, target) in enumerate(calls)
        ],
    }
    (folder / "net.yaml").write_text(json.dumps(network, indent=1))
    with h5py.File(folder / "arrays.h5", "w") as file:
        file.update({f"parameters/net/{name}": x for name, x in arrays.items()})
    tables = {
        "mappings": f"{MAPPINGS}\nin0 | net.inputs[0][0]\nin1 | net.inputs[0][1]\n"
        "out | net.outputs[0][0]\nall | net.parameters",
        "hybrid": "targetId | targetValue\nin0 | A\nin1 | time / 2\nk | 3 * out",
        "parameters": f"{PARAMETERS_2}\nall | -inf | inf | array | true",
    }
    return write_petab_2(folder, INDEX_2 + sciml, **tables | parts)


@pytest.mark.long
def test_a_network_with_modules_for_activations_is_solved_and_can_be_fitted(tmp_path):
    def rate(t, y):
        x = ARRAYS["a/weight"] @ [y[0], t / 2]
        return -3 * y * special.expit(ARRAYS["b/weight"] @ (x * special.ndtr(x)) + ARRAYS["b/bias"])

    config = write_hybrid(tmp_path, settings={"ensemble": {"starts": 16, "check": False}})
    exact = integrate.solve_ivp(rate, (0, 1), [2], rtol=1e-10, atol=1e-12).y[0, -1]
    assert centres(read(config))[0] == pytest.approx([exact], rel=1e-7)
    with pytest.warns(UserWarning):
        result = udeuq.fit(udeuq.load(config, "case"), "ensemble", seed=1)
    assert result["posterior"]["net_weights"].shape[-1] == 10  # and not the missing biases
    assert np.median(result["sample_stats"]["nll"]) < 1


A, B, BIAS = (ARRAYS[x].ravel().tolist() for x in ("a/weight", "b/weight", "b/bias"))
COLLECTION = SCIML.replace("neural_networks", "neural_nets")


@pytest.mark.parametrize(
    ("rows", "sciml", "a", "b"),
    [
        ("all | array | true\nlayer | 0.0 | true", SCIML, A, [0] * 4),
        ("all | | true\nlayer | 0.0 | false", COLLECTION, A, [0] * 4),
        ("all | array | true\nweight | 2 | true", SCIML, A, [2] * 3 + BIAS),
        ("all | 1 | true\nlayer | 2 | true\nweight | array | false", SCIML, [1] * 6, [*B, 2]),
        ("all | 0.0 | true", SCIML, [0] * 6, [0] * 4),
        ("all | 0.0 | true", COLLECTION, A, B + BIAS),
        ("all | array | true", SCIML.replace("sciml:", "petab_sciml:"), A, B + BIAS),
        ("all | array | true", SCIML.replace("pre_initialization", "static"), A, B + BIAS),
    ],
    ids=range(8),
)
def test_weights_start_as_the_most_specific_row_says(tmp_path, rows, sciml, a, b):
    mappings = (
        f"{MAPPINGS}\nin0 | net.inputs[0][0]\nin1 | net.inputs[0][1]\nout | net.outputs[0][0]\n"
        "all | net.parameters\nlayer | net.parameters[b]\nweight | net.parameters[b].weight"
    )
    table = f"parameterId | nominalValue | estimate\n{rows}"
    model = read(write_hybrid(tmp_path, sciml=sciml, mappings=mappings, parameters=table)).model
    np.testing.assert_allclose(model.networks["net"].given, [*a, 0, 0, 0, *b])


REFUSED = [
    ({"between": "Conv2d"}, "net.yaml, line .*layer type Conv2d is not supported"),
    ({"last": [("call_function", "softmax")]}, "operation softmax is not supported"),
    ({"last": [("call_method", "tanh")]}, "tanh is supported only straight after a Linear"),
    ({"between": "LeakyReLU", "options": {"negative_slope": 0.2}}, "negative_slope=0.2 is not"),
    ({"arrays": ARRAYS | {"a/weight": np.ones((2, 3))}}, r"shape \(2, 3\).*needs \(3, 2\)"),
    ({"arrays": {}}, "no array file has parameters/net/a/weight"),
    ({"parameters": PARAMETERS_2}, "no row of the parameter table covers a.weight"),
    ({"hybrid": "targetId | targetValue\nin0 | A\nk | out"}, "input in1 has no value"),
    ({"hybrid": "targetId | targetValue\nin0 | A\nin1 | 1\nA | out"}, "only its initial value"),
    ({"hybrid": "targetId | targetValue\nin0 | A\nin1 | 1\nsparse | out"}, "row 3.*spare"),
]


@pytest.mark.parametrize(("parts", "message"), REFUSED)
def test_what_cannot_be_read_is_refused_by_name(tmp_path, parts, message):
    with pytest.raises(InputError, match=message):
        read(write_hybrid(tmp_path, **parts))

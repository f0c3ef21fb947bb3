"""PEtab import, against published log-likelihoods and closed forms."""

import json
import math
import re
import subprocess
import sys
from importlib.metadata import PackageNotFoundError

import numpy as np
import pandas as pd
import pytest
from problems import NAME, model_of
from ruamel.yaml import YAML
from scipy import stats

pytest.importorskip("petab", reason="needs the extra udeuq[petab]")

import libsbml
from petab.v1.math import sympify_petab
from petab.v1.priors import Prior
from petab_problems import (
    INDEX,
    MEASUREMENTS,
    OBSERVABLES,
    PARAMETERS,
    compartment,
    event,
    maths,
    parameters,
    reaction,
    read,
    rule,
    species,
    write_config,
    write_petab,
)

import udeuq
from udeuq import InputError
from udeuq.model.graph import evaluate_numpy, node, ordered
from udeuq.model.parser import parse
from udeuq.petab.maths import from_petab, from_sbml
from udeuq.problem.loglik import loglik


def likelihood(config, **given):
    return loglik(read(config), given, None, False)["loglik"]


@pytest.mark.parametrize("case", [f"{i:04}" for i in range(1, 21)])
def test_the_conformance_suite(shared, tmp_path, case):
    folder = shared / "data/petab/suite" / case
    solution = YAML(typ="safe").load(folder / f"_{case}_solution.yaml")
    found = likelihood(write_config(tmp_path, folder / f"_{case}.yaml"))
    assert found == pytest.approx(solution["llh"], abs=solution["tol_llh"])


@pytest.mark.parametrize(
    ("name", "published"),
    [
        ("Boehm", -138.221997),
        ("Fujita", 53.083777),
        ("Zheng", 278.333533),
        ("Bertozzi", -158.864267),
    ],
)
def test_published_problems(shared, tmp_path, name, published):
    (problem,) = (shared / "data/petab/benchmarks").glob(f"{name}*/*.yaml")
    assert likelihood(write_config(tmp_path, problem)) == pytest.approx(published, abs=0.01)


@pytest.mark.long
@pytest.mark.filterwarnings("error::UserWarning")
def test_chens_500_stiff_species(shared, tmp_path):
    folder = shared / "data/petab/chen"
    inputs = read(write_config(tmp_path, folder / "Chen_MSB2009.yaml"))
    # AMICI 0.34.2 gives this at the nominal values.
    assert loglik(inputs, {}, None, False)["loglik"] == pytest.approx(-130591.754, abs=0.1)
    # The simulation table is of the SBML file's values, some of which the nominal ones round.
    sbml = libsbml.readSBML(str(folder / "model_Chen_MSB2009.xml"))
    written = {x.getId(): x.getValue() for x in sbml.getModel().getListOfParameters()}
    given = {k: x for k, x in written.items() if k in inputs.model.parameters}
    assert loglik(inputs, given, None, False)["loglik"] == pytest.approx(-130669.488, abs=0.1)


def test_sbml_means_what_its_specification_says(tmp_path):
    """A concentration A decays into an amount B; a boundary species F feeds C; D is diluted."""
    conditions = "conditionId | A | growth | dose_time\nplain | | |\nother | 5 | start | 0"
    names = ["A", "B", "C", "D", "F", "decay"]
    rows = [(x, c, t) for x in names for c in ("plain", "other") for t in (0, 1, 2)]
    config = write_petab(
        tmp_path,
        FunctionDefinitions='<functionDefinition id="law">'
        f"{maths('lambda(A, k, A * k)')}</functionDefinition>",
        Compartments=compartment("cell", 2) + compartment("bag", 4, "false"),
        Species=species("A", 'initialAmount="6"')
        + species("B", 'initialConcentration="1"', amount="true", more='conversionFactor="gain"')
        + species("C", "")
        + species("D", 'initialConcentration="3"', box="bag")
        + species("F", 'initialConcentration="7"', boundary="true"),
        Parameters=parameters(k=9, gain=10, growth=0, start=0, t=0, dose_time=1),
        InitialAssignments=rule("initialAssignment", "C", "A + t")
        + rule("initialAssignment", "growth", "2 * k"),
        Rules=rule("rateRule", "bag", "growth") + rule("assignmentRule", "t", "time + A"),
        Reactions=reaction("decay", {"A": 1}, {"B": 3}, "cell * law(k, A)")
        + reaction(
            "feed",
            {"F": 1},
            {"C": 1},
            "piecewise(k * F, time < 1.5, 0)",
            '<localParameter id="k" value="0.2"/>',
        ),
        Events=event("time >= dose_time", "D", "D + 1") + event("1 < time", "F", "2 * F"),
        parameters=f"{PARAMETERS}\nk | log | 0.1 | 9 | 0.5 | 1\nstart | lin | 0 | 9 | 3 | 1",
        conditions=conditions,
        observables="\n".join([OBSERVABLES, *(f"y_{x} | {x} | 1" for x in names)]),
        measurements="\n".join([MEASUREMENTS, *(f"y_{x} | {c} | {t} | 1" for x, c, t in rows)]),
    )

    def exact(name, condition, t):
        a, growth = (3, 1) if condition == "plain" else (5, 3)
        # The dose of `other` is at t = 0, where its trigger is already true, so it never fires.
        dose = (4 + growth) * (condition == "plain" and t >= 1)
        return {
            "A": a * math.exp(-t / 2),
            "B": 2 + 10 * 3 * 2 * a * (1 - math.exp(-t / 2)),
            "C": 2 * a + 0.2 * (7 * min(t, 1) + 14 * 0.5 * (t > 1)) / 2,
            "D": (12 + dose) / (4 + growth * t),
            "F": 14 if t > 1 else 7,
            "decay": a * math.exp(-t / 2),
        }[name]

    problem, model = udeuq.load(config, NAME), read(config).model
    assert list(model.parameters) == ["k", "start_"]
    u = [x.transform.unconstrain(model.nominal[name]) for name, x in model.parameters.items()]
    found = problem.predict(np.array(u), [0, 1, 2])
    expected = [exact(*row) for row in rows]
    values = [found[x].sel(condition=c, time=t) for x, c, t in rows]
    np.testing.assert_allclose(values, expected, rtol=1e-6)
    assert likelihood(config) == pytest.approx(stats.norm.logpdf(1, expected).sum(), rel=1e-6)
    assert model_of(tmp_path, model.text).equations == model.equations


def test_placeholders_noise_and_steady_states(tmp_path):
    config = write_petab(
        tmp_path,
        index=INDEX.replace("[measurements.tsv]", "[measurements.tsv, more.tsv]").replace(
            "[conditions.tsv]", "[conditions.tsv, rest.tsv]"
        ),
        Reactions=reaction("decay", {"A": 1}, {}, "cell * (k * A - spare)"),
        parameters=f"{PARAMETERS}\nk | log10 | 0.01 | 100 | 0.5 | 1\ns | lin | 0 | 9 | 3 | 1",
        conditions="conditionId | offset\nc | 0.25",
        rest="conditionId | spare | offset\nNA | 1 | s",
        observables=f"""{OBSERVABLES} | observableTransformation | noiseDistribution
            y | observableParameter1_y * A + offset | noiseParameter1_y * y + 0.1 | |
            z | A ** 2 | 0.3 | log10 | laplace
            unmeasured | A | 1 | |""",
        measurements=f"""{MEASUREMENTS} | observableParameters | noiseParameters
            y | c | 1 | 4 | 2 | 0.5
            y | c | 1 | 5 | s | 0.25
            y | NA | inf | 6 | s | s""",
        more=f"""{MEASUREMENTS} | preequilibrationConditionId
            z | c | 2 | 20 | c
            z | c | 2 | 9 | NA""",
    )
    means = np.array([2, 4, 4]) * [*[6 - 4 * math.exp(-0.5)] * 2, 2] + [0.25, 0.25, 4]
    expected = stats.norm.logpdf([4, 5, 6], means, [0.5, 0.25, 4] * means + 0.1).sum()
    z, a = np.array([20, 9]), np.array([6, 6 - 4 * math.exp(-1)])
    expected += (
        stats.laplace.logpdf(np.log10(z), np.log10(a**2), 0.3) - np.log(z * np.log(10))
    ).sum()
    assert likelihood(config, s=4) == pytest.approx(expected, abs=1e-5)
    assert list(read(config).model.conditions) == ["c", "c_after_NA", "c_after_c", "NA_steady"]


@pytest.mark.parametrize("scale", ["lin", "log", "log10"])
@pytest.mark.parametrize(
    "kind",
    [
        *(f"parameterScale{x}" for x in ("Uniform", "Normal", "Laplace")),
        *("uniform", "normal", "laplace", "logNormal", "logLaplace"),
    ],
)
def test_priors_are_those_of_the_petab_library(tmp_path, kind, scale):
    columns = "objectivePriorType | objectivePriorParameters"
    table = f"""{PARAMETERS} | {columns} | {columns.replace("objective", "initialization")}
        k | {scale} | 0.1 | 20 | 1 | 1 | {kind} | 0.4;1.2 | |
        spare | {scale} | 0.1 | 20 | 1 | 1 | | | {kind} | 0.4;1.2"""
    k, spare = read(write_petab(tmp_path, parameters=table)).model.parameters.values()
    levels = np.array([0.1, 0.5, 0.9])
    for ours in (k.prior, spare.start):
        theirs = Prior(kind, (0.4, 1.2), (0.1, 20), scale).distribution
        np.testing.assert_allclose(theirs.cdf(ours.quantile(levels)), levels, rtol=1e-8)
    # The default is uniform on the parameter's scale, wherever the objective prior allows.
    space = np.linspace if scale == "lin" else np.geomspace
    for ours, ends in ((k.start or k.prior, k.prior.support), (spare.prior, (0.1, 20))):
        np.testing.assert_allclose(ours.quantile(np.linspace(0, 1, 5)), space(*ends, 5))
    assert k.transform.log == (scale != "lin")


NAMES, VALUES = {x: node("constant", label=x) for x in "abc"}, {"a": 0.7, "b": -2.5, "c": 3.0}


@pytest.mark.parametrize(
    "formula",
    [
        "a - (b - c) - -a + (-b + c)",
        "a / (b * c) / -c * (a / b) - 1 / a",
        "-a^2 + (-a)^2 + c^-a + (c^a)^b + c^a^2",
        "log(c) + ln(a) + log10(c) + log2(c) + log(c, 5) + sqrt(c) + exp(1)",
        "piecewise(a, b > 0, c, a < c && b != 0, 9) + piecewise(1, !(a >= b) || false, 2)",
        "min(a, b) * max(a, c) + abs(b) + sign(b) + pow(c, a) + 1.5e-3",
        "sinh(a) + cosh(b) / coth(c) + sec(a) + arcsinh(b) + arctanh(a)",
    ],
)
def test_petab_formulas_keep_their_values(formula):
    tree = sympify_petab(formula)
    expected = float(tree.subs({x: VALUES[x.name] for x in tree.free_symbols}))
    found = evaluate_numpy(parse(from_petab(formula, str), NAMES), VALUES)
    assert found == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("a - (b + c) * -(a - b) / (c / a)", 0.7 + 0.5 * 3.2 / (3 / 0.7)),
        ("b^2 - (-b)^-c + -2^2", 6.25 - 2.5**-3 - 4),
        ("root(3, 8) + sqrt(4) + log(2, 8) + log10(100) + ln(exponentiale)", 10),
        ("ceil(b) + floor(b) + rem(b, 2) + quotient(b, 2)", -6.5),
        ("xor(a < c, b < c) + 2 * lt(b, a, c) + 4 * (!(a > c) && (a > c || true))", 6),
        ("piecewise(1, a > c, 2, a <= c) * 1.1e-5", 2.2e-5),
        (" + ".join(["a"] * 1500), 1050),
    ],
    ids=lambda x: str(x)[:20],
)
def test_mathml_keeps_its_value(formula, expected):
    text = from_sbml(libsbml.parseL3Formula(formula), None, str, "t")
    assert evaluate_numpy(parse(text, NAMES), VALUES) == pytest.approx(expected, rel=1e-12)


def test_a_network_replaces_a_parameter_a_rule_or_a_rate(tmp_path):
    parts = {
        "Rules": rule("assignmentRule", "spare", "2 * k"),
        "Reactions": reaction("decay", {"A": 1}, {}, "spare * A"),
    }
    for name, rate in {"k": "-spare * A", "spare": "-spare * A", "decay": "-decay"}.items():
        networks = {name: {"inputs": "A", "hidden": 2, "bounds": [0, 3]}}
        model = read(write_petab(tmp_path, settings={"networks": networks}, **parts)).model
        own = [f"{name}_{x}" for x in ("level", "amplitude", "length_scale")]
        assert (list(model.parameters), list(model.networks)) == (own, [name])
        names = model.quantities | {"cell": node("constant", label="cell")}
        assert model.equations["A"] is parse(f"({rate}) / cell", names)
        assert "network" in {x.op for x in ordered([model.equations["A"]])}
        assert ("no use for k" in " ".join(model.notes)) == (name != "k")


@pytest.mark.long
def test_a_network_in_a_petab_problem_learns_the_missing_rate(tmp_path):
    """The data fall as 2 / (1 + t): the rate constant of the model is really A / 2."""
    times = np.linspace(0.25, 4, 16)
    rows = [f"y | c | {t} | {2 / (1 + t)}" for t in times]
    recipe = {
        "scheme": "multistart",
        "starts": 4,
        "validation": 0,
        "adam": {"steps": 50},
        "bfgs": {"steps": 100},
    }
    network = {"inputs": "A", "hidden": 2, "bounds": [0, 2], "weight_prior": "normal(0, sqrt(3))"}
    config = write_petab(
        tmp_path,
        observables=f"{OBSERVABLES}\ny | A | 0.01",
        measurements="\n".join([MEASUREMENTS, *rows]),
        settings={"networks": {"k": network}, "ensemble": recipe},
    )
    # With zero weights, k is at the middle of its bounds.
    unfitted = stats.norm.logpdf(2 / (1 + times), 2 * np.exp(-times), 0.01).sum()
    assert likelihood(config) == pytest.approx(unfitted, rel=1e-5)
    command = [sys.executable, "-c", "from udeuq.cli import main; main()", "run", str(config)]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    bands = pd.read_csv(tmp_path / "results" / NAME / "bands.csv")
    learned = bands[(bands["quantity"] == "k") & bands["time"].between(0.25, 3)]
    assert len(learned) > 100
    np.testing.assert_allclose(learned["q50"], 1 / (1 + learned["time"]), atol=0.03)
    assert (tmp_path / "results/report.html").is_file()


def test_a_value_that_every_condition_replaces_may_be_a_dummy(tmp_path):
    config = write_petab(
        tmp_path,
        Parameters=parameters(k=1, spare=0),
        InitialAssignments=rule("initialAssignment", "A", "6 / spare"),
        conditions="conditionId | spare\nc | 3",
    )
    assert likelihood(config) == pytest.approx(stats.norm.logpdf(1.2, 2 * math.exp(-0.5), 0.1))


def test_the_cache_spares_the_libraries_and_follows_the_files(tmp_path):
    config = write_petab(tmp_path)
    assert read(config).model.nominal == {"k": 0.5}
    script = (
        "import json, sys, pathlib; from udeuq.pipeline.config import load_config;"
        "from udeuq.problem.inputs import read_inputs;"
        f"read_inputs(load_config(pathlib.Path(sys.argv[1])), '{NAME}');"
        "print(json.dumps(list(sys.modules)))"
    )
    imported = json.loads(subprocess.check_output([sys.executable, "-c", script, config]))
    assert not {"jax", "petab", "libsbml", "sympy"} & set(imported)
    before = read(config).identity
    write_petab(tmp_path, Compartments=compartment("cell", 3))
    assert read(config).model.constants["cell"] == 3
    assert read(config).identity != before


def test_a_missing_library_gives_the_install_command(tmp_path, monkeypatch):
    def absent(name):
        raise PackageNotFoundError(name)

    monkeypatch.setattr("udeuq.petab.load.version", absent)
    with pytest.raises(InputError, match=re.escape("pip install '.[petab]'")):
        read(write_petab(tmp_path))


def test_tolerances_are_tighter_unless_given(tmp_path):
    solver = read(write_petab(tmp_path, settings={"solver": {"rtol": 1e-4}})).solver
    assert (solver.rtol, solver.atol) == (1e-4, 1e-12)


def rate(formula, **more):
    return {"Reactions": reaction("decay", {"A": 1}, {}, formula, **more)}


def network(name, inputs="A", **more):
    return {"settings": {"networks": {name: {"inputs": inputs, "hidden": 2, **more}}}}


DITTO = '\ny | c | 1 | 1 | "'
STEADY = f"{MEASUREMENTS} | preequilibrationConditionId\ny | c | inf | 1 | "
MISTAKES = [
    ({"index": INDEX.replace(": 1", ": 3.0.0")}, "problem.yaml, line 1.*version 3.0.0 is not"),
    ({"index": INDEX.replace("sbml_files", "model_files")}, "other model languages"),
    ({"index": INDEX + "    mapping_files: [a]"}, "mappings are not supported"),
    ({"index": INDEX + "extensions: {sciml: {}}"}, "extensions are not supported"),
    ({"index": INDEX.replace("model.xml", "model.xml, model.xml")}, "several models"),
    ({"index": INDEX.replace("model.xml", "conditions.tsv")}, "not valid SBML"),
    ({"index": INDEX.replace("model.xml", "lost.xml")}, "sbml_files: there is no file"),
    ({"measurements": f"{MEASUREMENTS} | note{DITTO * 2}"}, "row 1: a quotation mark.*swallows"),
    ({"Rules": f"<algebraicRule>{maths('A - 1')}</algebraicRule>"}, r"line \d+.*algebraic rules"),
    ({"Constraints": f"<constraint>{maths('A > 1')}</constraint>"}, "constraints are not"),
    (rate("k", fast="true"), "reaction decay: fast reactions"),
    (rate("delay(A, 1)"), "reaction decay: `delay`.*not supported"),
    (rate("factorial(A)"), "`factorial`.*not supported"),
    (rate("k * AA"), "reaction decay: unknown id 'AA'. Did you mean 'A'"),
    (rate("piecewise(1, time == 1, 0)"), r"model.xml, equations.A: .*equality"),
    ({"Events": event("A < 1", "A", "2", priority=1)}, r"model.xml, line \d+, event: a priority"),
    ({"Events": event("A == 1", "A", "2")}, r"model.xml, line \d+, event: .*Use >= or <="),
    ({"Events": event("time > 1", "A", "2", more=f"<delay>{maths('1')}</delay>")}, "delayed"),
    ({"Rules": rule("rateRule", "A", "1")}, "reactions also change"),
    ({"Rules": rule("assignmentRule", "k", "1")}, "row 1, k: a rule of the model assigns"),
    ({"Rules": rule("assignmentRule", "spare", "spare")}, "cycle"),
    ({"Species": species("A", "")}, "A_at_0 has no value in the condition c"),
    ({"conditions": "conditionId | spar\nc | 1"}, "conditions.tsv, row 1, c, spar: .*'spare'"),
    ({"conditions": "conditionId | k\nc | 1"}, "parameter table also gives"),
    ({"conditions": "conditionId | spare\nc | A"}, "A changes with time"),
    ({"conditions": "conditionId\nc\nc"}, "row 2: c is also in"),
    ({"conditions": "conditionId,spare\nc,1"}, "conditions.tsv: not a PEtab table"),
    ({"conditions": "conditionId\nc | 1"}, "conditions.tsv: not a PEtab table"),
    ({"parameters": f"{PARAMETERS}\nkk | lin | 0 | 1 | 1 | 0"}, "kk: .*Did you mean 'k'"),
    ({"parameters": f"{PARAMETERS}\nk | log | 0 | 1 | 1 | 1"}, "no prior is uniform on the log"),
    ({"parameters": f"{PARAMETERS}\nk | lin | 2 | 1 | 1 | 1"}, "parameters.tsv, row 1, k: low"),
    ({"parameters": f"{PARAMETERS}\nk | lin | 0 | 1 | | 0"}, "nominalValue is missing"),
    ({"observables": f"{OBSERVABLES}\ny | A * s | 1"}, "row 1, y: 's' is in neither"),
    ({"observables": f"{OBSERVABLES}\ny | print('A') | 1"}, "cannot be read"),
    ({"observables": f"{OBSERVABLES}\ny | 9^9^9^9 | 1"}, "overflows"),
    ({"observables": f"{OBSERVABLES}\ny | A | 0"}, "observables.tsv, row 1, y: the sd"),
    ({"observables": f"{OBSERVABLES} | noiseDistribution\ny | A | 1 | cauchy"}, "'cauchy' is not"),
    ({"observables": f"{OBSERVABLES}\ny | A | noiseParameter1_y"}, "row 1: noiseParameters has 0"),
    ({"measurements": f"{MEASUREMENTS}\ny | d | 1 | 1"}, "row 1: 'd' is no condition"),
    ({"measurements": f"{MEASUREMENTS}\ny | c | 1 |"}, "measurement is missing"),
    ({"measurements": STEADY + "c"}, "steady-state measurement after pre-equilibration"),
    ({"measurements": STEADY, **rate("time")}, "model that depends on time"),
    (network("decai"), r"config.yaml, line \d+.*networks.decai: .*Did you mean 'decay'"),
    (network("A"), "'A' is a state"),
    (network("k", "B"), r"config.yaml, line \d+.*networks.k: unknown name 'B'"),
    (network("k", hiden=2), "networks.k.hiden: unknown key"),
    ({"settings": {"model": "model.yaml"}}, "`petab` takes the place"),
]


@pytest.mark.parametrize(("parts", "message"), MISTAKES, ids=[x[-30:] for _, x in MISTAKES])
def test_what_is_wrong_or_unsupported_is_named(tmp_path, parts, message):
    with pytest.raises(InputError, match=message):
        read(write_petab(tmp_path, **parts))

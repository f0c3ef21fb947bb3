"""A result belongs to what made it: change anything that some work reads, and that work is new.

Settings are found in the schema, so a new key is tested without being listed here.
"""

import copy
import json
from dataclasses import fields, replace
from typing import Literal, get_args, get_origin

import numpy as np
import pandas as pd
import pytest
from plans import plan
from problems import write
from pydantic import BaseModel

from udeuq import InputError
from udeuq.analyses.forecast.backtest import open_backtest, read_backtest
from udeuq.config.document import Document
from udeuq.pipeline.config import load_config, resolve
from udeuq.pipeline.job import execute
from udeuq.problem.inputs import read_inputs
from udeuq.problem.packing import pack, unpack
from udeuq.regression.plan import open_regression, read_regression
from udeuq.runtime.mpi import World
from udeuq.runtime.signals import Signals
from udeuq.runtime.work import Job, digest

METHODS = {"ensemble", "hmc", "nuts", "tempering", "vi"}
MODEL = """\
constants: {x0: 10}
inputs: {feed: {}}
states: {x: x0}
parameters: {k: {prior: "lognormal(-1, 1)"}, s: {prior: "lognormal(-1, 1)"}}
networks: {f: {inputs: [x], hidden: [2], weight_prior: "normal(0, 1)"}}
equations: {x: feed + f - k * x}
observables: {y: "normal(x, s)"}
"""
DOSED = """\
covariates: [weight]
doses: blood
states: {blood: 0}
parameters: {ke: {prior: "lognormal(-2, 1)"}}
equations: {blood: -ke * blood}
observables: {DV: "normal(blood / weight, 0.05)"}
"""
ROWS = np.random.default_rng(0).normal(size=(60, 2)).round(3).tolist()
FILES = {
    "model.yaml": MODEL,
    "data.csv": "t,y,feed\n0,9.9,1\n1,8.2,2\n2,6.7,3\n3,5.5,4\n4,4.5,5\n5,,6\n",
    "dosed.yaml": DOSED,
    "trial.csv": "ID,TIME,AMT,DV,WEIGHT\n1,0,100,.,50\n1,1,.,1.8,50\n1,2,.,1.6,50\n1,3,.,1.5,50\n",
    "decay.yaml": "states: {x: 1}\nparameters: {k: {prior: 'lognormal(0, 1)'}}\n"
    "equations: {x: -k * x}\nobservables: {y: 'normal(x, 0.1)'}\n",
    "truth.yaml": "states: {x: 1}\nequations: {x: -x}\nobservables: {y: 'normal(x, 0.1)'}\n",
    "rows.csv": "u,y\n" + "".join(f"{u},{y}\n" for u, y in ROWS) + "7,\n",
}
REAL = {
    "model": "model.yaml",
    "data": {"file": "data.csv"},
    "methods": sorted(METHODS),
    "predict": {"until": "4.5"},
    "ensemble": {"starts": 32, "scheme": "randomised"},
    "forecast": {"horizon": 2, "origins": ["3", "4"]},
    "scenarios": {"fast": {"set": {"k": "2 * k"}, "from": "1"}},
    "questions": {"top": {"peak": "x"}},
    "formulas": {"term": "f"},
    "design": {"times": {"stop": "4", "count": 5}, "repeats": 2},
    "calibration": {"replicates": 2},
    "profile": {"parameters": ["k"]},
    "new_states": {"states": {"x": "uniform(1, 2)"}},
    "withdraw": {"start": "1.5", "stop": "2.5"},
}
CONFIG = {
    "problems": {
        "real": REAL,
        "dosed": {"model": "dosed.yaml", "data": {"file": "trial.csv"}, "forecast": {"horizon": 1}},
        "made": {
            "model": "decay.yaml",
            "simulate": {"model": "truth.yaml", "times": {"stop": 3, "count": 4}},
            "calibration": {"replicates": 2},
        },
    },
    "regressions": {"line": {"data": {"file": "rows.csv", "target": "y"}, "models": ["forest"]}},
    "comparisons": {"both": {"kind": "side_by_side", "problems": ["real", "made"]}},
}
FITS = {*METHODS, "calibration", "forecast", "profile"}


def study(folder, config=CONFIG):
    for name, text in FILES.items():
        write(folder / name, text)
    return load_config(write(folder / "config.yaml", json.dumps(config)))


def results(config):
    """By work, what would show that it must be made again: its path, or its and its inputs'."""
    found = {}
    for work in plan(config):
        own = work.stamp and [work.stamp.name, *(found[x][1] for x in work.inputs)]
        kind = work.place["kind"] if work.rule.makes_shards else work.rule.name
        kind += " section" * (kind in FITS and not work.rule.makes_shards)
        found[work.output] = (work.name, kind), digest(own or str(work.output))
    marks = {key: set() for key, _ in found.values()}
    for key, mark in found.values():
        marks[key].add(mark)
    return marks


def renewed(before, after, name):
    """The kinds of work on `name` that keep nothing, and those that differ at all."""
    pairs = {kind: (x, after.get((n, kind), set())) for (n, kind), x in before.items() if n == name}
    afresh = {kind for kind, (old, new) in pairs.items() if not old & new}
    return afresh, {kind for kind, (old, new) in pairs.items() if old != new}


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    config = study(tmp_path_factory.mktemp("study"))
    return config, results(config)


@pytest.mark.parametrize(
    ("file", "old", "new", "name"),
    [
        ("model.yaml", "x0: 10", "x0: 100", "real"),
        ("model.yaml", "k * x", "k * x^2", "real"),
        ("model.yaml", 'k: {prior: "lognormal(-1', 'k: {prior: "lognormal(-2', "real"),
        ("model.yaml", "normal(0, 1)", "normal(0, 2)", "real"),
        ("model.yaml", "normal(x, s)", "laplace(x, s)", "real"),
        ("model.yaml", "feed: {}", "feed: {interpolation: step}", "real"),
        ("data.csv", "6.7", "6.8", "real"),
        ("data.csv", "6.7", "<6.7", "real"),
        ("data.csv", "\n1,", "\n1.1,", "real"),
        ("data.csv", "6.7,3", "6.7,3.5", "real"),
        ("trial.csv", ",100,", ",200,", "dosed"),
        ("trial.csv", ",50", ",25", "dosed"),
        ("trial.csv", "1,0,100,.,50\n", "1,0,100,.,50\n1,0.5,9,.,50\n", "dosed"),
        ("truth.yaml", "-x", "-2 * x", "made"),
        ("rows.csv", f"{ROWS[3][0]},", "5,", "line"),
    ],
)
def test_an_edited_file_renews_all_work_on_it_and_no_other(tmp_path, file, old, new, name):
    before = results(study(tmp_path))
    assert old in FILES[file]
    write(tmp_path / file, FILES[file].replace(old, new))
    after = results(load_config(tmp_path / "config.yaml"))
    assert renewed(before, after, name)[0] == {kind for own, kind in before if own == name}
    for other in {"real", "dosed", "made", "line"} - {name}:
        assert not renewed(before, after, other)[1]
    assert renewed(before, after, "")[1] >= {"report"}
    assert bool(renewed(before, after, "both")[0]) == (name in ("real", "made"))


@pytest.mark.parametrize(
    ("file", "old", "new", "name", "shown"),
    [
        ("model.yaml", "states", "# A comment.\nstates", "real", "predict"),
        ("model.yaml", "states", "labels: {x: 'Mass [g]'}\nstates", "real", "predict"),
        ("rows.csv", "\n7,\n", "\n8,\n", "line", "regression_score"),
        ("rows.csv", "u,y", "v,y", "line", "regression_model"),
    ],
)
def test_what_no_fit_reads_renews_only_the_results(tmp_path, file, old, new, name, shown):
    before = results(study(tmp_path))
    write(tmp_path / file, FILES[file].replace(old, new))
    _, changed = renewed(before, results(load_config(tmp_path / "config.yaml")), name)
    assert shown in changed
    assert not changed & {*FITS, "forest", "pilot"}


def other_values(section, keys=()):
    """Yield the keys of each number, switch and choice in some settings, with another value."""
    for name, field in type(section).model_fields.items():
        value, here = getattr(section, name), (*keys, field.alias or name)
        if isinstance(value, BaseModel):
            yield from other_values(value, here)
        elif get_origin(field.annotation) is Literal:
            yield here, next(x for x in get_args(field.annotation) if x != value)
        elif isinstance(value, bool):
            yield here, not value
        elif isinstance(value, int | float):
            yield here, value + 1 if isinstance(value, int) else 0.9 * value or 0.1


def with_value(config, keys, value):
    data = section = copy.deepcopy(config.document.data)
    for key in keys[:-1]:
        section = section.setdefault(key, {})
    section[keys[-1]] = str(value) if isinstance(value, bool | int | float) else value
    return resolve(Document(config.document.path, "", data, {}))


# The work that reads each section.
READERS = {
    "solver": FITS,
    "predict": {"predict", "calibrate", "questions", "scenarios", "new_states", "formulas"},
    **{name: {name, "calibration", "forecast", "predict"} for name in sorted(METHODS)},
    "ensemble": {*FITS, "predict"},
    "forecast": {"forecast", "forecast section"},
    "scenarios": {"scenarios"},
    "questions": {"questions"},
    "formulas": {"formulas"},
    "design": {"design"},
    "calibration": {"calibrate"},
    "profile": {"profile", "profile section"},
    "new_states": {"new_states"},
    "withdraw": {"withdrawal"},
    "correlated_errors": {"predict", "forecast"},
}
# Keys that only some of that work reads.
FEWER = {
    ("ensemble", "threshold"): {"predict", "calibrate", "forecast"},
    ("ensemble", "significance"): {"predict", "calibrate", "forecast"},
    ("ensemble", "check"): {"predict"},
    ("ensemble", "max_starts"): {"predict", "forecast"},
    ("hmc", "exact_draws"): {"predict"},
    ("hmc", "max_filters"): {"predict"},  # its jobs exist only with process noise
    ("tempering", "explorer"): {"predict"},  # it becomes hmc, which `auto` means here
    ("forecast", "hub", "targets"): {"forecast section"},
    ("forecast", "hub", "horizons"): {"forecast section"},
}
MORE = [
    (("solver", "atol"), 1e-5),
    (("solver", "max_step"), 0.1),
    (("predict", "until"), 5),
    (("predict", "scenarios"), {"high": {"x": "20"}}),
    (("predict", "against"), {"f": "x"}),
    (("ensemble", "threshold"), "none"),
    (("ensemble", "max_starts"), 50),
    (("hmc", "draws"), 50),
    # The schema's own default, which is not the one that a model with a network gets.
    (("tempering", "temperatures"), 12),
    (("forecast", "origins"), ["3"]),
    (("forecast", "hub", "targets"), {"y": "wk inc y"}),
    (("forecast", "hub", "horizons"), ["1"]),
    (("scenarios", "fast", "set", "k"), "3 * k"),
    (("scenarios", "fast", "from"), 2),
    (("scenarios", "fast"), {"draw": {"e": "beta(6, 4)"}, "set": {"k": "e * k"}}),
    (("questions", "top", "until"), 3),
    (("questions", "top", "scenario"), "fast"),
    (("questions", "top"), {"total": "x", "by": "sum"}),
    (("design", "times"), ["1", "2", "3"]),
    (("design", "target"), "formulas"),
    (("design", "conditions"), {"high": {"x": "20"}}),
    (("design", "observables"), "y"),
    (("design", "among"), "default"),
    (("calibration", "variants"), {"few": {"vi": {"steps": "5"}}}),
    (("profile", "parameters"), ["s"]),
    (("new_states", "states", "x"), "uniform(1, 3)"),
    (("withdraw", "stop"), 2.6),
    (("correlated_errors",), "none"),
]


@pytest.mark.parametrize("section", READERS)
def test_each_setting_renews_the_work_that_reads_it(base, section):
    config, before = base
    own = config.problems["real"].section(section)
    changes = [*other_values(own, (section,))] if isinstance(own, BaseModel) else []
    changes += [(keys, x) for keys, x in MORE if keys[0] == section]
    assert changes
    for keys, value in changes:
        after = results(with_value(config, ("problems", "real", *keys), value))
        assert FEWER.get(keys, READERS[section]) <= renewed(before, after, "real")[1], keys
        assert not renewed(before, after, "dosed")[1], keys


def test_the_sections_above_are_all_that_a_problem_has(base):
    files = {"model", "petab", "networks", "data", "simulate", "methods"}
    assert set(type(base[0].problems["real"]).model_fields) == files | set(READERS)


def test_each_setting_of_a_simulation_or_a_regression_renews_its_fits(base):
    config, before = base
    for keys, value in other_values(config.problems["made"].simulate, ("simulate",)):
        after = results(with_value(config, ("problems", "made", *keys), value))
        assert renewed(before, after, "made")[0] >= {"ensemble", "hmc", "calibration"}, keys
    for keys, value in other_values(config.regressions["line"].forest, ("forest",)):
        after = results(with_value(config, ("regressions", "line", *keys), value))
        assert renewed(before, after, "line")[0] >= {"forest", "regression_model"}, keys


def test_the_seed_renews_all_but_the_preparations(base):
    config, before = base
    after = results(with_value(config, ("seed",), 2))
    kept = {kind for (name, kind), x in before.items() if x & after[name, kind]}
    assert kept == {"prepare", "prepare_origins", "regression_prepare"}


def test_no_count_can_make_a_plan_too_long_to_list(base):
    config, refused = base[0], set()
    owners = {("problems", "real"): config.problems["real"]}
    owners["regressions", "line"] = config.regressions["line"]
    for owner, settings in owners.items():
        for keys, value in other_values(settings, owner):
            if type(value) is int:
                try:
                    assert len(plan(with_value(config, keys, 10**9))) < 1000, keys
                except InputError:
                    refused.add(keys[2:])
    assert refused >= {("tempering", "chains"), ("ensemble", "starts"), ("vi", "restarts")}


@pytest.mark.parametrize(
    ("keys", "value"),
    [
        (("problems", "real", "ensemble"), {"starts": "100000", "starts_per_shard": "1"}),
        (("problems", "real", "calibration"), {"replicates": "100000"}),
        (("regressions", "line"), {"simulate": {"folds": "100"}, "repetitions": "100"}),
    ],
)
def test_counts_that_together_make_too_many_jobs_are_refused(base, keys, value):
    with pytest.raises(InputError, match="more than 20,000 jobs"):
        plan(with_value(base[0], keys, value))


def test_every_array_of_the_rows_is_frozen_and_is_part_of_the_identity(base):
    inputs = read_inputs(base[0], "real")
    rows, again = inputs.observations, unpack(base[0], "real", *pack(inputs))
    assert again.identity == inputs.identity
    arrays = [x.name for x in fields(rows) if isinstance(getattr(rows, x.name), np.ndarray)]
    for name in arrays:
        other = replace(rows, **{name: np.nan_to_num(getattr(rows, name))[::-1] + 1})
        changed = replace(inputs, observations=other)
        assert changed.posterior != inputs.posterior, name


def preparations(config):
    return [x for x in plan(config) if "prepare" in x.rule.name and x.rule.name != "prepare"]


def test_backtests_and_regressions_load_what_was_frozen_when_the_files_are_gone(tmp_path):
    config = study(tmp_path)
    works = {(x.name, x.rule.name): x for x in plan(config)}
    read, rows = read_backtest(config, "dosed"), read_regression(config, "line").design.data
    for work in preparations(config):
        execute(Job(config, work, World(), Signals()))
    for name in FILES:
        (tmp_path / name).unlink()
    frozen = open_backtest(works["dosed", "backtest"].inputs[1])
    assert frozen.outcomes == read.outcomes
    assert [x.identity for x in frozen.cases] == [x.identity for x in read.cases]
    assert frozen.model_of(frozen.cases[0]).canonical == read.model_of(read.cases[0]).canonical
    assert works["dosed", "backtest"].inputs[1] in works["dosed", "prepare"].inputs
    again = open_regression(Job(config, works["line", "regression_score"], World(), Signals()))
    pd.testing.assert_series_equal(
        *(pd.Series(vars(x)).map(repr) for x in (again.design.data, rows))
    )


def test_a_file_that_changes_between_the_plan_and_its_preparation_is_refused(tmp_path):
    works = [x for x in plan(study(tmp_path)) if "prepare" in x.rule.name]
    for name, old, new in (("trial.csv", ",100,", ",200,"), ("rows.csv", "u,y", "v,y")):
        write(tmp_path / name, FILES[name].replace(old, new))
    config = load_config(tmp_path / "config.yaml")
    for work in (x for x in works if x.name in ("dosed", "line")):
        with pytest.raises(InputError, match="changed while it ran"):
            execute(Job(config, work, World(), Signals()))

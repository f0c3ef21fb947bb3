"""The problems of the comparison, as udeuq's config states each and as the peers are given it."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from protocol import MODELS

import udeuq
from udeuq.api.problem import Problem

FLU = Path(__file__).parents[2] / "examples/flu"
TOLERANCES = {"rtol": 1e-6, "atol": 1e-8}  # udeuq's defaults
MULTISTART = {  # as in docs/guides/petab.md
    "scheme": "multistart",
    "validation": 0,
    "starts": 64,
    "adam": {"steps": 100, "rate": 0.05},
    "bfgs": {"steps": 300},
}


@dataclass
class Case:
    name: str
    config: Path
    for_peers: Callable[["Case"], dict[str, Any]]  # what their jobs hold
    best: tuple[float, float] | None = None  # the known log-likelihood, and how near counts as it
    reference: pd.DataFrame | None = None  # a posterior's `mean` and `sd`

    @cached_property
    def problem(self) -> Problem:
        return udeuq.load(self.config, self.name)


def _config(folder: Path, name: str, **entry: Any) -> Path:
    path = folder / f"{name}.yaml"
    path.write_text(json.dumps({"problems": {name: entry}}, default=str))
    return path


def lynx_hare(folder: Path, data: Path) -> Case:
    """`data` has `hudson-bay-lynx-hare.csv`, and the reference `posterior.csv`."""
    file = data / "hudson-bay-lynx-hare.csv"
    table = pd.read_csv(file, comment="#", skipinitialspace=True)
    reference = pd.read_csv(data / "posterior.csv", index_col="quantity")
    columns = {"time": table["Year"] - 1900, "hare": table["Hare"], "lynx": table["Lynx"]}
    job = {
        "data": {"n": len(table), **{k: x.tolist() for k, x in columns.items()}, **TOLERANCES},
        "start": np.log(reference["mean"]).tolist(),
        "dense": True,
        "warmup": 500,
    }
    rows = {"file": file, "time": "Year", "origin": 1900}
    config = _config(folder, "lynx_hare", model=MODELS / "lynx_hare.yaml", data=rows)
    return Case("lynx_hare", config, lambda _: job, reference=reference)


def flu(folder: Path, data: None) -> Case:
    rows = {"file": FLU / "cases.csv", "time": "date", "origin": "1978-01-21"}
    return Case("flu", _config(folder, "flu", model=FLU / "learned.yaml", data=rows), _flu_job)


def _flu_job(case: Case) -> dict[str, Any]:
    """Return the data, with the numbers that udeuq chose for the network's default prior."""
    model = case.problem._system.model
    scales = [x.prior.args for x in list(model.parameters.values())[2:]]
    weights = [prior.args for count, prior in model.networks["beta"].priors for _ in range(count)]
    means, sds = np.array([(-0.7, 0.2), (-2.5, 1), *scales, *weights], float).T
    in_bed = pd.read_csv(FLU / "cases.csv", comment="#")["in_bed"].tolist()
    data = {
        "n": len(in_bed),
        "time": list(range(1, len(in_bed) + 1)),
        "in_bed": in_bed,
        "means": means.tolist(),
        "sds": sds.tolist(),
        "centre": 7.0,
        "half_span": 7.0,
        "output_size": 1.9848012475348,  # of the raw output, under the weights' priors
    }
    return {"data": data | TOLERANCES, "start": data["means"], "dense": False, "warmup": 300}


def boehm(folder: Path, data: Path) -> Case:
    """`data` is the YAML file of `Boehm_JProteomeRes2014`."""
    config = _config(folder, "boehm", petab=data, methods=["ensemble"], ensemble=MULTISTART)
    job = {"petab": str(data), "rtol": 1e-7, "atol": 1e-12}  # udeuq's defaults for PEtab
    return Case("boehm", config, lambda _: job, best=(-138.222, 0.1))


def consett(folder: Path, data: Path) -> Case:
    """`data` is a table of `week` and `cases`, of which the first 42 rows are fitted."""
    table, file = pd.read_csv(data)[:42], folder / "consett.csv"
    table.to_csv(file, index=False)
    config = _config(
        folder,
        "consett",
        model=MODELS / "consett.yaml",
        data={"file": file, "time": "week"},
        methods=["ensemble"],
        ensemble={"scheme": "multistart", "validation": 0, "recipe": "second_order", "starts": 16},
    )
    return Case("consett", config, lambda _: {"data": table.to_dict("list")}, best=(-104.27, 0.5))


CASES = {x.__name__: x for x in (lynx_hare, flu, boehm, consett)}

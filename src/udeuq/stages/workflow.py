"""What the rules in `workflow/rules` need to know. Imports no JAX."""

import os
import shlex
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from udeuq.config.load import load_config
from udeuq.errors import InputError
from udeuq.runtime.machine import find_compiler, usable_cores
from udeuq.runtime.shards import parse_shard
from udeuq.stages.plan import Plan, make_plan


class Jobs:
    """The plan, as paths and resources. `workflow` and `config` are Snakemake's globals."""

    def __init__(self, workflow: Any, config: dict[str, Any]) -> None:
        try:
            path = _config_path(workflow, config)
            loaded = load_config(path, _given_path(config, "udeuq_results"))
            loaded = replace(loaded, results=_short(loaded.results))
            if any(brace in str(loaded.results) for brace in "{}"):
                raise InputError(f"{loaded.results}: braces mean wildcards. Use another --results.")
            self.ranks = int(_default_resource(workflow, "ranks", 1))
            cores = workflow.resource_settings.cores or usable_cores()
            self.plan: Plan = make_plan(loaded, self.ranks, cores)
        except InputError as failure:
            print(f"Error: {failure}", file=sys.stderr, flush=True)
            # Snakemake would wrap any exception in a traceback, and exit with another status.
            os._exit(2)
        self.results = str(loaded.results)
        self.command = [sys.executable, "-m", "udeuq.stages.job"]
        self.command += [f"--config={path}", f"--results={self.results}"]

    @property
    def shell(self) -> str:
        return shlex.join(self.command)

    def prepared(self, wildcards: Any) -> str:
        return str(self.plan.layouts[wildcards.name].prepared)

    def chain_inputs(self, wildcards: Any) -> list[str]:
        needed = self.plan.layouts[wildcards.name].initial_starts
        shards = self.plan.units.get((wildcards.name, "ensemble"), [])
        first = [path for path in shards if (parse_shard(path.stem) or range(0)).start < needed]
        return [self.prepared(wildcards), *map(str, first)]

    def units(self, name: str, method: str) -> list[str]:
        return [str(path) for path in self.plan.units[name, method]]

    def stamp(self, name: str = "", method: str = "") -> str:
        return str(self.plan.stamp(name, method))

    def stamps(self) -> list[str]:
        keys = [("", ""), *((name, "") for name in self.plan.layouts), *self.plan.units]
        return [self.stamp(*key) for key in keys]

    def stores(self, name: str) -> list[str]:
        methods = self.plan.config.problems[name].methods
        return [f"{self.results}/{name}/{method}.nc" for method in methods]

    def everything(self) -> list[str]:
        """Snakemake remakes a missing file only if asked for it."""
        tables = ("summary.csv", "bands.csv", "metrics.csv", "data.csv")
        files = [f"{self.results}/{name}/{x}" for name in self.plan.layouts for x in tables]
        files += [store for name in self.plan.layouts for store in self.stores(name)]
        return [f"{self.results}/report.html", *files, *self.stamps()]

    def announce(self) -> None:
        automatic = any(x.solver.engine == "auto" for x in self.plan.config.problems.values())
        if automatic and not find_compiler():
            print(
                "Warning: no C++ compiler was found, so models that are not yet compiled use the "
                "much slower diffrax engine. Install g++ or clang++, or name one in CXX.",
                file=sys.stderr,
            )


def renew_stamp(path: str, log: str) -> None:
    """Older stamps go, so that returning to earlier settings also counts as a change."""
    stamp = Path(path)
    for old in stamp.parent.glob(f"{stamp.name.split('@')[0]}@*"):
        old.unlink()
    stamp.touch()
    Path(log).write_text(f"The settings behind {stamp.name} are new.\n", encoding="utf-8")


def _default_resource(workflow: Any, name: str, fallback: Any) -> Any:
    given = workflow.resource_settings.default_resources
    found = given.get(name) if given else None
    if found is None or found.value is None:
        return fallback
    return (
        found.evaluate({}, input=[], attempt=1, threads=1).value
        if found.is_evaluable()
        else found.value
    )


def _config_path(workflow: Any, config: dict[str, Any]) -> Path:
    for key in workflow.config_settings.config:
        if not key.startswith("udeuq_"):
            raise InputError(f"--config {key}=… is not read. Put `{key}` in the config file.")
    given = list(workflow.overwrite_configfiles or [])
    if len(given) > 1:
        raise InputError("Config files are not merged. Give one --configfile.")
    return _given_path(config, "udeuq_config") or _short(Path(given[0] if given else "config.yaml"))


def _given_path(config: dict[str, Any], key: str) -> Path | None:
    return _short(Path(unquote(config[key]))) if key in config else None


def _short(path: Path) -> Path:
    """One spelling for a path, since Snakemake tells files apart by theirs."""
    path = path.resolve()
    inside = path.is_relative_to(Path.cwd()) and path != Path.cwd()
    return path.relative_to(Path.cwd()) if inside else path

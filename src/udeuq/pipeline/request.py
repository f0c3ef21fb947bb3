"""From Snakemake's command line and profile to a schedule. Imports no JAX."""

import re
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from udeuq.errors import InputError
from udeuq.pipeline.config import load_config
from udeuq.pipeline.engine_advice import engine_advice
from udeuq.pipeline.moving import move_aside, move_notice
from udeuq.pipeline.partial import partial_jobs
from udeuq.pipeline.plan import is_lost, make_plan, read_folders, refitting
from udeuq.pipeline.priorities import cheapest_first
from udeuq.pipeline.provisional import is_provisional
from udeuq.pipeline.schedule import RunSchedule, make_batches
from udeuq.pipeline.versions import folder_of, other_versions
from udeuq.runtime.machine import is_writable
from udeuq.runtime.placement import PLACEMENT_KEYS, Placement, read_placement
from udeuq.runtime.units import damage
from udeuq.runtime.work import Work

# Besides a dry-run, Snakemake's options that run no job.
LOOKING = re.compile(r"-[SDl]$|--(lint|list|(d3)?dag|(rule|file)graph|(detailed-)?summary|unlock)")


def make_schedule(workflow: Any, config: dict[str, Any]) -> tuple[RunSchedule, bool, set[Path]]:
    """Return the schedule, whether any problem leaves the engine to udeuq, and unusable outputs.

    Those are provisional, damaged or another version's. A run makes them again, after it has moved
    the last two kinds aside.
    """
    loaded = load_config(_config_path(workflow, config), _given_path(config, "udeuq_results"))
    loaded = replace(loaded, results=_short(loaded.results))
    if any(brace in str(loaded.results) for brace in "{}"):
        raise InputError(f"{loaded.results}: braces mean wildcards. Use another --results.")
    folders, placement = read_folders(loaded), _placement(workflow)
    works = make_plan(loaded, folders, placement)
    partial = str(workflow.config_settings.config.get("partial")).lower() in ("true", "1", "yes")
    unusable: set[Path] = set()
    if workflow.is_main_process:
        looking = workflow.output_settings.dryrun or any(map(LOOKING.match, sys.argv[1:]))
        if not looking and not is_writable(loaded.results):
            raise InputError(
                f"{loaded.results} cannot be written. Free some space, mend its permissions, or "
                "give the run another `results` folder."
            )
        others = other_versions(loaded.results, works)
        if others and partial:
            raise InputError(
                f"{move_notice(loaded.results, others)} So there is nothing for a partial report. "
                "Run without the partial option."
            )
        if looking:
            if others:
                print(f"Note: {move_notice(loaded.results, others)}", file=sys.stderr)
            unusable = _find_damaged(works, set_aside=False)
            unusable |= {x.output for x in works if folder_of(x) in others}
        else:
            if moved := move_aside(loaded, works):
                print(*moved, sep="\n", file=sys.stderr, flush=True)
                works = make_plan(loaded, folders, placement)
            while _find_damaged(works, set_aside=True):
                # Without a damaged shard, another that overlaps it may come into the plan.
                works = make_plan(loaded, folders, placement)
        unusable |= {x.output for x in refitting(works) if is_lost(x)}
        unusable |= {x.output for x in works if x.stamp and is_provisional(x.output)}
        for line in engine_advice(folders):
            print(f"Warning: {line}", file=sys.stderr)
    whole = works * partial
    if partial:
        works = partial_jobs(make_plan(loaded, folders, placement, partial=True))
        unusable = {x.output for x in works}  # the run may have gone on since
    document, batches = loaded.document, make_batches(works, placement)
    schedule = RunSchedule(
        *(document.path, document.text, loaded.results, placement, works, batches, loaded.parts),
        priorities=cheapest_first(works, folders),
        whole=whole,
    )
    return schedule, any(x.solver.engine == "auto" for x in loaded.problems.values()), unusable


def _find_damaged(works: list[Work], set_aside: bool) -> set[Path]:
    """Warn of damaged shards and return them. If `set_aside`, rename them so they are redone."""
    harms = {x.output: harm for x in works if "identity" in x.place and (harm := damage(x.output))}
    for path, harm in harms.items():
        remedy = "A run would redo it"
        if set_aside:
            remedy = f"It is now {path.replace(path.with_suffix('.damaged')).name}, and is redone"
        print(f"Warning: {harm}. {remedy}.", file=sys.stderr)
    return set(harms)


def _placement(workflow: Any) -> Placement:
    """Return where jobs run, from the profile's `default-resources`."""
    settings, resources = workflow.resource_settings, {}
    for key in PLACEMENT_KEYS:
        given = settings.default_resources.get(key) if settings.default_resources else None
        if value := given and (given.raw if given.is_evaluable() else given.value):
            resources[key] = str(value).strip("'\"")
    # Snakemake has not chosen its executor yet, but only a scheduler's run has a count of jobs.
    scheduled = settings.nodes or workflow.remote_exec
    return read_placement(resources, None if scheduled else settings.cores or 1)


def _config_path(workflow: Any, config: dict[str, Any]) -> Path:
    for key in workflow.config_settings.config:
        if key not in ("partial", "udeuq_config", "udeuq_results"):
            raise InputError(f"--config {key}=… is not read. Put `{key}` in the config file.")
    given = list(workflow.overwrite_configfiles or [])
    if len(given) > 1:
        raise InputError("Config files are not merged. Give one --configfile.")
    return _given_path(config, "udeuq_config") or _short(Path(given[0] if given else "config.yaml"))


def _given_path(config: dict[str, Any], key: str) -> Path | None:
    return _short(Path(unquote(config[key]))) if key in config else None


def _short(path: Path) -> Path:
    """Return one spelling for a path, since Snakemake tells files apart by their spelling."""
    path = path.resolve()
    inside = path.is_relative_to(Path.cwd()) and path != Path.cwd()
    return path.relative_to(Path.cwd()) if inside else path

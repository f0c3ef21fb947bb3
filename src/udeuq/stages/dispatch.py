"""From a job's arguments to its stage. Each is imported only when it runs: most need no JAX."""

import logging
from argparse import Namespace
from contextlib import nullcontext
from pathlib import Path

from udeuq.config.load import Config, load_config
from udeuq.errors import InputError
from udeuq.runtime.mpi import World
from udeuq.runtime.units import locked, restore
from udeuq.stages.analyses import section_folders
from udeuq.stages.layout import Layout, problem_layout

log = logging.getLogger("udeuq")


def dispatch(args: Namespace, world: World) -> None:
    config = load_config(args.config, args.results)
    methods, left_out = _chosen(config, args.only)
    if args.stage == "report":
        from udeuq.stages.report import write_report

        shown = {each.split("/")[0] for each in args.only or config.regressions}
        regressions = [name for name in config.regressions if name in shown]
        sections = [] if args.only else section_folders(config)
        for line in write_report(config.results, methods, regressions, sections):
            log.warning("Warning: %s", line)
        return
    if args.stage == "embed":
        from udeuq.stages.embed import embed_all

        embed_all(config)
        return
    if args.stage == "compare":
        from udeuq.stages.compare import compare

        compare(config, args.name)
        return
    if args.name in config.regressions:
        from udeuq.stages.regression import run_stage

        run_stage(config, args)
        return
    layout = problem_layout(config, args.name)
    match args.stage:
        case "prepare":
            from udeuq.stages.prepare import prepare

            _require_current(layout, args.output, layout.prepared)
            prepare(layout)
        case "fit":
            if args.method != "calibration":  # it has several identities, and checks them itself
                _require_current(layout, args.output, layout.unit(args.method, args.output.stem))
            _fit(layout, args.method, args.output, world)
        case "gather":
            from udeuq.stages.gather import gather_starts

            gather_starts(layout, args.output, left_out)
        case "combine":
            from udeuq.stages.combine import combine_chains

            combine_chains(layout, args.method, args.output, left_out)
        case "select":
            from udeuq.stages.select import select

            select(layout, args.input, args.output)
        case "predict":
            from udeuq.stages.predict import predict

            predict(layout, args.method, args.input, args.output)
        case "calibrate":
            from udeuq.stages.calibration import calibrate

            calibrate(layout)
        case "profile":
            from udeuq.stages.profile import gather_profiles

            gather_profiles(layout)
        case "new_states":
            from udeuq.stages.new_states import predict_new_states

            predict_new_states(config, layout)
        case "figures":
            from udeuq.stages.figures import draw_figures
            from udeuq.stages.summarise import summarise

            summarise(layout.folder, methods[args.name])
            refits = [methods.get(refit, []) for refit in config.refits(args.name)]
            tested = [x for x in methods[args.name] if refits and all(x in y for y in refits)]
            draw_figures(layout.folder, methods[args.name], tested)


def _chosen(
    config: Config, only: list[str] | None
) -> tuple[dict[str, list[str]], list[str] | None]:
    """The methods to report by problem; and, for a partial report, those left out."""
    methods: dict[str, list[str]] = {}
    left_out = []
    for name, settings in config.problems.items():
        for method in settings.methods:
            if only is None or f"{name}/{method}" in only:
                methods.setdefault(name, []).append(method)
            else:
                left_out.append(f"{method} for {name}")
    return methods, left_out if only else None


def _require_current(layout: Layout, output: Path, expected: Path) -> None:
    if output != expected:
        raise InputError(f"The inputs of {layout.inputs.name} changed while it ran. Run it again.")


def _fit(layout: Layout, method: str, output: Path, world: World) -> None:
    with locked(output) if world.rank == 0 else nullcontext():
        if world.allgather(world.rank == 0 and restore(output))[0]:
            log.debug("Restored %s, which an earlier job finished", output.name)
        elif method == "ensemble":
            from udeuq.stages.shard import run_shard

            run_shard(layout, output, world)
        elif method == "calibration":
            from udeuq.stages.replicates import run_replicates

            run_replicates(layout, output)
        elif method == "profile":
            from udeuq.stages.profile_shard import run_profile_shard

            run_profile_shard(layout, output)
        else:
            from udeuq.stages.chain import run_chain

            run_chain(layout, method, output, world)

"""The entry point of every workflow job: `python -m udeuq.stages.job STAGE …`.

Each stage is imported only when it runs, and after the thread limits are set.
"""

import argparse
import faulthandler
import logging
import os
import sys
import time
import traceback
from pathlib import Path

from udeuq.errors import InputError
from udeuq.runtime.machine import cache_folder
from udeuq.runtime.mpi import World, launch_command

# Begins the line of a log that says why its job failed.
FAILURE = "Failed: "

log = logging.getLogger("udeuq")


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser()
    parser.add_argument("stage")
    for option in ("config", "results", "log", "output", "input"):
        parser.add_argument(f"--{option}", type=Path)
    parser.add_argument("--name")
    parser.add_argument("--method", default="ensemble")
    parser.add_argument("--ranks", type=int, default=1)
    parser.add_argument("--launcher", default="mpiexec")
    parser.add_argument("--launched", action="store_true")
    return parser.parse_args()


def _limit_threads() -> None:
    # XLA ignores its own thread flags, but sizes its pool by PJRT_NPROC.
    for name in ("PJRT_NPROC", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS"):
        os.environ[name] = "1"
    os.environ.setdefault("MPIR_CVAR_ENABLE_HEAVY_YIELD", "1")  # or a waiting rank spins
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(cache_folder("jax")))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.2")


def _run(args: argparse.Namespace, world: World) -> None:
    from udeuq.config.load import load_config
    from udeuq.stages.layout import problem_layout

    config = load_config(args.config, args.results)
    if args.stage == "report":
        from udeuq.stages.report import write_report

        methods = {name: settings.methods for name, settings in config.problems.items()}
        for line in write_report(config.results, methods):
            log.warning("Warning: %s", line)
        return
    layout = problem_layout(config, args.name)
    methods_of_problem = layout.inputs.settings.methods
    unit = layout.unit(args.method, args.output.stem)
    expected = {"prepare": layout.prepared, "shard": unit, "chain": unit}
    if expected.get(args.stage, args.output) != args.output:
        raise InputError(f"The inputs of {args.name} changed while it ran. Run it again.")
    match args.stage:
        case "prepare":
            from udeuq.stages.prepare import prepare

            prepare(layout)
        case "shard":
            from udeuq.stages.shard import run_shard

            run_shard(layout, args.output, world)
        case "chain":
            from udeuq.stages.chain import run_chain

            run_chain(layout, args.method, args.output, world)
        case "combine":
            from udeuq.stages.combine import combine_chains

            combine_chains(layout, args.method, args.output)
        case "gather":
            from udeuq.stages.gather import gather_starts

            gather_starts(layout, args.output)
        case "select":
            from udeuq.stages.select import select

            select(layout, args.input, args.output)
        case "predict":
            from udeuq.stages.predict import predict

            predict(layout, args.method, args.input, args.output)
        case "figures":
            from udeuq.stages.figures import draw_figures
            from udeuq.stages.summarise import summarise

            summarise(layout.folder, methods_of_problem)
            draw_figures(layout.folder, methods_of_problem)


def _title(args: argparse.Namespace) -> str:
    task = args.output.stem if args.stage in ("shard", "chain") else args.stage
    method = args.stage not in ("prepare", "figures", "report", "embed") and args.method
    return ", ".join(filter(None, (args.name, method, task)))


def main() -> None:
    args = _arguments()
    _limit_threads()
    args.log.parent.mkdir(parents=True, exist_ok=True)
    with args.log.open("a", encoding="utf-8", buffering=1) as file:
        faulthandler.enable(file)
        log.setLevel(logging.INFO)
        log.propagate = False
        log.handlers = [logging.StreamHandler(file), logging.StreamHandler()]
        world = World()
        try:
            if args.ranks > 1 and not args.launched:
                own = [sys.executable, "-m", "udeuq.stages.job", *sys.argv[1:], "--launched"]
                command = launch_command(args.launcher, args.ranks, own)
                os.execv(command[0], command)
            world = World(args.ranks)
            print(f"{args.stage} {args.output}, rank {world.rank} of {world.size}", file=file)
            began = time.monotonic()
            _run(args, world)
            if world.rank == 0:
                log.info("%s: done in %.0f s", _title(args), time.monotonic() - began)
        except InputError as failure:
            log.error("%s%s", FAILURE, failure)
            world.abort(2)
        except Exception as failure:
            traceback.print_exc(file=file)
            log.error("%s%s: %s", FAILURE, type(failure).__name__, failure)
            world.abort(1)


if __name__ == "__main__":
    main()

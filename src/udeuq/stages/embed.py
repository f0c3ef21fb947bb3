"""Every UMAP of a run, in one process."""

import os

from udeuq.config.load import Config
from udeuq.report.clouds import read_clouds, read_draws
from udeuq.report.fit import read_fits
from udeuq.report.section import write_section
from udeuq.report.umaps import across_problems, across_thresholds
from udeuq.runtime.machine import cache_folder
from udeuq.stages.analyses import analysed


def embed_all(config: Config) -> None:
    # Or numba writes beside umap's source, which may be read-only or shared by other CPUs.
    os.environ["NUMBA_CACHE_DIR"] = str(cache_folder("numba"))
    for name in analysed(config, "umap"):
        folder = config.results / name
        clouds = read_clouds(folder, read_fits(folder, config.problems[name].methods))
        write_section(folder / "umap", across_thresholds(clouds, config.seed))
    for name, comparison in config.comparisons.items():
        if comparison.kind == "umap":
            stores = {x: config.results / x / "ensemble.nc" for x in comparison.problems}
            members = {problem: read_draws(store) for problem, store in stores.items()}
            write_section(config.results / name, across_problems(members, config.seed))

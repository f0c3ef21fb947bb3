"""A working example to edit."""

import shutil
from pathlib import Path

from udeuq.bundle import bundled
from udeuq.errors import InputError


def init_folder(folder: Path) -> None:
    sources = {"Snakefile": bundled("Snakefile")}
    sources |= {path.name: path for path in bundled("examples/flu").iterdir() if path.is_file()}
    if taken := [name for name in sources if (folder / name).exists()]:
        raise InputError(f"{folder} already holds {', '.join(taken)}. Choose another folder.")
    folder.mkdir(parents=True, exist_ok=True)
    for name, source in sources.items():
        shutil.copyfile(source, folder / name)

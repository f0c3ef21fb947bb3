"""A finished figure, and its three files. Imports no matplotlib."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from udeuq.runtime.files import atomic

SIGNATURE = b"Software\0udeuq"  # in each PNG's header, to tell old figures from the user's own
FORMATS = ("png", "svg", "csv")


@dataclass(frozen=True)
class Figure:
    """A picture for the page, the same in vectors, and its numbers. `file` names the first."""

    file: str
    title: str
    caption: str
    png: bytes = b""
    svg: bytes = field(default=b"", compare=False)
    csv: bytes = field(default=b"", compare=False)


def save_figures(folder: Path, figures: Sequence[Figure]) -> list[dict[str, str]]:
    """Write the figures in place of any earlier ones, and return their entries for an index."""
    names = {figure.file for figure in figures}
    for path in [x for x in folder.glob("*.png") if x.name not in names]:
        with path.open("rb") as file:
            is_ours = SIGNATURE in file.read(200)
        if is_ours:
            for each in figure_files(path):
                each.unlink()
    for figure in figures:
        for kind in FORMATS:
            if (content := getattr(figure, kind)) or kind == "png":
                with atomic((folder / figure.file).with_suffix(f".{kind}")) as scratch:
                    scratch.write_bytes(content)
    return [{"file": x.file, "title": x.title, "caption": x.caption} for x in figures]


def figure_files(png: Path) -> list[Path]:
    """Return the files of one figure that exist, with the PNG last."""
    svg, csv = png.with_suffix(".svg"), png.with_suffix(".csv")
    # Beside a lone PNG, as earlier versions wrote, a CSV is some other table.
    return [x for x in ([csv, svg, png] if svg.exists() else [png]) if x.exists()]


def load_figure(folder: Path, entry: Mapping[str, str]) -> Figure:
    """Return a saved figure as the page shows it, without its vectors and numbers."""
    file = entry["file"]
    return Figure(file, entry["title"], entry["caption"], (folder / file).read_bytes())

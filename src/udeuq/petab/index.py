"""A PEtab problem's YAML file: which files it is made of."""

from pathlib import Path
from typing import Annotated, NamedTuple

from pydantic import Field

from udeuq.config.document import Document, Keys, Schema, read_document
from udeuq.config.fields import OneOrMore

MAX_FILE_BYTES = 100_000_000

Names = Annotated[list[str], Field(min_length=1), OneOrMore]


class _Problem(Schema):
    sbml_files: Names
    condition_files: Names
    measurement_files: Names
    observable_files: Names
    visualization_files: Annotated[list[str], OneOrMore] | None = None


class _Index(Schema):
    format_version: str
    parameter_file: Names
    problems: Annotated[list[_Problem], Field(min_length=1)]


class Files(NamedTuple):
    sbml: Path
    parameters: list[Path]
    conditions: list[Path]
    observables: list[Path]
    measurements: list[Path]

    @property
    def all(self) -> list[Path]:
        tables = (self.parameters, self.conditions, self.observables, self.measurements)
        return [self.sbml, *(path for paths in tables for path in paths)]


def read_index(path: Path) -> Files:
    document = read_document(path)
    _refuse_unsupported(document)
    index = document.validate(_Index, {k: x for k, x in document.data.items() if k != "extensions"})
    if len(index.problems) > 1 or len(index.problems[0].sbml_files) > 1:
        raise document.error(
            ("problems",), "several models are not supported. Make each a problem in the config."
        )

    def listed(key: str) -> list[Path]:
        return [_file(document, x, ("problems", 0, key)) for x in getattr(index.problems[0], key)]

    return Files(
        listed("sbml_files")[0],
        [_file(document, name, ("parameter_file",)) for name in index.parameter_file],
        listed("condition_files"),
        listed("observable_files"),
        listed("measurement_files"),
    )


def _refuse_unsupported(document: Document) -> None:
    version = document.data.get("format_version")
    if version is None:
        raise document.error((), "this has no `format_version`. Name a PEtab problem's YAML file.")
    if str(version).split(".")[0] != "1":
        raise document.error(
            ("format_version",), f"PEtab version {version} is not supported. Use version 1."
        )
    if document.data.get("extensions"):
        raise document.error(("extensions",), "PEtab extensions are not supported. Remove them.")
    problems = document.data.get("problems")
    for i, problem in enumerate(problems if isinstance(problems, list) else []):
        for key, what in (("model_files", "other model languages"), ("mapping_files", "mappings")):
            if isinstance(problem, dict) and key in problem:
                raise document.error(
                    ("problems", i, key),
                    f"{what} are not supported. Give an SBML model in `sbml_files`, and use its "
                    "ids in the tables.",
                )


def _file(document: Document, name: str, keys: Keys) -> Path:
    if "://" in name:
        raise document.error(keys, f"URLs are not supported. Save {name} beside this file.")
    path = document.path.parent / name
    if not path.is_file():
        raise document.error(keys, f"there is no file {path}. Paths are relative to this file.")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise document.error(
            keys, f"{name} is over {MAX_FILE_BYTES:,} bytes. Is it the right file?"
        )
    return path

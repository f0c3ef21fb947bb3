"""Write docs/reference/api.md and docs/reference/config.md from the code.

    python docs/generate.py

A config key's meaning is its field's `description`, or else its line in reference/keys.yaml.
"""

import ast
import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo
from ruamel.yaml import YAML

import udeuq
import udeuq.regression
from udeuq.api.findings import Findings
from udeuq.api.problem import Problem
from udeuq.api.result import FitResult
from udeuq.pipeline.config import ConfigFile, ProblemSettings
from udeuq.regression.settings import RegressionSettings

DOCS = Path(__file__).resolve().parent
NOTICE = "<!-- Written by docs/generate.py. Do not edit. -->"

API_OPENING = """\
# Python API

[From Python](../start/python.md) and [Regression](../guides/regression.md#python) have examples."""

CONFIG_OPENING = """\
# Config

A config file names the problems to fit. Paths are relative to it. An unknown key is an error that
gives the line and the nearest valid key.

```yaml
problems:
  flu:
    model: constant.yaml
    data: {file: cases.csv, time: date, origin: 1978-01-21}
    ensemble: {starts: 1000}
ensemble:
  recipe: published
```

A problem can override `solver`, `predict` and a method's section, key by key. Above, `flu` has
1,000 starts and the recipe `published`. Below, `*` stands for any name or list entry."""

# `ConfigFile` leaves these entries untyped, since each is validated on its own.
ENTRIES = {"problems": dict[str, ProblemSettings], "regressions": dict[str, RegressionSettings]}
SCALARS = {bool: "true or false", int: "integer", float: "number", str: "text", Any: "anything"}
LIMITS = {"ge": "≥", "gt": ">", "le": "≤", "lt": "<"}
OVERFLOW_GUARD = 10**9


def api_page() -> str:
    blocks = [NOTICE, API_OPENING]
    for module in (udeuq, udeuq.regression):
        if module is udeuq:  # the attribute `report` is the package of that name
            members = {f"udeuq.{x}": udeuq.__getattr__(x) for x in udeuq._MODULES}
            members |= {"udeuq.InputError": udeuq.InputError, "Problem": Problem}
            members |= {x.__name__: x for x in (FitResult, Findings, *Findings.__subclasses__())}
        else:
            members = {f"{module.__name__}.{x}": getattr(module, x) for x in module.__all__}
        blocks.append(f"## `{module.__name__}`")
        for name, member in members.items():
            blocks += _member(name, member, "###")
    return "\n\n".join(blocks) + "\n"


def _member(name: str, member: Any, level: str) -> Iterator[str]:
    # From the source, because `inspect.signature` would spell out aliases such as ArrayLike.
    source = textwrap.dedent(inspect.getsource(inspect.unwrap(member)))
    node: Any = ast.parse(source).body[0]
    yield f"{level} `{name}`"
    yield f"```python\n{_declaration(node, source)}\n```"
    if docstring := ast.get_docstring(node):
        yield _markdown(docstring)
    if inspect.isclass(member) and member.__base__ is not Findings:  # whose methods are said once
        for key, function in _public_functions(member).items():
            yield from _member(f"{member.__name__}.{key}", function, level + "#")


def _public_functions(owner: type) -> dict[str, Any]:
    found = {}
    for base in reversed(owner.__mro__):
        for key, value in vars(base).items():
            for wrapped in ("fget", "func", "__func__"):  # properties, class and static methods
                value = getattr(value, wrapped, value)
            ours = inspect.isfunction(value) and value.__module__.startswith("udeuq")
            if ours and not key.startswith("_"):
                found[key] = value
    return found


def _declaration(node: ast.ClassDef | ast.FunctionDef, source: str) -> str:
    """A function's signature, or a class with its public fields, as written."""
    lines = source.splitlines()
    if isinstance(node, ast.FunctionDef):
        head = "\n".join(lines[: node.body[0].lineno - 1] or lines[:1])
        return re.sub(r":( \.\.\.)?\s*(#.*\s*)*$", "", head)
    fields = [
        line
        for field in node.body
        if isinstance(field, ast.AnnAssign) and not ast.unparse(field.target).startswith("_")
        for line in lines[field.lineno - 1 : field.end_lineno]
    ]
    head = lines[node.lineno - 1]
    return "\n".join([head, *fields]) if fields else head.removesuffix(":")


def _markdown(docstring: str) -> str:
    """numpydoc's sections become bold titles, its entries list items, and doctests code."""
    text = re.sub(r"(?m)^(\w[\w ]*)\n-{3,}\n", r"**\1**\n\n", docstring)
    text = re.sub(r"(?m)^>>> .*(\n.+)*", r"```pycon\n\g<0>\n```", text)
    parts = re.split(r"(?s)(```.*?```)", text)
    parts[::2] = [
        re.sub(
            r"(?m)^(\S.*)((?:\n    .+)+)",
            lambda entry: f"- `{entry[1]}`: {' '.join(entry[2].split())}",
            prose,
        )
        for prose in parts[::2]
    ]
    return "".join(parts)


class ConfigPage:
    """A table per section. A section or key that recurs is explained where it first appears."""

    def __init__(self, meanings: dict[str, str]) -> None:
        self.unused = dict(meanings)
        self.unexplained: list[str] = []
        self.homes: dict[Any, str] = {}

    def section(self, path: str, schema: type[BaseModel], defaults: Any = None) -> Iterator[str]:
        self.homes[schema] = path
        rows, children, repeated = [], [], {}
        for name, field in schema.model_fields.items():
            key = f"{path}.{name}".lstrip(".")
            annotation = ENTRIES.get(key, field.annotation)
            child, suffix = _nested(annotation)
            declared = next(x for x in schema.__mro__ if name in inspect.get_annotations(x)), name
            home = self.homes.get(declared)
            if home is None and self.homes.get(child, "").rpartition(".")[2] == name:
                home = self.homes[child].rpartition(".")[0]
            if home is not None:
                repeated.setdefault(home, []).append(name)
                continue
            self.homes[declared] = path
            # A section's validators may fill in other defaults than its fields declare.
            default = (
                getattr(defaults, name)
                if isinstance(defaults, BaseModel)
                else field.get_default(call_default_factory=True)
            )
            label = f"[`{name}`](#{_anchor(key + suffix)})" if child else f"`{name}`"
            shown = "required" if field.is_required() else _default(default)
            cells = [label, _kind(annotation, field.metadata), shown, self._meaning(key, field)]
            rows.append("| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |")
            if child:
                children.append((key + suffix, child, default))
        yield f"## {_title(path)}"
        if rows:
            yield "\n".join(["| Key | Type | Default | Meaning |", "|---|---|---|---|", *rows])
        for home, names in repeated.items():
            listed = ", ".join(f"`{name}`" for name in names)
            yield f"As under [{_title(home)}](#{_anchor(home)}): {listed}."
        for each in children:
            yield from self.section(*each)

    def _meaning(self, key: str, field: FieldInfo) -> str:
        if not field.description and not self.unused.get(key):
            self.unexplained.append(key)
            return ""
        return field.description or self.unused.pop(key)


def config_page(meanings: dict[str, str], root: type[BaseModel] = ConfigFile) -> str:
    page = ConfigPage(meanings)
    blocks = [NOTICE, CONFIG_OPENING, *page.section("", root)]
    faults = [f"add a line for {key}" for key in page.unexplained]
    faults += [f"remove the stale line for {key}" for key in page.unused]
    if faults:
        raise ValueError(f"docs/reference/keys.yaml: {'; '.join(faults)}.")
    return "\n\n".join(blocks) + "\n"


def _title(path: str) -> str:
    return f"`{path}`" if path else "Top level"


def _anchor(path: str) -> str:
    return re.sub(r"\W", "", path) or "top-level"


def _nested(annotation: Any) -> tuple[type[BaseModel] | None, str]:
    """The section within a type, and `.*` if there may be many of it."""
    if not get_origin(annotation) and inspect.isclass(annotation):
        return (annotation if issubclass(annotation, BaseModel) else None), ""
    for argument in get_args(annotation):
        child, suffix = _nested(argument)
        if child:
            return child, ".*" * (get_origin(annotation) in (list, dict)) + suffix
    return None, ""


def _kind(annotation: Any, metadata: Any = ()) -> str:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _kind(arguments[0], [*arguments[1:], *metadata])
    if origin in (Union, UnionType):
        return " or ".join(_kind(x, metadata) for x in arguments if x is not NoneType)
    if origin is Literal:
        return ", ".join(f"`{choice}`" for choice in arguments)
    if origin is list:
        return f"list of {_kind(arguments[0])}"
    if origin is dict:
        return "mapping"
    if _nested(annotation)[0]:
        return "section"
    # The last constraint on each side is the most specific.
    limits = {
        name[0]: f"{sign} {getattr(constraint, name)}"
        for item in metadata
        for constraint in getattr(item, "metadata", [item])
        for name, sign in LIMITS.items()
        if getattr(constraint, name, OVERFLOW_GUARD) < OVERFLOW_GUARD
    }
    return f"{SCALARS[annotation]} {', '.join(limits[side] for side in sorted(limits))}".strip()


def _default(value: Any) -> str:
    return (
        "" if isinstance(value, BaseModel) or value in (None, "", [], {}) else f"`{_yaml(value)}`"
    )


def _yaml(value: Any) -> str:
    if isinstance(value, BaseModel):
        return "{" + ", ".join(f"{key}: {_yaml(each)}" for key, each in value) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_yaml, value))}]"
    return str(value).lower() if isinstance(value, bool) else str(value)


def read_meanings() -> dict[str, str]:
    return YAML(typ="safe").load(DOCS / "reference/keys.yaml")


if __name__ == "__main__":
    (DOCS / "reference/config.md").write_text(config_page(read_meanings()), encoding="utf-8")
    (DOCS / "reference/api.md").write_text(api_page(), encoding="utf-8")

"""Follow each page of the manual as a reader would, in a fresh copy of the examples.

The first line of a YAML or CSV block says what the reader does with it:

    # NAME           saves it as that file. If udeuq ships the file, the two must agree
    # Add to NAME    merges it into that file
    # From NAME      only reads it. It must be an excerpt of that file

By default `udeuq run` only reads and plans its config, and `udeuq.fit` makes a few short chains.
The `long` tests fit in full.
"""

import functools
import json
import re
import shlex
import shutil
import subprocess
import sys
import textwrap
from dataclasses import dataclass, field
from pathlib import Path

import pytest
from ruamel.yaml import YAML
from runs import execute
from typer.testing import CliRunner

import udeuq
from udeuq.cli import app
from udeuq.pipeline.config import load_config
from udeuq.pipeline.plan import make_plan, read_folders
from udeuq.runtime.placement import Placement

ROOT = Path(__file__).resolve().parents[2]
SHARED = ROOT.parent / "shared"
FENCE = re.compile(r"(?ms)^( *)```(\w*)\n(.*?)^\1```$")
HEADING = re.compile(r"# (Add to |From |)(\S+\.(?:yaml|csv))\n")

NOT_CODE = {"text", "math", "mermaid"}
# Its blocks are signatures, which test_generated_pages.py compares with the code.
SIGNATURES = "docs/reference/api.md"
# This generated page's one example has no heading. It is a config for the files in this folder.
UNNAMED = {"docs/reference/config.md": "examples/flu/example.yaml"}
# These commands only set up the reader's shell.
SHELL_SETUP = {"source", "module", "export"}
# These take hours, so even the long tests only plan them.
ONLY_PLANNED = ("examples/study/", "examples/calibration/", "examples/hubs/")
# Any command on these compiles a large kernel, so by default they are only planned.
SLOW_TO_COMPILE = {"records.yaml", "boehm.yaml"}
# The data that a page tells the reader to fetch: where they go, and their place in SHARED.
DOWNLOADS = {
    "examples/covid/cases.csv": "data/series/covid_germany_2020_wave1.csv",
    "examples/hubs/flu": "data/hubs/flu",
    "examples/dandekar/Dandekar_Patterns2020": "data/petab_sciml/dandekar",
    "Boehm_JProteomeRes2014": "data/petab/benchmarks/Boehm_JProteomeRes2014",
}
SHORT_FIT = {"starts": 16, "recipe": "fast", "warmup": 20, "draws": 20, "progress": False}


def blocks(text):
    """Return the language and the content of each fenced block."""
    matches = FENCE.findall(text)
    assert 2 * len(matches) == len(re.findall(r"(?m)^ *(```|~~~)", text)), "a fence is malformed"
    return [(language, textwrap.dedent(content)) for _, language, content in matches]


def parse(text):
    return YAML(typ="safe").load(text)


def merged(old, new):
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    return old | {key: merged(old.get(key), value) for key, value in new.items()}


def is_config(path):
    keys = parse(path) if path.suffix == ".yaml" else {}
    return "problems" in keys or "regressions" in keys


@dataclass
class Reader:
    """Someone who does what the blocks of one page say, in the working directory."""

    monkeypatch: pytest.MonkeyPatch
    in_full: bool
    variables: dict = field(default_factory=dict)
    written: set = field(default_factory=set)
    unread: set = field(default_factory=set)  # files that no config has read since they changed
    planned: set = field(default_factory=set)  # configs, since a file last changed
    without_data: set = field(default_factory=set)

    def follow(self, text, unnamed=None):
        for language, content in blocks(text):
            if language in ("yaml", "csv"):
                self.edit(f"# {unnamed}\n{content}" if unnamed else content)
            elif language == "python":
                exec(content, self.variables)
            elif language == "sh":
                for line in content.splitlines():
                    self.shell(line)
            elif language == "console":
                command, shown = content.removeprefix("$ ").split("\n", 1)
                assert json.loads(self.shell(command)) == pytest.approx(json.loads(shown))
            else:
                assert language in NOT_CODE, f"no way to run a block of {language!r}"
        assert not self.unread, f"no config reads {self.unread}"

    def edit(self, content):
        heading = HEADING.match(content)
        assert heading, f"the first line names no file:\n{content}"
        action, path = heading[1], Path(heading[2]).absolute()
        shipped = path.exists() and path not in self.written
        if action == "Add to ":
            YAML().dump(merged(parse(path), parse(content)), path)
        elif action == "From " or shipped:
            self.compare(path, content[heading.end() :], whole=not action)
            return
        else:
            path.write_text(content, encoding="utf-8")
        self.written.add(path)
        self.planned.clear()
        self.reread(path)

    def compare(self, path, content, whole):
        if path.suffix == ".csv":
            text = path.read_text(encoding="utf-8")
            assert content == text if whole else content in text, f"{path.name} differs"
        else:
            expected = parse(content) if whole else merged(parse(path), parse(content))
            assert parse(path) == expected, f"{path.name} differs"

    def reread(self, path):
        """Have udeuq read a changed file, through each config that names it."""
        if path.parent.parent.name == "profiles":
            self.shell(f"udeuq run examples/flu/config.yaml -n --profile {path.parent}")
        elif is_config(path):
            self.plan(path)
        else:
            self.unread.add(path)
            for config in {*filter(is_config, self.written), *path.parent.glob("config.yaml")}:
                if path in named_files(config):
                    self.plan(config)

    def plan(self, config):
        """Read a config with all its files and plan its jobs, as a dry run does."""
        config = Path(config).absolute()
        self.unread -= named_files(config)
        if config not in self.planned and not self.lacks_data(config):
            loaded = load_config(config)
            assert make_plan(loaded, read_folders(loaded), Placement(local_cores=1))
            self.planned.add(config)

    def lacks_data(self, config):
        downloads = [Path(name).absolute() for name in DOWNLOADS if not Path(name).exists()]
        named = named_files(Path(config).absolute())
        lacking = {x.name for x in downloads if any(y.is_relative_to(x) for y in named)}
        self.without_data |= lacking
        return bool(lacking)

    def shell(self, line):
        """Run one line of the shell, and return what it prints."""
        line = re.sub(r"^nohup (.*) > \S+ 2>&1 &$", r"\1", line)
        match shlex.split(line, comments=True):
            case ["udeuq", *arguments]:
                return self.udeuq(*arguments)
            case ["cd", folder]:
                self.monkeypatch.chdir(folder)
            case ["make", target]:  # it would install udeuq, or run these tests
                subprocess.run(["make", "-n", "-C", ROOT, target], check=True, capture_output=True)
            case ["python", script] if self.in_full:
                subprocess.run([sys.executable, script], check=True)
            case ["python", script]:
                compile(Path(script).read_text(encoding="utf-8"), script, "exec")
            case [program, *_]:
                assert program in SHELL_SETUP, f"no way to run {line!r}"
        return ""

    def udeuq(self, command, path, *options):
        if command != "init" and self.lacks_data(path):
            return ""
        if path in SLOW_TO_COMPILE and not self.in_full:
            self.plan(path)
            return ""
        if command != "run":
            done = CliRunner().invoke(app, [command, path, *options], catch_exceptions=False)
            assert done.exit_code == 0, done.output
            return done.stdout
        self.plan(path)
        fits = self.in_full and "--profile" not in options and not path.startswith(ONLY_PLANNED)
        if fits or options:
            done = execute("udeuq", "run", path, *options, *([] if fits else ["-n"]), cwd=None)
            assert done.returncode == 0, done.stdout + done.stderr
        return ""


def named_files(path):
    """Return the files that a YAML file names, and those that they name."""
    text = re.sub(r"(?m)#.*", "", path.read_text(encoding="utf-8"))
    files = {path.parent / name for name in re.findall(r"[\w./-]+\.(?:yaml|csv)\b", text)}
    models = [file for file in files if file.suffix == ".yaml" and file.exists()]
    return files.union(*map(named_files, models))


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    """Work in a copy of what the repository gives a reader, with any downloads in place."""
    not_shipped = shutil.ignore_patterns("results", ".snakemake")
    for name in ("examples", "profiles"):
        shutil.copytree(ROOT / name, tmp_path / name, ignore=not_shipped)
    shutil.copy(ROOT / "config.yaml", tmp_path)
    for name, source in DOWNLOADS.items():
        if (SHARED / source).exists() and not (tmp_path / name).exists():
            (tmp_path / name).symlink_to(SHARED / source)
    monkeypatch.chdir(tmp_path)


def cases():
    folders = [ROOT / "docs" / name for name in ("start", "guides", "reference")]
    for path in (
        ROOT / "README.md",
        *(x for folder in folders for x in sorted(folder.glob("*.md"))),
    ):
        page, text = str(path.relative_to(ROOT)), path.read_text(encoding="utf-8")
        if "```" in text and page != SIGNATURES:
            yield pytest.param(page, False, id=page)
        if re.search(r"(?m)^udeuq (run|check records)|udeuq\.fit\(problem\)$", text):
            yield pytest.param(page, True, id=f"{page}, in full", marks=pytest.mark.long)


@pytest.mark.filterwarnings("ignore::UserWarning")  # short chains do not converge
@pytest.mark.parametrize(("page", "in_full"), list(cases()))
def test_the_blocks_of_a_page_run(checkout, monkeypatch, page, in_full):
    if not in_full:
        monkeypatch.setattr(udeuq, "fit", functools.partial(udeuq.fit, **SHORT_FIT))
    reader = Reader(monkeypatch, in_full)
    reader.follow((ROOT / page).read_text(encoding="utf-8"), UNNAMED.get(page))
    if reader.without_data:
        pytest.skip(f"all blocks ran, except those that need {sorted(reader.without_data)}")


@pytest.mark.parametrize(
    ("page", "right", "wrong", "message"),
    [
        ("guides/data.md", "1978-01-25,76", "1978-01-25,7.6", "7.6"),
        ("guides/data.md", "1978-01-23,in_bed,8", "1978-01-23,in_bed,-8", "-8"),
        ("guides/data.md", "udeuq check ward.yaml", "udeuq check ward.yaml --all", "--all"),
        ("guides/experiments.md", "gut: -gut", "gut: -gutt", "gutt"),
        ("guides/experiments.md", "double_dose: {condition", "double_dose: {conditon", "conditon"),
        ("guides/experiments.md", "# drug.yaml\n", "", "names no file"),
        ("guides/experiments.md", "```sh", "```bash", "no way to run"),
        ("guides/experiments.md", "udeuq run", "udeuqq run", "no way to run"),
        ("guides/experiments.md", "udeuq run experiments", "udeuq run experiment", "experiment.y"),
        (
            "guides/experiments.md",
            "Add to experiments.yaml\npredict:\n  u",
            "other.yaml\npredict:\n  u",
            "no config reads",
        ),
        ("guides/indices.md", "[200000, 600000,", "[200000, 500000,", "model.yaml differs"),
        ("guides/regression.md", "trees=20).fit", "tree=20).fit", "tree"),
        ("start/tutorial.md", "I: infections - gamma", "I: infections + gamma", "differs"),
    ],
)
def test_a_planted_mistake_fails(checkout, monkeypatch, page, right, wrong, message):
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    assert text.count(right) == 1
    with pytest.raises((AssertionError, OSError, udeuq.InputError), match=message):
        Reader(monkeypatch, in_full=False).follow(text.replace(right, wrong))

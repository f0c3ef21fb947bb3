"""The example notebook was run to its end, calls today's API, and runs again."""

import ast
import inspect
import json
import shutil
from pathlib import Path

import pytest

import udeuq

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
NOTEBOOK = EXAMPLES / "python/influenza.ipynb"
CELLS = [x for x in json.loads(NOTEBOOK.read_bytes())["cells"] if x["cell_type"] == "code"]
SOURCES = ["".join(x["source"]) for x in CELLS]


def check_calls(source):
    """Bind each call of udeuq to its signature, and return the functions' names."""
    names = set()
    for call in (x for x in ast.walk(ast.parse(source)) if isinstance(x, ast.Call)):
        module, _, name = ast.unparse(call.func).partition(".")
        if module == "udeuq":
            signature = inspect.signature(getattr(udeuq, name))
            bound = signature.bind(*call.args, **{x.arg: x.value for x in call.keywords})
            # Only a key of the section `data` goes to `**keys`, which would take any name.
            assert set(bound.arguments.get("keys", ())) <= {"origin"}
            names.add(name)
    return names


def test_it_was_run_in_order_and_is_small():
    assert [x["execution_count"] for x in CELLS] == list(range(1, len(CELLS) + 1))
    assert all(x["outputs"] for x in CELLS)
    assert not [y for x in CELLS for y in x["outputs"] if y["output_type"] == "error"]
    assert NOTEBOOK.stat().st_size < 300_000


def test_its_calls_are_those_of_the_api():
    assert check_calls("\n".join(SOURCES)) >= {"fit", "summary", "plot", "compare", "report"}
    for outdated in ("udeuq.sumary(r)", "udeuq.summary(p, r)", "udeuq.fit(p, quiet=True)"):
        with pytest.raises((AttributeError, TypeError, AssertionError)):
            check_calls(outdated)


@pytest.mark.long
@pytest.mark.optimised
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_it_runs(tmp_path, monkeypatch):
    shutil.copytree(EXAMPLES / "flu", tmp_path / "flu", ignore=shutil.ignore_patterns("results"))
    (tmp_path / "python").mkdir()
    monkeypatch.chdir(tmp_path / "python")
    names = {}
    for source in SOURCES:
        exec(source, names)
    # Grinsztajn et al. (2021) give 3.2 for this model and these data.
    assert udeuq.summary(names["constant"]).loc["R0", "mean"] == pytest.approx(3.2, abs=0.1)
    assert udeuq.summary(udeuq.load_result("learned.nc")).equals(udeuq.summary(names["result"]))
    assert Path("learned.html").is_file()

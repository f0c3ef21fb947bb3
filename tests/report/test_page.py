"""The page in a browser: what it shows first, what it folds, and that it needs nothing else."""

import json
import re

import pytest
from browser import POSITIONS, chromium
from synthetic_stores import Page, decay, sampled, save

from udeuq.methods import presenters
from udeuq.report.chapter import write_chapter
from udeuq.report.section import Concern, ReportTable, Section, write_section
from udeuq.report.write import write_report

SCREENS = [(1300, 700), (400, 700)]
LONG = "a_name_that_is_far_too_long_for_a_phone_" * 2
MODEL = {
    "states": {"x": "1", "y": "0"},
    "equations": {"x": "-k * x / (1 + y)", "y": " + ".join(["k * x"] * 40)},
    "constants": {LONG: '<img src="http://localhost/x">'},
}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """A healthy problem with an analysis, and one with many conditions and many warnings."""
    results = tmp_path_factory.mktemp("results")
    canonical = json.dumps([MODEL])
    save(results / "healthy", sampled("nuts", draws=100), "nuts", canonical=canonical)
    many = decay([0.5, 0.6], conditions=[LONG, *"abcdefghijklmnopqrs"], network=True)
    save(results / LONG, many, failed_predictions=1, notes=json.dumps([LONG]))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("udeuq.report.canvas.MOST_PAGES", 1)
        patch.setattr("udeuq.report.canvas.ROWS", 1)
        write_chapter(results / "healthy", presenters(["nuts"]))
        write_chapter(results / LONG, presenters(["ensemble"]))
    tables = [ReportTable(x, ["a"], [False], [["b"]], leads=x == "Open") for x in ("Open", "Shut")]
    doubt = Concern("nuts", "Doubt", "It is odd.", "Mend it.")
    write_section(results / "healthy/extra", Section("Extra", [], tables, [], [doubt]))
    write_report(
        results, [results / x for x in ("healthy/figures", "healthy/extra", f"{LONG}/figures")]
    )
    return results


@pytest.fixture(scope="module")
def tab(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("profile")) as tab:
        yield tab


def visible(tab, selector):
    found = f"[...document.querySelectorAll({selector!r})].filter(x => x.checkVisibility())"
    return tab.evaluate(f"{found}.map(x => x.textContent)")


@pytest.mark.parametrize(("width", "height"), SCREENS)
def test_the_fit_and_the_verdict_are_within_a_screen_of_each_heading(results, tab, width, height):
    tab.open(results / "report.html", width, height)
    positions = tab.evaluate(POSITIONS)
    assert len(positions) == 2 and all(0 < x <= height for each in positions for x in each)
    assert {"Estimates", "Open"} <= set(visible(tab, "h3"))
    assert not visible(tab, "h4, pre, math")
    boxes = "[...document.querySelectorAll('.estimates .scrolls')]"
    assert tab.evaluate(f"{boxes}.map(x => x.scrollWidth <= x.clientWidth)") == [True, True]

    tab.evaluate("document.querySelectorAll('details').forEach(x => x.open = true)")
    assert tab.evaluate("document.documentElement.scrollWidth") <= width
    assert tab.evaluate("[...document.images].every(x => x.naturalWidth > 0)")
    assert tab.messages == []
    assert tab.requests == [(results / "report.html").as_uri()]


def test_the_browser_would_show_a_request_or_an_error(results, tab, tmp_path):
    page = (results / "report.html").read_text("utf-8")
    (tmp_path / "bad.html").write_text(page.replace("<main>", '<main><img src="x.png">'), "utf-8")
    tab.open(tmp_path / "bad.html", *SCREENS[0])
    assert tab.messages and len(tab.requests) == 2


def test_a_link_in_the_contents_opens_its_fold_and_fractions_are_typeset(results, tab):
    tab.open(results / "report.html", *SCREENS[0])
    assert tab.evaluate("[...document.links].every(x => document.querySelector(x.hash))")
    tab.evaluate("[...document.links].find(x => x.text == 'Model').click()")
    assert "Equations" in visible(tab, "h4")
    parts = "[...document.querySelector('mfrac').children].map(x => x.getBoundingClientRect().y)"
    above, below = tab.evaluate(parts)
    assert below > above + 10


def test_the_folded_parts_are_printed(results, tab):
    tab.open(results / "report.html", *SCREENS[0])
    closed = tab.pdf()
    tab.evaluate("document.querySelectorAll('details').forEach(x => x.open = true)")
    pages = [len(re.findall(rb"/Type /Page\b", x)) for x in (closed, tab.pdf())]
    assert pages[0] == pages[1] > 5


def test_an_unfinished_page_says_what_it_lacks(tmp_path):
    folders = [tmp_path / x for x in ("a/figures", "a/profile", "b/figures", "b/forecast")]
    for folder in folders:  # all but the first are left from an earlier run
        write_section(folder, Section(f"Of {folder.name}", [f"In {folder.parent.name}."]))
    write_report(tmp_path, folders, folders[1:3])
    text = Page(tmp_path).text
    assert "Partial uncertainty report" in text and "Not in this page yet: a, profile; b." in text
    assert "In a." in text and "In b." not in text and "Of profile" not in text

"""Sections that analyses add to the report."""

import numpy as np
import pandas as pd
from synthetic_stores import Page, decay, save

from udeuq.methods import presenters
from udeuq.report.canvas import Panel, paginate
from udeuq.report.chapter import write_chapter
from udeuq.report.section import Concern, Figure, ReportTable, Section, read_section, write_section
from udeuq.report.write import write_report

SCRIPT = "<script>alert(1)</script>"


def section(title):
    frame = pd.DataFrame({SCRIPT: [SCRIPT, None], "n": [12000, 3], "x": [0.123456, np.nan]})
    return Section(
        title,
        [SCRIPT],
        [ReportTable.of(SCRIPT, frame, SCRIPT)],
        [Figure("a.png", SCRIPT, SCRIPT, b"png")],
        [Concern("why", "Doubt", f"{title}\nis odd.", "Mend it.")],
    )


def test_sections_join_their_problem_or_stand_alone_and_their_text_stays_text(tmp_path):
    for name in "ab":
        write_chapter(save(tmp_path / name, decay()), presenters(["ensemble"]))
    folders = [tmp_path / "both", tmp_path / "a" / "extra"]
    for folder, title in zip(folders, ("Across", "Within"), strict=True):
        write_section(folder, section(title))
    lines = write_report(tmp_path, [*(tmp_path / x / "figures" for x in "ab"), *folders])
    assert lines == ["a, extra, why: Within is odd. Mend it.", "both, why: Across is odd. Mend it."]
    page = Page(tmp_path)
    assert "script" not in page.tags
    # A chapter of one method still says whose a warning is, if it is another's.
    assert "Doubt (Within, why)" in page.text
    assert page.text.count(f"{SCRIPT} 12,000 0.1235 – 3 –") == 2
    order = ["Doubt (Within", f"Within {SCRIPT}", "Doubt (why)", f"Details {SCRIPT}"]
    assert sorted(order, key=page.text.index) == order


def test_a_section_reads_back_and_loses_its_old_figures(tmp_path):
    old = paginate("old", "", "", [Panel("x", lambda ax: None)])
    write_section(tmp_path, Section("Old", figures=list(old)))
    write_section(tmp_path, section("Title"))
    assert read_section(tmp_path) == section("Title")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.png", "section.json"]

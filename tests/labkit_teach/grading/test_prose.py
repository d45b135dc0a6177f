"""Writing that came outside a notebook. Nothing is run."""

import io
import sys

import pytest

from labkit_teach.course.markup import to_html
from labkit_teach.grading import grades, prose, written
from labkit_teach.grading.batch import _store
from labkit_teach.grading.collect import collect
from labkit_teach.grading.limits import Limits
from labkit_teach.grading.records import Record
from tests.labkit_teach.grading.classroom import COURSE, Work, grade

ENTRY = (
    "<title>Lab: Zoë</title><h1>Lab: Zoë</h1><p>I was <b>ill</b>.</p><a href='https://example.org/a'>Here</a>"
)


def test_an_entry_keeps_its_words_links_and_equations_but_not_its_heading():
    entry = ENTRY + "<p><img data-equation-content='x^2'> a &lt; b"
    assert (
        prose.of_file("text.html", entry.encode())
        == "I was ill.\n\nHere (https://example.org/a)\n\n$x^2$ a < b"
    )
    assert prose.of_file("a.txt", "é\r\nb".encode("utf-16")) == "é\nb"


def test_texts_beside_a_notebook_are_shown_with_its_answers(tmp_path):
    folder, out = tmp_path / "class", tmp_path / "marks"
    for name in ("ann_11_9001_3a.ipynb", "Bo_7_assignsubmission_file/3a.ipynb"):
        Work().save(folder / name)
    (folder / "ann_11_9002_answers.md").write_text("Keys differ.", encoding="utf-8")
    (folder / "Bo_7_assignsubmission_onlinetext_onlinetext.html").write_text(
        "<p>Heads differ.</p>", encoding="utf-8"
    )
    found = collect(COURSE, folder, out, tmp_path / "staging", Limits())
    _store(found, COURSE, Record(), folder, out)
    rows = grades.rows([each.hand_in for each in found], COURSE, out)
    written.merge(out, rows)
    assert [row.extra for row in rows] == ["Keys differ.", "Heads differ."]


@pytest.mark.slow
def test_a_text_entry_alone_is_shown_and_an_ascii_terminal_stops_nothing(tmp_path, monkeypatch):
    (tmp_path / "class").mkdir()
    (tmp_path / "class/zoë_11_text.html").write_bytes(ENTRY.encode())
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True))
    assert grade(tmp_path / "class", tmp_path / "márks")["zoë"]["status"] == "missing"
    assert "I was ill." in (tmp_path / "márks/written.html").read_text(encoding="utf-8")
    assert rb"m\xe1rks" in sys.stdout.buffer.getvalue()


def test_a_percent_sign_in_maths_hides_nothing():
    assert "<mi>z</mi>" in to_html("$90% z$")


def test_latex_delimiters_and_cancel_are_typeset():
    html = to_html(r"So \(\cancel{a}\) and \[ b^2 \], but not \[1\].")
    assert html.count("<math") == 2 and 'notation="updiagonalstrike"' in html and "not [1]." in html

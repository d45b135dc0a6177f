import io
import json
import zipfile

import nbformat
import pytest

from labkit.settings import LabkitError
from labkit_teach.grading.rows import WrittenScore
from tests.labkit_teach.grading.classroom import Work, grade
from tests.labkit_teach.grading.gradebook.term import CANVAS, parse


def test_only_the_marked_column_and_the_certain_rows_go_back(term):
    term.hand_in("11", 0.5)
    term.hand_in("77", name="Zed")
    assert term.grade(CANVAS).sheet() == [
        ["Student", "ID", "SIS User ID", "SIS Login ID", "Section", "Lab 3 (9001)"],
        ["    Points Possible", "", "", "", "", "20.00"],
        ["Ash, Ann", "11", "007", "ann", "A", "10"],
    ]
    assert term.book.absent == ["Bay, Bo (12)", "Bay, Bo (13)"]
    assert len(term.book.unmatched) == 1 and "77 is not in the roster" in term.said


def test_a_european_export_with_split_names(term):
    term.hand_in("11", 0.25)
    term.grade(
        "\ufeffLastName;FirstName;ID;Section;Lab 3a (1)\r\nPoints Possible;;;;10,00\r\n=Ash;'t Ann;11;A;\r\n"
    )
    assert term.sheet(";")[2] == ["'=Ash", "'t Ann", "11", "A", "2,5"]


@pytest.mark.parametrize(
    ("headers", "flag", "chosen"),
    [
        ("Lab 3 (1),Lab 3a: attention (2)", "", "Lab 3a: attention (2)"),
        ("Lab 3 quiz (1),Lab 03 (2)", "", "Lab 03 (2)"),
        ("Lab 30 (1),Lab 3b (2)", "", "Lab 3a"),
        ("Lab 3 code (1),Lab 3 prose (2)", "", "Lab 3a"),
        ("Lab 3a (1),Lab 3a (2)", "", "Lab 3a - labkit"),
        ("Lab 3a (1),Homework (2)", "homework", "Homework (2)"),
        ("Lab 3a (1),Lab 3a (2)", "2", "Lab 3a (2)"),
    ],
)
def test_the_column_is_never_a_guess(term, headers, flag, chosen):
    term.hand_in("11")
    term.grade(f"Student,ID,Section,{headers}\nPoints Possible,,,5,5\nAnn,11,A,1,2\n", column=flag)
    assert term.sheet()[0][3:] == [chosen]
    assert ("NEW column" in term.said) == ("(" not in chosen)


def test_the_courses_title_chooses_the_column_and_parts_add_up(term):
    term.own_course(["3a", "3b"])
    first, second = term.hand_in("11"), term.hand_in("11", part="3b")
    term.hand_in("12")
    term.grade(CANVAS)
    assert term.sheet()[0][5:] == ["Lab 4 (9002)"] and term.filled()["11"] == "10"
    share = first.max_total / (first.max_total + second.max_total)
    assert float(term.filled()["12"]) == pytest.approx(10 * share, abs=0.005)
    assert "not handed in" in str(term.book.of("12")[0].adjustments[0])


def test_parts_share_their_labs_column_or_have_their_own(term):
    for part in ("3a", "3b"):
        term.hand_in("11", part=part)
    term.hand_in("12", 0.5)
    assert term.grade(CANVAS).filled()["11"] == "20"
    apart = CANVAS.replace("Lab 3 ", "Lab 3b ").replace("Lab 4 ", "Lab 3a ")
    assert term.grade(apart).filled() == {"11": "10 20", "12": "5 7.00"}


def test_a_stray_notebook_or_an_earlier_batch_changes_no_other_column(term):
    for user in ("11", "12", "13"):
        term.hand_in(user, part="4a", is_recent=False)
    term.hand_in("11", part="", status="unreadable", among=["4a"], is_recent=False)
    term.hand_in("11", 0.5)
    term.hand_in("12", 0.5)
    term.hand_in("12", part="2a")
    assert term.grade(CANVAS).filled() == {"11": "10", "12": "10"}
    assert term.book.absent == ["Bay, Bo (13)"] and "Part 2a" in term.said


def test_a_kept_column_is_not_filled_with_the_next_assignment(term):
    first = term.hand_in("11")
    assert term.grade(CANVAS, column="Quiz 3a").filled() == term.grade().filled() == {"11": "5"}
    first.is_recent = False
    term.hand_in("11", part="4a")
    assert term.grade().filled() == {} and "Give --roster again" in term.said


@pytest.mark.parametrize("status", ["failed", "unreadable", "unrecognised", "missing"])
def test_what_was_not_marked_is_never_a_zero(term, status):
    term.hand_in("11")
    term.hand_in("12", 0, part="3a" * (status == "failed"), status=status)
    assert term.grade(CANVAS).filled() == {"11": "20"}
    assert "Bay, Bo (12) has no grade" in term.said and len(term.feedback()) == 1


def test_an_excuse_in_canvas_stays(term):
    term.hand_in("12")
    assert term.grade(CANVAS.replace("7.00", "EX")).filled() == {}


def test_plain_folders_match_by_id_login_or_the_instructors_word(term):
    for folder in ("ANN", "Bay, Bo", "team"):
        term.hand_in(folder, system="")
    assert term.grade(CANVAS).filled() == {"11": "20"} and len(term.book.unmatched) == 2
    term.write("people", 'hand_in,student\nteam,bo@example.org\nteam,009\n"Bay, Bo","Bay, Bo"\n')
    assert list(term.grade().filled()) == ["11", "12", "13"]
    assert "people.csv, line 4: 'Bay, Bo' could be" in term.said and term.book.of("team") == []


def test_anonymous_and_group_exports_are_explained(term):
    term.hand_in("12", name="anon_12", origin={"anonymous": True})
    term.hand_in("11", name="redteam")
    assert term.grade(CANVAS).filled() == {"11": "20"}
    assert "the export is anonymous" in term.said and "If it is a group's" in term.said


def test_feedback_is_the_students_notebook_under_its_exported_name(term):
    row = term.hand_in("11", looks=["a private flag"])
    row.scores[row.questions[0].name] = WrittenScore(1, "Stop at <eos>, as `a<b` and $a<b$ say.")
    term.hand_in("12", origin={"name": "baybo_12_77_work.zip"})
    term.write("overrides", "student,points,reason\n11,50%,See <b>me</b>\n")
    files = term.grade(CANVAS).feedback()
    nbformat.validate(notebook := nbformat.from_dict(json.loads(files[row.origin.name])))
    ours = [cell for cell in notebook.cells if cell.metadata.get("tags") == ["labkit-feedback"]]
    assert len(ours) == 1 + len(row.tasks) + len(row.questions)
    assert [cell for cell in notebook.cells if cell not in ours] == Work(answered=False).cells
    assert r"See \<b\>me" in notebook.cells[0].source
    assert b"Stop at &lt;eos>, as `a<b` and $a<b$ say." in files[row.origin.name]
    assert b"private flag" not in files[row.origin.name] and b"Bo Bay" not in files[row.origin.name]
    assert len(zipfile.ZipFile(io.BytesIO(files["baybo_12_77_work.zip"])).namelist()) == 1


@pytest.mark.parametrize(
    "content",
    [
        '{"cells": [{"cell_type": "code", "source": "x =\t1"}]}',  # JSON forbids a literal tab
        '{"worksheets": [{"cells": [{"cell_type": "code", "input": "x =\\t1", "odd": 1}]}], "nbformat": 3}',
    ],
    ids=["a tab", "nbformat 3"],
)
def test_any_notebook_that_can_be_graded_gets_its_feedback(term, content):
    row = term.hand_in("11")
    (term.out / row.notebook).write_text(content, encoding="utf-8")
    cells = json.loads(term.grade(CANVAS).feedback()[row.origin.name])["cells"]
    assert cells[0]["source"].startswith("# Feedback") and cells[1]["source"] == "x =\t1"


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (",13,", ",12,", "line 6: the id 12 is on an earlier line"),
        (",13,", ",1E+05,", "line 6: the ID"),
        ('"Ash, Ann"', "Ash, Ann", "line 4: more cells"),
        ("Student,ID", "Name,Number", "line 1: this is neither"),
        ("20.00", "twenty", "line 3: the points possible"),
    ],
)
def test_a_bad_export_gets_its_line_and_cause(term, old, new, words):
    term.hand_in("11")
    with pytest.raises(LabkitError, match=words):
        term.grade(CANVAS.replace(old, new))


@pytest.mark.slow
def test_the_plain_command_fills_the_sheet_while_answers_are_unmarked(tmp_path, capsys):
    Work().save(tmp_path / "class/ashann_11_5001_3a.ipynb")
    (tmp_path / "roster.csv").write_text(CANVAS, encoding="utf-8")
    (row,) = grade(tmp_path / "class", tmp_path / "out", "--roster", str(tmp_path / "roster.csv")).values()
    *_, line = parse((tmp_path / "out/upload/grades.csv").read_text(encoding="utf-8"))
    assert float(line[5]) == pytest.approx(20 * float(row["total"]) / float(row["max_total"]), abs=0.005)
    assert zipfile.ZipFile(tmp_path / "out/upload/feedback.zip").namelist() == ["ashann_11_5001_3a.ipynb"]
    for shown in (capsys.readouterr().out, (tmp_path / "out/index.html").read_text(encoding="utf-8")):
        assert "PROVISIONAL" in shown and "Bay, Bo (13)" in shown


@pytest.mark.parametrize(
    ("title", "present", "warning"),
    [("Final Graded Lab", "", "drops the column"), ("Homework", "incomplete", "drop partial scores")],
)
def test_grades_that_canvas_would_drop_get_a_warning(term, title, present, warning):
    term.hand_in("11", 0.5)
    term.grade(f"Student,ID,Section,{title} (7)\nPoints Possible,,,5\nAnn,11,A,{present}\n", column=title)
    assert warning in term.said and term.sheet()[0][3] == f"{title} (7)"


def test_a_thousands_separator_is_not_a_decimal_comma(term):
    term.hand_in("11", 0.3333)
    assert term.grade(CANVAS.replace("20.00", '"1,000.00"')).filled() == {"11": "333.3"}

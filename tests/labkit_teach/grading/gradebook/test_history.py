from types import SimpleNamespace

from labkit_teach.grading.final_grades import Change
from labkit_teach.grading.gradebook.history import History
from tests.labkit_teach.grading.classroom import sheet


class Regraded(SimpleNamespace):
    def __str__(self):
        return "30 of 30"


def test_a_change_to_a_grade_from_0_3_0_is_not_given_a_cause_that_is_unknown(tmp_path):
    text = "student,id,assignment,grade,out_of\nAnn,1,Lab,20,30\n"
    (tmp_path / "final-grades.csv").write_text(text, encoding="utf-8")
    history = History(tmp_path)
    grade = Regraded(student="Ann", person="1", assignment="Lab", adjustments=[], held="", items=[])
    (change,) = history.changes([grade])
    assert change[-3:] == ("20 of 30", "30 of 30", "a score, a verdict or the points possible changed")


def test_earlier_changes_survive_a_spreadsheet_that_saves_with_semicolons(tmp_path):
    text = "when;student;id;assignment;before;after;why;format\r\n2026-03-06 17:00;Zoë;1;Lab;held;5 of 5;Fixed;1\r\n"
    (tmp_path / "changes.csv").write_bytes(text.encode("utf-8-sig"))
    History(tmp_path).acknowledge([], [Change("Bo", "2", "Lab", "held", "4 of 5", "Scored")])
    lines = sheet(tmp_path / "changes.csv")
    assert [(line["student"], line["why"]) for line in lines] == [("Zoë", "Fixed"), ("Bo", "Scored")]

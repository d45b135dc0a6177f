"""What an instructor stored with a release opens whole: a course, its hand-outs, a hand-in, a site and the grades."""

import json
import shutil
from pathlib import Path

import pytest

from labkit_teach import cli
from labkit_teach.course import Course
from labkit_teach.grading import batch
from labkit_teach.grading.gradescope.layout import Choices, Layout
from tests.labkit_teach.grading.classroom import sheet
from tests.released.course_samples import BITS, HERE, NATS, answered
from tests.sandbox import labkit_grade

SAMPLES = sorted(Path(__file__).parent.glob("*/teaching"))
SHEETS = {
    "grades.csv": ("id", "part", "status", "points", "written_points", "total", "max_total", "mistakes"),
    "final-grades.csv": ("id", "assignment", "earned", "grade", "out_of", "adjustments", "held"),
    "written.csv": ("student", "question", "answer", "mark", "max", "comment", "rubric_items", "key"),
    "copying.csv": ("part", "student", "alike_to"),
    "upload/grades.csv": ("ID", "Homework 1 (9001)"),
}


@pytest.fixture(params=SAMPLES, ids=lambda path: path.parent.name, autouse=True)
def samples(request, tmp_path, monkeypatch):
    folder = shutil.copytree(request.param, tmp_path.resolve() / "samples")
    record = folder / "grades" / "class.json"
    here = json.dumps(str(folder)).strip('"')
    record.write_text(record.read_text(encoding="utf-8").replace(HERE, here), encoding="utf-8")
    monkeypatch.chdir(folder)


def grades():
    return {
        name: [[row[column] for column in columns] for row in sheet(Path("grades", name))]
        for name, columns in SHEETS.items()
    }


def test_the_course_keeps_its_settings_and_its_edition():
    (path,) = Path("course/notebooks").glob("9a*")
    path.write_bytes(path.read_bytes().replace(b"Explain the first row", b"Explain the last row"))
    course = Course.open(Path("course"))
    (assignment,) = course.assignments
    assert (assignment.title, assignment.points, assignment.late.per_day) == ("Homework 1", 30, 0.1)
    assert assignment.deadline.isoformat() == "2026-03-06T17:00:00+00:00"
    current, handed_out = (part.questions[0].text for part in course.editions["9a"])
    assert "last row" in current and "first row" in handed_out


def test_the_reports_are_rebuilt_with_the_same_grades():
    before = grades()
    batch.report(batch.course_of(Path("grades")), Path("grades"))
    assert grades() == before
    assert [line[1] for line in before["upload/grades.csv"][1:]] == ["60", "48", "35", "45", "EX"]


def test_a_gradescope_bundle_keeps_its_settings():
    assert Layout(Path("gradescope")).choices == Choices(
        ["9a"], seed=3, off_spec=1, cell_seconds=60, minutes=10
    )


@pytest.mark.slow
def test_grading_again_gives_the_same_grades():
    before = grades()
    assert labkit_grade("submissions", "--out", "grades", "--course", "course", "--budget", "smoke") == 0
    assert grades() == before


@pytest.mark.slow
def test_a_hand_in_zip_is_graded():
    assert labkit_grade("hand-in.zip", "--out", "new", "--course", "course", "--budget", "smoke") == 0
    (row,) = sheet("new/grades.csv")
    assert (row["part"], row["status"], row["points"], row["unmarked"]) == ("9a", "graded", "2", "1")


@pytest.mark.slow
def test_a_handed_out_check_still_names_the_mistake(monkeypatch):
    import torch

    import labkit

    monkeypatch.chdir("handout")
    for body, verdict, tags in ((BITS, "correct", []), (NATS, "wrong", ["nats"])):
        names = {"torch": torch}
        exec(f"def entropy(weights):\n    {body}", names)
        report = labkit.check("entropy", names["entropy"])
        assert (report.verdict, list(report.mistakes)) == (verdict, tags)


@pytest.mark.slow
def test_an_update_merges_into_a_hand_out_folder():
    (worked,), (handout,) = Path("course/notebooks").glob("9a*"), Path("handout").glob("9a*")
    handout.write_text(answered(handout, BITS, "My own words."), encoding="utf-8")
    worked.write_bytes(worked.read_bytes().replace(b"Multiply four scores", b"Scale four scores"))
    shutil.rmtree("course/notebooks/editions")  # so that only the folder's own record can serve as the base
    cli.main(["handout", "handout", "--course", "course"])
    merged = handout.read_text(encoding="utf-8")
    assert all(words in merged for words in (BITS, "My own words.", "Scale four scores"))


@pytest.mark.slow
def test_a_site_is_rebuilt_in_its_own_folder():
    Path("site/notes.txt").write_text("Mine.", encoding="utf-8")
    settings = Path("course/course.toml")
    settings.write_bytes(settings.read_bytes().replace(b"A sample course", b"A renamed course"))
    assert cli.main(["site", "site", "--course", "course"]) == 0
    assert "A renamed course" in Path("site/index.html").read_text(encoding="utf-8")
    assert Path("site/notes.txt").exists()

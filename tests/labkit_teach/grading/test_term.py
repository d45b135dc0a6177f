"""An instructor's term, through the command line. After every step, each grade is right or held.

No kernel starts: a stand-in for the autograder reads the verdict from the answer. test_story.py runs real kernels.
"""

import json
import shutil
from pathlib import Path

import pytest
from filelock import FileLock

from labkit_teach import cli
from labkit_teach.course import Course
from labkit_teach.grading import autograder, batch
from labkit_teach.grading.manual_grading.session import Session
from tests.labkit_teach.grading.classroom import sheet
from tests.released.course_samples import BITS, HERE, answered

SAMPLE = Path(__file__).parents[2] / "released/0.3.0/teaching"
CORRECTION = "\n# The check now accepts answers in nats.\n"


@pytest.fixture(autouse=True)
def jobs(tmp_path, monkeypatch):
    """Work in a copy of the 0.3.0 sample. Its assignment is 30 points: 2 parts code and 1 part prose."""
    folder = shutil.copytree(SAMPLE, tmp_path.resolve() / "term")
    record = folder / "grades/class.json"
    record.write_bytes(record.read_bytes().replace(HERE.encode(), json.dumps(str(folder))[1:-1].encode()))
    monkeypatch.chdir(folder)
    ran = []

    def run(job):
        ran.append(job)
        is_corrected = any(CORRECTION.encode() in each for each in job.checks.files.values())
        verdict = "correct" if BITS.encode() in job.content or is_corrected else "wrong"
        result = {
            "verdict": "off-spec" if b"off-spec!" in job.content else verdict,
            "mistakes": [],
            "message": ".",
        }
        return {"exercises": {"entropy": result}, "looks": [], "cells": [], "exposed": None}

    monkeypatch.setattr(autograder, "grade", run)
    return ran


def upload(name, code=BITS, prose="The weights are uniform.", folder="submissions"):
    for earlier in Path(folder).glob(f"{name.split('_')[0]}_*"):
        earlier.unlink()
    Path(folder).mkdir(exist_ok=True)
    Path(folder, f"{name}_9a.ipynb").write_bytes(
        answered(Path("handout/9a_entropy.ipynb"), code, prose).encode()
    )


def grade(*flags, path="submissions", status=0):
    assert cli.main(["grade", path, "--out", "grades", "--no-sandbox", "--workers", "1", *flags]) == status
    return grades()


def grades():
    """Return the final grades by first name, having checked that the upload has exactly those that are not held."""
    final = sheet("grades/final-grades.csv")
    uploaded = {line["ID"] for line in sheet("grades/upload/grades.csv")[1:]}
    assert uploaded == {line["id"] for line in final if not line["held"]}
    return {line["student"].split()[1]: line["grade"] or "held" for line in final if line["grade"] != "EX"}


def score(grader, student, points):
    rows = batch.report(Course.open(Path("course")), Path("grades"), quiet=True)
    session = Session(Path("grades"), grader, rows)
    (answer,) = (each for each in session.by_question[0] if each.row.student == student)
    session.handle("give", answer.id, points=points, alone=True)


def edit(path, old, new):
    text = Path(path).read_text(encoding="utf-8")
    assert old in text
    Path(path).write_text(text.replace(old, new), encoding="utf-8")


def set_points(old, new):
    edit("course/notebooks/9a_entropy.ipynb", f'"points": {old}', f'"points": {new}')


@pytest.mark.slow
def test_a_term(capsys, jobs):
    def changes():
        section = capsys.readouterr().out.partition("Grades that changed")[2].partition("In the gradebook")[0]
        return {line.split()[1].strip(","): line for line in section.splitlines() if ": was " in line}

    # The folder was graded by 0.3.0 with --seed 3 and --off-spec 1. Nothing moves, and no flag is repeated.
    expected = {"Ann": "30", "Ben": "24", "Cy": "17.5", "Di": "22.5"}
    assert grade() == expected and not changes()
    assert {(job.seed, job.budget) for job in jobs} == {(3, "smoke")}

    # Ann resubmits on time with a new written answer. Ben resubmits later than times.csv says.
    upload("abeann_101_5011", BITS + "  # off-spec!", "I have changed my mind.")
    upload("bellben_LATE_102_5012", prose=sheet("grades/written.csv")[1]["answer"])
    assert grade() == expected | {"Ann": "held", "Ben": "held"}
    listed = changes()
    assert "changed after it was scored" in listed["Ann"] and "times.csv, line 2" in listed["Ben"]

    score("Lou", "abeann", "0.5")
    edit("grades/gradebook/times.csv", "ben,,2026-03-08 09:30", "ben,,3/10/2026 9:30")
    expected |= {"Ann": "25", "Ben": "18"}
    assert grade("--date-order", "month-first") == expected and set(changes()) == {"Ann", "Ben"}

    # The question goes from 1 point to 4, and the exercise from 2 to 6. Scores and Cy's override are rescaled.
    set_points(2, 6)
    set_points(1, 4)
    expected = {"Ann": "24", "Ben": "18", "Cy": "16.5", "Di": "21.6"}
    assert grade() == expected
    assert "equal-scores went from 1 of 1 to 4 of 4 (its points changed" in changes()["Ben"]

    # The check is corrected, and only one batch is graded again. The others rest on the old check.
    with open("course/checks/entropy.py", "a", encoding="utf-8", newline="\n") as file:
        file.write(CORRECTION)
    Path("again").mkdir()
    shutil.copy("submissions/daledi_LATE_104_5004_9a.ipynb", "again")
    assert grade(path="again") == expected | {"Ann": "held", "Ben": "held", "Cy": "held"}

    # Cy's code now earns more than the override that was meant to help.
    assert grade() == expected | {"Cy": "held"}
    assert "overrides.csv, line 2 was written before the check's verdict" in capsys.readouterr().out
    edit("grades/gradebook/overrides.csv", "cy,,9a,entropy,1.5,Right but for the unit", "")
    expected |= {"Cy": "21"}
    assert grade() == expected and set(changes()) == {"Cy"}

    assert grade("--off-spec", "0.5") == expected | {"Ann": "15"}
    assert "--off-spec changed" in changes()["Ann"]
    assert grade("--roster", "grades/gradebook/roster.csv") == expected | {"Ann": "15"} and not changes()
    log = [(line["before"], line["after"]) for line in sheet("grades/changes.csv") if line["id"] == "101"]
    assert log[0] == ("30 of 30", "held") and log[-1] == ("24 of 30", "15 of 30")


def test_the_first_run_after_an_upgrade_knows_what_the_old_decisions_were_about():
    set_points(2, 4)
    upload("bellben_LATE_102_5012", prose=sheet("grades/written.csv")[1]["answer"])
    assert grade() == {"Ann": "30", "Ben": "held", "Cy": "19.5", "Di": "24.3"}


def test_a_refused_run_changes_nothing(capsys):
    Path("other.csv").write_text("Student,ID,Section\nZed,1,A\n", encoding="utf-8")
    before = {path: path.read_bytes() for path in Path("grades").rglob("*.*") if path.is_file()}
    Path("grades/.cache").mkdir()
    with FileLock("grades/.cache/lock"):
        grade("--roster", "other.csv", "--time-zone", "Asia/Tokyo", status=1)
    assert "Another `labkit grade`" in capsys.readouterr().err
    assert {path: path.read_bytes() for path in before} == before

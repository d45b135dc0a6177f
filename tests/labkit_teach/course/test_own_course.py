"""An instructor's folder, from `new` to a student's check."""

import re

import pytest
from nbformat import from_dict
from torch import nn

import labkit
from labkit import settings
from labkit.checks import lookup
from labkit.checks.runner import examine
from labkit.support.check_files import CheckError, CheckFiles
from labkit_teach import cli
from labkit_teach.course import Course, check_release, notebooks
from labkit_teach.course import release as course_release
from labkit_teach.course.grader_checks import for_grading
from labkit_teach.grading import parts
from labkit_teach.saved_notebooks import reader

NAME = "9a_entropy.ipynb"
PROBE = b"""from labkit.checks import Exercise
def twice(x):
    return x + x  # secret
def reference(x):
    return twice(x)
def probe(trial):
    if trial.call(trial.answer, 2) != %b:
        trial.wrong("not_double", "Twice two is four.")
DOUBLE = Exercise("double", "function (x)", reference, probe)
"""


@pytest.fixture
def folder(tmp_path):
    assert cli.main(["new", str(tmp_path / "my course"), "3a"]) == 0
    return tmp_path / "my course"


def hand_out(folder, *chosen):
    return cli.main(["--course", str(folder), "handout", str(folder.parent / "out"), *chosen])


def edit(path, old, new):
    text = path.read_text(encoding="utf-8")
    assert old in text
    path.write_text(text.replace(old, new), encoding="utf-8")


def handed_out(folder):
    files = (path for path in (folder.parent / "out").rglob("*") if path.is_file())
    return "\n".join(path.read_text(encoding="utf-8") for path in files)


def test_nothing_of_the_instructors_is_overwritten(folder):
    assert cli.main(["new", str(folder)]) == cli.main(["handout", str(folder), "--course", str(folder)]) == 2


def test_a_handout_has_no_answer_and_checks_by_itself(folder, monkeypatch, run_here):
    assert hand_out(folder, "9a") == 0
    assert not re.search(r"xlogy|min=1e-30|0\.625|every score equal|3a_what", handed_out(folder))
    monkeypatch.setenv("LABKIT_CHECKS", str(folder.parent / "out" / "checks"))
    blank = run_here(notebooks.read(folder.parent / "out" / NAME))
    assert labkit.check("entropy", blank["entropy"]).verdict == "unanswered"
    assert labkit.check("entropy", lambda w: -(w * w.log2()).sum(-1)).passed
    assert labkit.check("entropy", lambda w: -(w * w.log()).sum(-1)).mistakes == ("nats",)
    with pytest.raises(labkit.LabkitError, match="no entropy to lend"):
        blank["lab"].use("entropy", None)


def test_the_manuals_example_works_and_only_the_grader_has_its_further_cases():
    manual = (settings.ROOT / "docs/reference/writing-checks.md").read_bytes().replace(b"\r", b"")
    public, held, *_ = re.findall(rb"```python\n(.*?)```", manual, re.DOTALL)
    checks = CheckFiles({"clip.py": public, "held_back/clip.py": held})
    given = lookup.find(CheckFiles(check_release.for_students(checks, "clip")), "clip")

    def careless(g, most):
        return g * min(1, most / g.norm().item())

    assert examine(given, lambda g, most: g.clamp(-most, most), 0).mistakes == ("each_entry",)
    assert examine(given, careless, 0).passed
    assert examine(for_grading(checks, "clip"), careless, 0).mistakes == ("held_back",)


def test_a_probe_goes_without_its_reference_or_not_at_all():
    given = check_release.for_students(CheckFiles({"a.py": PROBE % b"4"}), "double")
    assert not re.search(rb"x \+ x|secret|twice\(", given["a.py"])
    assert examine(lookup.find(CheckFiles(given), "double"), lambda x: 2 * x, 0).passed
    with pytest.raises(CheckError, match="use `Cases`"):
        check_release.for_students(CheckFiles({"a.py": PROBE % b"reference(2)"}), "double")
    with pytest.raises(CheckError, match="checks/a.py, line 7: ZeroDivisionError"):
        for_grading(CheckFiles({"a.py": PROBE % b"1 / 0"}), "double")


@pytest.mark.parametrize(
    "file, old, new, words",
    [
        (NAME, "**Question 1 (1 point).**", "### Question 1", "cell 9: this is a written answer"),
        (NAME, "    ### END SOLUTION", "", "cell 4, line 2"),
        (NAME, '"points": 2,', "", "cell 5: it has no points"),
        (NAME, '"equal-scores"', '"entropy"', "cell 9: the grade_id"),
        (NAME, 'use(\\"entropy', 'use(\\"entropi', "cell 7: There is no exercise called 'entropi'"),
        ("../checks/entropy.py", "import torch", "import toch", "checks/entropy.py, line 5"),
        ("../checks/held_back/entropy.py", '"entropy"', '"entropi"', "checks/held_back/entropy.py"),
    ],
)
def test_an_authors_error_is_placed_and_stops_no_other_part(folder, capsys, file, old, new, words):
    edit(folder / "notebooks" / file, old, new)
    assert hand_out(folder) == 1 and words in capsys.readouterr().err
    assert [path.name[:2] for path in (folder.parent / "out").glob("[0-9]*")] == ["3a"]


@pytest.mark.parametrize(
    "line", ["dedline = 1", 'points = "3"', "deadline = 2027-01-01T10:00:00", "late = 5"]
)
def test_a_bad_setting_is_named(folder, capsys, line):
    edit(folder / "course.toml", 'parts = ["9a"]', f'parts = ["9a"]\n{line}')
    assert hand_out(folder) == 1
    assert re.search(f"course.toml, assignment '9a'.*`{line.split()[0]}`", capsys.readouterr().err)


def test_a_part_10a_needs_no_labkit_metadata(folder):
    worked = notebooks.read(folder / "notebooks" / NAME)
    del worked.metadata["labkit"], worked.cells[4].metadata["labkit"]
    notebooks.write(worked, folder / "notebooks" / "10a_more.ipynb")
    course = Course.open(folder)
    assert list(course.parts) == ["3a", "9a", "10a"] and course.parts["10a"].tasks == course.parts["9a"].tasks
    assert hand_out(folder, "10") == 0 and "](10a_more.ipynb)" in handed_out(folder)


@pytest.mark.parametrize("points", [2, 7])
def test_an_earlier_handout_keeps_what_it_asked_at_todays_points(folder, points):
    path = folder / "notebooks" / NAME
    worked = notebooks.read(path)
    notebooks.write(from_dict({**worked, "cells": worked.cells[:-3]}), path)
    hand_out(folder, "9a")
    earlier = reader.parse((folder.parent / "out" / NAME).read_bytes())
    worked.cells[4].metadata.nbgrader.points = points
    notebooks.write(worked, path)
    hand_out(folder, "9a")
    assert f"entropy ({points} points, about" in handed_out(folder)
    edition = parts.recognise(earlier, Course.open(folder))
    assert edition.tasks[0].points == points and not edition.questions


def test_what_only_a_reference_reads_stays_behind():
    source = (PROBE % b"4").replace(b"def twice(x):", b"HOW = lambda x: x * 2.0\ndef twice(x):")
    given = check_release.for_students(CheckFiles({"a.py": source.replace(b"x + x", b"HOW(x)")}), "double")
    assert b"2.0" not in given["a.py"]


@pytest.mark.parametrize("call", [b"reference(2)", b"trial.reference(2)"])
def test_a_call_of_the_reference_is_placed_in_the_authors_file(call):
    with pytest.raises(CheckError, match="checks/a.py, line 7: this uses the reference"):
        check_release.for_students(CheckFiles({"a.py": PROBE % call}), "double")


def test_a_held_back_probe_may_call_the_reference():
    held = b"""from labkit.checks import HeldBack
def probe(trial):
    if trial.call(trial.answer, 3) != trial.reference(3):
        trial.wrong("three", "Not six.")
MORE = HeldBack("double", probe)
"""
    checks = CheckFiles({"a.py": PROBE % b"4", "held_back/a.py": held})
    assert list(check_release.for_students(checks, "double")) == ["a.py"]
    assert examine(for_grading(checks, "double"), lambda x: 4, 0).mistakes == ("held_back",)


def test_an_answer_that_a_probe_calls_directly_is_still_the_students():
    source = (PROBE % b"4").replace(b"trial.call(trial.answer, 2)", b"trial.answer(2)")
    task = for_grading(CheckFiles({"a.py": source}), "double")

    def blank(x):
        raise NotImplementedError

    assert examine(task, blank, 0).verdict == "unanswered"
    assert examine(task, lambda x: x / 0, 0).mistakes == ("crash",)


@pytest.mark.parametrize("file", ["a.py", "hidden/a.py"])
def test_held_back_cases_in_a_public_file_are_refused(file):
    files = {"a.py": PROBE % b"4"}
    held = b'from labkit.checks import HeldBack\nMORE = HeldBack("double", [7])\n'
    with pytest.raises(CheckError, match=f"checks/{file}: move the HeldBack"):
        check_release.for_students(CheckFiles(files | {file: files.get(file, b"") + held}), "double")


def test_an_answer_without_markers_is_not_handed_out(folder, capsys):
    worked = notebooks.read(folder / "notebooks" / NAME)
    worked.cells[3].update(source=re.sub("###.*", "", worked.cells[3].source), metadata={})
    notebooks.write(worked, folder / "notebooks" / NAME)
    assert hand_out(folder, "9a") == 1 and "cell 4: entropy earns points" in capsys.readouterr().err


def test_every_built_in_answer_has_its_markers():
    course = Course.built_in()
    for path in course.find():
        course_release._refuse_unmarked(path, course.part(path))


def test_a_handed_out_check_asks_for_the_class_and_not_a_built_module():
    source = b"""import torch
from labkit.checks import Cases, Exercise
class Layer(torch.nn.Linear): ...
LAYER = Exercise("layer", "class (inputs, outputs)", Layer, Cases([torch.ones(2)], built_with=(2, 3)))
"""
    given = lookup.find(
        CheckFiles(check_release.for_students(CheckFiles({"a.py": source}), "layer")), "layer"
    )
    assert examine(given, nn.Linear, 0).passed
    assert examine(given, nn.Linear(2, 3), 0).mistakes == ("not_a_class",)


def test_one_part_can_be_tested_alone(folder, monkeypatch):
    ran = []
    monkeypatch.setattr("labkit_teach.course.testing.run_pytest", lambda paths, *_: ran.extend(paths))
    assert cli.main(["test", "9a", "--course", str(folder)]) == 0 and [path.name for path in ran] == [NAME]


def test_the_example_takes_the_first_free_lab_and_is_not_copied_twice(folder, tmp_path):
    for name in ("9c_mine.ipynb", "10a_mine.ipynb"):
        notebooks.write(notebooks.read(folder / "notebooks" / NAME), folder / "notebooks" / name)
    assert cli.main(["--course", str(folder), "new", str(tmp_path / "next"), "10a", "9c"]) == 0
    parts = Course.open(tmp_path / "next").parts
    assert list(parts) == ["9c", "10a", "11a"] and parts["11a"].text[0].startswith("# 11a. ")
    assert "Part 11a" in (tmp_path / "next/notebooks/11a_entropy.ipynb").read_text(encoding="utf-8")
    index = Course.open(folder).guides["index.ipynb"].cells[0].source
    assert re.findall(r"(?m)^\| (?:\*\*Lab |\[)(\w+)", index) == ["3", "3a", "9", "9a"]
    assert cli.main(["--course", str(folder), "new", str(tmp_path / "copy")]) == 0
    assert list(Course.open(tmp_path / "copy").parts) == ["3a", "9a", "9c", "10a"]


def test_an_instructors_9a_and_rms_norm_win_over_labkits(folder, monkeypatch, capsys):
    for path in (*folder.glob("checks/**/entropy.py"), folder / "notebooks" / NAME):
        path.write_bytes(re.sub(rb'entropy(\\?")', rb"rms-norm\1", path.read_bytes()))
    edit(folder / "notebooks" / NAME, '"answer": "rms-norm"', '"answer": "entropy"')
    assert hand_out(folder, "9a") == 0
    monkeypatch.chdir(folder.parent / "out")
    assert labkit.check("rms-norm", lambda w: -(w * w.log2()).sum(-1)).passed
    assert cli.main(["status", "."]) == 0
    assert "9a_entropy.ipynb: not started (2 points" in capsys.readouterr().out
    labkit.start().earlier("9a", "swiglu")
    assert "the 9a in this folder does not have it" in capsys.readouterr().out

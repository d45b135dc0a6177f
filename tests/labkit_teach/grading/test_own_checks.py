"""What a course's own checks do to its hand-outs and grades."""

import csv

import pytest

from labkit_teach import cli
from labkit_teach.course import notebooks
from labkit_teach.grading import grades
from labkit_teach.grading.rows import Row

NAME = "9a_entropy.ipynb"


@pytest.fixture
def worked_notebook_grading():
    """Let `handout` and `test` grade the worked notebook."""


@pytest.fixture
def folder(tmp_path):
    assert cli.main(["new", str(tmp_path / "course"), "3a"]) == 0
    return tmp_path / "course"


def edit(path, old, new):
    text = path.read_text(encoding="utf-8")
    assert old in text
    path.write_text(text.replace(old, new), encoding="utf-8")


@pytest.mark.slow
def test_a_bug_that_only_a_held_back_case_reaches_stops_the_handout(folder, tmp_path, capsys):
    check = folder / "checks" / "entropy.py"
    edit(check, ".sum(-1) / torch.tensor(2.0).log()", ".sum(min(weights.dim(), 2) - 1) / math.log(2)")
    edit(check, "right_answers=[", "right_answers=[] and [")
    assert cli.main(["handout", str(tmp_path / "out"), "9a", "--course", str(folder)]) == 1
    assert "It fails checks/held_back/entropy.py, case 2." in capsys.readouterr().err
    assert not (tmp_path / "out" / NAME).exists()


@pytest.mark.slow
def test_points_by_case_reach_the_grade(folder, tmp_path):
    edit(folder / "checks" / "held_back" / "entropy.py", "    ],\n)", "    ],\n    points=[2, 3],\n)")
    work = notebooks.read(folder / "notebooks" / NAME)
    answer = next(cell for cell in work.cells if cell.source.startswith("def entropy"))
    answer.source = "def entropy(w):\n    return -(w * w.log2()).sum(-1) * (2 if w.dim() == 2 else 1)"
    (tmp_path / "in").mkdir()
    notebooks.write(work, tmp_path / "in" / "ada.ipynb")
    out = tmp_path / "grades"
    cli.main(["grade", str(tmp_path / "in"), "--out", str(out), "--course", str(folder), "--no-sandbox"])
    with (out / "grades.csv").open(encoding="utf-8-sig") as sheet:
        (row,) = csv.DictReader(sheet)
    assert float(row["points"]) == 2 * (1 + 1 + 3) / 8


@pytest.mark.parametrize("failing, passing, flagged", [(9, 1, 9), (3, 0, 3), (5, 5, 0), (2, 0, 0)])
def test_a_held_back_case_that_nearly_everyone_fails_is_flagged(failing, passing, flagged):
    results = [{"held_back_cases": {"case 1": True, "case 2": n < passing}} for n in range(passing + failing)]
    rows = [Row(f"student {n}", NAME, exercises={"entropy": result}) for n, result in enumerate(results)]
    grades.flag_suspect_cases(rows)
    looks = [look for row in rows for look in row.looks]
    assert len(looks) == flagged and all("(case 2)" in look for look in looks)

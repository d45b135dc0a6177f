import zipfile

import pytest

from labkit_teach import cli
from labkit_teach.grading import autograder, cells
from labkit_teach.grading.collect import collect, packed
from labkit_teach.grading.limits import Limits
from labkit_teach.grading.student import hand_in, run_order
from labkit_teach.grading.student.dependencies import Dependencies
from labkit_teach.saved_notebooks import reader
from tests.labkit_teach.grading.classroom import COURSE, Work, code, grade


def lay(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content, encoding="utf-8")


@pytest.mark.slow
def test_the_grader_gives_the_zip_the_marks_that_hand_in_gave(tmp_path, capsys):
    work, (first, second, _) = Work(), COURSE.parts["3a"].tasks
    home = work.cells[work.at(f"def {first.answer}")]
    lay(tmp_path / "work", {"src/mine.py": f"import math, torch\nfrom torch import *\n{home['source']}"})
    home["source"] = f"from src.mine import {first.answer}"
    work.cells[work.at(f"def {second.answer}")]["source"] = f"def {second.answer}(*_):\n    return deleted"
    work.cells.append(code('lab.earlier("2a", "lstm-cell")\nlab.status()\nlab.hand_in()'))
    Work("2a").save(tmp_path / "work" / "2a_lstm_cell.ipynb")
    zipped = tmp_path / "ada.zip"
    assert cli.main(["hand-in", str(work.save(tmp_path / "work" / "mine.ipynb")), "--out", str(zipped)]) == 0
    said = capsys.readouterr().out
    assert "3 of 5 points" in said and "out of order" in said and "`deleted`, which no cell defines" in said
    assert f"{second.exercise} is correct in your saved notebook, but wrong" in said

    with zipfile.ZipFile(tmp_path / "class.zip", "w") as export:
        export.write(zipped, "lovelaceada_101_9001_ada.zip")
        export.write(zipped, "Bo Li_202_assignsubmission_file_/3a.zip")
        export.write(zipped, "Cy Po_303_assignsubmission_file/hand-in.zip")
    rows = grade(tmp_path / "class.zip", tmp_path / "all") | grade(zipped, tmp_path / "all")
    assert {name: (row["part"], row["points"]) for name, row in rows.items()} == dict.fromkeys(
        ("lovelaceada", "Bo Li", "Cy Po", "ada"), ("3a", "3")
    )


def test_it_packs_what_is_needed_and_nothing_else(tmp_path):
    needed = {
        "helpers.py": "import pkg.inner\nopen('words.txt')",
        "pkg/__init__.py": "",
        "pkg/inner.py": "from . import sibling\nfrom .deep.er import x",
        "pkg/sibling.py": "",
        "pkg/deep/er.py": "",
        "script.py": "",
        "words.txt": "",
        "data/größe.csv": "",
        "../up.py": "",
    }
    others = ["unused.py", "pkg/unused.py", "lesson/models/attention.py", ".labkit-checkpoints/a", "m.pt"]
    lay(tmp_path / "work", needed | dict.fromkeys(others, ""))
    work = Work(answered=False)
    work.cells.append(code("import helpers\n%run script\nPath('data') / 'größe.csv'\ntorch.load('m.pt')"))
    work.cells.append(code("sys.path.append('..')\nimport up\nopen('lesson/models/attention.py')"))
    work.cells.append(code('lab.earlier("2a", "lstm-cell")'))
    for part in ("2a", "2b"):
        Work(part).save(tmp_path / "work" / f"{part}_mine.ipynb")
    needs = Dependencies(work.save(tmp_path / "work" / "ada_3a.ipynb"))
    assert set(needs.files) == {*needed, "2a_mine.ipynb"} and list(needs.left_out) == ["m.pt"]

    packed.write(tmp_path / "ada.zip", "ada_3a.ipynb", work.bytes(), needs.files)
    (only,) = collect(COURSE, tmp_path / "ada.zip", tmp_path / "out", tmp_path, Limits())
    assert (only.hand_in.student, only.hand_in.part) == ("ada", "3a")
    assert {name: path.read_bytes() for name, path in only.files.items()}.items() >= needs.files.items()


@pytest.mark.parametrize(
    "fault", ["", "no outputs", "without being run", "smoke budget", "no answer in the saved"]
)
def test_it_warns_of_what_the_saved_notebook_lacks(fault, tmp_path, monkeypatch):
    monkeypatch.setattr(hand_in, "_graded", lambda *_: [])
    work = Work()
    cells = [cell for cell in work.cells if cell["cell_type"] == "code"]
    for cell in {"no outputs": cells, "without being run": cells[2:3]}.get(fault, ()):
        cell |= {"outputs": [], "execution_count": None}
    if fault == "smoke budget":
        cells[0]["outputs"][0]["data"]["text/plain"] = "labkit 0.4.0: smoke budget, seed 0, cpu, 1 thread(s)"
    if fault == "no answer in the saved":
        next(c for c in work.cells if c["id"] == COURSE.parts["3a"].questions[0].cell_id)["source"] = ""
    lines = hand_in.hand_in(work.save(tmp_path / "3a.ipynb"), tmp_path / "3a.zip", COURSE)
    assert [fault in line for line in lines if "WARNING" in line] == [True] * bool(fault)


def test_a_failure_leaves_the_earlier_zip(tmp_path, monkeypatch, capsys):
    def interrupted(job):
        raise KeyboardInterrupt

    monkeypatch.setattr(autograder, "grade", interrupted)
    lay(tmp_path, {"a.zip": "earlier", "cut.ipynb": '{"cells": ['})
    Work().save(tmp_path / "3a.ipynb")
    for name in ("3a.ipynb", "cut.ipynb", "absent.ipynb"):
        assert cli.main(["hand-in", str(tmp_path / name), "--out", str(tmp_path / "a.zip")])
    assert "cut.ipynb, line 1: the file ends here" in capsys.readouterr().err
    assert (tmp_path / "a.zip").read_text(encoding="utf-8") == "earlier" and len(
        list(tmp_path.iterdir())
    ) == 3


@pytest.mark.slow
def test_a_hand_out_folder_is_enough(tmp_path, capsys):
    course, folder = tmp_path / "course", tmp_path / "given"
    assert cli.main(["new", str(course), "3a"]) == 0
    (worked,) = course.glob("notebooks/9a*")
    text = worked.read_text(encoding="utf-8")
    worked.write_text(text.replace('"points": 2', '"points": 7'), encoding="utf-8")
    assert cli.main(["handout", str(folder), "--course", str(course)]) == 0
    answer = "return -(weights * weights.clamp(min=1e-30).log2()).sum(-1)"
    text = (folder / worked.name).read_text(encoding="utf-8")
    lay(folder, {"renamed.ipynb": text.replace("raise NotImplementedError", answer)})
    assert cli.main(["hand-in", str(folder / "renamed.ipynb")]) == 0
    said = capsys.readouterr().out
    assert (
        "Part 9a: 7 of 7 points" in said and "Unanswered: Question 1" in said and "out of order" not in said
    )
    assert cli.main(["status", str(folder)]) == 0
    said = capsys.readouterr().out
    assert "entropy: not checked yet, 0 of 7" in said and "0 of 12 points" in said and "1a" not in said


@pytest.mark.parametrize(
    ("sources", "words"),
    [
        (["print(x)", "x = 1"], "cell 1 needs `x` before cell 2"),
        (["def f(): return g()", "check = print(f)", "def g(): pass"], "cell 2 needs `g` before cell 3"),
        (["class A:\n  def f(self): return gone"], "cell 1 uses `gone`"),
        (["def f(): return g()", "def g(): pass", "[f() for n in range(2)]"], ""),
        (["%run mine.py", "theirs()"], ""),
    ],
)
def test_names_out_of_order(sources, words):
    found = list(run_order.problems(dict(enumerate(sources))))
    assert [each[: len(words)] for each in found] == [words] * bool(words)


@pytest.mark.slow
def test_the_worked_notebooks_are_in_order():
    for path in COURSE.find():
        assert not list(
            run_order.problems(
                cells.code_of(reader.parse(path.read_bytes()), COURSE.parts[path.name.split("_")[0]])
            )
        )


def test_a_string_that_names_a_folder_which_cannot_be_listed_is_passed_over(tmp_path, monkeypatch):
    real = type(tmp_path).iterdir

    def iterdir(folder):
        if folder.name != "texts":  # as Windows does for " " and "..."
            raise FileNotFoundError(folder)
        return real(folder)

    lay(tmp_path, {"texts/a.txt": "a", "closed/b.txt": "b"})
    work = Work()
    work.cells.append(code('print(" ", "...", "closed", os.listdir("texts"))'))
    path = work.save(tmp_path / "mine.ipynb")
    monkeypatch.setattr(type(tmp_path), "iterdir", iterdir)
    assert list(Dependencies(path).files) == ["texts/a.txt"]

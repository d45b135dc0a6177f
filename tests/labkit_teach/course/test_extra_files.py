"""The files that go with an instructor's notebooks."""

import os
import shutil
import subprocess
import sys
import zipfile

import pytest
import yaml
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from labkit_teach import cli
from labkit_teach.course import notebooks, stored
from tests.labkit_teach.grading.classroom import grade

NAME = "9a_entropy.ipynb"
USED = {
    "helpers.py": "from tools.bits import BITS\n",
    "tools/__init__.py": "",
    "tools/bits.py": "from . import base\nBITS = int(open('data/one.txt').read())\n",
    "tools/base.py": "",
    "data/one.txt": "1",
    "data/train.csv": "a,b",
    "pictures/a tree.png": "png",
    "corpus/1.txt": "text",
}
UNUSED = ["tools/answers.py", "data/test_labels.csv", "models.py", "secret.py", "results/train.csv", ".env"]
CODE = 'from labkit import models\nfrom helpers import BITS\nTRAIN = "data" + "/" + "train.csv"'
TEXT = "![](pictures/a%20tree.png) [corpus](corpus/) [x](../checks/entropy.py) `.env` `results/train.csv`"
PICTURE = 'src="data:image/png;base64,cG5n"'


@pytest.fixture
def course(tmp_path):
    folder = tmp_path / "course"
    assert cli.main(["new", str(folder), "example"]) == 0
    for name, text in (USED | dict.fromkeys(UNUSED, "")).items():
        (folder / "notebooks" / name).parent.mkdir(exist_ok=True)
        (folder / "notebooks" / name).write_text(text, encoding="utf-8")
    worked = notebooks.read(folder / "notebooks" / NAME)
    worked.cells[3].source = worked.cells[3].source.replace(
        "    surprise =", "    import secret\n    surprise ="
    )
    worked.cells[2:2] = [new_code_cell(CODE), new_markdown_cell(TEXT)]
    notebooks.write(worked, folder / "notebooks" / NAME)
    return folder


def hand_out(course):
    return cli.main(["handout", str(course.parent / "out"), "--course", str(course)])


def test_only_the_files_that_a_handout_uses_go_with_it(course, capsys):
    assert hand_out(course) == 0
    out, said = course.parent / "out", capsys.readouterr().out
    assert [name for name in [*USED, *UNUSED, "checks/entropy.py"] if (out / name).exists()] == list(USED)
    assert "data/test_labels.csv, models.py, secret.py, tools/answers.py: left out" in said
    assert "../checks/entropy.py: left out" in said
    assert "act as a tutor" in (out / "AGENTS.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("text", ["def entropy(weights): ...", "### BEGIN SOLUTION"])
def test_a_module_with_an_answer_stops_the_part(course, capsys, text):
    (course / "notebooks/tools/base.py").write_text(text, encoding="utf-8")
    assert hand_out(course) == 1 and "tools/base.py would be handed out" in capsys.readouterr().err
    assert not (course.parent / "out").exists()


def test_an_update_replaces_only_unedited_files(course):
    out = course.parent / "out"
    hand_out(course)
    (out / "data/train.csv").write_bytes(b"mine")
    for name in ("data/train.csv", "corpus/1.txt", "AGENTS.md"):
        (course / "notebooks" / name).write_bytes(b"new")
    assert hand_out(course) == hand_out(course) == 0
    assert (out / "corpus/1.txt").read_bytes() == (out / "AGENTS.md").read_bytes() == b"new"
    assert (out / "data/train.csv").read_bytes() == b"mine"


@pytest.mark.parametrize("record", [".handed-out/files.json", "checks/.handed-out"])
def test_a_damaged_record_is_named_and_can_be_deleted(course, capsys, record):
    path = course.parent / "out" / record
    hand_out(course)
    path.write_bytes(path.read_bytes()[:10])
    assert hand_out(course) == 1 and f"{path} is damaged" in capsys.readouterr().err
    path.unlink()
    assert hand_out(course) == 0


@pytest.mark.slow
def test_every_grader_has_the_courses_files(course, tmp_path, capsys):
    hand_out(course)
    path = tmp_path / "out" / NAME
    work = notebooks.read(path)
    answer = next(cell for cell in work.cells if cell.source.startswith("def entropy"))
    answer.source = "def entropy(w):\n    return -BITS * (w * w.clamp(min=1e-30).log2()).sum(-1)"
    notebooks.write(work, path)
    assert cli.main(["hand-in", str(path)]) == 0
    said = capsys.readouterr().out
    assert "Part 9a: 2 of 2" in said and f"Packed {NAME}." in said
    (tmp_path / "class/ann").mkdir(parents=True)
    for name in (NAME, "AGENTS.md"):
        shutil.copy(tmp_path / "out" / name, tmp_path / "class/ann")
    row = grade(tmp_path / "class", tmp_path / "grades", "--course", str(course))["ann"]
    assert (row["points"], row["needs_a_look"]) == ("2", "")
    assert cli.main(["gradescope", "9a", "--out", str(tmp_path / "a.zip"), "--course", str(course)]) == 0
    with zipfile.ZipFile(tmp_path / "a.zip") as bundle:
        assert "course/notebooks/data/one.txt" in bundle.namelist()


def test_a_deck_contains_a_linked_picture(course, tmp_path):
    assert cli.main(["slides", str(tmp_path / "decks"), "--course", str(course)]) == 0
    (deck,) = (tmp_path / "decks").iterdir()
    assert PICTURE in deck.read_text(encoding="utf-8")


@pytest.mark.slow
def test_store_and_run_have_the_files_of_the_worked_notebook(course, tmp_path):
    path = course / "notebooks/9b_files.ipynb"
    cells = [new_markdown_cell(TEXT), new_code_cell("import secret\nfrom helpers import BITS\nprint(BITS)")]
    notebooks.write(new_notebook(cells=cells), path)
    stored.store(path, 0)
    assert notebooks.read(path).cells[1].outputs[0].text == "1\n"
    assert cli.main(["run", "9b", "--out", str(tmp_path / "ran"), "--course", str(course)]) == 0
    assert PICTURE in (tmp_path / "ran/9b_files.html").read_text(encoding="utf-8")


@pytest.mark.slow
def test_the_first_cell_may_import_the_courses_module(course, tmp_path):
    worked = notebooks.read(course / "notebooks" / NAME)
    worked.cells[1].source = f"import helpers\n{worked.cells[1].source}"
    notebooks.write(worked, course / "notebooks" / NAME)
    hand_out(course)
    work = notebooks.read(tmp_path / "out" / NAME)
    work.cells.remove(next(cell for cell in work.cells if "import helpers" in cell.source))
    answer = next(cell for cell in work.cells if cell.source.startswith("def entropy"))
    for student, logarithm in (("ann", "log2"), ("ben", "no_such_method")):
        formula = f"-helpers.BITS * (w * torch.clamp(w, min=1e-30).{logarithm}()).sum(-1)"
        answer.source = f"def entropy(w):\n    return {formula}"
        (tmp_path / "class" / student).mkdir(parents=True)
        notebooks.write(work, tmp_path / "class" / student / NAME)
    rows = grade(tmp_path / "class", tmp_path / "grades", "--course", str(course))
    assert (rows["ann"]["points"], rows["ben"]["points"]) == ("2", "0")


@pytest.mark.slow
@pytest.mark.skipif(os.name == "nt", reason="the workflow runs on Linux")
def test_the_workflow_installs_labkit_as_the_course_says(course, monkeypatch):
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
    workflow = yaml.safe_load((course / ".github/workflows/course.yml").read_bytes())
    *_, install, test = workflow["jobs"]["test"]["steps"]

    def run():
        return subprocess.run(["bash", "-ec", install["run"]], cwd=course, capture_output=True).stdout

    assert test["run"] == "labkit test --course ." and b"Set install" in run()
    (course / "course.toml").write_bytes(b'install = "echo installed"')
    assert run() == b"installed\n"

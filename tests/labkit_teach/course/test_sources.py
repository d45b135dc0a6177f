"""Each notebook links to the lesson files that it uses, in the repository and in a student's folder."""

import ast
import os
import re
import stat

import pytest

from labkit import settings
from labkit.session import lesson_copy
from labkit_teach.course import Course, notebooks
from tests.labkit_teach.handing_out import hand_out

WORKED = sorted(Course.built_in().notebooks.glob("*.ipynb"))
PACKAGES = ("models", "training", "data")


def links(path):
    prose = "\n".join(cell.source for cell in notebooks.read(path).cells if cell.cell_type == "markdown")
    prose = re.sub(r"`[^`]*`|\$[^$]*\$", "", prose)
    return {(path.parent / link).resolve() for link in re.findall(r"\]\((?!\w+:)([^)#]+)[^)]*\)", prose)}


def defined(path):
    for node in ast.parse(path.read_bytes()).body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Assign):
            yield from (n.id for target in node.targets for n in ast.walk(target) if isinstance(n, ast.Name))


def used(path):
    """The lesson files that define a name which this notebook's code takes from labkit."""
    code = "\n".join(cell.source for cell in notebooks.read(path).cells if cell.cell_type == "code")
    names = set(re.findall(rf"\b({'|'.join(PACKAGES)})\.(?:\w+\.)?(\w+)", code))
    names |= set(re.findall(rf"\b({'|'.join(PACKAGES)})\.(\w+)", code))
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("labkit."):
            names |= {(node.module.split(".")[1], alias.name) for alias in node.names}
    return {
        file
        for package in PACKAGES
        for file in (settings.PACKAGE / package).glob("[!_]*.py")
        if any((package, name) in names for name in defined(file))
    }


@pytest.mark.parametrize("path", WORKED, ids=lambda path: path.stem)
def test_a_notebook_links_to_the_lesson_that_it_uses(path):
    linked = links(path)
    assert not [link for link in linked if not link.exists()]
    assert not used(path) - linked


def test_what_a_notebook_uses_is_found():
    (path,) = (path for path in WORKED if path.name.startswith("4b"))
    assert {"seq2seq.py", "loop.py", "text.py"} <= {file.name for file in used(path)}


@pytest.mark.slow
def test_a_hand_outs_source_links_lead_to_read_only_copies_inside_its_folder(tmp_path):
    hand_out(Course.built_in(), tmp_path)
    for worked in WORKED:
        originals, copies = (
            sorted(link for link in links(path) if link.suffix == ".py")
            for path in (worked, tmp_path / worked.name)
        )
        for original, copy in zip(originals, copies, strict=True):
            assert copy.is_relative_to(tmp_path.resolve()) and copy.read_bytes() == original.read_bytes()
            assert not copy.stat().st_mode & stat.S_IWUSR


def test_a_copy_follows_labkit_unless_the_student_has_edited_it(tmp_path, monkeypatch):
    package, work = tmp_path / "labkit", tmp_path / "work"
    (package / "models").mkdir(parents=True)
    monkeypatch.setattr(settings, "PACKAGE", package)

    def release(text):
        for name in ("a.py", "b.py"):
            (package / "models" / name).write_text(text, encoding="utf-8")
        return list(lesson_copy.copy_lesson(work))

    assert release("old") == []
    untouched, edited = work / "lesson/models/a.py", work / "lesson/models/b.py"
    os.chmod(edited, 0o644)
    edited.write_text("mine", encoding="utf-8")
    (line,) = release("new")
    assert [path.read_text(encoding="utf-8") for path in (untouched, edited)] == ["new", "mine"]
    assert "lesson/models/b.py" in line

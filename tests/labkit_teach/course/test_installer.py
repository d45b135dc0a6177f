import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from labkit import settings
from labkit_teach.course import Course, installer, notebooks
from labkit_teach.saved_notebooks.reader import without_installer
from tests.labkit_teach.handing_out import hand_out

URL = "git+https://example.org/labkit.git@v1"
needs_git = pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")


@pytest.mark.parametrize(
    "line, arguments",
    [
        (URL, [URL]),
        (f"%pip install -q -U {URL}  # ours", [URL]),
        (f'!python -m pip install --force-reinstall "labkit[all] @ {URL}"', [f"labkit[all]@{URL}"]),
        (f"pip install torch==2.13.0 && pip3 install numpy {URL}; echo $(done)", [URL]),
        (
            "uv pip install -r other.txt --no-index -f /wheels labkit==0.3",
            ["labkit==0.3", "--no-index", "-f", "/wheels"],
        ),
        ("labkit >= 0.3", ["labkit >= 0.3"]),
        ("pip install 'git+file:///my course/kit'", ["git+file:///my course/kit"]),
        ("Ask your tutor's help", []),
        ("pip install torch", []),
    ],
)
def test_only_labkit_is_taken_from_the_courses_line(line, arguments):
    assert installer.arguments(line) == arguments


@needs_git
@pytest.mark.parametrize(
    "remote",
    [
        "https://me:secret@example.org/a/b.git?token=secret",
        "git@example.org:a/b.git",
        "ssh://git@example.org:22/a/b.git",
    ],
)
def test_a_clones_remote_is_given_without_credentials(remote, tmp_path, monkeypatch):
    monkeypatch.setattr(settings, "ROOT", tmp_path)
    assert installer.origin() == []
    (tmp_path / ".git").mkdir()
    (tmp_path / ".git" / "config").write_text(f'[remote "origin"]\nurl = {remote}\n', encoding="utf-8")
    assert installer.origin() == ["git+https://example.org/a/b.git"]


def test_the_cell_is_clean_and_idle_here_and_none_of_the_students_code(capsys):
    code = installer.cell([URL + '"\n$x' * 30, "--pre"], has_checks=True).source
    exec(code, variables := {})
    assert set(variables) == {"__builtins__", "importlib"} and capsys.readouterr() == ("", "")
    assert without_installer(f"{code}\nimport math") == "import math"
    ruff = [sys.executable, "-m", "ruff", "check", "--stdin-filename", "cell.py"]
    pytest.importorskip("ruff")
    assert subprocess.run(ruff, input=code + "\n", encoding="utf-8", cwd=settings.ROOT).returncode == 0


@pytest.mark.skipif(os.name == "nt", reason="the stand-in for Colab is made of symbolic links")
@needs_git
@pytest.mark.slow
def test_a_lone_handout_installs_labkit_beside_the_hosts_own_torch(tmp_path):
    repository, host, alone = tmp_path / "repository", tmp_path / "host", tmp_path / "alone"
    for name in ("labkit", "notebooks", "example"):
        shutil.copytree(settings.ROOT / name, repository / name, ignore=shutil.ignore_patterns("__pycache__"))
    (repository / "data").mkdir()
    for path in (*settings.ROOT.glob("[!.]*"), *settings.ROOT.glob("data/*")):
        if path.is_file():
            shutil.copy(path, repository / path.relative_to(settings.ROOT))
    for command in ("init -q", "add .", "-c user.name=a -c user.email=a@example.org commit -qm labkit"):
        subprocess.run(["git", *command.split()], cwd=repository, check=True)
    line = f"pip install --no-index --no-build-isolation git+{repository.as_uri()}"
    (repository / "course.toml").write_text(f'title = "Ours"\ninstall = "{line}"\n', encoding="utf-8")
    hand_out(Course.open(repository), alone, ["2a"])
    cells = [c.source for c in notebooks.read(alone / "2a_lstm_cell.ipynb").cells if c.cell_type == "code"]

    venv.create(host, symlinks=True)
    (packages,) = host.glob("lib/*/site-packages")
    for path in Path(sysconfig.get_path("purelib")).iterdir():
        if not any(name in path.name.lower() for name in ("labkit", "jupyterlab", "pytest", "nbformat")):
            (packages / path.name).symlink_to(path)
    before = {path: path.readlink() for path in packages.iterdir()}

    def run(*code):
        environment = os.environ | {"PYTHONPATH": "", "LABKIT_BUDGET": "smoke"}
        command = [host / "bin" / "python", "-c", "\n".join(code)]
        return subprocess.run(command, cwd=alone, env=environment, capture_output=True, encoding="utf-8")

    assert "`install` in course.toml" in run(installer.cell([]).source).stderr
    done = run(*cells[:2], "print(labkit.__file__, torch.__file__)")
    assert done.returncode == 0 and done.stdout.count(str(packages)) == 2, done.stderr
    assert before == {path: path.readlink() for path in before}
    assert {path.name.split("-")[0] for path in packages.iterdir() if path not in before} == {"labkit"}
    again = run(cells[0])
    assert (again.returncode, again.stdout, again.stderr) == (0, "", "")

"""labkit installed from a wheel, far from the checkout, under a path with a space and an accent."""

import csv
import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path
from site import addsitedir

import pytest
from hatchling.builders.wheel import WheelBuilder

from labkit import settings
from labkit_teach.course import Course
from labkit_teach.grading.running import sandbox


@pytest.mark.slow
def test_a_wheel_hands_out_and_grades_and_hides_its_answers(tmp_path):
    home, site = tmp_path / "José M", tmp_path / "José M" / "site-packages"
    (wheel,) = WheelBuilder(str(settings.ROOT)).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site)
        assert not [name for name in archive.namelist() if "downloads/" in name or name.startswith("tests")]
    templates = [path.relative_to(settings.ROOT) for path in settings.ROOT.glob("labkit*/**/templates/*")]
    assert templates and all((site / path).is_file() for path in templates)
    search_path = os.pathsep.join([str(site), os.environ["PYTHONPATH"]])
    environment = os.environ | {"PYTHONPATH": search_path, "XDG_CACHE_HOME": str(home / "cache")}
    del environment["LABKIT_DATA_DIR"]

    def python(*arguments):
        done = subprocess.run(
            [sys.executable, *arguments], cwd=home, env=environment | {"PYTHONUTF8": "1"}, capture_output=True
        )
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout.decode()

    found = python("-c", "from labkit import settings; print(settings.ROOT, settings.downloads(), sep='\\n')")
    root, downloads = map(Path, found.splitlines())
    assert (
        root.is_relative_to(site)
        and downloads.name in ("labkit", "Cache")
        and not downloads.is_relative_to(site)
    )

    python("-m", "labkit", "handout", "work")
    assert len(list((home / "work").glob("*.ipynb"))) == len(Course.built_in().find()) + 1

    python("-m", "labkit", "new", "own", "3a")
    assert (home / "own" / "checks" / "held_back" / "entropy.py").is_file()

    python("-m", "labkit", "site", "public", "3a", "--course", "own")
    assert all((home / "public" / name).is_file() for name in ("docs/students.html", "api/labkit.data.html"))
    assert list((home / "public" / "_images").glob("diagram-*.png"))

    (home / "in" / "ann").mkdir(parents=True)
    submission = Path(shutil.copy(*Course.built_in().find(["3a"]), home / "in" / "ann"))
    notebook = json.loads(submission.read_bytes())
    if not sandbox.unavailable_reason():  # she loses her marks if she can see the worked notebooks
        peek = f"import glob; assert not glob.glob({str(root / 'notebooks' / '*')!r})\n"
        next(cell for cell in notebook["cells"] if cell["cell_type"] == "code")["source"].insert(0, peek)
    submission.write_text(json.dumps(notebook), encoding="utf-8")
    options = ["--no-sandbox"] if sandbox.unavailable_reason() else []
    python("-m", "labkit", "grade", "in", "--out", "marks", "--budget", "smoke", *options)
    with open(home / "marks" / "grades.csv", encoding="utf-8-sig", newline="") as file:
        (row,) = csv.DictReader(file)
    assert float(row["points"]) == float(row["max_points"]) == 5


def test_an_editable_install_in_an_accented_folder_does_not_depend_on_the_code_page(tmp_path, monkeypatch):
    root, packages = tmp_path / "Ángel's 课程", tmp_path / "site-packages"
    root.mkdir()
    shutil.copy(settings.ROOT / "hatch_build.py", root)
    config = {
        "project": {"name": "sample", "version": "1"},
        "tool": {
            "hatch": {"build": {"packages": ["sample"], "dev-mode-dirs": ["."], "hooks": {"custom": {}}}}
        },
    }
    (wheel,) = WheelBuilder(str(root), config=config).build(directory=str(tmp_path), versions=["editable"])
    shutil.unpack_archive(wheel, packages, "zip")
    (link,) = packages.glob("*.pth")
    monkeypatch.setattr(sys, "path", list(sys.path))
    addsitedir(str(packages))
    assert link.read_bytes().isascii() and sys.path[-1] == str(root)

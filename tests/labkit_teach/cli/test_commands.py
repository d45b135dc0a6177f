import subprocess
import sys

import pytest
from nbformat.v4 import new_code_cell, new_notebook

import labkit
from labkit.data.corpora import download
from labkit_teach import cli
from labkit_teach.course import Course, notebooks


@pytest.mark.parametrize(
    "arguments, words",
    [
        (["verify", "9z"], "no part '9z'"),
        (["data", "nope"], "no corpus"),
        (["verify", "--budget", "full"], "labkit run"),
    ],
)
def test_wrong_usage_gets_a_sentence(arguments, words, capsys):
    assert cli.main(arguments) == 2 and words in capsys.readouterr().err


def test_verify_refuses_starter_data(monkeypatch, capsys):
    monkeypatch.setattr(
        download, "manifest", lambda: {"multi30k": [download.File("multi30k/x", "0" * 64, 1, [])]}
    )
    assert cli.main(["verify", "3b", "--budget", "lab"]) == 1
    assert "labkit data multi30k" in capsys.readouterr().err


@pytest.mark.slow
def test_run_writes_both_forms_and_reports_a_failure(monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(Course, "built_in", lambda: Course(tmp_path))
    notebooks.write(
        new_notebook(cells=[new_code_cell("6 * 70707"), new_code_cell("1 / 0")]),
        tmp_path / "notebooks/1a_x.ipynb",
    )
    assert cli.main(["run", "--out", str(tmp_path / "out")]) == 1
    assert "ZeroDivisionError" in capsys.readouterr().out
    assert all(
        "424242" in (tmp_path / f"out/1a_x.{end}").read_text(encoding="utf-8") for end in ("ipynb", "html")
    )


def test_a_notebook_newer_than_labkit_says_so():
    with pytest.raises(labkit.LabkitError, match="needs labkit 99"):
        labkit.start(needs="99")


@pytest.mark.slow
def test_the_graders_own_process_does_without_torch():
    code = "import sys, labkit_teach.cli, labkit_teach.grading.batch; sys.exit('torch' in sys.modules)"
    assert subprocess.call([sys.executable, "-c", code]) == 0

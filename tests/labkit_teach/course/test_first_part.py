"""What an instructor meets when they first edit, store and verify a part."""

import re

import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output

import labkit
from labkit import settings
from labkit.session.figures import Claim
from labkit.support import caveats
from labkit_teach import cli
from labkit_teach.course import notebooks, stored, testing


@pytest.mark.slow
def test_a_pyplot_picture_is_stored_and_verified_and_cells_are_counted_from_one(tmp_path, capfd):
    path = tmp_path / "plot.ipynb"
    code = ["import matplotlib.pyplot as plt\nplt.plot([1, 2])\nplt.show()", "plt.plot([2, 1])", "print(1)"]
    notebooks.write(new_notebook(cells=[new_markdown_cell("# A plot"), *map(new_code_cell, code)]), path)
    stored.store(path, 0)
    notebook = notebooks.read(path)
    assert "image/png" in notebook.cells[1].outputs[-1].data
    notebook.cells[3].source = "print(2)"
    notebooks.write(notebook, path)
    assert testing.run_pytest([path], "lab", ["-q"]) == 1
    said = capfd.readouterr().out
    assert "Cell 4: Cell outputs differ" in said and "1 failed, 3 passed" in said


@pytest.mark.slow
def test_an_instructor_sees_no_warnings_from_other_packages(tmp_path, capfd):
    notebooks.write(new_notebook(cells=[new_code_cell("print(1)")]), tmp_path / "one.ipynb")
    assert testing.run_pytest([tmp_path / "one.ipynb"], "smoke", ["-q"]) == 0
    assert "EncodingWarning" not in capfd.readouterr().out


def test_a_borrowed_answer_is_named_as_the_reason():
    claim = Claim("It learns", True, [caveats.BORROWED.format("lstm-cell")], False)
    cell = new_code_cell(execution_count=1, outputs=[new_output("display_data", claim._repr_mimebundle_())])
    fault = next(stored.faults(new_notebook(cells=[new_markdown_cell("Text"), cell])))
    assert fault.startswith("cell 2 uses labkit's own lstm-cell") and "real data" not in fault


@pytest.mark.parametrize("folder, borrowed", [("notebooks", set()), ("work", {"lstm-cell"})])
def test_only_a_worked_notebook_gets_the_worked_answer_of_an_omitted_part(
    tmp_path, monkeypatch, folder, borrowed
):
    cli.main(["new", str(tmp_path), "2b"])
    monkeypatch.setenv("LABKIT_NOTEBOOKS", str(tmp_path / folder))
    lab = labkit.start()
    lab.earlier("2a", "lstm-cell")
    assert lab.borrowed == borrowed and len(lab.caveats) == len(borrowed)


def test_the_manuals_call_of_figures_runs(capsys):
    page = (settings.ROOT / "docs/reference/courses.md").read_text(encoding="utf-8")
    (code,) = (block for block in re.findall(r"(?s)```python\n(.*?)```", page) if "lab.figures" in block)
    exec(code, {"lab": labkit.start(), "accuracy": 91.5, "seconds": 3})
    assert "On the test set." in capsys.readouterr().out

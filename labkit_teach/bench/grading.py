"""Time `labkit grade` on a generated class of part 2a at the smoke budget, and nbgrader on the same notebooks."""

import csv
import inspect
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path

from nbformat import NotebookNode

from labkit import settings
from labkit_teach.bench import memory
from labkit_teach.bench.result import Result
from labkit_teach.course import notebooks

PART = "2a_lstm_cell.ipynb"
# The students take turns: an edit to the worked answers, and the points that it costs in any edition.
EDITS = [("", "", 0), ("f.sigmoid() * c_prev", "c_prev", 4), ("", "", 0), ("4 * H * (D + H)", "4 * H * D", 2)]


def make_class(worked: Path, folder: Path, size: int, subfolder: str = "") -> dict[str, float]:
    """Returns the points that each student's code should earn."""
    expected = {}
    for number in range(size):
        notebook, (old, new, lost) = notebooks.read(worked), EDITS[number % len(EDITS)]
        for cell in notebook.cells:
            if cell.cell_type == "code" and "SOLUTION" in cell.source:
                cell.source = f"# student {number}\n{cell.source.replace(old, new)}"  # no two alike
        notebooks.write(notebook, folder / f"s{number:03}" / subfolder / worked.name)
        expected[f"s{number:03}"] = sum(cell.metadata.nbgrader.points for cell in _checks(notebook)) - lost
    return expected


def _checks(notebook: NotebookNode) -> list[NotebookNode]:
    code = notebooks.code_cells(notebook).values()
    return [cell for cell in code if cell.metadata.get("nbgrader", {}).get("grade")]


def measure(
    command: list[str], folder: Path, variables: Mapping[str, str] = {}, python: str = sys.executable
) -> dict[str, float]:
    """Time `python -m COMMAND`, and measure the peak memory of its own process, without its kernels."""
    environment = {**notebooks.kernel_environment("smoke"), **variables}
    program = [python, "-c", inspect.getsource(memory), *command]  # that Python may not have labkit
    began = time.monotonic()
    done = subprocess.run(program, cwd=folder, env=environment, stdout=subprocess.PIPE)
    if done.returncode:
        raise settings.LabkitError(f"{' '.join(command)} failed.")
    return {"seconds": time.monotonic() - began, "grader_memory_mb": float(done.stdout.split()[-1])}


def check_grades(sheet: Path, student: str, points: str, expected: Mapping[str, float]) -> None:
    """End the benchmark if a grade is wrong, since the time of such a run means nothing."""
    with open(sheet, encoding="utf-8-sig", newline="") as file:
        given = {row[student]: float(row[points] or "nan") for row in csv.DictReader(file)}
    if wrong := [f"{s} has {given.get(s)}, not {due}" for s, due in expected.items() if given.get(s) != due]:
        raise settings.LabkitError(f"Graded wrongly: {'; '.join(wrong)}.")


def with_labkit(size: int) -> Result:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        expected = make_class(settings.ROOT / "notebooks" / PART, folder / "class", size)
        figures = measure(["labkit", "grade", "class", "--out", "out", "--budget", "smoke"], folder)
        check_grades(folder / "out/grades.csv", "student", "points", expected)
    return Result(figures, f"labkit grade on {size} submissions of part 2a, at the smoke budget")


def with_nbgrader(size: int, python: str) -> Result:
    with tempfile.TemporaryDirectory() as scratch:
        figures = _autograde(Path(scratch), size, python)
    return Result(figures, f"nbgrader autograde on {size} submissions of part 2a, at the smoke budget")


def _autograde(folder: Path, size: int, python: str) -> dict[str, float]:
    """Only `nbgrader autograde` is timed. Its kernels are this Python's, with this labkit."""
    notebook, worked = notebooks.read(settings.ROOT / "notebooks" / PART), folder / "source/lab" / PART
    for cell in _checks(notebook):  # nbgrader takes points away only for an error
        cell.source = f"assert {cell.source}.passed"
    notebooks.write(notebook, worked)
    expected = make_class(worked, folder / "submitted", size, "lab")
    kernel = {
        "argv": [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"],
        "env": {"PYTHONPATH": str(settings.PACKAGE.parent)},
        "display_name": "labkit",
        "language": "python",
    }
    (folder / "kernels/python3").mkdir(parents=True)
    (folder / "kernels/python3/kernel.json").write_text(json.dumps(kernel), encoding="utf-8")
    # nbgrader runs alembic, which must be on the path.
    programs = os.pathsep.join([os.path.dirname(python), os.environ.get("PATH", os.defpath)])
    variables, quiet = {"JUPYTER_PATH": str(folder), "PATH": programs}, "--log-level=ERROR"
    measure(["nbgrader", "generate_assignment", "lab", quiet], folder, variables, python)
    result = measure(["nbgrader", "autograde", "lab", quiet], folder, variables, python)
    measure(["nbgrader", "export", quiet], folder, variables, python)
    check_grades(folder / "grades.csv", "student_id", "score", expected)
    return result
